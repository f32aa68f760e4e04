"""Tools in a row, each fed the output of the one before."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ..queues.errors import DefinitionError
from ..queues.payloads import dump
from .errors import ToolError
from .flow import Flow
from .prompts import ToolSpec
from .results import ToolResult, stored_output, value_of
from .tools import FunctionTool, Tool

if TYPE_CHECKING:
    from .host import Host


@dataclass(frozen=True)
class Adapter:
    """Reshapes the result of the step before it. It is replayed, so it must have no effects."""

    function: Callable[[ToolResult], Any]


class ToolPipeline(Tool[..., Any]):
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
        self._forward = on_error == "forward"
        self._steps: list[tuple[Tool[..., Any], list[Adapter]]] = []
        for place, step in enumerate(steps, 1):
            if isinstance(step, Tool):
                self._steps.append((step, []))
            elif isinstance(step, Adapter) and self._steps:
                self._steps[-1][1].append(step)
            elif callable(step):
                self._steps.append((FunctionTool(step, name=f"{name}-{place}"), []))
            else:
                raise DefinitionError(
                    f"step {place} of pipeline {name!r} is {step!r}. Give a tool, or an Adapter after one."
                )
        if not self._steps:
            raise DefinitionError(f"pipeline {name!r} has no steps. Give it at least one tool.")
        tools = list(self._parts())
        self._first, self._returns, self._takes_text = tools[0], tools[-1]._returns, tools[0]._takes_text
        names = ", then ".join(each.name for each in tools)
        super().__init__(name, description or f"Runs {names}", all(each.read_only for each in tools))

    def _parts(self) -> Iterator[Tool[..., Any]]:
        return (step for step, _ in self._steps)

    def _input(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        return self._first._input(args, kwargs)

    def _spec(self, host: "Host | None") -> ToolSpec:
        return ToolSpec(self.name, self.description, self._first._spec(host).parameters)

    async def _perform(self, flow: Flow) -> dict[str, Any]:
        text, keywords = dump(flow.input(), "its input"), flow.job.get("keywords", False)
        for (step, adapters), (following, _) in zip(self._steps, self._steps[1:], strict=False):
            child = step._submit(flow, text, keywords)
            await flow.step()
            try:
                output = child.output()
            except ToolError as error:
                if not self._forward:
                    raise
                output, adapters = {"raw": str(error)}, []
            for adapter in adapters:
                typed = value_of(output, step._returns if adapter is adapters[0] else None)
                result = ToolResult(output["raw"], None if typed is output["raw"] else typed)
                output = stored_output(adapter.function(result), f"an adapter's result in {self.name!r}")
            text, keywords = following._feed(output), False
        last = self._steps[-1][0]._submit(flow, text, keywords)
        await flow.step()
        return last.output()
