"""Where the jobs of wrapped runners run. Their charges are checked against its records."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.wrapped.sightings import CATCH_UP_SECONDS
from tests.simulator.faults import Service

_FORGERIES = {"metrics_lowered": 0, "metrics_raised": 100_000, "metrics_deleted": None}


@dataclass(eq=False)
class Run:
    id: str
    job: object
    generation: int
    # Of the attempt that was last sent for its job, if any was.
    key: str | None
    cpus: int
    # The runner that launched it, in the process that it had then.
    launcher: object
    started_at: float = math.inf
    ended_at: float = math.inf
    outcome: Outcome | None = None
    # What its start and its end found on hold.
    held_credits: list[int] = field(default_factory=list)
    # What it wrote of itself, how it forged that, and whether Galaxy has read it.
    logged_seconds: int | None = None
    forgery: str = ""
    is_collected: bool = False
    # When Galaxy showed it as running, and when its runner last heard that it ran, or that it had ended.
    shown_at: float = math.inf
    heard_running_at: float = 0
    heard_end_at: float = math.inf
    # Which process heard of its end, and whether the next can tell without hearing it again.
    heard_by: object = None
    is_end_stored: bool = False
    # For how long its end was news that a live handler had not heard.
    unheard_seconds: float = 0
    # It was known to run until then by a round that met no fault.
    witnessed_until: float = 0
    # Whether its runner has removed it from the remote side.
    is_discarded: bool = False
    # Called at each change.
    listener: object = None

    @property
    def has_run(self):
        return self.started_at < math.inf

    @property
    def is_running(self):
        return self.has_run and not self.outcome

    @property
    def seconds(self):
        return self.ended_at - self.started_at if self.has_run else 0

    def is_news_to(self, process):
        """Of its end."""
        if self.heard_by is None:
            return self.heard_end_at == math.inf
        is_awaited = self.job.job_runner_external_id == self.id and self.job.state in ("queued", "running")
        return is_awaited and self.heard_by is not process and not self.is_end_stored

    def note_unheard(self, process, now):
        """A handler that has only just started must know that it may have missed the end."""
        is_catching_up = now < process.started_at + CATCH_UP_SECONDS
        since = max(self.ended_at, process.started_at) if is_catching_up else self.ended_at
        self.unheard_seconds = max(self.unheard_seconds, now - since)


class Remote:
    def __init__(self, world):
        self._world = world
        # While it is down, jobs go on and no news of them comes.
        self.service = Service("remote", world)
        self.runs = {}
        self.runs_by_key, self.runs_by_job = defaultdict(list), defaultdict(list)

    def accept(self, job, launcher, longest_wait_seconds):
        world = self._world
        key = world.witness.sent_keys.get(job.id)
        run = Run(str(len(self.runs) + 1), job, job.generation, key, job.cpus, launcher)
        self.runs[run.id] = run
        self.runs_by_key[key].append(run)
        self.runs_by_job[job.id].append(run)
        self._note(run, f"queued for {key}")
        if longest_wait_seconds:
            world.timeline.after(longest_wait_seconds * world.chance.random(), self._start, run)
        else:
            self._start(run)
        return run

    def run_in_directory_of(self, job):
        return next((run for run in self.runs_by_job[job.id][::-1] if run.generation == job.generation), None)

    def end(self, run, outcome):
        world = self._world
        if run.outcome:
            return
        run.outcome, run.ended_at = outcome, world.timeline.now
        if run.has_run:
            run.held_credits.append(world.funds.held_credits[run.key])
        if outcome in (Outcome.COMPLETED, Outcome.FAILED):
            run.forgery = next((each for each in _FORGERIES if world.faults.strikes(each, run.job.id)), "")
            run.logged_seconds = _FORGERIES.get(run.forgery, round(run.seconds))
        self._note(run, f"ends as {outcome.value} after {run.seconds:.1f} s, and logs {run.logged_seconds}")

    def is_running(self, key):
        return any(run.is_running and run.shown_at < math.inf for run in self.runs_by_key.get(key, ()))

    def seconds_run(self, key):
        """The most that a handler can take it to have run: until its runner heard of the end."""
        now = self._world.timeline.now
        return sum(
            max(min(run.heard_end_at, now) - run.started_at, 0) for run in self.runs_by_key.get(key, ())
        )

    def paid_seconds(self, key):
        """The least that it would pay for if it ended now."""
        now, runs = self._world.timeline.now, self.runs_by_key.get(key, ())
        return sum(
            max(min(run.ended_at, now) - run.shown_at, 0)
            for run in runs
            if run.outcome is not Outcome.NODE_FAIL
        )

    def longest_run_of(self, tool):
        return max(
            (self.seconds_run(run.key) + 1 for run in self.runs.values() if run.job.tool == tool), default=0
        )

    def _start(self, run):
        world, job = self._world, run.job
        if run.outcome:
            return
        run.started_at = world.timeline.now
        run.held_credits.append(world.funds.held_credits[run.key])
        self._note(run, "starts")
        seconds, outcome = job.seconds, Outcome.FAILED if job.fails else Outcome.COMPLETED
        if job.has_runners_limit and seconds > job.limit_seconds:
            seconds, outcome = job.limit_seconds, Outcome.TIMEOUT
        world.timeline.after(seconds, self.end, run, outcome)

    def _note(self, run, text):
        self._world.trace.note(run.job.id, f"remote: #{run.id} {text}")
        if run.listener:
            run.listener(run)
