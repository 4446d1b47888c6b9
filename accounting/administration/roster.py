"""The import of a spreadsheet, in one transaction. It removes members only if asked, and never a project.

It has the turn to change people throughout, so it reads in bulk and takes steps only for what differs.
"""

import re
from dataclasses import dataclass, field

from sqlalchemy import select

from accounting.administration.authority import Subject, invited_id
from accounting.administration.caps import set_cap
from accounting.administration.projects import add_project, join_project, leave_project
from accounting.administration.sheet_hours import HoursLoader, LoadedHours
from accounting.administration.spreadsheet import EACH_MEMBER, InvalidSheet, ListedProject, Sheet
from accounting.bank import Actor, BankError
from accounting.changes import Edit
from accounting.ledger.caps import read_caps
from accounting.tables import projects, users
from accounting.users import User, roles_by_hand_in, users_among


@dataclass(frozen=True)
class RosterOptions:
    dry_run: bool = False
    # Bring hours that were imported before to the sheet's figure.
    adjust: bool = False
    # Hours that look like an earlier import with its dates changed are meant as more.
    additional: bool = False
    # From the sheet's projects: the members who were added by hand, and are not in it.
    remove_missing: bool = False


@dataclass
class LoadedProject:
    name: str
    is_new: bool = False
    is_disabled: bool = False
    members: int = 0
    # Those who were not members before, or have been made managers.
    joined: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    hours: list[LoadedHours] = field(default_factory=list)
    # Whose caps were set or changed: addresses, or EACH_MEMBER.
    capped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Roster(Subject):
    def load(self, sheet: Sheet, actor: Actor, options: RosterOptions) -> list[LoadedProject]:
        """Raises InvalidSheet. A dry run takes every step of a real one, so it meets the same problems."""
        tools = "gmkproject, gchproject --addUsers and gdeposit"
        with self._authority.editing(actor, "import projects", tools, dry_run=options.dry_run) as edit:
            return _Loader(edit, options, sheet).load()


class _Loader:
    def __init__(self, edit: Edit, options: RosterOptions, sheet: Sheet) -> None:
        self._edit = edit
        self._connection = edit.connection
        self._options = options
        self._sheet = sheet
        self._problems: dict[int, str] = {}
        addresses = dict.fromkeys(address for each in sheet.projects for address in each.members)
        known = {user.email: user.id for user in users_among(edit.connection, users.c.email, addresses)}
        self._named = addresses.keys() - known.keys()
        self._user_ids = {address: known.get(address) or invited_id(edit, address) for address in addresses}

    def load(self) -> list[LoadedProject]:
        listed = self._sheet.projects
        is_active = dict(self._connection.execute(select(projects.c.name, projects.c.active)).tuples().all())
        self._check_spellings(set(is_active))
        loaded = [self._enrol(project, is_active.get(project.name)) for project in listed]
        self._stop_at_problems()
        options = self._options
        hours = HoursLoader(self._edit, listed, self._user_ids, options.adjust, options.additional)
        for project, result in zip(listed, loaded, strict=True):
            result.hours = hours.load(project, self._problems, result.notes)
            result.capped = self._cap(project)
            given = [*result.capped, *(each.recipient for each in result.hours if each.deposited > 0)]
            for address in self._user_ids.keys() & given:
                self._name(address)
        self._stop_at_problems()
        return loaded

    def _name(self, address: str) -> None:
        """Notes that something is given to the address, which may turn out to have changed hands."""
        if address not in self._named:
            self._named.add(address)
            invited_id(self._edit, address)

    def _check_spellings(self, known: set[str]) -> None:
        """A stray full stop would make a second project, with the hours a second time."""
        spellings = {_unpunctuated(name): name for name in known}
        for project in self._sheet.projects:
            other = spellings.setdefault(_unpunctuated(project.name), project.name)
            if other != project.name and project.name not in known:
                self._problems[project.row] = (
                    f"project {project.name} is nearly the same as {other}. Correct it, "
                    "or if they are two projects, first add it with `bursar project add`."
                )

    def _stop_at_problems(self) -> None:
        if self._problems:
            raise InvalidSheet(*(f"Row {row}: {why}" for row, why in sorted(self._problems.items())))

    def _enrol(self, project: ListedProject, is_active: bool | None) -> LoadedProject:
        name = project.name
        loaded = LoadedProject(name, is_active is None, is_active is False, len(project.members))
        if loaded.is_new:
            try:
                add_project(self._edit, name, project.description)
            except BankError as clash:
                self._problems[project.row] = f"project {name} cannot be added. {clash}"
                return loaded
        roles = roles_by_hand_in(self._connection, name)
        for address, is_manager in sorted(project.members.items()):
            role = roles.pop(self._user_ids[address], None)
            if role is None or (is_manager and role != "manager"):
                self._name(address)
                join_project(self._edit, name, self._user_ids[address], is_manager)
                loaded.joined.append(address)
        if roles and self._options.remove_missing:
            managers = {user_id for user_id, role in roles.items() if role == "manager"}
            self._remove(project, users_among(self._connection, users.c.id, roles), managers, loaded)
        return loaded

    def _remove(
        self, project: ListedProject, missing: list[User], managers: set[int], loaded: LoadedProject
    ) -> None:
        name = project.name
        if not project.members:
            self._problems[project.row] = (
                f"the file lists no member of project {name}, so --remove-missing would empty it. "
                "List its members, leave the project out, or use `bursar project member remove`."
            )
            return
        # A list of students must not put their teacher out.
        names_managers = any(project.members.values())
        for user in missing:
            if listed := next(filter(project.members.__contains__, (user.address, user.former_email)), None):
                loaded.notes.append(f"{user.label} stays in {name}: the file has their address {listed}.")
            elif user.id in managers and not names_managers:
                loaded.notes.append(f"{user.label} stays a manager of {name}: the file names none for it.")
            else:
                leave_project(self._edit, name, user.id)
                loaded.removed.append(user.label)

    def _cap(self, project: ListedProject) -> list[str]:
        found = read_caps(self._connection, project=project.name) if project.caps else []
        present = {cap.user_id: (cap.credits, cap.every) for cap in found if cap.is_fixed}
        changed = []
        for whose, (_, credits, every) in sorted(project.caps.items()):
            user_id = None if whose == EACH_MEMBER else self._user_ids[whose]
            if present.get(user_id) != (credits, every):
                set_cap(self._edit, project.name, user_id, credits, every)
                changed.append(whose)
        return changed


def _unpunctuated(name: str) -> str:
    return re.sub(r"[._-]+", " ", name).strip().lower()
