"""`ensemble doctor`: what would lose work or leave it waiting, and what to do about it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import click
from redis import ResponseError
from rich.text import Text

from ..monitoring import inspection
from ..monitoring.inspection import Overview, QueueInfo, level_name
from ..monitoring.phrases import counted
from ..queues.adapters.result_store import RESPONSES
from ..queues.figures import SpoiledKey, WorkerInfo
from ..queues.operations.header_operations import AbandonedChord
from ..queues.payloads import fingerprint
from ..queues.priority import QueueSettings
from ..queues.requests import WEBHOOKS
from ..queues.stores.redis_store import RedisStore
from .display import show_json, show_table, span
from .exits import Exit, leave
from .options import broker_option, json_option, open_redis, store_of

_NEARLY_FULL = 0.9  # Of maxmemory: late enough to mean something, and early enough to act on.
_VERSION_DIGITS = 8  # Of a fingerprint: enough to tell a few versions apart.
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@dataclass(frozen=True)
class Finding:
    """One row of the report."""

    check: str
    verdict: Literal["ok", "warning", "problem"]
    message: str


@click.command()
@json_option
@broker_option
def doctor(as_json: bool) -> None:
    """Check Redis's settings and the fleet.

    A problem makes the exit code 1; a warning does not.
    """
    broker = open_redis().broker
    workers = broker.workers()
    findings = [
        *_redis(store_of(broker)),
        *map(_spoiled_key, broker.spoiled_keys()),
        *_queues(inspection.overview(broker), workers),
        *map(_abandoned_chord, broker.abandoned_chords()),
        *(list(_settings(workers)) or [Finding("settings", "ok", "No workers disagree on aging or capacity.")]),
        *(list(_code(workers)) or [Finding("code", "ok", "No workers disagree on an ensemble's definition.")]),
    ]
    if as_json:
        show_json(findings)
    else:
        rows = ([each.check, Text(each.verdict, _COLOURS[each.verdict]), each.message] for each in findings)
        show_table(["Check", "Verdict", "Finding"], rows)
    if any(each.verdict == "problem" for each in findings):
        leave(Exit.FAILED)


def _redis(store: RedisStore) -> Iterator[Finding]:
    """A server that is too old was refused when the connection was made."""
    try:
        lines = store.command("INFO").decode(errors="replace").splitlines()
    except ResponseError:
        unseen = "This user may not run INFO. See for yourself that it is Redis 7 or later, noeviction and appendonly."
        yield Finding("version", "warning", unseen)
        return
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    server = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    yield Finding("version", "ok", f"{server} at {store.address}")
    if info.get("cluster_enabled") == "1":
        yield _cluster(info, store.prefix)
    yield _eviction(info)
    yield _persistence(info)
    used, most = int(info.get("used_memory", 0)), int(info.get("maxmemory", 0))
    if most and used > _NEARLY_FULL * most:
        remedy = "When it is full, new requests are refused. Raise maxmemory, or lower result_expires."
        yield Finding("memory", "problem" if used >= most else "warning", f"{used / most:.0%} is in use. {remedy}")


def _cluster(info: Mapping[str, str], prefix: str) -> Finding:
    """`info` is that of the node which has the fleet's keys."""
    where = f"The fleet's keys start with {prefix!r}, and are all on one node"
    if replicas := int(info.get("connected_slaves", 0)):
        return Finding("cluster", "ok", f"{where}, which has {counted(replicas, 'replica')}.")
    return Finding("cluster", "warning", f"{where}. It has no replica, so nothing can take over from it. Add one.")


def _eviction(info: Mapping[str, str]) -> Finding:
    policy = info.get("maxmemory_policy", "unknown")
    if policy == "noeviction":
        return Finding("eviction", "ok", "maxmemory-policy is noeviction.")
    return Finding(
        "eviction",
        "problem" if int(info.get("maxmemory", 0)) else "warning",
        f"maxmemory-policy is {policy}, so a full Redis deletes jobs or their results. Set it to noeviction.",
    )


def _persistence(info: Mapping[str, str]) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        return Finding("persistence", "problem", "Redis's last write to disk failed. Check its log and its disk.")
    if info.get("aof_enabled") == "1":
        return Finding("persistence", "ok", "The append-only file is on.")
    return Finding(
        "persistence",
        "warning",
        "The append-only file is off, so a restart of Redis loses all since the last snapshot, if there is one. "
        "Set appendonly to yes.",
    )


def _spoiled_key(spoiled: SpoiledKey) -> Finding:
    return Finding(
        "keys",
        "problem",
        f"The queue {spoiled.queue!r} cannot use the key {spoiled.key!r}: {spoiled.problem}. "
        "If another program owns that key, rename the queue. Otherwise delete what does not belong there.",
    )


