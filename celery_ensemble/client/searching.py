"""Finds and changes many requests on a broker, a bounded step at a time. Nothing is kept between steps but a cursor,
which is text, so a gateway or a page can hand it to its caller."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import islice

from ..orchestration.job_summaries import JobSummary, summary_of
from ..queues.broker import Broker
from ..queues.doer_records import WaitForEnding
from ..queues.errors import InvalidRequest, JobNotFound, RequestConflict
from ..queues.ids import is_root
from ..queues.job_states import SKIPPED
from ..queues.operations.search_reads import OpenSearch
from ..queues.records import FINISHED, JobState, StoredJob
from ..queues.searches import ENDED_BADLY, Cursor, Row, Search, Sweep

PAGE, LONGEST_PAGE, MOST_SKIPPED = 100, 1000, 10**7
_CHANGES_PER_STEP = 100  # Each is a script of its own, so a step takes a few tens of milliseconds and holds nobody up.


class Change(StrEnum):
    """What can be done to all the requests that match."""

    RETRY = "retry"
    CANCEL = "cancel"
    FORCE_CANCEL = "force-cancel"  # No undo runs.

    def applies_to(self, state: JobState) -> bool:
        """Whether it changes a request in that state."""
        return state in ENDED_BADLY if self is Change.RETRY else state not in FINISHED


@dataclass(frozen=True)
class JobPage:
    """Some of the requests that match, newest first. `cursor` leads to the next page, and the last page has none.
    A request whose state changes during the search moves to the front, and `changed_cursor` leads to all such."""

    jobs: Sequence[JobSummary]
    cursor: str | None
    changed_cursor: str


@dataclass(frozen=True)
class JobCount:
    """How many requests match. A change that is given this `cursor` leaves alone those that came after the count."""

    total: int
    by_state: Mapping[JobState, int]
    cursor: str


@dataclass(frozen=True)
class ChangeStep:
    """What one step of a change did. `skipped` counts those that matched, but that it could not change. Unless
    `cursor` is None, there is more to do."""

    changed: int
    skipped: int
    cursor: str | None


def _open(broker: Broker, search: Search, cursor: str | None) -> tuple[OpenSearch, Cursor]:
    place = None if cursor is None else Cursor.parse(cursor)
    opened = broker.open_search(search, place.began if place else None)
    return opened, place or Cursor(opened.began)


def page(broker: Broker, search: Search, cursor: str | None = None, limit: int = PAGE, skip: int = 0) -> JobPage:
    """Up to `limit` requests, from the newest or from a cursor, after passing over `skip` of them."""
    if not 1 <= limit <= LONGEST_PAGE:
        raise InvalidRequest(f"the page's limit is {limit}. Give 1 to {LONGEST_PAGE:,}.")
    opened, place = _open(broker, search, cursor)
    of_changed = place.sweep is Sweep.CHANGED
    if of_changed:
        opened = replace(opened, earliest=max(opened.earliest, place.began))
    found = broker.search_rows(opened, place.after, oldest_first=of_changed, piece=skip + limit + 1)
    rows = list(islice(found, skip, skip + limit + 1))  # The one more shows whether there is a next page.
    jobs = [summary_of(job) for _, job in broker.matching(opened, rows[:limit]) if job.history.created <= place.began]
    following = str(place._replace(after=rows[limit - 1])) if rows[limit:] else None
    return JobPage(jobs, following, str(Cursor(place.began, Sweep.CHANGED)))


def count(broker: Broker, search: Search) -> JobCount:
    """How many requests match now."""
    opened = broker.open_search(search)
    counts = broker.count_requests(opened)
    return JobCount(
        counts.total(), {state: counts[state] for state in JobState if counts[state]}, str(Cursor(opened.began))
    )


def change(broker: Broker, search: Search, what: Change, cursor: str | None = None) -> ChangeStep:
    """Retry or cancel the next few requests that match. It goes from the oldest, so that they keep their order in
    their queues, and so that one whose state changes meanwhile is still ahead."""
    opened, place = _open(broker, search, cursor)
    opened = replace(opened, states=[state for state in opened.states if what.applies_to(state)])
    if what is Change.RETRY:  # One that fails again must not be retried for ever.
        opened = replace(opened, latest=min(opened.latest, place.began))
    found = broker.search_rows(opened, place.after, oldest_first=True, piece=_CHANGES_PER_STEP)
    rows = list(islice(found, _CHANGES_PER_STEP))
    outcomes = [
        _change_one(broker, job, what, search.state)
        for _, job in broker.matching(opened, rows)
        if _is_due(job, what, place)
    ]
    following = _following(place, rows, what)
    return ChangeStep(outcomes.count(True), outcomes.count(False), None if following is None else str(following))


def _is_due(job: StoredJob, what: Change, place: Cursor) -> bool:
    if job.history.created > place.began:
        return False
    if what is Change.RETRY:
        return (job.history.finished or 0) <= place.began
    is_ending_badly = isinstance(job.wait, WaitForEnding) and job.wait.error and job.wait.error.type != SKIPPED
    if is_ending_badly and what is Change.CANCEL:
        return False
    # Callers go first. One whose delegation was cancelled before it could take that for a failure, and act on it.
    return is_root(job.id) != (place.sweep is Sweep.DELEGATIONS)


def _change_one(broker: Broker, job: StoredJob, what: Change, state: JobState | None) -> bool:
    try:
        if what is Change.RETRY:
            return is_root(job.id) and broker.retry(job.id)
        return broker.cancel(job.id, force=what is Change.FORCE_CANCEL, only_in=state)
    except (JobNotFound, RequestConflict):  # It has just expired, or other work rules the change out.
        return False


def _following(place: Cursor, rows: Sequence[Row], what: Change) -> Cursor | None:
    if len(rows) == _CHANGES_PER_STEP:
        return place._replace(after=rows[-1])
    if what is not Change.RETRY and place.sweep is not Sweep.DELEGATIONS:
        return Cursor(place.began, Sweep.DELEGATIONS)
    return None
