"""A job's record, as format 2 stores it. This file, with those that it imports, explains every field.

The record is JSON of this very shape, and a field that has its default is left out. Fields are grouped by what owns
them, so that leaving a state is one assignment. Times are milliseconds on Redis's clock. Only scripts change a record.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from .doer_records import Life, Mailbox, Repeats, StoredProgress, WaitForEnding, WaitForRace
from .job_states import FINISHED as FINISHED
from .job_states import JobState as JobState
from .job_states import StoredError as StoredError
from .limit_records import Amounts as Amounts
from .limit_records import Hold as Hold
from .limit_records import Limit as Limit
from .limit_records import Need as Need
from .limit_records import Span as Span
from .limit_records import WaitForPermit as WaitForPermit
from .start_records import PendingRetry, UniqueRule, WaitForStart


class Kind(StrEnum):
    """What a job does."""

    RUN = "run"  # an ensemble's whole run
    SHARE = "share"  # one of an ensemble's shares
    TASK = "task"  # one of a run's tasks, which reads the run's input
    SUBTASK = "subtask"  # a task that a doer submitted, with an input of its own
    TOOL = "tool"
    CANVAS = "canvas"  # a user's Celery canvas, whose input is its blueprint
    SIGNATURE = "signature"  # one leaf of such a canvas, which runs a plain Celery task
    PLAIN = "plain"  # an adopted Celery task: its `ref` is the task's id, and its input the packed message
    REMOTE = "remote"  # a delegation to another fleet, which it polls
    RECALL = "recall"  # tells that fleet of a cancellation
    SIGNAL = "signal"  # a receive: it takes one of its request's signals, and needs no worker
    REVIEW = "review"  # a receive with a prompt, whose signal is a decision
    RACE = "race"  # completes when the first of the siblings that it needs has ended, and names that one
    WAIT = "wait"  # completes when all of them have
    UNDO = "undo"  # a tool that undoes the sibling that it needs
    TIMER = "timer"  # waits for a time, and needs no worker
    NOTE = "note"  # is born complete: it keeps a model's reply or a handler's output in the journal


BOOKKEEPING = frozenset({Kind.NOTE, Kind.WAIT})  # Users are not shown these.


@dataclass(slots=True)
class Call:
    """What was asked for. Its creator sets it, and a child inherits from its parent what is left out."""

    kind: Kind
    name: str
    fingerprint: str  # of the name and the input: equal for the same call
    ensemble: str | None = None  # the one that has its code
    ref: str | None = None  # how a worker finds its definition, if its name is not enough
    task: str | None = None  # the name of its Celery task; a job that needs no worker has none
    queue: str | None = None
    priority: int | None = None
    tenant: str | None = None
    tags: str | None = None  # JSON
    keywords: bool | None = None  # its input is a mapping of keyword arguments
    input_names: str | None = None  # some of the names that a run's input has, with spaces between
    timeout: float | None = None  # in seconds: that of the task whose handler it is
    time_limits: list[float] | None = None  # in seconds: a signature's hard and soft limit, with 0 for none
    scope: str | None = None  # JSON that passes down to its children: the trace, the models and the like
    lifetime: int | None = None  # from its start to its deadline
    start_at: int | None = None  # when a request may start
    start_after: int | None = None  # or how long after it was created
    unique: UniqueRule | None = None
    delay: int | None = None  # how long a timer, a receive or a review waits
    due_at: int | None = None  # or until when
    timeout_error: StoredError | None = None  # what it fails with after that delay; with none, it completes
    request_fingerprint: str | None = None  # that of the request at the top, which is part of its idempotency key
    need: Need | None = None  # what it needs of its limits before it is delivered
    undo: "Call | None" = None  # what undoes it, until that has begun


@dataclass(slots=True)
class Place:
    """A child's place among its siblings. Its parent's launch sets it."""

    step: int | None = None  # children of one step run side by side
    needs: list[int] | None = None  # ranges of the siblings whose outputs it reads
    joins: list[int] | None = None  # ranges of the joins that count it when it ends
    after: list[int] | None = None  # the joins whose body it is in
    blockers: int | None = None  # how many of those joins are open; if it has none, 1 until its launch releases it
    follows_failure: bool | None = None  # a member of one of those joins failed, so it will be skipped
    request_path: str | None = None  # the path of the delegation that it works for, if it is beneath one
    loose_after: int | None = None  # if no join counts it: the length of its parent's journal before its launch
    is_unwanted: bool | None = None  # it would have been cancelled, but is left to finish
    holds_up_parent: bool | None = None  # its parent is winding down, and goes on when this has ended


@dataclass(slots=True)
class JournalState:
    """A job's journal is its children, in order. A replay is answered from it."""

    length: int = 0
    longest: int = 0  # the greatest length that it has had; children beyond `length` are from before a rewind
    epoch: int = 0  # how often it has been rewound
    woke_from: int | None = None  # the first child of the step that has just woken the job
    first_failure: str | None = None  # the id of the first child of that step that did not complete
    rewind_to: int | None = None  # the length at which a retry goes on
    discard_completed: bool = False  # that retry repeats even the children that had completed
    reusable: int = 0  # up to which number a child from before the rewind is kept, if the same call is made again
    restarted_at: int | None = None  # when the job last started over, which is then its `ctx.now()`
    attempt_state: str | None = None  # JSON that the executor keeps from one delivery of an attempt to the next
    children_to_prefetch: list[int] | None = None  # ranges of those whose outputs come with its next claim


