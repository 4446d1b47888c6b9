"""Plays a plan against a portal, a real Slurm and a real PostgreSQL, and gathers the evidence."""

import itertools
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial

from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from tests.faults.checks import MISTAKES_OF_HANDLERS, faults_left_out, problems_in
from tests.faults.evidence import Evidence, gather, open_attempts
from tests.faults.plan import FIRST_SECONDS, HANDLER_KILLED, HOUR, RUNNING_FAULTS, USERS
from tests.faults.stage import Stage
from tests.galaxy_runner.attempts.harness import email_of, fund, set_up_books, write_config

_DISPATCH = {"poll_seconds": 0.5, "submit_deadline_seconds": 5, "accounting_lag_seconds": 90}
# With no job ending for so long, the rest count as lost.
_STALL_SECONDS = 400
# Longer than Slurm allows a job to start: BatchStartTimeout plus MessageTimeout.
_NODE_REPORT_SECONDS = 30
_RECONCILE_PAUSE_SECONDS = 8


@dataclass(frozen=True)
class Result:
    evidence: Evidence
    # What was really done, as against planned.
    faults: Counter
    mended_by_reconcile: Counter
    problems: list[str]

    def summary(self):
        evidence = self.evidence
        return "\n".join(
            [
                f"{len(evidence.jobs):,} jobs: {_listed(Counter(evidence.endings.values()))}",
                f"{len(evidence.attempts):,} attempts; {evidence.attempts_that_waited} waited for funds",
                f"Holds: {_listed(evidence.events_of_funds)}",
                f"Largest debt: {max(0, *(-row['amount'] for row in evidence.allocations))} credits",
                f"Usage from: {_listed(Counter(str(row['usage_source']) for row in evidence.attempts))}",
                f"{len({run.job_id for run in evidence.slurm_runs}):,} Slurm jobs",
                *_wrapped_runs(evidence),
                f"Faults: {_listed(self.faults)}",
                f"Mended by reconcile: {_listed(self.mended_by_reconcile)}",
            ]
        )


def _wrapped_runs(evidence):
    jobs = [job for job in evidence.jobs if evidence.logged_times.get(job.number)]
    jobs = [job for job in jobs if not evidence.died_with_handler(job)]
    if jobs:
        errors = [evidence.charge_of(job) / job.cpus - evidence.logged_seconds(job) for job in jobs]
        yield f"Wrapped runs: {_listed(Counter(job.runner for job in jobs))}"
        yield f"Their charges less their logs: {min(errors):+.1f} to {max(errors):+.1f} s"


def _listed(counts):
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "none"


def run_campaign(plan, make_portal, directory, slurm, postgres, make_campaign=None, pool=None):
    """With a `pool`, the product reaches the books through it. The checks never do."""
    stage, database_url = Stage(directory), postgres.create_database()
    sections = {"dispatch": _DISPATCH, "holds": {"first_seconds": FIRST_SECONDS}}
    books = open_books(load_config(set_up_books(directory, database_url, **sections)))
    for project, credits in plan.credits_by_project.items():
        fund(books, project, credits / HOUR, map(email_of, USERS))
    books.database.close()
    if pool:
        write_config(directory, pool.before(database_url), **sections)
    with make_portal(stage, plan, slurm.environment | stage.set_up(plan.jobs)) as portal:
        campaign = (make_campaign or Campaign)(plan, stage, portal, slurm, postgres, database_url)
        campaign.play()
        endings, errors = portal.endings(), portal.errors()
        restarts = {job.number: campaign.restarts[portal.handler_of(job)] for job in plan.jobs if job.runner}
    evidence = gather(plan, stage, endings, restarts, slurm, database_url)
    problems = [*problems_in(evidence), *campaign.problems, *(f"handler error: {line}" for line in errors)]
    if (audit := _bursar(stage, slurm, "audit")).returncode:
        problems.append(f"audit: {audit.stdout}{audit.stderr}")
    injected = Counter(fault for job in plan.jobs if (fault := stage.read(job, "injected")))
    faults = injected + Counter(campaign.faults)
    return Result(evidence, faults, Counter(campaign.mended), problems + faults_left_out(plan, faults))


