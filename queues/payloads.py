"""Users' values as JSON text, within limits."""

import json
import os
from hashlib import blake2b
from typing import Any

from pydantic_core import to_jsonable_python

from .errors import InvalidRequest

MAX_BYTES = int(os.environ.get("ENSEMBLE_MAX_PAYLOAD") or 16 * 2**20)
MAX_NESTING = 100


def _plain(value: object) -> Any:
    if isinstance(value, bytes | bytearray) or hasattr(value, "__next__"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return to_jsonable_python(value, by_alias=True)


_write = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain).encode
compact = json.JSONEncoder(separators=(",", ":")).encode


def dump(value: object, what: str) -> str:
    """`what` names the value in an error."""
    try:
        text = _write(value)
        size = len(text) if text.isascii() else len(text.encode())
    except RecursionError:
        text, size = "", -1
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"{what} is not JSON: {error}. Use text, a pydantic model or JSON values.") from None
    if size > MAX_BYTES:
        raise InvalidRequest(
            f"{what} is {size:,} bytes, over the limit of {MAX_BYTES:,}. "
            "Store it elsewhere and pass a reference, or raise ENSEMBLE_MAX_PAYLOAD."
        )
    if size < 0 or (text.count("[") + text.count("{") > MAX_NESTING and _too_deep(value)):
        raise InvalidRequest(f"{what} is nested more than {MAX_NESTING} deep. Flatten it.")
    return text


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        boxes = [item for item in level if isinstance(item, dict | list | tuple)]
        if not boxes:
            return False
        level = [item for box in boxes for item in (box.values() if isinstance(box, dict) else box)]
    return True


def fingerprint(name: str, text: str) -> str:
    """Tells whether two calls are the same, whatever the order of their keys."""
    if "{" in text:
        text = json.dumps(json.loads(text), sort_keys=True)
    return blake2b(f"{name}\n{text}".encode(), digest_size=8).hexdigest()
