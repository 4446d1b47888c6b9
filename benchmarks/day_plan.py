"""For `day`: the portal's people, hours and tools, and the jobs that come. One seed decides them all."""

import random
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import accumulate
from typing import NamedTuple

from accounting.bank import CREDITS_PER_HOUR, Actor
from accounting.ledger import AccountRef
from accounting.people import GalaxyAccount
from accounting.periods import Every
from accounting.units import SECONDS_PER_DAY
from accounting.users import create_user
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.books import Books

JOBS_PER_DAY = 100_000
NEW_MONTH_AT = datetime(2031, 2, 1, tzinfo=timezone.utc).timestamp()
LIMIT_HOURS = 24
# It has room for one hold of a whole limit on one CPU, and not for two.
TIGHT_CAP_CREDITS = 47 * CREDITS_PER_HOUR
SETTINGS = {
    "defaults": {"time": f"{LIMIT_HOURS}h"},
    "partitions": [
        {"name": "new", "max_memory_per_node": "61G"},
        {"name": "hugemem", "max_memory_per_node": "500G", "max_jobs_per_user": 5},
    ],
    "sizing": {"apply": "all"},
}
_USERS_PER_PROJECT = 10
_PAST_JOBS_PER_TOOL = 500
_LONGEST_SECONDS = 12 * 3600
_ADMINISTRATOR = Actor.administrator("benchmark")


class Tool(NamedTuple):
    id: str
    cpus: int
    memory_mb: int
    usual_seconds: float


class PlannedJob(NamedTuple):
    id: int
    arrives_at: float
    user: int
    tool: Tool
    input_bytes: int
    peak_mb: int
    seconds: int
    fails: bool
    has_chosen_time: bool


class Plan:
    """Fewer jobs make a shorter day, at the same pace. The month turns in its middle."""

    def __init__(
        self, jobs: int, projects: int = 200, tools: int = 200, jobs_per_day: int = JOBS_PER_DAY
    ) -> None:
        self._chance = chance = random.Random(0)
        self.projects, self.users = projects, projects * _USERS_PER_PROJECT
        self.seconds = jobs * SECONDS_PER_DAY / jobs_per_day
        self.starts_at = NEW_MONTH_AT - self.seconds / 2
        self.closes_at = self.starts_at + self.seconds
        self.tools = [
            Tool(
                f"toolshed.example.org/repos/someone/tool{rank}/tool{rank}/1.0",
                cpus=(1, 2, 1, 4, 8)[rank % 5],
                memory_mb=200_000 if rank % 25 == 24 else (4000, 16_000, 8000)[rank % 3],
                usual_seconds=chance.lognormvariate(5.5, 1.2),
            )
            for rank in range(tools)
        ]
        # Zipf's law: the first tool has a sixth of the jobs.
        self._popularity = list(accumulate(1 / rank for rank in range(1, tools + 1)))
        self.jobs = list(self._arrivals(jobs))

    def open_books(self, books: Books) -> None:
        books.database.upgrade()
        with books.database.transaction() as connection:
            ids = [create_user(connection, **_as_stored(account_of(n))).id for n in range(self.users)]
        admin = books.admin
        for number in range(self.projects):
            name = project_of(number * _USERS_PER_PROJECT)
            members = ids[number * _USERS_PER_PROJECT :][:_USERS_PER_PROJECT]
            admin.projects.add(name, _ADMINISTRATOR, members=members)
            account, monthly = AccountRef(name), {"actor": _ADMINISTRATOR, "every": Every.MONTH}
            admin.allowances.add(account, 100_000 * CREDITS_PER_HOUR, **monthly)
            if number % 4 == 0:
                admin.allowances.add(account, 10 * CREDITS_PER_HOUR, each_member=True, **monthly)
            admin.caps.set(name, None, 20_000 * CREDITS_PER_HOUR, **monthly)
        for user in filter(has_tight_cap, range(self.users)):
            admin.caps.set(project_of(user), ids[user], TIGHT_CAP_CREDITS, Every.MONTH, _ADMINISTRATOR)
        with books.database.transaction() as connection:
            connection.execute(imported_jobs.insert(), list(self._day_before()))

    def _arrivals(self, count: int) -> Iterator[PlannedJob]:
        chance, user, is_second = self._chance, 0, True
        for number in range(count):
            # A user with a tight cap sends two jobs at a time, so that one has to wait.
            is_second = has_tight_cap(user) and not is_second
            user = user if is_second else chance.randrange(self.users)
            job = self._job(number + 1, self.starts_at + self.seconds * number / count, user)
            if has_tight_cap(user):
                job = job._replace(tool=self.tools[0], seconds=60, peak_mb=500, has_chosen_time=True)
            yield job

    def _job(self, job_id: int, arrives_at: float, user: int) -> PlannedJob:
        chance = self._chance
        (tool,) = chance.choices(self.tools, cum_weights=self._popularity)
        size = chance.lognormvariate(0, 1)
        share = 0.95 if chance.random() < 0.005 else min(0.3 * size**0.2 * chance.uniform(0.9, 1.1), 0.9)
        seconds = min(tool.usual_seconds * size * chance.uniform(0.7, 1.3), _LONGEST_SECONDS)
        return PlannedJob(
            job_id,
            arrives_at,
            user,
            tool,
            input_bytes=int(size * 10**8),
            peak_mb=int(share * tool.memory_mb),
            seconds=max(int(seconds), 1),
            fails=chance.random() < 0.02,
            has_chosen_time=chance.random() < 0.05,
        )

    def _day_before(self) -> Iterator[dict[str, object]]:
        for number in range(_PAST_JOBS_PER_TOOL * len(self.tools)):
            job = self._job(-number, self.starts_at - 3600 - number, 0)
            yield {
                "galaxy_job_id": job.id,
                "created_at": job.arrives_at - job.seconds,
                "ended_at": job.arrives_at,
                "has_succeeded": True,
                "tool": job.tool.id,
                "tool_family": job.tool.id.removesuffix("/1.0"),
                "tool_version": "1.0",
                "destination": "slurm",
                "measured_by": "sacct",
                "input_bytes": job.input_bytes,
                "cpus": job.tool.cpus,
                "asked_mb": job.tool.memory_mb,
                "asked_seconds": LIMIT_HOURS * 3600,
                "peak_mb": job.peak_mb,
                "elapsed_seconds": job.seconds,
            }


def account_of(user: int) -> GalaxyAccount:
    return GalaxyAccount(user + 1, 0, f"user{user}@example.org", 0, is_verified=True)


def project_of(user: int) -> str:
    return f"project{user // _USERS_PER_PROJECT}"


def has_tight_cap(user: int) -> bool:
    return user % 200 == 11


def _as_stored(account: GalaxyAccount) -> dict[str, object]:
    """As after their first job."""
    return {"email": account.email, "galaxy_user_id": account.id, "galaxy_created_at": 0, "verified": True}
