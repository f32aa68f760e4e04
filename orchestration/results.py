"""What handlers return and what runs give back."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, overload

from pydantic import ValidationError

from ..queues.errors import EnsembleError, InvalidRequest
from ..queues.payloads import dump
from ..queues.records import Entry
from ..queues.requests import parsed_of
from . import structured
from .errors import ErrorInfo, InvalidInput, ReviewRejected, ToolError

if TYPE_CHECKING:
    from .tasks import Task

T = TypeVar("T")
DETERMINISTIC = "(deterministic)"


@dataclass(frozen=True)
class ToolResult:
    raw: str = ""
    parsed: Any = None
    error: str | None = None

    @classmethod
    def success(cls, raw: str, parsed: Any = None) -> "ToolResult":
        if not isinstance(raw, str):
            raise TypeError(f"ToolResult.success got {repr(raw)[:80]}. Give text, then any typed value.")
        return cls(raw, parsed)

    @classmethod
    def failure(cls, error: str) -> "ToolResult":
        return cls(error=str(error))


@dataclass(frozen=True)
class GuardrailResult:
    reason: str | None = None

    @classmethod
    def success(cls) -> "GuardrailResult":
        return cls()

    @classmethod
    def failure(cls, reason: str) -> "GuardrailResult":
        return cls(str(reason))


@dataclass(frozen=True)
class TaskMetrics:
    """What a job and all beneath it used. `cost` counts only models that have a price."""

    EMPTY: ClassVar["TaskMetrics"]
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    model_calls: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def _of(cls, usage: Mapping[str, Any] | None) -> "TaskMetrics":
        return cls(**usage) if usage else cls.EMPTY


TaskMetrics.EMPTY = TaskMetrics()


@dataclass(frozen=True)
class TaskOutput(Generic[T]):
    name: str
    raw: str
    parsed: T
    description: str
    agent_role: str
    tool_call_count: int
    metrics: TaskMetrics
    duration: timedelta


@dataclass(frozen=True)
class EnsembleOutput:
    raw: str
    task_outputs: Sequence[TaskOutput[Any]]
    metrics: TaskMetrics
    _names: Mapping[Any, str] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """Definitions hold lambdas, so a pickled or copied output knows its tasks only by name."""
        return {**vars(self), "_names": {}}

    @cached_property
    def _by_name(self) -> dict[str, TaskOutput[Any]]:
        return {output.name: output for output in self.task_outputs}

    @overload
    def __getitem__(self, task: "Task[T]") -> TaskOutput[T]: ...
    @overload
    def __getitem__(self, task: str) -> TaskOutput[Any]: ...
    def __getitem__(self, task: "Task[Any] | str") -> TaskOutput[Any]:
        name: Any = self._names.get(task) or getattr(task, "name", None) or task
        if name not in self._by_name:
            raise KeyError(f"task {name!r} has no output here. These have: {', '.join(list(self._by_name)[:20])}")
        return self._by_name[name]


class TaskExecutionError(EnsembleError):
    """A run failed. `output` holds what did finish."""

    def __init__(self, task: str, error: ErrorInfo | str, output: EnsembleOutput | None = None) -> None:
        # Celery's result backend rebuilds an exception from its args, so they are text.
        super().__init__(task, str(error))
        self.task = task
        self.error = ErrorInfo(*error.partition(": ")[::2]) if isinstance(error, str) else error
        self.output = output or EnsembleOutput("", (), TaskMetrics.EMPTY)

    def __str__(self) -> str:
        return f"task {self.task!r} failed: {self.error}"


class JobCancelled(TaskExecutionError):
    """A job was cancelled, or missed its deadline."""

    def __str__(self) -> str:
        return f"{self.task!r} did not finish: {self.error.message}"


class RunRejected(TaskExecutionError, ReviewRejected):
    """A run that a review ended can be caught as either."""


def stored_output(value: object, what: str, output_type: Any = None) -> dict[str, Any]:
    """The stored form of what a handler or a tool returned. `what` names it in errors."""
    raw: str | None
    if isinstance(value, ToolResult):
        if value.error is not None:
            raise ToolError(value.error)
        raw, parsed = value.raw, value.parsed
    else:
        raw, parsed = (value, None) if isinstance(value, str) else (None, value)
    if output_type is None or (output_type is str and raw is not None):
        text = dump(parsed, what)
    else:
        text = _typed_json(raw, parsed, output_type, what)
        raw = None if text == "null" else raw
    if raw is None:
        return {"raw": text, "json": True}
    return {"raw": raw} if text == "null" else {"raw": raw, "parsed": json.loads(text)}


def _typed_json(raw: str | None, parsed: Any, output_type: Any, what: str) -> str:
    adapter = structured.adapter(output_type)
    try:
        typed = _from_text(raw, output_type) if raw is not None and parsed is None else _from_value(parsed, output_type)
    except (ValidationError, InvalidInput) as error:
        problems = structured.explain(error) if isinstance(error, ValidationError) else error
        raise InvalidInput(f"{what} does not fit {type_name(output_type)}: {problems}") from None
    try:
        return dump(adapter.dump_python(typed, by_alias=True, round_trip=True), what)
    except InvalidRequest as error:
        if "keys must be" not in str(error):
            raise
    # JSON mode writes keys such as dates as text. It comes second, since it passes NaN off as null.
    return dump(adapter.dump_python(typed, mode="json", by_alias=True, round_trip=True), what)


def bare(output: Mapping[str, Any]) -> dict[str, Any]:
    """A stored output, without what it says of the job that made it."""
    return {key: output[key] for key in ("raw", "json", "parsed") if key in output}


def _from_value(value: Any, output_type: Any) -> Any:
    adapter = structured.adapter(output_type)
    try:
        return adapter.validate_python(value)
    except ValidationError:
        # A strict model takes a date as text only from JSON, and one model may stand in for another.
        with suppress(InvalidRequest, ValidationError):
            return adapter.validate_json(dump(value, "it"))
        raise


def _from_text(raw: str, output_type: Any) -> Any:
    try:
        return structured.adapter(output_type).validate_python(raw)
    except ValidationError:
        return structured.read(raw, output_type)


def type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def value_of(output: Mapping[str, Any], output_type: Any = None) -> Any:
    """The typed value of a stored output or, where it has none, its text."""
    if output.get("json"):
        text = output["raw"]
    elif output.get("parsed") is not None and output_type is not str:
        text = json.dumps(output["parsed"])
    else:
        return output["raw"]
    return json.loads(text) if output_type is None else structured.adapter(output_type).validate_json(text)


def task_output(entry: Entry, output_type: Any = None) -> TaskOutput[Any]:
    job, output = entry["job"], json.loads(entry.get("output", '{"raw": ""}'))
    return TaskOutput(
        job["name"],
        output["raw"],
        parsed_of(output) if output_type is None else value_of(output, output_type),
        output.get("description", ""),
        output.get("role", DETERMINISTIC),
        output.get("tool_calls", 0),
        TaskMetrics._of(job.get("usage")),
        timedelta(milliseconds=job["finished"] - job.get("started", job["finished"])),
    )
