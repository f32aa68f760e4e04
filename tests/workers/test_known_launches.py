"""Once a consumer has launched one run of an ensemble, the broker launches the next ones as it claims them."""

import pytest

from celery_ensemble import Client, Ensemble, RateLimit, Task, Unique
from celery_ensemble.orchestration.running.catalog import Catalog
from celery_ensemble.queues.broker import Broker
from celery_ensemble.queues.stores.redis_store import RedisStore
from celery_ensemble.workers.deliveries import Deliverer
from tests.queues.rig import QUEUE, Rig
from tests.support.keys import leaked_keys


def kitchen(second_queue=None, **options):
    first = Task("Chop {dish}", name="chop", handler=lambda ctx: f"{ctx.description} for {ctx.tenant}")
    second = Task("Serve", name="serve", context=[first], handler=lambda ctx: ctx[first].raw, queue=second_queue)
    return Ensemble(QUEUE, [first, second], **options)


class Worker:
    def __init__(self, url, ensemble):
        self.rig, self.client = Rig(RedisStore.at(url), None), Client(url)
        self._deliverer = Deliverer(Catalog(Broker(self.rig.store), [ensemble]))

    def submit(self, input=None, **options):
        return self.client.submit(QUEUE, input={"dish": "soup"} if input is None else input, **options)

    def work(self, **order):
        """Gives the names of the jobs that it was delivered."""
        names = []
        while claims := self.rig.claims(**{"may_skip_launches": True, "queues": [QUEUE, "pass"], **order}):
            for claim in claims:
                names.append(claim.job.call.name)
                self._deliverer.deliver(claim)
        return names


@pytest.fixture
def start(redis_server):
    """Gives a worker that has launched one run itself."""
    workers = []

    def start(ensemble):
        workers.append(Worker(redis_server.url, ensemble))
        workers[-1].first = workers[-1].submit()
        assert workers[-1].work() == [QUEUE, "chop", "serve"]
        return workers[-1]

    yield start
    for worker in workers:
        worker.client.close()
        worker.rig.store.close()
    assert leaked_keys(redis_server.client()) == []


@pytest.mark.parametrize("second_queue", [None, "pass"])
@pytest.mark.parametrize("options", [{}, {"tenant": "acme"}, {"unique": Unique("one")}, {"deadline": 60}], ids=str)
def test_a_run_that_the_broker_launches_is_like_one_that_a_worker_does(start, options, second_queue):
    worker = start(kitchen(second_queue))
    job = worker.submit({"dish": "stew"}, **options)

    assert worker.work() == ["chop", "serve"]
    assert job.result(0).raw == f"Chop stew for {options.get('tenant')}"
    assert [event.type for event in job.events()] == [event.type for event in worker.first.events()]


def test_a_run_that_has_started_goes_before_the_next_is_launched(start):
    worker = start(kitchen())
    for _ in range(3):
        worker.submit()
    assert worker.work() == ["chop", "serve"] * 3


def test_its_tasks_inherit_its_own_scope_and_not_that_of_the_first_run(start):
    worker = start(kitchen())
    worker.submit(trace_context={"baggage": "table=4"})
    assert "table=4" in worker.rig.claim(may_skip_launches=True).job.call.scope
    worker.rig.command("FLUSHALL")


def test_a_run_that_lacks_an_input_goes_to_the_worker_and_fails_before_any_task(start):
    worker = start(kitchen())
    job = worker.submit({"wine": "red"})
    assert worker.work() == [QUEUE]
    assert "lacks the inputs 'dish'" in job.response(0).error


@pytest.mark.parametrize("order", [{"consumer_id": "another"}, {"may_skip_launches": False}], ids=str)
def test_another_consumer_or_one_that_is_watched_launches_for_itself(start, order):
    worker = start(kitchen())
    worker.submit()
    assert worker.work(**order) == [QUEUE, "chop", "serve"]


def test_a_launch_that_is_damaged_is_passed_over(start):
    worker = start(kitchen())
    (key,) = worker.rig.command("KEYS", "ensemble:launch:*")
    for damage in ("{", '{"same_given_inputs": [], "children": 1}', '{"same_given_inputs": [], "children": [{}]}'):
        worker.rig.command("SET", key, damage, "PX", 60_000)
        job = worker.submit()
        assert worker.work() == [QUEUE, "chop", "serve"]
        assert job.result(0).raw


def test_an_ensemble_with_limits_is_always_launched_by_a_worker(start):
    worker = start(kitchen(limits=[RateLimit(concurrent=5)]))
    worker.submit()
    assert worker.work() == [QUEUE, "chop", "serve"]
