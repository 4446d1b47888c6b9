"""Who is who. Every bank knows a person by the opaque id given here."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, select

from accounting.bank import Actor, InvalidRequest, NotFound
from accounting.changes import Change, read_changes, record_change
from accounting.database import Database, in_batches
from accounting.gold.tables import addresses as gold_addresses
from accounting.merging import hand_over
from accounting.names import PROJECT_NAME_RULE, is_email, is_project_name
from accounting.tables import changes, members, projects, users

# Everyone who is not logged in. The first migration makes this row.
ANONYMOUS_USER_ID = 1
# Somebody never seen, for asking a bank what a newcomer could spend without creating one.
NEWCOMER_ID = 0

_GALAXY = Actor("galaxy")
_BY_GALAXY_ID = select(users).where(users.c.galaxy_user_id == bindparam("galaxy_user_id"))
_TAKE_TURN = select(users.c.id).where(users.c.id == ANONYMOUS_USER_ID).with_for_update()


@dataclass(frozen=True)
class User:
    id: int
    # In lower case. None for the anonymous user, an erased one, or one whose address passed on.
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
    def label(self) -> str:
        return "anonymous" if self.id == ANONYMOUS_USER_ID else self.email or f"user {self.id}"


class People:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock

    def identify(self, galaxy_user_id: int, email: str) -> User:
        """The user behind a Galaxy account: bound by address at first sight, and by id ever after."""
        email = _normal(email)
        with self._database.reading() as connection:
            row = connection.execute(_BY_GALAXY_ID, {"galaxy_user_id": galaxy_user_id}).first()
        if row and row.email == (email or None):
            return User(*row)
        with self._changing() as connection:
            return _get(connection, self._bind(connection, galaxy_user_id, email or None))

    def recognise(self, galaxy_user_id: int, email: str | None) -> list[User]:
        """Whom `identify` would make one person of, changing nothing. The account's own user comes first."""
        with self._database.reading() as connection:
            bound = _find(connection, users.c.galaxy_user_id == galaxy_user_id)
            holder = _find(connection, users.c.email == _normal(email)) if email else None
        invited = holder if holder and holder.galaxy_user_id is None else None
        return [user for user in (bound, invited) if user]

    def note_chosen_project(self, user: User, project: str | None) -> None:
        """Copies the choice from Galaxy, so that commands can show it."""
        project = project if project and is_project_name(project) else None
        if project != user.chosen_project:
            with self._changing() as connection:
                action = f"chose {project} as default project" if project else "chose no default project"
                self._change(connection, user.id, _GALAXY, action, chosen_project=project)

    def anonymous(self) -> User:
        return self.get(ANONYMOUS_USER_ID)

    def find(self, email: str) -> User | None:
        with self._database.reading() as connection:
            return _find(connection, users.c.email == _normal(email))

    def get(self, user_id: int) -> User:
        with self._database.reading() as connection:
            return _get(connection, user_id)

    def labels(self, user_ids: Collection[int]) -> dict[int, str]:
        """What to call each of these users in a report."""
        wanted = set(user_ids)
        labels = {user_id: f"user {user_id}" for user_id in wanted}
        with self._database.reading() as connection:
            for batch in in_batches(wanted):
                query = select(users).where(users.c.id.in_(batch))
                labels.update((row.id, User(*row).label) for row in connection.execute(query))
        return labels

    def everyone(self) -> list[User]:
        with self._database.reading() as connection:
            return [User(*row) for row in connection.execute(select(users).order_by(users.c.id))]

    def former_holders(self, email: str) -> list[User]:
        """Those who had this address before another Galaxy account took it."""
        query = select(users).where(users.c.former_email == _normal(email)).order_by(users.c.id)
        with self._database.reading() as connection:
            return [User(*row) for row in connection.execute(query)]

    def history(self, user_id: int) -> list[Change]:
        with self._database.reading() as connection:
            return read_changes(connection, changes.c.user_id == user_id)

    def invite(self, email: str) -> User:
        """The user with this address, created if need be. The first Galaxy account to show it is bound."""
        if not is_email(email.strip()):
            raise InvalidRequest(f"{email!r} is not an e-mail address.")
        with self._changing() as connection:
            return _get(connection, _invite(connection, email))

    def set_default_project(self, user_id: int, project: str | None, actor: Actor) -> User:
        if project is not None and not is_project_name(project):
            raise InvalidRequest(f"{project!r} is not a project name: use {PROJECT_NAME_RULE}.")
        with self._changing() as connection:
            action = f"default project set to {project}" if project else "default project cleared"
            return self._change(connection, user_id, actor, action, default_project=project)

    def set_active(self, user_id: int, active: bool, actor: Actor) -> User:
        """A disabled user gets no new holds. Running jobs are still charged."""
        with self._changing() as connection:
            return self._change(
                connection, user_id, actor, "enabled" if active else "disabled", active=active
            )

    def rebind(self, user_id: int, galaxy_user_id: int | None, actor: Actor) -> User:
        """Tie the user to another Galaxy account; for None, to the next one seen with their address."""
        _refuse_anonymous(user_id)
        with self._changing() as connection:
            if galaxy_user_id is None:
                if _get(connection, user_id).email is None:
                    raise InvalidRequest(f"User {user_id} has no address to be found by: give a Galaxy id.")
                return self._change(connection, user_id, actor, "unbound", galaxy_user_id=None)
            holder = _find(connection, users.c.galaxy_user_id == galaxy_user_id)
            if holder and holder.id != user_id:
                self._change(connection, holder.id, actor, "unbound", galaxy_user_id=None)
            return self._change(connection, user_id, actor, "rebound", galaxy_user_id=galaxy_user_id)

    def unbind_all(self, actor: Actor) -> int:
        """For a rebuilt Galaxy, whose ids mean other people: everyone is bound afresh by address."""
        with self._changing() as connection:
            record_change(connection, int(self._clock()), actor, "all users unbound")
            unbind = users.update().where(users.c.galaxy_user_id.is_not(None)).values(galaxy_user_id=None)
            return connection.execute(unbind).rowcount

    def erase(self, user_id: int, actor: Actor) -> User:
        """Forget who this was. The id stays in the journal, so the books still add up."""
        _refuse_anonymous(user_id)
        with self._changing() as connection:
            connection.execute(members.delete().where(members.c.user_id == user_id))
            connection.execute(gold_addresses.delete().filter_by(user_id=user_id))
            _erase_from_descriptions(connection, _get(connection, user_id))
            forgotten = dict.fromkeys(
                ["email", "former_email", "galaxy_user_id", "default_project", "chosen_project"]
            )
            return self._change(connection, user_id, actor, "erased", active=False, **forgotten)

    @contextmanager
    def _changing(self) -> Iterator[Connection]:
        """Changes to people are rare and span rows, so they take turns, by locking the one fixed row."""
        with self._database.transaction() as connection:
            connection.execute(_TAKE_TURN)
            yield connection

    def _change(
        self, connection: Connection, user_id: int, actor: Actor, action: str, **values: object
    ) -> User:
        user = _get(connection, user_id)
        if any(getattr(user, name) != value for name, value in values.items()):
            record_change(connection, int(self._clock()), actor, action, user_id=user_id)
            connection.execute(users.update().where(users.c.id == user_id).values(values))
        return _get(connection, user_id)

    def _bind(self, connection: Connection, galaxy_user_id: int, email: str | None) -> int:
        user = _find(connection, users.c.galaxy_user_id == galaxy_user_id)
        holder = _find(connection, users.c.email == email) if email else None
        if holder and holder != user:
            if holder.galaxy_user_id is not None:
                # Only the address moves. Projects stay with the Galaxy account that had them.
                self._change(
                    connection, holder.id, _GALAXY, "address passed on", email=None, former_email=email
                )
            elif user:
                self._accept_invitation(connection, holder, user)
            else:
                return self._change(connection, holder.id, _GALAXY, "bound", galaxy_user_id=galaxy_user_id).id
        if user is None:
            return _create(connection, email, galaxy_user_id)
        return self._change(
            connection, user.id, _GALAXY, "address changed", email=email, former_email=None
        ).id

    def _accept_invitation(self, connection: Connection, invited: User, user: User) -> None:
        """A known user took an address that was given projects before anybody had shown it."""
        self._change(connection, invited.id, _GALAXY, f"merged into user {user.id}", email=None, active=False)
        if invited.active:
            hand_over(connection, int(self._clock()), _GALAXY, invited.id, user.id)


