"""Runs the broker's own Lua scripts in this process, so that no feature is written twice."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from redis.exceptions import ResponseError

from .memory.commands import execute
from .memory.keyspace import Keyspace
from .memory.protocol import CommandError, Status
from .scripts import Script
from .store import Callback, Watchers

Word = str | bytes | float


class MemoryStore:
    """A store that lasts as long as its process. Any thread may use it, and one at a time holds the keyspace."""

    prefix = ""
    durable = False
    subscription_is_live = True

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        from .memory.interpreter import Interpreter  # It loads Lua, which a process on Redis has no use for.

        self.watchers = Watchers()
        self._clock = clock or time.time
        self._changed = threading.Condition()  # Its lock guards the keyspace and the interpreter.
        self._keyspace = Keyspace()
        self._interpreter = Interpreter(self._keyspace)

    def run(self, script: Script, *argv: str | bytes, even_if_full: bool = False) -> Any:
        """Run one of the broker's scripts. Keys have no prefix here."""
        return self.evaluate(script.text(even_if_full), *script.first_arguments(self.prefix), *argv)

    def evaluate(self, source: str, *argv: Word, keys: Sequence[Word] = ()) -> Any:
        """Run Lua as EVAL does. An error is a ResponseError, as it is from Redis."""
        with self._exclusive():
            return self._interpreter.evaluate(source, _encode(keys), _encode(argv))

    def command(self, *words: Word) -> Any:
        """Run one command. Its reply has the form of Redis's second protocol, with text as bytes."""
        name, *arguments = _encode(words)
        with self._exclusive():
            reply = execute(self._keyspace, name, arguments)
        return reply.text if isinstance(reply, Status) else reply

    def hash_fields(self, key: str, names: Sequence[str]) -> list[bytes | None]:
        """Read some fields of a hash. No other program has keys here, so it holds nothing else."""
        return list(self.command("HMGET", key, *names))

    def take(self, keys: Sequence[str], timeout: float) -> str | None:
        """Wait for a token in one of some keys, and return that key. A key holds one token at most."""

        def take_first() -> str | None:
            return next((key for key in keys if self._keyspace.delete(key.encode())), None)

        with self._changed:
            return self._changed.wait_for(take_first, timeout)

    def watch(self, channel: str, callback: Callback) -> AbstractContextManager[None]:
        """Call back whenever a script publishes on a channel."""
        return self.watchers.watch(channel, callback)

    def keys(self) -> list[str]:
        """Return the name of every key."""
        with self._exclusive():
            return [key.decode(errors="replace") for key in self._keyspace.values]

    def close(self) -> None:
        """Do nothing, since there is no connection."""

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Hold the keyspace at the present time. Then tell those who wait, even if a script failed halfway."""
        channels: list[bytes] = []
        try:
            with self._changed:
                self._keyspace.advance(self._clock())
                self._keyspace.published = channels
                self._changed.notify_all()  # They wake once the lock is free.
                yield
        except CommandError as error:
            raise ResponseError(str(error).removeprefix("ERR ")) from None  # redis-py drops this code too.
        finally:
            for channel in channels:
                self.watchers.notify(channel.decode(errors="replace"))


def _encode(words: Sequence[Word]) -> list[bytes]:
    return [word if isinstance(word, bytes) else str(word).encode() for word in words]
