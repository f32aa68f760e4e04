"""How a job stands, and why it did not complete. Both are parts of its record, and are imported from records.py."""

from dataclasses import dataclass
from enum import StrEnum


class JobState(StrEnum):
    """How a job stands. The last four are final, unless it is retried."""

    QUEUED = "QUEUED"
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    REJECTED = "REJECTED"
    CANCELLED = "CANCELLED"


FINISHED = frozenset({JobState.COMPLETED, JobState.FAILED, JobState.REJECTED, JobState.CANCELLED})
SKIPPED = "Skipped"  # the type of the error of a job that did not run, or was stopped, since another failed


@dataclass(slots=True)
class StoredError:
    """Why a job did not complete."""

    type: str
    message: str
    traceback: str | None = None
    module: str | None = None  # "module:qualified name" of its class, to tell classes of one name apart
    task: str | None = None  # in a run's error, the task that failed
    transient: bool | None = None  # `retries` apply to it

    def describe(self) -> str:
        """The error in one line."""
        if not self.type:
            return self.message
        task = f"task {self.task!r} failed: " if self.task else ""
        return f"{task}{self.type}: {self.message}"
