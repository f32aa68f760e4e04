"""Waiting for children that go on by themselves, while their doer does other things.

The doer launches one more child, which the broker ends when its contenders have. A race's output names its winner,
so every replay sees the same one.
"""

from collections.abc import Sequence

from ...queues.commits import NewJob
from ...queues.outputs import Output
from ...queues.payloads import fingerprint
from ...queues.ranges import to_ranges
from ...queues.records import Call, Kind, Place
from ..launches import Launch
from .journal import Child, Journal

MOST_CONTENDERS = 1000  # One script reads them all.


async def first(journal: Journal, children: Sequence[Child]) -> Child:
    """The child that ends first. Each of them leaves its step."""
    for child in children:
        child.is_apart = True
    if dropped := [child for child in children if child.is_dropped]:
        if any(child in journal.pending for child in children):
            # Children are launched loose only beside a race or a wait, so this waits for a timer of no length.
            await _wait_for_all(journal, [journal.submit(NewJob(Call(Kind.TIMER, "timer", "sleep", delay=0)))])
        return dropped[0]
    race = await _watch(journal, Kind.RACE, children)
    number = Output.from_json(race.ended.output).value
    winner = next(child for child in children if child.asked.number == number)
    journal.note_ended([winner])
    return winner


async def wait_for(journal: Journal, child: Child) -> None:
    """Wait until a child has ended, and with it the rest of its step, unless it has left that."""
    if child.has_ended:
        return
    if child.is_apart:
        await _wait_for_all(journal, [child])
    elif child.is_launched:
        await wait_for_steps(journal, child.step_start)
    else:
        await journal.step(_reason_for_timer(journal.pending))


async def wait_for_steps(journal: Journal, step_start: int | None = None) -> None:
    """Wait for a step that was launched along with a race, or else for all such steps."""
    members = [child for child in journal.loose if not child.is_apart and step_start in (None, child.step_start)]
    for at in range(0, len(members), MOST_CONTENDERS):
        await _wait_for_all(journal, members[at : at + MOST_CONTENDERS])


def is_unstarted_receive(child: Child) -> bool:
    """A receive joins the journal only when it is first waited for."""
    return child.asked.call.kind is Kind.SIGNAL and not (child.is_launched or child.is_dropped)


def start_receives(journal: Journal, children: Sequence[Child]) -> None:
    """Add those that are receives to the step that a race or a wait is about to launch."""
    journal.pending = list(dict.fromkeys([*journal.pending, *filter(is_unstarted_receive, children)]))


def cancel(journal: Journal, child: Child) -> None:
    """Give up a child. One that is under way is stopped by the job's next commit."""
    if child.has_ended:
        return
    child.is_apart = True
    if child.is_launched:
        journal.to_cancel.add(child.asked.number)
        return
    child.is_dropped = True
    if child in journal.pending:
        journal.pending.remove(child)


def _reason_for_timer(step: Sequence[Child]) -> str | None:
    call = step[0].asked.call
    is_lone_timer = len(step) == 1 and call.kind is Kind.TIMER and call.delay is not None
    return f"a timer of {(call.delay or 0) / 1000:g} s" if is_lone_timer else None


async def _wait_for_all(journal: Journal, children: Sequence[Child]) -> None:
    await _watch(journal, Kind.WAIT, children)
    journal.note_ended(children)


async def _watch(journal: Journal, kind: Kind, contenders: Sequence[Child]) -> Child:
    start_receives(journal, contenders)
    loose = journal.take_pending()
    needs = to_ranges(sorted(each.asked.number for each in contenders))
    name = "first" if kind is Kind.RACE else "wait"
    race = Child(NewJob(Call(kind, name, fingerprint(name, str(needs))), place=Place(needs=needs)))
    names = Launch([each.asked for each in contenders]).describe()
    await journal.launch_beside(loose, race, f"the first of {names}" if kind is Kind.RACE else names)
    return race
