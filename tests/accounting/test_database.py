import importlib
import multiprocessing
import os
import signal
import stat
import threading
import traceback
from contextlib import closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import NullPool, create_engine, inspect, make_url

from accounting.bank import Unreachable
from accounting.database import (
    Database,
    InvalidDatabaseUrl,
    SchemaMismatch,
    metadata,
    parse_url,
    without_password,
)
from accounting.database.connections import SCHEMA_REVISION
from accounting.database.sql import VERSION_TABLE
from accounting.ledger.gold_import import open_source
from accounting.people import People
from accounting.tables import users
from tests.services.waiting import wait_until


def outside(url):
    """A transaction that knows nothing of our checks."""
    return create_engine(url, poolclass=NullPool).begin()


def test_the_migrations_build_exactly_the_declared_tables(database):
    importlib.import_module("galaxy_runner.attempts.tables")
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []
    config = Config()
    config.set_main_option("script_location", "accounting:migrations")
    assert ScriptDirectory.from_config(config).get_current_head() == SCHEMA_REVISION


def test_the_indexes_that_are_declared_partial_are_so(database):
    """Alembic's comparison overlooks the condition of an index."""
    declared = [index for table in metadata.sorted_tables for index in table.indexes]
    query = "name, sql FROM sqlite_master" if database.is_sqlite else "indexname, indexdef FROM pg_indexes"
    with database.reading() as connection:
        found = {name for name, sql in connection.exec_driver_sql(f"SELECT {query}") if " WHERE " in str(sql)}
    partial = {index.name for index in declared if index.dialect_options["sqlite"]["where"] is not None}
    assert {name for name in found if name.startswith("bursar_")} == partial != set()


def test_galaxys_tables_in_the_same_database_are_left_alone(empty_url):
    with outside(empty_url) as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32))")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES ('of galaxy')")
        connection.exec_driver_sql("CREATE TABLE job (id INTEGER)")
    with closing(Database(empty_url)) as database:
        database.upgrade()
        database.upgrade()
        with database.reading() as connection:
            assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [("of galaxy",)]
            names = inspect(connection).get_table_names()
    assert {name for name in names if not name.startswith("bursar_")} == {"alembic_version", "job"}


def test_nothing_is_created_until_the_upgrade_and_then_it_works(empty_url):
    with closing(Database(empty_url)) as database:
        with pytest.raises(SchemaMismatch, match="bursar init"):
            People(database).invite("member@example.org")
        assert not (database.path and database.path.exists())
        with closing(Database(empty_url)) as other:
            other.upgrade()
        assert People(database).invite("member@example.org").active


def test_another_schema_is_noticed_at_once_and_so_is_its_repair(database):
    people = People(database)
    people.anonymous()
    with outside(database.url) as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(SchemaMismatch, match="schema 9999"):
        people.anonymous()
    with pytest.raises(SchemaMismatch, match="newer release"):
        database.upgrade()
    with outside(database.url) as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '{SCHEMA_REVISION}'")
    assert people.anonymous().active


def test_an_error_rolls_back_and_a_reader_keeps_its_snapshot(database):
    def fail_halfway():
        with database.transaction() as connection:
            connection.execute(users.insert().values(active=True))
            raise KeyError

    with pytest.raises(KeyError):
        fail_halfway()
    with database.reading() as connection:
        People(database).invite("member@example.org")
        assert len(connection.execute(users.select()).all()) == 1


def in_good_time(call):
    """Under a short limit, a busy machine can fail any one try."""

    def probe():
        with suppress(Unreachable):
            return call()

    return wait_until(probe, "an answer within the limit")


def test_waiting_for_a_lock_has_a_limit(database):
    with closing(Database(database.url, timeout_seconds=0.2)) as impatient:
        with database.transaction() as connection:
            connection.execute(users.update().values(active=True))
            with pytest.raises(Unreachable):
                People(impatient).invite("member@example.org")
        assert in_good_time(lambda: People(impatient).invite("member@example.org")).active


def test_a_sqlite_file_is_private_and_durable(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/odd name #1.sqlite")) as database:
        database.upgrade()
        with database.transaction() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
            assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
            assert {path.stat().st_mode & stat.S_IRWXO for path in tmp_path.iterdir()} == {0}


def test_a_forked_process_keeps_what_a_killed_one_committed(tmp_path):
    context, path = multiprocessing.get_context("fork"), tmp_path / "bursar.sqlite"
    go_on = context.Event()

    def read_later():
        go_on.wait(60)
        People(database).everyone()

    def commit_and_die():
        people = People(Database(path))
        people.invite("member@example.org")
        os.kill(os.getpid(), signal.SIGKILL)

    reader, writer = context.Process(target=read_later), context.Process(target=commit_and_die)
    with closing(Database(path)) as database:
        database.upgrade()
        reader.start()
    writer.start()
    writer.join()
    go_on.set()
    reader.join()
    with closing(Database(path)) as database:
        assert People(database).find("member@example.org")


def test_a_file_that_was_made_beforehand_is_closed_to_others(tmp_path):
    (path := tmp_path / "bursar.sqlite").touch()
    path.chmod(0o664)
    with closing(Database(path)) as database:
        database.upgrade()
        People(database).invite("member@example.org")
        assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o660] * 3


