"""A learned size in the books: when it is fixed, when a run is free, and who is told."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer
from galaxy_bursar.cli.portal_status import describe_sizing
from galaxy_bursar.reports.run_history import RunHistory
from galaxy_bursar.reports.verdicts import Judge, can_be_replayed
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.attempts.waivers import FreeRun
from galaxy_runner.galaxy_tables import note_of
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.portal.calculator import BlankJob, quote
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.user_view import UserView
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, email_of, write_config
from tests.galaxy_runner.attempts.planting import ended_as, overwrite, plant_history
from tests.galaxy_runner.reconcile.scene import GalaxyTables, bursar, run

SPEC = "--mem=8000 --time=10:00:00"
LEARNED_MB, LEARNED_SECONDS = 618, 720


@pytest.fixture
def portal(make_portal, mocker):
    mocker.patch("galaxy_runner.snapshot_cache.read_cluster", side_effect=NoAnswer("no controller"))
    portal = make_portal(sizing={"apply": "all"})
    plant_history(portal.site.books, "bwa")
    return portal


def opened(portal, **fields):
    return portal.open(portal.create(spec=SPEC, tool="bwa", tool_version="1.0", input_bytes=0, **fields))


def ended(portal, outcome, seconds=60, job=None):
    job = job or opened(portal)
    runs = (job.attempt.run_of(seconds),)
    job.attempt = overwrite(portal.site, job.attempt, **ended_as(outcome, UsageSource.CONTROLLER, runs))
    return job


def waive(portal, job):
    portal.site.spool.note_waiver(portal.site.store, job.attempt, Outcome.FAILED)


def again(portal, job):
    rerun = replace(job, job=replace(job.job, generation=1, free_run=FreeRun.of(job.attempt)))
    portal.jobs.append(portal.open(rerun))
    return rerun


def assert_free(portal, job):
    portal.watch()
    assert (job.attempt.cost, job.attempt.runs, job.attempt.waived_seconds) == (0, (), 60)
    assert portal.booking(job).cost == 0
    assert not portal.bank.audit().faults


def test_the_runner_explain_the_calculator_and_what_if_agree(portal):
    attempt = opened(portal).attempt
    assert (attempt.resources.memory_mb, attempt.seconds) == (LEARNED_MB, LEARNED_SECONDS)
    assert (attempt.site_memory_mb, attempt.site_seconds) == (8000, 10 * HOUR)
    explain = ["explain", "--spec", SPEC, "--tool", "bwa", "-p", "alpha", "--offline", "--json"]
    told = json.loads(bursar(portal, *explain, "--input-size", "0", "-u", email_of(1)).stdout)
    assert told["native_spec"] == attempt.native_spec
    assert set(attempt.reasons) <= set(told["reasons"])
    assert sum("similar runs" in each for each in attempt.reasons) == 2
    assert (told["price"], told["most_price"], told["site_memory_mb"]) == (attempt.price, 10 * HOUR, 8000)
    huge = json.loads(bursar(portal, *explain, "--input-size", "1.5 TB").stdout)
    assert (huge["memory_mb_per_node"], "far larger" in str(huge["reasons"])) == (8000, True)
    assert "--input-size takes bytes" in bursar(portal, *explain, "--input-size", "big").output

    view = UserView(portal.site, Viewer(account(1, email_of(1))))
    blank = BlankJob(Request(SPEC, tool="bwa"), has_destination=True)
    assert "for 12 minutes" in quote(view, {"project": "alpha"}, blank)["job"]

    judge = Judge(portal.site.config, portal.bank, ClusterView(), RunHistory(portal.site.books.database))
    from_before = replace(
        attempt, request=attempt.request | {"learned": None}, site_memory_mb=None, site_seconds=None
    )
    for each in (attempt, from_before):
        assert (judge.verdict(each).resources, judge.verdict(each).seconds) == (
            attempt.resources,
            LEARNED_SECONDS,
        )
    assert judge.verdict(replace(from_before, peak_mb=700)).resources.memory_mb == 8000


def test_a_waiting_jobs_size_stays_until_the_site_turns_sizing_off(portal):
    in_the_way = portal.open(portal.create(form={"time": 100}))
    job = opened(portal)
    plant_history(portal.site.books, "bwa", peak_mb=3000, jobs=900)
    in_the_way.is_wanted = False
    portal.restart()
    assert portal.open(job).attempt.state is State.WAITING
    assert job.attempt.resources.memory_mb == LEARNED_MB
    write_config(portal.config_path.parent)
    portal.restart()
    portal.open(job)
    for _ in range(3):
        portal.watch()
    assert (job.attempt.state, job.attempt.seconds, job.attempt.has_learned_size) == (
        State.HELD,
        10 * HOUR,
        False,
    )


def test_an_observed_job_records_what_it_would_have_had(portal):
    attempt = opened(portal, billing=Billing.OBSERVED).attempt
    assert f"--mem={LEARNED_MB}" in attempt.native_spec
    assert (attempt.resources.memory_mb, attempt.seconds, attempt.has_learned_size) == (
        8000,
        10 * HOUR,
        False,
    )


@pytest.mark.parametrize(
    ("outcome", "blamed"), [(Outcome.OUT_OF_MEMORY, "memory"), (Outcome.TIMEOUT, "time")]
)
def test_what_the_scheduler_puts_down_to_our_size_is_free_at_once(portal, outcome, blamed):
    job = ended(portal, outcome)
    assert_free(portal, job)
    assert (job.attempt.state, job.attempt.too_small, can_be_replayed(job.attempt)) == (
        State.RELEASED,
        blamed,
        False,
    )


def test_any_other_charge_waits_for_the_portals_verdict_but_not_for_ever(portal, mocker):
    judged, forgotten = ended(portal, Outcome.COMPLETED), ended(portal, Outcome.FAILED)
    portal.watch()
    portal.life_cycle.note_judged(judged.attempt)
    portal.watch()
    assert (judged.attempt.cost, forgotten.attempt.cost) == (60, None)
    mocker.patch("time.monotonic", return_value=time.monotonic() + 61)
    portal.watch()
    assert forgotten.attempt.cost == 60


def test_a_waiver_outlasts_an_outage_and_takes_a_charge_back(portal, mocker):
    job = ended(portal, Outcome.COMPLETED)
    assert settle(portal.site.store, portal.bank, job.attempt).cost == 60
    mocker.patch.object(portal.site.store, "get", side_effect=Unreachable)
    waive(portal, job)
    assert portal.site.spool.entries()
    portal.life_cycle = type(portal)(portal.config_path).life_cycle
    assert_free(portal, job)
    assert job.attempt.outcome is Outcome.FAILED


def test_a_slow_settler_does_not_charge_a_run_that_has_become_free(portal):
    job = ended(portal, Outcome.FAILED)
    as_read = job.attempt
    waive(portal, job)
    portal.watch()
    with pytest.raises(Superseded):
        settle(portal.site.store, portal.bank, as_read)
    assert_free(portal, job)


def test_a_charge_by_hand_stands(portal):
    job = ended(portal, Outcome.OUT_OF_MEMORY)
    portal.bank.charge(job.attempt.key, [job.attempt.run_of(5)], TESTER)
    portal.watch()
    assert job.attempt.cost == 5


@pytest.mark.parametrize(("outcome", "cause"), [(Outcome.COMPLETED, "memory"), (Outcome.FAILED, "other")])
def test_the_rerun_pays_and_shows_whether_our_size_was_to_blame(portal, outcome, cause):
    job = ended(portal, Outcome.FAILED)
    rerun = again(portal, job)  # As on books that have lost the waiver.
    assert (rerun.attempt.seconds, rerun.attempt.created_at) == (10 * HOUR, job.attempt.created_at)
    portal.life_cycle.note_judged(ended(portal, outcome, 70, rerun).attempt)
    portal.watch()
    assert_free(portal, job)
    assert (portal.balance().amount, job.attempt.too_small or "other") == (100 * HOUR - 70, cause)
    metrics = bursar(portal, "metrics").stdout
    for line in (f'bursar_reruns_by_cause{{cause="{cause}"}} 1', "reruns_total 1", "waived_seconds_total 60"):
        assert line in metrics
    status = describe_sizing(SimpleNamespace(settings=portal.site.config, books=portal.site.books))
    assert status["sizing"]["tools"] == [{"tool": "bwa", "sized_jobs": 1, "reruns": 1}]


@pytest.mark.parametrize(("rerun_seconds", "is_sized"), [(None, False), (5, False), (HOUR, True)])
def test_a_user_whose_free_runs_are_not_repeated_gets_the_sites_size(portal, rerun_seconds, is_sized):
    job = ended(portal, Outcome.FAILED, HOUR)
    waive(portal, job)
    if rerun_seconds:
        ended(portal, Outcome.COMPLETED, rerun_seconds, again(portal, job))
    portal.restart()
    assert [opened(portal, user=user).attempt.has_learned_size for user in (1, 2)] == [is_sized, True]


def test_restored_books_know_a_learned_size_from_the_portals_record(portal):
    attempt = opened(portal, external_id="7", given_spec="--mem=600 --time=10:00:00").attempt
    assert (attempt.billing, attempt.site_memory_mb, attempt.site_seconds) == (Billing.INHERITED, 8000, None)


def test_a_waiver_that_is_still_in_the_spool_is_no_wrong_charge(portal, open_tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(open_tmp_path / "no-slurm"))
    galaxy, job = GalaxyTables(f"sqlite:///{open_tmp_path}/galaxy.sqlite"), ended(portal, Outcome.FAILED)
    galaxy.add(job, "ok")
    portal.site.spool.keep(replace(job.attempt, waived_seconds=60))
    note = {"job_id": job.job.galaxy_job_id, "state": "waiting", "info": note_of(FreeRun.of(job.attempt))}
    galaxy.add_rows("job_state_history", note)
    assert "wrong_charge" not in [each.kind.value for each in run(portal, galaxy, fix=True).differences]
    assert_free(portal, job)


def test_reconcile_frees_a_run_that_only_galaxy_knows_to_be_free(portal, open_tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(open_tmp_path / "no-slurm"))
    galaxy = GalaxyTables(f"sqlite:///{open_tmp_path}/galaxy.sqlite")
    free, paid = ended(portal, Outcome.FAILED), ended(portal, Outcome.FAILED)
    for job in (free, paid):
        settle(portal.site.store, portal.bank, job.attempt)
        galaxy.add(job, "ok")
    note = {"job_id": free.job.galaxy_job_id, "state": "waiting", "info": note_of(FreeRun.of(free.attempt))}
    galaxy.add_rows("job_state_history", note)
    assert [(each.kind.value, each.key) for each in run(portal, galaxy).remaining] == [
        ("wrong_charge", free.attempt.key)
    ]
    assert run(portal, galaxy, fix=True).remaining == run(portal, galaxy).differences == []
    assert_free(portal, free)
    assert portal.balance().amount == 100 * HOUR - 60
