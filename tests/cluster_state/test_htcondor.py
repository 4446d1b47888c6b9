"""HTCondor, on recorded output. The totals follow from how the pool was set up and what was submitted."""

import json

import pytest

from cluster_state.model import Needs, NodeState, SlotCounts
from cluster_state.snapshot import JobCounts
from tests.cluster_state.harness import by_id, parse, recorded

# Three jobs of 8 CPUs are idle, and a factory has 18 more to make.
JOBS = JobCounts(running=4, waiting=21, held=1, suspended=0, running_slots=7, waiting_slots=168)


def read(state):
    return recorded(f"htcondor/status_{state}.json", f"htcondor/q_{state}.json", "htcondor/schedd.json")


def slot(name, state="Unclaimed", **attributes):
    return {"Name": name, "Cpus": 1, "Memory": 2000, "State": state} | attributes


@pytest.mark.parametrize(
    ("state", "slots", "jobs", "startable"),
    [
        ("empty", SlotCounts(16, 0, 16, 0, 0, 16), JobCounts(), 0),
        # Of the 9 unused CPUs, 7 are on a slot with no memory left.
        ("busy", SlotCounts(16, 7, 2, 0, 7, 9), JOBS, 21),
        ("draining", SlotCounts(16, 7, 0, 0, 9, 9), JOBS, 0),
    ],
)
def test_recorded_pool(state, slots, jobs, startable):
    snapshot = read(state)
    assert (snapshot.slots, snapshot.job_counts) == (slots, jobs)
    assert sum(job.copies for job in snapshot.startable_jobs) == startable
    assert (snapshot.version, snapshot.queues[0].max_running_jobs) == ("23.9.6", 10_000)
    assert len(snapshot.idle_nodes) == (state == "empty")


def test_jobs_without_a_vo_are_counted_too():
    counts = {name: counts[:3] for name, counts in read("busy").counts_by_vo_or_account.items()}
    assert counts == {"": (1, 0, 0), "atlas": (1, 1, 0), "cms": (1, 20, 1), "group_lhcb.prod": (1, 0, 0)}


def test_no_job_crosses_from_one_slot_into_another():
    snapshot = read("empty")
    assert (snapshot.room_for(Needs(8), "pool"), snapshot.room_for(Needs(5), "pool")) == (2, 2)
    assert not snapshot.could_ever_run(Needs(9), "pool")
    assert not snapshot.could_ever_run(Needs(memory_mb_per_node=16_001), "pool")


def test_the_slots_alone_tell_the_running_jobs():
    snapshot = recorded("htcondor/status_busy.json")
    assert (snapshot.job_counts, snapshot.lists_all_jobs) == (JobCounts(4, running_slots=7), False)


def test_static_sleeping_absent_and_backfill_slots():
    slots = [
        *(slot("slot1@a", "Claimed"), slot("slot2@a"), slot("slot3@a", "Owner")),
        slot("slot4@a", BackfillSlot=True),
        slot("slot1@b", Offline=True),
        slot("slot1@c", Absent=True),
    ]
    snapshot = parse("htcondor", json.dumps(slots))
    assert snapshot.slots == SlotCounts(total=5, used=1, free=1, sleeping=1, unavailable=2, wasted=2)
    assert snapshot.nodes_by_name["c"].state is NodeState.DOWN


def test_several_schedds_and_jobs_that_take_no_slot():
    def listing(schedd, *changes):
        job = {"clusterid": 1, "ProcId": 0, "JobStatus": 1, "GlobalJobId": f"{schedd}#1.0#5"}
        return json.dumps([job | change for change in changes])

    jobs = listing("a", {"RequestCpus": "/Expr(x)/"}, {"ProcId": 1, "JobUniverse": 7})
    jobs += "\n" + listing("b", {}, {"ProcId": 1, "JobStatus": 4})
    assert {name: job.slots for name, job in by_id(parse("htcondor", jobs=jobs)).items()} == {
        "a#1.0": 1,
        "b#1.0": 1,
    }


@pytest.mark.parametrize(
    ("attributes", "counts"),
    [
        ({"MaxRuntime": float("inf"), "RequestMemory": float("nan")}, JobCounts(waiting=1, waiting_slots=1)),
        ({"MaxRuntime": 1e308, "RequestCpus": 8}, JobCounts(waiting=1, waiting_slots=8)),
        ({"RequestCpus": -3}, JobCounts(waiting=1, waiting_slots=1)),
        ({"DeferralTime": 1_700_000_000}, JobCounts(waiting=1, waiting_slots=1)),
        ({"DeferralTime": 1_900_000_000}, JobCounts(held=1)),
    ],
)
def test_what_a_user_can_write_into_a_job(attributes, counts):
    job = {"ClusterId": 1, "ProcId": 0, "JobStatus": 1} | attributes
    assert parse("htcondor", json.dumps([slot("slot1@a", Cpus=8)]), json.dumps([job])).job_counts == counts


@pytest.mark.parametrize(("statuses", "waiting", "held"), [((5, 5), 0, 10), ((5, 1), 9, 1), ((), 8, 0)])
def test_a_factory_whose_jobs_are_all_held_makes_no_more(statuses, waiting, held):
    factory = {"ClusterId": 1, "TotalSubmitProcs": 10, "JobMaterializeNextProcId": 2}
    made = [factory | {"ProcId": number, "JobStatus": status} for number, status in enumerate(statuses)]
    counts = parse("htcondor", jobs=json.dumps([factory, *made])).job_counts
    assert (counts.waiting, counts.held) == (waiting, held)
