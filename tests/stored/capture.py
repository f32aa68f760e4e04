"""Prints a fixture: `python -m tests.stored.capture > tests/stored/format-N.json`. Old ones are never remade."""

import json
import os
from importlib import import_module

from celery import chord

from celery_ensemble import Client, Priority
from tests.support.servers import RedisServer, wait_until
from tests.support.workers import Worker

READ = {
    "string": lambda redis, key: redis.get(key),
    "hash": lambda redis, key: redis.hgetall(key),
    "list": lambda redis, key: redis.lrange(key, 0, -1),
    "set": lambda redis, key: sorted(redis.smembers(key)),
    "zset": lambda redis, key: dict(redis.zrange(key, 0, -1, withscores=True)),
}

with RedisServer() as server, Client(server.url) as client:
    os.environ["CELERY_BROKER_URL"] = server.url
    code, redis = import_module("tests.apps.released"), server.client()
    with Worker("tests.apps.released", server.url, "-X", "far,kitchen") as worker:
        client.submit("desk", "double", 21, request_id="finished-share").response(30)
        client.submit("flaky", request_id="failed-run").response(30)
        with Worker("tests.apps.released", server.url, "-Q", "far") as other:
            client.submit("graph", input={"x": 1}, request_id="finished-run").response(30)
            other.stop()
        half = client.submit("graph", input={"x": 2}, request_id="half-run")
        doer = client.submit("desk", "report", [1, 2, 3], request_id="parked-doer")
        client.submit("support", request_id="pending-review")
        (code.app.signature("graph.run", kwargs={"inputs": {"x": 3}}, task_id="adopted", queue="graph")).delay()
        header = [code.add.s(1, 2).set(task_id="member"), code.add.s(3, 4).set(queue="far")]
        chord(header, code.total.s().set(task_id="chord-body"))()
        code.add.apply_async((5, 6), task_id="countdown", countdown=5)
        wait_until(lambda: half.record().children and half.record().children[0].state == "COMPLETED")
        wait_until(lambda: "kitchen" in (doer.status().waiting_for or "") and client.reviews())
        wait_until(lambda: redis.exists("celery-task-meta-member", "ensemble:delayed", "ensemble:run:adopted") == 3)
        worker.stop()
    client.submit("graph", input={"x": 4}, request_id="waiting-run", priority=Priority.LOW)
    client.submit("desk", "double", 0, request_id="ahead", priority=Priority.HIGH)
    client.submit("desk", "double", 1, request_id="cancelled", priority=Priority.HIGH).cancel()
    code.add.apply_async((7, 8), task_id="waiting-plain")
    keys = {key: [redis.type(key), READ[redis.type(key)](redis, key)] for key in sorted(redis.scan_iter())}
    print(json.dumps({key: value for key, value in keys.items() if not key.startswith("_kombu")}, indent=1))
