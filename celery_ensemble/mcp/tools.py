"""A tool whose work is to call a tool of an MCP server."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, RootModel

from ..orchestration import json_schemas
from ..orchestration.attempt import job_info
from ..orchestration.definitions.interface import Interface
from ..orchestration.definitions.parameters import Parameters
from ..orchestration.definitions.tool import FunctionTool
from ..orchestration.errors import InvalidInput
from ..orchestration.results import ToolResult
from .addresses import Address, without_secrets
from .links import ServerLink

if TYPE_CHECKING:
    from mcp import types

# In a call's `_meta`. It is the same in every attempt at one call, and our own gateway makes it the request's id.
IDEMPOTENCY_KEY = "celery-ensemble/idempotency-key"
_PROBLEMS_SHOWN = 5


_Arguments = RootModel[dict[str, Any]]


class MCPTool(FunctionTool[..., Any]):
    """It is reviewed, limited and retried as any function is. Only its parameters are the server's to say."""

    def __init__(self, link: ServerLink, remote_name: str, **options: Any) -> None:
        self._link, self._remote_name = link, remote_name

        def call(arguments: dict[str, Any]) -> ToolResult:
            result = link.call(remote_name, arguments, {IDEMPOTENCY_KEY: job_info().idempotency_key}, self.timeout)
            return _tool_result(result, link.address)

        super().__init__(call, **options)

    def _parameters_of(self, function: Callable[..., Any], owner: str) -> Parameters:
        return _ServerParameters(function, owner, self._link, self._remote_name)


class _ServerParameters(Parameters):
    """Only `schema`, `description` and `validate` ask the server. A caller's replay uses none of them."""

    is_declared = False

    def __init__(self, function: Callable[..., Any], owner: str, link: ServerLink, remote_name: str) -> None:
        super().__init__(function, owner)
        self._link, self._remote_name = link, remote_name

    @property
    def schema(self) -> dict[str, Any]:
        return self._link.tool(self._remote_name).input_schema

    @property
    def description(self) -> str:
        return self._link.tool(self._remote_name).description or ""

    @property
    def takes_text(self) -> bool:
        return False

    def encode_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[str, bool]:
        return Interface.encode_call(self, args, kwargs)  # There is no signature here to bind them to.

    def validate(self, value: Any, keywords: bool) -> BaseModel:
        for refresh in (False, True):  # The server may have changed since its tools were listed.
            schema = self._link.tool(self._remote_name, refresh).input_schema
            readings = [value] if keywords else _readings(value, schema)
            for reading in readings:
                if not _problems(reading, schema):
                    return _Arguments(reading)
        problems = "; ".join(_problems(readings[0], schema)[:_PROBLEMS_SHOWN])
        raise InvalidInput(f"the input of {self.owner} does not fit: {problems}")

    def arguments(self, validated: BaseModel) -> dict[str, Any]:
        return {"arguments": validated.model_dump()}


def _readings(value: Any, schema: Mapping[str, Any]) -> list[Any]:
    """The arguments that one whole input may stand for, the likeliest first."""
    if value is None:
        return [{}]
    values = [value]
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            values.append(json.loads(value))
    readings = [each for each in values if isinstance(each, dict)]
    names = schema.get("required") or list(schema.get("properties") or ())
    if len(names) == 1:
        readings += [{names[0]: each} for each in values]
    return readings or [value if names else {}]


def _problems(arguments: Any, schema: Mapping[str, Any]) -> list[str]:
    if not isinstance(arguments, dict):
        return [f"give a mapping of {', '.join(schema.get('properties') or ['its arguments'])}"]
    return json_schemas.problems(arguments, schema, "the arguments")


def _tool_result(result: "types.CallToolResult", address: Address) -> ToolResult:
    """A model reads the text. Code gets the structured content, or else the blocks if some are not text."""
    text = "\n".join(_text_of(block) for block in result.content)
    if result.is_error:
        return ToolResult.failure(without_secrets(text, address) or "the MCP tool failed, and gave no reason")
    value = result.structured_content
    if isinstance(value, dict) and list(value) == ["result"]:  # So servers wrap a value that is no object.
        value = value["result"]
    elif value is None and any(block.type != "text" for block in result.content):
        value = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    if value is None or value == text:
        return ToolResult(text)
    return ToolResult(text or json.dumps(value, ensure_ascii=False), value)


def _text_of(block: "types.ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource":
        return getattr(block.resource, "text", f"[resource: {block.resource.uri}]")
    if block.type == "resource_link":
        return f"[resource: {block.uri}]"
    return f"[{block.type}: {block.mime_type}]"
