"""What fair shares and long lines cost, and how fair they are on real workers."""

import json
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from benchmarks import workloads as work
from benchmarks.apps import stock
from benchmarks.fleets import SOLO, celery_fleet, until
from celery_ensemble import AgingPolicy, Client, Priority, WorkRequest, attach
from celery_ensemble.queues.broker import Broker
from celery_ensemble.queues.consumer.consumer import Consumer
from celery_ensemble.queues.operations.header_operations import PlainMessage
from celery_ensemble.queues.priority import queue_settings
from celery_ensemble.queues.requests import new_request
from celery_ensemble.queues.stores.redis_store import RedisStore
from tests.support.servers import RedisServer
from tests.support.workers import stop_listening

Figures = Iterator[tuple[str, str]]
ENVELOPE = json.dumps({"body": "x" * 700, "headers": {}, "properties": {}})


def _empty_broker(server: RedisServer) -> Broker:
    server.client().flushall()
    return Broker(RedisStore.at(server.url))


def _median_claims(broker: Broker, consumers: Sequence[Consumer], count: int) -> list[float]:
    """They claim in turn, so that all see the same machine."""
    times: list[list[float]] = [[] for _ in consumers]
    for _ in range(count):
        for consumer, own in zip(consumers, times, strict=True):
            began = time.perf_counter()
            (claim,) = consumer.take(1)
            own.append(time.perf_counter() - began)
            broker.ack([claim.token])
    return [statistics.median(own) for own in times]


def drains(server: RedisServer, rounds: int = 15) -> Figures:
    times: dict[int, list[float]] = {0: [], 1000: []}
    with celery_fleet(server, True, SOLO) as fleet:
        fleet.app = attach(stock.make_app(fleet.url, events=False), tenant_header="tenant")
        for _ in range(rounds):
            for tenants, own in times.items():
                own.append(work.drain(fleet, [f"tenant {number}" for number in range(tenants)]))
        stop_listening(fleet.app)
    none, many = map(statistics.median, times.values())
    yield "4,000 plain tasks of 1,000 tenants, against those of none", f"{many:.2f} / {none:.2f} s = {many / none:.2f}x"


def claims(server: RedisServer) -> Figures:
    broker, sizes = _empty_broker(server), (100, 100_000)
    for size in sizes:
        messages = [PlainMessage(f"q{size}", ENVELOPE, 6, f"tenant {number % size}") for number in range(100_000)]
        for first in range(0, len(messages), 1000):
            broker.push_header(f"{size}/{first}", messages[first : first + 1000])
    consumers = [Consumer(broker, "bench", lambda size=size: [f"q{size}"]) for size in sizes]
    few, many = _median_claims(broker, consumers, 1000)
    yield "A claim among 100,000 tenants, against 100", f"{many * 1e6:.0f} / {few * 1e6:.0f} µs = {many / few:.2f}x"


def newcomer(server: RedisServer) -> Figures:
    broker = _empty_broker(server)
    consumer = Consumer(broker, "bench", lambda: ["ingest"])
    broker.submit([new_request("ingest", WorkRequest(priority=Priority.LOW, tenant="flood")) for _ in range(100_000)])
    for state, aging, priority in (("fresh", None, Priority.LOW), ("promoted", AgingPolicy.every(1), Priority.NORMAL)):
        broker.configure_queue("ingest", queue_settings(aging, None))
        broker.tend_queues(["ingest"])
        consumer.take(10)
        broker.submit([new_request("ingest", WorkRequest(request_id=state, priority=priority, tenant=state))])
        place = next(place for place in range(1, 1000) if consumer.take(1)[0].job.id == state)
        yield f"A new tenant's request behind another's 100,000 {state} ones", f"claim number {place}"


def slot_times(server: RedisServer, seconds: float = 20) -> Figures:
    weights, sleeps = {"quick": 1, "slow": 1, "heavy": 2}, {"quick": 0.02, "slow": 0.2, "heavy": 0.05}
    with celery_fleet(server, True, [("-P", "threads", "-c", "4")] * 2) as fleet, Client(fleet.url) as client:
        client.pause(queue="tools")
        for tenant, sleep in sleeps.items():
            client.set_tenant(tenant, weight=weights[tenant])
            client.submit_many("tools", [WorkRequest("nap", sleep, tenant=tenant) for _ in range(4000)])
        client.resume(queue="tools")
        time.sleep(seconds)
        client.pause(queue="tools")
        until(lambda: not any(each.running for each in client.tenants()))
        spent = Counter({each.name: (4000 - each.waiting) * sleeps[each.name] for each in client.tenants()})
    shares = ", ".join(f"{spent[tenant] / spent.total():.1%}" for tenant in weights)
    yield "Slot time of tenants of weights 1, 1 and 2, whose tasks take 20, 200 and 50 ms", shares


def long_line(server: RedisServer, length: int = 100_000, rounds: int = 7) -> Figures:
    """Two like fleets take turns at the same work, so that the machine's drift cancels."""
    server.client().flushall()
    with (
        RedisServer() as other_server,
        celery_fleet(server, True, SOLO, shapes="chain-3") as full,
        celery_fleet(other_server, True, SOLO, shapes="chain-3") as empty,
    ):
        broker = Broker(RedisStore.at(full.url))
        for _ in range(length):
            full.app.send_task("scarce", ignore_result=True)
        until(lambda: [each.waiting for each in broker.limits_in_use(0, 1)] == [length - 1], 0.5)
        for name, action in (("plain tasks", work.drain), ("runs", lambda fleet: work.runs(fleet, "chain-3", 300))):
            speed = statistics.median(action(empty) / action(full) for _ in range(rounds))
            yield f"Speed of other {name} while {length:,} tasks wait on one key", f"{speed:.0%} of that with none"


def run() -> list[tuple[str, str]]:
    with RedisServer() as server:
        return [figure for measure in (drains, claims, newcomer, slot_times, long_line) for figure in measure(server)]


if __name__ == "__main__":
    print(*run(), sep="\n")
