"""Shares by cost, capacities, pauses, and what must not hold the head of a queue.

test_tenant_model.py holds single claims to the whole rule.
"""

import json
from collections import Counter

import pytest

from celery_ensemble import AgingPolicy, InvalidRequest, Priority, QueueFull, RequestConflict, Tenant
from celery_ensemble.queues.consumer.timesheet import Timesheet
from celery_ensemble.queues.operations.header_operations import PlainMessage
from celery_ensemble.queues.tenants import Paused, TenantSettings
from tests.queues.rig import LEASE, QUEUE, envelope, name_of


def fill(rig, tenant, many, priority=Priority.NORMAL, queue=QUEUE):
    messages = [PlainMessage(queue, envelope(f"{tenant} {number}"), priority, tenant) for number in range(many)]
    rig.broker.push_header(f"{tenant}/{queue}/{priority}/{rig.clock.millis}", messages)


def tenant_of(claim):
    return name_of(claim).split()[0]


def slot_times(rig, seconds_a_task, claims, slots=4):
    """Works as a worker with some slots does, and gives the time for which each tenant kept them busy."""
    timesheet, running, spent, now = Timesheet(), [], Counter(), 0
    for _ in range(claims):
        if len(running) == slots:
            now, claim = running.pop(0)
            timesheet.note(claim, seconds_a_task[tenant_of(claim)])
            rig.broker.ack([claim.token])
        claim = rig.claim(corrections=timesheet.hand_in())
        spent[tenant_of(claim)] += seconds_a_task[tenant_of(claim)]
        running = sorted([*running, (now + seconds_a_task[tenant_of(claim)], claim)], key=lambda each: each[0])
    return spent


def test_slot_time_follows_weights_however_long_tasks_take(rig):
    rig.broker.configure_tenant("heavy", TenantSettings(weight=2))
    for tenant in ("quick", "slow", "heavy", None):
        fill(rig, tenant, 400)

    spent = slot_times(rig, {"quick": 0.1, "slow": 1, "heavy": 0.3, "None": 0.2}, 600)

    shares = {tenant: 5 * seconds / spent.total() for tenant, seconds in spent.items()}
    assert shares == pytest.approx({"quick": 1, "slow": 1, "heavy": 2, "None": 1}, rel=0.1)


@pytest.mark.parametrize("flooder", ["flood", None])
@pytest.mark.parametrize("waited", [0, 600], ids=["fresh", "promoted"])
def test_a_new_tenant_is_among_the_next_two_claims_behind_a_flood(rig, flooder, waited):
    rig.configure(AgingPolicy.every(60))
    fill(rig, flooder, 300)
    rig.claims(20)
    rig.advance(waited)
    rig.submit("small", tenant="small")

    assert "small" in [name_of(rig.claim(lease=10**9)) for _ in range(2)]


def test_very_short_tasks_are_prefetched_a_few_of_one_tenant_at_a_time_but_free_slots_take_turns(rig):
    for tenant in "abc":
        fill(rig, tenant, 40)

    assert "".join(map(tenant_of, rig.claims(3))) == "abc"
    assert "".join(map(tenant_of, rig.claims(1, most=16))) == "aaaaabbbbbccccca"


def test_small_differences_from_the_estimates_add_up_and_are_corrected(rig):
    for tenant in ("quick", "slow"):
        fill(rig, tenant, 400)

    spent = slot_times(rig, {"quick": 0.001, "slow": 0.003}, 400)

    assert spent["quick"] == pytest.approx(spent["slow"], rel=0.1)


def test_idleness_earns_no_credit(rig):
    fill(rig, "rested", 1)
    fill(rig, "busy", 120)
    rig.claims(100)
    rig.advance(1)
    fill(rig, "rested", 20)

    assert Counter(map(tenant_of, rig.claims(10))) == {"busy": 5, "rested": 5}


