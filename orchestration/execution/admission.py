"""Gets a job the permit that the `limits=` of its definition ask for.

The sooner the broker knows a job's need, the better jobs keep their order. So a parent states the needs of its
children, and a worker states that of a request or a run's task as it claims it. The broker then gives the job to no
worker without its permit. Any other job asks when it comes to its work: a review may change its arguments, or its
keys cannot be filled, which is where that error is raised.
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from ...queues.claims import JobClaim
from ...queues.commits import AwaitPermit
from ...queues.key_templates import Arguments
from ...queues.operations.permit_operations import LeaseLost, MustWait
from ...queues.records import Call, Kind, Need, Span
from .. import templates
from ..attempt import Abandoned
from ..definitions.ensemble import Ensemble, has_limits, plan_of
from ..definitions.task import Task
from ..definitions.tool import Doer, FunctionTool, Tool, details_of, function_of, parameters_of
from ..definitions.work_limits import need_of
from ..launches import is_canvas
from ..running.catalog import Catalog, Definition
from ..running.job import RunningJob
from ..running.parking import Park


def arguments_in(validated: BaseModel) -> Mapping[str, Any]:
    """A tool's arguments, with their defaults, as a key takes them."""
    return validated.model_dump(mode="json", by_alias=True)


def _span_of(definition: Definition) -> Span:
    if isinstance(definition, Ensemble | Doer):
        return "job"
    parks = isinstance(definition, Task) and (
        definition.handler is None or isinstance(definition.handler, Tool) or is_canvas(definition.handler)
    )
    return "attempt" if parks else "delivery"


def _fleet_name(ensemble: Ensemble, definition: Definition, call: Call) -> str:
    """A tool is the same one in every ensemble that uses it. A task is known by its ensemble."""
    if isinstance(definition, FunctionTool):
        function = function_of(definition)
        return f"{getattr(function, 'func', function).__module__}.{definition.name}"
    if isinstance(definition, Task):
        return f"{ensemble.name}.{plan_of(ensemble).names.get(definition, call.name)}"
    return f"{ensemble.name}.run"


def _need(ensemble: Ensemble, definition: Definition, call: Call, tenant: str | None, arguments: Arguments) -> Need:
    return need_of(definition.limits, _fleet_name(ensemble, definition, call), arguments, tenant, _span_of(definition))


def _asks_at_its_work(definition: Definition) -> bool:
    if isinstance(definition, Task):
        return bool(definition.review or definition.review_before)
    if isinstance(definition, FunctionTool) and not parameters_of(definition).is_declared:
        return True  # To read its arguments takes a call to its server, which must hold up no other job.
    return isinstance(definition, Tool) and bool(details_of(definition).review)


def _arguments(definition: Definition, read_input: Callable[[], Any], keywords: bool) -> Arguments:
    if isinstance(definition, FunctionTool):
        return lambda: arguments_in(parameters_of(definition).validate(read_input(), keywords))
    return lambda: templates.as_inputs(read_input())


def state_need_of_child(running: RunningJob, definition: Definition, call: Call, text: str) -> None:
    """Give its need to the call of a child that is about to be launched. `text` is its input."""
    if not definition.limits or running.journal.replaying or _asks_at_its_work(definition):
        return
    with suppress(Exception):  # The child meets the same error, and fails with it.
        arguments = _arguments(definition, lambda: json.loads(text), bool(call.keywords))
        call.need = _need(running.ensemble, definition, call, running.call.tenant, arguments)


def need_of_claim(catalog: Catalog, claim: JobClaim) -> Need | None:
    """The need of a request or a run's task that has just been claimed, unless it has none or the broker knows it."""
    call = claim.job.call
    ensemble = catalog.ensembles.get(claim.job.ensemble)
    if not (ensemble and has_limits(ensemble)) or call.kind not in (Kind.RUN, Kind.SHARE, Kind.TASK):
        return None
    if call.need or claim.job.hold or (claim.job.lease and claim.job.lease.has_permit):
        return None
    with suppress(Exception):  # Its delivery meets the same error, and fails with it.
        definition = catalog.definition(ensemble, claim.job)
        moves_on = isinstance(definition, Task) and catalog.queue_for(definition) not in (None, call.queue)
        if definition.limits and not (moves_on or _asks_at_its_work(definition)):
            running = RunningJob(catalog, ensemble, claim)
            arguments = _arguments(definition, running.input, bool(call.keywords) or running.has_restarted)
            return _need(ensemble, definition, call, call.tenant, arguments)
    return None


async def take_permit(running: RunningJob, definition: Definition, arguments: Arguments) -> None:
    """Go on once the job has its permit. Raises InvalidInput if a key cannot be filled."""
    job = running.job
    if not definition.limits or job.call.need or job.hold or running.journal.is_being_checked:
        return
    need = _need(running.ensemble, definition, job.call, job.call.tenant, arguments)
    match running.broker.acquire_permit(running.lease, need):
        case MustWait(limit_key):
            await Park(AwaitPermit(need, f"the limit {limit_key}"))
        case LeaseLost():
            raise Abandoned
