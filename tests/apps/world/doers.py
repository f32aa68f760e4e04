import asyncio
from contextlib import asynccontextmanager, contextmanager

from pydantic import BaseModel

from celery_ensemble import (
    Client,
    DoerContext,
    Ensemble,
    Grade,
    NotFound,
    RetryLater,
    Task,
    ToolError,
    doer,
    job_info,
    quick_question,
    resource,
    tool,
)
from celery_ensemble.testing import ScriptedModel

from .probes import hold, model, note, notes, work


class Order(BaseModel):
    number: str
    state: str


class Question(BaseModel):
    customer: str
    question: str


class Report(BaseModel):
    orders: list[Order]
    answer: str


@contextmanager
def connect():
    note("connections", "open")
    try:
        yield "shipped"
    finally:
        note("connections", "close")


@asynccontextmanager
async def connect_async():
    with connect() as connection:
        yield connection


@tool(read_only=True)
def orders_of(customer: str) -> list[str]:
    return [f"{customer}-1", f"{customer}-2"]


@tool(read_only=True)
def order_status(number: str, db: str = resource(connect)) -> Order:
    """Look up one order."""
    note(number)
    hold(number[:-1] + "1")
    hold(number[:-1] + "2")
    return Order(number=number, state=db)


@doer(read_only=True)
async def report(ctx: DoerContext, ask: Question) -> Report:
    numbers = await ctx.submit(orders_of, ask.customer)
    orders = await ctx.gather(ctx.submit(order_status, number) for number in numbers)
    answer = await ctx.submit(quick_question, ask.question, context=str(orders), grade=Grade.SMALL)
    return Report(orders=orders, answer=answer)


@tool
def step(name: str) -> str:
    note("keys", job_info().idempotency_key)
    return work(name)


_double = Task("Double {n}", handler=lambda ctx: ctx.inputs["n"] * 2, output_type=int)
_greet = Task("Greet {input}", handler=lambda ctx: Order(number=ctx.description, state="new"), output_type=Order)
greeter = Ensemble("greeter", [_greet])


@doer
async def inner(ctx: DoerContext, name: str) -> str:
    return await ctx.submit(step, name)


@doer
async def mixed(ctx: DoerContext) -> list:
    task, run, nested = ctx.submit(_double, n=4), ctx.submit(greeter, "Ana"), ctx.submit(inner, "deep")
    values = [await task, (await run)[_greet].parsed.number, await nested]
    ctx.submit(step, "never awaited")
    return values


class OutOfStock(NotFound):
    def __init__(self, item, left):
        self.item, self.left = item, left

    def __str__(self):
        return f"{self.left} of {self.item}"


@tool
def fail(how: str) -> str:
    foreign = type("NotFound", (Exception,), {})
    raise {
        "typed": NotFound("no order 7"),
        "own": OutOfStock("eel", 0),
        "other": ValueError("bad digit"),
        "namesake": foreign("not ours"),
    }[how]


@doer
async def catching(ctx: DoerContext) -> list:
    handles = [ctx.submit(step, "fine"), *(ctx.submit(fail, how) for how in ("typed", "own", "other", "namesake"))]
    fine, *errors = await ctx.gather(handles, return_exceptions=True)
    return [fine, isinstance(errors[1], OutOfStock), *(f"{type(each).__name__}: {each}" for each in errors)]


@doer(retries=2)
async def passing(ctx: DoerContext, hows: list[str]) -> list[str]:
    return await ctx.gather(ctx.submit(fail, how) for how in hows)


@doer
async def three_steps(ctx: DoerContext) -> str:
    await ctx.submit(step, "one")
    await ctx.gather(ctx.submit(step, name) for name in ("left", "right"))
    return await ctx.submit(step, "three")


@doer
async def twice(ctx: DoerContext) -> None:
    await ctx.submit(step, "same")
    await ctx.submit(step, "same")


@doer
async def tidy(ctx: DoerContext) -> None:
    try:
        await ctx.submit(step, "book")
        await ctx.submit(step, "charge")
    finally:
        await ctx.submit(step, "release")


@doer(retries=1)
async def shaky(ctx: DoerContext) -> str:
    await ctx.submit(step, "once")
    if job_info().attempt == 1:
        raise OSError("its own fault")
    return "steady"


