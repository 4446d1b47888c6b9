"""Passing what was given to an address on to the user who turns out to own it. History stays."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from accounting.bank import Actor
from accounting.changes import record_change
from accounting.names import personal_account_name, starter_key
from accounting.tables import accounts, allocations, changes, grants, journal, members, operations

# In place of a starter allowance's account: the user's address has had its allowance.
_FORFEITED = "had by this address"


@dataclass(frozen=True)
class Gifts:
    """What a user was given in some period."""

    user_id: int
    projects: set[str]
    # Those of the projects in which they had been a member before, and became a manager.
    promotions: set[str]
    rules: list[Row[Any]]
    first_at: int | None


def hand_over(connection: Connection, now: int, actor: Actor, giver_id: int, heir_id: int) -> None:
    """Memberships, roles and accounts move, except a second starter allowance."""
    for member in connection.execute(select(members).filter_by(user_id=giver_id)).all():
        _join(connection, now, actor, member.project, heir_id, member.manager)
    connection.execute(members.delete().filter_by(user_id=giver_id))

    has_own_starter = _starter_of(connection, heir_id) not in (None, _FORFEITED)
    kept = _starter_of(connection, giver_id) if has_own_starter else None
    forfeit_starter(connection, giver_id, heir_id)
    for rule in connection.execute(_rules_of(giver_id)).all():
        if rule.name != kept:
            _move_rule(connection, rule, heir_id)


def forfeit_starter(connection: Connection, earlier_id: int, later_id: int) -> None:
    """If the earlier holder of an address has had the starter allowance, the later one gets none."""
    if _starter_of(connection, earlier_id) and not _starter_of(connection, later_id):
        connection.execute(operations.insert().values(key=starter_key(later_id), request=_FORFEITED))


def gifts_since(connection: Connection, user_id: int, since: int) -> Gifts:
    """Those that the user still has. A starter allowance is no gift."""
    joined = set(connection.scalars(select(members.c.project).filter_by(user_id=user_id)))
    history = select(changes).filter_by(user_id=user_id).where(changes.c.project.in_(joined))
    projects, earlier, times = set[str](), set[str](), []
    for change in connection.execute(history.order_by(changes.c.id)):
        if change.action == "member removed":
            earlier.discard(change.project)
        elif change.action in ("member added", "manager added") and change.at < since:
            earlier.add(change.project)
        elif change.action in ("member added", "manager added"):
            projects.add(change.project)
            times.append(change.at)

    rules, starter = [], _starter_of(connection, user_id)
    for rule in connection.execute(_rules_of(user_id).where(grants.c.allowed)).all():
        given_at = _given_at(connection, rule)
        if rule.name != starter and given_at is not None and given_at >= since:
            rules.append(rule)
            times.append(given_at)
    return Gifts(user_id, projects, earlier & projects, rules, min(times, default=None))


def pass_on(connection: Connection, now: int, actor: Actor, gifts: Gifts, heir_id: int) -> None:
    """For gifts that were meant for an address which their holder had left by then."""
    actor = Actor(actor.name, "given to an address that had left this account")
    for project in sorted(gifts.projects):
        place = {"project": project, "user_id": gifts.user_id}
        is_manager = bool(connection.scalar(select(members.c.manager).filter_by(**place)))
        if project in gifts.promotions:
            connection.execute(members.update().filter_by(**place).values(manager=False))
        else:
            connection.execute(members.delete().filter_by(**place))
        action = "manager removed" if project in gifts.promotions else "member removed"
        record_change(connection, now, actor, action, project=project, user_id=gifts.user_id)
        _join(connection, now, actor, project, heir_id, is_manager)
    for rule in gifts.rules:
        _move_rule(connection, rule, heir_id)


def _join(connection: Connection, now: int, actor: Actor, project: str, user_id: int, manager: bool) -> None:
    place = {"project": project, "user_id": user_id}
    is_manager = connection.scalar(select(members.c.manager).filter_by(**place))
    if is_manager is None:
        connection.execute(members.insert().values(manager=manager, **place))
    elif manager and not is_manager:
        connection.execute(members.update().filter_by(**place).values(manager=True))
    else:
        return
    action = "manager added" if manager else "member added"
    record_change(connection, now, actor, action, project=project, user_id=user_id)


def _starter_of(connection: Connection, user_id: int) -> str | None:
    name: str | None = connection.scalar(select(operations.c.request).filter_by(key=starter_key(user_id)))
    return name


def _rules_of(user_id: int) -> Select[Any]:
    rules = select(grants, accounts.c.name).join(accounts).where(grants.c.user_id == user_id)
    return rules.order_by(grants.c.account_id)


def _given_at(connection: Connection, rule: Row[Any]) -> int | None:
    """When a personal account was first paid into, or another was first opened to the user."""
    if rule.name == personal_account_name(rule.project, rule.user_id):
        first = select(func.min(journal.c.at)).join(allocations, allocations.c.id == journal.c.allocation_id)
        first = first.where(allocations.c.account_id == rule.account_id, journal.c.amount != 0)
    else:
        is_opening = changes.c.action.startswith(f"allowed user {rule.user_id} in ")
        first = select(func.min(changes.c.at)).where(changes.c.account_id == rule.account_id, is_opening)
    at: int | None = connection.scalar(first)
    return at


def _move_rule(connection: Connection, rule: Row[Any], heir_id: int) -> None:
    on_account = {"project": rule.project, "account_id": rule.account_id}
    if connection.execute(select(grants).filter_by(user_id=heir_id, **on_account)).first():
        if not rule.allowed:
            connection.execute(grants.update().filter_by(user_id=heir_id, **on_account).values(allowed=False))
        return
    connection.execute(grants.update().filter_by(user_id=rule.user_id, **on_account).values(user_id=heir_id))
    if rule.name == personal_account_name(rule.project, rule.user_id):
        name = personal_account_name(rule.project, heir_id)
        if connection.scalar(select(accounts.c.id).filter_by(name=name)) is None:
            connection.execute(accounts.update().filter_by(id=rule.account_id).values(name=name))
