"""Limits on a job's size: which of them it exceeds, and the refusal that says so."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import Limits
from galaxy_runner.spec import Footprint, Spec
from galaxy_runner.spec.values import divide_up

BARRED = "no_partition"
_REMEDIES = {
    "memory": "less memory",
    "cpus": "fewer CPUs",
    "gpus": "fewer GPUs",
    "nodes": "fewer nodes",
    "time": "less time",
    "features": "other nodes",
}


@dataclass(frozen=True)
class Excess:
    """One measure by which a job is over a limit, in words."""

    cause: str
    asked: str
    # Empty where the place has no such nodes at all.
    allowed: str
    most: int = 0
    # A QoS that could not be read, or a plugin of Slurm's, may lift the limit.
    is_doubtful: bool = False


def barred(clause: str, is_doubtful: bool = False) -> Excess:
    """A partition keeps the job out, and asking for less would not help. The clause says what it does."""
    return Excess(BARRED, "", clause, is_doubtful=is_doubtful)


def excesses(footprint: Footprint, seconds: int, limits: Limits) -> list[Excess]:
    cpus, gpus, nodes = (partial(counted, noun=noun) for noun in ("CPU", "GPU", "node"))
    measures: list[tuple[str, int, int | None, Callable[[int], str], str]] = [
        ("memory", footprint.memory_mb_per_node, limits.max_memory_mb_per_node, size, " of memory per node"),
        ("memory", footprint.memory_mb, limits.max_memory_mb_per_job, size, " of memory in all"),
        ("cpus", footprint.cpus_per_node, limits.max_cpus_per_node, cpus, " per node"),
        ("cpus", footprint.cpus, limits.max_cpus_per_job, cpus, " in all"),
        ("gpus", footprint.gpus_per_node, limits.max_gpus_per_node, gpus, " per node"),
        ("gpus", footprint.gpus, limits.max_gpus_per_job, gpus, " in all"),
        ("nodes", footprint.nodes, limits.max_nodes, nodes, ""),
        ("time", seconds, limits.max_seconds, duration, ""),
    ]
    return [
        Excess(cause, words(asked) + scope, words(most) + scope, most)
        for cause, asked, most, words, scope in measures
        if most is not None and asked > most
    ]


def enforce_site_limits(footprint: Footprint, seconds: int, limits: Limits) -> None:
    if over := excesses(footprint, seconds, limits):
        raise too_large({"this portal": over})


def spread_within(spec: Spec, limits_by_place: Mapping[str, Limits]) -> Spec:
    """Slurm fills one node before the next, so an even spread is spelled out where a limit rests on it."""
    nodes = spec.node_range[0]
    if nodes == 1 or spec.ntasks_per_node or spec.whole_nodes:
        return spec
    fullest_node = replace(spec, nodes=(1, 1), ntasks=spec.ntasks - nodes + 1).without("gpus")
    if not any(excesses(fullest_node.known_footprint(), 0, limits) for limits in limits_by_place.values()):
        return spec
    even = replace(spec, nodes=(nodes, nodes), ntasks_per_node=divide_up(spec.ntasks, nodes))
    for place, limits in limits_by_place.items():
        # Every node is now allocated in full, which can come to a few CPUs more.
        if over := excesses(even.known_footprint(), 0, limits):
            raise too_large({place: over})
    return even


def allows(place: str, over: list[Excess]) -> str:
    if bar := _bar_in(over):
        return f"{place} {bar}"
    bounds = [excess.allowed for excess in over if excess.allowed]
    clauses = [f"allows at most {' and '.join(bounds)}"] if bounds else []
    if len(bounds) < len(over):
        clauses.append("has none of the nodes asked for")
    return f"{place} {' and '.join(clauses)}"


def _bar_in(over: list[Excess]) -> str:
    return next((excess.allowed for excess in over if excess.cause == BARRED), "")


def too_large(misfits: dict[str, list[Excess]]) -> Refusal:
    """It speaks of the places that are open to the job, if there are any."""
    if all(map(_bar_in, misfits.values())):
        bars = ", and ".join(allows(place, over) for place, over in misfits.items())
        return Refusal(
            BARRED,
            "Change the job's resources, or tell the portal's administrators. "
            f"The cluster would not run this job: {bars}.",
        )
    misfits = {place: over for place, over in misfits.items() if not _bar_in(over)}
    found = [excess for over in misfits.values() for excess in over]
    asked = " and ".join(dict.fromkeys(excess.asked for excess in found))
    allowed = ", and ".join(allows(place, over) for place, over in misfits.items())
    # Later partitions are the roomier ones, so of the nearest misses the last tells most.
    nearest = min(reversed(misfits.values()), key=len)
    remedies = dict.fromkeys(
        " and ".join(dict.fromkeys(_REMEDIES[excess.cause] for excess in over))
        for over in reversed(misfits.values())
        if len(over) == len(nearest)
    )
    everywhere = [
        excess.cause
        for excess in nearest
        if all(excess.cause in {other.cause for other in over} for over in misfits.values())
    ]
    return Refusal(
        everywhere[0] if everywhere else nearest[0].cause,
        f"Ask for {' or '.join(remedies)} and run it again. This job asks for {asked}, but {allowed}.",
    )
