"""Each kind of difference, on Slurm. Jobs share a test, as `sacct` is slow to learn."""

import shutil
import threading
import time
from dataclasses import replace
from functools import partial

import pytest

from accounting.bank import BookingState, Resources, Run
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.backend import OutcomeUnknown
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.submitters import Sbatch
from tests.galaxy_runner.attempts.harness import HOUR, SMALL, TESTER, UNTIL_TOLD, wait_for, write_config
from tests.galaxy_runner.attempts.planting import ended_as, overwrite
from tests.galaxy_runner.reconcile.scene import (
    alter,
    assert_clean,
    assert_listed_once,
    assert_mends,
    bursar,
    bursar_json,
    everything_stored,
    forget,
    kill_handler,
    kinds,
    lose_booking,
    run,
    stored,
    used,
    wait_until_running,
)

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

TWO_CPUS = f"{SMALL} --ntasks=2"
IN_TEN_DAYS = f"{SMALL} --begin=now+10days"
HAND_RUN = Run(Resources(cpus=1), 500)


class LostOnTheWay:
    def submit(self, submission):
        self.submission = submission
        raise OutcomeUnknown("timed out")


def send_and_lose(portal, *arguments):
    """Returns the job, past its deadline, and the submission that never arrived."""
    job, submitter = portal.open(portal.create(*arguments)), LostOnTheWay()
    job.attempt = portal.life_cycle.send(job.attempt, replace(job.script, submitter=submitter))
    alter(portal, job, deadline_at=time.time() - 1)
    return job, submitter.submission


def give_up_as_unresolved(portal, job):
    alter(portal, job, **ended_as(Outcome.LOST, UsageSource.UNKNOWN, None))
    job.attempt = settle(portal.site.store, portal.bank, job.attempt)


def test_a_dead_handlers_hold_is_released_and_a_pending_job_keeps_its_own(portal, slurm):
    held = portal.open(portal.create())
    lost, submission = send_and_lose(portal)
    pending = portal.start(spec=IN_TEN_DAYS)
    alter(portal, pending, created_at=time.time() - 10 * 24 * HOUR)
    waiting = portal.open(portal.create(form={"time": 99}))
    assert waiting.attempt.state is State.WAITING

    assert_mends(portal, [("hold_without_job", held), ("hold_without_job", lost), ("abandoned", waiting)])
    assert [stored(portal, job).outcome for job in (held, lost, waiting)] == [Outcome.WITHDRAWN] * 3
    assert (stored(portal, pending).state, portal.balance().reserved) == (State.SUBMITTED, HOUR)
    assert portal.open(held).attempt.number == 2
    assert_mends(portal, [("hold_without_job", held)])

    # The lost submission arrives after all. It is fenced, so it neither runs nor is billed.
    lost.attempt = replace(lost.attempt, external_id=Sbatch().submit(submission))
    used(slurm, lost)
    assert_clean(portal)
    assert (lost.starts, portal.balance().amount) == (0, 100 * HOUR)


def test_after_going_back_to_the_stock_runner_jobs_are_settled_without_their_directories(
    portal, slurm, intercept
):
    recent, forgotten, unconfirmed = (portal.start("sleep 1", TWO_CPUS) for _ in range(3))
    observed = portal.start("sleep 1", TWO_CPUS, billing=Billing.OBSERVED)
    running = portal.start(UNTIL_TOLD)
    ended = [recent, forgotten, unconfirmed, observed]
    costs = [used(slurm, job) for job in ended]
    alter(portal, unconfirmed, state=State.SUBMITTING, external_id=None, deadline_at=time.time() - 1)
    for job in ended:
        shutil.rmtree(job.directory)
    intercept("squeue", f'$REAL "$@" | grep -v -e {forgotten.attempt.key} -e {unconfirmed.attempt.key}; true')

    assert_mends(portal, [("uncharged", job) for job in ended])
    assert [stored(portal, job).cost for job in ended] == costs
    assert (portal.balance().amount, portal.balance().reserved) == (100 * HOUR - sum(costs[:3]), HOUR)
    assert stored(portal, running).state is State.SUBMITTED


