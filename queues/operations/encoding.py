"""Turns the broker's types into the tables that scripts take, and scripts' replies back into them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .. import values
from ..claims import Charge, JobClaim, TaskClaim
from ..commits import (
    AwaitChildren,
    AwaitKey,
    AwaitPermit,
    AwaitTimer,
    Commit,
    Finish,
    NewJob,
    Outcome,
    Requeue,
    Restart,
)
from ..errors import DamagedRecord
from ..ranges import to_ranges
from ..records import Entry, StoredJob
from ..requests import NewRequest
from .caller import Reply, Texts, present

_JOB = TypeAdapter(StoredJob)
_REVOKED_JOB = re.compile(r'\{"revoked":"([^"]*)",')  # as adopted_tasks.lua marks a message


class Payloads(Texts):
    """Inputs and outputs on their way to a script. Their large parts gather in `parts`, each once."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[str, str] = {}
        self.owner: str | None = None  # of the large parts that are added next

    def add_json(self, text: str | None) -> int | None:
        """Add an input or an output, and return its place."""
        if text is None:
            return None
        outline, parts = values.split(text, self.owner)
        self.parts.update(parts)
        return self.add(outline)

    def add_parts(self) -> dict[str, int | None] | None:
        """Send along the large parts that have gathered, and return the place of each."""
        parts, self.parts = self.parts, {}
        return {digest: self.add(text) for digest, text in parts.items()} or None


def encode_request(request: NewRequest, payloads: Payloads) -> dict[str, Any]:
    """A request, as dispatch.lua takes it."""
    return present(
        id=request.id,
        call=request.call,
        request=present(home=request.call.queue, reply_to=request.reply_to, notify=request.notify),
        input=payloads.add_json(request.input),
        values=payloads.add_parts(),
    )


def encode_child(child: NewJob, payloads: Payloads) -> dict[str, Any]:
    """A child, as launches.lua takes it."""
    if child.encoded:
        return child.encoded
    encoded = present(
        number=child.number,
        call=child.call,
        place=child.place,
        request=child.home and {"home": child.home},
        input=payloads.add_json(child.input),
        output=payloads.add_json(child.output),
        undo_input=payloads.add_json(child.undo_input),
    )
    if child.input is None and child.output is None:
        child.encoded = encoded
    return encoded


def _encode_outcome(outcome: Outcome, payloads: Payloads) -> dict[str, Any]:
    match outcome:
        case Finish():
            output = payloads.add_json(outcome.output)
            return present(
                kind="finish", state=outcome.state, output=output, error=outcome.error, rewind=outcome.rewind
            )
        case AwaitChildren():
            return present(
                kind="children",
                reason=outcome.reason,
                first_child=outcome.ranges[0],
                released=to_ranges(sorted(child.number for child in outcome.children if not child.place.after)),
                halts_on_failure=outcome.halts_on_failure,
                children_to_prefetch=outcome.children_to_prefetch,
                ends_with=outcome.ends_with,
                by_doer=outcome.by_doer or None,
                race=outcome.race,
                last_with_undo=outcome.last_with_undo,
                unwanted=outcome.unwanted,
            )
        case AwaitTimer():
            return present(
                kind="timer", reason=outcome.reason, delay=outcome.delay, rewind=outcome.rewind, is_poll=outcome.is_poll
            )
        case AwaitPermit():
            return present(kind="permit", reason=outcome.reason, need=outcome.need, pause=outcome.pause)
        case AwaitKey():
            return present(kind="start", unique=outcome.unique)
        case Requeue():
            return present(kind="queue", queue=outcome.queue)
        case Restart():
            return present(kind="restart", input=payloads.add(outcome.input))


def encode_commit(commit: Commit, payloads: Payloads) -> dict[str, Any]:
    """A commit, as commits.lua takes it, but for the children and joins that it writes."""
    outcome, payloads.owner = commit.outcome, commit.value_owner
    return present(
        job_id=commit.lease.job_id,
        token=commit.lease.token,
        outcome=_encode_outcome(outcome, payloads),
        busy=commit.busy,
        usage=commit.usage,
        model=commit.model,
        charged=commit.charged,
        budget=commit.budget,
        journal_length=outcome.ranges[-1] if isinstance(outcome, AwaitChildren) else commit.journal_length,
        repeatable_for_inputs=outcome.repeatable_for_inputs if isinstance(outcome, AwaitChildren) else None,
        attempt_state=commit.attempt_state,
        patches=commit.patches,
    )


def decode_job(text: bytes) -> StoredJob:
    """A record from its JSON. Raises DamagedRecord."""
    try:
        return _JOB.validate_json(text)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        where = ".".join(map(str, problem["loc"])) or "the record"
        raise DamagedRecord(
            f"a job's record is damaged, or was written by a later release ({where}: {problem['msg']}). "
            "Upgrade celery-ensemble, or submit the request again under a new id."
        ) from None


def _if_whole(stored: str | None) -> str | None:
    """The large parts of an outline are read by the code that needs them, and not by whoever claims."""
    return None if stored is None or values.is_outline(stored) else stored


def decode_claim(fields: Mapping[str, Any], reply: Reply) -> TaskClaim | JobClaim:
    """A claim, from what handout.lua made. Raises DamagedRecord."""
    message = fields["token"], fields["queue"], fields["deaths"], fields["returns"]
    charge = Charge(**fields["charge"]) if "charge" in fields else None
    if "job" not in fields:
        envelope = reply.text(fields["envelope"]) or ""
        if cancelled := _REVOKED_JOB.match(envelope):
            return TaskClaim(*message, envelope, revoked=True, job_id=cancelled[1], charge=charge)
        return TaskClaim(*message, envelope, "revoked" in fields, fields.get("job_id"), charge=charge)
    prefetched = [
        Entry(decode_job(reply.texts[each["job"]]), output=output)
        for each in fields.get("prefetched", ())
        if (output := _if_whole(reply.text(each["output"])))
    ]
    job = decode_job(reply.texts[fields["job"]])
    return JobClaim(*message, job, _if_whole(reply.text(fields.get("input"))), prefetched, charge=charge)
