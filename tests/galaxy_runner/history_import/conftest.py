import shutil
from contextlib import closing
from pathlib import Path

import pytest

from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.history_import import run
from tests.accounting.conftest import sqlite_template  # noqa: F401
from tests.accounting.gold.commands import bursar, configure
from tests.accounting.gold.conftest import _own_directory, sqlite  # noqa: F401
from tests.galaxy_runner.history_import.old_portal import OldPortal


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(run, "_JOBS_PER_PAGE", 3)
    monkeypatch.setattr("galaxy_runner.attempts.imported_jobs._IDS_PER_PART", 4)


def _url(request, path):
    on_postgresql = getattr(request, "param", None) == "postgresql"
    return request.getfixturevalue("postgres").create_database() if on_postgresql else f"sqlite:///{path}"


@pytest.fixture(scope="session")
def galaxy_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "galaxy.sqlite"
    OldPortal(f"sqlite:///{path}")
    return path


@pytest.fixture
def galaxy(request, tmp_path, monkeypatch, galaxy_template):
    """Its users are alice and bob. Commands find it by the variable."""
    portal = OldPortal(_url(request, shutil.copy(galaxy_template, tmp_path)))
    monkeypatch.setenv("BURSAR_GALAXY_DATABASE", portal.url)
    portal.user(1, "alice")
    portal.user(2, "bob")
    yield portal
    portal.engine.dispose()


@pytest.fixture
def books(request, sqlite):  # noqa: F811
    configure(database=_url(request, sqlite.path), defaults={"time": "24h"}, bank={"starter_hours": 10})
    bursar("init")
    opened = open_books(load_config(Path("bursar.yml")))
    with closing(opened.database):
        yield opened
