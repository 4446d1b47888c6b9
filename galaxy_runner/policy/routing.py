"""Finds the partitions that a job fits, by the site's limits and the cluster's nodes."""

from collections.abc import Sequence
from dataclasses import replace

from galaxy_runner.policy.hardware import Hardware
from galaxy_runner.policy.limits import Excess, allows, excesses, too_large
from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.settings import Partition
from galaxy_runner.policy.view import ClusterView
from galaxy_runner.spec import Footprint, NodeSize, Spec
from galaxy_runner.spec.model import ALL_MEMORY


class Fit:
    """One job against any partition."""

    def __init__(self, spec: Spec, partitions: Sequence[Partition], view: ClusterView) -> None:
        self.spec = spec
        self.listed = {partition.name: partition for partition in partitions}
        # The snapshot is of the local cluster alone.
        self._known = Hardware(spec, view.snapshot) if view.snapshot and not spec.clusters else None
        self.hardware = None if view.is_stale else self._known

    def excesses(self, name: str) -> list[Excess]:
        return self._over_configured(name) or self._over_real(name)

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
        )

    def limited_footprint(self, names: Sequence[str]) -> Footprint:
        """What limits count: a job answers only for the CPUs and whole nodes that it asked for."""
        if not self.spec.whole_nodes and self.spec.memory != ALL_MEMORY:
            return self.spec.known_footprint()
        node = replace(self.node_size(names), always_whole=False, max_memory_mb_per_cpu=None, cpus_per_core=1)
        return self.spec.known_footprint(node)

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
        raise fit.refusal(named)
    allowed = [name for name, entry in fit.listed.items() if name in named or not entry.only_when_named]
    for name in allowed:
        if name not in named and fits(name):
            reasons.append(f"partition {name} is the first that fits")
            return (name,)
    if allowed:
        raise fit.refusal(allowed)
    if fit.hardware:
        stocked = [name for name, summary in fit.hardware.snapshot.summaries.items() if summary.nodes]
        if stocked and all(map(fit.hardware.excesses, stocked)):
            raise fit.refusal(stocked)
    return ()


def _largest(amounts: list[int | None]) -> int | None:
    return None if None in amounts else max(amount or 0 for amount in amounts)
