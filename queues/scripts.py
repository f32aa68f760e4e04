"""Assembles each Lua script from its own file and the shared pieces."""

from functools import cache
from importlib.resources import files

PIECES = "base records messages lanes chores jobs joins timers stats leases claims flush"
FOR_MODELS = "rates budgets limits"
_FOLDER = files(__package__) / "lua"


@cache
def source(name: str) -> str:
    body = (_FOLDER / f"{name}.lua").read_text("utf-8")
    if body.startswith("-- Stands alone."):
        return body
    # Lua makes every function anew at each call, so those for model calls are made only when one is used.
    limits = f"Limits = lazily(function()\n{_join(FOR_MODELS)}end)\n"
    return f"{_join(PIECES)}{limits}local function main()\n{body}end\nreturn flush(main())\n"


def _join(pieces: str) -> str:
    return "".join((_FOLDER / "lib" / f"{piece}.lua").read_text("utf-8") for piece in pieces.split())


def brings_new_work(name: str) -> bool:
    """Only these are refused by a full Redis. The others must run, or nothing could finish and free memory."""
    return "-- Refused when Redis is full." in source(name)
