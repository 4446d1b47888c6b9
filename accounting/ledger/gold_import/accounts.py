"""Users, projects and accounts. Gold's three lists of who may use an account become the ledger's rules."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from accounting import operations
from accounting.changes import one_line
from accounting.database import insert_if_absent
from accounting.gold.funds import SPECIAL_NAMES
from accounting.gold.tables import addresses
from accounting.ledger.accounts import account_id_of, create_account, open_shared_account, set_project_active
from accounting.ledger.gold_import.source import LIVE, Source
from accounting.ledger.gold_import.target import Target, unused_name
from accounting.names import is_email, personal_account_name, starter_key
from accounting.tables import (
    ANY_PROJECT,
    ANYONE,
    MEMBERS,
    accounts,
    allocations,
    grants,
    machines,
    projects,
    users,
)
from accounting.users import ANONYMOUS_USER_ID, change_user, create_user, get_user, role_in, set_role

_REAL = f"{LIVE} AND g_special IS DISTINCT FROM 'True'"


_GROUPS = {"ANY": ANYONE, "MEMBERS": MEMBERS}


class NameMap:
    """The ledger's users and projects by their names in Gold. Making it copies them."""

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
                    set_project_active(self._target, name, False)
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
        self._target.record("project added", after={"active": active}, project=name)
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
                known = get_user(self._connection, user_id)
                values = {
                    "default_project": known.default_project or default,
                    "active": known.active and active,
                }
                change_user(self._target, user_id, "user imported", **values)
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
        user_id = create_user(
            self._connection,
            email=address,
            active=active,
            default_project=default_project,
            address_since=since,
        ).id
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
            if user_id != ANONYMOUS_USER_ID and not role_in(self._connection, project, user_id):
                set_role(self._target, project, user_id, "manager" if manager else "member")


def _address(text: str | None) -> str | None:
    return text.strip().lower() if text and is_email(text.strip()) else None


@dataclass
class _List:
    allowed: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Account:
    gold_id: int
    gold_name: str
    id: int
    name: str
    is_open: bool


