"""Where a growing hold finds its credits in the built-in ledger, and which of them its charge spends."""

from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from sqlalchemy import select

from accounting.bank import Booking, BookingState, Payer
from accounting.growth import grown
from accounting.ledger import AccountRef
from accounting.people import ANONYMOUS_USER_ID
from accounting.settings import Rates
from accounting.tables import journal
from tests.accounting.harness import ADMIN, DAY, days, run, statements


@seed(1)
@settings(database=None, deadline=None)
@given(
    rate=st.fractions(Fraction(1, 50), 100, max_denominator=50),
    fee=st.integers(0, 50),
    held_seconds=st.integers(0, 100),
    more_seconds=st.integers(1, 2000),
    free=st.integers(0, 3000),
)
def test_a_hold_takes_every_whole_second_that_is_paid_for_and_asks_few_prices(
    rate, fee, held_seconds, more_seconds, free
):
    def price(seconds):
        return round(rate * seconds + fee)

    hold = Booking("job", Payer(2, "alpha", "cluster"), BookingState.HELD, 0, price(held_seconds))
    hold, target, asked = replace(hold, held_seconds=held_seconds), held_seconds + more_seconds, []
    most = hold.held_credits + free
    found = grown(hold, target, lambda seconds: asked.append(seconds) or price(seconds), most)
    paid_for = max(seconds for seconds in range(target + 1) if price(seconds) <= most)
    if paid_for < target and price(paid_for) == hold.held_credits:
        assert found == hold
    else:
        assert (found.held_seconds, found.held_credits) == (paid_for, price(paid_for))
    assert len(asked) <= (7 if rate >= 1 else 16)


def test_growth_has_the_rates_of_the_first_hold_and_is_rounded_once(site):
    site.configure(Rates(cpu="0.4"))
    payer = site.add_project("alpha", 1000)
    assert site.bank.hold("job", payer, run(1)).held_credits == 0
    site.configure(Rates(cpu=9))
    assert [site.bank.grow("job", seconds).held_credits for seconds in (2, 3, 4, 5)] == [1, 1, 2, 2]
    kinds = site.database.rows(select(journal.c.kind).filter_by(booking_key="job").order_by(journal.c.id))
    assert [kind for (kind,) in kinds] == ["hold", *["growth"] * 4]
    assert site.bank.charge("job", [run(10)]).charged_credits == 4


def test_growth_takes_no_more_statements_than_a_hold_and_none_that_write_for_nothing(site):
    payer = site.add_project("alpha", 100)
    site.bank.balance(payer)
    with statements() as holding:
        site.bank.hold("job", payer, run(10, cpus=3))
    with statements() as growing:
        site.bank.grow("job", 50)
    assert 0 < len(growing) <= len(holding)
    with statements() as idle:
        assert {site.bank.grow("job", seconds).held_seconds for seconds in (5, 33, 50)} == {33}
    assert {statement.split()[0] for statement in idle} == {"SELECT"}


def test_what_ends_soonest_pays_first_although_it_was_held_last(site):
    payer = site.add_project("alpha", 100)
    site.bank.hold("job", payer, run(80))
    site.deposit("alpha", 100, days(0, 10))
    site.bank.grow("job", 170)
    site.bank.charge("job", [run(120)])
    assert site.amounts() == [10, 70]
    site.bank.refund("job", "part", 40, ADMIN)
    assert site.amounts() == [20, 100]


def test_a_credit_line_pays_last_although_it_was_held_first(site):
    payer = site.add_project("alpha")
    site.admin.treasury.deposit(AccountRef("alpha"), 20, ADMIN, days(0, 10), credit_limit=100)
    site.bank.hold("job", payer, run(80))
    site.deposit("alpha", 100)
    site.bank.grow("job", 150)
    site.bank.charge("job", [run(60)])
    assert site.amounts() == [0, 60]


def test_a_hold_grows_on_its_own_expired_allocation_first_and_on_no_other(site):
    payer = site.add_project("alpha", 100, days(0, 1))
    site.deposit("alpha", 500, days(1, 400))
    site.bank.hold("job", payer, run(30))
    site.clock.now += 2 * DAY
    site.bank.hold("later", payer, run(10))
    site.bank.grow("later", 20)
    site.bank.grow("job", 90)
    assert site.figures(payer) == (500, 20, 480)
    assert site.bank.grow("job", 1000).held_seconds == 580
    site.bank.charge("job", [run(130)])
    assert site.amounts() == [0, 470]
    site.bank.correct("job", [run(80)], ADMIN)
    assert site.amounts() == [20, 500]


def test_a_debt_on_one_account_limits_growth_on_another(site):
    payer = site.add_project("alpha", 100)
    site.bank.hold("job", payer, run(10))
    site.spend("overrun", payer, 150, held=1)
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 100, ADMIN)
    assert site.bank.grow("job", 100).held_seconds == 50
    assert [each.available for each in site.bank.balance(payer).accounts] == [-60, 60]


@pytest.mark.parametrize(
    ("change", "seconds"),
    [
        (lambda site, payer: site.disable_project("alpha"), 150),
        (lambda site, payer: site.admin.users.set_active(payer.user_id, False, ADMIN), 150),
        (lambda site, payer: site.remove_member(payer), 100),
        (lambda site, payer: site.admin.accounts.set_machine(AccountRef("alpha"), "other", True, ADMIN), 150),
    ],
    ids=["project disabled", "user disabled", "member removed", "account closed"],
)
def test_a_hold_keeps_its_accounts_and_gains_only_those_that_its_payer_reaches(site, change, seconds):
    payer = site.add_project("alpha", 100)
    site.bank.hold("job", payer, run(10))
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 50, ADMIN)
    change(site, payer)
    assert site.bank.grow("job", 1000).held_seconds == seconds
    assert site.bank.charge("job", [run(seconds)]).charged_credits == seconds


def test_an_anonymous_hold_grows_in_the_anonymous_project(site):
    site.add_project("guests", 100)
    site.bank.hold("job", Payer(ANONYMOUS_USER_ID, "guests", "cluster"), run(0))
    assert site.bank.grow("job", 1000).held_seconds == 100
