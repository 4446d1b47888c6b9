"""A portal of several processes that drive the dispatcher as the runner does, at a fraction of Galaxy's cost.

Like Galaxy, a handler sends from worker threads beside its monitor, deletes a job's directory when it
ends, and knows after a restart only which jobs have not ended.
"""

import contextlib
import logging
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import GIVEN_UP, Outcome
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.policy import Request
from galaxy_runner.slurm.backend import JobScript, SlurmBackend
from galaxy_runner.slurm.job_directory import JobDirectory
from galaxy_runner.slurm.submitters import Sbatch
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import SMALL, email_of

_WORKERS = 3
# A killed handler is back at once, with nothing to import.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "psycopg2", "sqlalchemy.dialects.postgresql"])


class BarePortal:
    """`tamper` is called in each handler as it starts."""

    reconcile_options = ()

    def __init__(self, stage, plan, environment, tamper=None):
        self._stage, self._plan, self._environment, self._tamper = stage, plan, environment, tamper
        self._processes = {}

    def __enter__(self):
        for number in range(self._plan.handlers):
            self.start_handler(number)
        return self

    def __exit__(self, *_):
        for number in self._processes:
            self.kill_handler(number)

    def start_handler(self, number):
        jobs = [job for job in self._plan.jobs if job.handler == number]
        arguments = (self._stage, f"handler{number}", jobs, self._environment, self._tamper)
        self._processes[number] = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        self._processes[number].start()

    def kill_handler(self, number):
        self._processes[number].kill()
        self._processes[number].join()

    def handler_pid(self, number):
        process = self._processes[number]
        return process.pid if process.is_alive() else None

    def submit(self, job):
        self._stage.write(job, "created_at", repr(time.time()))

    def delete(self, job):
        self._stage.write(job, "deleted", "deleted")

    def endings(self):
        read = self._stage.read
        return {
            job.number: ending
            for job in self._plan.jobs
            if (ending := read(job, "deleted") or read(job, "ending"))
        }

    def errors(self):
        lines = (
            line for log in self._stage.directory.glob("handler*.log") for line in log.read_text().split("\n")
        )
        return [line for line in lines if " ERROR " in line]


def never_fence():
    """Breaks a guard: a submission that is given up can still start."""
    JobDirectory.fence = lambda *_, **__: True
    # Else it is a race whether the late job starts before the monitor cancels it.
    SlurmBackend.cancel = lambda self, jobs: None


def _serve(stage, name, jobs, environment, tamper):
    os.environ.update(environment)
    logging.basicConfig(
        filename=stage.directory / f"{name}.log", format="%(asctime)s %(levelname)s %(message)s"
    )
    if tamper:
        tamper()
    handler = _Handler(stage, name, jobs)
    while multiprocessing.parent_process().is_alive():
        handler.run_round()


class _Handler:
    def __init__(self, stage, name, jobs):
        self._stage = stage
        self._site = Site(stage.config_path)
        self._life_cycle = LifeCycle(self._site, name, self, SlurmBackend())
        self._jobs = {job.number: job for job in jobs}
        self._unseen = [job for job in jobs if not self._has_ended(job)]
        self._workers = ThreadPoolExecutor(_WORKERS)
        # A job is with a worker or with the monitor, never both.
        self._working = {}
        self._watched = {}

    def unwanted(self, attempts):
        return {attempt.key for attempt in attempts if self._has_ended(self._jobs[attempt.galaxy_job_id])}

    def run_round(self):
        time.sleep(self._site.settings.poll_seconds)
        for job in [job for job in self._unseen if self._stage.read(job, "created_at")]:
            self._unseen.remove(job)
            self._hand_to_worker(job, None)
        for job in [job for job, work in self._working.items() if work.done()]:
            self._watched[job] = self._working.pop(job).result()
        news = self._life_cycle.run_round(attempt for attempt in self._watched.values() if attempt)
        watched, self._watched = self._watched, {}
        for job, attempt in watched.items():
            self._follow(job, attempt and news.attempts[attempt.key], news.database_is_up)

    def _follow(self, job, attempt, database_is_up):
        throttle = self._life_cycle.throttle
        if attempt is None or attempt.outcome in GIVEN_UP:
            if not self._has_ended(job):
                self._hand_to_worker(job, None)
        elif attempt.outcome is Outcome.NODE_FAIL:
            # Galaxy resubmits it.
            self._stage.write(job, "generation", str(attempt.generation + 1))
            if not self._has_ended(job):
                self._hand_to_worker(job, None)
        elif attempt.outcome:
            self._stage.write(job, "ending", "ok" if attempt.outcome is Outcome.COMPLETED else "error")
            shutil.rmtree(attempt.directory, ignore_errors=True)
        elif attempt.state is State.HELD and database_is_up and throttle.has_room(attempt):
            throttle.permit(attempt)
            self._hand_to_worker(job, attempt)
        else:
            self._watched[job] = attempt

    def _hand_to_worker(self, job, attempt):
        self._working[job] = self._workers.submit(self._dispatch, job, attempt)

    def _dispatch(self, job, attempt):
        directory = self._stage.file(job, "work")
        with contextlib.suppress(Unreachable, Superseded):
            attempt = attempt or self._life_cycle.open(self._describe(job, directory))
            if attempt.state is State.HELD and not self._has_ended(job):
                paths = (self._stage.file(job, "job.sh"), directory / "stdout", directory / "stderr")
                attempt = self._life_cycle.send(
                    attempt, JobScript(*map(str, paths), f"g{job.number}", Sbatch())
                )
        return attempt

    def _describe(self, job, directory):
        return Job(
            id_tag=str(job.number),
            created_at=float(self._stage.read(job, "created_at")),
            request=Request(f"{SMALL} --ntasks={job.cpus}", form=job.form),
            directory=str(directory),
            unix_uid=os.getuid(),
            user=account(job.user, email_of(job.user)),
            galaxy_job_id=job.number,
            tool=job.tool,
            generation=int(self._stage.read(job, "generation") or 0),
        )

    def _has_ended(self, job):
        return self._stage.read(job, "ending") or self._stage.read(job, "deleted")
