"""Galaxy's database: its tables of jobs, in an SQLite that lives in memory, as the product names them."""

import sqlite3
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import cache
from importlib import import_module
from typing import NamedTuple

from sqlalchemy import StaticPool, TableClause, create_engine

from accounting.bank import Unreachable
from galaxy_runner.galaxy_tables import ends_generation, hand_back, job_table
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from tests.simulator.faults import Service

_FINISHED_STATES = ("ok", "error", "deleting", "deleted")


class Records:
    """A write takes effect at once. Threads take turns only between Galaxy's transactions."""

    def __init__(self, world, on_new_state):
        self._timeline = world.timeline
        self.service = Service("galaxy_database", world)
        self.connection = _connection()
        self._driver = self.connection.connection.dbapi_connection
        _empty_tables().backup(self._driver)
        self._driver.create_function("on_new_state", 2, on_new_state)

    def now(self):
        return datetime.fromtimestamp(self._timeline.now, timezone.utc).replace(tzinfo=None)

    def execute(self, text, *values):
        stored = [
            each.isoformat(" ", "microseconds") if isinstance(each, datetime) else each for each in values
        ]
        return self._driver.execute(text, stored)

    def insert(self, table, **row):
        self.execute(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values()
        )


class _Column:
    def __set_name__(self, owner, name):
        self._name = name

    def __get__(self, job, owner):
        return job.records.execute(f"SELECT {self._name} FROM job WHERE id = ?", job.id).fetchone()[0]

    def __set__(self, job, value):
        changes = f"update_time = ?, {self._name} = ?"
        job.records.execute(f"UPDATE job SET {changes} WHERE id = ?", job.records.now(), value, job.id)


class Entry(NamedTuple):
    state: str
    info: str | None


class _History(list):
    def __init__(self, job):
        rows = job.records.execute("SELECT state, info FROM job_state_history WHERE job_id = ?", job.id)
        super().__init__(map(Entry._make, rows))
        self._job = job

    def append(self, entry):
        records, row = self._job.records, {"state": entry.state, "info": entry.info}
        records.insert("job_state_history", job_id=self._job.id, create_time=records.now(), **row)


class StoredJob:
    """Stands in for Galaxy's `model.Job`. It needs an `id` and its `records`."""

    state, info, handler, exit_code, update_time = (_Column() for _ in range(5))
    job_runner_name, job_runner_external_id, destination_id = (_Column() for _ in range(3))
    output_datasets = ()
    command_line = tool_id = ""

    @property
    def state_history(self):
        return _History(self)

    @property
    def generation(self):
        """How often Galaxy has finished, resubmitted or rewound it."""
        return sum(map(ends_generation, self.state_history))

    def get_job_runner_external_id(self):
        return self.job_runner_external_id

    def set_state(self, state):
        if self.state != state and (state in _FINISHED_STATES or self.state not in _FINISHED_STATES):
            self.state = state
            self.state_history.append(Entry(state, self.info))


class DatabaseForReconcile(GalaxyDatabase):
    def __init__(self, world):
        self._faults, self._records = world.faults, world.galaxy.records

    def __str__(self):
        return "in memory"

    def check(self):
        with self.reading():
            pass

    def hand_back(self, job_ids):
        with self.reading() as connection:
            for job_id in job_ids:
                hand_back(connection, job_table.c.id == job_id)
        return True

    def origin(self, job_id, vouching):
        return None

    def purged_accounts(self):
        return []

    @contextmanager
    def reading(self):
        self._faults.step()
        if not self._records.service.is_up:
            raise Unreachable("Galaxy's database does not answer.")
        yield self._records.connection


@cache
def _connection():
    """One for all worlds, since SQLAlchemy compiles each statement anew for each engine."""
    driver = sqlite3.connect(":memory:", isolation_level=None)
    return create_engine("sqlite://", creator=lambda: driver, poolclass=StaticPool).connect()


@cache
def _empty_tables():
    columns = {}
    for name in ("galaxy_tables", "galaxy_accounts", "wrapped.records", "reconcile.galaxy_database"):
        for each in vars(import_module(f"galaxy_runner.{name}")).values():
            if isinstance(each, TableClause):
                columns.setdefault(each.name, set()).update(each.c.keys())
    tables = sqlite3.connect(":memory:", isolation_level=None)
    for table, names in columns.items():
        tables.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {', '.join(sorted(names - {'id'}))})")
    tables.execute("CREATE INDEX by_job ON job_state_history (job_id)")
    tables.execute(
        "CREATE TRIGGER new_state AFTER UPDATE OF state ON job WHEN new.state != old.state"
        " BEGIN SELECT on_new_state(new.id, new.state); END"
    )
    return tables
