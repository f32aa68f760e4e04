"""Checks a user's canvas, routes its tasks, gives it to the launcher, and makes the result a job's input."""

import hashlib
import json
import math
from dataclasses import replace
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from typing import Any

from celery import Celery, current_app
from celery.exceptions import QueueNotFound
from kombu import Queue

from ...queues.errors import InvalidRequest
from ...queues.labels import check_tags, check_tenant
from ...queues.payloads import MAX_BYTES
from ...queues.ranges import to_ranges
from ...queues.records import Call, Kind
from ...queues.requests import NewRequest, WorkRequest, make_unique, new_request
from ..label_headers import TAGS, tenant_header_of, tenant_in
from .blueprint import CANVAS_ENSEMBLE, CANVAS_TASK, Blueprint, PlannedJoin, PlannedLeaf, Source, source_of, write_value
from .launcher import Canvas, Leaf, LeafJoin, Leaves

_IN_MESSAGE = ("task_id", "countdown", "eta", "expires", "retries", "headers", "link_error", "shadow", "ignore_result")
_HONOURED = {*_IN_MESSAGE, "queue", "priority", "time_limit", "soft_time_limit", "link", "stamped_headers"}
# What `freeze` and `replace` add, and what only concerns the sending of a message or how it is shown.
_WITHOUT_EFFECT = {
    *("reply_to", "root_id", "parent_id", "group_id", "group_index", "chord", "replaced_task_nesting", "immutable"),
    *("retry", "retry_policy", "add_to_parent", "argsrepr", "kwargsrepr"),
}
_OF_THE_TASK = ("queue", "exchange", "routing_key", "priority", "expires")  # A task's class may set these too.
_NUMBERS = ("countdown", "priority", "retries")
_TIME_LIMITS = ("time_limit", "soft_time_limit")
_NAMES = ("task_id", "queue", "shadow")
_MAPS = ("celery.map", "celery.starmap")
_LOWEST_PRIORITY = 9


def request_of_canvas(canvas: Canvas, request: WorkRequest) -> NewRequest:
    """A request like any other, whose work is a canvas. Any input that it has is the canvas's first argument."""
    if request.task is not None:
        raise InvalidRequest(
            f"a canvas was submitted with the share {request.task!r}. Only an ensemble has shares. "
            "Pass a canvas its argument as input=."
        )
    own, text = call_of_canvas(canvas, () if request.input is None else (request.input,))
    tenant = own.tenant if request.tenant is None else request.tenant
    stored = new_request(CANVAS_ENSEMBLE, replace(request, input=own.fingerprint, tenant=tenant, unique=None))
    if request.unique is not None:
        text_of_input = write_value(request.input, "the canvas's input")
        make_unique(stored.call, request.unique, text_of_input, "the canvas, whose key is filled only from input=,")
    call = replace(stored.call, kind=own.kind, name=own.name, task=own.task, queue=own.queue)
    return replace(stored, call=call, input=text)


def call_of_canvas(canvas: Canvas, args: tuple[Any, ...] = ()) -> tuple[Call, str]:
    """The call and the input of a canvas's job, which waits on the queue of its first task. Raises InvalidRequest.

    If all its tasks have one tenant, so has the call.
    """
    blueprint = blueprint_of(canvas, args)
    leaves = blueprint["leaves"]
    names = dict.fromkeys(leaf["task"] for leaf in leaves if not leaf["is_callback"])
    first, *others = names or ["nothing"]
    name = f"{first} to {others[-1]}" if others else first
    queue = leaves[0]["queue"] if leaves else app_of_canvas(canvas).conf.task_default_queue
    call = Call(Kind.CANVAS, name, blueprint["fingerprint"], ensemble=CANVAS_ENSEMBLE, task=CANVAS_TASK, queue=queue)
    if len(tenants := {leaf.get("tenant") for leaf in leaves}) == 1:
        call.tenant = tenants.pop()
    return call, write_value(blueprint, "the canvas")


def app_of_canvas(canvas: Canvas) -> Celery:
    """The app that would send a canvas. One in its dict form has none of its own."""
    return getattr(canvas, "app", current_app)