@dataclass(slots=True)
class History:
    """What has happened to a job so far."""

    created: int
    started: int | None = None
    finished: int | None = None
    queued: int | None = None  # when it last joined a queue, unless it has been claimed since
    attempts: int = 0
    worker: str | None = None  # the last one that claimed it
    messages_sent: int = 0  # which is also the serial of its latest message
    in_line_since: int | None = None  # its age in the lines of limits, which it keeps from one call to the next
    arrival: list[int] | None = None  # a loose child's rank in races: the time, and the counts of events and signals
    superseded: int = 0  # how many jobs that ran have had its id before it
    dead_letter: str | None = None  # the id of the one that it became, which is removed when it is tried again


@dataclass(slots=True)
class QueuedMessage:
    """Only a QUEUED job has one."""

    serial: int  # a message with any other is out of date, and is dropped
    stamp: str | None = None  # its place in its list, as digits; none while it is delayed or a suspect
    in_strand: str | None = None  # the kind of its strand and its place there, if it is not in Celery's list
    starts_attempt: bool = False
    starts_turn: bool = False  # it went to the back, so its claim begins a new turn for its request
    returned_unstarted: bool = False  # it was claimed and given back, so its next claim is no news
    has_permit: bool = False  # a permit waits with it
    reason: str | None = None  # why it was given back


@dataclass(slots=True)
class HeldLease:
    """Only a RUNNING job has one."""

    token: str
    starts_attempt: bool = False  # this delivery is the first of an attempt
    has_permit: bool = False
    should_save_launch: bool = False  # the broker is to repeat this run's launch; see known_launches.lua
    under_unique_key: bool = False  # the next job of that key waits for it to end
    has_returned: bool = False  # the function of its adopted task has, so it makes no newer message skip
    retry: PendingRetry | None = None  # its adopted task has sent itself again, and that message is now its input
    is_acknowledged: bool = False  # its adopted task has begun, and is not to be delivered again
    last_event_serial: int | None = None  # so that an event whose reply was lost is not added twice


@dataclass(slots=True)
class WaitForSiblings:
    """It has not started: see `Place.blockers`."""

    on: Literal["siblings"]


@dataclass(slots=True)
class WaitForChildren:
    """It wakes when all its children from `first_child` on have ended."""

    on: Literal["children"]
    first_child: int
    halts_on_failure: bool = False  # once one has failed, no more start
    ends_with: int | None = None  # if all complete, it does not wake, but completes with the output of this one
    by_doer: bool = False
    race: int | None = None  # the one child that it waits for instead, if the others are loose
    reason: str | None = None


@dataclass(slots=True)
class WaitForTimer:
    """It wakes, or if it is a timer it completes, when the time comes."""

    on: Literal["timer"]
    ends_at: int
    starts_attempt: bool = False  # this is the pause before a retry
    is_poll: bool = False  # it may wait like this any number of times
    reason: str | None = None


@dataclass(slots=True)
class WaitForSignal:
    """It ends on word from outside, as a review does on its decision."""

    on: Literal["signal"]
    ends_at: int | None = None  # when it times out


Wait = (
    WaitForSiblings
    | WaitForChildren
    | WaitForTimer
    | WaitForSignal
    | WaitForPermit
    | WaitForRace
    | WaitForEnding
    | WaitForStart
)


