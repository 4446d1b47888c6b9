"""Grid Engine, on recorded output. The totals are read off the table in qstat_f.txt."""

import re

import pytest

from cluster_state.model import JobState, Needs, NodeState, SlotCounts
from cluster_state.outputs import UnreadableOutput
from cluster_state.power.state import NodeRecord, Phase, as_controlled
from cluster_state.snapshot import JobCounts
from tests.cluster_state.harness import by_id, parse, recorded, recording

# Two hosts are full, one is unreachable and one disabled.
SLOTS = SlotCounts(total=32, used=16, free=0, sleeping=0, unavailable=16, wasted=8)
# Waiting: jobs of 32 and 8 slots, and arrays of 4 and 7 tasks.
JOBS = JobCounts(running=8, waiting=13, held=3, suspended=1, running_slots=15, waiting_slots=51)


def read(*names):
    return recorded(*(name and f"gridengine/{name}" for name in names))


def text(name):
    return recording(f"gridengine/{name}").read_text()


@pytest.mark.parametrize(
    "names",
    [
        (None, "qstat_f.txt"),
        (None, "qstat_f_r.xml"),
        (None, "qstat_f_r_gd.xml"),
        ("qstat_f_r.xml", None),
        ("qhost_F_slots.xml", "qstat_f_r.xml"),
        ("qhost_q_j.xml", "qstat_f_r.xml"),
        ("qhost_q_j.xml", "qstat_r.xml"),
    ],
)
def test_every_view_of_the_cluster_gives_the_same_totals(names):
    snapshot = read(*names)
    assert (snapshot.slots, snapshot.job_counts, snapshot.lists_all_jobs) == (SLOTS, JOBS, True)
    assert [node.state.value for node in snapshot.nodes] == ["up", "up", "down", "closed"]
    # Only 16 slots are in service, which is too few for job 19.
    assert sum(job.copies for job in snapshot.startable_jobs) == 12


@pytest.mark.parametrize("names", [("qhost_q_j.xml",), (None, "qstat_f_r.xml"), (None, "qstat_f.txt")])
def test_a_parallel_job_is_one_job(names):
    snapshot = read(*names)
    assert by_id(snapshot)["16"].placement == (("node01", 3), ("node02", 2))
    assert by_id(snapshot)["14"].state is JobState.SUSPENDED
    assert sorted(job.id for job in snapshot.jobs_on("node01")) == ["14", "15", "16"]


def test_qhost_alone_knows_no_waiting_job():
    snapshot = read("qhost_q_j.xml")
    assert (snapshot.slots, snapshot.job_counts) == (SLOTS, JobCounts(8, 0, 0, 1, 15, 0))
    assert (snapshot.lists_all_jobs, snapshot.nodes[0].memory_mb) == (False, 23.5 * 1024)


def test_qhost_without_queues_cannot_tell_the_slots():
    with pytest.raises(UnreadableOutput, match="add -q to qhost"):
        read("qhost_F_slots.xml")


def test_an_empty_cluster():
    snapshot = read(None, "qstat_f_r_empty.xml")
    assert (snapshot.slots, snapshot.jobs, len(snapshot.idle_nodes)) == ((8, 0, 8, 0, 0, 8), (), 1)


def test_a_listing_of_one_users_jobs_is_known_to_be_partial():
    snapshot = parse("gridengine", jobs=re.sub(r".* bob .*\n", "", text("qstat_f.txt")))
    assert (snapshot.slots, snapshot.lists_all_jobs) == (SLOTS, False)


def test_parallel_environments_say_whether_a_job_spreads():
    snapshot = read(
        "qhost_F_slots.xml", "qstat_f_r.xml", "qconf_sq.txt", "qconf_sp_smp.txt", "qconf_sp_mpi.txt"
    )
    jobs = by_id(snapshot)
    assert (jobs["18"].needs, jobs["18"].queues) == (Needs(8), ("main.q",))
    assert (jobs["19"].slots, jobs["19"].needs.spreads) == (32, True)
    assert jobs["17.13-19:2"].needs.hosts == {"node02"}
    assert snapshot.queues_by_name["main.q"].max_seconds is None


@pytest.mark.parametrize(("wanted", "startable"), [("node02", True), ("node0[12]*", True), ("node03", False)])
def test_a_job_names_hosts_by_short_name_or_pattern(wanted, startable):
    listing = re.sub(r"(node0\d)</name>", r"\1.example.org</name>", text("qstat_f_r.xml"))
    snapshot = parse("gridengine", jobs=listing.replace("@node02</hard", f"@{wanted}</hard"))
    assert (by_id(snapshot)["17.13-19:2"] in snapshot.startable_jobs) == startable


def test_the_loosest_of_a_queues_limits_holds():
    queue = re.sub(
        r"(h_rt +)INFINITY", r"\g<1>1:00:00,[node01=48:00:00], \\\n  [node02=2:0:0]", text("qconf_sq.txt")
    )
    queue = re.sub(r"(h_vmem +)INFINITY", r"\g<1>4G", queue)
    found = parse("gridengine", jobs=text("qstat_f_r.xml"), queues=queue).queues_by_name["main.q"]
    assert (found.max_seconds, found.max_virtual_memory_mb) == (48 * 3600, 4096)


def test_consumable_memory_that_is_used_up_leaves_no_free_slot():
    def free_slots(left):
        consumable = f"<resourcevalue name='h_vmem' dominance='hc'>{left}</resourcevalue>"
        hosts = f"<qhost><host name='node01'>{consumable}</host></qhost>"
        return parse("gridengine", hosts, text("qstat_f_r_empty.xml")).slots.free

    assert (free_slots("2.000G"), free_slots("0.000")) == (8, 0)


def test_nodes_that_were_put_to_sleep_can_take_waiting_jobs():
    asleep = NodeRecord(Phase.ASLEEP, 0, ("main.q", "long.q"))
    snapshot = as_controlled(read(None, "qstat_f_r.xml"), dict.fromkeys(["node03", "node04"], asleep))
    assert (snapshot.slots.sleeping, snapshot.nodes_by_name["node03"].state) == (16, NodeState.UP)
    assert "19" in {job.id for job in snapshot.startable_jobs}


@pytest.mark.parametrize(
    ("resource", "typed", "needs"),
    [
        ("mem_free", "1e9", Needs(memory_mb_per_node=953)),
        ("mem_free", "0x1000000", Needs(memory_mb_per_node=16)),
        ("mem_free", ".5G", Needs(memory_mb_per_node=512)),
        ("mem_free", "2g", Needs(memory_mb_per_node=1907)),
        ("mem_free", "-1G", Needs()),
        ("h_rt", "1.5::", Needs(seconds=5400)),
        ("h_rt", "inf", Needs()),
        ("h_rt", "1" + "0" * 308, Needs()),
    ],
)
def test_amounts_as_users_type_them(resource, typed, needs):
    assert waiting_job(resource, typed).needs == needs


def test_a_queue_can_be_asked_for_as_a_resource():
    assert waiting_job("qname", "long.q").queues == ("long.q",)


def waiting_job(resource, value):
    job = "<JB_job_number>1</JB_job_number><JB_owner>a</JB_owner><state>qw</state><slots>1</slots>"
    job += f"<hard_request name='{resource}'>{value}</hard_request>"
    listing = f"<job_info><job_info><job_list>{job}</job_list></job_info></job_info>"
    return parse("gridengine", text("qhost_q_j.xml"), listing).jobs[0]
