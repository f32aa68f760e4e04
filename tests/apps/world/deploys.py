"""Two releases of one service. RELEASE chooses which a worker runs."""

import os

from celery_ensemble import DoerContext, Ensemble, Review, Task, create_app, doer, tool

from .probes import work

SECOND = os.environ.get("RELEASE") == "2"

_fetch = Task("Fetch it, reworded" if SECOND else "Fetch it", name="fetch", handler=lambda ctx: work("fetch"))
_clean = Task("Clean it", name="clean", context=[_fetch], handler=lambda ctx: work("clean"))
if SECOND:
    _store = Task("Store it", name="store", context=[_fetch, _clean], handler=lambda ctx: ctx[_fetch].raw + " stored")
    nightly = Ensemble("nightly", [_clean, _fetch, _store])
else:
    nightly = Ensemble("nightly", [_fetch, Task("Store it", name="store", context=[_fetch], handler=lambda ctx: 1 / 0)])


@tool
def step(name: str) -> str:
    return work(name)


@doer
async def changed(ctx: DoerContext) -> str:
    await ctx.submit(step, "new" if SECOND else "old")
    return await ctx.review(Review("Go on?"), "changed")


@doer
async def mended(ctx: DoerContext) -> str:
    await ctx.submit(step, "charge")
    return await ctx.submit(step, "ship" if SECOND else ["not text"])


@doer
async def steady(ctx: DoerContext) -> str:
    return await ctx.review(Review("Go on?"), "steady")


app = create_app(nightly, Ensemble("shop", shares={each.name: each for each in (changed, mended, steady)}))
