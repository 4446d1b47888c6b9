"""A cache that is filled in the background, so that a form can go on without the answer of a slow bank."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cachetools import LRUCache, TLRUCache

from accounting.bank import Unreachable

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_KEPT = 10_000
_MOST_AT_ONCE = 4
# Galaxy asks several times for one form, and once for each job of a collection. An answer serves for
# some times as long as it took, so that those wait for the bank only a small part of their time.
_REUSE_FACTOR = 5
_LEAST_REUSE_SECONDS, _MOST_REUSE_SECONDS = 0.5, 15


@dataclass(frozen=True)
class Reading(Generic[T]):
    """An answer, and when it was given."""

    value: T
    read_at: float


@dataclass
class _Query:
    """One call to the bank, under way or lately over."""

    give_up_at: float
    is_answered: bool = False
    reuse_seconds: float = math.inf
    is_over: threading.Event = field(default_factory=threading.Event)


class BackgroundCache(Generic[T]):
    """The last good answer by key. One query a key is under way, and is waited for `timeout_seconds`."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._queries: TLRUCache[Hashable, _Query] = TLRUCache(
            _MOST_KEPT, lambda _, query, now: now + query.reuse_seconds
        )
        self._readings: LRUCache[Hashable, Reading[T]] = LRUCache(_MOST_KEPT)
        self._lock = threading.Lock()
        self._connections = threading.Semaphore(_MOST_AT_ONCE)

    def read(self, key: Hashable, ask: Callable[[], T]) -> tuple[Reading[T] | None, bool]:
        """The latest reading, and whether it is current."""
        with self._lock:
            query = self._queries.get(key)
            if query is None:
                query = _Query(time.monotonic() + self._timeout_seconds)
                threading.Thread(target=self._ask, args=(key, query, ask), daemon=True).start()
                self._queries[key] = query
        query.is_over.wait(max(query.give_up_at - time.monotonic(), 0))
        with self._lock:
            return self._readings.get(key), query.is_answered

    def _ask(self, key: Hashable, query: _Query, ask: Callable[[], T]) -> None:
        started, reading = time.monotonic(), None
        try:
            with self._connections:
                reading = Reading(ask(), time.time())
        except Exception as error:
            log.warning("A form lacks its projects: %s", error, exc_info=not isinstance(error, Unreachable))
        seconds = _REUSE_FACTOR * (time.monotonic() - started)
        with self._lock:
            if reading:
                self._readings[key], query.is_answered = reading, True
            query.reuse_seconds = min(max(seconds, _LEAST_REUSE_SECONDS), _MOST_REUSE_SECONDS)
            # The cache fixes an entry's expiry as it is put in.
            self._queries.pop(key, None)
            self._queries[key] = query
        query.is_over.set()
