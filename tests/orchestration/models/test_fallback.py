"""Fallbacks and their breakers, and API keys that are chosen at run time."""

import pytest

from celery_ensemble import Ensemble, Model, ModelUnavailable, Price, RateLimit, Task, doer, job_info, tool
from celery_ensemble.orchestration.models.model_calls import MOST_SERVER_ERRORS
from celery_ensemble.queues.broker import Broker
from celery_ensemble.queues.claims import Lease
from celery_ensemble.queues.stores.redis_store import RedisStore
from celery_ensemble.testing import ScriptedModel, fleet
from tests.support.metrics import scrape
from tests.support.models import ask, asker, held, limits, states, streams
from tests.support.provider import Answer, Failure


@pytest.fixture
def pair(server):
    """Makes the model "first", which answers by a script, with the fallback "second"."""

    def pair(*script, second="second", **settings):
        steps = list(script)

        def reply(body):
            return second if body["model"] == "second" else steps.pop(0) if steps[1:] else steps[0]

        server.reply = reply
        spare = Model("second", base_url=server.url, price=Price(0, 1e6), rate_limit=RateLimit(concurrent=1))
        return Model("first", base_url=server.url, fallback=[spare], **settings)

    return pair


def asked(server):
    return [request.body["model"] for request in server.requests]


def answers(test, count):
    return [ask(test, "a")[0].result(30).raw for _ in range(count)]


def run_out(test, job):
    for _ in range(2 * MOST_SERVER_ERRORS):
        test.drain()
        test.advance(60)
    return job.response(0)


@pytest.mark.parametrize(
    "outage",
    [
        Failure(503, headers={"retry-after": "600"}),
        Failure(500, headers={"x-should-retry": "false"}),
        Answer("A false start", cut_after=2),
        Answer(hold=lambda: True),
    ],
)
def test_an_outage_moves_the_call_at_once_to_a_model_with_its_own_price(server, pair, outage):
    model = pair(outage, second=Answer("second", usage=(5, 2)), timeout=0.5, price=Price(0, 0))
    with fleet(asker(model, stream=True)) as test:
        (job,) = ask(test, "a")
        test.drain()
        out = job.result(0)["ask"]
        assert (out.raw, out.agent_role, out.metrics.cost, held(test)) == ("second", "second", 2, [])
        assert streams(job.events())[1:] == [(True, "second")]


@pytest.mark.parametrize(
    ("step", "state"),
    [
        (Failure(429, headers={"retry-after": "600"}), "WAITING"),
        (Failure(400, code="tool_use_failed"), "COMPLETED"),
        (Failure(400), "FAILED"),
        (Answer(refusal="No."), "FAILED"),
    ],
)
def test_a_limit_a_bad_request_or_a_refusal_stays_with_its_model(server, pair, step, state):
    with fleet(asker(pair(step, "first"))) as test:
        jobs = ask(test, "a")
        test.drain()
        test.advance(60)
        test.drain()
        assert (states(jobs), set(asked(server))) == ([state], {"first"})


@pytest.mark.parametrize("habit", ["thought_signatures", "reasoning_content"])
def test_a_fallback_takes_over_in_mid_turn_and_no_tool_runs_twice(server, pair, habit):
    runs = []

    @tool
    def count() -> int:
        """Count."""
        runs.append(1)
        return len(runs)

    server.habits = {"second": habit}
    model = pair(Answer(calls=[("count", {})], reasoning="The first one's own"), Failure(503))
    assert Ensemble("desk", [Task("Go", tools=[count])], model=model).run().raw == "second"
    assert runs == [1]
    assert ["The first one's own" in str(each.body) for each in server.requests] == [False, True, False, False]


def test_after_three_outages_a_model_is_passed_over_but_for_one_trial_in_thirty_seconds(server, pair):
    with fleet(asker(pair(*[Failure(503)] * 4, "first"))) as test:
        assert (answers(test, 5), asked(server).count("first")) == (["second"] * 5, 3)
        test.advance(30)
        jobs = ask(test, "abc")
        assert ([job.result(30).raw for job in jobs], asked(server).count("first")) == (["second"] * 3, 4)
        test.advance(30)
        assert answers(test, 2) == ["first"] * 2


def test_only_outages_in_a_row_count(pair):
    with fleet(asker(pair(Failure(503), Failure(503), "first", Failure(503), Failure(503), "first"))) as test:
        assert answers(test, 6) == ["second", "second", "first"] * 2


def test_calls_in_the_line_of_a_model_that_is_passed_over_give_its_permits_back(server, pair):
    with fleet(asker(pair(Failure(503), rate_limit=RateLimit(requests=60)))) as test:
        jobs = ask(test, "abcdef")
        for _ in range(8):
            test.drain()
            test.advance(1.5)
        assert ([job.result(0).raw for job in jobs], asked(server).count("first")) == (["second"] * 6, 3)
        assert held(test) == []


def test_the_breaker_is_kept_in_redis_for_every_worker(redis_server):
    one, other = (Broker(RedisStore.at(redis_server.url)) for _ in range(2))
    for token in "aab":  # The reply to the first was lost, so it came twice.
        one.tell_breaker(Lease(job_id="job", token=token), "m", is_outage=True)
    late = Lease(job_id="late", token="c")
    assert not other.is_passed_over(late, "m")
    other.tell_breaker(late, "m", is_outage=True)
    assert one.is_passed_over(late, "m")
    assert redis_server.client().ttl("ensemble:breaker:m") > 0
    other.tell_breaker(late, "m", is_outage=False)
    assert redis_server.client().keys("ensemble:breaker:*") == []
    for broker in (one, other):
        broker.store.close()


