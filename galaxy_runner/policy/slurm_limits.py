"""What Slurm counts of a job in a partition, against the limits of its QoS and its association."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cluster_state.model import Needs, Node, Queue, Shape
from cluster_state.slurm.standing import WALL_SECONDS, SlurmLimits
from cluster_state.slurm.terms import Terms
from galaxy_runner.policy.limits import Excess, barred
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.spec import NodeSize, Option, Spec
from galaxy_runner.spec.model import ALL_MEMORY, WHOLE_NODE_OPTIONS
from galaxy_runner.spec.values import divide_up

# By Slurm's name of what is counted, such as `cpu` or `gres/gpu:a100`.
Amounts = Mapping[str, int]

_OF_MINUTES = ("MaxTRESMins", "GrpTRESRunMins")
_CAUSES = {"cpu": "cpus", "mem": "memory", "node": "nodes"}


def is_of_gpus(gres: str) -> bool:
    return gres.partition(":")[0] in ("gpu", "shard", "mps")


def takes_every_cpu(spec: Spec, queue: Queue) -> bool:
    """Not with `--exclusive=user`, nor with cores set aside."""
    options = [each for each in spec.options if each.name in WHOLE_NODE_OPTIONS]
    return options == [Option("exclusive")] or (queue.whole_nodes and not options)


def _memory_mb_per_cpu(spec: Spec, queue: Queue) -> int:
    """0 if its memory is not by the CPU, or MaxMemPerCPU may lower it."""
    if queue.max_memory_mb_per_slot:
        return 0
    if spec.memory:
        return spec.memory.mb if spec.memory.per == "cpu" else 0
    has_default = queue.gives_all_memory and not queue.default_memory_mb_per_gpu
    return (queue.default_memory_mb_per_slot or 0) * has_default


def memory_of_whole(spec: Spec, queue: Queue, shape: Shape) -> int:
    """Memory per CPU is multiplied by all of a node's CPUs. 0 for any other job."""
    return _memory_mb_per_cpu(spec, queue) * shape.slots * takes_every_cpu(spec, queue)


def most_memory_mb(queue: Queue, shape: Shape) -> int:
    """0 if it is not known."""
    return min(filter(None, (shape.memory_mb, queue.max_memory_mb_per_node)), default=0)


