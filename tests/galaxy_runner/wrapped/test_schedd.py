"""Jobs in HTCondor, by ads recorded from a pool. Scripts replay them, or fail as with a dead schedd."""

import json
import time
from pathlib import Path

import pytest

from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.wrapped.schedd import Schedd
from galaxy_runner.wrapped.schedd_ads import read_ad
from tests.galaxy_runner.reconcile.scene import GalaxyTables, alter, run, stored
from tests.galaxy_runner.reconcile.wrapped_scene import WrappedScene

ADS = json.loads(Path(__file__).with_name("htcondor_23.9_ads.json").read_text())
# The seconds that each pays for, by what the job was made to do.
SECONDS = {
    "idle": 0,
    "running": 10,
    "suspended": 9,
    "continued": 11,
    "evicted": 0,
    "running again": 6,
    "held by hand": 0,
    "held at a limit": 7,
    "completed": 25,
    "completed, and left in the queue": 3,
    "completed after an eviction": 15,
    "completed after a suspension": 14,
    "completed after a suspension and an eviction": 22,
    "removed while idle": 0,
    "removed while running": 10,
    "removed while suspended": 15,
    "removed after an eviction": 0,
    "removed after a hold by hand": 0,
    "removed after a hold by policy": 6,
}


@pytest.mark.parametrize("name", ADS)
def test_an_ad_gives_the_time_that_its_job_pays_for(name):
    job = read_ad({key.lower(): value for key, value in ADS[name].items()})
    assert job.seconds == SECONDS[name]
    assert job.is_over == name.startswith(("completed", "removed"))
    assert job.is_running == name.startswith(("running", "continued"))
    assert job.has_started != name.endswith("idle")


class Replay:
    def __init__(self, directory):
        self.directory = directory
        for command in ("condor_q", "condor_history", "condor_rm"):
            script = directory / command
            script.write_text(f'#!/bin/sh\necho "{command} $*" >> {directory}/calls\n/bin/cat "$0.out"\n')
            script.chmod(0o755)
        self.has()

    def has(self, *jobs):
        """Each is a job, the name of an ad, and perhaps changes to that."""
        ads = [
            ADS[name] | {"ClusterId": job.job.galaxy_job_id, "bursarkey": job.attempt.key} | dict(*changes)
            for job, name, *changes in jobs
        ]
        for command, is_queue in (("condor_q", True), ("condor_history", False)):
            own = [each for each in ads if ("ServerTime" in each) == is_queue]
            (self.directory / f"{command}.out").write_text(json.dumps(own) if own else "")
        (self.directory / "condor_rm.out").touch()

    def dies(self):
        for path in self.directory.glob("*.out"):
            path.unlink()

    def calls(self, command):
        return [
            each for each in (self.directory / "calls").read_text().splitlines() if each.startswith(command)
        ]


class Scene(WrappedScene):
    def held(self, **options):
        job = super().held(**options)
        alter(
            self.portal, job, runner="htcondor", request=job.attempt.request | {"schedd": Schedd()._asdict()}
        )
        job.attempt = stored(self.portal, job)
        return job

    def after_rounds(self, job, count=2):
        for _ in range(count):
            self.portal.life_cycle.run_round([])
        return stored(self.portal, job)


