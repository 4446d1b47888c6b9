"""Holds that follow their jobs on a real Slurm: likely holds, growth, the grace, and who is stopped."""

import time
from dataclasses import replace

import pytest
from sqlalchemy import func, select

from accounting.bank import NotAMember, Unreachable
from accounting.ledger import AccountRef
from accounting.tables import journal
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.slurm.backend import SlurmBackend
from tests.galaxy_runner.attempts.harness import (
    HOUR,
    TESTER,
    UNTIL_TOLD,
    Portal,
    accounted_cpu_seconds,
    email_of,
    wait_for,
    write_config,
)
from tests.galaxy_runner.attempts.planting import overwrite

DAYS = "--time=148:00:00 --mem=100"
SHED_TOOL = "toolshed.example.org/repos/owner/repository/tool"


def start(portal, spec=DAYS, **options):
    return portal.start(UNTIL_TOLD, spec, **options)


def finish(portal, *jobs):
    for job in jobs:
        (job.directory / "go").touch()
    portal.run_until_closed(*jobs)


def entries(portal):
    with portal.site.books.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(journal))


def deposit(portal, credits, user=None):
    portal.site.books.admin.treasury.deposit(AccountRef("alpha", user and email_of(user)), credits, TESTER)


def short_portal(make_portal, slurm, credits, **holds):
    portal = make_portal(slurm, hours=0, users=(1, 2), holds={"first_seconds": 3} | holds)
    deposit(portal, credits)
    portal.watch()
    return portal


def run_all_until(portals, condition, what):
    wait_for(condition, what, between=lambda: [portal.round() for portal in portals])


def test_a_project_with_less_than_the_likely_cost_holds_what_it_has_and_no_limit_is_cut(make_portal):
    portal = make_portal(hours=1)
    chosen = portal.open(portal.create(form={"time": 2}))
    job = portal.open(portal.create(spec=f"{DAYS} --ntasks=8"))
    assert chosen.attempt.outcome is Outcome.UNFUNDED
    assert (job.attempt.seconds, job.attempt.held_seconds) == (148 * HOUR, HOUR / 8)
    assert (portal.booking(job).held_credits, job.attempt.most_price) == (HOUR, 8 * 148 * HOUR)


@pytest.mark.parametrize(
    ("site", "destination", "held_hours"),
    [(False, None, 0.25), (True, None, 148), (False, True, 148), (True, False, 0.25)],
)
def test_a_site_or_a_destination_can_keep_whole_holds(make_portal, site, destination, held_hours):
    portal = make_portal(hours=200, holds={"whole": site})
    job = portal.create(spec=DAYS)
    job.job = replace(job.job, request=replace(job.job.request, whole_hold=destination))
    assert portal.booking(portal.open(job)).held_credits == held_hours * HOUR
    assert job.attempt.is_stoppable == (held_hours < 148)


def test_a_tools_successful_runs_set_the_hold_of_all_its_versions_and_of_jobs_that_wait(make_portal, slurm):
    portal = make_portal(slurm, hours=0.55)
    portal.watch()
    failed = portal.start("exit 1", DAYS, tool=f"{SHED_TOOL}/1.0")
    portal.run_until_closed(failed)
    keeper = portal.open(portal.create(spec=DAYS, tool="other"))
    first, *waiting = [
        portal.start("true", DAYS, tool=f"{SHED_TOOL}/{each}") for each in ("1.0", "2.0", "2.0")
    ]
    assert (first.attempt.price, [job.attempt.state for job in waiting]) == (900, [State.WAITING] * 2)
    portal.open(portal.create(spec=DAYS, tool="other"))
    wait_for(lambda: first.attempt.closed_at, "the first to end", between=portal.watch)
    assert [job.attempt.state for job in waiting] == [State.HELD] * 2
    assert max(job.attempt.price for job in waiting) < 100 < keeper.attempt.price


def test_a_job_that_has_used_little_costs_no_write(make_portal, slurm):
    portal = make_portal(slurm)
    job = start(portal)
    portal.run_until_started(job)
    before, until = (job.attempt.version, entries(portal)), time.monotonic() + 2
    portal.run_until(lambda: time.monotonic() > until)
    assert (portal.site.store.get(job.attempt.key).version, entries(portal)) == before
    finish(portal, job)


