"""The floating pool's part in a decision: a multicore job is offered to it beside its ordinary partition."""

from dataclasses import replace

from cluster_state.model import Needs
from cluster_state.settings import PoolSettings
from cluster_state.snapshot import Snapshot
from galaxy_runner.config import Config
from galaxy_runner.policy.choice import Choice
from galaxy_runner.policy.needs import needs_of
from galaxy_runner.policy.routing import Fit
from galaxy_runner.policy.view import ClusterView
from galaxy_runner.spec import Spec

_DEARER = "it would cost more"


def index_for_decisions(snapshot: Snapshot, config: Config) -> None:
    """For the thread that reads the cluster: the snapshot keeps the indexes, so no job waits for them."""
    pool = config.cluster.pool
    if pool and pool.name in snapshot.queues_by_name:
        _ = snapshot.with_nodes_shared(pool.name, pool.ordinary).summaries
        for partition in (pool.name, pool.ordinary):
            _would_always_hold(Needs(), partition, pool, snapshot)


def with_lent_nodes(view: ClusterView, pool: PoolSettings | None) -> ClusterView:
    """A job is not too large for a partition whose nodes are on the other side for now."""
    if pool is None or view.snapshot is None or pool.name not in view.snapshot.queues_by_name:
        return view
    return replace(view, snapshot=view.snapshot.with_nodes_shared(pool.name, pool.ordinary))


def off_the_pool(spec: Spec, pool: PoolSettings | None, reasons: list[str]) -> Spec:
    """The pool may be empty at any time, so a job that names it is routed as an ordinary one."""
    if pool is None or spec.clusters or pool.name not in spec.partitions:
        return spec
    reasons.append(f"partition {pool.name} borrows its nodes from {pool.ordinary}, whose limits hold for it")
    names = dict.fromkeys(pool.ordinary if name == pool.name else name for name in spec.partitions)
    return replace(spec, partitions=tuple(names))


def with_pool(choice: Choice, fit: Fit, config: Config, view: ClusterView) -> Choice:
    """Slurm starts the job on whichever side has room first. A stale snapshot will do to find the pool."""
    pool, snapshot, spec = config.cluster.pool, view.snapshot, fit.spec
    if pool is None or snapshot is None or spec.clusters or choice.wait_message:
        return choice
    names = choice.partitions or tuple(queue.name for queue in snapshot.queues if queue.is_default)
    needs = needs_of(spec)
    # A node that the job names may be on either side.
    is_for_pool = needs.slots >= pool.min_job_slots or needs.whole_nodes or needs.hosts
    if pool.ordinary not in names or not is_for_pool:
        return choice
    if obstacle := _obstacle(needs, config, pool, snapshot):
        return _passed_over(choice, obstacle)
    if fit.is_barred_from(pool.name):
        return _passed_over(choice, f"partition {pool.name} does not admit the job")
    reason = f"partition {pool.name}, the multicore pool, may start it in place of {pool.ordinary}"
    return replace(choice, partitions=(pool.name, *names), reasons=(*choice.reasons, reason))


def without_dearer_pool(choice: Choice) -> Choice:
    return _passed_over(choice, _DEARER)


def _passed_over(choice: Choice, obstacle: str) -> Choice:
    return replace(choice, reasons=(*choice.reasons, f"the multicore pool is passed over: {obstacle}"))


def _obstacle(needs: Needs, config: Config, pool: PoolSettings, snapshot: Snapshot) -> str | None:
    queue, rates = snapshot.queues_by_name.get(pool.name), config.rates.partitions
    if queue is None:
        return f"Slurm shows no partition {pool.name}"
    if not (queue.accepts_jobs and queue.starts_jobs):
        return f"partition {pool.name} is closed"
    if queue.broken_limit(needs):
        return f"the job is beyond the limits of partition {pool.name}"
    if not config.bank_sets_prices and rates.get(pool.name, 1) > rates.get(pool.ordinary, 1):
        return _DEARER
    # Slurm rejects a job of several partitions that none could hold, so only nodes that stay put count.
    if snapshot.needs_every_queue and not _would_always_hold(needs, pool.name, pool, snapshot):
        return "with EnforcePartLimits=ALL, Slurm rejects a job whenever the pool is too small for it"
    all_nodes = snapshot.with_nodes_shared(pool.name, pool.ordinary).capacity(pool.ordinary, needs)
    fits_one_node = needs.nodes == 1 and all_nodes.could_ever_hold(needs._replace(spreads=False))
    if not fits_one_node and not _would_always_hold(needs, pool.ordinary, pool, snapshot):
        return "the job's nodes could come to lie on both sides"
    return None


def _would_always_hold(needs: Needs, partition: str, pool: PoolSettings, snapshot: Snapshot) -> bool:
    # The same set for each job is hashed once, and finds the snapshot's index without a comparison.
    movable = pool.candidate_names | needs.excluded_hosts if needs.excluded_hosts else pool.candidate_names
    return snapshot.capacity(partition, needs._replace(excluded_hosts=movable)).could_ever_hold(needs)
