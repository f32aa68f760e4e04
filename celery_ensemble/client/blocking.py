"""Submits work and follows it, from a process that has none of the workers' code."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Self, TypeVar

from celery import Celery, current_task

from ..orchestration import attempt, tracing
from ..orchestration.definitions.ensemble import Ensemble
from ..orchestration.definitions.review import Decision, PendingReview
from ..orchestration.events import Event
from ..orchestration.job_summaries import JobSummary
from ..orchestration.launches import is_canvas
from ..orchestration.request_results import output_of
from ..orchestration.results import EnsembleOutput
from ..orchestration.trails.entries import LogLine, ModelCallRecord
from ..queues.broker import Broker
from ..queues.budgets import Budget
from ..queues.durations import Duration, seconds
from ..queues.errors import BrokerUnavailable, DefinitionError, EnsembleError, InvalidRequest
from ..queues.labels import check_tenant
from ..queues.priority import Priority
from ..queues.records import JobState
from ..queues.requests import DeliverySpec, WorkRequest, WorkResponse, check_name
from ..queues.searches import Moment, Search, state_named
from ..queues.starts import StartAt, Unique
from ..queues.stores.redis_store import RedisStore
from ..queues.stores.urls import default_url
from ..queues.tenants import UNCHANGED, Paused, Tenant, TenantSettings, Unchanged
from ..queues.usage import DailyUsage, UsageFilter
from ..workers.celery.tenant_headers import current_tenant
from .app_link import AppLink
from .broker_link import BrokerLink
from .found import pages, steps
from .link import JobRecord, JobStatus, Link
from .searching import Change

T = TypeVar("T")
_OUTAGE_PAUSE_SECONDS = 0.5  # Events go on soon after an outage, and a gateway that is away is not flooded.


def connect(url: str | Celery | None, token: str | None = None) -> Link:
    """The link for a Celery app, or for a URL, which is a gateway's or Redis's."""
    if isinstance(url, Celery):
        return AppLink(url)
    url = url or default_url()
    if url.startswith(("http://", "https://", "ws://", "wss://")):
        from .gateway_link import GatewayLink  # aiohttp is slow to import.

        return GatewayLink(url, token or os.environ.get("ENSEMBLE_TOKEN"))
    return BrokerLink(Broker(RedisStore.at(url)))


def checked_timeout(timeout: Duration | None) -> float | None:
    """How long a caller may wait. Inside a worker it may not."""
    limit = None if timeout is None else seconds(timeout, "the timeout", zero=True)
    if limit != 0 and (
        attempt.current.get()
        or (current_task and not current_task.request.is_eager and not current_task.request.called_directly)
    ):
        raise EnsembleError(
            "waiting for a job inside a worker holds its slot, and can deadlock the fleet. "
            "Use a NetworkTask, or ctx.submit in a doer: those park."
        )
    return limit


def event_id(after: int | None) -> int:
    """Check the `after` that a caller gave."""
    if not str(after or 0).isdecimal():
        raise InvalidRequest(f"after is {after!r}. Give the id of an event.")
    return int(after or 0)


class Job:
    """A request that was accepted."""

    def __init__(self, link: Link, job_id: str, ensemble: Ensemble | None = None) -> None:
        self.id = job_id
        self._link, self._ensemble = link, ensemble

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> JobStatus:
        """Its state, and why it waits."""
        return self._link.status(self.id)

    def result(self, timeout: Duration | None = None) -> EnsembleOutput:
        """Returns and raises as Ensemble.run does. A TimeoutError leaves the job running."""
        return output_of(*self._in_time(self._link.outputs(self.id, checked_timeout(timeout))), self._ensemble)

    def response(self, timeout: Duration | None = None) -> WorkResponse:
        """The response, whatever the outcome. A TimeoutError leaves the job running."""
        return self._in_time(self._link.response(self.id, checked_timeout(timeout)))

    def _in_time(self, found: T | None) -> T:
        if found is None:
            status = self.status()
            why = f", waiting for {status.waiting_for}" if status.waiting_for else ""
            raise TimeoutError(f"job {self.id!r} is still {status.state}{why}.")
        return found

    def cancel(self, *, force: bool = False) -> bool:
        """Cancel it and all beneath it. It finishes when its undos have run, which `force` skips.
        Returns False if it had already finished."""
        return self._link.cancel(self.id, bool(force))

    def send(self, name: str, value: Any = None, *, id: str | None = None) -> bool:
        """Give it a signal, for `ctx.receive`. An `id` that was sent before is not delivered again.
        Returns False if it has finished."""
        return self._link.send(self.id, name, value, id)

    def retry(self) -> bool:
        """Run again only what did not complete. Returns False if it has not finished or has completed, and
        while another job of its unique key is unfinished."""
        return self._link.retry(self.id)

    def record(self) -> JobRecord:
        """It and all beneath it."""
        return self._link.record(self.id)

    def logs(self) -> list[LogLine]:
        """What it and all beneath it wrote through `logging`, oldest first: the first and last 100 lines of each."""
        return self._link.logs(self.id)

    def transcript(self) -> list[ModelCallRecord]:
        """The model calls that it and all beneath it made, oldest first, with those that failed."""
        return self._link.transcript(self.id)

    def events(self, after: int | None = None) -> Iterator[Event]:
        """Its events from the first, or from `after` an event's id, until it has finished.
        Once they have begun, they outlast an outage."""
        seen, ended, begun = event_id(after), False, False
        while not ended:
            try:
                events, ended = self._link.events(self.id, seen, checked_timeout(None))
            except BrokerUnavailable:
                if not begun:
                    raise
                time.sleep(_OUTAGE_PAUSE_SECONDS)
                continue
            begun = True
            yield from events
            if events:
                seen = events[-1].id or seen


class FoundJob(Job):
    """A job that a search gave. Its `summary` says how it stood then."""

    def __init__(self, link: Link, summary: JobSummary) -> None:
        super().__init__(link, summary.id)
        self.summary = summary


class FoundJobs:
    """The requests that match a search. Nothing is read until it is used, and each use searches anew."""

    def __init__(self, link: Link, search: Search) -> None:
        self._link, self._search = link, search

    def __iter__(self) -> Iterator[FoundJob]:
        for page in pages(self._link, self._search):
            for summary in page:
                yield FoundJob(self._link, summary)

    def count(self) -> int:
        """How many match now."""
        return self._link.count(self._search).total

    def retry(self, *, progress: Callable[[int], object] | None = None) -> int:
        """Retry each that ended badly, and return how many were. `progress` is given that count as it grows."""
        return self._change(Change.RETRY, progress)

    def cancel(self, *, force: bool = False, progress: Callable[[int], object] | None = None) -> int:
        """Cancel each that has not finished, and return how many were. With `force`, no undo runs."""
        return self._change(Change.FORCE_CANCEL if force else Change.CANCEL, progress)

    def _change(self, what: Change, progress: Callable[[int], object] | None) -> int:
        changed = 0
        for step in steps(self._link, self._search, what):
            changed += step.changed
            if progress and step.changed:
                progress(changed)
        return changed


class Client:
    """`url` is a Redis URL, a gateway's http:// or ws://, or a Celery app. It connects on first use."""

    def __init__(self, url: str | Celery | None = None, *, token: str | None = None) -> None:
        self._link = connect(url, token)

    @classmethod
    def _over(cls, link: Link) -> Self:
        client = cls.__new__(cls)
        client._link = link
        return client

    def submit(
        self,
        ensemble: Ensemble | str | dict[str, Any],
        task: str | None = None,
        input: Any = None,
        *,
        priority: Priority = Priority.NORMAL,
        request_id: str | None = None,
        deadline: Duration | None = None,
        sender: str | None = None,
        delivery: DeliverySpec | None = None,
        trace_context: Mapping[str, str] | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        unique: Unique | None = None,
    ) -> Job:
        """Ask for one of an ensemble's shares or, with no `task`, a run. Pass the object for typed outputs.

        A Celery canvas may take the ensemble's place. Any `input` is then its first argument.
        A request that `unique` says to skip gives the job that answers for it.
        """
        request = WorkRequest(
            task,
            input,
            request_id=str(uuid.uuid4()) if request_id is None else request_id,
            sender=sender,
            priority=priority,
            deadline=deadline,
            delivery=delivery,
            trace_context=trace_context,
            tenant=tenant,
            tags=tags,
            start_at=start_at,
            unique=unique,
        )
        return self.submit_many(ensemble, [request])[0]

    def submit_many(self, ensemble: Ensemble | str | dict[str, Any], requests: Iterable[WorkRequest]) -> list[Job]:
        """All are checked first, then accepted in order. After an error it is safe to submit them all again."""
        known = ensemble if isinstance(ensemble, Ensemble) else None
        if isinstance(ensemble, dict) and is_canvas(ensemble):
            send = partial(self._link.submit_canvas, ensemble)
        elif isinstance(ensemble, list | tuple) or hasattr(ensemble, "apply_async"):
            raise DefinitionError(f"{ensemble!r:.80} is no canvas. Give a signature, as task.s(...), or a group(...).")
        else:
            send = partial(self._link.submit, known.name if known else check_name(ensemble, "the name of an ensemble"))
        requests = list(requests)
        if wrong := [each for each in requests if not isinstance(each, WorkRequest)]:
            raise InvalidRequest(f"submit_many was given {repr(wrong[0])[:80]}. Give WorkRequest objects.")
        if tenant := current_tenant():
            requests = [replace(each, tenant=each.tenant or tenant) for each in requests]
        if trace := tracing.context():
            requests = [replace(each, trace_context={**trace, **(each.trace_context or {})}) for each in requests]
        return [Job(self._link, job_id, known) for job_id in send(requests)]

    def job(self, job_id: str, ensemble: Ensemble | None = None) -> Job:
        """The job that has an id. Nothing is read until it is used."""
        if not isinstance(job_id, str):
            raise InvalidRequest(f"the job's id is {job_id!r}. Give it as text.")
        return Job(self._link, job_id, ensemble if isinstance(ensemble, Ensemble) else None)  # A name gives no types.

    def jobs(
        self,
        ensemble: Ensemble | str | None = None,
        state: JobState | str | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        error: str | None = None,
    ) -> FoundJobs:
        """The requests that match every filter, newest first. `error` is the type of the original exception.

        `since` and `until` are about when a request came into its state: an aware datetime, or how long ago.
        """
        name = ensemble.name if isinstance(ensemble, Ensemble) else ensemble
        search = Search(name, state_named(state), tenant, {} if tags is None else tags, since, until, error)
        return FoundJobs(self._link, search)

    def reviews(self, ensemble: Ensemble | str | None = None, job_id: str | None = None) -> list[PendingReview]:
        """Those that wait for a decision, oldest first."""
        if not isinstance(job_id, str | None):
            raise InvalidRequest(f"the job's id is {job_id!r}. Give it as text.")
        return self._link.reviews(ensemble.name if isinstance(ensemble, Ensemble) else ensemble, job_id)

    def decide(self, review_id: str | PendingReview, decision: Decision, by: str | None = None) -> bool:
        """Returns False if the review had that decision already. One that is late, or conflicts with an earlier one,
        raises ReviewClosed."""
        if not isinstance(decision, Decision):
            raise InvalidRequest(f"the decision is {decision!r}. Give Decision.approve(), .edit() or .reject().")
        review = review_id.id if isinstance(review_id, PendingReview) else review_id
        return not self._link.decide(review, decision, by).is_repeat

    def set_tenant(
        self,
        name: str,
        *,
        weight: float | Unchanged = UNCHANGED,
        capacity: int | Unchanged | None = UNCHANGED,
        budget: Budget | Unchanged | None = UNCHANGED,
    ) -> None:
        """Change those of a tenant's settings that are given. They apply at once.

        None removes a capacity or a budget.
        """
        self._link.set_tenant(check_tenant(name), TenantSettings(weight, capacity, budget))

    def tenants(self) -> list[Tenant]:
        """Those that have settings, a pause or work, by name."""
        return self._link.tenants()

    def usage(
        self, tenant: str | None = None, since: date | None = None, until: date | None = None
    ) -> list[DailyUsage]:
        """What one tenant or all have used, by day, tenant and model. Days are in UTC, and both ends are included."""
        return self._link.usage(UsageFilter(tenant, since, until))

    def pause(self, *, queue: str | None = None, tenant: str | None = None) -> bool:
        """Start no more steps of a queue, of a tenant, or of a tenant in one queue. Returns False if that was so."""
        return self._link.set_paused(Paused(queue, tenant), True)

    def resume(self, *, queue: str | None = None, tenant: str | None = None) -> bool:
        """End the pause that was made with the same arguments. Returns False if there was none."""
        return self._link.set_paused(Paused(queue, tenant), False)

    def _shares(self, ensemble: str) -> Mapping[str, Mapping[str, Any]]:
        return self._link.shares(ensemble)

    def close(self) -> None:
        """Free the connections. A later call opens others."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