def test_a_hold_grows_with_its_job_through_a_crash_and_the_charge_is_exact(make_portal, slurm, monkeypatch):
    portal = short_portal(make_portal, slurm, HOUR)
    job = start(portal, f"{DAYS} --ntasks=2")
    portal.run_until(lambda: job.attempt.held_seconds > 3, "the first growth")
    grown, grow = job.attempt.held_seconds, portal.bank.grow

    def lose_the_answer(*arguments):
        grow(*arguments)
        raise Unreachable("injected")

    monkeypatch.setattr(portal.bank, "grow", lose_the_answer)
    portal.run_until(lambda: portal.booking(job).held_seconds > grown, "the second growth")
    assert job.attempt.held_seconds == grown
    portal.restart()
    portal.open(job)
    portal.run_until(lambda: job.attempt.held_seconds > grown, "the attempt to catch up")
    assert job.attempt.price == 2 * job.attempt.held_seconds == portal.balance().reserved
    finish(portal, job)
    assert (job.attempt.outcome, job.attempt.message) == (Outcome.COMPLETED, "")
    assert portal.balance().available == HOUR - accounted_cpu_seconds(slurm, job.attempt.external_id)
    assert portal.bank.audit().faults == []


def test_a_deposit_in_time_goes_to_the_running_job_first_and_saves_it(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 4, grace_percent=1000)
    job = start(portal)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    assert "Ask now for more hours for project 'alpha'" in job.attempt.notice
    deposit(portal, 3)
    newcomer = portal.open(portal.create(spec=DAYS))
    assert newcomer.attempt.state is State.WAITING
    portal.watch()
    assert newcomer.attempt.state is State.WAITING
    assert job.attempt.price > 4
    deposit(portal, HOUR)
    portal.watch()
    assert (job.attempt.short_since, job.attempt.notice, newcomer.attempt.state) == (None, "", State.HELD)
    finish(portal, job)
    assert job.attempt.outcome is Outcome.COMPLETED


@pytest.mark.parametrize("handlers", [1, 2])
def test_past_the_grace_the_newest_job_is_stopped_so_that_an_older_one_goes_on(make_portal, slurm, handlers):
    portal = short_portal(make_portal, slurm, 3 + 900 + 900 + 1800, grace_percent=0)
    other = portal if handlers == 1 else Portal(portal.config_path, "handler1")
    other.watch()
    oldest = start(portal)
    write_config(portal.config_path.parent, holds={"grace_percent": 0})
    run_all_until([], lambda: other.site.config.holds.first_seconds == 900, "the edit to count")
    newer, newest, chosen = start(other), start(other), start(other, form={"time": "0.5"})
    assert portal.balance().available == 0
    run_all_until([portal, other], lambda: newest.attempt.closed_at, "a job to be stopped")
    run_all_until([portal, other], lambda: oldest.attempt.held_seconds > 3, "the oldest to get its hours")
    assert newest.attempt.outcome is Outcome.OUT_OF_FUNDS
    assert "run out of hours" in newest.attempt.message
    assert newest.attempt.cost == accounted_cpu_seconds(slurm, newest.attempt.external_id)
    finish(portal, oldest)
    finish(other, newer, chosen)
    assert {job.attempt.outcome for job in (oldest, newer, chosen)} == {Outcome.COMPLETED}


def test_a_job_that_ended_while_its_handler_was_away_costs_no_other_job_its_grace(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 3 * (1 + 8), grace_percent=1000)
    away = Portal(portal.config_path, "handler1")
    away.watch()
    large, small = start(away, f"{DAYS} --ntasks=8"), start(portal)
    run_all_until([away, portal], lambda: large.attempt.short_since and small.attempt.short_since, "warnings")
    (large.directory / "go").touch()
    # Had it run on, it would by now have used more than the grace.
    overwrite(away.site, large.attempt, running_since=time.time() - 100)
    away.site.store.report_polled(away.handler, time.time() - 97)
    until = time.monotonic() + 5
    portal.run_until(lambda: time.monotonic() > until)
    assert small.attempt.stopped_at is None
    away.site.store.report_polled(away.handler, time.time())
    portal.run_until_closed(small)
    assert small.attempt.outcome is Outcome.OUT_OF_FUNDS


def test_a_job_that_slurm_has_forgotten_does_not_count_as_running_on(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 3 * (1 + 8), grace_percent=1000)
    away = Portal(portal.config_path, "handler1")
    away.watch()
    large, small = away.open(away.create(spec=f"{DAYS} --ntasks=8")), start(portal)
    overwrite(away.site, large.attempt, state=State.MISSING, running_since=time.time() - 100)
    portal.run_until(lambda: small.attempt.short_since, "the warning")
    away.site.store.report_polled(away.handler, time.time())
    until = time.monotonic() + 6
    portal.run_until(lambda: time.monotonic() > until)
    assert small.attempt.stopped_at is None
    finish(portal, small)


