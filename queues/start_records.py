"""The parts of a job's record that say when it may start. Times are milliseconds on Redis's clock."""

from dataclasses import dataclass
from typing import Literal

WhenBusy = Literal["queue", "skip", "replace"]


@dataclass(slots=True)
class UniqueRule:
    """A `Unique` as it is stored, with its key filled."""

    key: str
    when_busy: WhenBusy
    debounce: int | None = None
    max_wait: int | None = None
    keep: int | None = None
    queue: str | None = None  # the one that the key belongs to; a script sets it, since the job may move to another
    stamp: str | None = None  # that of the Celery message that asked for it, so that no older one takes its place
    leased_until: float | None = None  # when that message's lease was to end, which orders those of one stamp
    is_stray_retry: bool = False  # a retry that came as a message, as from a stock worker; it counts as oldest


@dataclass(slots=True)
class PendingRetry:
    """Where and when a plain task that has a unique key is to run again."""

    queue: str
    priority: int
    due_at: int


@dataclass(slots=True)
class WaitForStart:
    """It has not joined its queue yet, because of its `start_at`, a debounce, or another job of its unique key."""

    on: Literal["start"]
    ends_at: int  # when it is looked at again
    start_at: int | None = None  # until that has passed
    quiet_at: int | None = None  # when its debounce ends, until that has passed
    first_asked: int | None = None  # when the first request came of those that it stands for; `max_wait` counts from it
    behind: str | None = None  # the job of its key that has yet to finish, or to stop
