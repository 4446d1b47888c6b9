"""The simulated scheduler. Its own records are the truth against which the books are checked."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from accounting.bank import Resources, Run
from galaxy_runner.attempts.attempt import Outcome
from tests.simulator.faults import Service

# The queue lists a job for so long after its end.
_REMEMBERED_SECONDS = 40
FENCE = "fence"


class Script(NamedTuple):
    """What Galaxy wants run. It must run once for each time that Galaxy starts the job anew."""

    job_id: int
    run_number: int
    seconds: int
    fails: bool


class Submission(NamedTuple):
    key: str
    token: str
    script: Script
    resources: Resources
    limit_seconds: int


class Record(NamedTuple):
    """What the scheduler says of a job at one moment."""

    id: str
    submission: Submission
    is_running: bool = False
    outcome: Outcome | None = None
    # Those that are paid for.
    runs: tuple[Run, ...] = ()
    restarts: int = 0
    # Of the run that is going on.
    elapsed_seconds: int = 0


@dataclass
class Job:
    record: Record
    # What each start of its script found on hold, and what each end did.
    held_credits: list[int] = field(default_factory=list)
    started_at: float = math.inf
    ended_at: float = math.inf
    accounted_at: float = math.inf
    is_record_late: bool = False
    is_cancelled_by_product: bool = False
    # In the runs that are over, paid for or not.
    seconds_run: float = 0

    @property
    def has_run(self):
        return bool(self.held_credits)


class Scheduler:
    def __init__(self, world):
        self._world = world
        self.queue_service = Service("scheduler", world)
        self.accounting_service = Service("accounting", world)
        self.jobs = {}
        self._jobs_by_key = defaultdict(list)
        # By token, as in a job's directory: the id of the job that started first, or FENCE.
        self.markers = {}
        self.most_jobs_at_once = self.most_jobs_of_one_user = 0
        # Both by job and run number.
        self.submissions_begun = Counter()
        self.rejected = set()

    def accept(self, submission):
        job = Job(Record(str(len(self.jobs) + 1), submission))
        self.jobs[job.record.id] = job
        self._jobs_by_key[submission.key].append(job)
        self._note(job, f"queued for {submission.token}")
        self._count_jobs()
        self._queue(job)
        return job.record.id

    def cancel(self, job_id):
        job = self.jobs[job_id]
        if not job.record.outcome:
            job.is_cancelled_by_product = True
            self._end_run(job, job.record, Outcome.CANCELLED)

    def queue(self):
        """By key: the jobs that are live or have just ended."""
        since = self._world.timeline.now - _REMEMBERED_SECONDS
        return self._records(None, lambda job: job.ended_at > since)

    def history(self, keys=None):
        """By key: the ended jobs that accounting has heard of."""
        return self._records(keys, lambda job: job.accounted_at <= self._world.timeline.now)

    def is_running(self, key):
        return any(job.record.is_running for job in self._jobs_by_key.get(key, ()))

    def is_live(self, key):
        return any(not job.record.outcome for job in self._jobs_by_key.get(key, ()))

    def seconds_run(self, key):
        return sum(job.seconds_run + self._elapsed_seconds(job) for job in self._jobs_by_key.get(key, ()))

    def paid_seconds(self, key):
        """What it would pay for if it ended now."""
        return sum(
            sum(run.seconds for run in job.record.runs) + self._elapsed_seconds(job)
            for job in self._jobs_by_key.get(key, ())
        )

    def longest_run_of(self, tool):
        rows = self._world.galaxy.rows
        own = (each for each in self.jobs.values() if rows[each.record.submission.script.job_id].tool == tool)
        return max((run.seconds for job in own for run in job.record.runs), default=0)

    def _elapsed_seconds(self, job):
        return self._world.timeline.now - job.started_at if job.record.is_running else 0

    def _as_reported(self, job):
        seconds = round(self._elapsed_seconds(job))
        return job.record._replace(elapsed_seconds=seconds) if seconds else job.record

    def _count_jobs(self):
        """Twins count as one, and a job that can no longer start as none."""
        live = {
            record.submission
            for record in (job.record for job in self.jobs.values())
            if not record.outcome and self.markers.get(record.submission.token) in (None, record.id)
        }
        users = [self._world.galaxy.rows[each.script.job_id].user for each in live]
        self.most_jobs_at_once = max(self.most_jobs_at_once, len(users))
        self.most_jobs_of_one_user = max([self.most_jobs_of_one_user, *Counter(users).values()])

    def _records(self, keys, is_listed):
        return {
            key: [self._as_reported(job) for job in self._jobs_by_key.get(key, ()) if is_listed(job)]
            for key in (self._jobs_by_key if keys is None else keys)
        }

    def _queue(self, job):
        self._world.timeline.after(
            self._world.chance.choice((0.1, 5, 30)) * self._world.chance.random(), self._start, job
        )

    def _start(self, job):
        world, record = self._world, job.record
        submission, script = record.submission, record.submission.script
        if record.outcome:
            return
        if self.markers.setdefault(submission.token, record.id) != record.id:
            self._note(job, "is turned away by the marker")
            self._end(job, Outcome.FAILED)
            return
        job.record, job.started_at = record._replace(is_running=True), world.timeline.now
        job.held_credits.append(world.funds.held_credits[submission.key])
        self._note(job, "starts")
        seconds, outcome = script.seconds, Outcome.FAILED if script.fails else Outcome.COMPLETED
        seconds, outcome = world.sizing.play(submission, seconds, outcome)
        if seconds > submission.limit_seconds:
            seconds, outcome = submission.limit_seconds, Outcome.TIMEOUT
        mishaps = {
            "requeue": None,
            "node_failure": Outcome.NODE_FAIL,
            "cancelled_in_scheduler": Outcome.CANCELLED,
        }
        for fault, instead in mishaps.items():
            if world.faults.strikes(fault, script.job_id):
                seconds, outcome = seconds * world.chance.random(), instead
                break
        world.timeline.after(seconds, self._end_run, job, job.record, outcome)

    def _end_run(self, job, as_started, outcome):
        """With no outcome, the job is requeued."""
        world, record = self._world, job.record
        if record is not as_started:
            return
        if record.is_running:
            job.held_credits.append(world.funds.held_credits[record.submission.key])
            job.seconds_run += self._elapsed_seconds(job)
            run = Run(record.submission.resources, round(world.timeline.now - job.started_at))
            paid = () if outcome is Outcome.NODE_FAIL else (run,)
            job.record = record._replace(is_running=False, runs=record.runs + paid)
        if outcome:
            self._end(job, outcome)
        else:
            job.record = job.record._replace(restarts=record.restarts + 1)
            self._note(job, "is requeued")
            self._queue(job)

    def _end(self, job, outcome):
        world = self._world
        job.record, job.ended_at = job.record._replace(outcome=outcome), world.timeline.now
        self._note(job, f"ends as {outcome.value}, to pay for {[run.seconds for run in job.record.runs]} s")
        job.is_record_late = world.faults.strikes("record_late", job.record.submission.script.job_id)
        lag_seconds = world.config.dispatch.accounting_lag_seconds
        job.accounted_at = job.ended_at + lag_seconds * world.chance.uniform(
            *((1, 4) if job.is_record_late else (0, 0.5))
        )

    def _note(self, job, text):
        self._world.trace.note(job.record.submission.script.job_id, f"scheduler: #{job.record.id} {text}")
