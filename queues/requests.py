"""Requests and responses as they cross between services, and their stored form."""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from enum import StrEnum
from itertools import islice
from typing import Any

from .durations import Duration, millis, seconds
from .errors import DefinitionError, InvalidRequest
from .figures import Position
from .ids import check_request_id
from .labels import check_tags, check_tenant, label, tags_of
from .outputs import Output
from .payloads import dump, fingerprint
from .priority import Priority, nearest_level
from .records import FINISHED, Call, Entry, JobState, Kind, StoredJob
from .starts import StartAt, Unique, check_start, check_unique, set_start, unique_rule

WEBHOOKS = "ensemble-webhooks"
PATH = "ensemble-path"  # In a trace context: the delegations that led here from another fleet.
KEYWORDS = "ensemble-keywords"  # In a trace context: the input is a mapping of keyword arguments.
UNMEASURED_SECONDS = 30.0  # how long a request is taken to last, until its queue has finished one
_SERVER = re.compile(r"https?://[^/?#]+")
_NAME = re.compile(r"\w[\w.-]{0,99}")
# The names of a run's inputs stay in its record, which scripts often read.
_PLAIN_NAME, _MOST_INPUT_NAMES = re.compile(r"[A-Za-z0-9_]{1,40}"), 20


def check_name(name: object, what: str) -> str:
    """Return a name that may be a queue's or a task's. `what` names it in the error."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise DefinitionError(
            f"{what} is {repr(name)[:120]}. Give up to 100 letters, digits, dots, dashes and underscores."
        )
    return name


class DeliveryMethod(StrEnum):
    """How a response is delivered."""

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
    tenant: str | None = None
    tags: Mapping[str, str] | None = None
    start_at: StartAt | None = None
    unique: Unique | None = None

    def __post_init__(self) -> None:
        check_request_id(self.request_id)
        object.__setattr__(self, "priority", Priority(self.priority))
        if self.task is not None:
            check_name(self.task, "the request's task, which names a share and is not its input,")
        if self.deadline is not None:
            seconds(self.deadline, "the request's deadline")
        if self.tenant is not None:
            check_tenant(self.tenant)
        if self.tags is not None:
            object.__setattr__(self, "tags", check_tags(self.tags))
        if self.start_at is not None:
            check_start(self.start_at)
        if self.unique is not None:
            check_unique(self.unique)
        for name, kind in (("sender", str), ("delivery", DeliverySpec), ("trace_context", Mapping)):
            if not isinstance(value := getattr(self, name), kind | None):
                raise InvalidRequest(f"the request's {name} is a {type(value).__name__}. Give a {kind.__name__}.")


@dataclass(frozen=True)
class WorkResponse:
    """How a request ended. `result` is its text, and `parsed` its value."""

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


def queue_status(place: Position) -> QueueStatus:
    """Estimate when a request will be done, from the mean time of those before it."""
    own = each = UNMEASURED_SECONDS
    if place.service_time is not None:
        own = place.service_time / 1000
        each = own / max(place.slots, 1)
    return QueueStatus(place.position, timedelta(seconds=(place.ahead_in_all or place.position) * each + own))


@dataclass(slots=True)
class NewRequest:
    """A request on its way to the broker. `reply_to` and `notify` are as in RequestState."""

    id: str
    call: Call
    input: str
    reply_to: str | None = None
    notify: str | None = None

    @property
    def queue(self) -> str:
        """The queue that it waits in, and is listed under."""
        return self.call.queue or ""


def request_call(ensemble: str, share: str | None, text: str, queue: str | None = None) -> Call:
    """The call of any request: a client's, a stock producer's or a delegation. `text` is its input."""
    return Call(
        Kind.SHARE if share else Kind.RUN,
        share or ensemble,
        fingerprint(f"{ensemble} {share}", text),
        ensemble=ensemble,
        task=f"{ensemble}.{share or 'run'}",
        queue=queue or ensemble,
    )


def make_unique(call: Call, unique: Unique, text: str, owner: str = "the request") -> None:
    """Give a request's call a unique key, which is filled from its tenant and from `text`, its input."""
    given = json.loads(text)
    inputs = given if isinstance(given, dict) else {} if given is None else {"input": given}
    call.unique = unique_rule(unique, lambda: inputs, call.tenant, owner)


def _names_of(value: object) -> str | None:
    """Names that an input is sure to have. The broker needs them, and may not read the input itself."""
    if isinstance(value, str):
        return "input"
    names = islice(value, _MOST_INPUT_NAMES) if type(value) is dict else ()
    return " ".join(name for name in names if isinstance(name, str) and _PLAIN_NAME.fullmatch(name)) or None


def new_request(ensemble: str, request: WorkRequest) -> NewRequest:
    """The stored form of what a user submits."""
    if not isinstance(request, WorkRequest):
        raise InvalidRequest(f"the request is {repr(request)[:80]}. Give a WorkRequest.")
    text = dump(request.input, f"the input of request {request.request_id!r}")
    call = request_call(ensemble, request.task, text)
    call.priority = int(request.priority)
    call.input_names = None if request.task else _names_of(request.input)
    label(call, request.tenant, request.tags)
    if request.deadline is not None:
        call.lifetime = millis(seconds(request.deadline, "the request's deadline"))
    if request.start_at is not None:
        set_start(call, request.start_at)
    if request.unique is not None:
        make_unique(call, request.unique, text)
    if request.trace_context:
        trace = dict(request.trace_context)
        path = str(trace.pop(PATH, "")).split()
        if trace.pop(KEYWORDS, None):
            call.keywords = True
        call.scope = dump({"trace": trace, "path": path}, "the request's trace context")
    stored = NewRequest(request.request_id, call, text)
    if request.sender or request.delivery:
        delivery = request.delivery and [request.delivery.method, request.delivery.address]
        stored.reply_to = dump({"sender": request.sender, "delivery": delivery}, "the request's sender")
    if request.delivery and request.delivery.method is DeliveryMethod.WEBHOOK:
        stored.notify = WEBHOOKS
    return stored


def _reply_to(job: StoredJob) -> dict[str, Any]:
    return json.loads(job.request.reply_to) if job.request and job.request.reply_to else {}


def delivery_of(job: StoredJob) -> DeliverySpec | None:
    """Where a request's response is to go."""
    delivery = _reply_to(job).get("delivery")
    return DeliverySpec(*delivery) if delivery else None


def request_of(job: StoredJob, text: str) -> WorkRequest:
    """A stored request, with its input, as it was submitted. `start_at` and `unique` have had their effect."""
    call = job.call
    request = WorkRequest(
        call.name if call.kind is Kind.SHARE else None,
        json.loads(text),
        sender=_reply_to(job).get("sender"),
        priority=nearest_level(call.priority),
        deadline=None if call.lifetime is None else timedelta(milliseconds=call.lifetime),
        delivery=delivery_of(job),
        trace_context=json.loads(call.scope or "{}").get("trace"),
        tenant=call.tenant,
        tags=tags_of(call) or None,
    )
    # A delegation's id is derived from its caller's, in a form that users may not choose.
    object.__setattr__(request, "request_id", job.id)
    return request


def response_of(entry: Entry) -> WorkResponse | None:
    """The response to a request that was read with its output, or None if it has not finished."""
    job = entry.job
    if not job.is_finished:
        return None
    error = job.error.describe() if job.error else None
    output = Output(None) if entry.output is None else Output.from_json(entry.output)
    duration = output.duration_ms if output.is_response else job.duration
    return WorkResponse(job.id, job.state, output.raw, error, duration, output.value)
