"""An agent whose refund tool needs an approval that may take three days. No worker is held meanwhile.

    python examples/refund_agent.py

plays it through in memory, with a scripted model and a clock that jumps. To serve it with a real model:

    celery -A examples.refund_agent worker
    ensemble submit support --input "Order A-1002 arrived broken"
    ensemble reviews
"""

from datetime import timedelta

from celery_ensemble import Agent, Decision, Ensemble, Model, NotFound, Review, Task, create_app, job_info, tool
from celery_ensemble.testing import Prompt, ScriptedModel, ToolCall, fleet

PAID = {"A-1001": 18.0, "A-1002": 240.0}
# It stands for a payment provider, which makes one payment for each idempotency key.
payments: dict[str, tuple[str, float]] = {}


@tool(read_only=True)
def amount_paid(order: str) -> float:
    """Look up what was paid for an order."""
    if order not in PAID:
        raise NotFound(f"there is no order {order!r}")
    return PAID[order]


@tool(review=Review("Approve this refund?", timeout=timedelta(days=3)))
def refund(order: str, amount: float) -> str:
    """Pay money back to a customer. A manager must approve it."""
    payments.setdefault(job_info().idempotency_key, (order, amount))
    return f"Refunded {amount:.2f} for {order}."


complaint = Task(
    "Settle this complaint: {input}",
    name="complaint",
    agent=Agent("a support agent", "settle complaints fairly, and never refund more than was paid"),
    tools=[amount_paid, refund],
)
support = Ensemble("support", [complaint], model=Model("gpt-4.1-mini"))
app = create_app(support)


def scripted_model() -> ScriptedModel:
    def reply(prompt: Prompt) -> ToolCall | str:
        results = [message["content"] for message in prompt.messages if message["role"] == "tool"]
        if not results:
            return ToolCall("amount_paid", order="A-1002")
        if len(results) == 1:
            return ToolCall("refund", order="A-1002", amount=float(results[0]))
        return f"We are sorry about your order. {results[1]}"

    return ScriptedModel(reply)


if __name__ == "__main__":
    with fleet(support, model=scripted_model()) as test:
        job = test.client.submit(support, input="Order A-1002 arrived broken")
        test.drain()
        print(f"{job.status().state}, for {job.status().waiting_for}")

        test.advance(timedelta(days=2, hours=23))
        (review,) = test.client.reviews()
        print(f"Nearly three days later, Ana approves {review.text}")
        test.client.decide(review.id, Decision.approve(), by="ana")
        print(job.result().raw)
