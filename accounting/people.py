"""Who is who. Every bank knows a person by the opaque id given here."""

import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from accounting import groups
from accounting.bank import InvalidRequest
from accounting.binding import (
    GALAXY,
    Binding,
    holder_of,
    is_uncontested,
    is_up_to_date,
)
from accounting.changes import Change, Edit, read_changes
from accounting.database import Database, in_batches
from accounting.names import is_email, is_project_name
from accounting.tables import changes, members, users, vouching
from accounting.users import (
    ANONYMOUS_USER_ID,
    NEWCOMER_ID,
    GalaxyAccount,
    GalaxyGroup,
    Place,
    User,
    Who,
    change_user,
    create_user,
    find_claimant,
    find_users,
    get_user,
    look_up,
    normal_address,
    users_among,
)

__all__ = [
    "ANONYMOUS_USER_ID",
    "NEWCOMER_ID",
    "GalaxyAccount",
    "Invitation",
    "People",
    "User",
    "Vouching",
]

_TAKE_TURN = select(users.c.id).where(users.c.id == ANONYMOUS_USER_ID).with_for_update()
_BY_GALAXY_ID = select(users, groups.HAS_RULES).where(users.c.galaxy_user_id == bindparam("galaxy_user_id"))
_USER_AS_ACTOR = re.compile(r"user ([0-9]{1,9})")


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

    @property
    def is_confirmed(self) -> bool:
        """Until an account is seen that took the address afterwards."""
        return (self.user.verified or self.claimant is not None) and not self.awaits_confirmation