def test_jobs_that_have_not_started_give_way_before_any_that_runs(make_portal, slurm):
    portal = make_portal(slurm, hours=0.5, holds={"grace_percent": 0})
    queued = start(portal, f"{DAYS} --hold")
    write_config(portal.config_path.parent, holds={"grace_percent": 0, "first_seconds": 3})
    run_all_until([], lambda: portal.site.config.holds.first_seconds == 3, "the edit to count")
    unsent, running = portal.open(portal.create(spec=DAYS)), start(portal)
    portal.site.books.admin.treasury.withdraw(AccountRef("alpha"), portal.balance().available, TESTER)
    wait_for(lambda: queued.attempt.closed_at, "the queued job to give way", between=portal.watch)
    assert unsent.attempt.outcome is Outcome.HANDED_BACK
    assert (queued.attempt.outcome, queued.attempt.cost) == (Outcome.OUT_OF_FUNDS, 0)
    finish(portal, running)
    assert running.attempt.outcome is Outcome.COMPLETED


def test_no_job_is_stopped_while_the_bank_is_down_and_the_debt_blocks_new_ones(
    make_portal, slurm, monkeypatch
):
    portal = short_portal(make_portal, slurm, 4, grace_percent=1000)
    job = start(portal)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    write_config(portal.config_path.parent, holds={"first_seconds": 3})

    def fail(*_):
        raise Unreachable("injected")

    with monkeypatch.context() as outage:
        outage.setattr(portal.bank, "grow", fail)
        until = time.monotonic() + 6
        portal.run_until(lambda: time.monotonic() > until)
        assert (job.is_running, job.attempt.stopped_at) == (True, None)
    portal.run_until_closed(job)
    assert job.attempt.outcome is Outcome.OUT_OF_FUNDS
    assert portal.balance().available == 4 - accounted_cpu_seconds(slurm, job.attempt.external_id) < 0
    assert portal.open(portal.create()).attempt.outcome is Outcome.UNFUNDED


def test_after_an_outage_no_job_is_stopped_for_another_handlers_that_has_ended_meanwhile(
    make_portal, slurm, intercept
):
    portal = short_portal(make_portal, slurm, 4 * 3 + 900, grace_percent=1000)
    other = Portal(portal.config_path, "handler1")
    other.watch()
    older = start(other, f"{DAYS} --ntasks=4")
    write_config(portal.config_path.parent, holds={"grace_percent": 1000})
    run_all_until([], lambda: portal.site.config.holds.first_seconds == 900, "the edit to count")
    newer = start(portal)
    portal.run_until_started(newer)
    run_all_until([portal, other], lambda: older.attempt.short_since, "the warning")
    (older.directory / "go").touch()
    wait_for(lambda: slurm.job_state(older.attempt.external_id) == "COMPLETED", "the older job to end")
    intercept("squeue", "exit 1")
    portal.run_until(lambda: not newer.is_running and time.time() > older.attempt.short_since + 1)
    # As if the controller had been away for an hour.
    other.site.store.move(older.attempt, Transition.NOTE_START, running_since=time.time() - HOUR)
    intercept("squeue", None)
    portal.watch()
    assert (newer.is_running, newer.attempt.stopped_at) == (True, None)
    run_all_until([other, portal], lambda: older.attempt.closed_at, "the older job's charge")
    finish(portal, newer)
    assert newer.attempt.outcome is Outcome.COMPLETED


def outcome_of(portal, job):
    portal.run_until_closed(job)
    return job.attempt.outcome


def test_a_former_members_job_that_runs_dry_is_stopped_and_keeps_nobody_from_the_shared_hours(
    make_portal, slurm
):
    portal = short_portal(make_portal, slurm, HOUR, grace_percent=0)
    deposit(portal, 6, user=1)
    job = start(portal)
    portal.site.books.admin.projects.remove_members("alpha", [email_of(1)], TESTER)
    portal.run_until(lambda: job.attempt.short_since, "the warning")
    assert portal.open(portal.create(user=2)).attempt.state is State.HELD
    assert outcome_of(portal, job) is Outcome.OUT_OF_FUNDS


def test_a_debt_in_one_account_counts_against_the_hours_in_another(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 4, grace_percent=0)
    earlier = portal.open(portal.create(spec=DAYS))
    portal.bank.charge(earlier.attempt.key, [earlier.attempt.run_of(HOUR)])
    earlier.is_wanted = False
    deposit(portal, HOUR, user=1)
    assert portal.balance().available == 4
    assert outcome_of(portal, start(portal)) is Outcome.OUT_OF_FUNDS


