"""Word from outside, for a doer that waits for it or will."""

import pytest
from pydantic import BaseModel

from celery_ensemble import (
    Ensemble,
    InvalidInput,
    InvalidRequest,
    JobNotFound,
    NetworkTask,
    QueueFull,
    RequestConflict,
    RetryLater,
    Task,
    ToolError,
    WaitTimeout,
    doer,
)
from celery_ensemble.testing import fleet
from tests.support.sagas import HOUR, broken, do, done, edit_scripts, serving, undo


class Parcel(BaseModel):
    weight: int


@doer
async def take_three(ctx) -> list:
    return [await ctx.receive("item") for _ in range(3)]


def test_signals_are_kept_until_taken_in_the_order_in_which_they_came():
    with serving(take_three, slots=2) as (test, job):
        assert job.send("item", {"n": 1}) and job.send("other", 0) and job.send("item", "two")
        test.drain()
        assert (job.status().state, job.status().waiting_for) == ("WAITING", "the signal 'item'")
        job.send("item")
        assert job.result(10).parsed == [{"n": 1}, "two", None]
        assert [child.kind for child in job.record().children] == ["signal"] * 3
        assert job.send("item", 4) is False


def test_an_id_is_delivered_once():
    with serving(take_three) as (test, job):
        for value, signal_id in [(1, "a"), (9, "a"), (2, None), (2, None)]:
            assert job.send("item", value, id=signal_id)
            test.drain()
        assert job.result(10).parsed == [1, 2, 2]


def test_a_value_gets_its_type_and_one_that_does_not_fit_is_used_up():
    @doer
    async def weigh(ctx) -> int:
        try:
            await ctx.receive("packed", Parcel)
        except InvalidInput as error:
            await ctx.submit(do, str(error))
        return (await ctx.receive("packed", Parcel)).weight

    with serving(weigh) as (_, job):
        job.send("packed", {"weight": "heavy"})
        job.send("packed", Parcel(weight=3))
        assert job.result(10).parsed == 3
        assert done[0].startswith("the signal 'packed' does not fit: weight")


def test_a_receive_times_out_and_leaves_a_late_signal_for_the_next():
    @doer
    async def impatient(ctx) -> list:
        try:
            await ctx.receive("item", timeout=HOUR)
        except WaitTimeout as error:
            return [str(error), await ctx.receive("item")]

    with serving(impatient) as (test, job):
        test._ahead += 2 * HOUR  # No worker fires the timer.
        job.send("item", "late")
        assert job.result(10).parsed == ["the signal 'item' did not come within 3600 s", "late"]


def test_a_signal_that_came_in_time_is_taken_though_it_is_awaited_after_the_timeout():
    @doer
    async def busy(ctx) -> str:
        item = ctx.receive("item", timeout=HOUR)
        await ctx.first([item, ctx.submit(do, "a")])
        await ctx.sleep(2 * HOUR)
        return await item

    with serving(busy) as (test, job):
        job.send("item", "in time")
        test.advance(3 * HOUR)
        assert job.result(10).raw == "in time"


def test_a_receive_holds_up_no_step_and_takes_nothing_unless_it_is_awaited_or_wins():
    @doer
    async def choosy(ctx) -> list:
        ctx.receive("item")
        await ctx.submit(do, "a")
        loser = ctx.receive("item")
        await ctx.first([loser, ctx.submit(do, "b")])
        await ctx.sleep(HOUR)
        return [await ctx.receive("item"), await loser]

    with serving(choosy) as (test, job):
        assert done == ["a", "b"]
        job.send("item", 1), job.send("item", 2)
        test.advance(HOUR)
        assert job.result(10).parsed == [1, 2]


def test_each_signal_goes_to_one_of_the_doers_beneath_a_request_in_any_ensemble():
    @doer
    async def listen(ctx) -> int:
        return await ctx.receive("item")

    @doer
    async def crowd(ctx) -> list:
        return await ctx.gather([ctx.submit(listen), ctx.submit(listen), ctx.submit(NetworkTask("far", "listen"))])

    with serving(crowd, Ensemble("far", shares={"listen": listen})) as (_, job):
        for number in range(3):
            job.send("item", number)
        assert sorted(job.result(10).parsed) == [0, 1, 2]


def test_a_doer_that_is_cancelled_takes_no_signal_and_its_retry_goes_on():
    with fleet(Ensemble("desk", [Task("Take", handler=take_three)])) as test:
        job = test.client.submit("desk")
        job.send("item", 1)
        test.drain()
        job.cancel()
        assert job.send("item", 0) is False
        job.retry()
        job.send("item", 2), job.send("item", 3)
        assert job.result(10).parsed == [1, 2, 3]


