"""A consumer's side of the broker: it claims messages, keeps their leases, and hears of new work."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, TypeVar

from .broker import Broker, Reply
from .durations import LONGEST, millis
from .errors import BrokerUnavailable, EnsembleError
from .payloads import compact
from .records import Claim, Commit
from .store import log

T = TypeVar("T")
PREFETCH_SECONDS, MOST_PREFETCHED, MOST_COMMITS = 0.02, 30, 15
STALE_AFTER, EMPTY_FOR = 0.05, 0.005
POLL = 0.5  # Stock producers wake nobody.
SUSPECT = 2


def _drained(items: deque[T]) -> list[T]:
    """Empty a deque that other threads use too."""
    taken = []
    with suppress(IndexError):
        while items:
            taken.append(items.popleft())
    return taken


@dataclass(frozen=True)
class Presence:
    """What a worker publishes: its slots, the settings of its queues, and what it can run."""

    slots: Callable[[], int]
    settings: Mapping[str, object] | None = None
    info: Mapping[str, object] = field(default_factory=dict)


class Feed:
    """`on_work` is called, from any thread, when `take` may have something new to give."""

    def __init__(
        self,
        broker: Broker,
        name: str,
        queues: Callable[[], Sequence[str]],
        on_work: Callable[[], None] | None,
        lease: float = 10,
        presence: Presence | None = None,
        prefetch: bool = False,
    ) -> None:
        self.broker, self.patient = broker, broker.patient()
        self.name, self.queues, self.on_work, self.presence = name, queues, on_work, presence
        self.claiming = True
        self.before_parking: Callable[[], None] = lambda: None
        self.now = 0  # Redis's time at the last claim
        self.held: dict[str, Claim] = {}
        self._id = secrets.token_hex(6)
        # A process cannot outlive its own memory, so a lease there never lapses.
        self._lease = millis(lease if broker.store.durable else LONGEST)
        self._interval = min(1, lease / 5)
        self._prefetch = prefetch
        self._serials = count()
        self._unanswered: dict[str, Any] | None = None
        self._one_claim = threading.Lock()
        self._ready: deque[Claim] = deque()
        self._fetched = self._empty_until = 0.0
        self._unwanted: list[Claim] = []
        self._returning = threading.Lock()
        self._done: deque[Commit] = deque()
        self._alert = False
        self._acks: deque[str] = deque()
        self._mean_seconds = 1.0
        self._due = float("inf")
        self._since: int | None = None
        self._published: tuple[int, Sequence[str]] | None = None
        self._hungry, self._nudged, self._closed = threading.Event(), threading.Event(), False
        self._keeper = threading.Thread(target=self._keep, name="ensemble-leases", daemon=True)
        self._waiter = threading.Thread(target=self._wait, name="ensemble-waiter", daemon=True)

    def start(self) -> None:
        self.heartbeat()
        self._keeper.start()
        if self.on_work:
            self._waiter.start()

    def take(self, free: int) -> list[Claim]:
        """Messages for a consumer with `free` slots."""
        if self._ready and time.monotonic() - self._fetched > self._interval:
            self.give_back()  # This process was paused, and their leases may have lapsed.
        if time.monotonic() < self._empty_until:
            with suppress(BrokerUnavailable):
                self._with_acks(lambda acks: (acks and self.broker.ack(acks)) or {})
        elif len(self._ready) < free and self.claiming and self._one_claim.acquire(blocking=False):
            try:
                with suppress(BrokerUnavailable):  # The waiter calls back when Redis is there again.
                    self._claim(
                        free - len(self._ready),
                        self._send_commits if self._done else partial(self.broker.call, "claim"),
                    )
            finally:
                self._one_claim.release()
        claims: list[Claim] = []
        with suppress(IndexError):
            while len(claims) < free:
                claims.append(self._ready.popleft())
        if len(claims) < free:
            self._hungry.set()
        else:
            self._hungry.clear()
        return claims

    def commit(self, commit: Commit, may_wait: bool = False) -> bool:
        """Commit a step and, in the same round trip, claim what its slot will do next.

        While quick steps are prefetched, one that `may_wait` is sent with those that follow it. It keeps
        its lease until then, so a crash in those few milliseconds repeats it like any unfinished step."""
        if may_wait and self._ready and len(self._done) < MOST_COMMITS:
            self._done.append(commit)
            return True
        if self._ready or not self.claiming or not self._one_claim.acquire(blocking=False):
            return bool(self._heed(self._send_commits(commit))["committed"])
        try:
            return bool(self._claim(1, partial(self._send_commits, commit))["committed"])
        finally:
            self._one_claim.release()

    def _send_commits(self, *last: Commit, **also: Any) -> Reply:
        commits = [*_drained(self._done), *last]
        if any(commit.waiting for commit in commits):
            self.before_parking()
        try:
            reply = self.patient.commit(*commits, **also)
        finally:
            for commit in commits:  # If Redis refused them, their leases must lapse.
                self.held.pop(commit.token, None)
        return reply

    def forget(self, token: str) -> None:
        """A step has ended its own lease, unless its commit is still to be sent."""
        if token in self.held and all(commit.token != token for commit in tuple(self._done)):
            self.held.pop(token, None)
            self._empty_until = 0  # A pool child committed it, and only a claim tells of the timers that it set.

    def _claim(self, free: int, send: Callable[..., Reply]) -> Reply:
        slots = self.presence.slots() if self.presence else 1
        more = min(int(PREFETCH_SECONDS * slots / self._mean_seconds), MOST_PREFETCHED) * self._prefetch
        # Until it is answered, the same claim is asked again, in case only its reply was lost.
        self._unanswered = self._unanswered or {
            "id": self._id,
            "serial": next(self._serials),
            "worker": self.name,
            "queues": self.queues(),
            "free": min(free, 100),
            "count": min(free + more, 100),
            "lease": self._lease,
            "suspect": all(claim["deaths"] < SUSPECT for claim in tuple(self.held.values())),
        }
        reply = self._with_acks(send, ask=self._unanswered)
        self._unanswered = None
        self._fetched, self.now = time.monotonic(), reply["now"]
        # What a claim has just found empty is not asked again: whatever arrives wakes the waiter.
        self._empty_until = self._fetched + EMPTY_FOR if self._prefetch and "more" not in reply else 0
        for claim in reply["claims"]:
            self.held[claim["token"]] = claim
            self._ready.append(claim)
        if len(reply["claims"]) > free and not self._alert:
            self._nudged.set()
        return reply

    def _with_acks(self, send: Callable[..., Reply], **args: Any) -> Reply:
        acks = _drained(self._acks)
        try:
            return self._heed(send(acks=acks or None, **args))
        except BaseException:
            self._acks.extend(acks)
            raise

    def _heed(self, reply: Reply) -> Reply:
        if "due" in reply and (due := time.monotonic() + reply["due"] / 1000) < self._due - 0.002:
            self._due = due
            self._nudged.set()
        return reply

    def took(self, seconds: float) -> None:
        """Learn how long work takes. Slow work ends prefetching sooner than quick work begins it."""
        self._mean_seconds += (max(seconds, 1e-5) - self._mean_seconds) * 0.25

    def ack(self, token: str) -> None:
        """It travels with the next claim or heartbeat."""
        if self.held.pop(token, None):
            self._acks.append(token)

    def ack_now(self, token: str) -> None:
        self.patient.ack([token])
        self.held.pop(token, None)

    def release(self, claims: Sequence[Claim], **how: Any) -> None:
        if claims:
            self._heed(self.patient.release(claims, **how))
        for claim in claims:
            self.held.pop(claim["token"], None)

    def give_back(self, claims: Sequence[Claim] = ()) -> None:
        """Return some claims and all that were prefetched, in order: now, or once Redis is back."""
        with self._returning:
            self._unwanted += [*claims, *_drained(self._ready)]
            if self._unwanted:
                with suppress(BrokerUnavailable):
                    self.broker.release(self._unwanted, deferred=True)
                    for claim in self._unwanted:
                        self.held.pop(claim["token"], None)
                    self._unwanted.clear()

    def heartbeat(self) -> None:
        args: dict[str, Any] = {"id": self._id, "queues": self.queues(), "lease": self._lease}
        serving = (self.presence.slots(), args["queues"]) if self.presence and self.claiming else None
        if self._published and serving != self._published:
            self.broker.call("leave", id=self._id, slots=self._published[0], queues=self._published[1])
        if self.presence and serving:
            args["slots"] = serving[0]
            if serving != self._published:
                settings = self.presence.settings
                info = {"name": self.name, "slots": serving[0], "queues": serving[1], "settings": settings}
                args["info"] = compact({**info, **self.presence.info})
                ensembles: Any = self.presence.info.get("ensembles", {})
                args["ensembles"] = {name: compact(each) for name, each in ensembles.items()}
                args["settings"] = None if settings is None else compact(settings)
        args.update(tokens=list(self.held), since=self._since)
        reply = self._with_acks(lambda **acks: self.broker.call("heartbeat", **args, **acks))
        if "format" in reply:
            raise EnsembleError(f"this Redis holds data of format {reply['format']}. Upgrade celery-ensemble.")
        self._since = self._since or reply["now"]
        self._published = serving if reply["known"] else None

    def _keep(self) -> None:
        beat = time.monotonic() + self._interval
        while not self._closed:
            self._alert = bool(self._ready or self._done) or time.monotonic() - self._fetched < STALE_AFTER
            check = STALE_AFTER / 2 if self._prefetch and self._alert else self._interval
            self._nudged.wait(min(min(beat, self._due) - time.monotonic(), check))
            self._nudged.clear()
            now = time.monotonic()
            try:
                # Work that was thought quick is not: let other workers have what waits behind it.
                stale = now - self._fetched > STALE_AFTER
                if self._done and (stale or not self._ready):
                    self._heed(self._send_commits())
                if self._unwanted or (self._ready and stale):
                    self.give_back()
                if now >= self._due:
                    self._due = float("inf")
                    self._heed(self.broker.call("advance"))
                if now >= beat and not self._closed:
                    beat = now + self._interval
                    self.heartbeat()
            except BrokerUnavailable:
                beat = now + min(self._interval, 0.2)
            except Exception:
                log.exception("Leases could not be renewed")

    def _wait(self) -> None:
        while self._hungry.wait() and not self._closed:
            try:
                woken = self.broker.wait_for_work(self.queues() or [""], POLL)
                if woken and self.broker.store.durable and not (self._hungry.is_set() and self.claiming):
                    self.broker.call("advance", wake=[woken])  # It is meant for a worker with a free slot.
            except BrokerUnavailable:
                time.sleep(0.2)
            except Exception:
                log.exception("Could not wait for work")
                time.sleep(POLL)
            if self.on_work and not self._closed:
                self._hungry.clear()
                self._empty_until = 0
                self.on_work()

    def close(self) -> None:
        """Give back, in order, all that is still held. If Redis is away, the leases lapse instead."""
        self.claiming = False
        with suppress(BrokerUnavailable):
            if self._done:
                self.broker.commit(*_drained(self._done))
            if self.held:
                self.broker.release(list(self.held.values()))
            self.held.clear()
            self.heartbeat()
        self._closed = True
        self._nudged.set()
        self._hungry.set()
