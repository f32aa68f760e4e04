"""Requests and responses as they cross between services, and their stored form."""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import Any

from .durations import Duration, millis, seconds
from .errors import DefinitionError, InvalidRequest
from .payloads import dump, fingerprint
from .priority import Priority
from .records import FINISHED, Entry, JobState, StoredError, StoredJob

WEBHOOKS = "ensemble-webhooks"
PATH = "ensemble-path"  # In a trace context: the delegations that led here from another fleet.
KEYWORDS = "ensemble-keywords"  # In a trace context: the input is a mapping of keyword arguments.
UNMEASURED_SECONDS = 30
_ID = re.compile(r'[^~"\\\x00-\x1f\x7f\ud800-\udfff]{1,200}')
_SERVER = re.compile(r"https?://[^/?#]+")
_NAME = re.compile(r"\w[\w.-]{0,99}")


def check_id(request_id: object) -> str:
    if not isinstance(request_id, str) or not _ID.fullmatch(request_id):
        raise InvalidRequest(
            f"the request id is {repr(request_id)[:80]}. Give 1 to 200 characters of text, "
            "without ~, quotes, backslashes or control characters."
        )
    return request_id


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(
            f"{what} is {repr(name)[:120]}. Give up to 100 letters, digits, dots, dashes and underscores."
        )
    return name


class DeliveryMethod(StrEnum):
    STORE = "STORE"
    WEBSOCKET = "WEBSOCKET"
    WEBHOOK = "WEBHOOK"


@dataclass(frozen=True)
class DeliverySpec:
    """Where a response goes. It is stored in any case."""

    method: DeliveryMethod
    address: str | None = None

    def __post_init__(self) -> None:
        if self.method not in list(DeliveryMethod):
            raise InvalidRequest(f"the delivery method is {self.method!r}. Give STORE, WEBSOCKET or WEBHOOK.")
        object.__setattr__(self, "method", DeliveryMethod(self.method))
        if self.method is not DeliveryMethod.WEBHOOK:
            return
        if not (server := _SERVER.match(str(self.address))):
            raise InvalidRequest("a webhook has no URL. Give an http:// or https:// address.")
        if "@" in server[0]:
            raise InvalidRequest("a webhook's URL has credentials, which would be stored in Redis. Remove them.")


@dataclass(frozen=True)
class WorkRequest:
    """Work for one of an ensemble's shares or, with no `task`, for the whole ensemble."""

    task: str | None = None
    input: Any = None
    _: KW_ONLY
    request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    sender: str | None = None
    priority: Priority = Priority.NORMAL
    deadline: Duration | None = None
    delivery: DeliverySpec | None = None
    trace_context: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        check_id(self.request_id)
        object.__setattr__(self, "priority", Priority(self.priority))
        if self.task is not None:
            check_name(self.task, "the request's task, which names a share and is not its input,")
        if self.deadline is not None:
            seconds(self.deadline, "the request's deadline")
        for name, kind in (("sender", str), ("delivery", DeliverySpec), ("trace_context", Mapping)):
            if not isinstance(value := getattr(self, name), kind | None):
                raise InvalidRequest(f"the request's {name} is a {type(value).__name__}. Give a {kind.__name__}.")