def _abandoned_chord(chord: AbandonedChord) -> Finding:
    return Finding(
        "chords",
        "warning",
        f"The producer of the chord {chord.id.partition('/')[0]!r} fell silent {span(chord.silent_for / 1000)} ago, "
        f"before it had sent it all, so its body will not run. It expires in {span(chord.expires_in / 1000)}.",
    )


def _in_use(queue: QueueInfo) -> bool:
    """A queue's name is kept for good, even a misspelt one, and every worker with no -Q adds Celery's default."""
    if queue.name == RESPONSES:
        return False
    return bool(
        queue.depth or queue.delayed or any(queue.jobs.values()) or (queue.aging_seconds and queue.name != "celery")
    )


def _queues(seen: Overview, workers: Sequence[WorkerInfo]) -> Iterator[Finding]:
    idle = [queue for queue in seen.queues if not queue.workers and _in_use(queue)]
    if not workers:
        yield Finding("workers", "problem", "No worker is live, so nothing runs and no timer fires. Start one.")
    for queue in idle:
        unfinished = queue.depth + queue.delayed or queue.jobs["RUNNING"] + queue.jobs["WAITING"]
        if queue.name == WEBHOOKS:
            if unfinished:
                waiting = f"{counted(unfinished, 'webhook')} to send."
                yield Finding("workers", "warning", f"{waiting} If that lasts, run `ensemble gateway --webhook-host`.")
            continue
        otherwise = f"check the name and run `ensemble purge {queue.name}`"
        if not unfinished and any(queue.jobs.values()):
            otherwise = "leave it, and it is forgotten when its finished jobs expire"
        yield Finding(
            "workers",
            "problem" if unfinished else "warning",
            f"No worker serves the queue {queue.name!r}, which has {unfinished or 'nothing'} waiting. "
            f"Start one with -Q {queue.name}, or {otherwise}. "
            "Workers that are not attached are not seen here.",
        )
    if workers and all(queue.name == WEBHOOKS for queue in idle):
        yield Finding("workers", "ok", f"Every queue is served, by {counted(len(workers), 'worker')} in all.")
    if seen.dead_letters:
        yield Finding("dead-letters", "warning", f"{counted(seen.dead_letters, 'dead letter')}. See `ensemble dead`.")


def _disagreement(workers: Sequence[WorkerInfo], view: Callable[[WorkerInfo], str]) -> str | None:
    """Say which workers have which value, if they do not all have the same."""
    names_by_value = defaultdict(list)
    for worker in workers:
        names_by_value[view(worker)].append(worker.name)
    if len(names_by_value) < 2:
        return None
    parts = []
    for value, names in sorted(names_by_value.items()):
        first, *others = sorted(names)
        parts.append(f"{value} on {first} and {len(others)} more" if others else f"{value} on {first}")
    return "; ".join(parts)


def _aging(settings: QueueSettings) -> str:
    if not settings.interval:
        return "none"
    return f"every {settings.interval / 1000:g} s up to {level_name(settings.ceiling or 0)}"


_SETTINGS: dict[str, Callable[[QueueSettings], str]] = {
    "aging": _aging,
    "capacity": lambda settings: str(settings.capacity or "none"),
    "result_expires": lambda settings: span((settings.keep or 0) / 1000 or None) or "never",
    "priority steps": lambda settings: f"{settings.steps} joined by {settings.sep!r}",
}


def _setting(describe: Callable[[QueueSettings], str], worker: WorkerInfo) -> str:
    return describe(worker.settings or QueueSettings())


def _settings(workers: Sequence[WorkerInfo]) -> Iterator[Finding]:
    # An ensemble that was started in a process follows the queue's settings, and publishes none.
    publishers = [worker for worker in workers if worker.settings]
    for queue in sorted({queue for worker in publishers for queue in worker.queues}):
        for what, describe in _SETTINGS.items():
            view = partial(_setting, describe)
            if split := _disagreement([worker for worker in publishers if queue in worker.queues], view):
                remedy = "The last to start wins. Give them the same."
                yield Finding("settings", "problem", f"The workers of {queue!r} disagree on {what}: {split}. {remedy}")


def _code(workers: Sequence[WorkerInfo]) -> Iterator[Finding]:
    names = {name for worker in workers for name in worker.ensembles}
    for name in sorted(names):
        # A worker that serves only other ensembles' queues never runs its copy of this one.
        running = [
            worker
            for worker in workers
            if name in worker.queues or (name in worker.ensembles and set(worker.queues) - names)
        ]
        if split := _disagreement(running, partial(_version, name)):
            remedy = "That is to be expected during a deploy; otherwise restart the old ones."
            yield Finding("code", "problem", f"The workers of {name!r} run different code: {split}. {remedy}")


def _version(ensemble: str, worker: WorkerInfo) -> str:
    published = worker.ensembles.get(ensemble)
    return fingerprint(ensemble, json.dumps(published))[:_VERSION_DIGITS] if published else "none"
