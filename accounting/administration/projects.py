"""Changes to projects, their members and their managers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from accounting.administration.authority import Subject, invited_id
from accounting.bank import Actor, BankError
from accounting.changes import Change, Edit, one_line, read_changes
from accounting.ledger.accounts import (
    allow,
    check_name,
    check_person,
    check_project,
    check_unused,
    close_accounts_shared_with,
    close_own_accounts,
    create_project,
    open_shared_account,
    set_project_active,
)
from accounting.names import personal_account_name
from accounting.tables import ANY_PROJECT, ANYONE, accounts, changes, grants, members, projects
from accounting.users import Role, Who, look_up, role_in, set_role


@dataclass(frozen=True)
class Project:
    name: str
    description: str
    active: bool
    member_count: int
    # Whether some account there allows everyone who is logged in.
    open_to_all: bool


@dataclass(frozen=True)
class Member:
    user_id: int
    manager: bool


_PROJECTS = select(
    projects,
    select(func.count()).where(members.c.project == projects.c.name).scalar_subquery(),
    select(grants.c.project)
    .where(grants.c.project.in_([projects.c.name, ANY_PROJECT]), grants.c.user_id == ANYONE, grants.c.allowed)
    .exists(),
).order_by(projects.c.name)


class Projects(Subject):
    def add(
        self,
        name: str,
        actor: Actor,
        *,
        members: Sequence[Who] = (),
        managers: Sequence[Who] = (),
        description: str = "",
        open_to_all: bool = False,
    ) -> int:
        """A project with an empty shared account. Returns how many members it has.

        One that has all that is asked for stays as it is.
        """
        with self._authority.editing(actor, "add projects", "gmkproject") as edit:
            check_name(name, "a project")
            if row := edit.connection.execute(_PROJECTS.where(projects.c.name == name)).first():
                found = Project(*row)
                _check_as_asked(edit.connection, found, members, managers, description, open_to_all)
                return found.member_count
            add_project(edit, name, description, open_to_all)
            return sum(
                join_project(edit, name, invited_id(edit, who), who in managers)
                for who in (*managers, *members)
            )

    def add_defaults(self, project: str, anonymous_project: str | None, actor: Actor) -> list[str]:
        """Those of the site's default projects that were missing. Gold has its own."""
        if not self._authority.has_ledger:
            return []
        with self._authority.editing(actor, "add projects") as edit:
            existing = set(edit.connection.scalars(select(projects.c.name)))
            missing = [
                name for name in dict.fromkeys([project, anonymous_project]) if name and name not in existing
            ]
            for name in missing:
                # Anyone may use the default project, though it has nothing to spend until it is given hours.
                add_project(edit, name, open_to_all=name == project)
            return missing

    def all(self) -> list[Project]:
        with self._authority.reading("glsproject") as connection:
            return [Project(*row) for row in connection.execute(_PROJECTS)]

    def get(self, name: str) -> Project:
        with self._reading(name) as connection:
            return Project(*connection.execute(_PROJECTS.where(projects.c.name == name)).one())

    def members(self, name: str) -> list[Member]:
        query = select(members.c.user_id, members.c.manager).filter_by(project=name).order_by("user_id")
        with self._reading(name) as connection:
            return [Member(*row) for row in connection.execute(query)]

    def history(self, name: str) -> list[Change]:
        with self._reading(name) as connection:
            return read_changes(connection, changes.c.project == name)

    def set_active(self, name: str, active: bool, actor: Actor) -> None:
        """A disabled project takes no new holds. Running jobs are still charged."""
        tool = "gchproject -A" if active else "gchproject -I"
        with self._authority.editing(actor, "enable or disable projects", tool) as edit:
            check_project(edit.connection, name)
            set_project_active(edit, name, active)

    def add_members(self, name: str, whom: Sequence[Who], actor: Actor, *, manager: bool = False) -> None:
        what, project = ("appoint managers", None) if manager else ("add members", name)
        with self._authority.editing(actor, what, "gchproject --addUsers", as_manager_of=project) as edit:
            if not all("@" in str(who) for who in whom):
                # A manager sees the members' addresses, and could read everybody's by counting.
                actor.require_administrator("add members by number, and not by address")
            check_project(edit.connection, name)
            for user_id in sorted(invited_id(edit, who) for who in whom):
                join_project(edit, name, user_id, manager)

    def remove_members(self, name: str, whom: Sequence[Who], actor: Actor) -> list[Who]:
        """Also closes to them the accounts that name them in this project. The credits stay.

        Returns those who were removed, and so not those who had no place there.
        """
        with self._authority.editing(
            actor, "remove members", "gchproject --delUsers", as_manager_of=name
        ) as edit:
            connection = edit.connection
            check_project(connection, name)
            removed = []
            for user_id, who in _known(connection, whom):
                if role_in(connection, name, user_id) == "manager":
                    actor.require_administrator("remove managers")
                closed = close_own_accounts(connection, name, user_id)
                if not set_role(edit, name, user_id, None):
                    if not closed:
                        continue
                    edit.record(
                        "member removed", {"accounts": closed}, {"accounts": 0}, project=name, user_id=user_id
                    )
                close_accounts_shared_with(connection, name, user_id)
                removed.append(who)
            return removed

    def remove_managers(self, name: str, whom: Sequence[Who], actor: Actor) -> list[Who]:
        """They stay members. Returns those who were managers."""
        with self._authority.editing(actor, "remove managers", "goldsh ProjectUser Modify") as edit:
            check_project(edit.connection, name)
            return [
                who
                for user_id, who in _known(edit.connection, whom)
                if role_in(edit.connection, name, user_id) == "manager"
                and set_role(edit, name, user_id, "member")
            ]

    @contextmanager
    def _reading(self, name: str) -> Iterator[Connection]:
        with self._authority.reading("glsproject") as connection:
            check_project(connection, name)
            yield connection


