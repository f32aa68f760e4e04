"""What a job's coroutine may yield to the executor that drives it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from ...queues.commits import AwaitPermit, AwaitTimer, NewJob, Requeue, Restart
from ...queues.ranges import Ranges
from ..launches import Launch


@dataclass
class AwaitLaunch:
    """The job launches children, and wakes when all have ended."""

    launch: Launch
    reason: str
    children_to_prefetch: Ranges  # those whose outputs are to come with its next claim
    fail_fast: bool = False  # the first child that fails stops those that have not started
    ends_with: int | None = None  # see WaitForChildren
    repeatable_for_inputs: Sequence[str] | None = None  # see AwaitChildren
    loose: Sequence[NewJob] = ()  # they start too, but the job waits only for the race that is its `launch`
    is_race: bool = False
    unwanted: Ranges | None = None  # earlier children to cancel


@dataclass
class Park:
    """Await this to wait, holding nothing. With nothing to wait for, the job goes straight back to its queue."""

    until: AwaitLaunch | AwaitTimer | AwaitPermit | Requeue | Restart = field(default_factory=Requeue)

    def __await__(self) -> Generator["Park", None, None]:
        yield self


@dataclass
class Abort:
    """Await this to end a job with an error that its own code cannot catch."""

    error: BaseException

    def __await__(self) -> Generator["Abort", None, NoReturn]:
        yield self
        raise self.error
