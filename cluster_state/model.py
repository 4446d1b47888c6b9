"""Nodes, queues and jobs, in the same terms for every batch system. Times are epoch seconds."""

from enum import Enum
from typing import NamedTuple


class BatchSystem(str, Enum):
    SLURM = "slurm"
    HTCONDOR = "htcondor"
    GRIDENGINE = "gridengine"
    TORQUE = "torque"


class NodeState(str, Enum):
    """Whether a node is in service."""

    UP = "up"
    # Drained, offline or disabled by an administrator. Its jobs run on.
    CLOSED = "closed"
    RESERVED = "reserved"
    DOWN = "down"


class Power(str, Enum):
    """Whether a node is awake."""

    ON = "on"
    FALLING_ASLEEP = "falling-asleep"
    ASLEEP = "asleep"
    WAKING = "waking"


class JobState(str, Enum):
    RUNNING = "running"
    SUSPENDED = "suspended"
    WAITING = "waiting"
    # By a person, a dependency, a start time or an error.
    HELD = "held"


class Shape(NamedTuple):
    """The size of a node, or of what is left on it. Memory is None where the scheduler does not say."""

    slots: int
    memory_mb: int | None = None
    gpus: int = 0


class Needs(NamedTuple):
    """What a job asks for."""

    slots: int = 1
    nodes: int = 1
    # Whether it may take more nodes than `nodes`.
    spreads: bool = False
    min_slots_per_node: int = 1
    memory_mb_per_node: int = 0
    memory_mb_per_slot: int = 0
    gpus_per_node: int = 0
    seconds: int | None = None
    whole_nodes: bool = False
    # A node must have one feature of each set.
    features: tuple[frozenset[str], ...] = ()
    # If any are named, no other node will do.
    hosts: frozenset[str] = frozenset()
    # A task's slots cannot be divided among nodes.
    slots_per_task: int = 1
    excluded_hosts: frozenset[str] = frozenset()
    # What each node must have besides, as in `Node.gres`.
    gres: tuple[tuple[str, int], ...] = ()

    @property
    def size(self) -> tuple[object, ...]:
        """Equal for jobs that differ only in their time limits."""
        return self[:_SECONDS_AT] + self[_SECONDS_AT + 1 :]

    @property
    def is_choosy(self) -> bool:
        """Whether a node's name, features or devices can rule it out."""
        return bool(self.features or self.hosts or self.excluded_hosts or self.gres)

    @property
    def slots_per_node(self) -> int:
        """On the fullest node, when the job is laid out as thinly as it allows."""
        return max(self.min_slots_per_node, 1 if self.spreads else -(-self.slots // self.nodes))

    def slots_within(self, shape: Shape) -> int:
        """How many of its slots the job could put there."""
        slots, memory_mb, gpus = shape
        if memory_mb is not None:
            if memory_mb < self.memory_mb_per_node:
                return 0
            if self.memory_mb_per_slot:
                slots = min(slots, memory_mb // self.memory_mb_per_slot)
        slots -= slots % self.slots_per_task
        return slots if slots >= self.min_slots_per_node and gpus >= self.gpus_per_node else 0


_SECONDS_AT = Needs._fields.index("seconds")


class SlotCounts(NamedTuple):
    """Slots by state. `used`, `free`, `sleeping` and `unavailable` add up to `total`."""

    total: int = 0
    used: int = 0
    free: int = 0
    sleeping: int = 0
    unavailable: int = 0
    # Unused on a node that is switched on and answers, whether free or not.
    wasted: int = 0


class Part(NamedTuple):
    """A division of a node that no job can cross: one of HTCondor's static or partitionable slots."""

    size: Shape
    vacancy: Shape


class QueueSlots(NamedTuple):
    """A queue's own cap on a node, as Grid Engine has."""

    queue: str
    total: int
    free: int
    is_open: bool = True


class Node(NamedTuple):
    name: str
    slots: int
    used_slots: int = 0
    memory_mb: int | None = None
    used_memory_mb: int = 0
    gpus: int = 0
    used_gpus: int = 0
    features: frozenset[str] = frozenset()
    queues: tuple[str, ...] = ()
    state: NodeState = NodeState.UP
    power: Power = Power.ON
    # Unused, but the scheduler would not hand them out.
    blocked_slots: int = 0
    # A job that holds no slot any more is still cleaning up.
    is_finishing: bool = False
    last_busy_at: float | None = None
    reason: str = ""
    # The scheduler's own words for the state.
    flags: frozenset[str] = frozenset()
    parts: tuple[Part, ...] = ()
    queue_slots: tuple[QueueSlots, ...] = ()
    # For each way in which it shares its GPUs among jobs, such as Slurm's `shard`: the parts of one GPU.
    parts_per_gpu: tuple[tuple[str, int], ...] = ()
    # The most that one job can have of each of Slurm's generic resources, such as `gpu:a100` or `shard`.
    gres: tuple[tuple[str, int], ...] = ()

    @property
    def free_memory_mb(self) -> int | None:
        return None if self.memory_mb is None else max(0, self.memory_mb - self.used_memory_mb)

    @property
    def free_slots(self) -> int:
        """How many one-slot jobs could start here now."""
        if self.state is not NodeState.UP or self.power is not Power.ON or self.free_memory_mb == 0:
            return 0
        return max(0, self.slots - self.used_slots - self.blocked_slots)

    @property
    def is_empty(self) -> bool:
        """Memory counts, because it may be the only trace of somebody else's suspended job."""
        return not (self.used_slots or self.used_memory_mb or self.is_finishing)

    def is_in_service(self, queue: str | None = None) -> bool:
        """Whether it takes jobs, if need be after waking or after its present jobs."""
        cap = self._cap(queue)
        return self.state is NodeState.UP and (cap is None or cap.is_open)

    def slot_counts(self, queue: str | None = None) -> SlotCounts:
        cap = self._cap(queue)
        total = min(self.slots, cap.total) if cap else self.slots
        used = min(self.used_slots, total)
        free = min(self.free_slots, cap.free) if cap else self.free_slots
        # A small queue may still be open on a host where a larger one is busy.
        used = min(used, total - free)
        is_on = self.power is Power.ON
        sleeping = total - used if self.state is NodeState.UP and not is_on else 0
        wasted = total - used if is_on and self.state is not NodeState.DOWN else 0
        return SlotCounts(total, used, free, sleeping, total - used - free - sleeping, wasted)

    def sizes(self, queue: str | None = None) -> list[Shape]:
        """What one job could get of it at most: one shape, unless the node has parts."""
        if self.parts:
            return [part.size for part in self.parts]
        cap = self._cap(queue)
        return [Shape(min(self.slots, cap.total) if cap else self.slots, self.memory_mb, self.gpus)]

    def vacancies(self, queue: str | None = None) -> list[Shape]:
        cap = self._cap(queue)
        slots = min(self.free_slots, cap.free) if cap else self.free_slots
        if not slots:
            return []
        if self.parts:
            return [part.vacancy for part in self.parts if part.vacancy.slots]
        return [Shape(slots, self.free_memory_mb, max(0, self.gpus - self.used_gpus))]

    def is_wanted_by(self, needs: Needs) -> bool:
        """By its name, features and devices alone."""
        if self.name in needs.excluded_hosts or (needs.hosts and self.name not in needs.hosts):
            return False
        if needs.gres and any(dict(self.gres).get(name, 0) < count for name, count in needs.gres):
            return False
        return all(not choice.isdisjoint(self.features) for choice in needs.features)

    def _cap(self, queue: str | None) -> QueueSlots | None:
        for cap in self.queue_slots:
            if cap.queue == queue:
                return cap
        return None


class Queue(NamedTuple):
    """A Slurm partition, or HTCondor's whole pool. A limit of None is no limit."""

    name: str
    accepts_jobs: bool = True
    starts_jobs: bool = True
    is_default: bool = False
    # Every job gets whole nodes, whatever it asks for.
    whole_nodes: bool = False
    # Slurm hands out whole cores, and counts each of a core's threads as a slot.
    slots_per_core: int = 1
    one_task_per_core: bool = False
    # Above 1 where it hands out whole sockets.
    slots_per_socket: int = 1
    # Nodes that it has but the scheduler does not list, such as Slurm's powered-down cloud nodes.
    unlisted_nodes: int = 0
    max_seconds: int | None = None
    default_seconds: int | None = None
    max_cpu_seconds: int | None = None
    min_nodes_per_job: int = 1
    max_nodes_per_job: int | None = None
    max_slots_per_job: int | None = None
    max_slots_per_node: int | None = None
    max_memory_mb_per_node: int | None = None
    # Slurm gives a job that asks for more than this more CPUs, rather than refusing it.
    max_memory_mb_per_slot: int | None = None
    default_memory_mb_per_slot: int | None = None
    default_memory_mb_per_node: int | None = None
    default_memory_mb_per_gpu: int | None = None
    default_slots_per_gpu: int | None = None
    # Whether a job that names no memory, and has no default, is given all that its nodes have.
    gives_all_memory: bool = False
    max_virtual_memory_mb: int | None = None
    max_running_jobs: int | None = None
    max_total_jobs: int | None = None
    # Who may use it in Slurm. Where none are listed as allowed, all are but the denied.
    allowed_accounts: tuple[str, ...] = ()
    denied_accounts: tuple[str, ...] = ()
    allowed_qos: tuple[str, ...] = ()
    denied_qos: tuple[str, ...] = ()
    allowed_groups: tuple[str, ...] = ()
    is_root_only: bool = False
    needs_reservation: bool = False
    # The QoS whose limits it adds to those of its jobs.
    qos: str = ""
    # Its jobs are preempted for those of a partition of a higher tier.
    is_outranked: bool = False

    def broken_limit(self, needs: Needs) -> str | None:
        """The name of the first limit that the job exceeds."""
        asked = (
            ("max_seconds", needs.seconds or 0),
            ("max_nodes_per_job", needs.nodes),
            ("max_slots_per_job", needs.slots),
            ("max_slots_per_node", needs.slots_per_node),
            ("max_memory_mb_per_node", needs.memory_mb_per_node),
        )
        for name, amount in asked:
            limit = getattr(self, name)
            if limit is not None and amount > limit:
                return name
        return None


class SlurmRules(NamedTuple):
    """The settings that say which of Slurm's rules count on a cluster."""

    cluster: str = ""
    # Without slurmdbd there is no QoS and no association. None if saved output does not tell.
    has_accounting: bool | None = None
    # The words of AccountingStorageEnforce, and of AccountingStorageTRES.
    enforced: frozenset[str] = frozenset()
    tracked: frozenset[str] = frozenset()
    # From 23.02, AllowAccounts and DenyAccounts cover the accounts below, and need enforced associations.
    has_account_trees: bool = False
    # From 26.05, Slurm rejects a job of fewer tasks than its partition's MinNodes.
    needs_task_per_node: bool = False
    # Whether PartitionMinNodes also serves a job that could have MinNodes. It does not in 22.05.
    qos_lifts_default_nodes: bool = False
    # If not, a job's shards must all be of one GPU on each node.
    shares_several_gpus: bool = False
    # One that may give a job another account or QoS.
    has_submit_plugin: bool = False
    preempts_by_qos: bool = False
    slurm_uid: int = 0


class Job(NamedTuple):
    id: str
    state: JobState
    needs: Needs = Needs()
    owner: str = ""
    account: str = ""
    # Where it runs, or may run. A waiting job that names none may run in any.
    queues: tuple[str, ...] = ()
    # Each node's name, with the slots held there.
    placement: tuple[tuple[str, int], ...] = ()
    submitted_at: float | None = None
    started_at: float | None = None
    priority: float = 0
    # Waiting for something other than room, such as a quota or a licence.
    is_blocked: bool = False
    reason: str = ""
    # How many alike jobs this stands for: the waiting tasks of an array.
    copies: int = 1
    vo: str = ""
    fqan: str = ""
    unix_group: str = ""

    @property
    def slots(self) -> int:
        return self.needs.slots

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.placement)

    @property
    def vo_or_account(self) -> str:
        return self.vo or self.account
