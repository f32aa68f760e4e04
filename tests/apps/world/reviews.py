from pydantic import BaseModel

from celery_ensemble import (
    DoerContext,
    Ensemble,
    GuardrailResult,
    RetryLater,
    Review,
    ReviewRejected,
    Task,
    doer,
    tool,
)

from .probes import model, note, work


class Price(BaseModel):
    amount: int


def _polite(text):
    return GuardrailResult.failure("it is rude") if "rude" in text else GuardrailResult.success()


_draft = Task(
    "Draft",
    name="draft",
    handler=lambda ctx: f"draft {note('drafts')}",
    review=Review("Publish this?"),
    output_guardrails=[lambda output: _polite(output.raw)],
)
press = Ensemble("press", [_draft, Task("Print", context=[_draft], handler=lambda ctx: f"printed {ctx[_draft].raw}")])


@tool(review=Review("Refund this?"))
def refund(order: str, amount: int = 5) -> str:
    note("refunds", [order, amount])
    return f"refunded {amount}"


@tool(review=Review("Send this?"), retries=1)
def send(text: str) -> str:
    if note("sends", text) == 1:
        raise RetryLater(after=0)
    return work(text)


@doer
async def signing(ctx: DoerContext, text: str) -> str:
    try:
        return "signed " + await ctx.review(Review("Sign this?"), text)
    except ReviewRejected as error:
        return f"unsigned: {error}"


def _timed(**options):
    return Task("Wait", handler=lambda ctx: work("timed"), review_before=Review("Begin?", **options))


counter = Ensemble(
    "counter",
    model=model,
    shares={
        "price": Task("Price", handler=lambda ctx: Price(amount=1), output_type=Price, review=Review("Right?")),
        "delete": Task(
            "Delete {input}",
            handler=lambda ctx: work(ctx.description),
            review_before=Review("Go on?"),
            input_guardrails=[lambda ctx: _polite(ctx.description)],
        ),
        "refund": refund,
        "agent": Task("Help with {input}", tools=[refund]),
        "essay": Task("Write about {input}", review=Review("Good?")),
        "send": send,
        "signing": signing,
        "strict": _timed(timeout=0.2),
        "lenient": _timed(timeout=0.2, on_timeout="approve"),
        "patient": _timed(timeout=3600),
    },
)
