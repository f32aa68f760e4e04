"""One call to an OpenAI-compatible server."""

import asyncio
import ctypes
import json
import os
import sys
from base64 import b64encode
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ..queues.durations import seconds
from . import structured
from .errors import ModelError
from .prompts import ModelBusy, Prompt, Reply
from .provider_errors import Rejected, from_body, from_status, scrub
from .provider_replies import Assembly, estimate_tokens

if TYPE_CHECKING:
    from openai import AsyncOpenAI

    from .models import Model

__all__ = ["complete", "estimate_tokens", "prepare"]

_DEFAULT_URL = "https://api.openai.com/v1"
_MOST_CONNECTIONS = 10_000
_LONGEST_MESSAGE = 1000
_NOT_A_COMPLETION = "the reply is not a chat completion. Check base_url, which usually ends in /v1."


@dataclass(frozen=True, repr=False)
class _Access:
    """A server and the credentials for it."""

    url: str
    key: str

    @classmethod
    def of(cls, model: "Model") -> "_Access":
        url = model.base_url or os.environ.get("OPENAI_BASE_URL") or _DEFAULT_URL
        return cls(url.strip(), (model.api_key or os.environ.get("OPENAI_API_KEY", "")).strip())

    @property
    def basic(self) -> str:
        """The user and password in the address, as HTTP sends them."""
        url = urlsplit(self.url)
        if "@" not in url.netloc:
            return ""
        return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()

    @property
    def secrets(self) -> list[str]:
        url = urlsplit(self.url)
        login = [url.username or "", url.password or ""]
        return [self.key, self.basic, *login, *map(unquote, login), *dict(parse_qsl(url.query)).values()]


_clients: dict[tuple[asyncio.AbstractEventLoop, _Access], "AsyncOpenAI"] = {}
# Clients are never finalized, even at exit. aiohttp would warn of unclosed sessions, and in a forked
# child it would take the parent's sockets out of the selector that the two share.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_clients))

# The optional fields that each server and model has rejected.
_unsupported: dict[tuple[str, str], set[str]] = {}


def prepare(model: "Model") -> None:
    """The import takes a second. Calls that spent it holding permits would reach the server in a bunch."""
    if _Access.of(model).url.startswith("http"):
        import_module("openai")


async def complete(model: "Model", prompt: Prompt, on_text: Callable[[str], None] | None) -> Reply:
    """Make one call, streamed if there is an `on_text`. Raises ModelBusy or ModelError."""
    try:
        return await _call(model, prompt, on_text)
    except (ModelBusy, ModelError) as error:
        message = f"model {model.name!r} at {model._server}: {scrub(str(error), _secrets(model))}"
        message = message[:_LONGEST_MESSAGE]
        clean = ModelBusy(message, error.after, error.limited) if isinstance(error, ModelBusy) else None
    # A new error, raised outside the handler: the old one's chain and frames hold the key.
    raise clean or ModelError(message)


def _secrets(model: "Model") -> list[str]:
    return [*_Access.of(model).secrets, *map(str, (model.params or {}).get("extra_headers", {}).values())]


async def _call(model: "Model", prompt: Prompt, on_text: Callable[[str], None] | None) -> Reply:
    client = _client(_Access.of(model))
    body, optional = _request(model, prompt, stream=on_text is not None)
    known = _unsupported.setdefault((model._server, model.name), set())
    dropped = set(known)
    limit = seconds(model.timeout, "timeout")
    try:
        async with asyncio.timeout(limit) as deadline:
            while True:
                extras = {name: value for name, value in optional.items() if name not in dropped | body.keys()}
                assembly, heard = Assembly(), False
                try:
                    async with aclosing(_texts(client, extras | body, assembly)) as texts:
                        async for text in texts:
                            if text and on_text:
                                heard = True
                                on_text(text)
                except Rejected as error:
                    if heard or not extras:
                        raise
                    dropped.add(next((name for name in extras if name in str(error)), next(iter(extras))))
                else:
                    # Only success without a field shows that the field was the fault.
                    known |= dropped
                    return assembly.reply(prompt)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ModelBusy(f"no full reply in {limit:g} s. If that is usual, raise its timeout.") from None


