"""Searches and bulk changes, on a broker that is driven by hand."""

import json
import random
from datetime import UTC, datetime
from itertools import count

import pytest

from celery_ensemble import Client, InvalidRequest, JobState
from celery_ensemble.client import searching
from celery_ensemble.client.broker_link import BrokerLink
from celery_ensemble.client.searching import Change
from celery_ensemble.monitoring.failures import failure_groups
from celery_ensemble.queues.commits import Finish
from celery_ensemble.queues.records import StoredError
from celery_ensemble.queues.searches import Search
from tests.queues.rig import QUEUE

DAY = 86400


def client_of(rig):
    return Client._over(BrokerLink(rig.broker))


def ids(rig, **filters):
    return [job.id for job in client_of(rig).jobs(**filters)]


def fail(rig, claim, error="ConnectionError", task="fetch"):
    assert rig.commit(claim, Finish(JobState.FAILED, error=StoredError(error, "it is down", task=task)))


def failed(rig, *job_ids, error="ConnectionError", task="fetch", **options):
    for job_id in job_ids:
        rig.submit(job_id, **options)
        fail(rig, rig.claim(), error, task)
        rig.advance(1)


def moment(millis):
    return datetime.fromtimestamp(millis / 1000, UTC)


def search_keys(rig):
    names = rig.keys()
    return [key for key in names if key.startswith(("ensemble:labelled:", "ensemble:failures:"))]


def test_every_mix_of_filters_finds_what_a_plain_filter_of_all_jobs_finds(rig):
    chance, jobs = random.Random(16), {}
    queues = [f"queue-{number}" for number in range(15)]  # More than one script takes.
    for number in range(260):
        job_id, queue = f"{chance.choice('aZé_')}{number}", chance.choice(queues[:2] * 10 + queues)
        tags = {name: chance.choice("xy") for name in chance.sample("ab", chance.randrange(3))}
        job = jobs[job_id] = {"ensemble": queue, "tenant": chance.choice([None, "acme", "globex"]), "tags": tags}
        rig.submit(job_id, queue=queue, tenant=job["tenant"], tags=tags)
        job.update(state="QUEUED", error=None, time=rig.clock.millis)
        rig.advance(chance.choice([0, 0, 0, 1]))
        if chance.random() < 0.7:
            claim = rig.claim(queues=[queue])
            job = jobs[claim.job.id]
            job.update(time=rig.clock.millis, error=chance.choice([None, "OSError", "KeyError"]))
            job["state"] = "FAILED" if job["error"] else "COMPLETED"
            fail(rig, claim, job["error"]) if job["error"] else rig.finish(claim)

    times = [job["time"] for job in jobs.values()]
    choices = {"ensemble": queues[:3], "state": ["QUEUED", "FAILED", "COMPLETED"], "tenant": ["acme", "nobody"]}
    choices |= {"error": ["OSError"], "tags": [{"a": "x"}, {"a": "y", "b": "x"}], "since": times, "until": times}
    fits = {
        "tags": lambda job, tags: tags.items() <= job["tags"].items(),
        "since": lambda job, time: job["time"] >= time,
        "until": lambda job, time: job["time"] < time,
    }
    for size in [0, *[1, 2, 3] * 15]:
        asked = {name: chance.choice(choices[name]) for name in chance.sample(sorted(choices), size)}
        expected = [
            job_id
            for job_id, job in sorted(jobs.items(), key=lambda each: (each[1]["time"], each[0]), reverse=True)
            if all(fits[name](job, value) if name in fits else job[name] == value for name, value in asked.items())
        ]
        asked.update({name: moment(asked[name]) for name in asked.keys() & {"since", "until"}})
        assert ids(rig, **asked) == expected, asked
        assert client_of(rig).jobs(**asked).count() == len(expected), asked


def test_a_sparse_match_is_found_behind_more_rows_than_one_script_reads(rig):
    rig.submit("needle", tenant="acme", tags={"kind": "scan"})
    rig.advance(1)
    rig.submit(*(f"a-{number}" for number in range(300)), tenant="acme")
    rig.submit(*(f"b-{number}" for number in range(300)), tags={"kind": "scan"})
    assert ids(rig, tenant="acme", tags={"kind": "scan"}) == ["needle"]


