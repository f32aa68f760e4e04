"""The code that goes with the data in tests/stored. It stands for a user's program, so it never changes."""

from celery_ensemble import Ensemble, NetworkTask, Review, Task, create_app, doer, job_info, tool
from celery_ensemble.testing import ScriptedModel, ToolCall


@tool
def double(number: int) -> int:
    return number * 2


@tool(review=Review("Refund this?"))
def refund(amount: int) -> str:
    return f"refunded {amount}"


@doer
async def report(ctx, numbers: list[int]) -> str:
    doubled = await ctx.gather(ctx.submit(double, number) for number in numbers)
    await ctx.sleep(0.01)
    meal = await ctx.submit(NetworkTask("kitchen", "cook", deadline=3e9), "soup")
    return f"{sum(doubled)} {meal}"


def fail_at_first(ctx):
    if job_info().attempt == 1:
        raise ValueError("not yet")
    return f"{ctx.context_outputs[0].raw} mended"


def agent(prompt):
    last = prompt.messages[-1]
    return f"Done: {last['content']}" if last["role"] == "tool" else ToolCall("refund", amount=40)


left = Task("Left {x}", name="left", handler=lambda ctx: {"x": ctx.inputs["x"], "none": []})
right = Task("Right", name="right", handler=lambda ctx: "right", queue="far")
both = Task("Both", name="both", context=[left, right], handler=lambda ctx: f"{ctx[left].parsed['x']} {ctx[right].raw}")
first = Task("First", name="first", handler=lambda ctx: f"attempt {ctx.attempt}")

app = create_app(
    Ensemble("graph", [left, right, both]),
    Ensemble("flaky", [first, Task("Second", name="second", context=[first], handler=fail_at_first)]),
    Ensemble("desk", shares={"report": report, "double": double}),
    Ensemble("support", [Task("Help", name="help", tools=[refund])], model=ScriptedModel(agent)),
    Ensemble("kitchen", shares={"cook": Task("Cook {input}", handler=lambda ctx: f"hot {ctx.inputs['input']}")}),
)


@app.task(name="add")
def add(x, y):
    return x + y


@app.task(name="total")
def total(numbers):
    return sum(numbers)
