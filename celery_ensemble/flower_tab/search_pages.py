"""Finding requests, grouping their failures, and retrying or cancelling all that were found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tornado.web import HTTPError, url

from ..client import searching, typed_text
from ..client.job_trees import reported_progress
from ..client.link import Progress
from ..client.searching import Change
from ..monitoring import inspection
from ..monitoring.failures import failure_groups
from ..orchestration.job_summaries import JobSummary
from ..queues.broker import Broker
from ..queues.records import JobState
from ..queues.searches import Search
from .page import ROWS, Page

_MOST_GROUPS = 100  # An outage makes a few. Beyond the largest hundred, a search is of more use.


class Searching(Page):
    """A page whose address or form has the filters of a search."""

    def filters(self) -> dict[str, Any]:
        """As they were typed, for links and forms."""
        exact = {name: self.text(name) for name in ("ensemble", "tenant", "task")}
        trimmed = {name: self.text(name).strip() for name in ("error", "since", "until")}
        return {**exact, **trimmed, "state": self.state(), "tag": [each for each in self.texts("tag") if each]}

    def search(self) -> Search:
        """What those filters ask for."""
        given = self.filters()
        try:
            since, until = (
                typed_text.time_or_duration(given[name]) if given[name] else None for name in ("since", "until")
            )
            tags = typed_text.tags(given["tag"])
        except ValueError as fault:
            raise HTTPError(400, "%s", str(fault)) from None
        ensemble, tenant, task = (given[name] or None for name in ("ensemble", "tenant", "task"))
        # A row of the failures names a task, and its error may have no type, if the response was made elsewhere.
        error = given["error"] if given["error"] or task else None
        return Search(ensemble, given["state"], tenant, tags, since=since, until=until, error=error, failed_task=task)


class Jobs(Searching):
    """The requests that match."""

    section = "jobs"

    async def get(self) -> None:
        search, overview = self.search(), await self.source.ask(inspection.overview)
        counts = Counter((await self.source.ask(searching.count, replace(search, state=None))).by_state)
        by_state = {state: count for state, count in counts.items() if search.state in (None, state)}
        paging = self.paging(sum(by_state.values()))
        jobs = await self.source.ask(_page_of, search, paging.offset)
        self.show(
            "jobs",
            live=paging.page == 1 and _is_plain(search),
            overview=overview,
            jobs=jobs,
            progress=await self.source.ask(_progress_of, jobs),
            counts=counts,
            changes={what: sum(what.among(by_state).values()) for what in (Change.RETRY, Change.CANCEL)},
            paging=paging,
            by=self.filters(),
        )


def _is_plain(search: Search) -> bool:
    return search == Search(search.ensemble, search.state)


def _page_of(broker: Broker, search: Search, offset: int) -> Sequence[JobSummary]:
    if _is_plain(search):  # A listing can go straight to its last page, where a search walks there.
        return inspection.jobs(broker, search.ensemble, search.state, ROWS, offset)
    return searching.page(broker, search, limit=ROWS, skip=offset).jobs


def _progress_of(broker: Broker, jobs: Sequence[JobSummary]) -> dict[str, Progress | None]:
    begun = [job.id for job in jobs if job.state in (JobState.RUNNING, JobState.WAITING)]
    return {each.job.id: reported_progress(broker, each.job) for each in broker.read(begun, skip_damaged=True) if each}


class Failures(Searching):
    """Failed requests by ensemble, error and task, the largest group first."""

    section = "failures"

    async def get(self) -> None:
        search, overview = self.search(), await self.source.ask(inspection.overview)
        groups = await self.source.ask(failure_groups, search.ensemble, search.since, limit=_MOST_GROUPS + 1)
        by = {name: self.filters()[name] for name in ("ensemble", "since")}
        self.show(
            "failures", overview=overview, groups=groups[:_MOST_GROUPS], is_cut=bool(groups[_MOST_GROUPS:]), by=by
        )


class ChangeAll(Searching):
    """Says how many requests a retry or a cancellation would change. Each POST then takes one step, and gives the form
    for the next, so Flower keeps nothing and the change stops when its page is closed."""

    section = "jobs"

    def search(self) -> Search:
        """As on the command line, there must be a filter."""
        if (search := super().search()) == Search():
            raise HTTPError(400, "No filter is given, so this would change every job. Give one, such as a state.")
        return search

    async def get(self, what: str) -> None:
        count = await self.source.ask(searching.count, self.search())
        by_state = Change(what).among(count.by_state)
        tally = {"matched": sum(by_state.values()), "changed": 0, "skipped": 0}
        await self._show(what, tally, count.cursor, by_state)

    async def post(self, what: str) -> None:
        tally = {name: self.number(name, least=0) for name in ("matched", "changed", "skipped")}
        step = await self.source.ask(searching.change, self.search(), Change(what), self.text("cursor"))
        tally["changed"] += step.changed
        tally["skipped"] += step.skipped
        await self._show(what, tally, step.cursor, None)

    async def _show(
        self, what: str, tally: dict[str, int], cursor: str | None, by_state: dict[JobState, int] | None
    ) -> None:
        overview = await self.source.ask(inspection.overview)
        self.show(
            "change",
            settles=True,
            overview=overview,
            tally=tally,
            cursor=cursor,
            what=Change(what),
            by=self.filters(),
            by_state=by_state,
        )


ROUTES = [
    url("/ensembles/jobs", Jobs),
    url("/ensembles/failures", Failures),
    url("/ensembles/jobs/(retry|cancel)", ChangeAll),
]
