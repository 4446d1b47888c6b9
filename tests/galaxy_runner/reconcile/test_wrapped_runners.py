"""The attempts of wrapped runners, on a portal where none of Slurm's commands is installed."""

import json
import time
from dataclasses import replace

import pytest

from accounting.bank import RAN_WITHOUT_HOLD, Actor
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.backend import NO_HANDLER, Step
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.slurm.backend import SlurmBackend
from galaxy_runner.wrapped.hand_overs import note_of
from galaxy_runner.wrapped.schedd_ads import KEY_ATTRIBUTE
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.galaxy_runner.reconcile.scene import (
    alter,
    assert_clean,
    assert_mends,
    bursar,
    bursar_json,
    everything_stored,
    forget,
    kinds,
    lose_booking,
    run,
    stored,
)
from tests.galaxy_runner.reconcile.wrapped_scene import galaxy_time


@pytest.fixture
def galaxy(galaxy_without_service):
    return galaxy_without_service


@pytest.fixture
def portal(portal_without_slurm):
    return portal_without_slurm


def spent(portal):
    return 100 * HOUR - portal.balance().amount


def test_jobs_that_ended_without_their_handler_are_settled_from_galaxys_records(portal, galaxy, scene):
    finished, killed, unstarted, running = scene.ran(100), scene.sent(), scene.sent(), scene.sent()
    for job in (killed, running):
        scene.enter(job, "running", 10)
    for job in (killed, unstarted):
        scene.enter(job, "deleted", 500)
    scene.dies(at=40)
    assert_mends(portal, [("uncharged", job) for job in (finished, killed, unstarted)], galaxy=galaxy)
    assert [(each.usage_source, each.cost) for each in (stored(portal, job) for job in portal.jobs)] == [
        (UsageSource.METRICS, 200),
        (UsageSource.LAST_SEEN, 60),
        (UsageSource.NOT_RUN, 0),
        (None, None),
    ]
    assert (spent(portal), portal.balance().reserved) == (260, running.attempt.price)
    [row] = bursar_json(portal, "usage", "--by", "destination")[1]["usage"]
    assert (row["destination"], row["cpu_hours"]) == ("far", round(260 / HOUR, 6))


def test_a_live_handler_is_left_to_settle_its_job(portal, galaxy, scene):
    job = scene.ran()
    portal.site.store.report_alive(portal.handler, time.time() + HOUR)
    assert_clean(portal, galaxy=galaxy)
    assert stored(portal, job).outcome is None


def test_without_galaxys_database_nothing_is_touched_and_the_report_says_so(portal, scene):
    scene.ran()
    forget(portal, scene.ran())
    before = everything_stored(portal)
    status, report = bursar_json(portal, "reconcile", "--fix")
    assert (status, report["differences"], report["unanswered"]) == (0, [], [])
    assert any("could not be compared" in note for note in report["notes"])
    assert everything_stored(portal) == before


def test_slurm_is_never_asked_about_a_job_that_is_not_its_own(portal, scene, monkeypatch, open_tmp_path):
    attempt = scene.sent().attempt
    (open_tmp_path / "no-slurm").mkdir()
    for name in ("squeue", "sacct", "scancel"):
        script = open_tmp_path / "no-slurm" / name
        script.write_text(f"#!/bin/sh\necho {name} >> {open_tmp_path}/asked\n")
        script.chmod(0o755)
    backend = SlurmBackend()
    assert not backend.poll([attempt], 0).steps
    assert not backend.poll([attempt], 0, at_once=True).steps
    assert not backend.usage([attempt]).usage
    backend.cancel([(attempt, "7")])
    assert not (open_tmp_path / "asked").exists()


def test_missing_commands_are_an_outage_where_slurm_has_jobs(portal, galaxy, scene):
    ended = scene.ran()
    alter(portal, scene.sent(), runner="", external_id="7")
    status, report = bursar_json(portal, "reconcile", "--fix", "--galaxy-database", galaxy.url)
    assert status == 3
    assert "squeue could not be run" in report["unanswered"][0]
    assert stored(portal, ended).cost == 200


