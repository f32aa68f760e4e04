"""The headers and stamps that pass from a request's message down to all its steps."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from celery import Celery, signals
from celery.app.task import Context
from kombu.utils import json as kombu_json

from ...orchestration import tracing
from ...queues.broker import Broker
from ...queues.labels import check_tenant
from ...queues.payloads import compact, dump
from ...queues.records import Call, StoredJob
from ...queues.requests import NewRequest, WorkRequest, make_unique
from ..label_headers import UNIQUE, tenant_header_of, tenant_in

_SCOPE_KEY = "headers"
# These describe one message. Under the name "headers", Sentry nests a copy of the custom ones.
_CELERYS_OWN = {*vars(Context), "lang", "task", "argsrepr", "kwargsrepr", "compression", UNIQUE} - {
    "headers",
    "stamped_headers",
    "stamps",
}
# So do these of Sentry's. With them, the first step to end would close the check-in of a scheduled run.
_SENTRYS_OWN = ("sentry-monitor", "sentry-task-enqueued-time")


def submit_with_signals(app: Celery, broker: Broker, request: NewRequest, given: WorkRequest) -> str:
    """Receivers of Celery's signals are shown the message that would ask for the same, and may add to its headers.
    `request` is the stored form of what was `given`. Returns the id of the job."""
    name = request.call.task
    message = app.amqp.as_task_v2(request.id, name, (given.input,), argsrepr="()", kwargsrepr="{}")
    about = {"body": message.body, "headers": message.headers, "exchange": "", "routing_key": request.queue}
    properties = {**message.properties, "priority": request.call.priority}
    signals.before_task_publish.send(sender=name, **about, properties=properties, declare=[], retry_policy={})
    if request.call.tenant is None and (tenant := tenant_in(message.headers, tenant_header_of(app))):
        request.call.tenant = check_tenant(tenant)
        if given.unique:  # Its key may hold {tenant}.
            make_unique(request.call, given.unique, dump(given.input, f"the input of request {request.id!r}"))
    pass_down(request.call, message.headers)
    (job_id,) = broker.submit([request])
    signals.after_task_publish.send(sender=name, **about)
    return job_id


def pass_down(call: Call, fields: Mapping[str, Any]) -> None:
    """Have a request's steps inherit the custom headers and the stamps among a message's fields."""
    if custom := _custom(fields):
        # As kombu's JSON, which keeps the type of a UUID or a date.
        call.scope = compact({**json.loads(call.scope or "{}"), _SCOPE_KEY: kombu_json.dumps(custom)})


def with_tenant(fields: dict[str, Any], tenant: str | None, app_header: str | None) -> dict[str, Any]:
    """A job's message, with its tenant in the header where the app's own tasks and receivers look for one."""
    if app_header is None or tenant is None or str(fields.get(app_header)) == tenant:
        return fields
    return {**fields, app_header: tenant}


def of_request(request: Context) -> dict[str, Any]:
    """The custom headers of a running task's message, less what a receiver has added that no message could carry."""
    carried = {}
    for name, value in _custom({**vars(request), "stamped_headers": None}).items():
        with suppress(TypeError, ValueError):
            carried[name] = kombu_json.loads(kombu_json.dumps(value))
    return carried


def _custom(fields: Mapping[str, Any]) -> dict[str, Any]:
    custom = {name: value for name, value in fields.items() if name not in _CELERYS_OWN}
    custom = {name: value for name, value in custom.items() if not name.startswith(_SENTRYS_OWN)}
    if isinstance(nested := custom.pop("headers", None), Mapping) and nested:
        custom["headers"] = _custom(nested)
    if not custom.get("stamped_headers"):
        custom.pop("stamped_headers", None)
        custom.pop("stamps", None)
    return custom


def inherited(job: StoredJob) -> dict[str, Any]:
    """The headers that a job's message has from its request, and those of its place in a trace."""
    scope = json.loads(job.call.scope or "{}")
    headers: dict[str, Any] = kombu_json.loads(scope[_SCOPE_KEY]) if _SCOPE_KEY in scope else {}
    return headers | trace_of(job)


def trace_of(job: StoredJob) -> dict[str, str]:
    """The W3C headers that put a job's message in its trace."""
    trace = tracing.parent_of(job, json.loads(job.call.scope or "{}"))
    # A client may put anything in a trace context, and must not be able to set a header such as a tenant's by it.
    return {name: trace[name] for name in ("traceparent", "tracestate") if name in trace}
