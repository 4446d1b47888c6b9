"""Brings jobs of 0.1.0 to every stage, upgrades by docs/installation.md, and lets them finish."""

import json
import re
from typing import NamedTuple

from galaxy_bursar.sandbox.host import make_directory
from galaxy_bursar.sandbox.processes import wait_until
from galaxy_bursar.sandbox.slurm import Node
from tests.upgrade.checks import changed_limits, changes_by_the_upgrade, changes_of_the_past, wrong_charges

# The jobs that run at the upgrade fill node1.
NODES = (Node("node1", "normal", cpus=10, memory_mb=64_000), Node("huge1", "hugemem", 32, 1_048_576))

_FIRST, _SECOND, _IDLE = (f"{name}@example.org" for name in ("first", "second", "idle"))
_PATIENCE_SECONDS = 300


class Job(NamedTuple):
    project: str
    hours: int | None = None
    cpus: int = 1
    user: str = _FIRST
    ending: str = "ok"
    runs: bool = True
    tool: str = "charged"


JOBS = {
    "finished": Job("alpha", 1, cpus=2),
    "failed": Job("gx_default", ending="error"),
    "refused": Job("alpha", cpus=500, ending="error", runs=False),
    "paused": Job("unfunded", 2),
    "ahead": Job("tight", 2),
    # 0.1.0 cuts its limit and holds for it once `ahead` has ended, but cannot wake it on Galaxy 26.1.2.
    "stranded": Job("tight"),
    "running": Job("alpha", 2, cpus=2),
    "running_untimed": Job("gx_default", user=_SECOND),
    "running_cut": Job("small"),
    "running_free": Job("alpha", tool="free"),
    "running_observed": Job("alpha", tool="observed"),
    "running_deleted": Job("alpha", 1, ending="deleted"),
    "ending": Job("alpha", 1, cpus=2),
    "failing": Job("alpha", ending="error"),
    "passing": Job("alpha", 1, cpus=2),
    "queued": Job("alpha", 1, cpus=4),
    "waiting": Job("small", 2, user=_SECOND),
    "waiting_untimed": Job("small"),
    "waiting_deleted": Job("small", 2, ending="deleted", runs=False),
    "new": Job("alpha"),
    "newcomers": Job("alpha", 1, user=_IDLE),
}
_SETTING_UP = (
    f"project add alpha --manager {_FIRST} --member {_IDLE}",
    f"project add small --member {_FIRST} --member {_SECOND}",
    f"project add tight --member {_FIRST}",
    f"project add unfunded --member {_FIRST}",
    "deposit -p gx_default --hours 100",
    "deposit -p alpha --hours 200 --end 2099-12-31 --credit-limit 5",
    "deposit -p small --hours 2",
    "transfer --from alpha --to small --hours 1",
    "deposit -p tight --hours 3",
    f"reserve workshop -p alpha -u {_FIRST} --cpus 8 --seconds 7200",
    "charge workshop --seconds 5400",
    "charge workshop --seconds 3600 --correct",
    "refund workshop --hours 2 --key rebate",
)
_FIGURES = (
    *("balance", "usage", "statement", "holds", "jobs --all", "audit", "project list", "user list"),
    *(f"{command} -p alpha" for command in ("balance", "usage", "statement")),
    *(f"{command} -u {_FIRST}" for command in ("balance", "usage", "statement")),
    *("project show small", "account show alpha", f"user show {_SECOND}", "report"),
)


