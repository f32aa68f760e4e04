"""What the job of a user's canvas does: it launches the leaves, and when all have ended it sums them up."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from celery import Celery
from celery.exceptions import ChordError

from ...orchestration.results import TaskExecutionError, ToolResult
from ...orchestration.stored_errors import error_of, store_error
from ...orchestration.stored_outputs import stored_output
from ...queues.claims import JobClaim
from ...queues.commits import Finish, Outcome, Rewind
from ...queues.errors import DamagedRecord
from ...queues.ids import child_id, child_ids
from ...queues.job_states import SKIPPED
from ...queues.outputs import Output
from ...queues.ranges import from_ranges
from ...queues.records import JobState, Kind, StoredError, StoredJob
from ..canvas.blueprint import Blueprint, Source, assemble, launch_of, numbers_in, read_value
from .attachment import attachment_of


class CanvasDelivery:
    """One delivery of a job that has a canvas beneath it, or is a leaf of one."""

    def __init__(self, app: Celery, claim: JobClaim) -> None:
        self.app, self.claim, self.job = app, claim, claim.job
        self.broker = attachment_of(app).writer

    @cached_property
    def input_text(self) -> str:
        """The job's input: a canvas's blueprint, or a leaf's message."""
        return self.claim.input or self.broker.input_of(self.job.id)

    def next_outcome(self) -> Outcome:
        """Do what this delivery is for."""
        return self.advance(read_value(self.input_text))

    def failed(self, error: StoredError) -> Finish:
        """The job's end. A retry launches its leaves again, and those that had completed are kept."""
        return Finish(JobState.FAILED, error=error, rewind=Rewind(0))

    def fail_with(self, error: BaseException) -> Finish:
        """End the job with an error of this delivery's own."""
        return self.failed(store_error(error))

    def advance(self, blueprint: Blueprint) -> Outcome:
        """Launch a canvas beneath the job or, if that has been done, end the job with its result."""
        if self.job.journal.length == 0 and blueprint["leaves"]:
            return launch_of(blueprint, self.job.call.scope, self.broker.now)
        if self.job.journal.first_failure and (failures := self._failures(blueprint)):
            first = min(failures.values(), key=lambda leaf: leaf.history.finished or 0)
            error = error_of(first)
            self._fail_skipped_tasks(blueprint, TaskExecutionError(first.call.name, f"{error.type}: {error.message}"))
            self._call_errbacks_of_chords(blueprint, failures)
            return self.failed(replace(error, task=error.task or first.call.name))
        text, what = self.value_of(self.job.id, blueprint["result"]), f"the result of {self.job.call.name!r}"
        if self.job.call.kind is Kind.SIGNATURE:
            return Finish(JobState.COMPLETED, Output(text, raw_is_json=True).to_json(what))
        value = read_value(text)
        output = stored_output(ToolResult(value, value) if isinstance(value, str) else value, what)
        return Finish(JobState.COMPLETED, output.to_json(what))

    def value_of(self, parent_id: str, source: Source) -> str:
        """The JSON of a value that is made of the results of some of a job's leaves."""
        outputs = {entry.job.id: entry.output for entry in self.claim.prefetched}
        unread = [each for each in child_ids(parent_id, numbers_in(source)) if each not in outputs]
        for leaf_id, entry in zip(unread, self.broker.read(unread, outputs=True), strict=True):
            if entry is None or entry.output is None:
                raise DamagedRecord(f"the result of {leaf_id!r} is missing from Redis. Submit the canvas again.")
            outputs[leaf_id] = entry.output
        return assemble(source, lambda number: Output.from_json(outputs[child_id(parent_id, number)]).text)

    def _failures(self, blueprint: Blueprint) -> dict[int, StoredJob]:
        """The leaves at which a failure began, by number. As in Celery, that of a `link` affects no result."""
        numbers = [number for number, leaf in enumerate(blueprint["leaves"], 1) if not leaf["is_callback"]]
        return self._failed_among(numbers)

    def _failed_among(self, numbers: list[int]) -> dict[int, StoredJob]:
        entries = zip(numbers, self.broker.read(child_ids(self.job.id, numbers)), strict=True)
        return {
            number: entry.job
            for number, entry in entries
            if entry and entry.job.state is not JobState.COMPLETED and error_of(entry.job).type != SKIPPED
        }

    def _fail_skipped_tasks(self, blueprint: Blueprint, error: Exception) -> None:
        """Whoever gave a task its id may be waiting for its result."""
        task_ids = {
            child_id(self.job.id, number): task_id
            for number, leaf in enumerate(blueprint["leaves"], 1)
            if (task_id := leaf["message"].get("task_id")) and not leaf["is_callback"]
        }
        for entry in self.broker.read(list(task_ids)):
            if entry and entry.job.error and entry.job.error.type == SKIPPED:
                self.app.backend.mark_as_failure(task_ids[entry.job.id], error)

    def _call_errbacks_of_chords(self, blueprint: Blueprint, failures: dict[int, StoredJob]) -> None:
        """The body of a chord whose header failed has not run, so its errbacks are called from here."""
        for join in blueprint["joins"]:
            failed = next((failures[each] for each in from_ranges(join.get("chord_leaves")) if each in failures), None)
            if failed is None:
                continue
            for number in from_ranges(join["body"]):
                leaf = blueprint["leaves"][number - 1]
                if errbacks := leaf["message"].get("link_error"):
                    task_id = leaf["message"].get("task_id") or child_id(self.job.id, number)
                    self._fail_body(self.app.signature(leaf["task"], task_id=task_id, link_error=errbacks), failed)

    def _fail_body(self, body: Any, member: StoredJob) -> None:
        error = error_of(member)
        try:
            raise ChordError(f"Dependency {member.id} raised {error.type}({error.message!r})")
        except ChordError as chord_error:  # Celery takes the traceback from the stack.
            self.app.backend.chord_error_from_stack(body, chord_error)
