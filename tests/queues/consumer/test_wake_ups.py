"""A consumer that has just found nothing rests for a moment, but never through a wake-up."""

from celery_ensemble.queues.consumer import prefetcher
from celery_ensemble.queues.consumer.consumer import Consumer
from tests.queues.rig import QUEUE, name_of


def test_a_wake_up_that_comes_while_a_claim_is_on_its_way_back_is_not_lost(rig, monkeypatch):
    monkeypatch.setattr(prefetcher, "_EMPTY_FOR_SECONDS", 3600)
    consumer, claim = Consumer(rig.broker, "worker", lambda: [QUEUE], prefetches=True), rig.broker.claim

    def claim_as_work_arrives(*arguments):
        monkeypatch.setattr(rig.broker, "claim", claim)
        answer = claim(*arguments)
        rig.push("late")
        consumer._prefetcher.expect_news()  # as the thread that waits for work does
        return answer

    monkeypatch.setattr(rig.broker, "claim", claim_as_work_arrives)
    assert [name_of(each) for each in consumer.take(1) + consumer.take(1)] == ["late"]