def _known(connection: Connection, whom: Sequence[Who]) -> list[tuple[int, Who]]:
    """Each user once, by id, without the addresses that nobody has."""
    return sorted({user.id: who for who in whom if (user := look_up(connection, who))}.items())


def _check_as_asked(
    connection: Connection,
    project: Project,
    members: Sequence[Who],
    managers: Sequence[Who],
    description: str,
    open_to_all: bool,
) -> None:
    """The name may be somebody else's project, so `add` lets nobody into one that exists."""
    name, taken = project.name, f"There is already a project {project.name}"
    if description and one_line(description) != project.description:
        raise BankError(f"{taken}, with another description.")
    if open_to_all and not project.open_to_all:
        remedy = f"bursar account allow {name} -p {name} --anyone"
        raise BankError(f"{taken}, which is not open to all. To open it, run `{remedy}`.")
    for wanted, whom in (("manager", managers), ("member", members)):
        for who in whom:
            user = look_up(connection, who)
            if user is None or role_in(connection, name, user.id) not in (wanted, "manager"):
                remedy = f"bursar project {wanted} add"
                raise BankError(f"{taken}, of which {who} is not a {wanted}. Add them with `{remedy}`.")


def add_project(edit: Edit, name: str, description: str = "", open_to_all: bool = False) -> None:
    check_unused(edit.connection, name, "a project")
    if not create_project(edit.connection, name, one_line(description)):
        raise BankError(f"There is already a project {name}.")
    action = "project added, open to all" if open_to_all else "project added"
    edit.record(action, project=name, after={"active": True, "open": open_to_all})
    if open_to_all:
        account_id = open_shared_account(edit.connection, name)
        allow(edit.connection, account_id, name, ANYONE)


def join_project(edit: Edit, name: str, user_id: int, manager: bool) -> bool:
    """Whether the user is a new member or a new manager. A manager is never demoted."""
    check_person(user_id)
    own = edit.connection.scalar(select(accounts.c.id).filter_by(name=personal_account_name(name, user_id)))
    # Somebody who comes back gets their personal account back.
    if own and role_in(edit.connection, name, user_id) is None:
        allow(edit.connection, own, name, user_id)
    role: Role = "manager" if manager else "member"
    return set_role(edit, name, user_id, role, demotes=False)
