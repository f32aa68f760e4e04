"""Doers: tools whose work is to run other jobs, written as ordinary code."""

import math
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Concatenate, Literal, NoReturn, ParamSpec, Protocol, TypeVar, overload

from pydantic import PydanticUserError, ValidationError

from ...queues.commits import NewJob
from ...queues.durations import LONGEST, Duration, millis, seconds
from ...queues.errors import DefinitionError
from ...queues.outputs import Output
from ...queues.payloads import compact, fingerprint
from ...queues.records import Call, Kind
from ...queues.signal_values import check_label
from .. import structured, typed_values
from ..attempt import call_key, job_info
from ..definitions.ensemble import Ensemble
from ..definitions.interface import encode_one_input
from ..definitions.model import RateLimit
from ..definitions.review import Review
from ..definitions.task import Task
from ..definitions.tool import Doer, Tool, details_of
from ..delegation.same_fleet import delegate
from ..errors import InvalidInput, ToolError, WaitTimeout
from ..events import moment
from ..launches import is_canvas
from ..request_results import read_output
from ..results import EnsembleOutput, ToolResult
from ..running import patches, races, reviews
from ..running.job import RunningJob
from ..running.journal import Child
from ..running.rewinding import RetryPoint, with_retry_point
from ..stored_errors import store_error
from ..stored_outputs import value_of
from .children import submit_canvas, submit_task, submit_tool
from .handles import Handle, child_of

P = ParamSpec("P")
R = TypeVar("R")
FOREIGN_AWAIT = (
    "awaited something that is not from ctx, such as asyncio.sleep, asyncio.gather or a client's I/O. "
    "A doer is replayed, so use ctx.sleep and ctx.gather, and put I/O in a tool that you ctx.submit."
)


class RestartAsked(BaseException):
    """Carries `ctx.restart` out of a doer's body. It is no Exception, so that the body does not catch it by chance."""

    def __init__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        super().__init__(*args)
        self.kwargs = kwargs


