"""Fills the key of a limit or of a unique job. `{name}` is an argument, and `{{` and `}}` are literal braces."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from .errors import DefinitionError
from .labels import LONGEST_LABEL

Arguments = Callable[[], Mapping[str, Any]]  # They are read only if a key asks for one.

_PIECE = re.compile(r"\{\{|\}\}|\{([^\W\d]\w*)\}|[{}]")
_DIGEST_BYTES = 16
_TEMPLATES_KEPT = 1024


@lru_cache(_TEMPLATES_KEPT)
def names_in(key: str) -> tuple[str, ...]:
    """The names that a key asks for."""
    return tuple(name for name in _PIECE.findall(key) if name)


def check_key(key: str) -> None:
    """Refuse what looks like a field and is none, since all calls would then share one key."""
    if any(piece[0] in ("{", "}") for piece in _PIECE.finditer(key)):
        raise DefinitionError(
            f"the key {key!a:.80} has braces that hold no plain name. Only {{name}} is filled, so pass the value as "
            "an argument of its own, or write {{ and }} for braces that are meant literally."
        )


def fill_key(key: str, arguments: Arguments, tenant: str | None, owner: str, error_type: type[Exception]) -> str:
    """A key with a call's arguments in place. Raises an `error_type` if it cannot be filled."""
    names = names_in(key)
    given = arguments() if names else {}
    values = {name: _as_text(given[name]) for name in names if name in given}
    if "tenant" in names:
        if tenant and given.get("tenant") is not None and values["tenant"] != tenant:
            raise error_type(
                f"{owner} has the key {key!a:.80}, and its tenant {tenant!r} differs from its argument named 'tenant'. "
                "Rename the argument, or make the two agree."
            )
        values["tenant"] = tenant or ("" if given.get("tenant") is None else values["tenant"])
    if missing := [name for name in names if name not in values]:
        raise error_type(
            f"{owner} has the key {key!a:.80}, but no argument or input named {missing[0]!r}. "
            "Pass it, or write {{name}} for braces that are meant literally."
        )
    return _storable(_PIECE.sub(lambda piece: values[piece[1]] if piece[1] else piece[0][0], key))


def _as_text(value: object) -> str:
    """Celery's JSON revives such types as UUID and date. Their text is what a tool's argument would be."""
    if value is None or isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
    return str(value)


def _storable(key: str) -> str:
    """A key may be filled with a whole document. Its start is kept for people, and a digest tells it from others."""
    readable = key[:LONGEST_LABEL].encode(errors="replace").decode()
    if readable == key:
        return key
    return f"{readable}#{blake2b(key.encode(errors='surrogatepass'), digest_size=_DIGEST_BYTES).hexdigest()}"