def invite_all(connection: Connection, emails: Collection[str]) -> dict[str, int]:
    """The ids for well-formed addresses, within a transaction that then has the turn to change people."""
    connection.execute(_TAKE_TURN)
    return {email: _invite(connection, email) for email in dict.fromkeys(emails)}


def _invite(connection: Connection, email: str) -> int:
    user = _find(connection, users.c.email == _normal(email))
    return user.id if user else _create(connection, _normal(email), None)


def _normal(email: str) -> str:
    return email.strip().lower()


def _erase_from_descriptions(connection: Connection, user: User) -> None:
    for email in filter(None, (user.email, user.former_email)):
        address = re.compile(rf"(?<![\w.+-]){re.escape(email)}(?!\.?[\w-])", re.IGNORECASE)
        for name, description in connection.execute(select(projects.c.name, projects.c.description)).all():
            if address.search(description):
                erased = address.sub(f"user {user.id}", description)
                connection.execute(projects.update().filter_by(name=name).values(description=erased))


def _refuse_anonymous(user_id: int) -> None:
    if user_id == ANONYMOUS_USER_ID:
        raise InvalidRequest("The anonymous user is not a person; it can only be disabled or enabled.")


def _find(connection: Connection, condition: ColumnElement[bool]) -> User | None:
    row = connection.execute(select(users).where(condition)).first()
    return User(*row) if row else None


def _get(connection: Connection, user_id: int) -> User:
    user = _find(connection, users.c.id == user_id)
    if user is None:
        raise NotFound(f"There is no user {user_id}.")
    return user


def _create(connection: Connection, email: str | None, galaxy_user_id: int | None) -> int:
    result = connection.execute(
        users.insert().values(email=email, galaxy_user_id=galaxy_user_id, active=True)
    )
    assert result.inserted_primary_key
    return int(result.inserted_primary_key[0])
