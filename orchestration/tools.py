"""Tools: what can be a handler, a model's tool, a doer's child or a share."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from ..queues.durations import Duration, seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import dump, fingerprint
from ..queues.records import StoredJob
from ..queues.requests import check_name
from . import reviews, runtime
from .attempt import call, resolve
from .errors import InvalidInput
from .flow import Child, Flow, refusable, tool_error
from .models import Models, each_model
from .parameters import Parameters
from .prompts import ToolSpec
from .registry import register
from .results import ToolResult, stored_output, value_of

if TYPE_CHECKING:
    from .host import Host

P = ParamSpec("P")
R = TypeVar("R")
TEXT_SCHEMA = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def check_policy(owner: str, retries: object, timeout: Duration | None) -> float | None:
    if isinstance(retries, bool) or not isinstance(retries, int) or retries < 0:
        raise DefinitionError(f"{owner} has retries={retries!r}. Give a whole number, 0 or more.")
    return None if timeout is None else seconds(timeout, f"the timeout of {owner}")


class Tool(ABC, Generic[P, R]):
    """Made by `@tool`, `@doer`, ToolPipeline, NetworkTask and NetworkTool."""

    name: str
    description: str
    read_only: bool
    retries = 0
    timeout: float | None = None
    _models: Models | None = None
    _returns: Any = None
    _takes_text = True

    def __init__(self, name: str, description: str, read_only: bool, origin: str = "") -> None:
        vars(self).update(
            name=check_name(name, "a tool's name"), description=description, read_only=read_only, _base=self
        )
        register("tool", name, origin, self)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"tool {self.name!r} is immutable. Define another.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def with_model(self, model: Models) -> Self:
        """The same tool, whose model calls, and those beneath it, go to `model`."""
        each_model(model, f"tool {self.name!r}")
        twin = copy(self)
        twin._models = model
        return twin

    def run(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run it alone, in this process. A failure is a ToolError."""
        entry = runtime.supplied.call(self, *self._input(args, kwargs))
        if entry["job"]["state"] != "COMPLETED":
            error = tool_error(entry["job"])
            error.add_note(entry["job"]["error"].get("traceback", ""))
            raise error
        value: R = value_of(json.loads(entry["output"]), self._returns)
        return value

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.run(*args, **kwargs)

    def _replaced(self, stand_in: "Tool[..., Any] | Callable[..., Any]") -> "Tool[..., Any]":
        """A test's stand-in does the work. The review, retries and read-only mark stay this tool's."""
        twin: Tool[..., Any] = copy(stand_in) if isinstance(stand_in, Tool) else FunctionTool(stand_in, name=self.name)
        kept = ("read_only", "retries", "timeout", "_review")
        vars(twin).update({name: vars(self)[name] for name in kept if vars(self).get(name)})
        return twin

    def _input(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        """A call's arguments as JSON, and whether that is a mapping of keywords."""
        if len(args) + bool(kwargs) > 1:
            raise InvalidInput(f"tool {self.name!r} takes one input, or keywords. Pass one or the other.")
        return dump(args[0] if args else kwargs or None, f"the input of tool {self.name!r}"), bool(kwargs)

    def _feed(self, output: Mapping[str, Any]) -> str:
        """An earlier output as this tool's whole input."""
        return dump(output["raw"] if self._takes_text else value_of(output), f"the input of tool {self.name!r}")

    def _spec(self, host: "Host | None") -> ToolSpec:
        return ToolSpec(self.name, self.description, TEXT_SCHEMA)

    def _parts(self) -> Iterator["Tool[..., Any]"]:
        """The tools that it is known to run."""
        return iter(())

    def _submit(self, flow: Flow, text: str, keywords: bool = False, **more: Any) -> Child:
        job: StoredJob = {
            "kind": "tool",
            "name": self.name,
            "ref": flow.host.ref(flow.ensemble, "tool", vars(self)["_base"]),
            "task": f"{flow.ensemble.name}.{self.name}",
            "key": fingerprint(self.name, text),
            "input": text,
            **more,  # type: ignore[typeddict-item]
        }
        if keywords:
            job["keywords"] = True
        return flow.submit(job, **flow.host.model_scope(flow.ensemble, self._models))

    @abstractmethod
    async def _perform(self, flow: Flow) -> dict[str, Any]:
        """Do the job, and return its stored output."""


class FunctionTool(Tool[P, R]):
    _noun, _skip = "tool", 0

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        retries: int = 0,
        timeout: Duration | None = None,
        review: reviews.Review | None = None,
    ) -> None:
        if not callable(function):
            raise DefinitionError(f"@{self._noun} was given {function!r}. Give options by name, as name=...")
        name = name or str(getattr(function, "__name__", type(function).__name__)).strip("<>")
        self._owner = owner = f"{self._noun} {name!r}"
        reviews.check_review(review, owner)
        vars(self).update(retries=retries, timeout=check_policy(owner, retries, timeout))
        self._function, self._review = function, review
        self._parameters = Parameters(function, owner, self._skip)
        source = function.func if isinstance(function, partial) else function
        super().__init__(name, description or inspect.getdoc(source) or "", read_only, source.__module__)

    @property
    def _returns(self) -> Any:
        return self._parameters.returns

    @property
    def _takes_text(self) -> bool:  # type: ignore[override]
        return self._parameters.take_text

    def _input(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        return dump(self._parameters.keywords(args, kwargs), f"the input of {self._owner}"), True

    def _spec(self, host: "Host | None") -> ToolSpec:
        return ToolSpec(self.name, self.description, self._parameters.schema)

    async def _perform(self, flow: Flow) -> dict[str, Any]:
        validated = self._parameters.validate(flow.input(), flow.job.get("keywords", False))
        if self._review:
            shown = validated.model_dump_json(by_alias=True)
            approved: Any = await reviews.ask(flow, self._review, shown, key=flow.job["key"])
            with suppress(ValueError):
                approved = decoded if isinstance(decoded := json.loads(approved), dict) else approved
            with refusable(0):
                validated = self._parameters.validate(approved, isinstance(approved, dict))
        value = await self._call(flow, self._parameters.arguments(validated))
        return stored_output(value, f"the result of {self._owner}", self._returns)

    async def _call(self, flow: Flow, arguments: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(self._function):
            return resolve(self._call_async(arguments))
        with ExitStack() as stack:
            for name, needed in self._parameters.resources.items():
                manager = needed.factory()
                if not hasattr(manager, "__enter__"):
                    raise DefinitionError(
                        f"the resource {name!r} of {self._owner} is {manager!r}. Give a factory of context "
                        "managers; an async one needs an `async def` tool."
                    )
                arguments[name] = stack.enter_context(manager)
            return call(self._function, **arguments)

    async def _call_async(self, arguments: dict[str, Any]) -> Any:
        async with AsyncExitStack() as stack:
            for name, needed in self._parameters.resources.items():
                manager = needed.factory()
                if hasattr(manager, "__aenter__"):
                    arguments[name] = await stack.enter_async_context(manager)
                else:
                    arguments[name] = stack.enter_context(manager)
            return await self._function(**arguments)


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
    review: reviews.Review | None = None,
) -> _ToolDecorator: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function. Its schema comes from the annotations, its description from the docstring."""
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)
