"""Who goes next: levels, aging, turns and capacity."""

import json

import pytest

from celery_ensemble import AgingPolicy, EnsembleError, Priority, QueueFull
from celery_ensemble.queues.errors import LaterFormat
from tests.queues.rig import QUEUE, name_of

CRITICAL, HIGH, NORMAL, LOW = Priority


def step(rig, claim, steps):
    """Takes one step of a doer that runs so many tools in a row. Returns True once it has finished."""
    job = claim.job
    if job.request and job.journal.length < steps:
        assert rig.launch(claim, 1)
        return False
    assert rig.finish(claim)
    return job.request is not None


def test_better_levels_go_first_and_equals_in_order(rig):
    for priority in (LOW, NORMAL, CRITICAL, HIGH):
        rig.submit(f"{priority.name} 1", f"{priority.name} 2", priority=priority)

    assert rig.order() == [f"{priority.name} {number}" for priority in Priority for number in (1, 2)]


@pytest.mark.parametrize(("waited", "first"), [(59.999, "normal"), (60, "low")])
def test_low_overtakes_normal_after_exactly_one_interval(rig, waited, first):
    rig.configure(AgingPolicy.every(60))
    rig.submit("low", priority=LOW)
    rig.advance(waited)
    rig.submit("normal")

    assert rig.order()[0] == first


def test_no_wait_lifts_a_message_past_the_ceiling(rig):
    rig.configure(AgingPolicy.every(60, ceiling=HIGH))
    rig.submit("low", priority=LOW)
    rig.advance(86400)
    rig.submit("high", priority=HIGH)
    rig.submit("critical", priority=CRITICAL)

    assert rig.order() == ["critical", "low", "high"]


def test_priority_holds_across_the_queues_of_one_worker(rig):
    rig.submit("normal")
    rig.submit("high", priority=HIGH, queue="bar")

    assert [name_of(claim) for claim in rig.claims(2, queues=["kitchen", "bar"])] == ["high", "normal"]


def test_a_stock_message_ages_from_its_first_sighting_anywhere_in_its_list(rig):
    rig.configure(AgingPolicy.every(60))
    rig.push_as_stock("old 1", "old 2", "old 3", priority=LOW)
    rig.advance(3600)  # Nobody has seen them yet.
    rig.heartbeat()
    rig.advance(30)
    rig.push_as_stock("new 1", "new 2", priority=LOW)
    rig.heartbeat()
    rig.advance(30)
    rig.submit("normal")

    assert rig.order() == ["old 1", "old 2", "old 3", "normal", "new 1", "new 2"]


def test_stock_messages_behind_a_job_do_not_count_towards_its_position(rig):
    rig.push_as_stock("ahead")
    rig.submit("job")
    rig.advance(1)
    rig.push_as_stock("behind 1", "behind 2", "behind 3", "behind 4")
    rig.heartbeat()

    assert rig.position("job") == 1


def test_only_the_best_level_is_prefetched(rig):
    rig.submit("high 1", "high 2", priority=HIGH)
    rig.submit("normal")

    assert [name_of(claim) for claim in rig.claims(1, most=10)] == ["high 1", "high 2"]


def test_under_a_flood_of_high_each_low_starts_within_two_intervals_and_the_backlog_ahead(rig):
    """One message is served each second, and one HIGH arrives, so HIGH work never runs out."""
    interval, sent, bounds = 20, {}, {}
    rig.configure(AgingPolicy.every(interval, ceiling=HIGH))
    rig.submit(*(f"backlog {number}" for number in range(15)), priority=HIGH)
    backlog = 15
    for second in range(250):
        if second % 10 == 0 and second < 150:
            rig.submit(f"low {second}", priority=LOW)
            sent[f"low {second}"], bounds[f"low {second}"] = second, 2 * interval + backlog
            backlog += 1
        rig.submit(f"high {second}", priority=HIGH)
        if (name := name_of(rig.claim())) in sent:
            assert 2 * interval <= second - sent.pop(name) <= bounds[name]
        rig.advance(1)

    assert sent == {}


