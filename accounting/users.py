"""A user of the books, the Galaxy account behind one, and the rows that keep users and their roles."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Row, func, select

from accounting.bank import InvalidRequest, NotFound
from accounting.changes import Edit
from accounting.database import in_batches, insert_row
from accounting.names import is_email
from accounting.tables import members, users

# Everyone who is not logged in. The first migration makes this row.
ANONYMOUS_USER_ID = 1
# Somebody never seen, for asking a bank what a newcomer could spend without creating one.
NEWCOMER_ID = 0

# A user's number, or as people write one: that number, an address, or "anonymous".
Who = int | str
# A user's place in a project. None is no place.
Role = Literal["member", "manager"] | None

# What makes a user an invitation again.
UNTIED = {"galaxy_user_id": None, "galaxy_created_at": None, "claimed_email": None, "named_at": None}

# The fields whose values go into history, which must hold no address.
_RECORDED = ("active", "default_project", "chosen_project", "galaxy_user_id", "verified", "erased")


class GalaxyGroup(NamedTuple):
    """A group of Galaxy's, or a role."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class Place:
    """A user's role in a project, by where it comes from."""

    by_hand: Role = None
    by_groups: Role = None
    # Those of theirs that the project's rules match.
    groups: tuple[GalaxyGroup, ...] = ()

    @property
    def role(self) -> Role:
        return "manager" if self.by_groups == "manager" else self.by_hand or self.by_groups


@dataclass(frozen=True)
class GalaxyAccount:
    """A Galaxy account as Galaxy has it now. Times are seconds since the epoch."""

    id: int
    created_at: float
    # None while Galaxy waits for it to be activated.
    email: str | None
    # When the account took this address.
    address_since: float
    # Whether activation or an identity provider vouches for the address.
    is_verified: bool
    # Called only where some project takes members from groups. Without it, no place changes.
    read_groups: Callable[[], Collection[GalaxyGroup]] | None = field(default=None, compare=False, repr=False)

    @property
    def address(self) -> str | None:
        return normal_address(self.email or "") or None

    def proves(self, given_at: float) -> bool:
        """Whether the address entitles the account to what was given to that address at this time."""
        return self.is_verified or self.address_since <= given_at


@dataclass(frozen=True)
class User:
    """A Galaxy account; or, with an address and no account, an invitation. The table explains the fields."""

    id: int
    email: str | None
    former_email: str | None
    galaxy_user_id: int | None
    default_project: str | None
    active: bool
    chosen_project: str | None
    galaxy_created_at: float | None
    address_since: float
    verified: bool
    claimed_email: str | None
    named_at: float | None
    erased: bool

    @property
    def preferred_project(self) -> str | None:
        return self.chosen_project or self.default_project

    @property
    def address(self) -> str | None:
        """The one that the account showed last, confirmed or not."""
        return self.email or self.claimed_email

    @property
    def label(self) -> str:
        if self.claimed_email:
            return f"user {self.id} ({self.claimed_email}, unconfirmed)"
        return "anonymous" if self.id == ANONYMOUS_USER_ID else self.email or f"user {self.id}"

    def is_tied_to(self, account: GalaxyAccount) -> bool:
        """False where a restored or rebuilt Galaxy has given the same id to somebody else."""
        if self.galaxy_user_id != account.id:
            return False
        if self.galaxy_created_at is not None:
            return self.galaxy_created_at == account.created_at
        # Tied by the id alone: by release 0.1.0, or by hand.
        return account.created_at <= self.address_since or (
            bool(self.email) and self.email == account.address
        )


def normal_address(email: str) -> str:
    return email.strip().lower()


def find_user(connection: Connection, condition: ColumnElement[bool]) -> User | None:
    row = connection.execute(select(users).where(condition)).first()
    return User(*row) if row else None


def find_users(connection: Connection, *conditions: ColumnElement[bool]) -> list[User]:
    return [User(*row) for row in connection.execute(select(users).where(*conditions).order_by(users.c.id))]


def users_among(connection: Connection, column: Column[Any], values: Iterable[object]) -> list[User]:
    return [user for batch in in_batches(values) for user in find_users(connection, column.in_(batch))]


def find_claimant(connection: Connection, invited: User) -> User | None:
    """Who shows the address of this invitation, and has not been given it."""
    return find_user(connection, users.c.claimed_email == invited.email) if invited.email else None


def look_up(connection: Connection, who: Who) -> User | None:
    """None for an address that has not been seen."""
    if who == "anonymous":
        who = ANONYMOUS_USER_ID
    if isinstance(who, int) or re.fullmatch(r"[0-9]{1,9}", who):
        if user := find_user(connection, users.c.id == int(who)):
            return user
        raise NotFound(f"There is no user {int(who)}.")
    user = find_user(connection, users.c.email == normal_address(who)) if who.isprintable() else None
    if user is None and not is_email(who.strip()):
        raise InvalidRequest(f"{who!r} is not an e-mail address, a user's number or 'anonymous'.")
    return user


