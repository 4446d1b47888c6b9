"""A draft of the `partitions` of bursar.yml, made from a snapshot."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cluster_state.model import Node, Queue
from cluster_state.slurm.standing import UNKNOWN, WALL_SECONDS, SlurmLimits, Standing
from cluster_state.slurm.terms import (
    LIFTS_MAX_NODES,
    LIFTS_TIME,
    Applicant,
    Terms,
    is_preemptible,
    terms_of,
    usual_identity,
)
from cluster_state.snapshot import QueueSummary, Snapshot
from galaxy_runner.policy.hardware import largest_node_in

SAMPLE_DEFAULT_SECONDS = 24 * 3600


def draft_partitions(snapshot: Snapshot, standing: Standing = UNKNOWN) -> list[dict[str, object]]:
    """Slurm's default first, then ever rarer nodes. Jobs are routed to the open ones that add something."""
    stocked = [summary for summary in snapshot.summaries.values() if summary.nodes]
    is_open = {each.queue.name: _is_open(each, snapshot, standing) for each in stocked}
    seconds = {each.queue.name: most_seconds(each.queue, snapshot, standing) or math.inf for each in stocked}

    def rank(summary: QueueSummary) -> tuple[float, ...]:
        name, has_only_gpus = summary.queue.name, all(count.shape.gpus for count in summary.shapes)
        # One for debugging must not take the place of another on the same nodes.
        is_brief = seconds[name] < SAMPLE_DEFAULT_SECONDS
        is_first = is_open[name] and summary.queue.is_default
        return not is_open[name], not is_first, has_only_gpus, is_brief, _memory_mb(summary), seconds[name]

    entries: list[dict[str, object]] = []
    routed: list[_Offer] = []
    for summary in sorted(stocked, key=rank):
        queue, node, memory_mb = summary.queue, largest_node_in(summary), _memory_mb(summary)
        terms = _blank_terms(queue, snapshot, standing)
        offers = _offers(queue, snapshot.nodes_in(queue.name), terms, seconds[queue.name])
        adds_something = not all(any(other.covers(offer) for other in routed) for offer in offers)
        is_routed = not entries or (is_open[queue.name] and adds_something)
        routed += offers if is_routed else []
        entry = {
            "name": queue.name,
            "only_when_named": not is_routed,
            "max_memory_per_node": memory_mb and written_size(memory_mb),
            "max_cpus_per_node": queue.max_slots_per_node and min(queue.max_slots_per_node, node.cpus or 1),
            "max_nodes": LIFTS_MAX_NODES not in terms.lifts and queue.max_nodes_per_job,
            "max_time": LIFTS_TIME not in terms.lifts
            and queue.max_seconds
            and written_time(queue.max_seconds),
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
    bounds = largest_node_in(summary).memory_mb, summary.queue.max_memory_mb_per_node
    return min(filter(None, bounds), default=0)


def most_seconds(queue: Queue, snapshot: Snapshot, standing: Standing) -> int | None:
    """The longest time limit of a job that names no account and no QoS."""
    terms = _blank_terms(queue, snapshot, standing)
    own = None if LIFTS_TIME in terms.lifts else queue.max_seconds
    return min(filter(None, (own, terms.limits.get(WALL_SECONDS))), default=None)


def _blank_terms(queue: Queue, snapshot: Snapshot, standing: Standing) -> Terms:
    return terms_of(queue, snapshot.rules, standing, Applicant())


def _is_open(summary: QueueSummary, snapshot: Snapshot, standing: Standing) -> bool:
    """Whether any job may be sent there unasked. In doubt it may not, unless it is Slurm's default."""
    queue = summary.queue
    # Root may use any partition, but Galaxy does not run as root.
    if _blank_terms(queue, snapshot, standing).bar or queue.is_root_only:
        return False
    if queue.is_default:
        return True
    account, qos = usual_identity(queue, snapshot.rules, standing, Applicant())
    return (
        queue.accepts_jobs
        and queue.min_nodes_per_job == 1
        and not is_preemptible(queue, snapshot.rules, standing)
        and (not queue.allowed_accounts or account in queue.allowed_accounts)
        and (not queue.allowed_qos or (qos or "normal") in queue.allowed_qos)
        and (not queue.allowed_groups or any(map(standing.groups.get, queue.allowed_groups)))
    )


class _Offer(NamedTuple):
    """What a job can have on one kind of node in one partition."""

    memory_mb: float
    # By any name. What is left out is not there at all.
    amounts: dict[str, float]
    limits: SlurmLimits

    def covers(self, other: "_Offer") -> bool:
        return (
            # Nodes of one model differ by a few megabytes, which makes none of them a large-memory node.
            self.memory_mb * 1.1 >= other.memory_mb
            and all(self.amounts.get(name, 0) >= amount for name, amount in other.amounts.items())
            and all(
                most <= other.limits.get(key, 0)
                if key[0] == "MinTRES"
                else most >= other.limits.get(key, math.inf)
                for key, most in self.limits.items()
                if key != WALL_SECONDS
            )
        )


def _offers(queue: Queue, nodes: Sequence[Node], terms: Terms, seconds: float) -> list[_Offer]:
    kinds = {(node.slots, node.memory_mb or 0, node.gpus, node.gres, node.features) for node in nodes}
    return [
        _Offer(
            min(memory_mb, queue.max_memory_mb_per_node or math.inf),
            {f"feature {name}": 1 for name in features}
            | {f"gres {name}": count for name, count in gres}
            | {"cpus": min(slots, queue.max_slots_per_node or slots), "gpus": gpus, "seconds": seconds}
            | {"nodes": min(len(nodes), queue.max_nodes_per_job or len(nodes))},
            terms.limits,
        )
        for slots, memory_mb, gpus, gres, features in kinds
    ]
