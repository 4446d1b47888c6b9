"""A simulated cluster, its scheduler, and the workload that is replayed on it."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, Power, Queue
from cluster_state.replay.trace import MAX_DAYS, BadReplay, TraceJob, parse_nodes, read_trace
from cluster_state.snapshot import Snapshot

ORDINARY, POOL = "normal", "multicore"
_QUEUES = (Queue(ORDINARY), Queue(POOL))
_IN_ORDINARY, _IN_POOL, _IN_EITHER = (ORDINARY,), (POOL,), (ORDINARY, POOL)
_END, _BOOTED, _ASLEEP = range(3)
_ON = Power.ON


class Layout(NamedTuple):
    slots_per_node: int
    nodes: int


class Machine(NamedTuple):
    """What the simulated site is like, whatever the policy."""

    slots: Mapping[str, int]
    min_multicore_slots: int = 2
    boot_seconds: float = 300
    shutdown_seconds: float = 60
    # False is Grid Engine's way: only the controller wakes a node.
    wakes_on_demand: bool = True

    def layout(self, cores: int) -> Layout | None:
        """One node if any is large enough, else equal shares on as few as will do."""
        for size in sorted(set(self.slots.values()), reverse=True):
            nodes = -(-cores // size)
            share = -(-cores // nodes)
            if sum(slots >= share for slots in self.slots.values()) >= nodes:
                return Layout(share, nodes)
        return None


@dataclass(frozen=True)
class _IndexedSnapshot(Snapshot):
    """A snapshot that takes the simulator's indexes, since building them anew is most of a pass's cost."""

    by_node: Mapping[str, tuple[Job, ...]] = field(default_factory=dict, repr=False)
    waiting: tuple[Job, ...] = field(default=(), repr=False)

    def jobs_on(self, node: str) -> tuple[Job, ...]:
        return self.by_node[node]

    @cached_property
    def waiting_jobs(self) -> tuple[Job, ...]:
        return self.waiting


class SimulatedCluster:
    """Nodes and a scheduler in simulated time.

    `backlog` is an endless supply of one-core jobs, which take whatever the trace's jobs leave.
    """

    def __init__(
        self, machine: Machine, jobs: Sequence[TraceJob], backlog: Iterator[TraceJob] | None = None
    ) -> None:
        self.machine, self.jobs, self._backlog = machine, jobs, backlog
        self.names = list(machine.slots)
        self.index = {name: at for at, name in enumerate(self.names)}
        self.sizes = list(machine.slots.values())
        self.free = list(self.sizes)
        self.power = [_ON] * len(self.names)
        self.in_pool = [False] * len(self.names)
        self.last_busy_at = [0.0] * len(self.names)
        self.now = 0.0
        self.started_at = [math.inf] * len(jobs)
        self.boot_wait_seconds = 0.0
        self.wakings = self.moves = self.unfinished = 0
        self._pool_idle_slots = 0
        self.pool_idle_slot_seconds = 0.0
        self._asleep_seconds = [0.0] * len(self.names)
        self.used_slot_seconds = [0.0] * len(self.names)
        # When its present power state began, or for a waking node, ends.
        self._power_at = [0.0] * len(self.names)
        layouts = {cores: machine.layout(cores) for cores in {job.cores for job in jobs}}
        self._layouts = [layouts[job.cores] or Layout(job.cores, 1) for job in jobs]
        self._arrived = 0
        self._waiting: dict[Layout, deque[int]] = {}
        self._waiting_views: dict[int, Job] = {}
        self._events: list[tuple[float, int, int, Sequence[int], int]] = []
        self._serials = itertools.count(len(jobs))
        self._running: list[dict[int, Job]] = [{} for _ in self.names]
        self._needs: dict[tuple[Layout, int | None], Needs] = {}
        self._views = [Node(name, slots) for name, slots in machine.slots.items()]
        self._jobs_by_node: dict[str, tuple[Job, ...]] = {}
        self._stale = set(range(len(self.names)))
        self._with_new_room = set(self._stale)

    @property
    def is_done(self) -> bool:
        return self._arrived == len(self.jobs) and not self.unfinished

    @property
    def next_event_at(self) -> float:
        arrival = self.jobs[self._arrived].submitted_at if self._arrived < len(self.jobs) else math.inf
        return min(arrival, self._events[0][0]) if self._events else arrival

    def asleep_seconds(self, node: int) -> float:
        ongoing = self.now - self._power_at[node] if self.power[node] is Power.ASLEEP else 0
        return self._asleep_seconds[node] + ongoing

    def run_until(self, moment: float) -> None:
        events, jobs = self._events, self.jobs
        if self._with_new_room:
            self._schedule(False)
        while (due := self.next_event_at) <= moment:
            self._advance(due)
            while events and events[0][0] <= due:
                self._happen(*heapq.heappop(events)[1:])
            arrived = self._arrived
            while self._arrived < len(jobs) and jobs[self._arrived].submitted_at <= due:
                self._arrive(self._arrived)
            self._schedule(self._arrived > arrived)
        self._advance(moment)

    def move(self, node: int, joins: bool) -> None:
        if self.in_pool[node] != joins:
            self.in_pool[node] = joins
            self._pool_idle_slots += self.free[node] if joins else -self.free[node]
            self.moves += 1
            self._touch(node)

    def sleep(self, node: int) -> None:
        assert self.power[node] is _ON
        assert not self._running[node]
        self.power[node] = Power.FALLING_ASLEEP
        self._after(self.machine.shutdown_seconds, _ASLEEP, node)

    def wake(self, node: int) -> None:
        assert self.power[node] is Power.ASLEEP
        self._asleep_seconds[node] += self.now - self._power_at[node]
        self.power[node], self._power_at[node] = Power.WAKING, self.now + self.machine.boot_seconds
        self.wakings += 1
        self._after(self.machine.boot_seconds, _BOOTED, node)

    def snapshot(self, as_arrays: bool = False) -> Snapshot:
        """It shows requested times, never true ones. `as_arrays` makes one job of those that wait alike."""
        for at in self._stale:
            name, size = self.names[at], self.sizes[at]
            queues = _IN_POOL if self.in_pool[at] else _IN_ORDINARY
            self._views[at] = Node(
                name,
                size,
                size - self.free[at],
                queues=queues,
                power=self.power[at],
                last_busy_at=self.last_busy_at[at],
            )
            self._jobs_by_node[name] = tuple(self._running[at].values())
        self._stale.clear()
        views = self._waiting_views
        if as_arrays:
            waiting = tuple(views[line[0]]._replace(copies=len(line)) for line in self._waiting.values())
        else:
            waiting = tuple(views.values())
        if self._backlog:
            waiting += (Job("backlog", JobState.WAITING, queues=_IN_ORDINARY, submitted_at=0),)
        running: dict[int, Job] = {}
        for on_node in self._running:
            running.update(on_node)
        return _IndexedSnapshot(
            BatchSystem.SLURM,
            self.now,
            tuple(self._views),
            _QUEUES,
            (*running.values(), *waiting),
            by_node=dict(self._jobs_by_node),
            waiting=waiting,
        )

    def _advance(self, moment: float) -> None:
        self.pool_idle_slot_seconds += self._pool_idle_slots * (moment - self.now)
        self.now = moment

    def _touch(self, node: int) -> None:
        self._stale.add(node)
        self._with_new_room.add(node)

    def _after(self, seconds: float, kind: int, node: int) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._serials), kind, (node,), 0))
        self._touch(node)

    def _happen(self, serial: int, kind: int, nodes: Sequence[int], slots: int) -> None:
        self.unfinished -= serial < len(self.jobs)
        for node in nodes:
            if kind == _END:
                del self._running[node][serial]
                self.free[node] += slots
                self._pool_idle_slots += slots * self.in_pool[node]
            else:
                self.power[node] = _ON if kind == _BOOTED else Power.ASLEEP
                self._power_at[node] = self.now
            self.last_busy_at[node] = self.now
            self._touch(node)

    def _needs_of(self, layout: Layout, seconds: int | None) -> Needs:
        needs = self._needs.get((layout, seconds))
        if needs is None:
            width, nodes = layout
            needs = Needs(width * nodes, nodes, min_slots_per_node=width, seconds=seconds)
            self._needs[layout, seconds] = needs
        return needs

    def _arrive(self, number: int) -> None:
        job, layout = self.jobs[number], self._layouts[number]
        needs = self._needs_of(layout, job.requested_seconds)
        queues = _IN_EITHER if needs.slots >= self.machine.min_multicore_slots else _IN_ORDINARY
        self._waiting.setdefault(layout, deque()).append(number)
        self._waiting_views[number] = Job(
            str(number), JobState.WAITING, needs, queues=queues, submitted_at=job.submitted_at
        )
        self._arrived += 1
        self.unfinished += 1

    def _schedule(self, has_arrivals: bool) -> None:
        free, waiting = self.free, self._waiting
        if waiting:
            # A job that did not fit before can only fit now by way of a node that has changed.
            room = max(free) if has_arrivals else max([free[at] for at in self._with_new_room], default=0)
            heads = [(line[0], layout) for layout, line in waiting.items() if layout[0] <= room]
            heapq.heapify(heads)
            while heads:
                number, layout = heapq.heappop(heads)
                if nodes := self._place(layout):
                    line = waiting[layout]
                    view = self._waiting_views.pop(line.popleft())
                    self.started_at[number] = self._start(number, self.jobs[number], view.needs, nodes)
                    if line:
                        heapq.heappush(heads, (line[0], layout))
                    else:
                        del waiting[layout]
        if self._backlog:
            for node in sorted(self._with_new_room):
                while free[node] and not self.in_pool[node]:
                    job = next(self._backlog)
                    needs = self._needs_of(_ONE_CORE, job.requested_seconds)
                    self._start(next(self._serials), job, needs, (node,))
        self._with_new_room.clear()

    def _place(self, layout: Layout) -> Sequence[int]:
        width, count = layout
        free, power, in_pool = self.free, self.power, self.in_pool
        usable = _USABLE if self.machine.wakes_on_demand else {_ON: 0}
        fitting = [at for at, slots in enumerate(free) if slots >= width and power[at] in usable]
        if len(fitting) < count:
            return ()
        fitting.sort(key=lambda at: (usable[power[at]], free[at]))
        # A job lies within one partition.
        for side in (True, False) if width * count >= self.machine.min_multicore_slots else (False,):
            chosen = [at for at in fitting if in_pool[at] is side][:count]
            if len(chosen) == count:
                return chosen
        return ()

    def _start(self, serial: int, job: TraceJob, needs: Needs, nodes: Sequence[int]) -> float:
        width, start = needs.min_slots_per_node, self.now
        for node in nodes:
            if self.power[node] is not _ON:
                if self.power[node] is Power.ASLEEP:
                    self.wake(node)
                start = max(start, self._power_at[node])
        self.boot_wait_seconds += start - self.now
        view = Job(
            str(serial),
            JobState.RUNNING,
            needs,
            queues=_IN_POOL if self.in_pool[nodes[0]] else _IN_ORDINARY,
            placement=tuple([(self.names[node], width) for node in nodes]),
            submitted_at=job.submitted_at if serial < len(self.jobs) else self.now,
            started_at=start,
        )
        for node in nodes:
            self._running[node][serial] = view
            self.free[node] -= width
            self._pool_idle_slots -= width * self.in_pool[node]
            self.used_slot_seconds[node] += width * job.run_seconds
            self._stale.add(node)
        heapq.heappush(self._events, (start + job.run_seconds, serial, _END, nodes, width))
        return start


_ONE_CORE = Layout(1, 1)
# By the scheduler's preference.
_USABLE = {_ON: 0, Power.WAKING: 1, Power.ASLEEP: 2}


@dataclass(frozen=True)
class Workload:
    """A trace fitted to a cluster, with an account of what was changed."""

    machine: Machine
    jobs: Sequence[TraceJob]
    compression: float
    # Those that never ran, or whose size is unknown.
    skipped_jobs: int
    too_wide_jobs: int

    @property
    def days(self) -> float:
        return self.jobs[-1].submitted_at / 86400

    @property
    def offered_load(self) -> float | None:
        """The share of the cluster that the jobs ask for. None if they all come at once."""
        work = sum(job.cores * job.run_seconds for job in self.jobs)
        return work / sum(self.machine.slots.values()) / (self.days * 86400) if self.days else None

    def describe(self) -> dict[str, object]:
        names = ("days", "offered_load", "compression", "skipped_jobs", "too_wide_jobs")
        return {"jobs": len(self.jobs)} | {name: getattr(self, name) for name in names}

    def notes(self) -> list[str]:
        slots, load = self.machine.slots, self.offered_load
        notes = [
            f"{len(self.jobs):,} jobs over {self.days:,.1f} days, on {len(slots):,} nodes with "
            f"{sum(slots.values()):,} cores" + (f": an offered load of {load:.2f}." if load else ".")
        ]
        if self.compression != 1:
            notes.append(
                f"Arrivals are compressed by a factor of {self.compression:g}; run times are as recorded."
            )
        if self.skipped_jobs or self.too_wide_jobs:
            notes.append(
                f"Left out: {self.skipped_jobs:,} that never ran, and {self.too_wide_jobs:,} too wide."
            )
        return notes


def load_workload(path: Path, nodes: str, compression: float = 1, days: float | None = None) -> Workload:
    """`days` are counted before the compression."""
    if not 0.1 <= compression <= 1000:
        raise BadReplay("Arrivals can be compressed by a factor between 0.1 and 1000")
    if days is not None and not 0 < days <= MAX_DAYS:
        raise BadReplay(f"The days to replay are above 0, and at most {MAX_DAYS:,}")
    machine = Machine(parse_nodes(nodes))
    jobs, skipped = read_trace(path, days)
    fitting = {cores for cores in {job.cores for job in jobs} if machine.layout(cores)}
    kept = [job._replace(submitted_at=job.submitted_at / compression) for job in jobs if job.cores in fitting]
    if not kept:
        raise BadReplay(
            f"No job of {path} fits {nodes}: the smallest has {min(job.cores for job in jobs):,} cores"
        )
    return Workload(machine, kept, compression, skipped, len(jobs) - len(kept))