def get_user(connection: Connection, who: Who) -> User:
    if user := look_up(connection, who):
        return user
    raise NotFound(f"Nobody has the address {who}. `bursar user list` shows who is known.")


def create_user(connection: Connection, **values: Any) -> User:
    return get_user(connection, insert_row(connection, users, **{"active": True} | values))


def change_user(
    edit: Edit, user_id: int, action: str | None, project: str | None = None, /, **values: object
) -> User:
    """The action, if there is one, is recorded unless nothing changes: also in the history of a `project`."""
    user = get_user(edit.connection, user_id)
    if all(getattr(user, name) == value for name, value in values.items()):
        return user
    if action:
        after = {
            name: values[name] for name in _RECORDED if name in values and values[name] != getattr(user, name)
        }
        before = {name: getattr(user, name) for name in after}
        edit.record(action, before, after, user_id=user_id, project=project)
    edit.connection.execute(users.update().where(users.c.id == user_id).values(values))
    return get_user(edit.connection, user_id)


def untie_everyone(connection: Connection, **values: object) -> int:
    """How many were tied to a Galaxy account."""
    former = func.coalesce(users.c.claimed_email, users.c.former_email)
    # An erased user has no address to be found by. Their creation time matches nobody else.
    is_kept = users.c.erased & users.c.galaxy_created_at.is_not(None)
    tied = users.update().where(users.c.galaxy_user_id.is_not(None), ~is_kept)
    return connection.execute(tied.values(former_email=former, **UNTIED, **values)).rowcount


def forget_address(connection: Connection, address: str) -> None:
    """Wherever it is somebody's former or unconfirmed one."""
    for column in (users.c.former_email, users.c.claimed_email):
        connection.execute(users.update().where(column == address).values({column: None}))


def read_place(row: Row[Any]) -> Place:
    """Of a row of members."""
    if row.galaxy_groups is None:
        return Place(by_hand="manager" if row.manager else "member")
    groups = tuple(GalaxyGroup(*each) for each in json.loads(row.galaxy_groups))
    return Place(row.role_by_hand, row.role_by_groups, groups)


def places_of(connection: Connection, user_id: int) -> dict[str, Place]:
    """By project."""
    rows = connection.execute(select(members).filter_by(user_id=user_id).order_by(members.c.project))
    return {row.project: read_place(row) for row in rows}


def place_in(connection: Connection, project: str, user_id: int) -> Place:
    row = connection.execute(select(members).filter_by(project=project, user_id=user_id)).first()
    return read_place(row) if row else Place()


def roles_of(connection: Connection, user_id: int) -> dict[str, Role]:
    """By project."""
    return {project: place.role for project, place in places_of(connection, user_id).items()}


def role_in(connection: Connection, project: str, user_id: int) -> Role:
    return place_in(connection, project, user_id).role


def roles_by_hand_in(connection: Connection, project: str) -> dict[int, Role]:
    """By user. It leaves out those who are members only through Galaxy's groups."""
    rows = connection.execute(select(members).filter_by(project=project).order_by(members.c.user_id))
    return {row.user_id: role for row in rows if (role := read_place(row).by_hand)}


def set_role(edit: Edit, project: str, user_id: int, role: Role, *, demotes: bool = True) -> bool:
    """The one given by hand. Whether it changed. The transaction must have the turn to change people."""
    place = place_in(edit.connection, project, user_id)
    if place.by_hand == role or (place.by_hand == "manager" and not demotes):
        return False
    _write_place(edit.connection, project, user_id, place, replace(place, by_hand=role))
    _record_role(edit, project, user_id, place.by_hand, role)
    return True


def set_place_by_groups(edit: Edit, project: str, user_id: int, given: Place) -> None:
    """What was given by hand stays."""
    place = place_in(edit.connection, project, user_id)
    _write_place(edit.connection, project, user_id, place, replace(given, by_hand=place.by_hand))
    if place.by_groups != given.by_groups:
        _record_role(edit, project, user_id, place.by_groups, given.by_groups, " by group")


def _write_place(connection: Connection, project: str, user_id: int, before: Place, after: Place) -> None:
    key = {"project": project, "user_id": user_id}
    values = {
        "manager": after.role == "manager",
        "galaxy_groups": json.dumps(after.groups) if after.groups else None,
        "role_by_groups": after.by_groups,
        "role_by_hand": after.by_hand if after.groups else None,
    }
    if after.role is None:
        connection.execute(members.delete().filter_by(**key))
    elif before.role is None:
        connection.execute(members.insert(), key | values)
    else:
        connection.execute(members.update().filter_by(**key).values(values))


def _record_role(edit: Edit, project: str, user_id: int, before: Role, after: Role, how: str = "") -> None:
    action = "manager removed" if (before, after) == ("manager", "member") else f"{after} added"
    action = "member removed" if after is None else action
    edit.record(action + how, {"role": before}, {"role": after}, project=project, user_id=user_id)
