"""Makes tools and tasks into children of a job."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...queues.commits import NewJob
from ...queues.durations import millis
from ...queues.errors import DefinitionError
from ...queues.outputs import Output
from ...queues.payloads import dump, fingerprint
from ...queues.records import Call, Kind
from ..definitions import runtime_seam
from ..definitions.interface import TEXT_SCHEMA, default_description
from ..definitions.network_task import NetworkTask, target_of
from ..definitions.pipeline import ToolPipeline, stages_of
from ..definitions.task import Task
from ..definitions.tool import Tool, details_of, original_of
from ..delegation.same_fleet import delegate
from ..delegation.shares import published_share
from ..errors import MCPUnavailable, ToolError
from ..models.agent import Offer, name_offers
from ..models.prompts import ToolSpec
from ..running.catalog import Catalog
from ..running.job import RunningJob
from ..running.journal import Child
from ..running.rewinding import with_least_retries
from ..stored_outputs import value_of
from .admission import state_need_of_child


def submit_tool(
    running: RunningJob, tool: Tool[..., Any], text: str, keywords: bool, timeout: float | None = None
) -> Child:
    """Add a call of a tool to the job's next step. `text` is its input as JSON, which may hold `keywords`."""
    catalog, ensemble = running.catalog, running.ensemble
    kind = catalog.job_kind(tool)
    if isinstance(tool, NetworkTask) and kind is Kind.SHARE:
        child = delegate(running, target_of(tool).ensemble, target_of(tool).share, text)
    else:
        ref = catalog.ref(ensemble, "tool", original_of(tool))
        call = Call(kind, tool.name, fingerprint(tool.name, text), ref=ref, task=f"{ensemble.name}.{tool.name}")
        child = running.journal.submit(
            NewJob(call, input=text), **catalog.model_scope(ensemble, details_of(tool).models)
        )
    call = child.asked.call
    call.keywords, call.timeout = keywords, timeout
    if isinstance(tool, NetworkTask):
        call.lifetime, call.priority = millis(target_of(tool).deadline), target_of(tool).priority
    state_need_of_child(running, tool, call, text)
    return child


def submit_task(running: RunningJob, task: Task[Any], text: str) -> Child:
    """Add a task that is in no plan to the job's next step."""
    call = Call(
        Kind.SUBTASK,
        task.name,
        fingerprint(task.name, text),
        ref=running.catalog.ref(running.ensemble, "task", task),
        task=f"{running.ensemble.name}.{task.name}",
        queue=running.catalog.queue_for(task),
    )
    state_need_of_child(running, task, call, text)
    return running.journal.submit(NewJob(call, input=text))


def submit_canvas(running: RunningJob, canvas: Any, args: tuple[Any, ...], timeout: float | None = None) -> Child:
    """Add a Celery canvas to the job's next step, as if it were sent with `args`."""
    call, text = runtime_seam.supplied.call_of_canvas(canvas, args)
    if not running.broker.store.durable:
        raise DefinitionError(
            f"the canvas {call.name!r} needs attached Celery workers, and this job runs in memory. "
            "Submit the job to a fleet, or in a test give `replace` a stand-in for what submits the canvas."
        )
    if running.scope.get("read_only"):
        raise ToolError(f"the canvas {call.name!r} runs beneath a read-only doer. Take that mark off the doer.")
    call.lifetime = None if timeout is None else millis(timeout)
    return running.journal.submit(NewJob(call, input=text))


def input_from_output(tool: Tool[..., Any], output: Output) -> str:
    """An earlier stored output as a tool's whole input."""
    value = output.raw if details_of(tool).interface.takes_text else value_of(output)
    return dump(value, f"the input of tool {tool.name!r}")


def offer_tools(running: RunningJob, tools: Sequence[Tool[..., Any]]) -> dict[str, Offer]:
    """Tools as a model may call them. Those of one name are told apart by their ensembles."""
    counts = Counter(each.name for each in tools)

    def offer(tool: Tool[..., Any]) -> tuple[str, Offer]:
        name = tool.name if counts[tool.name] == 1 else f"{getattr(tool, 'ensemble', 'local')}-{tool.name}"
        return name, Offer(
            spec=lambda: _spec(running.catalog, tool),
            submit=lambda text: submit_tool(running, tool, text, keywords=True),
        )

    return name_offers([offer(each) for each in tools])


def _spec(catalog: Catalog, tool: Tool[..., Any]) -> ToolSpec:
    """Only its own workers know the schema of another ensemble's share, so it is looked up for each model call."""
    if isinstance(tool, NetworkTask):
        share = published_share(catalog, target_of(tool))
        description = tool.description or share.get("description") or default_description(tool.ensemble, tool.name)
        return ToolSpec(tool.name, description, share.get("schema", TEXT_SCHEMA))
    if isinstance(tool, ToolPipeline):
        return ToolSpec(tool.name, tool.description, _spec(catalog, stages_of(tool)[0].tool).parameters)
    interface = catalog.interface_of(tool)
    try:
        return ToolSpec(tool.name, tool.description or interface.description, interface.schema)
    except MCPUnavailable as outage:
        with_least_retries(outage, tool.retries)  # It is the tool that failed, though in its caller's job.
        raise
