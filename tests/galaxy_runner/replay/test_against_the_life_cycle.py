"""The replay and a real LifeCycle, on real books, do the same with the same jobs."""

import itertools
import os
import random
import sys
import time
from types import SimpleNamespace

import pytest

from accounting.bank import Run
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.backend import Poll, Step
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import CLOSED_STATES, State
from galaxy_runner.policy import Request
from galaxy_runner.replay.holds import HoldsReplay, endless_site
from galaxy_runner.replay.job_trace import split_history
from galaxy_runner.replay.project import Project
from galaxy_runner.sizing.past_job import PastJob
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, email_of, fund, set_up_books

POLL_SECONDS = 5
OUTCOMES = {Outcome.COMPLETED: "completed", Outcome.OUT_OF_FUNDS: "stopped", Outcome.UNFUNDED: "refused"}


class EndlessCluster:
    """A Backend that starts every job at once, a JobOwner that wants them all, and their clock."""

    def __init__(self):
        self.seconds = 0
        self._began_at, self._readings = time.time(), itertools.count()
        self._started_at, self._ends_at, self._cancelled = {}, {}, set()

    def now(self):
        """No two readings are the same."""
        return self._began_at + self.seconds + next(self._readings) * 1e-6

    def unwanted(self, attempts):
        return set()

    def prepare(self, attempt, run_seconds):
        pass

    def submit(self, attempt, run_seconds, timeout_seconds):
        self._started_at[attempt.key], self._ends_at[attempt.key] = self.seconds, self.seconds + run_seconds
        return str(len(self._started_at))

    def fence_or_close(self, step):
        return True

    def cancel(self, jobs):
        for attempt, _ in jobs:
            self._ends_at[attempt.key] = min(self._ends_at[attempt.key], self.seconds)
            self._cancelled.add(attempt.key)

    def poll(self, attempts, lag_seconds, at_once=False):
        poll = Poll()
        for each in attempts:
            if each.state is not State.SUBMITTED:
                continue
            used = min(self.seconds, self._ends_at[each.key]) - self._started_at[each.key]
            if self.seconds < self._ends_at[each.key]:
                poll.running.add(each.key)
                poll.used_seconds[each.key], poll.live_jobs[each.key] = used, (each.external_id,)
            else:
                outcome = Outcome.CANCELLED if each.key in self._cancelled else Outcome.COMPLETED
                runs = (Run(each.resources, used),)
                poll.steps[each.key] = Step.ended(each, outcome, UsageSource.CONTROLLER, runs)
        return poll

    def ended_at(self, key):
        return self._ends_at.get(key)


@pytest.fixture
def cluster(mocker):
    cluster = EndlessCluster()
    for name, module in list(sys.modules.items()):
        if name.startswith("galaxy_runner.attempts.") and hasattr(module, "time"):
            mocker.patch.object(module, "time", SimpleNamespace(time=cluster.now, monotonic=cluster.now))
    return cluster


def really_run(site, cluster, trace, project, credits, whole):
    """Each job's outcome, end, last hold and charge."""
    fund(site.books, project, credits / HOUR, [email_of(1)])
    life_cycle, cluster.seconds = LifeCycle(site, "handler", cluster, cluster), cluster.seconds + HOUR
    began_at, attempts = cluster.seconds, []
    for each in trace:
        spec = f"--cpus-per-task={each.cpus} --time={each.asked_seconds // 60}"
        request = Request(spec, form={"project": project}, whole_hold=whole)
        user = account(1, email_of(1))
        attempts.append(
            life_cycle.open(Job(str(each.row), 0, request, "/", os.getuid(), user, tool=each.tool))
        )
    while any(each.state not in CLOSED_STATES for each in attempts):
        for attempt, job in zip(attempts, trace, strict=True):
            if attempt.state is State.HELD:
                life_cycle.send(attempt, job.elapsed_seconds)
        cluster.seconds += POLL_SECONDS
        news = life_cycle.run_round(attempts).attempts
        attempts = [news[each.key] for each in attempts]
    bookings = site.bank.bookings([each.key for each in attempts])
    return [
        (OUTCOMES[each.outcome], cluster.ended_at(each.key) - began_at, booking.held_credits, booking.cost)
        if (booking := bookings.get(each.key))
        else (OUTCOMES[each.outcome], None, 0, 0)
        for each in attempts
    ]


def small_trace(seed):
    chance = random.Random(seed)
    tools = [("align", 8, 120), ("sort", 2, 40), ("count", 1, 10)]
    return [
        PastJob(row, tool, cpus=cpus, asked_seconds=600, elapsed_seconds=min(seconds, 590))
        for row, (tool, cpus, usual_seconds) in enumerate(chance.choices(tools, k=30), start=1)
        for seconds in [round(usual_seconds * chance.lognormvariate(0, 0.9)) + 1]
    ]


@pytest.mark.parametrize(
    ("seed", "funds_factor", "with_history", "whole", "outcomes"),
    [
        (3, 1.1, False, False, {"completed"}),
        (3, 0.5, True, False, {"completed", "refused", "stopped"}),
        (2, 0.5, False, False, {"completed", "stopped"}),
        (1, 1, True, True, {"completed", "refused"}),
    ],
)
def test_every_job_has_the_same_end_hold_and_charge(
    tmp_path, cluster, seed, funds_factor, with_history, whole, outcomes
):
    site = Site(set_up_books(tmp_path, dispatch={"poll_seconds": POLL_SECONDS}, holds={"first_seconds": 60}))
    trace, config = small_trace(seed), endless_site(site.config)
    replay = HoldsReplay(trace, config, funds_factor, with_history)
    if with_history:
        really_run(site, cluster, split_history(trace)[0], "earlier", 1000 * HOUR, whole)
    real = really_run(site, cluster, replay.scored, "alpha", replay.funds_credits, whole)
    site.books.database.close()

    jobs = replay.jobs(whole)
    Project(config, replay.funds_credits, replay.history).run(jobs)
    replayed = [
        (job.outcome, job.ended_at if job.booking else None, job.held_credits, job.charged_credits)
        for job in jobs
    ]
    assert replayed == real
    assert {job.outcome for job in jobs} == outcomes
