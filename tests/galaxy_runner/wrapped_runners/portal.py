"""A real Galaxy without Slurm, whose runners are all wrapped, and its jobs as a test sees them."""

import itertools
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import yaml
from sqlalchemy import select, text

from accounting.tables import journal
from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.client import END_STATES
from galaxy_bursar.sandbox.processes import run
from galaxy_runner.attempts.states import CLOSED_STATES
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.config_file import mark_as_saved
from galaxy_runner.parameters import BILLING_RUNNER
from galaxy_runner.wrapped.records import FINISHING
from tests.galaxy_runner.attempts.harness import HOUR, wait_for, write_config
from tests.galaxy_runner.runner.portal import RealPortal
from tests.services.galaxy import NO_WORKFLOWS, GalaxyServer, merged
from tests.services.waiting import PATIENCE_SECONDS

CPUS = 2
MOST_CPUS = 8
# The shortest, since limits are whole minutes.
LIMIT_SECONDS = 60
# How far a charge may be from the time that the job logged.
WITHIN_SECONDS = 10
# Given more at once, a handler on a busy machine falls many seconds behind in looking at its running jobs.
MOST_IN_HAND = 4
# Jobs that are being launched, stopped or finished. One that stays in a scheduler's queue soon drops out.
_IN_HAND = """
    SELECT count(*) FROM job WHERE update_time > timezone('UTC', now()) - interval '20 s' AND (
        state IN ('new', 'queued', 'resubmitted', 'deleting') OR state = 'running' AND id IN (
            SELECT job_id FROM job_state_history WHERE info = :finishing))"""
_SLURM_COMMANDS = {"sacct", "sacctmgr", "sbatch", "scancel", "scontrol", "sinfo", "sprio", "squeue", "srun"}
_TOOL = Path(__file__).with_name("timed.xml")
# For Pulsar, Galaxy starts a Python to set the metadata, for seconds. The handler does it faster.
_PYTHON = f'#!/bin/sh\n[ "$1" = metadata/set.py ] || exec {sys.executable} "$@"\n'
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Runner:
    """A runner to wrap. `params` are for its destinations, and `size_param` is the one for their CPUs."""

    name: str
    wraps: str
    size_param: str = "bursar_cpus"
    params: dict = field(default_factory=dict)
    # For its entry among the runners.
    entry: dict = field(default_factory=dict)
    # Further destinations, each by what it changes.
    variants: dict = field(default_factory=dict)

    def destination(self, cpus=CPUS, **params):
        return {"runner": self.name, self.size_param: str(cpus), **self.params, **params}


LOCAL = Runner("local", "galaxy.jobs.runners.local:LocalJobRunner", "local_slots", entry={"workers": 24})


def _destinations(runner):
    def then(condition, environment):
        return [{"condition": condition, "environment": environment}]

    sized = {"tpv_cores": "{cores}", "tpv_mem": "{mem}", "use_metadata_binary": "true"}
    rules = {
        "tools": {".*": {"cores": 3, "mem": 2}},
        "destinations": {f"{runner.name}_sized": {"runner": runner.name, "params": runner.params | sized}},
    }
    limit, roomy = f"{LIMIT_SECONDS}s", f"{runner.name}_roomy"
    return {
        "plain": runner.destination(),
        # A tool's first hold follows from its past jobs, so scenarios that depend on it have their own.
        **{name: runner.destination() for name in ("growing", "stopped", "paused")},
        "roomy": runner.destination(bursar_time="1h"),
        "whole": runner.destination(bursar_time="1h", bursar_whole_holds=True),
        "wide": runner.destination(cpus=MOST_CPUS + 1),
        "free": runner.destination(bursar_free=True),
        "observed": runner.destination(bursar_observe=True),
        "limited": runner.destination(bursar_time=limit),
        "retried": runner.destination(bursar_time=limit, resubmit=then("walltime_reached", roomy)),
        "leaving": runner.destination(bursar_time=limit, resubmit=then("walltime_reached", "local_roomy")),
        "arriving": LOCAL.destination(resubmit=then("any_failure", roomy)),
        "tpv": {"runner": "dynamic_tpv", "tpv_configs": [rules]},
        **{name: runner.destination(**params) for name, params in runner.variants.items()},
    }


