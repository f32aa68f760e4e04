"""Tasks, and the phases that group them."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Generic, get_type_hints

from pydantic import BaseModel, PydanticUserError
from typing_extensions import TypeVar

from ..queues.durations import Duration
from ..queues.errors import DefinitionError
from ..queues.requests import check_name
from . import structured
from .attempt import JobInfo
from .models import Agent, Grade, Model, RateLimit
from .registry import register
from .results import GuardrailResult, TaskOutput
from .reviews import Review, check_review
from .tools import Tool, check_policy

T = TypeVar("T", default=Any)
_FOR_MODELS = ("agent", "model", "stream", "tools", "max_iterations", "rate_limit")


class Workflow(StrEnum):
    SEQUENTIAL = "SEQUENTIAL"
    PARALLEL = "PARALLEL"
    HIERARCHICAL = "HIERARCHICAL"


class TaskContext(JobInfo):
    """What a handler is given."""

    def __init__(
        self,
        info: JobInfo,
        description: str,
        expected_output: str | None,
        inputs: Mapping[str, Any],
        context_outputs: Sequence[TaskOutput[Any]],
        names: Mapping["Task[Any]", str],
    ) -> None:
        super().__init__(info._job, info._stopped)
        self.description, self.expected_output = description, expected_output
        self.inputs, self.context_outputs, self._names = inputs, context_outputs, names

    @cached_property
    def _by_name(self) -> dict[str, TaskOutput[Any]]:
        return {output.name: output for output in self.context_outputs}

    def __getitem__(self, task: "Task[T] | str") -> TaskOutput[T]:
        name = task if isinstance(task, str) else self._names.get(task, task.name)
        if name not in self._by_name:
            raise KeyError(f"task {name!r} is not in the context of {self._job['name']!r}. Add it to context=[...].")
        return self._by_name[name]


def several(values: Any, kind: Any, owner: str, what: str, remedy: str) -> tuple[Any, ...]:
    """A checked, immutable copy of a list in a definition. A `kind` of None asks for functions."""
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise DefinitionError(f"{owner} has {what}={values!r}. Give a list of {remedy}.")
    copied = tuple(values)
    for value in copied:
        if not (isinstance(value, kind) if kind else callable(value)):
            raise DefinitionError(f"{owner} has {value!r} in {what}. Give {remedy}.")
    return copied


def _takes_one(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-ins do not say.
        pass
    return True


def _model_returned(handler: Any) -> type[BaseModel] | None:
    with suppress(NameError, TypeError):  # Its annotations may name what is defined further down.
        if isinstance(handler, Tool):
            returns = handler._returns
        else:
            returns = get_type_hints(handler).get("return") if getattr(handler, "__annotations__", None) else None
        if isinstance(returns, type) and issubclass(returns, BaseModel) and returns is not BaseModel:
            return returns
    return None


@dataclass(frozen=True, eq=False, repr=False)
class Task(Generic[T]):
    """One piece of an ensemble's work, done by its `handler` or else by a model."""

    description: str
    _: KW_ONLY
    name: str = None  # type: ignore[assignment]
    expected_output: str | None = None
    context: Sequence["Task[Any]"] = ()
    handler: Callable[[TaskContext], Any] | Tool[..., Any] | None = None
    output_type: type[T] | None = None
    input_guardrails: Sequence[Callable[[TaskContext], GuardrailResult]] = ()
    output_guardrails: Sequence[Callable[[TaskOutput[T]], GuardrailResult]] = ()
    review: Review | None = None
    review_before: Review | None = None
    retries: int = 0
    timeout: Duration | None = None
    queue: str | None = None
    agent: Agent | None = None
    model: Model | Grade | None = None
    stream: bool = False
    tools: Sequence[Tool[..., Any]] = ()
    max_iterations: int | None = None
    rate_limit: RateLimit | None = None
    _named: bool = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.description, str) or not self.description.strip():
            raise DefinitionError(f"a task's description is {self.description!r}. Say in text what it does.")
        fields = vars(self)
        fields["_named"] = self.name is not None
        fields["name"] = check_name(self.name, "a task's name") if self._named else self._default_name()
        owner = f"task {self.name!r}"
        fields["context"] = several(self.context, Task, owner, "context", "tasks")
        fields["tools"] = several(self.tools, Tool, owner, "tools", "tools, as @tool makes them")
        for what in ("input_guardrails", "output_guardrails"):
            fields[what] = several(fields[what], None, owner, what, "functions")
        self._check(owner)
        if self.output_type is None and self.handler is not None:
            fields["output_type"] = _model_returned(self.handler)
        register("task", self.name, self.description, self)

    def _default_name(self) -> str:
        name = self.handler.name if isinstance(self.handler, Tool) else getattr(self.handler, "__name__", "<")
        if name.isidentifier() or isinstance(self.handler, Tool):
            return name[:90]
        return "-".join(re.findall(r"[^\W_]+", self.description[:200].lower()))[:60].rstrip("-") or "task"

    def _check(self, owner: str) -> None:
        if self.handler is not None:
            if not callable(self.handler) and not isinstance(self.handler, Tool):
                raise DefinitionError(f"{owner} has handler={self.handler!r}. Give a function or a tool.")
            if callable(self.handler) and not _takes_one(self.handler):
                raise DefinitionError(
                    f"the handler of {owner} cannot be called with one argument. "
                    "Let it take the TaskContext, or make it a tool with @tool."
                )
            if given := [
                what
                for what in _FOR_MODELS
                if getattr(self, what) not in (None, ()) and getattr(self, what) is not False
            ]:
                raise DefinitionError(
                    f"{owner} has both handler and {', '.join(given)}. A handler runs without a model: remove one."
                )
        for what, kinds in (("agent", (Agent,)), ("model", (Model, Grade)), ("rate_limit", (RateLimit,))):
            if not isinstance(getattr(self, what), (*kinds, type(None))):
                wanted = " or ".join(f"{'an' if kind is Agent else 'a'} {kind.__name__}" for kind in kinds)
                raise DefinitionError(f"{owner} has {what}={getattr(self, what)!r}. Give {wanted}.")
        if self.max_iterations is not None and not (isinstance(self.max_iterations, int) and self.max_iterations > 0):
            raise DefinitionError(f"{owner} has max_iterations={self.max_iterations!r}. Give 1 or more.")
        labels = [(each.name, getattr(each, "ensemble", None)) for each in self.tools]
        if twice := [name for name, ensemble in labels if labels.count((name, ensemble)) > 1]:
            raise DefinitionError(f"{owner} has two tools named {twice[0]!r}. Give each its own name.")
        if self.queue is not None:
            check_name(self.queue, f"the queue of {owner}")
        check_policy(owner, self.retries, self.timeout)
        check_review(self.review, owner)
        check_review(self.review_before, owner)
        try:
            if self.output_type is not None:
                structured.adapter(self.output_type)
        except PydanticUserError:
            raise DefinitionError(
                f"{owner} has output_type={self.output_type!r}. Give a pydantic model, a dataclass or a JSON type."
            ) from None

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


@dataclass(frozen=True, eq=False)
class Phase:
    """Tasks that start when the phases in `after`, given as objects or by name, are done."""

    name: str
    tasks: Sequence[Task[Any]]
    after: Sequence["Phase | str"] = ()
    workflow: Workflow | None = None

    def __post_init__(self) -> None:
        owner = f"phase {self.name!r}"
        vars(self)["tasks"] = several(self.tasks, Task, owner, "tasks", "tasks")
        vars(self)["after"] = several(self.after, (Phase, str), owner, "after", "phases")
        if not self.tasks:
            raise DefinitionError(f"{owner} has no tasks. Give it one, or remove it.")
        if self.workflow not in (None, Workflow.SEQUENTIAL, Workflow.PARALLEL):
            raise DefinitionError(f"{owner} has workflow={self.workflow!r}. Give SEQUENTIAL or PARALLEL.")
