"""Jobs that are resized, requeued, held, or dated by a wrong clock, and jobs that forge their logs."""

import os
import threading
import time
from functools import partial

import pytest

from galaxy_bursar.sandbox.slurm import Node
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.job_directory import LocalFiles
from galaxy_runner.slurm.queries import stuck_reasons
from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, UNTIL_TOLD, wait_for
from tests.galaxy_runner.attempts.planting import ended_as
from tests.galaxy_runner.partitions import clear_the_nodes
from tests.galaxy_runner.reconcile.scene import (
    alter,
    assert_clean,
    assert_mends,
    kinds,
    run,
    stored,
    used,
)
from tests.services.slurm import SlurmCluster

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

NO_LAG = {"accounting_lag_seconds": 0}


def slurms_times(cluster, job):
    shown = cluster.run("env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "job", job.attempt.external_id)
    pairs = (word.split("=", 1) for word in shown.stdout.split() if "Time=" in word)
    return {name: int(value) for name, value in pairs if value.isdigit()}


def let_end(cluster, job):
    (job.directory / "go").touch()
    wait_for(lambda: cluster.job_state(job.attempt.external_id) == "COMPLETED", "the job to end")


def forge_log(job, restarts=(0,), cpus=1, seconds=0):
    log = "".join(f"start|0|{cpus}|100||normal|normal|{restart}\nend|{seconds}|0|\n" for restart in restarts)
    (job.directory / "bursar" / job.attempt.token / "runs").write_text(log)


@pytest.mark.service
@pytest.mark.parametrize(
    ("cluster_fixture", "is_forgotten"),
    [("slurm", False), ("slurm", True), ("slurm_without_accounting", False)],
)
def test_a_job_that_shrinks_pays_for_each_size_as_long_as_it_had_it(
    request, make_portal, intercept, cluster_fixture, is_forgotten
):
    cluster = request.getfixturevalue(cluster_fixture)
    clear_the_nodes(cluster)
    portal = make_portal(cluster)
    job = portal.start(UNTIL_TOLD, f"{SMALL} --nodes=2 --ntasks-per-node=8")
    portal.run_until_started(job)
    time.sleep(2)
    cluster.run("scontrol", "update", f"JobId={job.attempt.external_id}", "NodeList=node1")
    time.sleep(1)
    let_end(cluster, job)
    times = slurms_times(cluster, job)
    if is_forgotten:
        intercept("squeue", "true")  # as after MinJobAge
    portal.run_until_closed()

    before, after = times["ResizeTime"] - times["StartTime"], times["EndTime"] - times["ResizeTime"]
    assert (job.attempt.cost, job.attempt.restarts) == (16 * before + 8 * after, 0)
    # Only `sacct` remembers the node that it gave up.
    assert job.attempt.nodes == ("node[1-2],node1" if cluster.has_accounting else "node1")
    assert_clean(portal)


@pytest.mark.service
def test_a_job_that_shrinks_stops_paying_for_the_gpus_that_it_gave_up(make_portal, open_tmp_path):
    nodes = [Node(f"node{n}", "normal", cpus=4, memory_mb=8000, gpus=2) for n in (1, 2)]
    with SlurmCluster(open_tmp_path / "slurm", nodes=nodes) as cluster:
        portal = make_portal(cluster, hours=10_000, rates={"gpu": 100})
        job = portal.start(UNTIL_TOLD, f"{SMALL} --nodes=2 --ntasks-per-node=2 --gpus-per-task=1")
        portal.run_until_started(job)
        time.sleep(1)
        cluster.run("scontrol", "update", f"JobId={job.attempt.external_id}", "NodeList=node1")
        let_end(cluster, job)
        portal.run_until_closed()
        assert [run.resources.gpus for run in job.attempt.runs] == [4, 2]
        assert_clean(portal)


@pytest.fixture(scope="module")
def current_slurm(slurm):
    """One that lets a running job give up memory, and requeues with `--requeue=expedite`."""
    if slurm.run("sinfo", "--version").stdout.split()[-1] < "26.05":
        pytest.skip("needs Slurm 26.05")
    conf = {"PrologFlags": "Contain", "SlurmctldParameters": "enable_expedited_requeue"}
    with (
        scratch("slurm") as directory,
        SlurmCluster(directory, name="current", sibling=slurm, extra_conf=conf) as cluster,
    ):
        yield cluster


def test_a_job_that_gives_up_memory_pays_for_it_until_then(current_slurm, make_portal):
    portal = make_portal(current_slurm, rates={"memory_gb": 1})
    job = portal.start(UNTIL_TOLD, "--time=1:00:00 --mem=8000")
    portal.run_until_started(job)
    job_id = job.attempt.external_id
    for mb in (4000, 1000):
        time.sleep(1)
        current_slurm.run("scontrol", "update", f"JobId={job_id}", f"MinMemoryNode={mb}")
        shown = partial(current_slurm.run, "squeue", "-h", "-j", job_id, "-O", "tres-alloc:99")
        wait_for(lambda mb=mb, shown=shown: f"mem={mb}M" in shown().stdout, "the smaller size")
    let_end(current_slurm, job)
    portal.run_until_closed()
    assert [run.resources.memory_mb for run in job.attempt.runs] == [8000, 4000, 1000]
    assert_clean(portal)


def test_a_failure_that_an_expedited_requeue_holds_is_reported_and_paid_once(current_slurm, make_portal):
    portal = make_portal(current_slurm)
    job = portal.start("sleep 1; exit 3", f"{SMALL} --requeue=expedite")
    reasons = portal.run_until(lambda: stuck_reasons([job.attempt]), "Slurm to hold it")
    assert reasons == {job.attempt.key: "job requeued in held state"}
    job.is_wanted = False
    portal.run_until_closed()
    assert (job.starts, job.attempt.cost) == (1, used(current_slurm, job))
    assert_clean(portal)


@pytest.mark.parametrize(("is_cancelled", "restart"), [(True, 0), (False, 7)])
def test_a_job_that_rewrites_its_log_pays_what_sacct_counted(
    slurm, make_portal, intercept, monkeypatch, is_cancelled, restart
):
    # As for a job that has run for long.
    monkeypatch.setattr("galaxy_runner.slurm.tracking.PROLOG_SECONDS", 0)
    portal = make_portal(slurm, dispatch=NO_LAG)
    job = portal.start(UNTIL_TOLD)
    portal.run_until_started(job)
    time.sleep(1)
    if is_cancelled:
        slurm.run("scancel", job.attempt.external_id)
    else:
        let_end(slurm, job)
    counted = used(slurm, job)
    forge_log(job, [restart])
    intercept("squeue", "true")  # as after MinJobAge
    portal.run_until_closed()
    assert job.attempt.cost == counted > 0
    assert_clean(portal)


@pytest.mark.parametrize("digits", [15, 5000])
def test_a_log_with_impossible_numbers_is_passed_over(slurm, make_portal, intercept, digits):
    portal = make_portal(slurm, dispatch=NO_LAG)
    job = portal.start("sleep 1")
    counted = used(slurm, job)
    forge_log(job, restarts=(0, 1), cpus="9" * digits, seconds=600)
    intercept("squeue", "true")  # as after MinJobAge
    portal.round()
    assert (job.attempt.usage_source, job.attempt.cost) == (UsageSource.ACCOUNTING, counted)


def test_a_pipe_in_place_of_the_log_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "runs")
    # Opening a pipe that nobody writes to would never return.
    writer = threading.Thread(target=(tmp_path / "runs").write_text, args=["start"])
    writer.start()
    assert LocalFiles(tmp_path).read_text("runs") == ""
    (tmp_path / "runs").read_text()
    writer.join()


