"""Each tool's past jobs, kept in memory for its holds and its sizes. Mostly, only the new ones are read."""

import math
import threading
import time
from collections.abc import Iterable
from itertools import islice

from cachetools import LRUCache

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.past_jobs import EndedJob, are_all_there_are, ended_job_of, latest_ended_jobs
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.sizing.evidence import JOBS_REMEMBERED
from galaxy_runner.sizing.run_times import RUNS_REMEMBERED, RunTimes, run_times_of, tool_family
from galaxy_runner.sizing.sizes import ToolHistory

# How soon the jobs of other handlers count.
_FRESH_SECONDS = 60
# The same for a measure that is awaited, while a tool has so few jobs that each matters.
_EAGER_SECONDS = 2
# How soon imported jobs count, and endings that were stored long after the job's end.
_CHECK_SECONDS = 3600
# A check only counts the jobs, and misses changes that cancel out.
_WHOLE_SECONDS = 86_400
# An ending and its measure are usually stored within this time.
_LATE_SECONDS = 120
# Of all tools together. A job takes about 1 kB.
_MOST_JOBS = 100_000


class _Tool:
    """The latest jobs of a family of tools, oldest first, and what has been worked out from them."""

    def __init__(self, depth: int, jobs: Iterable[EndedJob], read_at: float) -> None:
        self.depth = depth
        self.jobs = {each.key: each for each in jobs}
        self.read_at = self.checked_at = self.read_whole_at = read_at
        # It has all the jobs that ended later.
        self.complete_after = next(iter(self.jobs.values())).ended_at if len(self.jobs) == depth else -1.0
        self._run_times: RunTimes | None = None
        self._history: ToolHistory | None = None
        # The keys of the jobs that the history has not been given.
        self._untold: dict[str, None] = {}

    def note(self, key: str, ended: EndedJob | None) -> None:
        """None for an attempt that is no past job, or no longer one."""
        known = self.jobs.get(key)
        if known == ended:
            return
        self._run_times = None
        if known and key not in self._untold and not (ended and ended.job == known.job):
            self._history = None
        if not ended:
            del self.jobs[key]
            self._untold.pop(key, None)
            return
        self.jobs[key] = ended
        if self._history and not known:
            self._untold[key] = None
        if len(self.jobs) > self.depth:
            oldest = next(iter(self.jobs))
            self.complete_after = max(self.complete_after, self.jobs.pop(oldest).ended_at)
            self._untold.pop(oldest, None)

    def recent_since(self) -> float:
        """From when on attempts may have ended, or been measured, since the last reading."""
        unmeasured = (each.ended_at for each in self.jobs.values() if not each.is_measured)
        awaited = (ended_at for ended_at in unmeasured if ended_at > self.read_at - 5 * _LATE_SECONDS)
        return min([self.read_at - _LATE_SECONDS, *awaited])

    def awaits_measures(self) -> bool:
        return bool(self._untold) and len(self.jobs) < RUNS_REMEMBERED

    def run_times(self) -> RunTimes | None:
        if self._run_times is None:
            jobs = (each.job for each in reversed(self.jobs.values()) if not each.job.too_small)
            seconds = (int(job.elapsed_seconds) for job in jobs if job.elapsed_seconds is not None)
            self._run_times = run_times_of(list(islice(seconds, RUNS_REMEMBERED)))
        return self._run_times

    def history(self, now: float) -> ToolHistory:
        """A job joins once it is measured, since to change one later takes a new history."""
        if self._history is None:
            self._history, self._untold = ToolHistory(), dict.fromkeys(self.jobs)
        for key in list(self._untold):
            ended = self.jobs[key]
            if ended.is_measured or ended.job.too_small or ended.ended_at < now - _LATE_SECONDS:
                self._history.add(ended.job)
                del self._untold[key]
        return self._history


class PastRuns:
    def __init__(self, store: AttemptStore) -> None:
        self._database = store.database
        self._tools: LRUCache[str, _Tool] = LRUCache(_MOST_JOBS, lambda tool: len(tool.jobs) + 10)
        self._lock = threading.Lock()

    def run_times(self, tool: str, fresh_seconds: float = _FRESH_SECONDS) -> RunTimes | None:
        if not (family := tool_family(tool)):
            return None
        known = self._read(family, RUNS_REMEMBERED, fresh_seconds)
        with self._lock:
            return known.run_times()

    def history(self, tool: str) -> ToolHistory:
        if not (family := tool_family(tool)):
            return ToolHistory()
        with self._lock:
            is_eager = family in self._tools and self._tools[family].awaits_measures()
        known = self._read(family, JOBS_REMEMBERED, _EAGER_SECONDS if is_eager else _FRESH_SECONDS)
        with self._lock:
            return known.history(time.time())

    def learn_from(self, ended: Attempt) -> None:
        """It counts at once, without a query."""
        with self._lock:
            if known := self._tools.get(tool_family(ended.tool)):
                known.note(ended.key, ended_job_of(ended))

    def _read(self, family: str, depth: int, fresh_seconds: float) -> _Tool:
        now = time.time()
        with self._lock:
            known = self._tools.get(family)
            if known and known.depth >= depth and abs(now - known.read_at) < fresh_seconds:
                return known
            depth = max(depth, known.depth if known else 0)
            since = known.recent_since() if known and _lacks_only_news(known, depth, now) else math.inf
            recent = [key for key, each in known.jobs.items() if each.ended_at >= since] if known else []
        if known and since < math.inf and self._is_right_before(family, known, since, now):
            news = {each.key: each for each in latest_ended_jobs(self._database, family, depth, since)}
            if len(news) < depth:
                with self._lock:
                    for key in [*recent, *news]:
                        known.note(key, news.get(key))
                    known.read_at = now
                    self._tools[family] = known
                return known
        known = _Tool(depth, latest_ended_jobs(self._database, family, depth), now)
        with self._lock:
            self._tools[family] = known
        return known

    def _is_right_before(self, family: str, known: _Tool, moment: float, now: float) -> bool:
        if now - known.checked_at < _CHECK_SECONDS:
            return True
        with self._lock:
            jobs, after = list(known.jobs.values()), known.complete_after
        if not are_all_there_are(self._database, family, jobs, after, moment, known.read_whole_at):
            return False
        known.checked_at = now
        return True


def _lacks_only_news(known: _Tool, depth: int, now: float) -> bool:
    """A tool with few jobs is quick to read, and gains most from an import."""
    is_recent = 0 <= now - known.read_whole_at < _WHOLE_SECONDS
    return is_recent and known.depth == depth and len(known.jobs) >= RUNS_REMEMBERED
