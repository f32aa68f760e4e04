"""A job's journal, and the one way to wait.

Every job is a coroutine that we drive. It parks by yielding a Park. On waking, on any worker, it runs
again from its start, and what its journal holds is given back to it at once instead of being done.
"""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from ..queues.records import Claim, Entry, StoredError, StoredJob
from .errors import ErrorInfo, GuardrailViolation, InvalidInput, ReplayMismatch, ReviewRejected, ToolError

if TYPE_CHECKING:
    from .ensemble import Ensemble
    from .host import Host

READ_AHEAD = 200


@dataclass(frozen=True)
class Wait:
    """The jobs of `body` start when those of `header` are done. Both hold places in a launch."""

    header: Sequence[int]
    body: Sequence[int]
    lenient: bool = False


@dataclass(eq=False)
class Launch:
    """Jobs to start. Their parent wakes when all are done."""

    jobs: Sequence[StoredJob]
    waits: Sequence[Wait] = ()


@dataclass
class Park:
    waiting: str | None = None
    launch: Launch | None = None
    wants: list[int] | None = None
    halts: bool | None = None
    delay: int | None = None
    need: dict[str, Any] | None = None
    pause: dict[str, Any] | None = None
    queue: str | None = None

    def __await__(self) -> Generator["Park", None, None]:
        yield self


@dataclass
class Abort:
    """Ends a job with an error that its own code cannot catch."""

    error: Exception

    def __await__(self) -> Generator["Abort", None, NoReturn]:
        yield self
        raise self.error


@dataclass(frozen=True)
class Origin:
    """Kept on an exception: where in the journal a retry begins, and the child's error that it stands for."""

    rewind: int
    error: StoredError | None = None
    afresh: bool = False  # the retry repeats even what had completed


def mark(error: Exception, origin: Origin) -> Exception:
    error.__dict__["_origin"] = origin
    return error


def origin_of(error: BaseException) -> Origin | None:
    origin: Origin | None = error.__dict__.get("_origin")
    return origin


@contextmanager
def refusable(start: int) -> Iterator[None]:
    """What is refused in this block would be refused again, so a retry makes it anew, from `start`."""
    try:
        yield
    except (GuardrailViolation, ReviewRejected, InvalidInput) as error:
        mark(error, Origin(start, afresh=True))
        raise


def tool_error(job: StoredJob) -> ToolError:
    error = job.get("error") or {"type": "ToolError", "message": f"it ended as {job['state']}"}
    if job["state"] == "CANCELLED":
        return ToolError(f"{job['name']!r} did not finish: {error['message']}")
    info = ErrorInfo(error["type"] or "ToolError", error["message"])
    # Other libraries have a NotFound too, and only a ToolError keeps its type.
    return ToolError(str(info)) if error.get("transient") else info._as_tool_error()


@dataclass(eq=False)
class Child:
    """A job that was submitted. `scope` is what it adds to all that it inherits."""

    job: StoredJob
    scope: dict[str, Any] = field(default_factory=dict)
    entry: Entry | None = None
    rewind: int = 0

    def output(self) -> dict[str, Any]:
        """Its stored output, or its failure as a ToolError."""
        assert self.entry is not None
        if self.job["state"] != "COMPLETED":
            error = self.job.get("error") if self.job["state"] != "CANCELLED" else None
            raise mark(tool_error(self.job), Origin(self.rewind, error))
        output: dict[str, Any] = json.loads(self.entry.get("output", "{}"))
        return output


