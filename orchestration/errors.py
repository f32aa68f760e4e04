"""Errors that jobs raise, and the form in which they cross from one worker to another."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from ..queues.durations import Duration, seconds
from ..queues.errors import EnsembleError

LONGEST_TEXT = 20_000


class ToolError(EnsembleError):
    """A failure that the caller, or a model, can read and act on. It is never retried."""


class InvalidInput(ToolError):
    """The input does not fit."""


class NotFound(ToolError):
    """What was asked for does not exist."""


class GuardrailViolation(ToolError):
    """A guardrail refused an input or an output."""


class ReviewRejected(ToolError):
    """A reviewer said no."""


class BudgetExceeded(ToolError):
    """A model call would take a run past its budget."""


class ModelError(ToolError):
    """A model call failed in a way that trying again would not mend."""


class ModelRefusal(ModelError):
    """The model, or its provider's filter, declined to answer."""


class ReplyTruncated(ModelError):
    """The reply was cut off at the token limit."""


class ReplayMismatch(EnsembleError):
    """A doer did not repeat what its journal holds."""


class RetryLater(EnsembleError):
    """Raise this to park the job, and try again `after` a while. It uses up none of `retries`."""

    def __init__(self, after: Duration) -> None:
        self.after = seconds(after, "RetryLater's after", zero=True)
        super().__init__(self.after)


@dataclass(frozen=True)
class ErrorInfo:
    """An exception as it is stored."""

    type: str
    message: str
    traceback: str = ""

    @classmethod
    def _of(cls, error: BaseException) -> "ErrorInfo":
        trace = "".join(traceback.format_exception(error))
        try:
            message = str(error)
        except Exception:
            message = "its own __str__ failed"
        return cls(type(error).__name__, _clean(message[:LONGEST_TEXT]), _clean(trace[-LONGEST_TEXT:]))

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"

    def _as_tool_error(self) -> ToolError:
        """The error for a caller: a ToolError keeps its type, and any other becomes a plain one."""
        for known in _family(ToolError):
            if known.__name__ == self.type:
                # A subclass's constructor and __str__ may need arguments that were not stored.
                plain = known if known.__str__ is ToolError.__str__ else _with_plain_text(cast(Any, known))
                return plain.__new__(plain, self.message)
        return ToolError(str(self))


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode()


@cache
def _with_plain_text(known: type[ToolError]) -> type[ToolError]:
    return type(known.__name__, (known,), {"__str__": ToolError.__str__, "__module__": known.__module__})


def _family(base: type[ToolError]) -> Iterator[type[ToolError]]:
    yield base
    for subclass in base.__subclasses__():
        yield from _family(subclass)
