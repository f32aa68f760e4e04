"""An ensemble: tasks that run together, what it shares, and the queue of its name."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from ...queues.budgets import Budget
from ...queues.errors import DefinitionError
from ...queues.labels import Tags
from ...queues.logs import log
from ...queues.requests import check_name
from ...queues.starts import Unique
from .. import templates
from ..calling import in_thread
from ..errors import MCPUnavailable, NotFound
from ..events import Event
from ..results import EnsembleOutput
from ..trails.keeping import Keeping
from . import registry, runtime_seam
from .checks import check_list, set_fields
from .interface import TEXT_SCHEMA, default_description
from .model import Model, Models, RateLimit, chain_of, each_model
from .network_task import NetworkTask
from .plan import Plan
from .review import Decision, PendingReview
from .task import Phase, Task, Workflow
from .tool import Tool, details_of, original_of
from .work_limits import check_limits

if TYPE_CHECKING:
    from ...queues.adapters.transport import Transport


class Refs:
    """The names by which workers find the tools and models that an ensemble's definition mentions."""

    def __init__(self, reachable: Iterable[tuple[str, Any]]) -> None:
        self.by_id: dict[int, str] = {}
        self.definitions: dict[str, Any] = {}
        for kind, definition in reachable:
            if id(definition) in self.by_id:
                continue
            ref, count = f"{kind}:{definition.name}", 1
            while ref in self.definitions:
                count += 1
                ref = f"{kind}:{definition.name}#{count}"
            self.by_id[id(definition)] = ref
            self.definitions[ref] = definition


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """Tasks that run together, and tasks and tools that others may ask for. Its name is that of its queue."""

    name: str
    tasks: Sequence[Task[Any]] = ()
    _: KW_ONLY
    phases: Sequence[Phase] = ()
    workflow: Workflow | None = None
    on_error: Literal["fail_fast", "continue"] = "fail_fast"
    shares: Mapping[str, Task[Any] | Tool[..., Any]] = None  # type: ignore[assignment]
    model: Models | None = None
    budget: Budget | None = None
    listeners: Sequence[Callable[[Event], object]] = ()
    reviewer: Callable[[PendingReview], Decision] | None = None
    limits: Sequence[RateLimit] = ()
    _has_limits: bool = field(init=False)
    _plan: Plan = field(init=False)
    _refs: Refs = field(init=False)
    _services: list[runtime_seam.Service] = field(init=False, default_factory=list)
    _is_made_in_doer: bool = field(init=False, default_factory=registry.in_doer.get)

    def __post_init__(self) -> None:
        owner = f"ensemble {check_name(self.name, 'the name of an ensemble')!r}"
        set_fields(
            self,
            tasks=check_list(self.tasks, Task, owner, "tasks", "tasks"),
            phases=check_list(self.phases, Phase, owner, "phases", "phases"),
            limits=check_limits(self.limits, owner),
            listeners=check_list(self.listeners, Callable, owner, "listeners", "functions"),
        )
        if not isinstance(self.shares or {}, Mapping):
            raise DefinitionError(f"{owner} has shares={self.shares!r}. Give a mapping of names to tasks or tools.")
        set_fields(self, shares=MappingProxyType(dict(self.shares or {})))
        self._check(owner)
        set_fields(self, _plan=Plan(self.name, self.tasks, self.phases, self.workflow))
        self._check_models(owner)
        set_fields(self, _refs=Refs(_reachable(self)))
        limited = [self.limits, *(task.limits for task in _all_tasks(self)), *(e.limits for e in self.shares.values())]
        set_fields(self, _has_limits=any(limited))

    def _check(self, owner: str) -> None:
        if not (self.tasks or self.phases or self.shares):
            raise DefinitionError(f"{owner} has nothing to do. Give it tasks, phases or shares.")
        if self.tasks and self.phases:
            raise DefinitionError(f"{owner} has both tasks and phases. Put the tasks in a phase.")
        if self.on_error not in ("fail_fast", "continue"):
            raise DefinitionError(f"{owner} has on_error={self.on_error!r}. Give 'fail_fast' or 'continue'.")
        if self.workflow is not None and self.workflow not in Workflow.__members__:
            raise DefinitionError(f"{owner} has workflow={self.workflow!r}. Give a Workflow.")
        if self.reviewer is not None and not callable(self.reviewer):
            raise DefinitionError(f"{owner} has reviewer={self.reviewer!r}. Give a function.")
        for name, share in self.shares.items():
            if check_name(name, f"the name of a share of {owner}") == "run":
                raise DefinitionError(f"{owner} has a share named 'run', as the run itself is. Rename it.")
            if not isinstance(share, Task | Tool):
                raise DefinitionError(f"{owner} shares {share!r} as {name!r}. Give a Task, or a tool made by @tool.")
            if isinstance(share, Task) and share.context:
                raise DefinitionError(f"{owner} shares {name!r}, which has a context. A share runs alone: remove it.")
        if self.workflow == Workflow.HIERARCHICAL:
            if handled := [task.name for task in self.tasks if task.handler is not None]:
                raise DefinitionError(
                    f"task {handled[0]!r} has a handler, and {owner} is HIERARCHICAL. A manager directs "
                    "only models' tasks: make the handler a tool, or use SEQUENTIAL or PARALLEL."
                )
            if self.phases or self.model is None:
                raise DefinitionError(f"{owner} is HIERARCHICAL. Give it a model for its manager, and no phases.")

    def _check_models(self, owner: str) -> None:
        models = each_model(self.model, owner)
        for task in _all_tasks(self):
            if isinstance(task.model, Model):
                models.append(task.model)
            elif task.handler is None and self.model is None:
                raise DefinitionError(
                    f"task {task.name!r} has neither handler nor model. Give it one, or give {owner} a model."
                )
        if not isinstance(self.budget, Budget | None):
            raise DefinitionError(f"{owner} has budget={self.budget!r}. Give Budget(tokens=...) or Budget(cost=...).")
        if self.budget and self.budget.per:
            raise DefinitionError(
                f"{owner} has a budget per {self.budget.per}, which only a tenant can have. Remove per."
            )
        free = [each.name for model in models for each in chain_of(model) if each.price is None]
        if self.budget and self.budget.cost and free:
            raise DefinitionError(
                f"{owner} has a budget in money, but model {free[0]!r} has no price. Give it price=Price(...)."
            )

    def run(self, inputs: Any = None, *, tenant: str | None = None, tags: Tags = None) -> EnsembleOutput:
        """Run it in this process, with no server. A failure raises TaskExecutionError."""
        return runtime_seam.supplied.run(self, inputs, tenant, tags, lambda: False)

    async def arun(self, inputs: Any = None, *, tenant: str | None = None, tags: Tags = None) -> EnsembleOutput:
        """`run` for asyncio. Cancelling the call cancels the run."""
        stop = threading.Event()
        try:
            return await asyncio.wrap_future(
                in_thread(lambda: runtime_seam.supplied.run(self, inputs, tenant, tags, stop.is_set))
            )
        except asyncio.CancelledError:
            stop.set()
            raise

    def signature(
        self, inputs: Any = None, *, tenant: str | None = None, tags: Tags = None, unique: Unique | None = None
    ) -> Any:
        """A Celery signature of `<name>.run`, for a canvas or for beat."""
        return runtime_seam.supplied.signature(self, inputs, tenant, tags, unique)

    def start(
        self,
        port: int | None = None,
        *,
        host: str = "127.0.0.1",
        broker_url: str | None = None,
        transport: "Transport | None" = None,
        keep_logs: bool = True,
        keep_prompts: bool = True,
    ) -> runtime_seam.Service:
        """Serve it from background threads until `stop()`, or to the end of a `with` block."""
        keeping = Keeping(keep_logs, keep_prompts)
        self._services.append(runtime_seam.supplied.start(self, port, host, broker_url, transport, keeping))
        return self._services[-1]

    def stop(self) -> None:
        """Stop serving, once the work that is running has finished."""
        while self._services:
            self._services.pop().stop()

    def __repr__(self) -> str:
        return f"<Ensemble {self.name}>"


