"""Doers: tools whose work is to run other jobs, written as ordinary code."""

import inspect
import uuid
from collections.abc import Awaitable, Callable, Generator, Iterable
from datetime import datetime
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

from ..queues.durations import Duration, millis, seconds
from ..queues.errors import DefinitionError
from ..queues.payloads import dump, fingerprint
from . import reviews
from .attempt import call_key, job_info
from .ensemble import Ensemble
from .errors import InvalidInput, ToolError
from .events import moment
from .flow import Child, Flow
from .network import delegate
from .outputs import read_output
from .results import EnsembleOutput, ToolResult, value_of
from .tasks import Task
from .tools import FunctionTool, Tool

P = ParamSpec("P")
R = TypeVar("R")
FOREIGN_AWAIT = (
    "awaited something that is not from ctx, such as asyncio.sleep, asyncio.gather or a client's I/O. "
    "A doer is replayed, so use ctx.sleep and ctx.gather, and put I/O in a tool that you ctx.submit."
)


class Handle(Generic[R]):
    """A submitted job. Awaiting it waits for its whole step."""

    def __init__(self, flow: Flow, child: Child, read: Callable[[dict[str, Any]], R]) -> None:
        self._flow, self._child, self._read = flow, child, read

    def __await__(self) -> Generator[Any, None, R]:
        if self._child.entry is None:
            yield from self._flow.step().__await__()
        return self._read(self._child.output())


class DoerContext:
    """A doer's only way to the world, since its body is replayed."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._uuids = 0

    @overload
    def submit(self, what: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    @overload
    def submit(self, what: Task[R], /, *args: Any, **kwargs: Any) -> Handle[R]: ...
    @overload
    def submit(self, what: Ensemble, /, *args: Any, **kwargs: Any) -> Handle[EnsembleOutput]: ...
    def submit(self, what: Any, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Start a tool, a task or an ensemble. All that is submitted between two awaits runs at once."""
        flow = self._flow
        if isinstance(what, Tool):
            child = what._submit(flow, *what._input(args, kwargs))
            return Handle(flow, child, lambda output: value_of(output, what._returns))
        if not isinstance(what, Task | Ensemble):
            raise DefinitionError(
                f"ctx.submit was given {what!r}. Give a tool, a task or an ensemble; @tool makes a function one."
            )
        if len(args) + bool(kwargs) > 1:
            raise InvalidInput(f"{what.name!r} takes one input, or keywords. Pass one or the other.")
        text = dump(args[0] if args else kwargs or None, f"the input of {what.name!r}")
        if isinstance(what, Ensemble):
            flow.host.meet(what)
            run = delegate(flow, what.name, None, text)
            return Handle(flow, run, lambda _: read_output(flow.broker, run.entry or {}, what))
        if what.context:
            raise DefinitionError(f"task {what.name!r} has a context, so it cannot run alone. Pass it inputs.")
        child = flow.submit(
            {
                "kind": "subtask",
                "name": what.name,
                "ref": flow.host.ref(flow.ensemble, "task", what),
                "task": f"{flow.ensemble.name}.{what.name}",
                "queue": flow.host.queue_for(what.queue) or flow.job["queue"],
                "key": fingerprint(what.name, text),
                "input": text,
            }
        )
        return Handle(flow, child, lambda output: value_of(output, what.output_type))

    @overload
    async def gather(self, handles: Iterable[Handle[R]], return_exceptions: Literal[False] = False) -> list[R]: ...
    @overload
    async def gather(self, handles: Iterable[Handle[R]], return_exceptions: bool) -> list[R | ToolError]: ...
    async def gather(self, handles: Iterable[Handle[Any]], return_exceptions: bool = False) -> list[Any]:
        """Wait for the step, and give the values in order or raise the first failure."""
        if isinstance(handles, Handle) or isinstance(return_exceptions, Handle):
            raise DefinitionError("ctx.gather was given handles one by one. Give them as one list.")
        values = []
        for handle in list(handles):
            try:
                values.append(await handle)
            except ToolError as error:
                if not return_exceptions:
                    raise
                values.append(error)
        return values

    async def sleep(self, duration: Duration) -> None:
        delay = seconds(duration, "the duration of ctx.sleep", zero=True)
        self._flow.submit({"kind": "timer", "name": "sleep", "key": "sleep", "delay": millis(delay)})
        await self._flow.step(f"a timer of {delay:g} s" if len(self._flow.pending) == 1 else None)

    async def review(self, review: reviews.Review, text: str) -> str:
        """Returns the text as it was approved or edited. A rejection raises ReviewRejected."""
        if not (isinstance(review, reviews.Review) and isinstance(text, str)):
            raise DefinitionError(f"ctx.review was given {review!r} and {text!r:.80}. Give Review(prompt) and text.")
        return await reviews.ask(self._flow, review, text)

    def now(self) -> datetime:
        """When the last step ended, in UTC. It is the same in every replay."""
        return moment(self._flow.now)

    def uuid(self) -> uuid.UUID:
        """A new id, which is the same in every replay."""
        self._uuids += 1
        return uuid.UUID(call_key(job_info().idempotency_key, str(self._uuids)))


class Doer(FunctionTool[P, R]):
    _noun, _skip = "doer", 1

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise DefinitionError(f"{self._owner} is not `async def {self.name}(ctx, ...)`. Write it so.")
        if self._parameters.resources:
            raise DefinitionError(f"{self._owner} asks for a resource. Move that to the tool that uses it.")

    async def _call(self, flow: Flow, arguments: dict[str, Any]) -> Any:
        try:
            return await self._function(DoerContext(flow), **arguments)
        except RuntimeError as error:
            if "event loop" in str(error):
                raise DefinitionError(f"{self._owner} {FOREIGN_AWAIT}") from error
            raise


class _DoerDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[Concatenate[DoerContext, P], Awaitable[ToolResult]], /) -> Tool[P, Any]: ...
    @overload
    def __call__(self, function: Callable[Concatenate[DoerContext, P], Awaitable[R]], /) -> Tool[P, R]: ...


@overload
def doer(function: Callable[Concatenate[DoerContext, P], Awaitable[ToolResult]], /) -> Tool[P, Any]: ...
@overload
def doer(function: Callable[Concatenate[DoerContext, P], Awaitable[R]], /) -> Tool[P, R]: ...
@overload
def doer(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    retries: int = 0,
    timeout: Duration | None = None,
    review: reviews.Review | None = None,
) -> _DoerDecorator: ...
def doer(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of an `async def` that runs other jobs through its first parameter, a DoerContext."""
    if function is None:
        return lambda function: Doer(function, **options)
    return Doer(function, **options)
