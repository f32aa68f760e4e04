"""`ensemble submit`."""

import json
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click

from ..client.blocking import Client
from ..client.typed_text import duration, tag, time_or_duration
from ..queues.errors import InvalidRequest
from ..queues.priority import Priority
from ..queues.requests import WorkRequest, check_name
from ..queues.start_records import WhenBusy
from ..queues.starts import StartAt, Unique
from .batch import Batch
from .display import fields_of, say, show, show_json
from .options import broker_option, json_option, open_link, text, timeout_option
from .outcomes import in_words, show_outcome
from .results_file import check_output


@click.command()
@click.argument("ensemble")
@click.argument("task", required=False)
@click.option("--input", "given", type=text, metavar="TEXT", help="Text, or a JSON object of named inputs.")
@click.option("--literal", is_flag=True, help="Send --input as text, even if it begins with {.")
@click.option("--file", type=Path, metavar="FILE", help="One request for each row of CSV, JSON or JSON Lines.")
@click.option("--priority", type=click.Choice(Priority, case_sensitive=False), default="normal", show_default=True)
@click.option("--id", "request_id", metavar="ID", help="The request's id or, with --file, a name for the batch.")
@click.option("--deadline", type=duration, metavar="DURATION", help="Cancel a job that is not done by then.")
@click.option("--tenant", type=text, metavar="NAME", help="Whom the work is for.")
@click.option("--tag", "tags", type=tag, multiple=True, metavar="KEY=VALUE", help="A label. It may be repeated.")
@click.option("--start-at", type=time_or_duration, metavar="WHEN", help="A duration from now, or a time with a zone.")
@click.option("--unique", "key", type=text, metavar="KEY", help="Run no two jobs of this key at once.")
@click.option("--when-busy", type=click.Choice(get_args(WhenBusy)), help="With --unique. The default is queue.")
@click.option("--debounce", type=duration, metavar="DURATION", help="With --unique: start after so long a quiet.")
@click.option("--max-wait", type=duration, metavar="DURATION", help="The longest that --debounce may last.")
@click.option("--keep", type=duration, metavar="DURATION", help="With --when-busy skip: reuse a result for so long.")
@click.option("--wait", is_flag=True, help="Wait, and print the result.")
@timeout_option
@click.option("--output", type=Path, metavar="FILE", help="With --file: wait, and write a .csv or .jsonl of results.")
@json_option
@broker_option
def submit(
    ensemble: str,
    task: str | None,
    given: str | None,
    literal: bool,
    file: Path | None,
    priority: Priority,
    request_id: str | None,
    deadline: float | None,
    tenant: str | None,
    tags: tuple[tuple[str, str], ...],
    start_at: StartAt | None,
    key: str | None,
    wait: bool,
    timeout: float | None,
    output: Path | None,
    as_json: bool,
    **of_unique: Any,
) -> None:
    """Run an ensemble, or one TASK that it shares.

    A file is checked whole before anything is sent. Running the same command again repeats no row.
    """
    if file and given is not None:
        raise click.UsageError("--input and --file are both given. Choose one.")
    if output and not file:
        raise click.UsageError("--output writes the results of a --file. For one result, redirect that of --wait.")
    check_name(ensemble, "the name of the ensemble")
    request = WorkRequest(
        task,
        request_id=str(uuid.uuid4()) if request_id is None else request_id,
        priority=priority,
        deadline=deadline,
        tenant=tenant,
        tags=dict(tags) or None,
        start_at=start_at,
        unique=_unique(key, of_unique),
    )
    wait = wait or timeout is not None or output is not None
    if file:
        batch = Batch(file, ensemble, request, request_id)
        if output:
            check_output(output, file)
        return batch.run(open_link(), wait, timeout, output, as_json)
    request = replace(request, input=given if literal else _input(given))
    link = open_link()
    (job,) = Client._over(link).submit_many(ensemble, [request])
    if wait:
        say(f"Submitted {job.id}")
        show_outcome(link, job.id, timeout, as_json)
    elif as_json:
        show_json({"id": job.id, **fields_of(job.status())})
    else:
        show(job.id)
        say(in_words(job.status()))


def _unique(key: str | None, options: dict[str, Any]) -> Unique | None:
    given = {name: value for name, value in options.items() if value is not None}
    if key is None and given:
        raise click.UsageError(f"--{next(iter(given)).replace('_', '-')} applies to a key. Give one with --unique.")
    return None if key is None else Unique(key, **given)


def _input(given: str | None) -> Any:
    if given is None or not given.lstrip().startswith("{"):
        return given
    try:
        return json.loads(given)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(
            f"--input begins with {{ but is not JSON ({error}). "
            """Write it as '{"name": "value"}', or add --literal to send it as text."""
        ) from None
