"""Keeps the leases that one consumer holds, and does that consumer's part of the fleet's upkeep."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from ..broker import Broker
from ..claims import Answer, Claim, ClaimOrder
from ..durations import LONGEST, millis
from ..errors import BrokerUnavailable, LaterFormat
from ..logs import log, warn_now_and_then
from .presence import Presence
from .task_counter import TaskCounter

T = TypeVar("T")

# A lease outlasts this many heartbeats, so that a few may be missed. They come at least once a second, since they
# also date stock producers' messages and notice lapses.
_BEATS_PER_LEASE, _LONGEST_BEAT_SECONDS = 5, 1
# How soon Redis is tried again while it is away.
OUTAGE_PAUSE_SECONDS = 0.2
# The thread is not woken to hear of work that is due only this much sooner.
_SLACK_SECONDS = 0.002


def drained(items: deque[T]) -> list[T]:
    """Empty a deque that other threads use too."""
    taken: list[T] = []
    if not items:
        return taken
    with suppress(IndexError):
        while items:
            taken.append(items.popleft())
    return taken


class LeaseKeeper:
    """Its thread renews leases, recovers those that others let lapse, and fires timers.

    Any thread may change `held`, and call the public methods. `on_wake` is called on the thread each time that it
    wakes, and returns how soon it wants to be called again, or None.
    """

    def __init__(
        self,
        broker: Broker,
        queues: Callable[[], Sequence[str]],
        lease: float,
        presence: Presence | None,
        runs_jobs: bool,
        on_wake: Callable[[], float | None],
    ) -> None:
        self.held: dict[str, Claim] = {}  # by token
        # A process cannot outlive its own memory, so a lease there never lapses.
        self.lease_ms = millis(lease if broker.store.durable else LONGEST)
        self.beat_seconds = min(_LONGEST_BEAT_SECONDS, lease / _BEATS_PER_LEASE)
        self.round_trip_seconds = 0.0  # of the latest claim or heartbeat
        self.order_in_flight: ClaimOrder | None = None  # A large message may take longer than a lease to arrive.
        self.is_serving = True  # False withdraws the consumer's presence, and ends its claims
        self.task_counter = TaskCounter(broker)
        self._broker, self._queues, self._presence = broker, queues, presence
        self._runs_jobs, self._on_wake = runs_jobs, on_wake
        self._acks: deque[str] = deque()
        self._first_beat_at: int | None = None
        self._work_due_at = math.inf
        self._woken = threading.Event()
        self._closed = False

    def start(self) -> None:
        """Raises BrokerUnavailable, or LaterFormat, if the first heartbeat fails."""
        self._beat()
        threading.Thread(target=self._keep, name="ensemble-leases", daemon=True).start()

    def wake(self) -> None:
        """Have `on_wake` called soon."""
        self._woken.set()

    def heed(self, answer: Answer) -> None:
        """Note when a script said that there is background work, in order to come back for it."""
        if answer.work_due_in is None:
            return
        due_at = time.monotonic() + answer.work_due_in
        if due_at < self._work_due_at - _SLACK_SECONDS:
            self._work_due_at = due_at
            self.wake()

    def ack(self, token: str) -> None:
        """End a plain task's lease with the next claim or heartbeat."""
        if self.held.pop(token, None):
            self._acks.append(token)

    def send_acks(self) -> None:
        """Send those that wait. If Redis is away, they go on waiting."""
        with suppress(BrokerUnavailable), self.acks_to_send() as acks:
            self._broker.ack(acks)

    @contextmanager
    def acks_to_send(self) -> Iterator[list[str]]:
        """The acknowledgements that wait, for the call that the block makes. If that fails, they wait again."""
        acks = drained(self._acks)
        try:
            yield acks
        except BaseException:
            self._acks.extend(acks)
            raise

    def _beat(self) -> bool:
        """Returns whether more upkeep is ready than one heartbeat does."""
        began = time.monotonic()
        try:
            with self.acks_to_send() as acks:
                renewed = self._broker.renew(
                    list(self.held),
                    self.lease_ms,
                    since=self._first_beat_at,
                    runs_jobs=self._runs_jobs,
                    acks=acks,
                    order=self.order_in_flight,
                )
        except LaterFormat:
            self.is_serving = False
            raise
        self.round_trip_seconds = time.monotonic() - began
        self._first_beat_at = self._first_beat_at or renewed.now
        self.heed(renewed)
        if self._presence:
            self._presence.publish(self._broker, self.lease_ms, self.is_serving)
        self._broker.tend_queues(self._queues())
        more_lapsed = renewed.any_lapsed and self._broker.recover_lapsed()
        more_to_take_over = renewed.any_of_format_1 and self._broker.take_over_format_1_work()
        if renewed.any_lapsed or renewed.any_of_format_1:
            self.heed(self._broker.advance())
        self.task_counter.send()
        return more_lapsed or more_to_take_over

    def _keep(self) -> None:
        beat_at, call_again_at = time.monotonic() + self.beat_seconds, math.inf
        while not self._closed:
            self._woken.wait(min(beat_at, call_again_at, self._work_due_at) - time.monotonic())
            self._woken.clear()
            now, call_again_at = time.monotonic(), math.inf
            try:
                if now >= beat_at and not self._closed:
                    beat_at = now + self.beat_seconds
                    if self._beat():
                        beat_at = now
                if (pause := self._on_wake()) is not None:
                    call_again_at = now + pause
                if now >= self._work_due_at:
                    self._work_due_at = math.inf
                    self.heed(self._broker.advance())
            except BrokerUnavailable:
                beat_at, self._work_due_at = now + min(self.beat_seconds, OUTAGE_PAUSE_SECONDS), math.inf
            except LaterFormat as error:
                warn_now_and_then(f"This worker takes no more work: {error}")
                self._work_due_at = math.inf
            except Exception:
                log.exception("Leases could not be renewed")
                self._work_due_at = math.inf

    def close(self) -> None:
        """Give back, in order, all that is still held. If Redis is away, the leases lapse instead."""
        self.is_serving = False
        with suppress(BrokerUnavailable, LaterFormat):
            if self.held:
                self._broker.give_back(list(self.held.values()))
            self.held.clear()
            self.send_acks()
            if self._presence:
                self._presence.publish(self._broker, self.lease_ms, is_serving=False)
            self.task_counter.send()
        self._closed = True
        self.wake()
