"""Caps: what counts against one, where it is checked, and who may change it."""

import calendar
import time

import pytest
from sqlalchemy import text

from accounting.bank import Actor, Cap, InsufficientFunds, InvalidRequest, NotAMember, NotAuthorized, OverCap
from accounting.ledger import AccountRef
from accounting.ledger.caps import read_cap_balances
from accounting.periods import Every
from tests.accounting.harness import ADMIN, HOUR, account, run, statements
from tests.accounting.test_races import race_processes, race_threads

MONTH, QUARTER, YEAR = Every


def start_of(month, year=2031):
    return calendar.timegm((year, month, 1, 0, 0, 0))


@pytest.fixture
def payer(site):
    site.clock.now = start_of(2) - 1
    return site.add_project("alpha", 10_000)


@pytest.fixture
def colleague(site, payer):
    site.admin.projects.add_members("alpha", ["colleague@example.org"], ADMIN)
    return site.payer(name="colleague")


@pytest.fixture
def manager(site, payer):
    site.admin.projects.add_members("alpha", ["manager@example.org"], ADMIN, manager=True)
    return Actor.user(site.payer(name="manager").user_id)


def left(site, payer):
    return site.bank.balance(payer).cap.available


def test_a_hold_may_take_all_of_a_cap_and_no_more(site, payer, colleague):
    site.admin.caps.set("alpha", None, 100, None, ADMIN)
    site.spend("spent", payer, 30)
    site.bank.hold("held", payer, run(50))
    with pytest.raises(OverCap, match=r"\(100 credits\) in all, has .*\(20 credits\) left, with .*\(50 cr"):
        site.bank.hold("last", payer, run(21))
    site.bank.hold("last", payer, run(20))
    assert site.bank.hold("last", payer, run(20)).held_credits == 20
    balance = site.bank.balance(payer)
    assert (balance.cap.used, balance.cap.held, balance.spendable, balance.available) == (30, 70, 0, 9900)
    assert site.bank.balance(colleague).spendable == 100


def test_a_cap_gives_no_hours(site, payer):
    site.admin.caps.set("alpha", None, 20_000, None, ADMIN)
    with pytest.raises(InsufficientFunds, match="project alpha has"):
        site.bank.hold("job", payer, run(10_001))


def test_a_cap_that_is_set_late_counts_what_every_account_paid_in_that_project(site, payer):
    site.spend("elsewhere", site.add_project("beta", 500), 500)
    site.spend("shared", payer, 30)
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 15, ADMIN)
    site.spend("personal", payer, 10)
    site.bank.hold("held", payer, run(20))
    site.admin.caps.set("alpha", payer.user_id, 100, None, ADMIN)
    assert left(site, payer) == 40


def test_a_members_own_cap_outranks_the_one_for_each(site, payer, colleague):
    site.admin.caps.set("alpha", None, 100, MONTH, ADMIN)
    site.admin.caps.set("alpha", payer.user_id, 300, None, ADMIN)
    assert (left(site, payer), left(site, colleague)) == (300, 100)
    assert site.admin.caps.remove("alpha", payer.user_id, ADMIN)
    assert left(site, payer) == 100
    assert site.admin.caps.remove("alpha", None, ADMIN)
    assert site.bank.balance(payer).cap is None


@pytest.mark.parametrize(
    ("every", "turns_at"), [(MONTH, start_of(2)), (QUARTER, start_of(4)), (YEAR, start_of(1, 2032))]
)
def test_a_cap_starts_afresh_in_the_first_second_of_a_period(site, payer, every, turns_at):
    site.admin.caps.set("alpha", None, 100, every, ADMIN)
    site.spend("job", payer, 60)
    site.clock.now = turns_at - 1
    assert (left(site, payer), site.bank.balance(payer).cap.ends_at) == (40, turns_at)
    site.clock.now = turns_at
    assert left(site, payer) == 100


def test_a_job_across_a_periods_end_counts_in_the_period_of_its_charge(site, payer):
    site.admin.caps.set("alpha", None, 100, MONTH, ADMIN)
    site.spend("january", payer, 60)
    site.bank.hold("across", payer, run(30))
    assert site.bank.grow("across", 90).held_seconds == 40
    site.clock.now += 1
    assert left(site, payer) == 60
    assert site.bank.grow("across", 90).held_seconds == 90
    site.bank.charge("across", [run(70)])
    assert left(site, payer) == 30