def test_charges_are_brought_to_sacct_by_new_entries(portal, slurm):
    jobs = right, short, refunded, learnt, lost_hold = [portal.start("sleep 1", TWO_CPUS) for _ in range(5)]
    costs = [used(slurm, job) for job in jobs]
    for job, seconds in ((short, 0), (refunded, 500)):
        alter(
            portal, job, **ended_as(Outcome.COMPLETED, UsageSource.DIRECTORY, (job.attempt.run_of(seconds),))
        )
    portal.jobs = [right, short, refunded]
    for job in (learnt, lost_hold):
        alter(portal, job, handler="gone")
    portal.run_until_closed()
    portal.bank.refund(refunded.attempt.key, "goodwill", None, TESTER)
    give_up_as_unresolved(portal, learnt)
    lose_booking(portal, lost_hold)
    entries = everything_stored(portal)[0]["bursar_journal"]

    wrong = [("wrong_charge", job) for job in (short, refunded)]
    others = [
        ("unresolved", learnt),
        ("missing_hold", lost_hold),
        ("uncharged", lost_hold),
    ]
    assert_mends(portal, wrong + others)
    assert [portal.booking(job).charged_credits for job in jobs] == costs
    assert [stored(portal, job).cost for job in jobs] == costs
    assert portal.balance().amount == 100 * HOUR - sum(costs) + costs[2]
    assert entries < everything_stored(portal)[0]["bursar_journal"]


def test_entries_by_hand_stand_and_are_listed_once(portal, slurm):
    jobs = charged, released, waived, corrected = [portal.start("sleep 1", TWO_CPUS) for _ in range(4)]
    portal.bank.release(released.attempt.key, TESTER)
    assert all(used(slurm, job) for job in jobs)
    by_hand = portal.bank.charge(charged.attempt.key, [HAND_RUN], TESTER).charged_credits
    give_up_as_unresolved(portal, waived)
    portal.bank.release(waived.attempt.key, TESTER)
    portal.run_until_closed()
    portal.bank.correct(corrected.attempt.key, [HAND_RUN], TESTER)
    assert_listed_once(portal, *jobs)
    assert [portal.booking(job).cost for job in jobs] == [by_hand, 0, 0, by_hand]


def test_only_our_own_holds_are_stray(portal):
    orphan, closed = portal.open(portal.create()), portal.open(portal.create())
    forget(portal, orphan)
    alter(
        portal,
        closed,
        **ended_as(Outcome.WITHDRAWN, UsageSource.NOT_RUN, ()) | {"state": State.RELEASED},
        closed_at=1,
    )
    for key in ("workshop", "0ther1-7-18f2a-1"):
        portal.bank.hold(key, closed.attempt.payer, HAND_RUN, TESTER)

    assert_mends(portal, [("hold_without_job", orphan), ("hold_without_job", closed)])
    assert {hold.key for hold in portal.bank.open_holds()} == {"workshop", "0ther1-7-18f2a-1"}


