"""Replays a parked job against this process's code, to see whether a deploy of that code would fail it.

The replay stops at the last entry of the journal, so nothing runs that has not run before, and nothing is written.
"""

from collections.abc import Iterator
from contextvars import copy_context

from ...queues.claims import JobClaim
from ...queues.doer_records import WaitForEnding
from ...queues.ids import child_ids
from ...queues.records import Kind, StoredJob
from .. import attempt
from ..definitions import registry
from ..definitions.pipeline import ToolPipeline
from ..definitions.task import Task
from ..definitions.tool import Doer, Tool
from ..errors import ToolError
from ..running import progress_reports
from ..running.catalog import Catalog, Definition, UnknownDefinition
from ..running.job import RunningJob
from ..running.parking import Abort, Park
from ..stored_errors import store_error
from .doers import FOREIGN_AWAIT
from .executor import perform
from .suspended import Program
from .undo_job import misfit_of


def unfinished_jobs(catalog: Catalog, job: StoredJob) -> Iterator[StoredJob]:
    """A request and those jobs beneath it that will need code. A delegation is a request of its own."""
    if job.is_finished or not job.call.task:
        return
    if job.call.kind not in (Kind.CANVAS, Kind.SIGNATURE):  # These run plain tasks, which have no journal.
        yield job
    for entry in catalog.broker.read(child_ids(job.id, job.child_numbers), skip_damaged=True):
        if entry and not entry.job.request:
            yield from unfinished_jobs(catalog, entry.job)


def problem_of(catalog: Catalog, job: StoredJob) -> str | None:
    """Why a job could not go on with this code, or None if it could."""
    if job.is_finished:
        return None
    if isinstance(job.wait, WaitForEnding) and job.wait.outcome is None:  # Its own code will not run again.
        return _problem_of_undos(catalog, job) if job.wait.error else None
    try:
        ensemble = catalog.ensemble_of(job)
        definition = catalog.definition(ensemble, job)
    except (UnknownDefinition, ToolError):
        return f"the code has no {job.call.task!r}. Keep it until its jobs have finished."
    running = RunningJob(catalog, ensemble, JobClaim("", job.call.queue or "", 0, 0, job))
    if running.journal.replaying and _only_runs_children(job, definition):
        running.journal.is_being_checked = True
        program = Program(running, perform(running, definition))
        if problem := copy_context().run(_replay, program, isinstance(definition, Doer)):
            return problem
    return _problem_of_undos(catalog, job)


def _only_runs_children(job: StoredJob, definition: Definition) -> bool:
    """Whether a job has no effect of its own. A plain function is never called here."""
    if isinstance(definition, Task):
        return definition.handler is None or isinstance(definition.handler, Tool)
    return isinstance(definition, Doer | ToolPipeline)


def _replay(program: Program, is_doer: bool) -> str | None:
    running = program.running
    registry.in_doer.set(is_doer)
    attempt.current.set(attempt.JobInfo(running.job, lambda: False, progress_reports.reporter(running)))
    try:
        yielded = program.coroutine.send(None)
    except UnknownDefinition as unknown:
        return f"it needs {unknown}."
    except Exception as error:
        return store_error(error).describe()
    finally:
        program.discard()
    if isinstance(yielded, Abort):
        return str(yielded.error)
    return None if isinstance(yielded, Park) else f"doer {running.call.name!r} {FOREIGN_AWAIT}"


def _problem_of_undos(catalog: Catalog, job: StoredJob) -> str | None:
    if not (job.life and job.life.last_with_undo):
        return None
    ensemble = catalog.ensembles.get(job.ensemble)
    for entry in catalog.broker.read(child_ids(job.id, job.child_numbers), skip_damaged=True):
        if not (entry and (undo := entry.job.call.undo)):
            continue
        tool = ensemble and catalog.find(ensemble, undo.ref or "")
        if not tool:
            return f"the code has no {undo.task!r}, which is an undo of this job. Keep it until the job has finished."
        stored_input = catalog.broker.undo_input_of(entry.job.id)
        if stored_input and (misfit := misfit_of(tool, stored_input)):
            return f"its undo {undo.task!r} no longer fits its stored arguments ({misfit}). Give new ones defaults."
    return None
