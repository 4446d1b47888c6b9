"""Input sizes and job metrics, read from tables that Galaxy's own model defines."""

import os
import subprocess

import pytest
from galaxy import model
from galaxy.job_metrics import JobMetrics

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


# As the kernel words them, for 300 MB and 1.5 seconds.
V1_FILES = {
    "cpu,cpuacct/cpuacct.usage": "1500000000",
    "cpu,cpuacct/cpuacct.stat": "user 140\nsystem 10",
    "cpu,cpuacct/cpuacct.usage_percpu": "1000000000 500000000 ",
    "memory/memory.max_usage_in_bytes": "314572800",
    "memory/memory.kmem.max_usage_in_bytes": "2097152",
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "memory/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 0",
}
V2_FILES = {
    "cpu.max": "max 100000",
    "cpu.stat": "usage_usec 1500000\nuser_usec 1400000\nsystem_usec 100000\nnr_periods 0",
    "memory.max": "max",
    "memory.peak": "314572800",
    "memory.swap.peak": "0",
    "memory.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=0",
}


@pytest.mark.parametrize("version", [1, 2])
def test_what_galaxys_own_plugins_collect_and_store(galaxy, tmp_path, version):
    mount = tmp_path / "cgroup"
    files = V1_FILES if version == 1 else {f"job/{name}": text for name, text in V2_FILES.items()}
    for name, text in (files | ({"cgroup.controllers": "cpu memory"} if version == 2 else {})).items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{text}\n")
    (membership := tmp_path / "membership").write_text("4:memory:/\n3:cpu,cpuacct:/\n0::/job\n")
    plugins = [{"type": "core"}, {"type": "cgroup", "cgroup_mount": str(mount), "verbose": True}]
    instrumenter = JobMetrics(conf_dict=plugins).default_job_instrumenter
    script = f"{instrumenter.pre_execute_commands(tmp_path)}\n{instrumenter.post_execute_commands(tmp_path)}"
    given = {"PATH": os.environ["PATH"], "GALAXY_SLOTS": "2", "GALAXY_MEMORY_MB": "4000"}
    subprocess.run(["bash", "-c", script.replace("/proc/$$/cgroup", str(membership))], env=given, check=True)
    job = model.Job()
    for plugin, properties in instrumenter.collect_properties(1, tmp_path).items():
        for name, value in properties.items():
            job.add_metric(plugin, name, value)
    for each in job.metrics:
        values = {name: getattr(each, name) for name in ("plugin", "metric_name", "metric_value")}
        galaxy.add(each.__tablename__, job_id=1, **values)
    with galaxy.engine.connect() as connection:
        found = read_metrics(connection, [1])[1]
    assert found.elapsed_seconds is not None
    assert found._replace(elapsed_seconds=None) == Metrics(2, 4000, None, 300, 2)
