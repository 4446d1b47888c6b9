"""Reads a tool's past jobs, from its attempts and from the imported jobs alike."""

import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, Select, bindparam, case, func, select

from accounting.database import Database
from galaxy_runner.attempts.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.attempts.tables import TELLS_OF_SIZE, are_numbers, attempts, imported_jobs
from galaxy_runner.sizing.past_job import PastJob

_SHARED = ("ended_at", "tool", "tool_version", "input_bytes", "peak_mb", "cpu_seconds")
_OF_ATTEMPTS = ("resources", "seconds", "runs", "site_memory_mb", "site_seconds", "too_small", "measured_by")


class EndedJob(NamedTuple):
    """A past job, whose `row` is 0, with what tells it from others."""

    ended_at: float
    key: str
    job: PastJob
    is_measured: bool = True


def _latest(columns: Any, condition: ColumnElement[bool] | Any, *names: str) -> Select[Any]:
    return (
        select(*columns[(*_SHARED, *names)])
        .where(columns.tool_family == bindparam("family"), columns.ended_at >= bindparam("since"), condition)
        .order_by(columns.ended_at.desc())
        .limit(bindparam("count"))
    )


_LATEST_ATTEMPTS = _latest(attempts.c, TELLS_OF_SIZE, "key", "usage_source", *_OF_ATTEMPTS)
_LATEST_IMPORTED = _latest(
    imported_jobs.c,
    imported_jobs.c.has_succeeded,
    *("galaxy_job_id", "cpus", "asked_mb", "asked_seconds", "elapsed_seconds"),
)


def _counts(columns: Any, condition: ColumnElement[bool] | Any, *kinds: ColumnElement[bool]) -> Select[Any]:
    return select(func.count(), *(func.count(case((each, 1))) for each in kinds)).where(
        columns.tool_family == bindparam("family"),
        columns.ended_at > bindparam("after"),
        columns.ended_at < bindparam("before"),
        condition,
    )


_COUNT_ATTEMPTS = _counts(attempts.c, TELLS_OF_SIZE, attempts.c.too_small != "", attempts.c.measured_by == "")
_COUNT_IMPORTED = _counts(
    imported_jobs.c, imported_jobs.c.has_succeeded, imported_jobs.c.imported_at >= bindparam("read_at")
)


def latest_past_jobs(database: Database, family: str, count: int) -> list[PastJob]:
    """Those that succeeded, and the runs that our size failed, oldest first."""
    ended = latest_ended_jobs(database, family, count)
    return [each.job._replace(row=row) for row, each in enumerate(ended, start=1)]


def latest_jobs_of_others(database: Database, family: str, count: int) -> list[PastJob]:
    """Without those of the user who has most of the latest attempts, or of the latest imported jobs."""
    values = {"family": family, "count": count, "since": 0}
    found: list[EndedJob] = []
    for query, user, convert in [
        (_LATEST_ATTEMPTS, attempts.c.user_id, _of_attempt),
        (_LATEST_IMPORTED, imported_jobs.c.account_id, _of_imported),
    ]:
        [latest] = query.with_only_columns(user).subquery().c
        busiest = select(latest).group_by(latest).order_by(func.count().desc(), latest).limit(1)
        with database.reading() as connection:
            others = query.where(user.is_distinct_from(connection.scalar(busiest, values)))
            found += filter(None, map(convert, connection.execute(others, values)))
    return [each.job for each in sorted(found, key=lambda each: each[:2])[-count:]]


def latest_ended_jobs(database: Database, family: str, count: int, since: float = 0) -> list[EndedJob]:
    """With `since`, only those that ended from then on."""
    values = {"family": family, "count": count, "since": since}
    with database.reading() as connection:
        own = connection.execute(_LATEST_ATTEMPTS, values).all()
        # With enough of those, no earlier job counts.
        if len(own) == count and are_numbers(own[-1].ended_at):
            values["since"] = own[-1].ended_at
        imported = connection.execute(_LATEST_IMPORTED, values).all()
    jobs = filter(None, [*map(_of_imported, imported), *map(_of_attempt, own)])
    return sorted(jobs, key=lambda each: each[:2])[-count:]


def are_all_there_are(
    database: Database, family: str, jobs: Collection[EndedJob], after: float, before: float, read_at: float
) -> bool:
    """Whether no job that ended in that time has since been added, measured, cleared of blame or imported.

    It only counts them, which takes a small part of the time to read them.
    """
    values = {"family": family, "after": after, "before": before, "read_at": read_at}
    with database.reading() as connection:
        own, too_small, unmeasured = connection.execute(_COUNT_ATTEMPTS, values).one()
        imported, newly_imported = connection.execute(_COUNT_IMPORTED, values).one()
    known = [each for each in jobs if after < each.ended_at < before]
    return not newly_imported and (own + imported, too_small, unmeasured) == (
        len(known),
        sum(bool(each.job.too_small) for each in known),
        sum(not each.is_measured for each in known),
    )


def ended_job_of(attempt: Attempt) -> EndedJob | None:
    """As it would be read, if at all."""
    return _of_attempt(attempt) if attempt.outcome is Outcome.COMPLETED or attempt.too_small else None


def _of_attempt(row: Row[Any] | Attempt) -> EndedJob | None:
    runs = row.runs
    # As the next job's will be known. The scheduler may round them up.
    asked = row.resources or (runs[-1].resources if runs else None)
    if not (asked and row.ended_at is not None and (runs or row.too_small)):
        return None
    site_mb, site_seconds = row.site_memory_mb, row.site_seconds
    # A job can write its own metrics, and must not raise the holds of others by them.
    is_timed = not row.too_small and row.usage_source != UsageSource.METRICS
    job = PastJob(
        0,
        sys.intern(row.tool),
        row.input_bytes,
        asked.cpus,
        site_mb or asked.memory_mb or None,
        site_seconds or row.seconds or None,
        # Of a run that was cut short, these say nothing.
        None if row.too_small else row.peak_mb,
        runs[-1].seconds if runs and is_timed else None,
        None if row.too_small else row.cpu_seconds,
        sys.intern(row.tool_version),
        site_mb and asked.memory_mb,
        site_seconds and row.seconds,
        row.too_small,
    )
    return _unless_damaged(EndedJob(row.ended_at, row.key, job, bool(row.measured_by)))


def _of_imported(row: Row[Any]) -> EndedJob | None:
    ended_at, tool, version, input_bytes, peak_mb, cpu_seconds, job_id, cpus, mb, limit, seconds = row
    job = PastJob(
        0, sys.intern(tool), input_bytes, cpus, mb, limit, peak_mb, seconds, cpu_seconds, sys.intern(version)
    )
    return _unless_damaged(EndedJob(ended_at, f"{job_id}@{ended_at}", job))


def _unless_damaged(ended: EndedJob) -> EndedJob | None:
    job = ended.job
    numbers = (ended.ended_at, *job[2:9], job.given_mb, job.given_seconds)
    return ended if are_numbers(*numbers) and min(filter(None, numbers), default=0) >= 0 else None
