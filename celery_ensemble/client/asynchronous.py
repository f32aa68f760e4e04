"""The client for asyncio. Each call is the blocking client's, in a thread; a wait on Redis holds none."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from celery import Celery

from ..orchestration.definitions.ensemble import Ensemble
from ..orchestration.events import Event
from ..orchestration.request_results import output_of
from ..orchestration.results import EnsembleOutput
from ..queues.durations import Duration
from ..queues.operations.keys import News
from ..queues.records import JobState
from ..queues.requests import WorkRequest, WorkResponse
from ..queues.searches import Moment
from .blocking import Client, FoundJob, FoundJobs, Job, checked_timeout, event_id
from .found import pages, steps
from .searching import Change
from .waiting import off_loop, off_loop_with_locals, wait_for

P = ParamSpec("P")
T = TypeVar("T")


def _threaded(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await off_loop(method, self._blocking, *args, **kwargs)

    return wraps(method)(call)


def _submitting(
    method: Callable[Concatenate[Any, P], Job],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, "AsyncJob"]]:
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> "AsyncJob":
        return AsyncJob(await off_loop_with_locals(partial(method, self._blocking, *args, **kwargs)))

    return wraps(method)(call)


class AsyncJob:
    """A Job whose methods are awaited."""

    def __init__(self, job: Job) -> None:
        self.id, self._blocking = job.id, job

    status = _threaded(Job.status)
    cancel = _threaded(Job.cancel)
    send = _threaded(Job.send)
    retry = _threaded(Job.retry)
    record = _threaded(Job.record)
    logs = _threaded(Job.logs)
    transcript = _threaded(Job.transcript)

    async def _finished(self, read: Callable[[str, float], T | None], timeout: Duration | None) -> T:
        seconds = checked_timeout(timeout)
        found = await wait_for(self._blocking._link, News.DONE, self.id, partial(read, self.id), seconds)
        return await off_loop(self._blocking._in_time, None) if found is None else found

    async def result(self, timeout: Duration | None = None) -> EnsembleOutput:
        """Returns and raises as Ensemble.run does. A TimeoutError leaves the job running."""
        return output_of(*await self._finished(self._blocking._link.outputs, timeout), self._blocking._ensemble)

    async def response(self, timeout: Duration | None = None) -> WorkResponse:
        """The response, whatever the outcome. A TimeoutError leaves the job running."""
        return await self._finished(self._blocking._link.response, timeout)

    async def events(self, after: int | None = None) -> AsyncIterator[Event]:
        """Its events from the first, or from `after` an event's id, until it has finished."""
        link, seen, ended = self._blocking._link, event_id(after), False

        def look(timeout: float) -> tuple[list[Event], bool] | None:
            found = link.events(self.id, seen, timeout)
            return found if any(found) else None

        first = True
        while not ended:
            found = await wait_for(link, News.EVENTS, self.id, look, checked_timeout(None), first)
            events, ended = found or ([], False)
            first = False
            for event in events:
                seen = event.id or seen
                yield event


class AsyncFoundJob(AsyncJob):
    """A FoundJob whose methods are awaited."""

    def __init__(self, job: FoundJob) -> None:
        super().__init__(job)
        self.summary = job.summary


class AsyncFoundJobs:
    """FoundJobs for `async for`, whose methods are awaited. A change stops when its caller is cancelled."""

    def __init__(self, found: FoundJobs) -> None:
        self._blocking, self._link, self._search = found, found._link, found._search

    count = _threaded(FoundJobs.count)

    async def __aiter__(self) -> AsyncIterator[AsyncFoundJob]:
        async for page in _each_off_loop(pages(self._link, self._search)):
            for summary in page:
                yield AsyncFoundJob(FoundJob(self._link, summary))

    async def retry(self, *, progress: Callable[[int], object] | None = None) -> int:
        """Retry each that ended badly, and return how many were. `progress` is given that count as it grows."""
        return await self._change(Change.RETRY, progress)

    async def cancel(self, *, force: bool = False, progress: Callable[[int], object] | None = None) -> int:
        """Cancel each that has not finished, and return how many were. With `force`, no undo runs."""
        return await self._change(Change.FORCE_CANCEL if force else Change.CANCEL, progress)

    async def _change(self, what: Change, progress: Callable[[int], object] | None) -> int:
        changed = 0
        async for step in _each_off_loop(steps(self._link, self._search, what)):
            changed += step.changed
            if progress and step.changed:
                progress(changed)
        return changed


async def _each_off_loop(items: Iterator[T]) -> AsyncIterator[T]:
    while (item := await off_loop(lambda: next(items, None))) is not None:
        yield item


class AsyncClient:
    """A Client whose methods are awaited."""

    def __init__(self, url: str | Celery | None = None, *, token: str | None = None) -> None:
        self._blocking = Client(url, token=token)

    submit = _submitting(Client.submit)
    reviews = _threaded(Client.reviews)
    decide = _threaded(Client.decide)
    set_tenant = _threaded(Client.set_tenant)
    tenants = _threaded(Client.tenants)
    usage = _threaded(Client.usage)
    pause = _threaded(Client.pause)
    resume = _threaded(Client.resume)
    close = _threaded(Client.close)

    async def submit_many(
        self, ensemble: Ensemble | str | dict[str, Any], requests: Iterable[WorkRequest]
    ) -> list[AsyncJob]:
        """All are checked first, then accepted in order. After an error it is safe to submit them all again."""
        jobs = await off_loop_with_locals(partial(self._blocking.submit_many, ensemble, requests))
        return [AsyncJob(job) for job in jobs]

    def job(self, job_id: str, ensemble: Ensemble | None = None) -> AsyncJob:
        """The job that has an id. Nothing is read until it is used."""
        return AsyncJob(self._blocking.job(job_id, ensemble))

    def jobs(
        self,
        ensemble: Ensemble | str | None = None,
        state: JobState | str | None = None,
        tenant: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        error: str | None = None,
    ) -> AsyncFoundJobs:
        """The requests that match every filter, newest first. `error` is the type of the original exception.

        `since` and `until` are about when a request came into its state: an aware datetime, or how long ago.
        """
        return AsyncFoundJobs(self._blocking.jobs(ensemble, state, tenant, tags, since, until, error))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
