"""The form in which an exception crosses from one job, or one worker, to another."""

import traceback
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..queues.errors import DefinitionError, InvalidRequest
from ..queues.records import JobState, StoredError, StoredJob
from .errors import MCPUnavailable, ModelUnavailable, ReplayMismatch, ToolError

# Characters kept of a message and of a traceback. Both live in the job's record, which scripts often read.
LONGEST_TEXT = 20_000
_CLASSES_KEPT = 256  # Far more error classes than a program has, unless it makes them as it runs.
_OUTAGES = (ModelUnavailable, MCPUnavailable)  # These are retried, although they are ToolErrors.
_NEVER_RETRIED = (ToolError, DefinitionError, InvalidRequest, ReplayMismatch)


def store_error(error: BaseException) -> StoredError:
    """An exception as a job's record holds it."""
    trace = "".join(traceback.format_exception(error))
    try:
        message = str(error)
    except Exception:
        message = "its own __str__ failed"
    return StoredError(
        type(error).__name__,
        _encodable(message[:LONGEST_TEXT]),
        _encodable(trace[-LONGEST_TEXT:]),
        module=f"{type(error).__module__}:{type(error).__qualname__}",
        transient=isinstance(error, _OUTAGES) or not isinstance(error, _NEVER_RETRIED),
    )


def error_of(job: StoredJob) -> StoredError:
    """Why a job did not complete. A response that was made elsewhere may not say."""
    return job.error or StoredError("", f"it ended as {job.state}")


def tool_error(job: StoredJob) -> ToolError:
    """What the caller of a job that did not complete is to raise."""
    if job.state is JobState.CANCELLED:
        return ToolError(f"{job.call.name!r} did not finish: {error_of(job).message}")
    return restore_error(error_of(job))


def restore_error(error: StoredError) -> ToolError:
    """A ToolError keeps its class, if this process has it. Any other error becomes a plain ToolError."""
    known = _class_of(error)
    if known is None:
        return ToolError(f"{error.type}: {error.message}")
    # A subclass's constructor and __str__ may need arguments that were not stored.
    plain = known if known.__str__ is ToolError.__str__ else _with_plain_text(known)
    restored: ToolError = plain.__new__(plain, error.message)
    return restored


def _class_of(error: StoredError) -> Any:
    """Looks only among the classes that are loaded, since stored data must never cause an import."""
    # Any other that is transient is no ToolError, though other libraries have a NotFound too.
    if error.transient and error.type not in [outage.__name__ for outage in _OUTAGES]:
        return None
    namesakes = [known for known in _family(ToolError) if known.__name__ == (error.type or "ToolError")]
    if error.module is None:
        return namesakes[0] if namesakes else None
    module, _, qualified_name = error.module.partition(":")
    # Of a class that was defined twice, the later is the one in use.
    namesakes = [known for known in reversed(namesakes) if known.__qualname__ == qualified_name]
    exact = [known for known in namesakes if known.__module__ == module]
    # One file is __main__ where it is run, and has its own name where a worker imports it.
    in_script = [known for known in namesakes if "__main__" in (known.__module__, module)]
    return next(iter(exact or in_script), None)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


@lru_cache(maxsize=_CLASSES_KEPT)
def _with_plain_text(known: type) -> Any:
    members = {"__str__": ToolError.__str__, "__module__": known.__module__, "__qualname__": known.__qualname__}
    return type(known.__name__, (known,), members)


def _family(base: type[ToolError]) -> Iterator[type[ToolError]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
