"""Gives a job's record to a plain Celery task that may have to wait for more than its turn.

The worker that first claims such a task describes it as a `Call`, and the broker keeps its message under a request of
the kind "plain". That job waits as any other does, holding no slot. Each claim of it is a `TaskClaim` with the
original message, so Celery runs it as the plain task that it is: under its own id, with its result in the app's
backend, and with its own retries, canvas and acknowledgement. The acknowledgement becomes the job's commit, which frees
all that it holds and removes its record. A retry is a new message, and is adopted anew, unless the task
has a unique key (see unique_tasks.py).
"""

import inspect
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from celery import Task
from celery.utils.time import maybe_iso8601, maybe_make_aware

from ...orchestration.definitions.model import RateLimit
from ...orchestration.definitions.work_limits import check_key_names, check_limits, need_of
from ...queues.labels import LONGEST_LABEL
from ...queues.records import Call, Kind, Need
from ...queues.start_records import UniqueRule
from ...queues.starts import unique_rule
from ..label_headers import tenant_in
from .unique_tasks import unique_of


@cache
def limits_of(task: Task) -> tuple[RateLimit, ...]:
    """A task's `limits=`. Celery makes any option an attribute, so one that holds no RateLimit is the app's own."""
    given = getattr(task, "limits", None)
    listed = given if isinstance(given, list | tuple) else [given]
    return check_limits(given, f"task {task.name!r}") if any(isinstance(each, RateLimit) for each in listed) else ()


def check_options(task: Task) -> None:
    """Refuse, as a task is defined, the limits and keys that no call of it could use."""
    if not needs_record(task):
        return
    parameters = inspect.signature(task.run).parameters
    if all(each.kind is not each.VAR_KEYWORD for each in parameters.values()):
        keys = [each.key for each in (*limits_of(task), unique_of(task)) if each]
        check_key_names(keys, list(parameters), f"task {task.name!r}")


def needs_record(task: Task) -> bool:
    """Whether a task's messages are adopted."""
    return bool(limits_of(task) or unique_of(task))


def arguments_of(task: Task, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with their defaults. Raises TypeError if they do not fit the task."""
    bound = inspect.signature(task.run).bind_partial(*args, **kwargs)
    bound.apply_defaults()
    return {**kwargs, **bound.arguments}


def need_of_task(task: Task, args: Sequence[Any], kwargs: Mapping[str, Any], tenant: str | None) -> Need | None:
    """What a call of a task needs of its limits. Raises InvalidInput if a key cannot be filled."""
    limits = limits_of(task)
    return need_of(limits, task.name, partial(arguments_of, task, args, kwargs), tenant, "delivery") if limits else None


def rule_of_task(task: Task, args: Sequence[Any], kwargs: Mapping[str, Any], tenant: str | None) -> UniqueRule | None:
    """A task's `unique=`, with its key filled for one call. Raises InvalidRequest if it cannot be."""
    unique = unique_of(task)
    return unique_rule(unique, partial(arguments_of, task, args, kwargs), tenant, repr(task.name)) if unique else None


def has_expired(task: Task, fields: Mapping[str, Any]) -> bool:
    """Whether Celery is sure to discard a message, which must then take no other's place."""
    expires = fields.get("expires")
    return bool(expires) and maybe_make_aware(maybe_iso8601(expires), task.app.timezone) < datetime.now(UTC)


def call_of(task: Task, fields: Mapping[str, Any], payload: Any, tenant_header: str | None) -> Call:
    """The call of a message's job. `fields` is its headers or, in protocol 1, its `payload`."""
    args, kwargs = (payload.get("args", ()), payload.get("kwargs", {})) if payload is fields else payload[:2]
    tenant = tenant_in(fields, tenant_header)
    call = Call(Kind.PLAIN, task.name, fingerprint="", ref=str(fields["id"]), task=task.name)
    call.tenant = tenant and tenant[:LONGEST_LABEL]
    call.need = need_of_task(task, args, kwargs, call.tenant)
    call.unique = rule_of_task(task, args, kwargs, call.tenant)
    if call.unique:
        call.unique.is_stray_retry = bool(fields.get("retries"))
    return call
