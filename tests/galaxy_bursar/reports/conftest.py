import pytest

from accounting.bank import Actor
from accounting.ledger import AccountRef
from galaxy_runner.policy import ClusterView
from galaxy_runner.snapshot_cache import SnapshotCache
from tests.accounting.conftest import empty_url, gold, reused_postgresql_url, sqlite_template  # noqa: F401
from tests.accounting.gold.commands import configure
from tests.accounting.gold.conftest import _own_directory, sqlite  # noqa: F401
from tests.accounting.new_books import create_books
from tests.galaxy_bursar.reports.history import HOUR, History

SETTINGS = {
    "defaults": {"time": "10h", "project": "alpha"},
    "partitions": [
        {"name": "normal", "max_memory_per_node": "61G"},
        {"name": "hugemem", "max_memory_per_node": "900G"},
    ],
}


@pytest.fixture(autouse=True)
def _no_cluster(mocker):
    mocker.patch.object(SnapshotCache, "view", return_value=ClusterView())


@pytest.fixture
def make_history(tmp_path, sqlite):  # noqa: F811
    """Project alpha has two members and 1,000 hours; project beta, one of them and 15."""
    histories = []

    def make(**sections):
        configure(**SETTINGS | sections)
        histories.append(history := History(tmp_path / "bursar.yml"))
        books = history.site.books
        if "database" in sections:
            create_books(books.database)
        if "gold" not in sections:
            ids = [books.people.invite(f"{name}@example.org").id for name in ("member", "second")]
            for project, hours, member_ids in (("alpha", 1000, ids), ("beta", 15, ids[:1])):
                books.admin.projects.add(project, Actor.administrator("tests"), members=member_ids)
                books.admin.treasury.deposit(AccountRef(project), hours * HOUR, Actor.administrator("tests"))
        return history

    yield make
    for history in histories:
        history.site.books.database.close()


@pytest.fixture
def history(make_history):
    return make_history()
