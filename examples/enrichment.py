"""Fetch documents, have a model extract the facts of each, and store them in SQLite.

    celery -A examples.enrichment worker
    python -m examples.enrichment https://example.com/a.txt https://example.com/b.txt

Run the second command again after a failure: it retries only the steps that failed.
The OPENAI_* variables name the provider, ENRICHMENT_MODEL the model and ENRICHMENT_DB the database.
"""

import hashlib
import os
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.error import HTTPError
from urllib.request import urlopen

from pydantic import BaseModel, Field

from celery_ensemble import (
    Budget,
    Client,
    Ensemble,
    InvalidInput,
    JobNotFound,
    Model,
    NotFound,
    Priority,
    RateLimit,
    Task,
    TaskContext,
    WorkRequest,
    create_app,
)

MOST_BYTES = 40_000


class Facts(BaseModel):
    title: str
    summary: str = Field(description="One sentence")
    year: int | None = Field(default=None, ge=1000, le=2100, description="When it was written, if it says")


def download(ctx: TaskContext) -> str:
    url = ctx.inputs["url"]
    if not url.startswith(("http://", "https://")):
        raise InvalidInput(f"{url!r} is not a web address.")
    try:
        with urlopen(url, timeout=30) as response:
            return str(response.read(MOST_BYTES).decode(errors="replace"))
    except HTTPError as error:
        if error.code == 404:
            raise NotFound(f"there is no document at {url}.") from None  # A ToolError uses none of the retries.
        raise


def save(ctx: TaskContext) -> str:
    facts = ctx[extract].parsed
    with closing(sqlite3.connect(os.environ.get("ENRICHMENT_DB", "documents.db"), timeout=30)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS documents (url TEXT PRIMARY KEY, title TEXT, summary TEXT, year INT)")
        # A step can run twice after a crash, so the write is one that can be repeated.
        row = (ctx.inputs["url"], facts.title, facts.summary, facts.year)
        db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?)", row)
    return facts.title


fetch = Task("Fetch {url}", name="fetch", handler=download, retries=3)
extract = Task("Extract the facts of this document.", name="extract", context=[fetch], output_type=Facts)
store = Task("Store the facts", name="store", context=[extract], handler=save, retries=3)

model = Model(
    os.environ.get("ENRICHMENT_MODEL", "gpt-4.1-mini"),
    rate_limit=RateLimit(requests=500, tokens=200_000),
    params={"max_tokens": 500},
)
enrichment = Ensemble("enrichment", [fetch, extract, store], model=model, budget=Budget(tokens=50_000))
app = create_app(enrichment)


def job_id(url: str) -> str:
    """The same address gives the same job until that expires, so no document is paid for twice."""
    return f"enrich-{hashlib.sha256(url.encode()).hexdigest()[:32]}"


def enrich(client: Client, urls: Sequence[str]) -> dict[str, str | None]:
    """Returns the error of each document that failed."""
    requests = [WorkRequest(input={"url": url}, request_id=job_id(url), priority=Priority.LOW) for url in urls]
    for request in requests:
        with suppress(JobNotFound):
            client.job(request.request_id).retry()  # Only a job that failed is reopened. It keeps its finished steps.
    responses = [job.response() for job in client.submit_many(enrichment, requests)]
    return {url: each.error for url, each in zip(urls, responses, strict=True) if each.status != "COMPLETED"}


def main(urls: Sequence[str]) -> int:
    with Client() as client:
        failures = enrich(client, urls)
    for url, error in failures.items():
        print(f"{url}: {error}")
    print(f"{len(set(urls)) - len(failures)} stored, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
