"""A hold, its growth and a charge, on SQLite and on PostgreSQL.

Each round times, one after the other: a bare durable transaction of five statements, a hold, its growth
and its charge on a ledger that began empty, and a hold and its growth on a ledger whose one project has
1,000,000 journal entries and 10,000 open holds. Each figure is a ratio of medians over the rounds.

The bare transaction goes through SQLAlchemy Core, as the product does, to the same database as the empty
ledger. Everything is committed to disk: SQLite has `synchronous = FULL`, and PostgreSQL `fsync` and
`synchronous_commit`. The scratch directory must not be in memory, where a commit costs nothing.
"""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from sqlalchemy import Column, Integer, MetaData, Table, bindparam, create_engine, select

from accounting.database import Database
from benchmarks.books import ASKED, KEY_START, USED, Books
from benchmarks.figures import Figure, median_seconds, ratio_at_most, report
from galaxy_bursar.sandbox.host import scratch_directory
from tests.services.postgres import PostgresServer

ROUNDS = 1000
WARM_UP = 30


class BareTransaction:
    """Two reads, an update and two inserts, prebuilt, on a plain engine with the same durability."""

    def __init__(self, database: Database, owner: str = "bare") -> None:
        tables = MetaData()
        total, *logs = (
            Table(name, tables, Column("id", Integer, primary_key=True), Column("credits", Integer))
            for name in (f"{owner}_total", f"{owner}_holds", f"{owner}_journal")
        )
        self._is_sqlite = database.is_sqlite
        self._engine = create_engine(database.url)
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA synchronous = FULL")
            tables.create_all(connection)
            connection.execute(total.insert().values(id=1, credits=0))
        self._read_total = select(total).where(total.c.id == 1).with_for_update()
        self._read_hold = select(logs[0]).where(logs[0].c.id == bindparam("number"))
        self._update = total.update().where(total.c.id == 1)
        self._inserts = [log.insert() for log in logs]

    def __call__(self, number: int) -> None:
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            credits = connection.execute(self._read_total).one().credits
            connection.execute(self._read_hold, {"number": number}).first()
            connection.execute(self._update, {"credits": credits + 1})
            for insert in self._inserts:
                connection.execute(insert, {"id": number, "credits": 1})

    def close(self) -> None:
        self._engine.dispose()


def _key(number: int) -> str:
    """Scattered among the old keys, so that the large ledger's indexes are not spared."""
    return f"{KEY_START}{number * 487}-19c0000000a-1"


def _hold(books: Books, number: int) -> None:
    books.ledger.hold(_key(number), books.payer, ASKED)


def _grow(books: Books, number: int) -> None:
    books.ledger.grow(_key(number), 2 * ASKED.seconds)


def _charge(books: Books, number: int) -> None:
    books.ledger.charge(_key(number), [USED])


def _holds_and_charges(label: str, new_url: Callable[[str], str]) -> Iterator[Figure]:
    with (
        closing(Books(new_url("empty"))) as empty,
        closing(Books(new_url("full"), charged=495_000, held=10_000)) as full,
        closing(BareTransaction(empty.database)) as bare,
    ):
        work: dict[str, Callable[[int], object]] = {
            "bare": bare,
            "hold": partial(_hold, empty),
            "growth": partial(_grow, empty),
            "charge": partial(_charge, empty),
            "full": partial(_hold, full),
            "full growth": partial(_grow, full),
            "keeping the open holds at 10,000": partial(_charge, full),
        }
        seconds = median_seconds(work, ROUNDS, WARM_UP)
    yield ratio_at_most(f"{label}: hold / bare transaction", seconds["hold"], seconds["bare"], 2.5)
    yield ratio_at_most(f"{label}: growth / bare transaction", seconds["growth"], seconds["bare"], 2.5)
    yield ratio_at_most(f"{label}: charge / bare transaction", seconds["charge"], seconds["bare"], 2.5)
    name = f"{label}: hold with 1,000,000 entries and 10,000 holds / empty"
    yield ratio_at_most(name, seconds["full"], seconds["hold"], 1.5)
    name = f"{label}: growth with 1,000,000 entries and 10,000 holds / empty"
    yield ratio_at_most(name, seconds["full growth"], seconds["growth"], 1.5)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        yield from _holds_and_charges("SQLite", lambda name: f"sqlite:///{directory / name}.sqlite")
        with PostgresServer(directory / "postgres") as server:
            yield from _holds_and_charges("PostgreSQL", server.create_database)
    finally:
        shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(report(figures()))
