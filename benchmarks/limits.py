"""Three workers share one allowance, which the provider enforces over a sliding window."""

import sys
import time
from contextlib import ExitStack

from celery_ensemble import Client, Priority, WorkRequest
from tests.support.provider import Answer, FakeProvider
from tests.support.servers import RedisServer, wait_until
from tests.support.workers import Worker

PER = 10


def run(calls: int = 5000, rate: int = 100) -> list[tuple[str, str]]:
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        provider = stack.enter_context(FakeProvider(Answer("OK", delay=0.1), max_requests=rate * PER, per=PER))
        client = stack.enter_context(Client(redis.url))
        env = {"OPENAI_BASE_URL": provider.url, "BENCH_LIMIT": f"{rate * PER} {PER}"}
        for _ in range(3):
            stack.enter_context(Worker("benchmarks.apps.models", redis.url, "-c", "32", env=env))

        batch = [WorkRequest("ask", f"Document {number}", priority=Priority.LOW) for number in range(calls)]
        jobs = client.submit_many("desk", batch)
        wait_until(lambda: provider.accepted >= calls // 2, 900)
        sent = time.monotonic()
        urgent = client.submit("desk", "ask", "Urgent", priority=Priority.CRITICAL)
        urgent.result(900)
        wait_until(lambda: provider.accepted > calls, 900)

        events = [list(job.events()) for job in [*jobs, urgent]]
        assert all(each[-1].type == "task_completed" for each in events)
        deliveries = [sum(event.type in ("task_started", "task_resumed") for event in each) for each in events]
        accepted = [request for request in provider.requests if not request.refused]
        used = (len(accepted) - 1) / (accepted[-1].at - accepted[0].at) / rate
        after = [request for request in accepted if request.at >= sent]
        place = [request.body["messages"][0]["content"] for request in after].index("Urgent")
    return [
        (f"{calls:,} calls at {rate} a second, three workers: allowance used", f"{used:.1%} (target: 90% or more)"),
        ("Calls that the provider refused", f"{provider.refused / len(provider.requests):.2%} (target: under 1%)"),
        ("Deliveries a call", f"{sum(deliveries) / len(deliveries):.2f}, at most {max(deliveries)} (target: 3)"),
        (
            "A CRITICAL request sent in the middle reaches the provider",
            f"as call {place + 1} from then, in {(after[place].at - sent) * 1000:.0f} ms (target: one of the next 3)",
        ),
    ]


if __name__ == "__main__":
    for label, value in run(*map(int, sys.argv[1:])):
        print(f"{label}: {value}")
