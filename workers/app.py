"""`attach` gives a Celery app our broker, and `create_app` makes an app that is set up for ensembles."""

import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from celery import Celery, bootsteps, signals
from celery.app import backends
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend
from celery.concurrency import prefork
from celery.exceptions import ImproperlyConfigured
from kombu import Queue
from kombu.exceptions import OperationalError
from kombu.utils.functional import maybe_list
from kombu.utils.imports import symbol_by_name

from ..orchestration.ensemble import Ensemble
from ..queues.durations import Duration, seconds
from ..queues.errors import BrokerUnavailable, DefinitionError
from ..queues.priority import AgingPolicy, Priority, queue_settings
from ..queues.redis_store import address, default_url, split_url
from ..queues.store import log
from . import backend, pool_flag, tasks, transport
from .attachment import OPTION, Attachment, attachment_of, broker_url
from .handover import Handover
from .intake import Intake, InWorker

HALF_HOUR = timedelta(minutes=30)
UP_TO_HIGH = AgingPolicy.every(HALF_HOUR, ceiling=Priority.HIGH)
ALL_THE_WAY = AgingPolicy.every(HALF_HOUR)


def attach(
    app: Celery,
    *ensembles: Ensemble | str,
    aging: AgingPolicy | None = ALL_THE_WAY,
    lease: Duration = 10,
    capacity: int | None = None,
) -> Celery:
    """Put an app's tasks on the priority broker, and let its workers serve some ensembles."""
    if not isinstance(app, Celery):
        raise DefinitionError(f"attach was given {app!r}. Give it a Celery app first, or use create_app.")
    if hasattr(app, "ensemble_attachment"):
        raise DefinitionError(f"app {app.main!r} is attached already. Give all its ensembles to one call.")
    if wrong := [each for each in ensembles if not isinstance(each, Ensemble | str)]:
        raise DefinitionError(f"the app was given {wrong[0]!r}. Give an Ensemble, or 'module:name'.")
    attachment = Attachment(app, ensembles, queue_settings(aging, capacity), seconds(lease, "the lease"))

    def imported(sender: Celery, **_: Any) -> None:
        """A worker, or beat, is starting."""
        if sender is app:
            if not {"json", "application/json"} & set(app.conf.accept_content):  # Our own messages are JSON.
                app.conf.accept_content = [*app.conf.accept_content, "json"]
            with suppress(DefinitionError):  # Celery would only log it here. InWorker raises it.
                tasks.register(attachment, attachment.ensembles)
                tasks.serve_queues(app, attachment.ensembles)

    # Settings that are named by a string, as Django's are, cannot be read yet.
    if app.configured or not isinstance(app._config_source, str):
        _check_broker(app)
        _backend_class(app)
        late = any(isinstance(each, str) for each in ensembles)
        tasks.register(
            attachment, [each for each in ensembles if isinstance(each, Ensemble)] if late else attachment.ensembles
        )
    app.ensemble_attachment, app.ensemble_loader = attachment, imported
    signals.import_modules.connect(imported)
    transport.install()
    _replace_connections(app, attachment)
    _replace_backend(app)
    _route_runs(app.amqp, attachment)
    _send_through_outages(app.amqp, attachment)
    app.control_cls = partial(_control, app.control_cls)
    vars(app).pop("control", None)
    app.steps["worker"].update((Refusals, InWorker))
    app.steps["consumer"].update((Handover, Intake))
    return app


class Refusals(bootsteps.Step):
    """Stops a worker that could not keep our promises, before it takes any work."""

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        split_url(broker_url(worker.app))
        _backend_class(worker.app)
        with suppress(BrokerUnavailable):  # Connecting refuses a Cluster, of which kombu would say something obscure.
            attachment_of(worker.app).broker.workers([])
        if worker.pool_start_method != "fork" and issubclass(worker.pool_cls, prefork.TaskPool):
            raise DefinitionError(
                f"worker_pool_start_method is {worker.pool_start_method!r}, and a spawned child gets a copy of "
                "the app that is not attached. Use 'fork', or the threads pool."
            )


def _check_broker(app: Celery) -> None:
    if not app.conf.task_always_eager:  # Test settings often pair it with memory://, and send nothing.
        split_url(broker_url(app))


def _replace_connections(app: Celery, attachment: Attachment) -> None:
    def connection(stock: Callable[..., Any], url: str | None = None, **options: Any) -> Any:
        _check_broker(app)
        # With no timeout, which is kombu's default, a dead connection hangs for ever.
        ours = {"socket_timeout": 30, "socket_connect_timeout": 5, **app.conf.broker_transport_options}
        given = options.pop("transport_options", None) or {}
        return stock(url, transport_options={**ours, **given, OPTION: attachment.key}, **options)

    app.connection_for_read = partial(connection, app.connection_for_read)
    app.connection_for_write = partial(connection, app.connection_for_write)
    app._pool = app.amqp._producer_pool = None


