"""pydantic-ai agents as tools, on a fleet in memory."""

import asyncio
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import date

import pytest
from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, RunContext, Tool, UsageLimits
from pydantic_ai.capabilities import AbstractCapability, ModelFallback
from pydantic_ai.exceptions import ModelContextWindowExceededError
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.toolsets import DynamicToolset, FunctionToolset
from pydantic_ai.usage import RequestUsage

from celery_ensemble import (
    Budget,
    Decision,
    DefinitionError,
    Ensemble,
    InvalidInput,
    Model,
    ModelError,
    Price,
    RateLimit,
    Task,
    job_info,
)
from celery_ensemble.pydantic_ai import Durability, durable, steps
from celery_ensemble.testing import ScriptedModel, ToolCall, fleet
from tests.support.provider import Answer, Failure, FakeProvider


class Script(FunctionModel):
    """Gives the reply of each turn: text, or a list of a tool's name and its arguments."""

    def __init__(self, *turns):
        self.asked = []

        async def reply(messages, info):
            self.asked.append(messages)
            said = turns[sum(isinstance(each, ModelResponse) for each in messages)]
            parts = [TextPart(said)] if isinstance(said, str) else [ToolCallPart(*call) for call in said]
            return ModelResponse(parts, usage=RequestUsage(input_tokens=100, cache_read_tokens=40, output_tokens=10))

        super().__init__(reply, model_name="script")

    def told(self):
        return [part.content for part in self.asked[-1][-1].parts]


def agent_of(model, *capabilities, **options):
    return Agent(model, name="support", capabilities=[*capabilities, Durability()], **options)


def serving(tool, slots=1, **options):
    return fleet(Ensemble("desk", shares={"ask": tool}, **options), slots=slots)


def on_server(provider, name="small"):
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=provider.url, api_key="made-up-key"))


class Refund(BaseModel):
    day: date
    amount: int


def test_tools_run_side_by_side_with_typed_arguments_and_the_output_is_typed():
    calls = [("price", {"day": "2026-01-01"}), ("price", {"day": "2026-01-02"})]
    model = Script(calls, [("final_result", {"day": "2026-01-02", "amount": 3})])
    agent, both = agent_of(model, output_type=Refund), threading.Barrier(2)

    @agent.tool_plain
    def price(day: date) -> int:
        both.wait(30)
        return day.day

    support = durable(agent, price=Price(1, 2, cached_input=0.5))
    with serving(support, slots=2) as test:
        job = test.client.submit("desk", "ask", "Refund me")
        metrics = job.result().metrics
        steps = [each.step for each in job.record().children if each.name == "ask.price"]
    assert (model.told(), steps, len(model.asked)) == ([1, 2], [1, 1], 2)
    assert (metrics.model_calls, metrics.input_tokens, metrics.output_tokens) == (2, 200, 20)
    assert metrics.cost == pytest.approx(2 * (60 + 40 * 0.5 + 10 * 2) / 1e6)
    assert support.run("Refund me") == Refund(day=date(2026, 1, 2), amount=3)


def test_outside_a_job_the_agent_runs_as_it_did():
    agent = agent_of(Script("Hello."))
    durable(agent)
    assert asyncio.run(agent.run("Hi")).output == "Hello."


def test_a_long_run_makes_each_call_once():
    model, counted = Script(*[[("count", {"number": number})] for number in range(20)], "Done."), []
    agent = agent_of(model)

    @agent.tool_plain
    async def count(number: int) -> None:
        counted.append((number, job_info().idempotency_key))

    assert durable(agent).run("Count") == "Done."
    assert ([number for number, _ in counted], len(model.asked)) == (list(range(20)), 21)
    assert len({key for _, key in counted}) == 20


