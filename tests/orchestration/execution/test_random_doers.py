"""Random doers, made of every operation that a doer has, replay alike from every point of their journals."""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from random import Random

import pytest

from celery_ensemble import JobState, RetryLater, ToolError, doer, job_info
from celery_ensemble.orchestration.caches import BoundedCache
from celery_ensemble.orchestration.execution import suspended
from celery_ensemble.orchestration.execution.replay_checks import problem_of, unfinished_jobs
from celery_ensemble.queues.records import FINISHED
from tests.support.sagas import HOUR, background_keys, broken, do, done, edit_scripts, serving, stored_fields, undo

STARTS = ["tool", "tool", "failing", "doer", "timer", "receive", "receive"]
USES = ["await", "await", "first", "first", "first", "cancel", "patch", "progress"]
traces = defaultdict(list)  # for each life of each doer, what each of its replays saw


def random_program(random, depth=0, uses=USES):
    program = []
    for _ in range(random.randint(4, 14 - 4 * depth)):
        operation = random.choice(STARTS if random.random() < 0.5 else uses)
        inner = random_program(random, depth + 1, uses) if operation == "doer" and depth < 2 else []
        program.append([operation, random.randrange(10**6), inner])
    ending = random.choice(["return", "return", "return", "raise", "restart"])
    return [*program, [ending, 0, random_program(random, 2, uses) if ending == "restart" else []]]


def start(ctx, operation, pick, inner):
    if operation == "timer":
        return ctx.timer(HOUR + pick % 7919)
    if operation == "receive":
        return ctx.receive("ab"[pick % 2], timeout=2 * HOUR + pick % 7919 if pick % 3 == 0 else None)
    if operation == "doer":
        return ctx.submit(interpret, inner)
    name = "broken" if operation == "failing" else f"{job_info().idempotency_key} {pick}"
    return ctx.submit(do, name).undo_with(undo)


@doer(retries=1)
async def interpret(ctx, program: list) -> list:
    handles, seen = [], []
    traces[job_info().idempotency_key].append(seen)
    for operation, pick, inner in program:
        if operation in STARTS:
            handles.append(start(ctx, operation, pick, inner))
        elif operation == "patch":
            seen.append(["patch", ctx.patched(f"patch-{pick % 3}")])
        elif operation == "progress":
            ctx.progress(pick)
        elif operation == "raise":
            raise ToolError("it gave up")
        elif operation == "stumble" and job_info().attempt == 1:
            raise RetryLater(1) if pick % 2 else ValueError("once")
        elif operation == "restart":
            await ctx.sleep(0)
            ctx.restart(inner)
        elif operation == "cancel" and handles:
            handles[pick % len(handles)].cancel()
        elif operation == "first" and handles:
            winner = await ctx.first(Random(pick).sample(handles, min(len(handles), 3)))
            seen.append(["first", handles.index(winner), str(ctx.now())])
        elif operation == "await" and handles:
            (value,) = await ctx.gather([handles.pop(pick % len(handles))], return_exceptions=True)
            seen.append(["await", str(value) if isinstance(value, ToolError) else value, str(ctx.now())])
    return [each[:2] for each in seen]


def check_replays(test):
    catalog = test._runner._deliverer.catalog
    jobs = unfinished_jobs(catalog, test._broker.get("job").job)
    assert [problem for job in jobs if (problem := problem_of(catalog, job))] == []


def live_through(seed):
    """Returns how the doer ended, and what was done. The seed also fixes what the world does to it."""
    random = Random(seed)
    traces.clear()
    with serving(interpret, input=random_program(random), broken={"broken"}) as (test, job):
        cancelled_at = random.choice([0, 1, 3, None, None, None])
        for turn in range(200):
            if job.status().state in FINISHED:
                break
            check_replays(test)
            if turn == cancelled_at:
                job.cancel()
            elif random.random() < 0.5:
                job.send(random.choice("ab"), turn)
            else:
                test.advance(HOUR)
            test.drain()
        record = job.record()
        check_tree(record)
        assert background_keys(test) == []
        assert test._broker.figures().dead_letters == 0
        response = job.response(0)
        return response.status, response.error, response.parsed, list(done)


