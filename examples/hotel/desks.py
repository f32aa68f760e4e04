"""Two ways to serve the same orders: on Celery workers, and in this process."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from celery_ensemble import (
    AgingPolicy,
    Client,
    Job,
    JobRecord,
    Priority,
    RequestQueue,
    TaskExecutionError,
    WorkRequest,
)

from .ensembles import kitchen, room_service

AGING_SECONDS = 2.5


@dataclass
class Ticket:
    """An order, and what has been seen of it. `queued` and `started` are about its wait for the cook."""

    request: WorkRequest
    queued: float | None = None
    started: float | None = None
    position: int | None = None
    note: str | None = None
    error: str | None = None


class FleetDesk:
    """Orders pass through room service at once, and wait on the kitchen's queue for its one cook."""

    def __init__(self, client: Client, workers: dict[Path, subprocess.Popen[bytes]]) -> None:
        self.client, self.workers = client, workers

    def place(self, ticket: Ticket) -> None:
        self.client.submit_many("room-service", [ticket.request])

    def update(self, ticket: Ticket) -> None:
        self.check_workers()
        job = self.client.job(ticket.request.request_id)
        record = job.record()
        if meal := find_meal(record):
            ticket.queued = meal.created_at.timestamp()
            ticket.started = meal.started_at.timestamp() if meal.started_at else None
            ticket.position = self.client.job(meal.id).status().queue_position
        if record.finished_at:
            read_outcome(ticket, job)

    def check_workers(self) -> None:
        for log, worker in self.workers.items():
            if worker.poll() is not None:
                sys.exit(f"The {log.stem} worker has stopped. Its log ends:\n{log.read_text()[-3000:]}")


def find_meal(record: JobRecord) -> JobRecord | None:
    return record if record.ensemble == "kitchen" else next(filter(None, map(find_meal, record.children)), None)


def read_outcome(ticket: Ticket, job: Job) -> None:
    try:
        ticket.note = job.result().raw
    except TaskExecutionError as failure:
        ticket.error = failure.error.message


@contextmanager
def on_workers(folder: Path) -> Iterator[FleetDesk]:
    with ExitStack() as stack:
        client = stack.enter_context(Client())
        client.reviews()  # Any question shows at once whether Redis is there.
        workers = {}
        for queue, slots in (("room-service", 8), ("kitchen", 1)):
            command = f"celery -A examples.hotel.app worker -Q {queue} -c {slots} -n {queue}@%h"
            print(f"$ {command}")
            log = folder / f"{queue}.log"
            workers[log] = subprocess.Popen(
                [sys.executable, "-m", *command.split(), "--without-mingle", "--without-gossip", "--loglevel=INFO"],
                cwd=Path(__file__).parents[2],
                env={**os.environ, "HOTEL_AGING_SECONDS": str(AGING_SECONDS)},
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(reap, workers[log])
        for worker in workers.values():
            stack.callback(worker.terminate)
        desk = FleetDesk(client, workers)
        while not all(" ready." in log.read_text() for log in workers):
            desk.check_workers()
            time.sleep(0.05)
        yield desk


def reap(worker: subprocess.Popen[bytes]) -> None:
    try:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(3)
    finally:
        worker.kill()
        worker.wait()


class LocalDesk:
    """Orders wait in a queue in memory, and run one at a time."""

    def __init__(self) -> None:
        self.queue = RequestQueue.priority(AgingPolicy.every(AGING_SECONDS, ceiling=Priority.HIGH))
        self.tickets: dict[str, Ticket] = {}
        self.closed = threading.Event()

    def place(self, ticket: Ticket) -> None:
        self.tickets[ticket.request.request_id], ticket.queued = ticket, time.time()
        self.queue.enqueue("room-service", ticket.request)

    def update(self, ticket: Ticket) -> None:
        status = self.queue.queue_status("room-service", ticket.request.request_id)
        ticket.position = status.queue_position if status else None

    def serve(self) -> None:
        while not self.closed.is_set():
            if request := self.queue.dequeue("room-service", timeout=0.1):
                ticket = self.tickets[request.request_id]
                ticket.started = time.time()
                try:
                    ticket.note = room_service.run(request.input).raw
                except TaskExecutionError as failure:
                    ticket.error = failure.error.message
                self.queue.ack("room-service", request.request_id)


@contextmanager
def in_process() -> Iterator[LocalDesk]:
    desk = LocalDesk()
    server = threading.Thread(target=desk.serve, daemon=True)
    with kitchen.start():
        server.start()
        try:
            yield desk
        finally:
            desk.closed.set()
            server.join(3)
