"""Decides what follows from an exception: another attempt, or the end of the job."""

from ..queues.durations import millis
from ..queues.errors import DefinitionError, InvalidRequest
from ..queues.records import Commit, StoredError
from .errors import ErrorInfo, ReplayMismatch, RetryLater, ToolError
from .flow import Flow, Origin, origin_of
from .model_calls import backoff

_LASTING = (ToolError, DefinitionError, InvalidRequest, ReplayMismatch)


def stored_error(error: BaseException) -> StoredError:
    """A child's error that was passed on unchanged keeps its own type and traceback."""
    origin = origin_of(error)
    if origin and origin.error:
        return origin.error
    info = ErrorInfo._of(error)
    transient = not isinstance(error, _LASTING)
    return {"type": info.type, "message": info.message, "traceback": info.traceback, "transient": transient}


def _cause(error: BaseException | None) -> Origin | None:
    """A doer may have wrapped a child's failure in an error of its own."""
    for _ in range(20):
        if error is None or origin_of(error):
            break
        error = error.__cause__ or error.__context__
    return None if error is None else origin_of(error)


def settle(commit: Commit, error: BaseException, flow: Flow, retries: int) -> None:
    """Unless the error says otherwise, another attempt begins at the last step."""
    origin = _cause(error) or Origin(flow.rewind)
    commit.rewind, commit.afresh = origin.rewind, origin.afresh or None
    failures = flow.memo.get("failures", 0)
    flow.memo = {"failures": failures}
    if isinstance(error, RetryLater):
        commit.delay, commit.waiting = millis(error.after), f"a retry in {error.after:g} s"
        return
    stored = stored_error(error)
    if stored.get("transient") and failures < retries:
        commit.delay = millis(backoff(failures + 1, 0.2, 60))
        commit.waiting = f"a retry, after {stored['type']}: {stored['message'][:200]}"
        flow.memo["failures"] = failures + 1
    else:
        commit.state = "REJECTED" if stored["type"] == "ReviewRejected" else "FAILED"
        commit.error = stored
