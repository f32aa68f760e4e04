"""Makes each signature of some canvases a leaf, and each link of a chain and each chord a join.

`apply_async` would copy a chord's body into every member, and send a shared member twice. Here a leaf only says
which leaves give it its first argument, so the whole is as large as its tasks and edges, and one commit launches it.
Canvases are read in their dict form, and never changed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from celery import chunks, current_app, signature
from kombu.utils.functional import maybe_list

from ...queues.errors import InvalidRequest

Canvas = Mapping[str, Any]
Options = dict[str, Any]
# A value that is made of leaves' results: the place of one leaf, or a list of such values.
Shape = int | list["Shape"]

LENIENT = "celery_ensemble.lenient"  # An option of a chain or a chord: what follows starts even after a failure.
_CALLBACKS = ("link", "link_error")
_DELAYS = ("countdown", "eta")
_NOT_HANDED_DOWN = ("task_id", LENIENT)


@dataclass(slots=True)
class Leaf:
    """One signature, with all that the canvases around it give it."""

    signature: Canvas
    options: Options
    source: Shape | None  # its first argument
    args: tuple[Any, ...]  # those that come between that and its own
    kwargs: Mapping[str, Any]
    is_callback: bool  # it is part of a `link`, so no result depends on it
    group_index: int | None = None
    joins: list[int] = field(default_factory=list)  # the numbers of the joins that count it
    after: list[int] = field(default_factory=list)  # those of the joins that it waits for


@dataclass(slots=True)
class LeafJoin:
    """When the leaves of `header` have ended, those of `body` start. Both hold places among the leaves."""

    number: int
    header: Sequence[int]
    lenient: bool
    body: list[int] = field(default_factory=list)
    chord_leaves: Sequence[int] = ()  # if it is a chord: all the leaves in its header, and not only the last ones


@dataclass(slots=True)
class _Handover:
    """What one part of a canvas gives to the next."""

    ends: Sequence[int] = ()  # the leaves to wait for
    value: Shape | None = None
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    lenient: bool = False
    chord_leaves: Sequence[int] = ()
    join: LeafJoin | None = None  # made when the first leaf needs it


class Leaves:
    """The leaves and joins of some canvases. Signatures with one task id are one leaf, so any graph can be given."""

    def __init__(self) -> None:
        self.leaves: list[Leaf] = []
        self.joins: list[LeafJoin] = []
        self._places_by_task_id: dict[str, int] = {}
        self._in_callback = False

    def add(self, canvas: Canvas, args: tuple[Any, ...] = ()) -> Shape:
        """Add a canvas, as if it were sent with `args`, and return what its result is made of."""
        value = self._add(canvas, _Handover(args=args), {}).value
        if _kind(canvas) == "group" and isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
            return value[0]  # Celery gives a group whose only member ends in a group the result of that one.
        return [] if value is None else value

    def join_all(self) -> None:
        """Add the last join, which has no body: it wakes the job that launched the leaves."""
        self._open_join(_Handover(range(len(self.leaves))))

    def _add(self, canvas: Canvas, before: _Handover, given: Options) -> _Handover:
        kind, options = _kind(canvas), _merged(canvas.get("options") or {}, given)
        if kind is None:
            return self._add_leaf(canvas, before, options)
        lenient = bool(options.get(LENIENT))
        options = _without(options, _NOT_HANDED_DOWN)
        if kind == "group":
            return self._add_group(_members(canvas), before, options)
        if canvas.get("args") or canvas.get("immutable"):
            value, args = (None, ()) if canvas.get("immutable") else (before.value, before.args)
            before = replace(before, value=value, args=(*args, *canvas.get("args", ())))
        if kind == "chain":
            return self._add_chain(canvas["kwargs"]["tasks"], before, options, lenient)
        return self._add_chord(canvas, before, options, lenient)

    def _add_leaf(self, canvas: Canvas, before: _Handover, options: Options) -> _Handover:
        task_id, place = options.get("task_id"), len(self.leaves)
        if task_id is not None:
            place = self._places_by_task_id.setdefault(task_id, place)
        is_new = place == len(self.leaves)
        if is_new:
            self.leaves.append(Leaf(canvas, options, None, (), {}, self._in_callback))
        leaf = self.leaves[place]
        if leaf.signature is not canvas and _call_of(leaf.signature) != _call_of(canvas):
            raise InvalidRequest(
                f"the canvas gives the task id {task_id!r} to two different calls, so only one would run. "
                "Give each its own id."
            )
        if leaf.source is None and not leaf.signature.get("immutable"):
            leaf.source, leaf.args, leaf.kwargs = before.value, before.args, before.kwargs
        if before.ends:
            join = before.join or self._open_join(before)
            if join.number not in leaf.after:
                join.body.append(place)
                leaf.after.append(join.number)
        if is_new and options.get("link"):
            self._add_callbacks(options["link"], _Handover([place], place))
        return _Handover([place], place)

    def _add_callbacks(self, callbacks: Sequence[Canvas], before: _Handover) -> None:
        was_in_callback, self._in_callback = self._in_callback, True
        for callback in callbacks:
            self._add(callback, before, {})
        self._in_callback = was_in_callback

    def _open_join(self, before: _Handover) -> LeafJoin:
        header = sorted(set(before.ends))
        before.join = LeafJoin(len(self.joins) + 1, header, before.lenient, chord_leaves=before.chord_leaves)
        self.joins.append(before.join)
        for place in header:
            self.leaves[place].joins.append(before.join.number)
        return before.join

    def _add_group(self, members: Iterable[Canvas], before: _Handover, options: Options) -> _Handover:
        first_place, ends, values = len(self.leaves), list[int](), list[Shape]()
        for member in members:
            ended = self._add(member, before, options)
            if ended is before or ended.value is None:  # It is an empty chain.
                continue
            ends += ended.ends
            if isinstance(ended.value, list) and _kind(member) == "group":
                values += ended.value  # A group that is a member of a group is flattened.
            else:
                values.append(ended.value)
        for index, value in enumerate(values):
            if isinstance(value, int):
                self.leaves[value].group_index = index
        return _Handover(ends or before.ends, values, chord_leaves=range(first_place, len(self.leaves)))

    def _add_chain(self, tasks: Iterable[Canvas], before: _Handover, options: Options, lenient: bool) -> _Handover:
        """A chain's `link` goes to its last step, its `link_error` to each, and its other options to the first."""
        steps = list(_links_of_chain(tasks))
        for number, step in enumerate(steps, 1):
            is_last = number == len(steps)
            given = _without(options, _CALLBACKS) if number == 1 else {}
            if is_last and "link" in options:
                given["link"] = options["link"]
            if "link_error" in options and (is_last or _kind(step) != "group" or _headers_get_errbacks(step)):
                given["link_error"] = options["link_error"]
            before = self._add(step, before, given)
            before.lenient = lenient
        return before

    def _add_chord(self, chord: Canvas, before: _Handover, options: Options, lenient: bool) -> _Handover:
        """A chord's callbacks go to its body, its delay to its header, and its other options to both."""
        header, body = chord["kwargs"]["header"], chord["kwargs"].get("body")
        if body is None:
            raise InvalidRequest("the canvas has a chord with no body. Give chord(header, body), or use a group.")
        if kwargs := chord["kwargs"].get("kwargs"):
            before = replace(before, kwargs=kwargs)
        for_header = _without(options, _CALLBACKS)
        if "link_error" in options and _headers_get_errbacks(chord):
            for_header["link_error"] = options["link_error"]
        members = [header] if isinstance(header, Mapping) else header
        gathered = self._add_group(members, before, for_header)
        gathered.lenient = lenient
        return self._add(body, gathered, _without(options, _DELAYS))


