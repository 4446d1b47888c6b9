"""The commands that move nodes and release jobs. None of them affects a job that is running."""

import re
from collections.abc import Callable, Sequence

from cluster_state.commands import run_command
from cluster_state.hostlists import expand_hosts, fold_hosts
from cluster_state.model import BatchSystem, Node
from cluster_state.outputs import UnreadableOutput

# Moves the nodes from one side to the other within a time limit for each command, or raises NoAnswer.
Actuator = Callable[[Sequence[Node], str, str, float], None]

_JOBS_PER_COMMAND = 1000


def _on_slurm(nodes: Sequence[Node], source: str, target: str, timeout_seconds: float) -> None:
    """Adding comes first: a pass that dies leaves a node in both partitions, never in neither."""
    names = {node.name for node in nodes}
    for partition, edit in ((target, set.union), (source, set.difference)):
        # Slurm 22.05 has no `Nodes+=`, and only the partition itself lists its powered-down cloud nodes.
        show = ("scontrol", "--oneliner", "--all", "show", "partition", partition)
        listed = re.search(r" Nodes=(\S*) ", run_command(show, timeout_seconds=timeout_seconds))
        if listed is None:
            raise UnreadableOutput(f"Slurm does not list the nodes of partition {partition}")
        hosts = edit(set(expand_hosts(listed[1])) - {"(null)"}, names)
        update = ("scontrol", "update", f"PartitionName={partition}", f"Nodes={fold_hosts(hosts)}")
        run_command(update, timeout_seconds=timeout_seconds)


def _on_torque(nodes: Sequence[Node], source: str, target: str, timeout_seconds: float) -> None:
    """The server applies the attributes of one directive together, or none of them."""
    for node in nodes:
        adding = "" if target in node.features else f"properties += {target},"
        directive = f"set node {node.name} {adding}properties -= {source}"
        run_command(("qmgr", "-c", directive), timeout_seconds=timeout_seconds)


def release_on_slurm(job_ids: Sequence[str], timeout_seconds: float) -> None:
    for start in range(0, len(job_ids), _JOBS_PER_COMMAND):
        listed = ",".join(job_ids[start : start + _JOBS_PER_COMMAND])
        run_command(("scontrol", "release", listed), timeout_seconds=timeout_seconds)


ACTUATORS: dict[BatchSystem, Actuator] = {BatchSystem.SLURM: _on_slurm, BatchSystem.TORQUE: _on_torque}
