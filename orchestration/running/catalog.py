"""What the executor needs of the process that it runs in: definitions by name, and where queues are."""

import json
import time
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any
from weakref import WeakValueDictionary

from ...queues.broker import Broker
from ...queues.errors import DefinitionError
from ...queues.records import Kind, StoredJob
from ..caches import BoundedCache
from ..definitions import registry
from ..definitions.ensemble import Ensemble, is_made_in_doer, plan_of, refs_of, summary_of
from ..definitions.interface import Interface
from ..definitions.model import Grade, Model, Models, pick
from ..definitions.network_task import NetworkTask, target_of
from ..definitions.task import Task
from ..definitions.tool import Tool, details_of, original_of
from ..errors import NotFound
from ..trails.keeping import Keeping

Definition = Ensemble | Task[Any] | Tool[..., Any]

# How long what another ensemble shares is believed: a deploy is seen soon, and an agent does not ask at every turn.
SHARES_FRESH_SECONDS = 5
_ENSEMBLES_KEPT = 1024  # Those whose shares are remembered. One that is forgotten costs one more read.
_DEFINITIONS_KEPT = 1024  # Those that doers submitted last, kept alive in case nothing else refers to them.


class UnknownDefinition(Exception):
    """This worker lacks the code for a job. Another may have it, now or after a deploy."""


def _made_in_doer(ensemble: Ensemble) -> DefinitionError:
    return DefinitionError(
        f"ensemble {ensemble.name!r} was defined or imported inside a doer, so no worker serves it. "
        "Define it at the top level of a module that workers import."
    )


class Catalog:
    """The definitions of one worker of a fleet. All of its threads share it."""

    own_queues = True  # a task that names a queue goes to it
    in_celery_task = False  # each delivery runs as a Celery task
    pool_kills = False  # its pool ends the process of a delivery that overruns its timeout

    def __init__(self, broker: Broker, ensembles: Iterable[Ensemble], keeping: Keeping | None = None) -> None:
        self.broker = broker.retrying()
        self.keeping = keeping or Keeping()
        self.ensembles: MutableMapping[str, Ensemble] = {ensemble.name: ensemble for ensemble in ensembles}
        self._shares = BoundedCache[str, tuple[float, dict[str, Any]]](_ENSEMBLES_KEPT)

    def is_pool_exit(self, error: BaseException) -> bool:
        """Whether the pool is ending this process, which it does by having it call sys.exit()."""
        return self.pool_kills and type(error) is SystemExit

    def published(self) -> dict[str, dict[str, Any]]:
        """What this worker tells the fleet of its ensembles."""
        return {name: summary_of(ensemble) for name, ensemble in self.ensembles.items()}

    def home_of(self, ensemble: str) -> str | None:
        """The queue of an ensemble's requests, or None if they stay on their caller's."""
        return ensemble

    def queue_for(self, task: Task[Any]) -> str | None:
        """The queue that a task must go to, if any."""
        return task.queue if self.own_queues else None

    def job_kind(self, tool: Tool[..., Any]) -> Kind:
        """What a call of a tool becomes: a job of the caller's ensemble, or a request on this fleet or another."""
        if not isinstance(tool, NetworkTask):
            return Kind.TOOL
        return Kind.REMOTE if target_of(tool).client else Kind.SHARE

    def interface_of(self, tool: Tool[..., Any]) -> Interface:
        """What a model is told of a tool."""
        return details_of(tool).interface

    def admit(self, ensemble: Ensemble) -> None:
        """A doer is about to submit this ensemble. In a fleet, it has workers of its own."""
        if is_made_in_doer(ensemble) and ensemble.name not in {*self.ensembles, *self.broker.ensembles()}:
            raise _made_in_doer(ensemble)

    def ensemble_of(self, job: StoredJob) -> Ensemble:
        """The ensemble that a job belongs to."""
        if job.ensemble not in self.ensembles:
            raise UnknownDefinition(f"a worker that has the ensemble {job.ensemble!r}")
        return self.ensembles[job.ensemble]

    def shares(self, ensemble: str) -> dict[str, Any]:
        """What the live workers of an ensemble publish, or else what they last did."""
        checked, shares = self._shares.get(ensemble) or (0, {})
        if not shares or time.monotonic() - checked >= SHARES_FRESH_SECONDS:
            shares = self._live_shares(ensemble) or shares
            self._shares.put(ensemble, (time.monotonic(), shares))
        return shares

    def _live_shares(self, ensemble: str) -> dict[str, Any]:
        return self.broker.shares(ensemble)

    def definition(self, ensemble: Ensemble, job: StoredJob) -> Definition:
        """What a job is to run. Raises UnknownDefinition, or NotFound if no worker shares it."""
        name = job.call.name
        if job.call.kind is Kind.RUN:
            return ensemble
        found: Definition | None
        if job.call.ref:
            found = self.find(ensemble, job.call.ref)
        elif job.call.kind is Kind.SHARE:
            found = ensemble.shares.get(name)
        else:
            found = plan_of(ensemble).by_name.get(name)
        if found is not None:
            return found
        if job.call.kind is Kind.SHARE and name not in (live := self._live_shares(ensemble.name)):
            names = ", ".join(sorted({*live, *ensemble.shares})) or "nothing"
            raise NotFound(f"ensemble {ensemble.name!r} does not share {name!r}. It shares: {names}.")
        raise UnknownDefinition(f"a worker that has {job.call.task!r}")

    def ref(self, ensemble: Ensemble, kind: str, definition: Any) -> str:
        """A name by which any worker finds a definition."""
        if ref := refs_of(ensemble).by_id.get(id(definition)):
            return ref
        named = registry.named(kind, definition.name)
        origin = next((origin for origin, each in named if each is definition), None)
        if origin is None:
            raise DefinitionError(
                f"{kind} {definition.name!r} was defined or imported inside a doer, so other workers cannot "
                "find it. Define it at the top level of a module that workers import."
            )
        return self._registered_ref(kind, definition, origin, [each for its, each in named if its == origin])

    def ref_of_undo(self, ensemble: Ensemble, tool: Tool[..., Any]) -> str:
        """A share of this fleet is described whole, since a doer may name one that is defined nowhere else."""
        if isinstance(tool, NetworkTask) and self.job_kind(tool) is Kind.SHARE:
            target = target_of(tool)
            return "share:" + json.dumps([target.ensemble, target.share, target.deadline, target.priority])
        return self.ref(ensemble, "tool", original_of(tool))

    def _registered_ref(self, kind: str, definition: Any, origin: str, namesakes: list[Any]) -> str:
        if any(each != definition for each in namesakes):
            raise DefinitionError(
                f"several {kind}s are named {definition.name!r}, so other workers cannot tell which to run. "
                "Give each its own name."
            )
        return f"{kind}:{definition.name}@{registry.tag(origin)}"

    def find(self, ensemble: Ensemble, ref: str) -> Any:
        """The definition that a ref names, or None."""
        if found := refs_of(ensemble).definitions.get(ref):
            return found
        kind, _, rest = ref.partition(":")
        if kind == "share":
            other, share, deadline, priority = json.loads(rest)
            with registry.unregistered():
                return NetworkTask(other, share, deadline=deadline, priority=priority)
        name, _, tag = rest.rpartition("@") if "@" in rest else (rest, "", "")
        return self._find_registered(registry.named(kind, name), tag)

    def _find_registered(self, named: list[tuple[str, Any]], tag: str) -> Any:
        # The origin only tells namesakes apart, so that a definition may move between deploys.
        matches = [each for origin, each in named if len(named) == 1 or registry.tag(origin) == tag]
        return matches[0] if matches and all(each == matches[0] for each in matches) else None

    def model_scope(self, ensemble: Ensemble, models: Models | None) -> dict[str, Any]:
        """What a job's scope needs so that it, and all beneath it, use these models."""
        if models is None:
            return {}
        graded = {Grade.MEDIUM: models} if isinstance(models, Model) else models
        return {"models": {grade.name: self.ref(ensemble, "model", model) for grade, model in graded.items()}}

    def model(self, ensemble: Ensemble, scope: Mapping[str, Any], wanted: Model | Grade) -> Model | None:
        """The model that a job is to call. One of a grade comes from its scope, or else from its ensemble."""
        if isinstance(wanted, Model):
            return wanted
        if not scope.get("models"):
            return pick(ensemble.model, wanted)
        found = {Grade[grade]: self.find(ensemble, ref) for grade, ref in scope["models"].items()}
        if None in found.values():
            raise UnknownDefinition(f"a worker that has {', '.join(scope['models'].values())}")
        return pick(found, wanted)


