"""One picture of the cluster, with its totals. It never changes, so any number of threads can share it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from cluster_state.capacity import Capacity, ShapeCount
from cluster_state.model import (
    BatchSystem,
    Job,
    JobState,
    Needs,
    Node,
    NodeState,
    Power,
    Queue,
    SlotCounts,
    SlurmRules,
)
from cluster_state.times import timestamp

_NO_NODES = Capacity(())


class JobCounts(NamedTuple):
    """Jobs and their slots, by state. Each task of an array counts as a job."""

    running: int = 0
    waiting: int = 0
    held: int = 0
    suspended: int = 0
    running_slots: int = 0
    waiting_slots: int = 0


class Demand(NamedTuple):
    """Work in a queue. `slot_seconds` goes by time limits, so it leaves out the `unlimited_slots`."""

    jobs: int = 0
    slots: int = 0
    slot_seconds: int = 0
    unlimited_slots: int = 0


@dataclass(frozen=True)
class QueueSummary:
    """The totals of one queue."""

    queue: Queue
    nodes: int
    # A node that is in several queues counts in each, with the slots that any of them uses.
    slots: SlotCounts
    capacity: Capacity
    jobs: JobCounts
    # The waiting jobs that could start here. One that names several queues counts in each.
    waiting: Demand
    # What is left of the running jobs.
    running: Demand
    # Whether a job sent here now would be taken and, given room, started.
    is_up: bool

    @property
    def shapes(self) -> tuple[ShapeCount, ...]:
        """The distinct node sizes, most memory first."""
        return self.capacity.shapes


def count_slots(nodes: Iterable[Node], queue: Queue | None = None) -> SlotCounts:
    name = queue.name if queue else None
    counts = SlotCounts(*map(sum, zip(*(node.slot_counts(name) for node in nodes), strict=True)))
    if queue and not queue.starts_jobs:
        return counts._replace(free=0, sleeping=0, unavailable=counts.total - counts.used)
    return counts


def count_jobs(jobs: Iterable[Job]) -> JobCounts:
    running = waiting = running_slots = waiting_slots = 0
    others: Counter[JobState] = Counter()
    for job in jobs:
        if job.state is JobState.RUNNING:
            running += job.copies
            running_slots += job.copies * job.needs.slots
        elif job.state is JobState.WAITING:
            waiting += job.copies
            waiting_slots += job.copies * job.needs.slots
        else:
            others[job.state] += job.copies
    held, suspended = others[JobState.HELD], others[JobState.SUSPENDED]
    return JobCounts(running, waiting, held, suspended, running_slots, waiting_slots)


def measure_demand(jobs: Iterable[Job], queue: Queue, now: float) -> Demand:
    count = slots = unlimited_slots = 0
    slot_seconds = 0.0
    for job in jobs:
        width = job.copies * job.needs.slots
        count += job.copies
        slots += width
        seconds = job.needs.seconds or queue.default_seconds or queue.max_seconds
        if seconds is None:
            unlimited_slots += width
        else:
            elapsed = 0 if job.started_at is None else max(0, now - job.started_at)
            slot_seconds += width * max(0, seconds - elapsed)
    return Demand(count, slots, round(slot_seconds), unlimited_slots)


@dataclass(frozen=True)
class Snapshot:
    """The nodes, queues and jobs at one moment. Totals and indexes are worked out when first asked for."""

    batch_system: BatchSystem
    # When the first query was sent, in epoch seconds.
    taken_at: float
    nodes: tuple[Node, ...] = field(repr=False)
    queues: tuple[Queue, ...] = field(repr=False)
    # Jobs that have ended are left out.
    jobs: tuple[Job, ...] = field(repr=False)
    version: str = ""
    # False if some jobs may be hidden or were not asked for. The nodes' used slots are right all the same.
    lists_all_jobs: bool = True
    # Slurm's EnforcePartLimits=ALL: a job is rejected unless each queue that it names could hold it.
    needs_every_queue: bool = False
    rules: SlurmRules = field(default_factory=SlurmRules, repr=False)

    def age_seconds(self, now: float) -> float:
        return now - self.taken_at

    def is_fresh(self, now: float, max_age_seconds: float) -> bool:
        """One from the future, after the clock was set back, is of unknown age."""
        return abs(self.age_seconds(now)) <= max_age_seconds

    def with_nodes(self, nodes: Iterable[Node]) -> "Snapshot":
        return replace(self, nodes=tuple(nodes))

    def with_nodes_shared(self, one: str, other: str) -> "Snapshot":
        """With the nodes of either queue in both: for queues that lend each other nodes."""
        shared = self._shared.get((one, other))
        if shared is None:
            nodes = tuple(
                node._replace(queues=tuple({*node.queues, one, other}))
                if one in node.queues or other in node.queues
                else node
                for node in self.nodes
            )
            shared = self._shared[one, other] = self.with_nodes(nodes)
        return shared

    @cached_property
    def nodes_by_name(self) -> Mapping[str, Node]:
        return MappingProxyType({node.name: node for node in self.nodes})

    @cached_property
    def queues_by_name(self) -> Mapping[str, Queue]:
        return MappingProxyType({queue.name: queue for queue in self.queues})

    @cached_property
    def features(self) -> frozenset[str]:
        return frozenset().union(*{node.features for node in self.nodes})

    @cached_property
    def gres_names(self) -> frozenset[str]:
        return frozenset(name for gres in {node.gres for node in self.nodes} for name, _ in gres)

    def nodes_in(self, queue: str) -> tuple[Node, ...]:
        return self._nodes_by_queue.get(queue, ())

    def jobs_on(self, node: str) -> tuple[Job, ...]:
        return self._jobs_by_node.get(node, ())

    def jobs_in(self, queue: str) -> tuple[Job, ...]:
        """With the waiting jobs that name no queue."""
        return self._jobs_by_queue.get(queue, ())

    @cached_property
    def slots(self) -> SlotCounts:
        return count_slots(self.nodes)

    @cached_property
    def idle_nodes(self) -> tuple[Node, ...]:
        """Switched on, in service and without a job."""
        return tuple(
            node
            for node in self.nodes
            if node.state is NodeState.UP
            and node.power is Power.ON
            and node.is_empty
            and not self.jobs_on(node.name)
        )

    @cached_property
    def job_counts(self) -> JobCounts:
        return count_jobs(self.jobs)

    @cached_property
    def counts_by_vo_or_account(self) -> Mapping[str, JobCounts]:
        """Jobs with neither are under the empty name."""
        groups = defaultdict(list)
        for job in self.jobs:
            groups[job.vo_or_account].append(job)
        return MappingProxyType({name: count_jobs(groups[name]) for name in sorted(groups)})

    def submitted_after(self, moment: float) -> list[Job]:
        """Grid Engine tells only when a running job started, which then stands in."""
        now = self.taken_at
        return [job for job in self.jobs if moment < (job.submitted_at or job.started_at or 0) <= now]

    @cached_property
    def waiting_jobs(self) -> tuple[Job, ...]:
        return tuple(job for job in self.jobs if job.state is JobState.WAITING)

    @cached_property
    def startable_jobs(self) -> tuple[Job, ...]:
        """The waiting jobs that lack only room: nodes in service, awake or not, could hold them."""
        return tuple(
            job
            for job in self.jobs
            if _wants_room(job) and any(self.can_run(job.needs, name) for name in self._queue_names(job))
        )

    def could_ever_run(self, needs: Needs, queue: str) -> bool:
        """Whether the queue's limits and nodes allow the job, whatever state they are in today."""
        found = self.queues_by_name.get(queue)
        if found is None or found.broken_limit(needs):
            return False
        return bool(found.unlisted_nodes) or self.capacity(queue, needs).could_ever_hold(needs)

    def can_run(self, needs: Needs, queue: str) -> bool:
        """Whether the job would start there in the end, without an administrator's help."""
        key = needs, queue
        answer = self._answers.get(key)
        if answer is None:
            found = self._starting_queue(needs, queue)
            answer = self._answers[key] = found is not None and (
                bool(found.unlisted_nodes) or self.capacity(queue, needs).can_hold(needs)
            )
        return answer

    def room_for(self, needs: Needs, queue: str, at_most: int | None = None) -> int:
        """How many such jobs fit on the queue's nodes now, were no other job waiting."""
        found = self._starting_queue(needs, queue)
        if found is None:
            return 0
        if found.whole_nodes:
            needs = needs._replace(whole_nodes=True)
        return self.capacity(queue, needs).room_for(needs, at_most)

    def capacity(self, queue: str, needs: Needs) -> Capacity:
        """Of the queue's nodes that have the features and names asked for; indexed once for each choice."""
        if queue not in self.queues_by_name:
            return _NO_NODES
        key = queue, needs.features, needs.hosts, needs.excluded_hosts, needs.gres
        capacity = self._capacities.get(key)
        if capacity is None:
            nodes = self.nodes_in(queue)
            if needs.hosts:
                named = (self.nodes_by_name.get(name) for name in needs.hosts)
                nodes = tuple(node for node in named if node and queue in node.queues)
            if needs.features or needs.excluded_hosts or needs.gres:
                nodes = tuple(node for node in nodes if node.is_wanted_by(needs))
            capacity = self._capacities[key] = Capacity(nodes, queue)
        return capacity

    @cached_property
    def summaries(self) -> Mapping[str, QueueSummary]:
        return MappingProxyType({queue.name: self._summarise(queue) for queue in self.queues})

    def _summarise(self, queue: Queue) -> QueueSummary:
        nodes, jobs = self.nodes_in(queue.name), self.jobs_in(queue.name)
        capacity = self.capacity(queue.name, Needs())
        capacity.room_for(Needs())  # builds the index now, so that no decision has to
        has_nodes = bool(queue.unlisted_nodes) or any(count.in_service for count in capacity.shapes)
        waiting = (job for job in jobs if _wants_room(job) and self.can_run(job.needs, queue.name))
        running = (job for job in jobs if job.state is JobState.RUNNING)
        return QueueSummary(
            queue=queue,
            nodes=len(nodes),
            slots=count_slots(nodes, queue),
            capacity=capacity,
            jobs=count_jobs(jobs),
            waiting=measure_demand(waiting, queue, self.taken_at),
            running=measure_demand(running, queue, self.taken_at),
            is_up=queue.accepts_jobs and queue.starts_jobs and has_nodes,
        )

    def _starting_queue(self, needs: Needs, name: str) -> Queue | None:
        queue = self.queues_by_name.get(name)
        return queue if queue and queue.starts_jobs and not queue.broken_limit(needs) else None

    def _queue_names(self, job: Job) -> Collection[str]:
        return job.queues or (() if job.placement else self.queues_by_name.keys())

    @cached_property
    def _capacities(self) -> dict[tuple[object, ...], Capacity]:
        return {}

    @cached_property
    def _shared(self) -> dict[tuple[str, str], "Snapshot"]:
        return {}

    @cached_property
    def _answers(self) -> dict[tuple[Needs, str], bool]:
        return {}

    @cached_property
    def _nodes_by_queue(self) -> dict[str, tuple[Node, ...]]:
        index = defaultdict(list)
        for node in self.nodes:
            for queue in node.queues:
                index[queue].append(node)
        return {queue: tuple(nodes) for queue, nodes in index.items()}

    @cached_property
    def _jobs_by_node(self) -> dict[str, tuple[Job, ...]]:
        index = defaultdict(list)
        for job in self.jobs:
            for node, _ in job.placement:
                index[node].append(job)
        return {node: tuple(jobs) for node, jobs in index.items()}

    @cached_property
    def _jobs_by_queue(self) -> dict[str, tuple[Job, ...]]:
        index = defaultdict(list)
        for job in self.jobs:
            for queue in self._queue_names(job):
                index[queue].append(job)
        return {queue: tuple(jobs) for queue, jobs in index.items()}


