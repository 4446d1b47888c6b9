"""Hours that renew, or go to each member."""

import threading
from dataclasses import replace
from datetime import date

import pytest
from sqlalchemy import func, select

from accounting.allocations import ALWAYS, FOREVER
from accounting.bank import (
    UNOPENED,
    Actor,
    BankError,
    InsufficientFunds,
    InvalidRequest,
    KeyConflict,
    NotAMember,
    Payer,
)
from accounting.database import metadata
from accounting.ledger import AccountRef, Period, Scope, extension
from accounting.ledger.allowances import entered_for
from accounting.people import NEWCOMER_ID
from accounting.periods import Every
from accounting.tables import ANYONE, allowances, draws, operations
from tests.accounting.harness import ADMIN, DAY, account, run, statements
from tests.accounting.test_races import race_processes, race_threads

# The clock starts on 15 January 2027.
JANUARY, FEBRUARY, MARCH, APRIL, MAY = (
    Period.of_days(date(2027, month, 1), None).starts_at for month in range(1, 6)
)
ALPHA = AccountRef("alpha")


def renew(site, credits, target=ALPHA, every=Every.MONTH, dates=ALWAYS, **more):
    return site.admin.allowances.add(
        target, credits, ADMIN, dates, every=every, **more
    ).described.allowance.id


def give_each(site, credits, project="alpha", every=Every.MONTH, **more):
    return renew(site, credits, AccountRef(project), every, each_member=True, **more)


def free_tier(site, credits=100):
    site.add_open_project("free")
    return give_each(site, credits, "free")


def available(site, payer):
    return site.bank.balance(payer).available


def statement(site, period=ALWAYS, project="alpha"):
    return site.bank.reports.statement(Scope(project), period)


def movements(site, **more):
    return [(line.at, line.kind, line.credits) for line in statement(site, **more).lines]


def row_count(site):
    with site.database.reading() as connection:
        return sum(
            connection.scalar(select(func.count()).select_from(each)) for each in metadata.tables.values()
        )


@pytest.fixture(params=["shared", "one user", "each member"])
def renewing(request, site):
    """A payer with 100 credits a month, and the allowance's number."""
    payer = site.add_project()
    target = AccountRef("alpha", payer.user_id if request.param == "one user" else None)
    return payer, renew(site, 100, target, each_member=request.param == "each member")


def test_hours_renew_on_the_second_and_what_is_unused_lapses(site, renewing):
    payer, _ = renewing
    site.spend("january", payer, 30)
    site.clock.now = FEBRUARY - 1
    assert (available(site, payer), site.bank.balance(payer).renews_at) == (70, FEBRUARY)
    with pytest.raises(InsufficientFunds):
        site.bank.hold("early", payer, run(71))
    site.clock.now = FEBRUARY
    site.configure()
    assert available(site, payer) == 100
    site.spend("february", payer, 100)
    assert available(site, payer) == 0
    site.clock.now = MAY
    assert available(site, payer) == 100


def test_the_line_sees_a_new_period_in_the_accounts_that_it_knows(site, renewing):
    payer, _ = renewing
    site.bank.hold("job", payer, run(100))
    known, mark = site.bank.balance(payer).accounts, site.bank.access_mark()
    site.clock.now = FEBRUARY
    assert sum(each.available for each in site.bank.refreshed(known)) == 100
    assert site.bank.access_mark() != mark


def test_a_running_hold_uses_up_the_old_period_and_grows_into_the_new(site, renewing):
    payer, _ = renewing
    site.bank.hold("job", payer, run(60))
    site.clock.now = FEBRUARY
    assert site.bank.grow("job", 150).held_seconds == 150
    site.bank.charge("job", [run(120)])
    assert available(site, payer) == 80


def test_an_overrun_is_paid_by_the_period_in_which_it_is_charged(site, renewing):
    payer, _ = renewing
    site.bank.hold("job", payer, run(100))
    site.clock.now = FEBRUARY
    site.bank.charge("job", [run(130)])
    assert available(site, payer) == 70
    site.clock.now = MARCH
    assert available(site, payer) == 100


