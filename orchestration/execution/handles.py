"""What a doer holds of each child that it has asked for."""

from collections.abc import Callable, Generator
from typing import Any, Generic, Self, TypeVar

from ...queues.outputs import Output
from ..definitions.tool import Tool
from ..results import TaskOutput
from ..running import races
from ..running.job import RunningJob
from ..running.journal import Child
from ..stored_outputs import task_output
from .undo_job import attach_undo

R = TypeVar("R")


class Handle(Generic[R]):
    """A submitted job, a timer or a receive. Awaiting it waits for its whole step, unless it has left that."""

    def __init__(self, running: RunningJob, child: Child, read: Callable[[Output], R], output_type: Any = None) -> None:
        self._running = running
        self._child = child
        self._read = read
        self._output_type = output_type

    def __await__(self) -> Generator[Any, None, R]:
        self._child.was_awaited = True
        yield from races.wait_for(self._running.journal, self._child).__await__()
        return self._read(self._child.output())

    async def output(self) -> TaskOutput[R]:
        """Wait as `await handle` does, and give the whole output: its text, value, metrics and messages."""
        await self
        return task_output(self._child.ended, self._output_type)

    def cancel(self) -> None:
        """End it, unless it has ended already. That takes effect at the doer's next wait."""
        races.cancel(self._running.journal, self._child)

    def undo_with(self, tool: Tool[..., Any], /, *args: Any, **kwargs: Any) -> Self:
        """If it completes and its doer does not, `tool` runs, on its value and then these arguments."""
        attach_undo(self._running, self._child, tool, args, kwargs)
        return self


def child_of(handle: Handle[Any]) -> Child:
    """The child behind a handle."""
    return handle._child