@dataclass(slots=True)
class Usage:
    """What model calls have used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    model_calls: int = 0


@dataclass(slots=True)
class Reserved:
    """What the calls in flight beneath a budget may yet use."""

    calls: int
    tokens: float
    cost: float


@dataclass(slots=True)
class Spending:
    """What a job and all beneath it have used, and may use."""

    usage: Usage | None = None
    budget: Amounts | None = None
    reserved: Reserved | None = None
    excess: Amounts | None = None  # the most by which a call has passed its estimate


@dataclass(slots=True)
class Receipts:
    """By these a call is known when it comes again after a lost reply."""

    commit: str | None = None  # the token of the last commit
    launch: str | None = None  # the token of the launch that wrote this child over an earlier one
    client: str | None = None  # the nonce of the last cancellation or retry


@dataclass(slots=True)
class RequestState:
    """Only a request has this: a job that a client submitted, or a delegation."""

    home: str  # the queue under which it is listed
    reply_to: str | None = None  # JSON: who sent it, and where its response goes
    notify: str | None = None  # a queue that gets a message when it has finished
    shown_state: JobState | None = None  # its state as users see it, which sums up all beneath it
    listed_failure: str | None = None  # if it ended badly: its error's type and task, by which searches find it
    unstarted: bool = False  # no worker has claimed it since it was submitted or retried
    active_jobs: int = 0  # how many of its jobs are QUEUED or RUNNING
    turn_used: int | None = None  # how many of its messages have gone to the front in this turn
    waited: int | None = None  # how long it waited for this turn
    last_wide_place: int | None = None  # that of its latest message in a strand of wide fan-outs
    calls_in_line: int = 0  # how many of its jobs have stood in the line of a limit
    busy: int | None = None  # how long workers have spent on it
    keep: int | None = None  # how long it is kept once finished, if not as long as its queue says
    has_caller: bool = False  # a stock message waits for it
    event_count: int = 0  # only the request at the top has events
    folds_events: bool = False  # one of its jobs has polled so often that its events are folded
    mailbox: Mailbox | None = None  # and only it has signals


@dataclass(slots=True)
class StoredJob:
    """One job. Of `message`, `lease` and `wait` it has the one that goes with its state, and none once finished."""

    format: Literal[2]
    id: str
    state: JobState
    call: Call
    journal: JournalState
    history: History
    place: Place = field(default_factory=Place)
    message: QueuedMessage | None = None
    lease: HeldLease | None = None
    wait: Annotated[Wait, Field(discriminator="on")] | None = None
    hold: Hold | None = None
    deadline: int | None = None
    error: StoredError | None = None
    spending: Spending | None = None
    receipts: Receipts | None = None
    request: RequestState | None = None
    life: Life | None = None
    progress: StoredProgress | None = None
    repeats: Repeats | None = None

    @property
    def is_finished(self) -> bool:
        """Whether it has ended, well or badly."""
        return self.state in FINISHED

    @property
    def shown_state(self) -> JobState:
        """Its state as users see it. A request is RUNNING while anything beneath it is."""
        return self.request.shown_state if self.request and self.request.shown_state else self.state

    @property
    def ensemble(self) -> str:
        """The name of the ensemble that has its code."""
        return self.call.ensemble or ""

    @property
    def usage(self) -> Usage | None:
        """What its model calls, and those beneath it, have used."""
        return None if self.spending is None else self.spending.usage

    @property
    def budget(self) -> Amounts | None:
        """The most that it and all beneath it may use, as its worker last stated."""
        return None if self.spending is None else self.spending.budget

    @property
    def duration(self) -> int:
        """From its first claim to its end, or 0 if it lacks either."""
        started, finished = self.history.started, self.history.finished
        return 0 if started is None or finished is None else finished - started

    @property
    def child_count(self) -> int:
        """How many children it has to show. A run keeps the tasks that it had before a retry."""
        return self.journal.longest if self.call.kind is Kind.RUN else self.journal.length

    @property
    def child_numbers(self) -> range:
        """The numbers of the children of its present life."""
        return range((self.life.start if self.life else 0) + 1, self.child_count + 1)

    @property
    def waiting_reason(self) -> str | None:
        """What its worker said that it waits for."""
        if isinstance(self.wait, WaitForChildren | WaitForTimer | WaitForPermit):
            return self.wait.reason
        return None if self.message is None else self.message.reason

    @property
    def wakes_at(self) -> int | None:
        """When its wait ends by itself."""
        return self.wait.ends_at if isinstance(self.wait, WaitForTimer | WaitForSignal | WaitForStart) else None


@dataclass(slots=True)
class Entry:
    """A job, with its input and its output if they were asked for and it has them. Both are JSON."""

    job: StoredJob
    input: str | None = None
    output: str | None = None
