"""One job against the cluster's real nodes: whether they could ever run it, and how large they are."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from cluster_state.capacity import Capacity
from cluster_state.hostlists import expand_hosts
from cluster_state.model import Needs, Queue, Shape
from cluster_state.slurm.nodes import GPU_SHARING, OF_ONE_GPU
from cluster_state.slurm.standing import UNKNOWN, Standing
from cluster_state.slurm.terms import (
    LIFTS_MAX_NODES,
    LIFTS_MIN_NODES,
    LIFTS_TIME,
    Applicant,
    Terms,
    is_preemptible,
    terms_of,
    usual_identity,
)
from cluster_state.snapshot import QueueSummary, Snapshot
from galaxy_runner.policy.limits import Excess, barred, excesses
from galaxy_runner.policy.needs import needs_of
from galaxy_runner.policy.slurm_limits import (
    is_of_gpus,
    memory_of_whole,
    most_memory_mb,
    nodes_within_limits,
    over_slurm_limits,
    takes_every_cpu,
    usable_slots,
)
from galaxy_runner.policy.wording import counted, size
from galaxy_runner.settings import Limits
from galaxy_runner.spec import Footprint, NodeSize, Spec

# With one of these, Slurm may start a job that is beyond its partition's time or node limit.
_LIFTING_OPTIONS = ("reservation", "time-min")


class Hardware:
    """A snapshot's partitions and nodes as one job sees them. Whatever is in doubt is left to Slurm."""

    def __init__(
        self, spec: Spec, snapshot: Snapshot, standing: Standing = UNKNOWN, as_real_user: bool = False
    ) -> None:
        self.snapshot, self._spec, self._standing = snapshot, spec, standing
        self.needs = _as_far_as_known(needs_of(spec), snapshot)
        self._applicant = applicant_of(spec, as_real_user)
        self._kinds_of_gpu_parts = dict(spec.gpu_parts).keys()
        self._excluded: frozenset[str] = frozenset()
        with suppress(ValueError):
            self._excluded = frozenset(expand_hosts(spec.value_of("exclude") or ""))
        self._excesses: dict[str, list[Excess]] = {}

    def terms(self, queue: Queue) -> Terms:
        return terms_of(queue, self.snapshot.rules, self._standing, self._applicant)

    def usual_qos(self, partition: str) -> str | None:
        queue = self.snapshot.queues_by_name.get(partition)
        return (
            usual_identity(queue, self.snapshot.rules, self._standing, self._applicant)[1] if queue else None
        )

    def is_preemptible(self, partition: str) -> bool:
        queue = self.snapshot.queues_by_name.get(partition)
        return bool(queue and is_preemptible(queue, self.snapshot.rules, self._standing))

    def excesses(self, partition: str) -> list[Excess]:
        """Why the job could never run there. Nodes that are down or asleep count, since they come back."""
        if partition not in self._excesses:
            summary = self.snapshot.summaries.get(partition)
            self._excesses[partition] = self._over(summary) if summary else []
        return self._excesses[partition]

    def _over(self, summary: QueueSummary) -> list[Excess]:
        queue, terms = summary.queue, self.terms(summary.queue)
        # A plugin may replace even the account, QoS or partition that the job names.
        may_be_rewritten = self.snapshot.rules.has_submit_plugin
        if terms.bar:
            return [barred(terms.bar, may_be_rewritten)]
        is_first_with_shards = self.snapshot.version.startswith("22.05")
        if (
            is_first_with_shards
            and "shard" in self._kinds_of_gpu_parts
            and takes_every_cpu(self._spec, queue)
        ):
            return [barred("would give it whole nodes, and Slurm 22.05 never starts such a job with shards")]
        are_nodes_known = bool(summary.nodes) and not queue.unlisted_nodes
        over = self._over_nodes(queue, terms) if are_nodes_known else []
        fits_nodes, nodes = are_nodes_known and not over, self.needs.nodes
        if self.needs.spreads or self._spec.nodes is None:
            nodes = max(nodes, self._min_nodes(queue))
        if self.needs.spreads and fits_nodes:
            nodes = max(nodes, self.least_nodes(queue.name))
        over = self._over_limits(queue, terms, nodes) + over
        if not terms.limits:
            return over
        kinds = self._capacity(queue.name).kinds if fits_nodes else ()
        node = self.node_size(queue.name)
        return over + [
            replace(each, is_doubtful=each.is_doubtful or may_be_rewritten)
            for each in over_slurm_limits(self._spec, self.needs, queue, terms, nodes, kinds, node)
        ]

    def _over_nodes(self, queue: Queue, terms: Terms) -> list[Excess]:
        capacity, needs = self._capacity(queue.name), self.needs
        if not capacity.shapes:
            asked = "particular GPUs" if _wants_gpu_type(needs) else "particular nodes"
            return [Excess("features", asked, "")]
        if not capacity.could_ever_hold(needs):
            return _largest_that_fits(needs, capacity)
        usable = self._under_its_rules(capacity, queue)
        if not usable.could_ever_hold(needs):
            # The limit on CPUs per node speaks for itself.
            is_too_wide = needs.slots_per_node > (queue.max_slots_per_node or needs.slots_per_node)
            over = self._over_whole_nodes(queue, capacity)
            if not over and takes_every_cpu(self._spec, queue) and queue.max_slots_per_node:
                over = [
                    barred(f"gives no job more than {counted(queue.max_slots_per_node, 'CPU')} of a node")
                ]
            return over or ([] if is_too_wide else _largest_that_fits(needs, usable))
        nodes = self._min_nodes(queue)
        if nodes > needs.nodes and not usable.could_ever_hold(_resized(needs, "nodes", nodes)):
            clause = f"gives every job {counted(nodes, 'node')}, and has too few that could hold this one"
            return [barred(clause, LIFTS_MIN_NODES in terms.may_lift - terms.lifts)]
        return []

    def _under_its_rules(self, capacity: Capacity, queue: Queue) -> Capacity:
        has_limits = queue.max_slots_per_node or queue.max_memory_mb_per_node
        if self._spec.memory and not (has_limits or takes_every_cpu(self._spec, queue)):
            return capacity
        return capacity.as_if(lambda shape: shape._replace(slots=usable_slots(self._spec, queue, shape)))

    def node_size(self, partition: str) -> NodeSize | None:
        """The largest that the job could be given there."""
        shapes = [count.shape for count in self._capacity(partition).shapes]
        usable = [shape for shape in shapes if self.needs.slots_within(shape)] or shapes
        if not usable:
            return None
        queue, node = self.snapshot.queues_by_name[partition], _largest_node(usable)
        gets_all_memory = queue.gives_all_memory and not queue.default_memory_mb_per_slot
        return replace(
            node,
            always_whole=queue.whole_nodes,
            max_memory_mb_per_cpu=queue.max_memory_mb_per_slot,
            cpus_per_core=queue.slots_per_core,
            one_task_per_core=queue.one_task_per_core,
            cpus_per_socket=queue.slots_per_socket,
            default_memory_mb_per_cpu=queue.default_memory_mb_per_slot or 0,
            default_memory_mb_per_node=queue.default_memory_mb_per_node
            or (node.memory_mb or 0) * gets_all_memory,
            default_memory_mb_per_gpu=queue.default_memory_mb_per_gpu or 0,
            default_cpus_per_gpu=queue.default_slots_per_gpu or 0,
            parts_per_gpu=self._fewest_parts_per_gpu(partition),
        )

    def shapes(self, partition: str) -> list[Shape]:
        """Of its nodes, as far as one job may fill them."""
        return [count.shape for count in self._usable(partition).shapes]

    def least_nodes(self, partition: str) -> int:
        """By the partition's MinNodes, and by how many nodes of each size it has."""
        queue = self.snapshot.queues_by_name.get(partition)
        if queue is None:
            return 1
        fewest = self._usable(partition).fewest_nodes(self.needs)
        return max(self._min_nodes(queue), fewest, self._nodes_for_limits(queue))

    def min_nodes_in(self, partition: str) -> int:
        queue = self.snapshot.queues_by_name.get(partition)
        return self._min_nodes(queue) if queue else 1

    def is_widened_in(self, partition: str) -> bool:
        """Whether the partition's MinNodes gives it nodes that it has no use for."""
        queue = self.snapshot.queues_by_name.get(partition)
        if queue is None or (nodes := self._min_nodes(queue)) <= self.needs.nodes:
            return False
        return nodes > self._usable(partition).fewest_nodes(self.needs)

    def must_name_its_nodes(self, partition: str) -> bool:
        """Whether it keeps to a limit only if Slurm is told on how many nodes it is to run."""
        queue, tasks = self.snapshot.queues_by_name.get(partition), self._spec.ntasks
        if queue is None:
            return False
        if queue.max_nodes_per_job:
            # A QoS lifts MaxNodes only from a job that names its nodes. And Slurm 26.05 takes the number of
            # tasks for the top of a range.
            nodes = tasks if self.snapshot.version >= "26.05" else self.least_nodes(partition)
            if nodes > queue.max_nodes_per_job:
                return True
        return self._nodes_for_limits(queue) > 1

    def _nodes_for_limits(self, queue: Queue) -> int:
        if self._spec.nodes or not self.needs.spreads:
            return 1
        nodes = nodes_within_limits(self._spec, self.needs, queue, self.terms(queue).limits)
        if not 1 < nodes <= self._spec.ntasks:
            return 1
        return nodes if self._usable(queue.name).could_ever_hold(_resized(self.needs, "nodes", nodes)) else 1

    def _min_nodes(self, queue: Queue) -> int:
        is_below = self._spec.nodes and self._spec.nodes[1] < queue.min_nodes_per_job
        may_be_lifted = is_below or self.snapshot.rules.qos_lifts_default_nodes
        return 1 if may_be_lifted and LIFTS_MIN_NODES in self.terms(queue).lifts else queue.min_nodes_per_job

    def _usable(self, partition: str) -> Capacity:
        """Slurm rejects a job that is kept to as few nodes as only others could run it on."""
        queue = self.snapshot.queues_by_name.get(partition)
        capacity = self.snapshot.capacity(partition, self.needs._replace(excluded_hosts=self._excluded))
        return self._under_its_rules(capacity, queue) if queue else capacity

    def _fewest_parts_per_gpu(self, partition: str) -> tuple[tuple[str, int], ...]:
        if not self._kinds_of_gpu_parts:
            return ()
        nodes = (node for node in self.snapshot.nodes_in(partition) if node.is_wanted_by(self.needs))
        return fewest_of_each(node.parts_per_gpu for node in nodes)

    def _capacity(self, partition: str) -> Capacity:
        return self.snapshot.capacity(partition, self.needs)

    def _over_whole_nodes(self, queue: Queue, capacity: Capacity) -> list[Excess]:
        shapes = [count.shape for count in capacity.shapes if self.needs.slots_within(count.shape)]
        amounts = [(memory_of_whole(self._spec, queue, each), most_memory_mb(queue, each)) for each in shapes]
        over = [(needed, most) for needed, most in amounts if 0 < most < needed]
        if not over:
            return []
        needed, most = max(over, key=lambda pair: pair[1] / pair[0])
        scope = " of memory per node"
        return [Excess("memory", size(needed) + scope, size(most) + scope, most)]

    def _over_limits(self, queue: Queue, terms: Terms, least_nodes: int) -> list[Excess]:
        """Those of the partition itself."""
        spec, needs = self._spec, self.needs
        # Whoever names a QoS that cannot be read is taken to know what it allows.
        lifted = terms.may_lift if spec.qos else terms.lifts
        if any(map(spec.value_of, _LIFTING_OPTIONS)):
            lifted |= {LIFTS_TIME, LIFTS_MAX_NODES}
        over = []
        # Slurm holds the top of a range to the limit.
        nodes = max(least_nodes, spec.nodes[1] if spec.nodes else 0)
        if queue.broken_limit(needs) or nodes > (queue.max_nodes_per_job or nodes):
            least = Footprint(nodes, needs.slots, needs.slots_per_node, 0, needs.memory_mb_per_node, 0, 0)
            limits = Limits.model_construct(
                max_memory_mb_per_node=queue.max_memory_mb_per_node,
                max_cpus_per_node=queue.max_slots_per_node,
                max_nodes=None if LIFTS_MAX_NODES in lifted else queue.max_nodes_per_job,
                max_seconds=None if LIFTS_TIME in lifted else queue.max_seconds,
            )
            lifts = {"time": LIFTS_TIME, "nodes": LIFTS_MAX_NODES}
            over = [
                replace(each, is_doubtful=lifts.get(each.cause) in terms.may_lift)
                for each in excesses(least, needs.seconds or 0, limits)
            ]
        fewest = 1 if LIFTS_MIN_NODES in lifted else queue.min_nodes_per_job
        has_too_few_tasks = self.snapshot.rules.needs_task_per_node and spec.ntasks < fewest
        if has_too_few_tasks or (spec.nodes and spec.nodes[1] < fewest):
            clause = f"takes only jobs of at least {counted(fewest, 'node')}"
            over.append(barred(clause, LIFTS_MIN_NODES in terms.may_lift))
        return over


