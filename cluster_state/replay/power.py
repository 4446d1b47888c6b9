"""The power controller beside its baselines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from cluster_state.model import Power
from cluster_state.power.plan import Action, plan_power, record_after
from cluster_state.power.state import JOULES_PER_KWH, PowerMemory
from cluster_state.replay.cluster import Machine, SimulatedCluster
from cluster_state.replay.trace import BadReplay, TraceJob
from cluster_state.settings import PowerSettings

# How often Slurm looks for idle nodes.
_SLURM_INTERVAL_SECONDS = 10
_NO_VARIANTS: Mapping[str, PowerSettings] = {}


class PowerResult(NamedTuple):
    name: str
    mean_wait_s: float
    # The part of it that jobs spent on nodes that were booting.
    boot_wait_s: float
    energy_kwh: float
    wakings: int


class _AlwaysOn:
    def __init__(self, cluster: SimulatedCluster, interval_seconds: float) -> None:
        self.cluster, self._interval_seconds = cluster, interval_seconds
        self._next_pass = 0

    def run_until(self, end: float) -> None:
        """An endless run stops when the last job has."""
        cluster, interval = self.cluster, self._interval_seconds
        while self._next_pass * interval <= end:
            cluster.run_until(self._next_pass * interval)
            if cluster.is_done and end == math.inf:
                return
            due = min(self._act(), cluster.next_event_at)
            if due == math.inf:
                break
            self._next_pass = max(self._next_pass + 1, math.ceil(due / interval))
        if end < math.inf:
            cluster.run_until(end)

    def _act(self) -> float:
        """Returns the time before which, left undisturbed, it would do nothing more."""
        return math.inf

    def _idle_nodes(self) -> list[int]:
        cluster = self.cluster
        states = zip(cluster.free, cluster.sizes, cluster.power, strict=True)
        return [at for at, (free, size, power) in enumerate(states) if free == size and power is Power.ON]


class _SleepAfterIdle(_AlwaysOn):
    def __init__(self, cluster: SimulatedCluster, idle_seconds: float) -> None:
        super().__init__(cluster, _SLURM_INTERVAL_SECONDS)
        self._idle_seconds = idle_seconds

    def _act(self) -> float:
        cluster, next_due = self.cluster, math.inf
        for node in self._idle_nodes():
            due = cluster.last_busy_at[node] + self._idle_seconds
            if due <= cluster.now:
                cluster.sleep(node)
            else:
                next_due = min(next_due, due)
        return next_due


class _Bursar(_AlwaysOn):
    def __init__(self, cluster: SimulatedCluster, interval_seconds: float, settings: PowerSettings) -> None:
        super().__init__(cluster, interval_seconds)
        self._settings = settings
        self._memory = PowerMemory(frozenset(cluster.names))

    def _act(self) -> float:
        cluster = self.cluster
        plan = plan_power(cluster.snapshot(), self._settings, self._memory)
        self._memory = plan.memory
        if plan.steps:
            records = dict(plan.memory.records)
            for step in plan.steps:
                (cluster.sleep if step.action is Action.SLEEP else cluster.wake)(cluster.index[step.node])
                records[step.node] = record_after(step, records.get(step.node), cluster.now)
            self._memory = replace(plan.memory, records=records)
        # With no idle node, time alone brings no step: the forecast only fades.
        return cluster.now if plan.memory.idle_since else math.inf


@dataclass(frozen=True)
class PowerReplay:
    machine: Machine
    jobs: Sequence[TraceJob]
    settings: PowerSettings
    interval_seconds: float = 60
    sleep_after_seconds: float = 600

    def run(self, variants: Mapping[str, PowerSettings] = _NO_VARIANTS) -> list[PowerResult]:
        """Energy is counted over the same time for all: until the last job of the slowest has ended."""
        on_slurm = self.machine._replace(wakes_on_demand=True)
        runs = {
            "bursar": self._bursar(self.settings),
            "always-on": _AlwaysOn(SimulatedCluster(on_slurm, self.jobs), self.interval_seconds),
            "sleep-after-idle": _SleepAfterIdle(
                SimulatedCluster(on_slurm, self.jobs), self.sleep_after_seconds
            ),
            **{name: self._bursar(settings) for name, settings in variants.items()},
        }
        for run in runs.values():
            run.run_until(math.inf)
        end = max(run.cluster.now for run in runs.values())
        for run in runs.values():
            run.run_until(end)
        return [self._result(policy, run.cluster) for policy, run in runs.items()]

    def _bursar(self, settings: PowerSettings) -> _Bursar:
        # Every waking would count as failed, and a job of several nodes might wait for ever.
        if self.machine.boot_seconds > settings.timeout_seconds:
            raise BadReplay(
                f"A boot of {self.machine.boot_seconds:,.0f} s is longer than timeout_seconds, "
                f"which is {settings.timeout_seconds:,.0f}. Raise that under cluster.power"
            )
        return _Bursar(SimulatedCluster(self.machine, self.jobs), self.interval_seconds, settings)

    def _result(self, policy: str, cluster: SimulatedCluster) -> PowerResult:
        joules = 0.0
        for at, (name, slots) in enumerate(self.machine.slots.items()):
            draw, asleep_seconds = self.settings.draw_of(name, slots), cluster.asleep_seconds(at)
            joules += draw.asleep * asleep_seconds + draw.idle * (cluster.now - asleep_seconds)
            joules += (draw.busy - draw.idle) * cluster.used_slot_seconds[at] / slots
        waits = [start - job.submitted_at for start, job in zip(cluster.started_at, self.jobs, strict=True)]
        boot_wait = cluster.boot_wait_seconds / len(waits)
        return PowerResult(policy, fmean(waits), boot_wait, joules / JOULES_PER_KWH, cluster.wakings)
