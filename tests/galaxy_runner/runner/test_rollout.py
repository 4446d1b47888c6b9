"""A small site (SQLite, no slurmdbd) goes from Galaxy's runner to this one and back, with jobs running."""

import json
import os
import signal

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.states import CLOSED_STATES, State
from tests.galaxy_runner.attempts.harness import HOUR, set_up_books, wait_for
from tests.galaxy_runner.runner.portal import WAITS_FOR_A_FILE, RealPortal, write_tool
from tests.services.galaxy import NO_WORKFLOWS, GalaxyServer

# Without slurm-drmaa, the command-line runner is the one that Galaxy has for Slurm.
STOCK_CLASS = "slurm:SlurmJobRunner" if os.environ.get("DRMAA_LIBRARY_PATH") else "cli:ShellJobRunner"
STOCK_RUNNER = {"load": f"galaxy.jobs.runners.{STOCK_CLASS}", "config": None}
OUR_RUNNER = {"invalidjobexception_retries": 3}
DESTINATION = {"shell_plugin": "LocalShell", "job_plugin": "Slurm"}


def job_conf(runner):
    return {"runners": {"slurm": runner}, "execution": {"environments": {"slurm": DESTINATION}}}


@pytest.fixture
def small_site(slurm_without_accounting, open_tmp_path):
    galaxy = GalaxyServer(
        open_tmp_path / "galaxy",
        set_up_books(open_tmp_path, dispatch={"accounting_lag_seconds": 2}),
        slurm_without_accounting.environment,
        job_conf=job_conf(STOCK_RUNNER),
        settings=NO_WORKFLOWS | {"redact_email_in_job_name": True, "job_handler_monitor_sleep": 0.5},
        extra_tools=[write_tool(open_tmp_path, "work_until_told", "work", *WAITS_FOR_A_FILE)],
        handlers=1,
    )
    with galaxy:
        yield RealPortal(galaxy, slurm_without_accounting)


@pytest.mark.own_galaxy
def test_in_and_out_again_with_a_lost_job_between(small_site, gate, monkeypatch):
    portal, galaxy = small_site, small_site.galaxy
    member = portal.member(hours=10)
    client = member.client

    def run_until_told(name, hours):
        job_id = member.run("work_until_told", {"gate": str(gate(name))}, time=hours)
        assert client.wait(job_id, "running") == "running"
        return job_id

    def change_to(runner):
        galaxy.handlers[0].stop(grace_seconds=120)
        galaxy.job_conf = job_conf(runner)
        galaxy.write_configuration()
        galaxy.start_handler()

    def bursar(*arguments):
        places = ["--config", str(galaxy.bursar_config), "--galaxy-database", galaxy.database_url]
        return json.loads(CliRunner().invoke(app, [*arguments, *places, "--json"]).stdout)

    assert client.wait(member.run("work", {"seconds": 2})) == "ok"
    inherited = run_until_told("in", 1)
    found = bursar("import-history")
    assert (found["imported"], found["not_ended"], found["known"]["timed_by_metrics"]) == (1, 1, 1)
    [need] = bursar("report")["imported"]["by_user"]
    assert (need["user"], need["jobs"], need["needed"] >= 2) == (member.email, 1, True)
    change_to(OUR_RUNNER)
    gate("in").touch()
    assert client.wait(inherited) == "ok"
    assert portal.closed_attempts(inherited)[0].billing is Billing.INHERITED
    assert member.balance().available == 10 * HOUR
    found = bursar("import-history")
    assert (found["imported"], found["imported_before"], found["in_the_books"]) == (0, 1, 1)

    # The job dies with its node, and the controller loses its state.
    lost = run_until_told("never", 1)
    (attempt,) = portal.attempts(lost)
    label = f"g{attempt.galaxy_job_id}_work_until_told"
    assert portal.slurm_job_names(attempt) == [f"{label}::{member.project}::{attempt.key}"]
    batch_script_pid = wait_for(
        lambda: gate("never.pid").exists() and gate("never.pid").read_text(), "its start"
    )
    portal.slurm.stop_controller()
    os.kill(int(batch_script_pid), signal.SIGKILL)
    portal.slurm.start_controller(clear_state=True)
    assert client.wait(lost) == "error"
    wait_for(lambda: portal.attempts(lost)[0].state is State.UNRESOLVED, "its cost to be marked")

    running = run_until_told("out", 8)
    waiting = member.run(time=8)
    assert client.wait(waiting, "waiting") == "waiting"
    # As if the handler had been told to stop between Slurm's answer and Galaxy's note of it.
    number = portal.number_of(running)
    portal.sql("UPDATE job SET job_runner_external_id = NULL, state = 'queued' WHERE id = :id", id=number)
    change_to(STOCK_RUNNER)
    gate("out").touch()
    assert (client.wait(running), client.wait(waiting)) == ("ok", "ok")
    names = portal.slurm.run("squeue", "-h", "-t", "all", "-o", "%j").stdout.split()
    assert sum(name.startswith(f"g{number}_work_until_told") for name in names) == 1

    for name, value in portal.slurm.environment.items():
        monkeypatch.setenv(name, value)
    command = ["reconcile", "--fix", "--config", str(galaxy.bursar_config)]
    command += ["--galaxy-database", galaxy.database_url]

    def is_mended():
        report = CliRunner().invoke(app, command, catch_exceptions=False).output
        assert portal.attempts(lost)[0].key in report, "unresolved usage is for a person to decide"
        return all(portal.attempts(job_id)[0].state in CLOSED_STATES for job_id in (running, waiting))

    wait_for(is_mended, "reconcile to settle what the stock runner finished")
    (ran,), (never_sent,) = portal.attempts(running), portal.attempts(waiting)
    elapsed = portal.slurm.run("squeue", "-h", "-t", "all", "-j", ran.external_id, "-o", "%M").stdout
    minutes, seconds = map(int, elapsed.split(":"))
    assert (ran.cost, never_sent.state) == (60 * minutes + seconds, State.RELEASED)
    assert (member.balance().amount, member.balance().reserved) == (10 * HOUR - ran.cost, HOUR)

    # Once more, and this time the handler is killed.
    change_to(OUR_RUNNER)
    member.take_hours(8, gate("killed"))
    stranded = member.run_and_wait(time=8)
    galaxy.kill_handler()
    change_to(STOCK_RUNNER)
    gate("killed").touch()
    portal.site.store.report_alive("handler0/slurm", 0)  # as after a minute
    assert "parked_job" in CliRunner().invoke(app, command, catch_exceptions=False).output
    assert client.wait(stranded) == "ok"