def test_a_job_that_galaxy_has_lost_keeps_its_hold_until_someone_decides(portal, galaxy, scene):
    job = scene.sent()
    galaxy.execute("DELETE FROM job")
    assert kinds(run(portal, galaxy, fix=True).remaining) == [("not_in_galaxy", job.attempt.key)]
    assert portal.balance().reserved == job.attempt.price
    portal.bank.release(job.attempt.key, TESTER)
    assert_mends(portal, [("not_in_galaxy", job)], galaxy=galaxy)
    assert (stored(portal, job).state, stored(portal, job).outcome) == (State.RELEASED, Outcome.LOST)


def test_a_job_that_an_administrator_failed_in_the_table_is_settled(portal, galaxy, scene):
    job = scene.sent()
    scene.enter(job, "running", 10)
    scene.update(job, state="error")
    scene.dies(at=40)
    assert_mends(portal, [("uncharged", job)], galaxy=galaxy)
    assert (spent(portal), portal.balance().reserved) == (60, 0)


@pytest.mark.parametrize("awaits_usage", [False, True])
def test_a_handler_whose_runner_is_now_slurms_leaves_the_old_attempts_to_reconcile(
    portal, galaxy, scene, awaits_usage
):
    job = scene.ran(100)
    if awaits_usage:
        step = Step.ended_unmeasured(job.attempt, Outcome.COMPLETED, (job.attempt.run_of(100),), 0)
        job.attempt = portal.site.store.take(step)
    portal.life_cycle = LifeCycle(portal.site, portal.handler, portal, SlurmBackend())
    portal.watch()
    assert portal.handler in portal.site.store.live_handlers(time.time())
    assert_mends(portal, [("uncharged", job)], galaxy=galaxy)
    assert spent(portal) == 200


def test_a_handler_whose_runner_is_now_wrapped_leaves_slurms_attempts_to_reconcile(portal, scene):
    in_slurm, own = scene.sent(), scene.sent()
    alter(portal, in_slurm, runner="", external_id="7")
    portal.watch()
    version = stored(portal, in_slurm).version
    portal.watch()
    assert (in_slurm.attempt.handler, own.attempt.handler) == (NO_HANDLER, portal.handler)
    assert (in_slurm.attempt.version, in_slurm.attempt.outcome) == (version, None)


@pytest.mark.parametrize("state", ["deleted", "error"])
def test_a_job_that_may_have_been_launched_is_left_to_its_handler_for_a_day(portal, galaxy, scene, state):
    job = scene.sent()
    scene.update(job, job_runner_external_id=None)
    scene.enter(job, state, 5)
    scene.dies(at=4)
    scene.update(job, update_time=galaxy_time(time.time() - 23 * HOUR))
    assert [each.kind.value for each in run(portal, galaxy, fix=True).remaining] == ["unwanted_job"]
    assert portal.balance().reserved == job.attempt.price
    scene.update(job, update_time=galaxy_time(time.time() - 25 * HOUR))
    assert_mends(portal, [("uncharged", job)], galaxy=galaxy)


def test_no_finding_speaks_of_slurm(portal, galaxy, scene):
    unseen, deleted, lost = scene.sent(), scene.sent(), scene.sent()
    scene.held()
    scene.enter(unseen, "ok", 500)
    scene.update(deleted, state="deleting")
    galaxy.execute(f"DELETE FROM job WHERE id = {lost.job.galaxy_job_id}")
    said = bursar(portal, "reconcile", "--fix", "--galaxy-database", galaxy.url).output
    for kind in ("unresolved", "unwanted_job", "not_in_galaxy", "hold_without_job"):
        assert f" {kind}: " in said
    assert not any(word in said for word in ("Slurm", "scancel", "sacct"))


def settled(portal, galaxy, job):
    run(portal, galaxy, fix=True)
    job.attempt = stored(portal, job)
    return job


def rebook(portal, job, seconds, **changes):
    """As if its handler had measured this."""
    runs = (job.attempt.run_of(seconds),)
    cost = portal.bank.correct(job.attempt.key, runs, Actor("bursar", RAN_WITHOUT_HOLD)).charged_credits
    alter(portal, job, runs=runs, cost=cost, **changes)


