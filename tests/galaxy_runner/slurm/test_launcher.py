"""The launcher by itself, for orders of events that a real Slurm brings about only by chance."""

import os
import shlex
import subprocess

import pytest

from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.job_directory import JobDirectory


def slurm_says(cause=""):
    notice = f"slurmstepd: error: *** JOB 7 ON node1 CANCELLED AT 2026-01-01T12:00:00 {cause}***"
    return f"echo {shlex.quote(notice)} >&2"


@pytest.fixture
def outcomes_of(tmp_path):
    """Each script is one run of the same job, whose error stream is appended to."""

    def run(*scripts):
        where = {"directory": str(tmp_path), "unix_uid": os.getuid()}
        attempt = Attempt("a-b-1", 1, State.SUBMITTED, Billing.CHARGED, "h", 0, seconds=60, **where)
        directory, job_script, stderr = JobDirectory(attempt), tmp_path / "job.sh", tmp_path / "stderr"
        directory.write_launcher(str(job_script), str(stderr))
        job_script.touch(0o755)
        for restarts, script in enumerate(scripts):
            job_script.write_text(f"#!/bin/sh\n{script}\n")
            job = {"SLURM_JOB_ID": "7", "SLURM_JOB_CPUS_PER_NODE": "1", "SLURM_RESTART_COUNT": str(restarts)}
            with stderr.open("a") as stream:
                subprocess.run([directory.launcher], env=os.environ | job, stderr=stream, check=False)
        return [each.outcome for each in directory.logged_runs()]

    return run


@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "kill -TERM $PPID $$"])
@pytest.mark.parametrize(
    ("cause", "outcome"), [("", Outcome.CANCELLED), ("DUE TO TIME LIMIT ", Outcome.TIMEOUT)]
)
def test_a_run_that_slurm_stops_is_no_success_whichever_process_it_reaches_first(
    outcomes_of, cause, outcome, ending
):
    assert outcomes_of(f"{slurm_says(cause)}; {ending}") == [outcome]


def test_a_run_goes_by_its_own_notice_and_not_by_an_earlier_runs(outcomes_of):
    runs = slurm_says("DUE TO PREEMPTION "), "true", "exit 143", slurm_says()
    assert outcomes_of(*runs) == [Outcome.PREEMPTED, Outcome.COMPLETED, Outcome.FAILED, Outcome.CANCELLED]
