"""An MCP server as users define it."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from ..orchestration.definitions.model import RateLimit
from ..orchestration.definitions.review import Review
from ..orchestration.definitions.tool import Tool
from ..queues.durations import Duration, seconds
from ..queues.errors import DefinitionError, EnsembleError
from ..queues.requests import check_name
from .addresses import Address, checked_endpoint, checked_program
from .links import ServerLink
from .tools import MCPTool


class MCPServer:
    """A server at a `url`, or one that each worker process starts with `command`. Defining it contacts nothing.

    `timeout` bounds its start and each request, unless a tool has its own.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: Duration = 120,
    ) -> None:
        if not find_spec("mcp"):
            raise EnsembleError("MCPServer needs the mcp package. Run: pip install 'celery-ensemble[mcp]'")
        address: Address
        if url is not None and (command, env, cwd) == (None, None, None):
            address = checked_endpoint(url, headers)
        elif command is not None and (url, headers) == (None, None):
            address = checked_program(command, env, cwd)
        else:
            raise DefinitionError("MCPServer takes a url, with any headers, or a command, with any env and cwd.")
        self._link = ServerLink(address, seconds(timeout, "an MCP server's timeout"))

    def tool(
        self,
        name: str,
        *,
        alias: str | None = None,
        description: str | None = None,
        read_only: bool = False,
        retries: int = 0,
        timeout: Duration | None = None,
        review: Review | None = None,
        limits: Sequence[RateLimit] = (),
    ) -> Tool[..., Any]:
        """One of the server's tools. `alias` is its name on our side, and the other options are those of `@tool`."""
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"an MCP tool's name is {name!r}. Give one of the server's tool_names().")
        check_name(alias or name, "the alias of an MCP tool, or its name if it has no alias,")
        return MCPTool(
            self._link,
            name,
            name=alias or name,
            description=description,
            read_only=read_only,
            retries=retries,
            timeout=timeout,
            review=review,
            limits=limits,
        )

    def tool_names(self) -> list[str]:
        """Ask the server, now, which tools it has."""
        return list(self._link.tools(refresh=True))

    def close(self) -> None:
        """End this process's session, and stop a server that it started. A later call opens another."""
        self._link.close()

    def __repr__(self) -> str:
        return f"<MCPServer {self._link.address.label}>"
