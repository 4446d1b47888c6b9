"""One pass of the pool: from a snapshot, settings and memory to moves with reasons. It does nothing itself.

Each waiting job claims the nodes that would have room for it soonest, as far as the limits allow. Claimed
nodes join or stay. Any other member stays only while multicore jobs keep it busy.
"""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Power, Queue, Shape
from cluster_state.settings import USUAL_MAX_IDLE_SLOTS, PoolSettings
from cluster_state.snapshot import Snapshot

# A node is about to fit a job if time limits promise it within this time, or if one slot is missing.
SOON_SECONDS = 900
_UNLIMITED_SECONDS = 86_400
_SHORTEST_SECONDS = 60
_WAKING_SECONDS = 300

# Slurm's reasons for a job whose partition is too small for it, as an empty pool is.
_SMALL_PARTITION = re.compile("PartitionConfig|PartitionNodeLimit")

# A job that leaves its room unused for so long waits for something else, and is passed over for a while.
_UNUSED_ROOM_SECONDS = 900
_PASSED_OVER_SECONDS = 4 * 3600
# Nodes of one model differ by a few megabytes.
_LIKE_MEMORY = 0.98


class Move(NamedTuple):
    node: str
    joins: bool
    reason: str


class PoolMembership:
    """The nodes in the pool and those outside it.

    One that is on both sides is half moved: ordinary jobs still reach it, so it is no member.
    """

    def __init__(self, snapshot: Snapshot, settings: PoolSettings) -> None:
        by_property = snapshot.batch_system is BatchSystem.TORQUE
        self.members: dict[str, Node] = {}
        self.ordinary: dict[str, Node] = {}
        self.half_moved: set[str] = set()
        pool, ordinary = settings.name, settings.ordinary
        for node in snapshot.nodes:
            labels = node.features if by_property else node.queues
            if ordinary in labels:
                self.ordinary[node.name] = node
                if pool in labels:
                    self.half_moved.add(node.name)
            elif pool in labels:
                self.members[node.name] = node


def is_multicore(job: Job, settings: PoolSettings) -> bool:
    return job.needs.slots >= settings.min_job_slots or settings.job_queue in job.queues


def idle_slots(node: Node) -> int:
    """Those that ordinary jobs could have had."""
    return max(0, node.slots - node.used_slots) if node.state is NodeState.UP else 0


def is_draining(node: Node, snapshot: Snapshot, settings: PoolSettings) -> bool:
    """A full node drains too, while it still runs ordinary jobs."""
    return node.state is NodeState.UP and (
        node.used_slots < node.slots
        or not all(is_multicore(job, settings) for job in snapshot.jobs_on(node.name))
    )


