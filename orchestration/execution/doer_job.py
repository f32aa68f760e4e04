"""What a doer's job does around its body: it waits for what the body left, and then completes or restarts."""

import json
from typing import Any

from ...queues.commits import Restart
from ...queues.errors import DefinitionError
from ...queues.logs import log
from ...queues.records import Kind
from ..definitions.tool import Doer, function_of, parameters_of
from ..running import races
from ..running.job import RunningJob
from ..running.listeners import notify
from ..running.parking import Park
from ..stored_errors import error_of
from .doers import FOREIGN_AWAIT, DoerContext, RestartAsked

_NO_LOOP = ("no running event loop", "There is no current event loop")  # what asyncio says in a doer's thread
_FAILURES_NAMED = 5  # In one warning.
_MESSAGE_SHOWN = 200  # Characters of each.
_WARNING_SERIAL = 0  # The events of a delivery count from 1, so this is like none of them.


async def call_doer(running: RunningJob, definition: Doer[..., Any], arguments: dict[str, Any]) -> Any:
    """Run a doer's body as part of its job's coroutine."""
    running.journal.is_of_doer = True
    try:
        value = await function_of(definition)(DoerContext(running), **arguments)
    except RestartAsked as asked:
        text, _ = parameters_of(definition).encode_call(asked.args, asked.kwargs)
        parameters_of(definition).validate(json.loads(text), keywords=True)  # Only this life still has its undos.
        await _wait_for_remaining_children(running)
        await Park(Restart(text))
        raise
    except RuntimeError as error:
        if str(error).startswith(_NO_LOOP):
            raise DefinitionError(f"doer {definition.name!r} {FOREIGN_AWAIT}") from error
        raise
    await _wait_for_remaining_children(running)
    return value


async def _wait_for_remaining_children(running: RunningJob) -> None:
    """Wait for every child that has not left its step. The broker cancels the others."""
    journal = running.journal
    for child in (*journal.pending, *journal.loose):
        if child.asked.call.kind is Kind.TIMER:  # Nothing can come of it any more.
            races.cancel(journal, child)
    unawaited = list(journal.pending)
    await journal.step()
    await races.wait_for_steps(journal)
    await journal.end(unawaited)
    _warn_of_unheard_failures(running)


def _warn_of_unheard_failures(running: RunningJob) -> None:
    failed = [child.ended.job for child in running.journal.failed if not (child.was_awaited or child.is_apart)]
    if not failed:
        return
    named = [f"{job.call.name} ({error_of(job).describe()[:_MESSAGE_SHOWN]})" for job in failed[:_FAILURES_NAMED]]
    others = f" and {len(failed) - len(named):,} more" if failed[len(named) :] else ""
    message = (
        f"doer {running.call.name!r} never awaited work that failed: {', '.join(named)}{others}. "
        "Await each handle, or pass them all to ctx.gather."
    )
    log.warning("Job %s: %s", running.job.id, message)
    running.broker.add_event(running.lease, "warning", {"message": message}, _WARNING_SERIAL)
    notify(running, "warning", {"message": message})
