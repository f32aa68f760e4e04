"""How a delivery of a job ends. Times are in milliseconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .claims import Lease
from .ranges import Ranges
from .records import Amounts, Call, JobState, Need, Place, StoredError, Usage
from .start_records import UniqueRule


@dataclass(slots=True)
class NewJob:
    """A child that a commit is to write."""

    call: Call
    number: int = 0  # its place among its parent's children
    place: Place = field(default_factory=Place)
    input: str | None = None
    output: str | None = None  # only a note has one
    home: str | None = None  # the queue under which a delegation is listed
    undo_input: str | None = None  # goes with `call.undo`
    # The broker's own memo, for a child with no input or output: every run of an ensemble launches the same ones.
    encoded: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)


@dataclass(slots=True)
class Join:
    """A chord among a job's children. When `size` members have ended, its body starts."""

    number: int
    size: int
    body: Ranges | None = None  # some of the children; with none, the body is the job itself
    lenient: bool = False  # the body runs even if a member failed


@dataclass(slots=True)
class Rewind:
    """Where the journal is cut for the next attempt."""

    length: int
    discard_completed: bool = False  # that attempt repeats even the children that had completed
    refused_receive: int | None = None  # the number of a child whose signal did not fit; that attempt waits for another


@dataclass(slots=True)
class Pause:
    """Closes a rate limit for the whole fleet, as a 429 asks."""

    key: str
    delay: int


@dataclass(slots=True)
class Finish:
    """The job has ended. `rewind` says where a retry of it would go on."""

    state: JobState
    output: str | None = None
    error: StoredError | None = None
    rewind: Rewind | None = None


@dataclass(slots=True)
class AwaitChildren:
    """The job launches children, and wakes when all have ended."""

    children: Sequence[NewJob]
    joins: Sequence[Join]
    ranges: Ranges  # the children's numbers
    reason: str | None = None
    scope: str | None = None  # for the children that have none of their own
    halts_on_failure: bool = False
    children_to_prefetch: Ranges | None = None
    ends_with: int | None = None  # see WaitForChildren
    # Every run whose input has these names would make this very commit. The list may be empty; None promises nothing.
    repeatable_for_inputs: Sequence[str] | None = None
    # Only a doer's launch has these.
    by_doer: bool = False
    race: int | None = None  # see WaitForChildren
    last_with_undo: int | None = None  # see Life
    unwanted: Ranges | None = None  # earlier children that it cancels


@dataclass(slots=True)
class AwaitTimer:
    """The job wakes after a delay. With a `rewind`, that begins another attempt."""

    delay: int
    reason: str | None = None
    rewind: Rewind | None = None
    is_poll: bool = False


@dataclass(slots=True)
class AwaitPermit:
    """The job stands in line until its need is met."""

    need: Need
    reason: str | None = None
    pause: Pause | None = None


@dataclass(slots=True)
class AwaitKey:
    """A leaf of a canvas asks for its unique key. It comes back when it has it, or else is cancelled."""

    unique: UniqueRule


@dataclass(slots=True)
class Requeue:
    """The job goes straight back to its queue, or to another."""

    queue: str | None = None


@dataclass(slots=True)
class Restart:
    """The doer begins a new life. `input` is its keywords, as JSON."""

    input: str


Parking = AwaitChildren | AwaitTimer | AwaitPermit | AwaitKey | Requeue | Restart
Outcome = Finish | Parking


@dataclass(slots=True)
class Commit:
    """All that one delivery did. It is recorded whole or not at all."""

    lease: Lease
    outcome: Outcome
    busy: int = 0  # how long it took
    usage: Usage | None = None
    model: str | None = None  # the one that `usage` is of, unless another fleet reported that
    charged: Usage | None = None  # what the job's code reported besides
    budget: Amounts | None = None  # a request states its budget in every commit
    notes: Sequence[NewJob] = ()
    journal_length: int | None = None  # with the notes, and without the children of the outcome
    attempt_state: str | None = None  # see JournalState
    patches: Mapping[str, int] | None = None  # see Life
    value_owner: str | None = None  # the life with which its large values are erased; see values.py
