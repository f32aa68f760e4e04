"""Ensembles that call the provider named by the OPENAI_* variables."""

from celery_ensemble import Budget, Ensemble, Model, RateLimit, Task, create_app, doer, quick_question


@doer
async def fan_out(ctx, questions: list[str]) -> int:
    answers = await ctx.gather([ctx.submit(quick_question, question) for question in questions], True)
    return sum(isinstance(answer, str) for answer in answers)


def desk(name, limit=None, budget=None):
    shares = {"ask": Task("{input}"), "stream": Task("{input}", stream=True), "fan-out": fan_out}
    return Ensemble(name, model=Model(name, rate_limit=limit), budget=budget, shares=shares)


app = create_app(
    desk("open"),
    desk("paced", RateLimit(requests=20, per=1)),
    desk("narrow", RateLimit(concurrent=3, key="narrow"), Budget(tokens=10**6)),
    desk("thrifty", budget=Budget(tokens=100_000)),
    lease=3,
)
