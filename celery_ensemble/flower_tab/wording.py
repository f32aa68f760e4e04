"""How the pages put numbers, times and states."""

import json
from datetime import UTC, datetime

from ..client.link import Progress
from ..monitoring import phrases
from ..monitoring.inspection import LimitInfo, level_name
from ..monitoring.phrases import counted
from ..orchestration.events import moment
from ..queues.ids import is_root
from ..queues.records import JobState

__all__ = ["counted", "is_root", "level_name", "moment"]  # Templates find these here too, since they know it as `say`.
STATES = tuple(JobState)
NOTHING = "\N{EM DASH}"
LONGEST = 20_000  # Characters of one text. A value may be megabytes, and a live page is sent again and again.
LOG_TONES = {"WARNING": "WAITING", "ERROR": "FAILED", "CRITICAL": "FAILED"}  # The states whose colours they take.
SECTIONS = {
    "": "Queues",
    "jobs": "Jobs",
    "failures": "Failures",
    "scheduled": "Scheduled",
    "tenants": "Tenants",
    "limits": "Limits",
    "reviews": "Reviews",
    "dead": "Dead letters",
}
DONE = {
    "approve": "The review was approved.",
    "edit": "The review was approved with your text.",
    "reject": "The review was rejected.",
    "cancel": "The job was cancelled.",
    "finished": "The job had already finished, so nothing was cancelled.",
    "retry": "The job was retried. What had completed was kept.",
    "no-retry": "Nothing was retried: the job is under way or has completed, or another job has its unique key.",
    "signal": "The signal was sent.",
    "unsent": "The job had already finished, so the signal was not sent.",
    "pause": "Paused. Steps that are running will finish, and no others will start.",
    "no-pause": "That was paused already.",
    "resume": "Resumed.",
    "no-resume": "That was not paused.",
    "obsolete": "The dead letter is gone, and nothing was sent: its request is under way or has completed.",
    "replay": "The dead letter was sent again.",
    "discard": "The dead letter was discarded.",
}
NOTHING_DONE = ("finished", "no-retry", "unsent", "no-pause", "no-resume", "obsolete")


def duration(seconds: float | None) -> str:
    """A length of time, in at most two units."""
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.{2 if seconds < 10 else 3}g} s"
    whole = round(seconds)
    size, unit, part, small = next(
        each for each in ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s")) if whole >= each[0]
    )
    rest = whole % size // part
    return f"{whole // size} {unit}" + (f" {rest} {small}" if rest else "")


def millis(milliseconds: float) -> str:
    """As `duration`, but no time at all is a dash."""
    return duration(milliseconds / 1000 or None)


def ago(then: datetime) -> str:
    """How long ago a moment was."""
    seconds = (datetime.now(UTC) - then).total_seconds()
    return f"{duration(int(seconds))} ago" if seconds >= 1 else "just now"


def until(then: datetime) -> str:
    """How long it is until a moment."""
    seconds = (then - datetime.now(UTC)).total_seconds()
    return f"in {duration(int(seconds))}" if seconds >= 1 else "now"


def clock(when: datetime) -> str:
    """A moment, to the second."""
    return f"{when:%Y-%m-%d %H:%M:%S} UTC"


def number(value: float | None) -> str:
    """A whole number, or a dash for none."""
    return f"{value:,.0f}" if value else NOTHING


def cost(value: float) -> str:
    """Prices name no currency."""
    if not value:
        return NOTHING
    if value < 0.0001:
        return "< 0.0001"
    return f"{value:,.4f}" if value < 1 else f"{value:,.2f}"


def percent(part: float | None) -> str:
    """A part of 1, or a dash for none."""
    if not part:
        return NOTHING
    return f"{part:.0%}" if part >= 0.01 else "< 1%"


def progress(reported: Progress) -> str:
    """How much is done, and of how much if that is known."""
    return f"{reported.done:,.12g}" + ("" if reported.total is None else f" of {reported.total:,.12g}")


def as_json(value: object) -> str:
    """A value as JSON for people to read."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def sentence(text: str) -> str:
    """An error's message, which begins in lower case."""
    return cut(text[:1].upper() + text[1:], 2000)


def cut(text: str, most: int = LONGEST) -> str:
    """JSON can hold half of a surrogate pair, and a page cannot."""
    text = text if len(text) <= most else f"{text[:most]}\N{HORIZONTAL ELLIPSIS}"
    return text.encode(errors="replace").decode()


def allowance(limit: LimitInfo) -> str:
    """What a rate limit allows."""
    return phrases.allowance(limit, f"per {duration(limit.per_seconds)}") or NOTHING
