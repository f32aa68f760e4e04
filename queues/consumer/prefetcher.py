"""Decides how much a consumer claims, and holds what it has claimed and not begun."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from ..broker import Broker
from ..claims import Claim, Claimed, ClaimOrder
from ..errors import BrokerUnavailable
from .lease_keeper import LeaseKeeper, drained
from .rotation import Rotation
from .timesheet import Timesheet

# Beyond its free slots, a consumer claims about this much work, and no more than so many messages.
_PREFETCH_SECONDS, _MOST_PREFETCHED = 0.02, 15
# What has not begun after so long goes back, for another worker.
STALE_AFTER_SECONDS = 0.05
# Queues that a claim has just found empty are not asked again for so long. Whatever arrives wakes the consumer.
_EMPTY_FOR_SECONDS = 0.005
# How much the latest delivery counts in the mean time of one.
_LATEST_WEIGHT = 0.25
# Threads that compute starve the one that renews leases, and its round trips show it. So claims come in batches, and
# beyond one batch they stop while a round trip takes this share of a lease.
_BATCH, _STRAINED_SHARE_OF_LEASE = 32, 0.05
_DEATHS_OF_A_SUSPECT = 2  # as in outbox.lua


class Prefetcher:
    """Only the holder of `claiming` may call `order` and `accept`. Any thread may call the other methods."""

    def __init__(
        self,
        broker: Broker,
        keeper: LeaseKeeper,
        worker: str,
        queues: Callable[[], Sequence[str]],
        prefetches: bool,
        in_order: bool,
    ) -> None:
        self.claiming = threading.Lock()
        self.ready: deque[Claim] = deque()
        self.claimed_at_ms = 0  # Redis's time at the last claim
        self._broker, self._keeper, self._worker, self._queues = broker, keeper, worker, queues
        self._prefetches, self._in_order = prefetches, in_order
        self._rotation, self._timesheet = Rotation(), Timesheet()
        self._consumer_id, self._serials = secrets.token_hex(6), count()
        self._unanswered: ClaimOrder | None = None
        self._ordered_at = self._answered_at = self._empty_until = self._news_at = 0.0
        self._mean_seconds = 1.0  # Until work has proved quick, nothing is prefetched.
        self._returning = threading.Lock()  # It guards `_unwanted`.
        self._unwanted: list[Claim] = []

    @property
    def age(self) -> float:
        """How many seconds ago the last claim was answered."""
        return time.monotonic() - self._answered_at

    @property
    def just_found_nothing(self) -> bool:
        """Whether another claim now would be wasted. News that came while the last was on its way may be later."""
        return time.monotonic() < self._empty_until and self._news_at < self._ordered_at

    @property
    def is_strained(self) -> bool:
        """Whether more work would put the renewal of leases at risk."""
        keeper = self._keeper
        return (
            len(keeper.held) >= _BATCH and keeper.round_trip_seconds * 1000 > _STRAINED_SHARE_OF_LEASE * keeper.lease_ms
        )

    @property
    def has_unwanted(self) -> bool:
        """Whether some claims could not be given back, since Redis was away."""
        return bool(self._unwanted)

    def expect_news(self) -> None:
        """The queues may no longer be empty."""
        self._news_at = time.monotonic()

    def learn(self, claim: Claim, seconds: float) -> None:
        """Learn how long a delivery took. Slow work ends prefetching sooner than quick work begins it."""
        self._mean_seconds += (max(seconds, 1e-5) - self._mean_seconds) * _LATEST_WEIGHT
        self._timesheet.note(claim, seconds)

    def let_go(self, claim: Claim) -> None:
        """Stop holding a claim that the broker has taken back. Its tenant pays only for what was learnt of it."""
        self._keeper.held.pop(claim.token, None)
        self._timesheet.refund(claim)

    def order(self, free: int, slots: int, broker_may_launch: bool) -> ClaimOrder:
        """Until an order is answered it is sent again, in case only its reply was lost."""
        if not self._unanswered:
            self._ordered_at = time.monotonic()
            ahead = (
                min(int(_PREFETCH_SECONDS * slots / self._mean_seconds), _MOST_PREFETCHED) if self._prefetches else 0
            )
            held, queues = tuple(self._keeper.held.values()), list(self._queues())
            if len(queues) > 1 and not self._in_order:
                queues = self._rotation.arrange(queues, self.ready.copy())
            self._unanswered = ClaimOrder(
                self._consumer_id,
                next(self._serials),
                self._worker,
                queues,
                free=min(free, _BATCH),
                most=min(free, _BATCH) + ahead,
                lease=self._keeper.lease_ms,
                may_take_suspect=all(claim.deaths < _DEATHS_OF_A_SUSPECT for claim in held),
                in_order=self._in_order,
                broker_may_launch=broker_may_launch,
                corrections=self._timesheet.hand_in(),
            )
        return self._unanswered

    def accept(self, claimed: Claimed) -> None:
        """Take in the answer to the order."""
        self._unanswered = None
        self._answered_at, self.claimed_at_ms = time.monotonic(), claimed.now
        self._empty_until = self._answered_at + _EMPTY_FOR_SECONDS if self._prefetches and not claimed.more else 0
        for claim in claimed.claims:
            self._keeper.held[claim.token] = claim
            self.ready.append(claim)

    def pop(self, most: int) -> list[Claim]:
        """Hand out claims to begin."""
        claims: list[Claim] = []
        with suppress(IndexError):
            while len(claims) < most:
                claims.append(self.ready.popleft())
        self._rotation.note_begun(claims)
        return claims

    def give_back(self, claims: Sequence[Claim] = ()) -> None:
        """Return some claims and all that are ready, in order: now, or at a later call if Redis is away."""
        with self._returning:
            self._unwanted += [*claims, *drained(self.ready)]
            if not self._unwanted:
                return
            with suppress(BrokerUnavailable):
                self._broker.give_back(self._unwanted, deferred=True)
                for claim in self._unwanted:
                    self.let_go(claim)
                self._unwanted.clear()
