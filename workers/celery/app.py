"""`attach` gives a Celery app our broker, and `create_app` makes an app that is set up for ensembles."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery import Celery, signals

from ...orchestration import attempt, calling
from ...orchestration.definitions.ensemble import Ensemble
from ...orchestration.trails.keeping import Keeping
from ...queues.durations import Duration, seconds
from ...queues.errors import DefinitionError
from ...queues.priority import USUAL_SHARE, AgingPolicy, Priority, queue_settings
from ...queues.stores.urls import check_scheme, checked_tls, default_url, split_url
from . import (
    adoption,
    async_tasks,
    bootsteps,
    builtin_tasks,
    current_task,
    hooks,
    log_lines,
    plain_task_info,
    pool_flag,
    private,
    signing,
    unique_tasks,
)
from .attachment import Attachment

HALF_HOUR = timedelta(minutes=30)
UP_TO_HIGH = AgingPolicy.every(HALF_HOUR, ceiling=Priority.HIGH, share=USUAL_SHARE)
ALL_THE_WAY = AgingPolicy.every(HALF_HOUR, share=USUAL_SHARE)


def attach(
    app: Celery,
    *ensembles: Ensemble | str,
    aging: AgingPolicy | None = ALL_THE_WAY,
    lease: Duration = 10,
    capacity: int | None = None,
    tenant_header: str | None = None,
    keep_logs: bool = True,
    keep_prompts: bool = True,
) -> Celery:
    """Put an app's tasks on the priority broker, and let its workers serve some ensembles."""
    if not isinstance(app, Celery):
        raise DefinitionError(f"attach was given {app!r}. Give it a Celery app first, or use create_app.")
    if hasattr(app, "ensemble_attachment"):
        raise DefinitionError(f"app {app.main!r} is attached already. Give all its ensembles to one call.")
    if wrong := [each for each in ensembles if not isinstance(each, Ensemble | str)]:
        raise DefinitionError(f"the app was given {wrong[0]!r}. Give an Ensemble, or 'module:name'.")
    if tenant_header == "" or not isinstance(tenant_header, str | None):
        raise DefinitionError(f"tenant_header is {tenant_header!r}. Give the name of a header, or None.")
    private.check_names()
    keeping = Keeping(keep_logs, keep_prompts)
    attachment = Attachment(
        app, ensembles, queue_settings(aging, capacity), seconds(lease, "the lease"), tenant_header, keeping
    )

    def imported(sender: Celery, **_: Any) -> None:
        """A worker, beat or Flower is starting."""
        if sender is app:
            hooks.move_url_options_to_settings(app)
            with suppress(DefinitionError):  # Celery would only log it here. InWorker raises it.
                builtin_tasks.register(attachment, attachment.ensembles)
                builtin_tasks.serve_queues(app, attachment.ensembles)

    if private.settings_can_be_read(app):
        hooks.check_broker(app)
        signing.refuse_ensembles(app, bool(ensembles))
        # One that is named by a string is not imported until a worker starts.
        loaded = [each for each in ensembles if isinstance(each, Ensemble)]
        builtin_tasks.register(attachment, attachment.ensembles if len(loaded) == len(ensembles) else loaded)
    app.ensemble_attachment = attachment
    app.ensemble_loader = imported  # The signal holds it only weakly.
    signals.import_modules.connect(imported)
    hooks.install(app, attachment)
    async_tasks.install(app)
    private.for_each_task(app, adoption.check_options)
    unique_tasks.install(app)
    calling.around_awaiting = current_task.in_context
    log_lines.install()
    attempt.describe_plain_task = plain_task_info.describe
    bootsteps.install()
    return app


def create_app(
    *ensembles: Ensemble | str,
    broker_url: str | None = None,
    aging: AgingPolicy | None = UP_TO_HIGH,
    lease: Duration = 10,
    capacity: int | None = None,
    tenant_header: str | None = "tenant",
    keep_logs: bool = True,
    keep_prompts: bool = True,
) -> Celery:
    """A Celery app that serves some ensembles, with late acknowledgement, task events and threads."""
    url = broker_url or default_url()
    check_scheme(url)
    url, options = split_url(url)
    app = Celery("ensembles")
    app.conf.update(
        # CELERY_BROKER_URL would win over broker_url alone.
        broker_url=url,
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=options,
        broker_use_ssl=checked_tls(url) or False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        result_backend=url,
        result_backend_transport_options=dict(options),
        result_backend_thread_safe=private.BACKEND_IS_THREAD_SAFE,
        redis_backend_use_ssl=checked_tls(url),
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        task_send_sent_event=True,
        worker_send_task_events=True,
        worker_pool="threads",
    )
    pool_flag.install(app)
    return attach(
        app,
        *ensembles,
        aging=aging,
        lease=lease,
        capacity=capacity,
        tenant_header=tenant_header,
        keep_logs=keep_logs,
        keep_prompts=keep_prompts,
    )