def blueprint_of(canvas: Canvas, args: tuple[Any, ...] = ()) -> Blueprint:
    """A canvas in its stored form, as if it were sent with `args`. Raises InvalidRequest."""
    graph = Leaves()
    try:
        result = graph.add(canvas, args)
    except RecursionError:
        raise InvalidRequest("the canvas is nested too deep, or links to itself. Use a chain for a long run.") from None
    steps = _steps(graph)
    graph.join_all()
    leaves = [_plan(leaf, steps[place], graph) for place, leaf in enumerate(graph.leaves)]
    sources: dict[int, Source] = {}  # The leaves of a wide body share one shape, which is read once.
    for leaf, planned in zip(graph.leaves, leaves, strict=True):
        if leaf.source is not None:
            if id(leaf.source) not in sources:
                sources[id(leaf.source)] = source_of(leaf.source)
            planned["message"]["source"] = sources[id(leaf.source)]
    for place in sorted(range(len(leaves)), key=steps.__getitem__):
        _inherit(leaves, place, graph)
    joins = [_plan_join(join, leaves) for join in graph.joins]
    source = source_of(result)
    return {"fingerprint": _fingerprint(leaves, source), "leaves": leaves, "joins": joins, "result": source}


def _steps(graph: Leaves) -> dict[int, int]:
    """Each leaf's step: one more than that of the latest that it waits for. Joins are negative nodes."""
    before = {place: [-number for number in leaf.after] for place, leaf in enumerate(graph.leaves)}
    before.update({-join.number: list(join.header) for join in graph.joins})
    steps: dict[int, int] = {}
    try:
        for node in TopologicalSorter(before).static_order():
            steps[node] = max((steps[each] for each in before[node]), default=0) + (1 if node >= 0 else 0)
    except CycleError as error:
        leaf = graph.leaves[min(node for node in error.args[1] if node >= 0)]
        raise InvalidRequest(
            f"{leaf.signature['task']!r} would wait for itself, since the canvas has its task id "
            f"{leaf.options['task_id']!r} twice. Give each use a signature of its own, and do not freeze it."
        ) from None
    return steps


def _plan(leaf: Leaf, step: int, graph: Leaves) -> PlannedLeaf:
    name, app = leaf.signature["task"], app_of_canvas(leaf.signature)
    args = [*leaf.args, *(leaf.signature.get("args") or ())]
    kwargs = {**(leaf.signature.get("kwargs") or {}), **leaf.kwargs}
    if name in _MAPS:
        kwargs["it"] = list(kwargs["it"])
    _check(name, leaf.options, app)
    options = _routed(name, args, kwargs, leaf.options, app)
    message: Any = {"args": args, "kwargs": kwargs}
    for option in _IN_MESSAGE:
        if (value := options.get(option)) is not None:
            message[option] = value.isoformat() if isinstance(value, datetime) else value
    if stamps := leaf.options.get("stamped_headers"):
        message["stamps"] = {stamp: leaf.options.get(stamp) for stamp in sorted(stamps)}
    if leaf.group_index is not None:
        message["group_index"] = leaf.group_index
    if nesting := leaf.options.get("replaced_task_nesting"):
        message["replaced_task_nesting"] = nesting
    if "countdown" in message or isinstance(message.get("expires"), int | float):
        awaited = {place + 1 for number in leaf.after for place in graph.joins[number - 1].header}
        message["follows"] = to_ranges(sorted(awaited))
    limits = [options.get("time_limit") or 0, options.get("soft_time_limit") or 0]
    priority = options.get("priority")
    planned: PlannedLeaf = {
        "task": name,
        "queue": options["queue"].name,
        "priority": None if priority is None else max(0, min(int(priority), _LOWEST_PRIORITY)),
        "time_limits": limits if any(limits) else None,
        "is_callback": leaf.is_callback,
        "joins": to_ranges(leaf.joins),
        "after": leaf.after,
        "step": step,
        "message": message,
    }
    if tenant := tenant_in(message.get("headers", {}), tenant_header_of(app)):
        planned["tenant"] = check_tenant(tenant)
    return planned


def _check(name: str, options: dict[str, Any], app: Celery) -> None:
    if app.conf.task_serializer == "auth":
        raise InvalidRequest(f"the app of {name!r} signs its messages, and a job's are not signed. Use delay().")
    for option, value in options.items():
        if option in options.get("stamped_headers", ()) or (option, value) == ("serializer", "json"):
            continue
        if option not in _HONOURED and option not in _WITHOUT_EFFECT:
            raise InvalidRequest(
                f"{name!r} has the option {option}={value!r:.80}, which a submitted canvas cannot honour. "
                "Remove it, or send the canvas with delay()."
            )
        if wanted := _wanted_instead(option, value):
            raise InvalidRequest(f"{name!r} has the option {option}={value!r:.80}. Give {wanted}.")
    check_tags(options.get("headers", {}).get(TAGS, {}))


