"""All output. Results go to stdout and remarks to stderr, and users' text is only ever shown as text."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..queues.records import JobState

# Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NARROWEST = 25
_COLOURS = {
    JobState.RUNNING: "cyan",
    JobState.WAITING: "yellow",
    JobState.COMPLETED: "green",
    JobState.FAILED: "red",
    JobState.REJECTED: "red",
    JobState.CANCELLED: "magenta",
}


def plain(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, most: int = 200) -> str:
    """For a table. JSON has the whole text."""
    text = " ".join(plain(text[: 10 * most]).split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def show(text: str) -> None:
    print(plain(text), flush=True)


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _jsonable(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return fields_of(value) if is_dataclass(value) else dict(value)


def to_json(value: Any) -> str:
    """One line of ASCII."""
    return json.dumps(value, default=_jsonable)


def show_json(value: Any) -> None:
    print(to_json(value), flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    """Only the last column wraps, and only on a terminal that leaves it room. In a pipe, a row is one line."""
    cells = [list(map(_cell, row)) for row in rows]
    if not cells:
        return say(if_empty)
    columns = [Column(heading, no_wrap=True) for heading in headings[:-1]]
    table = Table(*columns, Column(headings[-1], overflow="fold"), box=None, pad_edge=False)
    for row in cells:
        table.add_row(*row)
    taken = sum(max(len(name), *(row[at].cell_len for row in cells)) + 2 for at, name in enumerate(headings[:-1]))
    console = Console()
    if not sys.stdout.isatty() or console.width - taken < _NARROWEST:
        console = Console(width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, JobState):
        return Text(value, _COLOURS.get(value, ""))
    return Text("-" if value is None else plain(str(value)))


def span(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    unit, size = next((pair for pair in (("d", 86400), ("h", 3600), ("min", 60)) if seconds >= pair[1]), ("s", 1))
    return f"{round(seconds / size, 1):g} {unit}" if seconds >= 1 else f"{max(seconds, 0) * 1000:.0f} ms"


def ago(moment: datetime) -> str:
    return f"{span((datetime.now(UTC) - moment).total_seconds())} ago"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