def test_without_accounting_a_log_that_the_job_has_overwritten_is_not_believed(
    slurm_without_accounting, make_portal, intercept
):
    portal = make_portal(slurm_without_accounting, dispatch=NO_LAG)
    job = portal.start(UNTIL_TOLD)
    portal.run_until_started(job)
    forge_log(job)
    let_end(slurm_without_accounting, job)
    intercept("squeue", "true")  # as after MinJobAge
    portal.round()
    assert (job.attempt.state, portal.balance().reserved) == (State.UNRESOLVED, HOUR)


@pytest.mark.parametrize("restarts", [0, 7])
def test_reconcile_raises_a_charge_that_rested_on_a_rewritten_log(slurm, make_portal, restarts):
    portal = make_portal(slurm)
    job = portal.start("sleep 3000")
    portal.run_until_started(job)
    time.sleep(1)
    slurm.run("scancel", job.attempt.external_id)
    counted = used(slurm, job)
    by_log = ended_as(Outcome.COMPLETED, UsageSource.DIRECTORY, (job.attempt.run_of(0),))
    alter(portal, job, **by_log, restarts=restarts)
    settle(portal.site.store, portal.bank, job.attempt)
    assert_mends(portal, [("wrong_charge", job)])
    assert stored(portal, job).cost == counted > 0


