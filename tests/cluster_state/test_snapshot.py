"""What a snapshot answers, whichever scheduler it came from."""

import random
from dataclasses import FrozenInstanceError

import pytest

from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Power, Queue, SlotCounts
from cluster_state.slurm.queued import parse_constraint
from cluster_state.snapshot import Demand, Snapshot

NOW = 1_800_000_000
FAST = (frozenset({"fast"}),)


def node(name, **facts):
    return Node(name, **{"slots": 8, "memory_mb": 8000, "queues": ("main",)} | facts)


def snapshot_of(nodes, jobs=(), queues=None):
    return Snapshot(BatchSystem.SLURM, NOW, tuple(nodes), tuple(queues or [Queue("main")]), tuple(jobs))


def test_each_slot_is_counted_once():
    snapshot = snapshot_of(
        [
            node("idle", queues=("main", "long")),
            node("half", used_slots=4, used_memory_mb=4000),
            node("out of memory", used_slots=1, used_memory_mb=8000),
            node("asleep", power=Power.ASLEEP),
            node("draining", used_slots=2, state=NodeState.CLOSED),
            node("down", state=NodeState.DOWN),
        ],
        queues=[Queue("main"), Queue("long", starts_jobs=False)],
    )
    assert snapshot.slots == SlotCounts(total=48, used=7, free=12, sleeping=8, unavailable=21, wasted=25)
    assert [each.name for each in snapshot.idle_nodes] == ["idle"]
    assert (snapshot.summaries["long"].slots[:3], snapshot.summaries["long"].is_up) == ((8, 0, 0), False)


def test_it_cannot_be_changed_and_knows_its_age():
    snapshot = snapshot_of([node("a")])
    with pytest.raises(FrozenInstanceError):
        snapshot.nodes = ()
    with pytest.raises(TypeError):
        snapshot.nodes_by_name["b"] = node("b")
    assert [snapshot.is_fresh(NOW + age, 60) for age in (0, 60, 61, -3600)] == [True, True, False, False]


@pytest.mark.parametrize(
    ("needs", "ever", "in_the_end", "room_now"),
    [
        (Needs(), True, True, 4),
        (Needs(8), True, True, 0),
        (Needs(9), False, False, 0),
        (Needs(16, nodes=2), True, True, 0),
        (Needs(17, spreads=True), True, False, 0),
        (Needs(25, spreads=True), False, False, 0),
        (Needs(2, nodes=2), True, True, 0),
        (Needs(memory_mb_per_slot=3000), True, True, 2),
        (Needs(memory_mb_per_node=8001), True, False, 0),
        (Needs(whole_nodes=True), True, True, 0),
        (Needs(gpus_per_node=1), False, False, 0),
        (Needs(features=FAST), True, True, 0),
        (Needs(hosts=frozenset({"down"})), True, False, 0),
        (Needs(seconds=3601), False, False, 0),
    ],
)
def test_whether_a_request_fits(needs, ever, in_the_end, room_now):
    nodes = [
        node("half", used_slots=4, used_memory_mb=2000),
        node("asleep", power=Power.ASLEEP, features=frozenset({"fast"})),
        node("down", state=NodeState.DOWN, memory_mb=64_000),
    ]
    jobs = [Job("1", JobState.WAITING, needs)]
    snapshot = snapshot_of(nodes, jobs, [Queue("main", max_seconds=3600)])
    assert snapshot.could_ever_run(needs, "main") == ever
    assert snapshot.can_run(needs, "main") == bool(snapshot.startable_jobs) == in_the_end
    assert snapshot.room_for(needs, "main") == room_now
    assert not snapshot.could_ever_run(needs, "unknown")


def test_only_jobs_that_lack_room_are_demand():
    hour = Needs(2, seconds=3600)
    jobs = [
        Job("array", JobState.WAITING, hour, copies=3, vo="atlas", account="ignored"),
        Job("endless", JobState.WAITING, account="atlas"),
        Job("over quota", JobState.WAITING, is_blocked=True),
        Job("held", JobState.HELD),
        Job("running", JobState.RUNNING, hour, queues=("main",), placement=(("a", 2),), started_at=NOW - 600),
    ]
    snapshot = snapshot_of([node("a", used_slots=2)], jobs)
    assert snapshot.summaries["main"].waiting == Demand(4, 7, 6 * 3600, unlimited_slots=1)
    assert snapshot.summaries["main"].running == Demand(1, 2, 2 * 3000)
    assert snapshot.counts_by_vo_or_account["atlas"].waiting == 4
    assert [job.id for job in snapshot.jobs_on("a")] == ["running"]


def test_the_index_agrees_with_placing_jobs_one_by_one():
    chance = random.Random(5)

    def holds(each, shapes, needs):
        return each.is_wanted_by(needs) and any(needs.slots_within(shape) >= needs.slots for shape in shapes)

    def place_until_full(each, needs):
        placed = 0
        while (each.is_empty or not needs.whole_nodes) and holds(each, each.vacancies(), needs):
            placed += 1
            each = each._replace(
                used_slots=each.used_slots + needs.slots,
                used_memory_mb=each.used_memory_mb
                + needs.memory_mb_per_node
                + needs.memory_mb_per_slot * needs.slots,
                used_gpus=each.used_gpus + needs.gpus_per_node,
            )
        return placed

    for _ in range(30):
        nodes = [
            node(
                str(number),
                slots=chance.choice([8, 12]),
                used_slots=(used := chance.choice([0, 0, 1, 5, 8])),
                used_memory_mb=used * chance.choice([0, 500, 1000]),
                gpus=chance.randrange(3),
                features=chance.choice([frozenset(), *FAST]),
                state=chance.choice([*NodeState, *[NodeState.UP] * 6]),
            )
            for number in range(8)
        ]
        snapshot = snapshot_of(nodes)
        for _ in range(20):
            needs = Needs(
                chance.choice([1, 2, 3, 9]),
                gpus_per_node=chance.choice([0, 0, 1, 2]),
                whole_nodes=chance.random() < 0.2,
                features=chance.choice([(), FAST]),
                **{
                    chance.choice(["memory_mb_per_node", "memory_mb_per_slot"]): chance.choice([0, 900, 3000])
                },
            )
            room = sum(place_until_full(each, needs) for each in nodes)
            assert snapshot.room_for(needs, "main") == room
            assert snapshot.room_for(needs, "main", at_most=2) == min(2, room)
            assert snapshot.could_ever_run(needs, "main") == any(
                holds(each, each.sizes(), needs) for each in nodes
            )


@pytest.mark.parametrize(
    ("constraint", "choices"),
    [("(null)", []), ("a&b", ["a", "b"]), ("a|b", ["ab"]), ("a&b|c", ["ac", "bc"]), ("[a*2&b*1]", ["ab"])],
)
def test_slurm_constraints(constraint, choices):
    assert parse_constraint(constraint) == tuple(map(frozenset, choices))
