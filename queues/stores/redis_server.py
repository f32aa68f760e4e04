"""One Redis as a store sees it: its key prefix, and the connections on which commands are sent."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import hiredis
import redis
from redis.exceptions import ResponseError

from ..errors import BrokerUnavailable, DefinitionError
from .cluster import missing_tag
from .permissions import check_permissions
from .pools import is_in_cluster

AWAY = (redis.ConnectionError, redis.TimeoutError, OSError)
_OLDEST_VERSION = 7  # Scripts have had flags since this one.

OpenPool = Callable[[], redis.ConnectionPool]


class Server:
    """Any thread may call any method: a connection belongs to the thread that has taken it from the idle ones.

    It has an opener for each URL of a list. It stays with the server that last answered, until that one is away.
    """

    def __init__(self, openers: Sequence[OpenPool], address: str, given_prefix: str, holds_broker: bool) -> None:
        self.address = address
        self._openers, self._given_prefix = openers, given_prefix
        self._holds_broker = holds_broker
        self._pools: dict[OpenPool, redis.ConnectionPool] = {}
        self._current = openers[0]
        self._prefix: str | None = None
        self._idle: list[Any] = []

    @property
    def prefix(self) -> str:
        """What each key starts with. Only Redis can say whether it needs a hash tag, so the first use connects."""
        if self._prefix is None:
            try:
                self._idle.append(self.connect())
            except AWAY as error:
                raise self._unavailable(error) from None
        assert self._prefix is not None
        return self._prefix

    def connect(self) -> Any:
        """A new connection, which is the caller's to close. Raises one of `AWAY`."""
        connection = self._connect_to_any()
        if self._prefix is None:
            self._check_version(connection)
            tag = missing_tag(self._given_prefix) if is_in_cluster(connection) else ""
            if self._holds_broker:
                check_permissions(connection, tag + self._given_prefix, self.address)
            self._prefix = tag + self._given_prefix
        return connection

    def _connect_to_any(self) -> Any:
        current = self._current
        *earlier, last = [current, *(opener for opener in self._openers if opener is not current)]
        for opener in earlier:
            with suppress(*AWAY):
                return self._connect_with(opener)
        return self._connect_with(last)

    def _connect_with(self, opener: OpenPool) -> Any:
        if opener not in self._pools:
            self._pools[opener] = opener()
        pool = self._pools[opener]
        connection = pool.connection_class(**pool.connection_kwargs)
        connection.connect()
        self._current = opener
        return connection

    def _check_version(self, connection: Any) -> None:
        connection.send_command("INFO", "server")
        try:
            lines = connection.read_response(disable_decoding=True).decode(errors="replace").splitlines()
        except ResponseError:  # INFO is not granted to every user.
            return
        version = dict(line.partition(":")[::2] for line in lines)["redis_version"]
        if int(version.split(".")[0]) < _OLDEST_VERSION:
            raise DefinitionError(f"{self.address} runs Redis {version}. Use Redis 7 or later, or Valkey.")

    def command(self, *words: str | bytes | float) -> Any:
        """Send one command, on a bare connection: redis-py's client costs as much again as the call."""
        packed = [hiredis.pack_command(words)]  # type: ignore[arg-type]
        while True:
            connection = self._take_idle()
            was_idle = connection is not None
            try:
                connection = connection or self.connect()
                connection.send_packed_command(packed, check_health=False)
                reply = connection.read_response()
            except AWAY as error:
                self.disconnect()
                # A connection that sat idle may have been closed long ago. Scripts can be repeated (see Caller).
                if was_idle and not isinstance(error, redis.TimeoutError):
                    continue
                raise self._unavailable(error) from None
            except ResponseError:
                if connection:
                    self._idle.append(connection)
                raise
            self._idle.append(connection)
            return reply

    def _take_idle(self) -> Any:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _unavailable(self, error: Exception) -> BrokerUnavailable:
        return BrokerUnavailable(
            f"cannot reach Redis at {self.address}: {error} Check the address and that Redis is running."
        )

    def disconnect(self) -> None:
        """Close the idle connections. In a forked child, that leaves them open for the parent."""
        while connection := self._take_idle():
            connection.disconnect()
