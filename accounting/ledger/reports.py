"""The Reports interface on the ledger: balances over many accounts, usage and statements."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Subquery,
    and_,
    false,
    func,
    literal,
    or_,
    select,
    true,
)

from accounting.allocations import ALWAYS, Allocation, Period, balance_of
from accounting.allowances import Allowance
from accounting.bank import Balance, Payer
from accounting.database import Database
from accounting.database.sql import unforeseen
from accounting.ledger import overview
from accounting.ledger.access import Access
from accounting.ledger.accounts import AccountRef, check_name, check_project, is_personal_in, resolve
from accounting.ledger.allowances import (
    due_renewals,
    offered_to,
    read_allowances,
    undrawn_by_user,
    with_renewals,
)
from accounting.ledger.bookings import Expiry
from accounting.ledger.holdings import read_holdings
from accounting.ledger.posting import Clock, EntryKind, read_allocations
from accounting.ledger.spending import read_shares, spending_views
from accounting.ledger.statement import build_statement
from accounting.member_list import ListedMember, MemberOrder, MemberQuery, list_members
from accounting.money import MoneySettings
from accounting.names import is_project_name
from accounting.reports import AccountUse, Holding, ProjectTerms, Scope, Statement, Usage, open_to_several
from accounting.spending import Share, read_spending
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    MEMBERS,
    MOVES_CREDITS,
    accounts,
    allocations,
    allowances,
    bookings,
    grants,
    journal,
    machines,
    members,
    projects,
    users,
)
from accounting.users import Who, get_user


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
            stored, now = [Allocation(*row) for row in rows], int(self._clock())
            return balance_of(
                names, with_renewals(stored, due_renewals(connection, now, condition), now), now
            )

    def site_balance(self) -> Balance:
        return self.balance(Scope())

    def statement(self, scope: Scope, period: Period = ALWAYS, *, sums_jobs: bool = False) -> Statement:
        with self._database.reading() as connection:
            chosen = self._condition(connection, scope), _allowances_in(connection, scope)
            return build_statement(connection, *chosen, period, int(self._clock()), sums_jobs)

    def allowances(self, project: str) -> list[Allowance]:
        with self._database.reading() as connection:
            return read_allowances(connection, int(self._clock()), project=project)

    def undrawn_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        with self._database.reading() as connection:
            return undrawn_by_user(connection, int(self._clock()), project, user_ids)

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
                if (payer := (row[0], row[1])) not in found:
                    found[payer] = Usage(project=row.project, user_id=row.user_id)
                found[payer].add(spent)
        return [found[payer] for payer in sorted(found)]

    def project_names(self) -> list[str]:
        return [name for (name,) in self._database.rows(select(projects.c.name).order_by(projects.c.name))]

    def has_project(self, project: str) -> bool:
        return is_project_name(project) and bool(
            self._database.rows(select(projects).filter_by(name=project))
        )

    def find_projects(self, search: str, most: int, user_id: int | None = None) -> dict[str, bool]:
        with self._database.reading() as connection:
            return overview.find_projects(connection, search, most, user_id)

    def own_projects_if_many(self, user_id: int, most: int) -> set[str] | None:
        with self._database.reading() as connection:
            return overview.own_projects_if_many(connection, user_id, most)

    def disabled_projects(self, user_id: int) -> set[str]:
        query = select(members.c.project).filter_by(user_id=user_id).join(projects).where(~projects.c.active)
        return {project for (project,) in self._database.rows(query)}

    def terms_of(self, project: str) -> ProjectTerms:
        with self._database.reading() as connection:
            return overview.terms_of(connection, project)

    def list_members(self, query: MemberQuery) -> tuple[list[ListedMember], MemberOrder]:
        with self._database.reading() as connection:
            return list_members(connection, query)

    def personal_credits(self, project: str, user_ids: Collection[int]) -> dict[int, int]:
        with self._database.reading() as connection:
            return overview.personal_credits(connection, project, user_ids, int(self._clock()))

    def account_use(self, project: str, account_ids: Collection[int], since: int) -> AccountUse | None:
        with self._database.reading() as connection:
            return overview.account_use(connection, project, account_ids, since)

    def holdings(self, first_day: int, machine: str) -> dict[Payer, Holding]:
        self._expiry.release_due()
        with self._database.reading() as connection:
            return read_holdings(connection, self._access, first_day, machine, int(self._clock()))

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
        return (
            self._added_since(account_ids, moment, EntryKind.DEPOSIT, EntryKind.RENEWAL, EntryKind.TRANSFER)
            > 0
        )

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
        if scope.project and scope.with_former_members:
            return _open_to_project(scope.project, without_personal=False) | is_personal_in(scope.project)
        return and_(
            _open_to_project(scope.project, scope.without_personal) if scope.project else true(),
            _open_on_machine(scope.machine) if scope.machine else true(),
        )


def _allowances_in(connection: Connection, scope: Scope) -> ColumnElement[bool]:
    return and_(
        false() if scope.account else true(),
        allowances.c.project == scope.project if scope.project else true(),
        true() if scope.user is None else offered_to(get_user(connection, scope.user).id),
    )


def _open_to_project(project: str, without_personal: bool) -> ColumnElement[bool]:
    name = unforeseen(literal(project)) if without_personal else project
    rules = select(grants.c.account_id).where(grants.c.project.in_([name, ANY_PROJECT]))
    if without_personal:
        rules = rules.where(grants.c.user_id.in_([MEMBERS, ANYONE]))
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
