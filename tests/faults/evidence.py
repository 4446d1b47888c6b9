"""The books by plain SQL, Slurm's history by `sacct`, and the jobs' own logs. None of it by the product."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import NamedTuple

from sqlalchemy import NullPool, create_engine

from tests.faults.plan import LOCAL, PlannedJob

_SACCT_PATIENCE_SECONDS = 120
# A job that is alive logs more often than this.
_SILENCE_SECONDS = 5


class SlurmRun(NamedTuple):
    job_id: str
    name: str
    state: str
    cpu_seconds: int
    # None if it never had a node.
    ended_at: int | None

    @property
    def key(self):
        return self.name.rpartition("::")[2].partition(".")[0]


@dataclass(frozen=True)
class Evidence:
    jobs: list[PlannedJob]
    credits_by_project: dict[str, int]
    # By job number: how the portal ended it, and the Slurm id and restart count at each start of its script.
    endings: dict[int, str]
    starts: dict[int, list[tuple[str, str]]]
    slurm_runs: list[SlurmRun]
    # By the number of a wrapped runner's job: the moments at which it logged that it was running.
    logged_times: dict[int, list[float]]
    # By job number: whether its script came to its end.
    finished: dict[int, bool]
    # By the number of a wrapped runner's job: the moments at which its handler was started again.
    restarts: dict[int, list[float]]
    # Rows of the books' tables.
    attempts: list[dict]
    bookings: list[dict]
    journal: list[dict]
    allocations: list[dict]

    def logged_seconds(self, job):
        times = self.logged_times[job.number]
        return times[-1] - times[0] if times else 0

    def witnessed_seconds(self, job):
        """Nothing tells how long it ran on if it came to its end in its handler's outage, and was deleted."""
        if self.endings.get(job.number) != "deleted" or not self.finished[job.number]:
            return self.logged_seconds(job)
        start = self.logged_times[job.number][0]
        return min(
            [self.logged_seconds(job), *(at - start for at in self.restarts[job.number] if at > start)]
        )

    def died_with_handler(self, job):
        """Starting a handler ends what the last one left running, as a service manager does."""
        if job.runner != LOCAL or self.finished[job.number]:
            return False
        own = (attempt for attempt in self.attempts if attempt["galaxy_job_id"] == job.number)
        last_logged = self.logged_times[job.number][-1:]
        return any(
            attempt["sent_at"] < at < attempt["closed_at"]
            and all(abs(at - each) < _SILENCE_SECONDS for each in last_logged)
            for attempt in own
            # If it died before it was seen to run, it may be deleted before any handler has looked for it.
            if attempt["outcome"] == "node_fail"
            or (attempt["outcome"], attempt["usage_source"]) == ("cancelled", "not_run")
            for at in self.restarts[job.number]
        )

    def charge_of(self, job):
        """To its own project."""
        keys = {attempt["key"] for attempt in self.attempts if attempt["galaxy_job_id"] == job.number}
        paid = [entry for entry in self.journal if entry["booking_key"] in keys]
        return -sum(entry["amount"] for entry in paid if entry["project"] == job.project)

    @property
    def attempts_that_waited(self):
        return sum(attempt["awaited_accounts"] != "[]" for attempt in self.attempts)

    @property
    def events_of_funds(self):
        return Counter(
            growth=sum(entry["kind"] == "growth" for entry in self.journal),
            shortage=sum(bool(attempt["short_since"]) for attempt in self.attempts),
            stop=sum(attempt["outcome"] == "out_of_funds" for attempt in self.attempts),
        )


def gather(plan, stage, endings, restarts, slurm, database_url):
    (installation,) = rows(database_url, "SELECT name FROM bursar_installation")
    attempts = rows(database_url, "SELECT * FROM bursar_attempts")
    slurm_ids = {attempt["external_id"] for attempt in attempts if not attempt["runner"]}
    slurm_runs = _history(slurm, installation["name"], slurm_ids - {None})
    return Evidence(
        jobs=plan.jobs,
        credits_by_project=plan.credits_by_project,
        endings=endings,
        starts={job.number: stage.starts(job) for job in plan.jobs},
        slurm_runs=slurm_runs,
        logged_times={job.number: stage.logged_times(job) for job in plan.jobs if job.runner},
        finished={job.number: stage.file(job, "finished").exists() for job in plan.jobs},
        restarts=restarts,
        attempts=attempts,
        bookings=rows(database_url, "SELECT * FROM bursar_bookings"),
        journal=rows(database_url, "SELECT * FROM bursar_journal ORDER BY id"),
        allocations=rows(database_url, "SELECT * FROM bursar_allocations"),
    )


def open_attempts(database_url):
    return rows(database_url, "SELECT key FROM bursar_attempts WHERE state NOT IN ('settled', 'released')")


def rows(database_url, query):
    with create_engine(database_url, poolclass=NullPool).connect() as connection:
        return [dict(row) for row in connection.exec_driver_sql(query).mappings()]


def _history(slurm, installation, known_ids):
    """Waits for slurmdbd to catch up. What is still missing or unfinished then is for the checks to name."""
    give_up_at = time.monotonic() + _SACCT_PATIENCE_SECONDS
    command = ["sacct", "-anPXD", "-S", "now-1days", "-o", "JobIDRaw,JobName,State,CPUTimeRAW,End,NodeList"]
    while True:
        runs = [_slurm_run(*line.split("|")) for line in slurm.run(*command).stdout.splitlines()]
        runs = [run for run in runs if run.key.startswith(installation) or run.job_id in known_ids]
        last_states = {run.job_id: run.state for run in runs}
        is_whole = (
            known_ids <= last_states.keys()
            and {"PENDING", "RUNNING", "REQUEUED"}.isdisjoint(last_states.values())
            and all(run.key.startswith(installation) for run in runs)
            and all(run.ended_at or not run.cpu_seconds for run in runs)
        )
        if is_whole or time.monotonic() > give_up_at:
            return runs
        time.sleep(1)


def _slurm_run(job_id, name, state, cpu_seconds, end, nodes):
    ended_at = None
    if nodes != "None assigned" and end != "Unknown":
        ended_at = int(datetime.fromisoformat(end).replace(tzinfo=timezone.utc).timestamp())
    return SlurmRun(job_id, name, state.split()[0], int(cpu_seconds), ended_at)
