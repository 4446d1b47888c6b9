"""Jobs keep their state and their holds while the controller, slurmdbd or the database is away."""

import os
import pwd
import shutil
import signal
import time

import pytest
from sqlalchemy import Engine, event

from accounting.bank import BookingState, Resources, Run, Unreachable
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.backend import Step
from galaxy_runner.attempts.states import State
from galaxy_runner.pricing import PORTAL_IS_FULL
from tests.galaxy_runner.attempts.harness import (
    HOUR,
    SMALL,
    TESTER,
    UNTIL_TOLD,
    Portal,
    accounted_cpu_seconds,
    wait_for,
)
from tests.galaxy_runner.attempts.planting import overwrite
from tests.services.slurm import SlurmCluster

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

NO_LAG = {"accounting_lag_seconds": 0}


def finish(cluster, job):
    """Lets a job that waits to be told run to its end, unseen by the portal."""
    time.sleep(1)
    (job.directory / "go").touch()
    wait_for(lambda: cluster.job_state(job.attempt.external_id) == "COMPLETED", "the job to end")


def test_jobs_outlast_a_controller_outage_and_new_ones_wait(slurm, make_portal):
    portal = make_portal(slurm, dispatch=NO_LAG)
    running = portal.start(UNTIL_TOLD)
    portal.run_until_started(running)
    slurm.stop_controller()
    try:
        new = portal.start()
        portal.watch()
        assert (running.attempt.state, new.attempt.state) == (State.SUBMITTED, State.HELD)
        assert "Unable to contact slurm controller" in portal.life_cycle.throttle.obstacle(new.attempt)
        assert portal.balance().reserved == 2 * HOUR
    finally:
        slurm.start_controller()
    (running.directory / "go").touch()
    portal.run_until_closed()
    assert [(job.attempt.outcome, job.starts) for job in portal.jobs] == [(Outcome.COMPLETED, 1)] * 2


def test_a_forgotten_job_waits_for_slurmdbd_and_is_settled_from_it(slurm, make_portal, intercept):
    portal = make_portal(slurm, dispatch=NO_LAG)
    job = portal.start(UNTIL_TOLD)
    portal.run_until_started(job)
    finish(slurm, job)
    over_by = time.time()
    accounted = accounted_cpu_seconds(slurm, job.attempt.external_id)
    intercept("squeue", "true")  # as after MinJobAge
    slurm.stop_dbd()
    try:
        portal.round()
        portal.round()
        assert (job.attempt.state, portal.balance().reserved) == (State.SUBMITTED, HOUR)
    finally:
        slurm.start_dbd()
    portal.run_until_closed()
    assert (job.attempt.usage_source, job.attempt.cost) == (UsageSource.ACCOUNTING, accounted)
    assert job.attempt.sent_at < job.attempt.ended_at <= over_by


def test_a_job_that_the_controller_forgot_is_no_success(slurm_without_accounting, make_portal):
    cluster = slurm_without_accounting
    portal = make_portal(cluster, dispatch=NO_LAG)
    finished = portal.start(UNTIL_TOLD)
    queued = portal.start(spec=f"{SMALL} --hold")
    vanished, wiped = (portal.start("echo $PPID > launcher; sleep 3000") for _ in range(2))
    portal.run_until_started(finished, vanished, wiped)
    finish(cluster, finished)
    pid_files = [job.directory / "launcher" for job in (vanished, wiped)]
    wait_for(lambda: all(each.exists() and each.read_text() for each in pid_files), "the launchers' ids")
    cluster.stop_controller()
    for pid_file in pid_files:
        os.kill(int(pid_file.read_text()), signal.SIGKILL)  # as if with its node
    shutil.rmtree(wiped.directory)
    cluster.start_controller(clear_state=True)
    portal.run_until(lambda: all(job.attempt.outcome for job in portal.jobs))

    assert (finished.attempt.outcome, finished.attempt.usage_source) == (
        Outcome.COMPLETED,
        UsageSource.DIRECTORY,
    )
    assert finished.attempt.cost >= 1
    assert (queued.attempt.outcome, queued.attempt.state) == (Outcome.LOST, State.RELEASED)
    for job in (vanished, wiped):
        assert (job.attempt.outcome, job.attempt.state, job.attempt.cost) == (
            Outcome.LOST,
            State.UNRESOLVED,
            None,
        )
    assert portal.balance().reserved == 2 * HOUR

    portal.bank.charge(vanished.attempt.key, [Run(Resources(cpus=1), 7)], TESTER)
    portal.bank.release(wiped.attempt.key, TESTER)
    portal.restart()
    portal.open(vanished), portal.open(wiped)
    portal.round()
    assert [(job.attempt.state, job.attempt.cost) for job in (vanished, wiped)] == [
        (State.SETTLED, 7),
        (State.RELEASED, 0),
    ]


