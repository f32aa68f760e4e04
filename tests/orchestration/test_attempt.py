import asyncio
import threading
from contextvars import copy_context

import pytest

from celery_ensemble.orchestration import attempt


@pytest.mark.parametrize("each_moment", [None, lambda: None])
def test_a_waiting_thread_leaves_the_looking_to_the_watch(each_moment):
    lookers = []

    def stopped():
        lookers.append(threading.current_thread().name)
        if len(lookers) == 1:
            raise OSError("the broker is closed")
        return len(lookers) > 2

    def wait():
        attempt.current.set(attempt.JobInfo({}, stopped))
        attempt.resolve(asyncio.sleep(60), each_moment=each_moment)

    with pytest.raises(attempt.Abandoned):
        copy_context().run(wait)
    assert lookers[:3] == ["ensemble-watch"] * 3
