"""A portal without Galaxy: it drives a real LifeCycle, on real books, as the runner does."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Barrier

from accounting.bank import Actor, Payer
from accounting.ledger import AccountRef
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import CLOSED_STATES, State
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.policy import Request
from galaxy_runner.slurm.backend import JobScript, SlurmBackend
from galaxy_runner.slurm.submitters import Sbatch
from tests.accounting.harness import account
from tests.accounting.new_books import create_books
from tests.services.galaxy import write_bursar_config
from tests.services.waiting import PATIENCE_SECONDS

HOUR = 3600
TESTER = Actor.administrator("tests")
SMALL = "--time=1:00:00 --mem=100"
# A script that runs until the file `go` is in its directory.
UNTIL_TOLD = "until [ -e go ]; do sleep 0.2; done"
QUICK_DISPATCH = {"poll_seconds": 0.2, "submit_deadline_seconds": 30, "accounting_lag_seconds": 30}
# The sample's, unless a test has the fixture `first_slice_of_an_hour`.
HOLDS = {}

_job_ids = itertools.count(1)


def email_of(user):
    return f"user{user}@example.org"


def write_config(directory, database_url=None, dispatch=None, **sections):
    if database_url:
        sections["database"] = database_url
    sections["dispatch"] = QUICK_DISPATCH | (dispatch or {})
    if HOLDS:
        sections["holds"] = HOLDS | sections.get("holds", {})
    return write_bursar_config(Path(directory, "bursar.yml"), sections)


def set_up_books(directory, database_url=None, **sections):
    path = write_config(directory, database_url, **sections)
    database = open_books(load_config(path)).database
    create_books(database)
    database.close()
    return path


def fund(books, project, hours, emails):
    """Creates the project with these members, and deposits the hours."""
    books.admin.projects.add(project, TESTER)
    books.admin.projects.add_members(project, [books.people.invite(email).id for email in emails], TESTER)
    if hours:
        books.admin.treasury.deposit(AccountRef(project), round(hours * HOUR), TESTER)


def wait_for(condition, what, timeout_seconds=PATIENCE_SECONDS, between=lambda: None):
    deadline = time.monotonic() + timeout_seconds
    while True:
        between()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.2)


def accounted_cpu_seconds(slurm, slurm_job_id, states=None):
    """What `sacct` itself makes of a job, read without any of the product's code."""
    job_id, _, cluster = slurm_job_id.partition(".")
    command = [
        "sacct",
        "-anPXD",
        "-j",
        job_id,
        "-o",
        "State,CPUTimeRAW,WorkDir",
        *(["-M", cluster] if cluster else []),
    ]

    def final_rows():
        rows = [line.split("|") for line in slurm.run(*command).stdout.splitlines()]
        done = rows and rows[-1][0] not in ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED")
        # A run whose end reached slurmdbd before its start has no name or directory yet.
        done = done and all(row[2] for row in rows)
        return rows if done and (states is None or [row[0].split()[0] for row in rows] == states) else None

    rows = wait_for(final_rows, f"sacct to list job {slurm_job_id}")
    return sum(int(seconds) for state, seconds, _ in rows if state not in ("NODE_FAIL", "PREEMPTED"))


@dataclass
class PortalJob:
    job: Job
    script: JobScript
    attempt: Attempt | None = None
    is_running: bool = False
    is_wanted: bool = True

    @property
    def directory(self):
        return Path(self.job.directory)

    @property
    def starts(self):
        """How many times the job's own script has begun."""
        log = self.directory / "starts"
        return len(log.read_text().splitlines()) if log.exists() else 0


