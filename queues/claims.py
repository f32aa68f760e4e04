"""What a consumer asks the broker for, and what it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .records import Entry, StoredJob


@dataclass(slots=True)
class Charge:
    """What a tenant was charged for a claim, in milliseconds. Work with no tenant has an empty name."""

    tenant: str
    estimate: int


@dataclass(slots=True)
class Correction:
    """What some of a tenant's claims were charged in all, and what the `count` of them that ran really took."""

    queue: str
    tenant: str
    charged: float = 0
    spent: float = 0
    count: int = 0


@dataclass(slots=True)
class ClaimOrder:
    """A request for messages. Sent again with the same `serial`, it gets the same answer."""

    consumer_id: str
    serial: int
    worker: str
    queues: list[str]  # with the one whose turn it is first
    free: int  # how many slots are free
    most: int  # that, and how many may be prefetched
    lease: int  # in milliseconds
    may_take_suspect: bool
    in_order: bool = False  # the queues take no turns: the first that has work at a level is emptied first
    broker_may_launch: bool = False  # nothing watches its deliveries; see known_launches.lua
    corrections: list[Correction] | None = None


@dataclass(slots=True)
class Lease:
    """The right to act for a running job."""

    job_id: str
    token: str


@dataclass(slots=True)
class _LeasedMessage:
    token: str
    queue: str
    deaths: int  # how many workers have died with it
    returns: int  # how often it has been given back
    charge: Charge | None = field(default=None, kw_only=True)  # only where its queue has tenants


@dataclass(slots=True)
class TaskClaim(_LeasedMessage):
    """The leased message of a plain Celery task."""

    envelope: str
    revoked: bool = False
    job_id: str | None = None  # that of its record, if it was adopted; its lease then ends with a commit


@dataclass(slots=True)
class JobClaim(_LeasedMessage):
    """The leased message of a job. Its input, and outputs that it will read, come with it if they are small."""

    job: StoredJob
    input: str | None = None
    prefetched: Sequence[Entry] = ()
    is_watched: bool = False  # Its worker sets this if it reports deliveries, as Celery's events and signals do.

    @property
    def lease(self) -> Lease:
        """What the broker asks for before it acts for this job."""
        return Lease(self.job.id, self.token)

    @property
    def starts_attempt(self) -> bool:
        """Whether this is the first delivery of an attempt."""
        return self.job.lease is not None and self.job.lease.starts_attempt


Claim = TaskClaim | JobClaim


@dataclass(slots=True)
class Answer:
    """What every call of a consumer learns."""

    now: int  # Redis's time, in milliseconds
    work_due_in: float | None  # in how many seconds there is background work, as far as the script saw


@dataclass(slots=True)
class Committed(Answer):
    """`recorded` speaks for the last commit: it is False if its lease had lapsed or its job was cancelled."""

    recorded: bool


@dataclass(slots=True)
class Claimed(Committed):
    """New claims, and whether more messages wait. `recorded` is for a claim that came with commits."""

    claims: Sequence[Claim]
    more: bool


@dataclass(slots=True)
class Renewed(Answer):
    """What a heartbeat found to do."""

    any_lapsed: bool
    any_of_format_1: bool
