"""The product beside stock Celery and Dramatiq, on one Redis, with the rounds of all contenders interleaved."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks import workloads as work
from benchmarks.fleets import PREFORK, SOLO, THREADS, Fleet, celery_fleet, dramatiq_fleet
from celery_ensemble import Client
from tests.support.servers import RedisServer

SHAPES = "fan-1000 fan-10000 chain-3 chain-200"
DRAIN, SUBMIT = f"Drain {work.DRAINED:,} plain tasks", f"Submit {work.DRAINED:,}"
Samples = dict[tuple[str, str], list[float]]


@dataclass(frozen=True)
class Row:
    work: str
    baseline: str
    ours: str
    theirs: list[float]
    mine: list[float]
    target: float | None

    @property
    def ratio(self) -> float:
        return statistics.median(self.theirs) / statistics.median(self.mine)


def _idle(server: RedisServer, events: bool) -> Iterator[tuple[tuple[str, str], float]]:
    """The differences are small, so the three fleets run at the same time, each on a database of its own."""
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


def _stock(fleet: Fleet) -> Iterator[tuple[str, float]]:
    yield DRAIN, work.drain(fleet)
    yield "Fan-out 1,000, then join", work.stock_chord(fleet, 1000)
    yield "300 runs of 3 steps", work.stock_chains(fleet, 300, 3)
    yield "Chain of 200", work.stock_chains(fleet, 1, 200)
    yield "Fan-out 10,000, then join", work.stock_chord(fleet, 10000)
    yield SUBMIT, work.delay_loop(fleet)


def _ours(fleet: Fleet) -> Iterator[tuple[str, float]]:
    yield DRAIN, work.drain(fleet)
    yield "Fan-out 1,000, then join", work.runs(fleet, "fan-1000")
    yield "300 runs of 3 steps", work.runs(fleet, "chain-3", 300)
    yield "Chain of 200", work.runs(fleet, "chain-200")
    yield "Fan-out 10,000, then join", work.runs(fleet, "fan-10000")
    yield SUBMIT, work.submit_many(fleet)


def _warm_up(fleet: Fleet, ours: bool) -> None:
    """Both sides load their scripts and open their connections before they are timed."""
    if ours:
        work.runs(fleet, "chain-3", 20)
    else:
        work.stock_chains(fleet, 20, 3)
        work.stock_chord(fleet, 20)


def sample(server: RedisServer, events: bool, rounds: int) -> Samples:
    samples: Samples = defaultdict(list)
    for _ in range(rounds):
        for key, seconds in _idle(server, events):
            samples[key].append(seconds)
        for who, ours in (("stock solo", False), ("solo", True)):
            with celery_fleet(server, ours, SOLO, events, SHAPES) as fleet:
                _warm_up(fleet, ours)
                for name, seconds in (_ours if ours else _stock)(fleet):
                    samples[name, who].append(seconds)
        if events:
            continue
        for who, ours, pools in (
            ("stock prefork", False, PREFORK),
            ("prefork", True, PREFORK),
            ("threads", True, THREADS),
        ):
            with celery_fleet(server, ours, pools, shapes="chain-3") as fleet:
                samples[DRAIN, who].append(work.drain(fleet))
                if who == "threads":
                    samples["300 runs of 3 steps", who].append(work.runs(fleet, "chain-3", 300))
        with dramatiq_fleet(server, threads=8) as fleet:
            samples[DRAIN, "Dramatiq"].append(work.drain_actors(fleet))
    return samples


_ROWS = [
    (DRAIN, "stock solo", "solo", 1.5),
    (DRAIN, "stock prefork", "solo", 2),
    (DRAIN, "stock prefork", "prefork", None),
    (DRAIN, "stock solo", "threads", None),
    (DRAIN, "Dramatiq", "solo", None),
    (DRAIN, "Dramatiq", "threads", None),
    ("Fan-out 1,000, then join", "stock solo", "solo", 2.5),
    ("Fan-out 10,000, then join", "stock solo", "solo", 2.5),
    ("300 runs of 3 steps", "stock solo", "solo", 1.5),
    ("300 runs of 3 steps", "stock solo", "threads", None),
    ("Chain of 200", "stock solo", "solo", 1.5),
    (SUBMIT, "stock solo", "solo", 7),
    *(
        (f"Idle round trip, {part}{kind}", "stock solo", "solo", None if kind == " (run)" else 1)
        for kind in ("", " (share)", " (run)")
        for part in ("median", "99th percentile")
    ),
]


def rows(samples: Samples) -> list[Row]:
    found = [
        Row(name, baseline, ours, samples[name.partition(" (")[0], baseline], samples[name, ours], target)
        for name, baseline, ours, target in _ROWS
    ]
    return [row for row in found if row.theirs and row.mine]
