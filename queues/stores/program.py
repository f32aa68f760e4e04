"""Joins the Lua files into one program, in which each has a number.

Redis keeps nothing of a script from one call to the next but its compiled code, and its garbage collector walks through
all of that. So the scripts share one copy of their modules, and a file costs a call nothing unless it is required.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import accumulate

_FOLDER = files("celery_ensemble.queues.lua")
_PROLOGUE, _EPILOGUE = "prologue.lua", "epilogue.lua"
_REQUIRE = re.compile(r"require\('([\w/]+)'\)")
_COMMENT = re.compile(r"^ *--.*$", re.MULTILINE)
_MODULE_TABLE = re.compile(r"^local (\w+) = \{", re.MULTILINE)


def read(file: str) -> str:
    """A file without its lines of comment, which Redis has no use for. They stay as blank lines."""
    return _COMMENT.sub("", _FOLDER.joinpath(*file.split("/")).read_text("utf-8"))


def _files_beneath(folder: Traversable, path: str = "") -> Iterator[str]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _files_beneath(entry, f"{path}{entry.name}/")
        elif entry.name.endswith(".lua"):
            yield path + entry.name


def _with_room_for_functions(source: str) -> str:
    """Lua copies a table each time that it doubles, so a module's table is made with a place for each function."""

    def opening(table: re.Match[str]) -> str:
        return table[0] + "_ = nil, " * source.count(f"\nfunction {table[1]}.")

    return _MODULE_TABLE.sub(opening, source)


@dataclass(frozen=True)
class _Piece:
    """A run of the program's lines. The glue between files has no `file`."""

    text: str
    file: str | None = None


class Program:
    """`text` is all of it, and `numbers` has the number of each script's file and of each module's."""

    def __init__(self) -> None:
        numbered = sorted(set(_files_beneath(_FOLDER)) - {_PROLOGUE, _EPILOGUE})
        self.numbers = {file: number for number, file in enumerate(numbered, 1)}
        self._pieces = [
            _Piece(f"local loaded = {{ {'nil, ' * len(numbered)}}}\n"),
            self._linked(_PROLOGUE),
            _Piece("function run_file(file_number)\n"),
            *self._choice_among(numbered),
            _Piece("end\n"),
            self._linked(_EPILOGUE),
        ]
        self.text = "".join(piece.text for piece in self._pieces)

    def _linked(self, file: str) -> _Piece:
        source = _REQUIRE.sub(lambda call: f"require({self.numbers[f'includes/{call[1]}.lua']})", read(file))
        return _Piece(_with_room_for_functions(source), file)

    def _choice_among(self, numbered: Sequence[str]) -> list[_Piece]:
        """Lua that runs the one with `file_number`, and finds it by halving."""
        if len(numbered) == 1:
            return [self._linked(numbered[0])]
        lower, upper = numbered[: len(numbered) // 2], numbered[len(numbered) // 2 :]
        return [
            _Piece(f"if file_number < {self.numbers[upper[0]]} then\n"),
            *self._choice_among(lower),
            _Piece("else\n"),
            *self._choice_among(upper),
            _Piece("end\n"),
        ]

    def locate(self, line: int) -> str:
        """A line of `text`, as a file and a line of that file."""
        first_lines = list(accumulate((piece.text.count("\n") for piece in self._pieces[:-1]), initial=1))
        place = max(bisect_right(first_lines, line) - 1, 0)
        return f"{self._pieces[place].file or 'the program'}:{line - first_lines[place] + 1}"


@cache
def program() -> Program:
    """The one program. It is joined when it is first needed."""
    return Program()
