"""How replies are read, through both APIs, and how a rejected request is mended."""

import json

import pytest
from pydantic import BaseModel, HttpUrl

from celery_ensemble import (
    Budget,
    DefinitionError,
    Ensemble,
    Model,
    ModelError,
    Price,
    Task,
    TaskExecutionError,
    run,
    tool,
)
from celery_ensemble.orchestration.calling import resolve
from celery_ensemble.orchestration.models.prompts import ModelBusy, Prompt
from celery_ensemble.orchestration.models.provider import complete
from celery_ensemble.orchestration.models.reply_text import answer_in, answer_so_far
from celery_ensemble.orchestration.models.turns import assistant_message
from celery_ensemble.testing import fleet
from tests.support.models import ask, asker, draining, streams
from tests.support.provider import Answer, Failure, Raw

HELLO = [{"role": "user", "content": "Hello"}]
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class Link(BaseModel):
    url: HttpUrl


class Dish(BaseModel):
    name: str


@tool
def look(item: str = "") -> str:
    """Look it up."""
    return "found"


@pytest.fixture
def call(server):
    def call(*script, stream=False, prompt=None, **settings):
        server.reply = script or server.reply
        model = Model("m", base_url=server.url, **settings)
        return resolve(complete(model, prompt or Prompt(HELLO), len if stream else None), "models")

    return call


def events(*chunks):
    return Raw("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks), "text/event-stream")


def deltas(*each):
    return events(*({"choices": [{"delta": delta}]} for delta in each), {"choices": [{"finish_reason": "stop"}]})


def failure_of(server, *, task=None, **settings):
    with pytest.raises(TaskExecutionError) as failed:
        run(task or Task("Say something forbidden"), model=Model("m", base_url=server.url, **settings))
    return failed.value.error


@both_apis
@both_ways
def test_cached_tokens_have_their_own_price(server, api, stream):
    server.reply = [Answer("OK", usage=(1000, 100), cached=800)]

    def cost(price):
        return run(Task("Hi", stream=stream), model=Model("m", base_url=server.url, api=api, price=price)).metrics.cost

    assert cost(Price(10, 20, cached_input=1)) == pytest.approx((200 * 10 + 800 + 100 * 20) / 1e6)
    assert cost(Price(10, 20)) == pytest.approx((1000 * 10 + 100 * 20) / 1e6)


def test_tokens_that_are_only_in_the_total_count_against_a_budget(server):
    server.reply, server.habits = [Answer(calls=[("look", {})])], {"m": "reasoning_only_in_the_total"}
    model = Model("m", base_url=server.url)
    with pytest.raises(TaskExecutionError, match="BudgetExceeded") as failed:
        Ensemble("thrifty", [Task("Go", tools=[look])], model=model, budget=Budget(tokens=500)).run()
    assert failed.value.output.metrics.total_tokens == 103 * len(server.requests) <= 500


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Hm.</think>\n\nYes", "Yes"),
        ('```json\n{"refund": 500}\n```</think>{"refund": 20}', '{"refund": 20}'),
        ("<think>Hm.</think>Close it with </think>.", "Close it with </think>."),
        ('{"tag": "</think>"}', '{"tag": "</think>"}'),
        ('Use text.split("</think>")[-1].', 'Use text.split("</think>")[-1].'),
        ("Split on </think> and keep the rest.", "Split on </think> and keep the rest."),
        ('Is it "</think>"? No.</think>Yes', "Yes"),
        ("End it with `</think>`.", "End it with `</think>`."),
        ("It goes between <think> and </think>.", "It goes between <think> and </think>."),
        ("  Plain  ", "  Plain  "),
    ],
)
def test_reasoning_is_cut_from_a_reply_and_a_mention_of_its_tag_is_not(text, answer):
    assert answer_in(text) == answer


def test_a_stream_shows_no_marked_reasoning_and_no_half_of_a_character():
    text = "<think>Hm.</think>Hi \ud83d\ude00"
    assert {answer_so_far(text[:end]) for end in range(len(text) + 1)} == {"", "H", "Hi", "Hi ", "Hi 😀"}


