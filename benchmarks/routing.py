"""What a routing decision costs on a large cluster. Run it alone with `python -m benchmarks routing`.

Two snapshots have the same three partitions, two of them equivalent: one of 10,000 nodes in four sizes with
100,000 jobs, and one of three nodes with 30 jobs. Each is indexed beforehand, as the handler's background
thread does. A decision is the whole of `decide`, from the text of a specification to the partition, with jobs
just sent. It is timed for jobs that have a choice of partitions, once with room to spare and once with a
queue everywhere, and for jobs that the nodes rule out. Every job asks for other memory and time than the
last, so no answer is remembered. The two sizes take turns, and the figure is the ratio of their median times.
The last figure is for jobs of two nodes that are also offered to a multicore pool, on 10,000 nodes and on 9.
"""

import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure, median_seconds, ratio_at_most
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, Queue
from cluster_state.snapshot import Demand, Snapshot
from galaxy_runner.config import Config, load_config
from galaxy_runner.policy import ClusterView, Refusal, Request, Traffic, decide, index_for_decisions

ROUNDS = 2000

_SITE = """
defaults: {time: 24h}
partitions:
  - {name: old, group: general, max_memory_per_node: 61G}
  - {name: new, group: general, max_memory_per_node: 61G}
  - {name: hugemem, max_memory_per_node: 900G, max_jobs_per_user: 5}
"""
_POOL = "cluster: {pool: {ordinary: old, candidates: 'node[6-4999]'}}"
_PARTITIONS = ("old", "new", "hugemem")
_JOBS_PER_NODE = 10
_SIZES = ((32, 128_000), (48, 192_000), (64, 256_000), (128, 512_000))
_TRAFFIC = Traffic(just_sent={"old": Demand(2, 2, 7200), "new": Demand(1, 1, 3600)})


def generated_cluster(node_count: int, waiting_per_node: int) -> ClusterView:
    chance = random.Random(node_count)
    nodes, jobs = [], []
    for number in range(node_count):
        name, queues = f"node{number}", (_PARTITIONS[number % 3],)
        slots, memory_mb = _SIZES[number // 3 % len(_SIZES)]
        used_slots = used_memory_mb = 0
        for index in range(_JOBS_PER_NODE):
            is_waiting = index < waiting_per_node
            needs = Needs(
                slots=16 if is_waiting else chance.randint(1, 2),
                memory_mb_per_node=chance.randint(1, 8) * 1000,
                seconds=chance.randint(1, 48) * 3600,
            )
            job = Job(f"{number}.{index}", JobState.WAITING, needs, queues=queues)
            if not is_waiting:
                job = job._replace(state=JobState.RUNNING, placement=((name, needs.slots),), started_at=0)
                used_slots += needs.slots
                used_memory_mb += needs.memory_mb_per_node
            jobs.append(job)
        nodes.append(Node(name, slots, used_slots, memory_mb, used_memory_mb, queues=queues))
    partitions = tuple(map(Queue, (*_PARTITIONS, "multicore")))
    snapshot = Snapshot(BatchSystem.SLURM, 600, tuple(nodes), partitions, tuple(jobs))
    _ = snapshot.summaries
    return ClusterView(snapshot, traffic=_TRAFFIC)


def _route(config: Config, expected: str, view: ClusterView, number: int) -> None:
    request = Request(f"--cpus-per-task={1 + number % 4} --mem={1000 + number} --time={60 + number}")
    if sum(expected in reason for reason in decide(request, config, view).reasons) != 2:
        raise RuntimeError(f"Not both partitions were weighed as {expected!r}")


def _refuse(config: Config, view: ClusterView, number: int) -> None:
    try:
        decide(Request(f"--cpus-per-task=200 --mem={1000 + number} --time={60 + number}"), config, view)
    except Refusal:
        return
    raise RuntimeError("A job that no node can hold was accepted")


def _offer_to_pool(config: Config, view: ClusterView, number: int) -> None:
    request = Request(f"--partition=old --nodes=2 --cpus-per-task=4 --mem={1000 + number}")
    if "multicore" not in decide(request, config, view).spec.partitions:
        raise RuntimeError("A multicore job was not offered to the pool")


def _ratio(what: str, work: Callable[[ClusterView, int], None], views: dict[str, ClusterView]) -> Figure:
    seconds = median_seconds({size: partial(work, view) for size, view in views.items()}, ROUNDS)
    few = len(views["small"].snapshot.nodes) if views["small"].snapshot else 0
    return ratio_at_most(
        f"{what}: 10,000 nodes and 100,000 jobs / {few} nodes", seconds["large"], seconds["small"], 2
    )


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bursar.yml")
        path.write_text(_SITE)
        config = load_config(path)
        path.write_text(_SITE + _POOL)
        pooled = load_config(path)
    for what, waiting_per_node, expected in (("with room", 0, "has room"), ("when busy", 5, "is busy")):
        nodes = {"small": 3, "large": 10_000}
        views = {size: generated_cluster(count, waiting_per_node) for size, count in nodes.items()}
        yield _ratio(f"routing {what}", partial(_route, config, expected), views)
    yield _ratio("refusal", partial(_refuse, config), views)
    views["small"] = generated_cluster(9, 5)
    for view in views.values():
        assert view.snapshot
        index_for_decisions(view.snapshot, pooled)
    yield _ratio("routing with a pool", partial(_offer_to_pool, pooled), views)
