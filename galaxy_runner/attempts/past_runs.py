"""The run times of each tool's past jobs, read from their attempts and kept for a while."""

import threading
import time

from cachetools import LRUCache

from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.past_jobs import latest_past_jobs
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.sizing.evidence import JOBS_REMEMBERED
from galaxy_runner.sizing.run_times import RUNS_REMEMBERED, RunTimes, run_times_of, tool_family
from galaxy_runner.sizing.sizes import ToolHistory

# How soon the jobs of other handlers count.
_FRESH_SECONDS = 60
_MOST_TOOLS = 10_000


class PastRuns:
    def __init__(self, store: AttemptStore) -> None:
        self._store = store
        self._known: LRUCache[str, tuple[float, RunTimes | None]] = LRUCache(_MOST_TOOLS)
        self._lock = threading.Lock()

    def run_times(self, tool: str, fresh_seconds: float = _FRESH_SECONDS) -> RunTimes | None:
        if not (family := tool_family(tool)):
            return None
        with self._lock:
            known = self._known.get(family)
        if known is None or time.monotonic() - known[0] >= fresh_seconds:
            known = time.monotonic(), run_times_of(self._store.latest_run_seconds(family, RUNS_REMEMBERED))
            with self._lock:
                self._known[family] = known
        return known[1]

    def history(self, tool: str) -> ToolHistory:
        return ToolHistory(latest_past_jobs(self._store._database, tool_family(tool), JOBS_REMEMBERED))

    def learn_from(self, ended: Attempt) -> None:
        if ended.outcome is Outcome.COMPLETED:
            with self._lock:
                self._known.pop(tool_family(ended.tool), None)
