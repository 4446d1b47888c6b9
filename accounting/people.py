"""Who is who. Every bank knows a person by the opaque id given here."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from accounting.bank import Actor, BankError, InvalidRequest
from accounting.binding import (
    GALAXY,
    UNTIED,
    Binding,
    holder_of,
    is_uncontested,
    is_up_to_date,
    user_with_id_of,
)
from accounting.changes import Change, read_changes, record_change
from accounting.database import Database, in_batches
from accounting.gold.tables import addresses as gold_addresses
from accounting.gold.tables import bookings as gold_bookings
from accounting.names import PROJECT_NAME_RULE, is_email, is_project_name
from accounting.tables import changes, members, projects, users, vouching
from accounting.users import (
    ANONYMOUS_USER_ID,
    NEWCOMER_ID,
    GalaxyAccount,
    User,
    change_user,
    create_user,
    find_user,
    find_users,
    get_user,
    normal_address,
)

__all__ = [
    "ANONYMOUS_USER_ID",
    "NEWCOMER_ID",
    "GalaxyAccount",
    "Invitation",
    "People",
    "User",
    "Vouching",
    "invite_all",
]

_TAKE_TURN = select(users.c.id).where(users.c.id == ANONYMOUS_USER_ID).with_for_update()


class Vouching(NamedTuple):
    """What stands behind the addresses of a Galaxy."""

    # It mails a link to each new address.
    by_activation: bool = False
    # Nobody can register, so an account's first address comes from an identity provider or an administrator.
    by_provider: bool = False


@dataclass(frozen=True)
class Invitation:
    """An address that was given something, and that no Galaxy account has been tied to."""

    user: User
    projects: list[str]
    # Whose account was last seen with the address.
    claimant: User | None

    @property
    def awaits_confirmation(self) -> bool:
        return self.claimant is not None and self.claimant.address_since > self.user.address_since


class People:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock
        self._noted_vouching: Vouching | None = None

    def identify(self, account: GalaxyAccount) -> User:
        """The user behind a Galaxy account, brought up to date with it."""
        with self._database.reading() as connection:
            user = user_with_id_of(connection, account)
            if user and is_up_to_date(connection, user, account):
                return user
        with self._changing() as connection:
            return Binding(connection, self._clock(), account).bind()

    def recognise(self, account: GalaxyAccount) -> User | None:
        """As `identify`, but a newcomer is neither created nor bound, unless their address is in dispute."""
        with self._database.reading() as connection:
            if user := user_with_id_of(connection, account):
                if is_up_to_date(connection, user, account):
                    return user
            elif is_uncontested(connection, account, holder := holder_of(connection, account.address)):
                return holder
        return self.identify(account)

    def note_chosen_project(self, user: User, project: str | None) -> None:
        """Copies the choice from Galaxy, so that commands can show it."""
        project = project if project and is_project_name(project) else None
        if project != user.chosen_project and not user.erased:
            with self._changing() as connection:
                action = f"chose {project} as default project" if project else "chose no default project"
                self._change(connection, user.id, GALAXY, action, chosen_project=project)

    def note_vouching(self, how: Vouching) -> None:
        """Copies it from Galaxy's settings, so that commands judge an address as the runner does."""
        if how != self._noted_vouching and how != self.vouching():
            with self._changing() as connection:
                connection.execute(vouching.delete())
                connection.execute(vouching.insert().values(how._asdict()))
        self._noted_vouching = how

    def vouching(self) -> Vouching:
        with self._database.reading() as connection:
            return Vouching(*connection.execute(select(vouching)).first() or ())

    def anonymous(self) -> User:
        return self.get(ANONYMOUS_USER_ID)

    def find(self, email: str) -> User | None:
        with self._database.reading() as connection:
            return holder_of(connection, normal_address(email))

    def get(self, user_id: int) -> User:
        with self._database.reading() as connection:
            return get_user(connection, user_id)

    def labels(self, user_ids: Collection[int]) -> dict[int, str]:
        """What to call each of these users in a report."""
        wanted = set(user_ids)
        labels = {user_id: f"user {user_id}" for user_id in wanted}
        with self._database.reading() as connection:
            for batch in in_batches(wanted):
                labels.update((user.id, user.label) for user in find_users(connection, users.c.id.in_(batch)))
        return labels

    def everyone(self) -> list[User]:
        with self._database.reading() as connection:
            return find_users(connection)

    def former_holders(self, email: str) -> list[User]:
        """Those who had this address before their present one."""
        with self._database.reading() as connection:
            return find_users(connection, users.c.former_email == normal_address(email))

    def claimant_of(self, user: User) -> User | None:
        """Who shows the address of this invitation, and has not been given it."""
        with self._database.reading() as connection:
            return find_user(connection, users.c.claimed_email == user.email) if user.email else None

    def invitations(self, project: str | None = None) -> list[Invitation]:
        """All of them, or those to one project."""
        is_open = [users.c.galaxy_user_id.is_(None), users.c.email.is_not(None)]
        if project is not None:
            is_open.append(users.c.id.in_(select(members.c.user_id).filter_by(project=project)))
        places = select(members.c.user_id, members.c.project).order_by(members.c.project)
        with self._database.reading() as connection:
            claims = {each.claimed_email: each for each in find_users(connection, users.c.claimed_email > "")}
            found = {
                user.id: Invitation(user, [], claims.get(user.email))
                for user in find_users(connection, *is_open)
            }
            invited = members.c.user_id.in_(select(users.c.id).where(*is_open))
            for user_id, name in connection.execute(places.where(invited)):
                found[user_id].projects.append(name)
        return list(found.values())

    def history(self, user_id: int) -> list[Change]:
        with self._database.reading() as connection:
            return read_changes(connection, changes.c.user_id == user_id)

    def invite(self, email: str) -> User:
        """Whom to give what is meant for this address. An address that nobody has becomes an invitation."""
        if not is_email(email.strip()) and not self.find(email):
            raise InvalidRequest(f"{email!r} is not an e-mail address.")
        with self._changing() as connection:
            return _invite(connection, self._clock(), email)

    def confirm(self, user_ids: Collection[int], actor: Actor) -> list[User]:
        """Vouch for the account that has each invitation's address now, which is tied to it when next seen.

        The account that was seen with the address is not simply taken, since it may have given it up since.
        """
        confirmed = []
        with self._changing() as connection:
            for user in [get_user(connection, user_id) for user_id in user_ids]:
                invited = holder_of(connection, user.address)
                if invited is None or invited.galaxy_user_id is not None:
                    raise BankError(f"{user.label} has no pending invitation. Nobody was confirmed.")
                confirmed.append(
                    self._change(connection, invited.id, actor, "confirmed", **self._vouched_for())
                )
        return confirmed

    def await_confirmation(self, user: User, given_at: float) -> None:
        """For a bank that knew the user's address at this time, before their account had it."""
        with self._changing() as connection:
            if get_user(connection, user.id).email == user.email:
                action = "address awaits confirmation"
                self._change(connection, user.id, GALAXY, action, email=None, claimed_email=user.email)
                create_user(connection, email=user.email, address_since=given_at)

    def set_default_project(self, user_id: int, project: str | None, actor: Actor) -> User:
        if project is not None and not is_project_name(project):
            raise InvalidRequest(f"{project!r} is not a project name: use {PROJECT_NAME_RULE}.")
        with self._changing() as connection:
            action = f"default project set to {project}" if project else "default project cleared"
            return self._change(connection, user_id, actor, action, default_project=project)

    def set_active(self, user_id: int, active: bool, actor: Actor) -> User:
        """A disabled user gets no new holds. Running jobs are still charged.

        An invitation stands for the account that shows its address too. Once enabled, an erased user's
        address is recorded again.
        """
        action, values = ("enabled", {"erased": False}) if active else ("disabled", {})
        with self._changing() as connection:
            email = get_user(connection, user_id).email
            for claimant in find_users(connection, users.c.claimed_email == email) if email else []:
                self._change(connection, claimant.id, actor, action, active=active)
            return self._change(connection, user_id, actor, action, active=active, **values)

    def rebind(self, user_id: int, galaxy_user_id: int | None, actor: Actor) -> User:
        """Tie the user to another Galaxy account; for None, to the one that has their address now."""
        _refuse_anonymous(user_id)
        untied = UNTIED | self._vouched_for()
        with self._changing() as connection:
            if galaxy_user_id is None:
                if get_user(connection, user_id).email is None:
                    raise InvalidRequest(f"User {user_id} has no address to be found by: give a Galaxy id.")
                return self._change(connection, user_id, actor, "unbound", **untied)
            holder = find_user(connection, users.c.galaxy_user_id == galaxy_user_id)
            if holder and holder.id != user_id:
                self._change(connection, holder.id, actor, "unbound", **untied)
            tied = untied | {"galaxy_user_id": galaxy_user_id}
            return self._change(connection, user_id, actor, "rebound", **tied)

    def unbind_all(self, actor: Actor) -> int:
        """For a rebuilt Galaxy, whose ids mean other people: everyone is bound afresh by address."""
        with self._changing() as connection:
            record_change(connection, int(self._clock()), actor, "all users unbound")
            former = func.coalesce(users.c.claimed_email, users.c.former_email)
            # An erased user has no address to be found by. Their creation time matches nobody else.
            is_kept = users.c.erased & users.c.galaxy_created_at.is_not(None)
            unbind = users.update().where(users.c.galaxy_user_id.is_not(None), ~is_kept)
            values = UNTIED | self._vouched_for() | {"former_email": former}
            return connection.execute(unbind.values(values)).rowcount

    def erase(self, user_id: int, actor: Actor) -> User:
        """Forget who this was. The id stays in the journal, so the books still add up.

        So does the number of the Galaxy account, which would otherwise come back as a new user.
        """
        _refuse_anonymous(user_id)
        with self._changing() as connection:
            user = get_user(connection, user_id)
            _erase_from_texts(connection, user)
            connection.execute(members.delete().where(members.c.user_id == user_id))
            connection.execute(gold_addresses.delete().filter_by(user_id=user_id))
            if user.email:
                for column in (users.c.former_email, users.c.claimed_email):
                    connection.execute(users.update().where(column == user.email).values({column: None}))
            forgotten = dict.fromkeys(
                ["email", "former_email", "claimed_email", "named_at", "default_project", "chosen_project"]
            )
            state = {"active": False, "erased": True, "verified": False}
            return self._change(connection, user_id, actor, "erased", **state, **forgotten)

    @contextmanager
    def _changing(self) -> Iterator[Connection]:
        """Changes to people are rare and span rows, so they take turns, by locking the one fixed row."""
        with self._database.transaction() as connection:
            connection.execute(_TAKE_TURN)
            yield connection

    def _change(
        self, connection: Connection, user_id: int, actor: Actor, action: str, **values: object
    ) -> User:
        return change_user(connection, self._clock(), user_id, actor, action, **values)

    def _vouched_for(self) -> dict[str, object]:
        """Whoever has the address at this moment is the right person."""
        return {"address_since": self._clock(), "verified": True}


