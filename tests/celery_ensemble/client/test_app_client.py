"""A client that is given a Celery app."""

import asyncio

import pytest
from asgiref.local import Local
from celery import Celery, signals

from celery_ensemble import AsyncClient, Client, Ensemble, InvalidRequest, JobNotFound, RateLimit, WorkRequest, tool
from celery_ensemble.workers.celery.headers import inherited
from tests.support.servers import wait_until

tenant = Local()


@pytest.fixture
def app(redis_server):
    return Celery("shop", broker=redis_server.url, set_as_current=False)


@pytest.fixture
def published():
    seen = []

    def before(sender, headers, **_):
        headers["tenant"] = getattr(tenant, "name", None)
        seen.append(("before", sender, headers["id"]))

    def after(sender, headers, **_):
        seen.append(("after", sender, headers["id"]))

    signals.before_task_publish.connect(before)
    signals.after_task_publish.connect(after)
    yield seen
    signals.before_task_publish.disconnect(before)
    signals.after_task_publish.disconnect(after)


def test_it_uses_the_settings_that_the_app_has_at_its_first_use(app, redis_server):
    with Client(app) as client, Client(f"{redis_server.url}?global_keyprefix=shop:") as prefixed:
        app.conf.broker_transport_options = {"global_keyprefix": "shop:"}
        assert prefixed.job(client.submit("orders").id).status().state == "QUEUED"


def test_each_request_is_published_as_a_task_is(app, published):
    with Client(app) as client:
        client.submit_many("orders", [WorkRequest(request_id="a"), WorkRequest("ship", request_id="b")])
    names = {"a": "orders.run", "b": "orders.ship"}
    assert published == [(when, name, each) for each, name in names.items() for when in ("before", "after")]


def test_nothing_is_published_if_one_request_is_wrong(app, published):
    with Client(app) as client:
        with pytest.raises(InvalidRequest):
            client.submit_many("orders", [WorkRequest(request_id="a"), WorkRequest(input=object())])
        with pytest.raises(JobNotFound):
            client.job("a").status()
    assert published == []


def test_an_async_clients_receivers_see_the_callers_locals(app, published):
    async def submit():
        tenant.name = "acme"
        async with AsyncClient(app) as client:
            return (await client.submit("orders")).id

    with Client(app) as client:
        assert inherited(client._link.broker.get(asyncio.run(submit())).job) == {"tenant": "acme"}


def test_it_says_which_limit_a_job_waits_for(app, redis_server):
    @tool(limits=[RateLimit(requests=1, per=3600, key="crm")])
    def sync() -> None: ...

    crm = Ensemble("crm", shares={"sync": sync})
    crm.start(broker_url=redis_server.url)
    try:
        with Client(app) as client:
            client.submit("crm", "sync").result(30)
            job = client.submit("crm", "sync")
            wait_until(lambda: job.status().waiting_for == "the limit crm")
    finally:
        crm.stop()
