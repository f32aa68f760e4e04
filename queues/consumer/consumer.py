"""One consumer of some queues: a Celery worker, the embedded runner, the gateway's webhooks or a RequestQueue."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..broker import Broker
from ..claims import Answer, Claim, Claimed, JobClaim, Lease, TaskClaim
from ..commits import Commit, Finish
from ..errors import BrokerUnavailable, LaterFormat, ScriptError
from ..figures import TaskOutcome, WorkerInfo
from ..logs import warn_now_and_then
from ..records import Call, JobState, Need
from .commit_sender import CommitSender
from .lease_keeper import OUTAGE_PAUSE_SECONDS, LeaseKeeper
from .prefetcher import STALE_AFTER_SECONDS, Prefetcher
from .presence import Presence

# An idle consumer looks this often in any case, since stock producers wake nobody.
POLL_SECONDS = 0.5


class Consumer:
    """Joins a LeaseKeeper, a Prefetcher and a CommitSender. Any thread may call its methods.

    `on_work` is called, from any thread, when `take` may have something new to give. A worker gives `describe`, so
    that the fleet knows of it. A consumer that takes only plain messages says that it `runs_jobs=False`. Its
    queues take turns, unless they go `in_order`. Unless it `must_see_runs`, the broker may launch runs in its place.
    """

    def __init__(
        self,
        broker: Broker,
        name: str,
        queues: Callable[[], Sequence[str]],
        on_work: Callable[[], None] | None = None,
        *,
        lease: float = 10,
        describe: Callable[[], WorkerInfo] | None = None,
        prefetches: bool = False,
        runs_jobs: bool = True,
        in_order: bool = False,
        must_see_runs: Callable[[], bool] = lambda: True,
    ) -> None:
        self._broker, self._retrying = broker, broker.retrying()
        self._queues, self._on_work, self._must_see_runs = queues, on_work, must_see_runs
        self._presence = Presence(describe) if describe else None
        self._keeper = LeaseKeeper(broker, queues, lease, self._presence, runs_jobs, self._tidy)
        self._prefetcher = Prefetcher(broker, self._keeper, name, queues, prefetches, in_order)
        self._commits = CommitSender(broker, self._keeper)
        self._tidying_soon = False  # The keeper's thread will call `_tidy` again without being woken.
        self._has_free_slots = threading.Event()
        self._closed = False

    def start(self) -> None:
        """Begin to renew leases and to wait for work."""
        self._keeper.start()
        if self._on_work:
            threading.Thread(target=self._wait_for_work, name="ensemble-waiter", daemon=True).start()

    def set_serving(self, is_serving: bool) -> None:
        """A consumer that is not serving claims nothing, but keeps the leases that it has."""
        self._keeper.is_serving = is_serving

    @property
    def claimed_at_ms(self) -> int:
        """Redis's time at the last claim."""
        return self._prefetcher.claimed_at_ms

    def holds(self, token: str) -> bool:
        """Whether it still renews a lease."""
        return token in self._keeper.held

    def take(self, free: int) -> list[Claim]:
        """Messages for so many free slots. It never raises for the state of Redis."""
        prefetcher = self._prefetcher
        if prefetcher.ready and prefetcher.age > self._keeper.beat_seconds:
            prefetcher.give_back()  # This process was paused, and their leases may have lapsed.
        if prefetcher.just_found_nothing:
            self._keeper.send_acks()
        try:
            while len(prefetcher.ready) < free and not prefetcher.just_found_nothing:
                claimed = self._claim(free - len(prefetcher.ready))
                if not (claimed and claimed.more and claimed.claims):
                    break
        except BrokerUnavailable:
            pass  # The waiter calls back when Redis is there again.
        except (LaterFormat, ScriptError) as error:
            warn_now_and_then(f"No work can be claimed: {error}")
        claims = prefetcher.pop(free)
        if len(claims) < free:
            self._has_free_slots.set()
        else:
            self._has_free_slots.clear()
        return claims

    def commit(self, commit: Commit, may_wait: bool = False) -> bool:
        """Commit a delivery and, in the same round trip, claim what its slot will do next. Returns whether it was
        recorded. While quick work is prefetched, one that `may_wait` is sent with those that follow it."""
        has_next = bool(self._prefetcher.ready)
        if may_wait and has_next and self._commits.hold(commit):
            self._tidy_soon()
            return True
        if not has_next and (claimed := self._claim(1, commit)):
            return claimed.recorded
        committed = self._commits.send(commit)
        self._keeper.heed(committed)
        return committed.recorded

    def _claim(self, free: int, *commits: Commit) -> Claimed | None:
        """Gives None, and sends nothing, if this is no time to claim."""
        prefetcher, keeper = self._prefetcher, self._keeper
        if not keeper.is_serving or prefetcher.is_strained or not prefetcher.claiming.acquire(blocking=False):
            return None
        try:
            slots = self._presence.slots if self._presence else 1
            order = keeper.order_in_flight = prefetcher.order(free, slots, not self._must_see_runs())
            began = time.monotonic()
            with keeper.acks_to_send() as acks:
                if commits or self._commits.any_waiting:
                    claimed = self._commits.send_and_claim(commits, order, acks)
                else:
                    claimed = self._broker.claim(order, acks)
            keeper.round_trip_seconds = time.monotonic() - began
            prefetcher.accept(claimed)
        finally:
            keeper.order_in_flight = None
            prefetcher.claiming.release()
        keeper.heed(claimed)
        if len(claimed.claims) > free:
            self._tidy_soon()
        return claimed

    def learn(self, claim: Claim, seconds: float) -> None:
        """Learn how long a claim held its slot."""
        self._prefetcher.learn(claim, seconds)

    def count_task(self, claim: Claim, state: TaskOutcome) -> None:
        """Note how a plain task ended, for the metrics."""
        self._keeper.task_counter.count(claim.queue, state)

    def forget(self, claim: Claim) -> None:
        """A delivery has ended its own lease, unless its commit is still to be sent."""
        if self.holds(claim.token) and not self._commits.is_waiting(claim.token):
            self._keeper.held.pop(claim.token, None)
            # It committed by itself, and only a claim tells of the timers that it set.
            self._prefetcher.expect_news()

    def adopt(self, claim: TaskClaim, call: Call) -> bool:
        """Give a plain task a job. Returns whether it may run now; if not, it is no longer this consumer's."""
        try:
            self._keeper.heed(self._retrying.adopt_task(claim, call))
        except (LaterFormat, ScriptError) as error:
            warn_now_and_then(f"A task could not be given a record, so its lease will lapse: {error}")
        if claim.job_id is None:
            self._prefetcher.let_go(claim)
        return claim.job_id is not None

    def state_need(self, claim: JobClaim, need: Need) -> bool:
        """Give a job its need. Returns whether it may run now; if not, it is no longer this consumer's."""
        try:
            self._keeper.heed(self._retrying.state_need(claim, need))
        except (LaterFormat, ScriptError) as error:
            warn_now_and_then(f"A job could not be given its limits, so its lease will lapse: {error}")
        if claim.job.call.need is None:
            self._prefetcher.let_go(claim)
        return claim.job.call.need is not None

    def _lease_of_adopted(self, token: str) -> Lease | None:
        claim = self._keeper.held.get(token)
        return Lease(claim.job_id, token) if isinstance(claim, TaskClaim) and claim.job_id else None

    def ack(self, token: str) -> None:
        """End a plain task's lease, with the next claim or heartbeat. Others may wait for an adopted one, so that
        ends at once."""
        if not (lease := self._lease_of_adopted(token)):
            return self._keeper.ack(token)
        try:
            self.commit(Commit(lease, Finish(JobState.COMPLETED)))
        except (LaterFormat, ScriptError) as error:
            warn_now_and_then(f"The end of a task could not be recorded, so its lease will lapse: {error}")

    def ack_now(self, token: str) -> None:
        """End a plain task's lease before this returns. An adopted one keeps it until `ack`, but will not run again."""
        if lease := self._lease_of_adopted(token):
            return self._retrying.acknowledge_early(lease)
        self._retrying.ack([token])
        self._keeper.held.pop(token, None)

    def give_back_unstarted(self, claims: Sequence[Claim] = ()) -> None:
        """Return some claims, and all that were prefetched, as if they had never been delivered."""
        self._prefetcher.give_back(claims)

    def give_back(self, claim: Claim, *, delay: float | None = None, deferred: bool = False) -> None:
        """As Broker.give_back."""
        self._end(claim, lambda: self._retrying.give_back([claim], delay=delay, deferred=deferred))

    def give_back_after_death(self, claim: Claim) -> None:
        """As Broker.give_back_after_death."""
        self._end(claim, lambda: self._retrying.give_back_after_death(claim))

    def bury(self, claim: Claim, reason: str) -> None:
        """As Broker.bury."""
        self._end(claim, lambda: self._retrying.bury(claim, reason))

    def _end(self, claim: Claim, send: Callable[[], Answer]) -> None:
        try:
            self._keeper.heed(send())
        except (LaterFormat, ScriptError) as error:
            warn_now_and_then(f"A message could not be given back, so its lease will lapse: {error}")
        finally:
            self._prefetcher.let_go(claim)

    def _tidy_soon(self) -> None:
        if not self._tidying_soon:
            self._keeper.wake()

    def _tidy(self) -> float | None:
        """When work that was thought quick is not, send what is done and let others have what waits."""
        prefetcher, self._tidying_soon = self._prefetcher, False
        is_stale = prefetcher.age > STALE_AFTER_SECONDS
        if self._commits.any_waiting and (is_stale or not prefetcher.ready):
            self._keeper.heed(self._commits.send())
        if prefetcher.has_unwanted or (prefetcher.ready and is_stale):
            prefetcher.give_back()
        self._tidying_soon = bool(prefetcher.ready) or self._commits.any_waiting
        return STALE_AFTER_SECONDS / 2 if self._tidying_soon else None

    def _wait_for_work(self) -> None:
        while self._has_free_slots.wait() and not self._closed:
            try:
                self._wait_once()
            except BrokerUnavailable:
                time.sleep(OUTAGE_PAUSE_SECONDS)
            except Exception as error:
                warn_now_and_then(f"Work cannot be waited for, so it is looked for twice a second: {error}")
                time.sleep(POLL_SECONDS)
            if self._on_work and not self._closed:
                self._has_free_slots.clear()
                self._prefetcher.expect_news()
                self._on_work()

    def _wait_once(self) -> None:
        if self._prefetcher.is_strained:
            return time.sleep(POLL_SECONDS)  # The token that wakes a worker is left for one that can claim.
        queue = self._broker.wait_for_work(self._queues() or [""], POLL_SECONDS)
        can_claim = self._has_free_slots.is_set() and self._keeper.is_serving
        if queue and not can_claim and self._broker.store.durable:
            self._broker.wake_worker(queue)

    def close(self) -> None:
        """Send what is done, and give back all else."""
        self.set_serving(False)
        with suppress(LaterFormat):
            self._commits.close()
        self._keeper.close()
        self._closed = True
        self._has_free_slots.set()
