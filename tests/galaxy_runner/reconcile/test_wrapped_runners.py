"""The attempts of wrapped runners, on a portal where none of Slurm's commands is installed."""

import time

import pytest

from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.backend import NO_HANDLER
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.backend import SlurmBackend
from tests.galaxy_runner.attempts.harness import HOUR, TESTER
from tests.galaxy_runner.reconcile.scene import (
    GalaxyTables,
    alter,
    assert_clean,
    assert_mends,
    bursar,
    bursar_json,
    everything_stored,
    forget,
    kinds,
    run,
    stored,
)
from tests.galaxy_runner.reconcile.wrapped_scene import WrappedScene


@pytest.fixture
def galaxy(open_tmp_path):
    return GalaxyTables(f"sqlite:///{open_tmp_path}/galaxy.sqlite")


@pytest.fixture
def portal(make_portal, monkeypatch, open_tmp_path):
    monkeypatch.setenv("PATH", str(open_tmp_path / "no-slurm"))
    return make_portal()


@pytest.fixture
def scene(portal, galaxy):
    return WrappedScene(portal, galaxy)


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


def test_a_handler_whose_runner_is_now_slurms_leaves_the_old_attempts_to_reconcile(portal, galaxy, scene):
    job = scene.ran(100)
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