def test_periods_in_which_nothing_can_run_pay_off_a_debt(site, renewing):
    payer, _ = renewing
    site.spend("overrun", payer, 330, held=100)
    for now, left in [(FEBRUARY, -130), (MARCH, -30), (APRIL, 70)]:
        site.clock.now = now
        assert available(site, payer) == left
    site.spend("again", payer, 70)
    assert available(site, payer) == 0
    site.clock.now = MAY
    assert available(site, payer) == 100


def test_a_clock_that_jumps_ahead_and_back_gives_no_period_twice_and_loses_none(site, renewing):
    payer, _ = renewing
    site.spend("january", payer, 10)
    site.clock.now = MARCH
    site.spend("march", payer, 30)
    for now, left in [(FEBRUARY - 1, 90), (FEBRUARY, 100), (MARCH, 70), (APRIL, 100)]:
        site.clock.now = now
        site.spend(f"at-{now}", payer, 0)
        assert available(site, payer) == left


def test_racing_first_jobs_of_a_period_bring_it_once(site, renewing):
    payer, _ = renewing
    for site.clock.now in (FEBRUARY, MARCH):
        outcomes = race_processes(
            8, lambda n: site.bank.hold(f"{site.clock.now}-{n}", payer, run(20)).state.value
        )
        assert outcomes == {"held": 5, "InsufficientFunds": 3}


