"""Runs the broker's scripts on Redis."""

import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from hashlib import sha1
from queue import SimpleQueue
from typing import Any

from redis.exceptions import NoScriptError, OutOfMemoryError, ResponseError

from ..errors import DefinitionError, QueueFull
from . import pools
from .connection import PIECE_BYTES
from .redis_server import OpenPool, Server
from .scripts import ABSENT_KEY, Script
from .store import Callback, Watchers
from .subscriber import Subscriber
from .urls import address, check_scheme, checked_tls, split_url

# How many scripts a process sends at once. Large ones are counted apart, so that on a slow link they cannot keep
# a lease from being renewed.
_SMALL_AT_ONCE, _LARGE_AT_ONCE = 32, 4
# Redis answers in milliseconds, and an outage must be noticed well within a lease.
_CONNECT_SECONDS, _SILENCE_SECONDS, _SENTINEL_SECONDS = 2, 3, 1
_LONGEST_BLOCK_SECONDS = 1  # It must be shorter than the silence that is taken for an outage.


@cache
def _digest(text: str) -> str:
    return sha1(text.encode(), usedforsecurity=False).hexdigest()


def _semaphore(count: int) -> SimpleQueue[None]:
    """It has a tenth of the cost of threading's."""
    places: SimpleQueue[None] = SimpleQueue()
    for _ in range(count):
        places.put(None)
    return places


class RedisStore:
    """A store on one Redis, under Sentinel, or on a Cluster. It connects on first use, and frees its connections
    and its thread when it is closed or no longer referred to.

    One that only keeps Celery's results is made with `holds_broker=False`, and needs fewer permissions.
    """

    durable = True

    def __init__(self, openers: Sequence[OpenPool], where: str, prefix: str = "", holds_broker: bool = True) -> None:
        self.address, self.given_prefix = where, prefix
        self._server = Server(openers, where, prefix, holds_broker)
        weakref.finalize(self, self._server.disconnect)
        self._begin_in_process()

    @classmethod
    def at(
        cls,
        url: str,
        options: Mapping[str, Any] | None = None,
        ssl: Any = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> "RedisStore":
        """The Redis that Celery would reach with this URL, these transport options and these TLS settings.
        `defaults` are arguments of `kombu.Connection`, for the parts that the URL leaves out."""
        check_scheme(url)
        url, given = split_url(url, options)
        if url.startswith("sentinel") and "master_name" not in given:
            raise DefinitionError(f"{address(url)} names no master. Add ?master_name=NAME to the URL.")
        settings = {
            "socket_connect_timeout": _CONNECT_SECONDS,
            **given,
            "socket_timeout": max(given.get("socket_timeout") or 0, _SILENCE_SECONDS),
            "sentinel_kwargs": {"socket_timeout": _SENTINEL_SECONDS, **(given.get("sentinel_kwargs") or {})},
        }
        tls = checked_tls(url) if ssl is None else ssl
        # Sentinels all name one master. Any other list is of servers to try in order.
        servers = [url] if url.startswith("sentinel") else url.split(";")
        openers = [partial(pools.open_pool, server, settings, tls, defaults or {}) for server in servers]
        return cls(openers, address(url), given.get("global_keyprefix", ""))

    def _begin_in_process(self) -> None:
        """Make what a forked child cannot share with its parent."""
        self._server.disconnect()
        self._small_places, self._large_places = _semaphore(_SMALL_AT_ONCE), _semaphore(_LARGE_AT_ONCE)
        self._new_subscriber()
        self._pid = os.getpid()

    def _new_subscriber(self) -> None:
        self._subscriber = Subscriber(self._server)
        self._close_subscriber = weakref.finalize(self, self._subscriber.close)

    def _notice_fork(self) -> None:
        if self._pid != os.getpid():
            self._begin_in_process()

    @property
    def prefix(self) -> str:
        """What each key and channel starts with. The first use connects, and may raise BrokerUnavailable."""
        self._notice_fork()
        return self._server.prefix

    def command(self, *words: str | bytes | float) -> Any:
        """Send one command as it is given, with no prefix added."""
        self._notice_fork()
        return self._server.command(*words)

    def hash_fields(self, key: str, names: Sequence[str]) -> list[bytes | None]:
        """Read some fields of a hash. A key that holds anything else has none of them."""
        try:
            return list(self.command("HMGET", self.prefix + key, *names))
        except ResponseError:
            return [None] * len(names)

    def run(self, script: Script, *argv: str | bytes, even_if_full: bool = False) -> Any:
        """Run a script once. Its ARGV is its first arguments, and then `argv`."""
        text = script.text(even_if_full)
        prefix = self.prefix
        arguments = (1, prefix + ABSENT_KEY, *script.first_arguments(prefix), *argv)
        places = self._large_places if sum(map(len, argv)) > PIECE_BYTES else self._small_places
        places.get()
        try:
            try:
                return self._server.command("EVALSHA", _digest(text), *arguments)
            except NoScriptError:
                return self._server.command("EVAL", text, *arguments)
        except OutOfMemoryError:
            raise QueueFull(
                f"Redis at {self.address} is full (maxmemory), so it takes no new requests. "
                "Give it more memory, or submit again when work has finished and expired."
            ) from None
        finally:
            places.put(None)

    def take(self, keys: Sequence[str], timeout: float) -> str | None:
        """Wait for a token in one of some keys, and return that key."""
        prefix = self.prefix
        seconds = min(max(timeout, 0.001), _LONGEST_BLOCK_SECONDS)  # To Redis, 0 means for ever.
        reply = self._server.command("BZPOPMIN", *[prefix + key for key in keys], f"{seconds:.3f}")
        return reply[0].decode().removeprefix(prefix) if reply else None

    @property
    def watchers(self) -> Watchers:
        """Who waits on which channel."""
        self._notice_fork()
        return self._subscriber.watchers

    def watch(self, channel: str, callback: Callback) -> AbstractContextManager[None]:
        """Call back whenever there may be news on a channel. It never waits for Redis."""
        return self.watchers.watch(channel, callback)

    @property
    def subscription_is_live(self) -> bool:
        """False until Redis confirms a subscription, while it is away, and for a user who may not subscribe."""
        self._notice_fork()
        return self._subscriber.live

    def close(self) -> None:
        """Free the connections and the thread. A later call opens others."""
        self._close_subscriber()
        self._new_subscriber()
        self._server.disconnect()
