import pytest

from celery_ensemble import Client, TaskExecutionError, TaskMetrics
from tests.support.models import streams
from tests.support.servers import RedisServer
from tests.support.workers import Worker

PATIENCE = 500
pytestmark = pytest.mark.timeout(PATIENCE + 100)


@pytest.fixture(scope="module")
def client():
    with (
        RedisServer() as redis,
        Worker("tests.apps.real_model", redis.url),
        Worker("tests.apps.real_model", redis.url),
        Client(redis.url) as client,
    ):
        yield client


def test_a_mixed_ensemble_runs_on_a_fleet_and_reports_its_usage(client):
    capitals = {"France": "Paris", "Japan": "Tokyo"}
    jobs = {country: client.submit("atlas", input={"country": country}) for country in capitals}
    for country, job in jobs.items():
        out = job.result(PATIENCE)
        assert out.raw == f"{country.upper()}: {out['ask'].raw}"
        assert capitals[country] in out.raw
        assert out["label"].metrics == TaskMetrics.EMPTY
        used = out.metrics
        assert used == out["ask"].metrics == job.record().usage
        # Our own estimate is near 20: the rest is the chat template, which only the server can count.
        assert used.input_tokens > 30
        assert 0 < used.output_tokens < 100
        assert used.cost == pytest.approx((used.input_tokens + 2 * used.output_tokens) / 1e6)


def test_streamed_tokens_make_up_the_reply(client):
    job = client.submit("atlas", "stream", {"country": "France"})
    events, out = list(job.events()), job.result(PATIENCE)
    assert streams(events) == [(False, out.raw)]
    assert "Paris" in out.raw
    assert out.metrics.input_tokens > 30
    assert out.metrics.output_tokens > 0


def test_a_reply_that_is_cut_off_is_an_error_and_is_paid_for(client):
    job = client.submit("atlas", "brief")
    with pytest.raises(TaskExecutionError, match="ReplyTruncated"):
        job.result(PATIENCE)
    assert job.record().usage.output_tokens == 3
