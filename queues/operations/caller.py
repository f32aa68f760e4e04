"""Calls a script: encodes its arguments, decodes its reply, and waits out outages if it is told to."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from ..errors import BrokerUnavailable, LaterFormat, RequestConflict, ScriptError
from ..logs import log, warn_now_and_then
from ..stores.scripts import Script, locate_lines
from ..stores.store import Store

T = TypeVar("T")

# A script's batch is cut at so many items, or so many characters, so that it does not hold Redis for long.
BATCH_ITEMS, BATCH_CHARACTERS = 100, 500_000
# In seconds: the first and the longest pause between tries during an outage.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
# In seconds: how long a client waits for a worker of 1.0.0 to end its delivery, and how often it looks.
_OLD_LEASE_PATIENCE, _OLD_LEASE_PAUSE = 3, 0.1


def through_outages(action: Callable[[], T]) -> T:
    """Do something again and again, until Redis is there to take it."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return action()
        except BrokerUnavailable as error:
            if pause == _FIRST_PAUSE:
                log.warning("Waiting for Redis: %s", error)
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


def batches(items: Iterable[T], weight: Callable[[T], int] = lambda item: 0) -> Iterator[list[T]]:
    """Cut items into pieces that one script may take. `weight` gives an item's characters."""
    batch: list[T] = []
    characters = 0
    for item in items:
        batch.append(item)
        characters += weight(item)
        if len(batch) == BATCH_ITEMS or characters > BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch


class Texts:
    """Users' data on its way to a script. Each value is an argument of its own, which Lua never decodes."""

    def __init__(self) -> None:
        self.values: list[str | bytes] = []

    def add(self, text: str | bytes | None) -> int | None:
        """Return the place by which the script finds the text."""
        if text is None:
            return None
        self.values.append(text)
        return len(self.values)


class Reply:
    """What a script answered: a table of `fields`, which refers to `texts` by their places."""

    __slots__ = ("fields", "texts")

    def __init__(self, parts: Sequence[bytes]) -> None:
        try:
            self.fields: dict[str, Any] = from_json(parts[0])
        except ValueError:  # It quotes something damaged, which is not UTF-8.
            self.fields = json.loads(parts[0].decode(errors="replace"))
        self.texts = parts

    def text(self, place: int | None) -> str | None:
        """One of the texts. A stock producer's message may not be UTF-8, and is mended so that it can be shown."""
        return None if place is None else self.texts[place].decode(errors="replace")

    @property
    def work_due_in(self) -> float | None:
        """In how many seconds there is background work, as far as the script saw."""
        due: int | None = self.fields.get("due")
        return None if due is None else due / 1000


_adapters: dict[type, TypeAdapter[Any]] = {}


def table(record: object) -> dict[str, Any]:
    """A dataclass as a table for a script. It lacks what is None, since Lua takes JSON's null for a value."""
    kind = type(record)
    if kind not in _adapters:
        _adapters[kind] = TypeAdapter(kind)
    fields: dict[str, Any] = _adapters[kind].serializer.to_python(record, exclude_none=True)
    return fields


def present(**fields: Any) -> dict[str, Any]:
    """A table of those fields that are not None, with each dataclass among them as a table."""
    return {
        name: table(value) if hasattr(value, "__dataclass_fields__") else value
        for name, value in fields.items()
        if value is not None
    }


class Caller:
    """What every group of operations shares. Each operation is safe to repeat after a lost reply, except that a
    plain message may then be pushed twice, as in stock Celery."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.is_retrying = False

    def retrying(self) -> Self:
        """The same broker, for work that was already accepted: it waits out outages, and a full Redis takes it."""
        twin = copy(self)
        twin.is_retrying = True
        return twin

    def _persist(self, action: Callable[[], T]) -> T:
        return through_outages(action) if self.is_retrying else action()

    def _call(self, script: Script, texts: Texts | None = None, **arguments: Any) -> Reply:
        argv = (to_json(present(**arguments)), *(texts.values if texts else ()))
        run, waited = partial(self.store.run, script, *argv, even_if_full=self.is_retrying), 0.0
        while True:
            reply = Reply(self._persist(run))
            error = reply.fields.get("error")
            if error != "POSTPONED" or (waited >= _OLD_LEASE_PATIENCE and not self.is_retrying):
                break
            time.sleep(_OLD_LEASE_PAUSE)
            waited += _OLD_LEASE_PAUSE
        if error:
            raise _error_of(script, error)
        for fault in reply.fields.get("faults", ()):
            warn_now_and_then(f"There is a fault in {fault['subject']}: {locate_lines(fault['reason'])}")
        return reply


def _error_of(script: Script, error: str) -> Exception:
    if error == "POSTPONED":
        return RequestConflict("a worker of release 1.0.0 is running part of this request. Try again in a moment.")
    if error.startswith("LATER_FORMAT"):
        return LaterFormat(f"this Redis holds data of format {error.split()[1]}. Upgrade celery-ensemble.")
    return ScriptError(
        f"the broker's script {script.name} failed, and changed nothing: {locate_lines(error)}. Run `ensemble doctor`."
    )
