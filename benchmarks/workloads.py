"""The same work for each contender. Each function returns seconds."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle

from celery import chain, chord

from benchmarks.apps.actors import make_actor
from benchmarks.fleets import Fleet, cpu_seconds, until
from celery_ensemble import Client, WorkRequest

DRAINED = 4000


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def wait_for_keys(fleet: Fleet, keys: Sequence[str]) -> float:
    """Results are looked for in Redis itself, so that no contender pays for a slow client. Only one key is polled at a
    time, so the looking costs the same in whatever order they come."""
    while keys:
        end = until(partial(fleet.redis.exists, keys[-1]), fleet.poll_seconds)
        if fleet.redis.exists(*keys) == len(keys):
            break
        keys = [key for key, value in zip(keys, fleet.redis.mget(keys), strict=True) if value is None]
    return end


def _drain(fleet: Fleet, send: Callable[[], str]) -> float:
    """From the first result to the last, of a queue that was filled while the workers were paused."""
    with fleet.paused():
        keys = [send() for _ in range(DRAINED)]
    start = until(lambda: fleet.redis.exists(*keys[:10]), 0.001)
    return wait_for_keys(fleet, keys) - start


def _result_key(result: object) -> str:
    key = f"celery-task-meta-{result}"
    result.backend.result_consumer.cancel_for(result.id)
    return key


def drain(fleet: Fleet, tenants: Sequence[str] = ()) -> float:
    headers = cycle([{"tenant": tenant} for tenant in tenants] or [None])
    return _drain(fleet, lambda: _result_key(fleet.app.tasks["noop"].apply_async(headers=next(headers))))


def drain_actors(fleet: Fleet) -> float:
    actor, backend = make_actor(fleet.url)
    return _drain(fleet, lambda: backend.build_message_key(actor.send()))


def stock_chord(fleet: Fleet, width: int) -> float:
    noop = fleet.app.tasks["noop"]
    start = time.perf_counter()
    result = chord([noop.si() for _ in range(width)], noop.si(), app=fleet.app)()
    return wait_for_keys(fleet, [f"celery-task-meta-{result}"]) - start


def stock_chains(fleet: Fleet, count: int, length: int, task: str = "noop") -> float:
    link = fleet.app.tasks[task]
    start = time.perf_counter()
    results = [chain(*(link.s() for _ in range(length)), app=fleet.app)() for _ in range(count)]
    return wait_for_keys(fleet, [f"celery-task-meta-{result}" for result in results]) - start


def plain_tasks(fleet: Fleet, count: int, task: str) -> float:
    start = time.perf_counter()
    return wait_for_keys(fleet, [_result_key(fleet.app.tasks[task].delay()) for _ in range(count)]) - start


def redis_cpu(fleet: Fleet, action: Callable[[], object]) -> float:
    """What Redis spends on some work, from its sending to its last result."""
    pid = fleet.redis.info()["process_id"]
    before = cpu_seconds(pid)
    action()
    return cpu_seconds(pid) - before


def runs(fleet: Fleet, shape: str, count: int = 1, task: str | None = None, value: object = None) -> float:
    index = f"ensemble:jobs:{shape}:COMPLETED"
    before = fleet.redis.zcard(index)
    with Client(fleet.url) as client:
        start = time.perf_counter()
        client.submit_many(shape, [WorkRequest(task, value) for _ in range(count)])
        return until(lambda: fleet.redis.zcard(index) == before + count, fleet.poll_seconds) - start


def delay_loop(fleet: Fleet) -> float:
    noop = fleet.app.tasks["noop"]
    return timed(lambda: [noop.apply_async((number,), queue="unserved") for number in range(DRAINED)])


def submit_many(fleet: Fleet) -> float:
    with Client(fleet.url) as client:
        return timed(lambda: client.submit_many("unserved", [WorkRequest("noop", n) for n in range(DRAINED)]))


def round_trips(ways: Sequence[Callable[[], object]], count: int = 1000) -> list[tuple[float, float]]:
    """The median and the 99th percentile of each, taken in turns. A pause before each lets the workers idle."""
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(count // 20):
        for once, own in zip(ways, times, strict=True):
            for _ in range(20):
                time.sleep(0.003)
                own.append(timed(once))
    return [(own[count // 2], own[count * 99 // 100]) for own in map(sorted, times)]
