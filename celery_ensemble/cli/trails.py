"""Commands that show what a job logged, and what it said to models."""

from collections.abc import Iterator
from textwrap import indent

import click

from ..client.turns import Turn, turns
from ..monitoring.phrases import counted
from .display import say, show, show_json, span
from .options import broker_option, job_argument, json_option, open_link

# Every line of users' text has a margin, so that none can pass for a heading of ours.
_MARGIN = "  | "


@click.command()
@job_argument
@json_option
@broker_option
def logs(job_id: str, as_json: bool) -> None:
    """Show what a job and all beneath it logged, oldest first."""
    lines = open_link().logs(job_id)
    if as_json:
        return show_json(lines)
    if not lines:
        say(f"Job {job_id!r} has no log lines. Those at INFO are kept only by workers that have --loglevel INFO.")
    for line in lines:
        if line.skipped:
            show(f"({counted(line.skipped, 'line')} of {line.job_id} not kept)")
        time = line.time.isoformat(timespec="milliseconds")
        show(f"{time}  {line.level:<7}  {line.job_id}  {line.message}".replace("\n", f"\n{_MARGIN}"))


@click.command()
@job_argument
@json_option
@broker_option
def transcript(job_id: str, as_json: bool) -> None:
    """Show the model calls of a job and all beneath it, oldest first."""
    calls = open_link().transcript(job_id)
    if as_json:
        return show_json(calls)
    if not calls:
        say(f"Job {job_id!r} has no model calls that were kept.")
    for turn in turns(calls):
        show("\n".join(_lines_of(turn)) + "\n")


def _lines_of(turn: Turn) -> Iterator[str]:
    call = turn.call
    if call.skipped:
        yield f"({counted(call.skipped, 'call')} of {call.job_id} not kept)"
    used = call.usage
    heading = f"{call.time.isoformat(timespec='milliseconds')}  {call.job_id}  {call.model}"
    cost = f"  cost {used.cost:.4f}" if used.cost else ""
    took = span(call.duration.total_seconds())
    yield f"{heading}  {took}  {used.input_tokens:,} tokens in, {used.output_tokens:,} out{cost}"
    if turn.repeated:
        yield f"  (the {counted(turn.repeated, 'message')} of its last call)"
    for label, text in turn.passages:
        yield f"  {label}:\n" + indent(text, _MARGIN, lambda _: True)
