"""What a run's own job does: launch the plan, then sum up. Under HIERARCHICAL, a model chooses instead."""

import json
from typing import Any

from ..queues.payloads import fingerprint
from ..queues.records import StoredError
from . import templates
from .agent import Offer, converse, name_offers
from .ensemble import Ensemble
from .errors import NotFound, ToolError
from .flow import Child, Flow, Launch, Origin, Park, describe, mark
from .model_calls import ModelCall, choose
from .prompts import ToolSpec
from .results import bare
from .tasks import Task, Workflow

_MANAGER = (
    "You manage a team. Each tool gives one task to a colleague. Run the tasks that are needed, each after "
    "those whose results it uses, then write the final answer from their results."
)
_NOTES = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "Instructions, if any"}},
}


async def perform(flow: Flow, ensemble: Ensemble) -> dict[str, Any]:
    plan = ensemble._plan
    if flow.count == 0:
        if not plan.tasks:
            raise NotFound(f"ensemble {ensemble.name!r} has only shares. Ask for one: {', '.join(ensemble.shares)}.")
        if plan.fields:
            templates.require(plan.fields, templates.as_inputs(flow.input()), f"ensemble {ensemble.name!r}")
    if ensemble.workflow == Workflow.HIERARCHICAL:
        return await _manage(flow, ensemble)
    if flow.count == 0:
        launch = _relaunch(flow, ensemble) if "high" in flow.job else plan.launch(flow.host.routed)
        last = launch.jobs[-1]["number"]
        flow.memo["last"] = last
        await Park(describe(launch.jobs), launch, [last, last], halts=ensemble.on_error == "fail_fast" or None)
    flow.position = flow.count
    (entry,) = flow.entries([flow.job.get("failed") or f"{flow.job['id']}~{flow.memo['last']}"])
    job = entry["job"]
    if job["state"] != "COMPLETED":
        error: StoredError = {**job["error"], "task": job["name"], "transient": False}
        raise mark(ToolError(error["message"]), Origin(0, error))
    return bare(json.loads(entry["output"]))


def _relaunch(flow: Flow, ensemble: Ensemble) -> Launch:
    """A retry may come after a deploy. Each task keeps its place by name, and so its finished output."""
    high, plan = flow.job["high"], ensemble._plan
    entries = flow.broker.read(f"{flow.job['id']}~{number}" for number in range(1, high + 1))
    places = {entry["job"]["name"]: number for number, entry in enumerate(entries, 1) if entry}
    numbers = []
    for name in plan.by_name:
        high += name not in places
        numbers.append(places.get(name, high))
    return plan.launch(flow.host.routed, numbers)


async def _manage(flow: Flow, ensemble: Ensemble) -> dict[str, Any]:
    plan, value = ensemble._plan, flow.input()
    inputs = templates.as_inputs(value)
    latest: dict[Task[Any], Child] = {}

    def offer(task: Task[Any], name: str) -> tuple[str, Offer]:
        def submit(text: str) -> Child:
            earlier = [latest[each].job if each in latest else None for each in task.context]
            needs = [int(job["id"].rpartition("~")[2]) for job in earlier if job and job.get("state") == "COMPLETED"]
            if len(needs) < len(earlier):
                raise ToolError(f"first complete {', '.join(plan.names[each] for each in task.context)}.")
            job = plan.job(task, needs, flow.host.routed)
            latest[task] = flow.submit({**job, "key": fingerprint(name, text), "input": text, "keywords": True})
            return latest[task]

        about = templates.fill(task.description, inputs)
        if task.agent:
            about += f" (done by: {task.agent.role})"
        if task.context:
            about += f" (needs: {', '.join(plan.names[each] for each in task.context)})"
        return name, Offer(lambda: ToolSpec(name, about, _NOTES), submit)

    offers = name_offers([offer(task, name) for task, name in plan.names.items()])
    work = "\n".join(f"- {name}: {each.spec().description}" for name, each in offers.items())
    request = f"The request:\n{templates.as_text(value)}\n\n" if inputs else ""
    messages = [
        {"role": "system", "content": _MANAGER},
        {"role": "user", "content": f"{request}The tasks:\n{work}"},
    ]
    text, _, _ = await converse(ModelCall(flow, choose(flow, None)), messages, offers, None, len(offers) + 25)
    return {"raw": text}
