"""Runs in this process. They share one broker in memory, and so their rate limits and started ensembles."""

import os
import secrets
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial

from ...orchestration import attempt, tracing
from ...orchestration.calling import call
from ...orchestration.definitions import registry
from ...orchestration.definitions.ensemble import Ensemble, has_limits
from ...orchestration.definitions.review import Decision, PendingReview
from ...orchestration.running import reviews
from ...orchestration.running.catalog import Catalog, LocalCatalog
from ...orchestration.running.edits import check_edit
from ...orchestration.stored_errors import store_error
from ...orchestration.trails.keeping import Keeping
from ...queues.broker import Broker
from ...queues.errors import DefinitionError, InvalidRequest, ReviewClosed
from ...queues.labels import Tags, label
from ...queues.operations.keys import News
from ...queues.payloads import compact
from ...queues.priority import Priority
from ...queues.records import Entry
from ...queues.requests import NewRequest, request_call
from ...queues.stores.memory_store import MemoryStore
from .runner import Runner

_creating, _terminal = threading.Lock(), threading.Lock()


@cache
def _broker(pid: int) -> Broker:
    return Broker(MemoryStore())


def local_broker() -> Broker:
    """The broker in this process's memory."""
    with _creating:
        return _broker(os.getpid())


@contextmanager
def run_to_end(
    ensemble: Ensemble,
    share: str | None,
    text: str,
    keywords: bool = False,
    stop: Callable[[], bool] = lambda: False,
    tenant: str | None = None,
    tags: Tags = None,
) -> Iterator[Entry]:
    """Run one request on a queue of its own. Its record lasts as long as the block."""
    if registry.in_doer.get():
        raise DefinitionError(
            f"a doer called run() on {share or ensemble.name!r}, and every replay would repeat that. Use ctx.submit."
        )
    if outer := attempt.current.get():
        if has_limits(ensemble):
            raise DefinitionError(
                f"a job called run() on {share or ensemble.name!r}, which would pass its limits by, since that runs "
                "apart from the fleet. Have a doer ctx.submit it, or make it a task's handler."
            )
        tenant, tags = tenant or outer.tenant, outer.tags if tags is None else tags
    broker, queue = local_broker(), f"{ensemble.name}@{secrets.token_hex(6)}"
    catalog = LocalCatalog(broker, [ensemble], queue, Keeping(logs=False, prompts=False))  # Nobody could read them.
    request = NewRequest(str(uuid.uuid4()), request_call(ensemble.name, share, text, queue), text)
    request.call.priority, request.call.keywords = Priority.NORMAL, keywords
    label(request.call, tenant, tags)
    if trace := tracing.context():
        request.call.scope = compact({"trace": trace})
    runner = Runner(broker, catalog, [queue], published=False, on_review=partial(decide_here, catalog, ensemble, True))

    def look() -> Entry | None:
        if stop():
            broker.cancel(request.id)
        entry = broker.get(request.id, outputs=True)
        return entry if entry.job.is_finished else None

    broker.submit([request])
    try:
        runner.start()
        entry = broker.wait_for(News.DONE, request.id, look, None)
        assert entry
        yield entry
    except KeyboardInterrupt:
        broker.cancel(request.id)
        raise
    finally:
        runner.stop(wait=False)
        broker.forget_queue(queue)


def decide_here(catalog: Catalog, top: Ensemble, is_last_resort: bool, job_id: str) -> None:
    """Decide a review as a client would. The terminal is asked only if this `is_last_resort`: no client can decide."""
    broker = catalog.broker
    while not broker.catch_up(job_id):  # A wide launch may not have opened the review yet.
        pass
    entry = broker.find(job_id, inputs=True)
    if not entry or entry.job.is_finished:
        return
    review = reviews.pending(entry)
    reviewer = catalog.ensembles[review.ensemble].reviewer or top.reviewer
    if not (reviewer or is_last_resort):
        return
    with suppress(ReviewClosed):
        try:
            decision = call(reviewer or _ask_terminal, review)
            if not isinstance(decision, Decision):
                raise DefinitionError(f"the reviewer returned {decision!r}. Return a Decision.")
        except BaseException as error:
            reviews.fail(broker, review.id, replace(store_error(error), transient=False))
        else:
            reviews.close(broker, review.id, decision, "reviewer" if reviewer else "terminal")


def _ask_terminal(review: PendingReview) -> Decision:
    if not sys.stdin or sys.stdin.closed or not sys.stdin.isatty():
        raise DefinitionError(
            f"the review {review.prompt!r} has nobody to decide it: there is no terminal. "
            "Give the ensemble a reviewer, or run it on a fleet and decide from a client."
        )
    # Text under review must not be able to redraw the terminal.
    text = "".join(each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in review.text)
    with _terminal:
        print(f"\n{review.prompt}\n{text}", file=sys.stderr)
        while True:
            answer = input("[a]pprove, [e]dit or [r]eject? ").strip().lower()
            if answer in ("a", "approve"):
                return Decision.approve()
            if answer in ("e", "edit"):
                edited = input("New text: ")
                try:
                    check_edit(edited, review.schema)
                except InvalidRequest as error:
                    print(f"Error: {error}", file=sys.stderr)
                else:
                    return Decision.edit(edited)
            if answer in ("r", "reject"):
                return Decision.reject(input("Reason: "))
