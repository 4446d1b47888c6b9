from functools import partial

import pytest

from galaxy_runner.reconcile import open_attempts
from tests.galaxy_runner.attempts.harness import wait_for
from tests.galaxy_runner.reconcile.scene import GalaxyTables
from tests.galaxy_runner.reconcile.wrapped_scene import WrappedScene


@pytest.fixture
def new_database(request, postgres, open_tmp_path):
    """PostgreSQL unless the test says otherwise, since those that need no service run on SQLite."""

    def make(name):
        is_sqlite = getattr(request, "param", None) == "sqlite"
        return f"sqlite:///{open_tmp_path / name}.sqlite" if is_sqlite else postgres.create_database()

    return make


@pytest.fixture
def portal(make_portal, slurm, new_database):
    """Its handler counts as dead until it has run a round."""
    portal = make_portal(slurm, new_database("books"))
    yield portal
    if ids := [job.attempt.external_id for job in portal.jobs if job.attempt and job.attempt.external_id]:
        slurm.run("scancel", "--quiet", *ids, check=False)
        # A dying job still writes to its directory, which is about to be removed.
        live_ids = partial(slurm.run, "squeue", "--noheader", "--format=%i", check=False)
        wait_for(lambda: set(ids).isdisjoint(live_ids().stdout.split()), "the cancelled jobs to end")
    portal.site.books.database.close()


@pytest.fixture
def galaxy(new_database):
    return GalaxyTables(new_database("galaxy"))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(open_attempts, "HANDLERS_TURN_SECONDS", 0)


@pytest.fixture
def galaxy_without_service(open_tmp_path):
    return GalaxyTables(f"sqlite:///{open_tmp_path}/galaxy.sqlite")


@pytest.fixture
def portal_without_slurm(make_portal, monkeypatch, open_tmp_path):
    monkeypatch.setenv("PATH", str(open_tmp_path / "no-slurm"))
    return make_portal()


@pytest.fixture
def scene(portal, galaxy):
    return WrappedScene(portal, galaxy)
