"""An existing Celery app with some ensembles, built alike by a test and by its workers.

Tasks leave notes, wait at gates and die at armed points, all kept in a Redis database of their own.
"""

import json
import os
import signal
import sys
import time
from functools import cache

import redis
from celery import Celery, group, signals
from celery.concurrency.asynpool import AsynPool
from celery.exceptions import Reject, SoftTimeLimitExceeded
from kombu import Exchange, Queue
from kombu.common import Broadcast

from celery_ensemble import AgingPolicy, Ensemble, RateLimit, Task, attach, job_info


@cache
def board():
    return redis.Redis.from_url(os.environ["BOARD"], decode_responses=True)


def note(label):
    board().rpush("notes", label)


def wait_at(gate):
    while not board().sismember("open", gate):
        time.sleep(0.05)


def die_if_armed(point):
    if board().srem("armed", point):
        os.kill(os.getpid(), signal.SIGKILL)


def act(label, gate=None, seconds=0, then=None):
    note(label)
    if gate:
        wait_at(gate)
    time.sleep(seconds)
    if then == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if then == "exit":
        sys.exit(3)
    if then == "fail":
        raise ValueError(label)
    return label


def member(name):
    def handler(ctx):
        act(name, ctx.inputs.get(f"gate_{name}"))
        return f"{name} of {ctx.inputs['input']}"

    return Task(name, name=name, handler=handler)


def add_up(ctx):
    note("total")
    return " + ".join(output.raw for output in ctx.context_outputs)


def fail_at_first(ctx):
    attempt = job_info().attempt
    return act(f"attempt {attempt}", **(ctx.inputs if attempt == 1 else {}))


def where(ctx):
    return board().get(f"worker {os.getpgrp()}")


a, b = member("a"), member("b")
leaves = [Task("Leaf", name=f"leaf-{number}", handler=lambda ctx: act("leaf")) for number in range(120)]
pair = Ensemble("pair", [a, b, Task("Add up", name="total", context=[a, b], handler=add_up)])
line = Ensemble("line", [member("first"), member("second")])
single = Ensemble("single", [Task("Act", name="act", handler=lambda ctx: act(**ctx.inputs))])
flaky = Ensemble("flaky", [Task("Try", name="try", handler=fail_at_first, retries=1)])
timed = Ensemble("timed", [Task("Try", name="try", handler=fail_at_first, retries=1, timeout=2)])
wide = Ensemble("wide", [*leaves, Task("Count", context=leaves, handler=lambda ctx: len(ctx.context_outputs))])
split = Ensemble(
    "split", [Task("Here", name="here", handler=where), Task("There", name="there", handler=where, queue="gpu")]
)
whose_run = Ensemble("whose-run", [Task("Note the tenant", handler=lambda ctx: act(str(ctx.tenant)))])
ENSEMBLES = (pair, line, single, flaky, timed, wide, split, whose_run)


def make_app(url, *, settings=(), attached=True, aging=1800, release=1, **options):
    app = Celery("dropin", set_as_current=False)
    app.conf.update(broker_url=url, result_backend=url, task_acks_late=True, task_reject_on_worker_lost=True)
    app.conf.update(broker_connection_retry_on_startup=True, task_routes={"routed": {"queue": "side"}})
    app.conf.task_queues = [
        Queue("celery", routing_key="celery"),
        Queue("side", Exchange("side"), routing_key="side"),
        Queue("topical", Exchange("topics", "topic"), routing_key="news.#"),
        Broadcast("everyone"),
    ]
    app.conf.update(settings)
    add_tasks(app, release)
    if attached:
        ensembles = list(ENSEMBLES)
        if release > 1:
            ensembles.append(Ensemble("novel", [Task("New", handler=lambda ctx: "new", queue="celery")]))
        attach(app, *ensembles, aging=AgingPolicy.every(aging), **options)
    return app


