"""A duration is a timedelta or a number of seconds."""

import math
from datetime import timedelta

from .errors import DefinitionError

Duration = timedelta | float
LONGEST = 100 * 365 * 86400
LIKE_A_TIMESTAMP = 1e9  # As a duration, this would be over 30 years.


def seconds(duration: Duration, what: str, *, zero: bool = False) -> float:
    """Check a duration that a user gave for `what`."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise DefinitionError(f"{what} is {duration!r}. Give a timedelta or a number of seconds.")
    if not 0 <= value <= LONGEST or (value == 0 and not zero):
        least = "zero or more" if zero else "more than zero"
        raise DefinitionError(f"{what} is {duration!r}. Give a duration of {least}, up to 100 years.")
    return float(value)


def millis(value: float) -> int:
    # 16.1 * 1000 is a little over 16100.
    return math.ceil(round(value * 1000, 6))