def test_first_draws_growths_and_transfers_at_once_do_not_deadlock(site):
    payers = [site.add_project("alpha", 1000), site.payer(name="colleague")]
    site.admin.projects.add_members("alpha", [payers[1].user_id], ADMIN)
    for number, payer in enumerate(payers):
        site.bank.hold(f"running-{number}", payer, run(10))
    number_of_rule = give_each(site, 100)
    renew(site, 50)
    site.clock.now = FEBRUARY

    def work(number):
        payer = payers[number % 2]
        steps = (
            lambda: site.bank.hold(f"job-{number}", payer, run(10)),
            lambda: site.bank.grow(f"running-{number % 2}", 20),
            lambda: site.admin.treasury.transfer(AccountRef("alpha", payer.user_id), ALPHA, 5, ADMIN),
            lambda: site.admin.allowances.change(number_of_rule, ADMIN, ends_at=MAY),
        )
        steps[number // 2]()

    race_threads(8, work)
    assert site.bank.reports.balance(Scope("alpha")).amount == 1000 + 50 + 2 * 100


def test_more_hours_count_at_once_and_fewer_from_the_next_period(site, renewing):
    payer, number = renewing
    site.spend("job", payer, 30)
    for credits, left in [(150, 120), (40, 120), (150, 120), (160, 130), (40, 130)]:
        site.admin.allowances.change(number, ADMIN, credits=credits)
        assert available(site, payer) == left
        site.spend(f"{credits}-{left}", payer, 0)
    site.clock.now = FEBRUARY
    assert available(site, payer) == 40


def test_an_ended_allowance_leaves_what_was_drawn_and_gives_no_more(site, renewing):
    payer, number = renewing
    site.spend("job", payer, 30)
    for _ in range(2):
        site.admin.allowances.end(number, Actor.administrator("root", "grant is over"))
    assert (available(site, payer), site.bank.balance(payer).renews_at) == (70, None)
    site.clock.now = FEBRUARY
    assert available(site, payer) == 0
    assert site.admin.allowances.all() == []
    added, ended = [each for each in site.admin.projects.history("alpha") if "allowance" in each.action]
    assert (added.after["credits"], ended.actor, ended.reason) == (100, "root", "grant is over")
    with pytest.raises(BankError, match="was ended"):
        site.admin.allowances.change(number, ADMIN, credits=5)


def test_a_new_end_takes_what_is_left_of_the_period_with_it(site, renewing):
    payer, number = renewing
    site.spend("job", payer, 30)
    site.admin.allowances.change(number, ADMIN, ends_at=JANUARY + 20 * DAY)
    site.clock.now = JANUARY + 20 * DAY
    assert available(site, payer) == 0
    site.admin.allowances.change(number, ADMIN, ends_at=FEBRUARY + DAY)
    assert available(site, payer) == 70
    site.clock.now = FEBRUARY
    assert available(site, payer) == 100
    site.clock.now = APRIL
    assert available(site, payer) == 0
    site.admin.allowances.change(number, ADMIN, ends_at=FOREVER)
    assert available(site, payer) == 100


def test_what_jobs_hold_or_get_back_follows_a_later_end(site):
    payer = site.add_project()
    number = give_each(site, 100, every=None, dates=Period(0, FEBRUARY))
    site.spend("faulty", payer, 20)
    site.bank.hold("running", payer, run(80))
    site.clock.now += DAY
    past = Period(0, site.clock.now)
    before = statement(site, past)
    site.admin.allowances.change(number, ADMIN, ends_at=MARCH)
    site.bank.charge("running", [run(5)])
    site.bank.refund("faulty", "refund", None, ADMIN)
    for site.clock.now, left in [(FEBRUARY, 95), (MARCH, 0)]:
        assert available(site, payer) == left
        assert statement(site, past) == before


@pytest.mark.parametrize(("spent", "left"), [(10, 30), (100, 30), (110, 20)])
def test_an_earlier_end_takes_no_deposit_with_it(site, spent, left):
    payer = site.add_project()
    number = give_each(site, 100, every=None)
    site.admin.treasury.deposit(AccountRef("alpha", payer.user_id), 30, ADMIN)
    site.spend("job", payer, spent)
    site.admin.allowances.change(number, ADMIN, ends_at=FEBRUARY)
    site.clock.now = FEBRUARY
    assert available(site, payer) == left


def test_a_first_job_during_a_change_of_the_end_gets_the_new_one(site, monkeypatch):
    payer = site.add_project()
    number = give_each(site, 100, every=None, dates=Period(0, FEBRUARY))
    first_job = threading.Thread(target=site.spend, args=("job", payer, 30))

    def read_and_stall(*arguments):
        found = entered_for(*arguments)
        first_job.start()
        first_job.join(0.5)
        return found

    monkeypatch.setattr(extension, "entered_for", read_and_stall)
    site.admin.allowances.change(number, ADMIN, ends_at=MARCH)
    first_job.join()
    site.clock.now = FEBRUARY
    assert available(site, payer) == 70


def test_a_renewal_belongs_to_the_project_however_its_account_was_named(site):
    site.add_project()
    number = renew(site, 100, AccountRef(name="alpha"))
    assert [each.allowance.id for each in site.admin.allowances.all("alpha")] == [number]


def test_withdrawals_and_transfers_take_this_periods_hours_and_leave_the_next(site, renewing):
    payer, _ = renewing
    site.add_project("beta")
    site.clock.now = FEBRUARY
    [described] = site.admin.allowances.all("alpha")
    source = ALPHA if described.account == "alpha" else AccountRef("alpha", payer.user_id)
    assert site.admin.treasury.withdraw(source, 10, ADMIN).account.available == 90
    assert site.admin.treasury.transfer(source, AccountRef("beta"), 20, ADMIN).account.available == 20
    with pytest.raises(InsufficientFunds):
        site.admin.treasury.withdraw(source, 71, ADMIN)
    site.clock.now = MARCH
    assert (available(site, payer), available(site, site.payer("beta"))) == (100, 0)


def test_an_allowance_gives_nothing_before_its_start_or_for_the_past(site):
    payer = site.add_project()
    renew(site, 100, every=Every.QUARTER, dates=Period(MARCH, MAY))
    give_each(site, 7, dates=Period(JANUARY - 400 * DAY, FEBRUARY))
    for site.clock.now, left in [(FEBRUARY - 1, 7), (MARCH - 1, 0), (MARCH, 100), (APRIL, 100), (MAY, 0)]:
        assert available(site, payer) == left
    assert [at for at, kind, _ in movements(site) if kind == "renewal"] == [MARCH, APRIL]
    with pytest.raises(InvalidRequest, match="has passed"):
        renew(site, 5, dates=Period(JANUARY, FEBRUARY))


def test_periods_in_which_nobody_ran_are_on_the_statement_as_they_will_be_written(site):
    payer, started_at = site.add_project(), site.clock.now
    number = renew(site, 100)
    site.clock.now = MARCH + DAY
    assert movements(site) == [
        (started_at, "renewal", 100),
        *(
            (at, kind, credits)
            for at in (FEBRUARY, MARCH)
            for kind, credits in [("expiry", -100), ("renewal", 100)]
        ),
    ]
    assert site.bank.reports.balance(Scope("alpha")).amount == 100
    assert site.amounts() == [100, 100, 100]
    february = Period(FEBRUARY, MARCH + 1)
    before = statement(site, february)
    site.admin.allowances.change(number, Actor.administrator("other"), credits=500)
    site.spend("job", payer, 1)
    assert statement(site, february) == before
    assert (before.opening, before.closing, before.lines[-1].actor) == (100, 100, "admin")


def test_a_past_statement_stays_whichever_account_is_written_first(site):
    payer = site.add_project()
    own = AccountRef("alpha", payer.user_id)
    renew(site, 100)
    renew(site, 30, own)
    renew(site, 7, own, Every.QUARTER)
    site.spend("overrun", payer, 400, held=10)
    site.clock.now = MAY
    before = statement(site)
    site.clock.now += 1
    for target in (own, ALPHA):
        site.admin.treasury.deposit(target, 1, ADMIN)
        assert statement(site, Period(0, MAY + 1)) == before
    assert "repayment" in {line.kind for line in before.lines}


def test_the_statement_has_each_periods_offer_and_a_members_hours_once_used(site):
    payer, started_at = site.add_project(), site.clock.now
    number = give_each(site, 3600)
    site.clock.now = FEBRUARY + DAY
    before = statement(site)
    site.clock.now += DAY
    site.spend("job", payer, 600)
    site.admin.allowances.change(number, ADMIN, credits=7200)
    site.clock.now = MARCH + DAY
    site.admin.allowances.end(number, ADMIN)
    site.clock.now = MAY
    assert statement(site, Period(0, FEBRUARY + DAY + 1)) == before
    offered = [(line.at, line.reason[:4]) for line in statement(site).lines if line.kind == "allowance"]
    assert offered == [
        (started_at, "1.00"),
        (FEBRUARY, "1.00"),
        (FEBRUARY + 2 * DAY, "2.00"),
        (MARCH, "2.00"),
    ]
    assert [each for each in movements(site) if each[2]] == [
        (FEBRUARY + 2 * DAY, "renewal", 3600),
        (FEBRUARY + 2 * DAY, "charge", -600),
        (MARCH, "expiry", -3000),
    ]


def test_nothing_is_written_for_those_who_only_look_or_are_refused(site):
    free_tier(site)
    payer = site.payer("free")
    before = row_count(site)
    for site.clock.now in (FEBRUARY, MAY):
        for user_id in (payer.user_id, NEWCOMER_ID):
            balance = site.bank.balance(replace(payer, user_id=user_id))
            assert [(each.account_id, each.amount) for each in balance.undrawn] == [(UNOPENED, 100)]
            assert balance.available == 100
        with pytest.raises(InsufficientFunds):
            site.bank.hold("job", payer, run(101))
        assert site.bank.reports.undrawn_credits("free", [payer.user_id]) == {payer.user_id: 100}
    assert row_count(site) == before


def test_present_and_future_members_get_it_and_nobody_else(site):
    first, later = site.add_project(), site.payer(name="later")
    give_each(site, 100, every=None)
    # A pool for all makes no project open.
    site.admin.accounts.add("pool", ADMIN)
    site.admin.accounts.set_access(AccountRef(name="pool"), None, ANYONE, True, ADMIN)
    site.spend("job", first, 100)
    assert available(site, later) == 0
    site.admin.projects.add_members("alpha", [later.user_id], ADMIN)
    site.clock.now = MAY
    assert (available(site, first), available(site, later)) == (0, 100)


def test_a_free_tier_leaves_out_anonymous_and_excluded_users(site):
    site.add_open_project("guests")
    give_each(site, 100, "guests")
    barred = site.payer("guests")
    site.admin.accounts.set_access(AccountRef("guests"), "guests", barred.user_id, False, ADMIN)
    assert available(site, replace(barred, user_id=site.people.anonymous().id)) == 0
    with pytest.raises(NotAMember):
        site.bank.hold("job", barred, run(1))


def test_leaving_and_rejoining_brings_no_period_twice(site):
    payer = site.add_project()
    give_each(site, 100)
    site.spend("job", payer, 30)
    site.bank.hold("running", payer, run(70))
    site.remove_member(payer)
    with pytest.raises(NotAMember):
        site.bank.balance(payer)
    site.admin.projects.add_members("alpha", [payer.user_id], ADMIN)
    assert available(site, payer) == 0
    site.remove_member(payer)
    site.clock.now = FEBRUARY
    assert site.bank.grow("running", 500).held_seconds == 70
    site.admin.projects.add_members("alpha", [payer.user_id], ADMIN)
    assert available(site, payer) == 100


def test_whoever_leaves_the_list_of_an_open_project_keeps_its_free_tier(site):
    free_tier(site)
    payer = site.payer("free")
    site.admin.projects.add_members("free", [payer.user_id], ADMIN)
    site.spend("job", payer, 30)
    site.remove_member(payer)
    assert available(site, payer) == 70


def test_an_address_that_passes_through_accounts_has_each_period_once(site):
    free_tier(site)

    def arrives(number):
        site.clock.now += 10
        user = site.people.identify(account(number, "pi@example.org", since=site.clock.now, verified=True))
        return Payer(user.id, "free", "cluster")

    first = arrives(1)
    site.spend("job", first, 1)
    assert [available(site, arrives(number)) for number in (2, 3)] == [0, 0]
    site.clock.now = FEBRUARY
    assert (available(site, first), available(site, arrives(4))) == (100, 100)


def test_uniting_two_users_takes_no_deposit_in_place_of_hours_that_were_spent(site):
    site.add_open_project("free")
    give_each(site, 100, "free", every=None)
    invited = site.payer("free", "pi")
    site.spend("by-hand", invited, 100)
    site.admin.treasury.deposit(AccountRef("free", invited.user_id), 7, ADMIN)
    payer = Payer(site.people.identify(account(7, "first@example.org")).id, "free", "cluster")
    site.spend("job", payer, 30)
    site.people.identify(account(7, "pi@example.org", since=site.clock.now, verified=True))
    assert available(site, payer) == 70 + 7


def test_two_users_who_prove_to_be_one_keep_one_allowance_and_every_deposit(site):
    free_tier(site)
    invited = site.payer("free", "pi")
    site.spend("by-hand", invited, 10)
    site.admin.treasury.deposit(AccountRef("free", invited.user_id), 7, ADMIN)
    payer = Payer(site.people.identify(account(7, "first@example.org")).id, "free", "cluster")
    site.spend("job", payer, 30)
    site.people.identify(account(7, "pi@example.org", since=site.clock.now, verified=True))
    assert available(site, payer) == 70 + 7
    site.clock.now = FEBRUARY
    assert available(site, payer) == 100 + 7


def test_the_starter_allowance_and_a_free_tier_add_up(site):
    site.configure(starter_hours=1)
    site.add_open_project("default")
    give_each(site, 100, "default")
    payer = site.payer("default")
    assert available(site, payer) == 3700
    site.spend("job", payer, 150)
    site.clock.now = FEBRUARY
    assert available(site, payer) == 3650


def test_a_repeated_renewal_is_not_doubled_and_a_second_one_needs_a_key(site):
    payer = site.add_project()
    assert renew(site, 100) == renew(site, 100)
    with pytest.raises(BankError, match="already gives"):
        renew(site, 200)
    assert renew(site, 200, key="more") == renew(site, 200, key="more")
    with pytest.raises(KeyConflict):
        renew(site, 201, key="more")
    assert available(site, payer) == 300


def test_a_renewal_in_place_of_an_ended_one_gives_no_period_again(site, renewing):
    payer, number = renewing
    site.spend("job", payer, 30)
    ended = site.admin.allowances.end(number, ADMIN)
    same = {"target": AccountRef(name=ended.account)} if ended.account else {"each_member": True}
    for dates in (ALWAYS, Period(FEBRUARY - DAY, MAY)):
        with pytest.raises(BankError, match="gave last until 2027-01-31"):
            renew(site, 120, dates=dates, **same)
    renew(site, 120, dates=Period(FEBRUARY, MAY), **same)
    assert available(site, payer) == 70
    renew(site, 5, key="meant", **same)
    assert available(site, payer) == 75
    site.clock.now = FEBRUARY
    assert available(site, payer) == 125


def test_an_ended_renewal_that_has_given_nothing_for_this_period_is_in_nobodys_way(site):
    payer = site.add_project()
    site.admin.allowances.end(renew(site, 1000), ADMIN)
    site.admin.allowances.end(give_each(site, 1000), ADMIN)
    give_each(site, 7)
    site.clock.now = FEBRUARY
    renew(site, 100)
    assert available(site, payer) == 107


def test_whoever_had_a_starter_allowance_from_release_0_1_0_gets_no_second(site):
    site.configure(starter_hours=1)
    site.add_open_project("default")
    old, new = site.payer("default", "old"), site.payer("default", "new")
    with site.database.transaction() as connection:
        noted = {"key": f"starter {old.user_id}", "request": f"default/user-{old.user_id}"}
        connection.execute(operations.insert().values(noted))
    with pytest.raises(InsufficientFunds):
        site.bank.hold("job", old, run(1))
    assert (available(site, old), available(site, new)) == (0, 3600)


def test_a_job_asks_about_allowances_only_in_a_project_with_hours_for_each_member(site):
    payer = site.add_project("alpha", 1000)

    def count(key):
        with statements() as sent:
            site.bank.hold(key, payer, run(1))
            site.bank.grow(key, 2)
            site.bank.charge(key, [run(1)])
        return len(sent), sum("bursar_draws" in each for each in sent)

    count("first")
    without, asked = count("plain")
    assert asked == 0
    free_tier(site)
    renew(site, 100)
    assert count("elsewhere") == (without, 0)
    give_each(site, 100)
    count("drawing")
    assert count("later") == (without + 2, 2)


@pytest.mark.parametrize(
    ("table", "damage", "words"),
    [
        (draws, {"credits": 60}, "60 credits are drawn, and the journal gives 100"),
        (allowances, {"credits": 500}, "gives 500 credits for a period, and was set to 100"),
        (allowances, {"due_at": JANUARY}, "due for a period that it has given already"),
    ],
)
def test_the_audit_finds_what_would_give_a_period_again(site, table, damage, words):
    site.add_project()
    renew(site, 100)
    [sound] = site.database.rows(select(table))
    with site.database.transaction() as connection:
        connection.execute(table.update().values(damage))
    [fault] = site.bank.audit().faults
    assert words in fault
    with site.database.transaction() as connection:
        connection.execute(table.update().values(sound._asdict()))