def is_made_in_doer(ensemble: Ensemble) -> bool:
    """Whether a doer's body made it, as each replay would again."""
    return ensemble._is_made_in_doer


def has_limits(ensemble: Ensemble) -> bool:
    """Whether an ensemble, or any of its tasks or shares, has `limits`."""
    return ensemble._has_limits


def plan_of(ensemble: Ensemble) -> Plan:
    """The graph of an ensemble's tasks."""
    return ensemble._plan


def refs_of(ensemble: Ensemble) -> Refs:
    """The names of the tools and models that an ensemble's definition mentions."""
    return ensemble._refs


def queues_of(ensemble: Ensemble) -> list[str]:
    """An ensemble's own queue, and then those that its tasks ask for."""
    return list(dict.fromkeys([ensemble.name, *(task.queue for task in _all_tasks(ensemble) if task.queue)]))


def summary_of(ensemble: Ensemble) -> dict[str, Any]:
    """What an ensemble's workers tell callers that have none of its code."""
    plan = plan_of(ensemble)
    shares = {name: _summary_of_share(share) for name, share in ensemble.shares.items()}
    return {"shares": shares, "tasks": len(plan.tasks), "code": plan.fingerprint()}


def _summary_of_share(share: Task[Any] | Tool[..., Any]) -> dict[str, Any]:
    if isinstance(share, Tool):
        description = share.description
        if isinstance(share, NetworkTask):
            description = description or default_description(share.ensemble, share.name)
        interface = details_of(share).interface
        try:
            return {"kind": "tool", "description": description or interface.description, "schema": interface.schema}
        except (MCPUnavailable, NotFound) as error:  # One MCP server must not keep a worker from starting.
            log.warning("The share %r is published without its schema: %s", share.name, error)
            return {"kind": "tool", "description": description, "schema": {"type": "object"}}
    names = list(dict.fromkeys(templates.fields(share.description))) or ["input"]
    schema = {**TEXT_SCHEMA, "properties": {each: {"type": "string"} for each in names}, "required": names}
    return {"kind": "task", "description": share.description, "schema": schema}


def _all_tasks(ensemble: Ensemble) -> list[Task[Any]]:
    return [*plan_of(ensemble).tasks, *(share for share in ensemble.shares.values() if isinstance(share, Task))]


def _reachable(ensemble: Ensemble) -> Iterator[tuple[str, Any]]:
    """The tools and models that its definition names. What a doer submits is known only as it runs."""
    waiting: deque[Any] = deque(each for task in _all_tasks(ensemble) for each in (task.handler, *task.tools))
    waiting.extend(ensemble.shares.values())
    while waiting:
        each = waiting.popleft()
        if isinstance(each, Tool):
            details = details_of(each)
            yield "tool", original_of(each)
            yield from (("model", model) for model in each_model(details.models, each.name))
            waiting.extend(details.parts)


def run(*tasks: Task[Any], inputs: Any = None, model: Models | None = None) -> EnsembleOutput:
    """Run some tasks in this process."""
    if any(isinstance(each, list | tuple) for each in tasks):
        raise DefinitionError("run was given a list. Give the tasks one by one, as run(*tasks).")
    return Ensemble("ensemble", tasks, model=model).run(inputs)
