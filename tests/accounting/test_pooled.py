"""The books behind PgBouncer, and over a link that falls silent."""

import os
import signal
import subprocess
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import NullPool, create_engine, func, select

from accounting.bank import Unreachable
from accounting.database import Database, streamed
from accounting.people import People
from accounting.tables import users
from galaxy_bursar.sandbox.host import find_program
from galaxy_runner.reconcile import GalaxyDatabase, galaxy_database
from tests.conftest import scratch
from tests.services.pgbouncer import PgBouncer

# PgBouncer itself sets the application's name for each client.
_SETTINGS = "SELECT pg_backend_pid(), name, setting FROM pg_settings WHERE name != 'application_name'"


@pytest.fixture(scope="module")
def pool(postgres):
    with scratch("pgbouncer") as directory, PgBouncer(directory, postgres) as pool:
        yield pool


@pytest.fixture
def pooled(postgres, pool):
    with closing(Database(pool.before(postgres.create_database()))) as database:
        database.upgrade()
        yield database


def ask(url, query):
    with create_engine(url, poolclass=NullPool).connect() as connection:
        return connection.exec_driver_sql(query).all()


@contextmanager
def silenced(connection):
    """Its server stops answering. A caller with no time limit gets the answer late, and so no error."""
    pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
    with subprocess.Popen(["sh", "-c", f"timeout 20 cat; kill -CONT {pid}"], stdin=subprocess.PIPE):
        yield lambda: os.kill(pid, signal.SIGSTOP)


def test_nothing_of_ours_stays_in_a_session_that_others_get_next(pooled):
    with create_engine(pooled.url, poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("RESET ALL")
    before = ask(pooled.url, _SETTINGS)
    People(pooled).invite("member@example.org")
    with pooled.reading() as connection:
        assert len(list(streamed(connection, users.select()))) == 2
    assert ask(pooled.url, _SETTINGS) == before
    assert ask(pooled.url, "SELECT name FROM pg_cursors UNION SELECT name FROM pg_prepared_statements") == []


def test_a_restore_through_the_pool_does_not_hide_the_books(pooled, tmp_path):
    dump, restore = (find_program(name, "postgresql") for name in ("pg_dump", "pg_restore"))
    backup, where = tmp_path / "bursar.dump", f"--dbname={pooled.url}"
    subprocess.run([dump, "--format=custom", f"--file={backup}", where], check=True)
    subprocess.run([restore, "--clean", "--if-exists", "--single-transaction", where, backup], check=True)
    assert ask(pooled.url, "SHOW search_path") == [("",)]
    user = People(pooled).invite("member@example.org")
    assert People(pooled).get(user.id) == user
    pooled.upgrade()
    with GalaxyDatabase(pooled.url).reading() as connection:
        assert connection.execute(users.select()).all()


def test_those_who_wait_for_a_silent_clients_lock_get_it_in_time(pooled):
    def lock_and_fall_silent():
        with database.transaction() as connection:
            connection.execute(users.update().values(active=False))
            invited.append(People(database).invite("member@example.org"))

    invited = []
    with closing(Database(pooled.url, timeout_seconds=15)) as database, pytest.raises(Unreachable):
        lock_and_fall_silent()
    assert invited
    assert People(pooled).anonymous().active


def test_a_server_that_falls_silent_amid_a_long_answer_does_not_hang_the_reader(pooled):
    def read():
        with database.reading() as connection, silenced(connection) as silence:
            numbers = streamed(connection, select(func.generate_series(1, 10_000)))
            next(numbers)
            silence()
            list(numbers)

    with closing(Database(pooled.url, timeout_seconds=1)) as database, pytest.raises(Unreachable):
        read()


def test_nor_does_galaxys_database_hang_a_command(pooled, monkeypatch):
    def read():
        with GalaxyDatabase(pooled.url).reading() as connection, silenced(connection) as silence:
            silence()
            connection.execute(users.select())

    monkeypatch.setattr(galaxy_database, "_TIMEOUT_SECONDS", 1)
    with pytest.raises(Unreachable, match=r"server closed|connection"):
        read()
