"""Delivers the jobs of users' canvases, from claim to commit: a canvas's own job, and each of its leaves."""

import json
import time
from collections.abc import Callable
from typing import Any

from celery import Celery

from ...orchestration.execution.delivered import Delivered
from ...orchestration.running.catalog import UnknownDefinition
from ...queues.claims import JobClaim
from ...queues.commits import Commit, Finish, Outcome
from ...queues.outputs import Output
from ...queues.records import Kind
from ..canvas.blueprint import write_value
from ..deliveries import SendCommit
from .attachment import attachment_of
from .canvas_jobs import CanvasDelivery
from .canvas_leaves import LeafDelivery

CANVAS_KINDS = (Kind.CANVAS, Kind.SIGNATURE)


def trace_leaf(app: Celery, claim: JobClaim, fields: dict[str, Any], otherwise: Callable[[], Any]) -> Any:
    """Run a leaf's task in its own tracer, and commit. If this delivery is for something else, call `otherwise`."""
    began, leaf = time.monotonic(), LeafDelivery(app, claim)
    if not leaf.get_ready():
        return otherwise()
    outcome, traced = leaf.run(fields)
    attachment = attachment_of(app)
    attachment.deliverer.commit(_commit(leaf, outcome, began), claim, attachment.send_commit())
    if traced.info is not None:
        traced.retval.ensemble_recorded = True  # The worker's main process is given this.
    return traced


def deliver(
    app: Celery, claim: JobClaim, send: SendCommit | None = None, failure: Exception | None = None
) -> Delivered | None:
    """As Deliverer.deliver, for every delivery that runs none of the app's tasks."""
    began, deliverer = time.monotonic(), attachment_of(app).deliverer
    delivery = (LeafDelivery if claim.job.call.kind is Kind.SIGNATURE else CanvasDelivery)(app, claim)
    error = None
    try:
        if failure:
            raise failure
        outcome = delivery.next_outcome()
    except UnknownDefinition as unknown:
        deliverer.leave_for_another(claim, unknown)
        return None
    except Exception as raised:
        error, outcome = raised, delivery.fail_with(raised)
    commit = _commit(delivery, outcome, began)
    raw = Output.from_json(outcome.output).text if isinstance(outcome, Finish) else ""
    return Delivered(commit, raw, error=error) if deliverer.commit(commit, claim, send) else None


def _commit(delivery: CanvasDelivery, outcome: Outcome, began: float) -> Commit:
    commit = Commit(delivery.claim.lease, outcome, busy=round((time.monotonic() - began) * 1000))
    commit.value_owner = json.loads(delivery.claim.job.call.scope or "{}").get("value_owner")
    if isinstance(delivery, LeafDelivery):
        commit.notes, commit.charged = delivery.notes, delivery.charges.total
        if not isinstance(outcome, Finish) and delivery.changes:
            commit.attempt_state = write_value(delivery.changes, "what its retry was given")
    return commit
