"""Pilots on a real Slurm, one site of it behind a private sshd."""

import json
import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from accounting.bank import Payer
from cluster_state.commands import CommandFailed, CommandInterrupted, run_command
from cluster_state.remote import cluster_behind
from galaxy_runner.attempts.attempt import Attempt, Billing
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.slurm.job_directory import JobDirectory
from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, fund, set_up_books, wait_for
from tests.replica_exchange.harness import (
    Gate,
    bursar,
    energies,
    in_background,
    ladder,
    namd_run,
    remd,
    samples,
    walks,
    wrapper,
    write_ini,
)
from tests.services.slurm import SlurmCluster
from tests.services.sshd import SshServer

ADA = "ada@example.org"
HOURS = 100


@pytest.fixture(scope="module")
def sshd(slurm):
    with scratch("sshd") as directory, SshServer(directory, slurm.environment) as server:
        yield server


@dataclass
class Scene:
    directory: Path
    slurm: SlurmCluster
    sshd: SshServer
    site: Site

    def here(self, cores=4, **keys):
        return {
            "allocation": "alpha",
            "number_nodes": cores,
            "walltime": "10m",
            "memory_per_cpu": "500M",
        } | keys

    def there(self, cores=4, **keys):
        return self.here(cores, host=self.sshd.alias, working_dir_root=self.directory / "far away") | keys

    def namd_run(self, sites, **keys):
        return namd_run(self.directory / "run", sites=sites, user=ADA, **keys)

    def pilots(self):
        return sorted(self.site.store.find(), key=lambda attempt: (attempt.destination, attempt.number))

    def balance(self):
        return self.site.bank.balance(Payer(self.site.books.people.find(ADA).id, "alpha", "cluster"))

    def assert_charged_exactly(self):
        """Returns what `sacct` says that the pilots used."""
        job_ids = [slurm_id(pilot) for pilot in self.pilots() if pilot.external_id]
        used = sum(accounted_cpu_seconds(self.slurm, job_id) for job_id in job_ids)
        assert (self.balance().amount, self.balance().reserved) == (HOURS * HOUR - used, 0)
        cpu_hours = json.loads(bursar("usage", "--json").stdout)["cpu_hours"]
        assert cpu_hours == pytest.approx(used / HOUR, abs=1e-6)
        assert bursar("reconcile").exit_code == bursar("audit").exit_code == 0
        return used


def slurm_id(pilot):
    return pilot.external_id.partition(".")[0]


@pytest.fixture
def scene(slurm, sshd, open_tmp_path, monkeypatch, no_plot):
    config = set_up_books(open_tmp_path, dispatch={"poll_seconds": 0.5})
    for name, value in {**slurm.environment, **sshd.environment, "BURSAR_CONFIG": str(config)}.items():
        monkeypatch.setenv(name, value)
    scene = Scene(open_tmp_path, slurm, sshd, Site(config))
    fund(scene.site.books, "alpha", HOURS, [ADA])
    yield scene
    for pilot in scene.pilots():
        if pilot.external_id and not pilot.outcome:
            slurm.run("scancel", slurm_id(pilot), check=False)


