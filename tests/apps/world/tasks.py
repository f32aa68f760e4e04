import asyncio
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel

from celery_ensemble import (
    Adapter,
    Ensemble,
    GuardrailResult,
    Phase,
    Task,
    ToolError,
    ToolPipeline,
    ToolResult,
    Workflow,
    job_info,
    tool,
)

from .probes import hold, note, work


class Quote(BaseModel):
    symbol: str
    price: float


@dataclass
class Spread:
    low: float
    high: float


def _meet(me, other, price):
    """Neither finishes unless both run at once."""

    def handler(ctx):
        note(me)
        hold(other)
        return Quote(symbol=ctx.inputs["symbol"], price=price)

    return handler


async def compare(ctx):
    await asyncio.sleep(0)
    note("context", [each.name for each in ctx.context_outputs])
    note("info", [ctx.expected_output, ctx.run_id, ctx.attempt, ctx.cancelled, job_info().run_id])
    return ToolResult.success("two apart", Spread(ctx[from_a].parsed.price, ctx["b"].parsed.price))


from_a = Task("Fetch {symbol} from A", name="a", handler=_meet("a", "b", 10), output_type=Quote)
from_b = Task("Fetch {symbol} from B", name="b", handler=_meet("b", "a", 12), output_type=Quote)
spread = Task("Compare", context=[from_b, from_a], handler=compare, output_type=Spread, expected_output="A spread")
prices = Ensemble("prices", [from_a, from_b, spread])


def describe(ctx):
    return ctx.description


wording = Ensemble(
    "wording",
    [Task('Say {word} {{word}} {"json": {count}} { word }', handler=describe), Task("{other}", handler=describe)],
)

_nested: list = []
for _ in range(150):
    _nested = [_nested]
VALUES = {
    "text": "é \x00 \U0001f600",
    "empty": "",
    "none": None,
    "json": {"list": [], "big": 2**70, "tenth": 0.1},
    "model": Quote(symbol="X", price=1),
    "result": ToolResult.success("words", {"n": 0}),
    "object": object(),
    "bytes": b"x",
    "nan": float("nan"),
    "surrogate": "\ud800",
    "nested": _nested,
}


def give(ctx):
    return "x" * (16 * 2**20 + 1) if ctx.inputs["input"] == "huge" else VALUES[ctx.inputs["input"]]


def echo(ctx):
    return ctx.inputs["input"]


@tool
def shout(text: str) -> str:
    return text.upper()


@tool
def quote_of(symbol: str) -> Quote:
    return Quote(symbol=symbol, price=100)


@tool
def halve(quote: Quote) -> Quote:
    return Quote(symbol=quote.symbol, price=quote.price / 2)


@tool
def label(symbol: str, price: float) -> str:
    return f"{symbol} at {price:g}"


_shouted = Task("{input}", handler=shout)
_quoted = Task("Quote it", context=[_shouted], handler=quote_of)
halved = Task("Halve it", context=[_shouted, _quoted], handler=halve, output_type=Quote)
tooled = Ensemble("tooled", [_shouted, _quoted, halved, Task("Label it", context=[halved], handler=label)])


@tool
def parse_price(text: str) -> float:
    if not text.startswith("$"):
        raise ToolError(f"no price in {text}")
    return float(text[1:])


@tool
def multiply(expression: str) -> str:
    work("multiply")
    left, _, right = expression.partition(" * ")
    return f"{float(left) * float(right):g}"


_ninety = Adapter(lambda result: f"{result.raw} * 0.9")
discount = ToolPipeline("discount", [parse_price, _ninety, multiply, Adapter(lambda result: "ignored")])
forwarding = ToolPipeline("forwarding", [parse_price, _ninety, shout], on_error="forward")


def _refusing(name, word, text_of):
    def guardrail(subject):
        note("calls", name)
        return GuardrailResult.failure(f"it says {word}") if word in text_of(subject) else GuardrailResult.success()

    return guardrail


guarded = Task(
    "Handle {input}",
    handler=lambda ctx: work("handler") and ctx.description,
    input_guardrails=[
        _refusing("in 1", "password", lambda ctx: ctx.description),
        _refusing("in 2", "token", lambda ctx: ctx.description),
    ],
    output_guardrails=[_refusing("out", "@", lambda output: output.raw)],
    retries=2,
)
desk = Ensemble(
    "desk",
    shares={
        "give": Task("Give", handler=give),
        "as-quote": Task("Read a quote", handler=echo, output_type=Quote),
        "as-maybe": Task("Read a quote, if any", handler=echo, output_type=Quote | None),
        "by-day": Task("Count by day", handler=lambda ctx: {date(2030, 1, 2): 3}, output_type=dict[date, int]),
        "typed-nan": Task("Divide", handler=lambda ctx: {"mean": float("nan")}, output_type=dict),
        "discount": Task("{input}", handler=discount),
        "forwarding": forwarding,
        "guarded": guarded,
        "careless": Task("Guard", handler=describe, input_guardrails=[lambda ctx: True]),
        "label": label,
    },
)


def _step(name, **options):
    return Task(name, handler=lambda ctx: work(name), **options)


in_order = Ensemble("in-order", [_step(f"s{number}") for number in range(6)])
_first = _step("first")
forced = Ensemble("forced", [_first, _step("second"), _step("third", context=[_first])], workflow=Workflow.SEQUENTIAL)
together = Ensemble(
    "together",
    [Task("a", handler=_meet("a", "b", 1)), Task("b", handler=_meet("b", "a", 2))],
    workflow=Workflow.PARALLEL,
)

_fish = Phase("fish", [_step("gut"), Task("fry", handler=_meet("fry", "boil", 1))])
_rice = Phase("rice", [_step("rinse"), Task("boil", handler=_meet("boil", "fry", 2))])
_serve = Phase("serve", [Task("plate", context=[_fish.tasks[0]], handler=lambda ctx: work("plate"))], [_fish, "rice"])
dinner = Ensemble("dinner", phases=[_serve, _fish, _rice])


def _deaf(event):
    raise RuntimeError("this listener is broken")


async def _hear(event):
    note("events", [event.type, event.name, event.run_id, dict(event.data)])


heard = Ensemble("heard", [_step("one"), _step("two", retries=1)], listeners=[_deaf, _hear])
