import sqlite3
from contextlib import closing

import pytest

from accounting.database import Database
from accounting.database.sqlite import LONGEST_LOG_BYTES

ROW_BYTES = LONGEST_LOG_BYTES // 4


@pytest.fixture
def file(tmp_path):
    with closing(Database(tmp_path / "books.sqlite")) as database:
        database.upgrade()
        with database.transaction() as connection:
            connection.exec_driver_sql("CREATE TABLE ballast (content)")
        yield database


def add_row(database):
    """Returns the size of the log afterwards."""
    with database.transaction() as connection:
        connection.exec_driver_sql("INSERT INTO ballast VALUES (zeroblob(?))", (ROW_BYTES,))
    return database.path.with_name("books.sqlite-wal").stat().st_size


def rows_in(connection):
    return connection.exec_driver_sql("SELECT count(*) FROM ballast").scalar()


def test_the_log_stays_short_and_a_long_reader_blocks_no_writer(file):
    assert max(add_row(file) for _ in range(12)) < LONGEST_LOG_BYTES + 2 * ROW_BYTES
    with file.reading() as reader:
        assert [add_row(file) for _ in range(12)][-1] > 2 * LONGEST_LOG_BYTES
        assert rows_in(reader) == 12
    assert add_row(file) <= LONGEST_LOG_BYTES
    with file.reading() as reader:
        assert rows_in(reader) == 25


def test_the_file_changes_only_while_nobody_can_commit(file, mocker):
    connect, could_write = file._connect_to_file, []

    def connect_and_try_to_write():
        with closing(sqlite3.connect(file.path, timeout=0)) as rival:
            try:
                could_write.append(rival.execute("BEGIN IMMEDIATE"))
            except sqlite3.OperationalError:
                could_write.append(False)
        return connect()

    mocker.patch.object(file, "_connect_to_file", connect_and_try_to_write)
    size_bytes = file.path.stat().st_size
    while add_row(file) <= LONGEST_LOG_BYTES:
        pass
    assert file.path.stat().st_size == size_bytes, "SQLite made a checkpoint of its own"
    add_row(file)
    assert file.path.stat().st_size > size_bytes
    assert could_write == [False]
