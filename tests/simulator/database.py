"""The books' database: the product's tables in an SQLite that lives in memory, and that fails on demand."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path

from sqlalchemy import StaticPool, create_engine

from accounting.bank import Unreachable
from accounting.database import Database
from tests.simulator.faults import RISK_BEFORE_A_WRITE, Service
from tests.simulator.timeline import START
from tests.simulator.trace import job_id_in

INSTALLATION = "sim"


class CommitUnconfirmed(Unreachable):
    """To the product, an outage like any other."""


class SimulatedDatabase(Database):
    """Each transaction is one step, so they run one at a time, as on SQLite."""

    is_sqlite = True

    def __init__(self, world):
        self._world = world
        self.service = Service("database", world)
        self._connection = _connection()
        self._driver = self._connection.connection.dbapi_connection
        _empty_books().backup(self._driver)
        self._last_entry_id = 0

    def transaction(self, *, dry_run=False):
        return self._session(commit=not dry_run)

    def reading(self):
        return self._session(commit=False)

    def reading_together(self):
        """Each reading stays a step. To share a snapshot is one of the ways in which they can fall."""
        return nullcontext()

    def query(self, text):
        """For the simulator itself, which no fault reaches."""
        cursor = self._driver.execute(text)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    @contextmanager
    def _session(self, commit):
        faults = self._world.faults
        # Setting up and checking happen outside any process.
        is_at_risk = self._world.timeline.process is not None
        if is_at_risk:
            faults.step(RISK_BEFORE_A_WRITE if commit else 1)
            if not self.service.is_up or faults.strikes("transaction_refused"):
                raise Unreachable("The database does not answer.")
        assert not self._driver.in_transaction, "a transaction was left open over a step"
        self._driver.execute("BEGIN")
        try:
            yield self._connection
            if commit:
                self._driver.commit()
        finally:
            self._driver.rollback()
        if commit:
            self._follow_journal()
            if is_at_risk and faults.strikes("commit_reply_lost"):
                raise CommitUnconfirmed("The database did not confirm the commit.")

    def _follow_journal(self):
        world = self._world
        entries = self.query(f"SELECT * FROM bursar_journal WHERE id > {self._last_entry_id} ORDER BY id")
        world.funds.follow(entries)
        for entry in entries:
            self._last_entry_id = entry["id"]
            if key := entry["booking_key"]:
                text = "bank: {kind} {booking_key}, {amount:+} credits, {reserved:+} held".format(**entry)
                world.trace.note(job_id_in(key), text)
                world.witness.see_entry(entry)


@cache
def _connection():
    """One for all worlds, since SQLAlchemy compiles each statement anew for each engine."""
    driver = sqlite3.connect(":memory:", isolation_level=None)
    driver.execute("PRAGMA foreign_keys = ON")
    return create_engine("sqlite://", creator=lambda: driver, poolclass=StaticPool).connect()


@cache
def _empty_books():
    books = sqlite3.connect(":memory:", isolation_level=None)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bursar.sqlite")
        with closing(Database(path)) as database:
            database.upgrade()
        with closing(sqlite3.connect(path)) as migrated:
            migrated.backup(books)
    books.execute("UPDATE bursar_installation SET name = ?, created_at = ?", [INSTALLATION, START])
    return books
