"""A run that the broker launches keeps its place in the order."""

import pytest

from celery_ensemble import Ensemble, Priority, Task
from celery_ensemble.orchestration.running.catalog import Catalog
from celery_ensemble.workers.deliveries import Deliverer
from tests.queues.rig import QUEUE, name_of


@pytest.mark.parametrize("timers", range(17, 22))
def test_a_claim_that_is_busy_with_timers_gives_no_worse_work_the_slot_of_a_run(rig, timers):
    deliverer = Deliverer(
        Catalog(rig.broker, [Ensemble(QUEUE, [Task(name, name=name, handler=lambda ctx: "done") for name in "abc"])])
    )
    rig.submit("first")
    while claims := rig.claims(broker_may_launch=True):
        deliverer.deliver(claims[0])
    rig.submit(*[f"later{number}" for number in range(timers)], queue="other", start_at=1)
    rig.advance(2)
    rig.push("low", Priority.LOW)
    rig.submit("urgent", priority=Priority.CRITICAL)

    assert name_of(rig.claim(broker_may_launch=True)).startswith("urgent")
