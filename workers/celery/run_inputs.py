"""Reads a run's input from the arguments of the Celery task `<ensemble>.run`."""

from typing import Any

from ...orchestration import templates
from ...queues.errors import InvalidRequest


def input_of_run(task_name: str, /, input: Any = None, *, inputs: Any = None, **others: Any) -> Any:
    """`input` is a predecessor's result, and `inputs` what the signature was made with."""
    if others:
        raise InvalidRequest(f"{task_name} was sent {', '.join(others)}. Give them as kwargs={{'inputs': {{...}}}}.")
    return input if inputs is None else {**templates.as_inputs(inputs), **templates.as_inputs(input)}
