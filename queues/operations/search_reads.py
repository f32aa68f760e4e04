"""Searches for requests. Each script reads a bounded piece of a few queues' indexes, and the pieces are merged here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from ..records import JobState, StoredJob
from ..searches import Row, Search, StoredFailure, failure_of
from ..stores.scripts import Script
from .job_reads import JobReads

_START = Script("reads/search_start", read_only=True)
_SEARCH = Script("reads/search", read_only=True)
_SIZES = Script("reads/search_sizes", read_only=True)
_FAILURES = Script("reads/failures", read_only=True)

# For one script. A queue has an index for each of seven states, and each costs a few commands to open.
_QUEUES_AT_ONCE, _ROWS_AT_ONCE, _FAILURES_AT_ONCE = 12, 200, 100
# For each queue, so that grouping stays quick: its latest kinds of failure, and the latest that release 1.0.0 left.
_MOST_FAILURES, _MOST_UNLABELLED = 1000, 5000


@dataclass(frozen=True)
class OpenSearch:
    """A search as scripts take it: with the names of its queues, and with times on Redis's clock."""

    search: Search
    began: int
    queues: Sequence[str]
    states: Sequence[JobState]
    earliest: int
    latest: int
    only_unlabelled: bool = False  # only those that release 1.0.0 ended, which no index of errors has

    def pieces(self) -> Iterator[dict[str, Any]]:
        """The arguments of search_sources.lua, for a few queues at a time."""
        search = self.search
        for first in range(0, len(self.queues), _QUEUES_AT_ONCE):
            yield {
                "queues": self.queues[first : first + _QUEUES_AT_ONCE],
                "states": self.states,
                "tenant": search.tenant,
                "tags": search.tags,
                "error": search.error,
                "task": search.failed_task,
                "only_unlabelled": self.only_unlabelled,
                "earliest": self.earliest,
                "latest": self.latest,
            }


class SearchReads(JobReads):
    """Finds, counts and groups requests."""

    def open_search(self, search: Search, began: int | None = None) -> OpenSearch:
        """Begin a search, or take up one that `began` earlier."""
        named = search.within
        if search.ensemble is not None:
            named = [search.ensemble] if named is None or search.ensemble in named else []
        reply = self._after_due_work(partial(self._call, _START, with_queues=named is None)).fields
        began = reply["now"] if began is None else began
        queues = reply.get("queues", []) if named is None else sorted(set(named))
        return OpenSearch(search, began, queues, search.states, *search.times(began))

    def search_rows(
        self, opened: OpenSearch, after: Row | None = None, *, oldest_first: bool = False, piece: int = _ROWS_AT_ONCE
    ) -> Iterator[Row]:
        """The rows that match, from just after one. They are read as they are needed, a `piece` at a time."""
        while True:
            rows, stops = list[Row](), list[Row]()
            for arguments in opened.pieces():
                reply = self._call(
                    _SEARCH, **arguments, after=after, oldest_first=oldest_first, count=min(piece, _ROWS_AT_ONCE)
                ).fields
                rows += map(Row._make, reply.get("rows", ()))
                if "stopped_at" in reply:
                    stops.append(Row._make(reply["stopped_at"]))
            # Beyond the first stop, some queues have not been read.
            after = (min if oldest_first else max)(stops, default=None)
            for row in sorted(rows, reverse=not oldest_first):
                if after is None or (row <= after if oldest_first else row >= after):
                    yield row
            if after is None:
                return

    def matching(self, opened: OpenSearch, rows: Sequence[Row]) -> Iterator[tuple[Row, StoredJob]]:
        """Those of some rows whose requests are still there and still match, each with its record."""
        for row, entry in zip(rows, self.read((row.job_id for row in rows), skip_damaged=True), strict=True):
            if entry and opened.search.matches(entry.job):
                yield row, entry.job

    def _sizes(self, opened: OpenSearch) -> Iterator[dict[str, Any]]:
        for arguments in opened.pieces():
            yield from self._call(_SIZES, **arguments).fields.get("sizes", ())

    def count_requests(self, opened: OpenSearch) -> Counter[JobState]:
        """How many match in each state. With one filter besides the queue, the state and the time, no row is read."""
        counts = Counter[JobState]()
        for source in self._sizes(opened):
            state = JobState(source["state"])
            alone = replace(opened, queues=[source["queue"]], states=[state])
            counts[state] += source["size"] if source["exact"] else sum(1 for _ in self.search_rows(alone))
        return Counter({state: count for state, count in counts.items() if count})

    def failures(self, opened: OpenSearch) -> Iterator[StoredFailure]:
        """The failures within a search's queues, states and times. One kind may come more than once."""
        for source in self._sizes(opened):
            alone = replace(opened, queues=[source["queue"]], states=[JobState(source["state"])])
            yield from self._labelled_failures(alone)
            rows = list(islice(self.search_rows(replace(alone, only_unlabelled=True)), _MOST_UNLABELLED))
            for row, job in self.matching(alone, rows):
                yield StoredFailure(source["queue"], *failure_of(job), 1, row.time, row.time, job.id)

    def _labelled_failures(self, alone: OpenSearch) -> Iterator[StoredFailure]:
        (queue,), (state,) = alone.queues, alone.states
        read = partial(self._call, _FAILURES, queue=queue, state=state, earliest=alone.earliest, latest=alone.latest)
        for offset in range(0, _MOST_FAILURES, _FAILURES_AT_ONCE):
            reply = read(offset=offset, count=_FAILURES_AT_ONCE).fields
            for group in reply.get("groups", ()):
                error, _, task = group.pop("failure").partition("\n")
                yield StoredFailure(queue, error, task, **group)
            if not reply["has_more"]:
                return
