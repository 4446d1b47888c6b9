"""The pool as a pure function."""

import random

import pytest

from cluster_state.model import JobState, NodeState
from cluster_state.pool.plan import PoolMemory, idle_slots, is_draining, jobs_to_release, plan_pool
from cluster_state.settings import PoolSettings
from tests.cluster_state.control.scenes import (
    EITHER,
    NOW,
    ORDINARY,
    POOL,
    node,
    random_scene,
    running,
    scene,
    some,
    waiting,
)

STREAM = waiting(1, copies=1000)


def full(name, hours_left=10, **more):
    return node(name, running(1, hours_left, copies=8), **more)


def moves(nodes, jobs=(), memory=None, stream=(STREAM,), **settings):
    snapshot = scene(nodes, [*stream, *jobs])
    settings = PoolSettings(**{"candidates": ",".join(snapshot.nodes_by_name)} | settings)
    plan = plan_pool(snapshot, settings, memory or PoolMemory())
    return [("+" if move.joins else "-") + move.node for move in plan.moves]


def test_no_plan_breaks_a_limit_or_moves_a_node_that_it_must_not():
    joined = left = 0
    for seed in range(1500):
        chance = random.Random(seed)
        snapshot = random_scene(chance, [ORDINARY, ORDINARY, ORDINARY, POOL, POOL, EITHER, ("other",)])
        candidates = some(chance, snapshot) or {"n0"}
        settings = PoolSettings(
            candidates=",".join(candidates),
            max_draining_nodes=chance.randint(0, 5),
            max_idle_slots=chance.randint(0, 30),
            linger_seconds=chance.choice([0, 600]),
        )
        plan = plan_pool(snapshot, settings, PoolMemory(some(chance, snapshot, 0.2) & candidates))
        nodes = snapshot.nodes_by_name
        joins = {move.node for move in plan.moves if move.joins}
        leaves = {move.node for move in plan.moves if not move.joins}
        assert len(joins | leaves) == len(plan.moves), seed
        assert joins | leaves <= candidates, seed
        assert all("normal" in nodes[name].queues for name in joins), seed
        assert all(nodes[name].state is NodeState.UP for name in joins | leaves), seed
        after = [each for each in snapshot.nodes if each.name in joins or each.queues == POOL]
        after = [each for each in after if each.name in candidates - leaves]
        # Past a limit the pool holds only members that are about to fit a job, and drains no other.
        draining = {each.name for each in after if is_draining(each, snapshot, settings)}
        if (
            len(draining) > settings.max_draining_nodes
            or sum(map(idle_slots, after)) > settings.max_idle_slots
        ):
            assert not draining & joins, seed
            overdrawn = (
                draining
                if len(draining) > settings.max_draining_nodes
                else draining & {each.name for each in after if idle_slots(each)}
            )
            assert all(plan.kept[name].startswith(("it is about", "it has room")) for name in overdrawn), seed
        up = {each.name for each in snapshot.nodes if each.state is NodeState.UP and "normal" in each.queues}
        assert not joins or up - joins, seed
        joined, left = joined + len(joins), left + len(leaves)
    assert min(joined, left) > 200


def test_the_nodes_that_drain_soonest_join_and_no_more_than_the_jobs_need():
    nodes = [full("slow", 40), full("quick", 1), full("next", 5), full("last", 90)]
    assert moves(nodes, [waiting(8)]) == ["+quick"]
    assert moves(nodes, [waiting(8, copies=2)]) == ["+quick", "+next"]
    assert moves(nodes, [waiting(16, nodes=2)]) == ["+quick", "+next"]
    assert moves(nodes, [waiting(8, copies=9)], max_draining_nodes=1) == ["+quick"]
    assert moves(nodes, [waiting(8)], candidates={"hosts": "slow,next,quick,last", "share": 0.5}) == ["+next"]


@pytest.mark.parametrize(
    "job",
    [waiting(8, state=JobState.HELD), waiting(8)._replace(is_blocked=True), waiting(9), waiting(8, ORDINARY)],
)
def test_a_job_that_the_pool_cannot_start_drains_nothing(job):
    assert moves([full("a"), full("b")], [job]) == []


