"""Ensembles on the server that `./dev test-model` starts."""

import os

from celery_ensemble import Budget, Ensemble, Model, Price, RateLimit, Task, create_app


def model(most):
    return Model(
        os.environ["ENSEMBLE_TEST_MODEL"],
        base_url=os.environ["ENSEMBLE_TEST_MODEL_URL"],
        rate_limit=RateLimit(concurrent=1),
        price=Price(input=1, output=2),
        timeout=300,
        params={"max_tokens": most, "temperature": 0},
    )


QUESTION = "What is the capital of {country}? Answer in one short sentence."
ask = Task(QUESTION, name="ask")
look_up = Task("Look up {country}", name="look-up", handler=lambda ctx: ctx.inputs["country"].upper())
label = Task(
    "Label it", name="label", context=[look_up, ask], handler=lambda ctx: f"{ctx[look_up].raw}: {ctx[ask].raw}"
)
atlas = Ensemble(
    "atlas",
    [look_up, ask, label],
    model=model(100),
    budget=Budget(cost=0.01),
    shares={"stream": Task(QUESTION, stream=True), "brief": Task("Tell a long story.", model=model(3))},
)
app = create_app(atlas)