def path_without_slurm(directory):
    """A directory with links to every program but Slurm's."""
    host.make_directory(directory)
    for program in Path("/usr/bin").iterdir():
        if program.name not in _SLURM_COMMANDS:
            (directory / program.name).symlink_to(program)
    return str(directory)


@contextmanager
def running_portal(directory, postgres, runners, environment=None):
    """It always has the local runner. A PATH in `environment` comes before the machine's programs."""
    runners = {each.name: each for each in (LOCAL, *runners)}
    database_url = postgres.create_database()
    config = write_config(
        directory,
        database_url,
        dispatch={"poll_seconds": 1},
        partitions=None,
        limits={"max_cpus_per_job": MOST_CPUS},
        holds={"first_seconds": 6, "grace_percent": 0},
    )
    environments = {
        f"{runner.name}_{variant}": destination
        for runner in runners.values()
        for variant, destination in _destinations(runner).items()
    }
    entries = {
        name: {"load": BILLING_RUNNER, "wraps": each.wraps, "config": str(config), "workers": 3} | each.entry
        for name, each in runners.items()
    }
    job_conf = {
        "runners": {"slurm": None, **entries},
        "execution": {"default": "local_plain", "environments": {"slurm": None, **environments}},
        "tools": [{"id": name, "environment": name, "resources": "all"} for name in environments],
    }
    # Pulsar stages any file that a job names under its tool's directory.
    shelf = host.make_directory(directory / "tools")
    tools = [
        host.write_file(shelf / f"{name}.xml", _TOOL.read_text().replace('"timed"', f'"{name}"'))
        for name in environments
    ]
    # With a virtual environment's name, Galaxy would activate it, which reorders the PATH.
    environment = {"VIRTUAL_ENV": "None", **(environment or {})}
    programs = host.make_directory(host.make_directory(directory / "galaxy") / "bin")
    host.write_file(programs / "python", _PYTHON, 0o755)
    path = [programs, host.PYTHON_PROGRAMS, environment.get("PATH")]
    path.append(path_without_slurm(directory / "programs"))
    environment["PATH"] = os.pathsep.join(str(each) for each in path if each)
    settings = NO_WORKFLOWS | {
        "use_pbkdf2": False,
        "amqp_internal_connection": None,
        "job_handler_monitor_sleep": 0.5,
        "job_runner_monitor_sleep": 1,
        "database_engine_option_pool_size": 40,
    }
    galaxy = GalaxyServer(
        directory / "galaxy",
        config,
        environment,
        database_url=database_url,
        job_conf=job_conf,
        settings=settings,
        extra_tools=tools,
        handlers=1,
    )
    with galaxy:
        portal = WrappedPortal(galaxy, runners, host.make_directory(directory / "logs", 0o777))
        portal.site.books.database.upgrade()
        try:
            yield portal
        finally:
            for handler in portal.past_handlers:
                handler.stop(grace_seconds=0)