def test_labels_that_read_alike_are_kept_apart(rig):
    labels = [{"tags": {"a": "b=c"}}, {"tags": {"a=b": "c"}}, {"tags": {"a": ""}}, {"tenant": "a\n{b}\0é"}]
    for number, options in enumerate(labels):
        rig.submit(str(number), **options)
    for number, options in enumerate(labels):
        assert (ids(rig, **options), client_of(rig).jobs(**options).count()) == ([str(number)], 1)


def test_a_walk_gives_each_job_once_though_jobs_change_and_arrive_meanwhile(rig):
    submitted = [f"job-{number:03}" for number in range(250)]
    rig.submit(*submitted)
    seen, newcomers = [], count()
    for job in client_of(rig).jobs():
        seen.append(job.id)
        if len(seen) % 25 == 1:
            rig.advance(1)
            rig.claim()  # The oldest, which the walk has yet to reach.
            job.cancel()
            rig.submit(f"new-{next(newcomers)}")
    assert sorted(seen) == submitted


def test_a_duration_means_so_long_ago_on_the_brokers_clock(rig):
    failed(rig, "old")
    rig.advance(3600)
    failed(rig, "new")
    assert (ids(rig, since=60), ids(rig, until=60)) == (["new"], ["old"])


def test_indexes_expire_with_their_jobs_and_plain_jobs_have_none(rig):
    rig.submit("plain")
    rig.finish(rig.claim())
    assert search_keys(rig) == []
    failed(rig, "first", tenant="acme", tags={"doc": "1"})
    assert search_keys(rig)
    assert rig.lasting_keys() == []

    rig.advance(DAY)
    assert (ids(rig, tenant="acme"), client_of(rig).jobs(error="ConnectionError").count()) == ([], 0)
    assert failure_groups(rig.broker) == []
    assert rig.store.durable or search_keys(rig) == []  # Redis expires keys by a clock of its own.
    failed(rig, "second", tenant="acme")
    assert all(b"first" not in rig.command("ZRANGE", key, 0, -1) for key in search_keys(rig) if "tag:" not in key)


def test_a_retried_job_leaves_the_indexes_of_its_error(rig):
    failed(rig, "order", tenant="acme")
    rig.broker.retry("order")
    assert client_of(rig).jobs(error="ConnectionError").count() == 0
    fail(rig, rig.claim(), "KeyError")
    assert [(group.error, group.count) for group in failure_groups(rig.broker)] == [("KeyError", 1)]
    assert ids(rig, tenant="acme", error="KeyError") == ["order"]


def test_an_outage_is_one_group_of_failures(rig):
    began = rig.clock.millis
    failed(rig, "a", "b", "c")
    failed(rig, "d", task="store")
    failed(rig, "e", error="KeyError")
    outage, *others = failure_groups(rig.broker)
    assert (outage.ensemble, outage.error, outage.task, outage.count) == (QUEUE, "ConnectionError", "fetch", 3)
    assert (outage.first_at, outage.last_at) == (moment(began), moment(began + 2000))
    assert (outage.job_id, outage.message) == ("c", "it is down")
    assert [group.job_id for group in others] == ["e", "d"]
    assert [group.count for group in failure_groups(rig.broker, since=moment(began + 1000), limit=1)] == [2]
    page = searching.page(rig.broker, Search(error="ConnectionError", failed_task="store"))
    assert [job.id for job in page.jobs] == ["d"]


def test_failures_that_release_1_left_are_found_grouped_and_retried(rig):
    for job_id, error in [("old", "ConnectionError"), ("other", "KeyError")]:
        record = {"format": 1, "id": job_id, "kind": "run", "name": QUEUE, "key": "k", "count": 0, "created": 1}
        record |= {"ensemble": QUEUE, "queue": QUEUE, "home": QUEUE, "task": f"{QUEUE}.run", "active": 0}
        record |= {"state": "FAILED", "shown": "FAILED", "error": {"type": error, "message": "", "task": "fetch"}}
        rig.command("HSET", f"ensemble:run:{job_id}", "job", json.dumps(record), "in", "null")
        rig.command("ZADD", f"ensemble:jobs:{QUEUE}:FAILED", rig.clock.millis - 1, job_id)
    failed(rig, "new")

    found = client_of(rig).jobs(error="ConnectionError")
    assert ([job.id for job in found], found.count()) == (["new", "old"], 2)
    groups = [(group.error, group.count) for group in failure_groups(rig.broker)]
    assert groups == [("ConnectionError", 2), ("KeyError", 1)]
    assert (found.retry(), ids(rig, state="FAILED")) == (2, ["other"])


