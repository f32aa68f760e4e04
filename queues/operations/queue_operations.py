"""What is done to queues: plain messages, settings, workers' presence and dead letters."""

from collections.abc import Mapping, Sequence
from functools import partial

from pydantic_core import to_json

from ..errors import queue_full, queue_spoiled, tenant_full
from ..figures import WorkerInfo
from ..priority import QueueSettings
from ..stores.scripts import Script
from ..stores.store import Store
from .caller import Texts, table
from .keys import wake_key
from .waiting_operations import WaitingOperations

_PUSH = Script("queues/push", brings_new_work=True)
_PUSH_AGAIN = Script("queues/push_again", brings_new_work=True, bare=True)
_PURGE = Script("queues/purge")
_CONFIGURE = Script("queues/configure")
_JOIN = Script("queues/join")
_STAY = Script("queues/stay")
_LEAVE = Script("queues/leave")
_TEND = Script("queues/tend")
_COUNT_TASKS = Script("queues/count_tasks")
_WAKE = Script("queues/wake")
_FORGET = Script("queues/forget")
_REMOVE_DEAD_LETTER = Script("leases/remove_dead_letter")

_MOST_ROUTES = 1000  # One that is forgotten costs one slower push.


class QueueOperations(WaitingOperations):
    """The operations on queues. A `layout` names a queue's lists, in case no worker has published them."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # By queue and priority: the queue's settings as they were stored at the last push, and the list that it chose.
        self._routes: dict[tuple[str, int], tuple[str, str]] = {}

    def push(
        self,
        queue: str,
        envelope: str,
        priority: int,
        layout: QueueSettings | None = None,
        is_successor: bool = False,
        tenant: str | None = None,
    ) -> None:
        """Add a plain Celery message. A successor follows from accepted work, so no capacity refuses it."""
        if tenant is None and self._push_again(queue, envelope, priority):
            return
        texts = Texts()
        message = texts.add(envelope)
        reply = self._call(
            _PUSH,
            texts,
            queue=queue,
            message=message,
            priority=priority,
            layout=layout,
            is_successor=is_successor,
            tenant=tenant,
        ).fields
        if "tenant_capacity" in reply:
            raise tenant_full(tenant, reply["tenant_capacity"])
        if "capacity" in reply:
            raise queue_full(queue, reply["capacity"])
        if "queue_fault" in reply:
            raise queue_spoiled(queue, reply["queue_fault"])
        if "route" in reply:
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            self._routes[queue, priority] = reply["route"]["settings"], reply["route"]["list"]

    def _push_again(self, queue: str, envelope: str, priority: int) -> bool:
        route = self._routes.get((queue, priority))
        if route is None or not envelope.startswith('{"') or envelope.startswith('{"ensemble"'):
            return False
        settings, list_name = route
        send = partial(self.store.run, _PUSH_AGAIN, queue, settings, list_name, envelope, even_if_full=self.is_retrying)
        if self._persist(send):
            return True
        self._routes.pop((queue, priority), None)
        return False

    def purge(self, queue: str, layout: QueueSettings | None = None) -> int:
        """Empty a queue, countdowns too, and cancel the jobs whose messages go. Returns how many there were."""
        self.take_over_countdowns(queue)
        purged = 0
        while True:
            reply = self._call(_PURGE, queue=queue, layout=layout).fields
            if "queue_fault" in reply:
                raise queue_spoiled(queue, reply["queue_fault"])
            purged += int(reply["purged"])
            if not reply["more"]:
                return purged

    def configure_queue(self, queue: str, settings: QueueSettings, *, unless_set: bool = False) -> None:
        """Change those of a queue's settings that are given. With `unless_set`, a queue that has any keeps them."""
        changes = table(settings)
        if settings.ceiling is not None and settings.interval is None:
            changes["interval"] = False  # An aging policy with no interval turns aging off.
        self._call(_CONFIGURE, queue=queue, settings=changes, unless_set=unless_set)

    def join_fleet(self, worker_id: str, info: WorkerInfo, lease: int) -> None:
        """Publish a worker, what it can run, and the settings of its queues."""
        texts = Texts()
        self._call(
            _JOIN,
            texts,
            worker_id=worker_id,
            queues=info.queues,
            lease=lease,
            info=texts.add(to_json({**table(info), "settings": info.settings and table(info.settings)})),
            ensembles={name: texts.add(to_json(published)) for name, published in info.ensembles.items()},
            settings=info.settings,
        )

    def stay_in_fleet(self, worker_id: str, info: WorkerInfo, lease: int) -> bool:
        """Count a worker as live for `lease` more milliseconds. Returns False if it must join again first."""
        reply = self._call(_STAY, worker_id=worker_id, slots=info.slots, queues=info.queues, lease=lease)
        return bool(reply.fields["known"])

    def leave_fleet(self, worker_id: str, info: WorkerInfo) -> None:
        """Withdraw what a worker has published of itself."""
        self._call(_LEAVE, worker_id=worker_id, slots=info.slots, queues=info.queues)

    def tend_queues(self, queues: Sequence[str]) -> None:
        """Date stock producers' messages, so that they age, and tidy up. It is done at every heartbeat."""
        self._call(_TEND, queues=queues)

    def count_tasks(self, counter_id: str, serial: int, counts: Mapping[tuple[str, str], int]) -> None:
        """Add to the numbers of plain tasks that have ended, by queue and state. A `serial` counts only once."""
        rows = [{"queue": queue, "state": state, "count": count} for (queue, state), count in counts.items()]
        self._call(_COUNT_TASKS, counter_id=counter_id, serial=serial, rows=rows)

    def wait_for_work(self, queues: Sequence[str], timeout: float) -> str | None:
        """Wait until one of some queues may have a message, and return its name."""
        queue_by_key = {wake_key(queue): queue for queue in queues}
        key = self.store.take(list(queue_by_key), timeout)
        return None if key is None else queue_by_key[key]

    def wake_worker(self, queue: str) -> None:
        """End one other consumer's `wait_for_work`."""
        self._call(_WAKE, queue=queue)

    def forget_queue(self, queue: str) -> None:
        """Remove every trace of a finished run that had a queue to itself."""
        self._call(_FORGET, queue=queue)

    def remove_dead_letter(self, letter_id: str, *, replay: bool) -> bool:
        """With `replay`, the message, timer or chore that it holds is tried again. Returns False if that is a message
        which its job no longer waits for."""
        return "is_obsolete" not in self._call(_REMOVE_DEAD_LETTER, letter_id=letter_id, replay=replay).fields
