"""Changes to accounts, and to the rules that open them to projects, users and machines."""

from dataclasses import dataclass

from sqlalchemy import exists, select

from accounting.administration.authority import Subject, invited_id, known_id
from accounting.allocations import Allocation
from accounting.bank import Actor
from accounting.changes import Change, Edit, read_changes
from accounting.ledger.accounts import (
    AccountRef,
    check_name,
    check_project,
    check_unused,
    create_account,
    read_rule,
    resolve,
    write_rule,
)
from accounting.ledger.posting import read_allocations
from accounting.tables import ANY_PROJECT, MEMBERS, accounts, changes, grants, machines, projects
from accounting.tables import ANYONE as ANYONE
from accounting.users import Who, look_up

_GROUPS = {MEMBERS: "members", ANYONE: "anyone"}
_VERBS = {True: "allowed", False: "excluded", None: "dropped the rule for"}


@dataclass(frozen=True)
class Grant:
    # A name, or ANY_PROJECT.
    project: str
    # An id, MEMBERS or ANYONE.
    user_id: int
    allowed: bool

    @property
    def group(self) -> str | None:
        """None for one user."""
        return _GROUPS.get(self.user_id)


@dataclass(frozen=True)
class Account:
    id: int
    name: str
    grants: list[Grant]
    machines: dict[str, bool]
    allocations: list[Allocation]
    history: list[Change]


class Accounts(Subject):
    def add(self, name: str, actor: Actor) -> None:
        """An account that is open to nobody yet. One that was added before stays as it is."""
        with self._authority.editing(actor, "add accounts", "gmkaccount") as edit:
            check_name(name, "an account")
            added = select(accounts).filter_by(name=name).where(~exists().where(projects.c.name == name))
            if edit.connection.execute(added).first():
                return
            check_unused(edit.connection, name, "an account")
            account_id = create_account(edit.connection, name)
            edit.record("account added", account_id=account_id, after={"name": name})

    def get(self, account: AccountRef) -> Account:
        with self._authority.reading("glsaccount") as connection:
            id_ = resolve(connection, account)
            rules = select(grants.c.project, grants.c.user_id, grants.c.allowed).filter_by(account_id=id_)
            hosts = select(machines.c.machine, machines.c.allowed).filter_by(account_id=id_)
            found = read_allocations(connection, [id_], int(self._authority.clock()), with_ended=True)
            return Account(
                id_,
                account.account_name,
                [Grant(*row) for row in connection.execute(rules.order_by("project", "user_id"))],
                dict(connection.execute(hosts.order_by("machine")).tuples().all()),
                sorted(found, key=lambda each: (each.ends_at, each.id)),
                read_changes(connection, changes.c.account_id == id_),
            )

    def set_access(
        self, account: AccountRef, project: str | None, who: Who | None, allowed: bool | None, actor: Actor
    ) -> None:
        """Open the account to a user, MEMBERS or ANYONE, exclude them, or for None drop the rule.

        With no project the rule is for every project. With nobody named, it is for the project as a whole.
        """
        project = ANY_PROJECT if project is None else project
        with self._authority.editing(actor, "change who may use an account", "gchaccount") as edit:
            rule = {"account_id": resolve(edit.connection, account), "project": project}
            if project != ANY_PROJECT:
                check_project(edit.connection, project)
            if who is None:
                # A project is opened to its members, but closed to everybody.
                is_closed = read_rule(edit.connection, user_id=ANYONE, **rule) is False
                who = ANYONE if allowed is False or (allowed is None and is_closed) else MEMBERS
            elif who not in _GROUPS:
                if allowed is None and look_up(edit.connection, who) is None:
                    return
                who = known_id(edit, who) if allowed is None else invited_id(edit, who)
            where = "any project" if project == ANY_PROJECT else project
            subject = f"{_GROUPS.get(int(who), f'user {who}')} in {where}"
            _set_rule(edit, allowed, subject, user_id=who, **rule)

    def set_machine(self, account: AccountRef, machine: str, allowed: bool | None, actor: Actor) -> None:
        """Once any machine is allowed by name, the account is closed on all others."""
        with self._authority.editing(actor, "change where an account may be used", "gchaccount") as edit:
            account_id = resolve(edit.connection, account)
            check_name(machine, "a machine")
            _set_rule(edit, allowed, f"machine {machine}", account_id=account_id, machine=machine)


def _set_rule(edit: Edit, allowed: bool | None, subject: str, **rule: object) -> None:
    before = read_rule(edit.connection, **rule)
    if before != allowed:
        write_rule(edit.connection, allowed, **rule)
        action = f"{_VERBS[allowed]} {subject}"
        edit.record(action, {"allowed": before}, {"allowed": allowed}, account_id=rule["account_id"])