def invite_all(connection: Connection, now: float, emails: Collection[str]) -> dict[str, int]:
    """The ids for well-formed addresses, within a transaction that then has the turn to change people."""
    connection.execute(_TAKE_TURN)
    return {email: _invite(connection, now, email).id for email in dict.fromkeys(emails)}


def _invite(connection: Connection, now: float, email: str) -> User:
    user = holder_of(connection, normal_address(email))
    if user is None:
        return create_user(connection, email=normal_address(email), address_since=now)
    if user.galaxy_user_id is None:
        return user
    # The account may turn out to have left the address before now.
    return change_user(connection, now, user.id, GALAXY, None, named_at=now)


def _erase_from_texts(connection: Connection, user: User) -> None:
    """Projects' descriptions, and what Gold said of the user's charges."""
    in_gold = connection.scalars(select(gold_addresses.c.address).filter_by(user_id=user.id))
    for email in filter(None, {user.email, user.former_email, *in_gold}):
        address = re.compile(rf"(?<![\w.+-]){re.escape(email)}(?!\.?[\w-])", re.IGNORECASE)
        for key, column in (
            (projects.c.name, projects.c.description),
            (gold_bookings.c.key, gold_bookings.c.refusal),
        ):
            for name, text in connection.execute(select(key, column).where(column.contains("@"))).all():
                erased = address.sub(f"user {user.id}", text)
                if erased != text:
                    connection.execute(key.table.update().where(key == name).values({column: erased}))


def _refuse_anonymous(user_id: int) -> None:
    if user_id == ANONYMOUS_USER_ID:
        raise InvalidRequest("The anonymous user is not a person; it can only be disabled or enabled.")
