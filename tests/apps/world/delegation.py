from celery_ensemble import (
    DoerContext,
    Ensemble,
    NetworkTask,
    NetworkTool,
    NotFound,
    Priority,
    Task,
    doer,
    tool,
)

from .probes import model, note


@tool(read_only=True)
def inventory(item: str, portions: int = 1) -> dict[str, int]:
    """Check that an ingredient is there."""
    if item == "unicorn":
        raise NotFound("we have no unicorn")
    return {item: 3}


@doer
async def simmer(ctx: DoerContext, dish: str) -> str:
    note("simmering")
    await ctx.sleep(3600)
    return dish


kitchen = Ensemble(
    "kitchen",
    model=model,
    shares={
        "prepare-meal": Task("Prepare this meal: {input}"),
        "suggest": Task("Suggest a wine"),
        "check-inventory": inventory,
        "simmer": simmer,
    },
)
_tools = [NetworkTask("kitchen", "prepare-meal"), NetworkTool("kitchen", "check-inventory")]
room_service = Ensemble("room-service", [Task("Handle the request: {input}", name="handle", tools=_tools)], model=model)


@doer
async def order(ctx: DoerContext, share: str, text: str, deadline: float = 600):
    return await ctx.submit(NetworkTask("kitchen", share, deadline=deadline, priority=Priority.HIGH), text)


waiter = Ensemble(
    "waiter",
    model=model,
    shares={
        "order": order,
        "check": Task("{input}", handler=NetworkTool("kitchen", "check-inventory")),
        "stubbed": Task("Stubbed {input}", tools=[NetworkTask.stub("bar", "pour", "Poured.")]),
    },
)


def _player(name, other):
    @doer(name=name)
    async def play(ctx: DoerContext, left: int) -> str:
        return name if left == 0 else f"{name} {await ctx.submit(NetworkTask(other, 'hit'), left - 1)}"

    return Ensemble(name, shares={"hit": play})


ping, pong = _player("ping", "pong"), _player("pong", "ping")
