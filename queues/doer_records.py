"""The parts of a job's record that only doers, and the jobs around them, have. See records.py for the rest."""

from dataclasses import dataclass
from typing import Any, Literal

from .job_states import JobState, StoredError


@dataclass(slots=True)
class PuttingBack:
    """Signals that an attempt makes unread again before its code runs, since it discards the work that took them."""

    last_kept: int  # what was taken at or beneath the children up to this number stays taken
    next_signal: int  # counting down


@dataclass(slots=True)
class Life:
    """What a rewind does not cut. A doer begins a new life when it restarts, or is retried after it was undone."""

    number: int = 0
    start: int = 0  # the children up to this number belong to earlier lives
    restarts: int = 0  # if it has any, its input is the keywords that it gave itself
    patches: dict[str, int] | None = None  # the position in the journal at which each was first met
    winds_down: bool = False  # it has loose children, or something beneath it has an undo
    last_with_undo: int | None = None  # the highest number of a child that was launched with an undo
    is_undone: bool = False  # an undo of its own has begun, so a retry begins a new life
    has_failed_undo: bool = False  # one beneath it did not complete, so another attempt could do that work twice
    signals_taken: list[int] | None = None  # the lowest and highest numbers of those that were taken beneath it
    putting_back: PuttingBack | None = None
    # A restart leaves its earlier lives to be erased, a piece at a time.
    forgotten: int = 0  # the goal: the children up to this number are to go
    erased: int = 0  # the progress: those up to this one have gone
    last_event_to_erase: int = 0
    events_erased: int = 0


@dataclass(slots=True)
class FailedUndos:
    """The undos beneath a job that did not complete. Its error will name them."""

    count: int
    named: list[str]


@dataclass(slots=True)
class StoredProgress:
    """What a job last said of how far it has got."""

    done: int | float
    reports: int
    event: int  # the number of the last report's event
    total: int | float | None = None
    note: str | None = None


@dataclass(slots=True)
class Repeats:
    """The polls of a job. Each round's events take the place of those of the round before."""

    count: int
    last_round: list[int] | None = None  # the numbers of its events
    this_round: list[int] | None = None


@dataclass(slots=True)
class Mailbox:
    """How many signals a request has been sent."""

    sent: int
    unread: int
    with_id: int


@dataclass(slots=True)
class WaitForRace:
    """It is a race, or a wait, and ends with the siblings that it needs."""

    on: Literal["race"]
    next_contender: int | None = None  # if it waits for all: those before this one have ended
    signals: list[str] | None = None  # the names that it listens for


@dataclass(slots=True)
class WaitForEnding:
    """It winds down: its children stop, and then their undos run, unless it is to complete or to go on."""

    on: Literal["ending"]
    first_child: int
    last_child: int  # those from `first_child` to this one have yet to be seen finished
    state: JobState | None = None  # what it then ends as
    error: StoredError | None = None
    outcome: dict[str, Any] | None = None  # or the restart or the retry that it goes on with
    next_to_undo: int | None = None  # counting down
    failed_undos: FailedUndos | None = None