def test_a_stream_restarts_when_its_text_turns_out_to_have_been_reasoning(server):
    heard = []
    server.reply = [
        Answer("Perhaps 500 </think>\n20", hold=lambda: streams(heard) != [(False, "Perhaps 500")], hold_after=2)
    ]
    model = Model("m", base_url=server.url)
    with fleet(Ensemble("desk", [Task("Go", stream=True)], model=model, listeners=[heard.append])) as test:
        job = test.client.submit("desk")
        with draining(test):
            assert job.result(30).raw == "20"
        assert streams(job.events()) == [(False, "Perhaps 500"), (True, "20")]


@pytest.mark.parametrize("answer", [Answer("Half a", finish="abort"), Answer("<think>Let me see")])
def test_a_doubtful_ending_is_paid_for_and_tried_again(server, answer):
    server.reply = [answer, "Whole"]
    with fleet(asker(Model("m", base_url=server.url))) as test:
        (job,) = ask(test, "a")
        test.drain()
        test.advance(60)
        assert (job.result(30).raw, job.record().usage.model_calls) == ("Whole", 2)


@both_apis
def test_a_filter_that_rejects_the_prompt_is_a_refusal(server, api):
    server.habits = {"m": "content_filter"}
    assert (failure_of(server, api=api).type, len(server.requests)) == ("ModelRefusal", 1)


@pytest.mark.parametrize(
    ("api", "params", "advice"),
    [
        ("chat", {"max_completion_tokens": 20}, "max_completion_tokens"),
        ("chat", {"reasoning_effort": "high"}, "max_completion_tokens"),
        ("responses", {"max_output_tokens": 20}, "max_output_tokens"),
        ("responses", {"max_tokens": 20}, "max_tokens"),
        ("responses", {}, "max_output_tokens"),
    ],
)
def test_a_cut_off_names_the_parameter_that_applies(server, api, params, advice):
    server.reply, server.habits = [Answer(finish="length")], {"m": "refuses_max_tokens"}
    error = failure_of(server, api=api, params=params)
    assert (error.type, f"Raise {advice} in" in error.message) == ("ReplyTruncated", True)


def test_a_response_that_used_its_whole_limit_was_cut_off_whatever_its_status(call):
    endings = [
        call(Answer("Once", usage=(9, used)), api="responses", params={"max_tokens": 3}).ending for used in (2, 3)
    ]
    assert endings == ["stop", "length"]


@both_apis
def test_one_rejected_schema_costs_no_other_its_strictness_or_its_usage(server, call, api, caplog):
    server.habits = {"m": "rejects_uri_format"}
    for kind in (Link, Link, Dish):
        reply = call(Answer("{}", usage=(7, 3)), stream=True, prompt=Prompt(HELLO, output_type=kind), api=api)
        assert (reply.input_tokens, reply.output_tokens) == (7, 3)
    assert [bool(each.body.keys() & {"response_format", "text"}) for each in server.requests] == [
        True,
        False,
        False,
        True,
    ]
    assert caplog.text.count("in the prompt alone") == 1


def test_a_rejection_that_names_nothing_loses_only_what_caused_it(server, call):
    server.reply = lambda body: Failure(400) if "stream_options" in body else "{}"
    call(stream=True, prompt=Prompt(HELLO, output_type=Dish))
    assert "response_format" in server.requests[-1].body


def pieces(*each):
    return [
        {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}
        for fields, name, arguments in each
    ]


@pytest.mark.parametrize(
    ("stream", "calls"),
    [
        (pieces(({}, "a", "{}"), ({}, "a", '{"n"'), ({}, None, ": 2}")), [("a", "{}"), ("a", '{"n": 2}')]),
        (pieces(({"id": "0"}, "a", "{}"), ({"id": "0"}, "a", '{"n": 2}')), [("a", "{}"), ("a", '{"n": 2}')]),
        (pieces(({"id": ""}, "a", ""), ({"id": ""}, "b", "")), [("a", "{}"), ("b", "{}")]),
        (pieces(({}, "a", '{"n"'), ({}, "a", ": 1}"), ({}, "a", "")), [("a", '{"n": 1}')]),
        (
            pieces(({"id": "x"}, "a", "{"), ({"id": "y"}, "b", "{}"), ({"id": "x"}, None, "}")),
            [("a", "{}"), ("b", "{}")],
        ),
        (pieces(({}, "a", '{"n": "\\ud83d"}')), [("a", '{"n": "\\ufffd"}')]),
    ],
)
def test_streamed_calls_are_told_apart_however_they_are_numbered(call, stream, calls):
    reply = call(deltas(*stream), stream=True)
    assert [(each.name, each.arguments) for each in reply.calls] == calls
    assert len({each.id for each in reply.calls if each.id}) == len(calls)