def _request(model: "Model", prompt: Prompt, *, stream: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that a call needs, and those that it can do without."""
    params = dict(model.params or {})
    params |= params.pop("extra_body", {})
    body = {**params, "model": model.name, "messages": [dict(message) for message in prompt.messages]}
    optional: dict[str, Any] = {}
    if prompt.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": dict(t.parameters)},
            }
            for t in prompt.tools
        ]
    else:
        # One model serves tasks with and without tools, and servers reject these in the latter.
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    if prompt.output_type is not None and (schema := structured.strict_schema(prompt.output_type)):
        strict = {"name": "output", "strict": True, "schema": schema}
        optional["response_format"] = {"type": "json_schema", "json_schema": strict}
    if stream:
        body["stream"] = True
        optional["stream_options"] = {"include_usage": True}
    return body, optional


async def _texts(client: "AsyncOpenAI", body: dict[str, Any], assembly: Assembly) -> AsyncGenerator[str]:
    """Send the request, fill the assembly and yield the text as it comes."""
    import aiohttp
    import httpx2
    import openai

    headers = body.pop("extra_headers", {})
    try:
        # Not chat.completions.create: its typed layers cost CPU, and refuse params that they do not know.
        response = await client.post(
            "/chat/completions",
            cast_to=httpx2.Response,
            body=body,
            options={"headers": headers, "security": {"bearer_auth": True}},
            stream=bool(body.get("stream")),
        )
    except openai.APIStatusError as error:
        raise from_status(error.status_code, error.body, error.response.headers) from None
    except (openai.APIConnectionError, httpx2.RequestError, aiohttp.ClientError) as error:
        reason = str(error.__cause__ or error) or type(error).__name__
        raise ModelBusy(f"the connection failed. Check base_url, and that the server is up. {reason}") from None
    except (TypeError, ValueError) as error:
        raise ModelError(f"the request cannot be sent. Check that params are JSON. {error}") from None
    try:
        if "event-stream" in response.headers.get("content-type", ""):
            async with openai.AsyncStream(cast_to=object, response=response, client=client) as chunks:
                async for chunk in chunks:
                    yield assembly.add(chunk, whole=False)
        else:
            whole = json.loads(await response.aread())
            if isinstance(whole, dict) and whole.get("error"):
                raise from_body(whole["error"])
            yield assembly.add(whole, whole=True)
    except (openai.APIConnectionError, httpx2.RequestError, aiohttp.ClientError):
        raise ModelBusy("the connection broke before the reply's end.") from None
    except openai.APIError as error:
        raise from_body(error.body) from None
    except ValueError:
        raise ModelError(_NOT_A_COMPLETION) from None
    finally:
        await response.aclose()
    if assembly.finish in (None, "error"):
        raise ModelBusy("the reply stopped before its end.")


def _client(access: _Access) -> "AsyncOpenAI":
    slot = asyncio.get_running_loop(), access
    if slot not in _clients:
        _clients[slot] = _connect(access)
    return _clients[slot]


def _connect(access: _Access) -> "AsyncOpenAI":
    url = urlsplit(access.url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ModelError("base_url is not an HTTP address. Give one such as http://localhost:8000/v1.")
    if not access.key and url.hostname == urlsplit(_DEFAULT_URL).hostname:
        raise ModelError("there is no API key. Set OPENAI_API_KEY, or give the Model api_key or base_url.")
    if not (access.key.isascii() and access.key.isprintable()):
        raise ModelError("the API key holds a character that no key has. Copy it again.")

    import httpx2
    import openai

    _allow_open_files()
    limits = httpx2.Limits(max_connections=_MOST_CONNECTIONS)
    try:
        return openai.AsyncOpenAI(
            # A login left in the address would be logged with every request.
            base_url=f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}",
            default_headers={"Authorization": f"Basic {access.basic}"} if access.basic else None,
            default_query=dict(parse_qsl(url.query)),
            # The client insists on a key, though a local server needs none.
            api_key=access.key or "unset",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAioHttpClient(limits=limits),
        )
    except httpx2.InvalidURL as error:
        raise ModelError(f"base_url is not a valid address. Correct it. {error}") from None


def _allow_open_files() -> None:
    """Each call in flight holds a socket, and the usual soft limit is 1,024 files, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, _MOST_CONNECTIONS)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
