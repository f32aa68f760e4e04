"""Doers that parked in this process. Going on with one spares replaying its whole journal."""

import threading
from collections import OrderedDict
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ..queues.records import StoredJob
from .flow import Flow
from .host import Host

Program = Coroutine[Any, None, dict[str, Any]]
MOST = 256
# A shorter journal is always replayed. That is cheap, a crowd of short doers cannot push out a long one,
# and a body that does not repeat itself fails in a test instead of after a crash.
WORTH_KEEPING = 16

_lock = threading.Lock()
_kept: OrderedDict[tuple[int, str], tuple[Flow, Program]] = OrderedDict()


def discard(program: Program) -> None:
    with suppress(Exception):  # A doer's `finally` may await, or raise.
        program.close()


def keep(flow: Flow, program: Program) -> None:
    with _lock:
        _kept[id(flow.host), flow.job["id"]] = (flow, program)
        oldest = _kept.popitem(last=False)[1] if len(_kept) > MOST else None
    if oldest:
        discard(oldest[1])


def take(host: Host, job: StoredJob) -> tuple[Flow, Program] | None:
    with _lock:
        found = _kept.pop((id(host), job["id"]), None)
    # The job may since have been rewound, or have expired and been submitted again.
    if found and any(found[0].job.get(field) != job.get(field) for field in ("epoch", "created", "key")):
        discard(found[1])
        return None
    return found
