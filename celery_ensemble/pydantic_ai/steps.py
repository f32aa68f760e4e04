"""Joins an agent, which is asyncio code, to a job's journal, which is not.

The agent runs as a task on the process's event loop. It asks for each effect, and waits. The job's own thread
takes what was asked for as the journal's next step, and hands back the results. When the job parks, the agent is
cancelled, and on waking it runs again from its start.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..orchestration import attempt
from ..orchestration.calling import resolve
from ..orchestration.errors import ToolError
from ..orchestration.running.journal import Child, Journal
from ..orchestration.running.parking import Park
from ..queues.outputs import Output

T = TypeVar("T")

# Calls that an agent makes side by side come within a few turns of the loop. One that comes later is the next step.
_QUIET_TURNS = 20
# In a replay, a hook's own I/O may hold up a call that the journal has next. After this long the code has changed.
PATIENCE_SECONDS = 10.0


@dataclass(eq=False)
class _Ask:
    """`key` is its fingerprint in the journal. It is a child if it has `submit`, and else a note."""

    key: str
    submit: Callable[[], Child] | None = None
    effect: Callable[[], str | Park] | None = None
    answer: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Steps:
    """One run of an agent. `drive` and `_perform` belong to the job's thread, and all else to the agent's loop."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._asks: list[_Ask] = []
        self._has_news = asyncio.Event()
        self._is_over = False
        self._agent: asyncio.Task[Any] | None = None

    async def note(self, key: str, effect: Callable[[], str | Park]) -> str:
        """Have the job's thread do something once, and keep the JSON that it returns."""
        note: str = await self._ask(_Ask(key, effect=effect))
        return note

    async def child(self, key: str, submit: Callable[[], Child]) -> Output:
        """Have the job run a child, beside any others that the agent wants now. Its failure is a ToolError."""
        output: Output = await self._ask(_Ask(key, submit=submit))
        return output

    async def _ask(self, ask: _Ask) -> Any:
        if self._is_over:  # The agent is cleaning up after its cancellation, which must have no effects.
            raise asyncio.CancelledError
        self._asks.append(ask)
        self._has_news.set()
        return await ask.answer

    async def drive(self, agent: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run the agent to its end. This is part of the job's coroutine, and parks as that does."""
        context = copy_context()
        answers: list[tuple[_Ask, object]] = []

        async def go_on(journalled: list[str]) -> list[_Ask]:
            if self._agent is None:
                self._start(agent(), context)
            _deliver(answers)
            return await (self._same_step(journalled) if journalled else self._new_step())

        try:
            while asks := resolve(go_on(self._journal.next_step())):
                answers = list(zip(asks, await self._perform(asks), strict=True))
        finally:
            self._is_over = True
            if self._agent:
                self._agent.get_loop().call_soon_threadsafe(self._agent.cancel)
        assert self._agent is not None
        result: T = self._agent.result()
        return result

    def _start(self, agent: Coroutine[Any, Any, Any], context: Context) -> None:
        def note_end(task: asyncio.Task[Any]) -> None:
            self._has_news.set()
            if not task.cancelled():
                task.exception()  # Otherwise asyncio logs what an agent raises while it is being cancelled.

        self._agent = asyncio.create_task(agent, context=context)
        self._agent.add_done_callback(note_end)

    async def _perform(self, asks: Sequence[_Ask]) -> list[object]:
        if effect := asks[0].effect:
            return [await self._journal.once(asks[0].key, effect)]
        children = [ask.submit() for ask in asks if ask.submit]
        for ask, child in zip(asks, children, strict=True):
            child.asked.call.fingerprint, child.was_awaited = ask.key, True
        await self._journal.step()
        return [_outcome(child) for child in children]

    def _waiting(self) -> list[_Ask]:
        self._asks = [ask for ask in self._asks if not ask.answer.done()]
        return self._asks

    def _has_ended(self) -> bool:
        return self._agent is not None and self._agent.done()

    async def _news(self) -> None:
        self._has_news.clear()
        await self._has_news.wait()

    async def _new_step(self) -> list[_Ask]:
        """One note, or else all the children that are wanted. There is nothing once the agent has ended."""
        while not self._has_ended():
            if not self._waiting():
                await self._news()
                continue
            while self._has_news.is_set():
                self._has_news.clear()
                for _ in range(_QUIET_TURNS):
                    await asyncio.sleep(0)
            if asks := self._waiting():
                return [ask for ask in asks if ask.effect][:1] or list(asks)
        return []

    async def _same_step(self, journalled: Sequence[str]) -> list[_Ask]:
        """The step that the journal has next, in whatever order the agent asks for its parts this time."""
        while not self._has_ended():
            if asks := _matching(self._waiting(), journalled):
                return asks
            try:
                async with asyncio.timeout(PATIENCE_SECONDS if self._asks else None):
                    await self._news()
            except TimeoutError:
                return await self._new_step()  # The journal will say how it differs.
        return []


def _matching(asks: Sequence[_Ask], keys: Sequence[str]) -> list[_Ask]:
    """An ask for each key, in the keys' order, or none if one is lacking."""
    by_key: dict[str, list[_Ask]] = {}
    for ask in asks:
        by_key.setdefault(ask.key, []).append(ask)
    found = [by_key[key].pop(0) for key in keys if by_key.get(key)]
    return found if len(found) == len(keys) else []


def _outcome(child: Child) -> Output | ToolError:
    try:
        return child.output()
    except ToolError as error:
        return error


def _deliver(answers: Sequence[tuple[_Ask, object]]) -> None:
    for ask, outcome in answers:
        if ask.answer.done():
            continue  # The agent has given it up.
        if isinstance(outcome, ToolError):
            ask.answer.set_exception(outcome)
        else:
            ask.answer.set_result(outcome)


def on_this_loop(body: Callable[[], Coroutine[Any, Any, T]]) -> Callable[[], Coroutine[Any, Any, T]]:
    """Bind some of the agent's code to its loop and its context, so that an effect may await it from any other."""
    loop, context = asyncio.get_running_loop(), copy_context()

    async def bound() -> T:
        # An agent that was kept suspended began in an earlier delivery, whose lease has ended.
        context.run(attempt.current.set, attempt.current.get())
        return await asyncio.wrap_future(context.run(asyncio.run_coroutine_threadsafe, body(), loop))

    return bound
