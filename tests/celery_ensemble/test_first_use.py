"""What someone who knows only the names and signatures would write."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from celery_ensemble import Decision, DefinitionError, Ensemble, Model, Review, Task, WorkRequest, create_app, run, tool
from celery_ensemble.testing import ScriptedModel, fleet


class Advice(BaseModel):
    buy: bool


@tool
def add(a: int, b: int) -> int:
    return a + b


def test_a_signature_belongs_to_its_app_in_any_thread(redis_server):
    prices = Ensemble("threaded", [Task("Quote {symbol}", handler=lambda ctx: ctx.description)])
    with create_app(prices, broker_url=redis_server.url), ThreadPoolExecutor() as threads:
        threads.submit(lambda: prices.signature({"symbol": "A"}).delay().forget()).result()
    assert redis_server.client().llen("threaded\x06\x166") == 1


@pytest.mark.parametrize(
    ("description", "given", "prompt"),
    [
        ("Handle it", "Wagyu", "Handle it\n\nThe request:\nWagyu"),
        ("Handle {input}", "Wagyu", "Handle Wagyu"),
        ("Handle it", {"card": "4111"}, "Handle it"),
    ],
)
def test_a_model_sees_a_runs_text_once_and_no_input_that_was_not_named(description, given, prompt):
    model = ScriptedModel(["done"])
    run(Task(description), inputs=given, model=model)
    assert model.requests[0].text == prompt


def test_the_tool_of_a_shared_task_gets_the_callers_text():
    with fleet(Ensemble("kitchen", shares={"cook": Task("Cook", handler=tool(lambda dish: f"hot {dish}"))})) as test:
        assert test.client.submit("kitchen", "cook", "wagyu").result(10).raw == "hot wagyu"


def test_a_handler_that_is_annotated_with_a_model_gives_that_model():
    def advise(ctx) -> Advice:
        return Advice(buy=True)

    first = Task("Advise", handler=advise)
    out = run(first, Task("Act", context=[first], handler=lambda ctx: ctx[first].parsed.buy))
    assert (out[first].parsed, out.raw) == (Advice(buy=True), "true")


def test_a_review_is_decided_by_its_id_or_by_itself():
    with fleet(Ensemble("desk", [Task("Draft", handler=lambda ctx: "text", review=Review("Send?"))])) as test:
        job = test.client.submit("desk")
        test.drain()
        test.client.decide(test.client.reviews()[0], Decision.approve())
        assert job.result(10).raw == "text"


def test_a_tool_can_be_called_and_takes_a_mapping_as_keywords():
    assert (add(1, b=2), add.run({"a": 1, "b": 2})) == (3, 3)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: run([Task("A", handler=str)]), r"run\(\*tasks\)"),
        (lambda: WorkRequest({"symbol": "A"}), "not its input"),
        (lambda: Model("m", base_url="localhost:8000"), "http://"),
    ],
)
def test_a_plausible_mistake_names_its_remedy(mistake, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        mistake()
