"""A job that Slurm shows as running, and that no node ever began, costs nothing."""

import errno
import time
from dataclasses import replace

import pytest

from galaxy_bursar.sandbox import host
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm import queries, tracking
from galaxy_runner.slurm.job_directory import JobDirectory
from galaxy_runner.slurm.tracking import MOST_ATTEMPTS_AT_A_LAUNCH
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.attempts.planting import overwrite
from tests.galaxy_runner.reconcile.scene import assert_clean
from tests.galaxy_runner.slurm.rows import END, queue_row, row
from tests.services.slurm import SlurmCluster

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

ON_HUGE = f"{SMALL} --partition=hugemem"
REMOVES_ITS_TRACES = "rm bursar/*/owner bursar/*/runs; sleep 3000"


@pytest.fixture
def cluster(open_tmp_path):
    prolog = open_tmp_path / "prolog"
    host.write_file(prolog, '#!/bin/sh\n[ "$SLURM_JOB_COMMENT" != hangs ] || exec /bin/sleep 3000\n', 0o755)
    # The controller must not give up on a launch before it is stopped.
    conf = {"MessageTimeout": "60", "PrologSlurmctld": str(prolog)}
    with SlurmCluster(open_tmp_path / "slurm", extra_conf=conf) as cluster:
        yield cluster


@pytest.mark.service
def test_however_a_lost_launch_ends_it_is_free_and_no_job_can_feign_one(cluster, make_portal, monkeypatch):
    monkeypatch.setattr(tracking, "PROLOG_SECONDS", 0)
    portal = make_portal(cluster, dispatch={"accounting_lag_seconds": 600})
    feigned = portal.start(REMOVES_ITS_TRACES)
    portal.run_until_started(feigned)
    with cluster.losing_launches("huge1"):
        timed_out, deleted, held, noticed = lost = [portal.start("sleep 1", ON_HUGE) for _ in range(4)]
        portal.run_until(lambda: all(job.is_running for job in lost), "Slurm to show them as running")
    cluster.time_out(timed_out.attempt.external_id)
    cluster.run("scontrol", "requeuehold", held.attempt.external_id)
    in_prolog = portal.start(spec=f"{SMALL} --comment=hangs")
    for job, state in ((held, "PENDING"), (in_prolog, "CONFIGURING")):
        wait_for(lambda job=job, state=state: cluster.job_state(job.attempt.external_id) == state, state)
    time.sleep(2)
    for job in (deleted, held, in_prolog, feigned):
        job.is_wanted = False
    free = [timed_out, deleted, held, in_prolog]
    portal.run_until_closed(*free)

    portal.run_until(lambda: feigned.attempt.state is State.MISSING, "the job without traces to be doubted")
    feigned.attempt = overwrite(portal.site, feigned.attempt, deadline_at=1.0)

    def report_and_pause():
        cluster.have_nodes_report()
        time.sleep(3)

    def is_missed():
        return noticed.starts or cluster.job_state(noticed.attempt.external_id) != "RUNNING"

    wait_for(is_missed, "Slurm to miss the job", between=report_and_pause)
    portal.run_until_closed()

    assert [job.attempt.outcome for job in free] == [Outcome.NODE_FAIL, *[Outcome.CANCELLED] * 3]
    for job in free:
        assert accounted_cpu_seconds(cluster, job.attempt.external_id) > 0
        assert (job.starts, job.attempt.state, job.attempt.cost) == (0, State.RELEASED, 0)
    second_run = accounted_cpu_seconds(cluster, noticed.attempt.external_id, ["NODE_FAIL", "COMPLETED"])
    assert (noticed.starts, noticed.attempt.cost) == (1, second_run)
    assert feigned.attempt.cost == accounted_cpu_seconds(cluster, feigned.attempt.external_id) > 0
    assert portal.balance().available == 100 * HOUR - second_run - feigned.attempt.cost
    assert_clean(portal)


@pytest.mark.service
def test_a_lost_launch_is_free_although_an_older_job_had_its_id(cluster, make_portal, monkeypatch):
    monkeypatch.setattr(tracking, "PROLOG_SECONDS", 0)
    monkeypatch.setattr(queries, "CLOCK_MARGIN_SECONDS", 0)
    older_id = cluster.submit("true")
    accounted_cpu_seconds(cluster, older_id)
    cluster.stop_controller()
    for saved in cluster.directory.glob("state/job_state*"):
        saved.unlink()
    cluster.start_controller(clear_state=True)
    time.sleep(2)
    portal = make_portal(cluster)
    job = portal.start(spec=f"{SMALL} --comment=hangs")
    assert job.attempt.external_id == older_id
    wait_for(lambda: cluster.job_state(older_id) == "CONFIGURING", "its prolog")
    time.sleep(2)
    job.is_wanted = False
    portal.run_until_closed()
    assert (job.attempt.usage_source, job.attempt.cost) == (UsageSource.NOT_LAUNCHED, 0)


@pytest.fixture
def portal(make_portal, intercept):
    intercept("sbatch", "echo 77")
    return make_portal()


