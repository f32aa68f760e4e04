"""A retry or a deploy neither repeats a step that stands nor loses its undo."""

import pytest

from celery_ensemble import (
    Ensemble,
    RequestConflict,
    RetryLater,
    Task,
    TaskExecutionError,
    doer,
    job_info,
    tool,
)
from celery_ensemble.orchestration.calling import in_thread
from celery_ensemble.orchestration.execution.replay_checks import problem_of
from celery_ensemble.orchestration.running.catalog import LocalCatalog
from celery_ensemble.testing import fleet
from tests.support.sagas import broken, do, do_slowly, done, gates, serving, shown, undo
from tests.support.servers import wait_until


@pytest.mark.parametrize("error", [ValueError("once"), RetryLater(1)], ids=["retries", "RetryLater"])
@pytest.mark.parametrize("is_cancelled", [False, True])
@pytest.mark.parametrize("is_raced", [False, True])
def test_another_attempt_neither_undoes_a_step_nor_loses_its_undo(error, is_cancelled, is_raced):
    @doer(retries=1)
    async def shaky(ctx) -> None:
        step = ctx.submit(do, "a").undo_with(undo)
        await (ctx.first([step]) if is_raced else step)
        if job_info().attempt == 1:
            raise error

    with serving(shaky) as (test, job):
        if is_cancelled:
            job.cancel()
        test.advance(60)
        job.response(10)
        assert done == (["a", "undo a"] if is_cancelled else ["a"])


def test_code_that_breaks_under_a_parked_doer_cannot_lose_its_undos():
    @doer(retries=1)
    async def deployed(ctx) -> None:
        if "deploy" in broken:
            await ctx.submit(do, str(1 / (job_info().attempt - 1)))
        await ctx.submit(do, "a").undo_with(undo)
        await ctx.receive("go")

    with serving(deployed) as (test, job):
        broken.add("deploy")
        job.send("go")
        test.drain()
        test.advance(60)
        assert "did not repeat itself" in job.response(10).error
        assert done == ["a", "undo a"]


def test_a_run_that_fails_fast_lets_a_tool_finish_beneath_a_doer_and_a_retry_does_not_repeat_it():
    @doer
    async def deep(ctx, levels: int) -> str:
        return await (ctx.submit(deep, levels - 1) if levels else ctx.submit(do_slowly, "a"))

    def fail_once(ctx):
        assert gates["a began"].wait(30)
        if ctx.attempt == 1:
            raise ValueError("not yet")

    run = Ensemble("desk", [Task("Fail", handler=fail_once), Task("2", name="deep", handler=deep)], workflow="PARALLEL")
    done.clear(), gates.clear(), broken.clear()
    with fleet(run, slots=2) as test:
        job = test.client.submit("desk")
        draining = in_thread(test.drain)
        wait_until(lambda: shown(job)[:1] == [("fail_once", "FAILED")])
        gates["a"].set()
        draining.result()
        with pytest.raises(TaskExecutionError, match="not yet"):
            job.result(10)
        job.retry()
        assert (job.result(10).raw, done) == ("a", ["a"])


@pytest.mark.parametrize("is_patch", [True, False])
def test_a_deploy_before_a_retry_neither_repeats_a_step_nor_loses_its_undo(is_patch):
    release = [1]

    @doer(retries=1)
    async def order(ctx) -> None:
        if release[0] == 2 and (not is_patch or ctx.patched("check")):
            await ctx.submit(do, "check")
        await ctx.submit(do, "a").undo_with(undo)
        if release[0] == 1:
            raise KeyError("bug")
        await ctx.receive("go")

    with serving(order) as (test, job):
        release[0] = 2
        test.advance(60)
        test.drain()
        job.cancel()
        assert ("did not repeat itself" in job.response(10).error) != is_patch
        assert done == ["a", "undo a"]


def test_a_patch_applies_to_a_retry_that_has_nothing_completed_beyond_it():
    release = [1]

    @doer
    async def order(ctx) -> None:
        if release[0] == 2 and ctx.patched("check"):
            await ctx.submit(do, "check")
        await ctx.submit(do, "a")

    with serving(order, broken={"a"}) as (_, job):
        release[0] = 2
        broken.clear()
        job.retry()
        job.result(10)
        assert done == ["check", "a"]


def test_work_whose_undo_failed_is_never_done_a_second_time():
    @doer
    async def order(ctx) -> None:
        await ctx.submit(do, "a").undo_with(undo)
        raise ConnectionError

    run = Ensemble("run", [Task("Order", handler=order, retries=2)])
    with serving(order, run, broken={"undo a"}) as (test, share):
        for job in (share, test.client.submit("run")):
            test.drain()
            test.advance(60)
            assert "this undo failed" in job.response(10).error
            with pytest.raises(RequestConflict, match="Undo it by hand, and submit a new request"):
                job.retry()
        assert done == ["a", "a"]


@pytest.mark.parametrize("is_undoing", [False, True])
def test_a_check_finds_an_undo_that_no_longer_fits_its_stored_arguments(monkeypatch, is_undoing):
    @doer
    async def stall(ctx, name: str) -> None:
        await ctx.receive("never")

    @doer
    async def order(ctx) -> None:
        await ctx.submit(do, "a").undo_with(undo)
        await ctx.submit(do, "b").undo_with(stall)
        await ctx.receive("go")

    @tool
    def stricter(name: str, reason: str) -> None: ...

    with serving(order) as (test, job):
        if is_undoing:
            job.cancel()
            test.drain()
        catalog = LocalCatalog(test._broker, [Ensemble("desk", shares={"work": order})])
        assert problem_of(catalog, test._broker.get("job").job) is None
        monkeypatch.setattr(catalog, "find", lambda ensemble, ref: stricter)
        assert "(reason: Field required)" in problem_of(catalog, test._broker.get("job").job)
