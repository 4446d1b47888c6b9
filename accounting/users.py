"""A user of the books, the Galaxy account behind one, and the rows in which users are kept."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from accounting.bank import Actor, NotFound
from accounting.changes import record_change
from accounting.tables import users

# Everyone who is not logged in. The first migration makes this row.
ANONYMOUS_USER_ID = 1
# Somebody never seen, for asking a bank what a newcomer could spend without creating one.
NEWCOMER_ID = 0


@dataclass(frozen=True)
class GalaxyAccount:
    """As Galaxy has it now. Times are seconds since the epoch."""

    id: int
    created_at: float
    # None while Galaxy waits for it to be activated.
    email: str | None
    # When the account took this address.
    address_since: float
    # Whether activation or an identity provider vouches for the address.
    is_verified: bool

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


def get_user(connection: Connection, user_id: int) -> User:
    user = find_user(connection, users.c.id == user_id)
    if user is None:
        raise NotFound(f"There is no user {user_id}.")
    return user


def create_user(connection: Connection, **values: Any) -> User:
    result = connection.execute(users.insert().values(active=True, **values))
    assert result.inserted_primary_key
    return get_user(connection, result.inserted_primary_key[0])


def change_user(
    connection: Connection, now: float, user_id: int, actor: Actor, action: str | None, **values: object
) -> User:
    """The action, if there is one, is recorded unless nothing changes."""
    user = get_user(connection, user_id)
    if all(getattr(user, name) == value for name, value in values.items()):
        return user
    if action:
        record_change(connection, int(now), actor, action, user_id=user_id)
    connection.execute(users.update().where(users.c.id == user_id).values(values))
    return get_user(connection, user_id)
