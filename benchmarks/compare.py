"""The product beside stock Celery and Dramatiq, on one Redis.

A shared machine's speed drifts within seconds. So contenders are up at the same time, each on a database of its
own, and do each piece of work one straight after the other."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from benchmarks import workloads as work
from benchmarks.fleets import PREFORK, SOLO, THREADS, Fleet, celery_fleet, dramatiq_fleet
from celery_ensemble import Client
from tests.support.servers import RedisServer

SHAPES = "fan-1000 fan-10000 chain-3 chain-200"
DRAIN, SUBMIT = f"Drain {work.DRAINED:,} plain tasks", f"Submit {work.DRAINED:,}"
FAN, WIDE = "Fan-out 1,000, then join", "Fan-out 10,000, then join"
RUNS, CHAIN = "300 runs of 3 steps", "Chain of 200"
BESIDE_DRAMATIQ = f"{DRAIN}, beside Dramatiq"
DOERS = "The same 300 as doers"
CPU_OF_RUNS, CPU_OF_TASKS = "Redis's CPU for 300 runs of three 5 ms tasks", "Redis's CPU for 1,000 plain 5 ms tasks"
Samples = dict[tuple[str, str], list[float]]
Timings = Iterator[tuple[tuple[str, str], float]]


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    ours: str
    theirs: list[float]
    mine: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.mine)


def _idle(server: RedisServer, events: bool) -> Timings:
    with (
        celery_fleet(server, False, SOLO, events) as stock,
        celery_fleet(server, True, [(*pool, "-Q", "celery") for pool in SOLO], events, db=1) as plain,
        celery_fleet(server, True, SOLO, events, "chain-1", db=2) as ensembles,
        Client(ensembles.url) as client,
    ):
        ways = {
            ("", "stock solo"): lambda: stock.app.tasks["noop"].delay().get(),
            ("", "solo"): lambda: plain.app.tasks["noop"].delay().get(),
            (" (share)", "solo"): lambda: client.submit("tools", "noop").response(),
            (" (run)", "solo"): lambda: client.submit("chain-1").response(),
        }
        for (kind, who), (median, tail) in zip(ways, work.round_trips(list(ways.values())), strict=True):
            yield (f"Idle round trip, median{kind}", who), median
            yield (f"Idle round trip, 99th percentile{kind}", who), tail


def _warm_up(fleet: Fleet, ours: bool) -> None:
    """Both sides load their scripts and open their connections before they are timed."""
    if ours:
        work.runs(fleet, "chain-3", 20)
    else:
        work.stock_chains(fleet, 20, 3)
        work.stock_chord(fleet, 20)


def _solo(server: RedisServer, events: bool) -> Timings:
    with (
        celery_fleet(server, False, SOLO, events) as stock,
        celery_fleet(server, True, SOLO, events, SHAPES, db=1) as ours,
    ):
        _warm_up(stock, False)
        _warm_up(ours, True)
        short = [
            (FAN, lambda: work.stock_chord(stock, 1000), lambda: work.runs(ours, "fan-1000")),
            (RUNS, lambda: work.stock_chains(stock, 300, 3), lambda: work.runs(ours, "chain-3", 300)),
            (CHAIN, lambda: work.stock_chains(stock, 1, 200), lambda: work.runs(ours, "chain-200")),
        ]
        for name, theirs, mine in [
            (DRAIN, lambda: work.drain(stock), lambda: work.drain(ours)),
            *short * 3,
            (WIDE, lambda: work.stock_chord(stock, 10000), lambda: work.runs(ours, "fan-10000")),
            (SUBMIT, lambda: work.delay_loop(stock), lambda: work.submit_many(ours)),
        ]:
            yield (name, "stock solo"), theirs()
            yield (name, "solo"), mine()
            if name == RUNS:
                yield (DOERS, "declared runs"), mine()
                yield (DOERS, "solo"), work.runs(ours, "tools", 300, "in_turn", 3)


def _pools(server: RedisServer) -> Timings:
    with (
        celery_fleet(server, False, PREFORK) as stock,
        celery_fleet(server, True, PREFORK, db=1) as prefork,
        celery_fleet(server, True, THREADS, shapes="chain-3", db=2) as threads,
    ):
        for who, fleet in (("stock prefork", stock), ("prefork", prefork), ("threads", threads)):
            yield (DRAIN, who), work.drain(fleet)
        yield (RUNS, "threads"), work.runs(threads, "chain-3", 300)


def _dramatiq(server: RedisServer) -> Timings:
    with dramatiq_fleet(server, threads=8) as theirs, celery_fleet(server, True, SOLO, db=1) as ours:
        for _ in range(3):
            yield (BESIDE_DRAMATIQ, "Dramatiq"), work.drain_actors(theirs)
            yield (BESIDE_DRAMATIQ, "solo"), work.drain(ours)


def _redis_cpu(server: RedisServer) -> Timings:
    """Only one fleet is up at a time, so that the other's heartbeats are not counted."""
    with celery_fleet(server, False, PREFORK) as stock:
        stock.poll_seconds = 0.2  # Looking for results costs Redis too.
        work.stock_chains(stock, 20, 3, "brief")
        yield (CPU_OF_RUNS, "stock prefork"), work.redis_cpu(stock, lambda: work.stock_chains(stock, 300, 3, "brief"))
        yield (CPU_OF_TASKS, "stock prefork"), work.redis_cpu(stock, lambda: work.plain_tasks(stock, 1000, "brief"))
    with celery_fleet(server, True, PREFORK, shapes="brief-3") as ours:
        ours.poll_seconds = 0.2
        work.runs(ours, "brief-3", 20)
        yield (CPU_OF_RUNS, "prefork"), work.redis_cpu(ours, lambda: work.runs(ours, "brief-3", 300))
        yield (CPU_OF_TASKS, "prefork"), work.redis_cpu(ours, lambda: work.plain_tasks(ours, 1000, "brief"))


def sample(server: RedisServer, events: bool, rounds: int) -> Samples:
    samples: Samples = defaultdict(list)
    for _ in range(rounds):
        without_events = () if events else chain(_pools(server), _dramatiq(server), _redis_cpu(server))
        for key, seconds in chain(_idle(server, events), _solo(server, events), without_events):
            samples[key].append(seconds)
    return samples


_ROWS = [
    (DRAIN, "stock solo", "solo"),
    (DRAIN, "stock prefork", "solo"),
    (DRAIN, "stock prefork", "prefork"),
    (DRAIN, "stock solo", "threads"),
    (BESIDE_DRAMATIQ, "Dramatiq", "solo"),
    (FAN, "stock solo", "solo"),
    (WIDE, "stock solo", "solo"),
    (RUNS, "stock solo", "solo"),
    (RUNS, "stock solo", "threads"),
    (DOERS, "declared runs", "solo"),
    (CHAIN, "stock solo", "solo"),
    (CPU_OF_RUNS, "stock prefork", "prefork"),
    (CPU_OF_TASKS, "stock prefork", "prefork"),
    (SUBMIT, "stock solo", "solo"),
    *(
        (f"Idle round trip, {part}{kind}", "stock solo", "solo")
        for kind in ("", " (share)", " (run)")
        for part in ("median", "99th percentile")
    ),
]


def rows(samples: Samples) -> list[Row]:
    found = [
        Row(name, baseline, ours, samples[name.partition(" (")[0], baseline], samples[name, ours])
        for name, baseline, ours in _ROWS
    ]
    return [row for row in found if row.theirs and row.mine]
