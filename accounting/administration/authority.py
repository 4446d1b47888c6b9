"""Who may make an administrative change, and the transaction in which it is made and recorded.

A site administrator may make any. A manager may make those that name their project, while both they and
the project are enabled. Any other user who is enabled may only make requests, and withdraw them.
"""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from sqlalchemy import Connection, select

from accounting import tickets
from accounting.bank import Actor, Bank, KeptByGold, NotAuthorized, NotFound, Unreachable
from accounting.changes import Edit
from accounting.database import Database
from accounting.ledger import Ledger
from accounting.ledger.accounts import check_project
from accounting.ledger.posting import Clock
from accounting.names import is_project_name
from accounting.people import People, invite, take_turn
from accounting.tables import members, projects, users
from accounting.users import User, Who, get_user, look_up, role_in


class Authority:
    """The gate to every change. A `gold_tool` is what to run instead when Gold is the bank."""

    def __init__(self, database: Database, bank: Bank, clock: Clock) -> None:
        self.bank = bank
        self.people = People(database, clock)
        self.has_ledger = isinstance(bank, Ledger)
        self._database = database
        self.clock = clock

    @contextmanager
    def editing(
        self,
        actor: Actor,
        what: str,
        gold_tool: str | None = None,
        *,
        as_manager_of: str | None = None,
        as_any_user: bool = False,
        dry_run: bool = False,
        takes_turn: bool = True,
    ) -> Iterator[Edit]:
        """Raises NotAuthorized. `what` ends the sentence "Only … may"."""
        self._refuse_with_gold(gold_tool)
        if not as_any_user and (as_manager_of is None or not self.has_ledger):
            actor.require_administrator(what)
        with self._database.transaction(dry_run=dry_run) as connection:
            # So that nobody loses their role, and no value changes, between the check and the record.
            if takes_turn:
                take_turn(connection)
            if actor.ticket:
                tickets.use_up(connection, actor.ticket, self.clock())
            if as_any_user:
                _require_user(connection, actor, what)
            elif not actor.is_administrator and as_manager_of not in managed_by(connection, actor):
                # The same whether or not the project exists.
                raise NotAuthorized(
                    f"Only a site administrator, or a manager of that project while it is enabled, "
                    f"may {what}. Ask one of them."
                )
            yield Edit(connection, self.clock(), actor)

    def void_ticket(self, ticket: str) -> None:
        with suppress(tickets.UsedTicket), self._database.transaction() as connection:
            tickets.use_up(connection, ticket, self.clock(), is_refused=True)

    def reading(self, gold_tool: str | None = None) -> AbstractContextManager[Connection]:
        self._refuse_with_gold(gold_tool)
        return self._database.reading()

    def _refuse_with_gold(self, gold_tool: str | None) -> None:
        if gold_tool and not self.has_ledger:
            raise KeptByGold(gold_tool)


class Subject:
    """The changes to one kind of thing."""

    def __init__(self, authority: Authority) -> None:
        self._authority = authority


def known_id(edit: Edit, who: Who) -> int:
    return get_user(edit.connection, who).id


def look_up_discreetly(edit: Edit, who: Who) -> User | None:
    """Only an administrator learns that a number is nobody's."""
    try:
        return look_up(edit.connection, who)
    except NotFound:
        if edit.actor.is_administrator:
            raise
        return None


def invited_id(edit: Edit, who: Who) -> int:
    """An address that nobody has becomes an invitation."""
    return invite(edit, str(who)).id if "@" in str(who) else known_id(edit, who)


def managed_by(connection: Connection, actor: Actor) -> set[str]:
    query = select(members.c.project).filter_by(user_id=actor.user_id, manager=True).join(projects)
    query = query.join(users, users.c.id == members.c.user_id).where(projects.c.active, users.c.active)
    return set(connection.scalars(query))


def require_oversight(connection: Connection, reader: Actor, project: str) -> None:
    """For reading what others did in a project. Its managers may, also while it is disabled."""
    if reader.is_administrator:
        check_project(connection, project)
    elif not (
        is_project_name(project)
        and _is_enabled_user(connection, reader)
        and role_in(connection, project, reader.user_id or 0) == "manager"
    ):
        raise NotAuthorized("Only a site administrator, or a manager of that project, may see this.")


def _require_user(connection: Connection, actor: Actor, what: str) -> None:
    if not (actor.is_administrator or _is_enabled_user(connection, actor)):
        raise NotAuthorized(f"Only a user who is not disabled may {what}. Ask a site administrator.")


def _is_enabled_user(connection: Connection, actor: Actor) -> bool:
    return bool(connection.scalar(select(users.c.active).filter_by(id=actor.user_id)))


def new_key() -> str:
    return f"manual:{secrets.token_hex(8)}"


@contextmanager
def once(key: str | None) -> Iterator[str]:
    """The key for an entry. After an outage nobody can tell whether it was made, so the error names it."""
    key = new_key() if key is None else key
    try:
        yield key
    except Unreachable as error:
        error.args = (f"{error} Repeat this with `--key {key}`, so that it is not done twice.",)
        raise
