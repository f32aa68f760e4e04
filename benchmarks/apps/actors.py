"""Dramatiq, which acknowledges late by default, with results stored."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend


def make_actor(url: str) -> tuple[dramatiq.Actor, RedisBackend]:
    broker, backend = RedisBroker(url=url), RedisBackend(url=url)
    broker.add_middleware(Results(backend=backend))
    return dramatiq.actor(lambda: 1, actor_name="noop", broker=broker, store_results=True), backend


if "BENCH_DRAMATIQ" in os.environ:
    broker = make_actor(os.environ["BENCH_DRAMATIQ"])[0].broker
