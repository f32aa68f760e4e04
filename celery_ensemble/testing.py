"""For users' tests: a model that follows a script, and a whole fleet in memory with a clock to move."""

import asyncio
import dataclasses
import math
import re
import threading
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

from .client.blocking import Client
from .client.broker_link import BrokerLink
from .orchestration.calling import in_thread
from .orchestration.definitions import registry
from .orchestration.definitions.checks import set_fields
from .orchestration.definitions.ensemble import Ensemble, plan_of
from .orchestration.definitions.interface import Interface
from .orchestration.definitions.model import Grade, Model, Models, Price, RateLimit, each_model, pick
from .orchestration.definitions.network_task import NetworkTask
from .orchestration.definitions.task import Task
from .orchestration.definitions.tool import FunctionTool, Tool, copy_tool, details_of, parameters_of
from .orchestration.django_threads import runs_a_loop
from .orchestration.errors import ModelError
from .orchestration.models.prompts import Embeddings, Prompt, Reply, RequestedCall
from .orchestration.models.provider import complete, embed
from .orchestration.models.provider_clients import Access
from .orchestration.models.reply_text import answer_in
from .orchestration.models.token_counts import estimate_tokens, tokens_of_text
from .orchestration.running.catalog import Definition, LocalCatalog
from .queues.broker import Broker
from .queues.durations import Duration, seconds
from .queues.errors import DefinitionError
from .queues.operations.keys import News
from .queues.payloads import dump
from .queues.priority import queue_settings
from .queues.records import Kind, StoredJob
from .queues.stores.memory_store import MemoryStore
from .workers.celery.app import UP_TO_HIGH
from .workers.embedded.runner import Runner

__all__ = ["Fleet", "Prompt", "ScriptedModel", "ToolCall", "fleet"]
T = TypeVar("T")
StandIn = Tool[..., Any] | Callable[..., Any]

# A scripted reply is charged about what a real one would be, so that budgets and limits can be tested.
_TOKENS_PER_CALL = 10
_CHARACTERS_PER_TOKEN = 4
_DIMENSIONS = 64  # Of a scripted embedding: enough that few words of a test fall together.
_PROMPT_SHOWN = 200  # Characters from the end of a prompt, which is where two calls differ.


class ToolCall:
    """In a script: the model asks for this tool."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name, self.arguments = name, arguments


class ScriptedModel(Model):
    """Gives the replies of a list in turn, or what a function of the Prompt returns. A reply is text,
    a ToolCall, a list of ToolCalls, an exception to raise, or any other value, which is sent as JSON."""

    requests: list[Prompt]
    _next: Callable[[Prompt], Any]

    def __init__(
        self,
        script: Iterable[Any] | Callable[[Prompt], Any],
        *,
        name: str = "scripted",
        rate_limit: RateLimit | None = None,
        price: Price | None = None,
        fallback: Sequence[Model] = (),
    ) -> None:
        if isinstance(script, str):
            script = [script]
        replies = deque(() if callable(script) else script)

        def in_turn(prompt: Prompt) -> Any:
            if not replies:
                raise ModelError(
                    f"the script has no reply for call {len(self.requests)}: {prompt.text[-_PROMPT_SHOWN:]!r}"
                )
            return replies.popleft()

        set_fields(self, requests=[], _next=script if callable(script) else in_turn)
        super().__init__(name, base_url=f"scripted://{name}", rate_limit=rate_limit, price=price, fallback=fallback)

    __eq__ = object.__eq__
    __hash__ = object.__hash__


@complete.register(ScriptedModel)
async def _follow_script(
    model: ScriptedModel, prompt: Prompt, on_text: Callable[[str], None] | None, access: Access | None = None
) -> Reply:
    model.requests.append(prompt)
    said = await asyncio.wrap_future(in_thread(lambda: model._next(prompt)))
    if isinstance(said, Exception):
        raise said
    listed = [said] if isinstance(said, ToolCall) else said
    if isinstance(listed, list) and listed and all(isinstance(each, ToolCall) for each in listed):
        calls = [
            RequestedCall(f"call-{len(prompt.messages)}-{place}", each.name, dump(each.arguments, "a ToolCall"))
            for place, each in enumerate(listed)
        ]
        return Reply("", calls, estimate_tokens(prompt), _TOKENS_PER_CALL * len(calls))
    text = said if isinstance(said, str) else dump(said, "a scripted reply")
    if on_text:
        on_text(text)
    return Reply(answer_in(text), (), estimate_tokens(prompt), len(text) // _CHARACTERS_PER_TOKEN + 1)


@embed.register(ScriptedModel)
async def _embed_words(model: ScriptedModel, texts: Sequence[str], access: Access | None = None) -> Embeddings:
    """In an Embedder's place, it gives vectors of length 1 that are close where texts share words."""
    vectors = []
    for text in texts:
        counts = Counter(zlib.crc32(word.encode()) % _DIMENSIONS for word in re.findall(r"\w+", text.lower()) or [""])
        length = math.hypot(*counts.values())
        vectors.append([counts[place] / length for place in range(_DIMENSIONS)])
    return Embeddings(vectors, sum(map(tokens_of_text, texts)))