class LocalCatalog(Catalog):
    """For a broker in this process. No other worker can ever take a job, so a ref may name one very object."""

    own_queues = False

    def __init__(
        self, broker: Broker, ensembles: Iterable[Ensemble], queue: str | None = None, keeping: Keeping | None = None
    ) -> None:
        self._served = tuple(ensembles)
        super().__init__(broker, self._served, keeping)
        self._homes = {name: queue or name for name in self.ensembles}
        self.ensembles = WeakValueDictionary(self.ensembles)  # Doers add to it.
        self._kept_alive = BoundedCache[int, object](_DEFINITIONS_KEPT)

    def home_of(self, ensemble: str) -> str | None:
        if ensemble in self.ensembles:
            return self._homes.get(ensemble)
        return ensemble if self.broker.workers([ensemble]) else None

    def admit(self, ensemble: Ensemble) -> None:
        if is_made_in_doer(ensemble):
            raise _made_in_doer(ensemble)
        if self.ensembles.setdefault(ensemble.name, ensemble) is not ensemble:
            raise DefinitionError(f"two ensembles are named {ensemble.name!r}. Give each its own name.")
        self._kept_alive.put(id(ensemble), ensemble)

    def ensemble_of(self, job: StoredJob) -> Ensemble:
        ensemble = self.ensembles.get(job.ensemble)
        if ensemble is None:
            raise NotFound(
                f"no ensemble {job.ensemble!r} is served in this process. "
                "Call its start() first, pass client= to reach a fleet, or use a stub."
            )
        return ensemble

    def shares(self, ensemble: str) -> dict[str, Any]:
        return self._live_shares(ensemble)

    def _live_shares(self, ensemble: str) -> dict[str, Any]:
        known = self.ensembles.get(ensemble)
        return summary_of(known)["shares"] if known else self.broker.shares(ensemble)

    def _registered_ref(self, kind: str, definition: Any, origin: str, namesakes: list[Any]) -> str:
        self._kept_alive.put(id(definition), definition)
        return f"{kind}:{definition.name}@{id(definition)}"

    def _find_registered(self, named: list[tuple[str, Any]], tag: str) -> Any:
        for _, definition in named:
            if str(id(definition)) == tag:
                return definition
        return super()._find_registered(named, tag)
