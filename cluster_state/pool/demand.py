"""What the waiting jobs ask of the pool."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cluster_state.control_settings import PoolSettings
from cluster_state.model import BatchSystem, Job, JobState, Needs, Queue
from cluster_state.pool.drain import Shares
from cluster_state.snapshot import Snapshot

# Slurm's reasons for a job whose partition is too small for it, as an empty pool is.
_SMALL_PARTITION = re.compile("PartitionConfig|PartitionNodeLimit")


class Demand(NamedTuple):
    """Waiting jobs of one size, named by the oldest."""

    job_id: str
    shares: Shares
    copies: int
    waited_seconds: float
    has_only_the_pool: bool


def multicore_demand(
    snapshot: Snapshot, settings: PoolSettings, passed_over: Mapping[str, float]
) -> list[Demand]:
    """The narrowest first, since they would take the room that is made for wider ones."""
    name = settings.job_queue
    queue = snapshot.queues_by_name.get(name)
    if queue is None or not queue.starts_jobs:
        return []
    has_limits = queue != Queue(name)
    alike: dict[tuple[object, ...], list[Job]] = {}
    for job in snapshot.waiting_jobs:
        is_wanted = name in job.queues and _lacks_room(job) and job.id not in passed_over
        if is_wanted and not (has_limits and queue.broken_limit(job.needs)):
            alike.setdefault(job.needs.size, []).append(job)
    demand = []
    now = snapshot.taken_at
    for jobs in alike.values():
        oldest = min(jobs, key=lambda job: job.submitted_at or 0)
        needs = oldest.needs._replace(whole_nodes=True) if queue.whole_nodes else oldest.needs
        shares = Shares.of(_on_either_side(needs, settings), snapshot)
        waited_seconds = now - (oldest.submitted_at or 0)
        has_only_the_pool = any(len(job.queues) == 1 for job in jobs)
        copies = sum([job.copies for job in jobs])
        demand.append(Demand(oldest.id, shares, copies, waited_seconds, has_only_the_pool))
    demand.sort(key=lambda each: (each.shares.needs.slots, -each.waited_seconds))
    return demand


def wide_demand(snapshot: Snapshot, settings: PoolSettings) -> Iterator[tuple[Job, Shares]]:
    """The jobs that the pool might strand, by leaving too few nodes outside.

    The last node of each kind stays outside, so these need several nodes, or name or exclude some.
    Those that name nodes count even while held, so that they can start when they are released.
    """
    seen = set()
    by_property = snapshot.batch_system is BatchSystem.TORQUE
    held = [job for job in snapshot.jobs if not job.placement and job.state is JobState.HELD]
    for job in (*snapshot.waiting_jobs, *(job for job in held if job.needs.hosts)):
        needs = job.needs
        if not (needs.nodes > 1 or needs.spreads or needs.hosts or needs.excluded_hosts):
            continue
        is_ordinary = settings.job_queue not in job.queues if by_property else settings.ordinary in job.queues
        if is_ordinary and (needs.hosts or _lacks_room(job)) and (needs.size, job.queues) not in seen:
            seen.add((needs.size, job.queues))
            yield job, Shares.of(_on_either_side(needs, settings), snapshot)


def jobs_to_release(snapshot: Snapshot, settings: PoolSettings) -> list[Job]:
    """Those that Slurm gave up on while the nodes that suit them were on the other side."""
    sides = (settings.name, settings.ordinary)
    return [
        job
        for job in snapshot.waiting_jobs
        if _is_given_up(job)
        and any(snapshot.can_run(job.needs, name) for name in job.queues if name in sides)
    ]


def _is_given_up(job: Job) -> bool:
    """Slurm holds a job that no node of its partition suits, and does not look at it again."""
    return job.reason == "BadConstraints" and not job.priority


def _lacks_room(job: Job) -> bool:
    return not job.is_blocked or _is_given_up(job) or bool(_SMALL_PARTITION.match(job.reason))


def _on_either_side(needs: Needs, settings: PoolSettings) -> Needs:
    """On Torque a job may ask for the very property that a move changes."""
    if not needs.features:
        return needs
    labels = (settings.name, settings.ordinary)
    return needs._replace(features=tuple(choice for choice in needs.features if choice.isdisjoint(labels)))
