import shutil

import pytest

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.site import Site
from tests.accounting.conftest import empty_url, reused_postgresql_url  # noqa: F401
from tests.galaxy_runner.attempts.harness import fund, set_up_books, write_config
from tests.galaxy_runner.portal.people import ANN, BOB


def _fund_both(site):
    fund(site.books, "alpha", 100, [ANN.email])
    fund(site.books, "beta", 200, [BOB.email])


@pytest.fixture(scope="session")
def portal_books(tmp_path_factory):
    site = Site(set_up_books(tmp_path_factory.mktemp("books")))
    _fund_both(site)
    site.books.database.close()
    return site.books.database.path


@pytest.fixture
def site(tmp_path, portal_books, mocker):
    """Ann has 100 hours in alpha, and Bob 200 in beta. Neither has run a job. Slurm does not answer."""
    mocker.patch("galaxy_runner.snapshot_cache.read_cluster", side_effect=NoAnswer("no controller"))
    shutil.copy(portal_books, tmp_path)
    site = Site(write_config(tmp_path))
    yield site
    site.books.database.close()


@pytest.fixture
def site_on_each_database(tmp_path, empty_url, mocker):  # noqa: F811
    """As `site`."""
    mocker.patch("galaxy_runner.snapshot_cache.read_cluster", side_effect=NoAnswer("no controller"))
    site = Site(set_up_books(tmp_path, empty_url))
    _fund_both(site)
    yield site
    site.books.database.close()