class DoerContext:
    """A doer's only way to the world, since its body is replayed."""

    def __init__(self, running: RunningJob) -> None:
        self._running = running
        self._journal = running.journal
        self._uuids = 0

    @overload
    def submit(self, what: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]: ...
    @overload
    def submit(self, what: Task[R], /, *args: Any, **kwargs: Any) -> Handle[R]: ...
    @overload
    def submit(self, what: Ensemble, /, *args: Any, **kwargs: Any) -> Handle[EnsembleOutput]: ...
    @overload
    def submit(self, what: dict[str, Any], /, *args: Any) -> Handle[Any]: ...
    def submit(self, what: Any, /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Start a tool, a task, an ensemble or a canvas. All that is submitted between two awaits runs at once."""
        running = self._running
        if isinstance(what, Tool):
            interface = details_of(what).interface
            child = submit_tool(running, what, *interface.encode_call(args, kwargs))
            return Handle(running, child, lambda output: value_of(output, interface.returns), interface.returns)
        if is_canvas(what):
            if kwargs:
                raise DefinitionError("ctx.submit was given a canvas and keywords. Put them in its signatures.")
            return Handle(running, submit_canvas(running, what, args), value_of)
        if not isinstance(what, Task | Ensemble):
            raise DefinitionError(
                f"ctx.submit was given {what!r}. Give a tool, a Task, an ensemble or a canvas. "
                "@tool makes a function one of these, and task.s(...) makes a Celery task a canvas."
            )
        text = encode_one_input(args, kwargs, repr(what.name))
        if isinstance(what, Ensemble):
            running.catalog.admit(what)
            run = delegate(running, what.name, None, text)
            return Handle(running, run, lambda _: read_output(running.broker, run.ended, what))
        if what.context:
            raise DefinitionError(f"task {what.name!r} has a context, so it cannot run alone. Pass it inputs.")
        child = submit_task(running, what, text)
        return Handle(running, child, lambda output: value_of(output, what.output_type), what.output_type)

    @overload
    async def gather(self, handles: Iterable[Handle[R]], return_exceptions: Literal[False] = False) -> list[R]: ...
    @overload
    async def gather(self, handles: Iterable[Handle[R]], return_exceptions: bool) -> list[R | ToolError]: ...
    @overload
    async def gather(self, handles: Iterable[Awaitable[object]], return_exceptions: bool = False) -> list[Any]: ...
    async def gather(self, handles: Iterable[Any], return_exceptions: bool = False) -> list[Any]:
        """Wait for the step, and give the values in order or raise the first failure."""
        listed = _listed(handles, "gather")
        children = [child_of(handle) for handle in listed if isinstance(handle, Handle)]
        for child in children:
            child.was_awaited = True
        values = []
        for handle in listed:
            if isinstance(handle, Handle) and races.is_unstarted_receive(child_of(handle)):
                races.start_receives(self._journal, children)  # So their timeouts run side by side.
            try:
                values.append(await handle)
            except ToolError as error:
                if not return_exceptions:
                    raise
                values.append(error)
        return values

    @overload
    async def first(self, handles: Iterable[Handle[R]]) -> Handle[R]: ...
    @overload
    async def first(self, handles: Iterable[Awaitable[object]]) -> Handle[Any]: ...
    async def first(self, handles: Iterable[Any], *_one_by_one: object) -> Handle[Any]:
        """The handle that finishes first, well or badly. The others go on, each by itself."""
        if _one_by_one:
            raise DefinitionError("ctx.first was given handles one by one. Give them as one list.")
        listed = _listed(handles, "first")
        if wrong := [each for each in listed if not isinstance(each, Handle)]:
            raise DefinitionError(
                f"ctx.first was given {wrong[0]!r:.80}. Give handles, from ctx.submit, ctx.timer or ctx.receive."
            )
        by_child = {child_of(handle): handle for handle in listed}
        if not by_child:
            raise DefinitionError("ctx.first was given no handles, so it would wait for ever. Give at least one.")
        if len(by_child) > races.MOST_CONTENDERS:
            raise DefinitionError(
                f"ctx.first was given {len(by_child):,} handles. Give at most {races.MOST_CONTENDERS:,}, "
                "or race doers that each race some of them."
            )
        return by_child[await races.first(self._journal, list(by_child))]

    def timer(self, when: Duration | datetime) -> Handle[None]:
        """Start a timer, which ends after a duration or at an aware datetime."""
        return Handle(
            self._running, self._journal.submit(NewJob(_timer_call("timer", when, self.now()))), lambda _: None
        )

    async def sleep(self, duration: Duration | datetime) -> None:
        """Wait for a duration or until an aware datetime, holding no worker."""
        await races.wait_for(self._journal, self._journal.submit(NewJob(_timer_call("sleep", duration, self.now()))))

    @overload
    def receive(self, name: str, type: type[R], *, timeout: Duration | None = None) -> Handle[R]: ...
    @overload
    def receive(self, name: str, type: Any = None, *, timeout: Duration | None = None) -> Handle[Any]: ...
    def receive(self, name: str, type: Any = None, *, timeout: Duration | None = None) -> Handle[Any]:
        """The request's next signal of a name. It is taken only when the handle is awaited or wins a race."""
        check_label(name, "the name given to ctx.receive", DefinitionError)
        _check_signal_type(type)
        call = Call(Kind.SIGNAL, name, fingerprint("signal", compact(name)))
        if timeout is not None:
            limit = seconds(timeout, "the timeout of ctx.receive", zero=True)
            call.delay = millis(limit)
            call.timeout_error = store_error(WaitTimeout(f"the signal {name!r} did not come within {limit:g} s"))
        child = Child(NewJob(call), is_apart=True)
        return Handle(self._running, child, lambda output: _signal_value(output, child, type), type)

    async def review(self, review: Review, text: str) -> str:
        """Returns the text as it was approved or edited. A rejection raises ReviewRejected."""
        if not (isinstance(review, Review) and isinstance(text, str)):
            raise DefinitionError(f"ctx.review was given {review!r} and {text!r:.80}. Give Review(prompt) and text.")
        return await reviews.ask(self._running, review, text)

    @property
    def tenant(self) -> str | None:
        """Whom the request at the top is for."""
        return job_info().tenant

    @property
    def tags(self) -> Mapping[str, str]:
        """Those of the request at the top."""
        return job_info().tags

    def now(self) -> datetime:
        """When the last step ended, in UTC. It is the same in every replay."""
        return moment(self._journal.now)

    def uuid(self) -> uuid.UUID:
        """A new id, which is the same in every replay."""
        self._uuids += 1
        return uuid.UUID(call_key(job_info().idempotency_key, str(self._uuids)))

    def patched(self, name: str) -> bool:
        """False only in a replay that passed this point before the code had this patch."""
        return patches.is_patched(self._journal, name)

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Say how far the doer has got. Its `status()` shows that, and a `progress` event is sent."""
        job_info().progress(done, total, note)

    def restart(self, *args: Any, **kwargs: Any) -> NoReturn:
        """End the doer as a return would, and begin it again on these arguments, with an empty journal."""
        raise RestartAsked(args, kwargs)


def running_job_of(ctx: DoerContext) -> RunningJob:
    """The job behind a context, for the doers of this package."""
    return ctx._running


def _listed(handles: Iterable[Handle[Any]], method: str) -> list[Handle[Any]]:
    if isinstance(handles, Handle):
        raise DefinitionError(f"ctx.{method} was given handles one by one. Give them as one list.")
    return list(handles)


def _timer_call(name: str, when: Duration | datetime, now: datetime) -> Call:
    """A timer's fingerprint leaves out its time, so that a deploy may change how long a doer waits."""
    call = Call(Kind.TIMER, name, fingerprint="sleep")
    if not isinstance(when, datetime):
        length = when.total_seconds() if isinstance(when, timedelta) else when
        has_passed = isinstance(length, int | float) and length < 0
        call.delay = 0 if has_passed else millis(seconds(when, f"the duration of ctx.{name}", zero=True))
    elif when.utcoffset() is None:
        raise DefinitionError(f"ctx.{name} was given {when}, which has no time zone. Give it one, such as tzinfo=UTC.")
    elif (when - now).total_seconds() > LONGEST:
        raise DefinitionError(f"ctx.{name} was given {when}. Give a time within 100 years.")
    else:
        call.due_at = max(math.ceil(round(when.timestamp() * 1000, 2)), 0)
    return call


def _check_signal_type(wanted: Any) -> None:
    """This comes first, since a signal that is taken is used up."""
    try:
        typed_values.adapter(wanted)
    except PydanticUserError:
        raise DefinitionError(
            f"ctx.receive was given the type {wanted!r:.80}. Give a JSON type or a pydantic model, "
            "and a timeout as timeout=."
        ) from None


def _signal_value(output: Output, receive: Child, wanted: Any) -> Any:
    try:
        return value_of(output, wanted)
    except ValidationError as error:
        misfit = InvalidInput(f"the signal {receive.asked.call.name!r} does not fit: {structured.explain(error)}")
        raise with_retry_point(misfit, RetryPoint(receive.step_start, refused_receive=receive.asked.number)) from None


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
    review: Review | None = None,
    limits: Sequence[RateLimit] = (),
) -> _DoerDecorator: ...
def doer(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of an `async def` that runs other jobs through its first parameter, a DoerContext."""
    if function is None:
        return lambda function: Doer(function, **options)
    return Doer(function, **options)
