"""The least that Slurm must find for a job, by its specification alone."""

from contextlib import suppress
from dataclasses import replace

from cluster_state.hostlists import expand_hosts
from cluster_state.model import Needs
from cluster_state.slurm.nodes import count_gres
from cluster_state.slurm.queued import parse_constraint
from galaxy_runner.policy.slurm_limits import is_of_gpus
from galaxy_runner.spec import Spec
from galaxy_runner.spec.model import ALL_MEMORY


def needs_of(spec: Spec) -> Needs:
    """A footprint, in contrast, is the most that the job may occupy."""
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
        gres=_gres_on_every_node(spec, is_one_node=most == 1 and not spreads),
    )


def _gres_on_every_node(spec: Spec, is_one_node: bool) -> tuple[tuple[str, int], ...]:
    """Types of GPU and their parts by count. Other amounts vary too much to index the nodes by each."""
    if not spec.options:
        return ()
    counts = dict(count_gres(spec.value_of("gres") or ""))
    for option, times in (("gpus-per-node", 1), ("gpus-per-task", spec.ntasks), ("gpus", 1)):
        entries = (f"gpu:{entry}" for entry in (spec.value_of(option) or "0").split(","))
        asked = dict(count_gres(",".join(entries)))
        if is_one_node or option == "gpus-per-node":
            counts |= {name: count * times for name, count in asked.items() if count}
        elif len(asked) == 2:  # Of two types, a node may have either.
            counts |= {name: 1 if option == "gpus" else count for name, count in asked.items()}
    counts.pop("gpu", None)
    return tuple((name, count if is_of_gpus(name) else 1) for name, count in sorted(counts.items()) if count)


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
