"""Who may spend in a project and from which accounts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Subquery, bindparam, literal_column, null, select

from accounting import refusals
from accounting.allowances import Allowance
from accounting.bank import Booking, NotAMember, Payer
from accounting.database.sql import unforeseen
from accounting.ledger.allowances import HAS_ALLOWANCES, gives_to_members
from accounting.ledger.caps import has_cap
from accounting.ledger.entitlement import Entitlement, starter_allowance
from accounting.names import is_project_name
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    MEMBERS,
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
from accounting.users import ANONYMOUS_USER_ID, NEWCOMER_ID

_STANDING = select(
    select(users.c.active).where(users.c.id == bindparam("user_id")).scalar_subquery(),
    select(projects.c.active).where(projects.c.name == bindparam("project")).scalar_subquery(),
    select(members.c.user_id).filter_by(project=bindparam("project"), user_id=bindparam("user_id")).exists(),
    select(bookings.c.key).where(bookings.c.key == bindparam("key")).exists(),
    select(users.c.id).where(users.c.id == bindparam("user_id"), users.c.claimed_email.is_not(None)).exists(),
    has_cap(bindparam("project"), bindparam("user_id")),
    gives_to_members(bindparam("project")),
    HAS_ALLOWANCES,
)

_GRANTS = select(grants.c.account_id, grants.c.user_id, grants.c.allowed).where(
    grants.c.project.in_([unforeseen(bindparam("project")), literal_column(f"'{ANY_PROJECT}'")]),
    grants.c.user_id.in_([bindparam("user_id"), bindparam("group_id"), literal_column(str(ANYONE))]),
)
# In the shape of grants that name nobody.
_HELD_ON = (
    select(allocations.c.account_id, null(), null())
    .join_from(journal, allocations)
    .where(journal.c.booking_key == bindparam("key"))
)


def _rules(granted: Subquery) -> Select[Any]:
    return (
        select(
            accounts.c.id,
            accounts.c.name,
            *granted.c["user_id", "allowed"],
            *machines.c["machine", "allowed"],
        )
        .select_from(
            granted.join(accounts, accounts.c.id == granted.c.account_id).outerjoin(
                machines, machines.c.account_id == accounts.c.id
            )
        )
        .order_by(accounts.c.id)
    )


_RULES = _rules(_GRANTS.subquery())
_RULES_LOCKING = _RULES.with_for_update(key_share=True, of=accounts)
_RULES_OF_HOLD = _rules(_GRANTS.union_all(_HELD_ON).subquery()).with_for_update(key_share=True, of=accounts)


class Standing(NamedTuple):
    """What the books say of a payer and a key, from one query."""

    # None: there is no such user, or no such project.
    user_active: bool | None
    project_active: bool | None
    member: bool
    key_used: bool
    is_unconfirmed: bool
    is_capped: bool
    gives_to_members: bool
    # Anywhere on the site.
    has_allowances: bool


@dataclass
class Reach:
    """The accounts that a payer may draw on."""

    names: dict[int, str] = field(default_factory=dict)
    # Those that name the user.
    personal: frozenset[int] = frozenset()
    open_to_all: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Access:
    """The site's rules on who may spend, beyond those in the tables."""

    default_project: str | None
    anonymous_project: str | None
    starter_credits: int

    def standing(self, connection: Connection, payer: Payer, key: str = "") -> Standing:
        if not is_project_name(payer.project):
            raise refusals.unknown_project(payer.project)
        values = {"user_id": payer.user_id, "project": payer.project, "key": key}
        standing = Standing(*connection.execute(_STANDING, values).one())
        if payer.user_id == ANONYMOUS_USER_ID:
            return standing._replace(member=payer.project == self.anonymous_project)
        if payer.user_id == NEWCOMER_ID:
            return standing._replace(user_active=True)
        return standing

    def admit(self, payer: Payer, standing: Standing) -> None:
        """Raise unless both the user and the project are in good standing."""
        if standing.user_active is None:
            raise NotAMember(
                f"User {payer.user_id} is not known here, and so not a member of {payer.project}."
            )
        if not standing.user_active:
            raise refusals.disabled_user()
        # The first starter allowance creates the default project.
        if standing.project_active is None and not self._offers_starter(payer):
            raise refusals.unknown_project(payer.project)
        if standing.project_active is False:
            raise refusals.inactive_project(payer.project)

    def reach(self, connection: Connection, payer: Payer, member: bool, *, lock: bool = False) -> Reach:
        return _reach(connection, _RULES_LOCKING if lock else _RULES, payer, member)

    def lock_reach_of_hold(self, connection: Connection, hold: Booking, is_listed_member: bool) -> Reach:
        """The payer's accounts, and those that the hold uses already."""
        is_anonymous = hold.payer.user_id == ANONYMOUS_USER_ID
        member = hold.payer.project == self.anonymous_project if is_anonymous else is_listed_member
        return _reach(connection, _RULES_OF_HOLD, hold.payer, member, hold.key)

    def entitlement(
        self, connection: Connection, now: int, payer: Payer, standing: Standing, *, to_draw: bool = False
    ) -> Entitlement:
        """With the starter allowance, which only a new hold brings."""
        return Entitlement.of(
            connection, now, payer, standing.gives_to_members, self.starter_for(payer), to_draw=to_draw
        )

    def starter_for(self, payer: Payer) -> Allowance | None:
        """Whether or not they have had it."""
        return starter_allowance(payer.project, self.starter_credits) if self._offers_starter(payer) else None

    def projects_of(self, connection: Connection, user_id: int) -> dict[str, bool]:
        """Every project in which the user might spend, and whether as a member."""
        if user_id == ANONYMOUS_USER_ID:
            return {self.anonymous_project: True} if self.anonymous_project else {}
        names = set(connection.scalars(open_without_membership(user_id)))
        if ANY_PROJECT in names:
            names = set(connection.scalars(select(projects.c.name)))
        if self.default_project:
            names.add(self.default_project)
        joined = set(connection.scalars(select(members.c.project).where(members.c.user_id == user_id)))
        return {name: name in joined for name in sorted(names | joined)}

    def _offers_starter(self, payer: Payer) -> bool:
        is_person = payer.user_id != ANONYMOUS_USER_ID
        return self.starter_credits > 0 and payer.project == self.default_project and is_person


