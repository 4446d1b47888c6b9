"""SQLite's files, deleted or replaced under a process that has them open."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from accounting.bank import Unreachable
from accounting.database import Database
from accounting.database.files import back_up, restore
from tests.accounting.harness import LedgerSite, run


@pytest.fixture
def path(tmp_path, sqlite_template):
    return Path(shutil.copy(sqlite_template, tmp_path / "bursar.sqlite"))


@pytest.fixture
def site(path):
    with closing(Database(path)) as database:
        yield LedgerSite(database)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: Path(shutil.copy(path, path.with_name("copy"))).replace(path),
        Path.unlink,
        lambda path: Path(f"{path}-wal").unlink(),
        lambda path: Path(f"{path}-shm").unlink(),
    ],
    ids=["replaced", "deleted", "log deleted", "index deleted"],
)
def test_no_hold_is_confirmed_once_a_file_of_the_books_is_gone(site, path, damage):
    payer = site.add_project(credits=100)
    damage(path)
    for key in "abc":
        with pytest.raises(Unreachable, match="while in use"):
            site.bank.hold(key, payer, run(1))
    with pytest.raises(Unreachable, match="while in use"):
        site.bank.balance(payer)


def test_a_commit_is_not_confirmed_if_the_file_went_during_its_transaction(site, path):
    with pytest.raises(Unreachable, match="while in use"), site.database.transaction():
        path.unlink()


def test_the_outage_ends_when_the_file_is_put_back(site, path):
    payer = site.add_project(credits=100)
    away = path.rename(path.with_name("away"))
    with pytest.raises(Unreachable):
        site.bank.hold("job", payer, run(1))
    away.rename(path)
    site.bank.hold("job", payer, run(1))
    with closing(Database(path)) as another:
        assert LedgerSite(another).figures(payer) == (100, 1, 99)


def test_books_that_were_properly_restored_are_taken_up(site, path):
    payer = site.add_project(credits=100)
    back_up(path, path.with_name("backup"))
    site.deposit("alpha", 50)
    restore(path.with_name("backup"), path)
    with pytest.raises(Unreachable, match="is a backup"):
        site.figures(payer)
    assert site.figures(payer) == (100, 0, 100)


def cp(source, target):
    """In another process, since closing the file in this one would drop SQLite's locks."""
    subprocess.run(["cp", source, target], check=True)


def checkpoint(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def fill(site):
    """Adds pages that no sum of credits reads."""
    with site.database.transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS filler (content)")
        connection.exec_driver_sql("INSERT INTO filler VALUES (zeroblob(100000))")


def grow(site, path):
    fill(site)
    checkpoint(path)


@pytest.mark.parametrize(("copy", "cause"), [(cp, "while in use"), (back_up, "is a backup")])
def test_no_hold_is_confirmed_once_older_books_are_copied_over_the_file(site, path, copy, cause):
    payer = site.add_project(credits=100)
    grow(site, path)
    copy(path, path.with_name("copy"))
    if copy is cp:
        grow(site, path)
    site.bank.hold("before", payer, run(1))
    cp(path.with_name("copy"), path)
    for key in "abc":
        with pytest.raises(Unreachable, match=cause):
            site.bank.hold(key, payer, run(1))


def test_a_file_that_an_erasure_makes_smaller_stays_in_use(site, path):
    payer = site.add_project(credits=100)
    grow(site, path)
    with site.database.transaction() as connection:
        connection.exec_driver_sql("DELETE FROM filler")
    size = path.stat().st_size
    with closing(Database(path)) as another:
        another.scrub()
    assert path.stat().st_size < size
    site.bank.hold("job", payer, run(1))


def test_the_audit_finds_a_file_that_was_mixed_with_the_log_of_another(site, path):
    grow(site, path)
    cp(path, path.with_name("copy"))
    grow(site, path)
    fill(site)
    path.with_name("copy").replace(path)
    site.database.close()
    with closing(Database(path)) as restarted:
        [fault] = LedgerSite(restarted).bank.audit().faults
    assert "damaged" in fault