def test_jobs_that_restored_books_do_not_know_are_charged_where_their_payer_is_certain(portal, slurm, galaxy):
    paying = from_galaxy, from_hold, seemed_unsent, inherited, nameless = [
        portal.start("sleep 1", TWO_CPUS) for _ in range(5)
    ]
    observed = portal.start("sleep 1", f"{TWO_CPUS} --job-name=a::alpha", billing=Billing.OBSERVED)
    jobs = [*paying, observed]
    running = portal.start(UNTIL_TOLD)
    costs = [used(slurm, job) for job in jobs]
    for job in (from_galaxy, inherited, nameless, running):
        lose_booking(portal, job)
    for job in (from_galaxy, from_hold, inherited, nameless, observed, running):
        forget(portal, job)
    alter(portal, seemed_unsent, state=State.HELD, submissions=0, external_id=None)
    recovered = portal.life_cycle.open(replace(inherited.job, external_id=inherited.attempt.external_id))
    recovered = overwrite(portal.site, recovered, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, ()))
    settle(portal.site.store, portal.bank, recovered)
    # Galaxy knows only a job's last destination, and the site's mode may have changed since.
    galaxy.add(from_galaxy, "ok", destination_params={"bursar_free": "True"})
    for job in (inherited, observed):
        galaxy.add(job, "ok")
    galaxy.add(running, "running")
    galaxy.add(nameless, "ok", seconds_off=60)

    before = everything_stored(portal)
    look = run(portal, galaxy)
    assert kinds(look.differences) == sorted(("unknown_job", job.attempt.key) for job in [*jobs, running])
    assert everything_stored(portal) == before

    (left,) = run(portal, galaxy, fix=True).remaining
    assert left.key == nameless.attempt.key
    assert f"bursar reserve {left.key} -p alpha" in left.remedy
    portal.bank.hold(left.key, nameless.attempt.payer, Run(Resources(cpus=1), 1), TESTER)
    assert_mends(portal, [("unknown_job", nameless)], galaxy=galaxy)
    assert [stored(portal, job).cost for job in jobs] == [*costs[:5], 0]
    assert portal.balance().amount == 100 * HOUR - sum(costs[:5])
    assert (portal.booking(observed), portal.booking(running).state) == (None, BookingState.HELD)


@pytest.mark.usefixtures("impatient")
def test_a_destinations_rate_is_that_of_the_first_hold_for_whoever_settles(make_portal, slurm, galaxy):
    portal = make_portal(slurm, rates={"destinations": {"dear": 3}})
    start = partial(portal.start, "sleep 1", TWO_CPUS, destination="dear")
    jobs = _, miscounted, from_hold, from_galaxy = [start() for _ in range(4)]
    jobs += [start(billing=Billing.OBSERVED), portal.start("sleep 1", TWO_CPUS, destination="plain")]
    assert [job.attempt.price for job in jobs] == [6 * HOUR] * 5 + [2 * HOUR]
    costs = [used(slurm, job) * (3 if job.job.destination == "dear" else 1) for job in jobs]
    lose_booking(portal, from_galaxy)
    galaxy.add(from_galaxy, "ok", destination_id="dear")
    for job in (from_hold, from_galaxy):
        forget(portal, job)
    alter(portal, miscounted, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, (HAND_RUN,)))
    settle(portal.site.store, portal.bank, miscounted.attempt)
    assert run(portal, galaxy, fix=True).remaining == []
    assert [stored(portal, job).cost for job in jobs] == costs

    write_config(portal.config_path.parent, rates={"destinations": {"dear": 5, "plain": 7}})
    assert_clean(portal)
    by_hand = ("charge", miscounted.attempt.key, "--seconds", 10, "--correct")
    assert bursar_json(portal, *by_hand)[1]["charged"] == 60
    assert bursar_json(portal, *by_hand, "--destination", "plain")[1]["charged"] == 20


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
def test_after_a_restore_a_fix_books_every_job_since_the_backup_once(portal, slurm, galaxy, open_tmp_path):
    charged, in_slurm = portal.start("sleep 1", TWO_CPUS), portal.start(UNTIL_TOLD, TWO_CPUS)
    portal.run_until_closed(charged)
    held = portal.open(portal.create("sleep 1", TWO_CPUS))
    assert bursar(portal, "database", "backup", open_tmp_path / "backup").exit_code == 0

    jobs = [charged, in_slurm, portal.send(held), portal.start("sleep 1", TWO_CPUS)]
    (in_slurm.directory / "go").touch()
    portal.run_until_closed()
    running = portal.start(UNTIL_TOLD)
    costs = [used(slurm, job) for job in jobs]
    for job in jobs:
        galaxy.add(job, "ok")
        shutil.rmtree(job.directory)
    galaxy.add(running, "running")
    kill_handler(portal)
    assert bursar(portal, "database", "restore", open_tmp_path / "backup").exit_code == 0
    portal.restart()
    assert portal.balance().amount == 100 * HOUR - costs[0]

    assert run(portal, galaxy, fix=True).remaining == []
    assert_clean(portal, galaxy=galaxy)
    assert portal.balance().amount == 100 * HOUR - sum(costs)

    # The handler comes back, and takes over the job that is still running without a second hold.
    assert portal.open(running).attempt.billing is Billing.CHARGED
    (running.directory / "go").touch()
    portal.run_until_closed(running)
    balance = portal.balance()
    assert (balance.amount, balance.reserved) == (100 * HOUR - sum(costs) - used(slurm, running), 0)
    assert running.starts == 1


