"""What a tool's job does, for each kind of tool."""

import inspect
import json
from contextlib import AsyncExitStack, ExitStack, suppress
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from ...queues.errors import DefinitionError
from ...queues.outputs import Output
from ...queues.payloads import dump
from ...queues.records import Kind
from ..calling import call, resolve
from ..definitions.network_task import NetworkTask, target_of
from ..definitions.parameters import Parameters
from ..definitions.pipeline import Stage, ToolPipeline, forwards_errors, stages_of
from ..definitions.recording import Recording, response_to
from ..definitions.review import Review
from ..definitions.tool import Doer, FunctionTool, Tool, details_of, function_of, parameters_of
from ..delegation.other_fleet import perform_remote
from ..errors import ToolError
from ..results import ToolResult
from ..running import reviews
from ..running.edits import schema_of
from ..running.job import RunningJob
from ..running.rewinding import redo_if_refused
from ..stored_outputs import stored_output, value_of
from ..templates import as_text
from .admission import arguments_in, take_permit
from .children import input_from_output, submit_tool
from .doer_job import call_doer
from .undo_job import undo_input


async def perform_tool(running: RunningJob, tool: Tool[..., Any]) -> Output:
    """Do a tool's job, and return its stored output."""
    _enter_scope(running, tool)
    match tool:
        case FunctionTool():
            return await _perform_function(running, tool)
        case ToolPipeline():
            return await _perform_pipeline(running, tool)
        case NetworkTask() if running.call.kind in (Kind.REMOTE, Kind.RECALL):
            return await perform_remote(running, target_of(tool))
        case NetworkTask():  # It is itself a share, and passes its request on.
            return await _run_child(running, tool, json.dumps(_input(running)), bool(running.call.keywords))
        case Recording():
            return Output(response_to(tool, _request_text(running)))
    raise DefinitionError(f"{tool!r} is of no known kind. Make tools with @tool, @doer, ToolPipeline or NetworkTask.")


def _enter_scope(running: RunningJob, tool: Tool[..., Any]) -> None:
    """Hold a tool to the scope that it inherits, and add what it passes down."""
    if running.scope.get("read_only") and not tool.read_only:
        raise ToolError(
            f"tool {tool.name!r} is not read-only, and runs beneath a doer that is. "
            "Mark it read_only=True, or take that mark off the doer."
        )
    if isinstance(tool, Doer) and tool.read_only:
        running.scope["read_only"] = True
    running.scope.update(running.catalog.model_scope(running.ensemble, details_of(tool).models))


def _input(running: RunningJob) -> Any:
    return undo_input(running) if running.call.kind is Kind.UNDO and not running.has_restarted else running.input()


async def _run_child(running: RunningJob, tool: Tool[..., Any], text: str, keywords: bool) -> Output:
    child = submit_tool(running, tool, text, keywords)
    await running.journal.step()
    return child.output()


def _request_text(running: RunningJob) -> str:
    value = _input(running)
    only_input = running.call.keywords and list(value) == ["input"]
    return as_text(value["input"] if only_input else value)


async def _perform_function(running: RunningJob, tool: FunctionTool[..., Any]) -> Output:
    parameters = parameters_of(tool)
    validated = parameters.validate(_input(running), bool(running.call.keywords) or running.has_restarted)
    if review := details_of(tool).review:
        validated = await _review_arguments(running, review, parameters, validated)
    await take_permit(running, tool, lambda: arguments_in(validated))
    arguments = parameters.arguments(validated)
    if isinstance(tool, Doer):
        value = await call_doer(running, tool, arguments)
    elif inspect.iscoroutinefunction(function_of(tool)):
        value = resolve(_call_async(tool, arguments))
    else:
        value = _call_blocking(tool, arguments)
    return stored_output(value, f"the result of {parameters.owner}", parameters.returns)


async def _review_arguments(
    running: RunningJob, review: Review, parameters: Parameters, validated: BaseModel
) -> BaseModel:
    """The arguments as they were approved or edited. An edit that is no JSON object is the tool's whole input."""
    shown = validated.model_dump_json(by_alias=True)
    approved: Any = await reviews.ask(running, review, shown, running.call.fingerprint, schema_of(type(validated)))
    with suppress(ValueError):
        decoded = json.loads(approved)
        if isinstance(decoded, dict):
            approved = decoded
    with redo_if_refused(0):
        return parameters.validate(approved, isinstance(approved, dict))


def _call_blocking(tool: FunctionTool[..., Any], arguments: dict[str, Any]) -> Any:
    parameters = parameters_of(tool)
    with ExitStack() as stack:
        for name, needed in parameters.resources.items():
            manager = needed.factory()
            if not hasattr(manager, "__enter__"):
                raise DefinitionError(
                    f"the resource {name!r} of {parameters.owner} is {manager!r}. Give a factory of context "
                    "managers; an async one needs an `async def` tool."
                )
            arguments[name] = stack.enter_context(manager)
        return call(function_of(tool), **arguments)


async def _call_async(tool: FunctionTool[..., Any], arguments: dict[str, Any]) -> Any:
    async with AsyncExitStack() as stack:
        for name, needed in parameters_of(tool).resources.items():
            manager = needed.factory()
            if hasattr(manager, "__aenter__"):
                arguments[name] = await stack.enter_async_context(manager)
            else:
                arguments[name] = stack.enter_context(manager)
        return await function_of(tool)(**arguments)


async def _perform_pipeline(running: RunningJob, pipeline: ToolPipeline) -> Output:
    stages = stages_of(pipeline)
    text, keywords = dump(_input(running), "its input"), bool(running.call.keywords)
    for stage, following in pairwise(stages):
        child = submit_tool(running, stage.tool, text, keywords)
        await running.journal.step()
        try:
            output = child.output()
        except ToolError as error:
            if not forwards_errors(pipeline):
                raise
            output = Output(str(error))
        else:
            output = _adapt(pipeline, stage, output)
        text, keywords = input_from_output(following.tool, output), False
    return await _run_child(running, stages[-1].tool, text, keywords)


def _adapt(pipeline: ToolPipeline, stage: Stage, output: Output) -> Output:
    """Pass a tool's output through its adapters. Only the first is given a value of the tool's own type."""
    for place, adapter in enumerate(stage.adapters):
        typed = value_of(output, details_of(stage.tool).interface.returns if place == 0 else None)
        result = ToolResult(output.text, None if typed is output.raw else typed)
        output = stored_output(adapter.function(result), f"an adapter's result in {pipeline.name!r}")
    return output
