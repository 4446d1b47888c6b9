"""Cores that can run tasks now: a pilot's, those of the job that we are in, or this host's."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from cluster_state.commands import NoAnswer, run_command
from cluster_state.hostlists import expand_hosts
from replica_exchange.errors import RunFailed
from replica_exchange.pilots.workspace import Workspace
from replica_exchange.settings import Launch


@dataclass(frozen=True)
class Node:
    name: str
    cores: int


@dataclass(frozen=True)
class Allocation:
    name: str
    workspace: Workspace
    launch: Launch
    nodes: tuple[Node, ...]
    # Without one, tasks are plain processes.
    slurm_job_id: str | None = None

    @property
    def cores(self) -> int:
        return sum(node.cores for node in self.nodes)

    def cancel_steps(self) -> None:
        """Those that nobody waits for any more still hold their cores."""
        login = self.workspace.login
        listing = ["squeue", "--steps", "--noheader", f"--jobs={self.slurm_job_id}", "--format=%i"]
        steps = run_command(listing, login=login).split()
        if tasks := [step for step in steps if step.rpartition(".")[2].isdecimal()]:
            with contextlib.suppress(NoAnswer):  # they may have just ended
                run_command(["scancel", "--quiet", *tasks], login=login)


class AllocationSource(Protocol):
    """Where a run's allocations come from."""

    def wait_for_allocations(self) -> Sequence[Allocation]:
        """Those that can be used now, and at least one. Raises RunFailed if none is ever going to come."""

    def has_ended(self, allocation: Allocation) -> bool:
        """As far as is known."""

    def is_sound(self, allocation: Allocation) -> bool:
        """Whether Slurm, asked now, says that it runs."""

    def give_up(self, allocation: Allocation, reason: str) -> None: ...

    def note_contact(self, allocation: Allocation, trouble: str | None) -> None:
        """Whether its site could be reached, and files staged."""


@dataclass(frozen=True)
class OwnCores:
    """An allocation that lasts as long as this process."""

    allocation: Allocation

    def wait_for_allocations(self) -> Sequence[Allocation]:
        return [self.allocation]

    def has_ended(self, allocation: Allocation) -> bool:
        return False

    def is_sound(self, allocation: Allocation) -> bool:
        return True

    def give_up(self, allocation: Allocation, reason: str) -> None:
        raise RunFailed(f"No replica can run on {allocation.name}: {reason}.")

    def note_contact(self, allocation: Allocation, trouble: str | None) -> None:
        if trouble:
            self.give_up(allocation, trouble)


def nodes_of(cpus_per_node: str, node_list: str) -> tuple[Node, ...]:
    """From a job's variables, such as `16(x2),4` and `node[1-3]`. Raises ValueError."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", cpus_per_node)
    cores = [int(cpus) for cpus, repeats in groups for _ in range(int(repeats or 1))]
    return tuple(Node(*pair) for pair in zip(expand_hosts(node_list), cores, strict=True))


def surrounding_job(workspace: Workspace, launch: Launch) -> Allocation | None:
    """The Slurm job in which this process runs, unless it is in a step, which has taken the job's cores."""
    names = ("SLURM_JOB_ID", "SLURM_JOB_CPUS_PER_NODE", "SLURM_JOB_NODELIST")
    job_id, cpus_per_node, node_list = (os.environ.get(name) for name in names)
    if not (job_id and cpus_per_node and node_list) or "SLURM_STEP_ID" in os.environ:
        return None
    return Allocation(f"Slurm job {job_id}", workspace, launch, nodes_of(cpus_per_node, node_list), job_id)


def this_host(workspace: Workspace, launch: Launch, cores: int | None) -> Allocation:
    return Allocation("this host", workspace, launch, (Node("", cores or len(os.sched_getaffinity(0))),))
