"""`ensemble check-replay`: would this code fail any job that is parked now?"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import click
from celery.app.utils import find_app

from ..monitoring.phrases import counted
from ..orchestration.execution.replay_checks import problem_of, unfinished_jobs
from ..orchestration.running.catalog import Catalog
from ..queues.broker import Broker
from ..queues.errors import DefinitionError
from ..queues.records import FINISHED, JobState
from ..workers.celery.attachment import Attachment, attachment_of
from .display import say, show, show_json
from .exits import Exit, leave
from .options import broker_option, is_broker_given, json_option, open_redis

_PAGE = 1000  # Requests in one read of the listings.


@dataclass(frozen=True)
class Failure:
    """A job that the code would fail, or could not run."""

    id: str
    name: str
    problem: str


@click.command("check-replay")
@click.option("-A", "--app", "app_name", required=True, metavar="APP", help="The Celery app, as `celery -A` takes it.")
@json_option
@broker_option
def check_replay(app_name: str, as_json: bool) -> None:
    """Replay every parked job against the local code.

    It runs no tool, calls no model and changes no job. It lists those that would fail, and exits 1 if there are any.
    The broker is the app's own, unless --broker is given.
    """
    attachment = _load(app_name)
    broker = open_redis().broker if is_broker_given() else attachment.broker
    catalog = Catalog(broker, attachment.ensembles)
    checked, failures = 0, []
    for request in broker.read(_unfinished_requests(broker, list(catalog.ensembles)), skip_damaged=True):
        for job in unfinished_jobs(catalog, request.job) if request else ():
            checked += 1
            # A worker may have moved the job on, and even restarted it, while its journal was being read.
            if problem_of(catalog, job) and (now := broker.find(job.id)) and (problem := problem_of(catalog, now.job)):
                failures.append(Failure(job.id, job.call.name, problem))
    if as_json:
        show_json({"checked": checked, "failures": failures})
    else:
        for failure in failures:
            show(f"{failure.id}  {failure.name}: {failure.problem}")
        say(f"Checked {counted(checked, 'job')}: {len(failures) or 'none'} would fail.")
    if failures:
        leave(Exit.FAILED)


def _load(app_name: str) -> Attachment:
    """Import an app, and the modules that its workers would."""
    sys.path.insert(0, os.getcwd())
    try:
        app = find_app(app_name)
        app.loader.import_default_modules()
    except (ImportError, AttributeError) as error:
        raise DefinitionError(
            f"the app {app_name!r} cannot be loaded: {error}. Give it as you do to `celery -A`."
        ) from None
    try:
        return attachment_of(app)
    except AttributeError:
        raise DefinitionError(f"the app {app_name!r} has no ensembles. Give one from create_app or attach.") from None


def _unfinished_requests(broker: Broker, ensembles: list[str]) -> Iterator[str]:
    """All their ids are read first, since the listings shift as workers go on."""
    ids: dict[str, None] = {}
    for state in (each for each in JobState if each not in FINISHED):
        for ensemble in ensembles:
            for offset in count(0, _PAGE):
                page = broker.list_requests([ensemble], [state], offset, _PAGE)
                if not page:
                    break
                ids.update(dict.fromkeys(job.id for job in page))
    return iter(ids)
