"""Sizes from a destination's parameters, in the forms that large portals use."""

import pytest

from galaxy_runner.wrapped.sizes import size_of

DAY = 86_400
TPV = {"tpv_cores": "6", "tpv_mem": "22.799999999999997", "tpv_gpus": "None"}


def figures(kind, params):
    size = size_of(kind, params)
    assert (size.problem, size.is_assumed) == ("", False)
    return size.cpus, size.nodes, size.memory_mb, size.gpus, size.seconds


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--nodes=1 --ntasks=4 --ntasks-per-node=4 --mem=15565 --partition=main", (4, 1, 15565, 0, 0)),
        ("--nodes=1 --ntasks-per-node=1 --time=24:00:00", (1, 1, 23348, 0, DAY)),
        ("-p long -t 24:00:00 --cpus-per-task=8 --mem-per-cpu=1000", (8, 1, 8000, 0, DAY)),
        ("--nodes=2 --ntasks=8 --gres=gres:gpu:1", (8, 2, 23348, 2, 0)),
        ("--nodes=1 --time=24:00:00 --partition=whole", (6, 1, 23348, 0, DAY)),
        ("--exclusive", (6, 1, 23348, 0, 0)),
        (
            "-l select=1:ncpus=8:mem=30gb:scratch_local=9gb:ngpus=1:gpu_mem=16gb -l walltime=24:00:00 -N 7",
            (8, 1, 30720, 1, DAY),
        ),
        ("-l select=2:ncpus=4:mem=1gb+ncpus=1:mem=512mb,walltime=90", (9, 3, 2560, 0, 90)),
        ("-l nodes=2:ppn=3:gpus=1,mem=4GB -q batch", (6, 2, 4096, 2, 0)),
        ("-l select=1:ncpus=many:mem=2gb", (6, 1, 2048, 0, 0)),
        ("-l ncpus=-3,mem=lots,walltime=never", (6, 1, 23348, 0, 0)),
        ("-pe smp 4 -l h_vmem=2G", (6, 1, 23348, 0, 0)),
    ],
)
def test_what_a_pulsars_scheduler_is_asked_for_counts_before_tpvs_figures(line, expected):
    assert figures("pulsar", {"submit_native_specification": line, **TPV}) == expected


@pytest.mark.parametrize(
    ("kind", "params", "expected"),
    [
        ("local", {}, (1, 1, 0, 0, 0)),
        ("local", {"local_slots": 4, "request_cpus": 9}, (4, 1, 0, 0, 0)),
        (
            "htcondor",
            {"request_cpus": "2", "request_memory": "7.6G", "request_gpus": "0"},
            (2, 1, 7783, 0, 0),
        ),
        (
            "pulsar",
            {"submit_request_cpus": "2", "submit_request_memory": "4G", "submit_request_gpus": "1"},
            (2, 1, 4096, 1, 0),
        ),
        ("kubernetes", {"requests_cpu": "1500m", "limits_memory": "2Gi"}, (2, 1, 2048, 0, 0)),
        (
            "kubernetes",
            {"requests_cpu": ".5", "limits_cpu": 4, "requests_memory": "129e6"},
            (1, 1, 124, 0, 0),
        ),
        (
            "kubernetes",
            {"limits_cpu": 2.5, "limits_memory": "4g", "k8s_walltime_limit": 60},
            (3, 1, 3815, 0, 0),
        ),
        ("kubernetes", {"requests_cpu": 1, "requests_memory": "2048000k"}, (1, 1, 1954, 0, 0)),
        (
            "pulsar",
            {
                "requests_cpu": 2,
                "tool_limits_cpu": 8,
                "requests_memory": "1Gi",
                "tool_requests_memory": "3Gi",
            },
            (2, 1, 3072, 0, 0),
        ),
        ("pulsar", {"tool_limits_cpu": "8000m", "k8s_walltime_limit": 7200}, (8, 1, 0, 0, 7200)),
        ("htcondor", {"request_memory": "11.399999999999999G", "request_walltime": 90}, (1, 1, 11674, 0, 90)),
        ("htcondor", {"Request_Memory": "2 gb", "request_walltime": "90:00"}, (1, 1, 2048, 0, 5400)),
        ("htcondor", {"request_memory": 500, "request_walltime": "1-0:00:10"}, (1, 1, 500, 0, DAY + 10)),
        ("htcondor", {"request_memory": "2 * MemoryUsage", "allowed_job_duration": 60}, (1, 1, 0, 0, 60)),
        ("htcondor", {"submit_request_cpus": 9, "request_walltime": "soon"}, (1, 1, 0, 0, 0)),
        ("DRMAAJobRunner", {"nativeSpecification": "-l nodes=1:ppn=4"}, (4, 1, 0, 0, 0)),
        (
            "pulsar",
            {"bursar_cpus": 2, "bursar_gpus": "None", "bursar_time": "1d", **TPV},
            (2, 1, 23348, 0, DAY),
        ),
        ("htcondor", {"bursar_gpus": 0, "request_gpus": 1}, (1, 1, 0, 0, 0)),
    ],
)
def test_each_runners_own_parameters(kind, params, expected):
    assert figures(kind, params) == expected


@pytest.mark.parametrize(
    ("kind", "params"),
    [("pulsar", {}), ("OwnRunner", {"tpv_cores": "None"}), ("htcondor", {"request_cpus": "Cpus / 2"})],
)
def test_one_cpu_is_assumed_where_nothing_tells(kind, params):
    size = size_of(kind, params)
    assert (size.cpus, size.is_assumed) == (1, True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("bursar_cpus", 0),
        ("bursar_cpus", -1),
        ("bursar_gpus", 10**9),
        ("bursar_memory", 8),
        ("bursar_time", 5),
    ],
)
def test_a_value_of_ours_that_cannot_be_read_is_never_passed_over(name, value):
    assert size_of("local", {name: value, **TPV}).problem.startswith(f"{name} is ")


def test_only_our_own_time_limit_is_ours_to_enforce():
    theirs = {"submit_native_specification": "--time=1:00:00"}
    assert not size_of("pulsar", theirs).is_limit_ours
    assert size_of("pulsar", theirs | {"bursar_time": "2h"}).is_limit_ours


def test_htcondor_enforces_its_own_limits_but_not_the_one_that_galaxy_words():
    assert size_of("htcondor", {"request_walltime": 60}).is_limit_ours
    assert not size_of("htcondor", {"allowed_execute_duration": 60}).is_limit_ours
