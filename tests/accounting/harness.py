"""A ledger on a clock that the test moves, with short names for the steps that tests repeat."""

from dataclasses import dataclass

from accounting.administration import Administration
from accounting.allocations import ALWAYS
from accounting.bank import Actor, Payer, Resources, Run
from accounting.database import Database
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