def test_a_bulk_retry_keeps_the_order_and_takes_none_twice_though_each_fails_again(rig):
    submitted = [f"job-{number:03}" for number in range(130)]
    failed(rig, *submitted)
    ran, told = [], []

    def fail_again(so_far):
        told.append(so_far)
        rig.advance(1)
        while claims := rig.claims():
            ran.append(claims[0].job.id)
            fail(rig, claims[0])

    assert client_of(rig).jobs(state="failed").retry(progress=fail_again) == 130
    assert (ran, told) == (submitted, [100, 130])


def test_a_change_that_was_interrupted_does_the_rest_when_it_is_run_again(rig):
    rig.submit(*(f"job-{number}" for number in range(130)))
    assert searching.change(rig.broker, Search(), Change.CANCEL).changed == 100
    assert [client_of(rig).jobs().cancel() for _ in range(2)] == [30, 0]


def test_a_bulk_cancel_catches_jobs_that_change_state_but_spares_those_that_came_after_the_count(rig):
    rig.submit(*(f"job-{number:03}" for number in range(130)))
    cursor = searching.count(rig.broker, Search()).cursor
    while cursor:
        cursor = searching.change(rig.broker, Search(), Change.CANCEL, cursor).cursor
        rig.advance(1)
        rig.claims()
        rig.submit("newcomer")
    assert client_of(rig).jobs(state="CANCELLED").count() == 130
    assert not rig.job("newcomer").is_finished


def test_a_bulk_cancel_spares_jobs_that_came_into_its_state_after_the_count(rig):
    rig.submit("counted", "later")
    rig.claim()
    running = Search(state=JobState.RUNNING)
    count = searching.count(rig.broker, running)
    rig.advance(1)
    rig.claim()
    assert searching.change(rig.broker, running, Change.CANCEL, count.cursor).changed == count.total == 1
    assert rig.state("later") == "RUNNING"


def test_a_change_refuses_the_cursor_of_a_page(rig):
    failed(rig, "first", "second")
    with pytest.raises(InvalidRequest, match="that of a page"):
        searching.change(rig.broker, Search(), Change.RETRY, searching.page(rig.broker, Search(), limit=1).cursor)


def test_cancelling_what_is_queued_spares_a_job_that_starts_at_the_last_moment(rig, monkeypatch):
    rig.submit("first", "second")
    cancel = rig.broker.cancel

    def claim_then_cancel(job_id, **options):
        if job_id == "first":
            rig.claim()
        return cancel(job_id, **options)

    monkeypatch.setattr(rig.broker, "cancel", claim_then_cancel)
    assert client_of(rig).jobs(state="QUEUED").cancel() == 1
    assert (rig.state("first"), rig.state("second")) == ("RUNNING", "CANCELLED")


def test_a_delegation_is_cancelled_after_its_caller_and_retried_only_with_it(rig):
    rig.submit("order", tenant="acme")
    rig.launch(rig.claim(), 2, home="bar", queue="bar")
    rig.advance(1)
    client = client_of(rig)
    assert ids(rig, ensemble="bar", tenant="acme") == ["order~2", "order~1"]
    assert client.jobs(tenant="acme").cancel() == 1
    assert rig.job("order~1").error.message == "the job above it ended"

    step = searching.change(rig.broker, Search("bar"), Change.RETRY)
    assert (step.changed, step.skipped, rig.state("order")) == (0, 2, "CANCELLED")
    assert client.jobs(tenant="acme").retry() == 1
    rig.launch(rig.claim(), 2, home="bar", queue="bar")
    assert (client.jobs(error="Cancelled").count(), client.jobs("bar", tenant="acme").count()) == (0, 2)
    assert client.jobs("bar").cancel() == 2


@pytest.mark.parametrize(
    ("filters", "complaint"),
    [
        ({"state": "broken"}, "the state is 'broken'"),
        ({"since": datetime(2027, 1, 1)}, "with a time zone"),
        ({"until": -1}, "until is -1"),
        ({"tags": ["doc"]}, "a mapping of text to text"),
        ({"tenant": ""}, "the tenant is ''"),
        ({"ensemble": ""}, "the ensemble is ''"),
        ({"error": ConnectionError}, "the error's type"),
    ],
)
def test_a_bad_filter_is_refused_before_anything_is_read(filters, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        Client._over(None).jobs(**filters)
