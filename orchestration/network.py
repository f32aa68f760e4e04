"""Delegation: another ensemble's shares as tools."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from ..queues.durations import Duration, millis, seconds
from ..queues.errors import BrokerUnavailable, DefinitionError, JobNotFound, QueueFull
from ..queues.priority import Priority
from ..queues.records import StoredJob
from ..queues.requests import KEYWORDS, PATH, check_name, request_job
from . import tracing
from .attempt import call_key
from .errors import ToolError
from .flow import Child, Flow, Park, tool_error
from .prompts import ToolSpec
from .templates import as_text
from .tools import TEXT_SCHEMA, Tool

if TYPE_CHECKING:
    from .host import Host

DEEPEST = 16
SHARES_FRESH = 5


class RemoteFleet(Protocol):
    """A Client, as far as delegation uses it."""

    _link: Any

    def submit(self, ensemble: str, task: str | None = ..., input: Any = ..., **options: Any) -> Any: ...
    def _shares(self, ensemble: str) -> Mapping[str, Mapping[str, Any]]: ...


def _path(flow: Flow, ensemble: str, share: str | None) -> list[str]:
    path = [*(flow.scope.get("path") or [flow.ensemble.name]), f"{ensemble}.{share or 'run'}"]
    if len(path) > DEEPEST + 1:
        raise ToolError(f"delegation is more than {DEEPEST} deep: {' -> '.join(path)}. Give the cycle an end.")
    return path


def _remote_id(job: StoredJob) -> str:
    """The same after a crash or a retry, and not the same where two fleets use one request id."""
    return call_key(job["id"], f"{job['key']} {job['created']}")


def delegate(flow: Flow, ensemble: str, share: str | None, text: str, **more: Any) -> Child:
    job = request_job(ensemble, share, text, flow.host.home_of(ensemble) or flow.job["queue"])
    job.update(input=text, **more)  # type: ignore[call-arg]
    return flow.submit(job, path=_path(flow, ensemble, share), models=None)


class NetworkTask(Tool[..., Any]):
    """A share of another ensemble. Its caller is parked while it waits."""

    ensemble: str

    def __init__(
        self,
        ensemble: str,
        name: str,
        *,
        description: str | None = None,
        deadline: Duration = timedelta(minutes=30),
        priority: Priority | None = None,
        client: RemoteFleet | None = None,
    ) -> None:
        vars(self)["ensemble"] = check_name(ensemble, "the name of a network task's ensemble")
        self._deadline = seconds(deadline, f"the deadline of {ensemble}.{name}")
        self._priority = {} if priority is None else {"priority": int(Priority(priority))}
        if client is not None and not hasattr(client, "_shares"):
            raise DefinitionError(f"the client of {ensemble}.{name} is a {type(client).__name__}. Give Client(url).")
        self._client, self._asked = client, float("-inf")
        self._shares: Mapping[str, Mapping[str, Any]] = {}
        # On this fleet, the share itself is checked for being read-only. Another fleet cannot be held to it.
        super().__init__(name, description or "", client is None, ensemble)

    @staticmethod
    def stub(ensemble: str, name: str, response: str) -> Tool[..., Any]:
        """A stand-in that always gives the same response."""
        return Recording(ensemble, name, response, keep=False)

    @staticmethod
    def recording(ensemble: str, name: str, response: str = "recorded") -> "Recording":
        """A stand-in that keeps the requests that it gets in this process."""
        return Recording(ensemble, name, response, keep=True)

    def _spec(self, host: "Host | None") -> ToolSpec:
        if host and self._client and time.monotonic() - self._asked >= SHARES_FRESH:
            with suppress(BrokerUnavailable):  # What it last said still holds.
                self._shares = self._client._shares(self.ensemble) or self._shares
            self._asked = time.monotonic() if self._shares else self._asked
        share = (host.shares(self.ensemble) if host and not self._client else self._shares).get(self.name, {})
        description = self.description or share.get("description") or f"Ask {self.ensemble} to {self.name}"
        return ToolSpec(self.name, description, share.get("schema", TEXT_SCHEMA))

    def _submit(self, flow: Flow, text: str, keywords: bool = False, **more: Any) -> Child:
        more.update(self._priority, lifetime=millis(self._deadline))
        if self.name in flow.host.replace and self.ensemble not in flow.host.ensembles:
            return super()._submit(flow, text, keywords, **more)
        if self._client:
            return super()._submit(flow, text, keywords, **more, kind="remote")
        return delegate(flow, self.ensemble, self.name, text, **more, **({"keywords": True} if keywords else {}))

    async def _perform(self, flow: Flow) -> dict[str, Any]:
        if flow.job["kind"] not in ("remote", "recall"):
            child = self._submit(flow, json.dumps(flow.input()), flow.job.get("keywords", False))
            await flow.step()
            return child.output()
        while True:
            waiting = f"{self.ensemble}.{self.name} on another fleet"
            try:
                if output := self._look(flow) if flow.job["kind"] == "remote" else self._recall(flow):
                    return output
            except BrokerUnavailable:
                waiting += ", which cannot be reached"
            except QueueFull:
                waiting += ", whose queue is full"
            looks = flow.memo["looks"] = flow.memo.get("looks", 0) + 1
            if flow.job["kind"] == "recall" and looks > 100:
                raise ToolError(f"the fleet of {self.ensemble!r} could not be told of the cancellation")
            await Park(waiting, delay=millis(min(0.05 * 1.5 ** min(looks, 20), 5)))

    def _look(self, flow: Flow) -> dict[str, Any] | None:
        assert self._client
        job, link, remote_id = flow.job, self._client._link, _remote_id(flow.job)
        if job.get("epoch") and not flow.memo.get("retried"):
            with suppress(JobNotFound):
                link.retry(remote_id)
            flow.memo["retried"] = True
        try:
            found = link.outputs(remote_id, 0)
        except JobNotFound:  # It is new, or the other fleet has lost it.
            self._send(flow, remote_id)
            return None
        if not found:
            return None
        remote, charged = found[0]["job"], job.get("usage", {})
        # Before a retry, this job was charged with what the other had used by then.
        used = {name: max(total - charged.get(name, 0), 0) for name, total in (remote.get("usage") or {}).items()}
        flow.usage = used if any(used.values()) else None
        if remote["state"] != "COMPLETED":
            raise tool_error(remote)
        output = json.loads(found[0]["output"])
        return {**{key: output[key] for key in ("json", "parsed") if key in output}, "raw": output["raw"] or ""}

    def _send(self, flow: Flow, request_id: str) -> None:
        assert self._client
        job = flow.job
        passed = {
            PATH: " ".join(_path(flow, self.ensemble, self.name)),
            **({KEYWORDS: "1"} if job.get("keywords") else {}),
        }
        self._client.submit(
            self.ensemble,
            self.name,
            flow.input(),
            request_id=request_id,
            priority=Priority(job["priority"] // 3 * 3),
            deadline=self._deadline,
            sender=flow.ensemble.name,
            trace_context={**(tracing.context() or flow.scope.get("trace", {})), **passed},
        )
        # A recall that ran in the meantime found nothing to cancel.
        self._cancel(flow, job["id"])

    def _recall(self, flow: Flow) -> dict[str, Any]:
        self._cancel(flow, flow.job["id"].rpartition("~")[0])
        return {"raw": "cancelled"}

    def _cancel(self, flow: Flow, job_id: str) -> None:
        """Pass a cancellation on, unless a retry has since undone it."""
        assert self._client
        with suppress(JobNotFound):
            job = flow.broker.get(job_id)["job"]
            if job["state"] == "CANCELLED":
                self._client._link.cancel(_remote_id(job))


class NetworkTool(NetworkTask):
    """A NetworkTask for a share that answers quickly."""

    def __init__(
        self,
        ensemble: str,
        name: str,
        *,
        description: str | None = None,
        deadline: Duration = timedelta(seconds=30),
        priority: Priority | None = None,
        client: RemoteFleet | None = None,
    ) -> None:
        super().__init__(ensemble, name, description=description, deadline=deadline, priority=priority, client=client)


class Recording(Tool[..., Any]):
    ensemble: str

    def __init__(self, ensemble: str, name: str, response: str, keep: bool) -> None:
        vars(self)["ensemble"] = ensemble
        self._response, self._keep = response, keep
        self._requests: list[str] = []
        super().__init__(name, f"Ask {ensemble} to {name}", True, ensemble)

    @property
    def requests(self) -> list[str]:
        return list(self._requests)

    @property
    def call_count(self) -> int:
        return len(self._requests)

    @property
    def last_request(self) -> str | None:
        return self._requests[-1] if self._requests else None

    async def _perform(self, flow: Flow) -> dict[str, Any]:
        value = flow.input()
        if self._keep:
            self._requests.append(
                as_text(value["input"] if flow.job.get("keywords") and len(value) == 1 and "input" in value else value)
            )
        return {"raw": self._response}
