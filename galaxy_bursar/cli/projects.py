"""`bursar project`: projects, members and managers."""

from typing import Annotated

import typer

from galaxy_bursar.cli import groups, options
from galaxy_bursar.cli.allowances import ALLOWANCE_TABLE, allowance_facts
from galaxy_bursar.cli.common import Changing, CommandGroup, Invocation, Listing
from galaxy_bursar.cli.output import Column, print_json, print_section, say
from galaxy_bursar.cli.project_cap import cap, caps_facts, print_caps
from galaxy_bursar.cli.project_import import import_
from galaxy_bursar.cli.reports import balance_facts, print_balance
from galaxy_bursar.cli.users import confirmations_due, history_facts, invitation_facts

app = CommandGroup("Projects, their members and their managers.")
member_app = CommandGroup("Who may spend a project's hours.")
manager_app = CommandGroup("The members who answer for a project.")
app.add_typer(member_app, name="member")
app.add_typer(manager_app, name="manager")
app.add_typer(groups.app, name="group")

Name = Annotated[str, typer.Argument(metavar="PROJECT")]
Users = Annotated[list[str], typer.Argument(metavar="USER...", help="E-mail addresses or users' numbers.")]


@app.command()
def add(
    call: Changing,
    name: Name,
    member: Annotated[
        list[str] | None, typer.Option(metavar="EMAIL", help="A member; repeat for more.")
    ] = None,
    manager: Annotated[
        list[str] | None, typer.Option(metavar="EMAIL", help="A manager; repeat for more.")
    ] = None,
    description: Annotated[str, typer.Option(show_default=False, help="What the project is for.")] = "",
    open_to_all: Annotated[bool, typer.Option("--open", help="Let everyone who is logged in spend.")] = False,
) -> None:
    """Create a project, with an empty shared account."""
    count = call.books.admin.projects.add(
        name,
        call.actor,
        members=member or [],
        managers=manager or [],
        description=description,
        open_to_all=open_to_all,
    )
    message = f"Added project {name}. Give it hours with `bursar deposit -p {name} --hours H`."
    message = " ".join([message, *confirmations_due(call.books.people, [name])])
    unchanged = f"There is already a project {name}, as you describe it; nothing changed."
    call.conclude(message, unchanged=unchanged, project=name, members=count)


app.command("import")(import_)
app.command("cap")(cap)


@app.command("list")
def list_(call: Listing, galaxy_database: options.GalaxyDatabase = None) -> None:
    """List the projects."""
    groups.follow_groups(call, galaxy_database)
    found = call.books.admin.projects.all()
    projects = (vars(each) | {"open": each.open_to_all, "members": each.member_count} for each in found)
    call.show_records("projects", ["name", "active", "open", "members", "description"], projects)


@app.command()
def show(call: Invocation, name: Name, galaxy_database: options.GalaxyDatabase = None) -> None:
    """Show a project's accounts, members and history."""
    from accounting.reports import Scope

    books = call.books
    groups.follow_groups(call, galaxy_database, name)
    project = books.admin.projects.get(name)
    balance = books.bank.reports.balance(Scope(name))
    joined = books.admin.projects.members(name)
    labels = books.people.labels([member.user_id for member in joined])
    members = [
        {
            "user": labels[each.user_id],
            "id": each.user_id,
            "manager": each.manager,
            "groups": each.groups,
            "by_hand": each.by_hand,
        }
        for each in joined
    ]
    rules = [groups.rule_facts(each) for each in books.admin.groups.rules(name)]
    history = history_facts(books.people, books.admin.projects.history(name))
    caps = caps_facts(books, books.admin.caps.of(name))
    allowances = [allowance_facts(each) for each in books.admin.allowances.all(name)]
    pending = [invitation_facts(each) for each in books.people.invitations(name)]
    if call.as_json:
        facts = {
            "name": name,
            "description": project.description,
            "active": project.active,
            "open": project.open_to_all,
        }
        lists = {
            "members": members,
            "group_rules": rules,
            "caps": caps,
            "pending": pending,
            "history": history,
        }
        print_json({**facts, **balance_facts(balance), "allowances": allowances, **lists})
        return
    standing = " (disabled)" if not project.active else " (open to all)" if project.open_to_all else ""
    say(f"Project {name}{standing}\n{project.description}".strip() + "\n")
    print_balance(balance)
    print_section("From Galaxy", rules, ["kind", "name", "as"])
    sources: list[Column | str] = [Column("groups", "Through", ", ".join), "by_hand"] if rules else []
    print_section("Members", members, ["user", "id", "manager", *sources])
    print_section("Allowances", allowances, ALLOWANCE_TABLE)
    print_caps(caps)
    print_section("Pending", pending, ["address", "state"])
    print_section("History", history)


@app.command()
def enable(call: Changing, name: Name) -> None:
    """Let a disabled project take jobs again."""
    call.books.admin.projects.set_active(name, True, call.actor)
    call.conclude(f"Project {name} is enabled.", project=name, active=True)


@app.command()
def disable(call: Changing, name: Name) -> None:
    """Refuse new jobs. Those already held finish and are charged."""
    call.books.admin.projects.set_active(name, False, call.actor)
    call.conclude(f"Project {name} is disabled.", project=name, active=False)


@member_app.command("add")
def add_members(call: Changing, name: Name, users: Users) -> None:
    """Add members. They need not have logged in yet."""
    _join(call, name, users, manager=False)


@member_app.command("remove")
def remove_members(call: Changing, name: Name, users: Users) -> None:
    """Remove members, closing their personal accounts in the project to them."""
    _report_removal(
        call, name, users, call.books.admin.projects.remove_members(name, users, call.actor), "members"
    )


@manager_app.command("add")
def add_managers(call: Changing, name: Name, users: Users) -> None:
    """Add managers, who are members too."""
    _join(call, name, users, manager=True)


@manager_app.command("remove")
def remove_managers(call: Changing, name: Name, users: Users) -> None:
    """Make managers plain members."""
    _report_removal(
        call, name, users, call.books.admin.projects.remove_managers(name, users, call.actor), "managers"
    )


def _report_removal(call: Changing, name: str, users: list[str], removed: list[int | str], role: str) -> None:
    """Names those who were not there, since a mistyped address looks just the same."""
    others = ", ".join(who for who in users if who not in removed)
    absent = f"Not among the {role} of {name}: {others}"
    kept = call.books.admin.projects.kept_by_groups(name, removed, as_managers=role == "managers")
    gone = ", ".join(str(who) for who in removed if who not in kept)
    message = " ".join([*([f"No longer {role} of {name}: {gone}."] if gone else []), *kept.values()])
    message += f" {absent}." if others else ""
    call.conclude(
        message, unchanged=f"{absent}; nothing changed.", project=name, users=users, removed=removed
    )


def _join(call: Changing, name: str, users: list[str], manager: bool) -> None:
    call.books.admin.projects.add_members(name, users, call.actor, manager=manager)
    who = f"{'managers' if manager else 'members'} of {name}: {', '.join(users)}"
    due = "".join(f" {sentence}" for sentence in confirmations_due(call.books.people, [name]))
    unchanged = f"Already {who}; nothing changed.{due}"
    call.conclude(f"Now {who}.{due}", unchanged=unchanged, project=name, users=users)
