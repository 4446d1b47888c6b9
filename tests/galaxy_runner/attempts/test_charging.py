"""Every way in which a job can end is charged what Slurm allocated, once."""

import os
import pwd
import time
from dataclasses import replace

import pytest

from accounting.bank import BookingState, Resources, Run
from galaxy_bursar.sandbox import host
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.states import State
from tests.galaxy_runner.attempts.harness import (
    HOUR,
    SMALL,
    TESTER,
    UNTIL_TOLD,
    accounted_cpu_seconds,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

TWO_CPUS = f"{SMALL} --ntasks=2"
SLEEPS_ONCE_RESTARTED = '[ -z "$SLURM_RESTART_COUNT" ] && sleep 3000 || sleep 2'


def controller_cpu_seconds(cluster, job):
    fields = cluster.run("squeue", "-h", "-t", "all", "-j", job.attempt.external_id, "-o", "%C %M").stdout
    cpus, minutes, seconds = map(int, fields.replace(":", " ").split())
    return cpus * (minutes * 60 + seconds)


def requeue(cluster, job):
    cluster.run("scontrol", "requeue", job.attempt.external_id)


@pytest.mark.service
@pytest.mark.parametrize("cluster_fixture", ["slurm", "slurm_without_accounting"])
def test_every_ending_is_charged_what_slurm_counted(request, make_portal, cluster_fixture):
    cluster = request.getfixturevalue(cluster_fixture)
    portal = make_portal(cluster)
    ok = portal.start("sleep 2", TWO_CPUS)
    failed = portal.start("sleep 1; exit 3", TWO_CPUS)
    by_user = portal.start("sleep 3000", TWO_CPUS)
    by_administrator = portal.start("sleep 3000", TWO_CPUS)
    in_the_queue = portal.start("true", f"{TWO_CPUS} --hold")
    assert portal.balance().reserved == 5 * 2 * HOUR

    portal.run_until_started(by_user, by_administrator)
    time.sleep(1)
    by_user.is_wanted = in_the_queue.is_wanted = False
    cluster.run("scancel", by_administrator.attempt.external_id)
    portal.run_until_closed()

    ran = [ok, failed, by_user, by_administrator]
    assert [job.attempt.outcome for job in ran] == [
        Outcome.COMPLETED,
        Outcome.FAILED,
        *[Outcome.CANCELLED] * 2,
    ]
    for job in ran:
        counted = controller_cpu_seconds(cluster, job)
        assert portal.booking(job).charged_credits == job.attempt.cost == counted > 0
        if cluster.has_accounting:
            assert accounted_cpu_seconds(cluster, job.attempt.external_id) == counted
    assert (in_the_queue.attempt.state, in_the_queue.starts) == (State.RELEASED, 0)
    balance = portal.balance()
    assert (balance.reserved, balance.amount) == (0, 100 * HOUR - sum(job.attempt.cost for job in ran))


def test_requeued_runs_count_and_suspension_does_not(slurm, make_portal):
    portal = make_portal(slurm)
    requeued = portal.start(SLEEPS_ONCE_RESTARTED, TWO_CPUS)
    suspended = portal.start("sleep 3000", TWO_CPUS)
    portal.run_until_started(requeued, suspended)
    time.sleep(2)
    requeue(slurm, requeued)
    slurm.run("scontrol", "suspend", suspended.attempt.external_id)
    before_suspension = controller_cpu_seconds(slurm, suspended)
    portal.run_until(lambda: requeued.starts == 2)
    suspended.is_wanted = False
    portal.run_until_closed()

    both_runs = accounted_cpu_seconds(slurm, requeued.attempt.external_id, ["REQUEUED", "COMPLETED"])
    assert requeued.attempt.cost == both_runs > controller_cpu_seconds(slurm, requeued)
    assert requeued.attempt.usage_source is UsageSource.ACCOUNTING
    assert suspended.attempt.cost == before_suspension
    assert accounted_cpu_seconds(slurm, suspended.attempt.external_id) == before_suspension


def test_without_accounting_earlier_runs_come_from_the_jobs_own_log(slurm_without_accounting, make_portal):
    portal = make_portal(slurm_without_accounting)
    job = portal.start(SLEEPS_ONCE_RESTARTED, TWO_CPUS)
    portal.run_until_started(job)
    time.sleep(2)
    requeue(slurm_without_accounting, job)
    portal.run_until_closed()

    first, last = job.attempt.runs
    assert first.seconds >= 2
    assert first.resources == Resources(cpus=2, nodes=1, memory_mb=100, partition="normal")
    assert 2 * last.seconds == controller_cpu_seconds(slurm_without_accounting, job)
    assert portal.booking(job).charged_credits == 2 * (first.seconds + last.seconds)


def test_a_run_lost_with_its_node_is_free(slurm, make_portal):
    portal = make_portal(slurm)
    on_huge = f"{TWO_CPUS} --partition=hugemem"
    rerun = portal.start(SLEEPS_ONCE_RESTARTED, on_huge)
    lost = portal.start("sleep 3000", f"{on_huge} --no-requeue")
    portal.run_until_started(rerun, lost)
    time.sleep(2)
    slurm.run("scontrol", "update", "nodename=huge1", "state=down", "reason=test")
    # An error if the node has registered again by itself.
    slurm.run("scontrol", "update", "nodename=huge1", "state=resume", check=False)
    portal.run_until_closed()

    assert (lost.attempt.outcome, lost.attempt.cost) == (Outcome.NODE_FAIL, 0)
    last_run_only = accounted_cpu_seconds(slurm, rerun.attempt.external_id, ["NODE_FAIL", "COMPLETED"])
    assert rerun.attempt.cost == last_run_only == controller_cpu_seconds(slurm, rerun)
    where = [(job.attempt.nodes, job.attempt.paid_nodes) for job in (lost, rerun)]
    assert where == [("huge1", ""), ("huge1", "huge1")]


def test_rates_price_what_was_allocated_as_they_stood_at_the_hold(slurm, make_portal):
    portal = make_portal(slurm, rates={"cpu": 1, "gpu": 10, "partitions": {"normal": 3}})
    job = portal.start("sleep 1", f"{TWO_CPUS} --gres=gpu:1")
    assert portal.booking(job).held_credits == (2 + 10) * 3 * HOUR
    portal.config_path.write_text(portal.config_path.read_text().replace("gpu: 10", "gpu: 1000"))
    portal.run_until_closed()
    assert portal.bank.quote(Run(Resources(cpus=1, gpus=1), 1)) == 1001
    assert job.attempt.cost == (2 + 10) * 3 * controller_cpu_seconds(slurm, job) // 2


def test_cancelling_finishing_and_a_second_monitor_charge_once(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.start("sleep 3000", f"{SMALL} --ntasks=4")
    submitted = job.attempt
    portal.run_until_started(job)
    time.sleep(1)
    job.is_wanted = False
    portal.run_until_closed()
    portal.restart()
    job.attempt = submitted
    portal.round()
    portal.bank.charge(job.attempt.key, job.attempt.runs)
    assert portal.balance().amount == 100 * HOUR - accounted_cpu_seconds(slurm, submitted.external_id)


def test_a_rejected_job_gets_slurms_reason_and_its_hold_back(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.start(spec=f"{SMALL} --constraint=nonesuch")
    assert job.attempt.outcome is Outcome.REJECTED
    assert "Invalid feature specification" in job.attempt.message
    portal.run_until_closed()
    assert portal.booking(job).state is BookingState.RELEASED


def test_a_hold_released_by_hand_makes_the_job_free(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.start("sleep 1")
    portal.bank.release(job.attempt.key, TESTER)
    portal.run_until_closed()
    assert portal.booking(job).charged_credits == 0 < controller_cpu_seconds(slurm, job)


def test_an_ended_job_that_is_requeued_does_not_run_over_its_results(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.start()
    portal.run_until_closed()
    requeue(slurm, job)
    wait_for(lambda: slurm.job_state(job.attempt.external_id) == "FAILED", "the second run to give up")
    assert job.starts == 1


def test_the_job_gets_the_handlers_environment_but_not_its_sbatch_options(slurm, make_portal, monkeypatch):
    monkeypatch.setenv("TZ", "Europe/Oslo")
    monkeypatch.setenv("SBATCH_EXCLUSIVE", "exclusive")
    monkeypatch.setenv("SQUEUE_PARTITION", "hugemem")
    portal = make_portal(slurm)
    job = portal.start('echo "$TZ $SLURM_CPUS_ON_NODE $SLURM_JOB_NAME"')
    portal.run_until_closed()
    name = f"g{job.job.id_tag}::alpha::{job.attempt.key}"
    assert (job.directory / "stdout").read_text() == f"Europe/Oslo 1 {name}\n"
    assert job.attempt.usage_source is UsageSource.CONTROLLER


def test_observing_submits_unchanged_refuses_nothing_and_records_the_cost(slurm, make_portal):
    portal = make_portal(slurm)
    show = 'sleep 1; squeue -h -j $SLURM_JOB_ID -o "%C %l %m"'
    spec, observed = "--ntasks=2 --mem=100 --time=05:00", Billing.OBSERVED
    too_large = portal.start(show, spec, form={"memory": 2000}, billing=observed)
    stranger = portal.start(show, spec, user=2, form={"time": 1}, billing=observed)
    portal.run_until_closed()

    assert "2000" in too_large.attempt.message.replace(",", "")
    assert stranger.attempt.refusal_cause == "not_a_member"
    for job in portal.jobs:
        assert (job.directory / "stdout").read_text() == "2 5:00:00 100M\n"
        assert job.attempt.cost == controller_cpu_seconds(slurm, job) > 0
        assert portal.booking(job) is None
    assert portal.balance().available == 100 * HOUR


def test_a_job_from_the_previous_runner_ends_uncharged_and_a_strangers_is_not_taken_for_it(
    slurm, make_portal
):
    portal = make_portal(slurm, dispatch={"accounting_lag_seconds": 0})
    inherited, reused_id = portal.create(), portal.create()
    slurm_job_id = slurm.submit("sleep 2", "--mem=100", f"--chdir={inherited.directory}")
    for job in portal.jobs:
        job.job = replace(job.job, external_id=slurm_job_id)
        portal.open(job)
    portal.run_until_closed()
    assert (inherited.attempt.outcome, reused_id.attempt.outcome) == (Outcome.COMPLETED, Outcome.LOST)
    assert portal.balance().available == 100 * HOUR


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as a second user")
def test_an_unprivileged_slurm_user_under_private_data(slurm, make_portal, intercept):
    account = pwd.getpwnam(host.unprivileged_user())
    as_user = f'exec setpriv --reuid={account.pw_uid} --regid={account.pw_gid} --clear-groups $REAL "$@"'
    portal = make_portal(slurm)
    portal.config_path.parent.chmod(0o755)
    for command in ("sbatch", "squeue", "sacct", "scancel"):
        intercept(command, as_user)
    mask = os.umask(0)
    try:
        cancelled, forgotten = (
            portal.start(f"sleep 1; {UNTIL_TOLD}", unix_uid=account.pw_uid) for _ in range(2)
        )
    finally:
        os.umask(mask)
    portal.run_until_started(cancelled, forgotten)
    cancelled.is_wanted = False
    portal.run_until_closed(cancelled)
    intercept("squeue", "true")
    portal.round()
    (forgotten.directory / "go").touch()
    portal.run_until_closed()
    intercept("sacct", None)

    assert (cancelled.attempt.outcome, forgotten.attempt.outcome) == (Outcome.CANCELLED, Outcome.COMPLETED)
    assert forgotten.attempt.usage_source is UsageSource.ACCOUNTING
    assert forgotten.attempt.cost == accounted_cpu_seconds(slurm, forgotten.attempt.external_id) > 0


def test_a_long_job_name_keeps_its_key_in_sacct(slurm, make_portal):
    portal = make_portal(slurm)
    job = portal.create()
    job.script = replace(job.script, label="é" * 200)
    portal.send(portal.open(job))
    portal.run_until_closed()
    accounted_cpu_seconds(slurm, job.attempt.external_id)
    name = slurm.run("sacct", "-nPX", "-j", job.attempt.external_id, "-o", "JobName").stdout.strip()
    assert name.endswith(f"é::alpha::{job.attempt.key}")


@pytest.mark.service
@pytest.mark.parametrize("cluster_fixture", ["slurm", "slurm_without_accounting"])
def test_a_job_cancelled_while_it_is_being_requeued_pays_for_its_run_once(
    request, make_portal, cluster_fixture
):
    cluster = request.getfixturevalue(cluster_fixture)
    portal = make_portal(cluster, dispatch={"accounting_lag_seconds": 600})
    job = portal.start("trap 'sleep 1; exit' TERM; sleep 3000 & wait")
    portal.run_until_started(job)
    time.sleep(2)
    slurm_job_id = job.attempt.external_id
    cluster.run("scontrol", "requeuehold", slurm_job_id)  # so that a late scancel meets no second run
    cluster.run("scancel", slurm_job_id)
    portal.run_until_closed()
    assert (job.starts, len(job.attempt.runs)) == (1, 1)
    assert job.attempt.cost >= 2
    if cluster.has_accounting:
        counted = cluster.run("sacct", "-nPXD", "-j", slurm_job_id, "-o", "CPUTimeRAW").stdout
        assert job.attempt.cost == sum(map(int, counted.split()))
