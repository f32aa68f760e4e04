import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
import time
import traceback
import urllib.request
from email.utils import formatdate
from pathlib import Path

import pytest
from pydantic import BaseModel

from celery_ensemble.orchestration.definitions.model import Model
from celery_ensemble.orchestration.errors import ModelError
from celery_ensemble.orchestration.models import provider
from celery_ensemble.orchestration.models.prompts import ModelBusy, Prompt, Reply, ToolSpec
from celery_ensemble.orchestration.models.provider_clients import Access
from celery_ensemble.orchestration.models.token_counts import estimate_tokens
from tests.support.provider import Answer, Failure, FakeProvider, Raw

KEY = "gk-AbCd1234EfGh5678WxYz"
HELLO = Prompt([{"role": "user", "content": "Hello there"}])
both_ways = pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])


class Dish(BaseModel):
    name: str


TYPED = Prompt(HELLO.messages, output_type=Dish)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture
def ask(loop, server):
    def ask(*script, prompt=HELLO, on_text=None, **settings):
        server.reply = script or server.reply
        model = Model("small", **{"base_url": server.url, **settings})
        return asyncio.run_coroutine_threadsafe(provider.complete(model, prompt, on_text), loop).result()

    return ask


def events(*chunks):
    return Raw("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "text/event-stream")


@both_ways
def test_local_server_needs_no_key_and_reports_usage(ask, on_text):
    assert ask(Answer("Good day", usage=(7, 3)), on_text=on_text) == Reply("Good day", (), 7, 3)


def test_environment_gives_the_server_and_the_key(ask, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    ask(base_url=None)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_default_server_without_a_key_fails_before_any_client_is_made(ask, monkeypatch):
    monkeypatch.setattr("openai.AsyncOpenAI", None)
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY"):
        ask(base_url=None)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"base_url": "ftp://127.0.0.1/v1", "api_key": "key"}, "not an HTTP address"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "not a valid address"),
        ({"api_key": "two\nlines"}, "Copy it again"),
        ({"params": {"seed": object()}}, "params are JSON"),
    ],
)
def test_bad_settings_name_the_fix(ask, settings, words):
    with pytest.raises(ModelError, match=words):
        ask(**settings)


def test_params_go_in_the_request_even_if_unknown(ask, server):
    ask(
        params={
            "top_k": 4,
            "extra_body": {"min_p": 1},
            "extra_headers": {"x-team": "a"},
            "tool_choice": "auto",
        }
    )
    assert server.requests[0].body == {"model": "small", "messages": HELLO.messages, "top_k": 4, "min_p": 1}
    assert server.requests[0].headers["x-team"] == "a"


def test_stream_passes_on_each_piece_of_text(ask):
    heard = []
    assert ask("one two three", on_text=heard.append).text == "one two three"
    assert heard == ["one", " two", " three"]


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
def test_listeners_own_error_is_not_blamed_on_the_server(ask, kind):
    def fail(text):
        raise kind("mine")

    with pytest.raises(kind, match=r"^mine$"):
        ask(on_text=fail)


@both_ways
def test_tool_calls_come_back_whole(ask, server, on_text):
    prompt = Prompt(HELLO.messages, [ToolSpec("stock", "Look it up", {"type": "object"})])
    reply = ask(Answer(calls=[("stock", {"item": "egg"}), ("stock", "")]), prompt=prompt, on_text=on_text)
    assert [(c.name, c.arguments) for c in reply.calls] == [("stock", '{"item": "egg"}'), ("stock", "{}")]
    assert server.requests[0].body["tools"][0]["function"]["name"] == "stock"


def test_streamed_calls_without_an_index_are_told_apart_by_id(ask):
    calls = [{"id": name, "function": {"name": name, "arguments": {"n": 1}}} for name in "ab"]
    chunk = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}
    assert [call.name for call in ask(events(chunk), on_text=print).calls] == ["a", "b"]


@both_ways
def test_missing_usage_is_estimated(ask, on_text):
    reply = ask(Answer("x" * 400, usage=False), on_text=on_text)
    assert (reply.input_tokens, reply.output_tokens) == (estimate_tokens(HELLO), 100)


