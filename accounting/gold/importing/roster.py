"""Users, projects and members."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import select

from accounting.changes import one_line, record_change
from accounting.gold.importing.source import LIVE, Source
from accounting.gold.importing.target import Target, unused_name
from accounting.gold.tables import addresses
from accounting.ledger.sql import insert_if_absent
from accounting.names import is_email
from accounting.people import ANONYMOUS_USER_ID
from accounting.tables import accounts, members, projects, users

_REAL = f"{LIVE} AND g_special IS DISTINCT FROM 'True'"


class Roster:
    """Takes Gold's names, and gives the ledger's."""

    def __init__(self, source: Source, target: Target, anonymous_user: str | None) -> None:
        self._target = target
        self._connection = connection = target.connection
        self._report = target.report
        self.projects: dict[str, str] = {}
        self.members: dict[str, set[int]] = defaultdict(set)
        self._earlier_projects = set(connection.scalars(select(projects.c.name)))
        # Projects and accounts share their names. In lower case.
        self.taken_names = {name.lower() for name in connection.scalars(select(accounts.c.name))}
        self.taken_names.update(map(str.lower, self._earlier_projects))
        self._users = {anonymous_user: ANONYMOUS_USER_ID} if anonymous_user else {}
        self._addressless: dict[str, Any] = {}
        self._by_address = dict(connection.execute(select(users.c.email, users.c.id)).tuples().all())
        self._by_address.update(connection.execute(select(addresses)).tuples().all())
        self._copy_projects(source)
        self._copy_users(source)
        self._copy_members(source)

    def user(self, name: str | None) -> int:
        """Makes one for a name that Gold has deleted, or that has no address."""
        if not name:
            return ANONYMOUS_USER_ID
        if name not in self._users:
            address = _address(name)
            row = self._addressless.pop(name, None)
            if address in self._by_address and address:
                self._users[name] = self._by_address[address]
            else:
                self._users[name] = self._create_user(address, row is None or row.active == "True", None)
            if not address:
                self._report.note(
                    "user_without_address",
                    f"Gold's user {name} has no e-mail address of its own, and is user {self._users[name]} "
                    "here. `bursar user rebind` ties it to a Galaxy account.",
                )
        return self._users[name]

    def past_project(self, name: str | None) -> str:
        """Makes a disabled one for a name that Gold has deleted."""
        name = name or "unknown"
        if name not in self.projects:
            self.projects[name] = self._create_project(name, "Deleted in Gold", active=False)
            self._report.note(
                "deleted_project",
                f"Jobs name the project {name}, which Gold no longer has. "
                f"It is here as the disabled project {self.projects[name]}.",
            )
        return self.projects[name]

    def note_unused_users(self) -> None:
        if self._addressless:
            names = ", ".join(self._addressless)
            self._report.note(
                "skipped_users", f"Left out, having no address, project, account or job: {names}."
            )

    def _copy_projects(self, source: Source) -> None:
        rows = source.table("project", "name active description", _REAL)
        # Names that need no change are served first, so that none of them is taken by a changed one.
        for row in sorted(rows, key=lambda each: unused_name(each.name, ()) != each.name):
            if row.name in self.projects:
                continue
            if (name := row.name) in self._earlier_projects:
                self._report.note(
                    "existing_project", f"The project {name} was here already, and Gold's joins it."
                )
                if row.active != "True":
                    self._connection.execute(projects.update().filter_by(name=name).values(active=False))
            else:
                name = self._create_project(row.name, row.description or "", row.active == "True")
            if name != row.name:
                why = "is not allowed here, or differs only in case from another"
                self._report.note(
                    "renamed_project", f"Gold's project {row.name} is {name} here: its name {why}."
                )
            self.projects[row.name] = name
            self._report.counts["projects"] += 1

    def _create_project(self, wanted: str, description: str, active: bool) -> str:
        name = unused_name(wanted, self.taken_names)
        row = {"name": name, "description": one_line(description), "active": active}
        self._connection.execute(projects.insert(), row)
        record_change(self._connection, self._target.now, self._target.actor, "project added", project=name)
        self.taken_names.add(name.lower())
        return name

    def _copy_users(self, source: Source) -> None:
        listed = source.table("user", "name active email_address default_project creation_time", _REAL)
        rows = {row.name: row for row in listed if row.name not in self._users}
        named = {_address(name) for name in rows}
        on_record = Counter(_address(row.email_address) for row in rows.values() if not _address(row.name))
        spellings = defaultdict(list)
        for name, row in rows.items():
            recorded = _address(row.email_address)
            is_its_own = recorded not in named and on_record[recorded] == 1
            if address := _address(name) or (recorded if is_its_own else None):
                spellings[address].append(row)
            else:
                self._addressless[name] = row
        for address, same in spellings.items():
            active = any(row.active == "True" for row in same)
            default = next(filter(None, (self.projects.get(row.default_project) for row in same)), None)
            if (user_id := self._by_address.get(address)) is None:
                user_id = self._create_user(address, active, default, int(same[0].creation_time))
            else:
                known = users.update().filter_by(id=user_id)
                self._connection.execute(
                    known.filter_by(default_project=None).values(default_project=default)
                )
                self._connection.execute(known.filter_by(active=True).values(active=active))
            self._users.update((row.name, user_id) for row in same)
            self._report.counts["users"] += 1
            if len(same) > 1:
                names = ", ".join(row.name + ("" if row.active == "True" else " (inactive)") for row in same)
                self._report.note(
                    "merged_users",
                    f"These differ only in case, and are one user here, with the projects and accounts of "
                    f"all: {names}.",
                )

    def _create_user(
        self, address: str | None, active: bool, default_project: str | None, since: int = 0
    ) -> int:
        """An invitation, as old as Gold's user."""
        user_id = self._target.create(
            users, email=address, active=active, default_project=default_project, address_since=since
        )
        if address:
            self._by_address[address] = user_id
        return user_id

    def _copy_members(self, source: Source) -> None:
        managers: dict[tuple[str, int], bool] = defaultdict(bool)
        for row in source.table("project_user", "project name active admin"):
            if row.project not in self.projects:
                continue
            if row.active != "True":
                message = f"{row.name} is an inactive member of {row.project} in Gold, and no member here."
                self._report.note("inactive_member", message)
            elif row.name in self._users or row.name in self._addressless:
                managers[self.projects[row.project], self.user(row.name)] |= row.admin == "True"
        for (project, user_id), manager in managers.items():
            self.members[project].add(user_id)
            self._report.counts["members"] += 1
            if user_id != ANONYMOUS_USER_ID and insert_if_absent(
                self._connection, members, project=project, user_id=user_id, manager=manager
            ):
                now, actor = self._target.now, self._target.actor
                record_change(self._connection, now, actor, "member added", project=project, user_id=user_id)


def _address(text: str | None) -> str | None:
    return text.strip().lower() if text and is_email(text.strip()) else None
