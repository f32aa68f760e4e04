"""The one broker: all that the rest of the library can ask of Redis, or of its stand-in in memory."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from .cancellation_watcher import CancellationWatcher
from .errors import BrokerUnavailable
from .ids import root_id
from .operations.breaker_operations import BreakerOperations
from .operations.chord_operations import ChordOperations
from .operations.fleet_reads import FleetReads
from .operations.header_operations import HeaderOperations
from .operations.keys import News, channel
from .operations.lease_operations import LeaseOperations
from .operations.permit_operations import PermitOperations
from .operations.queue_operations import QueueOperations
from .operations.search_reads import SearchReads
from .operations.tenant_operations import TenantOperations
from .operations.trail_operations import TrailOperations
from .operations.unique_operations import UniqueOperations
from .stores.store import Callback, Store

T = TypeVar("T")

# A waiter also looks this often, in seconds: a deadline may pass with no worker there to announce it.
_LOOK_EVERY = 0.5


class Broker(
    SearchReads,
    LeaseOperations,
    PermitOperations,
    BreakerOperations,
    QueueOperations,
    TenantOperations,
    ChordOperations,
    HeaderOperations,
    TrailOperations,
    UniqueOperations,
    FleetReads,
):
    """Each operation is a method of one of its bases. Any thread may call any of them."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._cancellation_watcher = CancellationWatcher(LeaseOperations(store))

    def is_stopped(self, token: str) -> bool:
        """Whether a delivery's job was cancelled, or its lease has lapsed. It is cheap enough to ask in a loop."""
        return self._cancellation_watcher.is_stopped(token)

    def watch(self, news: News, job_id: str, callback: Callback) -> AbstractContextManager[None]:
        """Call back on news of a job until the block ends. The callback must be quick, and may come for nothing."""
        return self.store.watch(channel(news, root_id(job_id) if news is News.EVENTS else job_id), callback)

    def wait_for(self, news: News, job_id: str, look: Callable[[], T | None], timeout: float | None) -> T | None:
        """Look until something is found. A wait outlasts an outage, unless its time ends in one."""
        found = look()
        if found is not None or timeout == 0:
            return found
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        changed = threading.Event()
        if not self.store.durable:
            changed.set()  # On Redis, the subscription's confirmation makes it look at what happened before that.
        with self.watch(news, job_id, changed.set):
            while found is None and (left := end - time.monotonic()) > 0:
                changed.wait(min(left, _LOOK_EVERY))
                changed.clear()
                try:
                    found = look()
                except BrokerUnavailable:
                    if time.monotonic() >= end:
                        raise
        return found
