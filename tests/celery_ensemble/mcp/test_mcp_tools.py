"""The tools of real MCP servers, called from a fleet in memory."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from celery_ensemble import (
    Decision,
    DefinitionError,
    Ensemble,
    InvalidInput,
    NotFound,
    RateLimit,
    Review,
    Task,
    ToolError,
    doer,
    tool,
)
from celery_ensemble.mcp import MCPServer, MCPUnavailable
from celery_ensemble.orchestration.definitions.ensemble import summary_of
from celery_ensemble.testing import ScriptedModel, ToolCall, fleet
from tests.support.models import draining
from tests.support.servers import free_port, wait_until
from tests.support.workers import ROOT

KEY = "made-up-key-52c0d7e1"
COMMAND = [sys.executable, ROOT / "tests/support/mcp_server.py"]


@pytest.fixture(scope="module")
def desk():
    server = MCPServer(command=COMMAND, env={"DESK_KEY": KEY})
    yield server
    server.close()


@contextmanager
def listening(port, *options):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*COMMAND, str(port), *options], env={**os.environ, "DESK_KEY": KEY}) as process:
        try:
            wait_until(is_up, 60)
            yield
        finally:
            process.kill()


def test_a_model_sees_the_servers_schema_and_description_and_hears_of_its_mistakes(desk):
    model = ScriptedModel([ToolCall("add", a="one", b=2), ToolCall("add", a=1, b=2), "Three."])
    tools = [desk.tool("add"), desk.tool("text/shout", alias="shout", description="Say it loudly.")]
    assert Ensemble("sums", [Task("Add", tools=tools)], model=model).run().raw == "Three."
    add, shout = model.requests[0].tools
    assert (add.description, add.parameters["required"]) == ("Add two numbers.", ["a", "b"])
    assert (shout.name, shout.description) == ("shout", "Say it loudly.")
    assert "a: 'one' is not of type 'integer'" in model.requests[1].messages[-1]["content"]
    assert model.requests[2].messages[-1]["content"] == "3"


def test_code_gets_text_structured_content_or_blocks(desk):
    assert desk.tool("text/shout", alias="shout").run(text="hello") == "HELLO"
    assert desk.tool("add").run(a=1, b=2) == 3
    assert desk.tool("weather").run(city="Oslo") == {"city": "Oslo", "sky": "clear"}
    assert desk.tool("picture").run() == [{"type": "image", "data": "ZG90cw==", "mimeType": "image/png"}]


def test_one_input_stands_for_the_arguments_or_for_the_only_one(desk):
    assert desk.tool("weather").run("Oslo")["city"] == "Oslo"
    assert desk.tool("add").run({"a": 1, "b": 2}) == desk.tool("add").run('{"a": 2, "b": 1}') == 3
    with pytest.raises(InvalidInput, match="give a mapping of a, b"):
        desk.tool("add").run(3)


def test_a_missing_tool_is_named_with_those_that_exist(desk):
    assert "add" in desk.tool_names()
    with pytest.raises(NotFound, match=r"has no tool 'subtract'\. It has: add, die_once"):
        desk.tool("subtract").run(a=1)


def test_a_tools_failure_is_not_retried_and_does_not_repeat_a_secret(desk):
    with fleet(Ensemble("desk", shares={"quote": desk.tool("quote_key", retries=3)})) as test:
        job = test.client.submit("desk", "quote")
        assert "the key [hidden] has expired" in job.response().error
        assert job.record().attempts == 1


def test_a_review_comes_first_and_its_edit_is_what_the_server_gets(desk):
    with fleet(Ensemble("desk", shares={"add": desk.tool("add", review=Review("Add them?"))})) as test:
        job = test.client.submit("desk", "add", {"a": 1, "b": 2})
        test.drain()
        (review,) = test.client.reviews()
        assert review.text == '{"a":1,"b":2}'
        test.client.decide(review.id, Decision.edit('{"a": 10, "b": 2}'))
        assert job.result().raw == "12"


def test_a_limits_key_is_filled_from_the_servers_arguments(desk):
    weather = desk.tool("weather", limits=[RateLimit(requests=1, key="sky:{city}")])
    with fleet(Ensemble("desk", shares={"weather": weather})) as test:
        jobs = [test.client.submit("desk", "weather", city) for city in ("Oslo", "Oslo", "Rome")]
        test.drain()
        assert [job.status().waiting_for for job in jobs] == [None, "the limit sky:Oslo (sky:{city})", None]
        test.advance(120)
        assert jobs[1].result().parsed["city"] == "Oslo"


def test_a_doer_calls_one_session_side_by_side_and_replays_without_it(desk):
    pid = desk.tool("pid")

    @doer
    async def ask_around(ctx) -> int:
        pids = await ctx.gather([ctx.submit(pid) for _ in range(8)])
        await ctx.sleep(60)
        return len(set(pids))

    with fleet(Ensemble("desk", shares={"ask": ask_around}), slots=8) as test:
        job = test.client.submit("desk", "ask")
        test.drain()
        desk.close()
        test.advance(61)
        assert job.result().raw == "1"
    assert desk._link._connection()._session.has_ended.is_set()


def test_an_undo_gives_the_server_the_value_to_undo(desk):
    weather = desk.tool("weather")

    @tool
    def choose_city() -> str:
        return "Oslo"

    @doer
    async def travel(ctx) -> None:
        await ctx.submit(choose_city).undo_with(weather)
        raise ToolError("no trains")

    with fleet(Ensemble("desk", shares={"travel": travel})) as test:
        job = test.client.submit("desk", "travel")
        assert job.response().error.endswith("no trains")
        assert [(each.name, each.state) for each in job.record().children][-1] == ("weather", "COMPLETED")


def test_a_server_that_dies_while_idle_costs_no_call(desk):
    first = desk.tool("pid").run()
    os.kill(first, signal.SIGKILL)
    wait_until(desk._link._connection()._session.has_ended.is_set)
    assert desk.tool("pid").run() != first


def test_the_server_is_told_of_a_cancellation(desk, tmp_path):
    mark = tmp_path / "mark"
    with fleet(Ensemble("desk", shares={"hang": desk.tool("hang")})) as test, draining(test):
        job = test.client.submit("desk", "hang", str(mark))
        wait_until(mark.exists)
        job.cancel()
        wait_until(lambda: mark.read_text() == "cancelled")


def test_a_share_is_published_with_the_servers_schema_or_else_without(desk, caplog):
    missing = MCPServer(command=["no-such-mcp-server", f"--key={KEY}"])
    shares = summary_of(Ensemble("desk", shares={"add": desk.tool("add"), "other": missing.tool("other")}))["shares"]
    assert (shares["add"]["description"], shares["add"]["schema"]["required"]) == ("Add two numbers.", ["a", "b"])
    assert shares["other"]["schema"] == {"type": "object"}
    assert "the MCP server 'no-such-mcp-server' failed" in caplog.text
    assert KEY not in caplog.text


def test_a_server_at_a_url_gets_its_headers_and_may_restart_between_calls(caplog):
    caplog.set_level("DEBUG")
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    server, stranger = MCPServer(url, headers={"Authorization": f"Bearer {KEY}"}), MCPServer(url)
    with pytest.raises(MCPUnavailable, match="Check its url, and that it is up"):
        server.tool_names()
    with listening(port, "sessions"):
        first = server.tool("pid").run()
        with pytest.raises(MCPUnavailable, match=r"refused access \(401\)"):
            stranger.tool_names()
    with pytest.raises(MCPUnavailable):
        server.tool("pid").run()
    with listening(port):
        assert server.tool("pid").run() != first
        with pytest.raises(ToolError, match=r"the key \[hidden\] has expired"):
            server.tool("quote_key").run()
        server.close()
    assert KEY not in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "takes a url"),
        ({"url": "http://localhost/mcp", "env": {"KEY": KEY}}, "takes a url"),
        ({"url": f"mcp-files --key {KEY}"}, "is not http"),
        ({"url": f"https://me:{KEY}@localhost/mcp"}, "holds credentials"),
        ({"url": "http://localhost/mcp", "headers": {"X-Key": f"{KEY}\n"}}, "'X-Key' of an MCP server cannot be sent"),
        ({"command": f"mcp-files --key {KEY}"}, "no list of text"),
        ({"command": ["mcp-files"], "env": {"KEY": None}}, "'KEY' in an MCP server's env is of type NoneType"),
    ],
)
def test_a_wrong_definition_is_refused_without_its_secret(options, complaint):
    with pytest.raises(DefinitionError, match=complaint) as refusal:
        MCPServer(**options)
    assert KEY not in str(refusal.value)


def test_a_tool_that_is_replaced_needs_no_server_even_to_be_offered_to_a_model():
    absent = MCPServer(command=["no-such-program"])
    model = ScriptedModel([ToolCall("sum", a=1, b=2), "Three."])
    desk = Ensemble("desk", [Task("Add", tools=[absent.tool("sum")])], model=model)
    with fleet(desk, replace={"sum": lambda a, b: a + b}) as test:
        assert test.client.submit("desk").result().raw == "Three."
    assert model.requests[1].messages[-1]["content"] == "3"


def test_a_server_that_is_down_gets_the_tools_retries_from_a_task_that_offers_it_and_is_caught_by_type():
    down = MCPServer(command=["no-such-program"]).tool("lookup", retries=2)

    @doer
    async def careful(ctx) -> str:
        try:
            return await ctx.submit(down)
        except MCPUnavailable:
            return "later"

    desk = Ensemble("desk", [Task("Look", tools=[down])], shares={"careful": careful}, model=ScriptedModel([]))
    with fleet(desk) as test:
        run, share = test.client.submit("desk"), test.client.submit("desk", "careful")
        for _ in range(3):
            test.drain()
            test.advance(60)
        assert "MCPUnavailable" in run.response(0).error
        assert (run.record().children[0].attempts, share.result(0).raw) == (3, "later")
