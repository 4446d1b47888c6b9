"""How Slurm's commands are run and asked, where a site's settings or a large number gets in the way."""

import os
import pwd
import subprocess
import time

import pytest

from cluster_state.commands import CommandFailed, CommandInterrupted, run_command
from cluster_state.hostlists import expand_hosts, fold_hosts
from cluster_state.slurm import jobs
from galaxy_bursar.sandbox import host
from tests.conftest import scratch
from tests.services.slurm import SlurmCluster
from tests.services.sshd import SshServer
from tests.services.waiting import wait_until


@pytest.mark.parametrize(
    "name", ["PGPASSWORD", "GOLDDB", "BURSAR_GALAXY_DATABASE", "SBATCH_EXCLUSIVE", "SLURM_HINT"]
)
def test_a_job_inherits_no_password_and_no_option(monkeypatch, name):
    monkeypatch.setenv(name, "not-for-jobs")
    monkeypatch.setenv("TOOL_SETTING", "for-jobs")
    inherited = run_command(["env"], submits_job=True).splitlines()
    assert [line for line in inherited if line.endswith("for-jobs")] == ["TOOL_SETTING=for-jobs"]


@pytest.mark.parametrize(
    "notice",
    ["Slurm job queue full, sleeping and retrying", "Job creation temporarily disabled, retrying"],
)
def test_a_submission_that_waits_for_room_is_ended(notice):
    with pytest.raises(CommandFailed) as failure:
        run_command(["sh", "-c", f"echo {notice} >&2; exec sleep 60"], timeout_seconds=30)
    assert failure.value.stderr == notice.partition(",")[0]


def test_a_late_command_that_cannot_be_killed_may_have_done_its_work(mocker):
    mocker.patch.object(subprocess.Popen, "kill", side_effect=PermissionError)
    with pytest.raises(CommandInterrupted):
        run_command(["sleep", "1"], timeout_seconds=0.01)


def test_a_submission_killed_inside_a_wrapper_may_have_done_its_work():
    with pytest.raises(CommandInterrupted, match="signal 9"):
        run_command(["sh", "-c", "sh -c 'kill -9 $$'; exit"], submits_job=True)


@pytest.mark.service
def test_a_command_killed_behind_ssh_may_have_done_its_work(monkeypatch):
    with scratch("sshd") as directory, SshServer(directory, {}) as sshd:
        monkeypatch.setenv("BURSAR_SSH_CONFIG", str(sshd.client_config))
        with pytest.raises(CommandInterrupted, match="signal 9"):
            run_command(["sh", "-c", "kill -9 $$"], login=sshd.alias)
        with pytest.raises(CommandFailed):
            run_command(["false"], login=sshd.alias)


def test_folded_hosts_are_the_same_hosts():
    names = ["n08", "n09", "n10", "n9", "n100", "n12", "login", "r1c1", "r1c2", "r2c1", "7"]
    assert sorted(expand_hosts(fold_hosts(names))) == sorted(names)
    assert fold_hosts(f"compute-{number:05}" for number in range(20_000)) == "compute-[00000-19999]"
    assert fold_hosts([]) == ""


@pytest.mark.service
@pytest.mark.skipif(os.geteuid() != 0, reason="the limit binds only a second user, whom only root can be")
def test_history_beyond_the_longest_period_that_slurmdbd_allows(open_tmp_path, mocker):
    user = host.UNPRIVILEGED_USER
    with SlurmCluster(open_tmp_path, extra_dbd_conf={"MaxQueryTimeRange": "12:00:00"}) as slurm:

        def run_as_user(arguments, login):
            finished = slurm.run(*arguments, user=user, check=False)
            if finished.returncode:
                raise CommandFailed(arguments[0], finished.stderr)
            return finished.stdout

        mocker.patch.object(jobs, "run_command", run_as_user)
        mocker.patch.object(jobs, "_MOST_IDS_PER_COMMAND", 2)
        ids = [slurm.submit("true", f"--job-name=job{number}", user=user) for number in range(3)]
        uids, since = [pwd.getpwnam(user).pw_uid], time.time() - 3 * 86_400

        def ended(job_ids=()):
            records = jobs.list_history(uids, since, job_ids=job_ids).records
            return sorted(record.job_id for record in records if record.has_ended)

        wait_until(lambda: ended(ids[:2]) + ended(ids[2:]) == ids, "the jobs to end")
        assert ended() == ended(ids) == ids
        assert sorted(jobs.list_history_names(uids, since)) == ["job0", "job1", "job2"]


@pytest.mark.service
def test_history_has_the_one_run_of_a_job_that_a_federated_sibling_took(open_tmp_path, monkeypatch):
    with (
        SlurmCluster(open_tmp_path / "a") as origin,
        SlurmCluster(open_tmp_path / "b", name="sibling", sibling=origin),
    ):
        monkeypatch.setenv("SLURM_CONF", str(origin.conf_path))
        origin.run("sacctmgr", "-i", "add", "federation", "both", "clusters=sandbox,sibling")
        wait_until(lambda: "Synced:Yes" in origin.run("scontrol", "show", "federation").stdout, "the sibling")
        origin.run("scontrol", "update", "PartitionName=normal", "State=DOWN")
        job_id = origin.submit("true")

        def history():
            records = jobs.list_history([os.getuid()], time.time() - 3600).records
            return [(record.job_id, record.cluster, record.state) for record in records]

        wait_until(lambda: history() == [(job_id, "sibling", "COMPLETED")], "the sibling's run alone")
        # Until the origin forgets the job, nobody must take it for lost.
        (queued,) = jobs.list_queue([os.getuid()]).records
        assert (queued.job_id, queued.has_ended) == (job_id, False)
