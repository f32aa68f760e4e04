"""The Celery tasks: one for each of an ensemble's tasks and shares, one for its run, and three built in."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from billiard.einfo import ExceptionInfo
from celery import Celery, Task, signals
from celery.exceptions import Ignore, Retry, TaskPredicate, Terminated, TimeLimitExceeded, WorkerLostError

from ...orchestration import tracing
from ...orchestration.definitions.ensemble import Ensemble, plan_of, queues_of
from ...orchestration.errors import RetryLater, ReviewRejected
from ...orchestration.execution.delivered import Delivered
from ...orchestration.request_results import read_output
from ...orchestration.results import JobCancelled, TaskExecutionError
from ...orchestration.time_keeper import Overran
from ...queues.claims import JobClaim
from ...queues.commits import Finish
from ...queues.errors import EnsembleError
from ...queues.ids import is_valid_request_id
from ...queues.labels import label
from ...queues.operations.chord_operations import GATHER_TASK, group_of_gather
from ...queues.payloads import compact, dump
from ...queues.priority import Priority
from ...queues.records import Kind, StoredError
from ...queues.requests import NewRequest, make_unique, request_call
from ..canvas.blueprint import CANVAS_TASK
from ..label_headers import TAGS, tenant_in
from . import canvas_deliveries, delivery_trace, headers, private
from .attachment import Attachment, attachment_of
from .envelopes import CLAIM, claim_of
from .run_inputs import input_of_run
from .unique_headers import revoke_running, unique_in, why_revoked

DELIVERY_TASK = "celery_ensemble.step"  # Flower and users' signal handlers know it by this name.
_OUTPUT_SHOWN = 200  # Characters of an output that Celery is given, for its log and for Flower.
# Celery would act on these, as on a task's wish or the loss of its process, although the job's end is recorded.
_MISLEADING = (TaskPredicate, MemoryError, Terminated, TimeLimitExceeded, WorkerLostError)

# The fields of the plain message that this thread is running, before any receiver of a signal added to them.
_message_fields: ContextVar[dict[str, Any]] = ContextVar("message_fields")
# What is known of a member of the chord whose body this thread is sending.
_chord_member: ContextVar[dict[str, Any]] = ContextVar("chord_member")


class FailurePassedOn(Ignore):
    """A job failed only because one beneath it did. That one has sent `task_failure`, so this sends only an event.

    Its arguments are the fields of that event: the exception and the traceback, as text.
    """


class _Unfinished:
    """What a delivery returns to Celery when its job goes on in a later one."""

    def __repr__(self) -> str:
        return "<waiting>"


UNFINISHED = _Unfinished()


class _Durable(Task):
    """A task whose outcome the broker keeps, whatever the app's settings say of its own tasks."""

    acks_late = True
    reject_on_worker_lost = True
    retry_on_worker_lost = False
    ignore_result = True
    store_errors_even_if_ignored = False
    track_started = False
    rate_limit = None
    serializer = "json"


