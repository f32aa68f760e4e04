"""Reviews as jobs: opening one, showing it, and recording its decision.

A review's input holds what is asked, and its output the decision. Only this file reads or writes either.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...queues.broker import Broker
from ...queues.commits import NewJob
from ...queues.durations import millis, seconds
from ...queues.errors import DamagedRecord, ReviewClosed
from ...queues.ids import review_id, root_id, split_review_id
from ...queues.logs import warn_now_and_then
from ...queues.operations.job_operations import Verdict
from ...queues.payloads import dump, dump_envelope, fingerprint
from ...queues.records import Call, Entry, JobState, Kind, StoredError
from ..definitions.review import Decided, Decision, PendingReview, Review
from ..events import moment
from .job import RunningJob


async def ask(
    running: RunningJob, review: Review, text: str, key: str | None = None, schema: dict[str, Any] | None = None
) -> str:
    """Returns the text as it was approved or edited. A `key` stands in for text that a replay may not repeat, and
    `schema` tells reviewers what an edit must fit."""
    encoded = dump(text, "the text under review")
    question = {"prompt": review.prompt, "text": text, **({} if schema is None else {"schema": schema})}
    shown = dump_envelope(question, "the text under review")
    call = Call(Kind.REVIEW, running.call.name, key or fingerprint("review", encoded))
    if review.timeout is not None:
        limit = seconds(review.timeout, "a review's timeout")
        call.delay = millis(limit)
        if review.on_timeout == "fail":
            call.timeout_error = StoredError("ToolError", f"the review of {call.name!r} timed out after {limit:g} s")
    child = running.journal.submit(NewJob(call, input=shown))
    child.was_awaited = True
    await running.journal.step(f"a review: {review.prompt}")
    child.raise_failure()
    decided = decision_of(child.ended)
    if decided and decided.decision.action == "edit":
        return str(decided.decision.text)
    if key:
        return str(json.loads(running.broker.input_of(child.ended.job.id))["text"])
    return text


def pending(entry: Entry) -> PendingReview:
    """A review's job, read with its input, as a reviewer sees it. Raises DamagedRecord."""
    job = entry.job
    prompt, text, schema = _question_of(entry)
    return PendingReview(
        review_id(job.id, job.journal.epoch),
        root_id(job.id),
        prompt,
        text,
        None if job.wakes_at is None else moment(job.wakes_at),
        job.ensemble,
        schema,
    )


def _question_of(entry: Entry) -> tuple[str, str, dict[str, Any] | None]:
    with suppress(json.JSONDecodeError):
        match json.loads(entry.input or "null"):
            case {"prompt": str(prompt), "text": str(text), **rest}:
                schema = rest.get("schema")
                return prompt, text, schema if isinstance(schema, dict) else None
    raise DamagedRecord(
        f"the text of review {entry.job.id!r} is damaged, so it cannot be shown. Cancel the request, and retry it."
    )


def pending_among(broker: Broker, job_ids: Iterable[str]) -> list[PendingReview]:
    """Those of some reviews' jobs that still wait. One that is damaged is left out, so that it hides no other."""
    found = []
    for entry in broker.read(job_ids, inputs=True, skip_damaged=True):
        if entry and not entry.job.is_finished:
            try:
                found.append(pending(entry))
            except DamagedRecord as error:
                warn_now_and_then(str(error))
    return found


def decision_of(entry: Entry) -> Decided | None:
    """The decision of a review's job that was read with its output, and who made it."""
    if entry.output is None:
        return None
    stored = json.loads(entry.output)
    return Decided(Decision(stored["action"], stored["text"]), stored["by"])


def find(broker: Broker, review: str) -> Entry:
    """The job of a review, open or not, with its input and its output. Raises ReviewClosed if there is none."""
    job_id, epoch = _parts_of(review)
    entry = broker.find(job_id, inputs=True, outputs=True)
    if not (entry and entry.job.call.kind is Kind.REVIEW and entry.job.journal.epoch == epoch):
        raise _unknown(review)
    return entry


def fail(broker: Broker, review: str, error: StoredError) -> None:
    """Record why a review can have no decision."""
    broker.decide(*_parts_of(review), JobState.FAILED, error=error)


def close(broker: Broker, review: str, decision: Decision, by: str | None = None) -> Decided:
    """Record a decision. Repeating one is harmless, and gives the first."""
    job_id, epoch = _parts_of(review)
    output = dump({"action": decision.action, "text": decision.text, "by": by}, "the decision")
    if decision.action == "reject":
        verdict = broker.decide(
            job_id, epoch, JobState.REJECTED, output, StoredError("ReviewRejected", str(decision.text))
        )
    else:
        verdict = broker.decide(job_id, epoch, JobState.COMPLETED, output)
    if verdict is Verdict.UNKNOWN:
        raise _unknown(review)
    if verdict is not Verdict.LATE:
        return Decided(decision, by)
    entry = broker.find(job_id, outputs=True)
    earlier = decision_of(entry) if entry else None
    if not earlier:
        raise ReviewClosed(f"review {review!r} has timed out, or its job has ended.")
    if earlier.decision != decision:
        who = f" by {earlier.by}" if earlier.by else ""
        raise ReviewClosed(f"review {review!r} was already decided{who}: {earlier.decision.action}.")
    return replace(earlier, is_repeat=True)


def _parts_of(review: str) -> tuple[str, int]:
    if parts := split_review_id(review):
        return parts
    raise _unknown(review)


def _unknown(review: str) -> ReviewClosed:
    return ReviewClosed(f"no review has the id {review!r}. List those that are pending.")