@dataclass(frozen=True)
class WorkResponse:
    request_id: str
    status: JobState
    result: str | None = None
    error: str | None = None
    duration_ms: int | None = None
    parsed: Any = None

    def __post_init__(self) -> None:
        if self.status not in FINISHED:
            raise InvalidRequest(
                f"a response's status is {self.status!r}. Give COMPLETED, FAILED, REJECTED or CANCELLED."
            )
        object.__setattr__(self, "status", JobState(self.status))
        for name in ("result", "error"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InvalidRequest(
                    f"a response's {name} is a {type(value).__name__}. Give text, and any other value as parsed."
                )


@dataclass(frozen=True)
class QueueStatus:
    """Position 0 is next."""

    queue_position: int
    estimated_completion: timedelta

    @classmethod
    def _of(cls, reply: Mapping[str, Any]) -> "QueueStatus":
        own = each = UNMEASURED_SECONDS
        if "service" in reply:
            own = reply["service"] / 1000
            each = own / max(reply["slots"], 1)
        return cls(reply["position"], timedelta(seconds=reply["position"] * each + own))


def request_job(ensemble: str, share: str | None, text: str, queue: str | None = None) -> StoredJob:
    """The record of any request: a client's, a stock producer's or a delegation."""
    return {
        "kind": "share" if share else "run",
        "ensemble": ensemble,
        "name": share or ensemble,
        "task": f"{ensemble}.{share or 'run'}",
        "queue": queue or ensemble,
        "home": queue or ensemble,
        "key": fingerprint(f"{ensemble} {share}", text),
    }


def stored_request(ensemble: str, request: WorkRequest, queue: str | None = None) -> tuple[StoredJob, str]:
    if not isinstance(request, WorkRequest):
        raise InvalidRequest(f"the request is {repr(request)[:80]}. Give a WorkRequest.")
    text = dump(request.input, f"the input of request {request.request_id!r}")
    job = request_job(ensemble, request.task, text, queue)
    job["id"], job["priority"] = request.request_id, int(request.priority)
    if request.deadline is not None:
        job["lifetime"] = millis(seconds(request.deadline, "the request's deadline"))
    if request.trace_context:
        trace = dict(request.trace_context)
        path = str(trace.pop(PATH, "")).split()
        if trace.pop(KEYWORDS, None):
            job["keywords"] = True
        job["scope"] = dump({"trace": trace, "path": path}, "the request's trace context")
    if request.sender or request.delivery:
        delivery = request.delivery and [request.delivery.method, request.delivery.address]
        job["request"] = dump({"sender": request.sender, "delivery": delivery}, "the request's sender")
    if request.delivery and request.delivery.method is DeliveryMethod.WEBHOOK:
        job["notify"] = WEBHOOKS
    return job, text


def request_of(job: StoredJob, text: str) -> WorkRequest:
    about = json.loads(job.get("request", "{}"))
    request = WorkRequest(
        job["name"] if job["kind"] == "share" else None,
        json.loads(text),
        sender=about.get("sender"),
        priority=Priority(job["priority"] // 3 * 3),
        deadline=timedelta(milliseconds=job["lifetime"]) if "lifetime" in job else None,
        delivery=DeliverySpec(*about["delivery"]) if about.get("delivery") else None,
        trace_context=json.loads(job.get("scope", "{}")).get("trace"),
    )
    # A delegation's id is derived from its caller's, in a form that users may not choose.
    object.__setattr__(request, "request_id", job["id"])
    return request


def parsed_of(output: Mapping[str, Any]) -> Any:
    """A value whose JSON is the raw text is stored once."""
    return json.loads(output["raw"]) if output.get("json") else output.get("parsed")


def describe(error: StoredError) -> str:
    if not error["type"]:
        return error["message"]
    task = f"task {error['task']!r} failed: " if "task" in error else ""
    return f"{task}{error['type']}: {error['message']}"


def response_of(entry: Entry) -> WorkResponse | None:
    job = entry["job"]
    if job["state"] not in FINISHED:
        return None
    output = json.loads(entry.get("output", "{}"))
    return WorkResponse(
        job["id"],
        JobState(job["state"]),
        output.get("raw"),
        describe(job["error"]) if "error" in job else None,
        output.get("duration_ms", job["finished"] - job.get("started", job["finished"])),
        parsed_of(output),
    )


def stored_response(response: WorkResponse) -> dict[str, Any]:
    """The arguments of the script that finishes a job from outside."""
    if not isinstance(response, WorkResponse):
        raise InvalidRequest(f"the response is {repr(response)[:80]}. Give a WorkResponse.")
    output = {"raw": response.result, "parsed": response.parsed, "duration_ms": response.duration_ms}
    return {
        "state": response.status,
        "output": dump(output, f"the response to {response.request_id!r}"),
        "error": None if response.error is None else {"type": "", "message": response.error},
    }
