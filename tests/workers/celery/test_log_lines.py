"""A worker's log lines show the job's id once."""

import logging

import pytest

from celery_ensemble.orchestration.trails.job_logs import JOB_ID
from celery_ensemble.workers.celery.log_lines import _ShowsJobId


@pytest.mark.parametrize(
    ("layout", "line"),
    [
        ("2027: %(message)s", "2027: [20] hello"),
        ("%(task_id)s: %(message)s", "20: hello"),
        (f"%({JOB_ID})s: %(message)s", "20: hello"),
    ],
)
def test_the_id_is_added_unless_the_format_has_it(layout, line):
    record = logging.makeLogRecord({"msg": "hello", JOB_ID: "20", "task_id": "20"})
    assert _ShowsJobId(layout).format(record) == line