def test_jobs_that_galaxy_gave_up_are_cancelled_and_charged_but_doubtful_ones_only_named(
    portal, slurm, galaxy
):
    jobs = deleted, finished, wanted, absent, other, undead = [portal.start(UNTIL_TOLD) for _ in range(6)]
    wait_until_running(*jobs)
    galaxy.add(deleted, "deleted")
    galaxy.add(finished, "error")
    galaxy.add(wanted, "running")
    galaxy.add(other, "deleted", seconds_off=60)
    alter(portal, undead, **ended_as(Outcome.LOST, UsageSource.NOT_RUN, ()))
    settle(portal.site.store, portal.bank, undead.attempt)
    doubtful = sorted(("not_in_galaxy", job.attempt.key) for job in (absent, other))
    doomed = [("unwanted_job", job.attempt.key) for job in (deleted, finished)] + [
        ("stray_job", undead.attempt.key)
    ]

    assert kinds(run(portal, galaxy).differences) == sorted(doubtful + doomed)
    assert [slurm.job_state(job.attempt.external_id) for job in jobs] == ["RUNNING"] * 6

    assert kinds(run(portal, galaxy, fix=True).remaining) == doubtful
    states = [slurm.job_state(job.attempt.external_id) for job in jobs]
    assert states == ["CANCELLED"] * 2 + ["RUNNING"] * 3 + ["CANCELLED"]
    assert [stored(portal, job).cost for job in (deleted, finished)] == [
        used(slurm, deleted),
        used(slurm, finished),
    ]
    assert kinds(run(portal, galaxy, fix=True).differences) == doubtful


def test_a_live_handlers_work_is_left_to_it(portal, slurm):
    portal.round()
    held = portal.open(portal.create())
    ended = portal.start()
    wait_for(lambda: slurm.job_state(ended.attempt.external_id) == "COMPLETED", "the job to end")
    # The handler gets to the ended job only after the run has seen it.
    has_seen = threading.Event()
    handler = threading.Thread(target=lambda: has_seen.wait(60) and portal.watch())
    handler.start()
    report = run(portal, fix=True, progress=lambda stage, *_: "handlers" in stage and has_seen.set())
    handler.join()
    assert (has_seen.is_set(), report.differences) == (True, [])
    assert (stored(portal, held).state, stored(portal, ended).state) == (State.HELD, State.SETTLED)


def test_an_ended_job_that_a_live_handler_leaves_uncharged_is_a_difference(portal, slurm, impatient):
    portal.round()
    job = portal.start()
    wait_for(lambda: slurm.job_state(job.attempt.external_id) == "COMPLETED", "the job to end")
    assert_mends(portal, [("uncharged", job)])


