"""A job's journal: its children, in the order in which it asked for them.

Every job is a coroutine that the executor drives. It parks by yielding a Park. On waking, on any worker, it runs
again from its start, and what its journal holds is given back to it at once instead of being done.

Another attempt cuts the journal's length back to the step that failed. The entries beyond the cut stay in Redis. A
launch that makes the same call in the same place keeps one that had completed, and any other launch replaces it.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ...queues.broker import Broker
from ...queues.claims import JobClaim
from ...queues.commits import NewJob
from ...queues.errors import DamagedRecord, DefinitionError
from ...queues.ids import child_id, child_ids, child_number
from ...queues.operations.caller import batches
from ...queues.outputs import Output
from ...queues.ranges import to_ranges
from ...queues.records import Call, Entry, JobState, Kind, Place, StoredJob
from ..errors import ReplayMismatch, ToolError
from ..launches import Launch
from ..stored_errors import tool_error
from .parking import Abort, AwaitLaunch, Park
from .rewinding import RetryPoint, with_retry_point

READ_AHEAD = 200  # Entries in one read: few round trips for a long replay, and no script that holds Redis for long.
# The most that one life of a doer may hold. A replay reads all of it, and Redis keeps about 1 KB for each entry.
MOST_STEPS, MOST_ENTRIES = 50_000, 1_000_000
_MOST_PREFETCHED = 16  # as in handout.lua
_INPUT_SHOWN = 200  # Characters of an input in an error: enough to see how two calls differ.


@dataclass(eq=False)
class Child:
    """A job that was submitted."""

    asked: NewJob
    entry: Entry | None = None  # set once its step has ended
    step_start: int = 0  # the journal's position before its step
    step_end: int = 0  # and after it, with any race that was launched beside it
    is_apart: bool = False  # it holds up no step: it is a receive, or was raced or cancelled
    is_dropped: bool = False  # it was cancelled before it was launched
    was_awaited: bool = False  # the code has asked for its outcome
    entry_read_ahead: Entry | None = None  # a loose child as a replay read it, which the code may not know yet

    @property
    def is_launched(self) -> bool:
        """Whether it has its place in the journal."""
        return self.asked.number > 0

    @property
    def has_ended(self) -> bool:
        """Whether the code, at this point, may know its outcome."""
        return self.entry is not None or self.is_dropped

    @property
    def ended(self) -> Entry:
        """It and its output. Its step must have ended."""
        assert self.entry is not None
        return self.entry

    def output(self) -> Output:
        """What it made. Its failure is raised as a ToolError."""
        self.raise_failure()
        output = Output.from_json(self.ended.output)
        # A run that the broker completed has its last task's output, with all that this says of that task.
        return output.bare() if self.ended.job.call.kind is Kind.RUN else output

    def raise_failure(self) -> None:
        """Raise a ToolError unless it completed."""
        if self.is_dropped:
            raise ToolError(f"{self.asked.call.name!r} did not finish: its doer cancelled it")
        job = self.ended.job
        if job.state is not JobState.COMPLETED:
            error = None if job.state is JobState.CANCELLED else job.error
            raise with_retry_point(tool_error(job), RetryPoint(self.step_start, error))


class Journal:
    """Replays what a job has done, and launches what it has not. Only the thread that drives the job uses it."""

    def __init__(self, broker: Broker, claim: JobClaim) -> None:
        self._broker = broker
        life = claim.job.life
        self.start = life.start if life else 0  # the entries up to here belong to earlier lives
        self.position = self.start  # the number of the last entry that the code has asked for
        self.retry_position = self.start  # where another attempt begins, unless its error says otherwise
        self.is_of_doer = False
        self.is_being_checked = False  # the replay is a trial, which stops at the last entry
        self.parked_before_note = False  # the code has run beyond the last entry, as far as the effect of a note
        self.loose: dict[Child, None] = {}  # launched beside a race, and not known to have ended
        self.to_cancel: set[int] = set()  # those of them that were cancelled since the last launch
        self.failed: list[Child] = []
        self.with_undo: list[Child] = []
        self.pending: list[Child] = []  # submitted since the last step
        self._steps = 0
        self.begin_delivery(claim)
        self.now = self._job.journal.restarted_at or self._job.history.started or 0  # when the last step ended

    def begin_delivery(self, claim: JobClaim) -> None:
        """Take up the journal as a claim shows it."""
        self._job = claim.job
        self._fetched: dict[str, Entry | None] = {entry.job.id: entry for entry in claim.prefetched}
        self.length = self._job.journal.length
        # A coroutine that was kept may be behind: another process may have gone on with the job, and met a patch.
        self.patches: dict[str, int] = dict(claim.job.life.patches or {}) if claim.job.life else {}
        self.notes: list[NewJob] = []  # what `once` did in this delivery, for its commit

    @property
    def replaying(self) -> bool:
        """Whether the code has yet to reach the end of what it did before."""
        return self.position < self.length

    @property
    def is_repeating(self) -> bool:
        """Whether an earlier delivery has run the code that runs now."""
        return self.replaying or self.parked_before_note

    def completed_beyond_cut(self, last: int | None = None) -> Iterator[StoredJob]:
        """The children after this point, up to the number `last`, that a launch of the same calls would keep."""
        reusable = self._job.journal.reusable
        for numbers in batches(range(self.position + 1, min(last or reusable, reusable) + 1)):
            for entry in self._broker.read(child_ids(self._job.id, numbers)):
                if entry and entry.job.state is JobState.COMPLETED:
                    yield entry.job

    def entries(self, ids: Iterable[str]) -> list[Entry]:
        """Some jobs with their outputs. Those that came with the claim are not read again."""
        ids = list(ids)
        self._fetch(ids)
        entries = [entry for job_id in ids if (entry := self._fetched[job_id])]
        if len(entries) < len(ids):
            raise DamagedRecord(f"a job that {self._job.id!r} depends on is missing from Redis. Submit it again.")
        return entries

    def _fetch(self, ids: Iterable[str]) -> None:
        if missing := [job_id for job_id in ids if job_id not in self._fetched]:
            self._fetched.update(zip(missing, self._broker.read(missing, outputs=True), strict=True))

    def submit(self, job: NewJob, **scope: Any) -> Child:
        """Add a child to the next step. `scope` is what it adds to all that it inherits."""
        if scope:
            job.call.scope = json.dumps(scope)
        child = Child(job)
        self.pending.append(child)
        return child

    async def step(self, reason: str | None = None) -> None:
        """Wait for all that was submitted since the last step."""
        children = self.take_pending()
        if not children:
            return
        if self.position == self.length:
            launch = Launch([child.asked for child in children])
            last = self.position + len(children)
            # The replay that follows reads a short journal from its start, so all of that comes with the claim.
            numbers = [self.start + 1 if last - self.start <= _MOST_PREFETCHED else self.position + 1, last]
            await self._park(AwaitLaunch(launch, reason or launch.describe(), numbers))
        for child in children:
            self._end(child, await self._replay_next(child.asked))

    def take_pending(self) -> list[Child]:
        """Make a step of all that was submitted since the last. The caller launches or replays it."""
        children, self.pending = self.pending, []
        if children:
            self._steps += 1
            self.retry_position = self.position
        for number, child in enumerate(children, self.position + 1):
            child.asked.number, child.asked.place.step = number, self._steps
            child.step_start, child.step_end = self.position, self.position + len(children)
            if child.asked.call.undo:
                self.with_undo.append(child)
        return children

    async def launch_beside(self, loose: Sequence[Child], race: Child, reason: str) -> None:
        """Launch a step, and wait only for a race or a wait, which comes after it in the journal."""
        self.retry_position = self.position
        if race.asked.call.kind is Kind.RACE:
            self._steps += 1
        race.asked.number, race.asked.place.step = self.position + len(loose) + 1, self._steps
        if self.position == self.length:
            jobs = [child.asked for child in loose]
            to_prefetch = to_ranges([race.asked.number]) + (race.asked.place.needs or [])
            for job in jobs:
                job.place.loose_after, job.place.blockers = self.position, 1
            await self._park(AwaitLaunch(Launch([race.asked]), reason, to_prefetch, loose=jobs, is_race=True))
        for child in loose:
            child.step_end = race.asked.number
            child.entry_read_ahead = await self._replay_next(child.asked)
            self.loose[child] = None
        race.entry = await self._replay_next(race.asked)
        race.step_start = self.retry_position
        race.raise_failure()

    def note_ended(self, children: Sequence[Child]) -> None:
        """Take in loose children that a race or a wait has shown to have ended."""
        children = [child for child in children if not child.has_ended]
        unread = [
            child for child in children if not (child.entry_read_ahead and child.entry_read_ahead.job.is_finished)
        ]
        ids = child_ids(self._job.id, (child.asked.number for child in unread))
        for child, entry in zip(unread, self.entries(ids), strict=True):
            child.entry_read_ahead = entry
        for child in children:
            assert child.entry_read_ahead is not None
            del self.loose[child]
            self._end(child, child.entry_read_ahead)

    def _end(self, child: Child, entry: Entry) -> None:
        child.entry = entry
        self.now = max(self.now, entry.job.history.finished or 0)
        if entry.job.state is not JobState.COMPLETED:
            self.failed.append(child)

    async def _park(self, awaited: AwaitLaunch) -> None:
        self.parked_before_note = False
        entries = awaited.launch.jobs[-1].number - self.start
        if self.is_of_doer and (self._steps > MOST_STEPS or entries > MOST_ENTRIES):
            error = DefinitionError(
                f"the journal of doer {self._job.call.name!r} would pass {MOST_STEPS:,} steps or {MOST_ENTRIES:,} "
                "children. Have it call ctx.restart(...) now and then, with what it needs to go on."
            )
            await Abort(with_retry_point(error, RetryPoint(self.length)))
        await self._refuse_to_replace_child_with_undo([*awaited.loose, *awaited.launch.jobs])
        awaited.unwanted = to_ranges(sorted(self.to_cancel)) or None
        await Park(awaited)

    async def _refuse_to_replace_child_with_undo(self, jobs: Sequence[NewJob]) -> None:
        """End the job if a launch would replace a child whose effect stands, since its undo would go with it."""
        if not (self._job.life and self._job.life.last_with_undo):
            return
        by_number = {job.number: job for job in jobs}
        for held in self.completed_beyond_cut(min(jobs[-1].number, self._job.life.last_with_undo)):
            asked = by_number[child_number(held.id)]
            if held.call.undo and held.call.fingerprint != asked.call.fingerprint:
                await self._end_with_mismatch(held, asked)

    async def once(self, name: str, effect: Callable[[], str | Park]) -> str:
        """Do something here and now, and keep its result, which is JSON, as a note so that no replay repeats it."""
        note = NewJob(Call(Kind.NOTE, name, fingerprint=name))
        while self.position == self.length:
            self.parked_before_note = False
            # One note is committed before the next effect begins, so a crash costs one at most.
            result = Park() if self.notes else effect()
            if isinstance(result, Park):
                self.parked_before_note = True
                await result
                continue
            self.length += 1
            self.position = self.retry_position = self.length
            note.number, note.output = self.length, result
            self.notes.append(note)
            return result
        entry = await self._replay_next(note)
        self.retry_position = self.position
        return entry.output or "null"

    def skip_to_end(self) -> None:
        """Pass over every entry unread. A run does so, since its plan decides what its children are."""
        self.position = self.length

    async def end(self, unawaited: Sequence[Child] = ()) -> None:
        """Wait for what was submitted after the last await. By now the whole journal must have been used."""
        await self.step()
        for child in unawaited:
            child.raise_failure()  # Nobody else can hear of it.
        if self.replaying:
            await self._replay_next(None)

    async def _replay_next(self, asked: NewJob | None) -> Entry:
        """The next entry. If it is not what the code asks for, the job ends."""
        self.to_cancel.clear()  # The launch of this entry cancelled them.
        self.position += 1
        entry = self._take_entry() if self.position <= self.length else None
        held = entry.job if entry else None
        if (
            asked
            and entry
            and held
            and (held.call.fingerprint, held.place.step) == (asked.call.fingerprint, asked.place.step)
        ):
            if self.is_being_checked and not self.replaying:
                await Park()  # The trial is over, and nothing wakes it.
            return entry
        await self._end_with_mismatch(held, asked)

    async def _end_with_mismatch(self, held: StoredJob | None, asked: NewJob | None) -> NoReturn:
        found = _show(held.call, self._broker.input_of(held.id), held.place) if held else "nothing more"
        wanted = _show(asked.call, asked.input or "", asked.place) if asked else "nothing more"
        error = ReplayMismatch(
            f"{self._job.call.name!r} did not repeat itself. Its journal holds {found}, but the code now asks "
            f"for {wanted}. Restore the code and retry the job. If the code is unchanged, move "
            "clocks, randomness and I/O out of the doer's body and into ctx or a tool."
        )
        await Abort(with_retry_point(error, RetryPoint(self.length)))

    def _take_entry(self) -> Entry | None:
        return self._fetched.pop(self._read_ahead(self.position))

    def _read_ahead(self, number: int) -> str:
        """Returns the id of an entry, which is now at hand."""
        wanted = child_id(self._job.id, number)
        if wanted not in self._fetched:
            self._fetch(child_ids(self._job.id, range(number, min(self.length, number + READ_AHEAD) + 1)))
        return wanted

    def next_step(self) -> list[str]:
        """The fingerprints of the step or the note that a replay comes to next. At the journal's end there are none."""
        held: list[StoredJob] = []
        for number in range(self.position + 1, self.length + 1):
            entry = self._fetched[self._read_ahead(number)]
            if entry is None or (held and (held[0].place.step is None or held[0].place.step != entry.job.place.step)):
                break
            held.append(entry.job)
        return [job.call.fingerprint for job in held]


def _show(call: Call, given: str, place: Place) -> str:
    step = "" if place.step is None else f" in step {place.step}"
    return f"{call.name}({given[:_INPUT_SHOWN]}){step}"
