"""Makes history as the runner does, with a real dispatcher and real books. Only the runs are made up."""

import itertools
import os
import time
from dataclasses import replace

from accounting.bank import Run
from galaxy_runner.attempts.attempt import Billing, Outcome, UsageSource
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.policy import Request
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.planting import ended_as, overwrite

HOUR = 3600
GALAXY_IDS = {"member": 1, "second": 2, "stranger": 3}

_job_ids = itertools.count(1)


class History:
    def __init__(self, config_path):
        self.site = Site(config_path)
        self.store = self.site.store
        self._life_cycle = LifeCycle(self.site, "handler0", owner=None, backend=None)

    def ask(self, spec="", tool="bwa", user="member", billing=Billing.CHARGED, facts=(), **form):
        """Leaves the attempt held, waiting, or refused and released."""
        origin = {name: form.pop(name) for name in ("analysis", "destination") if name in form}
        request = Request(spec, form, anonymous=user is None, **dict(facts))
        who = user and account(GALAXY_IDS[user], f"{user}@example.org")
        job = Job(str(next(_job_ids)), time.time(), request, "/nowhere", os.getuid(), who, billing, tool=tool)
        attempt = self._life_cycle.open(replace(job, **origin))
        return settle(self.store, self.site.bank, attempt) if attempt.state is State.ENDED else attempt

    def end(self, attempt, hours, outcome=Outcome.COMPLETED, **allocated):
        assert attempt.state is State.HELD, attempt.message
        run = Run(replace(attempt.resources, **allocated), round(hours * HOUR))
        ended = overwrite(self.site, attempt, **ended_as(outcome, UsageSource.ACCOUNTING, (run,)))
        self.site.past_runs.learn_from(ended)
        return ended

    def run(self, hours, spec="", outcome=Outcome.COMPLETED, **job):
        return settle(self.store, self.site.bank, self.end(self.ask(spec, **job), hours, outcome))

    def stop(self, hours, **job):
        """A job that was stopped for funds. With no hours it had not started, and would wait again."""
        attempt = overwrite(self.site, self.ask(**job), stopped_at=time.time())
        if hours:
            attempt = self.end(attempt, hours, Outcome.OUT_OF_FUNDS)
        else:
            attempt = overwrite(self.site, attempt, **ended_as(Outcome.OUT_OF_FUNDS, UsageSource.NOT_RUN, ()))
        return settle(self.store, self.site.bank, attempt)

    def run_short(self, since, **job):
        """A running job whose hold cannot grow."""
        return overwrite(self.site, self.ask(**job), state=State.SUBMITTED, short_since=since)
