"""Takes a job one step further. What should happen comes back as data, for any broker to commit."""

import json
import time
from asyncio import CancelledError
from contextvars import copy_context
from dataclasses import asdict, dataclass
from typing import Any

from ..queues.durations import millis, seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import compact, dump
from ..queues.records import Claim, Commit, StoredJob
from . import attempt, failures, registry, run_job, suspended, task_job, tracing
from .doers import FOREIGN_AWAIT, Doer
from .ensemble import Ensemble
from .errors import RetryLater, ToolError
from .flow import Abort, Flow, Launch, Origin, Park, mark, origin_of
from .host import Host, Unknown
from .listeners import notify
from .suspended import Program, discard
from .tasks import Task, Workflow
from .tools import Tool

DEEPEST = 64
Definition = Ensemble | Task[Any] | Tool[..., Any]


@dataclass
class Outcome:
    commit: Commit
    launch: Launch | None = None
    raw: str = ""
    parked: tuple[Flow, Program] | None = None

    def close(self, committed: bool) -> None:
        """A coroutine is kept only if the journal now agrees with it."""
        if self.parked and committed:
            suspended.keep(*self.parked)
        elif self.parked:
            discard(self.parked[1])


def _limit(job: StoredJob, definition: Definition) -> float | None:
    """A tool that is a task's handler has that task's timeout as well as its own."""
    limits = (job.get("timeout"), getattr(definition, "timeout", None))
    return min((seconds(each, "a timeout") for each in limits if each), default=None)


def timeout_of(job: StoredJob, definition: Definition) -> float | None:
    """What is left of an attempt's time. Parked time does not count."""
    limit = _limit(job, definition)
    return limit and limit - json.loads(job.get("memo", "{}")).get("spent", 0) / 1000


def execute(host: Host, claim: Claim, failure: Exception | None = None) -> Outcome:
    """Raises Unknown if this worker lacks the code. With a `failure`, the step has already died of that."""
    job = claim["job"]
    try:
        ensemble = host.ensemble_of(job)
        definition = host.definition(ensemble, job)
    except ToolError as error:
        return Outcome(Commit(claim["token"], job["id"], state="FAILED", error=failures.stored_error(error)))
    if isinstance(definition, Tool) and (stand_in := host.replace.get(job["name"], host.replace.get(definition.name))):
        definition = definition._replaced(stand_in)
    step = _Step(host, claim, ensemble, definition)
    if not tracing.enabled():
        return copy_context().run(step.take, failure)
    with tracing.span(job, step.flow.scope.get("trace", {})) as span:
        outcome = copy_context().run(step.take, failure)
        tracing.finish(span, outcome.commit)
        return outcome


async def _perform(flow: Flow, definition: Definition) -> dict[str, Any]:
    """The whole of a job, from its start to its stored output."""
    if flow.job["id"].count("~") > DEEPEST:
        raise ToolError(f"{flow.job['name']!r} is nested more than {DEEPEST} jobs deep. Give the recursion an end.")
    if isinstance(definition, Ensemble):
        output = await run_job.perform(flow, definition)
    elif isinstance(definition, Task):
        output = await task_job.perform(flow, definition)
    else:
        if flow.scope.get("read_only") and not definition.read_only:
            raise ToolError(
                f"tool {definition.name!r} is not read-only, and runs beneath a doer that is. "
                "Mark it read_only=True, or take that mark off the doer."
            )
        if isinstance(definition, Doer) and definition.read_only:
            flow.scope["read_only"] = True
        flow.scope.update(flow.host.model_scope(flow.ensemble, definition._models))
        output = await definition._perform(flow)
    await flow.end()
    return output


