"""The rows of projects and accounts, and the rules that open an account to users and machines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select

from accounting.bank import BankError, InvalidRequest, NotFound, UnknownProject
from accounting.changes import Edit
from accounting.database import insert_if_absent, insert_row
from accounting.database.sql import redact_column
from accounting.ledger.allowances import has_free_tier
from accounting.names import PROJECT_NAME_RULE, is_project_name, personal_account_name
from accounting.tables import ANY_PROJECT, MEMBERS, accounts, grants, machines, projects
from accounting.users import ANONYMOUS_USER_ID, Who, role_in, roles_of


@dataclass(frozen=True)
class AccountRef:
    """A project's shared account, a user's personal one in that project, or any account by name."""

    project: str | None = None
    # Only the administration takes an address here.
    user: Who | None = None
    name: str | None = None

    @property
    def account_name(self) -> str:
        if self.name is not None:
            return self.name
        if self.project is None:
            raise InvalidRequest("Name a project or an account.")
        return self.project if self.user is None else personal_account_name(self.project, int(self.user))


def check_name(name: str, what: str) -> None:
    if not is_project_name(name):
        raise InvalidRequest(f"{name!r} cannot be the name of {what}: use {PROJECT_NAME_RULE}.")


def check_unused(connection: Connection, name: str, what: str) -> None:
    """Projects and accounts share their names, and two that differ only in case would be confused."""
    check_name(name, what)
    for kind, column in (("a project", projects.c.name), ("an account", accounts.c.name)):
        if taken := connection.scalar(select(column).where(func.lower(column) == name.lower())):
            raise BankError(f"There is already {kind} {taken}.")


def check_project(connection: Connection, name: str) -> None:
    if not is_project_name(name) or connection.scalar(select(projects.c.name).filter_by(name=name)) is None:
        raise UnknownProject(f"There is no project {name!r}. `bursar project list` shows those there are.")


def check_person(user_id: int) -> None:
    if user_id == ANONYMOUS_USER_ID:
        raise InvalidRequest("Anonymous users spend only the shared hours of `defaults.anonymous_project`.")


def resolve(connection: Connection, account: AccountRef, *, create: bool = False) -> int:
    """The account's id. `create` opens a personal account, or opens it to its owner again."""
    name = account.account_name
    if account.name is None and account.project is not None:
        check_project(connection, account.project)
        if create and account.user is not None:
            check_person(int(account.user))
            return open_personal_account(connection, account.project, int(account.user))
    account_id = account_id_of(connection, name) if name.isprintable() else None
    if account_id is None:
        raise NotFound(f"There is no account {name!r}. `bursar balance` lists the accounts.")
    return account_id


def is_closed_to_owner(connection: Connection, account: AccountRef) -> bool:
    """Whether it is a personal account that `resolve` would have to open."""
    if account.name is not None or account.user is None or not is_project_name(account.project or ""):
        return False
    rule = select(grants).filter_by(project=account.project, user_id=int(account.user)).join(accounts)
    return connection.execute(rule.where(accounts.c.name == account.account_name)).first() is None


def create_project(connection: Connection, name: str, description: str = "") -> bool:
    """Whether it is new."""
    is_new = insert_if_absent(connection, projects, name=name, description=description, active=True)
    if is_new:
        open_shared_account(connection, name)
    return is_new


def set_project_active(edit: Edit, name: str, active: bool) -> None:
    flip = projects.update().filter_by(name=name, active=not active).values(active=active)
    if edit.connection.execute(flip).rowcount:
        action = "project enabled" if active else "project disabled"
        edit.record(action, {"active": not active}, {"active": active}, project=name)


def redact_descriptions(connection: Connection, redact: Callable[[str], str]) -> None:
    redact_column(connection, projects.c.description, redact)


def create_account(connection: Connection, name: str) -> int:
    return insert_row(connection, accounts, name=name)


def open_shared_account(connection: Connection, project: str) -> int:
    return _open(connection, project, project, MEMBERS)


def open_personal_account(connection: Connection, project: str, user_id: int) -> int:
    return _open(connection, personal_account_name(project, user_id), project, user_id)


