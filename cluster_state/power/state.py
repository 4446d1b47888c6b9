"""The power controller's state: each node's phase, and the meter. `status`, `glue` and `metrics` read it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from cluster_state.control import StateFile
from cluster_state.model import BatchSystem, Node, NodeState, Power
from cluster_state.settings import ClusterSettings, PowerSettings
from cluster_state.snapshot import Snapshot

_SLURM_GAVE_UP = "ResumeTimeout reached"

JOULES_PER_KWH = 3.6e6
# Nobody knows what the cluster did in a longer gap between passes.
_LONGEST_GAP_SECONDS = 3600


class Phase(str, Enum):
    FALLING_ASLEEP = "falling-asleep"
    ASLEEP = "asleep"
    WAKING = "waking"
    AWAKE = "awake"
    FAILED_TO_SLEEP = "failed-to-sleep"
    FAILED_TO_WAKE = "failed-to-wake"


@dataclass(frozen=True)
class NodeRecord:
    """What was last done to a node."""

    phase: Phase
    since: float
    # Grid Engine's queues that the controller disabled there, and so the only ones that it will enable.
    queues: tuple[str, ...] = ()


@dataclass(frozen=True)
class Arrivals:
    """How many jobs of one size have come, with the older ones fading: one count for each time scale."""

    width: int
    nodes: int
    queues: tuple[str, ...]
    counts: tuple[float, float]
    counted_at: float


@dataclass(frozen=True)
class PowerMemory:
    """What the controller remembers between passes."""

    controlled: frozenset[str] = frozenset()
    always_on: frozenset[str] = frozenset()
    # One stays after its node is taken out of control, until the node is awake.
    records: Mapping[str, NodeRecord] = field(default_factory=dict)
    idle_since: Mapping[str, float] = field(default_factory=dict)
    arrivals: tuple[Arrivals, ...] = ()
    seen_at: float | None = None

    def phases(self) -> dict[str, Phase]:
        """Of the nodes under control, and of those that have been removed but are not yet awake."""
        known = {
            name: record.phase for name, record in self.records.items() if record.phase is not Phase.AWAKE
        }
        return {name: known.get(name, Phase.AWAKE) for name in sorted(self.controlled | known.keys())}


FAILURES = (Phase.FAILED_TO_SLEEP, Phase.FAILED_TO_WAKE)
_POWER_OF = {
    Phase.FALLING_ASLEEP: Power.FALLING_ASLEEP,
    Phase.ASLEEP: Power.ASLEEP,
    Phase.WAKING: Power.WAKING,
}


class PhaseChanges(NamedTuple):
    records: dict[str, NodeRecord]
    # Nodes whose disabled queues are to be enabled, with the reason.
    reopened: dict[str, str]
    # Those that came to light in this pass.
    failures: list[str]


def as_controlled(snapshot: Snapshot, records: Mapping[str, NodeRecord]) -> Snapshot:
    """In Grid Engine, a node that was put to sleep only looks disabled and down."""
    if snapshot.batch_system is not BatchSystem.GRIDENGINE or not records:
        return snapshot

    def shown(node: Node) -> Node:
        record = records.get(node.name)
        if record is None or record.phase not in _POWER_OF:
            return node
        caps = tuple(cap._replace(is_open=cap.queue in record.queues) for cap in node.queue_slots)
        return node._replace(state=NodeState.UP, power=_POWER_OF[record.phase], queue_slots=caps)

    return snapshot.with_nodes(map(shown, snapshot.nodes))


def track_nodes(snapshot: Snapshot, settings: PowerSettings, memory: PowerMemory) -> PhaseChanges:
    """Follows each node through falling asleep and waking, by what the scheduler shows."""
    progress = PhaseChanges({}, {}, [])
    now = snapshot.taken_at
    is_slurm = snapshot.batch_system is BatchSystem.SLURM
    records = dict(memory.records)
    for node in snapshot.nodes:
        before = records.get(node.name)
        if is_slurm:
            if before is None and (node.power is Power.ON or node.name not in memory.controlled):
                continue
            record = _on_slurm(node, before, now, settings)
        elif before is None:
            continue
        else:
            record, reason = _on_grid_engine(node, before, now, settings)
            if reason:
                progress.reopened[node.name] = reason
        if record is before and record and record.phase is Phase.ASLEEP:
            progress.records[node.name] = record
        elif record and not _has_lapsed(record, now, settings):
            progress.records[node.name] = record
            if record.phase in FAILURES and (before is None or before.phase is not record.phase):
                progress.failures.append(describe_failure(node.name, record))
    return progress


def describe_failure(name: str, record: NodeRecord) -> str:
    return f"{name} failed to {'wake' if record.phase is Phase.FAILED_TO_WAKE else 'fall asleep'}"


def _has_lapsed(record: NodeRecord, now: float, settings: PowerSettings) -> bool:
    if record.queues:
        return False
    if record.phase is Phase.AWAKE:
        return now - record.since >= settings.min_awake_seconds
    return record.phase is Phase.FAILED_TO_SLEEP and now - record.since >= settings.retry_seconds


def _on_slurm(
    node: Node, record: NodeRecord | None, now: float, settings: PowerSettings
) -> NodeRecord | None:
    """Slurm knows the power state, and also wakes nodes by itself."""
    phase = record.phase if record else None
    is_overdue = record is not None and now - record.since > settings.timeout_seconds

    def becomes(new: Phase) -> NodeRecord | None:
        return record if phase is new else NodeRecord(new, now)

    if node.state is NodeState.DOWN:
        has_failed = phase is Phase.WAKING or node.reason.startswith(_SLURM_GAVE_UP)
        return becomes(Phase.FAILED_TO_WAKE) if has_failed or phase is Phase.FAILED_TO_WAKE else None
    if node.power is Power.ON:
        if phase is Phase.FALLING_ASLEEP and "POWER_DOWN" in node.flags:
            return becomes(Phase.FAILED_TO_SLEEP) if is_overdue and node.is_empty else record
        return record if phase is Phase.FAILED_TO_SLEEP else becomes(Phase.AWAKE)
    if node.power is Power.FALLING_ASLEEP:
        return becomes(Phase.FALLING_ASLEEP)
    if node.power is Power.WAKING or "POWER_UP" in node.flags:
        has_failed = phase is Phase.FAILED_TO_WAKE or (phase is Phase.WAKING and is_overdue)
        return becomes(Phase.FAILED_TO_WAKE if has_failed else Phase.WAKING)
    return becomes(Phase.ASLEEP)


def _on_grid_engine(
    node: Node, record: NodeRecord, now: float, settings: PowerSettings
) -> tuple[NodeRecord, str]:
    """Also says why its queues are to be enabled, if they are. They stay on record until they have been."""
    answers = node.state is not NodeState.DOWN
    age = now - record.since

    def becomes(phase: Phase) -> NodeRecord:
        return NodeRecord(phase, now, record.queues)

    if record.phase is Phase.FALLING_ASLEEP:
        if not answers:
            return becomes(Phase.ASLEEP), ""
        if age > settings.timeout_seconds:
            return becomes(Phase.FAILED_TO_SLEEP), "it did not fall asleep"
        return record, ""
    if record.phase in (Phase.AWAKE, Phase.FAILED_TO_SLEEP):
        return record, "its queues were left disabled" if record.queues else ""
    if answers:
        return becomes(Phase.AWAKE), "it is awake"
    if record.phase is Phase.WAKING and age > settings.timeout_seconds:
        return becomes(Phase.FAILED_TO_WAKE), ""
    if record.phase is Phase.FAILED_TO_WAKE and age >= settings.retry_seconds:
        return becomes(Phase.ASLEEP), ""
    return record, ""


@dataclass(frozen=True)
class Meter:
    """The cluster's power and energy, estimated from the configured watts. The totals never fall."""

    read_at: float | None = None
    watts: float = 0
    # What the sleeping nodes would draw besides, were they idle.
    saved_watts: float = 0
    used_joules: float = 0
    saved_joules: float = 0

    def advanced(self, snapshot: Snapshot, settings: PowerSettings) -> "Meter":
        """The last reading holds until this one. A node that is down draws nothing."""
        now, watts, saved_watts = snapshot.taken_at, 0.0, 0.0
        for node in snapshot.nodes:
            if node.state is NodeState.DOWN:
                continue
            draw = settings.draw_of(node.name, node.slots)
            if node.power is Power.ASLEEP:
                watts += draw.asleep
                saved_watts += draw.idle - draw.asleep
            else:
                watts += draw.idle + (draw.busy - draw.idle) * min(1, node.used_slots / max(node.slots, 1))
        seconds = 0 if self.read_at is None else min(max(0, now - self.read_at), _LONGEST_GAP_SECONDS)
        used_joules = self.used_joules + self.watts * seconds
        return Meter(now, watts, saved_watts, used_joules, self.saved_joules + self.saved_watts * seconds)

    def describe(self) -> dict[str, float]:
        return {
            "watts": self.watts,
            "saved_watts": self.saved_watts,
            "energy_used_kwh": self.used_joules / JOULES_PER_KWH,
            "energy_saved_kwh": self.saved_joules / JOULES_PER_KWH,
        }

    def __str__(self) -> str:
        used, saved = self.used_joules / JOULES_PER_KWH, self.saved_joules / JOULES_PER_KWH
        return f"{self.watts:,.0f} W now; {used:,.1f} kWh used and {saved:,.1f} kWh saved so far (estimates)"


@dataclass(frozen=True)
class PowerState:
    memory: PowerMemory = field(default_factory=PowerMemory)
    meter: Meter = field(default_factory=Meter)


def power_file(cluster: ClusterSettings) -> StateFile[PowerState]:
    return StateFile(cluster.state_directory / "bursar-power.json", PowerState)


def with_sleepers(snapshot: Snapshot, cluster: ClusterSettings) -> Snapshot:
    """Shows the nodes that the controller has put to sleep as sleeping, where the scheduler cannot."""
    if cluster.power is None or snapshot.batch_system is not BatchSystem.GRIDENGINE:
        return snapshot
    return as_controlled(snapshot, power_file(cluster).read().memory.records)


def meter_now(snapshot: Snapshot, cluster: ClusterSettings) -> Meter | None:
    """None where no power is configured. It writes nothing."""
    return power_file(cluster).read().meter.advanced(snapshot, cluster.power) if cluster.power else None
