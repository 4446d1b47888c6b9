"""One pass of the power controller: from a snapshot, settings and memory to steps with reasons.

A spare node is one in service without a job. Waiting jobs are laid out on the nodes that are on, then on
sleeping ones, and a reserve is kept for the jobs that are likely to come. The other spare nodes sleep.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from cluster_state.model import Job, Needs, Node, NodeState, Power, Shape
from cluster_state.power.state import Arrivals, NodeRecord, Phase, PowerMemory, as_controlled, track_nodes
from cluster_state.settings import PowerSettings
from cluster_state.snapshot import Snapshot

# A burst, and a working session.
_SCALES_SECONDS = (900, 4 * 3600)
_FORGOTTEN_JOBS = 0.02
_MOST_SIZES = 50

# A job that leaves an idle node unused for so long waits for something else.
_UNUSED_ROOM_SECONDS = 300
# Slurm has plans of its own for a node with one of these.
_SPOKEN_FOR = frozenset({"PLANNED", "POWER_DOWN", "POWER_UP"})
# A sleeper is woken for the reserve only if it is worth twice its draw, or it would flap at the margin.
_WAKING_MARGIN = 2


def jobs_per_hour(arrivals: Arrivals, now: float) -> float:
    counts = _faded(arrivals, now)
    return fmean([count * 3600 / scale for count, scale in zip(counts, _SCALES_SECONDS, strict=True)])


def with_new_arrivals(
    known: tuple[Arrivals, ...], snapshot: Snapshot, seen_at: float | None
) -> tuple[Arrivals, ...]:
    """A job that comes and goes between two passes is never seen."""
    new = () if seen_at is None else snapshot.submitted_after(seen_at)
    if not new:
        return known
    now = snapshot.taken_at
    by_size = {(each.width, each.nodes, each.queues): each for each in known}
    for size, jobs in Counter((job.needs.slots_per_node, job.needs.nodes, job.queues) for job in new).items():
        short, long = _faded(by_size[size], now) if size in by_size else (0, 0)
        # Jobs that come at once say less about the future than as many that come one by one.
        weight = math.sqrt(jobs)
        by_size[size] = Arrivals(*size, (short + weight, long + weight), now)
    lasting = [each for each in by_size.values() if _faded(each, now)[1] > _FORGOTTEN_JOBS]
    return tuple(sorted(lasting, key=lambda each: -each.counted_at)[:_MOST_SIZES])


def _faded(arrivals: Arrivals, now: float) -> list[float]:
    age = max(0, now - arrivals.counted_at)
    return [
        count * math.exp(-age / scale) for count, scale in zip(arrivals.counts, _SCALES_SECONDS, strict=True)
    ]


@dataclass(slots=True)
class Room:
    """What is left of a node in service, once it is awake."""

    node: Node
    slots: int
    memory_mb: int | None
    gpus: int
    is_empty: bool
    # Grid Engine's caps, by queue.
    queue_slots: dict[str, int]

    @classmethod
    def of(cls, node: Node, is_on: bool) -> "Room":
        blocked = node.blocked_slots if is_on else 0
        caps = {cap.queue: (cap.free if is_on else cap.total) * cap.is_open for cap in node.queue_slots}
        slots = node.slots - node.used_slots - blocked
        return cls(node, slots, node.free_memory_mb, node.gpus - node.used_gpus, node.is_empty, caps)

    def slots_for(self, needs: Needs, queue: str) -> int:
        node = self.node
        if queue not in node.queues or (needs.whole_nodes and not self.is_empty):
            return 0
        if needs.is_choosy and not node.is_wanted_by(needs):
            return 0
        slots = min(self.slots, self.queue_slots.get(queue, self.slots))
        return needs.slots_within(Shape(slots, self.memory_mb, self.gpus))

    def take(self, needs: Needs, queue: str, slots: int) -> None:
        self.slots -= self.slots if needs.whole_nodes else slots
        self.gpus -= needs.gpus_per_node
        self.is_empty = False
        if self.memory_mb is not None:
            self.memory_mb -= max(needs.memory_mb_per_node, needs.memory_mb_per_slot * slots)
        if queue in self.queue_slots:
            self.queue_slots[queue] -= slots


def lay_out(needs: Needs, queues: Collection[str], rooms: Iterable[Room]) -> Sequence[Room]:
    """Takes room for one job, from the earliest rooms that will do in any one queue. Empty if it cannot."""
    least = needs.slots_per_node
    chosen: dict[str, list[tuple[Room, int]]] = {queue: [] for queue in queues}
    missing = dict.fromkeys(queues, needs.slots)
    for room in rooms:
        if room.slots < least:
            continue
        for queue, shares in chosen.items():
            slots = room.slots_for(needs, queue)
            if slots < least:
                continue
            if needs.spreads:
                # One share is left for each node that is still to come, and shares are whole.
                later = max(0, needs.nodes - len(shares) - 1) * least
                slots = max(least, min(slots, missing[queue] - later) // least * least)
            else:
                slots = least
            shares.append((room, slots))
            missing[queue] -= slots
            if missing[queue] <= 0 and len(shares) >= needs.nodes:
                for taken, share in shares:
                    taken.take(needs, queue, share)
                return [taken for taken, _ in shares]
    return ()


class Action(str, Enum):
    SLEEP = "sleep"
    WAKE = "wake"
    # Enable the queues that were disabled for its sleep.
    REOPEN = "reopen"


class Step(NamedTuple):
    node: str
    action: Action
    reason: str


class PowerPlan(NamedTuple):
    steps: tuple[Step, ...]
    # As it is before the steps; `record_after` adds each.
    memory: PowerMemory
    failures: tuple[str, ...]
    # Why spare nodes are awake, by name.
    kept: Mapping[str, str]


def plan_power(
    snapshot: Snapshot, settings: PowerSettings, memory: PowerMemory, left_alone: Collection[str] = ()
) -> PowerPlan:
    """Nodes that are `left_alone` are never put to sleep."""
    return _Pass(snapshot, settings, memory, left_alone).plan()


def record_after(step: Step, before: NodeRecord | None, now: float) -> NodeRecord:
    if step.action is Action.REOPEN:
        assert before
        return NodeRecord(before.phase, before.since)
    phase = Phase.FALLING_ASLEEP if step.action is Action.SLEEP else Phase.WAKING
    return NodeRecord(phase, now, before.queues if before else ())


class _Pass:
    """The working state of one plan."""

    def __init__(
        self, snapshot: Snapshot, settings: PowerSettings, memory: PowerMemory, left_alone: Collection[str]
    ) -> None:
        self._settings, self._memory, self._left_alone = settings, memory, left_alone
        self._now = now = snapshot.taken_at
        self._progress = track_nodes(snapshot, settings, memory)
        self._records = records = self._progress.records
        self._snapshot = snapshot = as_controlled(snapshot, records)
        self._busy: list[Node] = []
        self._awake: list[Node] = []
        self._asleep: list[Node] = []
        self._falling_asleep: list[Node] = []
        self._idle_since: dict[str, float] = {}
        self._wanted: dict[str, str] = {}
        reopened = self._progress.reopened
        for node in snapshot.nodes:
            name = node.name
            if name in reopened and node.state is not NodeState.DOWN:
                self._awake.append(_reopened(node, records[name]))
            elif node.state is not NodeState.UP:
                continue
            elif not node.is_empty or snapshot.jobs_on(name):
                if node.used_slots < node.slots:
                    self._busy.append(node)
            elif node.power is Power.ON:
                if "POWER_DOWN" not in node.flags:
                    self._awake.append(node)
                    self._idle_since[name] = min(now, node.last_busy_at or memory.idle_since.get(name, now))
            elif (record := records.get(name)) is None:
                continue
            elif record.phase is Phase.WAKING:
                self._awake.append(node)
            elif record.phase is Phase.ASLEEP:
                self._asleep.append(node)
            elif record.phase is Phase.FALLING_ASLEEP:
                self._falling_asleep.append(node)
        # The smallest are used first. Among equals the order must not change, or the reserve would wander.
        self._awake.sort(key=lambda node: (node.name in memory.controlled, node.slots))
        self._asleep.sort(key=lambda node: node.slots)

    def plan(self) -> PowerPlan:
        memory = self._memory
        arrivals = with_new_arrivals(memory.arrivals, self._snapshot, memory.seen_at)
        self._memory = memory = PowerMemory(
            memory.controlled, memory.always_on, self._records, self._idle_since, arrivals, self._now
        )
        for node in self._asleep:
            if node.name in memory.always_on:
                self._wanted[node.name] = "it is always on"
            elif node.name not in memory.controlled:
                self._wanted[node.name] = "it was taken out of control"
        if self._wanted:
            self._asleep.sort(key=lambda node: node.name not in self._wanted)
        taken = self._make_room_for_waiting_jobs()
        self._keep_fixed_reserve(taken)
        self._keep_likely_reserve(taken)
        return PowerPlan(tuple(self._steps()), memory, tuple(self._progress.failures), self._wanted)

    def _make_room_for_waiting_jobs(self) -> dict[str, int]:
        """Returns the slots that they leave on the nodes that they take."""
        # A node that is falling asleep is the last resort, but without it a wide job would keep no other.
        spare = self._awake + self._asleep + self._falling_asleep
        largest = max([node.slots for node in spare], default=0)
        jobs = [
            job
            for job in self._snapshot.waiting_jobs
            if job.needs.min_slots_per_node <= largest and not job.is_blocked
        ]
        if not jobs:
            return {}
        jobs.sort(key=lambda job: (-job.priority, job.submitted_at or 0))
        rooms = [Room.of(node, self._is_on(node)) for node in self._busy + spare]
        queues = self._snapshot.queues_by_name
        finished = set()
        left: dict[str, int] = {}
        for job in jobs:
            kind = job.needs, job.queues, job.owner
            if kind in finished:
                continue
            usable = [
                name
                for name in job.queues or queues
                if name in queues and queues[name].starts_jobs and not queues[name].broken_limit(job.needs)
            ]
            is_whole = bool(usable) and all(queues[name].whole_nodes for name in usable)
            needs = job.needs._replace(whole_nodes=True) if is_whole else job.needs
            for _ in range(job.copies):
                taken = lay_out(needs, usable, rooms)
                for room in taken:
                    left[room.node.name] = room.slots
                    if room.node.power is not Power.FALLING_ASLEEP:
                        self._wanted.setdefault(room.node.name, f"job {job.id} waits for it")
                if not taken or self._ignores_room(job, taken):
                    finished.add(kind)
                    break
                if not all(room.slots for room in taken):
                    rooms = [room for room in rooms if room.slots]
        return left

    def _is_on(self, node: Node) -> bool:
        return node.power is Power.ON and node.name not in self._progress.reopened

    def _ignores_room(self, job: Job, rooms: Collection[Room]) -> bool:
        """As under a quota that the snapshot does not show. Room for one such job is then enough."""
        since = [self._idle_since.get(room.node.name, self._now) for room in rooms]
        return self._now - max(job.submitted_at or 0, *since) > _UNUSED_ROOM_SECONDS

    def _keep_fixed_reserve(self, left: dict[str, int]) -> None:
        wanted = self._settings.reserve_slots
        if not wanted:
            return
        missing = wanted - sum(left.get(node.name, node.free_slots) for node in self._busy)
        for node in self._awake + self._asleep:
            if missing > 0 and (slots := left.get(node.name, node.slots)):
                self._wanted.setdefault(node.name, f"{wanted} slots are kept in reserve")
                missing -= slots

    def _keep_likely_reserve(self, left: dict[str, int]) -> None:
        """A spare node is worth its idle draw if enough jobs would otherwise wait for it to boot."""
        settings, now = self._settings, self._now
        spare = self._awake + self._asleep
        if not spare or not settings.reserve_watt_hours_per_job:
            return
        busy = [(left.get(node.name, node.slots - node.used_slots), node) for node in self._busy]
        sizes = sorted({node.slots for node in self._snapshot.nodes})
        spare.sort(key=lambda node: node.slots)
        saved: dict[str, float] = {}
        for arrivals in self._memory.arrivals:
            width, queues = arrivals.width, arrivals.queues
            if width > spare[-1].slots:
                continue
            # Room on a larger node does not count: a small job there keeps a wide one out for long.
            own = next(size for size in sizes if size >= width)

            def offers(node: Node, queues: tuple[str, ...] = queues) -> bool:
                return not queues or node.queues == queues or any(name in queues for name in node.queues)

            missing = arrivals.nodes - sum(
                [free >= width and node.slots <= own and offers(node) for free, node in busy]
            )
            if missing <= 0:
                continue
            fitting = (node for node in spare if left.get(node.name, node.slots) >= width and offers(node))
            chosen = list(islice(fitting, missing))
            if len(chosen) == missing:
                share = jobs_per_hour(arrivals, now) / missing
                for node in chosen:
                    saved[node.name] = saved.get(node.name, 0) + share
        for node in spare:
            if rate := saved.get(node.name):
                draw = settings.draw_of(node.name, node.slots)
                watts = (draw.idle - draw.asleep) * (_WAKING_MARGIN if node.power is Power.ASLEEP else 1)
                if rate * settings.reserve_watt_hours_per_job >= watts:
                    self._wanted.setdefault(node.name, f"about {rate:.1f} jobs an hour would need it")

    def _steps(self) -> Iterator[Step]:
        memory, settings = self._memory, self._settings
        for name, reason in self._progress.reopened.items():
            yield Step(name, Action.REOPEN, reason)
        for node in self._asleep:
            if node.name in self._wanted:
                yield Step(node.name, Action.WAKE, self._wanted[node.name])
        for node in self._awake:
            name = node.name
            is_ours = name in memory.controlled and name not in memory.always_on
            # A record is of a node that has just woken, or has lately failed to fall asleep.
            if not is_ours or name in self._wanted or name in self._left_alone or name in self._records:
                continue
            if name not in self._idle_since or node.blocked_slots or not node.flags.isdisjoint(_SPOKEN_FOR):
                continue
            idle_seconds = self._now - self._idle_since[name]
            if idle_seconds >= settings.min_idle_seconds:
                yield Step(
                    name, Action.SLEEP, f"it has been idle for {idle_seconds:,.0f} s, and no job needs it"
                )


def _reopened(node: Node, record: NodeRecord) -> Node:
    caps = tuple(cap._replace(is_open=cap.is_open or cap.queue in record.queues) for cap in node.queue_slots)
    return node._replace(queue_slots=caps)