def test_it_shares_a_rate_limit_with_a_model_of_ours_on_the_same_server():
    limit = RateLimit(requests=1, per=60)
    with FakeProvider() as provider:
        ours = Model("small", base_url=provider.url, api_key="made-up-key", rate_limit=limit)
        shares = {"ask": durable(agent_of(on_server(provider)), rate_limit=limit), "plain": Task("{input}")}
        with fleet(Ensemble("desk", shares=shares, model=ours)) as test:
            test.client.submit("desk", "plain", "Hi").result()
            job = test.client.submit("desk", "ask", "Hi")
            test.drain()
            assert ("the rate limit" in job.status().waiting_for, len(provider.requests)) == (True, 1)
            test.advance(61)
            assert job.result().raw == "OK"


def test_limits_apply_to_whole_runs():
    agent = agent_of(Script([("look", {})], "Done."), tools=[Tool(lambda: None, name="look")])
    with serving(durable(agent, limits=[RateLimit(requests=1, key="runs:{tenant}")])) as test:
        jobs = [test.client.submit("desk", "ask", "Hi", tenant=tenant) for tenant in "aab"]
        test.drain()
        assert [job.status().state == "COMPLETED" for job in jobs] == [True, False, True]


def test_a_budget_ends_the_run():
    model = Script(*[[("think", {})]] * 20)
    agent = agent_of(model, tools=[Tool(lambda: None, name="think")])
    with serving(durable(agent), budget=Budget(tokens=300)) as test:
        assert "BudgetExceeded" in test.client.submit("desk", "ask", "Think").response().error
    assert 1 <= len(model.asked) <= 3


def test_usage_limits_are_the_agents_own():
    agent = agent_of(Script(*[[("think", {})]] * 3), tools=[Tool(lambda: None, name="think")])
    with pytest.raises(ModelError, match="request_limit of 2"):
        durable(agent, usage_limits=UsageLimits(request_limit=2)).run("Think")


def test_a_busy_server_is_waited_for_by_the_fleet_and_not_by_the_client():
    with (
        FakeProvider([Failure(429, headers={"retry-after": "50"}), "OK"]) as provider,
        serving(durable(agent_of(on_server(provider)))) as test,
    ):
        job = test.client.submit("desk", "ask", "Hi")
        test.drain()
        assert (job.status().state, len(provider.requests)) == ("WAITING", 1)
        test.advance(51)
        assert job.result().raw == "OK"


def test_retrying_a_run_that_a_model_ended_asks_the_model_again_and_repeats_no_tool():
    calls = Counter()
    with FakeProvider([Answer(calls=[("look", {})]), Failure(402), "OK"]) as provider:
        agent = agent_of(on_server(provider))
        agent.tool_plain(name="look")(lambda: calls.update(["look"]))
        with serving(durable(agent)) as test:
            job = test.client.submit("desk", "ask", "Hi")
            assert "ModelError: model 'small': the account has no credit" in job.response().error
            job.retry()
            assert (job.result().raw, calls["look"], len(provider.requests)) == ("OK", 1, 3)


def test_a_fallback_sees_the_kind_of_an_error_and_a_replay_does_not_ask_again():
    def reply(body):
        if body["model"] == "small":
            return Failure(400, "This model's maximum context length is 8 tokens.", "context_length_exceeded")
        return "OK" if len(body["messages"]) > 1 else Answer(calls=[("look", {})])

    with FakeProvider(reply) as provider:
        fallback = ModelFallback(on_server(provider, "large"), fallback_on=(ModelContextWindowExceededError,))
        models = {"large": fallback.models[0]}
        agent = Agent(on_server(provider), name="support", capabilities=[fallback, Durability(models=models)])
        agent.tool_plain(name="look")(lambda: None)
        assert durable(agent).run("Hi") == "OK"
    assert [request.body["model"] for request in provider.requests] == ["small", "large"] * 2


