"""OpenTelemetry, in a process that has set it up: a span for each step, all in the caller's trace."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from ..queues.records import Commit, StoredJob


def enabled() -> bool:
    return "opentelemetry.trace" in sys.modules


def context() -> dict[str, str]:
    """The current span, as W3C headers. Baggage is left out, since it may hold secrets."""
    carrier: dict[str, str] = {}
    if enabled():
        _propagator().inject(carrier)
    return carrier


def _propagator() -> Any:
    return import_module("opentelemetry.trace.propagation.tracecontext").TraceContextTextMapPropagator()


@contextmanager
def span(job: StoredJob, parent: Mapping[str, str]) -> Iterator[Any]:
    trace = sys.modules["opentelemetry.trace"]
    attributes = {
        "ensemble.name": job["ensemble"],
        "ensemble.job_id": job["id"],
        "ensemble.kind": job["kind"],
        "ensemble.attempt": job.get("attempts", 1),
        "messaging.destination.name": job["queue"],
    }
    with trace.get_tracer("celery_ensemble").start_as_current_span(
        job["task"], _propagator().extract(parent), trace.SpanKind.CONSUMER, attributes
    ) as current:
        yield current


def finish(current: Any, commit: Commit) -> None:
    current.set_attribute("ensemble.state", commit.state or "WAITING")
    if commit.usage:
        current.set_attributes(
            {f"gen_ai.usage.{name}": commit.usage[name] for name in ("input_tokens", "output_tokens")}
        )
    if commit.error:
        current.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR, commit.error["type"])