@pytest.mark.parametrize("count", [2, 70])
def test_a_retry_from_the_top_gets_the_same_signals_again(count):
    @doer
    async def collect(ctx) -> list:
        return [await ctx.receive("item") for _ in range(count)]

    @doer
    async def saga(ctx) -> list:
        await ctx.submit(do, "a").undo_with(undo)
        items = await ctx.submit(collect)
        await ctx.submit(do, "b")
        return [*items, await ctx.receive("item")]

    with serving(saga, broken={"b"}) as (_, job):
        for number in range(count + 1):
            job.send("item", number)
        assert job.response(30).status == "FAILED"
        broken.clear()
        job.retry()
        assert job.result(30).parsed == list(range(count + 1))


def test_a_doer_that_starts_over_by_retry_later_gets_the_same_signal_again():
    @doer
    async def again(ctx) -> int:
        item = await ctx.receive("item")
        if "not yet" in broken:
            raise RetryLater(HOUR)
        return item

    with serving(again, broken={"not yet"}) as (test, job):
        job.send("item", 1), job.send("item", 2)
        test.drain()
        broken.clear()
        test.advance(HOUR)
        assert job.result(10).parsed == 1


@pytest.mark.parametrize(
    ("name", "value", "signal_id", "complaint"),
    [
        ("item", object(), None, "the signal 'item' is not JSON.*Use text"),
        ("item", float("nan"), None, "is not JSON"),
        ("item", "x" * 2**25, None, "over the limit.*pass a reference"),
        ("", 1, None, "the signal's name is ''. Give 1 to 200"),
        ("a\nb", 1, None, "the signal's name"),
        ("item", 1, 7, "the signal's id is 7"),
    ],
    ids=["object", "nan", "large", "empty name", "line break", "id"],
)
def test_a_bad_signal_is_refused_with_the_remedy(name, value, signal_id, complaint):
    with serving(take_three) as (_, job), pytest.raises(InvalidRequest, match=complaint):
        job.send(name, value, id=signal_id)


def test_a_signal_goes_only_to_a_request_that_exists():
    with serving(take_three) as (test, _):
        with pytest.raises(JobNotFound):
            test.client.job("other").send("item")
        with pytest.raises(RequestConflict, match=r"is part of 'job'. Send the signal to that one"):
            test.client.job("job~1").send("item")


@pytest.mark.parametrize(
    ("given", "complaint"),
    [([None], "the name given to ctx.receive is None. Give"), (["item", 60], "the type 60.*a timeout as timeout=")],
)
def test_a_bad_receive_names_the_remedy(given, complaint):
    @doer
    async def wrong(ctx) -> None:
        await ctx.receive(*given)

    with pytest.raises(ToolError, match=complaint):
        wrong.run()


def test_unread_signals_and_remembered_ids_are_bounded(monkeypatch):
    edit_scripts(monkeypatch, "jobs/send_signal.lua", "= 10000", "= 5")
    with serving(take_three, slots=2) as (test, job):
        for number in range(3):
            job.send("other", id=f"other-{number}")
        job.send("item", 1, id="a"), job.send("item", 2, id="b")
        with pytest.raises(QueueFull, match="has 5 signals that it has not taken"):
            job.send("item", 3, id="c")
        test.drain()
        job.send("other", id="a new id, which pushes out the oldest")
        job.send("item", "dropped", id="other-1")
        job.send("item", 3, id="other-0")
        assert job.result(10).parsed == [1, 2, 3]


def test_the_timeouts_of_receives_that_are_gathered_run_side_by_side():
    @doer
    async def approvals(ctx) -> list:
        answers = await ctx.gather([ctx.receive(name, timeout=HOUR) for name in "abc"], return_exceptions=True)
        return [type(each).__name__ for each in answers]

    with serving(approvals) as (test, job):
        job.send("c", 1)
        test.advance(HOUR + 1)
        test.drain()
        assert job.result(0).parsed == ["WaitTimeout", "WaitTimeout", "int"]


@pytest.mark.parametrize("has_undo", [False, True])
@pytest.mark.parametrize("is_raced", [False, True])
def test_a_retry_after_a_signal_that_did_not_fit_waits_for_another(has_undo, is_raced):
    @doer
    async def order(ctx) -> list:
        step = ctx.submit(do, "a")
        await (step.undo_with(undo) if has_undo else step)
        first, second = await ctx.receive("n", int), ctx.receive("n", int)
        if is_raced:
            await ctx.first([second, ctx.timer(HOUR)])
        return [first, await second]

    with serving(order) as (test, job):
        job.send("n", 1), job.send("n", "two")
        assert "the signal 'n' does not fit" in job.response(10).error
        job.retry()
        test.drain()
        job.send("n", 2)
        assert job.result(10).parsed == [1, 2]
        assert done == (["a", "undo a", "a"] if has_undo else ["a"])