class _StandInCatalog(LocalCatalog):
    """Finds a test's stand-ins in place of the models, tools and handlers that they replace."""

    def __init__(
        self, broker: Broker, ensembles: Sequence[Ensemble], models: Models | None, stand_ins: Mapping[str, StandIn]
    ) -> None:
        super().__init__(broker, ensembles)
        self._models = models
        self._stand_ins = stand_ins

    def model(self, ensemble: Ensemble, scope: Mapping[str, Any], wanted: Model | Grade) -> Model | None:
        if self._models is None:
            return super().model(ensemble, scope, wanted)
        return pick(self._models, wanted if isinstance(wanted, Grade) else Grade.MEDIUM)

    def job_kind(self, tool: Tool[..., Any]) -> Kind:
        # A share of an ensemble in this fleet is still asked for, and is replaced where it runs.
        if isinstance(tool, NetworkTask) and tool.name in self._stand_ins and tool.ensemble not in self.ensembles:
            return Kind.TOOL
        return super().job_kind(tool)

    def interface_of(self, tool: Tool[..., Any]) -> Interface:
        # Only its server knows the parameters of an MCP tool, and a test that replaces it must not need the server.
        is_undeclared = isinstance(tool, FunctionTool) and not parameters_of(tool).is_declared
        stand_in = self._stand_ins.get(tool.name) if is_undeclared else None
        return super().interface_of(_replace_tool(tool, stand_in) if stand_in else tool)

    def definition(self, ensemble: Ensemble, job: StoredJob) -> Definition:
        real = super().definition(ensemble, job)
        stand_in = self._stand_ins.get(job.call.name)
        if isinstance(real, Tool):
            stand_in = stand_in or self._stand_ins.get(real.name)
            return _replace_tool(real, stand_in) if stand_in else real
        if isinstance(real, Task) and stand_in is not None:
            return _replace_handler(real, job.call.name, stand_in)
        return real


def _replace_tool(real: Tool[..., Any], stand_in: StandIn) -> Tool[..., Any]:
    """The stand-in does the work. The review, retries, timeout, limits and read-only mark stay the real tool's."""
    tool: Tool[..., Any] = stand_in if isinstance(stand_in, Tool) else FunctionTool(stand_in, name=real.name)
    details = details_of(tool)
    return copy_tool(
        tool,
        dataclasses.replace(details, review=details_of(real).review or details.review),
        read_only=real.read_only or tool.read_only,
        retries=real.retries or tool.retries,
        timeout=real.timeout or tool.timeout,
        limits=real.limits or tool.limits,
    )


