"""Readings that share a snapshot must not hide a write, keep a connection or pass on a failure."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import exc

from accounting.bank import Unreachable
from accounting.people import People

ADDRESS = "member@example.org"


def in_another_thread(call, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result()


def test_they_share_a_snapshot_in_this_thread_and_until_the_end(database):
    people = People(database)
    with database.reading_together():
        assert people.find(ADDRESS) is None
        user = in_another_thread(people.invite, ADDRESS)
        assert (people.find(ADDRESS), in_another_thread(people.find, ADDRESS)) == (None, user)
    assert database._engine.pool.checkedout() == 0
    assert people.find(ADDRESS) == user


def test_a_thread_reads_what_it_has_written(database):
    people = People(database)
    with database.reading_together():
        assert people.find(ADDRESS) is None
        assert people.invite(ADDRESS) == people.find(ADDRESS)
        assert database._engine.pool.checkedout() == 0


def test_it_does_so_after_writing_in_the_middle_of_a_reading(database):
    people = People(database)
    with database.reading_together():
        with database.reading() as connection:
            user = people.invite(ADDRESS)
            assert connection.exec_driver_sql("SELECT 1").scalar() == 1
        assert people.find(ADDRESS) == user
    assert database._engine.pool.checkedout() == 0


def test_a_reading_that_fails_does_not_spoil_the_next(database):
    with database.reading_together():
        with pytest.raises((Unreachable, exc.ProgrammingError)), database.reading() as connection:
            connection.exec_driver_sql("SELECT * FROM no_such_table")
        assert People(database).anonymous().active
    assert database._engine.pool.checkedout() == 0
