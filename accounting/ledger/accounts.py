"""The rows of accounts and projects: naming, finding and opening them."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from accounting.bank import BankError, InvalidRequest, NotFound, UnknownProject
from accounting.database import insert_if_absent
from accounting.names import PROJECT_NAME_RULE, is_project_name, personal_account_name
from accounting.people import ANONYMOUS_USER_ID
from accounting.tables import (
    MEMBERS,
    accounts,
    grants,
    projects,
)
from accounting.users import Who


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
    account_id: int | None = None
    if name.isprintable():
        account_id = connection.scalar(select(accounts.c.id).filter_by(name=name))
    if account_id is None:
        raise NotFound(f"There is no account {name!r}. `bursar balance` lists the accounts.")
    return account_id


def create_project(connection: Connection, name: str, description: str = "") -> bool:
    """Whether it is new."""
    is_new = insert_if_absent(connection, projects, name=name, description=description, active=True)
    if is_new:
        open_shared_account(connection, name)
    return is_new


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
        insert_if_absent(
            connection, grants, project=project, user_id=user_id, account_id=account_id, allowed=True
        )
    return account_id
