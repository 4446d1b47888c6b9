"""The one moment that is stored for a handler: until when it knew all of its started jobs to be running."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.store import AttemptStore


class WatchedUntil:
    """After a crash it counts for each of the handler's jobs, so one that is moved here sets it back."""

    def __init__(self, store: AttemptStore, handler: str) -> None:
        self._store, self._handler = store, handler
        # By handler, as earlier processes left it.
        self.inherited = cache(store.last_watched)
        self._lock = threading.Lock()
        # By key, for moved jobs that a round may yet miss: their own moment, and when they were adopted.
        self._moved_here: dict[str, tuple[float, float]] = {}

    @contextmanager
    def adopting(self, attempt: Attempt) -> Iterator[float]:
        """Gives the moment until which the attempt's old handler watched it."""
        self.inherited()  # read for our other jobs, before it is set back
        with self._lock:
            watched = self._store.last_watched()
            until = watched.get(attempt.handler, 0)
            if until < watched.get(self._handler, 0):
                self._store.report_watched(self._handler, until)
            self._moved_here[attempt.key] = until, math.inf
        try:
            yield until
        finally:
            with self._lock:
                self._moved_here[attempt.key] = until, time.time()

    def note_round(self, began_after: float) -> None:
        """Of one that could read the handler's attempts."""
        with self._lock:
            for key, (_, adopted_at) in list(self._moved_here.items()):
                if adopted_at < began_after:
                    del self._moved_here[key]

    def report(self, until: float) -> None:
        with self._lock, suppress(Unreachable):
            moved = [moment for moment, _ in self._moved_here.values()]
            self._store.report_watched(self._handler, min([until, *moved]))
