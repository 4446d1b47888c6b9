"""Finds limits in bursar.yml that promise what the cluster cannot give."""

from collections.abc import Callable, Collection, Iterator
from functools import partial

from cluster_state.snapshot import QueueSummary, Snapshot
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config
from galaxy_runner.policy.draft import largest_node
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import Limits, Partition

_CPUS, _GPUS, _NODES = (partial(counted, noun=noun) for noun in ("CPU", "GPU", "node"))
_WORDS: dict[str, Callable[[int], str]] = {
    "max_memory_mb_per_node": size,
    "max_memory_mb_per_job": size,
    "max_cpus_per_node": _CPUS,
    "max_cpus_per_job": _CPUS,
    "max_gpus_per_node": _GPUS,
    "max_gpus_per_job": _GPUS,
    "max_nodes": _NODES,
    "max_seconds": duration,
}


def check_limits(config: Config, snapshot: Snapshot, elsewhere: Collection[str], report: Report) -> None:
    """`elsewhere` names partitions that destinations use on other clusters, of which nothing is known."""
    real = {name: _most(summary) for name, summary in snapshot.summaries.items() if summary.nodes}
    for partition in config.partitions:
        where = f"partition {partition.name}"
        if partition.name in elsewhere or partition.name not in snapshot.summaries:
            continue
        summary = snapshot.summaries[partition.name]
        if not summary.is_up:
            report.warn(
                "partition_down", where, "it starts no job now: it is closed, or has no node in service"
            )
        for message in _contradictions(partition, real.get(partition.name, {})):
            report.fault("contradicted_limit", where, message)
        if summary.nodes and not summary.queue.unlisted_nodes:
            _check_node_size(partition, summary, where, report)
    if real and not elsewhere:
        everywhere = {key for key in _WORDS if all(key in most for most in real.values())}
        anywhere = {key: max(most[key] for most in real.values()) for key in everywhere}
        for message in _contradictions(config.limits, anywhere):
            report.warn("contradicted_limit", "limits", message)


def check_rates(config: Config, report: Report) -> None:
    rates = config.rates
    if config.gold is None and not (rates.cpu or rates.memory_gb or rates.gpu or rates.node):
        report.warn("free_jobs", "rates", "all are 0, so no job costs anything and no project runs out")


def check_groups(config: Config, report: Report) -> None:
    for partition in config.partitions:
        members = [other for other in config.partitions if other.group and other.group == partition.group]
        where = f"partition {partition.name}"
        if len(members) == 1:
            report.warn("idle_group", where, f"no other partition is in its group, {partition.group}")
        rates = {} if config.gold else config.rates.partitions
        for other in members:
            is_dearer = rates.get(other.name, 1) > rates.get(partition.name, 1)
            is_later = members.index(other) > members.index(partition)
            if is_dearer and is_later and other.name not in partition.overflow_to:
                report.warn(
                    "idle_group",
                    where,
                    f"its jobs never move to {other.name}, which is dearer, unless `overflow_to` names it",
                )


def _most(summary: QueueSummary) -> dict[str, int]:
    """By the name of the limit. Nodes that Slurm does not list may be of any size."""
    queue, node = summary.queue, largest_node(summary)
    bounds = [
        ("max_memory_mb_per_node", queue.max_memory_mb_per_node),
        ("max_cpus_per_node", queue.max_slots_per_node),
        ("max_nodes", queue.max_nodes_per_job),
        ("max_nodes", summary.nodes + queue.unlisted_nodes),
        ("max_seconds", queue.max_seconds),
    ]
    if not queue.unlisted_nodes:
        bounds += [
            ("max_memory_mb_per_node", node.memory_mb),
            ("max_cpus_per_node", node.cpus),
            ("max_gpus_per_node", node.gpus),
            (
                "max_memory_mb_per_job",
                sum((each.shape.memory_mb or 0) * each.nodes for each in summary.shapes),
            ),
            ("max_cpus_per_job", summary.slots.total),
            ("max_gpus_per_job", sum(each.shape.gpus * each.nodes for each in summary.shapes)),
        ]
    most: dict[str, int] = {}
    for key, bound in bounds:
        if bound is not None:
            most[key] = min(bound, most.get(key, bound))
    return most


def _contradictions(limits: Limits, most: dict[str, int]) -> Iterator[str]:
    for key, words in _WORDS.items():
        promised = getattr(limits, key)
        if promised is not None and promised > most.get(key, promised):
            written = Limits.model_fields[key].alias or key
            yield f"`{written}` is {words(promised)}, but Slurm can give at most {words(most[key])}: lower it"


def _check_node_size(partition: Partition, summary: QueueSummary, where: str, report: Report) -> None:
    node = largest_node(summary)
    for key, written, real, words in (
        ("node_cpus", partition.node_cpus, node.cpus, _CPUS),
        ("node_memory", partition.node_memory_mb, node.memory_mb, size),
        ("node_gpus", partition.node_gpus, node.gpus, _GPUS),
    ):
        if written is not None and real is not None and written != real:
            message = f"`{key}` is {words(written)}, but its largest node has {words(real)}"
            report.warn("contradicted_node_size", where, message)
