"""Every definition that this process has made, so that a message can name one and code never travels."""

import threading
import zlib
from collections import defaultdict
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

# What a doer's body defines exists on one worker alone, so it is left out.
in_doer: ContextVar[bool] = ContextVar("in_doer", default=False)

_lock = threading.Lock()
_made: defaultdict[tuple[str, str], WeakValueDictionary[tuple[str, int], Any]] = defaultdict(WeakValueDictionary)


def register(kind: str, name: str, origin: str, definition: object) -> None:
    if not in_doer.get():
        with _lock:
            _made[kind, name][origin, id(definition)] = definition


def named(kind: str, name: str) -> list[tuple[str, Any]]:
    """The living definitions of a name, each with its origin."""
    with _lock:
        return [(origin, found) for (origin, _), found in _made.get((kind, name), {}).items()]


def tag(origin: str) -> str:
    return f"{zlib.crc32(origin.encode()):08x}"
