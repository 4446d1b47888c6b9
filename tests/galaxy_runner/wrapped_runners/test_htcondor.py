"""Galaxy's two HTCondor runners on a real pool. CONTRIBUTING.md says how to run these."""

import importlib.util
import shutil
import time

import pytest

from cluster_state.commands import NoAnswer
from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.wrapped.schedd import Schedd
from galaxy_runner.wrapped.schedd_ads import read_ad
from tests.conftest import scratch
from tests.galaxy_runner.wrapped_runners.acts import Act, Stage
from tests.galaxy_runner.wrapped_runners.essentials import essential_cases
from tests.galaxy_runner.wrapped_runners.portal import LIMIT_SECONDS, Job, Runner, running_portal
from tests.galaxy_runner.wrapped_runners.scenarios import SECONDS, crash, steady
from tests.services.htcondor import SCHEDD_NAME, HTCondorPool, why_no_pool

_LACK = why_no_pool() or ("" if importlib.util.find_spec("htcondor2") else "the `htcondor` extra is missing")
pytestmark = [pytest.mark.own_galaxy, pytest.mark.skipif(bool(_LACK), reason=_LACK)]

RUNNERS = ["condor", "htcondor"]


def write_commands(directory, pool):
    """Each fails while a file names the schedd, or its job."""
    host.make_directory(directory)
    for name in ("condor_submit", "condor_q", "condor_history", "condor_rm"):
        real = shutil.which(name, path=pool.environment["PATH"])
        broken = f'[ -e "{directory}/no-schedd" -o -e "$0-fails-$1" ]'
        script = f'#!/bin/sh\n{broken} && exit 1\nexec {real} "$@"\n'
        host.write_file(directory / name, script, 0o755)
    return directory


@pytest.fixture(scope="module")
def pool():
    with scratch("pool") as directory, HTCondorPool(directory) as pool:
        yield pool


def test_the_bindings_reach_the_schedd_that_the_runners_settings_name(pool, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    description = 'executable = /bin/true\nhold = true\n+BursarKey = "named"\nqueue\n'
    submitted_as = pool.run("condor_submit", "-terse", stdin=description).partition(".")[0]
    schedd = Schedd(True, config=str(pool.config_path))
    for other in (Schedd(True), schedd._replace(name="other@localhost")):
        with pytest.raises(NoAnswer):
            other.queue()
    assert "named" in [each["bursarkey"] for each in schedd._replace(collector=pool.collector).queue()]
    schedd.remove("named", submitted_as)
    (ad,) = wait_until(lambda: schedd.history(["named"], since=0), "the job to be in the history")
    assert read_ad(ad).usage == (0, UsageSource.NOT_RUN)


@pytest.fixture(scope="module")
def portal(postgres, pool):
    with scratch("htcondor") as directory:
        variants = {"choosy": {"requirements": "MY.IsWelcome =?= true"}}
        runners = [
            Runner(
                "condor",
                "galaxy.jobs.runners.condor:CondorJobRunner",
                "request_cpus",
                params={"request_memory": "0.5G", "tpv_mem": "9"},
                variants=variants,
            ),
            Runner(
                "htcondor",
                "galaxy.jobs.runners.htcondor:HTCondorJobRunner",
                "request_cpus",
                params={"request_memory": "0.5G", "tpv_mem": "9", "htcondor_schedd": SCHEDD_NAME},
                entry={"htcondor_collector": pool.collector},
                variants=variants | {"walltime": {"request_walltime": str(LIMIT_SECONDS)}},
            ),
        ]
        commands = write_commands(directory / "commands", pool)
        environment = {"PATH": str(commands), "CONDOR_CONFIG": str(pool.config_path)}
        with running_portal(directory, postgres, runners, environment) as portal:
            portal.pool, portal.commands = pool, commands
            yield portal


def cluster_id(job):
    return job.wait_until(lambda: job.attempts and job.attempts[-1].external_id, "to be submitted")


@steady.scenario(only=RUNNERS)
def ok_after_waiting_in_the_queue(portal, runner):
    job = Job(portal.member(hours=1), runner, "choosy", seconds=SECONDS)
    queued_as = cluster_id(job)
    time.sleep(SECONDS)
    portal.pool.run("condor_qedit", queued_as, "IsWelcome", "true")
    assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    (attempt,) = job.attempts
    assert (attempt.usage_source, attempt.resources.memory_mb) == (UsageSource.ACCOUNTING, 512)
    assert job.entries(attempt, "growth")


@steady.scenario(only=RUNNERS)
def evicted_and_held(portal, runner):
    """Its hours would not last for the time that it rests, nor for both of its runs."""
    job = Job(portal.member(seconds=4 * SECONDS), runner, "choosy")
    portal.pool.run("condor_qedit", cluster_id(job), "IsWelcome", "true")
    job.has_run(SECONDS)
    portal.pool.run("condor_qedit", cluster_id(job), "IsWelcome", "false")
    portal.pool.run("condor_vacate_job", "-fast", cluster_id(job))
    time.sleep(2 * SECONDS)
    portal.pool.run("condor_hold", cluster_id(job))
    time.sleep(2 * SECONDS)
    portal.pool.run("condor_qedit", cluster_id(job), "IsWelcome", "true")
    portal.pool.run("condor_release", cluster_id(job))
    job.has_run(SECONDS, run=1).end().reaches("ok")
    assert job.paid_outcomes(free_runs=1) == [Outcome.COMPLETED]


@steady.scenario(only=["htcondor"])
def stopped_at_its_walltime(portal, runner):
    job = Job(portal.member(), runner, "walltime").reaches("error")
    assert job.paid_outcomes() == [Outcome.TIMEOUT]


@steady.scenario(only=["condor"])
def deleted_in_vain(portal, runner):
    job = Job(portal.member(), runner).has_run(2)
    (portal.commands / f"condor_rm-fails-{cluster_id(job)}").touch()
    job.delete().reaches("deleted")
    assert not job.is_dead()
    assert job.paid_outcomes() == [Outcome.CANCELLED]


@Act
def silence(portal):
    """Steps: before, while and after the schedd cannot be reached."""
    yield
    flag = host.write_file(portal.commands / "no-schedd", "")
    try:
        yield
    finally:
        flag.unlink()
    yield


@silence.scenario(only=["condor"])
def ends_in_the_silence(portal, runner):
    job = Job(portal.member(), runner).has_run(SECONDS)
    yield
    job.end().reaches("ok").wait_until(lambda: job.attempts[0].state is State.MEASURING, "to be measuring")
    yield
    assert job.paid_outcomes() == [Outcome.COMPLETED]
    assert job.attempts[0].usage_source is UsageSource.ACCOUNTING


@silence.scenario(only=["condor"])
def deleted_in_the_silence(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    yield
    job.delete().reaches("deleted")
    time.sleep(SECONDS)
    assert not job.is_dead()
    yield
    assert job.paid_outcomes() == [Outcome.CANCELLED]


@pytest.fixture(scope="module")
def stage(portal):
    return Stage(portal)


@pytest.mark.parametrize("case", essential_cases([steady, crash, silence], RUNNERS))
def test_scenario(stage, request, case):
    stage.check(request, case)