class Flow:
    def __init__(self, host: "Host", ensemble: "Ensemble", claim: Claim) -> None:
        self.host, self.ensemble, self.broker = host, ensemble, host.broker
        self.scope: dict[str, Any] = json.loads(claim["job"].get("scope", "{}"))
        self.position = self.steps = self.rewind = 0
        self.pending: list[Child] = []
        self.enter(claim)
        self.now: int = self.job.get("clock", self.job["started"])

    def enter(self, claim: Claim) -> None:
        """Begin one delivery. A flow outlives it only in the cache of suspended coroutines."""
        self.claim, self.job, self.token = claim, claim["job"], claim["token"]
        self.count = self.job["count"]
        self.memo: dict[str, Any] = json.loads(self.job["memo"]) if "memo" in self.job else {}
        self.known = {entry["job"]["id"]: entry for entry in claim.get("known", ())}
        self.notes: list[StoredJob] = []
        self.usage: dict[str, float] | None = None
        self.paid = False

    def input_of(self, job_id: str) -> str:
        return next(self.broker.read([job_id], inputs=True)).get("input", "null")

    def input(self) -> Any:
        """A run's tasks share its input."""
        owner = self.job["id"].rpartition("~")[0] if self.job["kind"] == "task" else self.job["id"]
        return json.loads(self.claim["input"] if "input" in self.claim else self.input_of(owner))

    def entries(self, ids: Sequence[str]) -> list[Entry]:
        missing = [job_id for job_id in ids if job_id not in self.known]
        self.known.update(zip(missing, self.broker.read(missing, outputs=True), strict=True))
        return [self.known[job_id] for job_id in ids]

    def submit(self, job: StoredJob, **scope: Any) -> Child:
        self.pending.append(Child(job, scope))
        return self.pending[-1]

    async def step(self, waiting: str | None = None) -> None:
        """Wait for all that was submitted since the last step."""
        children, self.pending = self.pending, []
        if not children:
            return
        self.steps += 1
        self.rewind = self.position
        for number, child in enumerate(children, self.position + 1):
            child.job["number"], child.job["step"], child.rewind = number, self.steps, self.position
            if child.scope:
                child.job["scope"] = json.dumps(child.scope)
        if self.position == self.count:
            jobs = [child.job for child in children]
            wants = [self.position + 1, self.position + len(jobs)]
            await Park(waiting or describe(jobs), Launch(jobs), wants)
        for child in children:
            child.entry = await self._recall(child.job)
            child.job = child.entry["job"]
            self.now = max(self.now, child.job["finished"])

    async def once(self, name: str, effect: Callable[[], str | Park]) -> str:
        """Do something here and now, and keep its result in the journal so that no replay repeats it."""
        while self.position == self.count:
            # One that is done is committed before the next begins, so a crash costs one at most.
            result = Park() if self.paid else effect()
            if isinstance(result, Park):
                await result
                continue
            self.paid = True
            self.position = self.count = self.rewind = self.count + 1
            note: StoredJob = {"kind": "note", "name": name, "key": name, "state": "COMPLETED"}
            self.notes.append({**note, "number": self.count, "output": result})
            return result
        entry = await self._recall({"kind": "note", "name": name, "key": name})
        self.rewind = self.position
        return entry["output"]

    async def end(self) -> None:
        """Wait for what was submitted after the last await. By now the whole journal must have been used."""
        unawaited = self.pending
        await self.step()
        for child in unawaited:
            child.output()  # Nobody else can hear of its failure.
        if self.position < self.count:
            await self._recall(None)

    async def _recall(self, asked: StoredJob | None) -> Entry:
        self.position += 1
        base, entry = self.job["id"], Entry()
        if self.position <= self.count:
            if f"{base}~{self.position}" not in self.known:
                last = min(self.count, self.position + READ_AHEAD)
                self.entries([f"{base}~{number}" for number in range(self.position, last + 1)])
            entry = self.known.pop(f"{base}~{self.position}")
        held = entry.get("job")
        if asked and held and held["key"] == asked["key"] and held.get("step") == asked.get("step"):
            return entry
        if held:
            held["input"] = self.input_of(held["id"])
        error = ReplayMismatch(
            f"{self.job['name']!r} did not repeat itself. Its journal holds {_show(held)}, but the code now asks "
            f"for {_show(asked)}. Restore the code and retry the job. If the code is unchanged, move "
            "clocks, randomness and I/O out of the doer's body and into ctx or a tool."
        )
        await Abort(mark(error, Origin(self.count)))


def _show(job: StoredJob | None) -> str:
    if not job:
        return "nothing more"
    step = f" in step {job['step']}" if "step" in job else ""
    return f"{job['name']}({job.get('input', '')[:200]}){step}"


def describe(jobs: Sequence[StoredJob]) -> str:
    names = [job.get("task", job["name"]) if "home" in job else job["name"] for job in jobs[:3]]
    return ", ".join(names) + (f" and {len(jobs) - 3:,} more" if len(jobs) > 3 else "")
