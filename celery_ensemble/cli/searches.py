"""The filters of `jobs`, `retry` and `cancel`, and what those do with all the requests that match."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from ..client import typed_text
from ..client.found import steps
from ..client.link import Link
from ..client.searching import LONGEST_PAGE, Change
from ..client.typed_text import time_or_duration
from ..monitoring.phrases import counted
from ..orchestration.job_summaries import JobSummary
from ..queues.records import JobState
from ..queues.searches import Search
from .display import ago, one_line, say, show, show_json, show_table
from .exits import Exit, leave
from .meter import Meter
from .options import broker_option, json_option, open_link, paged, text

Command = Callable[..., None]

_LONGEST_ERROR, _LONGEST_TENANT = 100, 40  # In the list of jobs, whose other columns are wide.
_WHEN = "A duration ago, such as 2h, or a time with a zone."


def _only_one(context: click.Context, option: click.Parameter, given: Sequence[Any]) -> Any:
    if len(set(given)) > 1:
        raise click.UsageError(f"{option.opts[0]} is given twice, and a search takes one. Search for each in turn.")
    return given[0] if given else None


def _filter(name: str, **settings: Any) -> Callable[[Command], Command]:
    """Click would keep only the last of several."""
    return click.option(name, multiple=True, callback=_only_one, **settings)


ensemble_option = _filter("--ensemble", type=text, metavar="NAME", help="Only this ensemble's.")
_FILTERS = (
    ensemble_option,
    _filter("--state", type=click.Choice(JobState, case_sensitive=False)),
    _filter("--tenant", type=text, metavar="NAME", help="Only this tenant's."),
    click.option("--tag", "tags", multiple=True, metavar="KEY=VALUE", help="With this tag. Repeat for more."),
    _filter("--since", type=time_or_duration, metavar="WHEN", help=f"Came into its state then or later. {_WHEN}"),
    _filter("--until", type=time_or_duration, metavar="WHEN", help="Came into its state before then."),
    _filter("--error", type=text, metavar="TYPE", help="Ended with this exception, such as ConnectionError."),
)


def filters(command: Command) -> Command:
    """Give a command the filters, which it gets as one `search`."""

    @wraps(command)
    def with_search(tags: Sequence[str], **options: Any) -> None:
        try:
            wanted_tags = typed_text.tags(tags)
        except ValueError as fault:
            raise click.UsageError(str(fault)) from None
        given = {name: options.pop(name) for name in ("ensemble", "state", "tenant", "since", "until", "error")}
        command(search=Search(tags=wanted_tags, **given), **options)

    with_options: Command = with_search
    for option in reversed(_FILTERS):
        with_options = option(with_options)
    return with_options


def job_or_filters(command: Command) -> Command:
    """Give a command either a `job_id` or a `search`, and `yes`."""

    @click.argument("job_id", metavar="[JOB]", type=text, required=False)
    @filters
    @click.option("--yes", "-y", is_flag=True, help="With filters: do not ask first.")
    @wraps(command)
    def checked(job_id: str | None, search: Search, **options: Any) -> None:
        if (job_id is None) == (search == Search()):
            raise click.UsageError("Give either a JOB or some filters, such as --state failed.")
        command(job_id=job_id, search=search, **options)

    return checked


@click.command()
@filters
@paged
@json_option
@broker_option
def jobs(search: Search, limit: int, offset: int, as_json: bool) -> None:
    """List requests, the last to change first."""
    link = open_link()
    found, has_more = _read(link, search, limit, offset)
    if as_json:
        show_json(found)
    else:
        _show_jobs(found)
    if has_more:
        say(f"{link.count(search).total:,} match. For more, add --offset {offset + limit}.")


def _read(link: Link, search: Search, limit: int, offset: int) -> tuple[list[JobSummary], bool]:
    page = link.search(search, None, min(limit, LONGEST_PAGE), offset)
    found = list(page.jobs)
    for read in range(LONGEST_PAGE, limit, LONGEST_PAGE):
        if page.cursor:
            page = link.search(search, page.cursor, min(limit - read, LONGEST_PAGE))
            found += page.jobs
    return found, page.cursor is not None


def _show_jobs(found: Sequence[JobSummary]) -> None:
    has_tenants = any(job.tenant for job in found)
    rows = (
        [
            job.id,
            f"{job.ensemble}.{job.task}" if job.task else job.ensemble,
            *([job.tenant and one_line(job.tenant, _LONGEST_TENANT)] if has_tenants else []),
            job.state,
            job.priority,
            ago(job.created_at),
            one_line(job.error or "", _LONGEST_ERROR),
        ]
        for job in found
    )
    headings = ["Job", "For", *(["Tenant"] if has_tenants else []), "State", "Priority", "Submitted", "Error"]
    show_table(headings, rows, "No jobs.")


def change_all(search: Search, what: Change, yes: bool, as_json: bool) -> None:
    """Say how many requests match, ask unless told `yes`, and retry or cancel them."""
    verb, done = ("Retry", "Retried") if what is Change.RETRY else ("Cancel", "Cancelled")
    link = open_link()
    count = link.count(search)
    by_state = what.among(count.by_state)
    matched, changed, skipped = sum(by_state.values()), 0, 0
    if matched:
        states = ", ".join(f"{number:,} {state}" for state, number in by_state.items())
        say(f"Found {counted(matched, 'job')} to {verb.lower()}: {states}.")
        if not yes:
            click.confirm(f"{verb} {'it' if matched == 1 else 'them all'}?", abort=True, err=True)
        try:
            with Meter(done, matched) as meter:
                for step in steps(link, search, what, count.cursor):
                    changed, skipped = changed + step.changed, skipped + step.skipped
                    meter.update(changed + skipped)
        except KeyboardInterrupt:
            say(f"Interrupted after at least {changed:,} of {matched:,}. Run the same command again for the rest.")
            leave(Exit.INTERRUPTED)
    elif count.total:
        say(f"Found {counted(count.total, 'job')}, but none in a state to {verb.lower()}.")
    if as_json:
        return show_json({"matched": matched, "changed": changed, "skipped": skipped})
    show(f"{done} {counted(changed, 'job')}")
    if skipped:
        say(what.say_skipped(skipped))
