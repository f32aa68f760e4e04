"""`unique=` on Celery's own tasks and on signatures. The producer knows none of these tasks, and sends them by name."""

import subprocess
import sys
from datetime import UTC, datetime

import pytest
from celery import Celery, chord, group, signature
from celery.exceptions import ChordError, TaskRevokedError, WorkerLostError

from celery_ensemble import DefinitionError, Unique, attach
from celery_ensemble.monitoring.scheduled import scheduled_jobs
from tests.apps.dropin import single
from tests.support.keys import leaked_keys
from tests.support.servers import wait_until
from tests.support.workers import ROOT
from tests.workers.sites import PATIENCE, Site


@pytest.fixture(scope="module")
def shared_site():
    with Site(tenant_header="tenant") as site:
        site.stock_app = site.producer(attached=False)
        site.app = site.producer()
        site.worker("-P", "prefork", "-c", "3", module="unique_tasks")
        yield site


@pytest.fixture
def send(site):
    site.app.set_current()
    yield lambda name, *args, **options: site.app.send_task(name, args, **options)
    site.settle()
    wait_until(lambda: not site.redis.keys("ensemble:request:plain.*") and not leaked_keys(site.redis))


def s(name, *args):
    return signature(name, args, immutable=True)


def assert_revoked(*results):
    for result in results:
        with pytest.raises(TaskRevokedError):
            result.get(PATIENCE)


def waiting(site):
    """What each job that waits for its start is behind, by its task's id or its own."""
    return {job.id: job.behind for job in scheduled_jobs(site.broker)}


@pytest.mark.parametrize("name", ["queue", "queue_early", "limited_too"])
def test_one_runs_and_the_newest_waits(site, send, name):
    first = send(name, "d", "first", "a")
    site.noted("first")
    *displaced, last = [site.stock_app.send_task(name, ["d", f"v{number}"]) for number in range(4)]

    assert_revoked(*displaced)
    assert waiting(site) == {last.id: first.id}
    assert send("queue", "another", "other key").get(PATIENCE) == "other key"
    site.open("a")
    assert (first.get(PATIENCE), last.get(PATIENCE)) == ("first", "v3")
    assert site.notes == ["first", "other key", "v3"]


def test_a_task_that_is_skipped_is_revoked_and_fails_its_chord(site, send):
    first = send("skip", "d", "first", "a")
    site.noted("first")

    assert_revoked(send("skip", "d", "second"))
    with pytest.raises((ChordError, TaskRevokedError)):
        chord([s("skip", "d", "member"), s("skip", "e", "free")], s("act", "body")).delay().get(PATIENCE)
    site.open("a")
    assert first.get(PATIENCE) == "first"
    site.settle()
    assert site.notes == ["first", "free"]


def test_each_tenant_has_its_own_keys(site, send):
    acme, globex = {"tenant": "acme"}, {"tenant": "globex"}
    first = send("skip_stumble", "d", "first", "a", headers=acme)
    site.noted("first try 0")

    assert_revoked(*[send("skip", "d", "skipped", headers=acme) for _ in range(5)])
    assert send("skip", "d", "theirs", headers=globex).get(PATIENCE) == "theirs"
    site.open("a")
    assert first.get(PATIENCE) == "first"


def test_a_task_whose_work_is_done_makes_no_other_skip(site, send):
    links = [s("skip", "d", f"link {number}") for number in range(10)]

    assert (links[0] | links[1] | links[2]).delay().get(PATIENCE) == "link 2"
    assert [each.delay().get(PATIENCE) for each in links] == [f"link {number}" for number in range(10)]


@pytest.mark.parametrize("name", ["replace", "replace_early"])
def test_a_successor_starts_when_the_task_that_it_replaces_has_stopped(site, send, name):
    old = send(name, "d", "old", "a")
    site.noted("old")
    new = send(name, "d", "new")

    wait_until(lambda: waiting(site) == {new.id: old.id})
    assert site.notes == ["old"]
    site.open("a")
    assert new.get(PATIENCE) == "new"


