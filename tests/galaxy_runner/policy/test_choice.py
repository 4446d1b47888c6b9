"""Equivalent partitions, overflow and caps."""

from dataclasses import replace

import pytest

from cluster_state.model import JobState, NodeState, Power, Queue
from cluster_state.snapshot import Demand
from galaxy_runner.config import ConfigError
from galaxy_runner.policy import ClusterView, Request, Traffic, decide
from galaxy_runner.policy.funds import affordable
from tests.galaxy_runner.policy.clusters import cluster, job, nodes
from tests.galaxy_runner.policy.gold import GOLD, priced_by

TWINS = """
defaults: {time: 24h}
partitions:
  - {name: a, group: general, max_memory_per_node: 61G, max_jobs: 50}
  - {name: b, group: general, max_memory_per_node: 61G, max_jobs: 50}
  - {name: hugemem, max_jobs_per_user: 5}
"""
OVERFLOWING = (
    TWINS.replace("{name: a,", "{name: a, overflow_to: hugemem,") + "rates: {partitions: {hugemem: 2}}"
)
A, B, HUGE = nodes("a"), nodes("b"), nodes("hugemem", memory_gb=1000)
FULL_A, FULL_B = nodes("a", used=16), nodes("b", used=16)


@pytest.fixture(scope="module")
def twins(configure):
    return configure(base=TWINS)


@pytest.fixture(scope="module")
def overflowing(configure):
    return configure(base=OVERFLOWING)


def partition(config, view, text="-c 4"):
    return decide(Request(text), config, view).spec.partition


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        pytest.param(cluster(A, B), "a", id="alike"),
        pytest.param(cluster(FULL_A, B), "b", id="full"),
        pytest.param(cluster(nodes("a", 8, used=13), nodes("b", used=12)), "b", id="scattered slots"),
        pytest.param(cluster(nodes("a", 2, used=1, used_memory_mb=65_000), B), "b", id="no memory left"),
        pytest.param(
            cluster(nodes("a", 2), B, jobs=[job("a", 16, 1, JobState.WAITING)] * 2), "b", id="queue"
        ),
        pytest.param(cluster(A, B, jobs=[job("a", 16, 1, JobState.HELD)]), "a", id="held jobs"),
        pytest.param(cluster(FULL_A, FULL_B, HUGE, jobs=[job("a", 16, 9), job("b", 16, 1)]), "b", id="busy"),
        pytest.param(
            cluster(FULL_A, FULL_B, jobs=[job("b", 16, 1)], lists_all_jobs=False), "b", id="hidden jobs"
        ),
        pytest.param(cluster(FULL_A, nodes("b", power=Power.ASLEEP)), "b", id="asleep beats busy"),
        pytest.param(cluster(nodes("a", power=Power.ASLEEP), B), "b", id="awake beats asleep"),
        pytest.param(cluster(A, FULL_B, queues=[Queue("a", starts_jobs=False)]), "b", id="down"),
        pytest.param(cluster(A, FULL_B, queues=[Queue("a", accepts_jobs=False)]), "b", id="drained"),
        pytest.param(cluster(nodes("a", state=NodeState.DOWN), FULL_B), "b", id="nodes down"),
        pytest.param(cluster(FULL_B, queues=[Queue("a")]), "b", id="no nodes"),
        pytest.param(
            cluster(nodes("a", state=NodeState.DOWN), nodes("b", state=NodeState.DOWN), HUGE),
            "a",
            id="all down",
        ),
        pytest.param(cluster(FULL_A, nodes("b", cpus=2)), "a", id="too small"),
        pytest.param(cluster(FULL_A, B, is_stale=True), "a", id="stale"),
        pytest.param(ClusterView(), "a", id="missing"),
    ],
)
def test_a_job_goes_where_it_can_start_soonest(twins, view, expected):
    assert partition(twins, view, "-c 4 --mem=1G") == expected