class WrappedPortal(RealPortal):
    def __init__(self, galaxy, runners, log_directory):
        super().__init__(galaxy, slurm=None)
        self.runners = runners
        self.log_directory = log_directory
        self.past_handlers = []
        # Galaxy's web process is slower when it is asked many things at once.
        self.web_lock = threading.RLock()
        self._new_jobs_line, self._old_jobs_line = threading.Lock(), threading.Lock()
        self._is_handler_up = True
        self._states_lock = threading.Lock()
        self._states_at = lru_cache(1)(lambda _: dict(self.rows("SELECT id, state FROM job")))

    def member(self, hours=1000, seconds=None):
        """`seconds` are those for which the project can pay one job."""
        with self.web_lock:
            return super().member(hours if seconds is None else seconds * CPUS / HOUR)

    def rows(self, statement, **values):
        return self.site.books.database.rows(text(statement).bindparams(**values))

    def state_of(self, number):
        """One query serves all who wait."""
        with self._states_lock:
            return self._states_at(int(time.monotonic() * 3)).get(number)

    @contextmanager
    def turn(self, is_new=False):
        """To give the handler more work, once it has caught up. Ends do not wait behind all new jobs."""

        def has_caught_up():
            return not self._is_handler_up or self.rows(_IN_HAND, finishing=FINISHING)[0][0] < MOST_IN_HAND

        with self._new_jobs_line if is_new else self._old_jobs_line:
            wait_for(has_caught_up, "the handler to catch up")
            yield

    def let_others_go_first(self):
        def none_waits():
            with self.web_lock:
                return not self._new_jobs_line.locked()

        wait_for(none_waits, "the other scenarios to submit their jobs")

    def log(self):
        return "".join(each.log() for each in self.past_handlers) + self.galaxy.log()

    def kill_handler(self):
        self._is_handler_up = False
        self.galaxy.kill_handler()

    def tell_handler_to_stop(self):
        if self._is_handler_up:
            self._is_handler_up = False
            self.galaxy.handlers[0].process.send(signal.SIGTERM)

    def stop_handler(self):
        self.tell_handler_to_stop()
        self.galaxy.handlers[0].process.wait_for_end(PATIENCE_SECONDS)

    def start_handler(self):
        """Under a new keeper, since the old one would end the jobs that have outlived their handler."""
        last = self.galaxy.handlers[0]
        self.past_handlers.append(last)
        directory = host.make_directory(self.galaxy.directory / f"restart{len(self.past_handlers)}")
        self.galaxy.handlers[0] = self.galaxy.daemon_class(directory, last.name)
        self.galaxy.start_handler()
        self._is_handler_up = True

    @contextmanager
    def on_stock_runners(self):
        """The handler stays down afterwards, so this comes last."""
        path = self.galaxy.job_conf_path
        original = path.read_text()
        conf = yaml.safe_load(original)
        for entry in conf["runners"].values():
            entry["load"] = entry.pop("wraps")
            del entry["config"]
        self.stop_handler()
        path.write_text(yaml.safe_dump(conf))
        try:
            self.start_handler()
            yield
        finally:
            self.kill_handler()
            path.write_text(original)

    def reconcile(self, *options):
        wait_for(lambda: not self.site.store.live_handlers(time.time()), "the handler to be given up")
        return self.bursar("reconcile", *options, "--galaxy-database", self.galaxy.database_url)

    def bursar(self, *arguments):
        command = [str(host.PYTHON_PROGRAMS / "bursar"), *arguments]
        environment = self.galaxy.environment | {"BURSAR_CONFIG": str(self.galaxy.bursar_config)}
        return run(command, environment, check=False)

    @contextmanager
    def configured(self, **sections):
        """With these merged into bursar.yml."""
        path = self.galaxy.bursar_config
        original = path.read_text()

        def save(content):
            mark_as_saved(host.write_secret(path.with_suffix(".new"), content)).replace(path)

        save(yaml.safe_dump(merged(yaml.safe_load(original), sections)))
        try:
            yield
        finally:
            save(original)


