"""What the portal asks of either bank beyond what dispatch does. Nothing here writes."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Protocol

from sqlalchemy import func, select

from accounting.bank import Balance
from accounting.database import Database
from accounting.gold.bank import GoldBank
from accounting.gold.funds import SPECIAL_NAMES
from accounting.gold.wire import END_OF_TIME, Where, any_of
from accounting.ledger import Ledger, Scope
from accounting.ledger.funds import FOREVER, Allocation
from accounting.ledger.posting import Kind, read_allocations
from accounting.tables import ANYONE, MEMBERS, MOVES_CREDITS, allocations, grants, journal, members, users
from galaxy_runner.books import Books

_GOLD_IDS_PER_QUERY = 50


class Directory(Protocol):
    def all_projects(self) -> list[str]: ...

    def whole_balance(self, project: str) -> Balance:
        """As `bursar balance -p` has it."""

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        """At least those that have not ended."""

    def shared(self, account_ids: Collection[int]) -> set[int]:
        """Those that are open to more than one person."""

    def managed_by(self, user_id: int) -> set[str]: ...

    def member_ids(self, project: str) -> list[int]:
        """Those whom the bank can name."""

    def addresses_to_warn(self) -> set[str]:
        """Of people who should hear of their projects even if they run no job."""

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        """Those projects, for one of these people."""

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        """The credits that refunds and corrections have returned."""


def directory_of(books: Books) -> Directory:
    return _Gold(books.bank) if isinstance(books.bank, GoldBank) else _Ledger(books.bank, books.database)


class _Ledger:
    def __init__(self, ledger: Ledger, database: Database) -> None:
        self._ledger = ledger
        self._database = database

    def all_projects(self) -> list[str]:
        return [project.name for project in self._ledger.projects.all()]

    def whole_balance(self, project: str) -> Balance:
        return self._ledger.reports.balance(Scope(project))

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        with self._database.reading() as connection:
            return read_allocations(connection, account_ids, now)

    def shared(self, account_ids: Collection[int]) -> set[int]:
        query = select(grants.c.account_id, grants.c.user_id).where(
            grants.c.account_id.in_(account_ids), grants.c.allowed
        )
        with self._database.reading() as connection:
            return _open_to_several(connection.execute(query).tuples(), {ANYONE, MEMBERS})

    def managed_by(self, user_id: int) -> set[str]:
        with self._database.reading() as connection:
            return set(connection.scalars(select(members.c.project).filter_by(user_id=user_id, manager=True)))

    def member_ids(self, project: str) -> list[int]:
        return [member.user_id for member in self._ledger.projects.members(project)]

    def addresses_to_warn(self) -> set[str]:
        query = select(users.c.email).where(users.c.id.in_(select(members.c.user_id)))
        with self._database.reading() as connection:
            return set(connection.scalars(query.where(users.c.email.is_not(None))))

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        with self._database.reading() as connection:
            return set(connection.scalars(select(members.c.project).filter_by(user_id=user_id)))

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        of_accounts = select(allocations.c.id).where(allocations.c.account_id.in_(account_ids))
        query = select(func.sum(journal.c.amount)).where(
            journal.c.allocation_id.in_(of_accounts),
            journal.c.at >= moment,
            MOVES_CREDITS,
            journal.c.amount > 0,
            journal.c.kind.in_([Kind.REFUND.value, Kind.CORRECTION.value]),
        )
        with self._database.reading() as connection:
            return int(connection.scalar(query) or 0)


class _Gold:
    def __init__(self, gold: GoldBank) -> None:
        self._gold = gold
        self._query = gold.client.query

    def all_projects(self) -> list[str]:
        return sorted({row["Name"] for row in self._query("Project", ["Name"])} - SPECIAL_NAMES)

    def whole_balance(self, project: str) -> Balance:
        return self._gold.funds.balance(self._gold.funds.accounts(project, None, None))

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        names = ["Id", "Account", "StartTime", "EndTime", "Amount", "CreditLimit"]
        return [
            Allocation(
                row.number("Id"),
                row.number("Account"),
                row.number("StartTime"),
                FOREVER if row.number("EndTime") >= END_OF_TIME else row.number("EndTime"),
                row.credits("Amount"),
                0,
                row.credits("CreditLimit"),
            )
            for among in _in_batches(account_ids)
            for row in self._query(
                "Allocation", names, Where("EndTime", now, "GT"), Where("CallType", "Normal"), *among
            )
        ]

    def shared(self, account_ids: Collection[int]) -> set[int]:
        rules = (
            (row.number("Account"), row["Name"])
            for among in _in_batches(account_ids)
            for row in self._query("AccountUser", ["Account", "Name"], Where("Access", "True"), *among)
        )
        return _open_to_several(rules, SPECIAL_NAMES)

    def managed_by(self, user_id: int) -> set[str]:
        return {
            row["Project"]
            for name in self._gold.users.names(user_id)
            for row in self._query("ProjectUser", ["Project"], Where("Name", name), *_ACTIVE_ADMINS)
        }

    def member_ids(self, project: str) -> list[int]:
        return []

    def addresses_to_warn(self) -> set[str]:
        managers = {row["Name"] for row in self._query("ProjectUser", ["Name"], *_ACTIVE_ADMINS)}
        people = self._query("User", ["Name", "EmailAddress"]) if managers else []
        return {
            address.lower()
            for row in people
            if row["Name"] in managers
            for address in (row["Name"], row["EmailAddress"])
            if "@" in address
        }

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        return self.managed_by(user_id)

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        refunds = Where("Object", "Job"), Where("Action", "Refund"), Where("CreationTime", moment, "GE")
        return sum(
            row.credits("Amount")
            for among in _in_batches(account_ids)
            for row in self._query("Transaction", ["Amount"], *refunds, *among)
        )


_ACTIVE_ADMINS = (Where("Admin", "True"), Where("Active", "True"))


def _in_batches(account_ids: Collection[int]) -> list[list[Where]]:
    ids, size = list(account_ids), _GOLD_IDS_PER_QUERY
    return [any_of("Account", ids[start : start + size]) for start in range(0, len(ids), size)]


def _open_to_several(rules: Iterable[tuple[int, object]], groups: Collection[object]) -> set[int]:
    open_to = defaultdict(set)
    for account_id, who in rules:
        open_to[account_id].add(who)
    return {id_ for id_, names in open_to.items() if len(names) > 1 or not names.isdisjoint(groups)}
