"""`ensemble submit --file`: one request for each row, under ids that a second run derives again."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

from ..client.blocking import Client
from ..client.broker_link import BrokerLink
from ..client.link import Link
from ..monitoring.phrases import counted
from ..queues.errors import InvalidRequest, QueueFull
from ..queues.operations.caller import BATCH_ITEMS
from ..queues.payloads import dump, fingerprint
from ..queues.records import FINISHED, JobState
from ..queues.requests import WorkRequest, new_request
from .display import one_line, say, show, show_json
from .exits import Exit, leave
from .meter import Meter
from .outcomes import Wait, outcome
from .reader import read_rows
from .reader.row import Row
from .results_file import write_results

_LONGEST_NAME = 150  # A row's id adds a digest and a count to the name, and must still be a valid id.
# While a queue is full, the pause between tries doubles. It starts short, since a busy queue soon has room.
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0


def _check_keys(path: Path, rows: Sequence[Row], template: WorkRequest) -> None:
    """A row that cannot fill the unique key is found before any is sent."""
    for row in rows:
        try:
            new_request("", replace(template, input=row.input))
        except InvalidRequest as error:
            raise InvalidRequest(f"{path}: line {row.line}: {error}") from None


class Batch:
    """The requests for a file's rows.

    A row's id is the batch's name, a digest of the row, and which copy of that row it is. The default name is a
    digest of all the rows and the tenant. Were it the file's name, a row of today's orders.csv that was in yesterday's
    too would silently not run.
    """

    def __init__(self, path: Path, ensemble: str, template: WorkRequest, name: str | None) -> None:
        if name and len(name) > _LONGEST_NAME:
            raise InvalidRequest(f"the batch's --id has {len(name)} characters. Give at most {_LONGEST_NAME}.")
        self.ensemble, self.rows = ensemble, read_rows(path)
        digests = [
            fingerprint(f"{ensemble} {template.task}", dump(row.input, f"{path}: line {row.line}")) for row in self.rows
        ]
        name = name or blake2b("".join([*digests, template.tenant or ""]).encode(), digest_size=4).hexdigest()
        if template.unique:
            _check_keys(path, self.rows, template)
        copies: Counter[str] = Counter()
        self.requests = []
        self._job_ids: dict[str, str] = {}  # by request id; they differ for a row that its unique key said to skip
        for row, digest in zip(self.rows, digests, strict=True):
            copies[digest] += 1
            self.requests.append(replace(template, input=row.input, request_id=f"{name}-{digest}-{copies[digest]}"))

    def run(self, link: Link, wait: bool, timeout: float | None, output: Path | None, as_json: bool) -> None:
        """Submit the rows that are missing, and report on all of them, after waiting if `wait` is set."""
        patience = Wait(timeout)
        results = []
        self._submit(link, patience)
        with Meter("Finished", len(self.rows), shown=wait) as meter:
            for result in self._results(link, patience if wait else None):
                results.append(result)
                if not output:
                    self._show(result, as_json)
                meter.update(len(results))
        if output:
            write_results(output, results)
        if wait:
            states = Counter(result["state"] for result in results)
            summary = ", ".join(f"{count:,} {state.lower()}" for state, count in states.items())
            say(f"{summary}. The results are in {output}." if output else f"{summary}.")
            if states.keys() - FINISHED:
                raise TimeoutError("not every job has finished. They go on; run the same command again for the rest.")
            if states.keys() - {JobState.COMPLETED}:
                leave(Exit.FAILED)

    def _submit(self, link: Link, patience: Wait) -> None:
        fresh = self.requests
        if isinstance(link, BrokerLink):
            found = link.broker.read(request.request_id for request in fresh)
            fresh = [request for request, entry in zip(fresh, found, strict=True) if not entry]
        self._send(Client._over(link), fresh, patience)
        remark = f"Submitted {counted(len(fresh), 'row')} to {self.ensemble}."
        if before := len(self.rows) - len(fresh):
            remark += f" {counted(before, 'row')} had been submitted before; to run such rows again, give a new --id."
        say(remark)

    def _send(self, client: Client, requests: list[WorkRequest], patience: Wait) -> None:
        """Send requests in parts, waiting for room whenever the queue is full."""
        done = 0
        size = BATCH_ITEMS
        pause = 0.0
        said_full = False
        with Meter("Submitted", len(requests)) as meter:
            while part := requests[done : done + size]:
                try:
                    jobs = client.submit_many(self.ensemble, part)
                except QueueFull as error:
                    if not patience.left:
                        raise QueueFull(f"{error} The same command goes on from where this one stopped.") from None
                    if not said_full:
                        say(f"Waiting for room: {str(error).partition('. ')[0]}.")
                        said_full = True
                    time.sleep(pause)
                    pause = min(pause * 2 or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                    size = 1  # Some of the part may have been accepted. Going on one by one finds how many.
                else:
                    self._job_ids.update((request.request_id, job.id) for request, job in zip(part, jobs, strict=True))
                    done += len(part)
                    size = min(size * 2, BATCH_ITEMS)
                    pause = 0
                    meter.update(done)

    def _results(self, link: Link, patience: Wait | None) -> Iterator[dict[str, Any]]:
        for row, request in zip(self.rows, self.requests, strict=True):
            job_id = self._job_ids.get(request.request_id, request.request_id)
            result = {"line": row.line, "id": job_id, "input": row.input}
            if patience and (response := patience.response(link, job_id)):
                result.update(outcome(response))
            elif patience:
                result["state"] = link.status(job_id).state
                # It may have finished between the two looks.
                if result["state"] in FINISHED and (response := link.response(job_id, 0)):
                    result.update(outcome(response))
            yield result

    def _show(self, result: dict[str, Any], as_json: bool) -> None:
        if as_json:
            return show_json(result)
        note = result.get("error") or result.get("result") or ""
        line = str(result["line"]).ljust(len(str(self.rows[-1].line)))
        show(f"line {line}  {result['id']}  {result.get('state', ''):9}  {one_line(note)}".rstrip())
