"""Errors that jobs raise."""

from dataclasses import dataclass

from ..queues.durations import Duration, seconds
from ..queues.errors import DefinitionError, EnsembleError


class ToolError(EnsembleError):
    """A failure that the caller, or a model, can read and act on. It is not retried, unless its kind says so."""


class InvalidInput(ToolError):
    """The input does not fit."""


class NotFound(ToolError):
    """What was asked for does not exist."""


class WaitTimeout(ToolError):
    """No signal came within the timeout of `ctx.receive`."""


class GuardrailViolation(ToolError):
    """A guardrail refused an input or an output."""


class ReviewRejected(ToolError):
    """A reviewer said no."""


class BudgetExceeded(ToolError):
    """A model call would take a run, or a tenant, past its budget."""


class ModelError(ToolError):
    """A model call failed in a way that trying again would not mend."""


class ModelUnavailable(ModelError):
    """A model, and each of its fallbacks, kept failing. Unlike most ToolErrors, it is worth a task's `retries`."""


class ModelRefusal(ModelError):
    """The model, or its provider's filter, declined to answer."""


class ReplyTruncated(ModelError):
    """The reply was cut off at the token limit."""


class MCPUnavailable(ToolError):
    """An MCP server cannot be reached, or failed. Like ModelUnavailable, it is worth `retries`."""


class UndefinedType(DefinitionError):
    """An annotation names a type that does not exist, or not yet."""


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

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"