class AccountCopier:
    def __init__(
        self, source: Source, target: Target, name_map: NameMap, default_project: str | None
    ) -> None:
        self._source = source
        self._target = target
        self._connection = target.connection
        self._report = target.report
        self._name_map = name_map
        self._default_project = default_project
        self._lists: dict[tuple[str, int], _List] = defaultdict(_List)
        for kind in ("project", "user", "machine"):
            for row in source.table(f"account_{kind}", "account name access"):
                rules = self._lists[kind, row.account]
                (rules.allowed if row.access == "True" else rules.excluded).add(row.name)
        self._project_machines = source.table("project_machine", "project name active")
        self._given_names: set[str] = set()

    def copy(self) -> dict[int, Account]:
        """By Gold's id."""
        names = {row.id: row.name or "" for row in self._source.table("account", "id name")}
        unowned = {row.account for row in self._source.table("allocation", "account")} - names.keys()
        copied = {
            id_: self._copy(id_, names.get(id_, ""), id_ in names) for id_ in sorted({*names, *unowned})
        }
        for project in self._name_map.projects.values():
            open_shared_account(self._connection, project)
        for link in self._source.table("account_account", "account id overflow"):
            if link.account in copied and link.id in copied:
                parent, child = copied[link.account].name, copied[link.id].name
                effect = f" no longer overflows into {parent}, and" if link.overflow == "True" else ""
                self._report.note(
                    "nested_account",
                    f"Accounts are not nested here. Each keeps its credits, but {child}{effect} takes no "
                    f"share of deposits to {parent}. `bursar account allow` opens one to others.",
                )
        self._report.counts["accounts"] = len(copied)
        self._report.machines = sorted(self._connection.scalars(select(machines.c.machine).distinct()))
        return copied

    def _copy(self, gold_id: int, gold_name: str, exists: bool) -> Account:
        projects, users, hosts = (self._lists[kind, gold_id] for kind in ("project", "user", "machine"))
        known = self._name_map.projects | {"ANY": ANY_PROJECT}
        project_names = sorted(known[name] for name in projects.allowed if name in known)
        user_ids = sorted(self._user_ids(users.allowed))
        machine_names = self._machine_names(hosts, projects)
        shut = (projects.excluded & {"ANY"}) | ((users.excluded | hosts.excluded) & _GROUPS.keys())
        is_open = bool(exists and project_names and user_ids and machine_names and not shut)
        name = self._choose_name(gold_id, gold_name, project_names if is_open else [], user_ids)
        account_id = self._open(name)
        if is_open:
            rules = {(project, user_id): True for project in project_names for user_id in user_ids}
            if MEMBERS in user_ids and ANYONE not in user_ids:
                rules |= self._across_projects(name, project_names)
            rules |= {(known[each], ANYONE): False for each in projects.excluded if each in known}
            rules |= {(ANY_PROJECT, user_id): False for user_id in self._user_ids(users.excluded)}
            for (project, user_id), allowed in rules.items():
                rule = {"project": project, "user_id": user_id, "account_id": account_id, "allowed": allowed}
                self._connection.execute(grants.insert(), rule)
            limits = dict.fromkeys(() if "ANY" in machine_names else machine_names, True)
            for machine, allowed in (limits | dict.fromkeys(hosts.excluded - SPECIAL_NAMES, False)).items():
                insert_if_absent(
                    self._connection, machines, account_id=account_id, machine=machine, allowed=allowed
                )
            if project_names == [self._default_project] and len(user_ids) == 1 and user_ids[0] > 0:
                # It stands for the starter allowance, which nobody gets twice.
                operations.note(self._connection, starter_key(user_ids[0]), "imported")
        return Account(gold_id, gold_name, account_id, name, is_open)

    def _user_ids(self, names: set[str]) -> set[int]:
        groups = {_GROUPS[name] for name in names if name in _GROUPS}
        return groups | {self._name_map.user(name) for name in sorted(names - SPECIAL_NAMES)}

    def _machine_names(self, hosts: _List, projects: _List) -> set[str]:
        names = hosts.allowed - (SPECIAL_NAMES - {"ANY"})
        if "MEMBERS" in hosts.allowed:
            rows = (row for row in self._project_machines if row.active == "True")
            names |= {row.name for row in rows if projects.allowed & {row.project, "ANY"}}
        return names

    def _across_projects(self, name: str, project_names: list[str]) -> dict[tuple[str, int], bool]:
        """Gold's balance counts a shared account for the members of any of its projects, in all of them."""
        members = self._name_map.members
        if ANY_PROJECT in project_names:
            message = f"{name} is open to the members of any project, but here only in their own projects."
            self._report.note("shared_account", message)
            return {}
        everyone = set[int]().union(*(members[project] for project in project_names))
        rules = {(each, user_id): True for each in project_names for user_id in everyone - members[each]}
        if rules:
            self._report.note(
                "shared_account",
                f"As in Gold's balances, today's members of {' and '.join(project_names)} can use the "
                f"account {name} in each of these projects. Later members can use it in their own.",
            )
        return rules

    def _choose_name(
        self, gold_id: int, gold_name: str, project_names: list[str], user_ids: list[int]
    ) -> str:
        """The names that `deposit -p` and `-u` lead to where they fit, and never an address."""
        wanted = gold_name if gold_name and "@" not in gold_name else f"gold-{gold_id}"
        if len(project_names) == 1 and (project := project_names[0]) != ANY_PROJECT:
            usual = None
            if len(user_ids) == 1 and user_ids[0] > 0:
                usual = personal_account_name(project, user_ids[0])
            elif self._name_map.projects.get(gold_name) == project or not gold_name:
                usual = project
            if usual and usual not in self._given_names and not self._has_credits(usual):
                return usual
        name = unused_name(wanted, self._name_map.taken_names)
        if name != gold_name:
            self._report.note("renamed_account", f"Gold's account {gold_id} ({gold_name}) is {name} here.")
        return name

    def _has_credits(self, name: str) -> bool:
        query = select(allocations.c.id).join(accounts).where(accounts.c.name == name).limit(1)
        return self._connection.scalar(query) is not None

    def _open(self, name: str) -> int:
        """An unused account of that name, as `bursar init` leaves one, is taken over without its rules."""
        self._given_names.add(name)
        self._name_map.taken_names.add(name.lower())
        account_id = account_id_of(self._connection, name) or create_account(self._connection, name)
        for rules in (grants, machines):
            self._connection.execute(rules.delete().filter_by(account_id=account_id))
        self._target.record("account imported", after={"name": name}, account_id=account_id)
        return account_id
