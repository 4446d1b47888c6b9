"""A job that names no node count is judged and held on the nodes that Slurm can give it."""

import pytest

from cluster_state.model import Queue
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from tests.galaxy_runner.policy.clusters import cluster, nodes

BASE = "defaults: {time: 1h}\n"
FOUR_NODES = nodes("main", 4, gpus=2)
VIEW = cluster(FOUR_NODES)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("max_nodes: 1", "nodes"), ("max_gpus_per_job: 1", "gpus"), ("max_memory_per_job: 40G", "memory")],
)
@pytest.mark.parametrize("section", ["limits: {%s}", "partitions: [{name: main, %s}]"])
def test_tasks_that_need_a_second_node_count_its_memory_and_gpus(configure, section, limit, cause):
    config = configure(section % limit, BASE)
    with pytest.raises(Refusal) as refused:
        decide(Request("-n24 --gres=gpu:1 --mem=32G"), config, VIEW)
    assert refused.value.cause == cause
    assert decide(Request("-n16 --gres=gpu:1 --mem=32G"), config, VIEW).spec.nodes == (1, 1)


@pytest.mark.parametrize(
    ("text", "queue", "count"),
    [
        ("-n16", {}, 1),
        ("-n17", {}, 2),
        ("-n5 -c6", {}, 3),
        ("-n8 --mem-per-cpu=20G", {}, 3),
        ("-n8 --gpus=6", {}, 3),
        ("-n8 --ntasks-per-node=4", {}, 2),
        ("-n17 --exclusive", {}, 2),
        ("-n16", {"default_memory_mb_per_slot": 8192}, 2),
        ("-n16", {"max_slots_per_node": 6}, 3),
        ("-n16 --hint=nomultithread", {"slots_per_core": 2}, 2),
        ("-n4", {"min_nodes_per_job": 3}, 3),
    ],
)
def test_where_nodes_cost_a_job_is_kept_to_the_fewest_that_can_run_it(configure, text, queue, count):
    view = cluster(FOUR_NODES, queues=[Queue("main", **queue)])
    decision = decide(Request(text), configure("rates: {node: 1}", BASE), view)
    assert (decision.spec.nodes, decision.resources.nodes) == ((count, count), count)


def test_a_few_large_nodes_are_not_taken_for_many(configure):
    view = cluster(nodes("main", 1, cpus=32), nodes("main", 8, cpus=8))
    assert decide(Request("-n64"), configure("rates: {node: 1}", BASE), view).spec.nodes == (5, 5)


@pytest.mark.parametrize("narrowing", ["--exclude=main32-[0-1]", "--gres=shard:2"])
def test_a_job_is_not_kept_to_a_large_node_that_it_cannot_use(configure, narrowing):
    sharing = nodes("main", 4, cpus=8, gpus=1, parts_per_gpu=(("shard", 8),), gres=(("shard", 8),))
    view = cluster(nodes("main", 2, cpus=32), sharing)
    decision = decide(Request(f"-n24 {narrowing}"), configure("rates: {node: 1}", BASE), view)
    assert (decision.spec.nodes, decision.resources.nodes) == ((3, 3), 3)


def test_slurm_is_left_to_spread_a_job_where_that_changes_nothing(unrouted):
    decision = decide(Request("-n24 --mem=1G"), unrouted, VIEW)
    assert (decision.spec.nodes, decision.resources.nodes) == (None, 2)


def test_min_nodes_raises_the_hold_and_counts_against_limits(configure, unrouted):
    view = cluster(FOUR_NODES, queues=[Queue("main", min_nodes_per_job=4)])
    decision = decide(Request("-c8"), unrouted, view)
    # Slurm would lower a node count to the one task, and never start the job.
    assert (decision.spec.nodes, decision.resources.cpus) == (None, 32)
    with pytest.raises(Refusal, match="4 nodes"):
        decide(Request("-c8"), configure("limits: {max_nodes: 2}", BASE), view)


@pytest.mark.parametrize(("asked", "sent"), [("1-3", (2, 3)), ("1-2", (2, 2)), ("3-4", (3, 4))])
def test_a_range_of_nodes_begins_at_min_nodes(unrouted, asked, sent):
    view = cluster(FOUR_NODES, queues=[Queue("main", min_nodes_per_job=2)])
    assert decide(Request(f"-N{asked} -n6"), unrouted, view).spec.nodes == sent


def test_on_nodes_of_unknown_size_only_a_limit_keeps_a_job_to_one(configure):
    priced, limited = (configure(more, BASE) for more in ("rates: {node: 1}", "limits: {max_nodes: 1}"))
    sized = configure("rates: {node: 1}\npartitions: [{name: main, node_cpus: 16}]", BASE)
    request = Request("-n24 --clusters=other")
    assert [decide(request, each, VIEW).spec.nodes for each in (priced, limited, sized)] == [
        None,
        (1, 1),
        (2, 2),
    ]


def test_it_waits_for_the_first_snapshot_only_where_its_nodes_matter(configure, unrouted):
    starting = ClusterView(is_awaited=True)
    assert "their size" in decide(Request("-n24"), configure("rates: {node: 1}", BASE), starting).wait_message
    assert not decide(Request("-n24"), unrouted, starting).wait_message
