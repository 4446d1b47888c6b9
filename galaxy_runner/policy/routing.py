"""Routing: the partitions that a job fits, by the site's limits and the real nodes, and its nodes there.

Slurm spreads the tasks of a job that names no node count over whatever nodes have room, each with its own
--mem and --gres. So such a job is kept to the fewest nodes wherever more could cost more or break a limit.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from cluster_state.model import Shape
from galaxy_runner.config import Config
from galaxy_runner.policy.hardware import Hardware, fewest_of_each
from galaxy_runner.policy.limits import BARRED, Excess, allows, barred, excesses, too_large
from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.request import Request
from galaxy_runner.policy.view import ClusterView
from galaxy_runner.settings import Limits, Partition
from galaxy_runner.spec import Footprint, NodeSize, Option, Spec
from galaxy_runner.spec.model import ALL_MEMORY, WHOLE_NODE_OPTIONS
from galaxy_runner.spec.values import MAX_COUNT


class Fit:
    """The measure of one job against any partition: what it exceeds there, and the nodes that it gets."""

    def __init__(
        self, spec: Spec, partitions: Sequence[Partition], view: ClusterView, request: Request
    ) -> None:
        self.spec = spec
        self._rejected_in = request.rejected_in
        self.listed = {partition.name: partition for partition in partitions}
        # The snapshot is of the local cluster alone.
        snapshot = None if spec.clusters else view.snapshot
        self._known = Hardware(spec, snapshot, view.standing, request.as_real_user) if snapshot else None
        self.hardware = None if view.is_stale else self._known
        self._node_counts: dict[str, int | None] = {}

    def excesses(self, name: str) -> list[Excess]:
        return self._over_configured(name) or self._over_real(name)

    def is_barred_from(self, name: str) -> bool:
        """Whether Slurm's own rules keep it out, whatever the partition's nodes."""
        return any(excess.cause == BARRED for excess in self._over_real(name))

    def is_widened_in(self, name: str) -> bool:
        return bool(self._known and self._known.is_widened_in(name))

    def must_name_its_nodes(self, names: Sequence[str]) -> bool:
        return bool(self._known and any(map(self._known.must_name_its_nodes, names)))

    def usual_qos(self, names: Sequence[str]) -> set[str | None]:
        """What Slurm gives it in those partitions. None is unknown."""
        known = self._known
        return {known.usual_qos(name) for name in names or self.slurms_choice()} if known else set()

    def refusal(self, names: Sequence[str]) -> Refusal:
        """Where the site and the cluster both limit a measure, it names the tighter."""
        misfits = {}
        for name in names:
            tightest: dict[str, Excess] = {}
            for excess in self._over_configured(name) + self._over_real(name):
                tightest[excess.asked] = min(tightest.get(excess.asked, excess), excess, key=lambda e: e.most)
            misfits[f"partition {name}"] = list(tightest.values())
        return too_large(misfits)

    def node_size(self, names: Sequence[str]) -> NodeSize:
        """The largest among the partitions, where that of each is known."""
        nodes = [self._node_size(name) for name in names or self.slurms_choice()] or [NodeSize()]
        return NodeSize(
            cpus=_largest([node.cpus for node in nodes]),
            memory_mb=_largest([node.memory_mb for node in nodes]),
            gpus=max(node.gpus or 0 for node in nodes),
            always_whole=any(node.always_whole for node in nodes),
            max_memory_mb_per_cpu=min(
                filter(None, (node.max_memory_mb_per_cpu for node in nodes)), default=None
            ),
            cpus_per_core=max(node.cpus_per_core for node in nodes),
            one_task_per_core=any(node.one_task_per_core for node in nodes),
            cpus_per_socket=max(node.cpus_per_socket for node in nodes),
            default_memory_mb_per_cpu=max(node.default_memory_mb_per_cpu for node in nodes),
            default_memory_mb_per_node=max(node.default_memory_mb_per_node for node in nodes),
            default_memory_mb_per_gpu=max(node.default_memory_mb_per_gpu for node in nodes),
            default_cpus_per_gpu=max(node.default_cpus_per_gpu for node in nodes),
            parts_per_gpu=fewest_of_each(node.parts_per_gpu for node in nodes),
        )

    def laid_out(self, names: Sequence[str]) -> Spec:
        """On the fewest nodes that can run it there, if it names no count and their size is known."""
        if self.spec.nodes:
            return self._from_min_nodes(names or self.slurms_choice())
        counts = list(filter(None, map(self._node_count, names or self.slurms_choice())))
        return (
            replace(self.spec.on_nodes(max(counts)), nodes=(min(counts), max(counts)))
            if counts
            else self.spec
        )

    def _from_min_nodes(self, names: Sequence[str]) -> Spec:
        """Under EnforcePartLimits, Slurm rejects a range of nodes that begins below MinNodes."""
        fewest, most = self.spec.node_range
        if self._known and names:
            fewest = max(fewest, *map(self._known.min_nodes_in, names))
        return replace(self.spec, nodes=(min(fewest, most), most))

    def _node_count(self, name: str) -> int | None:
        if self.spec.ntasks == 1:
            return self._known.least_nodes(name) if self._known else 1
        if name not in self._node_counts:
            node, known = self._node_size(name), self._known
            configured = [Shape(node.cpus, node.memory_mb, node.gpus or MAX_COUNT)] if node.cpus else []
            shapes = (known and known.shapes(name)) or configured
            least = known.least_nodes(name) if known else 1
            self._node_counts[name] = (
                _fewest_nodes(self.spec, node, shapes, least) if shapes or least > 1 else None
            )
        return self._node_counts[name]

    def limited_footprint(self, names: Sequence[str]) -> Footprint:
        """What limits count: a job answers only for the CPUs and whole nodes that it asked for."""
        node = NodeSize()
        if self.spec.whole_nodes or self.spec.memory == ALL_MEMORY:
            whole = self.node_size(names)
            node = NodeSize(whole.cpus, whole.memory_mb, whole.gpus)
        as_written, laid_out = self.spec.known_footprint(node), self.laid_out(names)
        if laid_out.node_range[1] == as_written.nodes:
            return as_written
        # Limits per node count it as one: to spread it just to meet them would leave a threaded tool short.
        spread = laid_out.known_footprint(node)
        return replace(
            as_written, nodes=spread.nodes, cpus=spread.cpus, memory_mb=spread.memory_mb, gpus=spread.gpus
        )

    def _node_size(self, name: str) -> NodeSize:
        real = self._known.node_size(name) if self._known else None
        return real or (self.listed[name].node if name in self.listed else NodeSize())

    def slurms_choice(self) -> list[str]:
        """For a job without a partition: the default one, or any to which a plugin of Slurm may move it."""
        if self._known is None:
            return []
        queues = self._known.snapshot.queues
        possible = [
            queue
            for queue in queues
            if self._known.node_size(queue.name) and not self._known.excesses(queue.name)
        ]
        return [queue.name for queue in [queue for queue in possible if queue.is_default] or possible]

    def _over_configured(self, name: str) -> list[Excess]:
        if name not in self.listed:
            return []
        over = excesses(self.limited_footprint([name]), self.spec.seconds or 0, self.listed[name])
        if self.spec.memory != ALL_MEMORY:
            return over
        # The figure would differ from one partition to the next, and is not what the user wrote.
        return [
            replace(each, asked="all of a node's memory") if each.cause == "memory" else each for each in over
        ]

    def _over_real(self, name: str) -> list[Excess]:
        if name in self._rejected_in:
            return [barred("has rejected it")]
        return self.hardware.excesses(name) if self.hardware else []


def route(fit: Fit, reasons: list[str]) -> tuple[str, ...]:
    """The partitions that the job names and fits, else the first that it fits. Raises Refusal."""
    named = fit.spec.partitions

    def fits(name: str) -> bool:
        if over := fit.excesses(name):
            reasons.append(allows(f"partition {name}", over))
        return not over

    if kept := tuple(filter(fits, named)):
        if fit.listed:
            reasons.extend(
                f"partition {name} is kept: "
                + ("the job fits" if name in fit.listed else "bursar.yml does not list it")
                for name in kept
            )
        return kept
    if named and fit.listed.keys().isdisjoint(named):
        return _in_doubt(fit, named, reasons)
    allowed = [name for name, entry in fit.listed.items() if name in named or not entry.only_when_named]
    too_wide = []
    for name in filter(fits, (name for name in allowed if name not in named)):
        if not fit.is_widened_in(name):
            reasons.append(f"partition {name} is the first that fits")
            return (name,)
        reasons.append(f"partition {name} would give it more nodes than it needs")
        too_wide.append(name)
    if too_wide:
        reasons.append(f"partition {too_wide[0]} takes it all the same, as no other fits")
        return (too_wide[0],)
    if allowed:
        return _in_doubt(fit, allowed, reasons)
    if fit.hardware:
        stocked = [name for name, summary in fit.hardware.snapshot.summaries.items() if summary.nodes]
        if stocked and all(map(fit.hardware.excesses, stocked)):
            _in_doubt(fit, stocked, reasons)
    return ()


def _in_doubt(fit: Fit, names: Sequence[str], reasons: list[str]) -> tuple[str]:
    """For a job that fits none of these: one that Slurm may yet let it use. Raises Refusal."""
    for name in names:
        if all(excess.is_doubtful for excess in fit.excesses(name)):
            reasons.append(f"partition {name} is left to Slurm, as a QoS or a plugin may let the job in")
            return (name,)
    raise fit.refusal(names)


def _largest(amounts: list[int | None]) -> int | None:
    return None if None in amounts else max(amount or 0 for amount in amounts)


def _fewest_nodes(spec: Spec, node: NodeSize, shapes: Sequence[Shape], least: int) -> int:
    """Counting what Slurm adds to each task. `least` for a job that no count would fit."""
    least = max(least, spec.node_range[0])
    if Option("spread-job") in spec.options:
        return max(least, spec.ntasks)
    if spec.ntasks <= least or Option("overcommit") in spec.options:
        return least
    # What a job takes of a node whatever its size says nothing of whether it fits.
    shared = spec.without(*WHOLE_NODE_OPTIONS)
    node = replace(node, always_whole=False, memory_mb=None, default_memory_mb_per_node=0, cpus_per_socket=1)

    def fits(count: int) -> bool:
        share = shared.on_nodes(count).known_footprint(node)
        return any(
            share.cpus_per_node <= shape.slots
            and share.gpus_per_node <= shape.gpus
            and share.memory_mb_per_node <= (shape.memory_mb or share.memory_mb_per_node)
            for shape in shapes
        )

    if fits(least) or not fits(spec.ntasks):
        return least
    return bisect_left(range(spec.ntasks), True, lo=least, key=fits)


class Layout(NamedTuple):
    """A job on its nodes, as it is priced and as it is submitted."""

    priced: Spec
    submitted: Spec
    # Its number of nodes matters, and only their size can tell it.
    lacks_node_size: bool = False


def lay_out(
    spec: Spec,
    on_fewest: Spec,
    node: NodeSize,
    limits: Collection[Limits],
    config: Config,
    must_name_nodes: bool = False,
) -> Layout:
    """`on_fewest` has no node count either where the nodes' size is not known."""
    fewest = on_fewest.node_range[1]
    if spec.nodes:
        return Layout(on_fewest, on_fewest)
    if spec.ntasks < fewest or (spec.ntasks == fewest and not must_name_nodes):
        return Layout(on_fewest, spec)

    def breaks_a_limit(nodes: int) -> bool:
        footprint = _spread_over(nodes, spec).known_footprint(NodeSize(node.cpus, node.memory_mb, node.gpus))
        return any(excesses(footprint, 0, each) for each in limits)

    def price(job: Spec) -> Fraction:
        return config.rates.per_second(job.resources_of(job.known_footprint(node)))

    # Gold may well price nodes.
    may_cost_more = config.bank_sets_prices or price(_spread_over(spec.ntasks, spec)) > price(on_fewest)
    if not (must_name_nodes or may_cost_more or breaks_a_limit(spec.ntasks)):
        return Layout(on_fewest, spec)
    if on_fewest.nodes:
        return Layout(on_fewest, on_fewest)
    # Slurm rejects a job that is kept to too few nodes, so a guess is made only where no more are allowed.
    guess = spec.on_nodes(fewest) if breaks_a_limit(fewest + 1) else spec
    return Layout(guess, guess, lacks_node_size=True)


def _spread_over(nodes: int, spec: Spec) -> Spec:
    return replace(spec, nodes=(nodes, nodes), ntasks_per_node=None)
