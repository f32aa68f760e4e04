"""A pause for a person's decision."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ..queues.broker import Broker
from ..queues.durations import Duration, millis, seconds
from ..queues.errors import DefinitionError, ReviewClosed
from ..queues.payloads import dump, fingerprint
from ..queues.records import Entry, StoredError, StoredJob
from .events import moment
from .flow import Flow


@dataclass(frozen=True)
class Review:
    prompt: str
    timeout: Duration | None = None
    on_timeout: Literal["fail", "approve"] = "fail"

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise DefinitionError(f"a review's prompt is {self.prompt!r}. Say what the reviewer should decide.")
        if self.on_timeout not in ("fail", "approve"):
            raise DefinitionError(f"a review has on_timeout={self.on_timeout!r}. Give 'fail' or 'approve'.")
        if self.timeout is not None:
            seconds(self.timeout, "a review's timeout")


@dataclass(frozen=True)
class Decision:
    """`text` is the edited text, or the reason for a rejection."""

    action: Literal["approve", "edit", "reject"]
    text: str | None = None

    def __post_init__(self) -> None:
        if self.action != "approve" and not (self.action in ("edit", "reject") and isinstance(self.text, str)):
            raise DefinitionError(f"{self!r} is no decision. Give approve(), edit(text) or reject(reason).")

    @classmethod
    def approve(cls) -> "Decision":
        return cls("approve")

    @classmethod
    def edit(cls, text: str) -> "Decision":
        return cls("edit", text)

    @classmethod
    def reject(cls, reason: str) -> "Decision":
        return cls("reject", reason)


@dataclass(frozen=True)
class PendingReview:
    """`job_id` is that of the request at the top."""

    id: str
    job_id: str
    prompt: str
    text: str
    expires_at: datetime | None = None
    ensemble: str = ""


def check_review(review: object, owner: str) -> None:
    if review is not None and not isinstance(review, Review):
        raise DefinitionError(f"{owner} has the review {review!r}. Give Review(prompt).")


async def ask(flow: Flow, review: Review, text: str, key: str | None = None) -> str:
    """Returns the text as it was approved or edited. A `key` stands in for text that a replay may not repeat."""
    shown = dump({"prompt": review.prompt, "text": text}, "the text under review")
    name = flow.job["name"]
    job: StoredJob = {
        "kind": "review",
        "name": name,
        "input": shown,
        "key": key or fingerprint("review", dump(text, "it")),
    }
    if review.timeout is not None:
        limit = seconds(review.timeout, "a review's timeout")
        job["delay"] = millis(limit)
        if review.on_timeout == "fail":
            job["expiry"] = {
                "type": "ToolError",
                "message": f"the review of {name!r} timed out after {limit:g} s",
            }
    child = flow.submit(job)
    await flow.step(f"a review: {review.prompt}")
    decision = child.output()
    if decision.get("action") == "edit":
        return str(decision["text"])
    if key:
        return str(json.loads(flow.input_of(child.job["id"]))["text"])
    return text


def pending(entry: Entry) -> PendingReview:
    job, shown = entry["job"], json.loads(entry["input"])
    return PendingReview(
        # A review that is asked again gets a new id, so that a stale decision cannot approve new text.
        f"{job['id']}.{job.get('epoch', 0)}",
        job["id"].partition("~")[0],
        shown["prompt"],
        shown["text"],
        moment(job["wakes"]) if "wakes" in job else None,
        job["ensemble"],
    )


def close(broker: Broker, review_id: str, outcome: Decision | StoredError, by: str | None = None) -> None:
    """Record a decision, or why there can be none. Repeating a decision is harmless."""
    job_id, _, epoch = str(review_id).rpartition(".")
    unknown = ReviewClosed(f"no review has the id {review_id!r}. List those that are pending.")
    if not (epoch.isascii() and epoch.isdecimal() and len(epoch) < 10):
        raise unknown
    if not isinstance(outcome, Decision):
        broker.call("resolve", id=job_id, epoch=int(epoch), state="FAILED", error=outcome)
        return
    rejected = outcome.action == "reject"
    reply = broker.call(
        "resolve",
        id=job_id,
        epoch=int(epoch),
        state="REJECTED" if rejected else "COMPLETED",
        output=dump({"action": outcome.action, "text": outcome.text, "by": by}, "the decision"),
        error={"type": "ReviewRejected", "message": outcome.text} if rejected else None,
    )
    if reply.get("resolved"):
        return
    if not reply.get("late"):
        raise unknown
    if "output" not in reply:
        raise ReviewClosed(f"review {review_id!r} has timed out, or its job has ended.")
    earlier = json.loads(reply["output"])
    if Decision(earlier["action"], earlier["text"]) != outcome:
        who = f" by {earlier['by']}" if earlier["by"] else ""
        raise ReviewClosed(f"review {review_id!r} was already decided{who}: {earlier['action']}.")
