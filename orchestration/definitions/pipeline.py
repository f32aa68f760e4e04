"""Tools in a row, each fed the output of the one before."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ...queues.errors import DefinitionError
from ..results import ToolResult
from .interface import Interface
from .tool import FunctionTool, Tool, ToolDetails, details_of


@dataclass(frozen=True)
class Adapter:
    """Reshapes the result of the tool before it, for the tool after it. It is replayed, so it must have no effects."""

    function: Callable[[ToolResult], Any]


@dataclass(frozen=True)
class Stage:
    """One tool of a pipeline, and the adapters that follow it."""

    tool: Tool[..., Any]
    adapters: list[Adapter] = field(default_factory=list)


class _Ends(Interface):
    """A pipeline takes what its first tool takes, and returns what its last one returns."""

    def __init__(self, owner: str, first: Interface, last: Interface) -> None:
        super().__init__(owner)
        self._first = first
        self._returns = last.returns
        self._takes_text = first.takes_text

    @property
    def schema(self) -> dict[str, Any]:
        return self._first.schema

    @property
    def returns(self) -> Any:
        return self._returns

    @property
    def takes_text(self) -> bool:
        return self._takes_text

    def encode_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        return self._first.encode_call(args, kwargs)


class ToolPipeline(Tool[..., Any]):
    """Runs tools in a row. With `on_error="forward"`, the text of a failure goes to the next tool."""

    def __init__(
        self,
        name: str,
        steps: Sequence[Tool[..., Any] | Adapter | Callable[..., Any]],
        *,
        description: str | None = None,
        on_error: Literal["stop", "forward"] = "stop",
    ) -> None:
        if on_error not in ("stop", "forward"):
            raise DefinitionError(f"pipeline {name!r} has on_error={on_error!r}. Give 'stop' or 'forward'.")
        self._forwards_errors = on_error == "forward"
        self._stages = _stages(name, steps)
        tools = [stage.tool for stage in self._stages]
        ends = _Ends(f"tool {name!r}", details_of(tools[0]).interface, details_of(tools[-1]).interface)
        description = description or f"Runs {', then '.join(each.name for each in tools)}"
        super().__init__(name, description, all(each.read_only for each in tools), ToolDetails(ends, parts=tools))


def _stages(name: str, steps: Sequence[Tool[..., Any] | Adapter | Callable[..., Any]]) -> list[Stage]:
    stages: list[Stage] = []
    for place, given in enumerate(steps, 1):
        if isinstance(given, Tool):
            stages.append(Stage(given))
        elif isinstance(given, Adapter) and stages:
            stages[-1].adapters.append(given)
        elif callable(given):
            stages.append(Stage(FunctionTool(given, name=f"{name}-{place}")))
        else:
            raise DefinitionError(
                f"step {place} of pipeline {name!r} is {given!r}. Give a tool, or an Adapter after one."
            )
    if not stages:
        raise DefinitionError(f"pipeline {name!r} has no steps. Give it at least one tool.")
    return stages


def stages_of(pipeline: ToolPipeline) -> Sequence[Stage]:
    """A pipeline's tools in order, each with its adapters."""
    return pipeline._stages


def forwards_errors(pipeline: ToolPipeline) -> bool:
    """Whether a tool's failure goes to the next tool as text, instead of ending the pipeline."""
    return pipeline._forwards_errors
