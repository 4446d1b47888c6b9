"""`bursar user`: people, and their ties to Galaxy accounts."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import Payer
from galaxy_bursar.cli.bank_options import (
    UserArgument,
    conclude,
    history_facts,
    print_section,
    timestamp,
)
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    CsvOption,
    JsonOption,
    ReasonOption,
    command_group,
    hours,
    open_configured_books,
    operator,
    print_csv,
    print_json,
    print_table,
    say,
)

if TYPE_CHECKING:
    from accounting.people import Invitation, User

app = command_group("People, and their ties to Galaxy accounts.")

_COLUMNS = ["Id", "Email", "Former email", "Galaxy id", "Default project", "Active"]


def _print_users(users: "list[User]") -> None:
    rows = (
        (
            each.id,
            each.label,
            each.former_email,
            each.galaxy_user_id,
            each.preferred_project,
            "yes" if each.active else "no",
        )
        for each in users
    )
    print_table(_COLUMNS, rows)


@app.command("list")
def list_(
    config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False, as_csv: CsvOption = False
) -> None:
    """List everyone who has run a job or been added to a project."""
    users = open_configured_books(config).people.everyone()
    if as_json:
        print_json({"users": [vars(user) for user in users]})
    elif as_csv:
        print_csv(list(vars(users[0])), (list(vars(user).values()) for user in users))
    else:
        _print_users(users)


@app.command()
def show(who: UserArgument, config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Show a user's projects and history."""
    books = open_configured_books(config)
    user, bank = books.people.get(who), books.bank
    available = {
        project: bank.balance(Payer(user.id, project, bank.machine)).available
        for project in bank.membership(user.id)
    }
    former = books.people.former_holders(user.email) if user.email else []
    claimant = books.people.claimant_of(user)
    history = history_facts(books.people, books.people.history(user.id))
    if as_json:
        projects = [{"name": name, "available": credits} for name, credits in available.items()]
        former_ids = [each.id for each in former]
        print_json({**vars(user), "projects": projects, "former_holders": former_ids, "history": history})
        return
    _print_users([user])
    for each in former:
        say(f"\nUser {each.id} had this address before. If it is one person, see `bursar user rebind`.")
    if claimant:
        say(f"\nUser {claimant.id} shows this address in Galaxy. See `bursar user pending`.")
    print_section(
        "Projects", [{"name": name, "available_hours": hours(each)} for name, each in available.items()]
    )
    print_section("History", history)


def invitation_facts(invitation: "Invitation") -> dict[str, object]:
    user, claimant = invitation.user, invitation.claimant
    state = "confirmed" if user.verified else "not seen in Galaxy yet"
    return {
        "address": user.email,
        "id": user.id,
        "since": timestamp(int(user.address_since)),
        "projects": invitation.projects,
        "state": "awaits confirmation" if invitation.awaits_confirmation else state,
        "shown_by": claimant and claimant.id,
        "galaxy_user_id": claimant and claimant.galaxy_user_id,
    }


@app.command()
def pending(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List the addresses that were given something, and that no Galaxy account is tied to yet."""
    found = sorted(
        open_configured_books(config).people.invitations(), key=lambda each: not each.awaits_confirmation
    )
    facts = [invitation_facts(each) for each in found]
    if as_json:
        print_json({"pending": facts})
        return
    print_table(
        ["Address", "Since", "Projects", "State", "Shown by user", "Galaxy id"],
        (
            (
                row["address"],
                row["since"],
                ", ".join(each.projects),
                row["state"],
                row["shown_by"],
                row["galaxy_user_id"],
            )
            for each, row in zip(found, facts, strict=True)
        ),
    )
    if any(each.awaits_confirmation for each in found):
        say("\nOnce you know that the account is that person's, run `bursar user confirm ADDRESS`.")


@app.command()
def confirm(
    who: Annotated[
        list[str] | None, typer.Argument(metavar="[USER]...", help="E-mail addresses or users' numbers.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="All who await confirmation.")] = False,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Say that the Galaxy account which has an invited address now is the person who was meant."""
    if everyone == bool(who):
        raise CommandError("Give either addresses or --all.")
    books = open_configured_books(config)
    addresses = [user.label for user in books.admin.users.confirm(who or None, operator(reason))]
    message = f"Confirmed {', '.join(addresses)}. It counts from their next job or visit."
    conclude(as_json, message if addresses else "Nobody awaits confirmation.", confirmed=addresses)


@app.command()
def disable(
    who: UserArgument,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Refuse a user's new jobs. Those already held finish and are charged."""
    books = open_configured_books(config)
    user = books.admin.users.set_active(who, False, operator(reason))
    conclude(as_json, f"Disabled {user.label}.", **vars(user))


@app.command()
def enable(
    who: UserArgument,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Let a disabled user spend again."""
    books = open_configured_books(config)
    user = books.admin.users.set_active(who, True, operator(reason))
    conclude(as_json, f"Enabled {user.label}.", **vars(user))


@app.command("default-project")
def default_project(
    who: UserArgument,
    project: Annotated[str | None, typer.Argument(help="Leave out to clear it.")] = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Choose the project for a user's jobs that name none."""
    books = open_configured_books(config)
    user = books.admin.users.set_default_project(who, project, operator(reason))
    message = f"The default project of {user.label} is {project or 'that of the site'}."
    if user.chosen_project:
        message += f" Their own choice in Galaxy, {user.chosen_project}, outranks it."
    conclude(as_json, message, **vars(user))


@app.command()
def rebind(
    who: Annotated[
        str | None, typer.Argument(metavar="[USER]", help="An e-mail address or a user's number.")
    ] = None,
    galaxy_id: Annotated[
        int | None,
        typer.Option(min=1, max=2**63 - 1, metavar="N", help="Galaxy's numeric id of the account."),
    ] = None,
    everyone: Annotated[
        bool, typer.Option("--all", help="Everyone, after Galaxy's database was rebuilt.")
    ] = False,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Tie a user to another Galaxy account: the one given, or the one that has their address now."""
    if everyone == (who is not None) or (everyone and galaxy_id):
        raise CommandError("Give either a user, with or without --galaxy-id, or --all.")
    books = open_configured_books(config)
    if who is None:
        count = books.admin.users.unbind_all(operator(reason))
        conclude(
            as_json,
            f"Users unbound: {count}. Each is bound again by address at their next job. An account that "
            "registers from now on, unverified, needs `bursar user confirm`.",
            unbound=count,
        )
        return
    user = books.admin.users.rebind(who, galaxy_id, operator(reason))
    target = f"Galaxy's user {galaxy_id}" if galaxy_id else "the Galaxy account that has that address now"
    conclude(as_json, f"Tied {user.label} to {target}.", **vars(user))


@app.command()
def erase(
    who: UserArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Forget a person for good. Their entries stay in the books, under a number."""
    from galaxy_runner.attempts.erasure import erase_from_files, erase_person

    books = open_configured_books(config)
    user = books.people.get(who)
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Erase {user.label}? This cannot be undone.", abort=True, err=True)
    former = books.people.former_holders(user.email) if user.email else []
    claimant, invited = books.people.claimant_of(user), user.claimed_email
    user = erase_person(books, user, operator(reason))
    erase_from_files(books.database, user)
    message = f"Erased. The books now know this person only as user {user.id}."
    for each in former:
        message += f" User {each.id} had the same address before, and has not been erased."
    if claimant:
        message += f" User {claimant.id} shows the same address in Galaxy, and has not been erased."
    if invited:
        message += (
            f" An invitation still has the address. If it is theirs, run `bursar user erase {invited}`."
        )
    conclude(as_json, message, **vars(user))