def test_a_charge_that_galaxys_records_rule_out_is_corrected(portal, galaxy, scene):
    too_long, too_short, well_seen = (settled(portal, galaxy, scene.ran(500)) for _ in range(3))
    rebook(portal, too_long, 5000, usage_source=UsageSource.RUNNER)
    rebook(portal, too_short, 1, usage_source=UsageSource.LAST_SEEN)
    # What the job wrote does not outrank a handler that saw it end.
    rebook(portal, well_seen, 300, usage_source=UsageSource.RUNNER)
    assert_mends(portal, [("wrong_charge", too_long), ("wrong_charge", too_short)], galaxy=galaxy)
    assert [stored(portal, job).cost for job in portal.jobs] == [2 * 520, 2 * 500, 2 * 300]
    assert spent(portal) == 2 * 1320


def test_a_charge_that_differs_from_its_attempt_is_corrected_without_galaxy(portal, galaxy, scene):
    job = settled(portal, galaxy, scene.ran(100))
    portal.bank.correct(job.attempt.key, (job.attempt.run_of(7),), Actor("bursar", RAN_WITHOUT_HOLD))
    assert_mends(portal, [("wrong_charge", job)])
    assert spent(portal) == 200


def test_what_was_released_by_hand_stands(portal, galaxy, scene):
    job = scene.ran(100)
    portal.bank.release(job.attempt.key, TESTER)
    assert kinds(run(portal, galaxy, fix=True).remaining) == [("by_hand", job.attempt.key)]
    assert_clean(portal, galaxy=galaxy)
    assert spent(portal) == 0


def lose(portal, *jobs):
    for job in jobs:
        if portal.booking(job):
            lose_booking(portal, job)
        forget(portal, job)


def test_runs_since_the_backup_are_booked_from_galaxys_notes(portal, galaxy, scene):
    portal.fund("beta")
    paid, running = scene.ran(100, cpus=4, project="beta"), scene.sent()
    free, observed = scene.ran(free_because="destination"), scene.ran(30, billing=Billing.OBSERVED)
    scene.enter(running, "running", 10)
    lose(portal, *portal.jobs)
    assert_mends(portal, [("unknown_job", job) for job in portal.jobs], galaxy=galaxy)
    assert (portal.balance("beta").amount, spent(portal)) == (100 * HOUR - 400, 0)
    assert [stored(portal, job).cost for job in (paid, free, observed)] == [400, 0, 60]

    # The handler starts, and takes over the job that still runs.
    running.job = replace(running.job, external_id="7")
    assert portal.open(running).attempt.billing is Billing.CHARGED
    scene.log(running, 50)
    scene.enter(running, "ok", 100)
    portal.watch()
    assert (spent(portal), portal.balance().reserved) == (100, 0)


def test_a_job_that_was_held_in_the_backup_is_charged_and_not_withdrawn(portal, galaxy, scene):
    job = scene.ran(100)
    alter(portal, job, state=State.HELD, submissions=0, sent_at=None)
    before = everything_stored(portal)
    assert kinds(run(portal, galaxy).remaining) == [("unknown_job", job.attempt.key)]
    assert everything_stored(portal) == before
    assert run(portal, galaxy, fix=True).remaining == []
    assert_clean(portal, galaxy=galaxy)
    assert (spent(portal), portal.balance().reserved) == (200, 0)


@pytest.mark.parametrize("is_key_reused", [False, True])
def test_a_job_that_ran_again_pays_for_each_run_once(portal, galaxy, scene, is_key_reused):
    job = scene.sent()
    first = replace(job)
    scene.enter(job, "running", 10)
    scene.enter(job, "resubmitted", 13)
    if is_key_reused:
        lose(portal, first)
    job.job = replace(job.job, generation=1)
    scene.sent(portal.open(job), at=100)
    scene.enter(job, "running", 110)
    scene.log(job, 200)
    scene.enter(job, "ok", 320)
    if not is_key_reused:
        lose(portal, first, job)
    assert run(portal, galaxy, fix=True).remaining == []
    assert_clean(portal, galaxy=galaxy)
    runs = portal.site.store.find(order=attempts.c.sent_at)
    assert [(each.outcome, each.cost) for each in runs] == [(Outcome.FAILED, 6), (Outcome.COMPLETED, 400)]
    assert (spent(portal), portal.balance().reserved) == (406, 0)