@pytest.mark.parametrize(("letter", "about"), [("a", 250), ("я", 600), ("語", 1000)])
def test_estimate_allows_for_the_script(letter, about):
    prompt = Prompt([{"role": "user", "content": letter * 1000}])
    assert estimate_tokens(prompt) == pytest.approx(about, rel=0.1)


@both_ways
@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (Answer("No", finish="length"), "length"),
        (Answer("No", finish="content_filter"), "refusal"),
        (Answer(refusal="No"), "refusal"),
    ],
)
def test_cut_off_and_refused_replies_are_returned(ask, answer, ending, on_text):
    reply = ask(answer, on_text=on_text)
    assert (reply.text, reply.ending) == ("No", ending)


@both_ways
def test_rejected_schema_is_dropped_and_not_sent_again(ask, server, on_text):
    ask(Failure(400), "{}", prompt=TYPED, on_text=on_text)
    ask(prompt=TYPED, on_text=on_text)
    assert ["response_format" in request.body for request in server.requests] == [True, False, False]


def test_rejection_for_another_reason_does_not_turn_schemas_off(ask, server):
    with pytest.raises(ModelError, match="temperature"):
        ask(Failure(400, "Bad temperature"), prompt=TYPED)
    ask("{}", prompt=TYPED)
    assert server.requests[-1].body["response_format"]["json_schema"]["strict"]


def test_server_that_rejects_stream_options_keeps_its_schema(ask, server):
    ask(Failure(422, "Unknown field stream_options"), "{}", prompt=TYPED, on_text=print)
    assert server.requests[-1].body.keys() == {"model", "messages", "stream", "response_format"}


@pytest.mark.parametrize(
    ("headers", "after"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "7"}, 7),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "soon", "retry-after-ms": "nan"}, None),
    ],
)
def test_rate_limit_carries_the_servers_wait(ask, server, headers, after):
    with pytest.raises(ModelBusy) as caught:
        ask(Failure(429, headers=headers))
    assert (caught.value.limited, caught.value.after, len(server.requests)) == (True, after, 1)


def test_wait_may_be_a_date(ask):
    with pytest.raises(ModelBusy) as caught:
        ask(Failure(503, headers={"retry-after": formatdate(time.time() + 600, usegmt=True)}))
    assert caught.value.after == pytest.approx(600, abs=30)


@pytest.mark.parametrize(
    "step",
    [
        *map(Failure, (408, 409, 500, 503)),
        Raw("<h1>Bad gateway</h1>", "text/html", 502),
        Answer("one two three", cut_after=2),
        events({"choices": [{"delta": {"content": "one"}}]}),
        events({"error": {"message": "Overloaded"}}),
    ],
)
def test_passing_faults_may_be_tried_again(ask, step):
    with pytest.raises(ModelBusy) as caught:
        ask(step, on_text=print)
    assert not caught.value.limited


def test_timeout_bounds_the_whole_call(ask):
    with pytest.raises(ModelBusy, match="raise its timeout"):
        ask(Answer(hold=lambda: True), timeout=0.1)


def test_server_that_has_stopped_may_be_tried_again(ask):
    with FakeProvider() as gone:
        pass
    with pytest.raises(ModelBusy, match="connection failed"):
        ask(base_url=gone.url)


@both_ways
@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Failure(429, code="insufficient_quota"), "no credit"),
        (Failure(429, "Request too large for small"), "Shorten the prompt"),
        (Failure(401), "OPENAI_API_KEY"),
        (Failure(403), "may use this model"),
        (Failure(404), "model's name"),
        (Failure(400, code="context_length_exceeded"), "too long"),
        (Failure(500, headers={"x-should-retry": "false"}), "not to try it again"),
        (Raw('{"detail": "No such field"}', status=422), "No such field"),
        (Raw('{"error": {"code": 402}}'), "no credit"),
        (Raw("<h1>Welcome</h1>", "text/html"), "not a chat completion"),
        (Raw('{"choices": []}'), "not a chat completion"),
        (Raw("[]"), "not a chat completion"),
    ],
)
def test_lasting_faults_name_the_fix(ask, step, words, on_text):
    with pytest.raises(ModelError, match=words):
        ask(step, on_text=on_text)


