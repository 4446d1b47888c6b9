from collections.abc import Iterator
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine

from accounting.database import Database
from tests.accounting.gold.real import RealGold, emptied_gold
from tests.accounting.harness import LedgerSite
from tests.accounting.new_books import create_books


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "bursar.sqlite"
    with closing(Database(f"sqlite:///{path}")) as database:
        create_books(database)
    return path


@pytest.fixture(scope="session")
def reused_postgresql_url(postgres) -> str:
    return postgres.create_database()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.service)])
def empty_url(request, tmp_path) -> str:
    """A database without our tables."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'bursar.sqlite'}"
    url = request.getfixturevalue("reused_postgresql_url")
    with create_engine(url, poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def database(empty_url) -> Iterator[Database]:
    with closing(Database(empty_url)) as database:
        create_books(database)
        yield database


@pytest.fixture
def gold() -> Iterator[RealGold]:
    with emptied_gold() as gold:
        yield gold


@pytest.fixture
def site(database) -> Iterator[LedgerSite]:
    """Whatever a test does through the ledger, the books must add up afterwards."""
    site = LedgerSite(database)
    yield site
    assert site.bank.audit().faults == []
