"""Submitting through slurm-drmaa, with stand-ins for its faults and its way of making a script."""

import json
import os
import subprocess
import sys

import pytest

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.job_directory import JobDirectory
from galaxy_runner.slurm.submitters import Drmaa
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, wait_for

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

LIBRARYS_ERROR = (
    "code 1: slurm_submit_batch_job error (1005): Incompatible versions of client and server code"
)


def test_a_library_that_rejects_everything_costs_nothing(make_portal, mocker, caplog):
    portal = make_portal()
    portal.submitter = Drmaa(mocker.Mock(**{"run_job.side_effect": RuntimeError(LIBRARYS_ERROR)}))
    jobs = [portal.start() for _ in range(3)]
    portal.run_until_closed()
    for job in jobs:
        assert (job.attempt.state, job.attempt.outcome) == (State.RELEASED, Outcome.REJECTED)
        assert portal.booking(job).held_credits == HOUR
    assert caplog.text.count(LIBRARYS_ERROR) == 3

    command = [sys.executable, "-m", "galaxy_bursar", "--config", portal.config_path, "balance", "--json"]
    environment = os.environ | {"DRMAA_LIBRARY_PATH": "/nonexistent/libdrmaa.so"}
    balance = json.loads(subprocess.check_output(command, env=environment))
    assert (balance["amount"], balance["reserved"]) == (100 * HOUR, 0)


@pytest.mark.parametrize(
    ("spec", "controller_is_down", "state", "told"),
    [
        (SMALL, True, State.HELD, ""),
        (SMALL, False, State.SUBMITTING, ""),
        (f"{SMALL} --constraint=nonesuch", False, State.ENDED, "Invalid feature specification"),
    ],
)
def test_an_error_without_a_cause_is_explained_by_a_trial(
    slurm, make_portal, intercept, mocker, spec, controller_is_down, state, told
):
    portal = make_portal(slurm)
    error = RuntimeError("code 1: slurm_submit_batch_job error (-1): Unspecified error")
    portal.submitter = Drmaa(mocker.Mock(**{"run_job.side_effect": error}))
    if controller_is_down:
        refusal = "allocation failure: Unable to contact slurm controller (connect failure)"
        intercept("sbatch", f"echo '{refusal}' >&2; exit 1")
    attempt = portal.start(spec=spec).attempt
    assert attempt.state is state
    assert told in attempt.message


class PastingSession:
    """Makes a batch script of a template as slurm-drmaa does."""

    def __init__(self, slurm):
        self._slurm = slurm

    def run_job(self, **template):
        options = [
            f"--job-name={template['jobName']}",
            f"--output={template['outputPath'][1:]}",
            f"--error={template['errorPath'][1:]}",
            *template["nativeSpecification"].split(),
        ]
        script = f"#!/bin/bash\n{template['remoteCommand']}\n"
        # With the process's own environment, and not Python's copy of it.
        command, directory = ["sbatch", "--parsable", *options], self._slurm.directory / "work"
        return subprocess.check_output(command, input=script, cwd=directory, text=True)


def test_a_job_sent_by_the_library_logs_its_end_when_slurm_stops_it(slurm, make_portal):
    portal = make_portal(slurm)
    portal.submitter = Drmaa(PastingSession(slurm))
    job = portal.start("trap 'sleep 1; exit 1' TERM; touch $(dirname $0)/ready; sleep 600")
    wait_for((job.directory / "ready").exists, "the job to start")
    slurm.run("scancel", job.attempt.external_id)
    portal.run_until_closed()
    assert [logged.outcome for logged in JobDirectory(job.attempt).logged_runs()] == [Outcome.CANCELLED]


def test_a_job_that_the_library_would_give_whole_nodes_gets_what_was_held(slurm, make_portal, mocker):
    portal = make_portal(slurm)
    portal.submitter = Drmaa(mocker.Mock(**{"run_job.side_effect": RuntimeError(LIBRARYS_ERROR)}))
    job = portal.start(spec=f"{SMALL} --exclusive=user")
    portal.run_until_closed()
    assert [run.resources.cpus for run in job.attempt.runs] == [job.attempt.resources.cpus] == [1]


@pytest.mark.parametrize("name", ["PGPASSWORD", "GOLDDB", "BURSAR_GALAXY_DATABASE"])
def test_a_job_sent_by_the_library_is_not_given_the_handlers_passwords(slurm, make_portal, monkeypatch, name):
    portal = make_portal(slurm)
    monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("KEPT", "for a module")
    portal.submitter = Drmaa(PastingSession(slurm))
    # The second is what Slurm was given, and started the launcher with.
    job = portal.start("env; cat /proc/$PPID/environ")
    portal.run_until_closed()
    seen = (job.directory / "stdout").read_text()
    assert (seen.count("KEPT=for a module"), seen.count("hunter2")) == (2, 0)
    assert os.environ[name] == "hunter2"
