import pytest

from benchmarks import traces
from benchmarks.figures import report
from benchmarks.power import against_sleep_after_idle
from cluster_state.replay.power import PowerReplay
from cluster_state.settings import PowerSettings


@pytest.mark.skipif(not traces.DIRECTORY.is_dir(), reason="the public traces are not here")
@pytest.mark.parametrize(
    ("settings", "missed"),
    [
        ({}, []),
        ({"reserve_watt_hours_per_job": 0}, ["NASA: added waiting"]),
        ({"reserve_watt_hours_per_job": 200}, ["NASA: energy"]),
    ],
)
def test_the_power_benchmark_fails_only_a_controller_that_got_worse(settings, missed):
    workload = traces.workload("NASA")
    results = PowerReplay(workload.machine, workload.jobs, PowerSettings(**settings)).run()
    figures = list(against_sleep_after_idle("NASA", results))
    assert [figure.name.partition(" against")[0] for figure in figures if not figure.passed] == missed
    assert report(figures) == len(missed)
