"""A ledger on a clock that the test moves, with short names for the steps that tests repeat."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Engine, event

from accounting.administration import Administration
from accounting.allocations import ALWAYS
from accounting.bank import Actor, Payer, Resources, Run
from accounting.database import Database
from accounting.database.sql import VERSION_TABLE
from accounting.ledger import AccountRef, Ledger, Period
from accounting.people import GalaxyAccount, People
from accounting.settings import BankSettings, Rates

ADMIN = Actor.administrator("admin", "testing")
HOUR = 3600
DAY = 24 * HOUR
START = 1_800_000_000


@dataclass
class Clock:
    now: int = START

    def __call__(self) -> float:
        return self.now


def account(number: int, email: str | None, *, created_at=0, since=0, verified=False) -> GalaxyAccount:
    """Unless told otherwise, one that had its address before anything was given to it."""
    return GalaxyAccount(number, created_at, email, since, verified)


def run(seconds: int, cpus: int = 1, **more) -> Run:
    return Run(Resources(cpus, **more), seconds)


def days(first: int, end: int) -> Period:
    """Counted from the moment at which the clock starts."""
    return Period(START + first * DAY, START + end * DAY)


@contextmanager
def statements() -> Iterator[list[str]]:
    """Those that this thread sends meanwhile, without the ones that begin a transaction."""
    sent, thread = [], threading.get_ident()

    def note(_connection, _cursor, statement, *_):
        if threading.get_ident() == thread and "bursar_" in statement and VERSION_TABLE not in statement:
            sent.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        yield sent
    finally:
        event.remove(Engine, "before_cursor_execute", note)


class LedgerSite:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.clock = Clock()
        self.people = People(database, self.clock)
        self.configure()

    def configure(self, rates: Rates | None = None, starter_hours: int | None = None) -> None:
        self.bank = Ledger(
            self.database,
            rates,
            BankSettings(starter_hours=starter_hours),
            default_project="default",
            anonymous_project="guests",
            clock=self.clock,
        )
        self.admin = Administration(self.database, self.bank, self.clock)

    def payer(self, project: str = "alpha", name: str = "member", machine: str = "cluster") -> Payer:
        return Payer(self.people.invite(f"{name}@example.org").id, project, machine)

    def add_project(self, name: str = "alpha", credits: int = 0, period: Period = ALWAYS) -> Payer:
        """Returns its one member."""
        payer = self.payer(name)
        self.admin.projects.add(name, ADMIN, members=[payer.user_id])
        if credits:
            self.deposit(name, credits, period)
        return payer

    def add_open_project(self, name: str) -> None:
        self.admin.projects.add(name, ADMIN, open_to_all=True)

    def deposit(self, project: str, credits: int, period: Period = ALWAYS) -> None:
        self.admin.treasury.deposit(AccountRef(project), credits, ADMIN, period)

    def remove_member(self, payer: Payer) -> None:
        self.admin.projects.remove_members(payer.project, [payer.user_id], ADMIN)

    def disable_project(self, name: str) -> None:
        self.admin.projects.set_active(name, False, ADMIN)

    def spend(self, key: str, payer: Payer, credits: int, held: int | None = None) -> None:
        self.bank.hold(key, payer, run(credits if held is None else held))
        self.bank.charge(key, [run(credits)])

    def figures(self, payer: Payer) -> tuple[int, int, int]:
        balance = self.bank.balance(payer)
        return balance.amount, balance.reserved, balance.available

    def amounts(self, account: str = "alpha") -> list[int]:
        """What is left in each allocation, soonest end first."""
        return [each.amount for each in self.admin.accounts.get(AccountRef(name=account)).allocations]
