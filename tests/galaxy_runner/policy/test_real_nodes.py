"""Jobs against the nodes that the cluster really has."""

from dataclasses import replace

import pytest

from cluster_state.model import NodeState, Power, Queue
from galaxy_runner.policy import ClusterView, Refusal, Request, decide
from galaxy_runner.policy.draft import draft_partitions
from tests.galaxy_runner.policy.clusters import cluster, nodes

NORMAL = nodes("normal", 2) + nodes("normal", cpus=8, gpus=2, features=frozenset({"nvlink"}))
HUGE = nodes("hugemem", cpus=32, memory_gb=500, features=frozenset({"scratch"}))
REAL = cluster(NORMAL, HUGE)


@pytest.mark.parametrize(
    ("text", "cause", "largest"),
    [
        ("-c 17", "cpus", "normal allows at most 16 CPUs per node"),
        ("-c 40", "cpus", "hugemem allows at most 5 CPUs per node"),
        ("-n 41", "cpus", "normal allows at most 40 CPUs in all"),
        ("-N 1 -n 17", "cpus", "normal allows at most 16 CPUs per node"),
        ("-N 4", "nodes", "normal allows at most 3 nodes"),
        ("-N 3 --ntasks-per-node=9", "cpus", "normal allows at most 8 CPUs per node"),
        ("--mem=600G", "memory", "hugemem allows at most 500 GB of memory per node"),
        ("--mem=1T", "memory", "hugemem allows at most 500 GB of memory per node"),
        ("-c 5 --mem-per-cpu=101G", "memory", "hugemem allows at most 100 GB of memory per CPU"),
        ("--gres=gpu:3", "gpus", "normal allows at most 2 GPUs per node"),
        ("-c 9 --gres=gpu:1", "gpus", "normal allows at most 0 GPUs per node for a job of this shape"),
        ("-n 3 -c 9", "cpus", "normal allows at most 18 CPUs in all for a job of this shape"),
        ("--gres=gpu:2 --cpus-per-gpu=5", "gpus", "normal allows at most 0 GPUs per node for a job"),
        ("-c 17 -C nvlink", "cpus", "hugemem allows at most 5 CPUs per node and has none of the nodes asked"),
        ("-c 9 -C nvlink", "cpus", "normal allows at most 8 CPUs per node"),
    ],
)
def test_a_job_that_no_node_could_run_is_refused_with_the_largest_that_fits(site, text, cause, largest):
    with pytest.raises(Refusal, match=largest) as refused:
        decide(Request(text), site, REAL)
    assert refused.value.cause == cause


@pytest.mark.parametrize(
    ("text", "partition"),
    [
        ("-c 16", "normal"),
        ("-n 40", "normal"),
        ("-N 1-3 -n 40", "normal"),
        ("-n 5 -c 6", "normal"),
        ("-c 3 --mincpus=16", "normal"),
        ("-N 1 -n 99 --overcommit", "normal"),
        ("-c 8 --gres=gpu:2", "normal"),
        ("-C scratch", "hugemem"),
        ("-C nonesuch", "normal"),
        ("-w hugemem32-0", "hugemem"),
        ("--mem=500G", "hugemem"),
        ("-p brand_new -c 99", "brand_new"),
        ("--clusters=other -c 99", "normal"),
    ],
)
def test_what_slurm_might_run_is_not_refused(site, text, partition):
    assert decide(Request(text), site, REAL).spec.partition == partition


@pytest.mark.parametrize(
    ("text", "partition"),
    [
        ("-n 2 -c 9", "small"),
        ("-n 3 -c 9", "large"),
        ("-n 5 -c 6", "large"),
        ("--gres=gpu:2 --cpus-per-gpu=8 --mem-per-gpu=32G", "small"),
        ("--gres=gpu:2 --cpus-per-gpu=9", "large"),
        ("--gres=gpu:2 --mem-per-gpu=33G", "large"),
        ("--exclusive --mem-per-cpu=4G", "small"),
        ("--exclusive --mem-per-cpu=5G", "large"),
        ("--exclusive=user --mem-per-cpu=5G", "small"),
    ],
)
def test_a_job_passes_over_nodes_that_could_not_hold_its_shape(configure, text, partition):
    config = configure(base="defaults: {time: 1h}\npartitions: [{name: small}, {name: large}]")
    view = cluster(nodes("small", 2, gpus=2), nodes("large", cpus=32, memory_gb=500, gpus=2))
    assert decide(Request(text), config, view).spec.partition == partition


@pytest.mark.parametrize(
    "state", [{"state": NodeState.DOWN}, {"state": NodeState.CLOSED}, {"power": Power.ASLEEP}]
)
def test_nodes_that_are_down_or_asleep_still_count(site, state):
    view = cluster(nodes("normal", **state), HUGE)
    assert decide(Request("-c 4"), site, view).spec.partition == "normal"


def test_nodes_that_slurm_does_not_list_may_be_of_any_size(site):
    view = cluster(NORMAL, HUGE, queues=[Queue("normal", unlisted_nodes=1)])
    assert decide(Request("-c 99"), site, view).spec.partition == "normal"


def test_a_partitions_time_limit_counts_unless_a_qos_may_lift_it(unrouted):
    view = cluster(NORMAL, queues=[Queue("normal", max_seconds=3600)])
    with pytest.raises(Refusal, match=r"Ask for less time .* at most 1 hour\."):
        decide(Request("-p normal"), unrouted, view)
    assert decide(Request("-p normal --qos=long"), unrouted, view).spec.partition == "normal"


