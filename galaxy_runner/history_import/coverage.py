"""What is known of the imported jobs, which depends on the metrics that Galaxy had turned on."""

from typing import NamedTuple

from sqlalchemy import case, func, select

from accounting.database import Database
from galaxy_runner.attempts.imported_jobs import ImportedJobs
from galaxy_runner.attempts.tables import imported_jobs


class Coverage(NamedTuple):
    """Numbers of jobs."""

    jobs: int = 0
    timed_by_metrics: int = 0
    timed_by_states: int = 0
    with_cpus: int = 0
    with_asked_memory: int = 0
    with_time_limit: int = 0
    with_input_size: int = 0
    with_peak_memory: int = 0
    with_cpu_time: int = 0


_JOB = imported_jobs.c
_KNOWN = ("cpus", "asked_mb", "asked_seconds", "input_bytes", "peak_mb", "cpu_seconds")
_COUNTS = select(
    func.min(_JOB.ended_at),
    func.count(),
    *(func.count(case((_JOB.timed_by == source, 1))) for source in ("metrics", "states")),
    *map(func.count, _JOB[_KNOWN]),
)


def read_coverage(database: Database) -> tuple[Coverage, float | None]:
    """Also when the first of them ended."""
    parts = [database.rows(_COUNTS.where(part))[0] for part in ImportedJobs(database).parts()]
    counts = map(sum, zip(*(part[1:] for part in parts), strict=True))
    return Coverage(*counts), min((part[0] for part in parts if part[0] is not None), default=None)
