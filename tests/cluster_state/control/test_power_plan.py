"""The power controller as a pure function."""

import random
from dataclasses import replace

import pytest

from cluster_state.model import BatchSystem, JobState, NodeState, Power, QueueSlots
from cluster_state.power.plan import Action, plan_power
from cluster_state.power.state import Meter, NodeRecord, Phase, PowerMemory
from cluster_state.settings import PowerSettings
from tests.cluster_state.control.scenes import (
    HOUR,
    NOW,
    ORDINARY,
    node,
    random_scene,
    running,
    scene,
    some,
    waiting,
)

PLAIN = PowerSettings(reserve_watt_hours_per_job=0)


def idle(name, **more):
    return node(name, last_busy_at=NOW - HOUR, **more)


def asleep(name, **more):
    return node(name, power=Power.ASLEEP, **more)


def steps(snapshot, settings=PLAIN, **memory):
    memory = PowerMemory(**{"controlled": frozenset(snapshot.nodes_by_name)} | memory)
    return [(step.node, step.action.value) for step in plan_power(snapshot, settings, memory).steps]


def test_no_plan_touches_a_node_that_it_must_not():
    seen = set()
    for seed in range(1500):
        chance = random.Random(seed)
        snapshot = random_scene(chance, [ORDINARY], [Power.ON, Power.ON, Power.ASLEEP, *Power])
        controlled, always_on, spared = (some(chance, snapshot, share) for share in (0.7, 0.15, 0.15))
        settings = PowerSettings(reserve_slots=chance.choice([0, 0, 10]))
        memory = PowerMemory(controlled, always_on & controlled, seen_at=chance.choice([None, NOW - HOUR]))
        plan = plan_power(snapshot, settings, memory, spared)
        action_on = {step.node: step.action for step in plan.steps}
        assert len(action_on) == len(plan.steps), seed
        for name, action, reason in plan.steps:
            found = snapshot.nodes_by_name[name]
            assert (name in controlled, found.state, bool(reason)) == (True, NodeState.UP, True), seed
            assert not snapshot.jobs_on(name), seed
            assert found.power is (Power.ON if action is Action.SLEEP else Power.ASLEEP), seed
            if action is Action.SLEEP:
                assert name not in always_on | spared, seed
                assert found.last_busy_at <= NOW - settings.min_idle_seconds, seed
        if Action.SLEEP in action_on.values():
            left = [each for each in snapshot.nodes if action_on.get(each.name) is not Action.SLEEP]
            coming = [each for each in left if each.power is Power.WAKING or each.name in action_on]
            warm = sum(each.free_slots for each in left) + sum(each.slots for each in coming)
            assert warm >= settings.reserve_slots, seed
        seen.update(action_on.values())
    assert seen == {Action.SLEEP, Action.WAKE}


@pytest.mark.parametrize(
    ("jobs", "woken"),
    [
        ([waiting(1, copies=8)], ["a"]),
        ([waiting(1, copies=9)], ["a", "b"]),
        ([waiting(12)], ["big"]),
        ([waiting(1, excluded_hosts=frozenset("a"))], ["b"]),
        ([waiting(1, gpus_per_node=1)], ["big"]),
        ([waiting(16, nodes=2)], ["a", "b"]),
        ([waiting(64)], []),
        ([waiting(1, state=JobState.HELD), waiting(1)._replace(is_blocked=True)], []),
    ],
)
def test_just_enough_of_the_nodes_that_fit_are_woken(jobs, woken):
    nodes = [asleep("big", slots=16, gpus=1), asleep("a"), asleep("b"), node("full", running(8))]
    assert steps(scene(nodes, jobs)) == [(name, "wake") for name in woken]


def test_a_node_that_is_waking_counts_and_one_that_has_just_woken_stays():
    assert steps(scene([node("a", power=Power.WAKING), asleep("b")], [waiting()])) == []
    just_woken = {"a": NodeRecord(Phase.AWAKE, NOW - 599)}
    assert steps(scene([idle("a")]), records=just_woken) == []
    assert steps(scene([idle("a")], at=NOW + 1), records=just_woken) == [("a", "sleep")]


def test_the_reserve_is_fixed_or_follows_the_arrivals():
    nodes = [idle("a"), idle("b"), idle("c")]
    assert steps(scene(nodes), PowerSettings(reserve_slots=9)) == [("c", "sleep")]
    newcomer = [job._replace(submitted_at=NOW - 10) for job in running(8)]
    snapshot, everything = scene([*nodes, node("d", newcomer)]), frozenset("abcd")
    plan = plan_power(snapshot, PowerSettings(), PowerMemory(everything, seen_at=NOW - 60))
    assert [step.node for step in plan.steps] == ["b", "c"]
    a_day_later = plan_power(replace(snapshot, taken_at=NOW + 24 * HOUR), PowerSettings(), plan.memory)
    assert [step.node for step in a_day_later.steps] == ["a", "b", "c"]


def test_a_sleeper_that_is_removed_or_marked_always_on_is_woken_but_not_a_stranger():
    snapshot = scene([asleep("removed"), asleep("marked"), asleep("stranger")])
    marked, records = frozenset({"marked"}), {"removed": NodeRecord(Phase.ASLEEP, NOW - HOUR)}
    assert steps(snapshot, controlled=marked, always_on=marked, records=records) == [
        ("removed", "wake"),
        ("marked", "wake"),
    ]


def test_on_grid_engine_a_node_that_fails_to_wake_is_reported_once_and_another_is_tried():
    down = {"state": NodeState.DOWN, "queue_slots": (QueueSlots("normal", 8, 0, is_open=False),)}
    snapshot = scene(
        [node(name, **down) for name in ("a", "b", "broken")], [waiting()], NOW, BatchSystem.GRIDENGINE
    )
    records = {"a": NodeRecord(Phase.WAKING, NOW - 901, ORDINARY), "b": NodeRecord(Phase.ASLEEP, 0, ORDINARY)}
    plan = plan_power(snapshot, PLAIN, PowerMemory(frozenset(snapshot.nodes_by_name), records=records))
    assert (plan.failures, [step[:2] for step in plan.steps]) == (("a failed to wake",), [("b", Action.WAKE)])
    assert plan_power(snapshot, PLAIN, plan.memory).failures == ()


def test_the_meter_never_falls_and_does_not_guess_at_a_long_gap():
    settings = PowerSettings(
        watts=[{"idle": 100, "busy": 300}, {"hosts": "b", "idle": 50, "busy": 60, "asleep": 5}]
    )
    meter = Meter().advanced(scene([node("a", running(4)), asleep("b")]), settings)
    assert (meter.watts, meter.saved_watts) == (205, 45)
    meter = meter.advanced(scene([node("a")], at=NOW + 60), settings)
    assert (meter.used_joules, meter.saved_joules) == (205 * 60, 45 * 60)
    for at in (NOW - HOUR, NOW + 100 * HOUR):
        meter = meter.advanced(scene([node("a")], at=at), settings)
    assert (meter.used_joules, meter.saved_joules) == (205 * 60 + 100 * HOUR, 45 * 60)


def test_nodes_stay_awake_for_a_job_that_also_needs_one_that_is_falling_asleep():
    nodes = [idle("a"), asleep("b"), node("c", power=Power.FALLING_ASLEEP)]
    assert steps(scene(nodes, [waiting(24, nodes=3)])) == [("b", "wake")]
    assert steps(scene(nodes[1:], [waiting(8)])) == [("b", "wake")]
