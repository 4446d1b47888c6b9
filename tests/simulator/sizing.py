"""Learned sizes in a world: what jobs get and need, and what must be true of their reruns."""

import random
from collections import Counter
from dataclasses import replace

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.galaxy_tables import free_run_in
from galaxy_runner.sizing.sizes import LearnedSize
from tests.simulator.trace import SIZING

_SITE_MB, _LEARNED_MB = 100, 50
# Only the site's plain limit is lowered, and to less than many jobs take.
_SITE_SECONDS, _LEARNED_SECONDS = 180, 60
# How a job ends that has less memory than the site's, and how often. None is as it would anyway.
_WAYS_TO_FAIL = {None: 6, Outcome.OUT_OF_MEMORY: 2, Outcome.FAILED: 1, Outcome.COMPLETED: 1}


class Sizing:
    def __init__(self, world):
        self._world = world
        self._chance = random.Random(f"sizing {world.seed}")
        self.is_on = self._chance.random() < 0.5
        self._ways = {}
        # By key: the runs that said in words that they had failed.
        self.complaints = set()
        # By key, as they were last stored.
        self.waived_keys = set()
        self.limits = {}
        # By key: the outcomes that Galaxy has acted on, and whether it made the job fail for them.
        self.shown = {}

    def learned_size(self, history, version, input_bytes, site_mb, site_seconds, cpus):
        """In place of the method, which would leave such small jobs alone. It changes its mind at will."""
        memory_mb = self._chance.choice((None, _LEARNED_MB, _LEARNED_MB))
        return LearnedSize(
            memory_mb,
            self._chance.choice((None, _LEARNED_SECONDS)) if site_seconds == _SITE_SECONDS else None,
        )

    def described(self, job, external_id):
        described = job.as_described(external_id)
        request = replace(described.request, resubmission=was_resubmitted(job))
        return replace(described, request=request, free_run=free_run_in(job.state_history))

    def play(self, submission, seconds, outcome):
        """How long the run takes and how it ends, given what it would do with the site's memory."""
        job_id = submission.script.job_id
        if submission.resources.memory_mb >= _SITE_MB:
            return seconds, outcome
        if job_id not in self._ways:
            (self._ways[job_id],) = self._chance.choices(list(_WAYS_TO_FAIL), _WAYS_TO_FAIL.values())
        if self._ways[job_id] is Outcome.COMPLETED:
            self.complaints.add(submission.key)
        return (seconds / 2, self._ways[job_id]) if self._ways[job_id] else (seconds, outcome)

    def first_told(self, attempt):
        """A waived run that complained is stored as failed, whatever the scheduler said."""
        has_complained = attempt.key in self.complaints and attempt.outcome is Outcome.FAILED
        return Outcome.COMPLETED if has_complained else attempt.outcome

    def see_move(self, attempt):
        self.limits[attempt.key] = attempt.seconds
        if attempt.is_waived:
            self.waived_keys.add(attempt.key)


def was_resubmitted(job):
    return any(entry.state == "resubmitted" for entry in job.state_history)


def problems_of_sizing(world, books):
    """What a job was given is read from the scheduler, and what it was owed from Galaxy."""
    free = {each["key"]: each for each in books.attempts if each["waived_seconds"] is not None}
    counts, free_runs = world.trace.counts[SIZING], Counter()
    for job in world.scheduler.jobs.values():
        sent, outcome = job.record.submission, job.record.outcome
        row, key = world.galaxy.rows[sent.script.job_id], sent.key
        has_less_memory, has_less_time = (
            sent.resources.memory_mb < _SITE_MB,
            sent.limit_seconds < row.limit_seconds,
        )
        is_smaller, noted = has_less_memory or has_less_time, free_run_in(row.state_history)
        counts["learned size"] += is_smaller
        if sent.resources.memory_mb > _SITE_MB or sent.limit_seconds > row.limit_seconds:
            yield f"wrong size: {key} got more than the site gives"
        if has_less_time and row.timing in ("chosen", "passed over"):
            yield f"wrong size: {key} got less time than its user chose"
        if is_smaller and noted and int(key.rpartition("-")[2]) > noted.number:
            yield f"wrong size: {key} is a rerun, and got less than the site gives"
        if key in free and not is_smaller:
            yield f"free result: {key} is free, and had the site's size"
        if key in free and key in world.sizing.shown:
            yield f"free result: {key} is free, and Galaxy took its result"
        told, has_failed = world.sizing.shown.get(key, (None, False))
        is_ours = told is Outcome.TIMEOUT or (has_less_memory and told in (*_WAYS_TO_FAIL, Outcome.REJECTED))
        if is_smaller and has_failed and is_ours and outcome is told:
            yield f"lost job: job {row.id} failed at a learned size, and did not run again"
    for row in world.galaxy.rows.values():
        if noted := free_run_in(row.state_history):
            counts["rerun"] += 1
            if noted.key not in free:
                yield f"paid twice: job {row.id} ran again, and {noted.key} is not free"
    for key, attempt in free.items():
        free_runs[attempt["galaxy_job_id"]] += bool(attempt["waived_seconds"])
        if free_runs[attempt["galaxy_job_id"]] > 1:
            yield f"free result: {key} is its job's second free run"
