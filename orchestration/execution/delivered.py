"""How a delivery ended, as data for any broker to commit."""

import json
from dataclasses import dataclass

from ...queues.commits import AwaitChildren, AwaitPermit, AwaitTimer, Commit, Finish, Outcome, Restart
from ...queues.payloads import compact
from .. import tracing
from ..launches import Launcher
from ..running.job import RunningJob
from ..running.listeners import notify
from ..running.parking import AwaitLaunch
from . import suspended


@dataclass
class Delivered:
    """A commit, and what goes with it."""

    commit: Commit
    raw: str = ""  # the text of the output
    parked: suspended.Program | None = None  # a coroutine that is worth keeping
    error: BaseException | None = None  # what failed the attempt, unless that was a child's failure passed on

    def close(self, recorded: bool) -> None:
        """Call this after the commit. A coroutine is kept only if the journal now agrees with it."""
        if self.parked and recorded:
            suspended.keep(self.parked)
        elif self.parked:
            self.parked.discard()


def launch_children(running: RunningJob, awaited: AwaitLaunch, launcher: Launcher) -> AwaitChildren:
    """The outcome of a job that parks on a launch. Children inherit its scope, and some add to it."""
    scope = running.scope
    if trace := tracing.context():
        scope = {**scope, "trace": trace}
    for child in (*awaited.loose, *awaited.launch.jobs):
        if child.call.scope:
            child.call.scope = compact({**scope, **json.loads(child.call.scope)})
    compiled = launcher(awaited.launch)
    outcome = AwaitChildren(
        compiled.children,
        compiled.joins,
        compiled.ranges,
        awaited.reason,
        compact(scope) if scope else None,
        awaited.fail_fast,
        awaited.children_to_prefetch,
        awaited.ends_with,
        awaited.repeatable_for_inputs,
    )
    if running.journal.is_of_doer:
        _add_doers_part(outcome, awaited)
    return outcome


def _add_doers_part(outcome: AwaitChildren, awaited: AwaitLaunch) -> None:
    outcome.by_doer, outcome.unwanted = True, awaited.unwanted
    if awaited.is_race:
        outcome.children = [*awaited.loose, *outcome.children]
        outcome.race = outcome.children[-1].number
        outcome.ranges = [outcome.children[0].number, outcome.race]
    outcome.last_with_undo = max((child.number for child in outcome.children if child.call.undo), default=None)


def tell_listeners(running: RunningJob, outcome: Outcome, raw: str) -> None:
    """Tell the ensemble's listeners how a delivery ended."""
    if isinstance(outcome, Finish) and outcome.error:
        notify(running, outcome.state.lower(), {"error": f"{outcome.error.type}: {outcome.error.message}"})
    elif isinstance(outcome, Finish):
        notify(running, "completed", {"raw": raw})
    elif isinstance(outcome, Restart):
        notify(running, "restarted", {"restarts": (running.job.life.restarts if running.job.life else 0) + 1})
    elif isinstance(outcome, AwaitChildren | AwaitTimer | AwaitPermit):
        is_retry = isinstance(outcome, AwaitTimer) and outcome.rewind is not None
        notify(running, "retrying" if is_retry else "waiting", {"reason": outcome.reason})
