"""The Slurm reader against a cluster of its own, since these tests close nodes and partitions."""

import json
import os
import pickle
import time

import pytest
from typer.testing import CliRunner

from cluster_state.commands import NoAnswer
from cluster_state.model import BatchSystem, JobState, Needs, NodeState, Power, Shape, SlotCounts
from cluster_state.outputs import Outputs, UnreadableOutput
from cluster_state.readers import fetch_outputs, parse_outputs, read_cluster
from galaxy_bursar.cli import app
from galaxy_bursar.sandbox import host
from tests.cluster_state.harness import by_id, slurm_set_up_with, snapshot_when

pytestmark = pytest.mark.service

ODD_ACCOUNT = "two\nlines|and;more"
SETTINGS = {
    "PrivateData": "jobs",
    "SuspendProgram": "/bin/true",
    "ResumeProgram": "/bin/true",
    "SuspendTime": "86400",
    "SuspendTimeout": "600",
}


@pytest.fixture(scope="module")
def cluster():
    with slurm_set_up_with(SETTINGS) as slurm:
        yield slurm


@pytest.fixture(scope="module")
def ids(cluster):
    """node1 has 3 CPUs in use and no memory left, node2 has 4 in use, and huge1 holds a suspended job."""

    def submit(*options):
        return cluster.submit("sleep 600", *options)

    ids = {
        "wide": submit("-N2", "--ntasks-per-node=2", "--mem-per-cpu=500", "-t90", "-Aatlas"),
        "greedy": submit("-wnode1", "--mem=63000", "-t10", "-Aatlas"),
        "gpu": submit("-c2", "--mem=1G", "--gres=gpu:1", "-t2-00", f"--account={ODD_ACCOUNT}"),
        "paused": submit("-phugemem", "-c3", "-t10"),
    }
    snapshot_when(lambda snapshot: snapshot.job_counts.running == 4)
    cluster.run("scontrol", "suspend", ids["paused"])
    ids |= {
        "array": submit("-N1", "-n16", "--mem-per-cpu=100", "--array=1-9:2", "-t60", "-Acms"),
        "held": submit("--hold", "-pnormal,hugemem", "--exclusive", "--gpus=2"),
        "dependent": submit(f"--dependency=afterok:{ids['wide']}"),
        "deferred": submit("--begin=now+1hour", "-n1", "--gpus-per-task=1", "--exclude=node1,huge1"),
    }
    snapshot_when(lambda snapshot: snapshot.job_counts.held == 3 and snapshot.job_counts.suspended == 1)
    return ids


def test_slots_and_shapes(ids):
    snapshot = read_cluster()
    assert snapshot.slots == SlotCounts(total=64, used=7, free=44, sleeping=0, unavailable=13, wasted=57)
    assert snapshot.idle_nodes == ()
    assert snapshot.version[:2].isdigit()
    assert snapshot.is_fresh(time.time(), 60)
    normal = snapshot.summaries["normal"]
    assert [(count.shape, count.free_slots) for count in normal.shapes] == [
        (Shape(16, 64000, 2), 12),
        (Shape(16, 64000, 0), 0),
    ]
    assert normal.is_up
    assert normal.queue.is_default
    assert normal.queue.default_memory_mb_per_slot == 4000
    assert normal.waiting[:3] == (5, 80, 80 * 3600)
    assert snapshot.room_for(Needs(slots=4), "normal") == 3
    assert snapshot.room_for(Needs(gpus_per_node=1), "normal") == 1


def test_jobs(ids):
    snapshot = read_cluster()
    wide, gpu, held = (by_id(snapshot)[ids[name]] for name in ("wide", "gpu", "held"))
    assert wide.placement == (("node1", 2), ("node2", 2))
    assert wide.needs == Needs(4, 2, min_slots_per_node=2, memory_mb_per_slot=500, seconds=5400)
    assert wide.owner == host.current_user()
    assert abs(wide.started_at - time.time()) < 300
    assert gpu.needs == Needs(
        2, min_slots_per_node=2, memory_mb_per_node=1024, gpus_per_node=1, seconds=172800
    )
    assert (held.state, held.needs.whole_nodes, held.needs.gpus_per_node) == (JobState.HELD, True, 2)
    assert by_id(snapshot)[ids["deferred"]].needs.gpus_per_node == 1
    assert by_id(snapshot)[ids["deferred"]].needs.excluded_hosts == {"node1", "huge1"}
    assert set(held.queues) == {"normal", "hugemem"}
    assert {job.id for job in snapshot.jobs_on("node1")} == {ids["wide"], ids["greedy"]}
    assert {job.id for job in snapshot.startable_jobs} == {
        f"{ids['array']}_{task}" for task in (1, 3, 5, 7, 9)
    }
    counts = {name: counts[:2] for name, counts in snapshot.counts_by_vo_or_account.items()}
    assert counts == {"": (0, 0), "atlas": (2, 0), "cms": (0, 5), ODD_ACCOUNT: (1, 0)}


@pytest.mark.parametrize(
    ("options", "needs"),
    [
        (["-c16"], Needs(16)),
        (["-c17"], Needs(17)),
        (["-n32"], Needs(32, spreads=True)),
        (["-n33"], Needs(33, spreads=True)),
        (["-N3"], Needs(3, nodes=3)),
        (["--mem=64000"], Needs(memory_mb_per_node=64000)),
        (["--mem=64001"], Needs(memory_mb_per_node=64001)),
        (["-N2", "--gres=gpu:1"], Needs(2, nodes=2, gpus_per_node=1)),
        (["--gres=gpu:2"], Needs(gpus_per_node=2)),
    ],
)
def test_what_could_ever_run_is_what_slurm_says(cluster, options, needs):
    accepted = cluster.run("sbatch", "--test-only", *options, "--wrap=true", check=False).returncode == 0
    assert read_cluster().could_ever_run(needs, "normal") == accepted


