"""Reads a tool's past jobs, from its attempts and from the imported jobs alike."""

from typing import Any

from sqlalchemy import Row, select, union

from accounting.database import Database
from galaxy_runner.attempts.tables import COMPLETED, attempts, imported_jobs
from galaxy_runner.sizing.past_job import PastJob

_SHARED = ("tool", "tool_version", "input_bytes", "peak_mb", "cpu_seconds")
_OF_ATTEMPTS = (*_SHARED, "resources", "seconds", "runs", "site_memory_mb", "site_seconds", "too_small")
_OF_IMPORTED = (*_SHARED, "cpus", "asked_mb", "asked_seconds", "elapsed_seconds")


def latest_past_jobs(database: Database, family: str, count: int) -> list[PastJob]:
    """Those that succeeded, oldest first."""
    own, imported = (
        database.rows(
            select(*columns[("ended_at", *names)])
            .where(columns.tool_family == family, succeeded)
            .order_by(columns.ended_at.desc())
            .limit(count)
        )
        for columns, names, succeeded in [
            (attempts.c, _OF_ATTEMPTS, COMPLETED),
            (imported_jobs.c, _OF_IMPORTED, imported_jobs.c.has_succeeded),
        ]
    )
    jobs = [(row.ended_at, _of_attempt(row)) for row in own if row.runs]
    jobs += [(row.ended_at, {name: getattr(row, name) for name in _OF_IMPORTED}) for row in imported]
    jobs.sort(key=lambda each: each[0])
    return [PastJob(number, **fields) for number, (_, fields) in enumerate(jobs[-count:], start=1)]


def tool_families(database: Database) -> list[str]:
    query = union(select(attempts.c.tool_family).where(COMPLETED), select(imported_jobs.c.tool_family))
    return sorted(family for (family,) in database.rows(query) if family)


def _of_attempt(row: Row[Any]) -> dict[str, Any]:
    run = row.runs[-1]
    return {name: getattr(row, name) for name in (*_SHARED, "too_small")} | {
        "cpus": run.resources.cpus,
        "asked_mb": row.site_memory_mb or run.resources.memory_mb or None,
        "asked_seconds": row.site_seconds or row.seconds or None,
        "elapsed_seconds": run.seconds,
        "given_mb": row.site_memory_mb and run.resources.memory_mb,
        "given_seconds": row.site_seconds and row.seconds,
    }
