import resource
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from celery_ensemble import Ensemble, Grade, Model, RateLimit, Task, TaskExecutionError, quick_question
from celery_ensemble.orchestration.models.model_calls import MOST_429S, MOST_SERVER_ERRORS
from celery_ensemble.testing import ScriptedModel, fleet
from tests.support.models import ask, asker, held
from tests.support.provider import Answer, Failure

LATER = {"retry-after": "600"}


class Score(BaseModel):
    points: int = Field(ge=0, le=10)


@pytest.fixture
def model(server):
    return Model("m", base_url=server.url, rate_limit=RateLimit(concurrent=1))


def finish(test, job):
    for _ in range(100):
        test.drain()
        if job.status().state != "WAITING":
            return job.response(0)
        test.advance(60)
    raise AssertionError(job.status())


def test_a_server_error_backs_off_parked_and_holds_up_nobody(server, model):
    server.reply = [Failure(503, "Overloaded.", headers=LATER), "OK"]
    with fleet(asker(model)) as test:
        first, second = ask(test, "ab")
        assert second.result(30).raw == "OK"
        assert first.status().state == "WAITING"
        assert "Overloaded." in first.status().waiting_for
        assert held(test) == []
        test.advance(600)
        assert (first.result(30).raw, first.record().attempts) == ("OK", 1)


def test_a_models_timeout_is_tried_again(server):
    server.reply = [Answer(hold=lambda: True), "OK"]
    with fleet(asker(Model("m", base_url=server.url, timeout=0.3))) as test:
        (job,) = ask(test, "a")
        assert finish(test, job).result == "OK"
        assert any("no full reply in 0.3 s" in event.data.get("reason", "") for event in job.events())


@pytest.mark.parametrize(
    ("status", "retries", "calls"),
    [(500, 0, MOST_SERVER_ERRORS), (500, 1, 2 * MOST_SERVER_ERRORS), (429, 0, MOST_429S)],
)
def test_a_server_that_never_recovers_fails_the_task(server, model, status, retries, calls):
    server.reply = [Failure(status, "Not now.")]
    with fleet(asker(model, retries=retries)) as test:
        error = finish(test, *ask(test, "a")).error
        assert "times in a row" in error
        assert "Not now." in error
        assert (len(server.requests), held(test)) == (calls, [])


def test_a_success_starts_the_count_of_errors_again(server, model):
    errors = [Failure(500)] * (MOST_SERVER_ERRORS - 1)
    server.reply = [*errors, "not JSON", *errors, '{"points": 3}']
    with fleet(asker(model, output_type=Score)) as test:
        assert finish(test, *ask(test, "a")).parsed == {"points": 3}


@pytest.mark.parametrize(
    ("failure", "fix"),
    [
        (Failure(429, code="insufficient_quota"), "Add some, or use another key"),
        (Failure(401), "Set a valid one"),
        (Failure(404), "Check the model's name"),
        (Failure(400, code="context_length_exceeded"), "Shorten it"),
    ],
)
def test_a_lasting_fault_fails_at_once_and_pauses_nobody(server, model, failure, fix):
    server.reply = [failure, "OK"]
    with fleet(asker(model, retries=3)) as test:
        first, second = ask(test, "ab")
        test.drain()
        assert fix in first.response(0).error
        assert (second.result(0).raw, len(server.requests), held(test)) == ("OK", 2, [])


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (Answer('{"poi', finish="length", usage=(9, 4)), "ReplyTruncated", "Raise max_tokens"),
        (Answer(refusal="I would rather not.", usage=(9, 4)), "ModelRefusal", "I would rather not."),
        (Answer(finish="content_filter", usage=(9, 4)), "ModelRefusal", "content filter"),
    ],
)
def test_a_refusal_or_a_cut_off_is_its_own_error_and_is_paid_for(server, model, answer, kind, words):
    server.reply = [answer]
    with pytest.raises(TaskExecutionError, match=words) as failed:
        Ensemble("judge", [Task("Score it", output_type=Score, retries=2)], model=model).run()
    assert (failed.value.error.type, failed.value.output.metrics.total_tokens, len(server.requests)) == (kind, 13, 1)


def test_an_invalid_reply_goes_back_with_its_errors(server, model):
    server.reply = ['{"points": 11}', 'Sorry:\n```json\n{"points": 10}\n```']
    task = Task("Score it", output_type=Score)
    out = Ensemble("judge", [task], model=model).run()
    assert (out[task].parsed, out.metrics.model_calls) == (Score(points=10), 2)
    asked, said, complaint = server.requests[1].body["messages"]
    assert '"maximum":10' in asked["content"]
    assert said == {"role": "assistant", "content": '{"points": 11}'}
    assert "points: Input should be less than or equal to 10" in complaint["content"]
    assert server.requests[1].body["response_format"]["json_schema"]["strict"]


def test_a_server_that_takes_no_schema_is_asked_in_the_prompt(server, model):
    server.reply = lambda body: Failure(400, "No response_format.") if "response_format" in body else '{"points": 1}'
    assert (
        Ensemble("judge", [Task("Score it", output_type=Score)], model=model).run().task_outputs[0].parsed.points == 1
    )


def test_corrections_end_after_three_and_a_retry_asks_again(server, model):
    server.reply = ["Lovely."] * 4 + ['{"points": 9}']
    with fleet(asker(model, output_type=Score)) as test:
        (job,) = ask(test, "a")
        assert "still invalid after 3 corrections" in job.response(30).error
        assert job.record().usage.model_calls == len(server.requests) == 4
        job.retry()
        assert job.response(30).parsed == {"points": 9}
        assert job.record().usage.model_calls == 5


@pytest.mark.parametrize(
    ("have", "want", "used"),
    [
        ("SMALL MEDIUM LARGE", None, "MEDIUM"),
        ("SMALL MEDIUM LARGE", Grade.SMALL, "SMALL"),
        ("SMALL LARGE", None, "LARGE"),
        ("SMALL MEDIUM", Grade.LARGE, "MEDIUM"),
        ("MEDIUM LARGE", Grade.SMALL, "MEDIUM"),
    ],
)
def test_a_missing_grade_takes_the_nearest_and_the_larger_first(have, want, used):
    models = {Grade[name]: ScriptedModel([name]) for name in have.split()}
    assert Ensemble("graded", [Task("Who?", model=want)], model=models).run().raw == used


def test_a_tasks_own_model_wins_and_a_quick_question_is_small():
    models = {grade: ScriptedModel([grade.name]) for grade in Grade}
    assert Ensemble("graded", [Task("Who?", model=ScriptedModel(["own"]))], model=models).run().raw == "own"
    assert quick_question.with_model(models).run("Who?") == "SMALL"
    assert quick_question.with_model(models).run("Who?", grade=Grade.LARGE) == "LARGE"


def test_a_low_limit_on_open_files_is_raised(model):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, before[1]))
    try:
        quick_question.with_model(replace(model, api_key="a-client-of-its-own")).run("Why?")
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 512
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
