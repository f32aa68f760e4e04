"""Every definition that this process has made, so that a message can name one and code never travels."""

import threading
from collections import defaultdict
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

# True while a job runs. What is defined then exists on this worker alone, so it is left out.
running: ContextVar[bool] = ContextVar("running", default=False)

_lock = threading.Lock()
_made: defaultdict[tuple[str, str], WeakValueDictionary[tuple[str, int], Any]] = defaultdict(
    WeakValueDictionary
)


def register(kind: str, name: str, origin: str, definition: object) -> None:
    if not running.get():
        with _lock:
            _made[kind, name][origin, id(definition)] = definition


def named(kind: str, name: str) -> list[tuple[str, Any]]:
    """The living definitions of a name, each with its origin."""
    with _lock:
        return [(origin, found) for (origin, _), found in _made.get((kind, name), {}).items()]
