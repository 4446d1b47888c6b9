"""A draft of the `partitions` of bursar.yml, made from a snapshot."""

from cluster_state.snapshot import QueueSummary, Snapshot
from galaxy_runner.spec import NodeSize

SAMPLE_DEFAULT_SECONDS = 24 * 3600


def largest_node(summary: QueueSummary) -> NodeSize:
    """The most that any of its nodes has of each measure."""
    shapes = [count.shape for count in summary.shapes]
    return NodeSize(
        max((shape.slots for shape in shapes), default=None),
        max((shape.memory_mb for shape in shapes if shape.memory_mb), default=None),
        max((shape.gpus for shape in shapes), default=None),
    )


def draft_partitions(snapshot: Snapshot) -> list[dict[str, object]]:
    """Slurm's default first, then those with ever more memory. No job is routed to any other unasked."""
    stocked = [summary for summary in snapshot.summaries.values() if summary.nodes]
    stocked.sort(
        key=lambda each: (not each.queue.is_default, _is_special(each), _is_brief(each), _memory_mb(each))
    )
    entries: list[dict[str, object]] = []
    routed_memory_mb = 0
    for summary in stocked:
        queue, node, memory_mb = summary.queue, largest_node(summary), _memory_mb(summary)
        # Nodes of one model differ by a few megabytes, which makes none of them a large-memory node.
        is_routed = not entries or (memory_mb > routed_memory_mb * 1.1 and not _is_special(summary))
        routed_memory_mb = memory_mb if is_routed else routed_memory_mb
        entry = {
            "name": queue.name,
            "only_when_named": not is_routed,
            "max_memory_per_node": memory_mb and written_size(memory_mb),
            "max_cpus_per_node": queue.max_slots_per_node and min(queue.max_slots_per_node, node.cpus or 1),
            "max_nodes": queue.max_nodes_per_job,
            "max_time": queue.max_seconds and written_time(queue.max_seconds),
            "node_cpus": node.cpus,
            "node_memory": node.memory_mb and written_size(node.memory_mb),
            "node_gpus": node.gpus,
        }
        entries.append({key: value for key, value in entry.items() if value})
    return entries


def written_size(memory_mb: int) -> str:
    return f"{memory_mb}M" if memory_mb % 1024 else f"{memory_mb // 1024}G"


def written_time(seconds: int) -> str:
    return f"{seconds // 60}m" if seconds % 3600 else f"{seconds // 3600}h"


def _memory_mb(summary: QueueSummary) -> int:
    return min(
        filter(None, (largest_node(summary).memory_mb, summary.queue.max_memory_mb_per_node)), default=0
    )


def _is_special(summary: QueueSummary) -> bool:
    return summary.queue.is_restricted or all(count.shape.gpus for count in summary.shapes)


def _is_brief(summary: QueueSummary) -> bool:
    """Such as a partition for debugging, which must not take the place of another on the same nodes."""
    return (summary.queue.max_seconds or SAMPLE_DEFAULT_SECONDS) < SAMPLE_DEFAULT_SECONDS
