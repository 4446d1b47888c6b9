"""Both controllers on a Slurm of their own, with an empty pool in slurm.conf and power saving on."""

import time
from pathlib import Path

import pytest

from cluster_state.model import Power
from cluster_state.readers import read_cluster
from galaxy_bursar.sandbox import host
from tests.accounting.gold.commands import bursar, configure, facts
from tests.cluster_state.harness import slurm_set_up_with, snapshot_when
from tests.galaxy_runner.attempts.harness import wait_for

pytestmark = pytest.mark.service

SETTINGS = {
    "PartitionName": 'multicore Nodes=""',
    # The tests themselves switch a node's daemon off and on.
    "SuspendProgram": "/bin/true",
    "ResumeProgram": "/bin/true",
    "SuspendTime": "31536000",
    "SuspendTimeout": "1",
    "ResumeTimeout": "600",
    "SlurmctldParameters": "power_save_interval=1",
}
POOL = {"candidates": "node[1-2]"}


@pytest.fixture(scope="module")
def own_slurm():
    with slurm_set_up_with(SETTINGS) as slurm:
        yield slurm


@pytest.fixture
def cluster(own_slurm):
    yield own_slurm
    own_slurm.run("scancel", f"--user={host.current_user()}")
    snapshot_when(lambda snapshot: not snapshot.jobs and all(node.is_empty for node in snapshot.nodes))
    own_slurm.run("scontrol", "update", "PartitionName=normal", "Nodes=node[1-2]")
    own_slurm.run("scontrol", "update", "PartitionName=multicore", "Nodes=")


def actions(line, status=0):
    return [(action["node"], action["action"]) for action in facts(line, status)["actions"]]


def members():
    return [node.name for node in read_cluster().nodes_in("multicore")]


def running(cluster, *options):
    job_id = cluster.submit("sleep 600", "--mem=100", *options)
    wait_for(lambda: cluster.job_state(job_id) == "RUNNING", "the job to start")
    return job_id


def until(condition, *names):
    snapshot_when(lambda snapshot: all(condition(snapshot.nodes_by_name[name]) for name in names))


def fall_asleep(cluster, *names):
    until(lambda node: node.power is Power.ASLEEP, *names)
    for name in names:
        cluster._slurmds[name].stop(grace_seconds=0)


def boot(cluster, name):
    until(lambda node: node.power is Power.WAKING, name)
    # Slurm counts in whole seconds, and ignores a boot that is not clearly later than its request.
    asked_at = time.time()
    wait_for(lambda: time.time() > asked_at + 2, "the clock to move on")
    cluster._slurmds[name].start(
        [host.find_program("slurmd", "slurmd"), "-D", "-b", "-N", name], cluster.environment
    )
    until(lambda node: node.power is Power.ON, name)


def test_the_pool_takes_the_node_that_drains_soonest_and_recovers_from_a_reconfiguration(cluster):
    configure(cluster={"pool": POOL})
    slow = running(cluster, "-wnode2", "-c16", "-t600")
    quick = running(cluster, "-wnode1", "-c16", "-t30")
    wide = cluster.submit("sleep 600", "-pmulticore,normal", "-c16", "--mem=100")
    cluster.submit("sleep 600", "--mem=100")
    assert actions("pool -n") == [("node1", "join")]
    assert (members(), [path.name for path in Path().iterdir()]) == ([], ["bursar.yml"])

    assert actions("pool") == [("node1", "join")]
    assert read_cluster().nodes_by_name["node1"].queues == ("multicore",)
    assert actions("pool") == []
    cluster.run("scancel", quick)
    wait_for(lambda: cluster.job_state(wide) == "RUNNING", "the wide job to start")
    assert facts("pool -i")["nodes"] == [
        {"name": "node1", "state": "up", "multicore_jobs": 1, "idle_slots": 0, "idle_slots_per_job": 0}
    ]

    cluster.run("scontrol", "reconfigure")
    wait_for(lambda: not members(), "Slurm to forget the move")
    assert actions("pool") == [("node1", "join")]
    assert actions("pool -D") == [("node1", "leave")]
    assert [cluster.job_state(job_id) for job_id in (slow, wide)] == ["RUNNING"] * 2
    assert (
        f"node1: join, because it should have 16 slots for job {wide}" in Path("bursar-pool.log").read_text()
    )


def test_orders_and_a_node_left_half_moved(cluster):
    configure(cluster={"pool": POOL})
    bursar("pool -f 0.5")
    assert actions("pool -A") == [("node1", "join")]
    assert actions("pool -E") == [("node2", "join")]
    assert actions("pool -R") == [("node2", "leave")]
    cluster.run("scontrol", "update", "PartitionName=normal", "Nodes=node[1-2]")
    assert actions("pool") == [("node1", "leave")]
    assert members() == []
    configure(cluster={"pool": POOL | {"name": "mc"}})
    assert "needs the partition mc" in bursar("pool", status=2)