@tool
def busy() -> str:
    if note("tries") < 3:
        raise RetryLater(after=0.01)
    return "free"


@doer
async def patient(ctx: DoerContext) -> str:
    return await ctx.submit(step, "before") + " " + await ctx.submit(busy)


@tool
def count() -> int:
    return note("counted")


@doer
async def polling(ctx: DoerContext) -> int:
    await ctx.submit(step, ctx.now().isoformat())
    if (seen := await ctx.submit(count)) < 3:
        raise RetryLater(after=0.01)
    await ctx.submit(step, "last")
    return seen


@tool
async def read_async(db: str = resource(connect_async)) -> str:
    raise ToolError(f"it was {db}")


@tool
def read_sync(db: str = resource(connect_async)) -> str:
    return db


@tool
def read(db: str = resource(connect)) -> str:
    return db


@doer(timeout=30)
async def napping(ctx: DoerContext, seconds: float) -> dict:
    before, ids = ctx.now(), [str(ctx.uuid()), str(ctx.uuid())]
    note("replays", [before.isoformat(), ids])
    await ctx.submit(read)
    await ctx.sleep(seconds)
    return {"slept": (ctx.now() - before).total_seconds(), "ids": ids}


@doer(read_only=True)
async def relay(ctx: DoerContext) -> str:
    return await ctx.submit(step, "write")


@doer(read_only=True)
async def looking(ctx: DoerContext) -> str:
    return await ctx.submit(relay)


_writing = Task("Write", handler=step)


@doer(read_only=True)
async def looking_by_task(ctx: DoerContext) -> str:
    return await ctx.submit(_writing)


@doer
async def misusing(ctx: DoerContext, how: str) -> None:
    match how:
        case "asyncio.sleep":
            await asyncio.sleep(1)
        case "asyncio.sleep(0)":
            await asyncio.sleep(0)
        case "asyncio.gather":
            await asyncio.gather(ctx.submit(step, "a"), ctx.submit(step, "b"))
        case "inner tool":
            await ctx.submit(tool(lambda: 1, name="made-here"))
        case "run":
            step.run("a")
        case "review":
            await ctx.review("Go on?", "text")
        case "function":
            await ctx.submit(work, "a")
        case "handles":
            await ctx.gather(ctx.submit(step, "a"), ctx.submit(step, "b"))
        case "arguments":
            await ctx.submit(step, "a", "b")
        case "type":
            await ctx.submit(step, ["a"])
        case "not json":
            await ctx.submit(step, object())


@tool
def blocking(url: str) -> str:
    with Client(url) as client:
        return client.job("any").result(timeout=5).raw


@doer
async def changing(ctx: DoerContext) -> str:
    await ctx.submit(step, "new" if notes("deployed") and not notes("restored") else "old")
    await ctx.submit(gate)
    return await ctx.submit(step, "last")


@tool
def gate() -> None:
    if not notes("restored"):
        note("deployed")


@doer
async def endless(ctx: DoerContext) -> None:
    await ctx.submit(endless)


@tool
def increase(number: int) -> int:
    return number + 1


@doer
async def counting(ctx: DoerContext, steps: int) -> int:
    note("bodies")
    number = 0
    for _ in range(steps):
        number = await ctx.submit(increase, number)
    return number


@doer
async def spreading(ctx: DoerContext, children: int) -> list[int]:
    handles = [ctx.submit(increase, number) for number in range(children)]
    return [await handle for handle in handles]


@doer
async def asking(ctx: DoerContext) -> list[str]:
    return await ctx.gather(ctx.submit(quick_question, "Who?", grade=grade) for grade in Grade)


_graded = {
    Grade.SMALL: ScriptedModel(lambda prompt: "small", name="small"),
    Grade.LARGE: ScriptedModel(lambda prompt: "large", name="large"),
}
_shared = [report, mixed, catching, passing, three_steps, twice, tidy, shaky, patient, polling, read_async, read_sync]
_shared += [napping, looking, looking_by_task, misusing, blocking, changing, endless, counting, spreading]
office = Ensemble(
    "office", model=model, shares={**{each.name: each for each in _shared}, "asking": asking.with_model(_graded)}
)
clerk = Ensemble("clerk", [Task("Do three steps", handler=three_steps)])