def _wanted_instead(option: str, value: Any) -> str | None:
    if option in _NUMBERS:
        return None if isinstance(value, int | float) and math.isfinite(value) else "a number"
    if option in _TIME_LIMITS:
        return None if isinstance(value, int | float) and 0 <= value < math.inf else "a number of seconds"
    if option in _NAMES:
        return None if isinstance(value, str) or (option == "queue" and isinstance(value, Queue)) else "text"
    if option == "link_error":
        return None if all(isinstance(each, dict) and "task" in each for each in value) else "signatures"
    if option == "headers":
        return None if isinstance(value, dict) else "a dict"
    if option not in ("eta", "expires") or isinstance(value, datetime):
        return None
    if option == "expires" and isinstance(value, int | float):
        return None
    try:
        datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return "a datetime"
    return None


def _routed(name: str, args: list[Any], kwargs: dict[str, Any], own: dict[str, Any], app: Celery) -> dict[str, Any]:
    """A signature's options, with those of its task and its route. `queue` is then one of kombu's."""
    task = app.tasks.get(name)
    options = {option: value for option in _OF_THE_TASK if (value := getattr(task, option, None)) is not None}
    stamps = own.get("stamped_headers", ())
    options.update({option: value for option, value in own.items() if option in _HONOURED and option not in stamps})
    route_name = kwargs["task"]["task"] if name in _MAPS else name
    try:
        routed: dict[str, Any] = app.amqp.router.route(options, route_name, args, kwargs, task)
    except QueueNotFound as error:
        raise InvalidRequest(f"{name!r} cannot be routed: {error}.") from None
    queue = routed.get("queue")
    if (
        queue is None
        or getattr(queue.exchange, "type", None) == "fanout"
        or (routed.get("exchange") and routed.get("routing_key") not in (None, queue.routing_key))
    ):
        raise InvalidRequest(
            f"{name!r} is routed through an exchange, and a task of a submitted canvas must have one queue. "
            "Route it to a queue by name, or send the canvas with delay()."
        )
    return routed


def _inherit(leaves: list[PlannedLeaf], place: int, graph: Leaves) -> None:
    """Give a leaf what it would have from the task that sent it, which is taken to be the last before it."""
    leaf, planned = graph.leaves[place], leaves[place]
    if not leaf.after:
        return
    sender = leaves[graph.joins[leaf.after[0] - 1].header[-1]]
    if planned["priority"] is None and app_of_canvas(leaf.signature).conf.task_inherit_parent_priority:
        planned["priority"] = sender["priority"]
    if "tenant" in sender:
        planned.setdefault("tenant", sender["tenant"])


def _plan_join(join: LeafJoin, leaves: list[PlannedLeaf]) -> PlannedJoin:
    planned: PlannedJoin = {"size": len(join.header), "body": to_ranges(place + 1 for place in join.body)}
    if join.chord_leaves and any("link_error" in leaves[place]["message"] for place in join.body):
        planned["chord_leaves"] = to_ranges(place + 1 for place in sorted({*join.chord_leaves, *join.header}))
    return planned


def _fingerprint(leaves: list[PlannedLeaf], result: Any) -> str:
    """Of the tasks, their arguments and their order. Ids, times, routes and headers may differ in a repeat."""
    digest = hashlib.blake2b(json.dumps(result).encode(), digest_size=8)
    size = 0
    for leaf in leaves:
        message = leaf["message"]
        call = [leaf["task"], message["args"], message["kwargs"], message.get("source"), leaf["joins"], leaf["after"]]
        text = write_value(call, f"an argument of {leaf['task']!r}")
        size += len(text)
        if size > MAX_BYTES:  # One large value that is given to many tasks could take minutes to write out.
            raise InvalidRequest(
                f"the arguments of the canvas's tasks come to over {MAX_BYTES:,} bytes. "
                "Store large values elsewhere and pass references, or raise ENSEMBLE_MAX_PAYLOAD."
            )
        digest.update(json.dumps(json.loads(text), sort_keys=True).encode())
    return digest.hexdigest()