def test_eight_replicas_on_two_sites_outlive_the_manager_and_a_pilot(scene, openmm_in_process):
    directory, gate = scene.directory / "run", Gate(scene.directory, sys.executable)
    bursar("remd", "example", directory)
    keys = {"engine": "openmm", "system": "system.xml", "coordinates": "start.xml", "platform": "Reference"}
    keys |= {**ladder(8, 20), "exchange_count": 4, "steps": 100, "seed": 3, "user": ADA, "retries": 0}
    sites = {"far": scene.there(), "near": scene.here()}
    path = write_ini(directory / "remd.conf", keys | {"executable": gate.executable}, **sites)

    with in_background(path) as manager:
        manager.wait_to_say("is running", times=2)
        assert scene.balance().reserved == 2 * 4 * 600
        far, near = map(slurm_id, scene.pilots())
        gate.allow(1)
        gate.wait_for_starts(2, 8)
        assert {start[1:] for start in gate.starts(2)} == {(far, True), (near, False)}
        (staged,) = scene.directory.glob("far away/*/inputs/system.xml")
        first_copy = staged.stat().st_ino
        manager.kill()

    with in_background(path) as manager:
        manager.wait_to_say("is running", times=2)
        gate.allow(2)
        gate.wait_for_starts(3, 8)
        assert staged.stat().st_ino == first_copy
        scene.slurm.run("scancel", far)
        manager.wait_to_say("Pilot far has ended (cancelled)")
        gate.allow(4)
        report = manager.report()

    assert len(gate.starts(1)) == 8
    assert {start[1] for start in gate.starts(3)[8:] + gate.starts(4)} == {near}
    assert [(slurm_id(pilot), pilot.state) for pilot in scene.pilots()] == [
        (far, "settled"),
        (near, "settled"),
    ]
    assert report["cost"] == scene.assert_charged_exactly() > 0
    assert all(pilot.nodes for pilot in scene.pilots())
    assert not staged.exists()
    with openmm_in_process():
        assert remd(path)["cost"] == report["cost"]
        assert bursar("refund", scene.pilots()[0].key, "--credits", "1").exit_code == 0
        assert remd(path)["cost"] == report["cost"] - 1
        remd(path, "--local", "--output", scene.directory / "calm")
    assert (walks(directory), energies(directory)) == (
        walks(scene.directory / "calm"),
        energies(scene.directory / "calm"),
    )


def test_a_killed_managers_pilots_end_themselves_and_reconcile_settles_them(scene):
    gate = Gate(scene.directory, allowed=1)
    sites = {"far": scene.there(2), "near": scene.here(2)}
    path = scene.namd_run(sites, rounds=2, executable=gate.executable, idle_seconds=20)
    with in_background(path) as manager:
        manager.wait_to_say("is running", times=2)
        gate.wait_for_starts(2)
    pilots = scene.pilots()
    wait_for(
        lambda: {scene.slurm.job_state(slurm_id(each)) for each in pilots} == {"COMPLETED"}, "idle pilots"
    )
    scene.site.store.report_alive(pilots[0].handler, 0)  # as a minute later

    scene.sshd.stop()
    try:
        assert bursar("reconcile", "--fix").exit_code == 3
        assert [pilot.state for pilot in scene.pilots()] == ["submitted", "settled"]
    finally:
        scene.sshd.start()
    result = bursar("reconcile", "--fix", "--json")
    differences = json.loads(result.stdout)["differences"]
    assert [(each["key"], each["kind"], each["fixed"]) for each in differences] == [
        (pilots[0].key, "uncharged", True)
    ]
    first_cost = scene.assert_charged_exactly()
    assert first_cost >= 2 * 2 * 15

    gate.allow(2)
    report = remd(scene.namd_run(sites, rounds=2, executable=gate.executable))
    assert report["rounds"] == 2
    assert [pilot.number for pilot in scene.pilots()] == [1, 2, 1, 2]
    assert report["cost"] == scene.assert_charged_exactly() >= first_cost


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "kill"])
def test_a_run_starts_with_its_first_pilot_and_an_interruption_cancels_all(scene, number):
    gate = Gate(scene.directory, allowed=1)
    sites = {"late": scene.here(pilot_options="--begin=now+1hour"), "prompt": scene.here()}
    with in_background(scene.namd_run(sites, executable=gate.executable)) as manager:
        gate.wait_for_starts(2, 4)
        os.killpg(manager.process.pid, number)
        report = manager.report(status=1)
    assert (report["rounds"], report["message"].split()[0]) == (1, "Interrupted.")
    assert [(each["state"], each["outcome"]) for each in report["pilots"]] == [
        ("released", "cancelled"),
        ("settled", "cancelled"),
    ]
    assert report["cost"] == scene.assert_charged_exactly()


