"""The Reports interface on the ledger: balances over many accounts, usage and statements."""

import heapq
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Subquery,
    and_,
    func,
    or_,
    select,
    true,
)

from accounting.allocations import ALWAYS, Allocation, Period, balance_of
from accounting.bank import Balance, Payer
from accounting.database import Database
from accounting.ledger.access import Access
from accounting.ledger.accounts import AccountRef, check_name, check_project, resolve
from accounting.ledger.bookings import Expiry
from accounting.ledger.posting import Clock, EntryKind, read_allocations
from accounting.ledger.spending import read_shares, spending_views
from accounting.money import MoneySettings
from accounting.reports import Line, Scope, Statement, Usage, open_to_several
from accounting.spending import Share, read_spending
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    MEMBERS,
    MOVES_CREDITS,
    accounts,
    allocations,
    bookings,
    grants,
    journal,
    machines,
    members,
    projects,
    users,
)
from accounting.users import Who, get_user

# Lines that follow from an allocation's dates. They are derived, so nothing has to run at midnight.
START = "start"
DEFERRAL = "deferral"
EXPIRY = "expiry"


class LedgerReports:
    def __init__(
        self, database: Database, clock: Clock, access: Access, expiry: Expiry, machine: str
    ) -> None:
        self._database = database
        self._clock = clock
        self._access = access
        self._expiry = expiry
        self._machine = machine

    def balance(self, scope: Scope) -> Balance:
        self._expiry.release_due()
        with self._database.reading() as connection:
            condition = self._condition(connection, scope)
            named = select(accounts.c.id, accounts.c.name).where(condition).order_by(accounts.c.name)
            names = dict(connection.execute(named).tuples().all())
            rows = connection.execute(select(allocations).join(accounts).where(condition))
            return balance_of(names, (Allocation(*row) for row in rows), int(self._clock()))

    def site_balance(self) -> Balance:
        return self.balance(Scope())

    def statement(self, scope: Scope, period: Period = ALWAYS) -> Statement:
        with self._database.reading() as connection:
            return build_statement(connection, self._condition(connection, scope), period, int(self._clock()))

    def usage(
        self,
        project: str | None = None,
        user: Who | None = None,
        period: Period = ALWAYS,
        money: MoneySettings | None = None,
    ) -> list[Usage]:
        wanted: dict[str, object] = {}

        def narrow(view: Subquery) -> Select[Any]:
            return select(*view.c["project", "user_id", "at"]).filter_by(**wanted)

        found: dict[tuple[str, int], Usage] = {}
        with self._database.reading() as connection:
            if user is not None:
                wanted["user_id"] = get_user(connection, user).id
            if project is not None:
                check_project(connection, project)
                wanted["project"] = project
            for row, spent in read_spending(self, connection, period, money, narrow):
                if (payer := row[:2]) not in found:
                    found[payer] = Usage(project=row.project, user_id=row.user_id)
                found[payer].add(spent)
        return [found[payer] for payer in sorted(found)]

    def project_names(self) -> list[str]:
        return [name for (name,) in self._database.rows(select(projects.c.name).order_by(projects.c.name))]

    def check_project(self, project: str) -> None:
        with self._database.reading() as connection:
            check_project(connection, project)

    def is_disabled(self, project: str) -> bool:
        return bool(self._database.rows(select(projects.c.name).filter_by(name=project, active=False)))

    def allocations(self, account_ids: Collection[int], now: int) -> list[Allocation]:
        with self._database.reading() as connection:
            return read_allocations(connection, account_ids, now)

    def shared(self, account_ids: Collection[int]) -> set[int]:
        query = select(grants.c.account_id, grants.c.user_id).where(
            grants.c.account_id.in_(account_ids), grants.c.allowed
        )
        return open_to_several(map(tuple, self._database.rows(query)), {ANYONE, MEMBERS})

    def managed_by(self, user_id: int) -> set[str]:
        query = select(members.c.project).filter_by(user_id=user_id, manager=True)
        return {project for (project,) in self._database.rows(query)}

    def member_ids(self, project: str) -> list[int]:
        query = select(members.c.user_id).filter_by(project=project).order_by(members.c.user_id)
        return [user_id for (user_id,) in self._database.rows(query)]

    def manager_addresses(self, project: str) -> set[str]:
        return self._addresses_of_members(project=project, manager=True)

    def addresses_to_warn(self) -> set[str]:
        return self._addresses_of_members()

    def _addresses_of_members(self, **which: object) -> set[str]:
        query = select(users.c.email).where(users.c.id.in_(select(members.c.user_id).filter_by(**which)))
        return {email for (email,) in self._database.rows(query) if email}

    def projects_to_warn_of(self, user_id: int) -> set[str]:
        query = select(members.c.project).filter_by(user_id=user_id)
        return {project for (project,) in self._database.rows(query)}

    def refunded_since(self, account_ids: Collection[int], moment: int) -> int:
        return self._added_since(account_ids, moment, EntryKind.REFUND, EntryKind.CORRECTION)

    def were_topped_up_since(self, account_ids: Collection[int], moment: int) -> bool:
        return self._added_since(account_ids, moment, EntryKind.DEPOSIT, EntryKind.TRANSFER) > 0

    def _added_since(self, account_ids: Collection[int], moment: int, *kinds: EntryKind) -> int:
        of_accounts = select(allocations.c.id).where(allocations.c.account_id.in_(account_ids))
        query = select(func.sum(journal.c.amount)).where(
            journal.c.allocation_id.in_(of_accounts),
            journal.c.at >= moment,
            MOVES_CREDITS,
            journal.c.amount > 0,
            journal.c.kind.in_([kind.value for kind in kinds]),
        )
        with self._database.reading() as connection:
            return int(connection.scalar(query) or 0)

    def costs_view(self) -> Subquery:
        charged, refunded = bookings.c.charged_credits, bookings.c.refunded_credits
        return select(bookings.c.key, charged.label("charged"), (charged - refunded).label("cost")).subquery()

    def spending_views(self, period: Period) -> list[Subquery]:
        return spending_views(period)

    def shares(self, connection: Connection, keys: Collection[str]) -> dict[int, Share]:
        return read_shares(connection, keys)

    def _condition(self, connection: Connection, scope: Scope) -> ColumnElement[bool]:
        user_id = None if scope.user is None else get_user(connection, scope.user).id
        if scope.machine is not None:
            check_name(scope.machine, "a machine")
        if scope.account is not None:
            return accounts.c.id == resolve(connection, AccountRef(name=scope.account))
        if scope.project is not None:
            check_project(connection, scope.project)
        if user_id is not None:
            ids: set[int] = set()
            for project, member in self._access.projects_of(connection, user_id).items():
                if scope.project in (None, project):
                    payer = Payer(user_id, project, scope.machine or self._machine)
                    ids.update(self._access.reach(connection, payer, member).names)
            return accounts.c.id.in_(ids)
        return and_(
            _open_to_project(scope.project) if scope.project else true(),
            _open_on_machine(scope.machine) if scope.machine else true(),
        )


