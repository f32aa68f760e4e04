"""What a release stored opens whole in every later one."""

import json
from pathlib import Path

import pytest
from celery import Celery

from celery_ensemble import Client, Decision
from tests.support.workers import Worker

WRITE = {
    "string": lambda redis, key, value: redis.set(key, value),
    "hash": lambda redis, key, value: redis.hset(key, mapping=value),
    "list": lambda redis, key, value: redis.rpush(key, *value),
    "set": lambda redis, key, value: redis.sadd(key, *value),
    "zset": lambda redis, key, value: redis.zadd(key, value),
}


@pytest.mark.parametrize("fixture", ["format-1.json"])
def test_work_that_a_release_left_in_redis_is_read_and_finished(fixture, redis_server):
    redis = redis_server.client()
    for key, (kind, value) in json.loads((Path(__file__).parent / fixture).read_text()).items():
        WRITE[kind](redis, key, value)

    with Client(redis_server.url) as client, Celery(backend=redis_server.url, set_as_current=False) as stock:
        finished = client.job("finished-run")
        assert finished.result(0).raw == "1 right"
        assert finished.result(0)["left"].parsed == {"x": 1, "none": []}
        assert [event.type for event in finished.events()][-1] == "run_completed"
        assert client.submit("desk", "double", 21, request_id="finished-share").response(0).parsed == 42
        assert client.job("waiting-run").status().queue_position == 0
        assert client.job("failed-run").retry()
        (review,) = client.reviews()
        assert (review.job_id, json.loads(review.text)) == ("pending-review", {"amount": 40})
        client.decide(review.id, Decision.approve())

        with Worker("tests.apps.released", redis_server.url):
            expected = {
                "waiting-run": "4 right",
                "half-run": "2 right",
                "parked-doer": "12 hot soup",
                "pending-review": "Done: refunded 40",
                "failed-run": "attempt 1 mended",
                "ahead": "0",
            }
            assert {name: client.job(name).result(60).raw for name in expected} == expected
            plain = {"waiting-plain": 15, "countdown": 11, "chord-body": 10, "adopted": "3 right"}
            assert {name: stock.AsyncResult(name).get(60) for name in plain} == plain

        assert client.job("cancelled").status().state == "CANCELLED"
        assert [child.attempts for child in client.job("parked-doer").record().children[:3]] == [1, 1, 1]
        assert client.job("pending-review").result(0).metrics.model_calls == 2
