"""Real services for the tests, each started once per run, on its own ports and in its own directory."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
import typer.testing

from galaxy_bursar.sandbox.errors import MissingProgram
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner import config_file
from tests.services.galaxy import GalaxyServer
from tests.services.galaxy_forks import ForkedDaemon
from tests.services.postgres import PostgresServer
from tests.services.slurm import SlurmCluster

pytest_plugins = ["tests.schedule"]

pytest.register_assert_rewrite("tests.galaxy_runner.wrapped_runners")

DAY_SECONDS = 86_400


def services_are_required() -> bool:
    return os.environ.get("CI") == "true" or bool(os.environ.get("BURSAR_REQUIRE_SERVICES"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping_if_not_installed():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with skipping_if_not_installed():
        return (yield)


@contextmanager
def skipping_if_not_installed() -> Iterator[None]:
    try:
        yield
    except MissingProgram as missing:
        if services_are_required():
            raise
        pytest.skip(str(missing))


@contextmanager
def scratch(label: str) -> Iterator[Path]:
    directory = scratch_directory(label)
    try:
        yield directory
    finally:
        if not os.environ.get("BURSAR_KEEP_TEST_FILES"):
            shutil.rmtree(directory)


@pytest.fixture(scope="session", autouse=True)
def commands_built_once(session_mocker):
    """Typer builds all commands anew for each invocation, which takes longer than most of them."""
    session_mocker.patch.object(typer.testing, "_get_command", cache(typer.main.get_command))


@pytest.fixture(scope="session", autouse=True)
def edits_count_at_once(session_mocker):
    """A test ends its save before it reads. One that edits for another process calls `mark_as_saved`."""
    session_mocker.patch.multiple(
        config_file, SETTLE_SECONDS=0, UNFINISHED_LINE_SECONDS=0, SETTLE_AT_START_SECONDS=0
    )


@pytest.fixture(scope="session", autouse=True)
def galaxy_imported_once(session_mocker):
    session_mocker.patch.object(GalaxyServer, "daemon_class", ForkedDaemon)


@pytest.fixture(autouse=True)
def nodes_left_free(request):
    """What a test leaves in a cluster that outlives it would be in the next one's way."""
    clusters = {"slurm", "slurm_without_accounting"}.intersection(request.fixturenames)
    running = [request.getfixturevalue(name) for name in clusters if "open_tmp_path" in request.fixturenames]
    yield
    for cluster in running:
        cluster.cancel_abandoned_jobs()


@pytest.fixture(autouse=True)
def clear_of_midnight(request):
    """Days, months and years turn then, and most tests count on their staying the same."""
    seconds_left = DAY_SECONDS - time.time() % DAY_SECONDS
    if seconds_left < (300 if request.node.get_closest_marker("service") else 30):
        time.sleep(seconds_left + 1)


@pytest.fixture
def open_tmp_path() -> Iterator[Path]:
    """Like tmp_path, but short enough for sockets, and other users can enter it."""
    with scratch("test") as directory:
        yield directory


@pytest.fixture(scope="session")
def slurm() -> Iterator[SlurmCluster]:
    with scratch("slurm") as directory, SlurmCluster(directory, accounting=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def slurm_without_accounting() -> Iterator[SlurmCluster]:
    with scratch("slurm") as directory, SlurmCluster(directory, accounting=False) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres() -> Iterator[PostgresServer]:
    with scratch("postgres") as directory, PostgresServer(directory, fsync=False) as server:
        yield server
