"""The few keys and channels that Python uses without a script. The store adds the prefix; see also keys.lua."""

from enum import StrEnum

from ..ids import path_of

_OURS = "ensemble:"
REQUEST_FIELDS = ("job", "out")  # Those of a request's hash that hold its own record and its output.


class News(StrEnum):
    """What can be waited for."""

    DONE = "done"  # a request has finished
    EVENTS = "events"  # a request has new events


def channel(news: News, request_id: str) -> str:
    """Where some news of a request is announced. The messages are empty: a waiter reads for itself."""
    return f"{_OURS}{news}:{request_id}"


def request_key(request_id: str) -> str:
    """The hash of a request and all beneath it."""
    return f"{_OURS}request:{request_id}"


def value_field(digest: str) -> str:
    """The field of that hash that holds a large value."""
    return f"value:{digest}"


def undo_field(job_id: str) -> str:
    """The field of that hash that holds the input of a child's undo."""
    return f"undo{path_of(job_id)}"


def chord_key(group_id: str) -> str:
    """The hash of a plain Celery chord."""
    return f"{_OURS}chord:{group_id}"


def wake_key(queue: str) -> str:
    """Where a token is left for one of a queue's idle workers."""
    return f"{_OURS}wake:{queue}"


def join_field(job_id: str, number: int) -> str:
    """The field of a request's hash that holds an open join among a job's children."""
    return f"join{path_of(job_id)}:{number}"
