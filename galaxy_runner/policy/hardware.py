"""One job against the cluster's real nodes: whether they could ever run it, and how large they are."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cluster_state.capacity import Capacity
from cluster_state.hostlists import expand_hosts
from cluster_state.model import Needs, Queue, Shape
from cluster_state.slurm.queued import parse_constraint
from cluster_state.snapshot import Snapshot
from galaxy_runner.policy.limits import Excess, excesses
from galaxy_runner.policy.wording import counted, size
from galaxy_runner.settings import Limits
from galaxy_runner.spec import Footprint, NodeSize, Option, Spec
from galaxy_runner.spec.model import ALL_MEMORY, WHOLE_NODE_OPTIONS
from galaxy_runner.spec.values import MAX_COUNT_PER_NODE

# With one of these, Slurm may start a job that is beyond its partition's time or node limit.
_LIFTING_OPTIONS = ("reservation", "time-min")


class Hardware:
    """A snapshot's nodes as one job sees them. Whatever is in doubt is left to Slurm."""

    def __init__(self, spec: Spec, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.needs = needs_of(spec)
        self._limits_may_be_lifted = bool(spec.qos) or any(map(spec.value_of, _LIFTING_OPTIONS))
        self._kinds_of_gpu_parts = dict(spec.gpu_parts).keys()
        self._excluded: frozenset[str] = frozenset()
        with suppress(ValueError):
            self._excluded = frozenset(expand_hosts(spec.value_of("exclude") or ""))
        # Not `--exclusive=user`, nor with cores set aside.
        self._gets_every_cpu = [each for each in spec.options if each.name in WHOLE_NODE_OPTIONS] == [
            Option("exclusive")
        ]
        is_choosy = self.needs.features or self.needs.hosts
        if is_choosy and not any(self._capacity(name).shapes for name in snapshot.queues_by_name):
            # Slurm knows more ways to name nodes than the snapshot does, and rejects a wrong name itself.
            self.needs = self.needs._replace(features=(), hosts=frozenset())

    def excesses(self, partition: str) -> list[Excess]:
        """Why the job could never run there. Nodes that are down or asleep count, since they come back."""
        summary = self.snapshot.summaries.get(partition)
        if summary is None:
            return []
        over = self._over_limits(summary.queue)
        capacity = self._capacity(partition)
        if summary.queue.unlisted_nodes or not summary.nodes:
            return over
        if capacity.could_ever_hold(self.needs):
            return over + self._over_whole_nodes(summary.queue, capacity)
        if not capacity.shapes:
            return [*over, Excess("features", "particular nodes", "")]
        return over + _largest_that_fits(self.needs, capacity)

    def node_size(self, partition: str) -> NodeSize | None:
        """The largest that the job could be given there."""
        shapes = [count.shape for count in self._capacity(partition).shapes]
        usable = [shape for shape in shapes if self.needs.slots_within(shape)] or shapes
        if not usable:
            return None
        slots, memories, gpus = zip(*usable, strict=True)
        queue = self.snapshot.queues_by_name[partition]
        memory_mb = max(filter(None, memories), default=None)
        gets_all_memory = queue.gives_all_memory and not queue.default_memory_mb_per_slot
        return NodeSize(
            cpus=max(slots),
            memory_mb=memory_mb,
            gpus=max(gpus),
            always_whole=queue.whole_nodes,
            max_memory_mb_per_cpu=queue.max_memory_mb_per_slot,
            cpus_per_core=queue.slots_per_core,
            one_task_per_core=queue.one_task_per_core,
            cpus_per_socket=queue.slots_per_socket,
            default_memory_mb_per_cpu=queue.default_memory_mb_per_slot or 0,
            default_memory_mb_per_node=queue.default_memory_mb_per_node or (memory_mb or 0) * gets_all_memory,
            default_memory_mb_per_gpu=queue.default_memory_mb_per_gpu or 0,
            default_cpus_per_gpu=queue.default_slots_per_gpu or 0,
            parts_per_gpu=self._fewest_parts_per_gpu(partition),
        )

    def shapes(self, partition: str) -> list[Shape]:
        """Of its nodes, as far as one job may fill them."""
        queue = self.snapshot.queues_by_name.get(partition)
        most_slots = (queue and queue.max_slots_per_node) or MAX_COUNT_PER_NODE
        shapes = (count.shape for count in self._usable(partition).shapes)
        return [shape._replace(slots=min(shape.slots, most_slots)) for shape in shapes]

    def least_nodes(self, partition: str) -> int:
        """By the partition's MinNodes, and by how many nodes of each size it has."""
        queue = self.snapshot.queues_by_name.get(partition)
        return max(queue.min_nodes_per_job, self._usable(partition).fewest_nodes(self.needs)) if queue else 1

    def _usable(self, partition: str) -> Capacity:
        """Slurm rejects a job that is kept to as few nodes as only others could run it on."""
        unusable, kinds = self._excluded, self._kinds_of_gpu_parts
        if kinds and partition in self.snapshot.queues_by_name:
            nodes = self.snapshot.nodes_in(partition)
            unusable |= {node.name for node in nodes if kinds - dict(node.parts_per_gpu).keys()}
        return self.snapshot.capacity(partition, self.needs._replace(excluded_hosts=unusable))

    def _fewest_parts_per_gpu(self, partition: str) -> tuple[tuple[str, int], ...]:
        if not self._kinds_of_gpu_parts:
            return ()
        nodes = (node for node in self.snapshot.nodes_in(partition) if node.is_wanted_by(self.needs))
        return fewest_of_each(node.parts_per_gpu for node in nodes)

    def _capacity(self, partition: str) -> Capacity:
        return self.snapshot.capacity(partition, self.needs)

    def _over_whole_nodes(self, queue: Queue, capacity: Capacity) -> list[Excess]:
        """Memory per CPU is multiplied by all of a node's CPUs, unless MaxMemPerCPU first lowers it."""
        asked = self.needs.memory_mb_per_slot
        if not self._gets_every_cpu or queue.max_memory_mb_per_slot:
            return []
        shapes = [count.shape for count in capacity.shapes if self.needs.slots_within(count.shape)]
        amounts = [(asked * shape.slots, shape.memory_mb or 0) for shape in shapes]
        if any(not most or needed <= most for needed, most in amounts):
            return []
        needed, most = max(amounts, key=lambda pair: pair[1] / pair[0])
        scope = " of memory per node"
        return [Excess("memory", size(needed) + scope, size(most) + scope, most)]

    def _over_limits(self, queue: Queue) -> list[Excess]:
        needs = self.needs
        if not queue.broken_limit(needs):
            return []
        limits = Limits.model_construct(
            max_memory_mb_per_node=queue.max_memory_mb_per_node,
            max_cpus_per_node=queue.max_slots_per_node,
            max_nodes=None if self._limits_may_be_lifted else queue.max_nodes_per_job,
            max_seconds=None if self._limits_may_be_lifted else queue.max_seconds,
        )
        least = Footprint(needs.nodes, needs.slots, needs.slots_per_node, 0, needs.memory_mb_per_node, 0, 0)
        return excesses(least, needs.seconds or 0, limits)


def fewest_of_each(parts_per_gpu: Iterable[tuple[tuple[str, int], ...]]) -> tuple[tuple[str, int], ...]:
    """Where a GPU has the fewest parts, each is the largest share."""
    return tuple(dict(sorted((pair for pairs in set(parts_per_gpu) for pair in pairs), reverse=True)).items())


def needs_of(spec: Spec) -> Needs:
    """The least that Slurm must find for the job, where a footprint is the most that it may occupy."""
    fewest, most = spec.node_range
    spreads = most > fewest or (spec.nodes is None and spec.ntasks_per_node is None and spec.ntasks > 1)
    overcommits = any(option.name == "overcommit" for option in spec.options)
    tasks = fewest if overcommits else spec.ntasks
    tasks_per_node = max(min(spec.ntasks_per_node or 1, tasks // most), 1)
    cpus_per_task = spec.cpus_per_task or 1
    gpus = _gpus_on_every_node(spec, is_one_node=most == 1 and not spreads)
    cpus_for_gpus = gpus * int(spec.value_of("cpus-per-gpu") or 0)
    cpus_per_node = max(tasks_per_node * cpus_per_task, spec.mincpus or 0, cpus_for_gpus)
    memory = spec.memory or ALL_MEMORY
    return Needs(
        slots=max(tasks * cpus_per_task, cpus_per_node * fewest),
        nodes=fewest,
        spreads=spreads,
        min_slots_per_node=cpus_per_node,
        memory_mb_per_node=memory.mb * {"node": 1, "gpu": gpus, "cpu": 0}[memory.per],
        memory_mb_per_slot=memory.mb if memory.per == "cpu" else 0,
        gpus_per_node=gpus,
        seconds=spec.seconds,
        whole_nodes=spec.whole_nodes or spec.memory == ALL_MEMORY,
        features=parse_constraint(spec.value_of("constraint") or ""),
        hosts=_hosts(spec, fewest),
        slots_per_task=1 if cpus_per_node % cpus_per_task else cpus_per_task,
    )


def _gpus_on_every_node(spec: Spec, is_one_node: bool) -> int:
    gpus = spec.known_footprint().gpus_per_node
    if is_one_node or not gpus:
        return gpus
    one_task = replace(spec.without("gpus"), ntasks=1, ntasks_per_node=None, nodes=None)
    return max(one_task.known_footprint().gpus_per_node, 1)


def _hosts(spec: Spec, nodes: int) -> frozenset[str]:
    """Slurm adds other nodes to a list that is too short, or too small for the tasks."""
    if (hostlist := spec.value_of("nodelist")) and (spec.nodes or spec.ntasks == 1):
        with suppress(ValueError):
            hosts = frozenset(expand_hosts(hostlist))
            if len(hosts) >= max(nodes, spec.node_range[1]):
                return hosts
    return frozenset()


def _largest_that_fits(asked: Needs, capacity: Capacity) -> list[Excess]:
    """Grows the smallest job towards the one asked for, a measure at a time, so the results fit together."""
    job = Needs(spreads=asked.spreads)
    over = []

    def grow(field: str, wanted: int, cause: str, words: Callable[[int], str], scope: str) -> None:
        nonlocal job
        resized = partial(_resized, job, field)
        most = wanted
        if not capacity.could_ever_hold(resized(wanted)):
            amounts = range(1, wanted)
            most = bisect_left(amounts, True, key=lambda each: not capacity.could_ever_hold(resized(each)))
            # Without this, "0 GPUs per node" would be said of a partition that has some.
            alone = Needs(nodes=job.nodes if field == "slots" else 1, spreads=asked.spreads)
            proviso = " for a job of this shape" * capacity.could_ever_hold(_resized(alone, field, most + 1))
            over.append(Excess(cause, words(wanted) + scope, words(most) + scope + proviso, most))
        job = resized(most)

    cpus, gpus, nodes = (partial(counted, noun=noun) for noun in ("CPU", "GPU", "node"))
    grow("nodes", asked.nodes, "nodes", nodes, "")
    grow("min_slots_per_node", asked.min_slots_per_node, "cpus", cpus, " per node")
    if job.min_slots_per_node == asked.min_slots_per_node:
        job = job._replace(slots_per_task=asked.slots_per_task)
    slots = asked.slots * job.nodes * job.min_slots_per_node // (asked.nodes * asked.min_slots_per_node)
    grow("slots", slots, "cpus", cpus, " in all" if asked.spreads or asked.nodes > 1 else " per node")
    grow("gpus_per_node", asked.gpus_per_node, "gpus", gpus, " per node")
    grow("memory_mb_per_node", asked.memory_mb_per_node, "memory", size, " of memory per node")
    grow("memory_mb_per_slot", asked.memory_mb_per_slot, "memory", size, " of memory per CPU")
    return over


def _resized(job: Needs, field: str, amount: int) -> Needs:
    larger = job._replace(**{field: amount})  # type: ignore[arg-type]
    return larger._replace(slots=max(larger.slots, larger.nodes * larger.min_slots_per_node))
