"""Changes to projects, their members and their managers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sqlalchemy import Connection, func, select, true

from accounting.administration.authority import Subject, invited_id, look_up_discreetly, require_oversight
from accounting.bank import Actor, BankError
from accounting.changes import Change, Edit, one_line, read_changes, read_latest_changes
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
    reopen_personal_account,
    set_project_active,
)
from accounting.tables import ANY_PROJECT, ANYONE, MEMBERS, changes, grants, members, projects
from accounting.users import Place, Role, Who, get_user, look_up, place_in, read_place, role_in, set_role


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
    # Those of Galaxy's groups and roles that make them a member, as in "group training-1".
    groups: tuple[str, ...] = ()
    by_hand: bool = True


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
        query = select(members).filter_by(project=name).order_by("user_id")
        with self._reading(name) as connection:
            places = {row.user_id: read_place(row) for row in connection.execute(query)}
        return [
            Member(user_id, place.role == "manager", tuple(map(str, place.groups)), place.by_hand is not None)
            for user_id, place in places.items()
        ]

    def history(self, name: str) -> list[Change]:
        with self._reading(name) as connection:
            return read_changes(connection, changes.c.project == name)

    def set_active(self, name: str, active: bool, actor: Actor) -> None:
        """A disabled project takes no new holds. Running jobs are still charged."""
        tool = "gchproject -A" if active else "gchproject -I"
        with self._authority.editing(actor, "enable or disable projects", tool) as edit:
            check_project(edit.connection, name)
            set_project_active(edit, name, active)

    def add_members(
        self, name: str, whom: Sequence[Who], actor: Actor, *, manager: bool = False
    ) -> list[Who]:
        """Returns those who had not been given that place by hand before."""
        what, project = ("appoint managers", None) if manager else ("add members", name)
        with self._authority.editing(actor, what, "gchproject --addUsers", as_manager_of=project) as edit:
            if not all("@" in str(who) for who in whom):
                # A manager sees the members' addresses, and could read everybody's by counting.
                actor.require_administrator("add members by number, and not by address")
            check_project(edit.connection, name)
            named = {invited_id(edit, who): who for who in whom}
            joined = {user_id for user_id in sorted(named) if join_project(edit, name, user_id, manager)}
            return [who for user_id, who in named.items() if user_id in joined]

    def remove_members(self, name: str, whom: Sequence[Who], actor: Actor) -> list[Who]:
        """Returns those who were removed, and so not those who had no place there."""
        with self._authority.editing(
            actor, "remove members", "gchproject --delUsers", as_manager_of=name
        ) as edit:
            check_project(edit.connection, name)
            removed = []
            for user_id, who in _known(edit, whom):
                place = place_in(edit.connection, name, user_id)
                if place.role == "manager":
                    actor.require_administrator("remove managers")
                if place.by_groups and not place.by_hand:
                    raise BankError(f"{_kept_by_groups(who, name, place)} Nobody was removed.")
                if leave_project(edit, name, user_id):
                    removed.append(who)
            return removed

    def remove_managers(self, name: str, whom: Sequence[Who], actor: Actor) -> list[Who]:
        """They stay members. Returns those who were managers."""
        with self._authority.editing(actor, "remove managers", "goldsh ProjectUser Modify") as edit:
            check_project(edit.connection, name)
            removed = []
            for user_id, who in _known(edit, whom):
                place = place_in(edit.connection, name, user_id)
                if place.by_hand == "manager":
                    set_role(edit, name, user_id, "member")
                    removed.append(who)
                elif place.by_groups == "manager":
                    raise BankError(f"{_kept_by_groups(who, name, place)} Nobody was removed.")
            return removed

    def kept_by_groups(self, name: str, whom: Sequence[Who], *, as_managers: bool = False) -> dict[Who, str]:
        """For each who has a place through Galaxy's groups, a sentence that says how to end it."""
        with self._reading(name) as connection:
            places = {who: place_in(connection, name, get_user(connection, who).id) for who in whom}
        kept = {
            who: each
            for who, each in places.items()
            if each.by_groups == "manager" or (each.groups and not as_managers)
        }
        return {who: _kept_by_groups(who, name, place) for who, place in kept.items()}

    def latest_changes(
        self, name: str, reader: Actor, most: int, before: int | None = None
    ) -> dict[int, Change]:
        """To the project and its shared accounts, by id. A manager gets no reasons, which may name others."""
        with self._authority.reading("glsproject") as connection:
            require_oversight(connection, reader, name)
            is_older = changes.c.id < before if before is not None else true()
            of_accounts = changes.c.account_id.in_(
                select(grants.c.account_id).filter_by(project=name, user_id=MEMBERS, allowed=True)
            )
            found = read_latest_changes(connection, (changes.c.project == name) & is_older, most)
            found |= read_latest_changes(
                connection, of_accounts & changes.c.project.is_(None) & is_older, most
            )
        latest = sorted(found, reverse=True)[:most]
        return {
            id_: found[id_] if reader.is_administrator else replace(found[id_], reason="") for id_ in latest
        }

    @contextmanager
    def _reading(self, name: str) -> Iterator[Connection]:
        with self._authority.reading("glsproject") as connection:
            check_project(connection, name)
            yield connection


def _known(edit: Edit, whom: Sequence[Who]) -> list[tuple[int, Who]]:
    """Each user once, by id, without the addresses that nobody has."""
    return sorted({user.id: who for who in whom if (user := look_up_discreetly(edit, who))}.items())


def _kept_by_groups(who: Who, name: str, place: Place) -> str:
    person = who if "@" in str(who) else f"User {who}"
    return (
        f"{person} is a {place.by_groups} of {name} through Galaxy's {', '.join(map(str, place.groups))}. "
        "To end that, an administrator takes them out of it in Galaxy. A cap of 0 hours stops their spending."
    )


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
    if role_in(edit.connection, name, user_id) is None:
        reopen_personal_account(edit.connection, name, user_id)
    role: Role = "manager" if manager else "member"
    return set_role(edit, name, user_id, role, demotes=False)


def leave_project(edit: Edit, name: str, user_id: int) -> bool:
    """Take away what was given by hand. Whether there was anything.

    Unless a group keeps them in, it closes to them the accounts that name them here. The credits stay.
    """
    if place_in(edit.connection, name, user_id).by_groups:
        return set_role(edit, name, user_id, None)
    closed = close_own_accounts(edit.connection, name, user_id)
    if not set_role(edit, name, user_id, None):
        if not closed:
            return False
        edit.record("member removed", {"accounts": closed}, {"accounts": 0}, project=name, user_id=user_id)
    close_accounts_shared_with(edit.connection, name, user_id)
    return True