def _bursar(stage, slurm, *arguments, timeout_seconds=None):
    return subprocess.run(
        [sys.executable, "-m", "galaxy_bursar", *arguments, "--json", "--config", str(stage.config_path)],
        env=os.environ | slurm.environment,
        capture_output=True,
        text=True,
        timeout=timeout_seconds,
    )


class _Over(Exception):
    """Ends a thread of the campaign."""


class Campaign:
    def __init__(self, plan, stage, portal, slurm, postgres, database_url):
        self._plan, self._stage, self._portal = plan, stage, portal
        self._slurm, self._postgres, self._database_url = slurm, postgres, database_url
        self._is_over = threading.Event()
        self._began_at = time.monotonic()
        self._endings = 0
        self._outages_left = list(plan.outages)
        self.faults, self.mended, self.problems = [], [], []
        # By handler.
        self.restarts = defaultdict(list)

    def play(self):
        parts = [self._await_the_end, self._reconcile, self._expose_lost_launches, *self._troubles()]
        parts += [partial(self._torment_handler, number) for number in range(self._plan.handlers)]
        with ThreadPoolExecutor(len(parts)) as pool:
            threads = [pool.submit(part) for part in parts]
            try:
                wait(threads, return_when=FIRST_EXCEPTION)
            finally:
                self._is_over.set()
        for thread in threads:
            if not isinstance(thread.exception(), _Over):
                thread.result()

    def _troubles(self):
        outages = [
            partial(self._cause_outages, service) for service in ("controller", "slurmdbd", "database")
        ]
        return [self._run_users, self._hit_running_jobs, *outages]

    def _now(self):
        return time.monotonic() - self._began_at

    def _pause(self, seconds):
        if self._is_over.wait(max(0, seconds)):
            raise _Over

    def _await_the_end(self):
        progress_at = 0
        while self._now() < progress_at + _STALL_SECONDS:
            self._pause(1)
            if (endings := len(self._portal.endings())) > self._endings:
                self._endings, progress_at = endings, self._now()
            is_quiet = endings == len(self._plan.jobs) and not self._outages_left
            if is_quiet and not open_attempts(self._database_url):
                break
        raise _Over

    def _expose_lost_launches(self):
        """A stopping controller can drop a launch. The job then reads RUNNING until its node reports."""
        while True:
            endings = self._endings
            self._pause(_NODE_REPORT_SECONDS)
            if self._endings == endings:
                self._slurm.have_nodes_report()

    def _run_users(self):
        actions = [(job.arrives_at, self._portal.submit, job) for job in self._plan.jobs]
        actions += [
            (job.arrives_at + job.fault_after_seconds, self._delete, job)
            for job in self._plan.jobs
            if job.fault == "deleted_at_random"
        ]
        for at, act, job in sorted(actions, key=lambda action: action[0]):
            self._pause(at - self._now())
            act(job)

    def _delete(self, job):
        self._portal.delete(job)
        self.faults.append(job.fault)

    def _hit_running_jobs(self):
        due_at = {}
        jobs = [job for job in self._plan.jobs if job.fault in (*RUNNING_FAULTS, HANDLER_KILLED)]
        while jobs:
            self._pause(0.2)
            for job in list(jobs):
                if starts := self._stage.starts(job):
                    is_due = self._now() >= due_at.setdefault(job, self._now() + job.fault_after_seconds)
                    if is_due and self._hit(job, starts):
                        jobs.remove(job)

    def _hit(self, job, starts):
        """False if the controller did not answer."""
        if job.fault == "deleted_while_running":
            self._delete(job)
            return True
        if job.fault == HANDLER_KILLED:
            # One that is down was killed while the job ran.
            if pid := self._portal.handler_pid(self._portal.handler_of(job)):
                (self._stage.doomed / str(pid)).touch()
            self.faults.append(job.fault)
            return True
        command = ["scontrol", "requeue"] if job.fault == "requeued" else ["scancel"]
        slurm_job_id, _ = starts[-1]
        # A command whose reply was lost has done its work.
        is_done = len(starts) > 1 or self._slurm.job_state(slurm_job_id) not in ("RUNNING", "")
        if is_done or not self._slurm.run(*command, slurm_job_id, check=False).returncode:
            self.faults.append(job.fault)
            return True
        return False

    def _cause_outages(self, service):
        slurm, postgres = self._slurm, self._postgres
        ways = {
            "controller_restart": (slurm.stop_controller, slurm.start_controller),
            "slurmdbd_restart": (slurm.stop_dbd, slurm.start_dbd),
            "database_restart": (postgres.stop, postgres.start),
            "database_crash": (partial(postgres.stop, immediate=True), postgres.start),
        }
        for outage in self._plan.outages:
            if outage.subject.startswith(service):
                stop, start = ways[outage.subject]
                while self._endings < outage.after_endings:
                    self._pause(0.1)
                stop()
                time.sleep(outage.seconds)
                start()
                self.faults.append(outage.subject)
                self._outages_left.remove(outage)

    def _torment_handler(self, number):
        kills = [kill for kill in self._plan.kills if kill.subject == number]
        while True:
            self._pause(0.1)
            pid = self._portal.handler_pid(number)
            if pid is None:
                raise RuntimeError(f"Handler {number} died by itself.")
            doom = self._stage.doomed / str(pid)
            is_doomed = doom.exists()
            if is_doomed or (kills and kills[0].after_endings <= self._endings):
                self._portal.kill_handler(number)
                doom.unlink(missing_ok=True)
                if not is_doomed:
                    self.faults.append("killed_at_random")
                    self._pause(kills.pop(0).seconds)
                self.restarts[number].append(time.time())
                self._portal.start_handler(number)

    def _reconcile(self):
        chance = random.Random(self._plan.seed)
        arguments = ("reconcile", "--fix", *self._portal.reconcile_options)
        for number in itertools.count(1):
            patience_seconds = chance.uniform(1, 10) if number % 3 == 0 else None
            try:
                self._note_report(
                    _bursar(self._stage, self._slurm, *arguments, timeout_seconds=patience_seconds)
                )
            except subprocess.TimeoutExpired:
                self.faults.append("reconcile_killed")
            self._pause(_RECONCILE_PAUSE_SECONDS)

    def _note_report(self, run):
        with (self._stage.directory / "reconcile.log").open("a") as log:
            log.write(run.stdout + run.stderr)
        if "Traceback" in run.stderr or run.returncode not in (0, 1, 3):
            self.problems.append(f"reconcile failed: {run.stderr[-1000:]}")
            return
        self.faults.append("reconcile_run")
        for difference in json.loads(run.stdout).get("differences", ()):
            if difference["fixed"]:
                self.mended.append(difference["kind"])
            if difference["kind"] == "unresolved":
                self._decide_by_hand(difference["key"], self._plan.jobs[difference["galaxy_job_id"] - 1])
            if difference["kind"] in MISTAKES_OF_HANDLERS:
                self.problems.append(f"reconcile found: {difference['key']}: {difference['message']}")

    def _decide_by_hand(self, key, job):
        """Nobody can time a wrapped job that was deleted before a killed handler had seen it start."""
        times = self._stage.logged_times(job) if job.runner else []
        if not times or self._portal.endings().get(job.number) != "deleted" or self._portal.saw_running(job):
            return
        if any(times[0] < at < times[-1] for at in self.restarts[self._portal.handler_of(job)]):
            seconds = max(round(times[-1] - times[0]), 1)
            size = (f"--cpus={job.cpus}", f"--seconds={seconds}")
            if not _bursar(self._stage, self._slurm, "charge", key, *size).returncode:
                self.mended.append("unresolved, by hand")