def largest_node_in(summary: QueueSummary) -> NodeSize:
    return _largest_node([count.shape for count in summary.shapes])


def _largest_node(shapes: Collection[Shape]) -> NodeSize:
    """The most that any of them has of each measure."""
    return NodeSize(
        max((shape.slots for shape in shapes), default=None),
        max((shape.memory_mb for shape in shapes if shape.memory_mb), default=None),
        max((shape.gpus for shape in shapes), default=None),
    )


def applicant_of(spec: Spec, as_real_user: bool) -> Applicant:
    return Applicant(spec.account, spec.qos, bool(spec.value_of("reservation")), as_real_user)


def fewest_of_each(parts_per_gpu: Iterable[tuple[tuple[str, int], ...]]) -> tuple[tuple[str, int], ...]:
    """Where a GPU has the fewest parts, each is the largest share."""
    return tuple(dict(sorted((pair for pairs in set(parts_per_gpu) for pair in pairs), reverse=True)).items())


def _as_far_as_known(needs: Needs, snapshot: Snapshot) -> Needs:
    """Slurm and its plugins know more names than the snapshot does, and it rejects a wrong one itself."""
    if not needs.is_choosy:
        return needs
    may_be_renamed, gres = snapshot.rules.has_submit_plugin, needs.gres
    if not snapshot.rules.shares_several_gpus:
        gres += tuple((name + OF_ONE_GPU, count) for name, count in gres if name in GPU_SHARING)
    return needs._replace(
        features=tuple(each for each in needs.features if not each.isdisjoint(snapshot.features)),
        hosts=needs.hosts if any(name in snapshot.nodes_by_name for name in needs.hosts) else frozenset(),
        gres=tuple(
            (name, count)
            for name, count in gres
            if name in snapshot.gres_names or (name.startswith("gpu:") and not may_be_renamed)
        ),
    )


def _wants_gpu_type(needs: Needs) -> bool:
    return not (needs.features or needs.hosts) and any(is_of_gpus(name) for name, _ in needs.gres)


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
