"""A long line of waiting jobs against a short one, on SQLite and on PostgreSQL.

In each line a few jobs have their holds and the rest wait: for a project's hours, for each user's own
allowance, cap or share of an open project, for a place in the portal, or at a partition's caps.
Each user's first waiting job is opened as usual. The rest are copies of it, stored as the runner stores them.
"""

import itertools
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, event

from accounting.bank import CREDITS_PER_HOUR, Actor
from accounting.ledger import AccountRef
from accounting.people import GalaxyAccount
from accounting.periods import Every
from benchmarks.figures import Figure, median_seconds, ratio_at_most
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.policy import Request
from galaxy_runner.slurm.backend import SlurmBackend
from tests.services.galaxy import write_bursar_config
from tests.services.postgres import PostgresServer

ROUNDS = 60
_ADMINISTRATOR = Actor.administrator("benchmark")
_FIRST_HOLD = CREDITS_PER_HOUR // 4
# What the jobs wait for: the settings, and the project's hours. With none, each user has their own.
REASONS: dict[str, tuple[dict[str, Any], int]] = {
    "a project's hours": ({}, 3 * _FIRST_HOLD),
    "own allowances": ({"bank": {"starter_hours": 0.25}}, 0),
    "their caps on hours": ({}, 10**12),
    "their share": ({"holds": {"open_share_percent": 0.01}}, 10_000 * _FIRST_HOLD),
    "the portal": ({"dispatch": {"max_jobs_in_slurm": 3}}, 10**12),
    "their own caps": ({"partitions": [{"name": "p", "max_jobs": 5000, "max_jobs_per_user": 1}]}, 10**12),
}
_job_ids = itertools.count(1)


class Portal:
    """New books with a line of so many jobs of so many users, all of the handler `busy`."""

    def __init__(self, directory: Path, database_url: str | None, reason: str, users: int, jobs: int) -> None:
        settings, credits = REASONS[reason]
        settings = {"database": database_url or "bursar.sqlite", "partitions": [{"name": "p"}], **settings}
        # No round may come so late that the other handler is taken for dead.
        settings["dispatch"] = {"poll_seconds": 120, **settings.get("dispatch", {})}
        directory.mkdir()
        self.site = site = Site(write_bursar_config(directory / "bursar.yml", settings))
        site.books.database.upgrade()
        self._accounts = [GalaxyAccount(n, 0, f"u{n}@example.org", 0, is_verified=True) for n in range(users)]
        members = [site.books.people.identify(each).id for each in self._accounts]
        is_open = reason != "a project's hours"
        site.books.admin.projects.add(
            "gx_default", _ADMINISTRATOR, members=[] if is_open else members, open_to_all=is_open
        )
        if credits:
            site.books.admin.treasury.deposit(AccountRef("gx_default"), credits, _ADMINISTRATOR)
        if reason == "their caps on hours":
            site.books.admin.caps.set("gx_default", None, _FIRST_HOLD, Every.MONTH, _ADMINISTRATOR)
        self.busy, self.other = (LifeCycle(site, name, self, SlurmBackend()) for name in ("busy", "other"))
        for user in range(users):
            arrivals = (self.arrive(user) for _ in range(5))
            first = next(each for each in arrivals if each.state is not State.HELD)
            if first.state is not State.WAITING:
                raise RuntimeError(f"The job does not wait: {first.message}")
            for _ in range(jobs // users - 1):
                site.store.add(
                    replace(first, job_key=f"{first.job_key}x{next(_job_ids)}", created_at=time.time())
                )

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        return set()

    def arrive(self, user: int, handler: LifeCycle[Any] | None = None) -> Attempt:
        request, account = (
            Request("-p p --time=148:00:00 --mem=100"),
            self._accounts[user % len(self._accounts)],
        )
        job = Job(str(next(_job_ids)), time.time(), request, "", os.getuid(), account, tool="tool")
        return (handler or self.busy).open(job)

    def statements_in_idle_round(self) -> int:
        """The fewest of three, since a handler also notes from time to time that it is alive."""
        counts = []

        def count(*_: object) -> None:
            counts[-1] += 1

        versions = {key: each.version for key, each in self.busy.run_round([]).attempts.items()}
        event.listen(Engine, "before_cursor_execute", count)
        try:
            for _ in range(3):
                counts.append(0)
                news = self.busy.run_round([])
        finally:
            event.remove(Engine, "before_cursor_execute", count)
        if {key: each.version for key, each in news.attempts.items()} != versions:
            raise RuntimeError("The rounds were not idle.")
        return min(counts)


def _arrivals_and_rounds(short: Portal, long: Portal) -> dict[str, float]:
    work: dict[str, Callable[[int], object]] = {}
    arrived: list[Attempt] = []
    for name, portal in (("short", short), ("long", long)):
        portal.site.store.report_alive("busy", time.time() + 3600)
        if portal.arrive(0, portal.other).state is not State.WAITING:
            raise RuntimeError("The other handler's job does not wait.")
        work[f"{name} arrival"] = lambda number, portal=portal: arrived.append(portal.arrive(number))
        work[f"{name} withdrawal"] = lambda _, portal=portal: portal.busy.withdraw(arrived[-1])
        work[f"{name} round"] = lambda _, portal=portal: portal.other.run_round([])
    seconds = median_seconds(work, ROUNDS, warm_up=5)
    if any(each.state is not State.WAITING for each in arrived):
        raise RuntimeError("An arrival did not wait.")
    return seconds


def figures() -> Iterator[Figure]:
    with ExitStack() as stack:
        directory = scratch_directory("bench")
        stack.callback(shutil.rmtree, directory)
        postgres = stack.enter_context(PostgresServer(directory / "postgres"))

        def portal(server: str, reason: str, users: int, jobs: int) -> Portal:
            url = postgres.create_database() if server == "PostgreSQL" else None
            made = Portal(directory / str(next(_job_ids)), url, reason, users, jobs)
            stack.callback(made.site.books.database.close)
            if url:
                with made.site.books.database.transaction() as connection:
                    connection.exec_driver_sql("ANALYZE")  # As autovacuum would have by then.
            return made

        for reason in list(REASONS)[:2]:
            few, many = (
                portal("SQLite", reason, users, 10_000).statements_in_idle_round() for users in (10, 1000)
            )
            name = f"statements added to an idle round by 1,000 users who wait for {reason}"
            yield Figure.at_most(name, many - few, 0, "statements", f"{many} in all, and {few} for 10 users")
        for server, reason in itertools.product(("SQLite", "PostgreSQL"), REASONS):
            seconds = _arrivals_and_rounds(*(portal(server, reason, 20, jobs) for jobs in (200, 20_000)))
            for work, what in (("arrival", "an arrival"), ("round", "a round with one job")):
                name = f"{server}: {what} behind 20,000 / 200 that wait for {reason}"
                yield ratio_at_most(name, seconds[f"long {work}"], seconds[f"short {work}"], 1.5)
