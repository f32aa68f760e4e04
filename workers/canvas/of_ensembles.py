"""Compiles what an ensemble or a doer launches to Celery's chains, groups and chords, and gives it to the launcher."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from celery import chain, chord, group
from celery.canvas import Signature

from ...orchestration.launches import CompiledLaunch, Launch
from ...queues.commits import Join
from ...queues.ranges import to_ranges
from .launcher import LENIENT, Leaves

_compiled: WeakKeyDictionary[Launch, CompiledLaunch] = WeakKeyDictionary()


def canvas_of(launch: Launch) -> list[Signature]:
    """A group of all the jobs, and then one chord for each set of dependencies, or a chain for a set of one."""
    signatures = [
        Signature(job.call.task or job.call.kind, immutable=True, task_id=str(job.number)) for job in launch.jobs
    ]

    def follow(header: Sequence[int], body: Sequence[int], lenient: bool) -> Signature:
        after = signatures[body[0]] if len(body) == 1 else group([signatures[place] for place in body])
        if len(header) == 1:
            return chain(signatures[header[0]], after, **{LENIENT: lenient})
        return chord(group([signatures[place] for place in header]), after, **{LENIENT: lenient})

    return [group(signatures), *(follow(each.header, each.body, each.lenient) for each in launch.dependencies)]


def _compile(launch: Launch) -> CompiledLaunch:
    graph = Leaves()
    for canvas in canvas_of(launch):
        graph.add(canvas)
    graph.join_all()
    for job, leaf in zip(launch.jobs, graph.leaves, strict=True):
        job.place.joins, job.place.after = to_ranges(leaf.joins), leaf.after or None
        job.place.blockers = len(leaf.after) or 1
    numbers = [job.number for job in launch.jobs]
    joins = [
        Join(join.number, len(join.header), to_ranges(numbers[place] for place in join.body) or None, join.lenient)
        for join in graph.joins
    ]
    return CompiledLaunch(launch.jobs, joins, to_ranges(sorted(numbers)))


def compile_launch(launch: Launch) -> CompiledLaunch:
    """Tell each job of a launch its joins. An ensemble's plan is compiled once."""
    if launch not in _compiled:
        _compiled[launch] = _compile(launch)
    return _compiled[launch]