class People:
    """The users, kept in step with Galaxy. Changes by hand are the administration's."""

    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock
        self._noted_vouching: Vouching | None = None
        self._has_group_rules: bool | None = None

    def identify(self, account: GalaxyAccount) -> User:
        """The user behind a Galaxy account, brought up to date with it and with its groups."""
        with self._database.reading() as connection:
            user = self._user_with_id_of(connection, account)
            is_current = user is not None and is_up_to_date(connection, user, account)
        if not (user and is_current):
            with self._changing() as edit:
                user = Binding(edit.connection, edit.now, edit.actor, account).bind()
        return self._with_groups(user, account)

    def recognise(self, account: GalaxyAccount) -> User | None:
        """As `identify`, but a newcomer is neither created nor bound.

        They are if their address is in dispute, or a group makes them a member.
        """
        with self._database.reading() as connection:
            user = self._user_with_id_of(connection, account)
            holder = None if user else holder_of(connection, account.address)
            is_settled = (
                is_up_to_date(connection, user, account)
                if user
                else is_uncontested(connection, account, holder)
            )
        if not is_settled:
            return self.identify(account)
        if user:
            return self._with_groups(user, account)
        held = account.read_groups() if self._has_group_rules and account.read_groups else ()
        return self.identify(account) if held and self.rules_for(held).places(held) else holder

    def follow_groups(self, user_id: int, held: Collection[GalaxyGroup]) -> None:
        """Give the user the places that these groups bring, and take those that others brought."""
        with self._database.reading() as connection:
            if not groups.differences(connection, user_id, held):
                return
        with self._changing() as edit:
            if not get_user(edit.connection, user_id).erased:
                groups.follow(edit, user_id, held)

    def has_group_rules(self) -> bool:
        self._has_group_rules = bool(self._database.rows(select(groups.HAS_RULES))[0][0])
        return self._has_group_rules

    def had_group_rules(self) -> bool:
        """When a user was last met, which takes no statement."""
        return self.has_group_rules() if self._has_group_rules is None else self._has_group_rules

    def group_rules(self) -> list[groups.GroupRule]:
        with self._database.reading() as connection:
            return groups.read_rules(connection)

    def rules_for(self, held: Collection[GalaxyGroup]) -> groups.RuleBook:
        with self._database.reading() as connection:
            return groups.rules_for(connection, held)

    def places_by_groups(self, user_ids: Collection[int] | None) -> dict[int, dict[str, Place]]:
        with self._database.reading() as connection:
            return groups.places_by_groups(connection, user_ids)

    def note_chosen_project(self, user: User, project: str | None) -> None:
        """Copies the choice from Galaxy, so that commands can show it."""
        project = project if project and is_project_name(project) else None
        if project != user.chosen_project and not user.erased:
            with self._changing() as edit:
                action = f"chose {project} as default project" if project else "chose no default project"
                change_user(edit, user.id, action, chosen_project=project)

    def note_vouching(self, how: Vouching) -> None:
        """Copies it from Galaxy's settings, so that commands judge an address as the runner does."""
        if how != self._noted_vouching and how != self.vouching():
            with self._changing() as edit:
                edit.connection.execute(vouching.delete())
                edit.connection.execute(vouching.insert().values(how._asdict()))
        self._noted_vouching = how

    def vouching(self) -> Vouching:
        with self._database.reading() as connection:
            return Vouching(*connection.execute(select(vouching)).first() or ())

    def anonymous(self) -> User:
        return self.get(ANONYMOUS_USER_ID)

    def find(self, email: str) -> User | None:
        with self._database.reading() as connection:
            return holder_of(connection, normal_address(email))

    def look_up(self, who: Who) -> User | None:
        """None for an address that has not been seen."""
        with self._database.reading() as connection:
            return look_up(connection, who)

    def get(self, who: Who) -> User:
        with self._database.reading() as connection:
            return get_user(connection, who)

    def labels(self, user_ids: Collection[int]) -> dict[int, str]:
        """What to call each of these users in a report."""
        labels = {user_id: f"user {user_id}" for user_id in user_ids}
        return labels | {user_id: user.label for user_id, user in self.by_id(labels.keys()).items()}

    def actor_labels(self, names: Collection[str]) -> dict[str, str]:
        """What to call those who made changes. The record has a user of the page by number."""
        ids = {name: int(found[1]) for name in names if (found := _USER_AS_ACTOR.fullmatch(name))}
        labels = self.labels(ids.values()) if ids else {}
        return {name: labels[ids[name]] if name in ids else name for name in names}

    def by_id(self, user_ids: Collection[int]) -> dict[int, User]:
        with self._database.reading() as connection:
            return {user.id: user for user in users_among(connection, users.c.id, user_ids)}

    def galaxy_ids(self, user_ids: Collection[int]) -> dict[int, int | None]:
        query = select(users.c.id, users.c.galaxy_user_id)
        with self._database.reading() as connection:
            found = (connection.execute(query.where(users.c.id.in_(batch))) for batch in in_batches(user_ids))
            return {user_id: galaxy_id for rows in found for user_id, galaxy_id in rows}

    def latest_tied(self, most: int) -> list[User]:
        query = select(users).where(users.c.galaxy_user_id.is_not(None)).order_by(users.c.id.desc())
        return [User(*row) for row in self._database.rows(query.limit(most))]

    def managers_of(self, project: str) -> list[User]:
        managers = select(members.c.user_id).filter_by(project=project, manager=True)
        with self._database.reading() as connection:
            return find_users(connection, users.c.id.in_(managers))

    def everyone(self) -> list[User]:
        with self._database.reading() as connection:
            return find_users(connection)

    def former_holders(self, email: str) -> list[User]:
        """Those who had this address before their present one."""
        with self._database.reading() as connection:
            return find_users(connection, users.c.former_email == normal_address(email))

    def claimant_of(self, user: User) -> User | None:
        with self._database.reading() as connection:
            return find_claimant(connection, user)

    def invitations(self, project: str | None = None) -> list[Invitation]:
        """All of them, or those to one project."""
        with self._database.reading() as connection:
            return read_invitations(connection, project)

    def history(self, user_id: int) -> list[Change]:
        with self._database.reading() as connection:
            return read_changes(connection, changes.c.user_id == user_id)

    def invite(self, email: str) -> User:
        """Whom to give what is meant for this address. An address that nobody has becomes an invitation."""
        with self._changing() as edit:
            return invite(edit, email)

    def await_confirmation(self, user: User, given_at: float) -> None:
        """For a bank that knew the user's address at this time, before their account had it."""
        with self._changing() as edit:
            if get_user(edit.connection, user.id).email == user.email:
                action = "address awaits confirmation"
                change_user(edit, user.id, action, email=None, claimed_email=user.email)
                create_user(edit.connection, email=user.email, address_since=given_at)

    def _user_with_id_of(self, connection: Connection, account: GalaxyAccount) -> User | None:
        """The same statement says whether there are rules, so a site with none pays nothing."""
        row = connection.execute(_BY_GALAXY_ID, {"galaxy_user_id": account.id}).first()
        self._has_group_rules = bool(row[-1] if row else connection.scalar(select(groups.HAS_RULES)))
        return User(*row[:-1]) if row else None

    def _with_groups(self, user: User, account: GalaxyAccount) -> User:
        if self._has_group_rules and account.read_groups and not user.erased:
            self.follow_groups(user.id, account.read_groups())
        return user

    @contextmanager
    def _changing(self) -> Iterator[Edit]:
        with self._database.transaction() as connection:
            take_turn(connection)
            yield Edit(connection, self._clock(), GALAXY)


def take_turn(connection: Connection) -> None:
    """Changes to people, roles and rules are rare and span rows, so they all lock one fixed row first."""
    connection.execute(_TAKE_TURN)


def read_invitations(connection: Connection, project: str | None) -> list[Invitation]:
    is_open = [users.c.galaxy_user_id.is_(None), users.c.email.is_not(None)]
    if project is not None:
        is_open.append(users.c.id.in_(select(members.c.user_id).filter_by(project=project)))
    claims = {each.claimed_email: each for each in find_users(connection, users.c.claimed_email > "")}
    found = {
        user.id: Invitation(user, [], claims.get(user.email)) for user in find_users(connection, *is_open)
    }
    places = select(members.c.user_id, members.c.project).order_by(members.c.project)
    invited = members.c.user_id.in_(select(users.c.id).where(*is_open))
    for user_id, name in connection.execute(places.where(invited)):
        found[user_id].projects.append(name)
    return list(found.values())


def invite(edit: Edit, email: str) -> User:
    user = holder_of(edit.connection, normal_address(email)) if email.isprintable() else None
    if user is None:
        if not is_email(email.strip()):
            raise InvalidRequest(f"{email!r} is not an e-mail address.")
        return create_user(edit.connection, email=normal_address(email), address_since=edit.now)
    if user.galaxy_user_id is None:
        return user
    # The account may turn out to have left the address before now.
    return change_user(edit, user.id, None, named_at=edit.now)
