"""A day at a large portal. `python -m benchmarks.day JOBS` runs a shorter day at the same pace.

100,000 jobs of 2,000 users in 200 projects go through four processes that share PostgreSQL, with its default
settings. Each process is a handler: the simulator's model of the Slurm runner on the real life cycle, with
the simulator's backend and no faults, on a simulated clock. It has a round every 5 seconds, and measures its
ended jobs. Jobs come evenly, and use 200 tools, whose 100,000 jobs of the day before have been imported.

Every member has a cap, and ten have one that makes their jobs wait. Every project's hours renew, a quarter
also have hours for each member, and the month turns at noon. Sizes are learned, and some prove too small.
One partition caps each user's jobs. The run fails unless all this shows in the books, they pass the audit,
and each job has one charge, of what the scheduler says that it used.

The handlers play a minute of the day, all at once, and then all run the bare transaction of `bank`. Each has
its own tables for that, or they would queue for one row. A turn lasts from the first start to the last
end, and includes the simulator's own work. A job's time is that of all turns, divided by the jobs.
The speed of a tenth is the mean of the attempts that opened and closed in it, for each bare transaction's
time in that tenth. The last tenth ends with the last arrival.
"""

import argparse
import math
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from sqlalchemy import Select, func, select

from accounting.database import Database
from accounting.ledger import Ledger
from accounting.tables import ANYONE, bookings, draws, journal, users
from benchmarks.bank import BareTransaction
from benchmarks.day_handler import Handler
from benchmarks.day_plan import (
    JOBS_PER_DAY,
    NEW_MONTH_AT,
    SETTINGS,
    TIGHT_CAP_CREDITS,
    Plan,
    account_of,
    has_tight_cap,
)
from benchmarks.figures import Figure, ratio_at_most, report
from galaxy_bursar.sandbox.host import scratch_directory, write_secret
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.config_file import mark_as_saved
from tests.services.postgres import PostgresServer
from tests.simulator.clock import clock_patches
from tests.simulator.timeline import Timeline

HANDLERS = 4
_TURN_SECONDS = 60
_BARE_PER_TURN = 20
# For the last jobs, and their reruns.
_MOST_OVERTIME_SECONDS = 3600


class Turn(NamedTuple):
    # By the simulated clock.
    ends_at: float
    work_seconds: float
    # For one bare transaction.
    bare_seconds: float


class _Worker:
    """What one of the processes keeps between turns."""

    own: "_Worker"

    def __init__(self, number: int, handlers: int, config_path: Path, plan: Plan) -> None:
        self._handler = Handler(f"handler{number}", config_path, plan, plan.jobs[number::handlers])
        self._bare = BareTransaction(self._handler.site.books.database, f"bare{number}")
        self._bare_numbers = count()
        _Worker.own = self

    def work(self, until: float) -> tuple[float, float]:
        started = time.perf_counter()
        self._handler.run_until(until)
        return started, time.perf_counter()

    def bare(self) -> tuple[float, float]:
        started = time.perf_counter()
        for _ in range(_BARE_PER_TURN):
            self._bare(next(self._bare_numbers))
        return started, time.perf_counter()

    def unfinished_jobs(self) -> int:
        return self._handler.unfinished_jobs()

    def charges_due(self) -> dict[int, tuple[str, int]]:
        return self._handler.prices_of_last_runs()


def _in_worker(method: Callable[..., Any], *arguments: object) -> Any:
    return method(_Worker.own, *arguments)


def _set_up(config_path: Path, plan: Plan) -> None:
    timeline = Timeline()
    timeline.now = plan.starts_at - 3600
    with ExitStack() as stack:
        for each in clock_patches(timeline):
            stack.enter_context(each)
        books = open_books(load_config(config_path))
        stack.callback(books.database.close)
        plan.open_books(books)


def play(
    directory: Path, url: str, plan: Plan, handlers: int
) -> tuple[list[Turn], dict[int, tuple[str, int]]]:
    """The turns, and by job the key and the price of the run that it should have paid for."""
    config_path = write_secret(directory / "bursar.yml", yaml.safe_dump({"database": url, **SETTINGS}))
    _set_up(mark_as_saved(config_path), plan)
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = [
            stack.enter_context(
                ProcessPoolExecutor(1, context, _Worker, (number, handlers, config_path, plan))
            )
            for number in range(handlers)
        ]

        def at_once(method: Callable[..., Any], *arguments: object) -> list[Any]:
            return [
                call.result() for call in [each.submit(_in_worker, method, *arguments) for each in workers]
            ]

        def seconds_of(method: Callable[..., Any], *arguments: object) -> float:
            starts, ends = zip(*at_once(method, *arguments), strict=True)
            return max(ends) - min(starts)

        database = stack.enter_context(closing(Database(url)))
        at_once(_Worker.bare)
        turns, now, closes_at = [], plan.starts_at, plan.closes_at
        # A whole number of them makes a tenth.
        turn_seconds = plan.seconds / 10 / math.ceil(plan.seconds / 10 / _TURN_SECONDS)
        while (
            now < closes_at
            or any(at_once(_Worker.unfinished_jobs))
            or _count(database, attempts, attempts.c.measured_by == "")
        ):
            if now > closes_at + _MOST_OVERTIME_SECONDS:
                raise RuntimeError("Some jobs never ended, or were never measured.")
            now += turn_seconds
            work_seconds = seconds_of(_Worker.work, now)
            turns.append(Turn(now, work_seconds, seconds_of(_Worker.bare) / (handlers * _BARE_PER_TURN)))
        return turns, {job: due for each in at_once(_Worker.charges_due) for job, due in each.items()}


