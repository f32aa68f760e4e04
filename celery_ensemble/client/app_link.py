"""A client's link to the broker of a Celery app."""

from collections.abc import Sequence
from functools import partial

from celery import Celery, signals

from ..queues.requests import WorkRequest, new_request
from ..workers.celery import headers
from ..workers.celery.attachment import open_broker
from .broker_link import BrokerLink


class AppLink(BrokerLink):
    """It reads the app's settings on first use, and sends the signals that sending a task would."""

    def __init__(self, app: Celery) -> None:
        super().__init__(partial(open_broker, app))  # It has its own connections, so closing it spares the app's.
        self._app = app

    def submit(self, ensemble: str, requests: Sequence[WorkRequest]) -> list[str]:
        stored = [new_request(ensemble, request) for request in requests]
        if not (signals.before_task_publish.receivers or signals.after_task_publish.receivers):
            return self.broker.submit(stored)
        return [
            headers.submit_with_signals(self._app, self.broker, each, request)
            for request, each in zip(requests, stored, strict=True)
        ]