def test_the_wait_between_a_jobs_end_and_a_requeue_by_hand_is_free(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.start(UNTIL_TOLD)
    portal.run_until_started(job)
    time.sleep(1)
    let_end(slurm, job)
    first_run = used(slurm, job)
    time.sleep(2)
    slurm.run("scontrol", "requeuehold", job.attempt.external_id)
    slurm.run("scancel", job.attempt.external_id)
    portal.run_until_closed()
    assert job.attempt.cost == first_run
    assert_clean(portal)


def test_a_job_that_is_held_until_someone_releases_it_is_reported_as_stuck(slurm, make_portal):
    portal = make_portal(slurm)
    requeued, exited = (portal.start("sleep 3000") for _ in range(2))
    by_administrator, by_user = (portal.start(spec=f"{SMALL} --begin=now+1hour") for _ in range(2))
    portal.start(spec=f"{SMALL} --hold")
    portal.run_until_started(requeued, exited)
    try:
        slurm.run("scontrol", "requeuehold", requeued.attempt.external_id)
        slurm.run("scontrol", "requeuehold", "State=SpecialExit", exited.attempt.external_id)
        slurm.run("scontrol", "hold", by_administrator.attempt.external_id)
        slurm.run("scontrol", "uhold", by_user.attempt.external_id)
        for job in (requeued, exited):
            wait_for(
                lambda job=job: slurm.job_state(job.attempt.external_id) != "COMPLETING", "its run to end"
            )
        expected = {
            requeued.attempt.key: "job requeued in held state",
            exited.attempt.key: "SPECIAL_EXIT",
            by_administrator.attempt.key: "JobHeldAdmin",
            by_user.attempt.key: "JobHeldUser",
        }
        assert stuck_reasons(job.attempt for job in portal.jobs) == expected
        assert kinds(run(portal).differences) == sorted(("stuck_job", key) for key in expected)
        # Its handler stopped while the controller did not list it.
        alter(portal, requeued, state=State.MISSING, deadline_at=time.time() + 60)
        assert kinds(run(portal).differences) == sorted(("stuck_job", key) for key in expected)
    finally:
        for job in portal.jobs:
            job.is_wanted = False
        portal.run_until_closed()
    assert portal.balance().reserved == 0


@pytest.mark.parametrize(
    "changes", [{}, {"state": State.SUBMITTING, "external_id": None, "deadline_at": 1.0}]
)
def test_a_job_sent_while_the_clock_was_a_day_ahead_is_settled_from_sacct(
    slurm, make_portal, intercept, changes
):
    portal = make_portal(slurm)
    job = portal.start("sleep 1")
    counted = used(slurm, job)
    alter(portal, job, created_at=time.time() + 24 * HOUR, **changes)
    if changes:
        (job.directory / "bursar" / job.attempt.token / "owner").unlink()
    intercept("squeue", "true")  # as after MinJobAge
    portal.watch()
    assert (job.attempt.usage_source, job.attempt.cost) == (UsageSource.ACCOUNTING, counted)


@pytest.mark.parametrize("claimed_seconds", [1, 3000])
def test_a_forged_log_adds_no_more_than_the_job_could_have_used(
    slurm, make_portal, intercept, claimed_seconds
):
    portal = make_portal(slurm, dispatch=NO_LAG)
    job = portal.start("sleep 1")
    counted = used(slurm, job)
    forge_log(job, restarts=(0, 1), cpus=99999, seconds=claimed_seconds)
    intercept("squeue", "true")  # as after MinJobAge
    portal.run_until_closed()
    # One more second on its one CPU may be a run that `sacct` missed. Fifty minutes cannot be.
    assert job.attempt.cost == counted + (claimed_seconds == 1)
    assert_clean(portal)
