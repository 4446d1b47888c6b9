import ipaddress
import os
import socket
import sys

import psutil
import pytest

from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.host import UNPRIVILEGED_USER
from galaxy_bursar.sandbox.processes import Daemon, run
from tests.conftest import scratch
from tests.services.slurm import SlurmCluster
from tests.services.waiting import wait_until


def wait_for(cluster, job_id, state):
    wait_until(lambda: cluster.job_state(job_id) == state, f"job {job_id} to be {state}")


def accounted_states(cluster, job_id, *options, user=None):
    return cluster.run("sacct", "-nXPD", "-j", job_id, "-o", "state", *options, user=user).stdout.split()


def test_a_job_gets_a_fake_gpu(slurm, open_tmp_path):
    output = open_tmp_path / "out"
    job_id = slurm.submit("echo $SLURMD_NODENAME $SLURM_GPUS_ON_NODE", "--gres=gpu:2", f"--output={output}")
    wait_for(slurm, job_id, "COMPLETED")
    assert output.read_text().split() == ["node2", "2"]


@pytest.mark.service
def test_where_the_machines_name_has_another_address_slurm_stays_on_loopback_and_the_name_stays(mocker):
    mocker.patch("socket.gethostbyname", return_value="127.0.1.1")  # as Debian's installer leaves it
    with scratch("slurm") as directory, SlurmCluster(directory, accounting=False) as cluster:
        program = "import socket as s; print(s.gethostname(), s.gethostbyname(s.gethostname()))"
        assert "LD_PRELOAD" in cluster.environment
        seen = run([sys.executable, "-c", program], cluster.environment).stdout
        assert seen.split() == [socket.gethostname(), "127.0.0.1"]
        wait_for(cluster, cluster.submit("true"), "COMPLETED")


def test_a_job_over_its_memory_is_killed(slurm, open_tmp_path):
    output = open_tmp_path / "out"
    script = f"{sys.executable} -c 'import time; held = b\"x\" * 200_000_000; time.sleep(600)'"
    job_id = slurm.submit(script, "--mem=50", f"--output={output}")
    wait_until(lambda: slurm.job_state(job_id) not in {"PENDING", "RUNNING", "COMPLETING"}, "the kill")
    assert slurm.job_state(job_id) == "FAILED"  # OUT_OF_MEMORY needs cgroups
    assert "exceeded memory limit" in output.read_text().lower()


def test_a_job_can_be_made_to_time_out(slurm):
    job_id = slurm.submit("sleep 600", "--time=10")
    wait_for(slurm, job_id, "RUNNING")
    slurm.time_out(job_id)
    wait_for(slurm, job_id, "TIMEOUT")


def test_a_requeued_job_runs_again_soon(slurm):
    job_id = slurm.submit('[ "$SLURM_RESTART_COUNT" ] || sleep 600', "--requeue")
    wait_for(slurm, job_id, "RUNNING")
    slurm.run("scontrol", "requeue", job_id)
    wait_until(lambda: "COMPLETED" in accounted_states(slurm, job_id), "the second run")
    assert accounted_states(slurm, job_id) == ["REQUEUED", "COMPLETED"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
def test_another_user_submits_and_sees_only_their_own_jobs(slurm):
    ours, theirs = slurm.submit("true"), slurm.submit("true", user=UNPRIVILEGED_USER)
    wait_until(lambda: accounted_states(slurm, theirs, user=UNPRIVILEGED_USER) == ["COMPLETED"], "their job")
    wait_until(lambda: accounted_states(slurm, ours) == ["COMPLETED"], "our job")
    visible = slurm.run("squeue", "-h", "-t", "all", "-o", "%i", user=UNPRIVILEGED_USER).stdout.split()
    assert theirs in visible
    assert ours not in visible
    assert accounted_states(slurm, ours, user=UNPRIVILEGED_USER) == []


def test_a_sibling_is_reached_with_the_clusters_option(slurm, open_tmp_path):
    with SlurmCluster(open_tmp_path, name="sibling", sibling=slurm) as sibling:
        job_id = slurm.submit("true", "--clusters=sibling")
        wait_for(sibling, job_id, "COMPLETED")
        wait_until(lambda: accounted_states(slurm, job_id, "-M", "sibling") == ["COMPLETED"], "sacct")
    assert "UP" in slurm.run("scontrol", "ping").stdout


@pytest.mark.service
def test_outages_and_a_stop_that_leaves_no_process(open_tmp_path):
    before = set(psutil.Process().children(recursive=True))
    with SlurmCluster(open_tmp_path, extra_conf={"MinJobAge": "123"}) as cluster:
        assert "123 sec" in cluster.run("scontrol", "show", "config").stdout
        forgotten = cluster.submit("sleep 600")
        wait_for(cluster, forgotten, "RUNNING")

        cluster.stop_dbd()
        assert cluster.run("sacct", check=False).returncode != 0
        cluster.start_dbd()
        assert cluster.run("sacct", check=False).returncode == 0

        cluster.stop_controller()
        cluster.start_controller()
        assert cluster.job_state(forgotten) == "RUNNING"
        cluster.stop_controller()
        cluster.start_controller(clear_state=True)
        assert cluster.job_state(forgotten) == ""

        pid_file = open_tmp_path / "job.pid"
        cluster.submit(f"echo $$ > {pid_file}; exec sleep 600", "--partition=hugemem")
        job_pid = int(wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the job to start"))
        job = psutil.Process(job_pid)
        started = {job, job.parent(), *psutil.Process().children(recursive=True)} - before
    assert [process for process in started if process.is_running()] == []


def test_nothing_listens_beyond_loopback(slurm):
    names = ["munged", "mariadb", "slurmdbd", "slurmctld", "slurmd-node1", "slurmd-node2", "slurmd-huge1"]
    daemons = [psutil.Process(Daemon(slurm.directory, name).process.pid) for name in names]
    sockets = [
        socket for daemon in daemons for socket in daemon.net_connections() if socket.status == "LISTEN"
    ]
    assert len(sockets) == 5
    assert all(ipaddress.ip_address(socket.laddr.ip).is_loopback for socket in sockets)


def test_a_path_too_long_for_sockets_is_refused(tmp_path):
    with pytest.raises(SandboxError, match="too long for Slurm's sockets"):
        SlurmCluster(tmp_path / ("x" * 80))
