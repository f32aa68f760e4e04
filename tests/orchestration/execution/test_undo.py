"""What a doer has done is undone if, and only if, the doer does not complete."""

import pytest
from pydantic import BaseModel

from celery_ensemble import (
    Ensemble,
    JobCancelled,
    NetworkTask,
    RetryLater,
    Review,
    Task,
    ToolError,
    doer,
    job_info,
    tool,
)
from celery_ensemble.orchestration.calling import in_thread
from tests.support.sagas import HOUR, broken, do, do_slowly, done, gates, keys, serving, shown, undo
from tests.support.servers import wait_until

UNDONE = ["a", "b", "undo b, in full", "undo a"]


@doer
async def saga(ctx) -> str:
    await ctx.submit(do, "a").undo_with(undo)
    await ctx.submit(do, "b").undo_with(undo, remark=", in full")
    await ctx.receive("go")
    return await ctx.submit(do, "c").undo_with(undo)


def test_a_doer_that_completes_drops_its_undos():
    with serving(saga) as (test, job):
        job.send("go")
        assert job.result(10).raw == "c"
        assert not job.cancel()
        test.drain()
        assert done == ["a", "b", "c"]


def test_a_failure_undoes_what_completed_the_last_first():
    with serving(saga, broken={"c"}) as (_, job):
        job.send("go")
        assert job.response(10).error == "ToolError: c is broken"
        assert done == UNDONE
        assert [child.kind for child in job.record().children][-2:] == ["undo", "undo"]


def test_a_cancelled_job_is_finished_only_when_its_undos_are():
    with serving(saga) as (_, job):
        assert job.cancel()
        status = job.status()
        assert (status.state, status.waiting_for.partition(",")[0]) == ("RUNNING", "the undo undo-step")
        assert not job.retry()
        with pytest.raises(JobCancelled, match="it was cancelled"):
            job.result(10)
        assert done == UNDONE
        assert [event.type for event in job.events()][-2:] == ["undo_completed", "task_cancelled"]


def test_a_deadline_undoes_and_does_not_apply_to_the_undos():
    @doer
    async def slow_undo(ctx, name: str) -> None:
        await ctx.sleep(5 * HOUR)
        await ctx.submit(undo, name)

    @doer
    async def late(ctx) -> None:
        await ctx.submit(do, "a").undo_with(slow_undo)
        await ctx.receive("go")

    with serving(late, deadline=HOUR) as (test, job):
        test.advance(HOUR)
        test.drain()
        assert job.cancel()
        assert not test.client.job(job.record().children[-1].id).cancel()
        test.advance(5 * HOUR)
        assert job.response(10).error == "DeadlineExceeded: its deadline of 3600 s passed"
        assert done == ["a", "undo a"]


@pytest.mark.parametrize("cancelled_before", [False, True])
def test_force_skips_the_undos(cancelled_before):
    with serving(saga) as (test, job):
        if cancelled_before:
            job.cancel()
        assert job.cancel(force=True)
        assert job.status().state == "CANCELLED"
        test.drain()
        assert done == ["a", "b"]


def test_an_undo_has_its_own_retries_and_one_that_fails_stops_no_other_and_is_named():
    @tool(retries=1)
    def shaky(name: str) -> None:
        if job_info().attempt == 1:
            raise ConnectionError
        done.append(f"undo {name}")

    @doer
    async def inner(ctx) -> None:
        await ctx.submit(do, "a").undo_with(shaky)
        await ctx.submit(do, "b").undo_with(undo)
        await ctx.receive("go")

    @doer
    async def outer(ctx) -> None:
        await ctx.submit(inner)

    with serving(outer, broken={"undo b"}) as (test, job):
        job.cancel()
        test.drain()
        test.advance(60)
        error = job.response(10).error
        assert error == "Cancelled: it was cancelled; this undo failed: undo-step (ToolError: undo b is broken)"
        assert done == ["a", "b", "undo a"]


def test_a_retry_of_a_doer_that_was_undone_starts_from_the_top_with_new_keys():
    with serving(saga, broken={"c"}) as (_, job):
        job.send("go")
        job.response(10)
        broken.clear()
        job.retry()
        assert job.result(10).raw == "c"
        assert done == [*UNDONE, "a", "b", "c"]
        assert len(set(keys)) == len(keys)
        assert [child.superseded for child in job.record().children] == [True] * 6 + [False] * 4


def test_undos_run_through_runs_tasks_doers_and_delegations_the_innermost_first():
    @doer
    async def middle(ctx) -> None:
        await ctx.submit(do, "middle").undo_with(undo)
        await ctx.submit(NetworkTask("far", "saga", deadline=9 * HOUR))

    @doer
    async def finished(ctx) -> str:
        return await ctx.submit(do, "kept").undo_with(undo)

    @doer
    async def top(ctx) -> None:
        await ctx.submit(finished).undo_with(NetworkTask("far", "undo"))
        await ctx.submit(near)

    near, far = Ensemble("near", [Task("Go", handler=middle)]), Ensemble("far", shares={"saga": saga, "undo": undo})
    with serving(top, near, far) as (_, job):
        job.cancel()
        assert job.response(10).error == "Cancelled: it was cancelled"
        assert done == ["kept", "middle", *UNDONE, "undo middle", "undo kept"]


