"""What the executor needs of the process that it runs in: definitions by name, and where queues are."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..queues.broker import Broker
from ..queues.errors import DefinitionError
from ..queues.records import StoredJob
from . import registry
from .ensemble import Ensemble
from .errors import NotFound
from .models import Grade, Model, Models
from .network import SHARES_FRESH
from .tasks import Task
from .tools import Tool


class Unknown(Exception):
    """This worker lacks the code for a job. Another may have it, now or after a deploy."""


class Host:
    """A worker of a fleet."""

    routed = True  # tasks' own queues exist
    kills = False  # its pool ends a step that overruns its timeout
    model: Models | None = None  # stands in for every model
    replace: Mapping[str, Tool[..., Any] | Callable[..., Any]] = {}

    def __init__(self, broker: Broker, ensembles: Iterable[Ensemble]) -> None:
        self.broker = broker.patient()
        self.ensembles = {ensemble.name: ensemble for ensemble in ensembles}
        self._shares: dict[str, tuple[float, dict[str, Any]]] = {}

    def published(self) -> dict[str, Any]:
        return {"ensembles": {name: ensemble._published() for name, ensemble in self.ensembles.items()}}

    def home_of(self, ensemble: str) -> str | None:
        return ensemble

    def queue_for(self, queue: str | None) -> str | None:
        return queue if self.routed else None

    def meet(self, ensemble: Ensemble) -> None:
        """A doer is about to submit this ensemble."""

    def ensemble_of(self, job: StoredJob) -> Ensemble:
        if job["ensemble"] not in self.ensembles:
            raise Unknown(f"a worker that has the ensemble {job['ensemble']!r}")
        return self.ensembles[job["ensemble"]]

    def shares(self, ensemble: str, fresh: float = SHARES_FRESH) -> dict[str, Any]:
        """What the live workers of an ensemble publish, or else what they last did."""
        checked, shares = self._shares.get(ensemble, (float("-inf"), {}))
        if time.monotonic() - checked >= fresh or not shares:
            shares = self.broker.shares(ensemble) or (shares if fresh else {})
            self._shares[ensemble] = (time.monotonic(), shares)
        return shares

    def definition(self, ensemble: Ensemble, job: StoredJob) -> Ensemble | Task[Any] | Tool[..., Any]:
        name = job["name"]
        if job["kind"] == "run":
            return ensemble
        if "ref" in job:
            found = self.find(ensemble, job["ref"])
        else:
            found = (ensemble.shares if job["kind"] == "share" else ensemble._plan.by_name).get(name)
        if found is not None:
            return found  # type: ignore[no-any-return]
        if job["kind"] == "share" and name not in (live := self.shares(ensemble.name, fresh=0)):
            names = ", ".join(sorted({*live, *ensemble.shares})) or "nothing"
            raise NotFound(f"ensemble {ensemble.name!r} does not share {name!r}. It shares: {names}.")
        raise Unknown(f"a worker that has {job['task']!r}")

    def ref(self, ensemble: Ensemble, kind: str, definition: Any) -> str:
        """A name by which any worker finds a definition."""
        if id(definition) in ensemble._refs:
            return ensemble._refs[id(definition)]
        named = registry.named(kind, definition.name)
        origin = next((origin for origin, each in named if each is definition), None)
        if origin is None:
            raise DefinitionError(
                f"{kind} {definition.name!r} was defined or imported inside a doer, so other workers cannot "
                "find it. Define it at the top level of a module that workers import."
            )
        return self._ref(kind, definition, origin, [each for its, each in named if its == origin])

    def _ref(self, kind: str, definition: Any, origin: str, namesakes: list[Any]) -> str:
        if any(each != definition for each in namesakes):
            raise DefinitionError(
                f"several {kind}s are named {definition.name!r}, so other workers cannot tell which to run. "
                "Give each its own name."
            )
        return f"{kind}:{definition.name}@{registry.tag(origin)}"

    def find(self, ensemble: Ensemble, ref: str) -> Any:
        if ref in ensemble._definitions:
            return ensemble._definitions[ref]
        kind, _, rest = ref.partition(":")
        name, _, tag = rest.rpartition("@") if "@" in rest else (rest, "", "")
        named = registry.named(kind, name)
        # The origin only tells namesakes apart, so that a definition may move between deploys.
        matches = [each for origin, each in named if len(named) == 1 or registry.tag(origin) == tag]
        return matches[0] if matches and all(each == matches[0] for each in matches) else None

    def model_scope(self, ensemble: Ensemble, models: Models | None) -> dict[str, Any]:
        if models is None:
            return {}
        graded = {Grade.MEDIUM: models} if isinstance(models, Model) else models
        return {"models": {grade.name: self.ref(ensemble, "model", model) for grade, model in graded.items()}}

    def models(self, ensemble: Ensemble, scope: Mapping[str, Any]) -> Models | None:
        if not scope.get("models"):
            return ensemble.model
        found = {Grade[grade]: self.find(ensemble, ref) for grade, ref in scope["models"].items()}
        if None in found.values():
            raise Unknown(f"a worker that has {', '.join(scope['models'].values())}")
        return found


class LocalHost(Host):
    """A host whose broker is in this process, so that no other worker can ever take a job."""

    routed = False

    def __init__(self, broker: Broker, ensembles: Iterable[Ensemble], queue: str | None = None) -> None:
        super().__init__(broker, ensembles)
        self._homes = {name: queue or name for name in self.ensembles}
        self._met: dict[str, Any] = {}

    def home_of(self, ensemble: str) -> str | None:
        if ensemble in self.ensembles:
            return self._homes.get(ensemble)
        return ensemble if self.broker.workers([ensemble]) else None

    def meet(self, ensemble: Ensemble) -> None:
        if self.ensembles.setdefault(ensemble.name, ensemble) is not ensemble:
            raise DefinitionError(f"two ensembles are named {ensemble.name!r}. Give each its own name.")

    def ensemble_of(self, job: StoredJob) -> Ensemble:
        if job["ensemble"] not in self.ensembles:
            raise NotFound(
                f"no ensemble {job['ensemble']!r} is served in this process. "
                "Call its start() first, pass client= to reach a fleet, or use a stub."
            )
        return self.ensembles[job["ensemble"]]

    def shares(self, ensemble: str, fresh: float = 0) -> dict[str, Any]:
        known = self.ensembles.get(ensemble)
        return known._published()["shares"] if known else self.broker.shares(ensemble)

    def _ref(self, kind: str, definition: Any, origin: str, namesakes: list[Any]) -> str:
        ref = f"{kind}:{definition.name}@{id(definition)}"
        self._met[ref] = definition
        return ref

    def find(self, ensemble: Ensemble, ref: str) -> Any:
        return self._met.get(ref) or super().find(ensemble, ref)
