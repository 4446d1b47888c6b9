"""`bursar project`: projects, members and managers."""

from pathlib import Path
from typing import Annotated

import typer

from galaxy_bursar.cli.bank_options import (
    conclude,
    confirmations_due,
    history_facts,
    print_section,
)
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    ConfigOption,
    CsvOption,
    JsonOption,
    ReasonOption,
    command_group,
    open_configured_books,
    operator,
    print_csv,
    print_json,
    print_table,
    say,
)
from galaxy_bursar.cli.project_import import import_
from galaxy_bursar.cli.reports import balance_facts, print_balance
from galaxy_bursar.cli.users import invitation_facts

_YES_NO = {True: "yes", False: "no"}

app = command_group("Projects, their members and their managers.")
member_app = command_group("Who may spend a project's hours.")
manager_app = command_group("The members who answer for a project.")
app.add_typer(member_app, name="member")
app.add_typer(manager_app, name="manager")

Name = Annotated[str, typer.Argument(metavar="PROJECT")]
Users = Annotated[list[str], typer.Argument(metavar="USER...", help="E-mail addresses or users' numbers.")]


@app.command()
def add(
    name: Name,
    member: Annotated[
        list[str] | None, typer.Option(metavar="EMAIL", help="A member; repeat for more.")
    ] = None,
    manager: Annotated[
        list[str] | None, typer.Option(metavar="EMAIL", help="A manager; repeat for more.")
    ] = None,
    description: Annotated[str, typer.Option(show_default=False, help="What the project is for.")] = "",
    open_to_all: Annotated[bool, typer.Option("--open", help="Let everyone who is logged in spend.")] = False,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Create a project, with an empty shared account."""
    books = open_configured_books(config)
    count = books.admin.projects.add(
        name,
        operator(reason),
        members=member or [],
        managers=manager or [],
        description=description,
        open_to_all=open_to_all,
    )
    message = f"Added project {name}. Give it hours with `bursar deposit -p {name} --hours H`."
    message = " ".join([message, *confirmations_due(books.people, [name])])
    conclude(as_json, message, project=name, members=count)


app.command("import")(import_)


@app.command("list")
def list_(
    config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False, as_csv: CsvOption = False
) -> None:
    """List the projects."""
    projects = open_configured_books(config).admin.projects.all()
    columns = ["name", "active", "open", "members", "description"]
    rows = [
        (each.name, each.active, each.open_to_all, each.member_count, each.description) for each in projects
    ]
    if as_json:
        print_json({"projects": [dict(zip(columns, row, strict=True)) for row in rows]})
    elif as_csv:
        print_csv(columns, rows)
    else:
        print_table(
            [column.capitalize() for column in columns],
            ((name, _YES_NO[active], _YES_NO[is_open], *rest) for name, active, is_open, *rest in rows),
        )


@app.command()
def show(name: Name, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show a project's accounts, members and history."""
    from accounting.reports import Scope

    books = open_configured_books(config)
    project = books.admin.projects.get(name)
    balance = books.bank.reports.balance(Scope(name))
    joined = books.admin.projects.members(name)
    labels = books.people.labels([member.user_id for member in joined])
    members = [{"user": labels[each.user_id], "id": each.user_id, "manager": each.manager} for each in joined]
    history = history_facts(books.people, books.admin.projects.history(name))
    pending = [invitation_facts(each) for each in books.people.invitations(name)]
    if as_json:
        facts = {
            "name": name,
            "description": project.description,
            "active": project.active,
            "open": project.open_to_all,
        }
        lists = {"members": members, "pending": pending, "history": history}
        print_json({**facts, **balance_facts(balance), **lists})
        return
    standing = " (disabled)" if not project.active else " (open to all)" if project.open_to_all else ""
    say(f"Project {name}{standing}\n{project.description}".strip() + "\n")
    print_balance(balance)
    print_section("Members", members)
    print_section("Pending", [{key: each[key] for key in ("address", "state")} for each in pending])
    print_section("History", history)


@app.command()
def enable(
    name: Name, reason: ReasonOption = "", config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Let a disabled project take jobs again."""
    open_configured_books(config).admin.projects.set_active(name, True, operator(reason))
    conclude(as_json, f"Project {name} is enabled.", project=name, active=True)


@app.command()
def disable(
    name: Name, reason: ReasonOption = "", config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False
) -> None:
    """Refuse new jobs. Those already held finish and are charged."""
    open_configured_books(config).admin.projects.set_active(name, False, operator(reason))
    conclude(as_json, f"Project {name} is disabled.", project=name, active=False)


@member_app.command("add")
def add_members(
    name: Name,
    users: Users,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Add members. They need not have logged in yet."""
    conclude(as_json, _join(config, name, users, reason, manager=False), project=name, users=users)


@member_app.command("remove")
def remove_members(
    name: Name,
    users: Users,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Remove members, closing their personal accounts in the project to them."""
    books = open_configured_books(config)
    books.admin.projects.remove_members(name, users, operator(reason))
    conclude(as_json, f"No longer members of {name}: {', '.join(users)}.", project=name, users=users)


@manager_app.command("add")
def add_managers(
    name: Name,
    users: Users,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Add managers, who are members too."""
    conclude(as_json, _join(config, name, users, reason, manager=True), project=name, users=users)


@manager_app.command("remove")
def remove_managers(
    name: Name,
    users: Users,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Make managers plain members."""
    books = open_configured_books(config)
    books.admin.projects.remove_managers(name, users, operator(reason))
    conclude(as_json, f"No longer managers of {name}: {', '.join(users)}.", project=name, users=users)


def _join(config: Path, name: str, users: list[str], reason: str, manager: bool) -> str:
    books = open_configured_books(config)
    books.admin.projects.add_members(name, users, operator(reason), manager=manager)
    done = f"Now {'managers' if manager else 'members'} of {name}: {', '.join(users)}."
    return " ".join([done, *confirmations_due(books.people, [name])])
