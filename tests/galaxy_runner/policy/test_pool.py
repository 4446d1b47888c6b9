"""Which jobs are offered to the multicore pool."""

from dataclasses import replace

import pytest

from cluster_state.capacity import Capacity
from cluster_state.model import Queue
from galaxy_runner.config import ConfigError
from galaxy_runner.policy import ClusterView, Request, decide, index_for_decisions
from galaxy_runner.policy.funds import affordable
from tests.galaxy_runner.policy.clusters import cluster, nodes
from tests.galaxy_runner.policy.gold import GOLD, priced_by

POOL = "cluster: {pool: {candidates: 'normal16-[0-1],multicore32-0'}}\n"
EMPTY = cluster(nodes("normal", 4), nodes("hugemem", memory_gb=1024), queues=[Queue("multicore")])
BOTH = "multicore,normal"


def partition(text, config, view=EMPTY):
    return decide(Request(text), config, view).spec.partition


@pytest.fixture(scope="module")
def pooled(configure):
    return configure(POOL)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "normal"),
        ("-c 8", BOTH),
        ("-c 8 -p multicore", BOTH),
        ("-p multicore", "normal"),
        ("-w normal16-0", BOTH),
        ("-c 4 --mem=200G", "hugemem"),
        ("-c 8 --clusters=other", "normal"),
        ("-N 2 -c 16", BOTH),
        # Slurm would reject it with both, while the pool has two of the four nodes.
        ("-N 3 -c 16", "normal"),
    ],
)
def test_no_job_goes_to_the_pool_alone(pooled, text, expected):
    assert partition(text, pooled) == expected


def test_a_pool_that_could_not_take_the_job_is_passed_over(pooled):
    views = [
        ClusterView(),
        cluster(nodes("normal")),
        cluster(nodes("normal"), queues=[Queue("multicore", accepts_jobs=False)]),
        cluster(nodes("normal"), queues=[Queue("multicore", max_seconds=60)]),
        ClusterView(replace(EMPTY.snapshot, needs_every_queue=True)),
    ]
    assert [partition("-c 8 -p multicore", pooled, view) for view in views] == ["normal"] * 5
    assert partition("-c 8", pooled, replace(EMPTY, is_stale=True)) == BOTH


def test_a_job_is_not_refused_because_its_node_is_lent(pooled):
    assert partition("-c 32", pooled, cluster(nodes("normal"), nodes("multicore", cpus=32))) == BOTH


def test_the_pool_has_the_ordinary_partitions_price_and_limits(configure):
    rates = configure(POOL + "rates: {partitions: {normal: 2}}").rates
    assert (
        rates.per_second(replace(decide(Request("-c 8"), configure()).resources, partition="multicore")) == 16
    )
    assert partition("-c 8", configure(POOL + "rates: {partitions: {multicore: 2}}")) == "normal"
    with pytest.raises(ConfigError, match="remove multicore from `partitions`"):
        configure("  - {name: multicore}\n" + POOL)


@pytest.mark.parametrize(("multipliers", "expected"), [({"normal": 2}, BOTH), ({"multicore": 2}, "normal")])
def test_with_gold_a_pool_that_it_prices_higher_is_passed_over(configure, multipliers, expected):
    decision = decide(Request("-c 8"), configure(POOL + GOLD), EMPTY)
    assert affordable(decision, None, priced_by(multipliers)).spec.partition == expected


def test_no_decision_walks_the_nodes_of_an_indexed_snapshot(pooled, mocker):
    view = ClusterView(replace(EMPTY.snapshot))
    index_for_decisions(view.snapshot, pooled)
    indexing = mocker.spy(Capacity, "__init__")
    assert [partition(text, pooled, view) for text in ("-c 8", "-N 2 -c 16")] == [BOTH, BOTH]
    assert indexing.call_count == 0
