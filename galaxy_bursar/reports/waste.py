"""What each tool's successful jobs were given and did not use, over attempts and imported jobs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from accounting.allocations import Period
from accounting.database import Database, streamed
from galaxy_runner.attempts.tables import COMPLETED, are_numbers, attempts, imported_jobs
from galaxy_runner.spec.values import MAX_SECONDS

_MB_SECONDS_PER_GB_HOUR = 1024 * 3600


@dataclass(slots=True)
class Tally:
    """One resource, over the jobs for which both what was given and what was used are known."""

    jobs: int = 0
    given: float = 0
    unused: float = 0

    def add(self, given: float, used: float) -> None:
        self.jobs += 1
        self.given += given
        # A job that took more than it was given makes up for no other.
        if used < given:
            self.unused += given - used

    def figures(self, unused_key: str, share_key: str, unit: int) -> dict[str, float | None]:
        if not self.given:
            return {unused_key: None, share_key: None}
        return {unused_key: round(self.unused / unit, 2), share_key: round(1 - self.unused / self.given, 4)}


@dataclass(slots=True)
class Waste:
    jobs: int = 0
    # In MB-seconds, CPU-seconds and seconds of the time limit.
    memory: Tally = field(default_factory=Tally)
    cpus: Tally = field(default_factory=Tally)
    time: Tally = field(default_factory=Tally)

    def figures(self) -> dict[str, Any]:
        return {
            "jobs": self.jobs,
            "measured_jobs": self.memory.jobs,
            **self.memory.figures("wasted_gb_hours", "memory_used_share", _MB_SECONDS_PER_GB_HOUR),
            **self.cpus.figures("wasted_cpu_hours", "cpu_used_share", 3600),
            **self.time.figures("wasted_limit_hours", "time_used_share", 3600),
        }


def read_waste(database: Database, period: Period) -> dict[str, Waste]:
    """By family of tools, for the jobs that ended in the period."""
    found: dict[str, Waste] = defaultdict(Waste)
    with database.reading() as connection:
        for family, figures in _jobs(connection, period):
            if not family or not are_numbers(*figures):
                continue
            cpus, memory_mb, limit_seconds, seconds, peak_mb, cpu_seconds = figures
            waste = found[family]
            waste.jobs += 1
            if memory_mb and peak_mb:
                # So that a job still counts if its run time is unknown, or was rounded to nothing.
                weight = seconds or 1
                waste.memory.add(memory_mb * weight, peak_mb * weight)
            if cpus and seconds and cpu_seconds is not None:
                waste.cpus.add(cpus * seconds, cpu_seconds)
            if limit_seconds and limit_seconds < MAX_SECONDS and seconds is not None:
                waste.time.add(limit_seconds, seconds)
    return dict(found)


def _jobs(connection: Connection, period: Period) -> Iterator[tuple[str, list[Any]]]:
    def rows(columns: Any, succeeded: Any, *names: str) -> Any:
        query = select(*columns[("tool_family", *names, "peak_mb", "cpu_seconds")])
        in_period = columns.ended_at >= period.starts_at, columns.ended_at < period.ends_at
        return streamed(connection, query.where(succeeded, *in_period))

    for family, runs, limit_seconds, *used in rows(attempts.c, COMPLETED, "runs", "seconds"):
        if runs:
            given = runs[-1].resources
            yield family, [given.cpus, given.memory_mb, limit_seconds, runs[-1].seconds, *used]
    names = "cpus", "asked_mb", "asked_seconds", "elapsed_seconds"
    for family, *figures in rows(imported_jobs.c, imported_jobs.c.has_succeeded, *names):
        yield family, figures
