"""How an exception says where in the journal the next attempt is to begin, and whether there is to be one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ...queues.records import StoredError
from ..errors import GuardrailViolation, InvalidInput, ReviewRejected

E = TypeVar("E", bound=BaseException)


@dataclass(frozen=True)
class RetryPoint:
    """Where the journal is cut for a retry."""

    position: int
    child_error: StoredError | None = None  # the failure of a child, which the exception stands for
    discard_completed: bool = False  # the retry repeats even the children that had completed
    refused_receive: int | None = None  # see Rewind


def with_retry_point(error: E, point: RetryPoint) -> E:
    """Note a retry point on an exception, and return the exception."""
    vars(error)["_retry_point"] = point  # Not setattr, which a user's frozen dataclass would refuse.
    return error


def retry_point_of(error: BaseException) -> RetryPoint | None:
    """The retry point that was noted on an exception."""
    point: RetryPoint | None = vars(error).get("_retry_point")
    return point


def with_least_retries(error: E, retries: int) -> E:
    """Note that an exception is worth so many retries, even in a job that has fewer, and return the exception."""
    vars(error)["_least_retries"] = retries
    return error


def least_retries_of(error: BaseException) -> int:
    """The number that was noted on an exception, or 0."""
    return int(vars(error).get("_least_retries", 0))


@contextmanager
def redo_if_refused(position: int) -> Iterator[None]:
    """What is refused in this block would be refused again, so a retry makes it anew, from `position`."""
    try:
        yield
    except (GuardrailViolation, ReviewRejected, InvalidInput) as error:
        with_retry_point(error, RetryPoint(position, discard_completed=True))
        raise