def test_refunds_and_corrections_go_back_to_the_period_of_their_charge(site, payer):
    site.admin.caps.set("alpha", None, 100, MONTH, ADMIN)
    for key in ("refunded", "corrected"):
        site.spend(key, payer, 40)
    site.clock.now += 1
    site.spend("february", payer, 50)
    site.bank.refund("refunded", "refund-1", None, ADMIN)
    site.bank.correct("corrected", [run(45)], ADMIN)
    assert left(site, payer) == 50
    site.bank.refund("february", "refund-2", 5, ADMIN)
    site.bank.correct("february", [run(30)], ADMIN)
    assert left(site, payer) == 75
    site.admin.caps.set("alpha", None, 100, QUARTER, ADMIN)
    assert left(site, payer) == 30


def test_a_job_is_charged_in_full_whatever_became_of_the_cap(site, payer):
    site.bank.hold("job", payer, run(50))
    site.admin.caps.set("alpha", None, 0, None, ADMIN)
    assert site.bank.grow("job", 60).held_credits == 50
    assert site.bank.charge("job", [run(80)]).charged_credits == 80
    assert left(site, payer) == -80
    # What costs nothing is not capped, nor is naming the payer of a job that has run.
    site.bank.hold("free", payer, run(10, cpus=0))
    site.spend("found", payer, 5, held=0)
    assert site.figures(payer) == (9915, 0, 9915)


def test_leaving_the_project_sheds_no_cap(site, payer):
    site.admin.caps.set("alpha", payer.user_id, 100, None, ADMIN)
    site.bank.hold("job", payer, run(50))
    site.remove_member(payer)
    assert site.bank.grow("job", 500).held_credits == 100
    site.admin.projects.add_members("alpha", [payer.user_id], ADMIN)
    assert left(site, payer) == 0


def test_the_cap_for_each_binds_all_users_of_an_open_project_and_their_starter_allowance(site):
    site.configure(starter_hours=1)
    site.add_open_project("default")
    site.admin.caps.set("default", None, 100, MONTH, ADMIN)
    payer = site.payer("default", "stranger")
    assert (site.bank.balance(payer).available, site.bank.balance(payer).spendable) == (HOUR, 100)
    with pytest.raises(OverCap):
        site.bank.hold("job", payer, run(101))


def test_a_cap_follows_an_invitation_into_the_account_that_takes_its_address(site, payer):
    user = site.people.identify(account(7, "old@example.org"))
    site.admin.projects.add_members("alpha", ["new@example.org"], ADMIN)
    site.admin.caps.set("alpha", "new@example.org", 100, None, ADMIN)
    assert site.people.identify(account(7, "new@example.org", verified=True)).id == user.id
    assert site.admin.caps.of("alpha") == [Cap("alpha", user.id, 100, None, is_fixed=True)]


def test_32_processes_racing_for_a_cap_that_covers_5_jobs_get_exactly_5(site, payer):
    site.admin.caps.set("alpha", None, 500, MONTH, ADMIN)
    outcomes = race_processes(32, lambda number: site.bank.hold(f"job-{number}", payer, run(100)).state.value)
    assert outcomes == {"held": 5, "OverCap": 27}
    assert site.figures(payer) == (10_000, 500, 9500)


def test_growths_that_share_no_account_take_turns_at_the_cap(site, payer, monkeypatch):
    site.remove_member(payer)
    for number in range(4):
        own = AccountRef(name=f"fund-{number}")
        site.admin.accounts.add(own.name, ADMIN)
        site.admin.treasury.deposit(own, 1000, ADMIN)
        site.admin.accounts.set_access(own, "alpha", payer.user_id, True, ADMIN)
        site.bank.hold(f"job-{number}", payer, run(10))
        site.admin.accounts.set_access(own, "alpha", payer.user_id, None, ADMIN)
    site.admin.caps.set("alpha", None, 200, None, ADMIN)

    def read_and_stall(*arguments):
        found = read_cap_balances(*arguments)
        time.sleep(0.1)
        return found

    monkeypatch.setattr("accounting.ledger.caps.read_cap_balances", read_and_stall)
    assert sum(race_threads(4, lambda number: site.bank.grow(f"job-{number}", 100).held_credits)) == 200


def test_only_a_payer_with_a_cap_costs_a_statement_for_it(site, payer, colleague):
    def count(who):
        with statements() as sent:
            site.bank.balance(who)
            site.bank.hold(f"job-{who.user_id}", who, run(10))
            site.bank.grow(f"job-{who.user_id}", 20)
            site.bank.charge(f"job-{who.user_id}", [run(15)])
        return sum("AS pairs" in each for each in sent)

    site.admin.caps.set("alpha", payer.user_id, 100, None, ADMIN)
    assert (count(payer), count(colleague)) == (3, 0)


