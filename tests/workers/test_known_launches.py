"""Once a consumer has launched one run of an ensemble, the broker launches the next ones as it claims them."""

import pytest
from celery import Celery

from celery_ensemble import Client, Ensemble, Priority, RateLimit, Task, Unique, WorkRequest
from celery_ensemble.orchestration.running.catalog import Catalog
from celery_ensemble.queues.broker import Broker
from celery_ensemble.queues.records import Amounts, Limit, Need
from celery_ensemble.queues.stores.redis_store import RedisStore
from celery_ensemble.workers.deliveries import Deliverer
from tests.queues.rig import QUEUE, Rig
from tests.support.keys import leaked_keys
from tests.support.servers import wait_until
from tests.support.workers import Worker as WorkerProcess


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
        while claims := self.rig.claims(**{"broker_may_launch": True, "queues": [QUEUE, "pass"], **order}):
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
    assert "table=4" in worker.rig.claim(broker_may_launch=True).job.call.scope
    worker.rig.command("FLUSHALL")


def test_a_run_that_lacks_an_input_goes_to_the_worker_and_fails_before_any_task(start):
    worker = start(kitchen())
    job = worker.submit({"wine": "red"})
    assert worker.work() == [QUEUE]
    assert "lacks the inputs 'dish'" in job.response(0).error


@pytest.mark.parametrize("order", [{"consumer_id": "another"}, {"broker_may_launch": False}], ids=str)
def test_another_consumer_or_one_that_is_watched_launches_for_itself(start, order):
    worker = start(kitchen())
    worker.submit()
    assert worker.work(**order) == [QUEUE, "chop", "serve"]


def test_a_launch_that_is_damaged_is_passed_over(start):
    worker = start(kitchen())
    (key,) = worker.rig.command("KEYS", "ensemble:launch:*")
    for damage in (
        "{",
        '{"repeatable_for_inputs": [], "children": 1}',
        '{"repeatable_for_inputs": [], "children": [{}]}',
    ):
        worker.rig.command("SET", key, damage, "PX", 60_000)
        job = worker.submit()
        assert worker.work() == [QUEUE, "chop", "serve"]
        assert job.result(0).raw


def test_an_ensemble_with_limits_is_always_launched_by_a_worker(start):
    worker = start(kitchen(limits=[RateLimit(concurrent=5)]))
    worker.submit()
    assert worker.work() == [QUEUE, "chop", "serve"]


def test_a_run_whose_first_task_is_on_another_queue_is_launched_by_a_worker_and_keeps_its_priority(redis_server):
    worker = Worker(redis_server.url, Ensemble(QUEUE, [Task("Plate", handler=lambda ctx: "plated", queue="pass")]))
    worker.submit()
    assert worker.work() == [QUEUE, "plate"]
    worker.submit(priority=Priority.LOW)
    urgent = worker.submit(priority=Priority.CRITICAL)

    assert worker.rig.claim(broker_may_launch=True, queues=[QUEUE, "pass"]).job.id == urgent.id
    worker.client.close()
    worker.rig.store.close()


def test_a_run_that_other_code_gave_a_limit_is_launched_by_a_worker(start):
    worker = start(kitchen())
    worker.submit(), worker.submit()
    need = Need([Limit("stove", concurrent=1, per=60_000)], 0, Amounts(), span="job")
    claims = worker.rig.claims(2, consumer_id="with-limits")
    for claim in claims:
        worker.rig.broker.state_need(claim, need)
    worker.rig.finish(claims[0])

    assert worker.work() == [QUEUE, "chop", "serve"]


def test_a_rate_limit_that_a_command_puts_on_runs_holds(redis_server):
    with (
        WorkerProcess("tests.apps.one_step", redis_server.url, "-P", "threads"),
        Client(redis_server.url) as client,
        Celery(broker=redis_server.url, set_as_current=False) as app,
    ):
        client.submit("errand").result(30)
        assert app.control.rate_limit("errand.run", "1/h", reply=True, limit=1, timeout=30)
        jobs = client.submit_many("errand", [WorkRequest() for _ in range(4)])

        wait_until(
            lambda: jobs[0].status().state == "COMPLETED" and all(job.status().state != "QUEUED" for job in jobs)
        )
        assert jobs[-1].record().children == []