@pytest.mark.parametrize(
    "options",
    [
        "-n20",
        "-N1-2 -n20",
        "-N1-2 -n2 --mem-per-cpu=40000",
        "-n3 --mem-per-cpu=30000",
        "-n2 -c12",
        "-n4 -c8 --mem=60000",
        "-N2 -n3 --mem=60000",
        "-N2 -n3 --mem-per-cpu=30000",
        "-wnode[1-2]",
        "-N2 --exclusive",
        "-n2 --gpus=2",
    ],
)
def test_a_job_that_slurm_queued_could_start(cluster, ids, options):
    cluster.run("sbatch", "--test-only", *options.split(), "--wrap=true")
    job_id = cluster.submit("true", "--hold", *options.split())
    try:
        snapshot = read_cluster()
    finally:
        cluster.run("scancel", job_id)
    assert snapshot.can_run(by_id(snapshot)[job_id].needs, "normal"), by_id(snapshot)[job_id].needs


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can read as another user")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_user_sees_full_nodes_but_no_jobs(ids):
    mine = read_cluster()
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.setuid(65534)
            theirs = read_cluster()
            facts = theirs.slots, theirs.jobs, theirs.idle_nodes, theirs.lists_all_jobs, theirs.queues
            os.write(writing, pickle.dumps(facts))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        facts = pickle.load(pipe)
    os.waitpid(child, 0)
    assert mine.lists_all_jobs
    assert facts == (mine.slots, (), (), False, mine.queues)


def test_status_live_and_from_what_it_saved(ids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    live = json.loads(CliRunner().invoke(app, ["status", "--json", "--save", "saved"]).stdout)
    files = [f"--{kind}-file=saved/{kind}.txt" for kind in ("nodes", "jobs", "queues")]
    saved = json.loads(CliRunner().invoke(app, ["status", "--json", *files]).stdout)
    assert (live["slots"]["used"], live["jobs"]["running"], live["jobs"]["waiting"]) == (7, 3, 5)
    assert saved | {"taken_at": None} == live | {"taken_at": None}


@pytest.mark.parametrize("kind", Outputs._fields)
def test_cut_off_output_is_an_error(ids, kind):
    outputs = fetch_outputs(BatchSystem.SLURM, None, 60)
    text = getattr(outputs, kind).rstrip("\n")
    for length in range(1, len(text), 7):
        if not text[:length].rstrip(" ").endswith("\n"):
            with pytest.raises(UnreadableOutput):
                parse_outputs(BatchSystem.SLURM, outputs._replace(**{kind: text[:length]}), 0)


def test_the_long_form_of_scontrol_reads_alike(cluster, ids, tmp_path):
    (tmp_path / "nodes").write_text(cluster.run("scontrol", "show", "node").stdout)
    result = CliRunner().invoke(app, ["status", "--json", f"--nodes-file={tmp_path / 'nodes'}"])
    assert json.loads(result.stdout)["slots"] == read_cluster().slots._asdict()


def test_closed_nodes_and_partitions(cluster, ids):
    def update(*settings):
        cluster.run("scontrol", "update", *settings)

    try:
        update("NodeName=node2", "State=DRAIN", "Reason=bad disk State=IDLE CPUAlloc=0")
        update("PartitionName=hugemem", "State=DOWN", "MaxTime=1-12", "MaxNodes=1", "OverSubscribe=EXCLUSIVE")
        snapshot = read_cluster()
    finally:
        update("NodeName=node2", "State=UNDRAIN")
        update("PartitionName=hugemem", "State=UP", "MaxTime=INFINITE", "OverSubscribe=NO")
    node = snapshot.nodes_by_name["node2"]
    assert (node.state, node.used_slots, node.reason) == (
        NodeState.CLOSED,
        4,
        "bad disk State=IDLE CPUAlloc=0",
    )
    assert (snapshot.slots.free, snapshot.slots.unavailable) == (0, 57)
    hugemem = snapshot.summaries["hugemem"]
    assert (hugemem.is_up, hugemem.queue.max_seconds, hugemem.queue.whole_nodes) == (False, 129600, True)
    assert snapshot.could_ever_run(Needs(gpus_per_node=1), "normal")
    assert not snapshot.can_run(Needs(gpus_per_node=1), "normal")


def test_a_node_that_slurm_powers_down_is_sleeping(cluster, ids):
    cluster.run("scontrol", "create", "PartitionName=spare", "Nodes=huge1", "Hidden=YES")
    cluster.run("scancel", ids["paused"])
    snapshot_when(lambda snapshot: [node.name for node in snapshot.idle_nodes] == ["huge1"])
    cluster.run("scontrol", "update", "NodeName=huge1", "State=POWER_DOWN")
    snapshot = snapshot_when(lambda snapshot: snapshot.nodes_by_name["huge1"].power is not Power.ON)
    assert (snapshot.slots.total, snapshot.slots.sleeping) == (64, 32)
    assert snapshot.summaries["spare"].is_up
    assert snapshot.can_run(Needs(32), "spare")
    assert snapshot.room_for(Needs(), "spare") == 0


def test_a_stopped_controller_is_an_error(cluster):
    cluster.stop_controller()
    with pytest.raises(NoAnswer, match="scontrol"):
        read_cluster(timeout_seconds=1)