def test_a_tenant_that_sends_one_long_task_at_a_time_still_pays_for_each(rig):
    fill(rig, "steady", 200)
    rig.push("greedy 0", tenant="greedy")
    timesheet = Timesheet()
    for claim in rig.claims(2):
        timesheet.note(claim, 0.5 if tenant_of(claim) == "greedy" else 0.01)
    rig.claims(corrections=timesheet.hand_in())
    rig.push("greedy 1", tenant="greedy")

    assert [tenant_of(claim) for claim in rig.claims(30)] == ["steady"] * 30


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_promoted_backlog_gets_its_share_while_better_work_waits_and_then_all(rig, tenant):
    rig.configure(AgingPolicy.every(60, share=0.25))
    rig.submit(*[f"low{number}" for number in range(6)], priority=Priority.LOW, tenant=tenant)
    rig.advance(600)
    rig.submit(*[f"high{number}" for number in range(9)], priority=Priority.HIGH, tenant=tenant)

    assert "".join(name[0] for name in rig.order()) == "hhhlhhhlhhhllll"


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_later_request_is_served_between_the_children_of_a_wide_fan_out(rig, tenant):
    rig.submit("wide", tenant=tenant)
    rig.launch(rig.claim(), 300)
    rig.broker.finish_background_work()
    assert len(rig.claims(40)) == 40
    rig.submit("small", tenant=tenant)

    order = rig.order()
    assert "small" in order[:2]
    assert len(order) == 261


def test_a_capacity_counts_all_queues_and_refuses_only_that_tenants_new_work(rig):
    rig.broker.configure_tenant("acme", TenantSettings(capacity=3))
    rig.submit("first", "second", tenant="acme")
    with pytest.raises(QueueFull, match=r"'acme'.* 3"):
        fill(rig, "acme", 2, queue="bar")
    rig.push("third", queue="bar", tenant="acme")
    with pytest.raises(QueueFull, match="'acme'"):
        rig.submit("fourth", tenant="acme")
    with pytest.raises(QueueFull, match="'acme'"):
        rig.push("fourth", tenant="acme")

    rig.submit("first", tenant="acme")
    rig.submit("another's", tenant="globex")
    rig.push("a successor", tenant="acme", is_successor=True)
    rig.broker.configure_tenant("acme", TenantSettings(capacity=None))
    rig.submit("fourth", tenant="acme")
    assert rig.broker.tenants() == [
        Tenant("acme", 1, None, None, 5, 0, False),
        Tenant("globex", 1, None, None, 1, 0, False),
    ]


def test_an_id_that_another_tenant_has_used_is_a_conflict(rig):
    rig.submit("order-7", tenant="acme")
    for tenant in ("globex", None):
        with pytest.raises(RequestConflict):
            rig.submit("order-7", tenant=tenant)


@pytest.mark.parametrize(
    ("what", "served"),
    [
        (Paused(queue=QUEUE), {"acme bar", "globex bar"}),
        (Paused(tenant="acme"), {"globex kitchen", "globex bar", "None kitchen"}),
        (Paused(QUEUE, "acme"), {"acme bar", "globex kitchen", "globex bar", "None kitchen"}),
    ],
)
def test_a_pause_holds_back_just_what_it_names_whenever_that_came(rig, what, served):
    rig.push("acme kitchen", tenant="acme")
    rig.push("None kitchen")
    assert rig.broker.set_paused(what, True)
    rig.push("acme bar", queue="bar", tenant="acme")
    rig.push("globex kitchen", tenant="globex")
    rig.push("globex bar", queue="bar", tenant="globex")

    assert set(rig.order(queues=[QUEUE, "bar"])) == served
    assert rig.broker.pauses() == [what]
    assert rig.broker.set_paused(what, False)
    assert len(rig.order(queues=[QUEUE, "bar"])) == 5 - len(served)


def test_a_step_that_runs_when_its_tenant_is_paused_finishes_and_the_next_waits(rig):
    rig.submit("order", tenant="acme")
    claim = rig.claim()
    rig.broker.set_paused(Paused(tenant="acme"), True)

    assert rig.launch(claim, 2)
    assert rig.order() == []
    rig.broker.set_paused(Paused(tenant="acme"), False)
    assert rig.order() == ["order~1", "order~2"]