def test_a_streamed_call_is_heard_once_and_counted():
    heard = []

    async def listen(ctx, events):
        heard.extend([event.event_kind async for event in events])

    with FakeProvider([Answer(calls=[("look", {})], usage=(7, 1)), Answer("OK", usage=(9, 1))]) as provider:
        agent = Agent(on_server(provider), name="support", capabilities=[Durability(event_stream_handler=listen)])
        agent.tool_plain(name="look")(lambda: None)
        with serving(durable(agent)) as test:
            result = test.client.submit("desk", "ask", "Hi").result()
    assert (result.raw, result.metrics.input_tokens) == ("OK", 16)
    assert (heard.count("part_start"), heard.count("function_tool_call")) == (2, 1)


def test_a_tool_may_ask_the_model_to_try_again_and_its_own_errors_are_retried():
    model, attempts = Script([("find", {"name": "bob"})], [("find", {"name": "Bob"})], "Found."), []
    agent = agent_of(model)

    @agent.tool_plain
    def find(name: str) -> str:
        attempts.append(name)
        if name.islower():
            raise ModelRetry("Use a capital.")
        if attempts.count(name) < 3:
            raise ConnectionError("the directory is down")
        return "here"

    with serving(durable(agent, retries=1)) as test:
        job = test.client.submit("desk", "ask", "Find Bob")
        test.drain()
        test.advance(60)
        assert "the directory is down" in job.response().error
        job.retry()
        assert job.result().raw == "Found."
    assert (attempts, len(model.asked)) == (["bob", "Bob", "Bob", "Bob"], 3)


def test_a_replay_follows_the_journal_whichever_call_a_hook_lets_through_first():
    class Queueing(AbstractCapability):
        """In each run of the agent, a different call is held up for many turns of the loop."""

        runs = 0

        async def before_run(self, ctx):
            Queueing.runs += 1

        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            for _ in range(500 * (args["number"] == Queueing.runs % 3)):
                await asyncio.sleep(0)
            return args

    model, calls = Script([("double", {"number": number}) for number in range(3)], "Done."), []
    agent = agent_of(model, Queueing())

    @agent.tool_plain
    def double(number: int) -> int:
        calls.append(number)
        return 2 * number

    assert durable(agent).run("Go") == "Done."
    assert (model.told(), sorted(calls), Queueing.runs) == ([0, 2, 4], [0, 1, 2], 3)


def test_code_that_no_longer_repeats_its_journal_fails_with_a_mismatch(monkeypatch):
    monkeypatch.setattr(steps, "PATIENCE_SECONDS", 0.01)
    toolset = FunctionToolset(id="tools")
    toolset.add_function(lambda: toolset.tools.clear(), name="vanish")
    with serving(durable(agent_of(Script([("vanish", {})], "Done."), toolsets=[toolset]))) as test:
        assert "ReplayMismatch" in test.client.submit("desk", "ask", "Go").response().error


@dataclass
class Customer:
    name: str
    since: date


def test_deps_that_are_json_are_an_argument():
    model = Script([("greet", {})], "Done.")
    agent = agent_of(model, deps_type=Customer, instructions=lambda ctx: f"Serve {ctx.deps.name}.")

    @agent.tool
    def greet(ctx: RunContext[Customer]) -> int:
        return ctx.deps.since.year

    durable(agent).run("Hi", deps=Customer("Ann", date(2020, 1, 1)))
    assert (model.asked[0][0].instructions, model.told()) == ("Serve Ann.", [2020])


def test_other_deps_are_made_in_the_worker_from_arguments():
    model = Script([("whose", {})], "Done.")
    agent = agent_of(model, deps_type=threading.Thread)

    @agent.tool
    def whose(ctx: RunContext[threading.Thread]) -> str:
        return ctx.deps.name

    async def connect(account: int = 1) -> threading.Thread:
        return threading.Thread(name=f"{job_info().tenant}-{account}")

    with pytest.raises(DefinitionError, match=r"are not JSON.*deps="):
        durable(agent)
    with serving(durable(agent, deps=connect)) as test:
        test.client.submit("desk", "ask", {"prompt": "Hi", "account": 7}, tenant="acme").result()
    assert model.told() == ["acme-7"]