def test_with_the_database_down_jobs_still_end_and_are_charged_later(slurm, postgres, make_portal):
    portal = make_portal(slurm, postgres.create_database())
    ending, cancelled = portal.start(UNTIL_TOLD), portal.start(UNTIL_TOLD)
    portal.run_until_started(ending, cancelled)
    postgres.stop(immediate=True)
    try:
        with pytest.raises(Unreachable):
            portal.open(portal.create())
        portal.jobs.pop()
        finish(slurm, ending)
        cancelled.is_wanted = False
        portal.run_until(lambda: ending.attempt.outcome and cancelled.attempt.outcome)
        assert [entry.stat().st_mode & 0o777 for entry in portal.site.spool.entries()] == [0o600] * 2
    finally:
        postgres.start()

    # Nothing but the spool is left: not the process, not the directories, not Slurm's memory of the jobs.
    shutil.rmtree(ending.directory.parent)
    survivor = Portal(portal.config_path, handler="handler0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        survivor.round()
    for job in portal.jobs:
        assert (
            portal.booking(job).charged_credits == accounted_cpu_seconds(slurm, job.attempt.external_id) > 0
        )
    assert (portal.balance().reserved, portal.site.spool.entries()) == (0, [])


def test_a_job_does_not_end_while_its_usage_can_be_stored_nowhere(slurm, postgres, make_portal):
    portal = make_portal(slurm, postgres.create_database(), dispatch={"spool_directory": "bursar.yml/spool"})
    job = portal.start(UNTIL_TOLD)
    portal.run_until_started(job)
    postgres.stop()
    try:
        finish(slurm, job)
        portal.round()
        assert job.attempt.outcome is None
    finally:
        postgres.start()
    portal.run_until_closed()
    assert portal.booking(job).state is BookingState.CHARGED


def test_the_spooled_end_of_an_earlier_submission_does_not_end_a_later_one(make_portal):
    portal = make_portal()
    site, attempt = portal.site, portal.open(portal.create()).attempt
    first = overwrite(site, attempt, state=State.SUBMITTING, submissions=1)
    second = overwrite(site, first, state=State.SUBMITTED, submissions=2, external_id="2")
    site.spool.keep(Step.never_ran(first, Outcome.NODE_FAIL).result)
    site.spool.replay(site.store)
    assert (site.store.get(attempt.key), site.spool.entries()) == (second, [])


def test_at_slurms_submit_limit_jobs_wait_but_one_over_a_size_limit_fails(limited_slurm, make_portal):
    portal = make_portal(limited_slurm)
    too_wide = portal.start(spec=f"{SMALL} --ntasks=8")
    jobs = [portal.start(UNTIL_TOLD) for _ in range(4)]
    assert [job.attempt.state for job in jobs] == [State.SUBMITTED] * 2 + [State.HELD] * 2
    assert "MaxSubmit" in portal.life_cycle.throttle.obstacle(jobs[-1].attempt)
    assert jobs[-1].attempt.submissions == 0, "a backlog does not try job by job"
    for job in jobs:
        (job.directory / "go").touch()
    portal.run_until_closed()
    assert [(job.attempt.outcome, job.starts) for job in jobs] == [(Outcome.COMPLETED, 1)] * 4
    assert too_wide.attempt.outcome is Outcome.REJECTED
    assert "QOSMaxCpuPerJobLimit" in too_wide.attempt.message


@pytest.mark.service
def test_at_the_controllers_max_job_count_jobs_wait_and_keep_no_thread(make_portal, open_tmp_path):
    with SlurmCluster(open_tmp_path / "slurm", accounting=False, extra_conf={"MaxJobCount": "2"}) as cluster:
        portal = make_portal(cluster)
        jobs = [portal.start(spec=f"{SMALL} --hold") for _ in range(4)]
    assert (jobs[0].attempt.state, jobs[-1].attempt.state) == (State.SUBMITTED, State.HELD)
    assert State.SUBMITTING not in [job.attempt.state for job in jobs], "none counts as lost on the way"
    obstacle = portal.life_cycle.throttle.obstacle(jobs[-1].attempt)
    assert "unable to accept job" in obstacle or "job queue full" in obstacle  # as Slurm 26.05 says


def test_one_slurm_accounts_submit_limit_keeps_no_other_waiting(make_portal, intercept):
    portal = make_portal()
    intercept(
        "sbatch", '[[ "$*" = *--account=full* ]] || exec echo 77; echo AssocMaxSubmitJobLimit >&2; exit 1'
    )
    jobs = [portal.start(spec=f"{SMALL} --account={account}") for account in ("full", "roomy")]
    assert [job.attempt.state for job in jobs] == [State.HELD, State.SUBMITTED]


def test_a_unix_user_who_can_no_longer_be_looked_up_hides_no_job(slurm, make_portal, intercept):
    portal = make_portal(slurm, dispatch=NO_LAG)
    departed_uid = max(user.pw_uid for user in pwd.getpwall()) + 1000
    departed = portal.start(UNTIL_TOLD, unix_uid=departed_uid)
    portal.round()
    assert departed.attempt.outcome is None
    portal.run_until_started(departed)
    finish(slurm, departed)
    accounted = accounted_cpu_seconds(slurm, departed.attempt.external_id)
    intercept("squeue", "true")  # as after MinJobAge
    portal.run_until_closed()
    assert (departed.attempt.usage_source, departed.attempt.cost) == (UsageSource.ACCOUNTING, accounted)


def test_the_cap_on_jobs_in_slurm_holds_across_handlers(slurm, make_portal):
    first = make_portal(slurm, dispatch={"max_jobs_in_slurm": 2})
    second = Portal(first.config_path, "handler1")
    jobs = [portal.start("sleep 1") for portal in (first, second, first, second)]
    assert [job.attempt.message for job in jobs] == ["", "", PORTAL_IS_FULL, PORTAL_IS_FULL]
    assert first.balance().reserved == 2 * HOUR, "those that wait hold nothing"

    def all_done():
        first.round(), second.round()
        assert sum(first.site.store.installation in name for name in live_job_names(slurm)) <= 2
        return all(job.attempt.state is State.SETTLED for job in jobs)

    wait_for(all_done, "the four jobs")


def test_a_round_makes_one_request_for_any_number_of_jobs(slurm, make_portal, intercept):
    portal = make_portal(slurm, hours=1000)
    jobs = [portal.start(spec=f"{SMALL} --hold") for _ in range(20)]
    calls = portal.config_path.with_name("calls")
    for command in ("squeue", "sacct", "scontrol", "scancel"):
        intercept(command, f'echo {command} >> {calls}; exec $REAL "$@"')
    portal.round()
    assert calls.read_text().split() == ["squeue"]
    for job in jobs:
        job.is_wanted = False
    portal.round()
    assert calls.read_text().split() == ["squeue", "squeue", "scancel"]
    portal.run_until_closed()


def test_a_round_reads_no_row_of_an_unchanged_job(slurm, make_portal, mocker):
    portal = make_portal(slurm)
    statements = mocker.Mock()

    def statements_in_a_round():
        portal.round()
        statements.reset_mock()
        portal.round()
        return [call.args[2] for call in statements.call_args_list if "bursar_attempts" in call.args[2]]

    event.listen(Engine, "before_cursor_execute", listener := lambda *arguments: statements(*arguments))
    try:
        portal.start(spec=f"{SMALL} --hold")
        with_one = statements_in_a_round()
        for _ in range(9):
            portal.start(spec=f"{SMALL} --hold")
        assert statements_in_a_round() == with_one
        assert len(with_one) == 1, "for the versions"
    finally:
        event.remove(Engine, "before_cursor_execute", listener)
        slurm.run("scancel", *(job.attempt.external_id for job in portal.jobs))


def test_a_cancellation_is_repeated_until_slurm_confirms_it(slurm, make_portal, intercept):
    portal = make_portal(slurm)
    job = portal.start("sleep 3000")
    job.is_wanted = False
    intercept("scancel", "echo 'Socket timed out' >&2; exit 1")
    portal.run_until_started(job)
    intercept("scancel", None)
    portal.run_until_closed()
    assert job.attempt.outcome is Outcome.CANCELLED


def live_job_names(cluster):
    return cluster.run("squeue", "-h", "-o", "%j").stdout.split()


def test_after_an_outage_new_jobs_stop_waiting_although_they_keep_coming(slurm, make_portal, intercept):
    portal = make_portal(slurm)
    intercept("sbatch", "echo 'Unable to contact slurm controller (connect failure)' >&2; exit 1")
    first = portal.start()
    intercept("sbatch", None)
    portal.run_until(lambda: first.attempt.state is not State.HELD, "the first job to be sent")
    # One in each round, so that some job is always held.
    portal.start()
    portal.round()
    assert portal.start().attempt.state is State.SUBMITTED
    portal.run_until_closed()
