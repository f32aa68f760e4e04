"""Images, history, and the messages of an output."""

import json

import pytest
from pydantic import BaseModel

from celery_ensemble import (
    Agent,
    DefinitionError,
    Ensemble,
    Image,
    InvalidInput,
    Model,
    RateLimit,
    Task,
    TaskExecutionError,
    doer,
    run,
    tool,
)
from celery_ensemble.orchestration.execution import model_tasks
from celery_ensemble.testing import ScriptedModel, fleet
from tests.support.provider import Answer
from tests.support.provider_answers import messages_of

PHOTO = "https://example.com/cat.png"
SCAN = Image.from_bytes(b"\x89PNG" * 50_000, "image/png")
PART = {"type": "image_url", "image_url": {"url": PHOTO}}


class Count(BaseModel):
    cats: int


@tool
def look() -> str:
    """Look."""
    return "a cat"


@pytest.mark.parametrize(
    ("api", "parts"),
    [
        ("chat", [{"type": "text", "text": "Describe"}, PART]),
        (
            "responses",
            [{"type": "input_text", "text": "Describe"}, {"type": "input_image", "image_url": PHOTO, "detail": "auto"}],
        ),
    ],
)
def test_an_image_is_sent_as_a_part_of_the_question(server, api, parts):
    for image in (PHOTO, Image(PHOTO), {"url": PHOTO}, PART):
        run(Task("Describe", images=[image]), model=Model("m", base_url=server.url, api=api))
    assert [messages_of(each.body)[0]["content"] for each in server.requests] == [parts] * 4


def test_an_image_is_never_sent_or_counted_as_text():
    model = ScriptedModel(lambda prompt: "A cat.", rate_limit=RateLimit(tokens=100_000, per=1))
    shares = {
        "unplaced": Task("Describe", images=lambda ctx: [ctx.inputs["page"]]),
        "placed": Task("Describe {page}", images=lambda ctx: [ctx.inputs["page"]]),
    }
    with fleet(Ensemble("desk", shares=shares, model=model)) as test:
        out = test.client.submit("desk", "unplaced", {"page": SCAN, "tone": "dry"}).result(30)
        test.client.submit("desk", "placed", {"page": SCAN.url}).result(30)
    assert [each.text for each in model.requests] == ['Describe\n\nThe request:\n{"tone": "dry"}', "Describe [image 1]"]
    assert {each.messages[0]["content"][1]["image_url"]["url"] for each in model.requests} == {SCAN.url}
    assert out.metrics.input_tokens < 1100


@pytest.mark.parametrize("description", ["Describe {input}", "Describe"])
def test_image_parts_in_an_input_are_refused_with_the_remedy(description):
    with pytest.raises(TaskExecutionError, match=r"InvalidInput.*images="):
        run(Task(description), inputs=[PART], model=ScriptedModel([]))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Image("/tmp/cat.png"), "from_bytes"),
        (lambda: Image("file:///tmp/cat.png"), "from_bytes"),
        (lambda: Image.from_bytes("text", "image/png"), "no bytes"),
        (lambda: Image.from_bytes(b"%PDF", "application/pdf"), "image/png"),
    ],
)
def test_what_is_no_image_is_refused(make, words):
    with pytest.raises(InvalidInput, match=words):
        make()


@pytest.mark.parametrize(
    ("what", "value", "words"),
    [
        ("images", PHOTO, "Give a list"),
        ("images", [7], "not the URL"),
        ("history", "Hello", "messages"),
        ("history", [{"role": "robot", "content": "Hi"}], "0.role"),
        ("history", [{"role": "user"}], "no content"),
        ("history", [{"role": "tool", "content": "3"}], "tool_call_id"),
        ("history", [{"role": "user", "content": [{"type": "text"}]}], "lacks its text"),
    ],
)
def test_bad_images_or_history_name_the_fault_as_soon_as_they_are_known(what, value, words):
    with pytest.raises(DefinitionError, match=words):
        Task("Go", **{what: value})
    with pytest.raises(TaskExecutionError, match=f"(?s)InvalidInput.*{words}"):
        run(Task("Go", **{what: lambda ctx: value}), model=ScriptedModel([]))


def test_a_handler_takes_no_images():
    with pytest.raises(DefinitionError, match="both handler and images"):
        Task("Go", handler=str, images=[PHOTO])


@pytest.mark.parametrize(("api", "next_api"), [("chat", "chat"), ("responses", "responses"), ("responses", "chat")])
def test_the_messages_of_one_task_are_the_history_of_the_next(server, api, next_api):
    server.reply = [Answer(calls=[("look", {})], reasoning="Let me look."), "A cat.", "Black."]
    task = Task("{question}", tools=[look], agent=Agent("a vet", "help"), history=lambda ctx: ctx.inputs["history"])

    def turn(api, question, history):
        model = Model("m", base_url=server.url, api=api)
        return run(task, inputs={"question": question, "history": history}, model=model)[task].messages

    messages = turn(next_api, "Its colour?", json.loads(json.dumps(turn(api, "What is it?", []))))
    sent = messages_of(server.requests[-1].body)
    assert [each["role"] for each in sent] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert sent[2].get("reasoning_content") == ("Let me look." if api == next_api else None)
    assert "provider_data" not in str(server.requests[-1].body)
    assert [each["content"] for each in messages] == ["What is it?", None, "a cat", "A cat.", "Its colour?", "Black."]


def test_a_doer_gets_the_whole_output_of_a_task_or_a_tool():
    count, seen = Task("Count the cats", output_type=Count), []

    @doer
    async def census(ctx) -> None:
        seen[:] = [await ctx.submit(count).output(), await ctx.submit(look).output()]

    census.with_model(ScriptedModel([Count(cats=2)])).run()
    counted, looked = seen
    assert (counted.parsed, counted.metrics.model_calls) == (Count(cats=2), 1)
    assert counted.messages[-1] == {"role": "assistant", "content": '{"cats": 2}'}
    assert (looked.raw, looked.messages) == ("a cat", [])


def test_messages_keep_their_images_unless_those_make_them_too_large(monkeypatch):
    task = Task("Describe", images=[PHOTO, SCAN])

    def kept():
        _, *images = run(task, model=ScriptedModel(["A cat."]))[task].messages[0]["content"]
        return [each["image_url"]["url"] for each in images if "image_url" in each]

    assert kept() == [PHOTO, SCAN.url]
    monkeypatch.setattr(model_tasks, "MAX_BYTES", len(SCAN.url))
    assert kept() == [PHOTO]


def test_an_image_of_bytes_is_refused_as_the_text_of_a_prompt():
    with pytest.raises(TaskExecutionError, match="Pass it with images="):
        run(Task("See {page}"), inputs={"page": Image.from_bytes(b"PNG", "image/png")}, model=ScriptedModel([]))
