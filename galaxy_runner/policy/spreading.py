"""A job that names no node count: how many nodes it needs, and whether Slurm may be left to give it more.

Slurm spreads such a job's tasks over whatever nodes have room, each with its own --mem and --gres.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from cluster_state.model import Shape
from galaxy_runner.policy.limits import excesses
from galaxy_runner.policy.settings import Limits
from galaxy_runner.spec import NodeSize, Option, Spec
from galaxy_runner.spec.model import WHOLE_NODE_OPTIONS

if TYPE_CHECKING:
    from galaxy_runner.config import Config


def fewest_nodes(spec: Spec, node: NodeSize, shapes: Sequence[Shape], least: int) -> int:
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
    priced: Spec
    submitted: Spec
    # Its number of nodes matters, and only their size can tell it.
    lacks_node_size: bool = False


def lay_out(
    spec: Spec, on_fewest: Spec, node: NodeSize, limits: Collection[Limits], config: Config
) -> Layout:
    """`on_fewest` has no node count either where the nodes' size is not known."""
    fewest = on_fewest.node_range[1]
    if spec.nodes or spec.ntasks <= fewest:
        return Layout(on_fewest, spec)

    def breaks_a_limit(nodes: int) -> bool:
        footprint = _spread_over(nodes, spec).known_footprint(NodeSize(node.cpus, node.memory_mb, node.gpus))
        return any(excesses(footprint, 0, each) for each in limits)

    def price(job: Spec) -> Fraction:
        return config.rates.per_second(job.resources_of(job.known_footprint(node)))

    # Gold may well price nodes.
    may_cost_more = config.gold is not None or price(_spread_over(spec.ntasks, spec)) > price(on_fewest)
    if not (may_cost_more or breaks_a_limit(spec.ntasks)):
        return Layout(on_fewest, spec)
    if on_fewest.nodes:
        return Layout(on_fewest, on_fewest)
    # Slurm rejects a job that is kept to too few nodes, so a guess is made only where no more are allowed.
    guess = spec.on_nodes(fewest) if breaks_a_limit(fewest + 1) else spec
    return Layout(guess, guess, lacks_node_size=True)


def _spread_over(nodes: int, spec: Spec) -> Spec:
    return replace(spec, nodes=(nodes, nodes), ntasks_per_node=None)