@pytest.mark.parametrize("has_fallback", [False, True])
def test_a_doer_can_catch_an_outage_of_them_all(has_fallback):
    def down(name, *fallback):
        return ScriptedModel(lambda prompt: ModelUnavailable(f"{name} is down"), name=name, fallback=fallback)

    question = Task("Why?", model=down("first", down("second")) if has_fallback else down("second"))

    @doer
    async def patient(ctx) -> str:
        try:
            return await ctx.submit(question)
        except ModelUnavailable as error:
            return str(error)

    with fleet(Ensemble("desk", shares={"patient": patient})) as test:
        assert run_out(test, test.client.submit("desk", "patient")).result.endswith("in a row: second is down")


def by_tenant(server, keys, **settings):
    return Model("m", base_url=server.url, api_key=lambda: keys.get(job_info().tenant), **settings)


def sent_keys(server):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in server.requests]


def test_a_key_is_asked_for_at_each_call_and_a_missing_one_is_not_replaced(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-operators-own")
    keys = {"acme": "first-key"}
    with fleet(asker(by_tenant(server, keys))) as test:
        ask(test, "a", tenant="acme")[0].result(30)
        keys["acme"] = "second-key"
        ask(test, "a", tenant="acme")[0].result(30)
        assert "gave no key" in ask(test, "a", tenant="stranger")[0].response(30).error
    assert sent_keys(server) == ["first-key", "second-key"]


def test_a_key_may_come_from_a_coroutine(server):
    async def key():
        return f"key-of-{job_info().tenant}"

    Ensemble("desk", [Task("Hi")], model=Model("m", base_url=server.url, api_key=key)).run(tenant="acme")
    assert sent_keys(server) == ["key-of-acme"]


@pytest.mark.parametrize("limit", [None, RateLimit(concurrent=5), RateLimit(concurrent=5, key="shared")])
@pytest.mark.parametrize("is_static", [False, True])
def test_a_429_pauses_only_the_calls_of_its_api_key(server, limit, is_static):
    keys, server.habits = {"poor": "key-spent", "rich": "key-full"}, {"m": "limits_one_key"}
    static = {name: Model("m", base_url=server.url, api_key=key, rate_limit=limit) for name, key in keys.items()}
    models = static if is_static else dict.fromkeys(keys, by_tenant(server, keys, rate_limit=limit))
    with fleet(*(asker(model, name) for name, model in models.items())) as test:
        poor = ask(test, "aa", "poor", tenant="poor")
        assert ask(test, "a", "rich", tenant="rich")[0].result(30).raw == "OK"
        assert (states(poor), sent_keys(server)) == (["WAITING"] * 2, ["key-spent", "key-full"])
        assert "spent" not in repr([limits(test._broker), poor[0].status()])


@pytest.mark.parametrize(("key", "done"), [(None, 2), ("shared", 1)])
def test_each_api_key_has_its_own_allowance_unless_the_limit_has_a_key(server, key, done):
    model = by_tenant(server, {"a": "key-a", "b": "key-b"}, rate_limit=RateLimit(requests=1, key=key))
    with fleet(asker(model)) as test:
        jobs = ask(test, "xy", tenant="a") + ask(test, "xy", tenant="b")
        test.drain()
        assert states(jobs).count("COMPLETED") == done


@pytest.mark.parametrize("owner", ["model", "task"])
def test_a_limits_own_key_may_hold_the_tenant_and_no_metric_names_one(server, owner):
    limit = RateLimit(requests=1, key="chat:{tenant}:{as written}")
    model = by_tenant(server, {"ann": "key-a", "bob": "key-b"}, rate_limit=limit if owner == "model" else None)
    with fleet(asker(model, rate_limit=limit if owner == "task" else None)) as test:
        jobs = ask(test, "xy", tenant="ann") + ask(test, "x", tenant="bob")
        test.drain()
        assert [job.status().waiting_for for job in jobs] == [None, "the rate limit chat:ann:{as written}", None]
        waiting = {name: count for name, count in scrape(test._broker).items() if "limit_waiting" in name and count}
        assert waiting == {"ensemble_limit_waiting limit=chat:{tenant}:{as written}": 1}


def test_the_limits_of_many_api_keys_are_one_series(server):
    model = by_tenant(server, {"a": "key-a", "b": "key-b"}, rate_limit=RateLimit(requests=1))
    with fleet(asker(model)) as test:
        ask(test, "xy", tenant="a"), ask(test, "xy", tenant="b")
        test.drain()
        assert [count for name, count in scrape(test._broker).items() if "limit_waiting" in name] == [2]


def test_a_429_pauses_every_tenant_of_one_api_key(server):
    server.habits = {"m": "limits_one_key"}
    limit = RateLimit(concurrent=5, key="chat:{tenant}")
    with fleet(asker(Model("m", base_url=server.url, api_key="key-spent", rate_limit=limit))) as test:
        jobs = ask(test, "x", tenant="a") + ask(test, "x", tenant="b")
        test.drain()
        assert (states(jobs), len(server.requests)) == (["WAITING"] * 2, 1)
