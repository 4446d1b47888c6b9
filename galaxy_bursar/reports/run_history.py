"""A tool's past runs as they stood when a recorded request was decided."""

from array import array
from bisect import bisect_right
from functools import cache, lru_cache

from sqlalchemy import select

from accounting.database import Database, streamed
from galaxy_runner.attempts.attempt import Attempt, Billing
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.attempts.tables import COMPLETED, attempts, imported_jobs
from galaxy_runner.sizing.run_times import RUNS_REMEMBERED, RunTimes, run_times_of, tool_family

_MOST_HISTORIES = 1000


class RunHistory:
    """It reads each tool's runs once, when they are first asked for."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs_of = cache(self._read)
        self._imported_of = lru_cache(_MOST_HISTORIES)(self._read_imported)
        # As it is today, for a job that came before the site had learned sizes.
        self.history_of = lru_cache(_MOST_HISTORIES)(PastRuns(AttemptStore(database)).history)

    def met_by(self, attempt: Attempt) -> RunTimes | None:
        if not (family := tool_family(attempt.tool)):
            return None
        ended_at, seconds = self._runs_of(family)
        decided_at = _decided_at(attempt)
        known = bisect_right(ended_at, decided_at)
        latest = slice(max(known - RUNS_REMEMBERED, 0), known)
        imported = [(at, ran) for since, at, ran in self._imported_of(family) if since <= decided_at]
        if not imported:
            return run_times_of(seconds[latest])
        runs = sorted([*imported, *zip(ended_at[latest], seconds[latest], strict=True)])
        return run_times_of([ran for _, ran in runs[-RUNS_REMEMBERED:]])

    def _read_imported(self, family: str) -> list[tuple[float, float, int]]:
        """When each of the latest was imported, when it ended, and how long it ran."""
        job = imported_jobs.c
        query = select(job.imported_at, job.ended_at, job.elapsed_seconds).where(
            job.tool_family == family, job.has_succeeded, job.elapsed_seconds.is_not(None)
        )
        rows = self._database.rows(query.order_by(job.ended_at.desc()).limit(RUNS_REMEMBERED))
        return [tuple(row) for row in rows]

    def _read(self, family: str) -> tuple["array[float]", "array[int]"]:
        query = select(attempts.c.ended_at, attempts.c.runs).where(
            attempts.c.tool_family == family, COMPLETED
        )
        ended_at, seconds = array("d"), array("q")
        with self._database.reading() as connection:
            for at, runs in streamed(connection, query.order_by(attempts.c.ended_at)):
                if at and runs:
                    ended_at.append(at)
                    seconds.append(runs[-1].seconds)
        return ended_at, seconds


def _decided_at(attempt: Attempt) -> float:
    """An attempt in the line is assessed anew until it leaves it."""
    if attempt.billing is Billing.OBSERVED:
        return attempt.created_at
    return attempt.admitted_at or attempt.ended_at or attempt.created_at
