"""A specification as a value: what it occupies, and how it is written."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from accounting.bank import Resources
from cluster_state.slurm.nodes import count_gpu_parts
from galaxy_runner.spec.options import Option
from galaxy_runner.spec.values import (
    MAX_COUNT,
    MAX_COUNT_PER_NODE,
    SpecError,
    clock,
    divide_up,
    gpus_in_gres,
    read_gpu_count,
    round_up,
    whole_minutes,
    without_gres_prefix,
)

MemoryScope = Literal["node", "cpu", "gpu"]
MEMORY_OPTIONS: dict[MemoryScope, str] = {"node": "mem", "cpu": "mem-per-cpu", "gpu": "mem-per-gpu"}
# Setting cores aside for the system implies --exclusive.
WHOLE_NODE_OPTIONS = ("exclusive", "core-spec", "thread-spec")
# These only keep other users' jobs off the node. The job gets the CPUs that it asks for.
_NOT_WHOLE_NODES = (Option("exclusive", "user"), Option("exclusive", "mcs"))
# Slurm's convention: the count is a percentage. A shard has none, and is taken for a whole GPU.
_USUAL_PARTS_PER_GPU = {"mps": 100, "shard": 1}
_ONE_THREAD_HINTS = frozenset({"compute_bound", "memory_bound", "nomultithread"})


@dataclass(frozen=True)
class Memory:
    """An amount of memory, for each node, CPU or GPU."""

    mb: int
    per: MemoryScope = "node"


ALL_MEMORY = Memory(0)


@dataclass(frozen=True)
class NodeSize:
    """The size of a node, and how Slurm hands it out. None is unknown."""

    cpus: int | None = None
    memory_mb: int | None = None
    gpus: int | None = None
    # Its partition gives every job whole nodes.
    always_whole: bool = False
    # Slurm's MaxMemPerCPU: a job that asks for more is given more CPUs.
    max_memory_mb_per_cpu: int | None = None
    # Slurm hands out whole cores, and counts each of a core's threads as a CPU.
    cpus_per_core: int = 1
    one_task_per_core: bool = False
    # Above 1 where it hands out whole sockets.
    cpus_per_socket: int = 1
    # What Slurm gives a job that does not say.
    default_memory_mb_per_cpu: int = 0
    default_memory_mb_per_node: int = 0
    default_memory_mb_per_gpu: int = 0
    default_cpus_per_gpu: int = 0
    # As `Node.parts_per_gpu`.
    parts_per_gpu: tuple[tuple[str, int], ...] = ()


class UnknownNodeSize(SpecError):
    """The job is priced by the size of a node, which nobody has told."""

    def __init__(self, option: str, key: str) -> None:
        super().__init__(
            f"{option} is priced by the size of a node: give its partition `{key}` in bursar.yml"
        )
        self.option = option
        self.key = key


@dataclass(frozen=True)
class Footprint:
    """The most that a job occupies. Memory is 0 where it is left to a Slurm whose default is not known."""

    nodes: int
    cpus: int
    cpus_per_node: int
    memory_mb: int
    memory_mb_per_node: int
    gpus: int
    gpus_per_node: int
    # Its shares of GPUs that other jobs use too, in all. They are priced, and count against no limit.
    shared_gpus: float = 0


@dataclass(frozen=True)
class Spec:
    """A Slurm specification, whichever way it was spelled."""

    ntasks: int = 1
    # The fewest and the most.
    nodes: tuple[int, int] | None = None
    ntasks_per_node: int | None = None
    cpus_per_task: int | None = None
    mincpus: int | None = None
    memory: Memory | None = None
    seconds: int | None = None
    partitions: tuple[str, ...] = ()
    qos: str | None = None
    account: str | None = None
    clusters: tuple[str, ...] = ()
    # Passed on as written, though those that name GPUs or whole nodes count towards the price.
    options: tuple[Option, ...] = ()
    # Neither of these is rendered.
    job_name: str | None = None
    project: str | None = None
    # How it was written, which is no part of its value.
    ntasks_named: bool = field(default=True, compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.ntasks * (self.cpus_per_task or 1) > MAX_COUNT:
            raise SpecError(f"a job can have at most {MAX_COUNT:,} CPUs")
        if max(self.cpus_per_task or 1, self.ntasks_per_node or 1) > MAX_COUNT_PER_NODE:
            raise SpecError(f"a node can have at most {MAX_COUNT_PER_NODE:,} CPUs")

    @property
    def partition(self) -> str | None:
        return ",".join(self.partitions) or None

    @property
    def node_range(self) -> tuple[int, int]:
        """Where it names no node count, the fewest that its tasks per node allow, on nodes of any size."""
        implied = divide_up(self.ntasks, self.ntasks_per_node or self.ntasks)
        return self.nodes or (implied, implied)

    @property
    def whole_nodes(self) -> bool:
        return any(each.name in WHOLE_NODE_OPTIONS and each not in _NOT_WHOLE_NODES for each in self.options)

    @property
    def gpu_parts(self) -> tuple[tuple[str, int], ...]:
        """The shards or MPS shares that it asks for on each node."""
        return count_gpu_parts(self.value_of("gres") or "")

    def gpu_share(self, node: NodeSize) -> float:
        """What those parts come to on one such node, in GPUs."""
        known = dict(node.parts_per_gpu)
        return sum(
            count / known[kind] if kind in known else min(1, count / _USUAL_PARTS_PER_GPU[kind])
            for kind, count in self.gpu_parts
        )

    def on_nodes(self, count: int) -> "Spec":
        """As Slurm runs it on that many nodes: with a task on each at least."""
        return replace(self, nodes=(count, count), ntasks=max(self.ntasks, count))

    def value_of(self, name: str) -> str | None:
        return next((option.value for option in self.options if option.name == name), None)

    def with_seconds(self, seconds: int) -> "Spec":
        if seconds <= 0:
            raise SpecError("a time limit must be positive: Slurm takes 0 for no limit")
        return replace(self, seconds=whole_minutes(seconds))

    def without(self, *names: str) -> "Spec":
        return replace(self, options=tuple(option for option in self.options if option.name not in names))

    def footprint(self, node: NodeSize | None = None) -> Footprint:
        """Raises UnknownNodeSize for a job that takes whole nodes, or all their memory, of no given size."""
        node = node or NodeSize()
        if self.whole_nodes and node.cpus is None:
            raise UnknownNodeSize("--exclusive", "node_cpus")
        if self.memory == ALL_MEMORY and node.memory_mb is None:
            raise UnknownNodeSize("--mem=0", "node_memory")
        return self.known_footprint(node)

    def known_footprint(self, node: NodeSize | None = None) -> Footprint:
        """As `footprint`, but counting only what was spelled out where the node's size is missing."""
        node = node or NodeSize()
        fewest, most = self.node_range
        tasks_per_node = self.ntasks_per_node or divide_up(self.ntasks, fewest)
        gpus, gpus_per_node = self._gpus(tasks_per_node)
        default_per_gpu = 0 if self.cpus_per_task else node.default_cpus_per_gpu
        cpus_per_gpu = int(self.value_of("cpus-per-gpu") or default_per_gpu)
        cpus_per_task, least_per_node, memory = self._with_cpus_for_memory(node)
        # A job is also allocated, and charged for, the threads of its cores that it leaves idle.
        core, with_idle = node.cpus_per_core, self._with_idle_threads(cpus_per_task, node)
        if with_idle > cpus_per_task:
            least_per_node = divide_up(least_per_node, cpus_per_task) * with_idle
            cpus_per_task, cpus_per_gpu = with_idle, self._with_idle_threads(cpus_per_gpu, node)
        # Slurm 22.05 allocates the tasks per node in full on every node, even to a job of fewer tasks.
        tasks = self.ntasks_per_node * most if self.ntasks_per_node else self.ntasks
        cpus = max(
            _in_whole_cores(tasks, cpus_per_task, most, core, is_even=bool(self.ntasks_per_node)),
            _in_whole_cores(gpus, cpus_per_gpu, most, core, is_even=False),
            round_up(least_per_node, core) * most,
        )
        cpus_per_node = max(tasks_per_node * cpus_per_task, least_per_node, gpus_per_node * cpus_per_gpu)
        cpus_per_node = round_up(cpus_per_node, core)
        if node.cpus_per_socket > 1 and node.cpus:
            # Slurm deals a job's cores round the sockets, and allocates each socket that gets one.
            cpus = max(cpus, min(cpus // core * node.cpus_per_socket, node.cpus * most))
            cpus_per_node = max(cpus_per_node, min(cpus_per_node // core * node.cpus_per_socket, node.cpus))
        if self.whole_nodes or node.always_whole:
            if node.cpus and self.nodes is None and self.ntasks_per_node is None:
                is_spread = Option("spread-job") in self.options
                most = divide_up(self.ntasks, 1 if is_spread else max(node.cpus // cpus_per_task, 1))
                cpus_per_node = max(cpus_per_task, least_per_node)
            cpus_per_node = max(cpus_per_node, node.cpus or 0)
            gpus_per_node = max(gpus_per_node, node.gpus or 0)
            cpus, gpus = cpus_per_node * most, gpus_per_node * most
        units = {"node": (most, 1), "cpu": (cpus, cpus_per_node), "gpu": (gpus, gpus_per_node)}
        memory_mb, memory_mb_per_node = max(
            (each.mb * units[each.per][0], each.mb * units[each.per][1])
            for each in ([memory] if self.memory else _default_memory(node, has_gpus=gpus > 0))
        )
        shared_gpus = 0 if gpus else self.gpu_share(node) * most
        return Footprint(
            most, cpus, cpus_per_node, memory_mb, memory_mb_per_node, gpus, gpus_per_node, shared_gpus
        )

    def _with_idle_threads(self, cpus_per_task: int, node: NodeSize) -> int:
        per_core = node.cpus_per_core
        used_per_core = min(self._threads_per_core or per_core, per_core)
        tasks_per_core = int(self.value_of("ntasks-per-core") or (1 if node.one_task_per_core else per_core))
        if used_per_core == per_core <= tasks_per_core:
            return cpus_per_task
        return divide_up(cpus_per_task, used_per_core) * per_core

    @property
    def _threads_per_core(self) -> int | None:
        if _ONE_THREAD_HINTS.intersection((self.value_of("hint") or "").split(",")):
            return 1
        layout = re.fullmatch(r".*:.*:([0-9]{1,5})", self.value_of("extra-node-info") or "")
        return int(self.value_of("threads-per-core") or (layout[1] if layout else 0)) or None

    def _with_cpus_for_memory(self, node: NodeSize) -> tuple[int, int, Memory]:
        """CPUs per task, the fewest CPUs on a node and the memory, as Slurm amends them at submission."""
        cpus_per_task, least_per_node = self.cpus_per_task or 1, self.mincpus or 0
        memory = self.memory or Memory(0, "cpu")
        if memory == ALL_MEMORY:
            memory = Memory(node.memory_mb or 0)
        needed = divide_up(memory.mb, node.max_memory_mb_per_cpu) if node.max_memory_mb_per_cpu else 0
        if needed > 1 and memory.per == "cpu":
            return cpus_per_task * needed, least_per_node, Memory(divide_up(memory.mb, needed), "cpu")
        if memory.per == "node":
            least_per_node = max(least_per_node, needed)
        return cpus_per_task, least_per_node, memory

    def _gpus(self, tasks_per_node: int) -> tuple[int, int]:
        fewest, most = self.node_range
        per_job, per_node, per_task = (
            read_gpu_count(self.value_of(name) or "0") for name in ("gpus", "gpus-per-node", "gpus-per-task")
        )
        per_node += gpus_in_gres(self.value_of("gres") or "")
        return (
            max(per_job, per_node * most, per_task * self.ntasks),
            max(divide_up(per_job, fewest), per_node, per_task * tasks_per_node),
        )

    @property
    def reported_qos(self) -> str | None:
        """Slurm takes the name in any case, and reports it in lower case."""
        return self.qos and self.qos.lower()

    def resources_of(self, footprint: Footprint) -> Resources:
        """What to price."""
        gpus = as_gpu_count(footprint.gpus + footprint.shared_gpus)
        return Resources(
            footprint.cpus, footprint.nodes, footprint.memory_mb, gpus, self.partition, self.reported_qos
        )

    def canonical_options(self) -> list[Option]:
        values = {
            "clusters": ",".join(self.clusters) or None,
            "account": self.account,
            "partition": self.partition,
            "qos": self.qos,
            # One number would be exact to sbatch, but only a minimum to slurm-drmaa.
            "nodes": self.nodes and f"{self.nodes[0]}-{self.nodes[1]}",
            "ntasks": self.ntasks,
            "ntasks-per-node": self.ntasks_per_node,
            "cpus-per-task": self.cpus_per_task,
            "mincpus": self.mincpus,
            **({MEMORY_OPTIONS[self.memory.per]: self.memory.mb} if self.memory else {}),
            "time": self.seconds and clock(self.seconds),
        }
        named = [Option(name, str(value)) for name, value in values.items() if value is not None]
        return [*named, *self.options]

    def render(self) -> str:
        """The canonical form. Its `--share` and `--gres` are spelled for slurm-drmaa: see `arguments`."""
        return " ".join(
            "--share" if option.name == "oversubscribe" else option.render()
            for option in self.canonical_options()
        )

    def arguments(self) -> list[str]:
        """For sbatch, which calls `--share` `--oversubscribe` and takes no prefix in `--gres`."""
        return [
            f"--gres={without_gres_prefix(option.value or '')}"
            if option.name == "gres"
            else option.argument()
            for option in self.canonical_options()
        ]


def as_gpu_count(gpus: float) -> float:
    """Equal counts must be written alike, since a repeated charge is known by its text."""
    rounded = round(gpus, 9)
    return int(rounded) if rounded == int(rounded) else rounded


def _default_memory(node: NodeSize, has_gpus: bool) -> list[Memory]:
    """Either may apply to a job of several partitions."""
    if has_gpus and node.default_memory_mb_per_gpu:
        return [Memory(node.default_memory_mb_per_gpu, "gpu")]
    return [Memory(node.default_memory_mb_per_cpu, "cpu"), Memory(node.default_memory_mb_per_node)]


def _in_whole_cores(count: int, cpus_each: int, nodes: int, cpus_per_core: int, is_even: bool) -> int:
    """The most CPUs that so many tasks or GPUs take, when each node's share is rounded up to whole cores."""
    if is_even:
        return round_up(count // nodes * cpus_each, cpus_per_core) * nodes
    wasted = min(count, nodes) * (cpus_per_core - 1) if cpus_each % cpus_per_core else 0
    return (count * cpus_each + wasted) // cpus_per_core * cpus_per_core
