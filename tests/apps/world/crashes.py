"""A doer and an agent that stop at the point that their input names, until the workers have been killed."""

from celery_ensemble import DoerContext, Ensemble, Task, create_app, doer, job_info, quick_question, tool
from celery_ensemble.testing import ScriptedModel, ToolCall

from .probes import hold, note, notes


def pause(point):
    run_id = job_info().run_id
    if run_id.endswith(f":{point}") and not notes("killed"):
        note("paused", run_id)
        hold("killed")


def reach(point):
    note(job_info().run_id, [point, job_info().idempotency_key])
    pause(point)


@tool
def act(point: str) -> str:
    reach(point)
    return point


def _reply(prompt):
    turn = sum(each["role"] == "assistant" for each in prompt.messages)
    reach(f"model-{turn}")
    if not prompt.tools or turn == 2:
        return "done"
    return [[ToolCall("act", point="left"), ToolCall("act", point="right")], ToolCall("act", point="last")][turn]


@doer
async def errand(ctx: DoerContext) -> str:
    pause("body-0")
    await ctx.submit(act, "first")
    pause("body-1")
    await ctx.gather(ctx.submit(act, point) for point in ("left", "right"))
    pause("body-2")
    await ctx.sleep(0.01)
    pause("body-3")
    answer = await ctx.submit(quick_question, "Well?")
    pause("body-4")
    return answer


def _pausing(event):
    """Listeners run just before a step's commit."""
    if event.name == "agent" and event.type in ("task_waiting", "task_completed"):
        pause(f"commit-{sum(point.startswith('model') for point, _ in notes(event.run_id)) - 1}")


field = Ensemble(
    "field",
    shares={"doer": errand, "agent": Task("Run the errand", tools=[act])},
    model=ScriptedModel(_reply),
    listeners=[_pausing],
)
app = create_app(field, lease=3)