def test_only_the_last_of_a_burst_runs(site, send):
    *displaced, waiter = group(s("slow_to_start", "d", f"v{number}") for number in range(5)).delay().results
    assert_revoked(*displaced)
    assert list(waiting(site)) == [waiter.id]

    assert send("debounced", "d", "last").get(PATIENCE) == "last"
    assert_revoked(waiter)
    assert site.notes == ["last"]


@pytest.mark.parametrize("name", ["queue_stumble", "skip_stumble", "replace_stumble", "debounced_stumble"])
def test_a_retry_is_not_a_newer_request(site, send, name):
    assert send(name, "d", "it").get(PATIENCE) == "it"
    assert site.notes == ["it try 0", "it try 1"]


def test_a_task_keeps_its_key_through_a_retry(site, send):
    first = send("queue_stumble", "d", "first", "a", 0.2)
    site.noted("first try 0")
    second = send("queue", "d", "second")
    wait_until(lambda: second.id in waiting(site))
    site.open("a")

    assert (first.get(PATIENCE), second.get(PATIENCE)) == ("first", "second")
    assert site.notes == ["first try 0", "first try 1", "second"]


def test_a_task_that_waits_for_its_retry_makes_others_skip_and_can_be_replaced(site, send):
    first = send("skip_stumble", "d", "first", None, 3600)
    wait_until(lambda: first.state == "RETRY")

    assert_revoked(send("skip", "d", "skipped"))
    assert send("replace", "d", "successor").get(PATIENCE) == "successor"
    assert_revoked(first)


def test_the_retry_of_a_task_that_was_replaced_as_it_ran_is_revoked(site, send):
    old = send("replace_stumble", "d", "old", "a", 3600)
    site.noted("old try 0")
    new = send("replace", "d", "new")
    wait_until(lambda: new.id in waiting(site))
    site.open("a")

    assert new.get(PATIENCE) == "new"
    assert_revoked(old)
    assert site.notes == ["old try 0", "new"]


def test_a_stray_retry_an_expired_message_and_a_copy_cost_no_task_its_place(site, send):
    send("queue", "d", "first", "a")
    site.noted("first")
    send("queue", "d", "copy", task_id="twice")
    waiter = send("queue", "d", "waiter", task_id="twice")

    assert_revoked(
        send("queue", "d", "stray", retries=1), send("queue", "d", "stale", expires=datetime(2001, 1, 1, tzinfo=UTC))
    )
    site.open("a")
    assert waiter.get(PATIENCE) == "waiter"
    assert site.notes == ["first", "waiter"]


def test_a_task_that_kills_its_process_frees_its_key(site, send):
    fatal = send("queue_early", "d", "fatal", "a", "die")
    site.noted("fatal")
    after = send("queue", "d", "after")
    site.open("a")

    with pytest.raises(WorkerLostError):
        fatal.get(PATIENCE)
    assert after.get(PATIENCE) == "after"


def test_a_key_that_cannot_be_filled_fails_the_task_and_is_named(site, send):
    with pytest.raises(Exception, match="no argument or input named 'page'"):
        send("misnamed", "d", "never").get(PATIENCE)
    assert site.notes == []


def test_the_leaves_of_a_submitted_canvas_share_keys_with_plain_tasks(site, send):
    first = send("queue", "d", "first", "a")
    site.noted("first")
    skipped = site.client.submit(s("skip", "d", "skipped") | s("act", "never"))
    assert f"Duplicate: job '{first.id}' has its unique key" in skipped.response(PATIENCE).error

    displaced = site.client.submit(s("queue", "d", "displaced"))
    wait_until(lambda: waiting(site))
    assert first.id in displaced.status().waiting_for
    last = site.client.submit(s("queue_stumble", "d", "last"))
    assert "took its place" in displaced.response(PATIENCE).error
    site.open("a")
    assert last.result(PATIENCE).raw == "last"
    assert site.notes == ["first", "last try 0", "last try 1"]