class _Step:
    """One delivery of a job: its coroutine is driven until it parks, ends or fails."""

    def __init__(self, host: Host, claim: Claim, ensemble: Ensemble, definition: Definition) -> None:
        self.host, self.job, self.ensemble, self.definition = host, claim["job"], ensemble, definition
        self.commit = Commit(claim["token"], self.job["id"])
        self.outcome = Outcome(self.commit)
        self.abandoned = False
        self.is_doer = isinstance(definition, Doer)
        self.runs_plan = isinstance(definition, Ensemble) and definition.workflow != Workflow.HIERARCHICAL
        if self.is_doer and (kept := suspended.take(host, self.job)):
            self.flow, self.program = kept
            self.flow.enter(claim)
        else:
            self.flow = Flow(host, ensemble, claim)
            self.program = _perform(self.flow, definition)

    def take(self, failure: Exception | None) -> Outcome:
        job, flow, commit, began = self.job, self.flow, self.commit, time.monotonic()
        attempt.current.set(attempt.JobInfo(job, lambda: self.abandoned or flow.broker.is_stopped(commit.token)))
        if job.get("began") and not failure:
            notify(self.ensemble, job, "started", {"attempt": job["attempts"]})
        if "home" in job and self.ensemble.budget:
            commit.budget = {  # Lua keeps 14 digits.
                key: float(f"{value:.14g}") for key, value in asdict(self.ensemble.budget).items() if value
            }
        if commit.budget and commit.budget != job.get("budget") and not self.runs_plan:
            # The broker must know of a budget before the first call that it bounds.
            discard(self.program)
        else:
            self._attempt(failure, began)
        commit.usage, commit.busy = flow.usage, round((time.monotonic() - began) * 1000)
        if commit.state is None and flow.memo:
            commit.memo = compact(flow.memo)
        if self.ensemble.listeners:
            self._report()
        return self.outcome

    def _attempt(self, failure: Exception | None, began: float) -> None:
        job, flow, commit = self.job, self.flow, self.commit
        timeout = timeout_of(job, self.definition)
        try:
            if failure:
                discard(self.program)
                raise attempt.Abandoned if isinstance(failure, TimeoutError) else failure
            result = self._drive() if timeout is None or self.host.kills else attempt.within(timeout, self._drive)
        except attempt.Abandoned:
            self.abandoned = True
            limit = _limit(job, self.definition)
            overrun = f"its timeout of {limit:g} s" if limit else "the worker's time limit"
            self._fail(mark(TimeoutError(f"{job['name']!r} ran past {overrun}"), Origin(job["count"])))
        except Unknown:
            raise
        except (Exception, CancelledError, SystemExit) as error:
            if isinstance(error, SystemExit) and self.host.kills:
                raise  # The pool is ending this child, and gives the step back.
            commit.jobs, commit.count = flow.notes, flow.count
            self._fail(error)
        else:
            if isinstance(result, Park):
                if timeout is not None:
                    flow.memo["spent"] = flow.memo.get("spent", 0) + millis(time.monotonic() - began)
                self._park(result)
            else:
                commit.state = "COMPLETED"
                commit.output, self.outcome.raw = result

    def _drive(self) -> Park | tuple[str, str]:
        """Returns what to wait for, or the stored output and its text."""
        registry.in_doer.set(self.is_doer)
        try:
            signal = self.program.send(None)
        except StopIteration as done:
            return dump(done.value, f"the output of {self.job['name']!r}"), done.value["raw"]
        if isinstance(signal, Park):
            return signal
        discard(self.program)
        if isinstance(signal, Abort):
            raise signal.error
        raise DefinitionError(f"doer {self.job['name']!r} {FOREIGN_AWAIT}")

    def _park(self, park: Park) -> None:
        flow, commit = self.flow, self.commit
        commit.jobs, commit.count = flow.notes, flow.count
        commit.waiting, commit.wants, commit.halts = park.waiting, park.wants, park.halts
        commit.delay, commit.need, commit.pause, commit.queue = park.delay, park.need, park.pause, park.queue
        if park.launch:
            self._launch(park.launch)
        if self.is_doer and park.launch and flow.count + len(park.launch.jobs) >= suspended.WORTH_KEEPING:
            self.outcome.parked = (flow, self.program)
        else:
            discard(self.program)

    def _launch(self, launch: Launch) -> None:
        """Children inherit this job's scope. Some add to it."""
        scope = {**self.flow.scope, "trace": trace} if (trace := tracing.context()) else self.flow.scope
        self.commit.scope, self.outcome.launch = compact(scope) if scope else None, launch
        for child in launch.jobs:
            if "scope" in child:
                child["scope"] = compact({**scope, **json.loads(child["scope"])})

    def _fail(self, error: BaseException) -> None:
        retries = getattr(self.definition, "retries", 0)
        if self.is_doer and isinstance(error, RetryLater):
            # It would only see the same results again, so it starts over, from just after its own review.
            mark(error, Origin(1 if getattr(self.definition, "_review", None) else 0, afresh=True))
        elif self.is_doer and origin_of(error) and isinstance(error, ToolError):
            retries = 0  # To a doer, a child's exception is a ToolError, and those are never retried.
        failures.settle(self.commit, error, self.flow, retries)

    def _report(self) -> None:
        commit = self.commit
        if commit.error and commit.state:
            what, data = commit.state.lower(), {"error": f"{commit.error['type']}: {commit.error['message']}"}
        elif commit.state:
            what, data = "completed", {"raw": self.outcome.raw}
        elif commit.waiting:
            what, data = "waiting" if commit.rewind is None else "retrying", {"reason": commit.waiting}
        else:
            return
        notify(self.ensemble, self.job, what, data)
