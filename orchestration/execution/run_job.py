"""What a run's own job does: launch the plan, then sum up. Under HIERARCHICAL, a model chooses instead."""

from dataclasses import replace
from typing import Any

from ...queues.ids import child_id, child_ids, child_number
from ...queues.outputs import Output
from ...queues.payloads import fingerprint
from ...queues.records import JobState
from .. import templates, tracing
from ..definitions.ensemble import Ensemble, plan_of
from ..definitions.task import Task, Workflow
from ..errors import NotFound, ToolError
from ..launches import Launch
from ..models.agent import MAX_ITERATIONS, Offer, converse, name_offers
from ..models.model_calls import ModelCall, choose_model
from ..models.prompts import ToolSpec
from ..running.job import RunningJob
from ..running.journal import Child
from ..running.parking import AwaitLaunch, Park
from ..running.rewinding import RetryPoint, with_retry_point
from ..stored_errors import error_of
from .admission import take_permit

_MOST_TASKS_OF_A_KNOWN_LAUNCH = 20  # The broker repeats it within a claim. With more, one delivery is a small share.
_MANAGER = (
    "You manage a team. Each tool gives one task to a colleague. Run the tasks that are needed, each after "
    "those whose results it uses, then write the final answer from their results."
)
_INSTRUCTIONS_SCHEMA = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "Instructions, if any"}},
}


async def perform_run(running: RunningJob, ensemble: Ensemble) -> Output:
    """Do a run's own job, and return its stored output."""
    plan = plan_of(ensemble)
    if running.journal.length == 0:
        if not plan.tasks:
            raise NotFound(f"ensemble {ensemble.name!r} has only shares. Ask for one: {', '.join(ensemble.shares)}.")
        if plan.fields:
            templates.require(plan.fields, templates.as_inputs(running.input()), f"ensemble {ensemble.name!r}")
    await take_permit(running, ensemble, lambda: templates.as_inputs(running.input()))
    if ensemble.workflow == Workflow.HIERARCHICAL:
        return await _manage(running, ensemble)
    if running.journal.length == 0:
        launch = _relaunch(running, ensemble) if running.job.child_count else plan.launch(running.catalog.own_queues)
        last = launch.jobs[-1].number
        running.attempt_state["last"] = last
        awaited = AwaitLaunch(launch, launch.describe(), [last, last], fail_fast=ensemble.on_error == "fail_fast")
        # If all goes well, the rest only copies an output. The broker can do that, unless someone would miss it.
        if not (running.claim.is_watched or ensemble.listeners or tracing.enabled()):
            awaited.ends_with = last
            if not (running.job.child_count or ensemble.limits) and len(launch.jobs) <= _MOST_TASKS_OF_A_KNOWN_LAUNCH:
                awaited.repeatable_for_inputs = list(dict.fromkeys(plan.fields))
        await Park(awaited)
    running.journal.skip_to_end()
    decisive = running.job.journal.first_failure or child_id(running.job.id, running.attempt_state["last"])
    (entry,) = running.journal.entries([decisive])
    if entry.job.state is not JobState.COMPLETED:
        error = replace(error_of(entry.job), task=entry.job.call.name, transient=False)
        raise with_retry_point(ToolError(error.message), RetryPoint(0, error))
    return Output.from_json(entry.output).bare()


def _relaunch(running: RunningJob, ensemble: Ensemble) -> Launch:
    """A retry may come after a deploy. Each task keeps its place by name, and so its finished output."""
    last_number, plan = running.job.child_count, plan_of(ensemble)
    entries = running.broker.read(child_ids(running.job.id, range(1, last_number + 1)))
    places = {entry.job.call.name: number for number, entry in enumerate(entries, 1) if entry}
    numbers = []
    for name in plan.by_name:
        if name not in places:
            last_number += 1
        numbers.append(places.get(name, last_number))
    return plan.launch(running.catalog.own_queues, numbers)


async def _manage(running: RunningJob, ensemble: Ensemble) -> Output:
    """Let a model run the tasks as its tools, and write the run's output."""
    plan, value = plan_of(ensemble), running.input()
    inputs = templates.as_inputs(value)
    latest: dict[Task[Any], Child] = {}

    def offer(task: Task[Any], name: str) -> tuple[str, Offer]:
        def submit(text: str) -> Child:
            earlier = [latest[each].entry if each in latest else None for each in task.context]
            needs = [child_number(each.job.id) for each in earlier if each and each.job.state is JobState.COMPLETED]
            if len(needs) < len(earlier):
                raise ToolError(f"first complete {', '.join(plan.names[each] for each in task.context)}.")
            job = plan.job(task, needs, running.catalog.own_queues)
            job.call.fingerprint, job.call.keywords, job.input = fingerprint(name, text), True, text
            latest[task] = running.journal.submit(job)
            return latest[task]

        about = templates.fill(task.description, inputs)
        if task.agent:
            about += f" (done by: {task.agent.role})"
        if task.context:
            about += f" (needs: {', '.join(plan.names[each] for each in task.context)})"
        return name, Offer(lambda: ToolSpec(name, about, _INSTRUCTIONS_SCHEMA), submit)

    offers = name_offers([offer(task, name) for task, name in plan.names.items()])
    work = "\n".join(f"- {name}: {each.spec().description}" for name, each in offers.items())
    request = f"The request:\n{templates.as_text(value)}\n\n" if inputs else ""
    messages = [
        {"role": "system", "content": _MANAGER},
        {"role": "user", "content": f"{request}The tasks:\n{work}"},
    ]
    manager = ModelCall(running, choose_model(running, None))
    answer = await converse(manager, messages, offers, max_iterations=len(offers) + MAX_ITERATIONS)
    return Output(answer.text)
