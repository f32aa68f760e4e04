"""An undo: a call of a tool that is stored with a doer's child, and that the broker makes if the doer does not
complete. Its stored input holds the other arguments, and names the parameter that takes the child's value."""

import json
from collections.abc import Mapping
from typing import Any

from ...queues.errors import DefinitionError
from ...queues.ids import child_ids, parent_id
from ...queues.outputs import Output
from ...queues.payloads import compact, dump_envelope, fingerprint
from ...queues.ranges import from_ranges
from ...queues.records import Call, Kind
from ..definitions.parameters import Parameters
from ..definitions.tool import Tool, details_of
from ..errors import InvalidInput
from ..running.job import RunningJob
from ..running.journal import Child
from ..stored_outputs import value_of


def attach_undo(
    running: RunningJob, child: Child, tool: Tool[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """Give a child that has not been launched its undo."""
    name = child.asked.call.name
    if not isinstance(tool, Tool):
        raise DefinitionError(f"the undo of {name!r} is {tool!r:.80}. Give a tool; @tool makes a function one.")
    if child.is_launched:
        raise DefinitionError(
            f"{name!r} has begun, so it is too late to give it an undo. Call undo_with before the next await."
        )
    if child.asked.call.undo:
        raise DefinitionError(f"{name!r} has an undo already. Give it one, which may be a doer of several steps.")
    parameter, arguments = _arguments(tool, args, kwargs)
    text = dump_envelope({"value_as": parameter, "arguments": arguments}, f"the input of the undo {tool.name!r}")
    if running.scope.get("read_only") and not tool.read_only:
        raise DefinitionError(f"the undo {tool.name!r} is not read-only, and its doer is. Take that mark off the doer.")
    if not running.journal.replaying and (misfit := misfit_of(tool, text)):
        raise DefinitionError(f"the undo {tool.name!r} could not run on its arguments ({misfit}). Give ones that fit.")
    catalog, ensemble = running.catalog, running.ensemble
    scope = {**running.scope, **catalog.model_scope(ensemble, details_of(tool).models)}
    child.asked.undo_input = text
    child.asked.call.undo = Call(
        Kind.UNDO,
        tool.name,
        fingerprint(tool.name, text),
        ref=catalog.ref_of_undo(ensemble, tool),
        task=f"{ensemble.name}.{tool.name}",
        keywords=parameter is not None,
        scope=compact(scope) if scope else None,
    )


def _arguments(tool: Tool[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str | None, Any]:
    """The parameter that takes the value, and the other arguments. A tool that declares none takes the value whole."""
    interface = details_of(tool).interface
    if not (isinstance(interface, Parameters) and interface.is_declared):
        if args or kwargs:
            raise DefinitionError(
                f"the undo {tool.name!r} takes one input, which is the value to undo. Give it no arguments."
            )
        return None, None
    if not interface.names:
        raise DefinitionError(f"the undo {tool.name!r} has no parameter. Give it one, for the value to undo.")
    try:
        text, _ = interface.encode_call((None, *args), kwargs)
    except InvalidInput as error:
        raise InvalidInput(f"{error} An undo is given the child's value first, and then these arguments.") from None
    return interface.names[0], json.loads(text)


def misfit_of(tool: Tool[..., Any], stored_input: str) -> str | None:
    """Why a tool could not take an undo's stored input, whatever the child's value, or None if it could."""
    stored, interface = json.loads(stored_input), details_of(tool).interface
    if stored["value_as"] is None or not isinstance(interface, Parameters):
        return None
    return interface.misfit(stored["arguments"], unknown=stored["value_as"])


def undo_input(running: RunningJob) -> Any:
    """The input of an undo's job, with the value of the child that it undoes."""
    job, stored = running.job, running.input()
    (undone,) = running.journal.entries(child_ids(parent_id(job.id), from_ranges(job.place.needs)))
    value = value_of(Output.from_json(undone.output))
    return value if stored["value_as"] is None else {**stored["arguments"], stored["value_as"]: value}
