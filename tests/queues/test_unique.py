"""Unique keys and `start_at` in the broker: what the model of one key leaves out."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from celery_ensemble import (
    AgingPolicy,
    DefinitionError,
    DoerContext,
    Ensemble,
    InvalidRequest,
    Priority,
    QueueFull,
    Unique,
    WorkRequest,
    doer,
    job_info,
    tool,
)
from celery_ensemble.client.broker_link import BrokerLink
from celery_ensemble.queues.records import Call, Kind
from celery_ensemble.queues.requests import new_request
from celery_ensemble.queues.starts import unique_rule
from celery_ensemble.testing import fleet
from tests.queues.rig import LEASE, QUEUE, name_of

KEY = Unique("k")
SKIP, REPLACE = Unique("k", when_busy="skip"), Unique("k", when_busy="replace")
DAY = 86400


def submit(rig, request_id, unique, queue=QUEUE, **options):
    return rig.broker.submit([new_request(queue, WorkRequest(request_id=request_id, unique=unique, **options))])[0]


def keys_with(rig, part):
    keys = rig.keys()
    return [key for key in keys if part in key]


def waiting_for(rig, job_id):
    return BrokerLink(rig.broker).status(job_id).waiting_for


def test_a_job_waits_for_its_start_and_its_deadline_counts_from_then(rig):
    start = datetime.fromtimestamp(rig.clock() + 3600, timezone(timedelta(hours=5)))
    rig.submit("job", start_at=start, deadline=60)

    rig.advance(3599)
    assert rig.order() == []
    assert rig.state("job") == "WAITING"
    assert waiting_for(rig, "job") == f"its start, at {start.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    rig.advance(60)
    assert rig.state("job") == "QUEUED"
    rig.advance(1)
    assert rig.job("job").error.type == "DeadlineExceeded"
    assert rig.lasting_keys() == []


def test_a_job_does_not_age_before_its_start(rig):
    rig.configure(AgingPolicy.every(60, Priority.HIGH))
    rig.submit("scheduled", start_at=600, priority=Priority.LOW)
    rig.advance(600)
    rig.submit("fresh")

    assert rig.order() == ["fresh", "scheduled"]


def test_a_start_that_has_passed_is_now(rig):
    rig.submit("past", start_at=datetime(2001, 1, 1, tzinfo=UTC), deadline=60)
    rig.submit("zero", start_at=0)

    assert rig.order() == ["past", "zero"]


def test_a_repeat_does_not_put_off_the_start_or_the_debounce(rig):
    for _ in range(2):
        rig.submit("scheduled", start_at=10)
        rig.submit("debounced", unique=Unique("k", debounce=10))
        rig.advance(5)

    assert sorted(rig.order()) == ["debounced", "scheduled"]


def test_a_batch_that_is_repeated_does_not_bring_back_what_lost_its_place(rig):
    for _ in range(2):
        rig.submit("a", "b", "c", unique=KEY)

    assert [rig.state(each) for each in "abc"] == ["QUEUED", "CANCELLED", "WAITING"]
    assert rig.job("b").error.describe() == "Replaced: job 'c' took its place"
    assert waiting_for(rig, "c") == "job 'a', which has the key 'k'"


def test_a_key_belongs_to_its_queue_and_its_tenant(rig):
    assert submit(rig, "a", SKIP) == "a"
    assert submit(rig, "b", SKIP, tenant="acme") == "b"
    assert submit(rig, "c", SKIP, queue="bar") == "c"
    assert submit(rig, "d", SKIP, tenant="acme") == "b"
    assert rig.broker.find("d") is None


def test_a_key_is_filled_from_the_input_and_long_ones_stay_apart(rig):
    by_text = Unique("{tenant}:{{x}}:{text}", when_busy="skip")
    texts = ["é" * 5000 + "1", "é" * 5000 + "2", "é" * 5000 + "1", {"a": 1, "b": 2}, {"b": 2, "a": 1}]

    ids = [submit(rig, str(n), by_text, input={"text": text}, tenant="acme") for n, text in enumerate(texts)]

    assert ids == ["0", "1", "0", "3", "3"]
    assert rig.job("3").call.unique.key == 'acme:{x}:{"a": 1, "b": 2}'
    assert len(rig.job("0").call.unique.key) < 250
    with pytest.raises(InvalidRequest, match="no argument or input named 'text'"):
        submit(rig, "5", by_text, tenant="acme")


def test_a_successor_waits_until_all_beneath_the_job_that_it_replaces_has_stopped(rig):
    submit(rig, "old", REPLACE)
    rig.launch(rig.claim(), 300)
    *_, committing, dying = claims = rig.claims(300)
    while more := rig.claims(300):
        claims += more
    submit(rig, "new", REPLACE)

    for claim in claims:
        if claim not in (committing, dying):
            rig.finish(claim)
    rig.finish(committing)
    assert rig.order() == []
    assert waiting_for(rig, "new") == "job 'old', which has the key 'k'"
    rig.live(LEASE + 4)

    new = rig.claim()
    assert name_of(new) == "new"
    rig.finish(new)
    assert rig.lasting_keys() == []


def test_a_job_keeps_its_key_while_it_is_parked(rig):
    rig.submit("first", "second", unique=KEY)
    rig.launch(rig.claim(), 1)
    order = []
    while claims := rig.claims(5):
        order.append([name_of(claim) for claim in claims])
        rig.finish(claims[0])

    assert order == [["first~1"], ["first"], ["second"]]


def test_a_retry_waits_for_its_own_earlier_attempt_to_stop(rig):
    submit(rig, "job", KEY)
    earlier = rig.claim()
    rig.broker.cancel("job")

    assert rig.broker.retry("job")
    assert waiting_for(rig, "job") == "its earlier attempt to stop"
    assert not rig.finish(earlier)
    assert rig.order() == ["job"]


@pytest.mark.parametrize("unique", [Unique("k", debounce=5), REPLACE])
@pytest.mark.parametrize("producer", ["attached", "stock"])
def test_a_message_that_a_slow_worker_brings_late_does_not_take_the_place_of_a_newer_one(rig, unique, producer):
    for task_id in ("old", "new"):
        rig.push(task_id) if producer == "attached" else rig.push_as_stock(task_id)
    old = rig.claim()
    rig.advance(0.001)
    new = rig.claim()

    for claim in (new, old):
        call = Call(
            Kind.PLAIN, "task", "", ref=name_of(claim), task="task", unique=unique_rule(unique, dict, None, "task")
        )
        rig.broker.adopt_task(claim, call)

    revoked = rig.claim()
    assert (name_of(revoked), revoked.revoked) == ("old", True)
    assert not rig.job(f"plain.{new.token}").is_finished


def test_a_doer_that_is_replaced_undoes_its_work_before_its_successor_starts():
    ledger = []

    @tool
    def book(room: str) -> str:
        ledger.append(f"booked {room}")
        return room

    @tool(retries=1)
    def unbook(room: str) -> None:
        if job_info().attempt == 1:
            raise ConnectionError
        ledger.append(f"unbooked {room}")

    @doer
    async def stay(ctx: DoerContext, room: str) -> None:
        await ctx.submit(book, room).undo_with(unbook)
        await ctx.receive("paid")

    with fleet(Ensemble("hotel", shares={"stay": stay})) as test:
        old = test.client.submit("hotel", "stay", "attic", unique=REPLACE)
        test.drain()
        new = test.client.submit("hotel", "stay", "suite", unique=REPLACE)
        new.send("paid")
        test.drain()
        assert new.status().waiting_for == f"job '{old.id}', which has the key 'k'"
        test.advance(60)
        new.result()

        assert ledger == ["booked attic", "unbooked attic", "booked suite"]
        assert old.response().error == f"Replaced: job '{new.id}' took its place"


def test_a_kept_job_outlasts_its_queues_expiry_and_then_nothing_is_left(rig):
    cached = Unique("k", when_busy="skip", keep=3 * DAY)
    submit(rig, "first", cached)
    rig.finish(rig.claim())

    for key in ("ensemble:request:first", f'ensemble:unique:["{QUEUE}","","k"]'):
        assert 3 * DAY - 60 < rig.command("PTTL", key) / 1000 <= 3 * DAY
    rig.advance(3 * DAY - 1)
    assert submit(rig, "second", cached) == "first"
    rig.advance(1)
    assert submit(rig, "third", cached) == "third"


def test_a_full_queue_still_answers_a_request_that_is_skipped(rig):
    rig.configure(capacity=1)
    submit(rig, "first", SKIP)

    assert submit(rig, "second", SKIP) == "first"
    with pytest.raises(QueueFull):
        submit(rig, "third", REPLACE)
    assert rig.state("first") == "QUEUED"


def test_a_job_whose_deadline_passed_unseen_does_not_answer(rig):
    submit(rig, "first", SKIP, deadline=5)
    rig.advance(5)

    assert submit(rig, "second", SKIP) == "second"


@pytest.mark.parametrize("spoil", [("HSET", "job", "{"), ("DEL",)])
def test_a_holder_whose_record_is_spoiled_does_not_keep_its_key(rig, spoil):
    rig.submit("first", "second", unique=KEY)
    rig.command(spoil[0], "ensemble:request:first", *spoil[1:])
    rig.advance(60)

    second = rig.claim()
    assert name_of(second) == "second"
    rig.finish(second)
    assert keys_with(rig, "unique") == []


def test_a_waiter_whose_record_is_spoiled_harms_no_other_job(rig):
    rig.submit("first", "second", unique=KEY)
    rig.command("HSET", "ensemble:request:second", "job", "{")

    assert rig.finish(rig.claim())
    assert keys_with(rig, "unique") == []
    assert submit(rig, "third", SKIP) == "third"
    assert rig.order() == ["third"]


def test_a_job_whose_key_is_spoiled_still_finishes(rig):
    submit(rig, "first", KEY)
    claim = rig.claim()
    rig.command("SET", f'ensemble:unique:["{QUEUE}","","k"]', "1")

    assert rig.finish(claim)
    assert rig.state("first") == "COMPLETED"


def test_a_purge_cancels_what_waits_for_its_start(rig):
    rig.submit(*(f"later-{n}" for n in range(60)), start_at=60)
    rig.submit("holder", "waiter", unique=KEY)
    assert [job.id for job in rig.broker.list_scheduled([QUEUE], 0, 2)] == ["waiter", "later-0"]

    assert rig.broker.purge(QUEUE) == 62

    assert {rig.state(each) for each in ("later-59", "holder", "waiter")} == {"CANCELLED"}
    assert rig.lasting_keys() == []


def test_these_requests_are_hidden_from_workers_of_the_first_release(rig):
    rig.command("SET", "ensemble:pulse", '{"format": 1, "at": 0, "since": 0}')
    rig.submit("plain")
    rig.submit("scheduled", start_at=5)
    rig.submit("unique", unique=KEY)

    assert keys_with(rig, ":run:") == ["ensemble:run:plain"]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: Unique(""), "the key of a Unique"),
        (lambda: Unique("k", when_busy="drop"), "Give 'queue', 'skip' or 'replace'"),
        (lambda: Unique("k", debounce=-1), "the debounce of a Unique"),
        (lambda: Unique("k", max_wait=5), "no debounce"),
        (lambda: Unique("k", keep=5), "Give when_busy='skip'"),
        (lambda: WorkRequest(unique="k"), "Give a Unique"),
        (lambda: WorkRequest(start_at=datetime(2030, 1, 1)), "no time zone"),
        (lambda: WorkRequest(start_at=datetime(9000, 1, 1, tzinfo=UTC)), "100 years"),
        (lambda: WorkRequest(start_at="tomorrow"), "start_at"),
    ],
)
def test_what_cannot_be_meant_is_refused(make, problem):
    with pytest.raises((DefinitionError, InvalidRequest), match=problem):
        make()
