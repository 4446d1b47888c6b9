"""The check that finds whom to warn, which reads all balances at once."""

import random
import time

import pytest
from sqlalchemy import event

from accounting.administration import Administration
from accounting.bank import BankError, Denied, Payer, Resources, Run
from accounting.ledger import AccountRef, Ledger, Period
from accounting.periods import Every
from accounting.settings import BankSettings
from accounting.tables import ANYONE
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.warnings import warn, whom_to_warn
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, fund
from tests.galaxy_runner.portal.people import ANN, BOB, spend

DAY = 24 * HOUR


@pytest.mark.parametrize("seed", range(6))
def test_all_balances_at_once_are_those_that_the_bank_gives_one_by_one(site, seed):
    chance, now, names = random.Random(seed), [1_800_000_000], ["alpha", "beta", "open"]
    bank = Ledger(
        site.books.database, None, BankSettings(starter_hours=3), default_project="beta", clock=lambda: now[0]
    )
    admin = Administration(site.books.database, bank, lambda: now[0])
    admin.projects.add("open", TESTER, open_to_all=True)
    user_ids = [site.books.people.invite(f"u{n}@example.org").id for n in range(4)]
    admin.caps.set("open", None, 500 * HOUR, Every.MONTH, TESTER)
    admin.caps.set("beta", user_ids[0], 400 * HOUR, None, TESTER)
    compared = 0

    def job(project, user_id, key):
        bank.hold(key, Payer(user_id, project, bank.machine), Run(Resources(1), HOUR))
        if chance.random() < 0.7:
            bank.charge(key, [Run(Resources(1), chance.randint(1, 9) * HOUR)])

    for number in range(60):
        project, who, key = chance.choice(names), chance.choice(user_ids), f"key{number}"
        target = chance.choice([AccountRef(project), AccountRef(project, who)])
        every, allowed = chance.choice([None, *Every]), chance.choice([True, True, False, None])
        call, *arguments = chance.choice(
            [(job, project, who, key)] * 4
            + [(admin.projects.add_members, project, [who], TESTER)] * 2
            + [
                (admin.projects.remove_members, project, [who], TESTER),
                (admin.projects.set_active, project, chance.random() < 0.8, TESTER),
                (admin.users.set_active, who, chance.random() < 0.8, TESTER),
                (admin.treasury.deposit, target, 5 * HOUR, TESTER, Period(0, now[0] + 50 * DAY)),
                (
                    admin.accounts.set_access,
                    target,
                    chance.choice([None, *names]),
                    chance.choice([who, ANYONE, None]),
                    allowed,
                    TESTER,
                ),
                (admin.accounts.set_machine, target, chance.choice([bank.machine, "other"]), allowed, TESTER),
                (
                    lambda on, how: admin.allowances.add(on, 4 * HOUR, TESTER, every=how, each_member=True),
                    AccountRef(project),
                    every,
                ),
                (lambda on, how: admin.allowances.add(on, 6 * HOUR, TESTER, every=how), target, every),
            ]
        )
        try:
            call(*arguments)
        except BankError:
            continue
        now[0] += chance.randint(0, 6) * DAY
        holdings = bank.reports.holdings(0, bank.machine)
        for payer, holding in holdings.items():
            balance = bank.balance(payer)
            assert (holding.balance, holding.balance.renews_at) == (balance, balance.renews_at)
            assert holding.balance.undrawn == balance.undrawn
            compared += 1
        members = {Payer(id_, name, bank.machine) for name in names for id_ in bank.reports.member_ids(name)}
        for payer in members - holdings.keys():
            with pytest.raises(Denied):
                bank.balance(payer)
    assert compared > 100


def test_a_check_with_nothing_to_say_takes_no_statement_per_user(site_on_each_database, mocker):
    site, now, statements = site_on_each_database, int(time.time()), []
    # It reads once in a while, which would disturb the count.
    mocker.patch.object(site.bank.expiry, "release_due")
    fund(site.books, "tier", 0, [])
    site.books.admin.allowances.add(AccountRef("tier"), 100 * HOUR, TESTER, each_member=True)
    site.books.admin.caps.set("tier", None, 100 * HOUR, None, TESTER)
    event.listen(site.books.database._engine, "before_cursor_execute", lambda *call: statements.append(call))

    def counts_with(numbers):
        """At first sight, and after everybody has been warned and has then spent more."""
        viewers = [Viewer(account(100 + n, f"u{n}@example.org")) for n in numbers]
        site.books.admin.projects.add_members("tier", [each.email for each in viewers], TESTER)
        counts = []
        for hours in (10, 75, 1):
            for each in viewers:
                spend(site, f"{hours}-{each.galaxy_user_id}", each, "tier", hours * HOUR)
            statements.clear()
            ids, addresses = whom_to_warn(site, now, {})
            # SQLite begins a second time when it empties its log.
            counts.append(sum(not text.startswith("BEGIN") for _, _, text, *_ in statements))
            assert len(ids) + len(addresses) == len(viewers) * (hours == 75)
            for each in viewers if hours == 75 else ():
                warn(site, each, lambda _: None, now, {})
        return counts[0], counts[2]

    counts_with(range(1))
    assert counts_with(range(1, 3)) == counts_with(range(3, 12))


def test_a_top_up_after_quiet_checks_starts_the_percentages_afresh(site):
    site.books.people.identify(ANN.account)

    def check():
        notices = []
        if whom_to_warn(site, int(time.time()), {}) != (set(), set()):
            warn(site, ANN, notices.append, int(time.time()), {})
            assert notices
        return [each.message.partition(",")[0] for each in notices]

    for hours, expected in [(0, []), (50, []), (31, ["Of 100 hours"]), (9, [])]:
        spend(site, f"job{hours}", ANN, "alpha", hours * HOUR)
        assert check() == expected
    site.books.admin.treasury.deposit(AccountRef("alpha"), 5 * HOUR, TESTER)
    assert check() == []
    spend(site, "last", ANN, "alpha", 13 * HOUR)
    assert check() == ["Of 15 hours"]


def test_a_member_near_their_cap_is_found_although_the_project_has_plenty(site):
    site.books.people.identify(ANN.account)
    site.books.admin.caps.set("alpha", None, 10 * HOUR, None, TESTER)
    spend(site, "job", ANN, "alpha", 9 * HOUR)
    assert whom_to_warn(site, int(time.time()), {}) == ({ANN.galaxy_user_id}, set())
    warn(site, ANN, lambda _: None, int(time.time()), {})
    assert whom_to_warn(site, int(time.time()), {}) == (set(), set())


def test_a_member_who_never_ran_a_job_is_found_by_address(site):
    site.books.admin.treasury.deposit(AccountRef("beta"), HOUR, TESTER, Period(0, int(time.time()) + DAY))
    assert whom_to_warn(site, int(time.time()), {}) == (set(), {BOB.email})


def test_with_a_bank_that_cannot_tell_all_balances_at_once_everybody_is_checked(site, mocker):
    mocker.patch.object(site.bank.reports, "holdings", return_value=None)
    site.books.people.identify(ANN.account)
    spend(site, "little", ANN, "alpha", HOUR)
    ids, addresses = whom_to_warn(site, int(time.time()), {})
    assert (ids, BOB.email in addresses) == ({ANN.galaxy_user_id}, True)
