"""Galaxy's multicore jobs on a cluster that one-core jobs keep full."""

import shlex

import pytest

from cluster_state.readers import read_cluster
from tests.accounting.gold.commands import facts
from tests.cluster_state.harness import snapshot_when
from tests.galaxy_runner.attempts.harness import wait_for
from tests.galaxy_runner.partitions import clear_the_nodes


@pytest.fixture
def empty_pool(portal, monkeypatch):
    slurm = portal.slurm
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf_path))
    clear_the_nodes(slurm)
    slurm.run("scontrol", "create", "PartitionName=multicore")
    yield
    for name in ("normal", "multicore"):
        slurm.run("scancel", "--state=PENDING", f"--partition={name}")
        slurm.run("scancel", f"--partition={name}")
    wait_for(lambda: not slurm.run("squeue", "-h", "-p", "normal,multicore").stdout, "idle nodes")
    slurm.run("scontrol", "update", "PartitionName=normal", "Nodes=node[1-2]")
    slurm.run("scontrol", "delete", "PartitionName=multicore")


def test_the_pool_grows_until_8_core_jobs_run_and_gives_the_node_back(
    portal, member, edit_config, empty_pool, tmp_path
):
    slurm, client = portal.slurm, member.client
    edit_config(
        cluster={"pool": {"candidates": "node[1-2]"}, "state_directory": str(tmp_path)},
        dispatch={"poll_seconds": 0.2, "snapshot_seconds": 1},
    )

    def moves():
        report = facts(f"pool --config {shlex.quote(str(portal.galaxy.bursar_config))}")
        return [(action["node"], action["action"]) for action in report["actions"]]

    def ran_with_the_pool_on_offer():
        job_id = member.run(ntasks_per_node=8)
        assert client.wait(job_id) == "ok"
        return portal.attempts(job_id)[0].partitions == ("multicore", "normal")

    wait_for(ran_with_the_pool_on_offer, "a snapshot with the pool, whose being empty strands no job")

    slurm.submit("sleep 600", "--array=1-60", "--mem=50", "--time=30")
    snapshot_when(lambda snapshot: snapshot.summaries["normal"].jobs.running == 32)
    wide = [member.run(ntasks_per_node=8) for _ in range(2)]
    snapshot_when(lambda snapshot: len(snapshot.jobs_in("multicore")) == 2)
    ((node, action),) = moves()
    assert action == "join"

    # Eight one-core jobs end on each node. Outside the pool, the stream takes their slots.
    before = read_cluster()
    slurm.run("scancel", *(job.id for name in ("node1", "node2") for job in before.jobs_on(name)[:8]))
    assert [client.wait(job_id) for job_id in wide] == ["ok", "ok"]
    assert [client.granted(job_id)["partition"] for job_id in wide] == ["multicore"] * 2
    snapshot_when(lambda snapshot: not snapshot.jobs_in("multicore"))
    assert moves() == [(node, "leave")]
    snapshot_when(lambda snapshot: snapshot.summaries["normal"].jobs.running == 32)
    for job_id in wide:
        assert portal.closed_attempts(job_id)[0].runs[0].resources.cpus == 8
    assert member.balance().reserved == 0
