"""A tenant is charged an estimate for each claim, which is corrected to what the claim really cost."""

import json
from collections import Counter

import pytest

from celery_ensemble.queues.claims import Correction
from celery_ensemble.queues.consumer.consumer import Consumer
from celery_ensemble.queues.consumer.timesheet import Timesheet
from celery_ensemble.queues.records import Amounts, Call, Kind, Limit, Need
from celery_ensemble.queues.tenants import Paused
from tests.queues.rig import QUEUE, name_of
from tests.queues.test_tenants import fill, tenant_of

NEED = Need([Limit("stove", concurrent=1, per=60_000)], 0, Amounts(), span="job")


def account(rig, tenant):
    return json.loads(rig.command("HGET", f"ensemble:accounts:{QUEUE}", f"={tenant}"))


@pytest.mark.parametrize("waits_for", ["a countdown", "a job's limit", "a plain task's limit"])
def test_a_tenant_does_not_pay_for_messages_that_were_only_put_off(rig, waits_for):
    rig.submit("holder", queue="other")
    rig.broker.state_need(rig.claim(queues=["other"]), NEED)
    fill(rig, "a", 3)
    fill(rig, "b", 100)
    for name in (f"a later{number}" for number in range(20)):
        (rig.submit if waits_for == "a job's limit" else rig.push)(name, tenant="a")
    rig.advance(1)
    fill(rig, "a", 100)

    consumer, ran = Consumer(rig.broker, "worker", lambda: [QUEUE]), Counter()
    while ran.total() < 60:
        (claim,) = consumer.take(1)
        if "later" not in name_of(claim):
            ran[tenant_of(claim)] += 1
            consumer.learn(claim, 1)
            consumer.ack(claim.token)
        elif waits_for == "a countdown":
            consumer.give_back(claim, delay=3600, deferred=True)
        elif waits_for == "a job's limit":
            assert not consumer.state_need(claim, NEED)
        else:
            assert not consumer.adopt(claim, Call(Kind.PLAIN, "cook", "", ref=name_of(claim), task="cook", need=NEED))

    assert ran["a"] == pytest.approx(30, abs=1)


def test_a_task_that_ran_and_was_given_back_is_paid_for_whichever_is_noted_first(rig):
    fill(rig, "a", 5)
    rig.claims(corrections=[Correction(QUEUE, "a", 0, 1000, 1)])
    first, second = rig.claims(2)
    before, timesheet = account(rig, "a")["service"], Timesheet()
    timesheet.note(first, 3)
    timesheet.refund(first)
    timesheet.refund(second)
    timesheet.note(second, 3)
    rig.claims(0, corrections=timesheet.hand_in())

    assert account(rig, "a")["service"] - before == pytest.approx(2 * (3000 - 1000), abs=1)


def test_many_quick_tasks_do_not_hide_a_slow_one_in_the_mean(rig):
    fill(rig, "a", 300)
    timesheet = Timesheet()
    for _ in range(250):
        timesheet.note(rig.claim(), 0.0005)
    timesheet.note(rig.claim(), 10)
    rig.claims(corrections=timesheet.hand_in())

    assert account(rig, "a")["mean"] > 1000


@pytest.mark.parametrize("paused", [Paused(QUEUE), Paused(tenant="a")], ids=["queue", "tenant"])
def test_a_correction_is_made_once_during_a_pause_even_if_its_order_comes_again(rig, paused):
    fill(rig, "a", 5)
    timesheet = Timesheet()
    timesheet.note(rig.claim(), 600)
    rig.broker.set_paused(paused, True)
    order = rig.claim_order(corrections=timesheet.hand_in())

    assert not rig.broker.claim(order).claims
    assert not rig.broker.claim(order).claims
    assert account(rig, "a")["service"] == pytest.approx(600_000, abs=1)
