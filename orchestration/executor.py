"""Takes a job one step further. What should happen comes back as data, for any broker to commit."""

import json
import threading
import time
from asyncio import CancelledError
from collections import OrderedDict
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, dataclass
from typing import Any

from ..queues.durations import millis, seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import compact, dump
from ..queues.records import Claim, Commit, StoredJob
from . import attempt, failures, registry, run_job, task_job, tracing
from .doers import FOREIGN_AWAIT, Doer
from .ensemble import Ensemble
from .errors import RetryLater, ToolError
from .flow import Abort, Flow, Launch, Origin, Park, mark, origin_of
from .host import Host, Unknown
from .listeners import notify
from .tasks import Task
from .tools import Tool

DEEPEST = 64
SUSPENDED = 256
Definition = Ensemble | Task[Any] | Tool[..., Any]
Program = Coroutine[Any, None, dict[str, Any]]


@dataclass
class Outcome:
    commit: Commit
    launch: Launch | None = None
    raw: str = ""
    suspended: tuple[Flow, Program] | None = None

    def close(self, committed: bool) -> None:
        """A coroutine is kept only if the journal now agrees with it."""
        if self.suspended and committed:
            _suspended.keep(*self.suspended)
        elif self.suspended:
            _discard(self.suspended[1])


def _discard(program: Program) -> None:
    with suppress(Exception):  # A doer's `finally` may await, or raise.
        program.close()


class _Suspended:
    """Coroutines that parked in this process. Going on with one spares replaying its whole journal."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[int, str], tuple[Flow, Program]] = OrderedDict()

    def keep(self, flow: Flow, program: Program) -> None:
        with self._lock:
            self._kept[id(flow.host), flow.job["id"]] = (flow, program)
            oldest = self._kept.popitem(last=False)[1] if len(self._kept) > SUSPENDED else None
        if oldest:
            _discard(oldest[1])

    def take(self, host: Host, job: StoredJob) -> tuple[Flow, Program] | None:
        with self._lock:
            found = self._kept.pop((id(host), job["id"]), None)
        if found and any(found[0].job.get(field) != job.get(field) for field in ("epoch", "created", "key")):
            _discard(found[1])
            return None
        return found


_suspended = _Suspended()


def timeout_of(job: StoredJob, definition: Definition) -> float | None:
    """What is left of an attempt's time. Parked time does not count."""
    limits = [seconds(each, "a timeout") for each in (job.get("timeout"), getattr(definition, "timeout", None)) if each]
    return min(limits) - json.loads(job.get("memo", "{}")).get("spent", 0) / 1000 if limits else None


def execute(host: Host, claim: Claim, failure: Exception | None = None) -> Outcome:
    """Raises Unknown if this worker lacks the code. With a `failure`, the step has already died of that."""
    job = claim["job"]
    try:
        ensemble = host.ensemble_of(job)
        definition = host.definition(ensemble, job)
    except ToolError as error:
        return Outcome(Commit(claim["token"], job["id"], state="FAILED", error=failures.stored_error(error)))
    if isinstance(definition, Tool) and job["name"] in host.replace:
        definition = definition._replaced(host.replace[job["name"]])
    step = _Step(host, claim, ensemble, definition)
    if not tracing.enabled():
        return copy_context().run(step.take, failure)
    with tracing.span(job, step.flow.scope.get("trace", {})) as span:
        outcome = copy_context().run(step.take, failure)
        tracing.finish(span, outcome.commit)
        return outcome


