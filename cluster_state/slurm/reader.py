"""A snapshot of Slurm, by commands that any user may run."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from cluster_state.commands import run_command
from cluster_state.model import BatchSystem, Job, Needs, Queue
from cluster_state.outputs import Outputs
from cluster_state.slurm import queued
from cluster_state.slurm.nodes import (
    parse_nodes,
    parse_partitions,
    parse_processors,
    parse_rules,
    parse_settings,
)
from cluster_state.snapshot import Snapshot

_SETTINGS_USED = (
    *("SLURM_VERSION", "SelectType", "SelectTypeParameters", "PrivateData", "EnforcePartLimits"),
    *("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode", "JobDefaults"),
    *("ClusterName", "SlurmUser", "PreemptType", "JobSubmitPlugins", "CliFilterPlugins"),
    *("AccountingStorageType", "AccountingStorageEnforce", "AccountingStorageTRES"),
)


def fetch(server: str | None, timeout_seconds: float) -> Outputs:
    """`server` names a cluster other than the local one."""
    where = f"--clusters={server}" if server else "--local"

    def ask(program: str, *arguments: str) -> str:
        return run_command([program, where, "--all", *arguments], timeout_seconds=timeout_seconds)

    settings = parse_settings(ask("scontrol", "show", "config"))
    if os.geteuid() == 0 or settings.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        settings.pop("PrivateData", None)  # nothing is hidden from these two
    partitions = ask("scontrol", "--oneliner", "show", "partition")
    columns = queued.squeue_format(settings.get("SLURM_VERSION", ""))
    # Nodes last: a job that starts meanwhile then makes its node look busy, never idle.
    jobs = ask("squeue", "--array", "--noheader", "--noconvert", f"--Format={columns}")
    exclusions = ask("squeue", "--states=PENDING", "--noheader", f"--format={queued.EXCLUSIONS_FORMAT}")
    jobs += "".join(line[0] for line in queued.EXCLUSION.finditer(exclusions))
    nodes = ask("scontrol", "--oneliner", "--details", "show", "node")
    kept = "".join(f"{name} = {settings[name]}\n" for name in _SETTINGS_USED if name in settings)
    return Outputs(nodes, jobs, kept + partitions)


def parse(outputs: Outputs, taken_at: float) -> Snapshot:
    nodes = [] if outputs.nodes is None else parse_nodes(outputs.nodes)
    jobs = [] if outputs.jobs is None else queued.parse_jobs(outputs.jobs)
    if outputs.queues is None:
        names = {name for node in nodes for name in node.queues} | {
            name for job in jobs for name in job.queues
        }
        queues = [Queue(name) for name in sorted(names)]
    else:
        queues = parse_partitions(outputs.queues, nodes, parse_processors(outputs.nodes or ""))
    starting = {queue.name for queue in queues if queue.starts_jobs}
    settings = parse_settings(outputs.queues or "")
    slurmd_version = re.search(r" Version=(\d\S*)", outputs.nodes or "")
    cluster = Snapshot(
        BatchSystem.SLURM,
        taken_at,
        nodes=tuple(
            node._replace(blocked_slots=node.slots) if starting.isdisjoint(node.queues) else node
            for node in nodes
        ),
        queues=tuple(queues),
        jobs=(),
        version=settings.get("SLURM_VERSION") or (slurmd_version[1] if slurmd_version else ""),
        lists_all_jobs=outputs.jobs is not None and "jobs" not in settings.get("PrivateData", ""),
        needs_every_queue=settings.get("EnforcePartLimits") == "ALL",
        rules=parse_rules(settings),
    )
    return replace(cluster, jobs=tuple(_spread_where_needed(jobs, cluster) if nodes else jobs))


def _spread_where_needed(jobs: Sequence[Job], cluster: Snapshot) -> Iterator[Job]:
    """squeue gives the fewest nodes that a waiting job might take, judged by its CPUs alone.

    Slurm accepted the job, so if that many cannot hold its memory or GPUs, it is free to take more.
    """

    @cache
    def must_spread(needs: Needs, queues: tuple[str, ...]) -> bool:
        return not any(cluster.capacity(queue, needs).could_ever_hold(needs) for queue in queues)

    for job in jobs:
        if job.placement or not must_spread(job.needs, job.queues):
            yield job
        else:
            gpus_per_node = min(1, job.needs.gpus_per_node)
            yield job._replace(needs=job.needs._replace(spreads=True, gpus_per_node=gpus_per_node))
