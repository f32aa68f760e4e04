"""Two ensembles whose steps tell Redis what they do, and wait there to be let go."""

import os
import time
from functools import cache

import redis

from celery_ensemble import AgingPolicy, Ensemble, NetworkTask, Priority, Task, create_app, doer, job_info, tool


@cache
def board():
    return redis.Redis.from_url(os.environ["CELERY_BROKER_URL"])


@tool
def cook(seconds: float) -> None:
    """Note the start, and take some time."""
    board().rpush("started", job_info().run_id)
    time.sleep(seconds)


@tool
def hold() -> None:
    """Keep a slot until let go, or cancelled."""
    board().rpush("holding", job_info().attempt)
    while not board().exists("let go") and not job_info().cancelled:
        time.sleep(0.01)
    if job_info().cancelled:
        board().rpush("saw the cancellation", job_info().run_id)


@doer
async def hold_three(ctx, _: str) -> None:
    """Three children that keep their slots."""
    await ctx.gather(ctx.submit(hold) for _ in range(3))


steps = [Task(f"Course {number}", handler=lambda ctx: "served") for number in range(3)]
diner = Ensemble("diner", steps, shares={"cook": cook, "hold": hold, "hold-three": hold_three})
counter = Ensemble("counter", [Task("Order", handler=NetworkTask("diner", "hold-three"))])

app = create_app(diner, counter, aging=AgingPolicy.every(float(os.environ.get("AGING", 1800)), ceiling=Priority.HIGH))
