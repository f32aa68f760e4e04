"""The HTTP clients through which models are called."""

import asyncio
import ctypes
import os
import re
import ssl
import sys
from base64 import b64encode
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import pbkdf2_hmac
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ..calling import call
from ..definitions.model import DEFAULT_URL, Model, params_of, url_of
from ..errors import ModelError
from ..trails import known_keys

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_MOST_CONNECTIONS = 10_000  # Rate limits are what should bound calls, so this is only a backstop.
CLIENTS_KEPT = 32  # Beyond these, idle clients are closed. To make one again costs a new connection.
_NO_SECRET = re.compile(r"(version|beta|title|referer|user-agent)$", re.IGNORECASE)
_DIGEST_ROUNDS, _DIGEST_BYTES, _DIGESTS_KEPT = 20_000, 6, 4096  # A few milliseconds, once for each key.


@dataclass(frozen=True, repr=False)
class Access:
    """A server and the credentials for it."""

    url: str
    key: str
    headers: tuple[str, ...] = ()  # the values of the model's extra headers, any of which may be a key

    @classmethod
    def of(cls, model: Model) -> "Access":
        """What a model was given, or else what the environment says. A key that is a function is called here."""
        headers = tuple(secret_values(params_of(model).get("extra_headers", {})))
        access = cls(url_of(model).strip(), _key_of(model).strip(), headers)
        known_keys.note(access.secrets)
        return access

    @property
    def account(self) -> str:
        """Tells these credentials from others, and does not reveal them. It is empty if there are none."""
        return _digest("\n".join(self.secrets)) if any(self.secrets) else ""

    @property
    def basic(self) -> str:
        """The user and password in the address, as HTTP sends them."""
        url = urlsplit(self.url)
        if "@" not in url.netloc:
            return ""
        return b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()

    @property
    def secrets(self) -> list[str]:
        """All that must be kept out of an error."""
        url = urlsplit(self.url)
        login = [url.username or "", url.password or ""]
        return [
            self.key,
            *self.headers,
            self.basic,
            *login,
            *map(unquote, login),
            *secret_values(dict(parse_qsl(url.query))),
        ]


def secret_values(named: Mapping[str, object]) -> list[str]:
    """Those of some headers or parameters of a query that may be keys, which is all but a few that are well known."""
    return [str(value) for name, value in named.items() if not _NO_SECRET.search(name)]


def _key_of(model: Model) -> str:
    if not callable(model.api_key):
        return model.api_key or os.environ.get("OPENAI_API_KEY", "")
    try:
        key = call(model.api_key)
    except Exception as error:
        error.add_note(f"The api_key function of model {model.name!r} raised this.")
        raise
    if not (isinstance(key, str) and key.strip()):
        # The environment's key is no stand-in: it would have one account pay for another's calls.
        found = "no key" if key is None or isinstance(key, str) else f"a {type(key).__name__}"
        raise ModelError(f"the api_key function of model {model.name!r} gave {found}. Have it return the key as text.")
    return key


@lru_cache(maxsize=_DIGESTS_KEPT)
def _digest(credentials: str) -> str:
    """It is slow to make, so that even a weak key cannot be found by trying guesses against it."""
    secret = credentials.encode(errors="replace")
    return pbkdf2_hmac("sha256", secret, b"celery-ensemble account", _DIGEST_ROUNDS, _DIGEST_BYTES).hex()


@dataclass
class _Client:
    """A client, and how many calls are using it. Keys share none, since a client keeps the cookies that it gets."""

    openai: "AsyncOpenAI"
    calls: int = 0


# For each event loop, its clients, the one used longest ago first. Only that loop's thread touches them.
_clients: dict[asyncio.AbstractEventLoop, OrderedDict[Access, _Client]] = {}
# Those that are kept are never finalized, even at exit. aiohttp would warn of unclosed sessions, and in a forked
# child it would take the parent's sockets out of the selector that the two share.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_clients))


@asynccontextmanager
async def borrow_client(access: Access) -> AsyncIterator["AsyncOpenAI"]:
    """A client for the length of one call. Raises ModelError if the address or the key cannot be used."""
    clients = _clients.setdefault(asyncio.get_running_loop(), OrderedDict())
    if access not in clients:
        clients[access] = _Client(_connect(access))
    clients.move_to_end(access)
    client = clients[access]
    client.calls += 1
    try:
        yield client.openai
    finally:
        client.calls -= 1
        await _close_surplus(clients)


async def _close_surplus(clients: OrderedDict[Access, _Client]) -> None:
    while len(clients) > CLIENTS_KEPT:
        idle = next((access for access, client in clients.items() if not client.calls), None)
        if idle is None:
            return
        await clients.pop(idle).openai.close()


@cache
def http_library() -> Any:
    """The library on which openai's client is built, whose classes it takes and raises. The two have one API."""
    import openai

    return import_module("httpx" if openai.__version__.startswith("2.") else "httpx2")


def _connect(access: Access) -> "AsyncOpenAI":
    url = urlsplit(access.url)
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ModelError("base_url is not an HTTP address. Give one such as http://localhost:8000/v1.")
    if not access.key and url.hostname == urlsplit(DEFAULT_URL).hostname:
        raise ModelError("there is no API key. Set OPENAI_API_KEY, or give the Model api_key or base_url.")
    if not (access.key.isascii() and access.key.isprintable()):
        raise ModelError("the API key holds a character that no key has. Copy it again.")

    import openai

    httpx = http_library()
    _allow_open_files()
    limits = httpx.Limits(max_connections=_MOST_CONNECTIONS)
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
            http_client=openai.DefaultAioHttpClient(limits=limits, verify=_tls_context()),
        )
    except httpx.InvalidURL as error:
        raise ModelError(f"base_url is not a valid address. Correct it. {error}") from None


@cache
def _tls_context() -> ssl.SSLContext:
    """One for all clients, since loading the certificates would hold up every call on the loop."""
    context: ssl.SSLContext = http_library().create_ssl_context()
    return context


def _allow_open_files() -> None:
    """Each call in flight holds a socket, and the usual soft limit is 1,024 files, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _MOST_CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, _MOST_CONNECTIONS)
        if 0 <= soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