@pytest.mark.parametrize("status", [401, 429])
@pytest.mark.parametrize("echo", [KEY, "gk-AbCd*******WxYz", "gk-AbCd...WxYz", "****WxYz", "x" * 850 + KEY * 9])
def test_key_is_in_no_part_of_an_error(server, loop, status, echo):
    async def trace():
        try:
            await provider.complete(Model("small", base_url=server.url, api_key=KEY), HELLO, None)
        except (ModelBusy, ModelError) as error:
            assert error.__cause__ is error.__context__ is None
            return "".join(traceback.TracebackException.from_exception(error, capture_locals=True).format())

    server.reply = [Failure(status, f"Bad key: {echo}.")]
    text = asyncio.run_coroutine_threadsafe(trace(), loop).result()
    assert "Bad key" in text
    assert "AbCd" not in text
    assert "WxYz" not in text


def test_login_in_the_address_is_sent_but_never_shown(ask, server, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(ModelError) as caught:
        ask(Failure(401, "Not open@sesame"), base_url=server.url.replace("//", "//ana:open%40sesame@"))
    assert server.requests[0].headers.getall("authorization") == ["Basic YW5hOm9wZW5Ac2VzYW1l"]
    assert "sesame" not in str(caught.value) + caplog.text


def test_more_than_a_thousand_calls_are_in_flight_at_once(server, loop):
    """It needs 2,500 open files. The first call raises the limit on those."""
    server.reply = [Answer("OK", hold=lambda: server.peak < 1100)]
    model = Model("small", base_url=server.url, timeout=60)
    calls = [asyncio.run_coroutine_threadsafe(provider.complete(model, HELLO, None), loop) for _ in range(1100)]
    assert {call.result().text for call in calls} == {"OK"}


FORKING = """
import asyncio, os, sys, threading
from celery_ensemble import Model
from celery_ensemble.orchestration.models.prompts import Prompt
from celery_ensemble.orchestration.models.provider import complete
assert "openai" not in sys.modules

def start():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop

def ask(loop):
    call = complete(Model("small", base_url=sys.argv[1], timeout=20), Prompt([]), len)
    print(asyncio.run_coroutine_threadsafe(call, loop).result().text, flush=True)

loop = start()
ask(loop)
if os.fork() == 0:
    ask(start())
    sys.exit()
os.wait()
ask(loop)
"""


def test_parent_and_forked_child_both_call_and_exit_in_silence(server):
    command = [sys.executable, "-W", "ignore:This process", "-c", FORKING, server.url]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("OK\n" * 3, "")


@pytest.mark.parametrize("limit", ["--max-requests=2", "--max-tokens=25"])
def test_fake_provider_enforces_its_limits_as_a_process(ask, limit):
    command = [sys.executable, "-m", "tests.support.provider", limit, "--usage", "7", "3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[3]) as process:
        try:
            url = process.stdout.readline().strip()
            ask(base_url=url)
            ask(base_url=url)
            with pytest.raises(ModelBusy) as caught:
                ask(base_url=url)
            with urllib.request.urlopen(url.replace("/v1", "/stats")) as response:
                stats = json.load(response)
        finally:
            process.terminate()
    assert 30 < caught.value.after <= 60
    assert (stats["accepted"], stats["refused"], stats["tokens"]) == (2, 1, 20)


def test_a_version_or_a_title_is_not_taken_for_a_secret():
    headers = {"X-Title": "Acme Support", "X-Token": "made-up-token"}
    model = Model(
        "m", base_url="http://127.0.0.1:1/v1?api-version=2024-10-21&sig=made-up-sig", params={"extra_headers": headers}
    )
    assert {*Access.of(model).secrets} & {*headers.values(), "2024-10-21", "made-up-sig"} == {
        "made-up-token",
        "made-up-sig",
    }