class JobShares(NamedTuple):
    """A job as equal shares on separate nodes. One that may spread is given as few as will do."""

    needs: Needs
    width: int
    nodes: int
    asks_only_slots: bool

    @classmethod
    def of(cls, needs: Needs, snapshot: Snapshot) -> "JobShares":
        nodes = needs.nodes
        if needs.spreads:
            largest = max(needs.slots_within(node.sizes()[0]) for node in snapshot.nodes)
            nodes = max(nodes, -(-needs.slots // max(largest, 1)))
        memory_mb = needs.memory_mb_per_node or needs.memory_mb_per_slot
        asks_more = memory_mb or needs.gpus_per_node or needs.whole_nodes or needs.is_choosy
        return cls(needs, max(needs.min_slots_per_node, -(-needs.slots // nodes)), nodes, not asks_more)

    def fit(self, node: Node) -> bool:
        """Whether the node, once empty, could hold one share."""
        if self.asks_only_slots:
            return node.slots >= self.width
        size = Shape(node.slots, node.memory_mb, node.gpus)
        return self.needs.slots_within(size) >= self.width and node.is_wanted_by(self.needs)

    def missing_slots(self, node: Node, copies: int = 1) -> int:
        """How many must still come free there. Memory and GPUs are taken to come free in step with them."""
        missing = self.width * copies - node.slots + node.used_slots
        if self.asks_only_slots:
            return missing if missing > 0 else 0
        needs = self.needs
        if needs.whole_nodes:
            return node.used_slots + node.slots * (copies - 1)
        memory_mb = max(needs.memory_mb_per_node, needs.memory_mb_per_slot * self.width) * copies
        for wanted, total, used in (
            (memory_mb, node.memory_mb, node.used_memory_mb),
            (needs.gpus_per_node * copies, node.gpus, node.used_gpus),
        ):
            if wanted and total is not None and wanted > total - used:
                missing = max(missing, 1, math.ceil(node.used_slots * (wanted - total + used) / max(used, 1)))
        return max(0, missing)


class DrainEstimate:
    """How soon a node would have room for a job, if it took no other.

    Most jobs end well before their limits, so each is taken to end at any moment up to its own.
    """

    def __init__(self, node: Node, snapshot: Snapshot) -> None:
        self._is_on = node.power is Power.ON
        name, now = node.name, snapshot.taken_at
        endings: list[tuple[float, int]] = []
        unseen, rate = node.used_slots, 0.0
        for job in snapshot.jobs_on(name):
            limit, started_at, placement = job.needs.seconds, job.started_at, job.placement
            slots = placement[0][1] if len(placement) == 1 else dict(placement)[name]
            left = _UNLIMITED_SECONDS if limit is None or started_at is None else started_at + limit - now
            if left < _SHORTEST_SECONDS:
                # One that has long overrun its limit is evidently not held to it.
                left = max(_SHORTEST_SECONDS, -left)
            endings.append((left, slots))
            unseen -= slots
            rate += slots / left
        if unseen > 0:
            endings.append((_UNLIMITED_SECONDS, unseen))
            rate += unseen / _UNLIMITED_SECONDS
        endings.sort()
        self._endings, self._slots_per_second = endings, rate

    def expected_seconds(self, missing_slots: int) -> float:
        if not missing_slots:
            return 0 if self._is_on else _WAKING_SECONDS
        rate, seconds = self._slots_per_second, 0.0
        for seconds, slots in self._endings:
            if rate * seconds >= missing_slots:
                return missing_slots / rate
            missing_slots -= slots
            rate -= slots / seconds
        return seconds

    def slots_free_soon(self) -> int:
        """Those that come free even if every job runs to its limit."""
        return sum([slots for seconds, slots in self._endings if seconds <= SOON_SECONDS])


class WaitingJobs(NamedTuple):
    """Waiting jobs of one size, named by the oldest."""

    job_id: str
    shares: JobShares
    copies: int
    waited_seconds: float
    has_only_the_pool: bool


def multicore_demand(
    snapshot: Snapshot, settings: PoolSettings, passed_over: Mapping[str, float]
) -> list[WaitingJobs]:
    """The narrowest first, since they would take the room that is made for wider ones."""
    name = settings.job_queue
    queue = snapshot.queues_by_name.get(name)
    if queue is None or not queue.starts_jobs:
        return []
    has_limits = queue != Queue(name)
    alike: dict[tuple[object, ...], list[Job]] = {}
    for job in snapshot.waiting_jobs:
        is_wanted = name in job.queues and _lacks_room(job) and job.id not in passed_over
        if is_wanted and not (has_limits and queue.broken_limit(job.needs)):
            alike.setdefault(job.needs.size, []).append(job)
    demand = []
    now = snapshot.taken_at
    for jobs in alike.values():
        oldest = min(jobs, key=lambda job: job.submitted_at or 0)
        needs = oldest.needs._replace(whole_nodes=True) if queue.whole_nodes else oldest.needs
        shares = JobShares.of(_on_either_side(needs, settings), snapshot)
        waited_seconds = now - (oldest.submitted_at or 0)
        has_only_the_pool = any(len(job.queues) == 1 for job in jobs)
        copies = sum([job.copies for job in jobs])
        demand.append(WaitingJobs(oldest.id, shares, copies, waited_seconds, has_only_the_pool))
    demand.sort(key=lambda each: (each.shares.needs.slots, -each.waited_seconds))
    return demand


def wide_demand(snapshot: Snapshot, settings: PoolSettings) -> Iterator[tuple[Job, JobShares]]:
    """The jobs that the pool might strand, by leaving too few nodes outside.

    The last node of each kind stays outside, so these need several nodes, or name or exclude some.
    Those that name nodes count even while held, so that they can start when they are released.
    """
    seen = set()
    by_property = snapshot.batch_system is BatchSystem.TORQUE
    held = [job for job in snapshot.jobs if not job.placement and job.state is JobState.HELD]
    for job in (*snapshot.waiting_jobs, *(job for job in held if job.needs.hosts)):
        needs = job.needs
        if not (needs.nodes > 1 or needs.spreads or needs.hosts or needs.excluded_hosts):
            continue
        is_ordinary = settings.job_queue not in job.queues if by_property else settings.ordinary in job.queues
        if is_ordinary and (needs.hosts or _lacks_room(job)) and (needs.size, job.queues) not in seen:
            seen.add((needs.size, job.queues))
            yield job, JobShares.of(_on_either_side(needs, settings), snapshot)


def jobs_to_release(snapshot: Snapshot, settings: PoolSettings) -> list[Job]:
    """Those that Slurm gave up on while the nodes that suit them were on the other side."""
    sides = (settings.name, settings.ordinary)
    return [
        job
        for job in snapshot.waiting_jobs
        if _is_given_up(job)
        and any(snapshot.can_run(job.needs, name) for name in job.queues if name in sides)
    ]


def _is_given_up(job: Job) -> bool:
    """Slurm holds a job that no node of its partition suits, and does not look at it again."""
    return job.reason == "BadConstraints" and not job.priority


def _lacks_room(job: Job) -> bool:
    return not job.is_blocked or _is_given_up(job) or bool(_SMALL_PARTITION.match(job.reason))


def _on_either_side(needs: Needs, settings: PoolSettings) -> Needs:
    """On Torque a job may ask for the very property that a move changes."""
    if not needs.features:
        return needs
    labels = (settings.name, settings.ordinary)
    return needs._replace(features=tuple(choice for choice in needs.features if choice.isdisjoint(labels)))


@dataclass(frozen=True)
class PoolMemory:
    # Those that the controller has put in the pool.
    members: frozenset[str] = frozenset()
    unwanted_since: Mapping[str, float] = field(default_factory=dict)
    # By job id.
    room_since: Mapping[str, float] = field(default_factory=dict)


class PoolPlan(NamedTuple):
    moves: tuple[Move, ...]
    memory: PoolMemory
    # Why each member is one, by name.
    kept: Mapping[str, str] = {}
    # What held the pool back.
    notes: tuple[str, ...] = ()


def plan_pool(snapshot: Snapshot, settings: PoolSettings, memory: PoolMemory) -> PoolPlan:
    return _Pass(snapshot, settings, memory).plan()


class _Pass:
    """The working state of one plan."""

    def __init__(self, snapshot: Snapshot, settings: PoolSettings, memory: PoolMemory) -> None:
        self._snapshot, self._settings, self._memory = snapshot, settings, memory
        self._now = snapshot.taken_at
        self._sides = sides = PoolMembership(snapshot, settings)
        self._candidates = candidates = settings.candidate_names
        # A remembered member among the ordinary nodes was put back by a reconfiguration.
        self._ours = {name: sides.ordinary[name] for name in sorted(memory.members & sides.ordinary.keys())}
        self._ours |= {
            name: node for name, node in sides.members.items() if name in candidates or name in memory.members
        }
        up = NodeState.UP
        self._left_ordinary = {name: node for name, node in sides.ordinary.items() if node.state is up}
        self._unclaimed = {name: node for name, node in self._left_ordinary.items() if name in candidates}
        self._unclaimed |= {name: node for name, node in sides.members.items() if node.state is up}
        self._drains: dict[str, DrainEstimate] = {}
        self._kept: dict[str, str] = {}
        self._evicted: dict[str, str] = {}
        self._room_since = {
            job_id: since
            for job_id, since in memory.room_since.items()
            if _UNUSED_ROOM_SECONDS < self._now - since < _PASSED_OVER_SECONDS
        }
        self._unwanted_since: dict[str, float] = {}
        self._notes = dict.fromkeys(
            f"job {job_id} is passed over: it had room in the pool and did not start"
            for job_id in self._room_since
        )
        self._draining = self._idle = 0
        self._is_contested = any(
            settings.job_queue not in job.queues and not job.is_blocked for job in snapshot.waiting_jobs
        )
        self._max_idle = settings.max_idle_slots or 0

    def plan(self) -> PoolPlan:
        self._evict_for_ordinary_jobs()
        demand = multicore_demand(self._snapshot, self._settings, self._room_since)
        demand = [each for each in demand if self._could_hold(each)]
        if self._settings.max_idle_slots is None:
            self._max_idle = max([USUAL_MAX_IDLE_SLOTS, *(each.shares.needs.slots for each in demand)])
        if demand:
            reach = {name: self._reach(name) for name in self._sides.members if name in self._unclaimed}
            most = max(reach.values(), default=0)
            served = [
                self._claim_nearly_ready(each, reach) if each.shares.width <= most else 0 for each in demand
            ]
            for each, copies in zip(demand, served, strict=True):
                while copies < each.copies and self._claim_drain(each):
                    copies += 1
        moves = tuple(self._moves(bool(demand)))
        leaving = {move.node for move in moves if not move.joins}
        staying = (self._sides.members.keys() | self._kept.keys()) - leaving
        members = frozenset(name for name in staying if name in self._ours or name in self._candidates)
        memory = PoolMemory(members, self._unwanted_since, self._room_since)
        return PoolPlan(moves, memory, self._kept, tuple(self._notes))

    def _drain(self, name: str) -> DrainEstimate:
        drain = self._drains.get(name)
        if drain is None:
            drain = self._drains[name] = DrainEstimate(self._unclaimed[name], self._snapshot)
        return drain

    def _reach(self, name: str) -> int:
        """The most slots that the member is about to have free."""
        idle = idle_slots(self._unclaimed[name])
        return idle + max(self._drain(name).slots_free_soon(), bool(idle))

    def _evict_for_ordinary_jobs(self) -> None:
        for job, shares in wide_demand(self._snapshot, self._settings):
            nodes = (self._left_ordinary | self._ours).values()
            fitting = [node.name for node in nodes if node.state is NodeState.UP and shares.fit(node)]
            # One that names both sides needs nothing back if the pool itself could hold it.
            lendable = min(len(fitting) - 1, sum(name in self._candidates for name in fitting))
            if self._settings.job_queue in job.queues and lendable >= shares.nodes:
                continue
            if len(fitting) >= shares.nodes:
                fitting.sort(key=lambda name: (name in self._ours, name in self._candidates))
                for name in fitting[: shares.nodes]:
                    self._evicted[name] = f"job {job.id} needs it outside the pool"
                    if self._unclaimed.pop(name, None):
                        self._notes[f"job {job.id} needs candidates to stay outside the pool"] = None

    def _could_hold(self, demand: WaitingJobs) -> bool:
        shares, found = demand.shares, 0
        for node in self._unclaimed.values():
            found += shares.fit(node)
            if found == shares.nodes:
                return True
        return False

    def _claim_nearly_ready(self, demand: WaitingJobs, reach: Mapping[str, int]) -> int:
        """Members that are about to fit a job stay, whatever the limits. Returns for how many jobs."""
        shares, job_id = demand.shares, demand.job_id
        near = sorted(
            (missing, name)
            for name, slots in reach.items()
            if slots >= shares.width and name in self._unclaimed and shares.fit(node := self._unclaimed[name])
            if (missing := shares.missing_slots(node)) <= slots - idle_slots(node)
        )
        served = 0
        while served < demand.copies and len(near) >= shares.nodes:
            chosen, near = near[: shares.nodes], near[shares.nodes :]
            is_ready = not chosen[-1][0]
            if is_ready:
                since = self._memory.room_since.get(job_id, self._now)
                self._room_since[job_id] = since if self._now - since <= _UNUSED_ROOM_SECONDS else self._now
            for _, name in chosen:
                node = self._unclaimed[name]
                self._draining += 1
                self._idle += idle_slots(node)
                self._keep(name, f"it {'has room for' if is_ready else 'is about to fit'} job {job_id}")
            served += 1
            copies = 2
            while shares.nodes == 1 and not shares.missing_slots(node, copies):
                served, copies = served + 1, copies + 1
        return served

    def _claim_drain(self, demand: WaitingJobs) -> bool:
        shares, settings = demand.shares, self._settings
        if self._draining + shares.nodes > settings.max_draining_nodes:
            self._notes[self._too_many_draining] = None
            return False
        # On average, half of a job's slots are idle while its node drains.
        expected_idle = shares.width // 2
        spare = self._max_idle - self._idle
        # The default limit is stretched for a wide job, but only while no other drains.
        limit = USUAL_MAX_IDLE_SLOTS if settings.max_idle_slots is None and self._idle else self._max_idle
        if self._idle + expected_idle * shares.nodes > limit or shares.needs.slots - 1 > self._max_idle:
            self._notes[_too_many_idle(limit)] = None
            return False
        chosen: dict[str, float] = {}
        for name, seconds in self._soonest(demand):
            node = self._unclaimed[name]
            idle = max(expected_idle, idle_slots(node))
            if idle > spare:
                self._notes[_too_many_idle(self._max_idle)] = None
            elif self._is_last_of_its_kind(node, chosen):
                self._notes[f"{name} stays outside, as the last ordinary node of its kind"] = None
            else:
                chosen[name] = seconds
                spare -= idle
                if len(chosen) == shares.nodes:
                    break
        else:
            return False
        self._draining += shares.nodes
        self._idle = self._max_idle - spare
        for name, seconds in chosen.items():
            when = f"in about {max(1, round(seconds / 60)):,} min" if seconds else "at once"
            self._keep(name, f"it should have {shares.width} slots for job {demand.job_id} {when}")
        return True

    def _soonest(self, demand: WaitingJobs) -> Iterator[tuple[str, float]]:
        """Members first: giving up a node in mid-drain throws away what it has wasted."""
        shares = demand.shares
        for is_ours in (True, False):
            ranked = sorted(
                (self._drain(name).expected_seconds(shares.missing_slots(node)), name)
                for name, node in self._unclaimed.items()
                if (name in self._ours) == is_ours and shares.fit(node) and self._helps(node, demand)
            )
            yield from ((name, seconds) for seconds, name in ranked)

    def _helps(self, node: Node, demand: WaitingJobs) -> bool:
        """With no ordinary job waiting, it is futile to hold a node where multicore jobs are in the way."""
        if self._is_contested or demand.has_only_the_pool:
            return True
        jobs = [job for job in self._snapshot.jobs_on(node.name) if is_multicore(job, self._settings)]
        return node.slots - sum([dict(job.placement)[node.name] for job in jobs]) >= demand.shares.width

    def _keep(self, name: str, reason: str) -> None:
        self._kept[name] = reason
        self._unclaimed.pop(name, None)
        self._left_ordinary.pop(name, None)

    def _is_last_of_its_kind(self, node: Node, leaving: Collection[str] = ()) -> bool:
        """Schedulers reject a job that no node of its queue could hold."""
        if node.name not in self._left_ordinary:
            return False
        features = node.features - {self._settings.name, self._settings.ordinary}
        return not any(
            other.slots >= node.slots
            and other.gpus >= node.gpus
            and (other.memory_mb or 0) >= (node.memory_mb or 0) * _LIKE_MEMORY
            and other.features >= features
            for name, other in self._left_ordinary.items()
            if name != node.name and name not in leaving
        )

    def _moves(self, has_demand: bool) -> Iterator[Move]:
        sides = self._sides
        unclaimed = [node for name, node in self._ours.items() if name not in self._kept]
        for node in sorted(unclaimed, key=lambda node: (idle_slots(node), node.name)):
            if node.state is NodeState.UP:
                stays, reason = self._fate(node, has_demand)
                if stays:
                    self._keep(node.name, reason)
                elif node.name in sides.members:
                    yield Move(node.name, False, reason)
        for name, reason in self._kept.items():
            if name not in sides.members:
                yield Move(name, True, f"it had dropped out, and {reason}" if name in self._ours else reason)
        for name in sorted(sides.half_moved - self._kept.keys()):
            if name in self._left_ordinary and (name in self._candidates or name in self._ours):
                yield Move(name, False, "it was left half moved")

    def _fate(self, node: Node, has_demand: bool) -> tuple[bool, str]:
        """Whether a member that no job has claimed stays, and why."""
        settings, idle = self._settings, idle_slots(node)
        if node.name in self._evicted:
            return False, self._evicted[node.name]
        if self._is_last_of_its_kind(node):
            return False, "it is the last ordinary node of its kind"
        jobs = self._snapshot.jobs_on(node.name)
        is_drained = all(is_multicore(job, settings) for job in jobs)
        if is_drained and not idle:
            return True, "multicore jobs fill it"
        reason = "it runs multicore jobs"
        if not (is_drained and jobs) or idle > settings.max_idle_slots_per_node:
            since = self._memory.unwanted_since.get(node.name, self._now)
            if not 0 <= self._now - since < settings.linger_seconds:
                why = (
                    "it is not among the best for the waiting jobs"
                    if has_demand
                    else "no multicore job waits"
                )
                return False, f"{idle} of its {node.slots} slots idle, and {why}"
            self._unwanted_since[node.name] = since
            reason = "it waits for the next multicore job"
        if self._draining >= settings.max_draining_nodes:
            return False, self._too_many_draining
        if self._idle + idle > self._max_idle:
            return False, _too_many_idle(self._max_idle)
        self._draining += 1
        self._idle += idle
        return True, reason

    @property
    def _too_many_draining(self) -> str:
        return f"the limit on draining nodes is {self._settings.max_draining_nodes}"


def _too_many_idle(limit: int) -> str:
    return f"the limit on idle slots is {limit}"


class ManualMove(Enum):
    """What an operator can order outright. The limits do not apply, but the next pass applies them."""

    ADD_CANDIDATES = "add every candidate"
    ADD_EVERYTHING = "add every node in service"
    EMPTY = "empty the pool"
    REMOVE_STRANGERS = "remove the nodes that are no candidates"


def plan_order(order: ManualMove, snapshot: Snapshot, settings: PoolSettings, memory: PoolMemory) -> PoolPlan:
    sides, candidates = PoolMembership(snapshot, settings), settings.candidate_names
    joins = order in (ManualMove.ADD_CANDIDATES, ManualMove.ADD_EVERYTHING)
    if joins:
        names = {name for name, node in sides.ordinary.items() if node.state is NodeState.UP}
        names = names & candidates if order is ManualMove.ADD_CANDIDATES else names
        members = memory.members | names
    else:
        staying = candidates if order is ManualMove.REMOVE_STRANGERS else frozenset()
        names = (sides.members.keys() | sides.half_moved) - staying
        members = memory.members & staying
    moves = tuple(Move(name, joins, f"the order was to {order.value}") for name in sorted(names))
    return PoolPlan(moves, replace(memory, members=members))