def test_the_caps_of_many_are_read_at_once(site, payer, colleague):
    other = site.add_project("beta", 100)
    site.admin.caps.set("alpha", None, 100, MONTH, ADMIN)
    site.admin.caps.set("alpha", colleague.user_id, 70, None, ADMIN)
    site.spend("spent", payer, 30)
    site.bank.hold("held", colleague, run(20))
    with statements() as sent:
        found = site.bank.caps([payer, colleague, other])
    assert {who: cap.available for who, cap in found.items()} == {payer: 70, colleague: 50}
    assert len(sent) == 1


def test_each_change_is_recorded_once(site, payer):
    caps = site.admin.caps
    changed = [caps.set("alpha", None, credits, MONTH, ADMIN) for credits in (100, 100, 50)]
    changed += [caps.remove("alpha", who, ADMIN) for who in (None, None, "nobody@example.org")]
    assert changed == [True, False, True, True, False, False]
    first, second = ({"credits": credits, "every": "month", "fixed": True} for credits in (100, 50))
    history = [each for each in site.admin.projects.history("alpha") if each.action.startswith("cap")]
    assert [(each.action, each.actor, each.before, each.after) for each in history] == [
        ("cap set", "admin", None, first),
        ("cap changed", "admin", first, second),
        ("cap removed", "admin", second, None),
    ]


@pytest.mark.parametrize("credits", [-1, 10**16, 1.5])
def test_an_impossible_cap_is_refused(site, payer, credits):
    with pytest.raises(InvalidRequest):
        site.admin.caps.set("alpha", None, credits, None, ADMIN)


def test_a_manager_caps_their_members_and_themselves_and_nobody_else_does(site, payer, manager):
    caps, stranger = site.admin.caps, site.payer("beta", "stranger")
    site.add_project("beta")
    for who in (None, "member@example.org", manager.user_id):
        assert caps.set("alpha", who, 100, None, manager)
        assert caps.set("alpha", who, 200, None, manager)
        for actor in (Actor.user(payer.user_id), Actor.user(stranger.user_id), Actor("nobody")):
            with pytest.raises(NotAuthorized):
                caps.set("alpha", who, 300, None, actor)
            with pytest.raises(NotAuthorized):
                caps.remove("alpha", who, actor)
        assert caps.remove("alpha", who, manager)
    with pytest.raises(NotAuthorized):
        caps.set("beta", None, 100, None, manager)
    for who in ("stranger@example.org", "unknown@example.org", stranger.user_id, 999):
        with pytest.raises(NotAMember, match="That is not a member of alpha"):
            caps.set("alpha", who, 100, None, manager)


def test_a_manager_cannot_get_round_a_cap_that_an_administrator_has_fixed(site, payer, manager):
    caps = site.admin.caps
    caps.set("alpha", None, 100, QUARTER, ADMIN)
    assert not caps.set("alpha", None, 100, QUARTER, manager)
    for who, credits, every in [
        (None, 200, QUARTER),
        (manager.user_id, 101, None),
        (payer.user_id, 50, MONTH),
    ]:
        with pytest.raises(NotAuthorized, match="administrator has fixed"):
            caps.set("alpha", who, credits, every, manager)
    with pytest.raises(NotAuthorized):
        caps.remove("alpha", None, manager)
    assert caps.set("alpha", payer.user_id, 100, YEAR, manager)
    assert caps.set("alpha", None, 100, QUARTER, ADMIN, delegated=True)
    assert caps.set("alpha", payer.user_id, 500, MONTH, manager)
    assert caps.remove("alpha", None, manager)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("UPDATE bursar_daily_use SET credits = 10", "counts 20 credits fewer for 2031-01-31 than"),
        ("DELETE FROM bursar_daily_use", "counts 30 credits fewer"),
        ("UPDATE bursar_daily_use SET credits = 31", "counts 1 credits more"),
        ("UPDATE bursar_caps SET every = 'week'", "The cap of each member in project alpha cannot be read"),
    ],
)
def test_the_audit_checks_what_a_cap_goes_by(site, payer, damage, fault):
    site.admin.caps.set("alpha", None, 100, MONTH, ADMIN)
    site.spend("job", payer, 30)
    assert site.bank.audit().faults == []
    with site.database.transaction() as connection:
        connection.execute(text(damage))
    (found,) = site.bank.audit().faults
    assert fault in found
    with site.database.transaction() as connection:
        connection.execute(text("DELETE FROM bursar_caps"))