def test_an_expired_pilots_work_moves_to_another_and_uses_no_retry(scene):
    gate = Gate(scene.directory)
    sites = {"long": scene.here(2), "short": scene.here(2)}
    with in_background(scene.namd_run(sites, rounds=2, executable=gate.executable, retries=0)) as manager:
        manager.wait_to_say("is running", times=2)
        long, short = map(slurm_id, scene.pilots())
        # Slurm then refuses steps, and lists the job as running until it next looks at time limits.
        end_soon = ("scontrol", "update", f"JobId={short}", "EndTime=now+2")
        wait_for(lambda: not scene.slurm.run(*end_soon, check=False).returncode, "a new end time")
        step = ("srun", f"--jobid={short}", "--overlap", "true")
        wait_for(lambda: scene.slurm.run(*step, check=False).returncode, "the pilot's time to run out")
        gate.allow(2)
        report = manager.report()
    assert [start[1] for start in gate.starts(2)] == [long] * 4
    assert report["cost"] == scene.assert_charged_exactly()


def test_a_failing_replica_ends_the_run_and_its_pilots(scene):
    broken = wrapper(scene.directory / "broken", "echo 'FATAL ERROR: no parameters'; exit 1")
    result = bursar(
        "remd", "run", scene.namd_run({"near": scene.here(number_glide_in=2)}, executable=broken, retries=0)
    )
    assert result.exit_code == 1
    assert "FATAL ERROR: no parameters" in result.stderr
    assert "Quote: at most 0.67 hours (2,400 credits) from alpha, which has 100.00 hours." in result.stdout
    assert f"({scene.assert_charged_exactly():,} credits)." in result.stdout.splitlines()[-1]


@pytest.mark.parametrize("where", [Scene.here, Scene.there])
def test_a_hung_step_gives_its_core_back_for_the_retry(scene, monkeypatch, where):
    monkeypatch.setattr("replica_exchange.pilots.placement.LEAST_SECONDS", 10)
    monkeypatch.setattr("replica_exchange.pilots.placement._SLOWDOWN", 3)
    script = f"[ $replica != 1 ] || ! mkdir {scene.directory}/once || exec sleep 600"
    executable = wrapper(scene.directory / "n", script)
    report = remd(scene.namd_run({"one": where(scene, 1)}, replicas=2, rounds=1, executable=executable))
    assert "Replica 1 failed in round 1, on pilot one (it was stopped as hung" in report["said"]
    assert report["cost"] == scene.assert_charged_exactly()


