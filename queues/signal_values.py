"""What a signal may be called, and what it may carry."""

import re

from .errors import EnsembleError, InvalidRequest
from .outputs import Output
from .payloads import dump

LONGEST_SIGNAL_NAME = 200
_LABEL = re.compile(rf"[^\x00-\x1f\x7f\ud800-\udfff]{{1,{LONGEST_SIGNAL_NAME}}}")


def check_label(label: object, what: str, refusal: type[EnsembleError] = InvalidRequest) -> str:
    """Return a signal's name or id, or raise `refusal`, naming it as `what`."""
    if not isinstance(label, str) or not _LABEL.fullmatch(label):
        raise refusal(
            f"{what} is {label!r:.80}. Give 1 to {LONGEST_SIGNAL_NAME} characters of text, with no control characters."
        )
    return label


def signal_json(name: str, value: object, signal_id: str | None) -> str:
    """Check a signal, and return the JSON of its value. Raises InvalidRequest."""
    check_label(name, "the signal's name")
    if signal_id is not None:
        check_label(signal_id, "the signal's id")
    return dump(value, f"the signal {name!r}")


def as_output(text: str) -> str:
    """A signal's JSON as it is stored, which is as the output of the receive that will take it."""
    return Output(text, raw_is_json=True).to_json("a signal")
