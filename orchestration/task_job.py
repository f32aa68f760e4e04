"""What a task's job does: guardrails, reviews, and its handler or its model."""

import json
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from ..queues.durations import seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from ..queues.records import Entry, from_ranges
from ..queues.requests import parsed_of
from . import reviews, structured, templates
from .agent import converse, offer_tools
from .attempt import call, job_info
from .errors import GuardrailViolation
from .flow import Flow, Park, refusable
from .model_calls import ModelCall, choose
from .results import (
    DETERMINISTIC,
    GuardrailResult,
    TaskMetrics,
    TaskOutput,
    ToolResult,
    bare,
    stored_output,
    task_output,
    value_of,
)
from .tasks import Task, TaskContext
from .tools import Tool


async def perform(flow: Flow, task: Task[Any]) -> dict[str, Any]:
    queue = flow.host.queue_for(task.queue)
    if queue and queue != flow.job["queue"] and flow.job["kind"] == "share":
        await Park(queue=queue)
    began = time.monotonic()
    earlier = _earlier(flow)
    ctx, request = _context(flow, task, earlier)
    what = f"the output of task {flow.job['name']!r}"
    if flow.count == 0:
        _guard(task.input_guardrails, ctx, "input")
    if task.review_before:
        shown = ctx.description
        ctx.description = await reviews.ask(flow, task.review_before, shown)
        if ctx.description != shown and flow.position == flow.count:
            with refusable(0):
                _guard(task.input_guardrails, ctx, "input")
    start, handler, about = flow.position, _handler(flow, task), {"description": ctx.description}
    if handler is None:
        output = await _ask_model(flow, task, ctx, request, about)
    elif isinstance(handler, Tool):
        called = request is not None and flow.job["kind"] != "task"
        given = json.loads(earlier[-1]["output"]) if earlier else {"raw": request if called else ctx.description}
        output = await _run_tool(flow, task, handler, given, what)
    elif task.review:
        output = json.loads(await flow.once("handler", lambda: dump(_handle(handler, ctx, task, what), what)))
    else:
        output = _handle(handler, ctx, task, what)
    with refusable(start):
        _guard_output(flow, task, output, about, began)
        if task.review and (approved := await reviews.ask(flow, task.review, output["raw"])) != output["raw"]:
            output = stored_output(approved, f"the edited output of task {flow.job['name']!r}", task.output_type)
            _guard_output(flow, task, output, about, began)
    return {**output, **about}


def _earlier(flow: Flow) -> list[Entry]:
    parent = flow.job["id"].rpartition("~")[0]
    return flow.entries([f"{parent}~{number}" for number in from_ranges(flow.job.get("needs", ()))])


def _context(flow: Flow, task: Task[Any], earlier: Sequence[Entry]) -> tuple[TaskContext, str | None]:
    """Also returns what a caller said that the description has no place for."""
    value, plan = flow.input(), flow.ensemble._plan
    inputs, names, request = templates.as_inputs(value), templates.fields(task.description), None
    if flow.job["kind"] != "task" and value is not None:
        whole = inputs["input"] if list(inputs) == ["input"] else value
        if not set(inputs) <= set(names) and ("input" in inputs or "input" not in names):
            request = templates.as_text(whole)
        if "input" in names:
            inputs.setdefault("input", whole)
    elif flow.job.get("keywords"):
        request = json.loads(flow.input_of(flow.job["id"])).get("input")
    elif not task.context and list(inputs) == ["input"] and "input" not in plan.fields:
        request = templates.as_text(inputs["input"])
    templates.require(names, inputs, f"task {flow.job['name']!r}")
    outputs = [
        task_output(entry, getattr(plan.by_name.get(entry["job"]["name"]), "output_type", None)) for entry in earlier
    ]
    description = templates.fill(task.description, inputs)
    return TaskContext(job_info(), description, task.expected_output, inputs, outputs, plan.names), request


def _handler(flow: Flow, task: Task[Any]) -> Any:
    """A test's stand-in, if it has one. A name that the task shares with one of its tools means the tool."""
    name = flow.job["name"]
    if name not in flow.host.replace:
        return task.handler
    of_a_tool = any(isinstance(each, Tool) and each.name == name for each in (task.handler, *task.tools))
    return task.handler if of_a_tool else flow.host.replace[name]


async def _run_tool(
    flow: Flow, task: Task[Any], handler: Tool[..., Any], given: dict[str, Any], what: str
) -> dict[str, Any]:
    limit = {} if task.timeout is None else {"timeout": seconds(task.timeout, "its timeout")}
    child = handler._submit(flow, handler._feed(given), False, **limit)
    await flow.step()
    output = bare(child.output())
    if task.output_type is None:
        return output
    return stored_output(ToolResult(output["raw"], parsed_of(output)), what, task.output_type)


def _handle(handler: Callable[[TaskContext], Any], ctx: TaskContext, task: Task[Any], what: str) -> dict[str, Any]:
    return stored_output(call(handler, ctx), what, task.output_type)


def _guard(guardrails: Sequence[Callable[[Any], GuardrailResult]], subject: Any, side: str) -> None:
    for guardrail in guardrails:
        verdict = call(guardrail, subject)
        if not isinstance(verdict, GuardrailResult):
            raise DefinitionError(
                f"an {side} guardrail returned {verdict!r}. Return GuardrailResult.success() or .failure(reason)."
            )
        if verdict.reason is not None:
            raise GuardrailViolation(f"an {side} guardrail refused it: {verdict.reason}")


def _guard_output(flow: Flow, task: Task[Any], output: dict[str, Any], about: dict[str, Any], began: float) -> None:
    # What has been shown to a reviewer has passed already.
    if not task.output_guardrails or flow.position < flow.count:
        return
    used = [flow.job.get("usage", {}), flow.usage or {}]
    shown = TaskOutput(
        flow.job["name"],
        output["raw"],
        parsed_of(output) if task.output_type is None else value_of(output, task.output_type),
        about["description"],
        about.get("role", DETERMINISTIC),
        about.get("tool_calls", 0),
        TaskMetrics._of({key: sum(each.get(key, 0) for each in used) for key in {*used[0], *used[1]}}),
        timedelta(seconds=time.monotonic() - began),
    )
    _guard(task.output_guardrails, shown, "output")


async def _ask_model(
    flow: Flow, task: Task[Any], ctx: TaskContext, request: str | None, about: dict[str, Any]
) -> dict[str, Any]:
    parts = [ctx.description]
    if request:
        parts.append(f"The request:\n{request}")
    parts += [f"The output of the earlier task {each.name}:\n{each.raw}" for each in ctx.context_outputs]
    if task.expected_output:
        parts.append(f"Expected output: {task.expected_output}")
    if task.output_type not in (None, str):
        parts.append(structured.instructions(task.output_type))
    messages = [{"role": "user", "content": "\n\n".join(parts)}]
    if agent := task.agent:
        persona = f"You are {agent.role}. Your goal: {agent.goal}\n{agent.background or ''}"
        messages.insert(0, {"role": "system", "content": persona.strip()})
    model = choose(flow, task.model)
    asking = ModelCall(flow, model, task.rate_limit, task.stream)
    output_type = None if task.output_type is str else task.output_type
    text, parsed, calls = await converse(
        asking, messages, offer_tools(flow, task.tools), output_type, task.max_iterations
    )
    about.update(role=agent.role if agent else model.name, tool_calls=calls)
    return stored_output(ToolResult(text, parsed), "the model's reply", output_type)
