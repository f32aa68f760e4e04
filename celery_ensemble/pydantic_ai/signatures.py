"""What a durable agent takes and returns, read from the agent and from the function that makes its deps."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial, reduce
from inspect import Parameter, Signature
from operator import or_
from typing import Any, Generic, TypeVar, get_origin

from pydantic import BaseModel, PydanticUserError
from pydantic_ai import DeferredToolRequests, NativeOutput, PromptedOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent

from ..orchestration import typed_values
from ..queues.errors import DefinitionError
from .tool_calls import StoredCall

T = TypeVar("T")
Messages = list[dict[str, Any]]


class Turn(BaseModel, Generic[T]):
    """What an agent with `history=True` returns. `messages` is the whole conversation, and the next `history`."""

    output: T
    messages: Messages


def deps_maker(agent: AbstractAgent[Any, Any], given: Callable[..., Any] | None, owner: str) -> Callable[..., Any]:
    """The function that makes a run's deps. With none given, the caller passes the deps themselves."""
    if given is not None:
        if not (inspect.isroutine(given) or isinstance(given, type | partial)):
            raise DefinitionError(f"the deps of {owner} are of type {type(given).__name__}. Give a function.")
        return given
    if agent.deps_type in (object, type(None), None):
        return lambda: None
    try:
        typed_values.adapter(agent.deps_type)
    except PydanticUserError:
        raise DefinitionError(
            f"the deps of {owner} are not JSON, so they cannot be stored. Give durable(deps=...) a function that "
            "makes them in the worker."
        ) from None

    def passed(deps: Any) -> Any:
        return deps

    passed.__annotations__["deps"] = agent.deps_type
    return passed


def deps_parameters(make_deps: Callable[..., Any], owner: str) -> list[Parameter]:
    """The function's parameters, which callers give by name."""
    declared = inspect.signature(make_deps, eval_str=True).parameters.values()
    for each in declared:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) or each.name in ("prompt", "history"):
            raise DefinitionError(
                f"the deps function of {owner} has the parameter {str(each)!r}. "
                "Give it only named ones, other than prompt and history."
            )
    return [each.replace(kind=Parameter.KEYWORD_ONLY) for each in declared]


def signature_of_run(agent: AbstractAgent[Any, Any], deps: list[Parameter], has_history: bool) -> Signature:
    """That of the doer which runs the agent."""
    kinds = list(_output_types(agent.output_type))
    output: Any = Any if Any in kinds or not kinds else reduce(or_, kinds)
    first = [
        Parameter("_ctx", Parameter.POSITIONAL_OR_KEYWORD),
        Parameter("prompt", Parameter.POSITIONAL_OR_KEYWORD, annotation=str),
    ]
    if not has_history:
        return Signature([*first, *deps], return_annotation=output)
    history = Parameter("history", Parameter.KEYWORD_ONLY, default=[], annotation=Messages)
    return Signature([*first, history, *deps], return_annotation=Turn[output])


def signature_of_call(deps: list[Parameter]) -> Signature:
    """That of the tool which calls one of the agent's functions."""
    operation = Parameter("_operation", Parameter.KEYWORD_ONLY, annotation=str)
    return Signature([operation, Parameter("_call", Parameter.KEYWORD_ONLY, annotation=StoredCall), *deps])


def _output_types(spec: Any) -> Iterator[Any]:
    """An output function's result has no type that we hold it to."""
    if isinstance(spec, list | tuple):
        for each in spec:
            yield from _output_types(each)
    elif isinstance(spec, ToolOutput):
        yield from _output_types(spec.output)
    elif isinstance(spec, NativeOutput | PromptedOutput):
        yield from _output_types(spec.outputs)
    elif spec is None:
        yield type(None)
    elif spec is not DeferredToolRequests:
        yield spec if isinstance(spec, type) or get_origin(spec) else Any
