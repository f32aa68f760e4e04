"""Commands about the messages that wait in queues."""

import click

from ..monitoring import backlog
from ..monitoring.phrases import counted
from .display import ago, one_line, say, show, show_json, show_table
from .exits import Exit, leave
from .options import broker_option, json_option, open_redis, paged, text

_queue_argument = click.argument("queue", type=text)


@click.command()
@_queue_argument
@click.option("--delayed", is_flag=True, help="Only countdowns and others that wait for a time, the soonest first.")
@paged
@json_option
@broker_option
def waiting(queue: str, delayed: bool, limit: int, offset: int, as_json: bool) -> None:
    """List the messages that wait for a queue, with their ids."""
    broker = open_redis().broker
    page, pauses = broker.waiting(queue, offset, limit, only_delayed=delayed), broker.pauses()
    messages = [backlog.describe(message, pauses) for message in page.messages]
    if as_json:
        return show_json(messages)
    show_table(
        ["Id", "Task", "Tenant", "Priority", "Queued", "Due", "Waits for"],
        map(_waiting_row, messages),
        f"No {'delayed ' if delayed else ''}messages wait for the queue {queue!r}.",
    )
    if page.more:
        say(f"There are more: add --offset {offset + limit}.")


def _waiting_row(message: backlog.Waiting) -> list[object]:
    return [
        message.id,
        message.task and one_line(message.task),
        message.tenant and one_line(message.tenant),
        message.priority,
        message.since and ago(message.since),
        message.due_at and message.due_at.isoformat(timespec="seconds"),
        message.waits_for,
    ]


@click.command()
@_queue_argument
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@broker_option
def purge(queue: str, yes: bool, as_json: bool) -> None:
    """Delete all that waits for a queue, countdowns too.

    The jobs whose messages go are cancelled, and so are those that wait for their start. What is running goes on.
    """
    broker = open_redis().broker
    if not yes:
        click.confirm(f"Delete all that waits for the queue {queue!r}? It cannot be undone.", abort=True, err=True)
    purged = broker.purge(queue)
    if as_json:
        return show_json({"queue": queue, "purged": purged})
    show(f"Purged {counted(purged, 'message')} from {queue}")


@click.command("hand-back")
@json_option
@broker_option
def hand_back(as_json: bool) -> None:
    """Hand waiting tasks back to stock Celery workers.

    Countdowns, suspects and tenants' tasks go to Celery's own lists, and revoked tasks are deleted. A queue that an
    attached worker still serves is left as it is. It is safe to repeat, and the exit code is 5 while anything is left.
    """
    report = backlog.hand_back(open_redis().broker)
    if as_json:
        show_json(report)
    else:
        for queue, moved in report.moved.items():
            show(f"Handed back {counted(moved, 'message')} on {queue}")
        for task_id in report.revoked:
            show(f"Deleted {task_id}, which was revoked")
        show_table(
            ["Not handed back", "Count", "Queue", "Remedy"],
            ([each.what, each.count, each.queue, each.remedy] for each in report.left),
            "Nothing is left that stock workers cannot see.",
        )
    if report.left:
        leave(Exit.CONFLICT)