def test_of_1000_three_step_runs_the_first_finishes_within_5_percent_of_the_steps(rig):
    rig.submit(*(f"run {number}" for number in range(1000)))
    finished = []

    for _ in range(1000 * 7 // 20):
        if step(rig, claim := rig.claim(), 3):
            finished.append(name_of(claim))

    assert finished == [f"run {number}" for number in range(50)]


def test_an_endless_doer_gives_way_after_a_turn_and_then_gets_another(rig):
    rig.submit("endless", "second")
    names = []
    for _ in range(70):
        names.append(name_of(claim := rig.claim()))
        step(rig, claim, 10**9 if names[-1].startswith("endless") else 0)
        if names[-1] == "second":
            rig.submit("third")

    assert [names.index("second"), names.index("third")] == [31, 63]


def test_a_low_run_does_not_wait_out_its_promotion_at_every_step(rig):
    rig.configure(AgingPolicy.every(60, ceiling=HIGH))
    rig.submit("low", priority=LOW)
    rig.advance(120)
    rig.submit(*(f"high {number}" for number in range(10)), priority=HIGH)

    assert [step(rig, rig.claim(), 3) for _ in range(7)] == [False] * 6 + [True]
    assert rig.state("low") == "COMPLETED"


def test_a_turn_does_not_hold_off_a_better_level(rig):
    rig.submit("normal")
    rig.launch(rig.claim(), 1)
    rig.submit("high", priority=HIGH)

    assert rig.order() == ["high", "normal~1"]


def test_a_wide_step_does_not_put_all_its_children_ahead_of_others(rig):
    rig.submit("wide", "other")
    rig.launch(rig.claim(), 100)

    assert rig.order().index("other") == 30


def test_capacity_refuses_what_does_not_fit_and_keeps_what_came_before(rig):
    rig.configure(capacity=2)

    with pytest.raises(QueueFull, match="'kitchen' is at its capacity of 2"):
        rig.submit("a", "b", "c")
    rig.submit("a", "b")
    with pytest.raises(QueueFull, match="capacity of 2"):
        rig.push("plain")
    assert name_of(rig.claim()) == "a"
    rig.submit("a", "b", "c")

    assert rig.order() == ["b", "c"]


def test_capacity_never_refuses_the_steps_of_a_started_run(rig):
    rig.configure(capacity=1)
    rig.submit("run")
    claim = rig.claim()
    rig.submit("next")

    assert rig.launch(claim, 5)
    rig.push("successor", is_successor=True)

    assert len(rig.order()) == 7


def test_a_cancelled_request_frees_its_room_and_its_place(rig):
    rig.configure(capacity=3)
    rig.submit("a", "b", "c")
    rig.broker.cancel("b")
    rig.submit("d")

    assert [rig.position(each) for each in "abcd"] == [0, None, 1, 2]
    assert rig.order() == ["a", "c", "d"]


def test_a_long_row_of_cancelled_requests_hides_nothing_behind_it(rig):
    rig.submit("first", *(doomed := [f"doomed {number}" for number in range(450)]), "last")
    rig.broker.revoke(doomed)

    claims = [claim for _ in range(5) for claim in rig.claims()]

    assert [name_of(claim) for claim in claims] == ["first", "last"]
    assert all(rig.finish(claim) for claim in claims)
    assert rig.lasting_keys() == []


def test_a_later_push_stores_just_what_the_first_does_by_a_cheaper_script(rig, monkeypatch):
    rig.configure()
    rig.heartbeat()
    rig.push("same", Priority.CRITICAL)
    (first,) = rig.command("LRANGE", QUEUE, 0, -1)
    rig.command("DEL", QUEUE, f"ensemble:wake:{QUEUE}")
    monkeypatch.setattr(rig.broker, "_call", None)

    rig.push("same", Priority.CRITICAL), rig.push("same", Priority.CRITICAL)

    third, second = rig.command("LRANGE", QUEUE, 0, -1)
    assert (second, json.loads(third)["ensemble"][1]) == (first, json.loads(first)["ensemble"][1] + 1)
    assert rig.command("EXISTS", f"ensemble:wake:{QUEUE}")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda rig: rig.configure(capacity=1), QueueFull),
        (lambda rig: rig.command("SET", "ensemble:pulse", '{"format": 3}'), LaterFormat),
        (lambda rig: rig.command("SET", QUEUE, "stray"), EnsembleError),
    ],
)
def test_a_later_push_meets_whatever_has_changed_since_the_first(rig, change, error):
    rig.configure()
    rig.heartbeat()
    rig.push("first", Priority.CRITICAL)
    change(rig)
    with pytest.raises(error):
        rig.push("second", Priority.CRITICAL)


def test_a_later_push_goes_behind_a_stock_producers_message(rig):
    rig.configure()
    rig.heartbeat()
    rig.push("first"), rig.push_as_stock("second"), rig.push("third"), rig.push("fourth")
    assert rig.order() == ["first", "second", "third", "fourth"]