class _Step:
    def __init__(self, host: Host, claim: Claim, ensemble: Ensemble, definition: Definition) -> None:
        self.host, self.job, self.ensemble, self.definition = host, claim["job"], ensemble, definition
        self.commit = Commit(claim["token"], self.job["id"])
        self.abandoned = False
        kept = _suspended.take(host, self.job) if self.job["count"] else None
        self.flow = kept[0] if kept else Flow(host, ensemble, claim)
        self.program = kept[1] if kept else self._program()
        if kept:
            self.flow.enter(claim)

    async def _program(self) -> dict[str, Any]:
        flow, definition = self.flow, self.definition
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

    def _drive(self) -> Park | str:
        registry.in_doer.set(isinstance(self.definition, Doer))
        try:
            signal = self.program.send(None)
        except StopIteration as done:
            self.raw = done.value["raw"]
            return dump(done.value, f"the output of {self.job['name']!r}")
        if isinstance(signal, Park):
            return signal
        _discard(self.program)
        raise (
            signal.error if isinstance(signal, Abort) else DefinitionError(f"doer {self.job['name']!r} {FOREIGN_AWAIT}")
        )

    def take(self, failure: Exception | None) -> Outcome:
        job, flow, commit, began = self.job, self.flow, self.commit, time.monotonic()
        attempt.current.set(attempt.JobInfo(job, lambda: self.abandoned or flow.broker.is_stopped(commit.token)))
        if job.get("began") and not failure:
            notify(self.ensemble, job, "started", {"attempt": job["attempts"]})
        if "home" in job and self.ensemble.budget:
            commit.budget = {key: value for key, value in asdict(self.ensemble.budget).items() if value}
            if job.get("budget") != commit.budget and not self._only_launches():
                # The broker must know of a budget before the first call that it bounds.
                _discard(self.program)
                commit.memo = job.get("memo")
                return Outcome(commit)
        outcome, timeout = Outcome(commit), timeout_of(job, self.definition)
        try:
            if failure:
                _discard(self.program)
                raise attempt.Abandoned if isinstance(failure, TimeoutError) else failure
            result = self._drive() if timeout is None or self.host.kills else attempt.within(timeout, self._drive)
        except attempt.Abandoned:
            self.abandoned = True
            limit = timeout_of({**job, "memo": "{}"}, self.definition)
            overrun = f"its timeout of {limit:g} s" if limit else "the worker's time limit"
            self._fail(mark(TimeoutError(f"{job['name']!r} ran past {overrun}"), Origin(job["count"])))
        except Unknown:
            raise
        except (Exception, CancelledError, SystemExit) as error:
            commit.jobs, commit.count = flow.notes, flow.count
            self._fail(error)
        else:
            if isinstance(result, str):
                commit.state, commit.output, outcome.raw = "COMPLETED", result, self.raw
            else:
                if timeout is not None:
                    flow.memo["spent"] = flow.memo.get("spent", 0) + millis(time.monotonic() - began)
                self._park(result, outcome)
        commit.usage, commit.busy = flow.usage, round((time.monotonic() - began) * 1000)
        if commit.state is None and flow.memo:
            commit.memo = compact(flow.memo)
        if self.ensemble.listeners:
            self._report(outcome)
        return outcome

    def _only_launches(self) -> bool:
        return self.job["kind"] == "run" and self.ensemble.workflow != "HIERARCHICAL"

    def _park(self, park: Park, outcome: Outcome) -> None:
        flow, commit = self.flow, self.commit
        commit.jobs, commit.count, commit.waiting, commit.wants = (
            flow.notes,
            flow.count,
            park.waiting,
            park.wants,
        )
        commit.halts, commit.delay, commit.need = park.halts, park.delay, park.need
        commit.pause, commit.queue = park.pause, park.queue
        if park.launch:
            scope = {**flow.scope, "trace": trace} if (trace := tracing.context()) else flow.scope
            commit.scope, outcome.launch = compact(scope) if scope else None, park.launch
            for child in park.launch.jobs if not self._only_launches() else ():
                if "scope" in child:
                    child["scope"] = compact({**scope, **json.loads(child["scope"])})
        if isinstance(self.definition, Doer) and park.launch:
            outcome.suspended = (flow, self.program)
        else:
            _discard(self.program)

    def _fail(self, error: BaseException) -> None:
        flow, is_doer = self.flow, isinstance(self.definition, Doer)
        if is_doer and isinstance(error, RetryLater):
            # It would only see the same results again, so it starts over.
            mark(error, Origin(int(bool(getattr(self.definition, "_review", None))), afresh=True))
        # To a doer, a child's exception is a ToolError, and those are never retried.
        retries = (
            0
            if is_doer and isinstance(error, ToolError) and origin_of(error)
            else getattr(self.definition, "retries", 0)
        )
        failures.settle(self.commit, error, flow.rewind, flow.memo, retries, flow.now)

    def _report(self, outcome: Outcome) -> None:
        commit = outcome.commit
        if commit.error:
            data = {"error": f"{commit.error['type']}: {commit.error['message']}"}
        else:
            data = {"raw": outcome.raw} if commit.state else {"reason": commit.waiting or ""}
        what = commit.state.lower() if commit.state else "waiting" if commit.rewind is None else "retrying"
        if commit.state or commit.waiting:
            notify(self.ensemble, self.job, what, data)