@pytest.fixture
def schedd(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return Replay(tmp_path)


@pytest.fixture
def scene(make_portal, open_tmp_path, schedd):
    return Scene(make_portal(), GalaxyTables(f"sqlite:///{open_tmp_path}/galaxy.sqlite"))


def paid(attempt):
    assert attempt.closed_at
    return attempt.cost / 2, attempt.usage_source


def test_the_schedds_record_outranks_galaxys_and_the_jobs_own(scene, schedd):
    evicted, unstarted, forgotten = scene.ran(100), scene.sent(), scene.ran(100)
    scene.enter(unstarted, "deleted", 50)
    schedd.has((evicted, "completed after an eviction"), (unstarted, "removed while idle"))
    assert paid(scene.after_rounds(evicted)) == (15, UsageSource.ACCOUNTING)
    assert paid(stored(scene.portal, unstarted)) == (0, UsageSource.NOT_RUN)
    assert paid(stored(scene.portal, forgotten)) == (100, UsageSource.METRICS)
    assert (len(schedd.calls("condor_q")), len(schedd.calls("condor_history"))) == (1, 1)


def test_the_history_is_searched_once_for_jobs_that_wait_for_their_results(scene, schedd):
    done, unknown = scene.sent(), scene.sent()
    schedd.has((done, "completed"))
    assert scene.after_rounds(unknown, count=4).state is State.SUBMITTED
    assert len(schedd.calls("condor_history")) == 1


@pytest.mark.parametrize("name", ["evicted", "held by hand", "suspended"])
def test_the_hold_grows_only_with_the_time_that_the_job_would_pay_for(scene, schedd, name):
    resting, running = scene.sent(), scene.sent()
    for job in (resting, running):
        scene.enter(job, "running", 10)
    scene.portal.site.store.report_watched(scene.portal.handler, time.time())
    first_seconds = stored(scene.portal, resting).held_seconds
    later = {"ServerTime": ADS["running"]["ServerTime"] + 3000}
    schedd.has((resting, name, later), (running, "running", later))
    assert scene.after_rounds(resting).held_seconds == first_seconds < 3000
    assert stored(scene.portal, running).held_seconds > 3000


def test_a_job_that_is_removed_while_suspended_pays_until_its_suspension(scene, schedd):
    job = scene.sent()
    schedd.has((job, "suspended"))
    scene.after_rounds(job)
    schedd.has((job, "removed while suspended"))
    scene.enter(job, "deleted", 50)
    assert paid(scene.after_rounds(job)) == (9, UsageSource.ACCOUNTING)


def test_a_copy_of_the_key_in_another_job_counts_for_nothing(scene, schedd):
    job = scene.sent()
    scene.after_rounds(job)
    scene.enter(job, "ok", 50)
    schedd.has((job, "completed"), (job, "running", {"ClusterId": 999}))
    assert paid(scene.after_rounds(job)) == (25, UsageSource.ACCOUNTING)
    assert not schedd.calls("condor_rm")


def test_a_deleted_job_that_runs_on_is_removed_and_pays_until_then(scene, schedd):
    job = scene.sent()
    scene.enter(job, "deleted", 5)
    scene.portal.unwanted = lambda attempts: {each.key for each in attempts}
    schedd.has((job, "running"))
    assert scene.after_rounds(job).outcome is None
    assert job.attempt.key in schedd.calls("condor_rm")[-1]
    schedd.has((job, "removed while running"))
    attempt = scene.after_rounds(job)
    assert (attempt.outcome, *paid(attempt)) == (Outcome.CANCELLED, 10, UsageSource.ACCOUNTING)


def test_a_silent_schedd_is_waited_for_and_longest_if_it_may_still_have_the_job(scene, schedd):
    early, late, deleted = scene.ran(100), scene.ran(100), scene.sent()
    scene.enter(deleted, "deleted", 5)
    schedd.dies()
    waiting = [scene.after_rounds(each) for each in (early, late, deleted)]
    assert {each.state for each in waiting} == {State.MEASURING}
    assert waiting[0].deadline_at < time.time() + 3600 < waiting[2].deadline_at

    alter(scene.portal, early, deadline_at=time.time(), version=waiting[0].version + 1)
    assert paid(scene.after_rounds(early)) == (100, UsageSource.METRICS)

    schedd.has((late, "completed"), (deleted, "running"))
    assert paid(scene.after_rounds(late)) == (25, UsageSource.ACCOUNTING)
    assert deleted.attempt.key in schedd.calls("condor_rm")[-1]
    schedd.has((deleted, "removed while running"))
    assert paid(scene.after_rounds(deleted)) == (10, UsageSource.ACCOUNTING)


def test_reconcile_asks_the_schedd_too(scene, schedd):
    unmeasured = scene.ran(100)
    schedd.dies()
    assert scene.after_rounds(unmeasured).state is State.MEASURING
    unseen = scene.ran(100)
    scene.dies(at=20)
    schedd.has((unmeasured, "completed"), (unseen, "completed after an eviction"))
    run(scene.portal, scene.galaxy, fix=True)
    assert paid(stored(scene.portal, unmeasured)) == (25, UsageSource.ACCOUNTING)
    assert paid(stored(scene.portal, unseen)) == (15, UsageSource.ACCOUNTING)
