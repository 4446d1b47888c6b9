"""Random histories, checked after every step against what must hold whatever the order of spending."""

import math
import time
from collections import Counter
from dataclasses import dataclass

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from sqlalchemy import select

from accounting.allocations import ALWAYS
from accounting.bank import InsufficientFunds, OverCap
from accounting.ledger import AccountRef, Period, Scope
from accounting.periods import Every
from accounting.tables import (
    allocations,
    allowances,
    bookings,
    caps,
    changes,
    daily_use,
    draws,
    journal,
    operations,
)
from tests.accounting.harness import ADMIN, DAY, LedgerSite, run

CREDITS = st.integers(1, 100)
WHICH = st.integers(0, 100)


@dataclass
class Monthly:
    """The model of an allowance."""

    # None for each member.
    account: AccountRef | None
    credits: int
    # The most that it has been set to in this month.
    highest: int


class Books(RuleBasedStateMachine):
    """The model knows only totals: what came in, what each booking holds or has cost, and the caps."""

    def __init__(self, site, payers):
        super().__init__()
        with site.database.transaction() as connection:
            for table in (
                journal,
                bookings,
                allocations,
                operations,
                draws,
                allowances,
                changes,
                caps,
                daily_use,
            ):
                connection.execute(table.delete())
        self.site, self.bank, self.payers = site, site.bank, payers
        self.accounts = [AccountRef("alpha"), AccountRef("alpha", payers[0].user_id)]
        self.paid_in = self.keys = 0
        self.held, self.charged, self.refunded = {}, {}, {}
        self.closed_statements = []
        self.monthly, self.renewed = {}, Counter()
        # By key.
        self.payer_of, self.settled_at = {}, {}
        # Credits and period, by user. None is for each member.
        self.caps = {}

    def left_of_cap(self, payer):
        credits, every = self.caps.get(payer.user_id) or self.caps.get(None) or (math.inf, None)

        def period_of(moment):
            year, month = time.gmtime(moment)[:2]
            return {"month": (year, month), "quarter": (year, (month - 1) // 3), "year": year}.get(every)

        for key in (key for key, each in self.payer_of.items() if each == payer):
            if key in self.held:
                credits -= self.held[key]
            elif period_of(self.settled_at[key]) == period_of(self.site.clock.now):
                credits -= self.charged[key] - self.refunded[key]
        return credits

    def new_key(self):
        self.keys += 1
        return f"key-{self.keys}"

    @initialize(credits=CREDITS)
    def open_accounts(self, credits):
        self.deposit(0, credits, (0, 1), None)
        self.deposit(1, credits, None, None)
        self.site.admin.treasury.set_credit_limit(AccountRef("alpha", self.payers[1].user_id), 0, ADMIN)

    @precondition(lambda self: len(self.monthly) < 3)
    @rule(which=WHICH, credits=CREDITS)
    def renew(self, which, credits):
        account = [*self.accounts, None][which % 3]
        terms = {"every": Every.MONTH, "each_member": not account, "key": self.new_key()}
        added = self.site.admin.allowances.add(account or AccountRef("alpha"), credits, ADMIN, **terms)
        self.monthly[added.described.allowance.id] = Monthly(account, credits, credits)
        self.renewed[account] += credits

    @precondition(lambda self: self.monthly)
    @rule(which=WHICH, credits=st.integers(0, 100))
    def change_or_end_a_renewal(self, which, credits):
        number, monthly = list(self.monthly.items())[which % len(self.monthly)]
        if credits < 10:
            self.site.admin.allowances.end(number, ADMIN)
            del self.monthly[number]
        else:
            self.site.admin.allowances.change(number, ADMIN, credits=credits)
            self.renewed[monthly.account] += max(credits - monthly.highest, 0)
            monthly.credits, monthly.highest = credits, max(credits, monthly.highest)

    @rule(
        which=WHICH,
        credits=CREDITS,
        dates=st.none() | st.tuples(st.integers(-1, 1), st.integers(1, 2)),
        limit=st.none() | st.integers(0, 50),
    )
    def deposit(self, which, credits, dates, limit):
        period = ALWAYS
        if dates:
            first_day = self.site.clock.now + dates[0] * DAY
            period = Period(first_day, first_day + dates[1] * DAY)
        self.site.admin.treasury.deposit(self.accounts[which % 2], credits, ADMIN, period, credit_limit=limit)
        self.paid_in += credits

    @rule(which=WHICH, credits=CREDITS, transfer=st.booleans())
    def take(self, which, credits, transfer):
        source = self.accounts[which % 2]
        try:
            if transfer:
                self.site.admin.treasury.transfer(source, self.accounts[1 - which % 2], credits, ADMIN)
            else:
                self.site.admin.treasury.withdraw(source, credits, ADMIN)
                self.paid_in -= credits
        except InsufficientFunds:
            return
        left = self.bank.reports.balance(Scope(account=source.account_name))
        assert left.amount >= left.reserved

    @rule(which=WHICH, credits=st.none() | st.integers(0, 150), every=st.none() | st.sampled_from(Every))
    def cap(self, which, credits, every):
        who = (None, *(each.user_id for each in self.payers))[which % 3]
        if credits is None:
            assert self.site.admin.caps.remove("alpha", who, ADMIN) == bool(self.caps.pop(who, None))
        else:
            self.site.admin.caps.set("alpha", who, credits, every, ADMIN)
            self.caps[who] = credits, every

    @rule(which=WHICH, below_available=st.sampled_from([-1, 0]) | st.integers(1, 100))
    def hold(self, which, below_available):
        payer, key = self.payers[which % 2], self.new_key()
        before = self.bank.balance(payer)
        under_cap = max(self.left_of_cap(payer), 0)
        price = max(min(before.available, under_cap) - below_available, 0)
        try:
            self.bank.hold(key, payer, run(price))
        except InsufficientFunds as denial:
            refused_on, is_over_cap = denial.balance, isinstance(denial, OverCap)
        else:
            refused_on, is_over_cap = None, False
            self.held[key], self.payer_of[key] = price, payer
        assert is_over_cap == (price > under_cap)
        assert refused_on == (before if price > min(max(before.available, 0), under_cap) else None)
        after = self.bank.balance(payer)
        assert after.available == before.available - self.held.get(key, 0)
        assert after.undrawn == (before.undrawn if refused_on else ())
        for was, now in zip(before.accounts, after.accounts, strict=True):
            assert now.available >= min(was.available, 0)

    @precondition(lambda self: self.held)
    @rule(which=WHICH, more=st.integers(-5, 150))
    def grow(self, which, more):
        key = list(self.held)[which % len(self.held)]
        payer, held = self.bank.booking(key).payer, self.held[key]
        before, target = self.bank.balance(payer), max(held + more, 0)
        held_on = select(journal.c.allocation_id).filter_by(booking_key=key)
        expired = select(allocations.c.amount - allocations.c.reserved).where(
            allocations.c.id.in_(held_on), allocations.c.ends_at <= self.site.clock.now
        )
        left_over = sum(max(free, 0) for (free,) in self.site.database.rows(expired))
        taken = min(max(more, 0), left_over + max(before.available, 0), max(self.left_of_cap(payer), 0))
        self.held[key] += taken
        for _ in range(2):
            grown = self.bank.grow(key, target)
            assert grown.held_seconds == grown.held_credits == self.held[key]
        after = self.bank.balance(payer)
        assert after.available == before.available - max(taken - left_over, 0)
        for was, now in zip(before.accounts, after.accounts, strict=True):
            assert now.available >= min(was.available, 0)
        assert self.bank.refreshed(before.accounts) == list(after.accounts)

    @precondition(lambda self: self.held)
    @rule(which=WHICH, credits=st.none() | st.integers(0, 200))
    def settle(self, which, credits):
        key = list(self.held)[which % len(self.held)]
        del self.held[key]
        for _ in range(2):
            self.bank.release(key) if credits is None else self.bank.charge(key, [run(credits)])
        self.charged[key], self.refunded[key] = credits or 0, 0
        self.settled_at[key] = self.site.clock.now

    @precondition(lambda self: self.charged)
    @rule(which=WHICH, credits=CREDITS, correct=st.booleans())
    def amend(self, which, credits, correct):
        key = list(self.charged)[which % len(self.charged)]
        if correct:
            self.bank.correct(key, [run(credits)], ADMIN)
            self.charged[key], self.refunded[key] = credits, min(self.refunded[key], credits)
        elif credits := min(credits, self.charged[key] - self.refunded[key]):
            self.bank.refund(key, self.new_key(), credits, ADMIN)
            self.refunded[key] += credits

    @rule(days=st.sampled_from([1, 1, 1, 31, 70]))
    def let_time_pass(self, days):
        so_far = Period(0, self.site.clock.now + 1)
        self.closed_statements.append((so_far, self.bank.reports.statement(Scope("alpha"), so_far)))
        for _ in range(days):
            month = Every.MONTH.period_at(self.site.clock.now)
            self.site.clock.now += DAY
            for monthly in self.monthly.values() if self.site.clock.now >= month.ends_at else ():
                self.renewed[monthly.account] += monthly.credits
                monthly.highest = monthly.credits

    @invariant()
    def each_cap_has_what_the_model_leaves_of_it(self):
        found = self.bank.caps(self.payers)
        for payer in self.payers:
            assert (found[payer].available if payer in found else math.inf) == self.left_of_cap(payer)

    @invariant()
    def no_credit_is_made_or_lost(self):
        with self.site.database.reading() as connection:
            rows = connection.execute(select(allocations.c.amount, allocations.c.reserved)).all()
            renewed = sum(connection.scalars(select(draws.c.credits)))
        spent = sum(self.charged.values()) - sum(self.refunded.values())
        assert sum(row.amount for row in rows) == self.paid_in + renewed - spent
        assert sum(row.reserved for row in rows) == sum(self.held.values())

    def teardown(self):
        reports, scope = self.bank.reports, Scope("alpha")
        assert self.bank.audit().faults == []
        assert {hold.key: hold.held_credits for hold in self.bank.open_holds()} == self.held
        assert sum(each.net for each in reports.usage()) == sum(self.charged.values()) - sum(
            self.refunded.values()
        )
        assert reports.statement(scope).closing == reports.balance(scope).amount
        renewals = [line for line in reports.statement(scope).lines if line.kind == "renewal"]
        for account in self.accounts:
            own = [line for line in renewals if (line.account, line.user_id) == (account.account_name, None)]
            assert sum(line.credits for line in own) == self.renewed[account]
        for payer in self.payers:
            assert (
                sum(line.credits for line in renewals if line.user_id == payer.user_id) <= self.renewed[None]
            )
        for period, statement in self.closed_statements:
            assert reports.statement(scope, period) == statement
            assert reports.statement(scope, Period(period.ends_at)).opening == statement.closing


def test_random_histories_keep_the_rules(database):
    site = LedgerSite(database)
    payers = [site.add_project("alpha"), site.payer(name="colleague")]
    site.admin.projects.add_members("alpha", [payers[1].user_id], ADMIN)
    quick = settings(
        max_examples=15,
        stateful_step_count=30,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_machine(seed(1)(lambda: Books(site, payers)), settings=quick)
