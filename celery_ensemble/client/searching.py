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

    def among(self, by_state: Mapping[JobState, int]) -> dict[JobState, int]:
        """Those of some counts that it would change."""
        return {state: number for state, number in by_state.items() if self.applies_to(state)}

    def say_skipped(self, skipped: int) -> str:
        """Why it may have left some requests as they were."""
        if self is not Change.RETRY:
            return f"Skipped {skipped:,}, whose state changed meanwhile."
        return (
            f"Skipped {skipped:,}. A delegation, whose id has a ~, is retried only with the request above it, a unique "
            "job only while its key is free, and a job whose undo failed never."
        )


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
    sweep = Sweep.CHANGED if of_changed else Sweep.NEWEST_FIRST
    following = str(Cursor(place.began, sweep, rows[limit - 1])) if rows[limit:] else None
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
    if place.sweep in (Sweep.NEWEST_FIRST, Sweep.CHANGED):
        raise InvalidRequest("the cursor is that of a page. Give that of a count or of the last step, or none.")
    opened = replace(opened, states=[state for state in opened.states if what.applies_to(state)])
    # What came into its state since the change began was not counted, and one that fails again must not be retried for
    # ever. But a cancellation that names no state still reaches a job that has only gone from queued to running.
    if what is Change.RETRY or search.state:
        opened = replace(opened, latest=min(opened.latest, place.began))
    found = broker.search_rows(opened, place.after, oldest_first=True, piece=_CHANGES_PER_STEP)
    rows = list(islice(found, _CHANGES_PER_STEP))
    jobs = (job for _, job in broker.matching(opened, rows) if job.history.created <= place.began)
    if what is Change.RETRY:
        outcomes = [_retry(broker, job) for job in jobs if (job.history.finished or 0) <= place.began]
    else:
        force = what is Change.FORCE_CANCEL
        outcomes = [_cancel(broker, job, force, search.state) for job in jobs if _is_to_cancel(job, force, place.sweep)]
    following = _following(place, rows, what)
    return ChangeStep(outcomes.count(True), outcomes.count(False), None if following is None else str(following))


def _retry(broker: Broker, job: StoredJob) -> bool:
    try:
        return is_root(job.id) and broker.retry(job.id)
    except (JobNotFound, RequestConflict):  # It has just expired, or one of its undos has failed.
        return False


def _is_to_cancel(job: StoredJob, force: bool, sweep: Sweep) -> bool:
    """Requests at the top go in the first sweep, and delegations in the second. If a delegation went first, its caller
    could take that for a failure, and act on it."""
    ending = job.wait.error if isinstance(job.wait, WaitForEnding) else None
    if ending and ending.type != SKIPPED and not force:
        return False  # It has failed or been cancelled already, and only its undos are left.
    return not is_root(job.id) if sweep is Sweep.DELEGATIONS else is_root(job.id)


def _cancel(broker: Broker, job: StoredJob, force: bool, state: JobState | None) -> bool:
    try:
        return broker.cancel(job.id, force=force, only_in=state)
    except (JobNotFound, RequestConflict):  # It has just expired, or a worker of 1.0.0 has it.
        return False


def _following(place: Cursor, rows: Sequence[Row], what: Change) -> Cursor | None:
    if len(rows) == _CHANGES_PER_STEP:
        return place._replace(after=rows[-1])
    if what is not Change.RETRY and place.sweep is not Sweep.DELEGATIONS:
        return Cursor(place.began, Sweep.DELEGATIONS)
    return None
