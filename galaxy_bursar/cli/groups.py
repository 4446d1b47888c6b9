"""`bursar project group`, and how other commands come to know the members that such rules give."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import Unreachable
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandGroup, Invocation, Listing
from galaxy_bursar.cli.output import warn

if TYPE_CHECKING:
    from accounting.groups import GroupRule

app = CommandGroup("The Galaxy groups and roles from which a project takes members.")

Project = Annotated[str, typer.Argument(metavar="PROJECT")]
Names = Annotated[
    list[str], typer.Argument(metavar="NAME...", help="Names, or patterns such as 'training-*'.")
]
IsRole = Annotated[bool, typer.Option("--role", help="The names are those of roles, and not of groups.")]

_AS_LAST_SEEN = "Members from Galaxy's groups are shown as a job handler last saw them."


def follow_groups(call: Invocation, url: str | None, project: str | None = None) -> list["GroupRule"]:
    """Do now what the handlers do in their time, or say why not. Returns the rules that match nothing."""
    people = call.books.people
    rules = people.group_rules()
    if not any(project in (None, rule.project) for rule in rules):
        return []
    if not url:
        warn(f"{_AS_LAST_SEEN} Set BURSAR_GALAXY_DATABASE to read them from Galaxy now.")
        return []
    from accounting.database import InvalidDatabaseUrl
    from galaxy_runner.galaxy_groups import follow_everyone, is_galaxy_of, unmatched
    from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase

    try:
        galaxy = GalaxyDatabase(url)
        with galaxy.reading() as connection:
            if is_galaxy_of(people, connection):
                follow_everyone(people, connection, people.vouching())
                return unmatched(connection, rules)
        why = f"{galaxy} has other users than the Galaxy of these books."
    except (Unreachable, InvalidDatabaseUrl) as error:
        why = str(error)
    warn(f"{_AS_LAST_SEEN} {why}")
    return []


def rule_facts(rule: "GroupRule") -> dict[str, object]:
    return {
        "project": rule.project,
        "kind": rule.kind,
        "name": rule.pattern,
        "as": "managers" if rule.manager else "members",
    }


@app.command()
def add(
    call: Changing,
    project: Project,
    names: Names,
    is_role: IsRole = False,
    managers: Annotated[bool, typer.Option("--managers", help="They manage the project, too.")] = False,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Make whoever is in these groups a member, for as long as they are."""
    rules = _rules(project, names, is_role, managers)
    changed = call.books.admin.groups.add(rules, call.actor)
    idle = [rule for rule in follow_groups(call, galaxy_database) if rule in rules] if galaxy_database else []
    takes = f"Project {project} takes {'managers' if managers else 'members'} from {_listed(rules)}"
    doubt = f" Galaxy has no {_listed(idle)} yet." if idle else ""
    call.conclude(
        f"{takes}.{doubt}",
        unchanged=f"{takes} already; nothing changed.{doubt}",
        changed=bool(changed),
        rules=[rule_facts(rule) for rule in rules],
    )


@app.command()
def remove(call: Changing, project: Project, names: Names, is_role: IsRole = False) -> None:
    """Drop these rules. Whoever was a member through them alone leaves at once."""
    rules = _rules(project, names, is_role, managers=False)
    dropped = call.books.admin.groups.remove(rules, call.actor)
    absent = f"Project {project} has no rule for {_listed([each for each in rules if each not in dropped])}"
    message = f"Project {project} no longer takes anybody from {_listed(dropped)}."
    call.conclude(
        message if len(dropped) == len(rules) else f"{message} {absent}.",
        unchanged=f"{absent}; nothing changed.",
        project=project,
        removed=[rule.pattern for rule in dropped],
    )


@app.command("list")
def list_(call: Listing, project: Annotated[str | None, typer.Argument(metavar="[PROJECT]")] = None) -> None:
    """List the rules of one project, or of all."""
    rules = map(rule_facts, call.books.admin.groups.rules(project))
    call.show_records("rules", ["project", "kind", "name", "as"], rules)


def _rules(project: str, names: list[str], is_role: bool, managers: bool) -> list["GroupRule"]:
    from accounting.groups import GroupRule

    return [
        GroupRule(project, "role" if is_role else "group", name, managers) for name in dict.fromkeys(names)
    ]


def _listed(rules: "Sequence[GroupRule]") -> str:
    return ", ".join(map(str, rules))