def _wants_room(job: Job) -> bool:
    return job.state is JobState.WAITING and not job.is_blocked


def describe(snapshot: Snapshot) -> dict[str, Any]:
    """As plain values, for JSON."""
    return {
        "batch_system": snapshot.batch_system.value,
        "version": snapshot.version,
        "taken_at": timestamp(snapshot.taken_at),
        "lists_all_jobs": snapshot.lists_all_jobs,
        "slots": snapshot.slots._asdict(),
        "jobs": snapshot.job_counts._asdict()
        | {"startable": sum(job.copies for job in snapshot.startable_jobs)},
        "queues": [_describe_queue(summary) for summary in snapshot.summaries.values()],
        "groups": [
            {"name": name, **counts._asdict()} for name, counts in snapshot.counts_by_vo_or_account.items()
        ],
        "idle_nodes": [node.name for node in snapshot.idle_nodes],
        "nodes": [_describe_node(snapshot, node) for node in snapshot.nodes],
    }


def _describe_queue(summary: QueueSummary) -> dict[str, Any]:
    return {
        **summary.queue._asdict(),
        "is_up": summary.is_up,
        "nodes": summary.nodes,
        "slots": summary.slots._asdict(),
        "jobs": summary.jobs._asdict() | {"startable": summary.waiting.jobs},
        "shapes": [count.shape._asdict() | {"nodes": count.nodes} for count in summary.shapes],
    }


def _describe_node(snapshot: Snapshot, node: Node) -> dict[str, Any]:
    return {
        "name": node.name,
        "state": node.state.value,
        "power": node.power.value,
        "reason": node.reason,
        "slots": node.slots,
        "used_slots": node.used_slots,
        "free_slots": node.free_slots,
        "memory_mb": node.memory_mb,
        "free_memory_mb": node.free_memory_mb,
        "gpus": node.gpus,
        "used_gpus": node.used_gpus,
        "features": sorted(node.features),
        "queues": list(node.queues),
        "jobs": [job.id for job in snapshot.jobs_on(node.name)],
    }