def test_a_burst_spreads_by_size_beyond_the_free_slots_too(twins):
    view, sent = cluster(nodes("a", 3), B), {"a": 0, "b": 0}
    for count in range(1, 49):
        just_sent = {name: Demand(jobs, 4 * jobs, 4 * jobs * 86_400) for name, jobs in sent.items()}
        sent[partition(twins, replace(view, traffic=Traffic(just_sent=just_sent)))] += 1
        assert count != 16 or sent == {"a": 12, "b": 4}
    assert sent == {"a": 36, "b": 12}


@pytest.mark.parametrize("text", ["-p a", "--clusters=other"])
def test_a_named_partition_and_another_cluster_are_left_alone(twins, text):
    assert partition(twins, cluster(FULL_A, B), text) == "a"


def test_being_busy_moves_no_job_to_a_dearer_member(configure, twins):
    decision = decide(Request(""), configure("rates: {partitions: {b: 1.5}}", TWINS), cluster(FULL_A, B))
    assert decision.spec.partition == "a"
    assert "partition b is passed over: it would cost more than a" in decision.reasons
    assert partition(twins, cluster(FULL_A, nodes("b", cpus=64)), "--exclusive") == "a"


def test_a_job_overflows_only_to_start_at_once(overflowing):
    assert partition(overflowing, cluster(FULL_A, B, HUGE)) == "b"
    assert partition(overflowing, cluster(FULL_A, FULL_B, nodes("hugemem", 9, used=14))) == "a"
    assert partition(overflowing, cluster(FULL_A, B, HUGE), "-p a") == "hugemem"
    decision = decide(Request(""), overflowing, cluster(FULL_A, FULL_B, HUGE))
    assert (decision.resources.partition, decision.fallback.resources.partition) == ("hugemem", "a")


@pytest.mark.parametrize(
    ("multipliers", "hours", "expected"),
    [
        ({}, 100, "b"),
        ({"b": 2}, 100, "c"),
        ({"b": 2, "c": 2, "hugemem": 3}, 100, "hugemem"),
        ({"b": 2, "c": 2, "hugemem": 3}, 50, "a"),
        ({"b": 2, "c": 2}, 1, "hugemem"),
    ],
)
def test_with_gold_its_own_prices_say_what_is_dearer(configure, multipliers, hours, expected):
    site = TWINS.replace("{name: a,", "{name: a, overflow_to: hugemem,") + "  - {name: c, group: general}\n"
    config = configure(GOLD + "rates: {partitions: {b: 9}}", site)
    decision = decide(Request(""), config, cluster(FULL_A, nodes("b", 2), nodes("c"), HUGE))
    assert affordable(decision, hours * 3600, priced_by(multipliers)).spec.partition == expected


def test_with_gold_a_job_is_held_at_the_partition_and_qos_that_slurm_fills_in(configure):
    view = cluster(A, B, queues=[Queue("b", is_default=True)])
    resources = decide(Request(""), configure(GOLD, "defaults: {time: 1h}\n"), view).resources
    assert (resources.partition, resources.qos) == ("b", "normal")


def test_a_job_at_a_cap_takes_an_equivalent_or_waits(twins):
    def decided(text, view, **counts):
        decision = decide(Request(text), twins, replace(view, traffic=Traffic(counts, counts)))
        return decision.awaited_partitions or decision.spec.partition

    assert decided("--mem=200G", ClusterView(), hugemem=4) == "hugemem"
    assert decided("--mem=200G", ClusterView(), hugemem=5) == ("hugemem",)
    assert decided("", ClusterView(), a=50) == "b"
    assert decided("", ClusterView(), a=50, b=50) == ("a", "b")
    assert decided("-p a,hugemem", ClusterView(), hugemem=5) == "a"
    assert decided("", cluster(A, nodes("b", state=NodeState.DOWN), HUGE), a=50) == ("a",)


def test_overflow_to_an_unlisted_partition_is_a_mistake(configure):
    with pytest.raises(ConfigError, match="a overflows to nowhere, which must be listed too"):
        configure(base=TWINS.replace("{name: a,", "{name: a, overflow_to: [nowhere],"))