class Portal:
    def __init__(self, config_path, handler="handler0", submitter=None):
        self.config_path = Path(config_path)
        self.handler = handler
        self.submitter = submitter or Sbatch()
        self.jobs = []
        self.restart()

    def restart(self):
        """Forgets all that a killed process would."""
        self.site = Site(self.config_path)
        self.life_cycle = LifeCycle(self.site, self.handler, self, SlurmBackend())
        for job in self.jobs:
            job.attempt = None

    @property
    def bank(self):
        return self.site.bank

    def fund(self, project="alpha", hours=100, users=(1,)):
        fund(self.site.books, project, hours, [email_of(user) for user in users])

    def balance(self, project="alpha", user=1):
        user_id = self.site.books.people.identify(account(user, email_of(user))).id
        return self.bank.balance(Payer(user_id, project, self.site.config.bank.machine))

    def booking(self, job):
        return self.bank.bookings([job.attempt.key]).get(job.attempt.key)

    def create(self, command="true", spec=SMALL, project="alpha", user=1, form=None, **fields):
        """A job that the life cycle has not seen yet."""
        job_id = next(_job_ids)
        directory = self.config_path.parent / "jobs" / str(job_id)
        directory.mkdir(parents=True)
        script = directory / "job.sh"
        script.write_text(f"#!/bin/bash\necho $SLURM_JOB_ID >> {directory}/starts\n{command}\n")
        script.chmod(0o755)
        request = Request(spec, form={"project": project, **(form or {})}, anonymous=user is None)
        job = Job(
            str(job_id),
            time.time(),
            request,
            str(directory),
            os.getuid(),
            user and account(user, email_of(user)),
        )
        self.jobs.append(
            PortalJob(
                replace(job, galaxy_job_id=job_id, **fields),
                JobScript(
                    str(script),
                    str(directory / "stdout"),
                    str(directory / "stderr"),
                    f"g{job_id}",
                    self.submitter,
                ),
            )
        )
        return self.jobs[-1]

    def open(self, job):
        job.attempt = self.life_cycle.open(job.job)
        return job

    def send(self, job):
        if job.attempt.state is State.HELD and job.is_wanted:
            job.attempt = self.life_cycle.send(job.attempt, replace(job.script, submitter=self.submitter))
        return job

    def start(self, *arguments, **options):
        return self.send(self.open(self.create(*arguments, **options)))

    def watch(self):
        """One round of the monitor, sending nothing."""
        opened = [job for job in self.jobs if job.attempt]
        news = self.life_cycle.run_round(job.attempt for job in opened)
        for job in opened:
            job.attempt = news.attempts[job.attempt.key]
            job.is_running = job.attempt.key in news.running
        return news

    def round(self):
        if not self.watch().database_is_up:
            return
        throttle = self.life_cycle.throttle
        for job in self.jobs:
            if job.attempt and job.attempt.state is State.HELD and throttle.has_room(job.attempt):
                throttle.permit(job.attempt)
                self.send(job)

    def run_until(self, condition, what="the condition"):
        return wait_for(condition, what, between=self.round)

    def run_until_started(self, *jobs):
        self.run_until(lambda: all(job.is_running and job.starts for job in jobs), "the jobs to start")

    def run_until_closed(self, *jobs):
        jobs = jobs or self.jobs
        self.run_until(
            lambda: all(job.attempt.state in CLOSED_STATES for job in jobs), "the jobs to be settled"
        )

    def unwanted(self, attempts):
        unwanted_ids = {job.job.galaxy_job_id for job in self.jobs if not job.is_wanted}
        return {attempt.key for attempt in attempts if attempt.galaxy_job_id in unwanted_ids}


def race(first, arrive):
    """A job arrives at each of five handlers. All find room under the caps before any takes of it."""
    portals = [first, *(Portal(first.config_path, f"handler{number}") for number in range(1, 5))]
    everyone = Barrier(len(portals), timeout=PATIENCE_SECONDS)

    def together(move, *arguments, **changes):
        everyone.wait()
        return move(*arguments, **changes)

    for portal in portals:
        portal.site.store.move_within_caps = partial(together, portal.site.store.move_within_caps)
    with ThreadPoolExecutor(len(portals)) as pool:
        return list(pool.map(arrive, portals))
