"""Replays the pool beside its baselines."""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from cluster_state.model import Node
from cluster_state.pool.plan import PoolMemory, plan_pool
from cluster_state.replay.cluster import ORDINARY, POOL, Machine, SimulatedCluster
from cluster_state.replay.trace import BadReplay, TraceJob
from cluster_state.settings import PoolSettings
from cluster_state.snapshot import Snapshot

_GRAB = 3

POLICIES = ("bursar", "no-pool", "static", "mcfloat")
# Shorter jobs would make a backlog of millions, and drain any node at once.
MIN_BACKLOG_SECONDS = 600

_Rule = Callable[[Snapshot], Iterable[tuple[str, bool]]]


class Thresholds(NamedTuple):
    """The limits of mcfloat. The defaults are its own, which suit jobs of four cores."""

    max_idle_slots_per_node: int = 3
    max_idle_slots: int = 49
    max_draining_nodes: int = 32

    @classmethod
    def for_width(cls, slots_per_node: int, slots: int) -> "Thresholds":
        """A node may idle all but one of a job's slots there, and the pool a whole job's."""
        own = cls()
        # A job of several nodes keeps its first ones waiting, with all their slots idle.
        per_node = slots_per_node if slots > slots_per_node else slots_per_node - 1
        return cls(per_node, max(own.max_idle_slots, slots + _GRAB), own.max_draining_nodes)


