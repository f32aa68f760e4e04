"""`Ensemble.start()`: an ensemble served from background threads of this process."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Self

from .broker_link import BrokerLink
from .orchestration.attempt import in_thread
from .orchestration.ensemble import Ensemble
from .orchestration.host import Host, LocalHost
from .queues.broker import Broker
from .queues.errors import EnsembleError
from .queues.priority import queue_settings
from .queues.records import JobState
from .queues.redis_store import RedisStore
from .queues.requests import WorkRequest, WorkResponse
from .queues.store import log
from .queues.transport import Transport
from .workers.app import UP_TO_HIGH
from .workers.local import decide_here, local_broker
from .workers.runner import SLOTS, Runner


class Service:
    """`port` is the gateway's, if one was asked for."""

    port: int | None = None

    def __init__(
        self, ensemble: Ensemble, port: int | None, host: str, url: str | None, transport: Transport | None
    ) -> None:
        broker = Broker(RedisStore.at(url)) if url else local_broker()
        link, queues = BrokerLink(broker), [ensemble.name]
        with ExitStack() as stack:
            stack.callback(link.close)
            if url:
                queues = ensemble._queues()
                runner = Runner(broker, Host(broker, [ensemble]), queues)
            else:
                here = LocalHost(broker, [ensemble])
                # With a gateway, clients can decide reviews.
                runner = Runner(broker, here, queues, on_review=partial(decide_here, here, ensemble, port is None))
            for queue in queues:
                broker.call("configure", queue=queue, settings=queue_settings(UP_TO_HIGH, None), unless_set=True)
            runner.start()
            stack.callback(runner.stop)
            if port is not None:
                serving = import_module(".gateway", __package__).serve_in_background
                self.port = stack.enter_context(serving(link, host, port, only=ensemble.name))
            if transport:
                stack.callback(_Bridge(ensemble.name, transport, link).stop)
            self._running = stack.pop_all()

    def stop(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class _Bridge:
    """Takes from a transport only what there is room for, so that its own order of priority holds."""

    def __init__(self, ensemble: str, transport: Transport, link: BrokerLink) -> None:
        self._ensemble, self._transport, self._link = ensemble, transport, link
        self._stopping = threading.Event()
        self._room = threading.Semaphore(SLOTS)
        self._receiving = in_thread(self._receive)

    def _receive(self) -> None:
        while not self._stopping.is_set():
            if not self._room.acquire(timeout=0.2):
                continue
            try:
                request = self._transport.receive(0.2)
            except Exception:
                log.exception("The transport of %r could not receive", self._ensemble)
                request = None
                self._stopping.wait(1)
            if request:
                in_thread(partial(self._answer, request))
            else:
                self._room.release()

    def _answer(self, request: WorkRequest) -> None:
        # On the transport's own Redis, the request's id is taken already.
        own = replace(
            request,
            request_id=f"{self._ensemble}:{request.request_id}".replace("~", ".")[-200:],
            delivery=None,
        )
        try:
            response = None
            try:
                self._link.submit(self._ensemble, [own])
                while response is None and not self._stopping.is_set():
                    response = self._link.response(own.request_id, 0.2)
            except EnsembleError as error:
                response = WorkResponse(own.request_id, JobState.FAILED, error=str(error))
            if response:
                self._transport.deliver(replace(response, request_id=request.request_id))
        except Exception:
            log.exception("The transport of %r could not deliver %r", self._ensemble, request.request_id)
        finally:
            self._room.release()

    def stop(self) -> None:
        self._stopping.set()
        self._receiving.result()
        for _ in range(SLOTS):
            self._room.acquire()
