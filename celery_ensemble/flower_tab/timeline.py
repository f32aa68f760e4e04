"""Splits a job's life into queued, running and parked time. Times are milliseconds on Redis's clock."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from ..queues.broker import Broker
from ..queues.records import FINISHED, StoredJob

MOST_EVENTS = 30_000
Change = tuple[int, str, Mapping[str, Any]]
_BEGINS = {"started": "running", "resumed": "running", "waiting": "parked", "retrying": "parked"}
_CHANGES = {*_BEGINS, *(state.lower() for state in FINISHED)}


class Span(NamedTuple):
    """`kind` is "queued", "running" or "parked", or "unknown" past the events that were read."""

    kind: str
    start: int
    end: int
    reason: str = ""


class History:
    """The changes of state of a request and all beneath it."""

    def __init__(self, broker: Broker, request_id: str) -> None:
        self._changes: dict[str, list[Change]] = defaultdict(list)
        self.cut_at: int | None = None
        read = 0
        while texts := broker.call("events", id=request_id, after=read).get("events"):
            if read >= MOST_EVENTS:
                self.cut_at = json.loads(texts[0])[0]
                break
            read += len(texts)
            for at, path, what, _, _, *detail in json.loads(f"[{','.join(texts)}]"):
                if what in _CHANGES:
                    self._changes[request_id + path].append((at, what, (detail and detail[0]) or {}))

    def spans(self, job: StoredJob, now: int) -> list[Span]:
        marks: list[tuple[int, str | None, str]] = []
        for at, what, detail in self._changes.get(job["id"], ()):
            if at >= job["created"]:  # After a rewind, its id may have been another job's.
                if "queued" in detail:
                    marks.append((detail["queued"], "queued", ""))
                marks.append((at, _BEGINS.get(what), detail.get("reason", "")))
        end = job.get("finished", now)
        # A wait in a queue has no event until it ends in a claim.
        queued: Any = job.get("queued")
        if self.cut_at is not None and end >= self.cut_at and "started" in job:
            marks.append((max(self.cut_at, job["started"]), "unknown", ""))
        elif queued is not None:
            ended = bool(marks) and marks[-1][1] is None and "finished" in job
            marks.insert(len(marks) - ended, (queued, "queued", ""))
        marks.append((end, None, ""))
        return [Span(kind, at, max(at, stop), why) for (at, kind, why), (stop, _, _) in pairwise(marks) if kind]


def totals(spans: Sequence[Span]) -> dict[str, int]:
    found = dict.fromkeys(("queued", "running", "parked"), 0)
    for span in spans:
        found[span.kind] = found.get(span.kind, 0) + span.end - span.start
    return found


class Scale:
    """Places times on a track that is 1,000 wide."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.length = start, max(end - start, 1)

    def paths(self, rows: Sequence[Sequence[Span]]) -> dict[str, str]:
        """For each kind of span an SVG path, in which a row is 1 high. Spans too thin to tell apart are one."""
        parts: dict[str, list[str]] = {kind: [] for kind in ("unknown", "parked", "queued", "running")}
        for y, spans in enumerate(rows):
            reached: dict[str, float] = {}
            for kind, start, end, _ in spans:
                left = min(max((start - self.start) / self.length * 1000, 0), 997)
                right = min((end - self.start) / self.length * 1000, 1000)
                # An instant of work is drawn, however short. An instant of waiting is not worth it.
                if right > reached.get(kind, -1) and (end > start or kind == "running"):
                    reached[kind] = right = max(right, left + 3)
                    parts[kind].append(f"M{left:.0f} {y}H{right:.0f}v1H{left:.0f}Z")
        return {kind: "".join(each) for kind, each in parts.items() if each}