class Scenario:
    def __init__(self, portal, slurm):
        self._portal, self._slurm = portal, slurm
        self._files = make_directory(portal.directory / "jobs")
        self._ids = {}

    def problems(self, kill):
        portal = self._portal
        self._run_old_release()
        _say("Upgrading")
        portal.stop_galaxy(kill)
        old = self._figures("old")
        states = {each["state"] for each in old["jobs --all"]["jobs"]}
        assert states == {"settled", "released", "waiting", "held", "submitted"}, states
        self._end("ending", "failing", "passing")
        portal.back_up()
        portal.install_new_version()
        portal.edit_as_the_changelog_says()
        portal.bursar("init")
        yield from changes_by_the_upgrade(old, self._figures("upgraded"))
        self._wait_for_ends_in_slurm("ending", "failing", "passing")
        _say("Starting the new version")
        portal.galaxy.start()
        self._wait("ending", "failing", "passing")
        _say("Looking at the jobs in flight")
        for name in ("running", "running_untimed", "running_cut", "queued", "waiting"):
            if (state := self._state(name)) not in (name.partition("_")[0], "new"):
                yield f"{name} is {state} after the upgrade"
        yield from self._complaints("reconcile", "--fix")
        self._finish()
        _say("Checking")
        new = self._figures("final")
        yield from changes_of_the_past(old, new)
        yield from self._wrong_jobs(old, new)
        yield from self._complaints("reconcile", "--all")
        yield from self._complaints("check", str(portal.galaxy.directory / "galaxy.yml"))
        yield from re.findall(r"^galaxy_runner\S* ERROR .*", portal.galaxy.log(), re.MULTILINE)

    def _run_old_release(self):
        _say("Starting 0.1.0")
        portal = self._portal
        portal.bursar("init")
        portal.galaxy.start()
        # The others register after they were made members.
        portal.galaxy.user(_IDLE)
        portal.answers(*_SETTING_UP)
        _say("Running its jobs")
        self._end("finished", "failed")
        self._submit("ahead", "finished", "failed", "refused", "paused")
        self._wait("paused", until="paused")
        self._wait("ahead", until="running")
        self._submit("stranded")
        self._wait("stranded", until="waiting")
        self._end("ahead")
        running = [name for name in JOBS if name.startswith("running")] + ["ending", "failing"]
        self._submit(*running)
        self._wait("ahead", "finished", "failed", "refused")
        self._wait(*running, until="running")
        waiting = [name for name in JOBS if name.startswith("waiting")]
        self._submit(*waiting)
        # In this order, so that `passing` gets the CPUs that come free during the upgrade.
        for count, name in enumerate(("passing", "queued"), 1):
            self._submit(name)
            _until(lambda count=count: self._pending_count() == count, f"{name} to reach Slurm")
        self._wait(*waiting, until="waiting")

    def _finish(self):
        self._submit("new", "newcomers")
        self._portal.bursar("deposit", "-p", "unfunded", "--hours", "3")
        self._client("paused").request("PUT", f"/api/jobs/{self._ids['paused']}/resume")
        for name, job in JOBS.items():
            if job.ending == "deleted":
                self._client(name).cancel(self._ids[name])
        self._wait("waiting_deleted", "running_deleted")
        self._end(*(name for name, job in JOBS.items() if job.ending != "deleted"))
        self._wait(*JOBS)
        command = "jobs --state open"
        _until(lambda: not self._portal.answers(command)[command]["jobs"], "every attempt to close")

    def _wrong_jobs(self, old, new):
        used, limit_minutes = self._from_sacct("CPUTimeRAW"), self._from_sacct("TimelimitRaw")
        expected, started = {}, set()
        for name, job in JOBS.items():
            starts, state = self._starts(name), self._state(name)
            if (state, len(starts)) != (job.ending, job.runs):
                message = self._client(name).message(self._ids[name])
                yield f"{name} started {len(starts)} times and is {state}: {message}"
            elif state == "ok" and self._client(name).output(self._ids[name]) != "done\n":
                yield f"{name} lost its output"
            started.update(starts)
            if job.tool == "charged":
                expected |= {slurm_id: (job.project, used[slurm_id]) for slurm_id in starts}
        yield from (f"Slurm job {slurm_id} ran no job's script" for slurm_id in used.keys() - started)
        yield from wrong_charges(expected, new)
        yield from changed_limits(old, new, {each: minutes * 60 for each, minutes in limit_minutes.items()})
        _say(f"Of {len(JOBS)} jobs, {len(started)} ran, and {len(expected)} had to pay")

    def _from_sacct(self, field):
        lines = self._slurm.run("sacct", "-anPXD", "-S", "now-1days", "-o", f"JobIDRaw,{field}").stdout
        pairs = (line.split("|") for line in lines.splitlines())
        return {slurm_id: int(value) for slurm_id, value in pairs if value.isdigit()}

    def _complaints(self, *command):
        result = self._portal.bursar(*command, check=False)
        if result.returncode:
            yield f"`bursar {command[0]}` exited with {result.returncode}:\n{result.stdout}{result.stderr}"

    def _figures(self, stage):
        figures = self._portal.answers(*_FIGURES)
        figures |= self._portal.answers(*(f"jobs {each['key']}" for each in figures["jobs --all"]["jobs"]))
        (self._portal.directory / f"figures-{stage}.json").write_text(json.dumps(figures, indent=1))
        return figures

    def _submit(self, *names):
        for name in names:
            job = JOBS[name]
            inputs = {"path": str(self._files / name), "exit_code": 3 if job.ending == "error" else 0}
            form = {"project": job.project, "time": job.hours, "ntasks-per-node": job.cpus, "memory": 1}
            self._ids[name] = self._client(name).run_tool(job.tool, inputs, form)

    def _end(self, *names):
        for name in names:
            (self._files / f"{name}.end").touch()

    def _wait(self, *names, until=None):
        for name in names:
            states = [until] if until else [JOBS[name].ending]
            state = self._client(name).wait(self._ids[name], *states, timeout_seconds=_PATIENCE_SECONDS)
            assert state in states, f"{name} is {state}: {self._client(name).message(self._ids[name])}"

    def _wait_for_ends_in_slurm(self, *names):
        for name in names:
            _until(lambda name=name: self._starts(name), f"{name} to start")
            command = ("squeue", "-h", "-j", self._starts(name)[0])
            _until(lambda command=command: not self._slurm.run(*command).stdout, f"{name} to end")

    def _pending_count(self):
        return len(self._slurm.run("squeue", "-h", "-t", "PENDING").stdout.splitlines())

    def _starts(self, name):
        path = self._files / f"{name}.starts"
        return path.read_text().split() if path.exists() else []

    def _state(self, name):
        return self._client(name).state(self._ids[name])

    def _client(self, name):
        return self._portal.galaxy.user(JOBS[name].user)


def _until(probe, what):
    wait_until(probe, what, _PATIENCE_SECONDS, interval_seconds=1)


def _say(text):
    print(text, flush=True)
