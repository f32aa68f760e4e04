"""When a job may start: not before its `start_at`, and not beside another of its `Unique` key."""

import math
import time
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, get_args

from .durations import LIKE_A_TIMESTAMP, LONGEST, Duration, millis, seconds
from .errors import DefinitionError, InvalidRequest
from .key_templates import Arguments, check_key, fill_key
from .records import Call
from .start_records import UniqueRule, WhenBusy

StartAt = datetime | Duration

_DURATIONS = ("debounce", "max_wait", "keep")


@dataclass(frozen=True)
class Unique:
    """Keeps two jobs of one key from running at once. In the key, `{x}` is filled from the arguments or the inputs.

    While another job of the key is unfinished, "queue" waits for it, in the place of any that waited; "skip" gives that
    job and makes none; and "replace" cancels it. `debounce` holds a job back until no newer request has come for that
    long, or for `max_wait` in all. With "skip", `keep` lets a job that completed go on answering for that long.
    """

    key: str
    _: KW_ONLY
    when_busy: WhenBusy = "queue"
    debounce: Duration | None = None
    max_wait: Duration | None = None
    keep: Duration | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.key, str) and self.key):
            raise DefinitionError(f"the key of a Unique is {self.key!a:.80}. Give text that names the work.")
        check_key(self.key)
        if self.when_busy not in get_args(WhenBusy):
            raise DefinitionError(f"when_busy is {self.when_busy!a:.80}. Give 'queue', 'skip' or 'replace'.")
        lengths = _lengths(self)
        if "max_wait" in lengths and "debounce" not in lengths:
            raise DefinitionError("a Unique has max_wait, which ends a debounce, and no debounce. Give both.")
        if "keep" in lengths and self.when_busy != "skip":
            raise DefinitionError(f"a Unique has keep with when_busy={self.when_busy!r}. Give when_busy='skip'.")


def _lengths(unique: Unique) -> dict[str, float]:
    given = {name: getattr(unique, name) for name in _DURATIONS}
    return {name: seconds(value, f"the {name} of a Unique") for name, value in given.items() if value is not None}


def check_unique(unique: object) -> Unique:
    """Return what was given as `unique=`, or raise InvalidRequest."""
    if not isinstance(unique, Unique):
        raise InvalidRequest(f"unique is {unique!a:.80}. Give a Unique, such as Unique('reindex:{{doc_id}}').")
    return unique


def unique_as_json(unique: Unique) -> dict[str, Any]:
    """The keywords that make the same `Unique` again, with its durations in seconds."""
    return {**asdict(unique), **_lengths(unique)}


def unique_rule(unique: Unique, arguments: Arguments, tenant: str | None, owner: str) -> UniqueRule:
    """The stored form, with the key filled from some arguments. Raises InvalidRequest if it cannot be."""
    lengths = {name: millis(length) for name, length in _lengths(unique).items()}
    return UniqueRule(
        fill_key(unique.key, arguments, tenant, owner, InvalidRequest),
        unique.when_busy,
        lengths.get("debounce"),
        lengths.get("max_wait"),
        lengths.get("keep"),
    )


def check_start(start_at: StartAt) -> None:
    """Refuse a `start_at` that is neither an aware datetime nor a duration."""
    if not isinstance(start_at, datetime | timedelta | int | float):
        raise InvalidRequest(f"start_at is {start_at!a:.80}. Give a datetime, a timedelta or a number of seconds.")
    if isinstance(start_at, int | float) and start_at >= LIKE_A_TIMESTAMP:
        raise InvalidRequest(
            f"start_at is {start_at!r}, which looks like a timestamp. A number is seconds from now. Give a datetime."
        )
    if not isinstance(start_at, datetime):
        seconds(start_at, "start_at", zero=True)
    elif start_at.utcoffset() is None:
        raise InvalidRequest(f"start_at is {start_at}, which has no time zone. Give it one, such as tzinfo=UTC.")
    elif start_at.timestamp() > time.time() + LONGEST:
        raise InvalidRequest(f"start_at is {start_at}. Give a time within the next 100 years.")


def set_start(call: Call, start_at: StartAt) -> None:
    """Give a request's call its start. A duration is counted by Redis, from when it accepts the request."""
    if isinstance(start_at, datetime):
        call.start_at = math.ceil(round(start_at.timestamp() * 1000, 2))
    else:
        call.start_after = millis(seconds(start_at, "start_at", zero=True))
