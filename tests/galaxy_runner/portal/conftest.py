import shutil

import pytest

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.site import Site
from tests.galaxy_runner.attempts.harness import fund, set_up_books, write_config
from tests.galaxy_runner.portal.people import ANN, BOB


@pytest.fixture(scope="session")
def portal_books(tmp_path_factory):
    site = Site(set_up_books(tmp_path_factory.mktemp("books")))
    fund(site.books, "alpha", 100, [ANN.email])
    fund(site.books, "beta", 200, [BOB.email])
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
