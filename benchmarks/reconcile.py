"""`reconcile` and `audit` as history grows, on SQLite and on PostgreSQL, against a real slurmdbd.

The history is about 1,000 settled jobs a day up to four days ago, each with its attempt, booking and journal
entries. The last 100,000 are loaded into slurmdbd's own database, so `sacct` is the real one throughout.

- A full run, and an audit, on the last 100,000 jobs against the same on the last 10,000. Each is timed in a
  new process after its imports, and that process's peak resident size is the memory. A run counts only
  if it found every charge in `sacct` and no difference. The short one is timed twice before and after
  each long one, of which there is one full run and three audits; the figure is the ratio of the medians.
- A routine run on 1,000,000 settled attempts against new books with none, in turns; the ratio of the
  medians. Neither has open or recent attempts, whose equal cost would flatter the ratio.
"""

import multiprocessing
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

from accounting.database import Database
from accounting.ledger import Ledger
from benchmarks.figures import Figure, median_seconds, ratio_at_most, report
from benchmarks.history import History
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.reconcile import Options, reconcile
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.slurm.search import SlurmSearch
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster

SMALL, LARGE, HUGE = 10_000, 100_000, 1_000_000
ROUTINE_ROUNDS = 15

Work = Callable[[Path, int], None]


def _reconcile(config_path: Path, jobs_to_compare: int) -> None:
    config = load_config(config_path)
    books = open_books(config)
    with closing(books.database):
        found = reconcile(
            config, books, SlurmBackend(), SlurmSearch(), Options(everything=bool(jobs_to_compare))
        )
    if found.closed_attempts != jobs_to_compare or found.differences or found.unanswered or found.notes:
        raise RuntimeError(f"The run did not find {jobs_to_compare} sound charges: {str(found)[:1000]}")


def _audit(config_path: Path, jobs: int) -> None:
    with closing(Database(load_config(config_path).database_url)) as database:
        found = Ledger(database).audit()
    if found.bookings != jobs or found.faults:
        raise RuntimeError(f"The audit did not find {jobs} sound bookings: {str(found)[:1000]}")


def _seconds_and_peak_mb(work: Work, rounds: int, small: Path, large: Path) -> tuple[float, float, float]:
    def timed(config_path: Path, jobs: int) -> float:
        started = time.perf_counter()
        work(config_path, jobs)
        return time.perf_counter() - started

    short, long = [timed(small, SMALL), timed(small, SMALL)], []
    for _ in range(rounds):
        long.append(timed(large, LARGE))
        short += [timed(small, SMALL), timed(small, SMALL)]
    # getrusage would report the parent's peak, which survives exec.
    [peak_kb] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return statistics.median(long), statistics.median(short), int(peak_kb) / 1024


def _growth(label: str, history: History, new_url: Callable[[str], str]) -> Iterator[Figure]:
    small, large = (history.write_books(new_url(f"jobs{jobs}"), jobs) for jobs in (SMALL, LARGE))
    for name, work, rounds in (("full reconcile", _reconcile, 1), ("audit", _audit, 3)):
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
            long, short, peak_mb = pool.submit(_seconds_and_peak_mb, work, rounds, small, large).result()
        yield ratio_at_most(f"{label}: {name} of {LARGE:,} / of {SMALL:,}", long, short, 12)
        yield Figure.at_most(f"{label}: {name} of {LARGE:,}, peak memory", peak_mb, 300, unit="MB")

    huge, none = (history.write_books(new_url(f"jobs{jobs}"), jobs) for jobs in (HUGE, 0))
    seconds = median_seconds(
        {"huge": lambda _: _reconcile(huge, 0), "none": lambda _: _reconcile(none, 0)}, ROUTINE_ROUNDS, 2
    )
    name = f"{label}: routine reconcile with {HUGE:,} settled attempts / with none"
    yield ratio_at_most(name, seconds["huge"], seconds["none"], 1.5)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        with SlurmCluster(directory / "slurm") as slurm:
            os.environ.update(slurm.environment)
            history = History(directory)
            history.load_into(slurm, LARGE)
            yield from _growth("SQLite", history, lambda name: f"sqlite:///{directory / name}.sqlite")
            with PostgresServer(directory / "postgres") as server:
                yield from _growth("PostgreSQL", history, server.create_database)
    finally:
        shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(report(figures()))
