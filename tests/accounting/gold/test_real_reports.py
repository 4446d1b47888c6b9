"""What the news of a shortage asks of a real Gold."""

import time

from accounting.gold.wire import Request, Where
from tests.accounting.gold.real import NEEDS_GOLD

pytestmark = NEEDS_GOLD


def test_a_projects_managers_are_its_own_administrators(site, gold):
    for project in ("alpha", "beta"):
        gold.add_project(project, 0, "Lead@example.org", "member@example.org")
    lead = [Where("Project", "alpha"), Where("Name", "Lead@example.org")]
    gold.root.call(Request("ProjectUser", "Modify", where=lead, set={"Admin": "True"}))
    assert [*map(site.bank.reports.manager_addresses, ("alpha", "beta"))] == [{"lead@example.org"}, set()]


def test_a_deposit_is_a_top_up_and_a_charge_is_not(site, payer):
    accounts, since = [int(site.account_id)], int(time.time()) + 1
    time.sleep(1)
    site.spend("job", payer, 10)
    assert not site.bank.reports.were_topped_up_since(accounts, since)
    site.deposit("alpha", 5)
    assert site.bank.reports.were_topped_up_since(accounts, since)