def add_tasks(app, release):
    def task(function=None, **options):
        def register(function):
            return app.task(function, **{"name": function.__name__, "shared": False, "lazy": False, **options})

        return register(function) if function else register

    task(act)
    task(act, name="routed")
    task(act, name="early", acks_late=False)
    task(act, name="limited", rate_limit="5/s")
    one_at_a_gate = [RateLimit(concurrent=1, key="gate:{gate}")]
    task(act, name="alone", limits=one_at_a_gate)
    task(act, name="alone_early", limits=one_at_a_gate, acks_late=False)

    @task(limits=[RateLimit(concurrent=1, key="{account}")])
    def unfillable(label, **others):
        note(label)

    @task(bind=True, limits=[RateLimit(concurrent=1)])
    def alone_again(self, value):
        if not self.request.retries:
            raise self.retry(countdown=0)
        return [value, self.request.id]

    def spend(tokens):
        info = job_info()
        info.charge(input_tokens=tokens, cost=1)
        info.charge(output_tokens=tokens, cost=1)
        return [info.tenant, info.run_id, info.attempt, info.cancelled]

    task(spend, acks_late=False)
    task(spend, name="metered", limits=[RateLimit(tokens=10_000, per=3600, key="meter:{tenant}")])
    task(act, name="unheard", ignore_result=True)
    task(act, name="fragile", reject_on_worker_lost=False)
    if release > 1:
        task(act, name="novel")

    @task
    def add(x, y):
        return x + y

    @task
    def total(numbers):
        note("sum")
        return sum(numbers)

    @task
    def echo(value):
        note(f"echo {value}")
        return value

    @task
    def on_error(request, error, traceback):
        note(f"errback {type(error).__name__}")

    @task
    def on_error_later(task_id):
        note(f"errback for {task_id}")

    @task
    def patient():
        try:
            wait_at("never")
        except SoftTimeLimitExceeded:
            return "interrupted"

    @task(bind=True)
    def describe(self, *_):
        names = ("delivery_info", "properties", "headers", "root_id", "parent_id", "hostname", "eta")
        return {"at": time.time(), **{name: getattr(self.request, name) for name in names}}

    @task(bind=True, max_retries=2)
    def again(self, times, gate=None):
        act(f"try {self.request.retries}", gate)
        if self.request.retries < times:
            raise self.retry(countdown=0.05, exc=KeyError("not yet"))
        return self.request.retries

    @task(bind=True)
    def become(self, signature, gate=None):
        act("become", gate)
        return self.replace(app.signature(signature))

    @task(bind=True)
    def whose(self, *_, retries=0):
        note(str(self.request.get("customer")))
        if self.request.retries < retries:
            raise self.retry(countdown=0)

    @task
    def send_on(signature):
        app.signature(signature).delay()

    @task(bind=True)
    def spread(self, count):
        return self.replace(group(add.s(number, number) for number in range(count)))

    @task(bind=True)
    def recruit(self, number):
        self.add_to_chord(add.s(number, number))
        return number

    @task(bind=True)
    def bounce(self):
        if not self.request.delivery_info["redelivered"]:
            raise Reject(requeue=True)
        return "redelivered"


def watch_signals():
    @signals.worker_init.connect(weak=False)
    def started(sender, **_):
        board().set(f"worker {os.getpgrp()}", sender.hostname)

    @signals.task_prerun.connect(weak=False)
    def began(task, **_):
        seen = {name: getattr(task.request, name) for name in ("id", "root_id", "parent_id", "group", "hostname")}
        board().rpush("signals", json.dumps({"name": task.name, **seen}))


if "DROPIN" in os.environ:
    app = make_app(os.environ["CELERY_BROKER_URL"], **json.loads(os.environ["DROPIN"]))
    watch_signals()
    # Celery looks for dead children every five seconds, and the tests kill many.
    AsynPool.timers = property(lambda pool: {pool.maintain_pool: 0.1})