def test_a_doer_above_one_that_was_undone_gives_it_new_keys_when_it_starts_over():
    @doer
    async def patient(ctx) -> str:
        try:
            return await ctx.submit(saga)
        except ToolError:
            raise RetryLater(HOUR) from None

    with serving(patient, broken={"c"}) as (test, job):
        job.send("go")
        test.drain()
        broken.clear()
        test.advance(HOUR)
        assert job.result(10).raw == "c"
        assert len(set(keys)) == len(keys) == 7


@pytest.mark.parametrize(
    "step",
    [do_slowly, Task("{input}", name="wrapped", handler=do_slowly), NetworkTask("far", "slow")],
    ids=["tool", "task", "delegation"],
)
def test_a_step_that_is_running_when_the_cancellation_comes_finishes_and_is_undone(step):
    @doer
    async def busy(ctx) -> None:
        ctx.submit(do_slowly, "dropped")
        await ctx.submit(step, "a").undo_with(undo)

    with serving(busy, Ensemble("far", shares={"slow": do_slowly}), slots=3) as (test, job):
        draining = in_thread(test.drain)
        assert gates["a began"].wait(30) and gates["dropped began"].wait(30)
        job.cancel()
        assert job.record().finished_at is None
        gates["a"].set()
        wait_until(lambda: job.status().state == "CANCELLED")
        assert done == ["a", "undo a"]
        gates["dropped"].set()
        draining.result()


def test_a_step_that_has_not_begun_or_waits_indefinitely_is_cancelled_and_not_undone():
    @tool(review=Review("Sure?"))
    def reviewed(name: str) -> str:
        return name

    @tool
    def poll(name: str) -> str:
        raise RetryLater(HOUR)

    @doer
    async def stuck(ctx) -> None:
        await ctx.gather(ctx.submit(each, "a").undo_with(undo) for each in (reviewed, poll, nap))

    @doer
    async def nap(ctx, name: str) -> str:
        await ctx.sleep(HOUR)
        return name

    with serving(stuck) as (test, job):
        job.cancel()
        assert (job.status().state, test.client.reviews(), done) == ("CANCELLED", [], [])


def test_a_doer_that_completes_waits_for_a_running_loser_that_has_an_undo_and_does_not_undo_it():
    @doer
    async def leave(ctx) -> str:
        await ctx.first([ctx.submit(do_slowly, "a").undo_with(undo), ctx.submit(saga), ctx.receive("leave")])
        return "left"

    with serving(leave, slots=3) as (test, job):
        draining = in_thread(test.drain)
        wait_until(lambda: "b" in done and job.record().children[1].state == "WAITING" and gates["a began"].is_set())
        job.send("leave")
        wait_until(lambda: shown(job)[1] == ("saga", "CANCELLED"))
        assert job.status().state == "RUNNING"
        gates["a"].set()
        draining.result()
        assert (job.result(10).raw, done) == ("left", [*UNDONE, "a"])


def test_a_wide_step_is_undone_whole():
    @doer
    async def wide(ctx) -> None:
        await ctx.gather(ctx.submit(do, str(number)).undo_with(undo) for number in range(130))
        raise ToolError("no")

    with serving(wide) as (_, job):
        assert job.response(30).status == "FAILED"
        assert done[130:] == [f"undo {number}" for number in reversed(range(130))]


class Charge(BaseModel):
    cents: int


def test_an_undo_gets_the_typed_value_and_works_under_run():
    refunded = []

    @tool
    def charge(cents: int) -> Charge:
        return Charge(cents=cents)

    @tool
    def refund(charge: Charge, fee: int, note: str) -> None:
        refunded.append((charge, fee, len(note)))

    @doer
    async def pay(ctx) -> None:
        await ctx.submit(charge, 5).undo_with(refund, 1, "x" * 50_000)
        raise ToolError("out of stock")

    with pytest.raises(ToolError, match="out of stock"):
        pay.run()
    assert refunded == [(Charge(cents=5), 1, 50_000)]


async def _too_late(ctx):
    handle = ctx.submit(do, "a")
    await handle
    handle.undo_with(undo)


@pytest.mark.parametrize(
    ("use", "complaint"),
    [
        (lambda ctx: ctx.submit(do, "a").undo_with(print), "the undo of 'do-step' is <built-in.*Give a tool"),
        (lambda ctx: ctx.submit(do, "a").undo_with(undo).undo_with(undo), "has an undo already. Give it one"),
        (lambda ctx: ctx.submit(do, "a").undo_with(undo, size=1), "was called wrongly.*the child's value first"),
        (lambda ctx: ctx.submit(do, "a").undo_with(undo, remark=[]), r"could not run on its arguments \(remark: "),
        (lambda ctx: ctx.first(ctx.timer(1), ctx.timer(2)), "handles one by one. Give them as one list"),
        (lambda ctx: ctx.submit(do, "a").undo_with(saga), "has no parameter. Give it one"),
        (lambda ctx: ctx.submit(do, "a").undo_with(REMOTE, 1), "takes one input.*Give it no arguments"),
        (_too_late, "too late to give it an undo. Call undo_with before"),
    ],
)
def test_bad_use_names_the_remedy(use, complaint):
    @doer
    async def wrong(ctx) -> None:
        await use(ctx)

    with pytest.raises(ToolError, match=complaint):
        wrong.run()


REMOTE = NetworkTask("far", "undo")


def test_a_restart_on_arguments_that_do_not_fit_undoes_its_life():
    @doer
    async def lives(ctx, life: int = 0) -> None:
        await ctx.submit(do, "a").undo_with(undo)
        ctx.restart("next")

    with serving(lives) as (_, job):
        assert job.response(10).error.startswith("InvalidInput")
        assert done == ["a", "undo a"]
