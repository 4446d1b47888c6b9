"""Reads for the page that must not grow with the number of projects or of personal accounts."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, func, literal_column, select

from accounting import groups
from accounting.allocations import balance_of
from accounting.ledger.access import open_without_membership
from accounting.ledger.allowances import undrawn_by_user
from accounting.ledger.caps import find_cap
from accounting.ledger.entitlement import read_with_undrawn
from accounting.names import personal_account_name
from accounting.reports import AccountUse, ProjectTerms
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    IS_HELD,
    MEMBERS,
    MOVES_CREDITS,
    accounts,
    allocations,
    bookings,
    grants,
    journal,
    members,
    projects,
)
from accounting.units import SECONDS_PER_DAY

# More personal accounts than these are added up only when somebody asks for it.
MOST_ACCOUNTS_TO_ADD_UP = 500


def _has_more_than(connection: Connection, count: int, query: Select[Any]) -> bool:
    return connection.execute(query.offset(count).limit(1)).first() is not None


def terms_of(connection: Connection, project: str) -> ProjectTerms:
    here = select(grants.c.account_id).where(grants.c.project.in_([project, ANY_PROJECT]))
    shared = list(connection.scalars(here.where(grants.c.user_id.in_([MEMBERS, ANYONE]), grants.c.allowed)))
    rules = groups.read_rules(connection, project)
    return ProjectTerms(
        connection.execute(select(func.count()).where(members.c.project == project)).scalar_one(),
        _has_more_than(connection, MOST_ACCOUNTS_TO_ADD_UP, here.where(grants.c.user_id > 0)),
        _are_open_elsewhere(connection, project, shared),
        find_cap(connection, project, None),
        [(str(rule), "manager" if rule.manager else "member") for rule in rules],
    )


def _are_open_elsewhere(connection: Connection, project: str, account_ids: Collection[int]) -> bool:
    rules = select(grants).where(grants.c.account_id.in_(account_ids), grants.c.allowed)
    return _has_more_than(connection, 0, rules.where(grants.c.project != project))


def account_use(
    connection: Connection, project: str, account_ids: Collection[int], since: int
) -> AccountUse | None:
    is_shared = _are_open_elsewhere(connection, project, account_ids)
    others = select(grants).where(grants.c.project == project, grants.c.account_id.not_in(account_ids))
    if not is_shared and not _has_more_than(connection, 0, others):
        return None
    own = list(connection.scalars(select(allocations.c.id).where(allocations.c.account_id.in_(account_ids))))
    day = (journal.c.at // literal_column(str(SECONDS_PER_DAY), journal.c.at.type)).label("day")
    spent = (
        select(day, -func.sum(journal.c.amount))
        .where(journal.c.allocation_id.in_(own), MOVES_CREDITS, journal.c.at >= since)
        .where(journal.c.booking_key.is_not(None))
        .group_by(day)
    )
    by_day = {day: int(credits) for day, credits in connection.execute(spent)}
    if not is_shared:
        return AccountUse(by_day, None)
    holds = select(bookings.c.key).where(IS_HELD)
    held = select(func.sum(journal.c.reserved)).where(
        journal.c.booking_key.in_(holds.where(bookings.c.project != project)),
        journal.c.allocation_id.in_(own),
    )
    return AccountUse(by_day, int(connection.scalar(held) or 0))


def own_projects_if_many(connection: Connection, user_id: int, most: int) -> set[str] | None:
    granted = open_without_membership(user_id)
    is_open_to_any = _has_more_than(connection, 0, granted.where(grants.c.project == ANY_PROJECT))
    if not _has_more_than(connection, most, select(projects.c.name) if is_open_to_any else granted):
        return None
    named = select(grants.c.project).filter_by(user_id=user_id, allowed=True)
    joined = select(members.c.project).filter_by(user_id=user_id)
    return set(connection.scalars(named.union(joined))) - {ANY_PROJECT}


def find_projects(connection: Connection, search: str, most: int, user_id: int | None) -> dict[str, bool]:
    query = select(projects.c.name, projects.c.active).order_by(projects.c.name).limit(most)
    if search:
        query = query.where(projects.c.name.icontains(search, autoescape=True))
    if user_id is not None:
        granted = open_without_membership(user_id)
        joined = select(members.c.project).filter_by(user_id=user_id)
        is_open = granted.where(grants.c.project == ANY_PROJECT).exists()
        query = query.where(projects.c.active, is_open | projects.c.name.in_(granted.union(joined)))
    return dict(connection.execute(query).tuples().all())


def personal_credits(
    connection: Connection, project: str, user_ids: Collection[int], now: int
) -> dict[int, int]:
    owners = {personal_account_name(project, user_id): user_id for user_id in user_ids}
    names = dict(connection.execute(select(accounts).where(accounts.c.name.in_(owners))).tuples().all())
    opened = balance_of(names, read_with_undrawn(connection, names, now), now).accounts
    unopened = undrawn_by_user(connection, now, project, user_ids)
    return unopened | {owners[each.name]: each.amount + each.credit_limit for each in opened}