def test_a_message_keeps_its_tenant_and_its_place_when_its_lease_lapses(rig):
    fill(rig, "acme", 2)
    rig.heartbeat()
    rig.claim()
    rig.broker.set_paused(Paused(tenant="acme"), True)
    rig.live(LEASE + 2)

    assert rig.order() == []
    rig.broker.set_paused(Paused(tenant="acme"), False)
    assert rig.order() == ["acme 0", "acme 1"]


def test_names_that_look_like_each_other_or_like_our_own_marks_stay_apart(rig):
    names = ["a", "a\n", "am", 'a","x', "001a", "%61", "~", "é" * 200, "summary", "idle"]
    for number, name in enumerate(names):
        rig.submit(f"job{number}", tenant=name)
        rig.push(f"task{number}", tenant=name)

    assert {each.name: each.waiting for each in rig.broker.tenants()} == dict.fromkeys(names, 2)
    claims = rig.claims(len(names))
    assert sorted(claim.job.call.tenant for claim in claims) == sorted(names)
    assert all(json.loads(claim.envelope)["headers"] for claim in rig.claims(len(names)))


def test_tenants_that_have_gone_idle_leave_nothing_in_a_queue_that_stays_busy(rig):
    fill(rig, "steady", 200)
    for number in range(30):
        rig.push("once", tenant=f"passer {number}")
    rig.claims(100)

    accounts = rig.command("HMGET", f"ensemble:accounts:{QUEUE}", "=steady", *(f"=passer {n}" for n in range(30)))
    assert [bool(account) for account in accounts] == [True] + [False] * 30
    assert not rig.command("EXISTS", f"ensemble:idle:{QUEUE}")


def test_the_way_back_returns_tenants_tasks_to_celerys_lists_in_order(rig):
    fill(rig, "acme", 60, Priority.CRITICAL)

    assert rig.broker.hand_back(QUEUE, 4).moved == 60
    in_list = [json.loads(text)["headers"]["id"] for text in rig.command("LRANGE", QUEUE, 0, -1)]
    assert in_list[::-1] == [f"acme {number}" for number in range(60)]
    assert rig.broker.tenants() == []


def test_a_purge_takes_tenants_messages_too(rig):
    fill(rig, "acme", 3)
    rig.submit("job", tenant="globex")

    assert rig.broker.purge(QUEUE) == 4
    assert (rig.order(), rig.broker.tenants(), rig.job("job").is_finished) == ([], [], True)


@pytest.mark.parametrize("settings", [{"weight": 0}, {"weight": "2"}, {"weight": float("nan")}, {"capacity": 0.5}])
def test_a_setting_that_cannot_be_is_refused_by_name(settings):
    with pytest.raises(InvalidRequest, match=next(iter(settings))):
        TenantSettings(**settings)


@pytest.mark.parametrize("tenant", ["acme", None])
def test_a_countdown_that_has_ended_goes_ahead_of_what_was_queued_meanwhile(rig, tenant):
    headers = {"id": "countdown", "eta": "2030-03-17T17:46:45+00:00"}
    rig.broker.push(QUEUE, json.dumps({"body": "", "headers": headers}), Priority.NORMAL, tenant=tenant)
    rig.broker.give_back([rig.claim()], delay=5, deferred=True)
    fill(rig, tenant, 3)
    rig.advance(6)

    assert rig.order()[0] == "countdown"


@pytest.mark.parametrize("tenant", ["acme", None])
@pytest.mark.parametrize(("low", "high"), [(3, 12), (6, 4)])
@pytest.mark.parametrize("waited", [0, 600], ids=["fresh", "promoted"])
def test_a_position_allows_for_the_share_of_a_promoted_backlog(rig, tenant, low, high, waited):
    rig.configure(AgingPolicy.every(60, share=0.25))
    lows, highs = [f"low{number}" for number in range(low)], [f"high{number}" for number in range(high)]
    rig.submit(*lows, priority=Priority.LOW, tenant=tenant)
    rig.advance(waited)
    rig.submit(*highs, priority=Priority.HIGH, tenant=tenant)

    positions = {name: rig.broker.position(name).position for name in lows + highs}

    assert positions == {name: place for place, name in enumerate(rig.order())}
