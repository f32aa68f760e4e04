"""Ensembles that fan in, park and delegate. With SPANS_FILE set, their process writes its spans there."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from celery_ensemble import Client, Ensemble, NetworkTask, Task, ToolError, create_app, doer, tool
from celery_ensemble.testing import ScriptedModel

if path := os.environ.get("SPANS_FILE"):
    spans = open(path, "a")  # noqa: SIM115 (it lasts as long as the process)
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda span: span.to_json(indent=None) + "\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)

tracer = trace.get_tracer("hotel")


@tool
async def chop(what: str) -> str:
    with tracer.start_as_current_span("knife"):
        return f"chopped {what}"


@tool
def burn(what: str) -> str:
    raise ToolError(f"{what} is burnt")


cook = NetworkTask("galley", "cook")
far_chop = NetworkTask("galley", "chop", client=Client(os.environ["GATEWAY_URL"]))


@doer
async def order(ctx, what: str) -> str:
    await ctx.sleep(0.01)
    return " ".join(await ctx.gather([ctx.submit(cook, what), ctx.submit(far_chop, what)]))


left, right = (Task(side, name=side, handler=lambda ctx: "rice") for side in ("left", "right"))
deck = Ensemble("deck", [left, right, Task("Order", name="join", context=[left, right], handler=order)])
galley = Ensemble(
    "galley",
    shares={"cook": Task("Cook {input}"), "chop": chop, "burn": burn},
    model=ScriptedModel(lambda prompt: "Cooked."),
)
app = create_app(deck, galley)

if __name__ == "__main__":
    with Client() as client, galley.start():
        with tracer.start_as_current_span("by client"):
            client.submit("deck").result(60)
        with tracer.start_as_current_span("by run"):
            deck.run()