def test_a_node_is_put_to_sleep_and_woken_by_a_waiting_job(cluster):
    watts = {"idle": 100, "busy": 260, "asleep": 5}
    configure(cluster={"power": {"min_idle_seconds": 0, "reserve_watt_hours_per_job": 0, "watts": watts}})
    assert actions("power") == []
    assert [node.used_gpus for node in read_cluster().nodes] == [0, 0, 0], "or no job would seem to fit"
    bursar("power add node[1-2] huge1")
    busy = running(cluster, "-wnode2", "-c16")
    cluster.run("scontrol", "update", "NodeName=huge1", "State=DRAIN", "Reason=repair")
    try:
        assert actions("power") == [("node1", "sleep")]
    finally:
        cluster.run("scontrol", "update", "NodeName=huge1", "State=RESUME")
    bursar("power remove huge1")
    fall_asleep(cluster, "node1")
    assert actions("power") == []
    status = facts("status")
    assert (status["slots"]["sleeping"], status["power"]["watts"]) == (16, 5 + 260 + 100)
    assert status["power"]["energy_saved_kwh"] > 0

    waiting = cluster.submit("true", "--mem=100")
    boot(cluster, "node1")
    wait_for(lambda: cluster.job_state(waiting) == "COMPLETED", "the waiting job to run")
    until(lambda node: node.is_empty, "node1")
    assert actions("power") == [], "a node that has just woken stays awake"
    assert cluster.job_state(busy) == "RUNNING"


def test_when_a_node_fails_to_wake_another_is_tried(cluster):
    eager = {"min_idle_seconds": 0, "min_awake_seconds": 0}
    configure(cluster={"power": eager})
    bursar("power add node[1-2]")
    assert actions("power") == [("node1", "sleep"), ("node2", "sleep")]
    fall_asleep(cluster, "node1", "node2")
    configure(cluster={"power": eager | {"reserve_slots": 32 + 1, "timeout_seconds": 0.001}})
    assert actions("power") == [("node1", "wake")]
    report = facts("power", status=1)
    assert report["failures"] == ["node1 failed to wake"]
    assert [(action["node"], action["action"]) for action in report["actions"]] == [("node2", "wake")]
    for name in ("node1", "node2"):
        boot(cluster, name)
    bursar("power add --always-on node[1-2]")
    assert actions("power") == []
    assert {node["phase"] for node in facts("power list")["nodes"]} == {"awake"}


def test_a_held_job_that_names_a_node_runs_when_it_is_released(cluster):
    configure(cluster={"pool": POOL})
    running(cluster, "-wnode2", "-c16", "-t600")
    quick = running(cluster, "-wnode1", "-c8", "-t30")
    named = cluster.submit("sleep 600", "--hold", "-wnode1", "--mem=100")
    cluster.submit("sleep 600", "-pmulticore,normal", "-c16", "--mem=100", "--nice=1000")
    assert ("node1", "join") not in actions("pool")
    cluster.run("scontrol", "release", named)
    wait_for(lambda: cluster.job_state(named) == "RUNNING", "the released job to start")
    assert cluster.job_state(quick) == "RUNNING"


def test_jobs_that_a_move_made_slurm_give_up_on_are_released_unless_a_person_holds_them(cluster):
    configure(cluster={"pool": POOL})
    busy = [running(cluster, f"-w{name}", "-c16") for name in ("node1", "node2")]
    choosy, held = (cluster.submit("true", "--exclude=node2", "--mem=100") for _ in range(2))
    cluster.run("scontrol", "update", "PartitionName=multicore", "Nodes=node1")
    cluster.run("scontrol", "update", "PartitionName=normal", "Nodes=node2")
    snapshot_when(lambda snapshot: [job.priority for job in snapshot.waiting_jobs] == [0, 0])
    cluster.run("scontrol", "hold", held)
    assert actions("pool") == [("node1", "leave"), (f"job {choosy}", "release")]
    cluster.run("scancel", *busy)
    wait_for(lambda: cluster.job_state(choosy) == "COMPLETED", "the released job to run")
    assert cluster.job_state(held) == "PENDING"


def test_a_job_of_the_pool_alone_runs_though_its_node_was_taken_away(cluster):
    configure(cluster={"pool": POOL})
    busy = [running(cluster, f"-w{name}", "-c16") for name in ("node1", "node2")]
    cluster.run("scontrol", "update", "PartitionName=multicore", "Nodes=node1")
    alone = cluster.submit("true", "-pmulticore", "--exclude=node2", "-c16", "--mem=100")
    cluster.run("scontrol", "update", "PartitionName=multicore", "Nodes=node2")
    snapshot_when(lambda snapshot: [job.priority for job in snapshot.waiting_jobs] == [0])
    assert actions("pool") == [("node1", "join"), ("node2", "leave"), (f"job {alone}", "release")]
    cluster.run("scancel", *busy)
    wait_for(lambda: cluster.job_state(alone) == "COMPLETED", "the released job to run")


def test_a_node_moves_out_of_a_partition_of_all_nodes(cluster):
    configure(cluster={"pool": {"candidates": "node1"}})
    cluster.run("scontrol", "update", "PartitionName=normal", "Nodes=ALL")
    assert actions("pool -A") == [("node1", "join")]
    assert [node.name for node in read_cluster().nodes_in("normal")] == ["huge1", "node2"]


def test_power_saving_without_a_suspend_time_is_named_as_off():
    settings = {key: value for key, value in SETTINGS.items() if key != "SuspendTime"}
    with slurm_set_up_with(settings):
        configure(cluster={"power": {}})
        assert "needs SuspendTime" in bursar("power -n", status=2)
