"""What a run occupied, where Slurm's record leaves some of it out.

By default Slurm's accounting has no GPUs, and it has memory only where Slurm schedules by memory. Both are
then worked out from the job's specification and the nodes that it ran on, neither of which a job can change.
"""

from dataclasses import replace
from functools import lru_cache

from accounting.bank import Resources
from cluster_state.commands import NoAnswer
from cluster_state.hostlists import expand_hosts
from cluster_state.model import Node
from cluster_state.slurm.jobs import list_nodes
from cluster_state.slurm.records import JobRecord
from galaxy_runner.dispatch.attempt import Attempt, Billing
from galaxy_runner.spec import NodeSize, Spec, SpecError, parse_spec
from galaxy_runner.spec.model import ALL_MEMORY, as_gpu_count
from galaxy_runner.spec.values import divide_up


class NodeCatalogue:
    """Asks each cluster for its nodes once at most, and only when a run needs them."""

    def __init__(self) -> None:
        self._by_cluster: dict[str | None, dict[str, Node] | NoAnswer] = {}

    def nodes_of(self, attempt: Attempt, record: JobRecord) -> list[Node]:
        """Empty unless Slurm still shows them all. Raises NoAnswer."""
        cluster = record.cluster if attempt.clusters else None
        if cluster not in self._by_cluster:
            try:
                self._by_cluster[cluster] = {node.name: node for node in list_nodes(cluster)}
            except NoAnswer as silence:
                self._by_cluster[cluster] = silence
        known = self._by_cluster[cluster]
        if isinstance(known, NoAnswer):
            raise NoAnswer(str(known))
        names = expand_hosts(record.node_list)
        return [known[name] for name in names] if known.keys() >= set(names) else []


def submitted_spec(attempt: Attempt) -> Spec | None:
    """None for a job that was only found in Slurm, or whose specification cannot be read."""
    is_observed = attempt.billing is Billing.OBSERVED
    return _parsed(attempt.request.get("native_spec", "") if is_observed else attempt.native_spec)


def counted_by_slurm(record: JobRecord) -> Resources:
    allocation = record.allocation
    return Resources(
        cpus=allocation.cpus,
        nodes=allocation.nodes,
        memory_mb=allocation.memory_mb,
        gpus=allocation.gpus,
        partition=record.partition or None,
        qos=None if record.qos in ("", "(null)") else record.qos,
    )


def occupied(attempt: Attempt, record: JobRecord, catalogue: NodeCatalogue) -> Resources:
    """Raises NoAnswer if that depends on nodes which cannot be looked up now."""
    counted = counted_by_slurm(record)
    spec = submitted_spec(attempt)
    if spec is None:
        return counted
    gpus = counted.gpus or _gpus(attempt, spec, record, catalogue)
    counted = replace(counted, gpus=gpus)
    return replace(counted, memory_mb=counted.memory_mb or _memory_mb(attempt, spec, counted))


def _gpus(attempt: Attempt, spec: Spec, record: JobRecord, catalogue: NodeCatalogue) -> float:
    allocation, held = record.allocation, attempt.resources or Resources(cpus=0)
    first_nodes = (*record.earlier_sizes, record)[0].allocation.nodes
    if record.was_resized:  # The controller has only its last size.
        first_nodes = max(first_nodes, spec.node_range[0])
    at_first, most_asked = (spec.on_nodes(each).known_footprint().gpus for each in (first_nodes, held.nodes))
    # The nodes that a job gives up take their share of its GPUs with them.
    asked = divide_up(at_first * allocation.nodes, first_nodes)
    # A whole node comes with all its GPUs, and the hold was for the node that has the most.
    may_have_all = held.gpus > most_asked or (spec.whole_nodes and asked)
    if not (may_have_all or spec.gpu_parts):
        return asked
    charged = {run.resources.gpus for run in attempt.runs or () if run.resources.nodes == allocation.nodes}
    if attempt.closed_at and len(charged) == 1 and 0 not in charged:
        return charged.pop()  # The nodes may have changed since, which must not reprice the job.
    nodes = catalogue.nodes_of(attempt, record)
    if not nodes:
        return as_gpu_count(max(asked, held.gpus * allocation.nodes / held.nodes))
    if spec.whole_nodes or (not spec.gpu_parts and allocation.cpus >= sum(node.slots for node in nodes)):
        return max(asked, sum(node.gpus for node in nodes))
    return as_gpu_count(asked + sum(spec.gpu_share(NodeSize(parts_per_gpu=n.parts_per_gpu)) for n in nodes))


def _memory_mb(attempt: Attempt, spec: Spec, run: Resources) -> int:
    if spec.memory is None or spec.memory == ALL_MEMORY:
        held = attempt.resources
        return held.memory_mb * run.nodes // held.nodes if held else 0
    return round(spec.memory.mb * {"node": run.nodes, "cpu": run.cpus, "gpu": run.gpus}[spec.memory.per])


@lru_cache(maxsize=1024)
def _parsed(native_spec: str) -> Spec | None:
    try:
        return parse_spec(native_spec) if native_spec else None
    except SpecError:
        return None
