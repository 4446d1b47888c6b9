"""A monthly free tier, across a month's end.

The handler's books are held in the last minute of the month before, and then let go to the real time. So
nothing is ever dated in the future, where the other tests would meet it.
"""

import time

import pytest

from accounting.administration import Administration
from accounting.allocations import Period
from accounting.ledger import AccountRef, Scope
from accounting.periods import Every
from galaxy_bursar.sandbox import host
from galaxy_runner.policy.wording import day
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, accounted_cpu_seconds, wait_for
from tests.galaxy_runner.runner.books_clock import FILE_NAME
from tests.galaxy_runner.runner.portal import Member
from tests.galaxy_runner.runner.test_running_dry import PATIENT, wait_for_warning

TOOL = "by_a_set_clock_waiting"


class FreeTier:
    """An open project, made in the last minute of last month."""

    def __init__(self, portal):
        self.portal, self.books = portal, portal.site.books
        self.midnight = Every.MONTH.period_at(int(time.time())).starts_at
        self.name = f"free-{portal.member(hours=0).project}"
        self._clock_file = portal.galaxy.bursar_config.with_name(FILE_NAME)
        self._admin = Administration(self.books.database, self.books.bank, lambda: self.midnight - 60)
        self._admin.projects.add(self.name, TESTER, open_to_all=True)
        host.write_secret(self._clock_file.with_suffix(".new"), str(self.midnight - 30)).replace(
            self._clock_file
        )

    def give(self, credits):
        self._admin.allowances.add(
            AccountRef(self.name), credits, TESTER, every=Every.MONTH, each_member=True
        )

    def newcomer(self):
        user = self.portal.member(hours=0)
        return Member(self.portal, user.client, user.email, self.name)

    def end_the_month(self):
        self._clock_file.unlink(missing_ok=True)

    def lines(self, period):
        return self.books.bank.reports.statement(Scope(self.name), period).lines


@pytest.fixture
def free_tier(portal, gate):
    tier = FreeTier(portal)
    yield tier
    tier.end_the_month()
    gate("go").touch()
    # Every user sees an open project.
    tier.books.admin.projects.set_active(tier.name, False, TESTER)


def test_a_job_that_waits_starts_when_the_month_turns_and_each_month_pays_for_its_own(
    portal, free_tier, gate
):
    free_tier.give(3 * HOUR)
    user, idle, go = free_tier.newcomer(), free_tier.newcomer(), {"gate": str(gate("go"))}
    first = user.run(TOOL, go, time=2)
    slurm_ids = [portal.slurm_id_once_running(user, first)]
    too_long = user.run(TOOL, go, time=4)
    assert user.client.wait(too_long) == "error"
    assert f"wait for the hours that come on {day(free_tier.midnight)}" in user.client.message(too_long)
    second = user.run_and_wait(TOOL, go, time=2)
    last_month = free_tier.lines(Period(0, free_tier.midnight))
    assert [(line.kind, line.credits) for line in last_month] == [("allowance", 0), ("renewal", 3 * HOUR)]

    free_tier.end_the_month()
    slurm_ids.append(portal.slurm_id_once_running(user, second))
    assert user.client.state(first) == "running"
    gate("go").touch()
    costs = [portal.closed_attempts(job_id)[0].cost for job_id in (first, second)]
    assert costs == [accounted_cpu_seconds(portal.slurm, each) for each in slurm_ids]
    assert (user.balance().amount, user.balance().reserved) == (3 * HOUR - costs[1], 0)
    assert free_tier.lines(Period(0, free_tier.midnight)) == last_month
    lapsed = [line.credits for line in free_tier.lines(Period(free_tier.midnight)) if line.kind == "expiry"]
    assert sum(lapsed) == costs[0] - 3 * HOUR
    assert idle.balance().available == 3 * HOUR
    assert len(free_tier.books.bank.reports.balance(Scope(free_tier.name)).accounts) == 2
    assert free_tier.books.bank.audit().faults == []


def test_a_job_that_has_run_dry_grows_into_the_new_month(portal, free_tier, edit_config, gate):
    edit_config(holds=PATIENT)
    free_tier.give(12)
    user = free_tier.newcomer()
    job_id = user.run("by_a_set_clock_growing", {"gate": str(gate("go"))})
    wait_for_warning(user, job_id)
    assert portal.attempts(job_id)[0].price == 12
    free_tier.end_the_month()
    wait_for(lambda: portal.attempts(job_id)[0].price > 12, "the hold to grow")
    gate("go").touch()
    assert user.client.wait(job_id) == "ok"
    cost = portal.closed_attempts(job_id)[0].cost
    assert user.balance().amount == 12 - max(cost - 12, 0)