def usable_slots(spec: Spec, queue: Queue, shape: Shape) -> int:
    """Of one node, by the partition's own limits and defaults."""
    slots = min(shape.slots, queue.max_slots_per_node or shape.slots)
    if (per_cpu_mb := _memory_mb_per_cpu(spec, queue)) and (most_mb := most_memory_mb(queue, shape)):
        slots = min(slots, most_mb // per_cpu_mb)
    return 0 if slots < shape.slots and takes_every_cpu(spec, queue) else slots


def nodes_within_limits(spec: Spec, needs: Needs, queue: Queue, limits: SlurmLimits) -> int:
    """The fewest over which its tasks must spread to keep to the limits per node."""
    memory_mb = _memory_mb_per_cpu(spec, queue) * needs.slots
    shares = (
        (needs.slots, limits.get(("MaxTRESPerNode", "cpu"))),
        (memory_mb, limits.get(("MaxTRESPerNode", "mem"))),
        (memory_mb, queue.max_memory_mb_per_node),
    )
    return max(1, *(divide_up(amount, most) if most else 1 for amount, most in shares))


def over_slurm_limits(
    spec: Spec,
    needs: Needs,
    queue: Queue,
    terms: Terms,
    nodes: int,
    kinds: Sequence[tuple[Node, int]],
    largest: NodeSize | None,
) -> list[Excess]:
    """For a job of at least so many nodes, on whichever of these kinds of node suits it best."""
    most_nodes, node = max(nodes, spec.node_range[1]), largest or NodeSize()
    as_judged = spec
    if terms.denies_on_limit:
        # The request is also judged as it stands, before it has any nodes.
        as_judged, node = spec.without(*WHOLE_NODE_OPTIONS), replace(node, always_whole=False)
    largest_job = as_judged.on_nodes(most_nodes).known_footprint(node)
    most = {
        "cpu": largest_job.cpus,
        "mem": largest_job.memory_mb,
        "node": most_nodes,
        "gres/gpu": largest_job.gpus,
    }

    def could_be_on(kind: Node) -> bool:
        shape = kind.sizes()[0]
        slots = needs.slots_within(shape._replace(slots=usable_slots(spec, queue, shape)))
        return slots >= (needs.slots if nodes == 1 and not needs.spreads else 1)

    usable = [(_least(spec, needs, queue, nodes, kind), count) for kind, count in kinds if could_be_on(kind)]
    choices = [amounts for amounts, _ in usable]
    if nodes > 1 and usable:  # It may get nodes of several kinds, at best the smallest.
        each_node = [amounts for amounts, count in usable for _ in range(min(count, nodes))]
        smallest = {tres: sorted(each.get(tres, 0) for each in each_node)[:nodes] for tres in choices[0]}
        choices = [{tres: sum(amounts) // len(amounts) for tres, amounts in smallest.items()}]
    seconds = 0 if spec.value_of("time-min") else needs.seconds or 0
    spread_over = nodes if terms.denies_on_limit or takes_every_cpu(spec, queue) else most_nodes
    misses = (
        list(_over(terms.limits, least, most, spread_over, seconds))
        for least in choices or [_least(spec, needs, queue, nodes, None)]
    )
    return min(misses, key=len)


def _least(spec: Spec, needs: Needs, queue: Queue, nodes: int, kind: Node | None) -> Amounts:
    cpus = max(needs.slots, nodes * needs.min_slots_per_node)
    gpus = spec.on_nodes(nodes).known_footprint().gpus if needs.gpus_per_node else 0
    gres = {name: count for name, count in needs.gres if is_of_gpus(name)}
    per_node_mb, per_cpu_mb = needs.memory_mb_per_node, needs.memory_mb_per_slot
    has_default_memory = spec.memory is None and not (gpus and queue.default_memory_mb_per_gpu)
    if has_default_memory:
        per_node_mb, per_cpu_mb = queue.default_memory_mb_per_node or 0, queue.default_memory_mb_per_slot or 0
    if most_mb := queue.max_memory_mb_per_slot:
        factor = divide_up(per_cpu_mb, most_mb) or 1
        cpus = max(cpus * factor, nodes * divide_up(needs.memory_mb_per_node, most_mb))
        per_cpu_mb //= factor
    if kind and takes_every_cpu(spec, queue):
        cpus = max(cpus, nodes * kind.slots)
        if not spec.gpu_parts:
            gpus = max(gpus, nodes * kind.gpus)
            gres |= {name: count for name, count in kind.gres if name.startswith("gpu:")}
    gets_all = has_default_memory and queue.gives_all_memory and not (per_node_mb or per_cpu_mb)
    if kind and (gets_all or spec.memory == ALL_MEMORY):
        per_node_mb = kind.memory_mb or 0
    memory_mb = max(per_node_mb * nodes, per_cpu_mb * cpus)
    named = {f"gres/{name}": count * nodes for name, count in gres.items()}
    return named | {"cpu": cpus, "mem": memory_mb, "node": nodes, "gres/gpu": gpus}


def _over(
    limits: SlurmLimits, least: Amounts, most: Amounts, most_nodes: int, seconds: int
) -> Iterator[Excess]:
    """`least` and `most` bound what Slurm would count, so that no job is ruled out on a guess."""
    most_seconds = [limits[WALL_SECONDS]] if WALL_SECONDS in limits else []
    tightest: dict[tuple[str, str], int] = {}
    for (name, tres), limit in limits.items():
        if name == "MinTRES":
            # Of memory, 0 means that it is not known.
            if tres in most and most[tres] < limit and (most[tres] or tres != "mem"):
                yield barred(f"takes only jobs of at least {_words(tres)(limit)}")
        elif not least.get(tres):
            continue
        elif name in _OF_MINUTES:
            most_seconds.append(limit // least[tres] * 60)
        else:
            key = tres, "per node" if name == "MaxTRESPerNode" else "in all"
            tightest[key] = min(limit, tightest.get(key, limit))
    for (tres, scope), limit in tightest.items():
        asked = least[tres] // most_nodes if scope == "per node" else least[tres]
        if asked > limit:
            words, scope = _words(tres), f" {scope}" * (tres != "node")
            yield Excess(_CAUSES.get(tres, "gpus"), words(asked) + scope, words(limit) + scope, limit)
    if most_seconds and seconds > (limit := min(most_seconds)):
        proviso = " for a job of this size" * (limit != limits.get(WALL_SECONDS))
        yield Excess("time", duration(seconds), duration(limit) + proviso, limit)


def _words(tres: str) -> Callable[[int], str]:
    if tres == "mem":
        return lambda memory_mb: f"{size(memory_mb)} of memory"
    kind, _, model = tres.removeprefix("gres/").partition(":")
    noun = {"cpu": "CPU", "gpu": "GPU", "mps": "MPS share"}.get(kind, kind)
    return partial(counted, noun=f"{model} {noun}".strip())