def _open(connection: Connection, name: str, project: str, user_id: int) -> int:
    find = select(accounts.c.id).filter_by(name=name)
    # Looking first spares PostgreSQL an id for each repeat.
    is_new = connection.scalar(find) is None and insert_if_absent(connection, accounts, name=name)
    account_id: int = connection.execute(find).scalar_one()
    if is_new or user_id != MEMBERS:
        allow(connection, account_id, project, user_id)
    return account_id


def allow(connection: Connection, account_id: int, project: str, user_id: int) -> None:
    """An exclusion stays."""
    insert_if_absent(
        connection, grants, project=project, user_id=user_id, account_id=account_id, allowed=True
    )


def read_rule(connection: Connection, **rule: object) -> bool | None:
    """A rule is named by `account_id`, and either `machine`, or `project` and `user_id`."""
    table = machines if "machine" in rule else grants
    return connection.scalar(select(table.c.allowed).filter_by(**rule))


def write_rule(connection: Connection, allowed: bool | None, **rule: object) -> None:
    """None drops it."""
    table = machines if "machine" in rule else grants
    if allowed is None:
        connection.execute(table.delete().filter_by(**rule))
    elif not insert_if_absent(connection, table, allowed=allowed, **rule):
        connection.execute(table.update().filter_by(**rule).values(allowed=allowed))


def reopen_personal_account(connection: Connection, project: str, user_id: int) -> None:
    """Somebody who comes back gets it back."""
    if own := account_id_of(connection, personal_account_name(project, user_id)):
        allow(connection, own, project, user_id)


def close_own_accounts(connection: Connection, project: str, user_id: int) -> int:
    """Those that name the user in this project, who has not left it yet. Returns how many there were."""
    closing = grants.delete().filter_by(project=project, user_id=user_id, allowed=True)
    if has_free_tier(connection, project) and role_in(connection, project, user_id):
        # They become a user like any other, and so go on drawing.
        own = select(accounts.c.id).filter_by(name=personal_account_name(project, user_id))
        closing = closing.where(grants.c.account_id.not_in(own))
    return connection.execute(closing).rowcount


def close_accounts_shared_with(connection: Connection, name: str, user_id: int) -> None:
    """Whoever has left all the projects that share an account keeps no way to it through one of them."""
    for_members = select(grants.c.account_id, grants.c.project).filter_by(user_id=MEMBERS, allowed=True)
    joined = set(roles_of(connection, user_id))
    for account_id in connection.scalars(for_members.filter_by(project=name)).all():
        sharing = {row.project for row in connection.execute(for_members.filter_by(account_id=account_id))}
        if not sharing & joined:
            by_name = grants.delete().filter_by(account_id=account_id, user_id=user_id, allowed=True)
            connection.execute(by_name.where(grants.c.project.in_(sharing - {ANY_PROJECT})))


def move_rule(connection: Connection, rule: Row[Any], heir_id: int) -> None:
    """`rule` is a row of grants, with its account's name. A personal account is renamed for the heir."""
    on_account = {"project": rule.project, "account_id": rule.account_id}
    if connection.execute(select(grants).filter_by(user_id=heir_id, **on_account)).first():
        if not rule.allowed:
            connection.execute(grants.update().filter_by(user_id=heir_id, **on_account).values(allowed=False))
        return
    connection.execute(grants.update().filter_by(user_id=rule.user_id, **on_account).values(user_id=heir_id))
    if rule.name == personal_account_name(rule.project, rule.user_id):
        name = personal_account_name(rule.project, heir_id)
        if account_id_of(connection, name) is None:
            connection.execute(accounts.update().filter_by(id=rule.account_id).values(name=name))


def account_id_of(connection: Connection, name: str) -> int | None:
    return connection.scalar(select(accounts.c.id).filter_by(name=name))


def is_personal_in(project: str) -> ColumnElement[bool]:
    # Not LIKE, which ignores case on SQLite.
    return func.substr(accounts.c.name, 1, len(project) + 1) == f"{project}/"
