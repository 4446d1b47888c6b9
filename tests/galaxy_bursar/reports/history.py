"""Makes history as the runner does, with a real dispatcher and real books. Only the runs are made up."""

import itertools
import os
import time
from dataclasses import replace

from accounting.bank import Run
from galaxy_runner.dispatch.attempt import Billing, Outcome, State, UsageSource
from galaxy_runner.dispatch.dispatcher import Dispatcher
from galaxy_runner.dispatch.opening import Job
from galaxy_runner.dispatch.settlement import settle
from galaxy_runner.dispatch.site import Site
from galaxy_runner.dispatch.tracking import ending
from galaxy_runner.policy import Request
from tests.accounting.harness import account

HOUR = 3600
GALAXY_IDS = {"member": 1, "second": 2, "stranger": 3}

_job_ids = itertools.count(1)


class History:
    def __init__(self, config_path):
        self.site = Site(config_path)
        self.store = self.site.store
        self._dispatcher = Dispatcher(self.site, "handler0", portal=None)

    def ask(self, spec="", tool="bwa", user="member", billing=Billing.CHARGED, facts=(), **form):
        """Leaves the attempt held, waiting, or refused and released."""
        request = Request(spec, form, anonymous=user is None, **dict(facts))
        who = user and account(GALAXY_IDS[user], f"{user}@example.org")
        job = Job(str(next(_job_ids)), time.time(), request, "/nowhere", os.getuid(), who, billing, tool=tool)
        attempt = self._dispatcher.open(job)
        return settle(self.store, self.site.bank, attempt) if attempt.state is State.ENDED else attempt

    def end(self, attempt, hours, outcome=Outcome.COMPLETED, **allocated):
        assert attempt.state is State.HELD, attempt.message
        run = Run(replace(attempt.resources, **allocated), round(hours * HOUR))
        return self.store.move(attempt, **ending(outcome, UsageSource.ACCOUNTING, (run,)))

    def run(self, hours, spec="", outcome=Outcome.COMPLETED, **job):
        return settle(self.store, self.site.bank, self.end(self.ask(spec, **job), hours, outcome))