def _replace_handler(real: Task[Any], name: str, stand_in: StandIn) -> Task[Any]:
    """A name that a task shares with one of its tools means the tool."""
    if any(isinstance(each, Tool) and each.name == name for each in (real.handler, *real.tools)):
        return real
    twin = copy(real)
    set_fields(twin, handler=stand_in)
    return twin


class _DrainingBroker(Broker):
    """Whoever waits for a job runs the fleet meanwhile."""

    drain: Callable[[], None]

    def wait_for(self, news: News, job_id: str, look: Callable[[], T | None], timeout: float | None) -> T | None:
        def drained() -> T | None:
            self.drain()
            return look()

        return super().wait_for(news, job_id, look if timeout == 0 else drained, timeout)


def _check(ensembles: Sequence[Ensemble], model: Models | None, replace: Mapping[str, Any]) -> None:
    if wrong := [each for each in ensembles if not isinstance(each, Ensemble)]:
        raise DefinitionError(f"fleet was given {wrong[0]!r}. Give ensembles, one by one.")
    if len({each.name for each in ensembles}) < len(ensembles):
        raise DefinitionError("fleet was given two ensembles of one name. Give each its own.")
    each_model(model, "fleet")
    named = {name for each in ensembles for name in (*plan_of(each).by_name, *each.shares)}
    for name, stand_in in replace.items():
        # A misspelt name would let the real thing run.
        if not (name in named or registry.named("tool", name) or registry.named("task", name)):
            raise DefinitionError(f"fleet is to replace {name!r}, which is no tool, task or share. Correct the name.")
        if not (callable(stand_in) or isinstance(stand_in, Tool)):
            raise DefinitionError(f"fleet is to replace {name!r} with {stand_in!r}. Give a function or a tool.")


class Fleet:
    """Nothing runs until `drain()`, or until its client waits for a job."""

    def __init__(
        self, ensembles: Sequence[Ensemble], model: Models | None, replace: Mapping[str, Any], slots: int
    ) -> None:
        _check(ensembles, model, replace)
        if slots < 1:
            raise DefinitionError(f"fleet has slots={slots!r}. Give 1 or more.")
        self._ahead = 0.0
        self._slots = slots
        self._broker = broker = _DrainingBroker(MemoryStore(lambda: time.time() + self._ahead))
        broker.drain = self.drain
        catalog = _StandInCatalog(broker, ensembles, model, replace)
        settings = queue_settings(UP_TO_HIGH, None)
        self._runner = Runner(broker, catalog, list(catalog.ensembles), slots=slots, settings=settings)
        self._runner.paused = True
        self._draining = threading.Lock()
        self._runner.start()
        self.client = Client._over(BrokerLink(broker))

    def drain(self) -> None:
        """Run until all is finished or waiting."""
        with self._draining:
            # Blocking code, and Django's above all, cannot run in a thread that is running an event loop.
            in_this_thread = self._slots == 1 and not runs_a_loop()
            self._runner.paused = in_this_thread
            try:
                worked = True
                while worked:
                    self.advance(0)
                    worked = self._runner.work_here() if in_this_thread else self._runner.settle()
            finally:
                self._runner.paused = True

    def advance(self, duration: Duration) -> None:
        """Move the clock. Timers, timeouts and deadlines that this passes take effect."""
        self._ahead += seconds(duration, "the duration to advance", zero=True)
        self._broker.finish_background_work()


@contextmanager
def fleet(
    *ensembles: Ensemble,
    model: Models | None = None,
    replace: Mapping[str, Tool[..., Any] | Callable[..., Any]] | None = None,
    slots: int = 1,
) -> Iterator[Fleet]:
    """`model` stands in for every model, and `replace` for tools and tasks' handlers, by name.
    With one slot, work runs in the calling thread, in the order of the queue."""
    made = Fleet(ensembles, model, replace or {}, slots)
    try:
        yield made
    finally:
        made._runner.stop(wait=False)