def test_no_task_waits_for_a_key_that_it_holds_itself(site, send):
    assert send("become_itself", 2).get(PATIENCE) == "itself"
    assert site.client.submit(s("become_itself", 2)).result(PATIENCE).raw == "itself"
    assert site.client.submit(s("queue", "d", "leaf"), unique=Unique("doc:d")).result(PATIENCE).raw == "leaf"


def test_a_request_waits_for_a_plain_task_whose_result_it_could_not_share(site, send):
    first = send("queue", "d", "first", "a")
    site.noted("first")
    job = site.client.submit(s("act", "request"), unique=Unique("doc:d", when_busy="skip"))

    assert job.status().waiting_for == f"job '{first.id}', which has the key 'doc:d'"
    site.open("a")
    assert job.result(PATIENCE).raw == "request"


def test_the_signature_of_an_ensemble_is_revoked_when_it_loses_its_place_and_may_get_a_kept_result(site, send):
    def run(label, gate=None, **options):
        return single.signature({"label": label, "gate": gate}, unique=Unique("k", **options))

    first = run("first", "a").delay()
    site.noted("first")
    assert_revoked(run("skipped", when_busy="skip").delay())
    assert "Duplicate" in site.client.submit(run("leaf", when_busy="skip")).response(PATIENCE).error
    displaced, last = run("displaced").delay(), run("last").delay()
    assert_revoked(displaced)
    site.open("a")
    assert (first.get(PATIENCE), last.get(PATIENCE)) == ("first", "last")

    cached = [run(label, when_busy="skip", keep=60).delay().get(PATIENCE) for label in ("kept", "unrun")]
    assert cached == ["kept", "kept"]


def test_beat_starts_nothing_while_its_last_firing_is_unfinished(site, send, tmp_path):
    def skipped(name):
        return site.workers[0].log.count(f"Discarding revoked task: {name}[")

    def runs_fired():
        return sum(each["name"] == "single.run" and each["root_id"] == each["id"] for each in site.signals)

    before = skipped("skip")
    command = [sys.executable, "-m", "celery", "-A", "tests.apps.unique_tasks", "beat", "-s", tmp_path / "schedule"]
    with subprocess.Popen(command, cwd=ROOT, env=site.environment()) as beat:
        try:
            site.noted("task", "run")
            wait_until(lambda: skipped("skip") >= before + 5 and runs_fired() >= 7, PATIENCE)
            assert sorted(site.notes) == ["run", "task"]
            site.open("beat")
            site.noted("task", "run", times=2)
        finally:
            beat.kill()


def test_the_way_back_returns_debounced_messages_and_retries_to_celerys_lists(site, send):
    debounced, retrying = send("slow_to_start", "d", "debounced"), send("skip_stumble", "e", "it", None, 3600)
    wait_until(lambda: debounced.id in waiting(site) and retrying.state == "RETRY")
    site.settle()
    site.app.control.cancel_consumer("celery", reply=True, limit=1, timeout=PATIENCE)
    try:
        assert site.broker.hand_back("celery", 4).moved == 2
        listed = "".join(site.redis.lrange("celery", 0, -1))
        assert debounced.id in listed
        assert retrying.id in listed
        assert waiting(site) == {}
        site.app.control.purge()
    finally:
        site.app.control.add_consumer("celery", reply=True, limit=1, timeout=PATIENCE)


def test_keep_is_refused_on_a_task_and_an_apps_own_attribute_is_left_alone(site):
    def one():
        return 1

    app = attach(Celery(set_as_current=False, broker=site.url))

    assert app.task(one, name="own", unique=True, shared=False, lazy=False)() == 1
    with pytest.raises(DefinitionError, match="task 'cached' has a Unique with keep"):
        app.task(one, name="cached", unique=Unique("k", when_busy="skip", keep=5), shared=False, lazy=False)