class Deliver(_Durable, private.TaskBase):
    """Runs one delivery of a job. Under its own name it stands in for tools, which are not registered."""

    name = DELIVERY_TASK
    throws = (ReviewRejected, JobCancelled)

    def trace(self, tracer: Callable[..., Any], task_id: str, args: Any, kwargs: Any, fields: dict[str, Any]) -> Any:
        """Run a delivery, or a plain message, with all of Celery's signals."""
        claim = (fields.get("properties") or {}).get(CLAIM)
        is_timed = isinstance(claim, JobClaim) and delivery_trace.needs_timing(attachment_of(self.app), claim)
        return delivery_trace.trace_delivery(partial(tracer, task_id, args, kwargs, fields), task_id, is_timed)

    def run(self) -> object:
        """Deliver the claimed job, and show Celery how that ended."""
        claim = claim_of(self.request)
        if not isinstance(claim, JobClaim):
            raise EnsembleError(f"{self.name} is sent by its ensemble. Send '<ensemble>.run', or use Client.submit.")
        try:
            delivered = self.deliver(claim)
        except Overran:
            raise Ignore from None
        if delivered is None or not isinstance(delivered.commit.outcome, Finish):
            if delivered and delivered.error:
                self._announce_retry(delivered.error)
            # Ignore costs as much as four deliveries, for its traceback. It is raised only if someone could tell.
            if signals.task_success.receivers or signals.task_postrun.receivers:
                raise Ignore
            return UNFINISHED
        if error := delivered.commit.outcome.error:
            self._fail(claim.job.call.name, error, delivered.error)
        return delivered.raw[:_OUTPUT_SHOWN]

    def deliver(self, claim: JobClaim) -> Delivered | None:
        """Take a claim to its commit."""
        attachment = attachment_of(self.app)
        return attachment.deliverer.deliver(claim, attachment.send_commit(), delivery_trace.overrun.get())

    def _announce_retry(self, error: BaseException) -> None:
        if signals.task_retry.receivers:
            reason = Retry(exc=error, when=error.after if isinstance(error, RetryLater) else None)
            einfo = ExceptionInfo((Retry, reason, error.__traceback__)) if error.__traceback__ else None
            signals.task_retry.send(sender=self, request=self.request, reason=reason, einfo=einfo)

    def _fail(self, name: str, stored: StoredError, original: BaseException | None) -> NoReturn:
        """Show Celery a failure that has been recorded."""
        failure = TaskExecutionError(stored.task or name, f"{stored.type}: {stored.message}")
        if original is None:
            raise FailurePassedOn(repr(failure), stored.traceback or "")
        self.request.ensemble_recorded = True
        if isinstance(original, Exception) and not isinstance(original, _MISLEADING):
            raise original
        raise failure from original

    def on_failure(self, exc: Exception, task_id: str, args: Any, kwargs: Any, einfo: Any) -> None:
        """Tell the worker's main process, which is given `einfo`, whether the failure has been recorded."""
        einfo.ensemble_recorded = self.request.get("ensemble_recorded", False)


class DeliverCanvas(Deliver):
    """Delivers the job of a user's canvas. A leaf comes through here too, but runs as its own task."""

    name = CANVAS_TASK

    def trace(self, tracer: Callable[..., Any], task_id: str, args: Any, kwargs: Any, fields: dict[str, Any]) -> Any:
        """Call the tracer of a leaf's task, if that is to run now, and otherwise this task's own."""
        claim = (fields.get("properties") or {}).get(CLAIM)
        if isinstance(claim, JobClaim):
            fields = headers.with_tenant(fields, claim.job.call.tenant, attachment_of(self.app).tenant_header)
        own = partial(delivery_trace.trace_delivery, partial(tracer, task_id, args, kwargs, fields), task_id, False)
        if isinstance(claim, JobClaim) and claim.job.call.kind is Kind.SIGNATURE:
            return canvas_deliveries.trace_leaf(self.app, claim, fields, own)
        return own()

    def deliver(self, claim: JobClaim) -> Delivered | None:
        """Take a claim to its commit."""
        return canvas_deliveries.deliver(self.app, claim, attachment_of(self.app).send_commit())


class Run(Deliver):
    """A run's own deliveries, and the way in for beat, a canvas and `send_task`."""

    ensemble: Ensemble
    ignore_result = False
    priority = int(Priority.NORMAL)

    def trace(self, tracer: Callable[..., Any], task_id: str, args: Any, kwargs: Any, fields: dict[str, Any]) -> Any:
        """Keep the message's fields at hand, for the request that it may become."""
        is_plain = isinstance((fields.get("properties") or {}).get(CLAIM), list)
        if is_plain and "traceparent" not in fields and tracing.enabled():
            fields = self._trace_of_run(task_id) | fields
        token = _message_fields.set(fields)
        try:
            return super().trace(tracer, task_id, args, kwargs, fields)
        finally:
            _message_fields.reset(token)

    def _trace_of_run(self, task_id: str) -> dict[str, str]:
        """A message that came with no trace, and is back for its result, joins the trace that it began."""
        with suppress(EnsembleError):
            if entry := attachment_of(self.app).writer.find(_request_id(task_id)):
                return headers.trace_of(entry.job)
        return {}

    def run(self, input: Any = None, *, inputs: Any = None, **others: Any) -> object:
        """Deliver a run, or make a plain message into a request and return its output."""
        claim = claim_of(self.request)
        if isinstance(claim, JobClaim):
            claim.is_watched = claim.is_watched or _has_hooks(self.app)
            return super().run()
        input = input_of_run(self.name, input, inputs=inputs, **others)
        if claim is None:  # Called directly, or eagerly.
            given = self.request.headers or {}
            tenant = tenant_in(given, attachment_of(self.app).tenant_header)
            return self.ensemble.run(input, tenant=tenant, tags=given.get(TAGS)).raw
        broker, name = attachment_of(self.app).writer, self.ensemble.name
        text = dump(input, f"the input of {self.name}")
        request = NewRequest(_request_id(self.request.id), request_call(name, None, text), text)
        request.call.priority = self.request.delivery_info.get("priority") or 0
        if trace := tracing.context():
            request.call.scope = compact({"trace": trace})
        fields = _message_fields.get()
        label(request.call, tenant_in(fields, attachment_of(self.app).tenant_header), fields.get(TAGS))
        if unique := unique_in(fields):
            make_unique(request.call, unique, text)
        headers.pass_down(request.call, fields)
        # This message parks too. It comes back as a plain task, so that Celery sends whatever follows it.
        job_id = broker.adopt(claim.token, request)
        if job_id is None:
            raise Ignore
        entry = broker.get(job_id, outputs=True)
        if why := why_revoked(entry.job, request.id):
            revoke_running(self, why)
        try:
            return read_output(broker, entry, None).raw
        except JobCancelled:
            raise
        except TaskExecutionError as failure:
            self._pass_on(failure)

    def _pass_on(self, failure: TaskExecutionError) -> NoReturn:
        """Fail as Celery would, with the result, the errbacks and the chord, but with no second `task_failure`."""
        traceback = ExceptionInfo().traceback
        is_stored = not self.request.ignore_result
        self.backend.mark_as_failure(self.request.id, failure, traceback, request=self.request, store_result=is_stored)
        raise FailurePassedOn(repr(failure), traceback) from None


