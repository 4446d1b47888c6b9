"""Dates, debts, credit limits and rates in the built-in ledger."""

import pytest

from accounting.allocations import ALWAYS
from accounting.bank import InsufficientFunds, InvalidRequest, KeyConflict
from accounting.ledger import AccountRef, Scope
from accounting.ledger.posting import read_allocations
from accounting.settings import Rates
from accounting.tables import bookings
from tests.accounting.harness import ADMIN, DAY, START, days, run

ALPHA, BETA = AccountRef("alpha"), AccountRef("beta")


def lines(site, period=ALWAYS):
    return [(line.kind, line.credits) for line in site.bank.reports.statement(Scope("alpha"), period).lines]


def test_an_allocation_counts_from_its_start_until_its_end(site):
    payer = site.add_project("alpha", 100, days(1, 2))
    seen = []
    for site.clock.now in (START + DAY - 1, START + DAY, START + 2 * DAY - 1, START + 2 * DAY):
        seen.append(site.bank.balance(payer).available)
    assert seen == [0, 100, 100, 0]
    assert lines(site) == [("deposit", 100), ("deferral", -100), ("start", 100), ("expiry", -100)]


def test_what_ends_soonest_pays_first_and_is_refunded_last(site):
    payer = site.add_project("alpha", 100)
    site.deposit("alpha", 100, days(0, 20))
    site.deposit("alpha", 100, days(0, 10))
    site.spend("job", payer, 150, held=250)
    assert site.amounts() == [0, 50, 100]
    site.bank.refund("job", "first", 40, ADMIN)
    site.bank.refund("job", "second", 40, ADMIN)
    assert site.amounts() == [30, 100, 100]


