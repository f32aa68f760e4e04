"""A job while it runs."""

import json
from typing import Any

from ...queues.claims import JobClaim
from ...queues.ids import parent_id, path_of
from ...queues.records import Kind, Usage
from ..charges import Charges
from ..definitions.ensemble import Ensemble
from ..trails.job_logs import JobLog
from .catalog import Catalog
from .journal import Journal

PARKED_BEFORE_NOTE = "before_note"  # In the attempt state. See the journal's field of that name.


class RunningJob:
    """All that a job's coroutine works with. Only the thread that drives the coroutine uses it, except for `charge`.

    It lasts for one delivery, unless its coroutine is kept suspended for the next.
    """

    def __init__(self, catalog: Catalog, ensemble: Ensemble, claim: JobClaim) -> None:
        self.catalog = catalog
        self.ensemble = ensemble
        self.broker = catalog.broker
        self.journal = Journal(self.broker, claim)
        self.log = JobLog(self.broker, claim.job.id, catalog.keeping.logs)
        self.scope: dict[str, Any] = _decoded(claim.job.call.scope)  # what its children inherit
        life = claim.job.life
        self.has_restarted = life is not None and life.restarts > 0
        if life and self.has_restarted:
            self.scope["value_owner"] = f"{path_of(claim.job.id)}@{life.number}"
        self._read(claim)

    def resume(self, claim: JobClaim) -> None:
        """Begin another delivery, with a coroutine that was kept."""
        self.journal.begin_delivery(claim)
        self._read(claim)

    def _read(self, claim: JobClaim) -> None:
        self.claim = claim
        self.job = claim.job
        self.call = claim.job.call
        self.lease = claim.lease
        # What one delivery leaves for the next, outside the journal.
        self.attempt_state: dict[str, Any] = _decoded(self.job.journal.attempt_state)
        self.journal.parked_before_note = self.attempt_state.pop(PARKED_BEFORE_NOTE, False)
        self.usage: Usage | None = None  # what this delivery spent on models
        self.model_name: str | None = None  # and on which
        self.charges = Charges()

    def charge(self, input_tokens: int, output_tokens: int, cost: float) -> None:
        """What `job_info().charge` calls. A replay passes only what was charged before."""
        if not self.journal.replaying:
            self.charges.add(input_tokens, output_tokens, cost)

    def input(self) -> Any:
        """The job's input. A run's tasks share that of the run."""
        if self.claim.input is not None:
            return json.loads(self.claim.input)
        return json.loads(self.broker.input_of(parent_id(self.job.id) if self.call.kind is Kind.TASK else self.job.id))


def _decoded(text: str | None) -> dict[str, Any]:
    return json.loads(text) if text else {}