def _kind(canvas: Canvas) -> str | None:
    """One of "chain", "group" and "chord", or None for a signature that is one task."""
    if not (isinstance(canvas, Mapping) and isinstance(canvas.get("task"), str)):
        raise InvalidRequest(f"the canvas holds {canvas!r:.80}. Give signatures, as task.s(...) makes them.")
    kind: str | None = canvas.get("subtask_type")
    if kind in ("chain", "group", "chord"):
        return kind
    return "group" if canvas["task"] == "celery.chunks" else None


def _call_of(signature: Canvas) -> tuple[str, list[Any], dict[str, Any]]:
    return signature["task"], list(signature.get("args") or ()), dict(signature.get("kwargs") or {})


def _members(group: Canvas) -> Sequence[Canvas]:
    given = group["kwargs"]
    if "tasks" in given:
        return list(given["tasks"])
    task = given["task"] if hasattr(given["task"], "app") else signature(given["task"])
    return list(chunks(task, given["it"], given["n"], app=task.app).group().tasks)


def _links_of_chain(tasks: Iterable[Canvas]) -> Iterator[Canvas]:
    """Within a chain, Celery takes a group of one for its member, and passes over an empty one."""
    for task in tasks:
        members = _members(task) if _kind(task) == "group" and task["task"] != "celery.chunks" else None
        if members is None or len(members) > 1:
            yield task
        elif members:
            yield members[0]


def _headers_get_errbacks(canvas: Canvas) -> bool:
    return bool(getattr(canvas, "app", current_app).conf.task_allow_error_cb_on_chord_header)


def _without(options: Options, names: Sequence[str]) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def _merged(own: Options, given: Options) -> Options:
    """As in Celery, an option from the canvas around a signature wins over its own, unless that is a stamp."""
    merged = {name: value for name, value in own.items() if value is not None}
    if given:
        kept = ("stamped_headers", *merged.get("stamped_headers", ()), *_CALLBACKS)
        merged.update({name: value for name, value in given.items() if name not in kept or name not in merged})
    for name in _CALLBACKS:
        if name in merged:
            callbacks = list(maybe_list(own.get(name)) or ())
            merged[name] = callbacks + [each for each in given.get(name, ()) if each not in callbacks]
    return merged