def test_a_hold_outlives_its_allocation_without_weighing_on_the_next(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.deposit("alpha", 500, days(1, 400))
    site.bank.hold("job", payer, run(80))
    site.clock.now += 10 * DAY
    assert site.figures(payer) == (500, 0, 500)
    assert [hold.key for hold in site.bank.open_holds()] == ["job"]
    site.bank.charge("job", [run(130)])
    assert site.amounts() == [0, 470]


def test_an_overrun_steps_around_other_holds(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.deposit("alpha", 100)
    site.bank.hold("job", payer, run(50))
    site.bank.hold("other", payer, run(50))
    site.bank.charge("job", [run(80)])
    assert site.amounts() == [50, 70]


def test_a_debt_outlives_its_allocation_and_is_paid_once(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.deposit("alpha", 200, days(1, 2))
    site.deposit("alpha", 200, days(2, 3))
    site.spend("overrun", payer, 150, held=100)
    site.clock.now += DAY
    assert site.bank.balance(payer).available == 150
    site.spend("job", payer, 10)
    site.clock.now += DAY
    assert site.bank.balance(payer).available == 200


def test_a_refund_reaches_the_allocation_that_paid_off_the_debt(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.spend("runaway", payer, 600, held=100)
    site.clock.now += DAY
    site.deposit("alpha", 1000, days(1, 400))
    assert site.amounts() == [0, 500]
    site.bank.refund("runaway", "refund", None, ADMIN)
    assert site.amounts() == [100, 1000]


def test_a_debt_in_one_account_counts_against_the_others(site):
    payer = site.add_project("alpha", 100)
    site.spend("overrun", payer, 600, held=100)
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 200, ADMIN)
    assert site.bank.balance(payer).available == -300
    with pytest.raises(InsufficientFunds):
        site.bank.hold("job", payer, run(150))


def test_credit_is_used_last_and_ends_with_its_allocation(site):
    payer = site.add_project("alpha", 100)
    site.admin.treasury.set_credit_limit(ALPHA, 50, ADMIN, days(0, 1))
    assert site.figures(payer) == (100, 0, 150)
    site.bank.hold("job", payer, run(150))
    site.clock.now += DAY
    assert site.figures(payer) == (100, 150, -50)
    site.bank.charge("job", [run(100)])
    assert site.amounts() == [0, 0]


def test_a_free_hold_on_an_empty_disabled_project_is_still_charged(site):
    payer = site.add_project("alpha")
    site.bank.hold("job", payer, run(0))
    site.remove_member(payer)
    site.disable_project("alpha")
    site.admin.users.erase(payer.user_id, ADMIN)
    site.bank.charge("job", [run(70)])
    assert site.amounts() == [-70]


def test_rates_are_fixed_at_the_hold(site):
    payer = site.add_project("alpha", 1000)
    site.configure(Rates(cpu=2, partitions={"hugemem": 3}))
    site.bank.hold("job", payer, run(100, partition="normal,hugemem"))
    site.configure(Rates(cpu=100))
    assert site.bank.hold("job", payer, run(100, partition="normal,hugemem")).held_credits == 600
    assert site.bank.charge("job", [run(10, partition="normal")]).charged_credits == 20
    assert site.bank.correct("job", [run(10, partition="hugemem")], ADMIN).charged_credits == 60


def test_a_correction_does_not_return_refunded_credits_again(site):
    payer = site.add_project("alpha", 1000)
    site.spend("job", payer, 100)
    site.bank.refund("job", "refund", 90, ADMIN)
    booking = site.bank.correct("job", [run(60)], ADMIN)
    assert (booking.charged_credits, booking.refunded_credits, site.amounts()) == (60, 60, [1000])


def test_late_entries_leave_a_past_statement_alone(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.spend("early", payer, 30)
    site.bank.hold("late", payer, run(20))
    site.clock.now += 2 * DAY
    past = [("deposit", 100), ("charge", -30), ("expiry", -70)]
    assert lines(site, days(0, 2)) == past

    site.bank.charge("late", [run(20)])
    site.bank.correct("early", [run(25)], ADMIN)
    assert lines(site, days(0, 2)) == past
    assert lines(site, days(2, 3)) == [("charge", -20), ("expiry", 20), ("correction", 5), ("expiry", -5)]
    assert [each.net for each in site.bank.reports.usage(period=days(0, 2))] == [30]


def test_usage_is_net_of_refunds(site):
    payer = site.add_project("alpha", 1000)
    site.spend("one", payer, 100, held=10)
    site.spend("two", payer, 50)
    site.spend("elsewhere", site.add_project("beta", 10), 10)
    site.bank.refund("one", "refund", 30, ADMIN)
    [usage] = site.bank.reports.usage("alpha")
    assert (usage.user_id, usage.jobs, usage.charged, usage.net) == (payer.user_id, 2, 150, 120)
    assert lines(site) == [("deposit", 1000), ("charge", -100), ("charge", -50), ("refund", 30)]


def test_a_withdrawal_takes_nothing_held_or_borrowed(site):
    payer = site.add_project("alpha", 100)
    site.admin.treasury.set_credit_limit(ALPHA, 500, ADMIN)
    site.bank.hold("job", payer, run(60))
    with pytest.raises(InsufficientFunds, match="40 credits"):
        site.admin.treasury.withdraw(ALPHA, 41, ADMIN)
    site.admin.treasury.withdraw(ALPHA, 40, ADMIN)
    assert site.figures(payer) == (60, 60, 500)


def test_a_future_deposit_is_withdrawn_by_its_dates(site):
    site.add_project("alpha", 100, days(5, 10))
    with pytest.raises(InsufficientFunds):
        site.admin.treasury.withdraw(ALPHA, 100, ADMIN)
    site.admin.treasury.withdraw(ALPHA, 100, ADMIN, days(5, 10))
    assert site.amounts() == [0]


def test_a_transfer_carries_the_dates(site):
    site.add_project("alpha", 100, days(0, 1))
    site.deposit("alpha", 100)
    beta = site.add_project("beta")
    site.admin.treasury.transfer(ALPHA, BETA, 150, ADMIN)
    assert (site.amounts("alpha"), site.amounts("beta")) == ([0, 50], [100, 50])
    site.clock.now += DAY
    assert site.bank.balance(beta).available == 50


def test_a_refused_transfer_opens_no_personal_account(site):
    site.add_project("alpha", 10)
    stranger = site.payer(name="stranger")
    with pytest.raises(InsufficientFunds):
        site.admin.treasury.transfer(ALPHA, AccountRef("alpha", stranger.user_id), 11, ADMIN)
    assert site.bank.membership(stranger.user_id) == []


def test_keys_make_administration_repeatable(site):
    site.add_project("alpha")
    site.add_project("beta")
    treasury = site.admin.treasury
    for expected in (True, False):
        assert treasury.deposit(ALPHA, 100, ADMIN, key="in").is_repeat is not expected
        assert treasury.withdraw(ALPHA, 30, ADMIN, key="out").is_repeat is not expected
        assert treasury.transfer(ALPHA, BETA, 70, ADMIN, key="over").is_repeat is not expected
    with pytest.raises(KeyConflict):
        treasury.deposit(ALPHA, 100, ADMIN, days(0, 1), key="in")
    assert (site.amounts("alpha"), site.amounts("beta")) == ([0], [70])


def test_impossible_amounts_and_dates_are_refused(site):
    site.add_project("alpha")
    for credits in (0, -1, 1.5, 10**16):
        with pytest.raises(InvalidRequest):
            site.deposit("alpha", credits)
    with pytest.raises(InvalidRequest):
        days(2, 1)


@pytest.mark.parametrize("first_to_ask", ["hold", "balance", "report"])
def test_a_hold_with_a_date_lapses_and_a_jobs_hold_does_not(site, first_to_ask):
    payer = site.add_project(credits=100)
    site.bank.hold("imported", payer, run(60))
    site.bank.hold("job", payer, run(30))
    with site.database.transaction() as connection:
        connection.execute(bookings.update().filter_by(key="imported").values(expires_at=START + DAY))
    site.clock.now += DAY - 1
    assert site.figures(payer) == (100, 90, 10)
    site.clock.now += 1
    ask = {
        "hold": lambda: site.bank.hold("next", payer, run(70)).held_credits,
        "balance": lambda: site.bank.balance(payer).available,
        "report": lambda: site.bank.reports.balance(Scope("alpha")).available,
    }
    assert ask[first_to_ask]() == 70


def test_the_allocations_of_more_accounts_than_a_statement_can_name_are_read(site):
    site.add_project(credits=100)
    # More than the 999 to 250,000 that builds of SQLite allow.
    with site.database.reading() as connection:
        found = read_allocations(connection, range(250_001, 0, -1), site.clock.now)
    assert [allocation.amount for allocation in found] == [100]