class Job:
    """A job of the tool in timed.xml, at one of a runner's destinations."""

    def __init__(self, member, runner, variant="plain", project=None, **inputs):
        self.member, self.portal = member, member.portal
        self._log = self.portal.log_directory / str(next(_numbers))
        inputs = {"log": str(self._log), **inputs}
        with self.portal.turn(is_new=True), self.portal.web_lock:
            self.id = member.run(f"{runner.name}_{variant}", inputs, project=project or member.project)
            self.number = self.portal.number_of(self.id)

    @property
    def state(self):
        return self.portal.state_of(self.number)

    @property
    def message(self):
        return self.member.client.message(self.id)

    @property
    def output(self):
        return self.member.client.output(self.id)

    @property
    def attempts(self):
        return self.portal.site.store.find(attempts.c.galaxy_job_id == self.number, order=attempts.c.number)

    @property
    def logged_seconds(self):
        """Of each run, by the job's own clock."""
        beats = defaultdict(list)
        for line in self._log.read_text().splitlines() if self._log.exists() else ():
            began, now = map(float, line.split())
            beats[began].append(now)
        return [max(times) - began for began, times in beats.items()]

    @property
    def pid(self):
        return int(self._log.with_suffix(".pid").read_text())

    def wait_until(self, condition, what):
        return wait_for(condition, f"job {self.number} {what}")

    def reaches(self, state):
        self.wait_until(lambda: self.state in (state, *END_STATES), f"to be {state}")
        assert self.state == state, f"job {self.number} is {self.state}: {self.message}"
        return self

    def has_run(self, seconds, run=0):
        def probe():
            logged = self.logged_seconds
            assert self.state not in END_STATES, f"job {self.number} is {self.state}: {self.message}"
            return len(logged) > run and logged[run] >= seconds

        self.wait_until(probe, f"to run for {seconds} s")
        return self

    def runs_on(self, seconds):
        return self.has_run(self.has_run(0).logged_seconds[0] + seconds)

    def end(self):
        with self.portal.turn():
            self._log.with_suffix(".end").touch()
        return self

    def delete(self):
        with self.portal.turn():
            self.member.client.cancel(self.id)
        return self

    def forget_its_launch(self):
        """As a handler leaves it that dies between the submission and its record."""
        forget = "UPDATE job SET state = 'queued', job_runner_external_id = NULL WHERE id = :id"
        self.portal.sql(forget, id=self.number)
        self.portal.sql(
            "DELETE FROM job_state_history WHERE job_id = :id AND state = 'running'", id=self.number
        )

    def resume(self):
        with self.portal.turn():
            self.member.client.request("PUT", f"/api/jobs/{self.id}/resume")
        self.wait_until(lambda: self.state != "paused", "to be resumed")
        return self

    def closed_attempts(self):
        def probe():
            time.sleep(0.5)
            found = self.attempts
            return all(each.state in CLOSED_STATES for each in found) and found

        return self.wait_until(probe, "to be settled")

    def entries(self, attempt, kind):
        query = select(journal.c.amount).filter_by(booking_key=attempt.key, kind=kind)
        return [amount for (amount,) in self.portal.site.books.database.rows(query)]

    def is_dead(self):
        before = self.logged_seconds
        time.sleep(3)
        return self.logged_seconds == before

    def paid_outcomes(self, cpus=CPUS, free_runs=0):
        """Checks that each run is over and has paid once, for about the time that it logged."""
        found = self.closed_attempts()
        # A queue's kill is read some time after it was sent. The job's log shows how long.
        self.wait_until(self.is_dead, "to be dead")
        charges = [-sum(self.entries(each, "charge")) for each in found]
        assert charges == [each.cost or 0 for each in found]
        paid = [each / cpus for each in charges if each]
        logged = self.logged_seconds[free_runs:]
        sources = [each.usage_source and each.usage_source.value for each in found]
        account = f"job {self.number} paid {paid} for {[round(each, 1) for each in logged]} by {sources}"
        with (self.portal.log_directory / "charges").open("a") as file:
            print(threading.current_thread().name, account, file=file)
        assert len(paid) == len(logged) > 0, account
        assert all(abs(a - b) <= WITHIN_SECONDS for a, b in zip(paid, logged, strict=True)), account
        return [each.outcome for each in found]

    def unpaid_outcomes(self):
        found = self.closed_attempts()
        assert not any(sum(self.entries(each, "charge")) for each in found)
        return [each.outcome for each in found]