def _count(database: Database, table: Any, *conditions: Any) -> int:
    return database.rows(select(func.count()).select_from(table).where(*conditions))[0][0]


def events_in(database: Database, plan: Plan) -> dict[str, int]:
    """How often each thing happened that the day must have."""
    row, is_new = attempts.c, draws.c.starts_at == NEW_MONTH_AT
    has_waited = row.admitted_at > row.created_at + 30
    return {
        "holds under a cap": _count(database, attempts, row.cap_budget.is_not(None)),
        "waits at a cap": _count(database, attempts, row.user_id.in_(_with_tight_caps(plan)), has_waited),
        "renewals for projects": _count(database, draws, is_new, draws.c.user_id == ANYONE),
        "renewals for members": _count(database, draws, is_new, draws.c.user_id != ANYONE),
        "grown holds": _count(database, bookings, bookings.c.grown_seconds.is_not(None)),
        "learned sizes": _count(database, attempts, row.site_memory_mb.is_not(None)),
        "free runs": _count(database, attempts, row.waived_seconds.is_not(None)),
    }


def _with_tight_caps(plan: Plan) -> Select[Any]:
    galaxy_ids = [account_of(user).id for user in range(plan.users) if has_tight_cap(user)]
    return select(users.c.id).where(users.c.galaxy_user_id.in_(galaxy_ids))


def faults_in(database: Database, plan: Plan, due: dict[int, tuple[str, int]]) -> Iterator[str]:
    yield from (f"There were no {name}." for name, times in events_in(database, plan).items() if not times)
    yield from Ledger(database).audit().faults
    if due.keys() != {job.id for job in plan.jobs}:
        yield f"{len(due):,} of {len(plan.jobs):,} jobs ran."
    paid = select(journal.c.booking_key, -func.sum(journal.c.amount)).where(journal.c.booking_key != "")
    charged = {
        key: credits for key, credits in database.rows(paid.group_by(journal.c.booking_key)) if credits
    }
    for key, credits in charged.items() ^ set(due.values()):
        yield f"The journal and the scheduler differ on {credits} credits for {key}."
    if left := _count(database, bookings, bookings.c.state == "held"):
        yield f"{left} holds are left."
    held = func.sum(journal.c.reserved).over(partition_by=journal.c.user_id, order_by=journal.c.id)
    totals = database.rows(select(held).where(journal.c.user_id.in_(_with_tight_caps(plan))))
    if any(each > TIGHT_CAP_CREDITS for (each,) in totals):
        yield "A user held more than their cap."


def _seconds_in(turns: Sequence[Turn]) -> tuple[float, float]:
    """The time of their work, and of a bare transaction beside it."""
    return sum(each.work_seconds for each in turns), sum(each.bare_seconds for each in turns) / len(turns)


def _tenth(database: Database, plan: Plan, turns: list[Turn], number: int) -> tuple[float, float]:
    """The seconds of an attempt, and of a bare transaction."""
    start, end = (plan.starts_at + plan.seconds * each / 10 for each in (number, number + 1))
    work, bare = _seconds_in([each for each in turns if start + 1 < each.ends_at <= end + 1])
    moments = attempts.c.sent_at, attempts.c.closed_at
    return 2 * work / sum(_count(database, attempts, at >= start, at < end) for at in moments), bare


def figures(jobs: int = JOBS_PER_DAY) -> Iterator[Figure]:
    directory, plan = scratch_directory("bench"), Plan(jobs)
    try:
        with PostgresServer(directory / "postgres") as server:
            url = server.create_database()
            turns, due = play(directory, url, plan, HANDLERS)
            with closing(Database(url, timeout_seconds=600)) as database:
                faults = list(faults_in(database, plan, due))
                events = ", ".join(f"{times:,} {name}" for name, times in events_in(database, plan).items())
                tenths = [_tenth(database, plan, turns, number) for number in range(10)]
    finally:
        shutil.rmtree(directory)
    yield Figure.at_most(
        f"faults after {jobs:,} jobs", len(faults), 0, "faults", " ".join(faults[:20]) or events
    )
    work, bare = _seconds_in(turns)
    yield ratio_at_most("a job's whole way / bare transaction", work / jobs, bare, 25)
    costs = [seconds / bare for seconds, bare in tenths]
    detail = f"by the clock alone {tenths[0][0] / tenths[-1][0]:.2f} x; bare transactions to an attempt: "
    detail += " ".join(f"{each:.1f}" for each in costs)
    yield Figure.at_least("speed of the last tenth / the first", costs[0] / costs[-1], 0.9, detail=detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.day")
    parser.add_argument("jobs", nargs="?", type=int, default=JOBS_PER_DAY, help="at least 1000")
    if (asked := parser.parse_args().jobs) < 1000:
        parser.error("fewer than 1000 jobs may not meet all that the day must have")
    sys.exit(report(figures(asked)))
