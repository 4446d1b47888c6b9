"""SQLite's files, deleted or replaced under a process that has them open."""

import shutil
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
