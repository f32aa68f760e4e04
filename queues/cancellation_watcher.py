"""Tells running code whether its result is still wanted, with one look at Redis for all threads."""

import threading
import time
from contextlib import suppress

from .errors import BrokerUnavailable
from .operations.lease_operations import LeaseOperations

# In seconds: how old an answer may be, on Redis and in memory.
_FRESH_ON_REDIS, _FRESH_IN_MEMORY = 0.25, 0.01


class CancellationWatcher:
    """Remembers the tokens that were asked about since the look before last, and no others."""

    def __init__(self, operations: LeaseOperations) -> None:
        self._operations = operations
        self._fresh_for = _FRESH_ON_REDIS if operations.store.durable else _FRESH_IN_MEMORY
        self._looking = threading.Lock()  # Its holder owns `_looked_at`, and replaces the two tables.
        self._looked_at = 0.0
        self._answers: dict[str, bool] = {}
        self._asked: dict[str, None] = {}

    def is_stopped(self, token: str) -> bool:
        """While Redis is away, the last answer stands."""
        self._asked[token] = None
        if time.monotonic() - self._looked_at > self._fresh_for and self._looking.acquire(blocking=False):
            try:
                self._look_at_all()
            finally:
                self._looking.release()
        answer = self._answers.get(token)
        if answer is None:
            answer = False
            with suppress(BrokerUnavailable):
                answer = bool(self._operations.stopped_among([token]))
            self._answers[token] = answer
        return answer

    def _look_at_all(self) -> None:
        asked, self._asked = self._asked, {}
        tokens = list(asked.copy())
        try:
            stopped = self._operations.stopped_among(tokens)
        except BrokerUnavailable:
            stopped = {token for token in tokens if self._answers.get(token)}
        self._answers = {token: token in stopped for token in tokens}
        self._looked_at = time.monotonic()
