"""The messages that wait for a queue, as operators see them, and the way back to stock Celery for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..orchestration.events import moment
from ..queues.broker import Broker
from ..queues.figures import FleetFigures, QueueFigures, WaitingMessage
from ..queues.records import FINISHED
from ..queues.requests import WEBHOOKS
from ..queues.tenants import Paused
from .inspection import level_name

_WAITS_FOR = {
    "lane": "its turn",
    "suspects": "a worker that has no other suspect",
    "gathers": "its turn, to send a chord's body",
    "delayed": "another delivery",
}


@dataclass(frozen=True)
class Waiting:
    """One message. One from a stock producer has no `since`, and only a delayed one is `due_at` a time."""

    id: str | None
    task: str | None
    queue: str
    priority: str
    waits_for: str
    since: datetime | None
    due_at: datetime | None
    tenant: str | None


@dataclass(frozen=True)
class Leftover:
    """Something that stock workers will not see. What belongs to the whole fleet has no `queue`."""

    queue: str | None
    what: str
    count: int
    remedy: str


@dataclass(frozen=True)
class HandBackReport:
    """`moved` counts messages by queue, and `revoked` has the ids of the tasks that were deleted."""

    moved: dict[str, int]
    revoked: Sequence[str]
    left: Sequence[Leftover]


def describe(message: WaitingMessage, pauses: Sequence[Paused] = ()) -> Waiting:
    """Say what a message waits for."""
    is_paused = any(each.queue in (None, message.queue) and each.tenant in (None, message.tenant) for each in pauses)
    waits_for = "the end of a pause" if is_paused else _WAITS_FOR[message.place]
    return Waiting(
        message.id,
        message.task,
        message.queue,
        level_name(message.priority),
        "its ETA" if message.is_countdown else waits_for,
        None if message.since is None else moment(message.since),
        None if message.due_at is None else moment(message.due_at),
        message.tenant,
    )


def hand_back(broker: Broker) -> HandBackReport:
    """Give stock workers all the plain messages of the queues that no attached worker serves any more."""
    while broker.recover_lapsed():  # No worker may be left to do it for one that was killed.
        pass
    moved: dict[str, int] = {}
    revoked: list[str] = []
    left: list[Leftover] = []
    for queue in broker.figures().queues:
        if not (queue.workers or queue.fault or queue.name == WEBHOOKS):
            handed = broker.hand_back(queue.name, len(queue.lanes))
            revoked += handed.revoked
            if handed.moved:
                moved[queue.name] = handed.moved
            remedy = f"Let an attached worker run them. `ensemble waiting {queue.name}` lists them."
            left.append(
                Leftover(queue.name, "runs to start, or chords to fire", handed.stranded + queue.gathers, remedy)
            )
    left += _leftovers(broker.figures())
    return HandBackReport(moved, revoked, [each for each in left if each.count])


def _leftovers(fleet: FleetFigures) -> Iterator[Leftover]:
    for queue in fleet.queues:
        yield from _leftovers_of(queue)
    remedy = "Let them finish. Those of a killed worker can be handed back once its lease has lapsed."
    yield Leftover(None, "running tasks", fleet.leases, remedy)
    yield Leftover(None, "dead letters", fleet.dead_letters, "Replay or drop them with `ensemble dead`.")


def _leftovers_of(queue: QueueFigures) -> Iterator[Leftover]:
    name = queue.name
    if name == WEBHOOKS:
        waiting = queue.delayed + queue.suspects + sum(lane.depth for lane in queue.lanes)
        yield Leftover(name, "webhooks", waiting, "Let `ensemble gateway` send them.")
        return
    if queue.fault:
        yield Leftover(name, "unusable keys", 1, "Mend what `ensemble doctor` shows.")
    elif queue.workers:
        yield Leftover(name, "attached workers", queue.workers, "Stop them. Until then the queue is left as it is.")
    unfinished = sum(count for state, count in queue.requests.items() if state not in FINISHED)
    yield Leftover(name, "unfinished requests", unfinished, "Let an attached worker finish them, or cancel them.")
