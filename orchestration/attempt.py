"""One attempt at a job, as its code sees it, and the means to stop waiting for that code."""

import asyncio
import inspect
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from ..queues.errors import EnsembleError
from ..queues.records import StoredJob

T = TypeVar("T")
_KEYS = uuid.UUID("6f1d3c1e-5a0b-4f4e-9a57-2f0c1e7d9b42")
_starting = threading.Lock()
# Threads that wake to look for themselves queue for the GIL, and a thousand of them leave no time for the work.
MOMENT, MOST_MOMENTS_A_SECOND, LOOK_EVERY = 0.05, 400, 0.25
_streaming: set[Future[Any]] = set()


class JobInfo:
    """The job that is running now."""

    def __init__(self, job: StoredJob, stopped: Callable[[], bool]) -> None:
        self._job, self._stopped = job, stopped

    @property
    def run_id(self) -> str:
        """The id of the request at the top."""
        return self._job["id"].partition("~")[0]

    @property
    def attempt(self) -> int:
        """From 1. Retries and crashes both count."""
        return self._job.get("attempts", 1)

    @property
    def cancelled(self) -> bool:
        """True once the result will be dropped: after a cancellation, a deadline or a timeout."""
        return self._stopped()

    @property
    def idempotency_key(self) -> str:
        """One for each call, and the same in every attempt at it."""
        return call_key(self._job["id"], f"{self._job['key']} {self._job.get('salt', '')}")


def call_key(job_id: str, key: str) -> str:
    return str(uuid.uuid5(_KEYS, f"{job_id} {key}"))


current: ContextVar[JobInfo | None] = ContextVar("job", default=None)


def job_info() -> JobInfo:
    """Describe the job of the tool or handler that calls this."""
    info = current.get()
    if info is None:
        raise EnsembleError("job_info() was called outside a job. Call it inside a tool or a handler.")
    return info


class Abandoned(Exception):
    """Nobody waits for this attempt any more."""


@cache
def _loop(purpose: str, pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"ensemble-{purpose}", daemon=True).start()
    return loop


@cache
def _watched(pid: int) -> dict[Future[Any], JobInfo]:
    """One thread cancels each of these whose job is stopped."""
    watched: dict[Future[Any], JobInfo] = {}

    def watch() -> None:
        while True:
            time.sleep(LOOK_EVERY)
            for future, info in watched.copy().items():
                with suppress(Exception):  # One job's broker must not end the watch over the others.
                    if info.cancelled:
                        future.cancel()

    threading.Thread(target=watch, name="ensemble-watch", daemon=True).start()
    return watched


def resolve(awaitable: Awaitable[T], purpose: str = "handlers", each_moment: Callable[[], None] | None = None) -> T:
    """Await something on a loop of this process, and cancel it if its job is stopped.
    Models have a loop to themselves, so that a handler that blocks its own cannot stall them."""

    async def main() -> T:
        try:
            return await awaitable
        except (SystemExit, KeyboardInterrupt) as error:  # These would end the loop, which every job shares.
            raise RuntimeError(f"it raised {error!r}") from error

    with _starting:
        loop, watched = _loop(purpose, os.getpid()), _watched(os.getpid())
    future = asyncio.run_coroutine_threadsafe(main(), loop)
    if info := current.get():
        watched[future] = info
    try:
        while each_moment and not future.done():
            _streaming.add(future)
            with suppress(TimeoutError):
                future.exception(max(MOMENT, len(_streaming) / MOST_MOMENTS_A_SECOND))
            each_moment()
        return future.result()
    except CancelledError:
        if info and info.cancelled:
            raise Abandoned from None
        raise
    finally:
        watched.pop(future, None)
        _streaming.discard(future)
        future.cancel()


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, be it `def` or `async def`."""
    value = function(*args, **kwargs)
    return resolve(value) if inspect.isawaitable(value) else value


def in_thread(action: Callable[[], T]) -> Future[T]:
    """A thread of its own, since a pool's would run out while they wait."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), name="ensemble-call", daemon=True).start()
    return future


def within(seconds: float, action: Callable[[], T]) -> T:
    """A thread cannot be killed, so one that overruns is left behind and its result dropped."""
    future = in_thread(action)
    if not wait([future], max(seconds, 0)).done:
        raise Abandoned
    return future.result()