def test_a_job_that_the_handler_took_for_an_earlier_runners_pays_once_it_has_ended(portal, galaxy, scene):
    job = scene.sent()
    scene.enter(job, "running", 10)
    lose(portal, job)
    job.job = replace(job.job, external_id="7")
    assert portal.open(job).attempt.billing is Billing.INHERITED
    portal.watch()
    assert_clean(portal, galaxy=galaxy)
    scene.log(job, 100)
    scene.enter(job, "ok", 130)
    portal.watch()
    assert_mends(portal, [("unknown_job", job)], galaxy=galaxy)
    assert spent(portal) == 200


def test_a_hold_without_an_attempt_is_charged_if_its_job_ran_and_else_released(portal, galaxy, scene):
    scene.sent()
    ran, unsent = scene.ran(100), scene.held()
    for job in (ran, unsent):
        forget(portal, job)
    assert_mends(portal, [("unknown_job", ran), ("hold_without_job", unsent)], galaxy=galaxy)
    assert (spent(portal), portal.booking(unsent).state.value) == (200, "released")


def test_the_jobs_of_a_stock_runner_are_not_charged_after_the_way_back(portal, galaxy, scene):
    job = scene.held()
    for state, at in (("new", 5), ("queued", 6), ("running", 10), ("ok", 130)):
        scene.enter(job, state, at)
    scene.log(job, 100)
    assert [each.kind.value for each in run(portal, galaxy, fix=True).remaining] == ["outside_books"]
    assert (spent(portal), portal.balance().reserved) == (0, 0)


def test_a_damaged_note_stops_no_other(portal, galaxy, scene):
    damaged, sound = scene.ran(), scene.ran(100)
    lose(portal, damaged, sound)
    galaxy.execute(
        f"UPDATE job_state_history SET info = 'bursar: sent {damaged.attempt.key}' "
        f"WHERE info IS NOT NULL AND job_id = {damaged.job.galaxy_job_id}"
    )
    assert [each.kind.value for each in run(portal, galaxy, fix=True).remaining] == ["bad_record"]
    assert spent(portal) == 200


def test_a_message_that_a_tool_worded_like_a_note_is_none(portal, galaxy, scene):
    job = scene.ran(100)
    lose(portal, job)
    scene.note(job, "deleted", 200, note_of(replace(job.attempt, number=2)))
    assert_mends(portal, [("unknown_job", job)], galaxy=galaxy)
    assert (spent(portal), portal.balance().reserved) == (200, 0)


def test_an_end_that_the_handler_saw_while_the_books_were_down_outranks_the_records(portal, galaxy, scene):
    job = scene.sent()
    scene.enter(job, "running", 10)
    scene.enter(job, "deleted", 500)
    seen = Step.ended(job.attempt, Outcome.CANCELLED, UsageSource.RUNNER, (job.attempt.run_of(490),))
    portal.site.spool.keep(seen.result)
    scene.dies(at=40)
    assert_mends(portal, [("uncharged", job)], galaxy=galaxy)
    assert spent(portal) == 2 * 490


def test_a_job_is_not_settled_while_htcondor_runs_it_or_may_yet_answer(portal, galaxy, scene, open_tmp_path):
    job = scene.ran(100)
    alter(portal, job, request=job.attempt.request | {"schedd": {}})
    ad = {"ClusterId": 7, "JobStatus": 2, "ServerTime": 200, KEY_ATTRIBUTE: job.attempt.key}
    condor_q = open_tmp_path / "no-slurm" / "condor_q"
    condor_q.parent.mkdir()
    condor_q.write_text(f"#!/bin/sh\necho '{json.dumps([ad])}'\n")
    condor_q.chmod(0o755)
    [stray] = run(portal, galaxy, fix=True).remaining
    assert (stray.kind.value, "`condor_rm 7`" in stray.remedy) == ("stray_job", True)

    condor_q.unlink()
    [unmeasured] = run(portal, galaxy, fix=True).remaining
    assert ("HTCondor has yet to say" in unmeasured.message, spent(portal)) == (True, 0)
    alter(portal, job, deadline_at=time.time() - 1)
    assert_mends(portal, [("uncharged", job)], galaxy=galaxy)
    assert spent(portal) == 200
