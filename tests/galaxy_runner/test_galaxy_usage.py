"""Input sizes and job metrics, read from tables that Galaxy's own model defines."""

import pytest

from galaxy_runner.galaxy_usage import Metrics, read_input_bytes, read_metrics
from tests.accounting.conftest import empty_url, reused_postgresql_url  # noqa: F401
from tests.galaxy_runner.galaxy_rows import MB, GalaxyRows

CORE = {"galaxy_slots": 2, "galaxy_memory_mb": 4000, "runtime_seconds": 100}
V2 = {"memory.peak": 300 * MB + 1, "cpu.stat.usage_usec": 150 * 10**6, "cpu.stat.user_usec": 10**6}
V1 = {
    "memory.max_usage_in_bytes": 300 * MB,
    "memory.memsw.max_usage_in_bytes": 350 * MB,
    "memory.limit_in_bytes": 2**62,
    "cpuacct.usage": 150 * 10**9,
}


@pytest.fixture
def galaxy(empty_url):  # noqa: F811
    rows = GalaxyRows(empty_url)
    yield rows
    rows.engine.dispose()


def test_input_size_counts_each_file_once_with_its_extra_files(galaxy):
    galaxy.add_input(1, times=3, file_size=10, total_size=5 * 2**40)
    galaxy.add_input(1, file_size=7)
    file = galaxy.add("dataset", state="ok", file_size=100, total_size=100)
    in_library = galaxy.add("library_dataset_dataset_association", dataset_id=file)
    galaxy.add("job_to_input_library_dataset", job_id=1, ldda_id=in_library)
    # An optional input that was left empty.
    galaxy.add("job_to_input_dataset", job_id=2, dataset_id=None)
    galaxy.add_input(3, file_size=7)
    galaxy.add_input(3, state="deferred", file_size=0)
    galaxy.add_input(4)
    galaxy.add_input(5, file_size=0, total_size=0)
    with galaxy.engine.connect() as connection:
        sizes = read_input_bytes(connection, range(1, 7))
    assert sizes == {1: 5 * 2**40 + 107, 2: 0, 3: None, 4: None, 5: 0, 6: 0}


def test_metrics_of_either_kind_of_cgroup_unless_they_cannot_be_the_tools(galaxy):
    a_services = {"cpuacct.usage": 10**15}
    cases = [
        (CORE, V2, Metrics(2, 4000, 100, 301, 150)),
        (CORE, V1, Metrics(2, 4000, 100, 350, 150)),
        ({}, V2, Metrics(None, None, None, 301, 150)),
        (CORE, {}, Metrics(2, 4000, 100)),
        ({}, {}, Metrics()),
        (CORE, V1 | a_services, Metrics(2, 4000, 100, 350, None)),
        (CORE, a_services | {"memory.max_usage_in_bytes": 90_000 * MB}, Metrics(2, 4000, 100)),
        (CORE | {"container_type": "docker"}, V2, Metrics(2, 4000, 100, is_in_docker=True)),
        (CORE | {"container_type": "singularity"}, V2, Metrics(2, 4000, 100, 301, 150)),
        ({"runtime_seconds": -5}, {"memory.peak": 1, "cpu.stat.usage_usec": -1}, Metrics()),
        ({"galaxy_slots": 10**18}, {"memory.peak": 10**18}, Metrics()),
    ]
    for job_id, (core, cgroup, _) in enumerate(cases):
        galaxy.add_metrics(job_id, cgroup, **core)
    with galaxy.engine.connect() as connection:
        assert list(read_metrics(connection, range(len(cases))).values()) == [each[2] for each in cases]
        assert read_metrics(connection, [7], in_pods=[7]) == {7: Metrics(2, 4000, 100, 301, 150)}
