"""What a search for requests asks for, and how far it has got. Times are milliseconds on Redis's clock."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, NamedTuple, Self

from pydantic import Field, TypeAdapter

from .durations import LIKE_A_TIMESTAMP, LONGEST, Duration, millis
from .errors import InvalidRequest
from .labels import check_tags, check_tenant, check_text, tags_of
from .records import FINISHED, JobState, StoredJob

ENDED_BADLY = FINISHED - {JobState.COMPLETED}
END_OF_TIME = 10**15  # Later than any datetime, and exact in Lua.

Moment = datetime | Duration  # A duration means so long ago.


@dataclass(frozen=True)
class Search:
    """The filters of a search, which must all hold. Making one checks them, and raises InvalidRequest.

    `since` is included and `until` is not. Both are about when a request came into its present state.
    """

    ensemble: str | None = None
    state: JobState | None = None
    tenant: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    since: Moment | None = None
    until: Moment | None = None
    error: str | None = None
    failed_task: str | None = None  # It narrows `error` to one row of the grouped failures.
    within: Sequence[str] | None = None  # The only ensembles that the caller may reach, if it is limited.

    def __post_init__(self) -> None:
        object.__setattr__(self, "tags", check_tags(self.tags))
        if self.tenant is not None:
            check_tenant(self.tenant)
        if self.ensemble is not None:
            check_text(self.ensemble, "the ensemble")
        if isinstance(self.error, type):
            raise InvalidRequest(f"the error's type is a class. Give its name, {self.error.__name__!r}.")
        if self.error is not None:
            check_text(self.error, "the error's type", shortest=0)
        if self.failed_task is not None:
            check_text(self.failed_task, "the task that failed")
            if self.error is None:
                raise InvalidRequest("the search names the task that failed, but no error. Give the error's type too.")
        _check_moment(self.since, "since")
        _check_moment(self.until, "until")

    @property
    def states(self) -> list[JobState]:
        """Those in which a request may match."""
        return [each for each in JobState if self.state in (None, each) and (self.error is None or each in ENDED_BADLY)]

    def times(self, now: int) -> tuple[int, int]:
        """The earliest and the latest time that match."""
        earliest = 0 if self.since is None else _time(self.since, now)
        return earliest, END_OF_TIME if self.until is None else _time(self.until, now) - 1

    def matches(self, job: StoredJob) -> bool:
        """Whether a record fits all but the times. It may have changed since its index was read, or its id may be
        another request's by now."""
        if job.request is None or job.shown_state not in self.states:
            return False
        error, task = failure_of(job)
        return (
            self.ensemble in (None, job.request.home)
            and (self.within is None or job.request.home in self.within)
            and self.tenant in (None, job.call.tenant)
            and self.tags.items() <= tags_of(job.call).items()
            and self.error in (None, error)
            and self.failed_task in (None, task)
        )


def failure_of(job: StoredJob) -> tuple[str, str]:
    """The type of a job's error, and the name of the task that raised it, as labels.lua has them."""
    return (job.error.type, job.error.task or job.call.name) if job.error else ("", job.call.name)


def state_named(given: object) -> JobState | None:
    """A state from its name, in any case, or None from None. Raises InvalidRequest."""
    if given is None:
        return None
    if not (isinstance(given, str) and given.upper() in JobState.__members__):
        raise InvalidRequest(f"the state is {given!a:.80}. Give one of {', '.join(JobState)}.")
    return JobState(given.upper())


def _check_moment(given: object, name: str) -> None:
    if given is None or (isinstance(given, datetime) and given.utcoffset() is not None):
        return
    ago = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(given, int | float) and given >= LIKE_A_TIMESTAMP:
        raise InvalidRequest(f"{name} is {given!r}, which looks like a timestamp. Give a time, or how long ago.")
    if isinstance(ago, bool) or not (isinstance(ago, int | float) and 0 <= ago <= LONGEST):
        raise InvalidRequest(
            f"{name} is {given!a:.80}. Give a datetime with a time zone, or how long ago, up to 100 years."
        )


def _time(moment: Moment, now: int) -> int:
    if isinstance(moment, datetime):
        return round(moment.timestamp() * 1000)
    return now - millis(moment.total_seconds() if isinstance(moment, timedelta) else moment)


class Row(NamedTuple):
    """A request in an index: when it came into its state, and its id. Rows compare as Redis orders them."""

    time: Annotated[int, Field(ge=0, le=END_OF_TIME)]
    job_id: str


class Sweep(StrEnum):
    """One walk through the requests that match. A request that changes its state moves to the newest end."""

    FIRST = "first"  # a change's walk from the oldest; a cursor that has not been used yet has this too
    NEWEST_FIRST = "newest"  # a listing's walk
    CHANGED = "changed"  # a listing's walk towards the newest, through those that have changed since it began
    DELEGATIONS = "delegations"  # a cancellation's second walk, for those whose callers it did not cancel


class Cursor(NamedTuple):
    """Where a search goes on. All its pages count durations from `began`, and leave out requests made after it."""

    began: Annotated[int, Field(ge=0, le=END_OF_TIME)]
    sweep: Sweep = Sweep.FIRST
    after: Row | None = None

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(json.dumps(self).encode()).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        """A cursor from its text. Raises InvalidRequest."""
        try:
            return TypeAdapter(cls).validate_json(base64.urlsafe_b64decode(text + "=="))
        except ValueError:
            raise InvalidRequest(f"the cursor {text!a:.80} is none that a search gave. Begin again.") from None


@dataclass(frozen=True)
class StoredFailure:
    """The requests of one queue that ended with one type of error in one task. `job_id` is that of the last."""

    queue: str
    error: str
    task: str
    count: int
    first: int
    last: int
    job_id: str