def check_tree(record):
    """All has ended, and a doer has one undo for each completed step unless it completed itself."""
    assert record.state in FINISHED
    children = [child for child in record.children if not child.superseded]
    completed = Counter(child.name for child in children if child.state is JobState.COMPLETED)
    assert completed["undo-step"] == (0 if record.state is JobState.COMPLETED else completed["do-step"])
    for child in children:
        check_tree(child)


@contextmanager
def in_two_processes(choose):
    """Each keeps its own coroutines, which fall behind while the other goes on with the job."""
    take, caches = suspended.take, [BoundedCache(suspended.MOST_KEPT) for _ in range(2)]

    def take_in_either(catalog, job):
        patch.setattr(suspended, "_kept", caches[choose()])
        return take(catalog, job)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suspended, "take", take_in_either)
        yield
    for program in (program for cache in caches for program in cache.pop_all()):
        program.discard()


def test_a_doer_that_was_kept_knows_of_a_patch_that_another_process_has_met_since():
    @doer
    async def long_lived(ctx) -> list:
        branches = []
        for number in range(suspended.SHORTEST_JOURNAL_KEPT + 4):
            branches.append(ctx.patched(f"patch-{number}"))
            await ctx.sleep(0)
        return branches

    with in_two_processes(cycle([0, 1]).__next__), serving(long_lived) as (_, job):
        assert set(job.result(30).parsed) == {True}


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=str)
def test_a_random_doer_has_the_same_outcome_replayed_at_every_step_at_some_or_at_none(seeds, monkeypatch):
    outcomes = Counter()
    for seed in seeds:
        monkeypatch.setattr(suspended, "SHORTEST_JOURNAL_KEPT", 10**9)
        replayed = live_through(seed)
        for replays in traces.values():
            longest = max(replays, key=len)
            assert all(each == longest[: len(each)] for each in replays), seed
        monkeypatch.setattr(suspended, "SHORTEST_JOURNAL_KEPT", 0)
        assert live_through(seed) == replayed, seed
        with in_two_processes(partial(Random(seed).randrange, 2)):
            assert live_through(seed) == replayed, seed
        outcomes[replayed[0]] += 1
    assert len(outcomes) == 3


@pytest.mark.parametrize("seeds", [range(200, 212)], ids=str)
def test_a_random_doer_ends_cleanly_however_cancellations_retries_and_chores_interleave(seeds, monkeypatch, caplog):
    # Each script does so little that chores pile up, as they do for a very wide job.
    edit_scripts(monkeypatch, "includes/allowance.lua", "left = 60", "left = 2")
    for seed in seeds:
        random = Random(seed)
        program = random_program(random, uses=[*USES, "stumble"])
        with serving(interpret, input=program, broken={"broken"}, slots=2) as (test, job):
            moves = {
                test._runner.work_here: 30,
                test._broker.advance: 15,
                lambda: job.send(random.choice("ab")): 4,  # noqa: B023
                lambda: setattr(test, "_ahead", test._ahead + HOUR): 2,
                job.cancel: 1,
                job.retry: 5,
                broken.clear: 0.3,
            }
            for move in random.choices(list(moves), list(moves.values()), k=150):
                move()
            for turn in range(200):
                test.drain()
                if job.status().state in FINISHED:
                    break
                job.send("ab"[turn % 2])
                test.advance(HOUR)
            check_tree(job.record())
            assert "did not repeat" not in (job.response(0).error or ""), seed
            assert (background_keys(test), test._broker.figures().dead_letters) == ([], 0), seed
            signals = [json.loads(text) for field, text in stored_fields(test).items() if field.startswith(b"signal:")]
            mailbox = test._broker.get("job").job.request.mailbox
            assert sum("taker" not in signal for signal in signals) == (mailbox.unread if mailbox else 0), seed
    assert [message for message in caplog.messages if "never awaited" not in message] == []
