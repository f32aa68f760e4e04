"""Decides what follows from an exception: another attempt, or the end of the job."""

from ...queues.commits import AwaitTimer, Finish, Rewind
from ...queues.durations import millis
from ...queues.records import JobState, StoredError
from ..backoff import backoff
from ..definitions.ensemble import Ensemble
from ..definitions.tool import Doer, details_of
from ..errors import RetryLater, ToolError
from ..running.catalog import Definition
from ..running.job import RunningJob
from ..running.rewinding import RetryPoint, least_retries_of, retry_point_of
from ..stored_errors import store_error

# A blip is over in a moment, and an outage should not be probed more than about once a minute.
_FIRST_WAIT_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 60
_MOST_CAUSES = 20  # A chain of causes can be made into a circle.
_MESSAGE_SHOWN = 200  # Characters of an error in what a job is said to be waiting for.


def outcome_of_failure(running: RunningJob, definition: Definition, error: BaseException) -> AwaitTimer | Finish:
    """The pause before the job's next attempt, or its end if it has none left."""
    point = _retry_point_for(running, definition, error)
    rewind = Rewind(_cut_for(running, point), point.discard_completed, point.refused_receive)
    failures = running.attempt_state.get("failures", 0)
    running.attempt_state = {"failures": failures}
    if isinstance(error, RetryLater):
        return AwaitTimer(millis(error.after), f"a retry in {error.after:g} s", rewind, is_poll=True)
    stored = _stored(error)
    if stored.transient and failures < _retries_for(definition, error):
        running.attempt_state["failures"] = failures + 1
        delay = millis(backoff(failures + 1, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS))
        return AwaitTimer(delay, f"a retry, after {stored.type}: {stored.message[:_MESSAGE_SHOWN]}", rewind)
    state = JobState.REJECTED if stored.type == "ReviewRejected" else JobState.FAILED
    return Finish(state, error=stored, rewind=rewind)


def _cut_for(running: RunningJob, point: RetryPoint) -> int:
    """A child that has an undo, and may have completed, is never discarded or written over: its undo would be lost.
    Its own step may be taken up again, since that keeps what completed."""
    journal, life = running.journal, running.job.life
    if life and journal.position < (life.last_with_undo or 0):  # The replay did not get as far as that child.
        return journal.length
    earliest = journal.start
    for child in journal.with_undo:
        if child.entry is None or child.entry.job.state is JobState.COMPLETED:
            earliest = min(child.step_end if point.discard_completed else child.step_start, journal.length)
    return max(point.position, earliest)


def _stored(error: BaseException) -> StoredError:
    """A child's error that was passed on unchanged keeps its own type and traceback."""
    point = retry_point_of(error)
    return point.child_error if point and point.child_error else store_error(error)


def _retries_for(definition: Definition, error: BaseException) -> int:
    if isinstance(definition, Ensemble):
        return 0
    if isinstance(definition, Doer) and isinstance(error, ToolError) and retry_point_of(error):
        return 0  # To a doer, a child's exception is a ToolError, and those are never retried.
    return max(definition.retries, least_retries_of(error))


def _retry_point_for(running: RunningJob, definition: Definition, error: BaseException) -> RetryPoint:
    """Unless the error says otherwise, another attempt begins at the last step."""
    if isinstance(definition, Doer) and isinstance(error, RetryLater):
        # It would only see the same results again, so it starts over, from just after its own review.
        return RetryPoint(running.journal.start + (1 if details_of(definition).review else 0), discard_completed=True)
    # A doer may have wrapped a child's failure in an error of its own.
    cause: BaseException | None = error
    for _ in range(_MOST_CAUSES):
        if cause is None:
            break
        if point := retry_point_of(cause):
            return point
        cause = cause.__cause__ or cause.__context__
    return RetryPoint(running.journal.retry_position)
