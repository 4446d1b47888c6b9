"""The user's values and the site's defaults, applied to a destination's specification."""

import re
from collections.abc import Mapping
from dataclasses import replace

from galaxy_runner.policy.refusals import Refusal
from galaxy_runner.policy.request import Answers
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import Defaults, Meaning
from galaxy_runner.spec import Memory, Option, Spec
from galaxy_runner.spec.model import ALL_MEMORY, MemoryScope
from galaxy_runner.spec.values import is_gpu, whole_minutes

_COUNTS: dict[Meaning, str] = {"cpus": "CPU", "tasks_per_node": "task"}
_SCOPES: dict[Meaning, MemoryScope] = {"memory_per_node": "node", "memory_per_cpu": "cpu"}
_KEPT = "is kept, as a resubmission takes the larger"


def apply_answers(spec: Spec, answers: Answers, resubmission: bool, reasons: list[str]) -> Spec:
    spec = _apply_counts(spec, answers, reasons)
    if gpus := answers.number("gpus"):
        spec = _with_gpus(spec, gpus.value, answers.field_for("gpus").gres)
        reasons.append(f"{counted(gpus.value, 'GPU')} per node, from {gpus.source}")
    if partition := answers.name("partition"):
        spec = replace(spec, partitions=(partition.value,))
        reasons.append(f"partition {partition.value} asked for by {partition.source}")
    spec = _apply_memory(spec, answers, resubmission, reasons)
    return _apply_time(spec, answers, resubmission, reasons)


def apply_defaults(spec: Spec, defaults: Defaults, reasons: list[str]) -> Spec:
    if spec.memory is None and defaults.memory_mb_per_cpu:
        spec = replace(spec, memory=Memory(defaults.memory_mb_per_cpu, "cpu"))
        reasons.append(f"{size(defaults.memory_mb_per_cpu)} per CPU, from the defaults")
    if spec.seconds is None:
        spec = spec.with_seconds(defaults.seconds)
        reasons.append(f"a time limit of {duration(defaults.seconds)}, from the defaults")
    return spec


def _apply_counts(spec: Spec, answers: Answers, reasons: list[str]) -> Spec:
    nodes = answers.number("nodes")
    if nodes:
        reasons.append(f"{counted(nodes.value, 'node')}, from {nodes.source}")
    counts = answers.numbers(*_COUNTS)
    if counts is None:
        return _with_nodes(spec, nodes.value) if nodes else spec
    for meaning, count in counts.value.items():
        scope = "" if meaning == "cpus" else " per node"
        reasons.append(f"{counted(count, _COUNTS[meaning])}{scope}, from {counts.source}")
    # These would raise the count above what the user asked for.
    spec = replace(spec.without("cpus-per-gpu"), mincpus=None)
    return _with_counts(spec, counts.value, nodes.value if nodes else None)


def _with_nodes(spec: Spec, nodes: int) -> Spec:
    if spec.ntasks_per_node or not spec.ntasks_named:
        ntasks = nodes * (spec.ntasks_per_node or 1)
    else:
        ntasks = max(spec.ntasks, nodes)
    return replace(spec, nodes=(nodes, nodes), ntasks=ntasks)


