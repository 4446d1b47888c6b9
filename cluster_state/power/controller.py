"""Runs a pass of the power controller against the real scheduler, and keeps its list of nodes."""

import logging
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from cluster_state.commands import CommandMissing, NoAnswer, run_command
from cluster_state.control import CannotControl, NodeAction, controlled_system, snapshot_to_act_on
from cluster_state.gridengine import parse_listing
from cluster_state.model import BatchSystem, Power
from cluster_state.pool.controller import PoolController
from cluster_state.power.plan import Action, PowerPlan, Step, plan_power, record_after
from cluster_state.power.state import (
    Meter,
    NodeRecord,
    Phase,
    PowerMemory,
    PowerState,
    as_controlled,
    power_file,
)
from cluster_state.settings import ClusterSettings, PowerSettings
from cluster_state.slurm.nodes import parse_nodes, parse_settings
from cluster_state.snapshot import Snapshot

log = logging.getLogger(__name__)


class StepFailed(NoAnswer):
    """The scheduler answered, but the node is not as the step needs it."""


class NodeTaken(Exception):
    """A job got to the node first, which is nobody's fault."""


@dataclass(frozen=True)
class ActuatorContext:
    """What an actuator works with. `remember` puts a node's record on disk."""

    settings: PowerSettings
    timeout_seconds: float
    remember: Callable[[str, NodeRecord], None]

    def run(self, *command: str) -> str:
        return run_command(command, timeout_seconds=self.timeout_seconds)


class Actuator(Protocol):
    """What carries out the steps of a plan. It raises NoAnswer for one that it could not take."""

    def check_set_up(self) -> None: ...

    def take(self, step: Step, record: NodeRecord | None, now: float) -> None: ...


class SlurmActuator:
    """Sleep and waking by Slurm, which runs the site's programs and holds a POWER_DOWN back for a job."""

    def __init__(self, context: ActuatorContext) -> None:
        self._context = context

    def check_set_up(self) -> None:
        config = parse_settings(self._context.run("scontrol", "show", "config"))
        for key in ("SuspendProgram", "ResumeProgram"):
            if config.get(key, "(null)") == "(null)":
                raise CannotControl(f"Slurm's power saving is off: slurm.conf needs a {key}")
        if not re.match(r"\d", config.get("SuspendTime", "")):
            partitions = self._context.run("scontrol", "--oneliner", "--all", "show", "partition")
            if not re.search(r" SuspendTime=\d", partitions):
                raise CannotControl("Slurm's power saving is off: slurm.conf needs SuspendTime=31536000")

    def take(self, step: Step, record: NodeRecord | None, now: float) -> None:
        run, sleeps = self._context.run, step.action is Action.SLEEP
        request = "POWER_DOWN" if sleeps else "POWER_UP"
        run("scontrol", "update", f"NodeName={step.node}", f"State={request}")
        (node,) = parse_nodes(run("scontrol", "--oneliner", "--all", "show", "node", step.node))
        if request not in node.flags and node.power is (Power.ON if sleeps else Power.ASLEEP):
            raise StepFailed("Slurm took the command, but shows no change")
        self._context.remember(step.node, record_after(step, record, now))


class GridEngineActuator:
    """Sleep and waking on Grid Engine, by disabling a node's queues and running the site's commands.

    A record is on disk before its command runs, so a pass that dies leaves no queue disabled for good.
    """

    def __init__(self, context: ActuatorContext) -> None:
        self._context = context

    def check_set_up(self) -> None:
        if not self._context.settings.sleep_command:
            raise CannotControl("On Grid Engine, cluster.power needs `sleep_command` and `wake_command`")

    def take(self, step: Step, record: NodeRecord | None, now: float) -> None:
        if step.action is Action.SLEEP:
            self._sleep(step.node, now)
            return
        assert record
        if step.action is Action.REOPEN:
            self._enable(step.node, record.queues)
            self._context.remember(step.node, record_after(step, record, now))
            return
        self._context.remember(step.node, record_after(step, record, now))
        try:
            self._run_sites(self._context.settings.wake_command, step.node)
        except NoAnswer:
            self._context.remember(step.node, NodeRecord(Phase.FAILED_TO_WAKE, now, record.queues))
            raise

    def _sleep(self, node: str, now: float) -> None:
        context = self._context
        # Also those that a calendar or an alarm has closed, since they could open while the node goes down.
        queues = tuple(queue for queue, flags in self._flags(node).items() if "d" not in flags)
        if not queues:
            raise NodeTaken("an administrator has just disabled it")
        context.remember(node, NodeRecord(Phase.FALLING_ASLEEP, now, queues))
        try:
            context.run("qmod", "-d", *(f"{queue}@{node}" for queue in queues))
            self._check_closed_and_empty(node)
        except (NoAnswer, NodeTaken):
            # If enabling fails too, this record has the next pass try again.
            context.remember(node, NodeRecord(Phase.AWAKE, now, queues))
            self._enable(node, queues)
            context.remember(node, NodeRecord(Phase.AWAKE, now))
            raise
        try:
            self._run_sites(context.settings.sleep_command, node)
        except CommandMissing:
            context.remember(node, NodeRecord(Phase.FAILED_TO_SLEEP, now, queues))
            self._enable(node, queues)
            context.remember(node, NodeRecord(Phase.FAILED_TO_SLEEP, now))
            raise
        # After any other failure the node may yet go down, so its queues stay disabled until the time-out.

    def _check_closed_and_empty(self, name: str) -> None:
        listing = parse_listing(self._context.run("qhost", "-xml", "-q", "-j", "-h", name))
        instances = [each for each in listing.instances if each.host == name]
        if not instances or any("d" not in each.flags for each in instances):
            raise StepFailed("Grid Engine does not show all of its queues as disabled")
        if listing.rows or any(each.used or each.reserved for each in instances):
            raise NodeTaken("a job started there meanwhile")

    def _enable(self, node: str, queues: Sequence[str]) -> None:
        # `qmod` fails for a queue that has been deleted since.
        if disabled := [
            queue for queue, flags in self._flags(node).items() if queue in queues and "d" in flags
        ]:
            self._context.run("qmod", "-e", *(f"{queue}@{node}" for queue in disabled))
            if any("d" in flags for queue, flags in self._flags(node).items() if queue in disabled):
                raise StepFailed("Grid Engine took the command, but still shows a queue as disabled")

    def _flags(self, node: str) -> Mapping[str, str]:
        listing = parse_listing(self._context.run("qhost", "-xml", "-q", "-h", node))
        return {each.queue: each.flags for each in listing.instances if each.host == node}

    def _run_sites(self, command: Sequence[str] | None, node: str) -> None:
        assert command
        if not any("{node}" in word for word in command):
            command = (*command, "{node}")
        self._context.run(*(word.replace("{node}", node) for word in command))