@pytest.mark.parametrize("new_database", ["sqlite", "postgresql"], indirect=True)
def test_jobs_parked_by_a_dead_handler_are_handed_back_to_galaxy(portal, galaxy):
    job = portal.create()
    galaxy.add(job, "waiting", handler="main", job_runner_name="slurm")
    variables = {"BURSAR_GALAXY_DATABASE": galaxy.url}
    portal.site.store.report_alive("main/slurm", time.time() + HOUR)
    assert bursar(portal, "reconcile", env=variables).exit_code == 0

    portal.site.store.report_alive("main/slurm", 0)
    status, report = bursar_json(portal, "reconcile", env=variables)
    (parked,) = report["differences"]
    assert (status, parked["kind"], parked["galaxy_job_id"]) == (1, "parked_job", job.job.galaxy_job_id)
    assert galaxy.execute("SELECT state FROM job") == [("waiting",)]
    assert bursar(portal, "reconcile", "--fix", env=variables).exit_code == 0
    assert galaxy.execute("SELECT state, job_runner_name FROM job") == [("new", None)]
    assert bursar(portal, "reconcile", env=variables).exit_code == 0


def test_a_dead_handlers_job_that_galaxy_still_wants_is_not_cancelled_and_keeps_its_place(portal, galaxy):
    wanted, deleted = portal.open(portal.create()), portal.open(portal.create())
    galaxy.add(wanted, "new")
    galaxy.add(deleted, "deleting")
    arrived_at = wanted.attempt.created_at
    assert_mends(portal, [("hold_without_job", wanted), ("hold_without_job", deleted)], galaxy=galaxy)
    assert [stored(portal, job).outcome for job in (wanted, deleted)] == [
        Outcome.HANDED_BACK,
        Outcome.WITHDRAWN,
    ]
    again = portal.open(wanted).attempt
    assert (again.number, again.created_at, portal.balance().reserved) == (2, arrived_at, HOUR)


def test_a_silent_controller_is_not_taken_for_no_such_job(make_portal, slurm, intercept):
    portal = make_portal(slurm)
    send_and_lose(portal)
    forget(portal, portal.open(portal.create()))
    kill_handler(portal)
    intercept("squeue", "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1")
    before = everything_stored(portal)
    status, report = bursar_json(portal, "reconcile", "--fix")
    assert (status, report["differences"]) == (3, [])
    assert "Unable to contact" in report["unanswered"][0]
    assert everything_stored(portal) == before


def test_without_accounting_a_forgotten_job_is_settled_from_its_directory_or_unresolved(
    make_portal, slurm_without_accounting, intercept
):
    portal = make_portal(slurm_without_accounting, dispatch={"accounting_lag_seconds": 1})
    logged, cleaned = portal.start(), portal.start()
    for job in (logged, cleaned):
        wait_for(
            lambda job=job: slurm_without_accounting.job_state(job.attempt.external_id) == "COMPLETED",
            "its end",
        )
    shutil.rmtree(cleaned.directory)
    intercept("squeue", "true")

    (left,) = run(portal, fix=True).remaining
    assert (left.kind.value, left.key) == ("unresolved", cleaned.attempt.key)
    assert f"bursar charge {left.key}" in left.remedy
    assert stored(portal, logged).usage_source is UsageSource.DIRECTORY

    portal.bank.charge(left.key, [HAND_RUN], TESTER)
    assert run(portal, fix=True).differences == []
    assert (stored(portal, cleaned).state, stored(portal, cleaned).cost) == (State.SETTLED, 500)
    assert_clean(portal)


def test_a_job_that_slurm_cannot_start_is_named_and_left_for_the_administrator(portal, slurm, request):
    limit = ("scontrol", "update", "PartitionName=hugemem")
    slurm.run(*limit, "MaxTime=1")
    request.addfinalizer(lambda: slurm.run(*limit, "MaxTime=INFINITE"))
    too_long = portal.start(spec=f"{SMALL} --partition=hugemem")
    portal.start(spec=IN_TEN_DAYS)
    (stuck,) = wait_for(lambda: run(portal, fix=True).differences, "Slurm to give its reason")
    assert (stuck.kind.value, stuck.key, stuck.fixed) == ("stuck_job", too_long.attempt.key, False)
    assert "(Partition" in stuck.message
    assert slurm.job_state(too_long.attempt.external_id) == "PENDING"