def test_no_password_reaches_a_pilot_a_replica_or_a_file(scene, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setenv("BURSAR_GALAXY_DATABASE", "postgresql://galaxy:hunter2@localhost/galaxy")
    monkeypatch.setenv("KEPT", "for a module")
    # The pilot's launcher is a bash script, and so reads this first.
    (scene.directory / "at-start").write_text('[ -z "$SLURM_JOB_ID" ] || env >pilot.env')
    monkeypatch.setenv("BASH_ENV", str(scene.directory / "at-start"))
    executable = wrapper(scene.directory / "n", "env >replica.env")
    remd(scene.namd_run({"near": scene.here(2)}, replicas=2, rounds=1, executable=executable))
    files = {path: path.read_bytes() for path in (scene.directory / "run").rglob("*") if path.is_file()}
    assert {path.name for path in files if b"for a module" in files[path]} == {"replica.env", "pilot.env"}
    assert [path for path in files if b"hunter2" in files[path]] == []


def test_inputs_that_cannot_be_sent_hold_nothing(scene, monkeypatch):
    rsync = scene.directory / "rsync"
    rsync.write_text("#!/bin/sh\necho 'is your shell clean?' >&2; exit 2\n")
    rsync.chmod(0o755)
    monkeypatch.setenv("PATH", str(scene.directory), prepend=os.pathsep)
    report = remd(scene.namd_run({"far": scene.there()}, idle_seconds=5), status=3)
    assert ("is your shell clean?" in report["message"], scene.pilots()) == (True, [])


def test_a_site_where_nothing_works_is_given_up(scene):
    gate, broken = Gate(scene.directory), wrapper(scene.directory / "broken", "exit 1")
    sites = {"bad": scene.here(2, executable=broken), "good": scene.here(2, executable=gate.executable)}
    with in_background(scene.namd_run(sites, rounds=5, retries=100)) as manager:
        manager.wait_to_say("is running", times=2)
        gate.allow(4)
        manager.wait_to_say("Pilot bad is given up")
        wait_for(lambda: scene.pilots()[0].state is State.SETTLED, "the useless pilot to be charged")
        gate.allow(5)
        assert manager.report()["cost"] == scene.assert_charged_exactly()


def test_replicas_share_a_pilot_of_two_nodes_as_mpi_steps(scene):
    site = scene.there(6, pilot_options="--nodes=2 --ntasks-per-node=3")
    remd(scene.namd_run({"far": site}, replicas=3, rounds=2, adaptive_replica_size=True))
    directory = scene.directory / "run"
    logs = [(directory / row["segment"] / "output.txt").read_text() for row in samples(directory)]
    assert len(logs) == 6
    assert all("Running on 2 processors" in log for log in logs)
    scene.assert_charged_exactly()


def test_within_a_job_tasks_are_its_steps_side_by_side_on_each_node(scene):
    directory = scene.directory
    together = (
        f"echo $SLURMD_NODENAME $SLURM_STEP_ID $SLURM_CPUS_PER_TASK >>{directory}/steps\n"
        f"until [ $(wc -l <{directory}/steps) -ge 4 ]; do sleep 0.2; done"
    )
    keys = {
        "launch": "threads",
        "adaptive_replica_size": True,
        "executable": wrapper(directory / "n", together),
    }
    command = f"{sys.executable} -m galaxy_bursar remd run {scene.namd_run({}, rounds=1, **keys)}"
    options = ("--nodes=2", "--ntasks-per-node=4", "--mem=2000", "--time=5", f"--output={directory}/job.log")
    job_id = scene.slurm.submit(command, *options)
    wait_for(lambda: scene.slurm.job_state(job_id) in ("COMPLETED", "FAILED"), "the job to end")
    assert f"They run on 8 cores of Slurm job {job_id}" in (directory / "job.log").read_text()
    nodes, steps, cpus = zip(*map(str.split, (directory / "steps").read_text().splitlines()), strict=True)
    assert (sorted(nodes), len(set(steps)), set(cpus)) == (["node1", "node1", "node2", "node2"], 4, {"2"})
    assert (len(walks(directory / "run")), scene.pilots()) == (1, [])


@pytest.mark.parametrize(
    ("site", "keys", "options", "status", "complaint"),
    [
        ({}, {}, ["--quote"], 0, '"price": 4800'),
        ({}, {"total_number_replica": 5}, [], 2, "but temperature lists 4"),
        ({}, {"stage_in_file": "gone.psf"}, [], 2, "gone.psf does not exist"),
        ({}, {}, ["-u", "nobody@example.org"], 2, "does not know nobody@example.org"),
        ({"executable": "/nonesuch/namd2"}, {}, [], 2, "there is no program /nonesuch/namd2"),
        ({"working_dir_root": "water.psf"}, {}, [], 2, "directory cannot be written"),
        ({"pilot_options": "--array=1-9"}, {}, [], 2, "pilot_options"),
        ({"allocation": "beta"}, {}, [], 1, "beta"),
        ({"number_nodes": 500}, {}, [], 1, "Pilot second is refused"),
        ({"memory_per_cpu": "2T"}, {}, [], 1, "Pilot second is refused"),
    ],
)
def test_a_quote_or_a_refusal_holds_nothing(scene, site, keys, options, status, complaint):
    path = scene.namd_run({"first": scene.here(), "second": scene.here() | site}, **keys)
    result = bursar("remd", "run", path, "--json", *options)
    assert (result.exit_code, complaint in result.stdout) == (status, True), result.output
    assert (scene.pilots(), scene.balance().reserved) == ([], 0)
    assert status or "no replica will use 4 of the pilots' cores" in result.stderr


def test_in_an_open_project_pilots_hold_their_whole_limits_within_the_share(scene):
    assert bursar("project", "add", "commons", "--open").exit_code == 0
    assert bursar("deposit", "-p", "commons", "--credits", "6000").exit_code == 0
    two = {name: scene.here(allocation="commons") for name in ("first", "second")}
    quoted = remd(scene.namd_run(two), "--quote")["quote"]
    assert [(each["seconds"], each["price"], each["share_available"]) for each in quoted] == [
        (600, 2400, 3000)
    ] * 2
    assert "you may hold only 0.83 more" in bursar("remd", "run", scene.namd_run(two), "--quote").stdout
    refused = remd(scene.namd_run({"large": scene.here(8, allocation="commons")}), status=1)
    assert "Ask for less time or fewer CPUs" in refused["message"]
    assert "at most 0.83 hours of it at a time" in refused["message"]
    assert scene.pilots() == []


def test_the_default_project_that_a_user_chose_pays_for_a_site_that_names_none(scene):
    people = scene.site.books.people
    fund(scene.site.books, "beta", HOURS, [ADA])
    assert bursar("user", "default-project", ADA, "beta").exit_code == 0
    people.note_chosen_project(people.find(ADA), "alpha")
    result = remd(scene.namd_run({"first": scene.here(allocation="")}))
    assert [each["project"] for each in (*result["quote"], *result["pilots"])] == ["alpha", "alpha"]
    scene.assert_charged_exactly()


def test_pilots_pay_under_their_users_cap(scene):
    assert bursar("project", "cap", "alpha", "--credits", "3000").exit_code == 0
    two = scene.namd_run({name: scene.here() for name in ("first", "second")})
    assert [(each["price"], each["cap_available"]) for each in remd(two, "--quote")["quote"]] == [
        (2400, 3000)
    ] * 2
    assert "Your cap in the project has 0.83 hours left" in bursar("remd", "run", two, "--quote").stdout
    assert "raise your cap" in remd(scene.namd_run({"large": scene.here(8)}), status=1)["message"]
    assert scene.pilots() == []


def test_a_pilot_that_slurm_rejects_costs_nothing(scene):
    report = remd(scene.namd_run({"far": scene.there(queue="nonesuch")}), status=1)
    assert "No pilot is left" in report["message"]
    assert "nvalid partition" in report["message"]
    assert report["cost"] == scene.assert_charged_exactly() == 0


def test_a_remote_submission_whose_answer_is_lost_is_found_and_not_repeated(scene, monkeypatch):
    from galaxy_runner.attempts.backend import OutcomeUnknown
    from galaxy_runner.slurm.submitters import RemoteSbatch

    submit = RemoteSbatch.submit

    def lose_the_answer(self, submission):
        submit(self, submission)
        raise OutcomeUnknown("connection lost")

    monkeypatch.setattr(RemoteSbatch, "submit", lose_the_answer)
    report = remd(scene.namd_run({"far": scene.there()}, rounds=1))
    assert [pilot.submissions for pilot in scene.pilots()] == [1]
    assert report["cost"] == scene.assert_charged_exactly()


def test_a_remote_submission_is_fenced_only_where_the_site_answers(scene):
    login = f"{run_command(['id', '-un']).strip()}@{scene.sshd.alias}"
    where = {"directory": str(scene.directory / "it's far"), "clusters": (cluster_behind(login),)}
    attempt = Attempt("a-b-1", 1, State.SUBMITTING, Billing.CHARGED, "h", 0, unix_uid=0, seconds=60, **where)
    job = ["env", "SLURM_JOB_ID=7", "SLURM_CLUSTER_NAME=theirs", "SLURM_JOB_CPUS_PER_NODE=3"]
    fenced, started, unreachable = (JobDirectory(replace(attempt, number=number)) for number in (1, 2, 3))
    for directory in (fenced, started, unreachable):
        directory.write_launcher("true", "none")

    assert fenced.never_started
    assert fenced.fence()
    with pytest.raises(CommandFailed, match="Not run"):
        run_command([*job, str(fenced.launcher)], login=login)
    run_command([*job, str(started.launcher)], login=login)
    assert (started.fence(), started.started_job_id) == (False, f"7.ssh:{login}")
    assert [entry.run.resources.cpus for entry in started.logged_runs()] == [3]
    # An error of the file system that a test can cause.
    assert not JobDirectory(replace(attempt, directory="/" + "n" * 300)).fence()

    scene.sshd.stop()
    try:
        assert not unreachable.fence()
        with pytest.raises(CommandInterrupted, match="ssh to"):
            unreachable.logged_runs()
        assert "[far] ssh to" in remd(scene.namd_run({"far": scene.there()}), status=3)["message"]
    finally:
        scene.sshd.start()