@pytest.fixture
def slurm_says(intercept, open_tmp_path):
    """Injects the answers for a job that has ended, and the exit code of each run's batch step."""

    def say(job, state, elapsed, exit_codes, is_forgotten=False):
        answers = {
            "queue": "" if is_forgotten else queue_row(job, state, elapsed=elapsed),
            "runs": row(job, state, elapsed),
            "steps": f"77\x1f{END}\x1f0:0\n"
            + "".join(f"77.batch\x1f{END}\x1f{code}\n" for code in exit_codes),
        }
        for name, text in answers.items():
            (open_tmp_path / name).write_text(text)
        intercept("squeue", f"cat {open_tmp_path}/queue")
        intercept("sacct", f'cd {open_tmp_path}; [[ "$*" = *--allocations* ]] && cat runs || cat steps')

    return say


def test_a_lost_launch_that_the_controller_has_forgotten_is_free_too(portal, slurm_says):
    job = portal.start()
    slurm_says(job, "TIMEOUT", "10:00", [""], is_forgotten=True)
    portal.round()
    assert (job.attempt.outcome, job.attempt.usage_source) == (Outcome.NODE_FAIL, UsageSource.NOT_LAUNCHED)
    assert portal.balance().available == 100 * HOUR


def test_a_doubted_job_keeps_its_hold_while_slurmdbd_is_down_or_behind(portal, slurm_says, intercept):
    job = portal.start()
    slurm_says(job, "CANCELLED", "10:00", ["0:0"])
    portal.round()
    portal.round()
    intercept("sacct", "echo 'Connection refused' >&2; exit 1")
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=1.0)
    portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.MISSING, HOUR)
    slurm_says(job, "CANCELLED", "10:00", [""])
    portal.round()
    assert (job.attempt.outcome, portal.balance().available) == (Outcome.CANCELLED, 100 * HOUR)


@pytest.mark.parametrize("exit_codes", [["0:15"], ["", "0:0"], []])
def test_unless_sacct_confirms_it_in_time_the_job_pays(portal, slurm_says, intercept, exit_codes):
    intercept("scontrol", "echo 'AccountingStorageEnforce = associations,nosteps'")
    job = portal.start()
    slurm_says(job, "TIMEOUT", "10:00", exit_codes)
    portal.round()
    job.attempt = overwrite(portal.site, job.attempt, deadline_at=1.0)
    portal.round()
    assert (job.attempt.outcome, job.attempt.cost) == (Outcome.TIMEOUT, 600)


def test_without_slurmdbd_its_usage_is_unresolved(portal, slurm_says, intercept):
    job = portal.start()
    slurm_says(job, "TIMEOUT", "10:00", [])
    intercept("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.UNRESOLVED, HOUR)


def test_a_job_that_is_cancelled_in_its_prolog_is_not_doubted(portal, slurm_says):
    job = portal.start()
    slurm_says(job, "CANCELLED", "0:05", [""])
    portal.round()
    assert job.attempt.cost == 5


def test_a_job_that_is_never_launched_is_not_tried_for_ever(portal, slurm_says):
    job, outcomes = portal.create(), []
    for generation in range(MOST_ATTEMPTS_AT_A_LAUNCH):
        job.job = replace(job.job, generation=generation)
        portal.send(portal.open(job))
        slurm_says(job, "TIMEOUT", "10:00", [""])
        portal.round()
        outcomes.append(job.attempt.outcome)
    assert outcomes == [Outcome.NODE_FAIL] * (MOST_ATTEMPTS_AT_A_LAUNCH - 1) + [Outcome.TIMEOUT]
    assert portal.balance().available == 100 * HOUR


def test_a_job_that_fails_before_its_launcher_begins_runs_again_but_not_for_ever(portal, slurm_says):
    job, endings = portal.create(), []
    for generation in range(MOST_ATTEMPTS_AT_A_LAUNCH):
        job.job = replace(job.job, generation=generation)
        portal.send(portal.open(job))
        slurm_says(job, "FAILED", "0:01", ["2:0"])
        portal.round()
        endings.append((job.attempt.outcome, job.attempt.cost))
    assert endings == [(Outcome.NODE_FAIL, 1)] * (MOST_ATTEMPTS_AT_A_LAUNCH - 1) + [(Outcome.FAILED, 1)]


def test_one_that_failed_for_a_full_disk_does_not_keep_its_hold(portal, slurm_says, mocker):
    job = portal.start()
    slurm_says(job, "FAILED", "0:01", ["1:0"])
    mocker.patch("pathlib.Path.symlink_to", side_effect=OSError(errno.EDQUOT, "Disk quota exceeded"))
    portal.round()
    assert (job.attempt.outcome, portal.balance().reserved) == (Outcome.NODE_FAIL, 0)


def test_a_failed_job_whose_marker_shows_late_does_not_run_twice(portal, slurm_says, mocker):
    job = portal.start()
    (job.directory / "bursar" / job.attempt.token / "owner").symlink_to("77.cluster")
    slurm_says(job, "FAILED", "0:01", ["2:0"])
    hidden = mocker.patch.object(JobDirectory, "never_started", True)
    portal.round()
    assert job.attempt.outcome is None
    mocker.stop(hidden)
    portal.round()
    assert job.attempt.outcome is Outcome.FAILED