def test_fields_that_we_do_not_know_are_gathered_from_a_stream_and_sent_back(server, call):
    def detail(**fields):
        return {"channel": "analysis", "reasoning_details": [{"index": 0, **fields}]}

    text, sealed = {"type": "reasoning.text"}, {"type": "reasoning.encrypted", "data": "abc"}
    stream = deltas(detail(**text, text="Let "), detail(**text, text="me", signature="s"), detail(**sealed))
    reply = call(stream, stream=True)
    call("OK", prompt=Prompt([*HELLO, assistant_message(reply), *HELLO]))
    details = [{"index": 0, **text, "text": "Let me", "signature": "s"}, {"index": 0, **sealed}]
    said = {"role": "assistant", "content": "", "channel": "analysis", "reasoning_details": details}
    assert server.requests[-1].body["messages"][1] == said


def test_the_model_is_shown_the_arguments_that_it_got_wrong(server):
    server.reply = [Answer(calls=[("look", '{"item": '), ("look it up!", "{}")]), "Done"]
    run(Task("Go", tools=[look]), model=Model("m", base_url=server.url))
    _, turn, complaint, _ = server.requests[1].body["messages"]
    assert [list(each["function"].values()) for each in turn["tool_calls"]] == [["look", "{}"], ["look_it_up_", "{}"]]
    assert complaint["content"].endswith('corrected. You wrote: {"item":')


def test_auto_moves_a_model_to_responses_once_and_chat_says_what_to_set(server):
    server.habits, task = {"m": "tools_only_through_responses"}, Task("Go", tools=[look])
    assert 'api="responses"' in failure_of(server, task=task, api="chat").message
    for _ in range(2):
        run(task, model=Model("m", base_url=server.url))
    assert [each.path.rpartition("/")[2] for each in server.requests] == ["completions"] * 2 + ["responses"] * 2


def test_params_of_chat_completions_are_translated_for_responses(server, call):
    params = {"max_tokens": 9, "reasoning_effort": "low", "verbosity": "low", "temperature": 1, "tool_choice": "auto"}
    call(api="responses", params=params, prompt=Prompt(HELLO, output_type=Dish))
    body = server.requests[0].body
    assert body["text"].pop("format")["schema"]["required"] == ["name"]
    assert body == {
        "model": "m",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
        "text": {"verbosity": "low"},
        "temperature": 1,
    }


def test_a_model_that_has_no_reasoning_is_no_longer_asked_for_it(server, call):
    server.reply = lambda body: Failure(400, "Encrypted content is not supported.") if "include" in body else "OK"
    assert [call(api="responses").text for _ in range(2)] == ["OK", "OK"]
    assert len(server.requests) == 3


@both_ways
@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (Answer(refusal="No"), "refusal"),
        (Answer("No", finish="content_filter"), "refusal"),
        (Answer("No", finish="steered"), "unknown"),
    ],
)
def test_a_response_that_did_not_complete_is_no_success(call, stream, answer, ending):
    reply = call(answer, api="responses", stream=stream)
    assert (reply.text, reply.ending) == ("No", ending)


@pytest.mark.parametrize(
    ("step", "kind", "words"),
    [
        (Answer("one two", cut_after=2), ModelBusy, "before"),
        (events({"type": "error", "code": "server_error", "message": "Oops"}), ModelBusy, "Oops"),
        (events({"type": "response.failed", "response": {"error": {"message": "Oops"}}}), ModelBusy, "Oops"),
        (events({"type": "error", "code": "context_length_exceeded"}), ModelError, "too long"),
        (Raw('{"choices": []}'), ModelError, "not a response"),
        (Failure(404, "No route /v1/responses"), ModelError, "base_url"),
    ],
)
def test_faults_of_the_responses_api_are_told_apart(call, step, kind, words):
    with pytest.raises(kind, match=words):
        call(step, api="responses", stream=True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api": "rest"}, '"chat" or'),
        ({"api_key": 7}, "a function"),
        ({"api_key": lambda tenant: ""}, "job_info"),
        ({"fallback": ["other"]}, "Give models"),
    ],
)
def test_bad_settings_are_refused_where_the_model_is_defined(settings, words):
    with pytest.raises(DefinitionError, match=words):
        Model("m", **settings)