@pytest.mark.parametrize(("configured", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_is_durable_however_the_server_is_tuned(postgres, configured, used):
    url = postgres.create_database()
    with outside(url) as connection:
        connection.exec_driver_sql(
            f"ALTER DATABASE {make_url(url).database} SET synchronous_commit = {configured}"
        )
    with closing(Database(url)) as database:
        database.upgrade()
        with database.transaction() as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used


def test_any_text_can_be_stored_or_the_database_is_refused(postgres):
    server = create_engine(postgres.url("postgres"), poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with server.connect() as connection:
        for name in ("sql_ascii", "latin1"):
            connection.exec_driver_sql(
                f"CREATE DATABASE {name} ENCODING '{name}' LOCALE 'C' TEMPLATE template0"
            )
    with closing(Database(postgres.url("sql_ascii"))) as database:
        database.upgrade()
        assert People(database).invite("łucja@example.org").email == "łucja@example.org"
    with (
        closing(Database(postgres.url("latin1"))) as database,
        pytest.raises(InvalidDatabaseUrl, match="UTF8"),
    ):
        database.upgrade()


def test_a_damaged_file_and_a_missing_directory_are_unreachable(tmp_path):
    (tmp_path / "notes").write_text("not a database " * 100)
    with pytest.raises(Unreachable, match="not a database"):
        People(Database(f"sqlite:///{tmp_path}/notes")).anonymous()
    with pytest.raises(Unreachable, match="cannot be created"):
        Database(f"sqlite:///{tmp_path}/absent/bursar.sqlite").upgrade()


@pytest.mark.parametrize(
    "url",
    [
        "sqlite://",
        "mysql://u:secret@127.0.0.1:1/db",
        "postgresql://u:secret@127.0.0.1:x/db",
        "postgresql://u:se@cret@127.0.0.1:1/db",
        "postgresql://u:se@127.0.0.1:1/cret@127.0.0.1:1/db",
        "postgresql://u:se@127.0.0.1:1?cret@127.0.0.1:1/db",
        "postgresql://u:se%00cret@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=se@cret",
        "postgresql://127.0.0.1:1/db?password=se&cret=1",
        "postgresql://127.0.0.1:1/db?Password=secret",
        "postgresql://127.0.0.1:1/db&password=secret",
        "postgresql://127.0.0.1:1/db?sslmode=require;password=secret",
        "host=127.0.0.1 password=secret",
    ],
)
@pytest.mark.parametrize("opener", [Database, lambda url: open_source(url).__enter__()], ids=["own", "gold"])
def test_a_bad_url_is_refused_without_being_repeated(opener, url):
    with pytest.raises(InvalidDatabaseUrl) as error:
        opener(url)
    assert "cret" not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    "login", ["u:se/c?r#e:t%40@127.0.0.1:1/db", "u@127.0.0.1:1/db?password=se/c?r#e:t%40"]
)
def test_a_password_may_hold_punctuation_and_is_never_shown(login):
    url = parse_url(f" postgres://{login}\r\n")
    assert (url.password or url.query["password"]) == "se/c?r#e:t@"
    assert without_password(url).replace(":***", "") == "postgresql://u@127.0.0.1:1/db"


def test_a_server_restart_is_survived_and_no_message_holds_the_password(postgres):
    with closing(Database(postgres.create_database())) as database:
        database.upgrade()
        people = People(database)
        user = people.invite("member@example.org")
        postgres.restart(immediate=True)
        assert people.get(user.id) == user
        postgres.stop()
        try:
            with pytest.raises(Unreachable) as error:
                people.get(user.id)
        finally:
            postgres.start()
        assert make_url(database.url).password not in str(error.value)
        assert people.get(user.id) == user


def test_a_frozen_server_does_not_hang_the_caller(postgres):
    def query_frozen_backend():
        with database.transaction() as connection:
            backend_pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
            os.kill(backend_pid, signal.SIGSTOP)
            # It wakes and answers before the default limit, so only the limit that was set can cut it off.
            (alarm := threading.Timer(25, os.kill, (backend_pid, signal.SIGCONT))).start()
            try:
                connection.execute(users.select())
            finally:
                alarm.cancel()
                os.kill(backend_pid, signal.SIGCONT)

    with closing(Database(url := postgres.create_database())) as patient:
        patient.upgrade()
    with closing(Database(url, timeout_seconds=1)) as database:
        with pytest.raises(Unreachable):
            query_frozen_backend()
        assert in_good_time(People(database).anonymous).active