def open_without_membership(user_id: int) -> Select[tuple[str]]:
    """The projects, or the stand-in for all, that have an account for anyone or for this user."""
    return select(grants.c.project).where(grants.c.user_id.in_([user_id, ANYONE]), grants.c.allowed)


def _reach(connection: Connection, rules: Select[Any], payer: Payer, member: bool, key: str = "") -> Reach:
    values = {
        "project": payer.project,
        "user_id": payer.user_id,
        "group_id": MEMBERS if member else ANYONE,
        "key": key,
    }
    return reach_of(connection.execute(rules, values).all(), payer, member)


def reach_of(rules: Iterable[Sequence[Any]], payer: Payer, member: bool) -> Reach:
    """From the grants that apply to the payer, by account, each with one of that account's machines."""
    names, held_on, open_to_all = {}, {}, set[int]()
    personal, excluded, restricted, admitted = set[int](), set[int](), set[int](), set[int]()
    for account_id, name, user_id, allowed, machine, machine_allowed in rules:
        if user_id is None:
            held_on[account_id] = name
            continue
        names[account_id] = name
        if not allowed or (machine == payer.machine and not machine_allowed):
            excluded.add(account_id)
        if user_id == payer.user_id:
            personal.add(account_id)
        if user_id == ANYONE:
            open_to_all.add(account_id)
        if machine_allowed:
            (admitted if machine == payer.machine else restricted).add(account_id)
    if payer.user_id == ANONYMOUS_USER_ID and not member:
        return Reach(held_on)
    closed = excluded | (restricted - admitted)
    names = {id_: name for id_, name in names.items() if id_ not in closed}
    return Reach(names | held_on, frozenset(personal), frozenset(open_to_all))


def not_a_member(payer: Payer, standing: Standing) -> NotAMember:
    if standing.is_unconfirmed:
        return refusals.unconfirmed_address(payer.user_id)
    if payer.user_id == ANONYMOUS_USER_ID:
        return NotAMember(f"Anonymous users are not members of project {payer.project}. Log in first.")
    return refusals.not_a_member(payer.project)
