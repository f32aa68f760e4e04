"""What clients do to jobs: submit, cancel, retry, signal, decide and respond."""

import secrets
from collections.abc import Sequence
from enum import Enum

from ..claims import Answer
from ..durations import millis
from ..errors import QueueFull, RequestConflict, no_such_job, queue_full, queue_spoiled, tenant_full
from ..records import JobState, StoredError
from ..requests import NewRequest
from ..signal_values import as_output
from ..stores.scripts import Script
from .caller import Caller, batches
from .encoding import Payloads, encode_request

_SUBMIT = Script("jobs/submit", brings_new_work=True)
_ADOPT = Script("jobs/adopt")
_CANCEL = Script("jobs/cancel")
_REVOKE = Script("jobs/revoke")
_RETRY = Script("jobs/retry", brings_new_work=True)
_SEND_SIGNAL = Script("jobs/send_signal", brings_new_work=True)
_DECIDE = Script("jobs/decide")
_RESPOND = Script("jobs/respond")
_CATCH_UP = Script("jobs/catch_up")
_ADVANCE = Script("jobs/advance")
_UPGRADE = Script("jobs/upgrade")

_REVOCATION_SECONDS = 30 * 86400


class Verdict(Enum):
    """What became of a review's decision."""

    RECORDED = "recorded"
    LATE = "late"  # The review had ended already.
    UNKNOWN = "unknown"


def _conflict(request_id: str) -> RequestConflict:
    return RequestConflict(
        f"request id {request_id!r} is in use for another task, input or tenant. Give this request its own id."
    )


def _nonce() -> str:
    return secrets.token_hex(4)


class JobOperations(Caller):
    """The operations on whole jobs, which need no lease."""

    def submit(self, requests: Sequence[NewRequest]) -> list[str]:
        """Create requests, all on one queue. Those before a refusal stand.
        Returns the id of each one's job, which is another's if its unique key said to skip it."""
        job_ids: list[str] = []
        for batch in batches(requests, lambda request: len(request.input)):
            payloads = Payloads()
            encoded = [encode_request(request, payloads) for request in batch]
            reply = self._call(_SUBMIT, payloads, requests=encoded).fields
            if reply["accepted"] == len(batch):
                skipped = reply.get("skipped", {})
                job_ids += [skipped.get(request.id, request.id) for request in batch]
                continue
            refused = batch[reply["accepted"]]
            if "tenant_capacity" in reply:
                raise tenant_full(refused.call.tenant, reply["tenant_capacity"])
            if "capacity" in reply:
                raise queue_full(refused.queue, reply["capacity"])
            if "queue_fault" in reply:
                raise queue_spoiled(refused.queue, reply["queue_fault"])
            raise _conflict(refused.id)
        return job_ids

    def adopt(self, token: str, request: NewRequest) -> str | None:
        """Make a request of a stock producer's leased message, which comes back when the request has finished.
        It stays leased if a job answers for it already, and that job's id is returned: its own, which has finished, or
        another of its unique key, for which it is skipped."""
        payloads = Payloads()
        reply = self._call(_ADOPT, payloads, token=token, request=encode_request(request, payloads)).fields
        if "conflict" in reply:
            raise _conflict(request.id)
        return request.id if "finished" in reply else reply.get("answered_by")

    def cancel(
        self, job_id: str, why: str = "it was cancelled", *, force: bool = False, only_in: JobState | None = None
    ) -> bool:
        """Cancel a job and all beneath it; with `force`, no undo runs. Returns False if it had already finished,
        or is a request that is no longer in the state `only_in`."""
        reply = self._call(_CANCEL, job_id=job_id, why=why, force=force, only_in=only_in, nonce=_nonce()).fields
        if "found" not in reply:
            raise no_such_job(job_id)
        # No worker may be there to do the rest.
        caught_up = reply.get("caught_up", True)
        while not caught_up:
            caught_up = self.catch_up(job_id)
        return bool(reply.get("cancelled"))

    def revoke(self, task_ids: Sequence[str]) -> None:
        """Cancel the jobs among some ids, and mark the others for whichever worker claims them."""
        for batch in batches(task_ids):
            self._call(_REVOKE, task_ids=batch, remember_for=millis(_REVOCATION_SECONDS))

    def retry(self, request_id: str) -> bool:
        """Start again a request that ended badly. Returns False for any other, and while its unique key is busy."""
        nonce = _nonce()
        while True:
            reply = self._call(_RETRY, job_id=request_id, nonce=nonce).fields
            if "found" not in reply:
                raise no_such_job(request_id)
            if "has_failed_undo" in reply:
                raise RequestConflict(
                    f"an undo of job {request_id!r} failed, so a retry could do that work a second time. "
                    "Undo it by hand, and submit a new request."
                )
            if "caught_up" in reply:
                return "retried" in reply

    def send_signal(self, request_id: str, name: str, text: str, signal_id: str | None) -> bool:
        """Give a request a signal, whose value is the JSON `text`. Returns False if the request has finished."""
        payloads = Payloads()
        value = payloads.add(as_output(text))
        reply = self._call(
            _SEND_SIGNAL, payloads, job_id=request_id, name=name, value=value, signal_id=signal_id, nonce=_nonce()
        ).fields
        if "found" not in reply:
            raise no_such_job(request_id)
        if "most_unread" in reply:
            raise QueueFull(
                f"job {request_id!r} has {reply['most_unread']:,} signals that it has not taken, which is the most "
                "that it may. Send this one again later, and check that a doer receives each name that is sent."
            )
        return "accepted" in reply

    def decide(
        self, job_id: str, epoch: int, state: JobState, output: str | None = None, error: StoredError | None = None
    ) -> Verdict:
        """End a review, if it is still the one that was asked in that epoch."""
        payloads = Payloads()
        place = payloads.add_json(output)
        reply = self._call(
            _DECIDE,
            payloads,
            job_id=job_id,
            epoch=epoch,
            state=state,
            output=place,
            values=payloads.add_parts(),
            error=error,
        )
        return Verdict(reply.fields["verdict"])

    def respond(
        self, blank: NewRequest, state: JobState, output: str, error: StoredError | None, keep: float | None
    ) -> None:
        """Finish the request with `blank`'s id, or else `blank` itself, with a response that was made elsewhere.
        It is kept for `keep` seconds, or as long as its queue says."""
        payloads = Payloads()
        request, place = encode_request(blank, payloads), payloads.add_json(output)
        self._call(
            _RESPOND,
            payloads,
            request=request,
            state=state,
            output=place,
            values=payloads.add_parts(),
            error=error,
            keep=None if keep is None else millis(keep),
        )

    def catch_up(self, job_id: str) -> bool:
        """Fire a job's own timers and do a piece of its request's chores. Returns whether none are left."""
        return bool(self._call(_CATCH_UP, job_id=job_id).fields["caught_up"])

    def advance(self) -> Answer:
        """Do a piece of the fleet's background work: timers that are due, and chores."""
        reply = self._call(_ADVANCE)
        return Answer(reply.fields["now"], reply.work_due_in)

    def finish_background_work(self) -> None:
        """Do all the background work that is due. This is for a broker that no other process uses."""
        while self.advance().work_due_in == 0:
            pass

    def take_over_format_1_work(self) -> bool:
        """Take over a piece of the background work that release 1.0.0 left. Returns whether more is ready."""
        return bool(self._call(_UPGRADE).fields["more"])
