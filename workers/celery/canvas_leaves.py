"""Runs one signature of a submitted canvas as the plain task that it is, and makes how that ended a commit's outcome.

Celery's own tracer runs the task, so its signals, handlers, result backend and errbacks work as ever. Only what it
would send in order to go on, by `retry` or `replace`, is kept from the queue and becomes part of the commit.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

from celery import Task
from celery.app.task import Context
from celery.exceptions import Ignore, Reject
from celery.utils.time import maybe_make_aware

from ...orchestration import attempt, templates
from ...orchestration.charges import Charges
from ...orchestration.definitions.ensemble import Ensemble
from ...orchestration.errors import ToolError
from ...orchestration.execution.executor import DEEPEST_NESTING
from ...orchestration.request_results import read_output
from ...orchestration.results import TaskExecutionError
from ...orchestration.running import progress_reports
from ...orchestration.running.catalog import UnknownDefinition
from ...orchestration.stored_errors import store_error
from ...orchestration.trails.job_logs import JobLog
from ...queues.commits import (
    AwaitChildren,
    AwaitKey,
    AwaitPermit,
    AwaitTimer,
    Finish,
    Join,
    NewJob,
    Outcome,
    Requeue,
    Rewind,
)
from ...queues.durations import millis
from ...queues.errors import InvalidRequest
from ...queues.ids import child_id, child_ids, depth, parent_id, root_id
from ...queues.labels import label, tags_of
from ...queues.operations.permit_operations import Granted, MustWait
from ...queues.outputs import Output
from ...queues.payloads import dump
from ...queues.ranges import from_ranges, to_ranges
from ...queues.records import Call, JobState, Kind, Place, StoredError
from ...queues.requests import request_call
from ...queues.start_records import UniqueRule
from ...queues.starts import unique_rule
from ..canvas.blueprint import Blueprint, Message, read_value, write_value
from ..canvas.of_users import blueprint_of
from ..label_headers import TAGS, tenant_header_of
from . import adoption, headers, private
from .attachment import attachment_of
from .canvas_jobs import CanvasDelivery
from .envelopes import CLAIM
from .run_inputs import input_of_run
from .unique_headers import unique_in
from .unique_tasks import unique_of

_REPLACEMENT = 0  # the number of the note beneath a leaf that holds what replaced it
_MESSAGE_SHOWN = 200  # Characters of an error in what a leaf is said to be waiting for.

_running: ContextVar["LeafDelivery | None"] = ContextVar("leaf", default=None)


class LeafDelivery(CanvasDelivery):
    """One delivery of a leaf. `changes` and `notes` go with its commit."""

    notes: tuple[NewJob, ...] = ()
    _resent: dict[str, Any] | None = None  # the arguments and options with which the task has sent itself again
    _replacement: Blueprint | None = None

    @cached_property
    def charges(self) -> Charges:
        """What its task has reported with `job_info().charge`."""
        return Charges()

    @cached_property
    def changes(self) -> Any:
        """Those fields of its message that a wait or a retry has changed."""
        return read_value(self.job.journal.attempt_state or "{}")

    @cached_property
    def _message(self) -> Message:
        message: Message = {**read_value(self.input_text), **self.changes}  # type: ignore[typeddict-item]
        return message

    @cached_property
    def _arguments(self) -> str:
        """The JSON of its args and its kwargs."""
        args, source = self._message["args"], self._message.get("source")
        if source is not None:
            args = [read_value(self.value_of(parent_id(self.job.id), source)), *args]
        return write_value([args, self._message["kwargs"]], f"an argument of {self.job.call.name!r}")

    @cached_property
    def _task(self) -> Task | None:
        return self.app.tasks.get(self.job.call.task)

    @property
    def task_id(self) -> str:
        """The id by which its task and the result backend know it."""
        return self._message.get("task_id") or self.job.id

    def get_ready(self) -> bool:
        """Read the task's arguments and take its permit. Returns False if the task is not to run in this delivery,
        and `next_outcome` then says what the delivery is for."""
        with suppress(Exception):  # `next_outcome` meets the same error, and it is recorded from there.
            return self._instead_of_running() is None
        return False

    def next_outcome(self) -> Outcome:
        """Do what a delivery that does not run the task is for."""
        action = self._instead_of_running()
        return action() if action else Requeue()  # Its time has come just now.

    def _instead_of_running(self) -> Callable[[], Outcome] | None:
        """What makes the outcome of this delivery, or None if that is the task itself."""
        message, journal = self._message, self.job.journal
        may_be_replaced = journal.longest > 0  # A replacement's leaves are its children, even after a rewind.
        has_begun_run = journal.length > 0  # The only other child that a leaf can have is an ensemble's run.
        if may_be_replaced and (replacement := self._stored_replacement()):
            return partial(self.advance, replacement)
        if has_begun_run:
            return self._end_with_run
        if message.get("queue", self.claim.queue) != self.claim.queue:
            return partial(Requeue, message["queue"])
        if any(message.get(option) for option in ("countdown", "eta", "expires")):
            now = self.broker.now()
            expires_at, starts_at = self._time_of(message.get("expires")), self._starts_at()
            if expires_at is not None and expires_at <= now:
                return self._expire
            if starts_at is not None and starts_at > now:
                return partial(AwaitTimer, starts_at - now, f"its countdown, of {(starts_at - now) / 1000:.0f} s")
        if self._task is None:
            return self._leave_for_another
        if self.job.call.unique is None and (rule := self._unique_rule(self._task)):
            return partial(AwaitKey, rule)
        if isinstance(getattr(self._task, "ensemble", None), Ensemble):
            return self._start_run
        arguments = self._arguments
        return self._ask_for_permit(self._task, arguments) if adoption.limits_of(self._task) else None

    def _ask_for_permit(self, task: Task, arguments: str) -> Callable[[], Outcome] | None:
        """Gives None if it is granted. A second asking under one lease takes no second permit."""
        args, kwargs = read_value(arguments)
        need = adoption.need_of_task(task, args, kwargs, self.job.call.tenant)
        assert need is not None
        match self.broker.acquire_permit(self.claim.lease, need):
            case Granted():
                return None
            case MustWait(limit_key):
                return partial(AwaitPermit, need, f"the limit {limit_key}")
        return Requeue  # Its lease is lost, so no outcome counts.

    def _unique_rule(self, task: Task) -> UniqueRule | None:
        """Its task's `unique=`, or that of `Ensemble.signature`. Only a request can be kept, so `keep` is left out."""
        tenant = self.job.call.tenant
        if stated := unique_in(self._message.get("headers", {})):
            inputs = templates.as_inputs(self._input_of_run())
            return unique_rule(replace(stated, keep=None), lambda: inputs, tenant, repr(task.name))
        if not unique_of(task):
            return None
        args, kwargs = read_value(self._arguments)
        return adoption.rule_of_task(task, args, kwargs, tenant)

    def _stored_replacement(self) -> Blueprint | None:
        note = self.broker.find(child_id(self.job.id, _REPLACEMENT), outputs=True)
        # A doer that was retried may have put another canvas in this one's place.
        is_its_own = note and note.job.call.fingerprint == self.job.call.fingerprint
        return read_value(note.output) if note and note.output and is_its_own else None

    @cached_property
    def _released_at(self) -> int:
        """When Celery would have sent it."""
        awaited = self.broker.read(child_ids(parent_id(self.job.id), from_ranges(self._message["follows"])))
        return max([self._message["launched_at"], *(each.job.history.finished or 0 for each in awaited if each)])

    def _starts_at(self) -> int | None:
        return self._time_of(self._message.get("countdown") or self._message.get("eta"))

    def _time_of(self, when: float | str | None) -> int | None:
        """A date, or so many seconds after its release, on the broker's clock."""
        if isinstance(when, str):
            moment: datetime = maybe_make_aware(datetime.fromisoformat(when), self.app.timezone)
            return round(moment.timestamp() * 1000)
        return self._released_at + round(when * 1000) if when else None

    def _leave_for_another(self) -> Outcome:
        raise UnknownDefinition(f"a worker that has the task {self.job.call.task!r}")

    def _expire(self) -> Outcome:
        self.app.backend.mark_as_revoked(self.task_id, "expired", request=self._context())
        return _stopped("Expired", "it expired before it could start")

    def _input_of_run(self) -> Any:
        args, kwargs = read_value(self._arguments)
        return input_of_run(self.job.call.task or "", *args[:1], **kwargs)

    def _start_run(self) -> Outcome:
        """The task is `<ensemble>.run`, so the run is a delegation beneath the leaf."""
        name = self.job.call.task or ""
        text = dump(self._input_of_run(), f"the input of {name}")
        call = request_call(name.removesuffix(".run"), None, text, self.claim.queue)
        if tags := self._message.get("headers", {}).get(TAGS):
            label(call, None, tags_of(self.job.call) | tags)
        only_the_first = to_ranges([1])
        run = NewJob(call, number=1, place=Place(step=1, joins=only_the_first, blockers=1), input=text, home=call.queue)
        return AwaitChildren([run], [Join(number=1, size=1)], only_the_first, name, self.job.call.scope)

    def _end_with_run(self) -> Outcome:
        try:
            output = read_output(self.broker, self.broker.get(child_id(self.job.id, 1), outputs=True), None)
        except TaskExecutionError as failure:
            return self.fail_with(failure)
        return self._completed(output.raw)

    def fail_with(self, error: BaseException) -> Finish:
        """End the leaf with an error that Celery's tracer did not see, and so has called no errback for."""
        with suppress(Exception):  # The error may be that its message cannot be read.
            request = self._context()
            backend = (self._task or self.app).backend
            with self._as_current_job():
                backend.mark_as_failure(self.task_id, error, request=request, store_result=not request.ignore_result)
        return self.failed(store_error(error))

    def _context(self) -> Context:
        """Its task's request, for an ending that comes about outside the tracer."""
        args, kwargs = read_value(self._arguments)
        fields = headers.with_tenant(headers.inherited(self.job), self.job.call.tenant, tenant_header_of(self.app))
        fields = {**fields, "delivery_info": {}, "root_id": root_id(self.job.id)}
        return Context(self._fields(fields), args=args, kwargs=kwargs)

    @contextmanager
    def _as_current_job(self) -> Iterator[None]:
        """Meanwhile `job_info()` describes the leaf, whatever is sent has its tenant, and its log is kept."""
        report = partial(progress_reports.report, self.broker, self.claim.lease)
        is_stopped = partial(self.broker.is_stopped, self.claim.token)
        token = attempt.current.set(attempt.JobInfo(self.job, is_stopped, report, self.charges.add))
        try:
            with JobLog(self.broker, self.job.id, attachment_of(self.app).keeping.logs).catching():
                yield
        finally:
            attempt.current.reset(token)

    def _fields(self, of_job: dict[str, Any]) -> dict[str, Any]:
        """What the task's `request` is made of: the fields of the job's message, and those of its signature."""
        message, properties = self._message, dict(of_job.get("properties") or {})
        properties.pop(CLAIM, None)
        stamps = {**(of_job.get("stamps") or {}), **message.get("stamps", {})}
        expires_at = self._time_of(message.get("expires"))
        return {
            **of_job,
            "task": self.job.call.task,
            "id": self.task_id,
            "correlation_id": self.task_id,
            "properties": properties,
            "shadow": message.get("shadow"),
            "eta": message.get("eta"),
            "expires": None if expires_at is None else _date(expires_at),
            "retries": message.get("retries", 0),
            "group_index": message.get("group_index"),
            "errbacks": message.get("link_error"),
            "ignore_result": message.get("ignore_result", bool(self._task and self._task.ignore_result)),
            "replaced_task_nesting": message.get("replaced_task_nesting", 0),
            "stamped_headers": list(stamps) or None,
            "stamps": stamps,
            **message.get("headers", {}),
        }

    def run(self, fields: dict[str, Any]) -> tuple[Outcome, Any]:
        """Run the task. Returns the outcome, and what Celery's tracer returned."""
        task = self._task
        assert task is not None
        _listen_to(task)
        traced = copy_context().run(self._trace, task, self._fields(fields))
        value, failure, runtime, _ = traced
        if self._resent is not None:
            return self._retry(self._resent, failure and failure.retval), traced
        if self._replacement is not None:
            return self._replace(self._replacement), traced
        if failure is not None:
            return self._outcome_of(failure.retval), traced
        if runtime is None:  # `worker_deduplicate_successful_tasks` found that it has run already.
            value = task.backend.get_task_meta(self.task_id)["result"]
        try:
            return self._completed(task.backend.prepare_value(value)), traced
        except InvalidRequest as error:
            return self.fail_with(error), traced

    def _trace(self, task: Task, fields: dict[str, Any]) -> Any:
        _running.set(self)
        args, kwargs = read_value(self._arguments)
        with self._as_current_job():
            return private.tracer_of(task)(self.task_id, args, kwargs, {**fields, "args": args, "kwargs": kwargs})

    def _completed(self, value: Any) -> Finish:
        what = f"the result of {self.job.call.name!r}"
        return Finish(JobState.COMPLETED, Output(write_value(value, what), raw_is_json=True).to_json(what))

    def _outcome_of(self, error: BaseException) -> Outcome:
        if isinstance(error, Ignore):
            return _stopped("Ignored", "it raised Ignore, so it has no result")
        if isinstance(error, Reject):
            return Requeue() if error.requeue else self.fail_with(error)
        return self.failed(store_error(error))

    def keep_resent(self, args: Any, kwargs: Any, options: dict[str, Any]) -> None:
        """The task has sent itself again, as `retry` does."""
        arguments = write_value([args or [], kwargs or {}], f"an argument of {self.job.call.name!r}")
        self._resent = {**options, "arguments": arguments}

    def _retry(self, resent: dict[str, Any], retry: Any) -> Outcome:
        if resent["arguments"] != self._arguments:
            args, kwargs = read_value(resent["arguments"])
            self.changes.update(args=args, kwargs=kwargs, source=None)
        now, eta, expires = self.broker.now(), resent.get("eta"), resent.get("expires")
        if isinstance(expires, int | float):
            expires = _date(now + millis(expires))
        self.changes.update(retries=resent.get("retries", 0), countdown=None, eta=None, expires=_as_text(expires))
        self.changes.update(headers=resent.get("headers") or {})
        if queue := resent.get("queue"):
            self.changes["queue"] = getattr(queue, "name", queue)
        due = self._time_of(_as_text(eta)) or now + round((resent.get("countdown") or 0) * 1000)
        cause = getattr(retry, "exc", None)
        reason = "a retry" + (f", after {cause!r:.{_MESSAGE_SHOWN}}" if cause else "")
        return AwaitTimer(max(due - now, 0), reason, Rewind(0))

    def keep_replacement(self, canvas: Any) -> None:
        """The task has asked to be replaced."""
        if depth(self.job.id) >= DEEPEST_NESTING:
            raise ToolError(f"{self.job.call.name!r} is nested {DEEPEST_NESTING} jobs deep. Give `replace` an end.")
        self._replacement = blueprint_of(canvas)

    def _replace(self, blueprint: Blueprint) -> Outcome:
        note = Call(Kind.NOTE, "replacement", self.job.call.fingerprint)
        self.notes = (NewJob(note, _REPLACEMENT, output=write_value(blueprint, "the replacement")),)
        return self.advance(blueprint)


