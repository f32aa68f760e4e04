"""The command that lists limits by key."""

from collections.abc import Sequence

import click

from ..monitoring import inspection
from ..monitoring.inspection import LimitInfo
from ..monitoring.phrases import allowance
from .display import one_line, say, show_json, show_table, span
from .options import broker_option, json_option, open_redis, paged, text


@click.command()
@click.argument("key", required=False, type=text)
@paged
@json_option
@broker_option
def limits(key: str | None, limit: int, offset: int, as_json: bool) -> None:
    """List the keys of limits that are in use, the longest line first; or show one KEY, as it was filled."""
    broker = open_redis().broker
    found = inspection.limits(broker, limit, offset) if key is None else inspection.limits_of(broker, [key])
    if as_json:
        return show_json(found)
    show_limits(found, "No limit is in use." if key is None else f"Nothing holds or waits for the key {key!r}.")
    if key is None and len(found) == limit:
        say(f"There may be more: add --offset {offset + limit}.")


def show_limits(found: Sequence[LimitInfo], if_empty: str = "") -> None:
    """Print a table of limits."""
    show_table(["Limit", "Allows", "In flight", "Waiting", "Paused for", "Held by"], map(_row, found), if_empty)


def _row(limit: LimitInfo) -> list[object]:
    return [
        one_line(limit.key),
        allowance(limit, f"in {span(limit.per_seconds)}") or None,
        limit.in_flight,
        limit.waiting,
        span(limit.paused_seconds or None),
        one_line(", ".join(limit.holders)) or None,
    ]