def test_a_node_one_slot_short_of_a_job_is_kept_whatever_the_limits():
    nodes = [node("near", running(), queues=POOL), full("b")]
    assert moves(nodes, [waiting(8)], max_idle_slots=0, max_draining_nodes=0) == []
    assert moves(nodes) == ["-near"]


def test_a_node_out_of_service_neither_joins_nor_stops_the_growth():
    closed, down = node("closed", queues=POOL, state=NodeState.CLOSED), node("down", state=NodeState.DOWN)
    assert moves([closed, down, full("a"), full("b")], [waiting(8)]) == ["+a"]


def test_a_full_node_that_has_just_joined_counts_as_draining():
    nodes = [full("a", queues=POOL), full("b"), full("c")]
    assert moves(nodes, [waiting(8, copies=9)], max_draining_nodes=1) == []


def test_ordinary_jobs_keep_a_node_of_each_kind_and_get_back_those_that_they_need():
    assert moves([full("gpu", 1, gpus=1), full("plain", 9)], [waiting(8, copies=2)]) == ["+plain"]
    nodes = [node("a", running(8), queues=POOL), full("b")]
    assert moves(nodes) == []
    assert moves(nodes, [waiting(16, ORDINARY, nodes=2)]) == ["-a"]
    assert moves(nodes, [waiting(16, EITHER, nodes=2)]) == ["-a"]


def test_with_no_ordinary_job_waiting_a_node_is_held_only_where_ordinary_jobs_are_in_the_way():
    wide = [node(name, running(4, hours_left=1, copies=2)) for name in "ab"]
    assert moves(wide, [waiting(8)], stream=()) == []
    assert moves(wide, [waiting(8, POOL)], stream=()) == moves(wide, [waiting(8)]) == ["+a"]
    assert moves([*wide, full("c")], [waiting(8)], stream=()) == ["+c"]


def test_by_default_a_job_wider_than_the_limit_on_idle_slots_drains_alone():
    nodes = [node(name, running(1, copies=80), slots=80) for name in "abc"]
    assert moves(nodes, [waiting(80, copies=2)]) == ["+a"]
    assert moves(nodes, [waiting(80)], max_idle_slots=49) == []


def test_a_drained_node_can_linger_for_the_next_job():
    nodes = [node("a", queues=POOL), full("b")]
    assert moves(nodes, (), PoolMemory(unwanted_since={"a": NOW - 599}), linger_seconds=600) == []
    assert moves(nodes, (), PoolMemory(unwanted_since={"a": NOW - 600}), linger_seconds=600) == ["-a"]


def test_a_job_that_leaves_its_room_unused_is_passed_over():
    nodes, job = [node("a", queues=POOL), full("b")], waiting(8, job_id="7")
    assert moves(nodes, [job], PoolMemory(room_since={"7": NOW - 60})) == []
    assert moves(nodes, [job], PoolMemory(room_since={"7": NOW - 1000})) == ["-a"]


@pytest.mark.parametrize("why", [{"state": JobState.HELD}, {"is_blocked": True}])
def test_a_node_stays_outside_for_a_job_that_names_it_but_cannot_start_yet(why):
    named = waiting(1, hosts=frozenset({"quick"}))._replace(**why)
    assert moves([full("quick", 1), full("slow", 9)], [named, waiting(8)]) == ["+slow"]
    assert moves([node("quick", running(8), queues=POOL), full("slow")], [named]) == ["-quick"]


def test_a_node_stays_outside_for_a_job_that_excludes_the_others():
    choosy = waiting(1, excluded_hosts=frozenset({"slow", "other"}))
    assert moves([full("quick", 1), full("slow", 9), full("other", 20)], [choosy, waiting(8)]) == ["+slow"]


def test_a_job_that_slurm_has_given_up_on_gets_a_node_and_is_released_only_then():
    job = waiting(8, POOL)._replace(is_blocked=True, reason="BadConstraints")
    settings = PoolSettings(candidates="a")
    assert moves([full("a", 1), full("b")], [job]) == ["+a"]
    assert jobs_to_release(scene([full("a"), full("b")], [job]), settings) == []
    assert jobs_to_release(scene([full("a", queues=POOL), full("b")], [job]), settings) == [job]
