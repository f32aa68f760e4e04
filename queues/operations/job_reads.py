"""Reads jobs. No read's script writes; where a timer is overdue, the read has it fired and looks again."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from typing import Any

from pydantic_core import from_json

from .. import values
from ..errors import DamagedRecord, JobNotFound, RequestConflict, no_such_job
from ..figures import EventPage, Position, StoredEvent
from ..ids import is_root, root_id
from ..records import Entry, JobState, Kind, StoredJob
from ..start_records import WaitForStart
from ..stores.scripts import Script
from .caller import Reply
from .encoding import decode_job
from .job_operations import JobOperations
from .keys import REQUEST_FIELDS, join_field, request_key, undo_field, value_field

_JOBS = Script("reads/jobs", read_only=True)
_EVENTS = Script("reads/events", read_only=True)
_POSITION = Script("reads/position", read_only=True)
_LISTING = Script("reads/listing", read_only=True)
_SCHEDULED = Script("reads/scheduled", read_only=True)
_REVIEWS = Script("reads/reviews", read_only=True)

_JOBS_AT_ONCE = 200


def _is_overdue(job: StoredJob, now: int) -> bool:
    return not job.is_finished and any(at is not None and at <= now for at in (job.deadline, job.wakes_at))


def _event(request_id: str, number: int, stored: list[Any]) -> StoredEvent:
    at, path, what, kind, name, *detail = stored
    return StoredEvent(number, at, request_id + path, what, Kind(kind), name, detail[0] if detail else {})


class JobReads(JobOperations):
    """The reads of jobs, their events and their listings."""

    def read(
        self, job_ids: Iterable[str], *, inputs: bool = False, outputs: bool = False, skip_damaged: bool = False
    ) -> Iterator[Entry | None]:
        """One entry for each id, or None for one that is unknown. A listing may `skip_damaged` records as if they
        were; otherwise they raise DamagedRecord."""
        unread, batch = iter(job_ids), list[str]()
        while batch := batch + list(islice(unread, _JOBS_AT_ONCE - len(batch))):
            reply = self._call(_JOBS, job_ids=batch, inputs=inputs, outputs=outputs)
            for fields in reply.fields["entries"]:
                try:
                    entry = self._entry(fields, reply)
                except (DamagedRecord, JobNotFound):  # The request may expire before its large values are read.
                    if not skip_damaged:
                        raise
                    entry = None
                yield entry
            batch = batch[len(reply.fields["entries"]) :]

    def find(self, job_id: str, *, inputs: bool = False, outputs: bool = False) -> Entry | None:
        """A job as it is stored, or None."""
        return next(self.read([job_id], inputs=inputs, outputs=outputs))

    def input_of(self, job_id: str) -> str:
        """A job's input, as JSON."""
        entry = self.find(job_id, inputs=True)
        return (entry and entry.input) or "null"

    def undo_input_of(self, job_id: str) -> str | None:
        """The input that is stored with a child for its undo, until that begins."""
        (text,) = self._persist(lambda: self.store.hash_fields(request_key(root_id(job_id)), [undo_field(job_id)]))
        return None if text is None else self._whole(job_id, text.decode())

    def get(self, job_id: str, *, outputs: bool = False) -> Entry:
        """A job as it is now, even if its deadline passed while no worker ran. Raises JobNotFound."""

        def look() -> tuple[Reply, Entry]:
            reply = self._call(_JOBS, job_ids=[job_id], outputs=outputs, report_work=True)
            if entry := self._entry(reply.fields["entries"][0], reply):
                return reply, entry
            raise no_such_job(job_id)

        reply, entry = look()
        return look()[1] if self._bring_up_to_date(entry.job, reply) else entry

    def get_if_finished(self, job_id: str) -> Entry | None:
        """A job with its output, or None if it has not finished. Raises JobNotFound."""
        if glanced := self._glance(job_id):
            job, output = glanced
            if job.is_finished:
                return Entry(job, output=self._whole(job_id, output))
            if job.deadline is None:  # Only a worker can end it, so nothing that is overdue matters.
                return None
        entry = self.get(job_id, outputs=True)
        return entry if entry.job.is_finished else None

    def _glance(self, job_id: str) -> tuple[StoredJob, str | None] | None:
        """A request and its stored output by one plain command, which costs Redis a twentieth of a script. Gives None
        for whatever needs the script: a child, a request of format 1, and anything missing or damaged."""
        if not is_root(job_id):
            return None
        with suppress(DamagedRecord, UnicodeError):
            text, output = self._persist(lambda: self.store.hash_fields(request_key(job_id), REQUEST_FIELDS))
            if text:
                return decode_job(text), None if output is None else output.decode()
        return None

    def _bring_up_to_date(self, job: StoredJob, reply: Reply) -> bool:
        """Fire what is overdue, since no worker may be there to. Returns whether the job may have changed."""
        if job.is_finished:
            return False
        if _is_overdue(job, reply.fields["now"]):
            with suppress(RequestConflict):  # A worker of 1.0.0 has the request, and will see to it.
                self.catch_up(job.id)
            return True
        if reply.work_due_in == 0:
            self.advance()
        return reply.work_due_in == 0

    def _after_due_work(self, read: Callable[[], Reply]) -> Reply:
        reply = read()
        if reply.work_due_in != 0:
            return reply
        self.advance()
        return read()

    def _entry(self, fields: dict[str, int], reply: Reply) -> Entry | None:
        if "job" not in fields:
            return None
        job = decode_job(reply.texts[fields["job"]])
        stored_input, stored_output = reply.text(fields.get("input")), reply.text(fields.get("output"))
        return Entry(job, self._whole(job.id, stored_input), self._whole(job.id, stored_output))

    def _whole(self, job_id: str, stored: str | None) -> str | None:
        if stored is None or not values.is_outline(stored):
            return stored
        return values.join(stored, partial(self._read_part, job_id))

    def _read_part(self, job_id: str, digest: str) -> str:
        """A plain command, since a script would copy the value twice more."""
        key = request_key(root_id(job_id))
        part: bytes | None = self._persist(
            lambda: self.store.command("HGET", self.store.prefix + key, value_field(digest))
        )
        if part is None and self.find(job_id):
            raise DamagedRecord(f"a large value of job {job_id!r} is damaged. Submit the request again under a new id.")
        if part is None:
            raise no_such_job(job_id)
        return part.decode()

    def events(self, job_id: str, after: int) -> EventPage:
        """The next events of the request that a job belongs to. Raises JobNotFound."""

        def look() -> tuple[Reply, StoredJob]:
            reply = self._call(_EVENTS, job_id=job_id, after=after)
            if "job" not in reply.fields:
                raise no_such_job(job_id)
            return reply, decode_job(reply.texts[reply.fields["job"]])

        reply, job = look()
        if self._bring_up_to_date(job, reply):
            reply, job = look()
        stored = from_json(reply.texts[reply.fields["events"]])
        events = [_event(root_id(job_id), number, event) for number, event in stored]
        return EventPage(events, job.is_finished and reply.fields["is_last"], reply.fields["read_to"])

    def unfinished_members(self, job_id: str, join_number: int) -> int:
        """How many members of a join among a job's children have yet to end."""
        key = self.store.prefix + request_key(root_id(job_id))
        text = self._persist(lambda: self.store.command("HGET", key, join_field(job_id, join_number)))
        join = from_json(text) if text else None
        return int(join["size"] - join["done"]) if join else 0

    def position(self, job_id: str) -> Position | None:
        """Gives None for a job that is not QUEUED."""
        reply = self._call(_POSITION, job_id=job_id).fields
        if "position" not in reply:
            return None
        return Position(
            **{field.name: reply[field.name] for field in dataclasses.fields(Position) if field.name in reply}
        )

    def list_requests(
        self, queues: Sequence[str] | None, states: Sequence[JobState], offset: int, count: int
    ) -> list[StoredJob]:
        """A page of the requests of some queues, or of all, with the one whose state changed last first."""
        read = partial(self._call, _LISTING, queues=queues, states=states, offset=offset, count=count)
        # Ties stay in the script's order, or a job could be on two pages.
        rows = nlargest(count, self._after_due_work(read).fields.get("rows", ()), key=itemgetter("changed"))
        return [entry.job for entry in self.read((row["job_id"] for row in rows), skip_damaged=True) if entry]

    def list_scheduled(self, queues: Sequence[str] | None, offset: int, count: int) -> list[StoredJob]:
        """A page of the jobs that wait for their start, in some queues or in all, the soonest first."""
        reply = self._after_due_work(partial(self._call, _SCHEDULED, queues=queues, count=offset + count))
        rows = sorted(reply.fields.get("rows", ()), key=itemgetter("due_at", "job_id"))[offset : offset + count]
        entries = self.read((row["job_id"] for row in rows), skip_damaged=True)
        return [entry.job for entry in entries if entry and isinstance(entry.job.wait, WaitForStart)]

    def list_review_ids(self, offset: int, count: int) -> list[str]:
        """A page of the ids of the review jobs that wait, the oldest first."""
        reply = self._after_due_work(partial(self._call, _REVIEWS, offset=offset, count=count))
        return list(reply.fields.get("job_ids", ()))