def _open_to_project(project: str) -> ColumnElement[bool]:
    rules = select(grants.c.account_id).where(grants.c.project.in_([project, ANY_PROJECT]))
    return and_(
        accounts.c.id.in_(rules.where(grants.c.allowed)),
        accounts.c.id.not_in(rules.where(~grants.c.allowed, grants.c.user_id == ANYONE)),
    )


def _open_on_machine(machine: str) -> ColumnElement[bool]:
    allowing = select(machines.c.account_id).where(machines.c.allowed)
    return and_(
        accounts.c.id.not_in(select(machines.c.account_id).filter_by(machine=machine, allowed=False)),
        or_(accounts.c.id.not_in(allowing), accounts.c.id.in_(allowing.filter_by(machine=machine))),
    )


def build_statement(
    connection: Connection, scope: ColumnElement[bool], period: Period, now: int
) -> Statement:
    start, end = min(period.starts_at, now + 1), min(period.ends_at, now + 1)
    replayed: dict[int, Allocation] = {}
    names: dict[int, str] = {}
    for row in connection.execute(select(allocations, accounts.c.name).join(accounts).where(scope)):
        replayed[row.id] = Allocation(row.id, row.account_id, row.starts_at, row.ends_at, 0, 0, 0)
        names[row.id] = row.name

    in_scope = journal.c.allocation_id.in_(select(allocations.c.id).join(accounts).where(scope))
    earlier = select(journal.c.allocation_id, func.sum(journal.c.amount)).group_by(journal.c.allocation_id)
    for allocation_id, amount in connection.execute(
        earlier.where(in_scope, MOVES_CREDITS, journal.c.at < start)
    ):
        replayed[allocation_id].amount = int(amount)
    balance = opening = sum(allocation.counted_amount(start - 1) for allocation in replayed.values())

    entries = connection.execute(
        select(journal)
        .where(in_scope, MOVES_CREDITS, journal.c.at >= start, journal.c.at < end)
        .order_by(journal.c.at, journal.c.id)
    )
    dates = sorted(
        (at, each.id, None)
        for each in replayed.values()
        for at in (each.starts_at, each.ends_at)
        if start <= at < end
    )
    lines: list[Line] = []
    # Within one second the calendar comes first, as it did when the entries were made.
    events = heapq.merge(
        dates, ((row.at, row.allocation_id, row) for row in entries), key=lambda event: event[0]
    )
    for at, allocation_id, entry in events:
        for kind, credits, details in _replay(replayed[allocation_id], at, entry):
            if credits:
                balance += credits
                _append(lines, Line(at, kind, names[allocation_id], credits, balance, **details))
    return Statement(opening, lines)


def _append(lines: list[Line], line: Line) -> None:
    """A charge that drew on several of an account's allocations is still one line."""
    if lines and line.kind == EntryKind.CHARGE:
        last = lines[-1]
        if (last.kind, last.key, last.account) == (line.kind, line.key, line.account):
            line = replace(line, credits=lines.pop().credits + line.credits)
    lines.append(line)


def _replay(
    allocation: Allocation, at: int, entry: Row[Any] | None
) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    if entry is None:
        change = allocation.counted_amount(at) - allocation.counted_amount(at - 1)
        yield START if at == allocation.starts_at else EXPIRY, change, {}
        return
    before = allocation.counted_amount(at)
    allocation.amount += entry.amount
    about = {"key": entry.booking_key, "project": entry.project, "user_id": entry.user_id}
    yield entry.kind, entry.amount, {**about, "actor": entry.actor, "reason": entry.reason}
    # Outside the allocation's dates an entry is offset on its own day, so that no past period changes.
    offset = allocation.counted_amount(at) - before - entry.amount
    yield DEFERRAL if at < allocation.starts_at else EXPIRY, offset, {"key": entry.booking_key}
