"""Puts a job's id into the lines that a worker logs while it runs that job."""

import logging
from typing import Any

from celery import signals
from celery.app.log import TaskFormatter
from celery.utils.log import ColorFormatter

from ...orchestration.trails import job_logs


class _ShowsJobId(logging.Formatter):
    """Begins a job's message with its id, unless the format shows that already."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        job_id, line = getattr(record, job_logs.JOB_ID, ""), super().formatMessage(record)
        if not job_id:
            return line
        without_id = {name: "" for name in (job_logs.JOB_ID, "task_id") if getattr(record, name, None) == job_id}
        if line != super().formatMessage(logging.makeLogRecord({**vars(record), **without_id})):
            return line
        return super().formatMessage(logging.makeLogRecord({**vars(record), "message": f"[{job_id}] {record.message}"}))


class _WorkerFormatter(ColorFormatter, _ShowsJobId):
    """Celery's, for the root logger."""


class _TaskFormatter(TaskFormatter, _ShowsJobId):
    """Celery's, for task loggers."""


_IN_PLACE_OF: dict[type, Any] = {ColorFormatter: _WorkerFormatter, TaskFormatter: _TaskFormatter}


def install() -> None:
    """A formatter that is not Celery's own is left as it is."""
    job_logs.install()
    signals.after_setup_logger.connect(_replace_formatters)
    signals.after_setup_task_logger.connect(_replace_formatters)


def _replace_formatters(logger: logging.Logger, **_: Any) -> None:
    for handler in logger.handlers:
        stock: Any = handler.formatter
        if ours := _IN_PLACE_OF.get(type(stock)):
            stock.__class__ = ours  # In place, so that it keeps its format and its colours.
