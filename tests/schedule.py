"""The order of the tests, and how parallel workers share them. The longest groups start first."""

import gc
import os

import pytest

SERVICE_FIXTURES = {"slurm", "slurm_without_accounting", "postgres"}
# So many workers each have a `shared_galaxy`, or its tests would outlast all the others.
SHARED_GALAXIES = 2
# These compare charges with the jobs' own clocks, so the others make way for them.
CLOCKED = ("tests/galaxy_runner/wrapped_runners/", "tests/galaxy_runner/reconcile/test_through_galaxy.py")
# Each worker that forks a Galaxy first imports it once more, so these files follow others that do.
FOLLOWING = {
    CLOCKED[1]: "tests/galaxy_runner/wrapped_runners/test_local_and_pulsar.py",
    "tests/galaxy_runner/runner/test_rollout.py": "tests/galaxy_runner/runner/test_people.py",
}
NICENESS_OF_THE_OTHERS = 5
SIMULATOR = "tests/simulator/test_simulator.py"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports Galaxy. Every search for garbage, then and later, would walk through all of it."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # as in `bursar` itself
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    sharing = [_file_of(item) for item in items if _shares_galaxy(item)]
    for item in items:
        if SERVICE_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.service)
        # Files stay whole, for their own fixtures' sake.
        file = _file_of(item)
        group = FOLLOWING.get(file, file)
        if _shares_galaxy(item):
            group = f"galaxy{sharing.index(file) * SHARED_GALAXIES // len(sharing)}"
        elif "gridengine" in group:
            group = "gridengine"  # there is only one cell
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=_reasons_to_be_early, reverse=True)


def _reasons_to_be_early(item):
    return [
        item.nodeid.startswith(CLOCKED),
        _shares_galaxy(item),
        bool(item.get_closest_marker("own_galaxy")),
        _file_of(item) == SIMULATOR,
        bool(item.get_closest_marker("service")),
    ]


def pytest_runtest_setup(item):
    if hasattr(item.config, "workerinput") and not item.nodeid.startswith(CLOCKED):
        os.nice(max(0, NICENESS_OF_THE_OTHERS - os.nice(0)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle Galaxy takes a tenth of a core, so it does not wait for the end of the run."""
    try:
        return (yield)
    finally:
        if (portal := item.funcargs.get("shared_galaxy")) and not _shares_galaxy(nextitem):
            portal.galaxy.stop()


def _shares_galaxy(item):
    return "shared_galaxy" in getattr(item, "fixturenames", ())


def _file_of(item):
    return item.nodeid.partition("::")[0]
