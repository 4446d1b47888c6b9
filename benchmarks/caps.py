"""A hold under a member's cap, on SQLite and on PostgreSQL.

Each round takes a hold without a cap, one under a monthly cap, and one under that cap for a member who has
200,000 charged jobs and 100 open holds. Each is charged again, so that the number of open holds stays.
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from accounting.administration import Administration
from accounting.bank import Actor
from accounting.periods import Every
from benchmarks.books import ASKED, USED, Books
from benchmarks.figures import Figure, median_seconds, ratio_at_most, report
from galaxy_bursar.sandbox.host import scratch_directory
from tests.services.postgres import PostgresServer

ROUNDS = 300


def _holds(label: str, new_url: Callable[[str], str]) -> Iterator[Figure]:
    work: dict[str, Callable[[int], object]] = {}
    with ExitStack() as stack:
        for name, charged, held in (("plain", 0, 0), ("capped", 0, 0), ("busy", 200_000, 100)):
            books = stack.enter_context(closing(Books(new_url(name), charged, held)))
            if name != "plain":
                caps = Administration(books.database, books.ledger).caps
                caps.set("alpha", None, 10**13, Every.MONTH, Actor.administrator("benchmark"))
            work[name] = lambda number, books=books: books.ledger.hold(f"job-{number}", books.payer, ASKED)
            work[f"{name} charge"] = lambda number, books=books: books.ledger.charge(f"job-{number}", [USED])
        seconds = median_seconds(work, ROUNDS, warm_up=30)
    yield ratio_at_most(f"{label}: hold under a cap / without", seconds["capped"], seconds["plain"], 1.5)
    name = f"{label}: hold under a cap, after 200,000 jobs and beside 100 holds / none"
    yield ratio_at_most(name, seconds["busy"], seconds["capped"], 1.5)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        yield from _holds("SQLite", lambda name: f"sqlite:///{directory / name}.sqlite")
        with PostgresServer(directory / "postgres") as server:
            yield from _holds("PostgreSQL", server.create_database)
    finally:
        shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(report(figures()))
