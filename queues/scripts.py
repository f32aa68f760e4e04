"""Assembles each Lua script from its own file and the shared pieces."""

from functools import cache
from importlib.resources import files

PIECES = "base records messages lanes chores jobs joins timers stats leases rates budgets limits claims flush"
_FOLDER = files(__package__) / "lua"


@cache
def source(name: str) -> str:
    body = (_FOLDER / f"{name}.lua").read_text("utf-8")
    if body.startswith("-- Stands alone."):
        return body
    shared = "".join((_FOLDER / "lib" / f"{piece}.lua").read_text("utf-8") for piece in PIECES.split())
    return f"{shared}local function main()\n{body}end\nreturn flush(main())\n"


def brings_new_work(name: str) -> bool:
    """Only these are refused by a full Redis. The others must run, or nothing could finish and free memory."""
    return "-- Refused when Redis is full." in source(name)