def _route_runs(amqp: Any, attachment: Attachment) -> None:
    """`<ensemble>.run` goes to its ensemble's queue, unless one of the app's own routes says otherwise."""

    def route(name: str, *_: Any, **__: Any) -> dict[str, Any] | None:
        if name.endswith(".run") and any(name == f"{each.name}.run" for each in attachment.ensembles):
            return {"queue": name.removesuffix(".run"), "priority": int(Priority.NORMAL)}
        return None

    def flush_routes(stock: Callable[[], None] = amqp.flush_routes) -> None:
        stock()
        amqp._rtable = [*amqp._rtable, route]

    amqp.flush_routes, amqp._rtable = flush_routes, None
    vars(amqp).pop("router", None)


def _send_through_outages(amqp: Any, attachment: Attachment) -> None:
    """Whatever its retry policy, kombu gives up on a first connection after 4 s, and on one that breaks twice."""

    def send(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if _needs_no_declaring(options):
            options["declare"] = []
        while True:
            try:
                return stock(*args, **options)
            except OperationalError as error:
                if not attachment.in_worker:
                    raise
                log.warning("Waiting for Redis: %s", error)
                time.sleep(0.25)

    create = amqp._create_task_sender
    amqp._create_task_sender = lambda: partial(send, create())
    vars(amqp).pop("send_task_message", None)


def _needs_no_declaring(options: dict[str, Any]) -> bool:
    """A message that goes straight to its list uses no binding, and checking for one is a tenth of a send."""
    queue = options.get("queue")
    if not isinstance(queue, Queue) or options.keys() & {"declare", "exchange", "exchange_type"}:
        return False
    return getattr(queue.exchange, "type", None) == "direct" and not (queue.expires or queue.queue_arguments)


def _backend_class(app: Celery) -> tuple[Any, str | None]:
    given = app.backend_cls or app.conf.result_backend
    with suppress(ImproperlyConfigured, ImportError):
        stock, url = backends.by_url(given, app.loader)
        if issubclass(stock, RedisBackend):
            return backend.durable(stock), url
        if stock is DisabledBackend or app.conf.task_always_eager:
            return stock, url
    raise DefinitionError(
        f"the result backend of app {app.main!r} is {address(str(given))!r}, and chords are kept in Redis. "
        "Give result_backend a redis://, rediss:// or sentinel:// URL."
    )


def _replace_backend(app: Celery) -> None:
    def get_backend() -> Any:
        ours, url = _backend_class(app)
        return ours(app=app, url=url)

    app._get_backend = get_backend
    app._backend_cache = app._local.backend = None


def _control(stock: Any, app: Celery) -> Any:
    """Remote control whose revocations are also kept in Redis. It is not a closure, since apps are pickled."""
    control = symbol_by_name(stock)(app=app)
    broadcast = control.revoke

    def revoke(task_id: Any, *args: Any, **options: Any) -> Any:
        attachment_of(app).writer.revoke([str(each) for each in maybe_list(task_id) or ()])
        return broadcast(task_id, *args, **options)

    if hasattr(app, "ensemble_attachment") and not app.conf.task_always_eager:
        control.revoke = revoke
    return control


def create_app(
    *ensembles: Ensemble | str,
    broker_url: str | None = None,
    aging: AgingPolicy | None = UP_TO_HIGH,
    lease: Duration = 10,
    capacity: int | None = None,
) -> Celery:
    """A Celery app that serves some ensembles, with late acknowledgement, task events and threads."""
    url, options = split_url(broker_url or default_url())
    app = Celery("ensembles")
    tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED} if url.startswith("rediss") else None
    app.conf.update(
        # CELERY_BROKER_URL would win over broker_url alone.
        broker_url=url,
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=options,
        # kombu's default is to trust any certificate. Options in the URL say otherwise themselves.
        broker_use_ssl=tls if tls and "ssl_" not in url.partition("?")[2] else False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        result_backend=url,
        result_backend_transport_options=dict(options),
        result_backend_thread_safe=True,
        redis_backend_use_ssl=tls,
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        task_send_sent_event=True,
        worker_send_task_events=True,
        worker_pool="threads",
    )
    pool_flag.install(app)
    return attach(app, *ensembles, aging=aging, lease=lease, capacity=capacity)
