"""Tools: what can be a handler, a model's tool, a doer's child or a share."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from ...queues.durations import Duration
from ...queues.errors import DefinitionError
from ...queues.outputs import Output
from ...queues.records import JobState
from ...queues.requests import check_name
from ..results import ToolResult
from ..stored_errors import tool_error
from ..stored_outputs import value_of
from . import runtime_seam
from .checks import check_retries, check_timeout, set_fields
from .interface import Interface
from .model import Models, RateLimit, each_model
from .parameters import Parameters
from .registry import register
from .review import Review, check_review
from .work_limits import check_key_names, check_limits

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class ToolDetails:
    """What the rest of the package needs to know of a tool, and users do not."""

    interface: Interface
    review: Review | None = None  # of its arguments, before it runs
    parts: Sequence["Tool[..., Any]"] = ()  # the tools that it is known to run
    models: Models | None = None  # given by with_model
    original: "Tool[..., Any] | None" = None  # the tool that with_model made it from


class Tool(Generic[P, R]):
    """Made by `@tool`, `@doer`, ToolPipeline, NetworkTask and NetworkTool."""

    name: str
    description: str
    read_only: bool
    retries = 0
    timeout: float | None = None
    limits: Sequence[RateLimit] = ()

    def __init__(self, name: str, description: str, read_only: bool, details: ToolDetails, origin: str = "") -> None:
        """A subclass calls this last, since the tool is immutable afterwards."""
        self.name = check_name(name, "a tool's name")
        self.description = description
        self.read_only = read_only
        self._details = details
        register("tool", name, origin, self)

    def __setattr__(self, name: str, value: object) -> None:
        if hasattr(self, "_details") and not name.startswith("_"):
            raise AttributeError(f"tool {self.name!r} is immutable. Define another.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def with_model(self, model: Models) -> Self:
        """The same tool, whose model calls, and those beneath it, go to `model`."""
        each_model(model, f"tool {self.name!r}")
        return copy_tool(self, replace(self._details, models=model, original=original_of(self)))

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it alone, in this process. A failure is a ToolError."""
        interface = self._details.interface
        entry = runtime_seam.supplied.call(self, *interface.encode_call(args, kwargs))
        if entry.job.state is not JobState.COMPLETED:
            error = tool_error(entry.job)
            error.add_note((entry.job.error and entry.job.error.traceback) or "")
            raise error
        value: R = value_of(Output.from_json(entry.output), interface.returns)
        return value

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.run(*args, **kwargs)


AnyTool = TypeVar("AnyTool", bound=Tool[..., Any])


def details_of(tool: Tool[..., Any]) -> ToolDetails:
    """The side of a tool that is not public."""
    return tool._details


def original_of(tool: Tool[..., Any]) -> Tool[..., Any]:
    """The tool as it was defined, before any `with_model`. That is the one that workers can find."""
    return tool._details.original or tool


def copy_tool(tool: AnyTool, details: ToolDetails, **fields: object) -> AnyTool:
    """A copy with other details, and any other fields. It is not registered."""
    twin = copy(tool)
    set_fields(twin, _details=details, **fields)
    return twin


class FunctionTool(Tool[P, R]):
    """A tool whose work is to call a function."""

    _noun = "tool"
    _own_parameters = 0  # The function's first parameters, which the executor fills and the caller does not.

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        retries: int = 0,
        timeout: Duration | None = None,
        review: Review | None = None,
        limits: Sequence[RateLimit] = (),
    ) -> None:
        if not callable(function):
            raise DefinitionError(f"@{self._noun} was given {function!r}. Give options by name, as name=...")
        name = name or str(getattr(function, "__name__", type(function).__name__)).strip("<>")
        owner = f"{self._noun} {name!r}"
        check_review(review, owner)
        check_retries(retries, owner)
        self.retries = retries
        self.timeout = check_timeout(timeout, owner)
        self._function = function
        self._parameters = self._parameters_of(function, owner)
        self.limits = check_limits(limits, owner)
        if self._parameters.is_declared:
            check_key_names([limit.key for limit in self.limits], self._parameters.names, owner)
        source = function.func if isinstance(function, partial) else function
        description = description or inspect.getdoc(source) or ""
        super().__init__(name, description, read_only, ToolDetails(self._parameters, review), source.__module__)

    def _parameters_of(self, function: Callable[..., Any], owner: str) -> Parameters:
        return Parameters(function, owner, self._own_parameters)


def function_of(tool: FunctionTool[..., Any]) -> Callable[..., Any]:
    """The function that a tool calls."""
    return tool._function


def parameters_of(tool: FunctionTool[..., Any]) -> Parameters:
    """The parameters of the function that a tool calls."""
    return tool._parameters


class Doer(FunctionTool[P, R]):
    """A tool whose function runs other jobs, and is replayed."""

    _noun = "doer"
    _own_parameters = 1

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        owner = self._parameters.owner
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise DefinitionError(f"{owner} is not `async def {self.name}(ctx, ...)`. Write it so.")
        if self._parameters.resources:
            raise DefinitionError(f"{owner} asks for a resource. Move that to the tool that uses it.")


class _ToolDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, ToolResult], /) -> Tool[P, Any]: ...
    @overload
    def __call__(self, function: Callable[P, Awaitable[R]], /) -> Tool[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(function: Callable[P, ToolResult], /) -> Tool[P, Any]: ...
@overload
def tool(function: Callable[P, Awaitable[R]], /) -> Tool[P, R]: ...
@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    retries: int = 0,
    timeout: Duration | None = None,
    review: Review | None = None,
    limits: Sequence[RateLimit] = (),
) -> _ToolDecorator: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function. Its schema comes from the annotations, its description from the docstring."""
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)
