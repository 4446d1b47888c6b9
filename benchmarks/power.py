"""The power controller with its default settings, against sleeping after ten idle minutes.

It is no better than that rule, so the bounds only keep it from getting worse. The traces are replayed as
recorded, with the same result on every run. Other prices of a job's wait show the trade-off.
"""

from collections.abc import Iterator, Sequence

from benchmarks import traces
from benchmarks.figures import Figure
from cluster_state.replay.power import PowerReplay, PowerResult
from cluster_state.settings import PowerSettings

_WATT_HOURS_PER_JOB = (0, 50, 200, 800, 3200)
# Just above the figures of docs/power.md, as multiples of that rule's.
_MOST_ENERGY = {"wagap": 1.02, "NASA": 1.01}
_MOST_ADDED_WAITING = {"wagap": 0.5, "NASA": 0.97}


def figures() -> Iterator[Figure]:
    if not traces.are_present():
        return
    variants = {
        f"bursar at {each} Wh a job": PowerSettings(reserve_watt_hours_per_job=each)
        for each in _WATT_HOURS_PER_JOB
    }
    slowest_seconds = 0.0
    for trace in traces.TRACES:
        workload = traces.workload(trace)
        replay = PowerReplay(workload.machine, workload.jobs, PowerSettings())
        results, seconds = traces.timed(replay.run)
        slowest_seconds = max(slowest_seconds, seconds)
        yield from against_sleep_after_idle(trace, results)
        for result in replay.run(variants):
            print(
                f"     {trace}, {result.name}: {result.energy_kwh:,.0f} kWh, "
                f"mean wait {result.mean_wait_s:,.0f} s"
            )
    yield traces.within_a_minute("the slowest replay of all three policies", slowest_seconds)


def against_sleep_after_idle(trace: str, results: Sequence[PowerResult]) -> Iterator[Figure]:
    ours, always_on, baseline = results
    energy = ours.energy_kwh / baseline.energy_kwh
    yield Figure.at_most(
        f"{trace}: energy against sleep-after-idle", energy, _MOST_ENERGY[trace], detail=f"{energy - 1:+.2%}"
    )
    added = (ours.mean_wait_s - always_on.mean_wait_s) / (baseline.mean_wait_s - always_on.mean_wait_s)
    yield Figure.at_most(
        f"{trace}: added waiting against sleep-after-idle", added, _MOST_ADDED_WAITING[trace]
    )