def test_without_a_list_a_job_is_refused_only_if_it_fits_nowhere(unrouted):
    assert decide(Request("-c 32"), unrouted, REAL).spec.partition is None
    with pytest.raises(Refusal, match="hugemem allows at most 32 CPUs"):
        decide(Request("-c 33"), unrouted, REAL)


def test_with_a_stale_snapshot_the_configured_limits_alone_decide(site):
    stale = replace(REAL, is_stale=True)
    decision = decide(Request("-c 17"), site, stale)
    assert decision.spec == decide(Request("-c 17"), site).spec
    assert any("configured limits alone" in reason for reason in decision.reasons)
    assert decide(Request("--exclusive"), site, stale).resources.cpus == 16


@pytest.mark.parametrize(
    ("text", "cpus", "memory_gb"),
    [("--exclusive", 16, 0), ("-N 2 --exclusive --mem=0", 32, 128), ("--exclusive --gres=gpu:1", 8, 0)],
)
def test_whole_nodes_are_priced_at_the_largest_real_one(configure, text, cpus, memory_gb):
    config = configure(base="defaults: {time: 1h}\npartitions: [{name: normal, node_cpus: 4}]")
    resources = decide(Request(text), config, REAL).resources
    assert (resources.cpus, resources.memory_mb) == (cpus, memory_gb * 1024)


def test_a_partition_that_gives_whole_nodes_prices_them_but_limits_what_was_asked(site, unrouted):
    view = cluster(NORMAL, HUGE, queues=[Queue("hugemem", whole_nodes=True, is_default=True)])
    decision = decide(Request("--mem=200G"), site, view)
    assert (decision.resources.cpus, decision.spec.partition) == (32, "hugemem")
    assert decide(Request(""), unrouted, view).resources.cpus == 32


def test_a_whole_node_job_waits_for_the_first_snapshot_unless_that_is_of_another_cluster(site):
    starting = ClusterView(is_awaited=True)
    assert "whole nodes" in decide(Request("--exclusive"), site, starting).wait_message
    assert not decide(Request("-c 4"), site, starting).wait_message
    for view in (starting, REAL):
        with pytest.raises(Refusal, match="node_cpus"):
            decide(Request("--exclusive --clusters=other"), site, view)


def test_memory_per_cpu_of_a_whole_node_is_refused_as_memory_per_node(unrouted):
    with pytest.raises(Refusal, match=r"asks for 512 GB of memory per node, but .* at most 500 GB"):
        decide(Request("-p hugemem --exclusive --mem-per-cpu=16G"), unrouted, REAL)


def test_a_refusal_of_all_memory_names_no_figure_that_was_not_asked_for(site):
    with pytest.raises(Refusal, match="asks for all of a node's memory, but partition normal allows"):
        decide(Request("--mem=0"), site, cluster(NORMAL, nodes("hugemem", memory_gb=1024)))


def test_a_draft_routes_only_to_the_default_and_to_what_offers_more():
    view = cluster(
        HUGE,
        nodes("gpu", memory_gb=200, gpus=4),
        nodes("debug", memory_gb=65),
        NORMAL,
        queues=[
            Queue("normal", is_default=True, max_seconds=5400),
            Queue("debug", max_seconds=1800),
            Queue("empty"),
        ],
    )
    draft = draft_partitions(view.snapshot)
    assert [(entry["name"], "only_when_named" in entry) for entry in draft] == [
        ("normal", False),
        ("hugemem", False),
        ("debug", True),
        ("gpu", False),
    ]
    assert (draft[0]["max_time"], draft[1]["max_memory_per_node"]) == ("90m", "500G")


def test_a_draft_sends_large_jobs_to_no_private_or_debugging_partition():
    queues = [Queue("debug", max_seconds=1800), Queue("owned", allowed_accounts=("lab",))]
    view = cluster(nodes("debug", memory_gb=500), nodes("owned", memory_gb=200), HUGE, NORMAL, queues=queues)
    routed = [entry["name"] for entry in draft_partitions(view.snapshot) if "only_when_named" not in entry]
    assert routed == ["normal", "hugemem"]


def test_cpus_that_slurm_adds_for_memory_are_priced_but_not_limited(site):
    view = cluster(NORMAL, HUGE, queues=[Queue("hugemem", max_memory_mb_per_slot=16 * 1024)])
    decision = decide(Request("", {"memory": 200}), site, view)
    assert (decision.spec.partition, decision.spec.ntasks, decision.resources.cpus) == ("hugemem", 1, 13)
    assert "up to 13 CPUs" in decision.reasons[-1]


def test_the_multipliers_of_slurms_default_partition_and_qos_are_held(configure):
    site = configure(base="defaults: {time: 1h}\nrates: {partitions: {normal: 2}, qos: {normal: 3, low: 1}}")
    view = cluster(NORMAL, HUGE, queues=[Queue("normal", is_default=True)])
    for text, credits_per_second in (("", 6), ("--qos=low", 2), ("-p hugemem", 3)):
        decision = decide(Request(text), site, view)
        assert site.rates.per_second(decision.resources) == credits_per_second
    assert decide(Request(""), site, view).spec.render() == "--ntasks=1 --time=1:00:00"


def test_whole_cores_are_held_and_count_against_no_limit(configure):
    view = cluster(nodes("normal"), queues=[Queue("normal", slots_per_core=2, max_memory_mb_per_slot=4096)])
    decision = decide(Request("-c 3 --mem=1G"), configure("limits: {max_cpus_per_job: 3}"), view)
    assert decision.resources.cpus == 4
    assert decision.reasons[-1] == "Slurm hands out whole cores of 2 CPUs there, so it allocates up to 4 CPUs"
    assert not any("for this memory" in reason for reason in decision.reasons)
