"""Runs a pass of the pool against the real scheduler. None of its commands affects a running job."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cluster_state.commands import NoAnswer, run_command
from cluster_state.control import CannotControl, NodeAction, StateFile, controlled_system, snapshot_to_act_on
from cluster_state.hostlists import expand_hosts, fold_hosts
from cluster_state.model import BatchSystem, Node
from cluster_state.outputs import UnreadableOutput
from cluster_state.pool.plan import (
    ManualMove,
    Move,
    PoolMembership,
    PoolMemory,
    PoolPlan,
    is_draining,
    jobs_to_release,
    plan_order,
    plan_pool,
)
from cluster_state.readers import read_cluster
from cluster_state.settings import ClusterSettings, PoolLimits, PoolSettings
from cluster_state.snapshot import Snapshot

# Moves the nodes from one side to the other within a time limit for each command, or raises NoAnswer.
Actuator = Callable[[Sequence[Node], str, str, float], None]

_JOBS_PER_COMMAND = 1000

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class PoolState:
    """What the pool keeps on disk between passes."""

    memory: PoolMemory = field(default_factory=PoolMemory)
    # Set by flags. They outrank bursar.yml.
    limits: dict[str, int | float] = field(default_factory=dict)


class PoolReport(NamedTuple):
    outcomes: list[NodeAction]
    plan: PoolPlan


class PoolController:
    def __init__(self, cluster: ClusterSettings) -> None:
        if cluster.pool is None:
            raise CannotControl("bursar.yml has no section cluster.pool. It needs at least `candidates`")
        self._cluster, self._configured = cluster, cluster.pool
        self._file = StateFile(cluster.state_directory / "bursar-pool.json", PoolState)

    def state(self) -> PoolState:
        return self._file.read()

    def settings(self, state: PoolState) -> PoolSettings:
        try:
            return PoolSettings.model_validate(self._configured.model_dump() | state.limits)
        except ValueError:
            raise CannotControl(f"{self._file.path} holds a limit that cannot be. Reset it with -r") from None

    def store_limits(self, limits: PoolLimits, reset: bool, dry_run: bool) -> tuple[PoolState, bool]:
        """The state with these limits, and whether the stored one has changed."""
        with nullcontext() if dry_run else self._file.locked(wait=True):
            before = self.state()
            kept = {} if reset else before.limits
            state = replace(before, limits=kept | limits.model_dump(exclude_unset=True))
            if changed := state != before and not dry_run:
                self._file.write(state)
                log.info("The stored limits are now %s", state.limits or "none")
        return state, changed

    def snapshot(self) -> Snapshot:
        system = controlled_system(self._cluster, "pool", *ACTUATORS)
        snapshot, settings = snapshot_to_act_on(system, self._cluster), self._configured
        is_slurm = system is BatchSystem.SLURM
        for name in (settings.name, settings.ordinary) if is_slurm else (settings.job_queue,):
            if name not in snapshot.queues_by_name:
                raise CannotControl(
                    f"cluster.pool needs the {'partition' if is_slurm else 'queue'} {name}, "
                    f"but {system.value} has only {', '.join(snapshot.queues_by_name)}"
                )
        sides = PoolMembership(snapshot, settings)
        if settings.listed_names.isdisjoint(sides.ordinary | sides.members):
            raise CannotControl(
                f"cluster.pool.candidates names no node of {settings.ordinary} or {settings.name}. "
                f"The cluster's names are like {snapshot.nodes[0].name}"
            )
        return snapshot

    def draining_nodes(self, snapshot: Snapshot) -> set[str]:
        """With those that a reconfiguration has put out for the moment."""
        settings = self._configured
        floating = PoolMembership(snapshot, settings).members.keys() & settings.listed_names
        names = floating | self.state().memory.members
        return {
            node.name
            for node in snapshot.nodes
            if node.name in names and is_draining(node, snapshot, settings)
        }

    def run(self, order: ManualMove | None = None, dry_run: bool = False) -> PoolReport:
        with nullcontext() if dry_run else self._file.locked(wait=order is not None):
            state = self.state()
            settings, snapshot = self.settings(state), self.snapshot()
            if order:
                plan = plan_order(order, snapshot, settings, state.memory)
            else:
                plan = plan_pool(snapshot, settings, state.memory)
            if dry_run:
                return PoolReport([*map(_outcome, plan.moves), *self._release(snapshot, dry_run)], plan)
            for remark in (*(f"{name} is kept: {why}" for name, why in plan.kept.items()), *plan.notes):
                log.debug("%s", remark)

            def remember(also: set[str]) -> None:
                self._file.write(
                    replace(state, memory=replace(plan.memory, members=plan.memory.members | also))
                )

            # A node stays on record until it is known to have left.
            remember({move.node for move in plan.moves} & state.memory.members)
            errors: dict[str, str] = {}
            if plan.moves:
                snapshot, errors = self._move(plan.moves, snapshot, settings)
                remember(errors.keys() & state.memory.members)
            moved = [_outcome(move, errors.get(move.node, "")) for move in plan.moves]
            return PoolReport([*moved, *self._release(snapshot, dry_run)], plan)

    def _release(self, snapshot: Snapshot, dry_run: bool) -> list[NodeAction]:
        job_ids = [job.id for job in jobs_to_release(snapshot, self._configured)]
        reason, cause = "Slurm held it for want of a node that is now back", ""
        if job_ids and not dry_run:
            log.info("job %s: release, because %s", ", ".join(job_ids), reason)
            try:
                release_on_slurm(job_ids, self._cluster.timeout_seconds)
            except NoAnswer as error:
                cause = " ".join(str(error).split())
                log.error("The jobs were not all released: %s", cause)
        return [NodeAction(f"job {job_id}", "release", reason, cause) for job_id in job_ids]

    def _move(
        self, moves: tuple[Move, ...], snapshot: Snapshot, settings: PoolSettings
    ) -> tuple[Snapshot, dict[str, str]]:
        """Returns a second look at the cluster, and by its evidence what went wrong with each node."""
        for move in moves:
            log.info("%s: %s, because %s", *_outcome(move)[:3])
        actuator, timeout_seconds = ACTUATORS[snapshot.batch_system], self._cluster.timeout_seconds
        pool, ordinary = settings.name, settings.ordinary
        cause = "the scheduler took the command, but shows no change"
        try:
            # No node joins until the others have left, or the pool could pass its limits.
            for joins, source, target in ((False, pool, ordinary), (True, ordinary, pool)):
                if nodes := [snapshot.nodes_by_name[move.node] for move in moves if move.joins == joins]:
                    actuator(nodes, source, target, timeout_seconds)
        except NoAnswer as error:
            cause = " ".join(str(error).split())
        snapshot = read_cluster(snapshot.batch_system, timeout_seconds=timeout_seconds)
        after = PoolMembership(snapshot, settings)
        errors = {}
        for move in moves:
            if move.node not in (after.members if move.joins else after.ordinary.keys() - after.half_moved):
                errors[move.node] = cause
                log.error("%s did not %s: %s", move.node, _outcome(move).action, cause)
        return snapshot, errors


def _outcome(move: Move, error: str = "") -> NodeAction:
    return NodeAction(move.node, "join" if move.joins else "leave", move.reason, error)
