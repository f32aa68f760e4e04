"""What may be stored, and what is refused before it reaches the broker."""

from datetime import date
from functools import reduce

import pytest
from pydantic import BaseModel

from celery_ensemble import (
    AgingPolicy,
    DefinitionError,
    DeliverySpec,
    InvalidRequest,
    Priority,
    RequestQueue,
    ResultStore,
    WorkRequest,
    WorkResponse,
)
from celery_ensemble.queues import payloads


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def round_trip(value):
    queue = RequestQueue.in_memory()
    queue.enqueue("kitchen", WorkRequest(input=value, request_id="order-1"))
    return queue.dequeue("kitchen", 0).input


class Order(BaseModel):
    room: int
    day: date


def test_models_and_dates_travel_as_json():
    assert round_trip([Order(room=403, day=date(2030, 1, 2))]) == [{"room": 403, "day": "2030-01-02"}]


def test_values_at_the_limits_pass():
    text = "x" * (payloads.MAX_BYTES - 2)

    assert round_trip(text) == text
    assert round_trip(nested(100)) == nested(100)
    assert round_trip([[]] * 500) == [[]] * 500


REFUSED = {
    "bytes": (lambda: b"x", "not JSON: it holds a bytes"),
    "an object": (object, "not JSON"),
    "a generator": (lambda: (each for each in "ab"), "not JSON"),
    "nan": (lambda: float("nan"), "not JSON"),
    "half a character": (lambda: "\ud800", "not JSON"),
    "deep": (lambda: nested(101), "nested more than 100 deep"),
    "very deep": (lambda: nested(20_000), "nested more than 100 deep"),
    "large": (lambda: "é" * (payloads.MAX_BYTES // 2), "over the limit of 16,777,216.*ENSEMBLE_MAX_PAYLOAD"),
}


@pytest.mark.parametrize(("make", "fault"), REFUSED.values(), ids=REFUSED)
def test_an_input_that_cannot_be_stored_is_refused_by_name(make, fault):
    with pytest.raises(InvalidRequest, match=f"the input of request 'order-1' is .*{fault}"):
        round_trip(make())


@pytest.mark.parametrize("request_id", ["", "a~1", 'a"b', "a\\b", "a\nb", "x" * 201, 7, None])
def test_a_bad_id_is_refused(request_id):
    with pytest.raises(InvalidRequest, match="the request id is"):
        WorkRequest(request_id=request_id)


@pytest.mark.parametrize(
    ("make", "error", "fault"),
    [
        (lambda: WorkRequest(priority=5), DefinitionError, "the priority is 5"),
        (lambda: WorkRequest(deadline=0), DefinitionError, "deadline is 0"),
        (lambda: WorkRequest(deadline=float("nan")), DefinitionError, "deadline is nan"),
        (lambda: WorkRequest(deadline="soon"), DefinitionError, "timedelta or a number"),
        (lambda: WorkRequest("two words"), DefinitionError, "input, is 'two words'"),
        (lambda: WorkRequest(delivery="STORE"), InvalidRequest, "Give a DeliverySpec"),
        (lambda: WorkRequest(trace_context="00-1"), InvalidRequest, "Give a Mapping"),
        (lambda: DeliverySpec("POST"), InvalidRequest, "delivery method is 'POST'"),
        (lambda: DeliverySpec("WEBHOOK"), InvalidRequest, "has no URL"),
        (lambda: DeliverySpec("WEBHOOK", "https://ana:pass@hotel.example/"), InvalidRequest, "has credentials"),
        (lambda: WorkResponse("a", "RUNNING"), InvalidRequest, "status is 'RUNNING'"),
        (lambda: WorkResponse("a", "FAILED", error=ValueError()), InvalidRequest, "error is a ValueError"),
        (lambda: AgingPolicy.every(0), DefinitionError, "aging interval is 0"),
        (lambda: RequestQueue.priority(aging=60), DefinitionError, "aging is 60"),
        (lambda: RequestQueue.priority(capacity=0), DefinitionError, "capacity is 0"),
        (lambda: RequestQueue.in_memory().enqueue("a b", WorkRequest()), DefinitionError, "queue is 'a b'"),
        (lambda: RequestQueue.in_memory().enqueue("kitchen", "Steak"), InvalidRequest, "Give a WorkRequest"),
        (lambda: ResultStore.in_memory().store("a", "Done"), InvalidRequest, "Give a WorkResponse"),
    ],
)
def test_a_mistake_is_named(make, error, fault):
    with pytest.raises(error, match=fault):
        make()


def test_a_priority_may_be_given_by_name():
    assert WorkRequest(priority="high").priority is Priority.HIGH