def _stopped(error_type: str, why: str) -> Finish:
    return Finish(JobState.CANCELLED, error=StoredError(error_type, why))


def _date(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat()


def _as_text(when: datetime | str | None) -> str | None:
    return when.isoformat() if isinstance(when, datetime) else when


def _leaf_of(task: Task) -> LeafDelivery | None:
    """The leaf that a task is running as. A task that it calls, or applies eagerly, is none."""
    leaf = _running.get()
    return leaf if leaf and task.request.id == leaf.task_id and not task.request.is_eager else None


def _listen_to(task: Task) -> None:
    """Have a task that runs as a leaf tell it of a retry or a replacement. Any other run of it is left as it is."""
    if vars(task).get("ensemble_listened"):
        return
    send, on_replace = task.apply_async, task.on_replace

    def apply_async(args: Any = None, kwargs: Any = None, *others: Any, **options: Any) -> Any:
        leaf = _leaf_of(task)
        if leaf is None or options.get("task_id") != leaf.task_id:
            return send(args, kwargs, *others, **options)
        leaf.keep_resent(args, kwargs, options)
        return task.AsyncResult(leaf.task_id)

    def on_replace_of_leaf(canvas: Any) -> Any:
        # The task's own `on_replace` may stamp the canvas. It ends in Celery's, which calls `delay`.
        if leaf := _leaf_of(task):
            canvas.delay = partial(leaf.keep_replacement, canvas)
        return on_replace(canvas)

    vars(task).update(apply_async=apply_async, on_replace=on_replace_of_leaf, ensemble_listened=True)
