"""Where two features meet, neither is silently lost."""

import pytest
from celery import Celery, signals
from pydantic import BaseModel

from celery_ensemble import (
    Budget,
    Client,
    Decision,
    DefinitionError,
    Ensemble,
    GuardrailResult,
    InvalidRequest,
    Model,
    Price,
    RateLimit,
    Review,
    Task,
    ToolPipeline,
    Unique,
    attach,
    doer,
    job_info,
    tool,
)
from celery_ensemble.testing import ScriptedModel, fleet

HOURLY = RateLimit(requests=1, per=3600, key="together")


class Parcel(BaseModel):
    kilos: float


@tool
def whose() -> list:
    return [job_info().tenant, dict(job_info().tags)]


@tool(limits=[HOURLY])
def scarce() -> str:
    return "real"


@tool
def weigh(kilos: float) -> Parcel:
    return Parcel(kilos=kilos)


def outcome(share, **options):
    with fleet(Ensemble("desk", shares={"it": share})) as test:
        job = test.client.submit("desk", "it", **options)
        job.send("packed", {"kilos": 3})
        test.drain()
        return job.response(0)


def test_a_tool_that_a_job_calls_as_a_function_has_its_tenant_and_tags():
    caller = Task("Call", handler=lambda ctx: whose())
    assert outcome(caller, tenant="acme", tags={"doc": "d-17"}).parsed == ["acme", {"doc": "d-17"}]


def test_a_job_cannot_pass_a_tools_limits_by_calling_it_as_a_function():
    assert "would pass its limits by" in outcome(Task("Call", handler=lambda ctx: scarce())).error


def test_a_stand_in_keeps_the_limits_of_a_shared_tool():
    with fleet(Ensemble("desk", shares={"scarce": scarce}), replace={"scarce": lambda: "stand-in"}) as test:
        jobs = [test.client.submit("desk", "scarce") for _ in range(2)]
        test.drain()
        assert [job.status().state for job in jobs] == ["COMPLETED", "WAITING"]


def test_a_function_at_the_end_of_a_pipeline_reshapes_its_typed_result():
    def in_grams(parcel: Parcel) -> float:
        return parcel.kilos * 1000

    assert ToolPipeline("in-grams", [weigh, in_grams]).run(2) == 2000


def test_a_budget_in_money_needs_a_price_on_a_fallback():
    model = Model("first", price=Price(1, 1), fallback=[Model("spare")])
    with pytest.raises(DefinitionError, match="model 'spare' has no price"):
        Ensemble("desk", [Task("Write")], model=model, budget=Budget(cost=1))
    with pytest.raises(DefinitionError, match="Give both"):
        Price(None, 1)


def test_a_task_that_waits_for_a_models_limit_meets_its_input_guardrails_once():
    seen = []
    write = Task("Write", input_guardrails=[lambda ctx: seen.append(ctx.run_id) or GuardrailResult.success()])
    with fleet(Ensemble("desk", [write], model=ScriptedModel(["a", "b"], rate_limit=HOURLY))) as test:
        jobs = [test.client.submit("desk") for _ in range(2)]
        test.drain()
        test.advance(2 * 3600)
        assert [job.result(5).raw for job in jobs] == ["a", "b"]
    assert seen == [job.id for job in jobs]


def test_a_field_that_a_models_limit_cannot_fill_draws_a_warning(caplog):
    model = ScriptedModel(["a"], rate_limit=RateLimit(requests=100, key="models:{account}"))
    Ensemble("desk", [Task("Write")], model=model).run({"account": "acme"})
    assert "{account} is not filled there" in caplog.text


def test_the_conversation_has_a_reply_as_its_reviewer_edited_it():
    quote = Task("Quote", review=Review("Send it?"))
    desk = Ensemble("desk", [quote], model=ScriptedModel(["9 euros"]), reviewer=lambda _: Decision.edit("12 euros"))
    assert desk.run()[quote].messages[1:] == [{"role": "assistant", "content": "12 euros"}]


def test_reviews_are_found_by_an_ensemble_itself_and_a_job_by_the_name_of_one():
    desk = Ensemble("desk", [Task("Quote", handler=lambda ctx: "9", review=Review("Send it?"))])
    with fleet(desk) as test:
        job = test.client.submit(desk)
        test.drain()
        with pytest.raises(InvalidRequest, match="Give it as text"):
            test.client.reviews(job_id=job)
        (review,) = test.client.reviews(desk)
        test.client.decide(review.id, Decision.approve())
        assert test.client.job(job.id, "desk").result(5).raw == "9"


def test_the_whole_output_of_a_receive_has_its_type():
    @doer
    async def receive_parcel(ctx) -> float:
        return (await ctx.receive("packed", Parcel).output()).parsed.kilos

    assert outcome(receive_parcel).parsed == 3


def test_handles_leave_their_step_even_in_a_race_with_one_that_was_cancelled_unlaunched():
    @doer
    async def hurry(ctx) -> float:
        dropped, late = ctx.submit(weigh, 1), ctx.timer(86_400)
        dropped.cancel()
        assert await ctx.first([dropped, late]) is dropped
        return (await ctx.submit(weigh, 2)).kilos

    assert outcome(hurry).parsed == 2


def test_a_race_refuses_a_handle_beside_its_list():
    @doer
    async def careless(ctx) -> None:
        await ctx.first([ctx.timer(0)], ctx.timer(0))

    assert "Give them as one list" in outcome(careless).error


def test_a_run_that_is_applied_eagerly_has_its_tenant_and_tags():
    desk = Ensemble("eager-desk", [Task("Whose", handler=lambda ctx: f"{ctx.tenant} {ctx.tags['doc']}")])
    with attach(Celery(broker="redis://", set_as_current=False), desk):
        assert desk.signature(tenant="acme", tags={"doc": "d-17"}).apply().get() == "acme d-17"


def test_a_unique_key_is_filled_with_the_tenant_that_a_signal_names(redis_server):
    def name_tenant(headers, **_):
        headers["tenant"] = "acme"

    unique = Unique("report:{tenant}", when_busy="skip")
    with (
        attach(Celery(broker=redis_server.url, set_as_current=False), tenant_header="tenant") as app,
        Client(app) as client,
    ):
        first = client.submit("desk", tenant="acme", unique=unique)
        signals.before_task_publish.connect(name_tenant)
        try:
            assert client.submit("desk", unique=unique).id == first.id
        finally:
            signals.before_task_publish.disconnect(name_tenant)
        first.cancel()