def test_a_job_whose_first_hold_rounds_to_nothing_is_stopped_in_an_empty_project(make_portal, slurm):
    portal = make_portal(slurm, hours=0, rates={"cpu": 0.125}, holds={"first_seconds": 3})
    job = start(portal)
    assert (job.attempt.state, job.attempt.price) == (State.SUBMITTED, 0)
    assert outcome_of(portal, job) is Outcome.OUT_OF_FUNDS


@pytest.mark.parametrize("held_seconds", [3, 900])
def test_a_job_whose_user_has_got_personal_hours_is_not_stopped_for_another_users(
    make_portal, slurm, held_seconds
):
    portal = short_portal(make_portal, slurm, 3 + held_seconds, grace_percent=1000)
    older = start(portal, user=2)
    write_config(portal.config_path.parent, holds={"grace_percent": 999, "first_seconds": held_seconds})
    run_all_until([], lambda: portal.site.config.holds.grace_percent == 999, "the edit to count")
    saved = start(portal)
    portal.run_until_started(saved)
    portal.run_until(lambda: older.attempt.short_since, "the warning")
    deposit(portal, HOUR, user=1)
    write_config(portal.config_path.parent, holds={"grace_percent": 0})
    portal.run_until_closed(older)
    assert (older.attempt.outcome, saved.attempt.stopped_at) == (Outcome.OUT_OF_FUNDS, None)
    finish(portal, saved)


def test_a_users_first_personal_hours_go_to_their_running_job_before_their_new_ones(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 3, grace_percent=1000)
    other_handler = Portal(portal.config_path, "handler1")
    running = start(portal)
    portal.run_until(lambda: running.attempt.short_since, "the warning")
    for user in (1, 2):
        deposit(portal, HOUR, user)
    own, anothers = (other_handler.open(other_handler.create(user=user)) for user in (1, 2))
    other_handler.watch()
    assert (own.attempt.state, anothers.attempt.state) == (State.WAITING, State.HELD)
    portal.run_until(lambda: not running.attempt.short_since, "the growth")
    other_handler.watch()
    assert own.attempt.state is State.HELD
    finish(portal, running)


def test_short_jobs_whose_payer_the_bank_then_denies_keep_nobody_from_a_deposit(
    make_portal, slurm, monkeypatch
):
    portal = short_portal(make_portal, slurm, 6, grace_percent=1000)
    jobs = [start(portal), start(portal)]
    portal.run_until(lambda: all(job.attempt.short_since for job in jobs), "the warnings")

    def deny(*_):
        raise NotAMember("injected, as Gold answers for a former member")

    monkeypatch.setattr(portal.bank, "grow", deny)
    deposit(portal, HOUR)
    portal.watch()
    assert portal.open(portal.create(user=2)).attempt.state is State.HELD
    assert [job.attempt.notice for job in jobs] == ["", ""]
    finish(portal, *jobs)


def test_a_job_that_is_queued_again_free_of_charge_is_not_taken_to_run_on(make_portal, slurm, monkeypatch):
    portal = short_portal(make_portal, slurm, 6, grace_percent=1000)
    staying, preempted = start(portal), start(portal)
    portal.run_until(lambda: staying.attempt.short_since and preempted.attempt.running_since, "the warnings")
    poll = SlurmBackend.poll

    def as_if_preempted(*arguments):
        news = poll(*arguments)
        return replace(news, used_seconds=news.used_seconds | {preempted.attempt.key: 0})

    with monkeypatch.context() as queue:
        queue.setattr(SlurmBackend, "poll", as_if_preempted)
        portal.watch()
    # Other handlers count its cost from that time.
    assert preempted.attempt.running_since is None
    finish(portal, staying, preempted)


def test_a_job_whose_hold_was_released_by_hand_runs_on(make_portal, slurm):
    portal = short_portal(make_portal, slurm, 4)
    job = start(portal)
    portal.bank.release(job.attempt.key, TESTER)
    portal.run_until(lambda: job.attempt.held_seconds == job.attempt.seconds, "the hold to be left alone")
    finish(portal, job)
    assert (job.attempt.outcome, portal.balance().available) == (Outcome.COMPLETED, 4)


def test_the_earlier_runs_of_a_requeued_job_count_towards_its_hold(make_portal, slurm):
    portal = make_portal(slurm)
    job = start(portal)
    portal.run_until_started(job)
    time.sleep(3)
    slurm.run("scontrol", "requeuehold", job.attempt.external_id)

    def used_while_queued():
        poll = portal.life_cycle._backend.poll([job.attempt], lag_seconds=30)
        return not poll.running and poll.used_seconds.get(job.attempt.key)

    assert wait_for(used_while_queued, "its first run to count") >= 2
    job.is_wanted = False
    portal.run_until_closed(job)