def test_a_turns_messages_are_the_next_turns_history():
    chat = durable(agent_of(Script("Hello, Ann.", "You are Ann.")), history=True)
    first = chat.run("I am Ann")
    second = chat.run("Who am I?", history=first.messages)
    assert (first.output, second.output, len(second.messages)) == ("Hello, Ann.", "You are Ann.", 4)
    with pytest.raises(InvalidInput, match="not the `messages` of an earlier turn"):
        chat.run("Hi", history=[{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        (Decision.approve(), "paid 90"),
        (Decision.edit('{"amount": 9}'), "paid 9"),
        (Decision.edit("less"), "A reviewer did not approve these arguments, and wrote: less"),
        (Decision.reject("too much"), "A reviewer rejected this call: too much"),
    ],
)
def test_a_call_that_requires_approval_waits_for_a_review(decision, told):
    model = Script([("pay", {"amount": 90})], "Done.")
    agent = agent_of(model, output_type=[str, DeferredToolRequests])

    @agent.tool_plain(requires_approval=True)
    def pay(amount: int) -> str:
        return f"paid {amount}"

    with serving(durable(agent)) as test:
        job = test.client.submit("desk", "ask", "Pay")
        test.drain()
        (review,) = test.client.reviews()
        assert (review.prompt, review.text) == ("May the agent call pay?", '{"amount":90}')
        test.client.decide(review.id, decision)
        assert (job.result().raw, model.told(), len(model.asked)) == ("Done.", [told], 2)
        assert [event for event in job.events() if event.type.endswith("warning")] == []


def test_the_tools_of_a_dynamic_toolset_are_called_once():
    model, calls = Script([("found", {})], [("look", {})], "Done."), []
    agent = agent_of(
        model,
        toolsets=[DynamicToolset(lambda ctx: FunctionToolset([Tool(lambda: calls.append(1), name="found")]), id="own")],
    )
    agent.tool_plain(name="look")(lambda: None)
    assert (durable(agent).run("Go"), calls) == ("Done.", [1])


def test_the_tools_of_an_mcp_toolset_are_called_once():
    server = StdioTransport(sys.executable, ["tests/support/mcp_server.py"], keep_alive=False)
    model = Script([("pid", {})], [("add", {"a": 1, "b": 2})], "Done.")
    with serving(durable(agent_of(model, toolsets=[MCPToolset(server, id="desk")]))) as test:
        assert test.client.submit("desk", "ask", "Go").result().raw == "Done."
    first_pid, replayed_pid = (messages[2].parts[0].content for messages in model.asked[1:])
    assert (model.told(), first_pid) == ([3], replayed_pid)


def test_a_wrong_definition_names_its_remedy():
    with pytest.raises(DefinitionError, match=r"capabilities=\[Durability\(\)\]"):
        durable(Agent(Script(), name="plain"))
    with pytest.raises(DefinitionError, match="Give an Agent of pydantic-ai"):
        durable("support")
    with pytest.raises(DefinitionError, match="Give a Price"):
        durable(agent_of(Script()), price=(1, 2))
    with pytest.raises(DefinitionError, match="has the parameter 'prompt'"):
        durable(agent_of(Script()), deps=lambda prompt: None)


def test_a_fleets_model_stands_in_for_that_of_the_agent():
    own, scripted = Script("Not me."), ScriptedModel([ToolCall("total", order=7), "It cost 70."])
    agent = agent_of(own)
    agent.tool_plain(name="total")(lambda order: order * 10)
    with fleet(Ensemble("desk", shares={"ask": durable(agent)}), model=scripted) as test:
        assert test.client.submit("desk", "ask", "Order 7?").result().raw == "It cost 70."
    assert (own.asked, scripted.requests[1].messages[-1]["content"]) == ([], "70")