def _with_counts(spec: Spec, counts: Mapping[Meaning, int], chosen_nodes: int | None) -> Spec:
    cpus = counts.get("cpus")
    per_node = counts.get("tasks_per_node")
    nodes = chosen_nodes or spec.node_range[0]
    if cpus and not chosen_nodes:
        nodes = max(min(nodes, cpus // (per_node or 1)), 1)
    if per_node:
        ntasks = nodes * per_node
        if cpus and cpus % ntasks:
            raise _uneven(f"{counted(cpus, 'CPU')} cannot be shared equally among {counted(ntasks, 'task')}")
        cpus_per_task = cpus // ntasks if cpus else spec.cpus_per_task
        return replace(
            spec, nodes=(nodes, nodes), ntasks=ntasks, ntasks_per_node=per_node, cpus_per_task=cpus_per_task
        )
    assert cpus is not None
    if cpus < nodes:
        raise _uneven(f"{counted(cpus, 'CPU')} cannot fill {counted(nodes, 'node')}")
    return _with_cpus(spec, cpus, nodes, bool(chosen_nodes))


def _with_cpus(spec: Spec, cpus: int, nodes: int, nodes_chosen: bool) -> Spec:
    """Vary what the destination used to ask for CPUs: the threads of a task, or else the tasks."""
    one_task_a_node = spec.ntasks == spec.node_range[0]
    cpus_per_task = spec.cpus_per_task
    if cpus_per_task and one_task_a_node and cpus % nodes == 0:
        cpus_per_task = cpus // nodes
    elif cpus_per_task and (cpus % cpus_per_task or cpus // cpus_per_task < nodes):
        cpus_per_task = None
    ntasks = cpus // (cpus_per_task or 1)
    # Only a destination that already lets Slurm spread its tasks goes on doing so.
    if not nodes_chosen and spec.nodes is None and spec.ntasks_per_node is None and spec.ntasks > 1:
        return replace(spec, ntasks=ntasks, cpus_per_task=cpus_per_task)
    most = nodes if nodes_chosen else min(spec.node_range[1], ntasks)
    per_node = ntasks // nodes if spec.ntasks_per_node and nodes == most and ntasks % nodes == 0 else None
    return replace(
        spec, nodes=(nodes, most), ntasks=ntasks, ntasks_per_node=per_node, cpus_per_task=cpus_per_task
    )


def _uneven(problem: str) -> Refusal:
    return Refusal(
        "conflicting_values",
        "Choose numbers that divide evenly, or leave one of the fields blank, and run the job again. "
        f"Its {problem}.",
    )


def _with_gpus(spec: Spec, gpus: int, default_kind: str) -> Spec:
    """Keeps the destination's other resources, and its type and spelling of GPU."""
    entries = [entry for entry in (spec.value_of("gres") or "").split(",") if entry]
    kind = re.sub(r"[:=][0-9]+$", "", next(filter(is_gpu, entries), default_kind))
    gres = ",".join([*(entry for entry in entries if not is_gpu(entry)), f"{kind}:{gpus}"])
    spec = spec.without("gres", "gpus", "gpus-per-node", "gpus-per-task")
    return replace(spec, options=(*spec.options, Option("gres", gres)))


def _apply_memory(spec: Spec, answers: Answers, resubmission: bool, reasons: list[str]) -> Spec:
    given = answers.numbers(*_SCOPES)
    if given is None:
        return spec

    def per_node(memory: Memory) -> int:
        return replace(spec, memory=memory).known_footprint().memory_mb_per_node

    memory = max((Memory(mb, _SCOPES[meaning]) for meaning, mb in given.value.items()), key=per_node)
    asked = f"{size(memory.mb)} per {'CPU' if memory.per == 'cpu' else 'node'}"
    if (
        resubmission
        and spec.memory
        and (spec.memory == ALL_MEMORY or per_node(spec.memory) > per_node(memory))
    ):
        reasons.append(f"the destination's memory {_KEPT}; {given.source} has {asked}")
        return spec
    reasons.append(f"{asked}, from {given.source}")
    return replace(spec, memory=memory)


def _apply_time(spec: Spec, answers: Answers, resubmission: bool, reasons: list[str]) -> Spec:
    given = answers.number("time")
    if given is None:
        return spec
    seconds = whole_minutes(given.value)
    if resubmission and (spec.seconds or 0) > seconds:
        reasons.append(f"the destination's time limit {_KEPT}; {given.source} has {duration(seconds)}")
        return spec
    reasons.append(f"a time limit of {duration(seconds)}, from {given.source}")
    return spec.with_seconds(seconds)
