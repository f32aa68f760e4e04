"""Delegation: another ensemble's shares as tools."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from ..queues.durations import Duration, millis, seconds
from ..queues.errors import BrokerUnavailable, JobNotFound, QueueFull
from ..queues.priority import Priority
from ..queues.requests import PATH, check_name, request_job
from .attempt import call_key
from .errors import ErrorInfo, ToolError
from .flow import Child, Flow, Park
from .prompts import ToolSpec
from .templates import as_text
from .tools import TEXT_SCHEMA, Tool

if TYPE_CHECKING:
    from .host import Host

DEEPEST = 16


class RemoteFleet(Protocol):
    """A Client, as far as delegation uses it."""

    def submit(self, ensemble: str, task: str | None = ..., input: Any = ..., **options: Any) -> Any: ...
    def job(self, job_id: str) -> Any: ...
    def _shares(self, ensemble: str) -> Mapping[str, Mapping[str, Any]]: ...


def _path(flow: Flow, ensemble: str, share: str | None) -> list[str]:
    path = [*(flow.scope.get("path") or [flow.ensemble.name]), f"{ensemble}.{share or 'run'}"]
    if len(path) > DEEPEST + 1:
        raise ToolError(f"delegation is more than {DEEPEST} deep: {' -> '.join(path)}. Give the cycle an end.")
    return path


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
        self._client = client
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
        shares: Mapping[str, Mapping[str, Any]] = {}
        if host:
            with suppress(BrokerUnavailable):
                shares = self._client._shares(self.ensemble) if self._client else host.shares(self.ensemble)
        share = shares.get(self.name, {})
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
            with suppress(BrokerUnavailable, QueueFull, TimeoutError):
                return self._look(flow) if flow.job["kind"] == "remote" else self._recall(flow)
            looks = flow.memo["looks"] = flow.memo.get("looks", 0) + 1
            if flow.job["kind"] == "recall" and looks > 100:
                raise ToolError(f"the fleet of {self.ensemble!r} could not be told of the cancellation")
            waiting = f"{self.ensemble}.{self.name} on another fleet"
            await Park(waiting, delay=millis(min(0.05 * 1.5 ** min(looks, 20), 5)))

    def _look(self, flow: Flow) -> dict[str, Any]:
        assert self._client
        job = flow.job
        trace = {**flow.scope.get("trace", {}), PATH: " ".join(_path(flow, self.ensemble, self.name))}
        remote = self._client.submit(
            self.ensemble,
            self.name,
            flow.input(),
            request_id=call_key(job["id"], job["key"]),
            priority=Priority(job["priority"] // 3 * 3),
            deadline=self._deadline,
            sender=flow.ensemble.name,
            trace_context=trace,
        )
        if job.get("epoch") and not flow.memo.get("retried"):
            remote.retry()
            flow.memo["retried"] = True
        response = remote.response(timeout=0)
        if response.status != "COMPLETED":
            kind, _, message = (response.error or response.status).partition(": ")
            raise ErrorInfo(kind, message).as_tool_error()
        return {"raw": response.result or "", "parsed": response.parsed}

    def _recall(self, flow: Flow) -> dict[str, Any]:
        assert self._client
        with suppress(JobNotFound):
            self._client.job(call_key(flow.job["id"].rpartition("~")[0], flow.job["key"])).cancel()
        return {"raw": "cancelled"}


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
    def __init__(self, ensemble: str, name: str, response: str, keep: bool) -> None:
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
