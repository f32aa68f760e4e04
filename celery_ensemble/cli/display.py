"""All output. Results go to stdout and remarks to stderr, and users' text is only ever shown as text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..queues.records import JobState

# Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NARROWEST_WRAPPED = 25  # A last column with less room than this is easier to read as one long line.
_UNLIMITED_WIDTH = 10_000  # rich wraps at some width, so it is given one that no row reaches.
_COLUMN_GAP = 2  # rich's padding.
_LONGEST_CELL = 200  # Enough for most errors' first sentences.
_READ_PER_SHOWN = 10  # A value may be megabytes, so only this many times what is shown of it is cleaned.
_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_COLOURS = {
    JobState.RUNNING: "cyan",
    JobState.WAITING: "yellow",
    JobState.COMPLETED: "green",
    JobState.FAILED: "red",
    JobState.REJECTED: "red",
    JobState.CANCELLED: "magenta",
}


def _escaped(text: str) -> str:
    """Show as escapes the characters that a terminal would act on."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = _LONGEST_CELL) -> str:
    """Shorten text for a table. JSON has the whole of it."""
    text = " ".join(_escaped(text[: _READ_PER_SHOWN * most]).split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def show(text: str) -> None:
    """Print a result, on stdout."""
    print(_escaped(text), flush=True)


def say(text: str) -> None:
    """Print a remark or an error, on stderr."""
    print(_escaped(text), file=sys.stderr, flush=True)


def fields_of(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields, without copying their values as `asdict` does."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _jsonable(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return fields_of(value) if is_dataclass(value) else dict(value)


def to_json(value: Any) -> str:
    """Write a value as one line of ASCII."""
    return json.dumps(value, default=_jsonable)


def show_json(value: Any) -> None:
    """Print a result as one line of JSON."""
    print(to_json(value), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    """Print a table. Only the last column wraps, and only on a terminal that leaves it room."""
    cells = [list(map(_cell, row)) for row in rows]
    if not cells:
        return say(if_empty)
    columns = [Column(heading, no_wrap=True) for heading in headings[:-1]]
    table = Table(*columns, Column(headings[-1], overflow="fold"), box=None, pad_edge=False)
    for row in cells:
        table.add_row(*row)
    widths = [max(len(heading), *(row[at].cell_len for row in cells)) for at, heading in enumerate(headings[:-1])]
    taken = sum(widths) + _COLUMN_GAP * len(widths)
    console = Console()
    if not sys.stdout.isatty() or console.width - taken < _NARROWEST_WRAPPED:
        console = Console(width=_UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, JobState):
        return Text(value, _COLOURS.get(value, ""))
    return Text("-" if value is None else _escaped(str(value)))


def span(seconds: float | None) -> str | None:
    """Put a duration in the largest unit that it fills."""
    if seconds is None:
        return None
    for unit, size in _SECONDS_IN.items():
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def ago(moment: datetime) -> str:
    """Say how long ago a moment was."""
    return f"{span((datetime.now(UTC) - moment).total_seconds())} ago"
