"""The bootstep that claims messages for a Celery worker's free slots, and hands them to Celery."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from celery import bootsteps
from celery.exceptions import WorkerLostError
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state
from kombu.exceptions import ContentDisallowed
from kombu.utils.imports import symbol_by_name

from ...orchestration.errors import ToolError
from ...orchestration.execution.timeouts import time_left
from ...orchestration.running.catalog import UnknownDefinition
from ...queues.claims import Claim, JobClaim, TaskClaim
from ...queues.commits import Commit, Finish, Requeue
from ...queues.consumer.consumer import Consumer
from ...queues.figures import TaskOutcome, WorkerInfo
from ...queues.logs import log
from ...queues.operations.chord_operations import GATHER_TASK
from ...queues.records import Kind, StoredJob
from ..canvas.blueprint import CANVAS_TASK
from ..deliveries import code_version
from . import adoption, scheduled
from .attachment import attachment_of
from .builtin_tasks import DELIVERY_TASK, Run
from .canvas_deliveries import CANVAS_KINDS
from .envelopes import envelope_of
from .handover import in_pool, reserve_running_tasks
from .leased_request import Leased, LeasedMessage, leased
from .queue_order import QueueOrder
from .signing import is_signed
from .unknown_tasks import context_of, discard_as_revoked, is_back_from_its_run

_MOST_DEATHS = 5  # as in returns.lua
_JSON = "application/json"
_EXTRA_WAITING = 32  # Beyond Celery's prefetch count, so that a burst of rate-limited tasks holds up no other.
_LONGEST_PUMP_SECONDS = 0.05  # How long tasks that run on the event loop's own thread may keep it.
_LONGEST_REASON = 1000  # Characters of why a message became a dead letter.
_SLOT_WATCH_SECONDS = 1  # Soon enough for someone who has typed `celery control pool_grow`.
_SHORTEST_TIME_LIMIT = 0.001  # Celery takes 0 for no limit.
_PIPE_READ_BYTES = 4096  # More than the pokes that can be waiting, so that one read takes them all.


def _is_broadcast(queue: Any) -> bool:
    """A queue has one exchange, or else a list of bindings."""
    exchanges = [queue.exchange, *(binding.exchange for binding in queue.bindings)]
    return any(exchange is not None and exchange.type == "fanout" for exchange in exchanges)


class Intake(bootsteps.StartStopStep):
    """It starts and stops with each of Celery's connections. Its consumer outlives them, until the pool has drained.

    Messages are handed to Celery on its event loop or, with a pool that has none, by the holder of `_pumping`.
    """

    requires = ("celery.worker.consumer.tasks:Tasks",)
    consumer: Consumer

    def __init__(self, celery: Any, **options: Any) -> None:
        super().__init__(celery, **options)
        self.attachment = attachment_of(celery.app)
        self.attachment.commit_sender = (os.getpid(), self._commit)
        self.requests: dict[str, Leased] = {}
        self._celery = celery  # Celery's own Consumer
        self._is_signed = is_signed(celery.app)
        self._queues: list[str] = []
        self._known_slots = 0
        self._has_started = False
        self._is_open = False  # Celery is connected, and takes messages.
        self._poked = False  # Any thread sets it, and whoever pumps clears it.
        self._pumping = threading.Lock()
        self._pipe = os.pipe() if celery.hub else None
        celery.update_strategies = partial(self._update_strategies, celery.update_strategies)
        scheduled.install()

    def _update_strategies(self, stock: Callable[[], None]) -> None:
        """Celery calls this on each connection, and when `pool_restart` has imported more tasks."""
        for task in self._celery.app.tasks.values():
            task.Request = leased(symbol_by_name(task.Request))
        stock()

    def start(self, celery: Any) -> None:
        """Begin to claim, or go on after a reconnection."""
        self._channel = celery.task_consumer.channel
        self._channel.leased_queues = self._served_queues
        self._handle = celery.create_task_handler()
        if self._pipe:
            celery.hub.add_reader(self._pipe[0], self._on_poke)
        if not self._has_started:
            self.consumer = self._new_consumer()
            self.consumer.start()
            self._has_started = True
        reserve_running_tasks()
        self.consumer.set_serving(True)
        self._slot_watch = celery.timer.call_repeatedly(_SLOT_WATCH_SECONDS, self._notice_more_slots)
        self._is_open = True
        self.poke()

    def _new_consumer(self) -> Consumer:
        attachment, celery = self.attachment, self._celery
        ensembles = attachment.deliverer.catalog.published()
        described = partial(
            WorkerInfo,
            settings=attachment.settings(self._channel, celery.hostname),
            ensembles=ensembles,
            pool=type(celery.pool).__module__.rpartition(".")[2],
            code=code_version(ensembles, celery.app.tasks),
        )
        order = QueueOrder(self._channel.queue_order_strategy, self._served_queues)
        return Consumer(
            attachment.broker,
            celery.hostname,
            order.queues,
            self.poke,
            lease=attachment.lease,
            describe=lambda: described(celery.hostname, self._slots(), self._served_queues()),
            in_order=order.in_order,
            must_see_runs=self._must_see_runs,
            prefetches=not celery.app.conf.get("worker_disable_prefetch"),
        )

    def stop(self, celery: Any) -> None:
        """Give back the requests that have not begun, which Celery drops without a word."""
        if not self._is_open:
            return
        self._is_open = False
        self._slot_watch.cancel()
        self.consumer.set_serving(False)
        claims = []
        for token, request in tuple(self.requests.items()):
            # In a warm shutdown the pool may yet run it. What it does not goes back when the consumer closes.
            if not in_pool(request, celery.pool) and state.should_stop is None:
                self.requests.pop(token, None)
                if request.lease and self.consumer.holds(token):
                    claims.append(request.lease.claim)
        self.consumer.give_back_unstarted(claims)

    def shutdown(self, celery: Any) -> None:
        """The pool has drained."""
        if self._has_started:
            self.stop(celery)
            self.consumer.close()

    def _served_queues(self) -> list[str]:
        if tasks := self._celery.task_consumer:
            self._queues = [queue.name for queue in tasks.queues if not _is_broadcast(queue)]
        return self._queues

    def _slots(self) -> int:
        autoscaler = getattr(self._celery.controller, "autoscaler", None)
        return int(autoscaler.max_concurrency if autoscaler else self._celery.pool.num_processes)

    def _notice_more_slots(self) -> None:
        """Celery tells nobody when a command has made the pool larger, and a full worker does not look for work."""
        slots, self._known_slots = self._known_slots, self._slots()
        if self._known_slots > slots:
            self.poke()

    def _free_slots(self) -> int:
        if not self._is_open or state.should_stop is not None or state.should_terminate is not None:
            return 0
        slots, multiplier = self._slots(), self._celery.prefetch_multiplier
        free = slots - len(state.reserved_requests)
        if not multiplier:  # To Celery, 0 means no limit.
            return free
        # What waits for a rate limit or a batch takes no slot, but is bounded, so that other workers get their share.
        return min(free, int(slots * multiplier) + _EXTRA_WAITING - len(self.requests))

    def poke(self) -> None:
        """Any thread may ask for a look at the queues. It is taken on the event loop, if there is one."""
        if self._pipe is None:
            self._pump_on_this_thread()
        elif not self._poked:
            self._poked = True
            os.write(self._pipe[1], b".")

    def _pump_on_this_thread(self) -> None:
        """If another thread is pumping, it sees the poke when it is done, and pumps again."""
        self._poked = True
        while self._poked and self._pumping.acquire(blocking=False):
            try:
                self._poked = False
                self._pump()
            finally:
                self._pumping.release()

    def _on_poke(self) -> None:
        assert self._pipe
        os.read(self._pipe[0], _PIPE_READ_BYTES)
        self._poked = False
        self._pump()

    def _pump(self) -> None:
        """Claim and hand on messages, until the slots are full or the queues are empty."""
        end = time.monotonic() + _LONGEST_PUMP_SECONDS
        while (free := self._free_slots()) > 0:
            claims = self.consumer.take(free)
            for claim in claims:
                if self.attachment.deliverer.admit(claim, self.consumer):
                    self._take_in(claim)
            if len(claims) < free:
                return
            if time.monotonic() > end:
                self.poke()
                return

    def _commit(self, commit: Commit, may_wait: bool) -> bool:
        events = self._celery.event_dispatcher
        if not isinstance(commit.outcome, Finish | Requeue) and events and events.enabled:
            events.flush()  # In Flower, a late "started" would overwrite the "waiting" that the commit announces.
        return self.consumer.commit(commit, may_wait)

    def _sends_task_events(self) -> bool:
        """Flower turns them on in a worker that is running, so the app's settings do not tell."""
        events = self._celery.event_dispatcher
        return bool(events and events.enabled and (not events.groups or "task" in events.groups))

    def _must_see_runs(self) -> bool:
        """Celery's events and rate limits need a run's own delivery, and a command can turn either on at any time."""
        tasks = self._celery.app.tasks
        is_limited = any(tasks[f"{each.name}.run"].rate_limit for each in self.attachment.ensembles)
        return is_limited or self._sends_task_events()

    def _take_in(self, claim: Claim) -> None:
        """Hand a claim to Celery, unless it must wait or become a dead letter."""
        try:
            message = self._message(claim)
            fields = message.headers if "task" in message.headers else message.payload  # protocol 2, or 1
            is_known = fields["task"] in self._celery.strategies
            if is_known or isinstance(claim, JobClaim):
                message.decode()
            countdown = self._seconds_until(fields.get("eta"))
            expires_in = math.inf if is_known or not fields.get("expires") else self._seconds_until(fields["expires"])
        except Exception as error:
            fault = "accept_content does not allow it" if isinstance(error, ContentDisallowed) else "it is malformed"
            log.error("A message on %r became a dead letter, since %s: %r", claim.queue, fault, error)
            self.consumer.bury(claim, f"{fault}: {error!r}"[:_LONGEST_REASON])
            return
        if isinstance(claim, JobClaim):
            claim.is_watched = self._sends_task_events()
            self._prepare_job(claim.job, fields, is_known)
        elif not is_known:
            self._leave_for_another(message, fields, countdown, expires_in)
            return
        elif claim.deaths >= _MOST_DEATHS:
            self._bury(message, fields)
            return
        elif claim.revoked:
            state.revoked.add(fields["id"])
        elif countdown > 0:
            self.consumer.give_back(claim, delay=countdown, deferred=True)
            return
        elif claim.returns and isinstance(self._celery.app.tasks[fields["task"]], Run):
            fields["expires"] = None  # It began in time, and is back for the result of its run.
        elif not self._may_run_now(message, fields):
            return
        self._hand_to_celery(message)

    def _may_run_now(self, message: LeasedMessage, fields: dict[str, Any]) -> bool:
        """Adopt a plain task that needs a record, unless it has one. One whose keys cannot be filled fails."""
        claim, task = message.claim, self._celery.app.tasks[fields["task"]]
        assert isinstance(claim, TaskClaim)
        try:
            if claim.job_id or not adoption.needs_record(task) or adoption.has_expired(task, fields):
                return True
            call = adoption.call_of(task, fields, message.payload, self.attachment.tenant_header)
        except Exception as error:
            log.error("Task %s[%s] cannot run: %s", task.name, fields.get("id"), error)
            self._record_failure(message, fields, error)
            message.ack()
            return False
        return self.consumer.adopt(claim, call)

    def _message(self, claim: Claim) -> LeasedMessage:
        envelope = envelope_of(claim)
        name, accept = envelope.get("headers", {}).get("task"), self._celery.task_consumer.accept
        if self._is_signed:
            is_ours = name == GATHER_TASK and not isinstance(claim, JobClaim)
        else:
            is_ours = isinstance(claim, JobClaim) or name in self.attachment.registered
        message = LeasedMessage(envelope, self._channel, accept={*accept, _JSON} if is_ours else accept)
        message.is_ours = is_ours
        if message.errors:
            raise message.errors[0][1]
        message.claim = claim
        message.intake = self
        message.taken_at = time.monotonic()
        return message

    def _hand_to_celery(self, message: LeasedMessage) -> None:
        claim = message.claim
        try:
            self._handle(message)
        except Exception as error:
            log.exception("A message on %r became a dead letter", claim.queue)
            if request := self.requests.pop(claim.token, None):
                state.task_ready(request)
            self.consumer.bury(claim, f"Celery could not take it: {error!r}"[:_LONGEST_REASON])

    def _seconds_until(self, eta: str | None) -> float:
        """A countdown is waited out in Redis, on Redis's clock."""
        if not eta:
            return 0
        due = maybe_make_aware(maybe_iso8601(eta), self._celery.app.timezone)
        return float((due - datetime.fromtimestamp(self.consumer.claimed_at_ms / 1000, UTC)).total_seconds())

    def _prepare_job(self, job: StoredJob, headers: dict[str, Any], is_known: bool) -> None:
        """Choose the Celery task that delivers a job, and its time limit."""
        if job.call.kind in CANVAS_KINDS:
            # A leaf goes in under its task's name, for that task's rate limit. Its Request then names ours.
            if not is_known or job.journal.length:
                headers["task"] = CANVAS_TASK
            headers["timelimit"] = [limit or None for limit in job.call.time_limits or (0, 0)]
            return
        catalog = self.attachment.deliverer.catalog
        if not is_known or (job.call.kind is not Kind.RUN and headers["task"].endswith(".run")):
            headers["task"], headers["shadow"] = DELIVERY_TASK, headers["task"]
        if catalog.pool_kills:
            with suppress(UnknownDefinition, ToolError):
                timeout = time_left(job, catalog.definition(catalog.ensemble_of(job), job))
                headers["timelimit"] = [None if timeout is None else max(timeout, _SHORTEST_TIME_LIMIT), None]

    def _leave_for_another(
        self, message: LeasedMessage, fields: dict[str, Any], countdown: float, expires_in: float
    ) -> None:
        """An unknown task waits for a worker that knows it, until it expires or is revoked."""
        claim, name = message.claim, fields["task"]
        assert isinstance(claim, TaskClaim)
        if expires_in <= 0 and is_back_from_its_run(self.attachment.writer, fields):
            expires_in = math.inf
        if claim.revoked or expires_in <= 0:
            discard_as_revoked(self._celery, message, fields, expired=not claim.revoked)
            return
        if not claim.returns:
            log.warning("Task %r is unknown here. It waits for a worker that knows it.", name)
        delay = max(self.attachment.deliverer.redelivery.delay(claim), countdown)
        self.consumer.give_back(claim, delay=min(delay, expires_in))

    def _bury(self, message: LeasedMessage, fields: dict[str, Any]) -> None:
        name, reason = fields["task"], f"it killed its worker {_MOST_DEATHS} times"
        log.error("Task %r became a dead letter: %s", name, reason)
        self._record_failure(message, fields, WorkerLostError(reason))
        self.consumer.bury(message.claim, reason)

    def _record_failure(self, message: LeasedMessage, fields: dict[str, Any], error: Exception) -> None:
        message.count(TaskOutcome.FAILURE)
        try:
            if self._sends_task_events():  # Flower would otherwise show its last state for ever.
                about = {"uuid": fields["id"], "name": fields["task"], "exception": repr(error), "traceback": None}
                self._celery.event_dispatcher.send("task-failed", **about)
            context = context_of(message, fields)
            self._celery.app.tasks[fields["task"]].backend.mark_as_failure(context.id, error, request=context)
        except Exception:
            log.exception("The failure of task %r could not be recorded", fields["task"])