class Mcfloat:
    """The rule of Nikhef's mcfloat, as a baseline."""

    def __init__(self, thresholds: Thresholds, candidates: Collection[str], seed: int) -> None:
        self._thresholds, self._candidates = thresholds, candidates
        self._chance = random.Random(seed)
        self._marked: set[str] = set()

    def moves(self, snapshot: Snapshot) -> list[tuple[str, bool]]:
        """Each node's name, and whether it joins the pool."""
        most_per_node, most_idle, most_draining = self._thresholds
        with_room = [node for node in snapshot.nodes if POOL in node.queues and node.free_slots]

        def rank(node: Node) -> float:
            jobs = sum(job.slots > 1 for job in snapshot.jobs_on(node.name))
            return 7168 - 224 * node.free_slots / jobs + jobs if jobs else node.free_slots

        marked = [node for node in with_room if node.free_slots > most_per_node]
        twice = sorted((node for node in marked if node.name in self._marked), key=rank)
        dropped = [node.name for node in twice[: max(1, len(twice) // 2)]]
        self._marked = {node.name for node in marked}.difference(dropped)
        if marked:
            return [(name, False) for name in dropped]
        idle = sum(node.free_slots for node in with_room)
        has_demand = any(POOL in job.queues for job in snapshot.waiting_jobs)
        if most_idle - idle >= _GRAB and len(with_room) < most_draining and has_demand:
            outside = [n.name for n in snapshot.nodes if POOL not in n.queues and n.name in self._candidates]
            return [(name, True) for name in self._chance.sample(outside, min(_GRAB, len(outside)))]
        for node in sorted(with_room, key=rank):
            if idle > most_idle:
                dropped.append(node.name)
                idle -= node.free_slots
        return [(name, False) for name in dropped]


class PoolResult(NamedTuple):
    name: str
    # A job that has not started by the end counts with its wait so far.
    mean_wait_s: float
    multicore_wait_s: float
    ordinary_wait_s: float
    wasted_slot_hours: float
    multicore_core_hours: float
    unstarted_jobs: int
    moves: int


def settings_for(machine: Machine, site: PoolSettings | None = None) -> PoolSettings:
    """The site's, but with the simulated names. The nodes of each size are a family."""
    sizes = dict.fromkeys(machine.slots.values())
    families = [",".join(name for name, slots in machine.slots.items() if slots == size) for size in sizes]
    own = {"name": POOL, "ordinary": ORDINARY, "queue": None, "candidates": families}
    return PoolSettings.model_validate((site.model_dump() if site else {}) | own)


@dataclass(frozen=True)
class PoolReplay:
    machine: Machine
    jobs: Sequence[TraceJob]
    settings: PoolSettings
    has_backlog: bool = False
    interval_seconds: float = 300
    mcfloat_width: int | None = None
    seed: int = 1

    def run(self, policy: str) -> PoolResult:
        machine = self.machine._replace(min_multicore_slots=self.settings.min_job_slots)
        cluster = SimulatedCluster(machine, self.jobs, self._backlog() if self.has_backlog else None)
        # Left to run on, every policy would in the end do all of the work.
        end = self.jobs[-1].submitted_at + self.jobs[-1].run_seconds
        if policy == "static":
            for name in self.static_members():
                cluster.move(cluster.index[name], True)
        elif policy != "no-pool":
            rule = self._bursar() if policy == "bursar" else self._mcfloat()
            for number in range(int(end // self.interval_seconds) + 1):
                cluster.run_until(number * self.interval_seconds)
                for name, joins in rule(cluster.snapshot(as_arrays=True)):
                    cluster.move(cluster.index[name], joins)
        cluster.run_until(end)
        return self._result(policy, cluster, end)

    def thresholds(self) -> Thresholds:
        """For the width below which half of the multicore work lies."""
        width = self.mcfloat_width or self._median_width()
        layout = self.machine.layout(width)
        return Thresholds.for_width(layout.slots_per_node if layout else width, width)

    def static_members(self) -> list[str]:
        """The largest candidates, as many as multicore work keeps busy on average, but never every node."""
        work = sum(job.cores * job.run_seconds for job in self.jobs if self._is_multicore(job))
        wanted = work / (self.jobs[-1].submitted_at + self.jobs[-1].run_seconds)
        slots = self.machine.slots
        members: list[str] = []
        for name in sorted(slots, key=slots.__getitem__, reverse=True):
            if wanted > 0 and name in self.settings.candidate_names and len(members) + 1 < len(slots):
                members.append(name)
                wanted -= slots[name]
        return members

    def _is_multicore(self, job: TraceJob) -> bool:
        return job.cores >= self.settings.min_job_slots

    def _median_width(self) -> int:
        work: Counter[int] = Counter()
        for job in filter(self._is_multicore, self.jobs):
            work[job.cores] += round(job.cores * job.run_seconds)
        widths = sorted(work)
        totals = itertools.accumulate(work[width] for width in widths)
        return next(
            (width for width, total in zip(widths, totals, strict=True) if 2 * total >= work.total()), 4
        )

    def _backlog(self) -> Iterator[TraceJob]:
        models = [job for job in self.jobs if job.cores == 1 and job.run_seconds >= MIN_BACKLOG_SECONDS]
        if not models:
            raise BadReplay(
                "A backlog repeats the trace's one-core jobs of ten minutes or more, and it has none"
            )
        random.Random(self.seed).shuffle(models)
        return itertools.cycle(models)

    def _mcfloat(self) -> _Rule:
        return Mcfloat(self.thresholds(), self.settings.candidate_names, self.seed).moves

    def _bursar(self) -> _Rule:
        memory = PoolMemory()

        def moves(snapshot: Snapshot) -> Iterable[tuple[str, bool]]:
            nonlocal memory
            plan = plan_pool(snapshot, self.settings, memory)
            memory = plan.memory
            return [(move.node, move.joins) for move in plan.moves]

        return moves

    def _result(self, policy: str, cluster: SimulatedCluster, end: float) -> PoolResult:
        waits: dict[bool, list[float]] = {True: [], False: []}
        core_seconds = 0.0
        for job, started_at in zip(self.jobs, cluster.started_at, strict=True):
            waits[self._is_multicore(job)].append(min(started_at, end) - job.submitted_at)
            if self._is_multicore(job) and started_at < end:
                core_seconds += job.cores * min(job.run_seconds, end - started_at)
        return PoolResult(
            policy,
            mean_wait_s=fmean(waits[True] + waits[False]),
            multicore_wait_s=fmean(waits[True] or [0]),
            ordinary_wait_s=fmean(waits[False] or [0]),
            wasted_slot_hours=cluster.pool_idle_slot_seconds / 3600,
            multicore_core_hours=core_seconds / 3600,
            unstarted_jobs=sum(started_at > end for started_at in cluster.started_at),
            moves=cluster.moves,
        )
