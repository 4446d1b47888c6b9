"""One picture of the cluster. It never changes, so any number of threads can share it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType

from cluster_state.capacity import Capacity
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Power, Queue, SlotCounts
from cluster_state.summaries import JobCounts, QueueSummary, count_jobs, count_slots, measure_demand

_NO_NODES = Capacity(())


@dataclass(frozen=True)
class Snapshot:
    """Totals and indexes are worked out when first asked for; the readers ask for `summaries` at once."""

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
        key = queue, needs.features, needs.hosts, needs.excluded_hosts
        capacity = self._capacities.get(key)
        if capacity is None:
            nodes = self.nodes_in(queue)
            if needs.hosts:
                named = (self.nodes_by_name.get(name) for name in needs.hosts)
                nodes = tuple(node for node in named if node and queue in node.queues)
            if needs.features or needs.excluded_hosts:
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
