"""Files through which a test and the code on a worker see each other."""

import json
import os
from pathlib import Path

from celery_ensemble import ToolError
from celery_ensemble.testing import ScriptedModel, ToolCall
from tests.support.servers import wait_until

FOLDER = "ENSEMBLE_TEST_PROBES"


def _path(name):
    return Path(os.environ[FOLDER], name)


def note(name, value=True):
    """Returns how many notes of this name there now are."""
    with _path(name).open("ab", buffering=0) as file:
        file.write(json.dumps(value).encode() + b"\n")
    return len(notes(name))


def notes(name):
    lines = _path(name).read_text().split("\n")[:-1] if _path(name).exists() else []
    return [json.loads(line) for line in lines]


def hold(name):
    """Wait for a note."""
    return wait_until(lambda: notes(name), 60, f"no note {name!r}")


def work(name):
    """Note a call, which fails for as long as the test has it broken."""
    note("calls", name)
    if name in notes("broken") and not notes("mended"):
        raise RuntimeError(f"{name} is broken")
    return name


def script(about, *replies):
    """What `model` says, turn by turn, in a conversation that opens with the words `about`.
    A list is of tool calls, each a name and its arguments, and {"fail": why} is an error."""
    note("scripts", [about, replies])


def prompts(about=""):
    return [each for each in notes("prompts") if about in each["opening"]]


def _reply(prompt):
    opening = next(each["content"] for each in prompt.messages if each["role"] == "user")
    tools = {each.name: {"description": each.description, "schema": each.parameters} for each in prompt.tools}
    results = [each["content"] for each in prompt.messages if each["role"] == "tool"]
    note("prompts", {"opening": opening, "messages": prompt.messages, "tools": tools, "results": results})
    turn = sum(each["role"] == "assistant" for each in prompt.messages)
    for about, replies in reversed(notes("scripts")):
        if about in opening:
            said = replies[min(turn, len(replies) - 1)]
            if isinstance(said, dict):
                return ToolError(said["fail"])
            return [ToolCall(name, **arguments) for name, arguments in said] if isinstance(said, list) else said
    return ToolError(f"no script for {opening!r}")


model = ScriptedModel(_reply, name="world")
