"""The Lua as a program: its modules, its flags, its errors and the commands that it uses."""

import importlib
import pkgutil
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from celery_ensemble.queues import lua, operations
from celery_ensemble.queues.errors import ScriptError
from celery_ensemble.queues.stores import permissions
from celery_ensemble.queues.stores.memory.commands import COMMANDS
from celery_ensemble.queues.stores.program import read
from celery_ensemble.queues.stores.scripts import Script

FOLDER = Path(lua.__file__).parent
FILES = {path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.lua")}
MODULES = {file.removeprefix("includes/").removesuffix(".lua") for file in FILES if file.startswith("includes/")}


def modules_required_by(file):
    return re.findall(r"require\('(.+?)'\)", read(file))


def declared_scripts():
    names = [f"{operations.__name__}.{each.name}" for each in pkgutil.iter_modules(operations.__path__)]
    modules = [*map(importlib.import_module, names), permissions]
    return {value for module in modules for value in vars(module).values() if isinstance(value, Script)}


def test_no_modules_require_each_other_in_a_circle():
    graph = {module: modules_required_by(f"includes/{module}.lua") for module in MODULES}

    assert set(TopologicalSorter(graph).static_order()) == MODULES


def test_every_file_is_part_of_a_script_and_each_script_is_declared_once():
    scripts = declared_scripts()
    required = {f"includes/{module}.lua" for file in FILES for module in modules_required_by(file)}

    assert {f"{script.name}.lua" for script in scripts} | required == FILES - {"prologue.lua", "epilogue.lua"}
    assert len({script.name for script in scripts}) == len(scripts)


def test_the_stand_in_and_the_check_of_permissions_have_the_commands_that_scripts_use():
    text = "".join((FOLDER / file).read_text() for file in FILES)
    used = set(re.findall(r"(?:read|write|write_all|call)\(\s*'([A-Z]+)'", text))

    # Python sends these two itself, and scans only for the results of a plain chord, which needs Redis.
    assert set(permissions.COMMANDS) == used - {"PUBLISH", "TIME"} | {"HEXISTS", "HSCAN"}
    assert {name.decode() for name in COMMANDS} == used | {"HEXISTS"}


def test_an_error_names_its_file_and_line(rig):
    rig.command("HSET", "ensemble:request:spoiled", "job", "{")
    lines = (FOLDER / "includes/records.lua").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "cjson.decode(text)" in text)

    with pytest.raises(ScriptError, match=rf"jobs/cancel failed, and changed nothing: includes/records.lua:{line}: "):
        rig.broker.cancel("spoiled")