def _has_hooks(app: Celery) -> bool:
    """Whether any of the app's code runs around a task in this process."""
    sent = (signals.task_received, signals.task_prerun, signals.task_success, signals.task_postrun)
    return any(signal.receivers for signal in sent) or bool(app.conf.task_annotations)


def _request_id(task_id: str) -> str:
    return task_id if is_valid_request_id(task_id) else hashlib.sha256(repr(task_id).encode()).hexdigest()


class Gather(_Durable, private.TaskBase):
    """Released by the last member of a plain chord. In stock Celery a member sends the body, so this acts as one."""

    name = GATHER_TASK

    def trace(self, tracer: Callable[..., Any], task_id: str, args: Any, kwargs: Any, fields: dict[str, Any]) -> Any:
        """Run with a member's headers, from which receivers of `task_prerun` take a tenant or a trace."""
        member: dict[str, Any] = {}
        with suppress(Exception):  # `run` meets the same error, and Celery reports it from there.
            member = self.app.backend.member_of(group_of_gather(task_id))
        token = _chord_member.set(member)
        try:
            return tracer(task_id, args, kwargs, {**member.get("headers", {}), **fields})
        finally:
            _chord_member.reset(token)

    def run(self) -> None:
        """Send the chord's body, which takes its parent, its root and its priority from the current request."""
        group_id, member = group_of_gather(self.request.id), _chord_member.get({})
        lineage = {name: member.get(name) for name in ("id", "root_id")}
        delivery_info = {**self.request.delivery_info, "priority": member.get("priority")}
        self.push_request(**{**vars(self.request), **lineage, "delivery_info": delivery_info})
        try:
            self.app.backend.gather(group_id)
        finally:
            self.pop_request()


def register(attachment: Attachment, ensembles: list[Ensemble]) -> None:
    """Give an app the built-in tasks, and those of some ensembles."""

    def add(base: type[Task], name: str, **attributes: Any) -> None:
        if name not in attachment.registered:
            attachment.registered.add(name)
            # A task class is bound to one app, so each app gets classes of its own.
            own = type(base.__name__, (base,), {"name": name, "__module__": __name__, **attributes})
            attachment.app.register_task(own())

    add(Deliver, DELIVERY_TASK)
    add(DeliverCanvas, CANVAS_TASK)
    add(Gather, GATHER_TASK)
    for ensemble in ensembles:
        add(Run, f"{ensemble.name}.run", ensemble=ensemble)
        for name in {**plan_of(ensemble).by_name, **ensemble.shares}:
            add(Deliver, f"{ensemble.name}.{name}")


def serve_queues(app: Celery, ensembles: list[Ensemble]) -> None:
    """A worker with no -Q serves these too."""
    queues = app.amqp.queues
    for name in {name for ensemble in ensembles for name in queues_of(ensemble)}:
        queues.select_add(queues.get(name) or queues.new_missing(name))
