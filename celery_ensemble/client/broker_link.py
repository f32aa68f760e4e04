"""A client's link straight to the broker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from heapq import merge
from itertools import count, islice, starmap
from operator import attrgetter
from typing import Any, TypeVar

from ..orchestration.definitions.review import Decided, Decision, PendingReview
from ..orchestration.events import Event, event_of, moment
from ..orchestration.held_back import what_holds_back
from ..orchestration.request_results import read_tasks
from ..orchestration.running import reviews
from ..orchestration.trails.entries import LogLine, ModelCallRecord, calls_in, lines_in
from ..queues.broker import Broker
from ..queues.doer_records import WaitForEnding
from ..queues.errors import RequestConflict
from ..queues.figures import Position
from ..queues.ids import child_id, is_root, is_within, root_id
from ..queues.operations.keys import News
from ..queues.operations.trail_operations import Trail, TrailKind
from ..queues.ranges import from_ranges
from ..queues.records import FINISHED, Entry, JobState, Kind, StoredJob, WaitForChildren, WaitForPermit, WaitForSiblings
from ..queues.requests import WorkRequest, WorkResponse, new_request, queue_status, response_of
from ..queues.searches import Search
from ..queues.signal_values import signal_json
from ..queues.start_records import WaitForStart
from ..queues.tenants import Paused, Tenant, TenantSettings
from ..queues.usage import DailyUsage, UsageFilter
from ..workers.canvas.of_users import app_of_canvas, request_of_canvas
from ..workers.celery import headers
from . import searching
from .job_trees import children_of, ids_at_and_beneath, progress_of, record_of
from .limit_waits import Nameable, end_of_pause, what_limits
from .link import JobRecord, JobStatus
from .lookout import Lookout
from .searching import Change, ChangeStep, JobCount, JobPage

Timed = TypeVar("Timed", LogLine, ModelCallRecord)

_CHILDREN_SEARCHED = 1000  # For what holds a job up. A status must stay cheap, however wide the step.
_CONTENDERS_NAMED = 4  # What a race waits for must fit on one line.
_REVIEWS_PER_READ = 200  # So that a long list does not hold Redis for long.


class BrokerLink:
    """A Link, whose methods are explained there, for a process that reaches the broker itself."""

    def __init__(self, broker: Broker | Callable[[], Broker], nameable: Nameable = set) -> None:
        self._given, self._nameable = broker, nameable

    @cached_property
    def broker(self) -> Broker:
        """The one that was given, or what a given function opens on first use."""
        return self._given if isinstance(self._given, Broker) else self._given()

    @cached_property
    def lookout(self) -> Lookout:
        """What tells waiting coroutines of news."""
        return Lookout(self.broker)

    def submit(self, ensemble: str, requests: Sequence[WorkRequest]) -> list[str]:
        return self.broker.submit([new_request(ensemble, request) for request in requests])

    def submit_canvas(self, canvas: Mapping[str, Any], requests: Sequence[WorkRequest]) -> list[str]:
        stored = [(request_of_canvas(canvas, request), request) for request in requests]
        app = app_of_canvas(canvas)
        return [headers.submit_with_signals(app, self.broker, each, request) for each, request in stored]

    def status(self, job_id: str) -> JobStatus:
        job = self.broker.get(job_id).job
        return replace(self._standing(job), progress=progress_of(self.broker, job))

    def _standing(self, job: StoredJob) -> JobStatus:
        state = job.shown_state
        if state in FINISHED:
            return JobStatus(state)
        if state is JobState.QUEUED and (position := self.broker.position(job.id)):
            if position.queue_fault or position.paused:  # The queue does not move, so there is nothing to estimate.
                return JobStatus(state, waiting_for=_in_queue(job, position))
            place = queue_status(position)
            return JobStatus(state, place.queue_position, place.estimated_completion, _in_queue(job, position))
        return JobStatus(state, waiting_for=self._waiting_for(job))

    def _waiting_for(self, job: StoredJob) -> str | None:
        """What holds up the first unfinished job beneath this one. Nothing does while that one runs."""
        if job.call.kind is Kind.REVIEW:
            entry = self.broker.find(job.id, inputs=True)
            return f"a review: {reviews.pending(entry).prompt}" if entry else None
        if job.state is JobState.QUEUED:
            position = self.broker.position(job.id)
            return _in_queue(job, position) if position else None
        if job.call.kind is Kind.TIMER and job.wakes_at is not None:
            return f"a timer, until {moment(job.wakes_at):%Y-%m-%d %H:%M:%S} UTC"
        if job.call.kind is Kind.SIGNAL:
            return f"the signal {job.call.name!r}"
        match job.wait:
            case WaitForPermit():
                return what_limits(self.broker, job.wait, self._nameable)
            case WaitForStart():
                return what_holds_back(job)
            case WaitForChildren(race=int(race)):
                return self._waiting_for_race(job, race)
            case WaitForChildren(first_child=first):
                return self._waiting_for_children(job, range(first, job.child_count + 1))
            case WaitForEnding(first_child=first, last_child=last):
                return self._waiting_for_children(job, range(last, first - 1, -1)) or "its work to stop"
        return job.waiting_reason

    def _waiting_for_children(self, job: StoredJob, numbers: Iterable[int]) -> str | None:
        for child in islice(children_of(self.broker, job, numbers), _CHILDREN_SEARCHED):
            if not child.is_finished and not isinstance(child.wait, WaitForSiblings):
                reason = self._waiting_for(child)
                if child.request or child.call.kind is Kind.UNDO:
                    what = f"the delegation to {child.call.task}" if child.request else f"the undo {child.call.name}"
                    return what + (f", which waits for {reason}" if reason else "")
                return reason
        return job.waiting_reason

    def _waiting_for_race(self, job: StoredJob, number: int) -> str | None:
        race = self.broker.find(child_id(job.id, number))
        numbers = list(from_ranges(race.job.place.needs)) if race else []
        if not race or race.job.call.kind is Kind.WAIT:
            return self._waiting_for_children(job, numbers)
        named = [
            each.call.name if each.call.task else self._waiting_for(each) or each.call.name
            for each in children_of(self.broker, job, numbers[:_CONTENDERS_NAMED])
        ]
        others = [f"{len(numbers) - len(named):,} more"] if numbers[len(named) :] else []
        return f"the first of: {'; '.join(named + others)}"

    def _finished(self, job_id: str, timeout: float | None) -> Entry | None:
        return self.broker.wait_for(News.DONE, job_id, partial(self.broker.get_if_finished, job_id), timeout)

    def response(self, job_id: str, timeout: float | None) -> WorkResponse | None:
        entry = self._finished(job_id, timeout)
        return response_of(entry) if entry else None

    def outputs(self, job_id: str, timeout: float | None) -> tuple[Entry, list[Entry]] | None:
        entry = self._finished(job_id, timeout)
        return (entry, read_tasks(self.broker, entry)) if entry else None

    def cancel(self, job_id: str, force: bool = False) -> bool:
        return self.broker.cancel(job_id, force=force)

    def send(self, job_id: str, name: str, value: Any, signal_id: str | None) -> bool:
        text = signal_json(name, value, signal_id)
        if not is_root(job_id):
            raise RequestConflict(f"job {job_id!r} is part of {root_id(job_id)!r}. Send the signal to that one.")
        return self.broker.send_signal(job_id, name, text, signal_id)

    def retry(self, job_id: str) -> bool:
        if not is_root(job_id):
            raise RequestConflict(f"job {job_id!r} is part of {root_id(job_id)!r}. Retry that one.")
        return self.broker.retry(job_id)

    def record(self, job_id: str) -> JobRecord:
        return record_of(self.broker, self.broker.get(job_id).job)

    def logs(self, job_id: str) -> list[LogLine]:
        return self._gather(job_id, TrailKind.LOG, lines_in)

    def transcript(self, job_id: str) -> list[ModelCallRecord]:
        return self._gather(job_id, TrailKind.CALLS, calls_in)

    def _gather(self, job_id: str, kind: TrailKind, read: Callable[[str, Trail], Iterable[Timed]]) -> list[Timed]:
        """Each job's entries keep their own order, even if they were written on workers whose clocks differ."""
        trails = self.broker.trails(ids_at_and_beneath(self.broker, self.broker.get(job_id).job), kind)
        return list(merge(*starmap(read, trails), key=attrgetter("time")))

    def events(self, job_id: str, after: int, timeout: float | None) -> tuple[list[Event], bool]:
        def look() -> tuple[list[Event], bool] | None:
            nonlocal after
            while True:
                page = self.broker.events(job_id, after)
                has_moved, after = page.read_to > after, page.read_to
                own = [event_of(event) for event in page.events if is_within(event.job_id, job_id)]
                if own or page.ended:
                    return own, page.ended
                if not has_moved:
                    return None

        return self.broker.wait_for(News.EVENTS, job_id, look, timeout) or ([], False)

    def search(self, search: Search, cursor: str | None, limit: int, skip: int = 0) -> JobPage:
        return searching.page(self.broker, search, cursor, limit, skip)

    def count(self, search: Search) -> JobCount:
        return searching.count(self.broker, search)

    def change(self, search: Search, what: Change, cursor: str | None) -> ChangeStep:
        return searching.change(self.broker, search, what, cursor)

    def reviews(self, ensemble: str | None, job_id: str | None) -> list[PendingReview]:
        return [each for each in self._pending_reviews(job_id) if ensemble in (None, each.ensemble)]

    def _pending_reviews(self, job_id: str | None) -> Iterator[PendingReview]:
        for offset in count(0, _REVIEWS_PER_READ):
            ids = self.broker.list_review_ids(offset, _REVIEWS_PER_READ)
            if not ids:
                return
            wanted = [each for each in ids if job_id is None or (each != job_id and is_within(each, job_id))]
            yield from reviews.pending_among(self.broker, wanted)

    def decide(self, review_id: str, decision: Decision, by: str | None) -> Decided:
        return reviews.close(self.broker, review_id, decision, by)

    def set_tenant(self, name: str, settings: TenantSettings) -> None:
        self.broker.configure_tenant(name, settings)

    def tenants(self) -> list[Tenant]:
        return self.broker.tenants()

    def usage(self, wanted: UsageFilter) -> list[DailyUsage]:
        return self.broker.usage(wanted)

    def set_paused(self, what: Paused, is_paused: bool) -> bool:
        return self.broker.set_paused(what, is_paused)

    def shares(self, ensemble: str) -> Mapping[str, Mapping[str, Any]]:
        return self.broker.shares(ensemble)

    def watch(self, news: News, job_id: str, callback: Callable[[], None]) -> AbstractContextManager[None] | None:
        return self.lookout.watch(news, job_id, callback)

    def close(self) -> None:
        if isinstance(self._given, Broker) or "broker" in vars(self):
            self.broker.store.close()


def _in_queue(job: StoredJob, position: Position) -> str:
    if position.queue_fault:
        return f"a repair: the queue {position.queue!r} gives no work, since {position.queue_fault}"
    if position.paused:
        return end_of_pause(position.queue, job.call.tenant if position.paused == "tenant" else None)
    if not position.slots:
        return f"a worker: no worker serves the queue {position.queue!r}"
    turn = f"its turn on the queue {position.queue!r}, at position {position.position}"
    if position.backlog is not None:
        whose = f"the tenant {job.call.tenant!r}" if job.call.tenant else "work with no tenant"
        turn += f" in the backlog of {whose}, which has {position.backlog:,} waiting"
    return job.waiting_reason or turn
