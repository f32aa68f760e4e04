"""Reads the values that operators type, on the command line and in Flower. Each raises ValueError for a bad one."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from ..queues.durations import LONGEST
from ..queues.errors import InvalidRequest

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def duration(text: str) -> float:
    """Seconds, from a number with or without a unit."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", text.strip())
    if not found or (value := float(found[1]) * _UNITS[found[2]]) > LONGEST:
        raise ValueError(f"{text!r} is not a duration. Give seconds, or a number and a unit: 90, 15m, 2h, 1d.")
    return value


def time_or_duration(given: str) -> datetime | float:
    """A time in ISO 8601 with its zone, or else seconds."""
    with suppress(ValueError):
        return duration(given)
    try:
        moment = datetime.fromisoformat(given)
    except ValueError:
        raise ValueError(f"{given!r} is no time. Give a duration such as 15m, or 2027-01-31T09:00+01:00.") from None
    if moment.utcoffset() is None:
        raise ValueError(f"{given!r} has no time zone. For UTC, give {moment:%Y-%m-%dT%H:%M}Z.")
    return moment


def tags(given: Iterable[str]) -> dict[str, str]:
    """The tags that a search is to match."""
    pairs = set(map(tag, given))
    if len(dict(pairs)) < len(pairs):
        raise ValueError("One tag is given two values, and a job has only one. Search for each in turn.")
    return dict(pairs)


def tag(given: str) -> tuple[str, str]:
    """A tag's name and its value."""
    name, equals, value = given.partition("=")
    if not equals:
        raise ValueError(f"{given!r} is not a tag. Write it as KEY=VALUE.")
    return name, value


def signal_value(given: str) -> object:
    """JSON, or else plain text."""
    try:
        return json.loads(given)
    except (ValueError, RecursionError) as error:
        if given.lstrip().startswith(("{", "[")):
            raise InvalidRequest(f"the signal's value looks like JSON, but is not: {error}. Correct it.") from None
        return given
