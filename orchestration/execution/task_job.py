"""What a task's job does: guardrails, reviews, and its handler or its model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ...queues.commits import Requeue
from ...queues.errors import DefinitionError
from ...queues.ids import child_ids, parent_id
from ...queues.outputs import Output
from ...queues.ranges import from_ranges
from ...queues.records import Entry, Kind, Usage
from .. import templates
from ..attempt import job_info
from ..calling import call
from ..charges import add_up
from ..definitions.checks import check_timeout
from ..definitions.ensemble import plan_of
from ..definitions.task import Task, TaskContext
from ..definitions.tool import Tool
from ..errors import GuardrailViolation
from ..launches import is_canvas
from ..results import GuardrailResult, ToolResult
from ..running import reviews
from ..running.edits import schema_of
from ..running.job import RunningJob
from ..running.parking import Park
from ..running.rewinding import redo_if_refused
from ..stored_outputs import stored_output, task_output, typed_output, value_of
from .admission import take_permit
from .children import input_from_output, submit_canvas, submit_tool
from .model_tasks import ask_model, request_of


async def perform_task(running: RunningJob, task: Task[Any]) -> Output:
    """Do a task's job, and return its stored output."""
    queue = running.catalog.queue_for(task)
    if queue and queue != running.call.queue and running.call.kind is Kind.SHARE:
        await Park(Requeue(queue))
    began = time.monotonic()
    earlier = _context_entries(running)
    ctx = _context(running, task, earlier)
    if task.input_guardrails and running.journal.length == 0 and not running.attempt_state.get("guarded"):
        _guard(task.input_guardrails, ctx, "input")
        running.attempt_state["guarded"] = True  # A wait for a limit adds nothing to the journal.
    if task.review_before:
        shown = ctx.description
        ctx.description = await reviews.ask(running, task.review_before, shown)
        if ctx.description != shown and not running.journal.replaying:
            with redo_if_refused(0):
                _guard(task.input_guardrails, ctx, "input")
    start = running.journal.position
    if not running.attempt_state.get("produced"):  # After its review, a task only replays its work.
        await take_permit(running, task, lambda: ctx.inputs)
    output = await _produce(running, task, ctx, earlier)
    if task.limits and task.review:
        running.attempt_state["produced"] = True
    output.description = ctx.description
    with redo_if_refused(start):
        _guard_output(running, task, output, began)
        if not task.review:
            return output
        approved = await reviews.ask(running, task.review, output.text, schema=schema_of(task.output_type))
        if approved != output.raw:
            edited = stored_output(approved, f"the edited output of task {running.call.name!r}", task.output_type)
            output = replace(output, raw=edited.raw, raw_is_json=edited.raw_is_json, parsed=edited.parsed)
            if output.messages:  # A later turn must know what was really said.
                output.messages = [*output.messages[:-1], {"role": "assistant", "content": edited.text}]
            _guard_output(running, task, output, began)
    return output


async def _produce(running: RunningJob, task: Task[Any], ctx: TaskContext, earlier: Sequence[Entry]) -> Output:
    """What the task's model or handler makes."""
    handler, what = task.handler, f"the output of task {running.call.name!r}"
    if handler is None:
        return await ask_model(running, task, ctx)
    if isinstance(handler, Tool) or is_canvas(handler):
        request = None if running.call.kind is Kind.TASK else request_of(running, task)
        text = ctx.description if request is None else request
        given = Output.from_json(earlier[-1].output) if earlier else Output(text)
        return await _run_as_child(running, task, handler, given, what)

    def handle() -> Output:
        return stored_output(call(handler, ctx), what, task.output_type)

    if task.review:  # The job will park, and its replay must not run the handler again.
        return Output.from_json(await running.journal.once("handler", lambda: handle().to_json(what)))
    return handle()


def _context_entries(running: RunningJob) -> list[Entry]:
    needs = running.job.place.needs
    return running.journal.entries(child_ids(parent_id(running.job.id), from_ranges(needs))) if needs else []


def _context(running: RunningJob, task: Task[Any], earlier: Sequence[Entry]) -> TaskContext:
    """What the handler is given."""
    value, plan = running.input(), plan_of(running.ensemble)
    inputs, names = templates.as_inputs(value), templates.fields(task.description)
    if running.call.kind is not Kind.TASK and value is not None and "input" in names:
        inputs.setdefault("input", value)
    templates.require(names, inputs, f"task {running.call.name!r}")
    outputs = [
        task_output(entry, getattr(plan.by_name.get(entry.job.call.name), "output_type", None)) for entry in earlier
    ]
    description = templates.fill(task.description, inputs)
    info = job_info()
    return TaskContext(
        running.job,
        lambda: info.cancelled,
        info.progress,
        description,
        task.expected_output,
        inputs,
        outputs,
        plan.names,
        running.charge,
    )


async def _run_as_child(running: RunningJob, task: Task[Any], handler: Any, given: Output, what: str) -> Output:
    """Run a handler that is a tool or a Celery canvas."""
    timeout = check_timeout(task.timeout, f"task {task.name!r}")
    if isinstance(handler, Tool):
        child = submit_tool(running, handler, input_from_output(handler, given), keywords=False, timeout=timeout)
    else:
        child = submit_canvas(running, handler, (value_of(given),), timeout)
    await running.journal.step()
    output = child.output().bare()
    if task.output_type is None:
        return output
    return stored_output(ToolResult(output.text, output.value), what, task.output_type)


def _guard(guardrails: Sequence[Callable[[Any], GuardrailResult]], subject: Any, side: str) -> None:
    for guardrail in guardrails:
        verdict = call(guardrail, subject)
        if not isinstance(verdict, GuardrailResult):
            raise DefinitionError(
                f"an {side} guardrail returned {verdict!r}. Return GuardrailResult.success() or .failure(reason)."
            )
        if verdict.reason is not None:
            raise GuardrailViolation(f"an {side} guardrail refused it: {verdict.reason}")


def _guard_output(running: RunningJob, task: Task[Any], output: Output, began: float) -> None:
    # What has been shown to a reviewer has passed already.
    if not task.output_guardrails or running.journal.replaying:
        return
    usage = add_up(running.job.usage, add_up(running.usage, running.charges.total)) or Usage()
    duration = timedelta(seconds=time.monotonic() - began)
    shown = typed_output(running.call.name, output, task.output_type, usage, duration)
    _guard(task.output_guardrails, shown, "output")
