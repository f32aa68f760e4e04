"""A user's canvas as its job stores it: the launcher's leaves and joins, as JSON. Leaves are numbered from 1."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NotRequired, TypedDict, cast

from kombu.utils import json as kombu_json
from pydantic import BaseModel

from ...queues.commits import AwaitChildren, Join, NewJob
from ...queues.errors import InvalidRequest
from ...queues.payloads import check_text
from ...queues.ranges import Ranges, to_ranges
from ...queues.records import Call, Kind, Place
from .launcher import Shape

CANVAS_TASK = "celery_ensemble.canvas"  # the Celery task of a canvas's own job
CANVAS_ENSEMBLE = "celery.canvas"  # what such a job has for the name of its ensemble

# A value that is made of leaves' results: one leaf's number, or a list. In a list, "3-7" stands for five numbers.
Source = int | str | list["Source"]


class Message(TypedDict):
    """What a leaf needs to run its task. It is the leaf's input. The optional fields are Celery's options."""

    args: list[Any]
    kwargs: dict[str, Any]
    source: NotRequired[Source | None]  # its first argument, which goes before `args`
    # Only a leaf whose countdown or expiry counts from its release has these.
    follows: NotRequired[Ranges]
    launched_at: NotRequired[int]
    task_id: NotRequired[str]
    queue: NotRequired[str]  # only once its own retry has named one
    countdown: NotRequired[float | None]
    eta: NotRequired[str | None]
    expires: NotRequired[float | str | None]
    retries: NotRequired[int]
    headers: NotRequired[dict[str, Any]]
    stamps: NotRequired[dict[str, Any]]
    link_error: NotRequired[list[Any]]
    shadow: NotRequired[str]
    ignore_result: NotRequired[bool]
    group_index: NotRequired[int]
    replaced_task_nesting: NotRequired[int]


class PlannedLeaf(TypedDict):
    """One signature. `joins`, `after` and `step` are as in Place."""

    task: str
    queue: str
    priority: int | None
    tenant: NotRequired[str]  # if its headers, or those of a task before it, name one
    time_limits: list[float] | None
    is_callback: bool
    joins: Ranges
    after: list[int]
    step: int
    message: Message


class PlannedJoin(TypedDict):
    """One join. If it is a chord whose body has errbacks, `chord_leaves` are all the leaves in its header."""

    size: int
    body: Ranges
    chord_leaves: NotRequired[Ranges]


class Blueprint(TypedDict):
    """A whole canvas. Its last join wakes its job."""

    fingerprint: str
    leaves: list[PlannedLeaf]
    joins: list[PlannedJoin]
    result: Source


class _Encoder(kombu_json.JSONEncoder):
    def default(self, value: Any) -> Any:
        return value.model_dump(mode="json") if isinstance(value, BaseModel) else super().default(value)


def write_value(value: Any, what: str) -> str:
    """A value as Celery's own JSON, which keeps the type of a date, a UUID or a Decimal. `what` names it in errors."""
    try:
        text: str = kombu_json.dumps(value, cls=_Encoder, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what} is not JSON: {error}. Use JSON values, or pass a reference.") from None
    check_text(text, what)
    return text


def read_value(text: str) -> Any:
    """What `write_value` was given."""
    return kombu_json.loads(text)


def source_of(shape: Shape) -> Source:
    """A shape of the launcher's, in the few characters that are stored."""
    if isinstance(shape, int):
        return shape + 1
    items: list[Source] = []
    for are_leaves, parts in groupby(shape, lambda part: isinstance(part, int)):
        sources = [source_of(part) for part in parts]
        if are_leaves:
            runs = to_ranges(cast(list[int], sources))
            sources = [a if a == z else f"{a}-{z}" for a, z in zip(runs[::2], runs[1::2], strict=True)]
        items += sources
    return items


def _items(source: list[Source]) -> Iterator[Source]:
    for item in source:
        if isinstance(item, str):
            first, last = map(int, item.split("-"))
            yield from range(first, last + 1)
        else:
            yield item


def numbers_in(source: Source) -> list[int]:
    """The leaves whose results a value is made of."""
    if isinstance(source, list):
        return [number for item in _items(source) for number in numbers_in(item)]
    return [int(source)]


def assemble(source: Source, result_of: Callable[[int], str]) -> str:
    """The JSON of a value, given the JSON of each leaf's result."""
    if isinstance(source, list):
        return "[" + ", ".join(assemble(item, result_of) for item in _items(source)) + "]"
    return result_of(int(source))


def launch_of(blueprint: Blueprint, scope: str | None, now: Callable[[], int]) -> AwaitChildren:
    """The outcome of the delivery that launches a canvas. `now` gives the broker's time."""
    leaves = blueprint["leaves"]
    launched_at = now() if any("follows" in leaf["message"] for leaf in leaves) else 0
    children = [_job(blueprint, number, launched_at) for number in range(1, len(leaves) + 1)]
    joins = [Join(number, join["size"], join["body"] or None) for number, join in enumerate(blueprint["joins"], 1)]
    reason = leaves[0]["task"] + (f" and {len(leaves) - 1:,} more" if len(leaves) > 1 else "")
    results = to_ranges(numbers_in(blueprint["result"]))
    return AwaitChildren(children, joins, [1, len(leaves)], reason, scope, children_to_prefetch=results or None)


def _job(blueprint: Blueprint, number: int, launched_at: int) -> NewJob:
    leaf = blueprint["leaves"][number - 1]
    message, name = leaf["message"], leaf["task"]
    if "follows" in message:
        message["launched_at"] = launched_at
    call = Call(
        Kind.SIGNATURE,
        message.get("shadow", name),
        f"{blueprint['fingerprint']} {number}",
        task=name,
        queue=leaf["queue"],
        priority=leaf["priority"],
        time_limits=leaf["time_limits"],
        tenant=leaf.get("tenant"),
    )
    source = message.get("source")
    needs = [source, source] if isinstance(source, int) else None  # A single result comes with the leaf's claim.
    place = Place(leaf["step"], needs, leaf["joins"], leaf["after"] or None, len(leaf["after"]) or 1)
    return NewJob(call, number, place, write_value(message, f"an argument of {name!r}"))