ACTUATORS: Mapping[BatchSystem, Callable[[ActuatorContext], Actuator]] = {
    BatchSystem.SLURM: SlurmActuator,
    BatchSystem.GRIDENGINE: GridEngineActuator,
}


class PowerReport(NamedTuple):
    outcomes: list[NodeAction]
    plan: PowerPlan
    meter: Meter


class PowerController:
    def __init__(self, cluster: ClusterSettings) -> None:
        if cluster.power is None:
            raise CannotControl("bursar.yml has no section cluster.power. On Slurm, `power: {}` will do")
        self._cluster, self._settings = cluster, cluster.power
        self._system = controlled_system(cluster, "power", *ACTUATORS)
        self._file = power_file(cluster)
        self._state = PowerState()

    def memory(self) -> PowerMemory:
        return self._file.read().memory

    def add(self, names: Collection[str], always_on: bool) -> bool:
        """Whether anything changed. For a node under control already, it only sets or clears the mark."""
        nodes = snapshot_to_act_on(self._system, self._cluster).nodes_by_name
        if unknown := [name for name in names if name not in nodes]:
            raise CannotControl(
                f"The cluster has no node {unknown[0]}. Its names are like {next(iter(nodes))}"
            )
        with self._file.locked(wait=True):
            self._state = self._file.read()
            memory = self._state.memory
            marked = memory.always_on.union(names) if always_on else memory.always_on.difference(names)
            wanted = replace(memory, controlled=memory.controlled.union(names), always_on=marked)
            if wanted != memory:
                self._save(wanted)
                log.info("Under control%s: %s", ", and always on" * always_on, ",".join(names))
            return wanted != memory

    def remove(self, names: Collection[str]) -> bool:
        """Whether any was under control. The next pass wakes those that sleep."""
        with self._file.locked(wait=True):
            self._state = self._file.read()
            memory = self._state.memory
            if removed := [name for name in names if name in memory.controlled]:
                controlled = memory.controlled.difference(removed)
                self._save(replace(memory, controlled=controlled, always_on=memory.always_on & controlled))
                log.info("Out of control: %s", ",".join(removed))
            return bool(removed)

    def run(self, dry_run: bool = False) -> PowerReport:
        with nullcontext() if dry_run else self._file.locked():
            before = self._file.read()
            actuator = ACTUATORS[self._system](
                ActuatorContext(self._settings, self._cluster.timeout_seconds, self._remember)
            )
            actuator.check_set_up()
            snapshot = snapshot_to_act_on(self._system, self._cluster)
            draining = PoolController(self._cluster).draining_nodes(snapshot) if self._cluster.pool else set()
            plan = plan_power(snapshot, self._settings, before.memory, draining)
            meter = before.meter.advanced(as_controlled(snapshot, plan.memory.records), self._settings)
            if dry_run:
                return PowerReport([_outcome(step) for step in plan.steps], plan, meter)
            self._state = PowerState(meter=meter)
            self._save(plan.memory)
            for failure in plan.failures:
                log.error("%s", failure)
            for name, reason in plan.kept.items():
                log.debug("%s is wanted: %s", name, reason)
            outcomes = [self._take(step, actuator, snapshot) for step in plan.steps]
            return PowerReport([outcome for outcome in outcomes if outcome], plan, meter)

    def _take(self, step: Step, actuator: Actuator, snapshot: Snapshot) -> NodeAction | None:
        """None for a step that has turned out to be out of date."""
        now = time.time()
        # The site's commands may be slow. Waking is harmless however late, and jobs wait for it.
        if step.action is Action.SLEEP and not snapshot.is_fresh(now, self._cluster.max_snapshot_age_seconds):
            log.info("%s is left to the next pass, since this one's snapshot has grown old", step.node)
            return None
        log.info("%s: %s, because %s", *_outcome(step)[:3])
        try:
            actuator.take(step, self._state.memory.records.get(step.node), now)
        except NodeTaken as why:
            log.info("%s stays awake: %s", step.node, why)
            return None
        except NoAnswer as error:
            log.error("%s did not %s: %s", step.node, step.action.value, error)
            return _outcome(step, str(error))
        return _outcome(step)

    def _remember(self, node: str, record: NodeRecord) -> None:
        memory = self._state.memory
        self._save(replace(memory, records={**memory.records, node: record}))

    def _save(self, memory: PowerMemory) -> None:
        self._state = replace(self._state, memory=memory)
        self._file.write(self._state)


def _outcome(step: Step, error: str = "") -> NodeAction:
    return NodeAction(step.node, step.action.value, step.reason, error)
