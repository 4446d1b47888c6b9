"""`bursar user`: people, and their ties to Galaxy accounts."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import Payer
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandError, CommandGroup, Invocation, Listing
from galaxy_bursar.cli.groups import follow_groups
from galaxy_bursar.cli.output import (
    Column,
    in_hours,
    print_csv,
    print_json,
    print_records,
    print_section,
    say,
)

if TYPE_CHECKING:
    from accounting.changes import Change
    from accounting.people import Invitation, People, User

app = CommandGroup("People, and their ties to Galaxy accounts.")

_GALAXY_ID = Column("galaxy_user_id", "Galaxy id")


def _print_users(users: "list[User]") -> None:
    rows = (vars(user) | {"email": user.label, "default_project": user.preferred_project} for user in users)
    print_records(rows, ["id", "email", "former_email", _GALAXY_ID, "default_project", "active"])


@app.command("list")
def list_(call: Listing, galaxy_database: options.GalaxyDatabase = None) -> None:
    """List everyone who has run a job or been added to a project."""
    follow_groups(call, galaxy_database)
    users = call.books.people.everyone()
    if call.as_json:
        print_json({"users": [vars(user) for user in users]})
    elif call.as_csv:
        print_csv(list(vars(users[0])), (list(vars(user).values()) for user in users))
    else:
        _print_users(users)


@app.command()
def show(call: Invocation, who: options.UserArgument, galaxy_database: options.GalaxyDatabase = None) -> None:
    """Show a user's projects and history."""
    follow_groups(call, galaxy_database)
    books = call.books
    user, bank = books.people.get(who), books.bank
    projects = [
        {"name": name, "available": bank.balance(Payer(user.id, name, bank.machine)).spendable}
        for name in bank.membership(user.id)
    ]
    former = books.people.former_holders(user.email) if user.email else []
    claimant = books.people.claimant_of(user)
    history = history_facts(books.people, books.people.history(user.id))
    if call.as_json:
        former_ids = [each.id for each in former]
        print_json({**vars(user), "projects": projects, "former_holders": former_ids, "history": history})
        return
    _print_users([user])
    for each in former:
        say(f"\nUser {each.id} had this address before. If it is one person, see `bursar user rebind`.")
    if claimant:
        say(f"\nUser {claimant.id} shows this address in Galaxy. See `bursar user pending`.")
    print_section("Projects", projects, ["name", in_hours("available", "Available hours")])
    print_section("History", history)


def history_facts(people: "People", changes: Sequence["Change"]) -> list[dict[str, object]]:
    labels = people.labels([change.user_id for change in changes if change.user_id])
    actors = people.actor_labels({change.actor for change in changes})
    return [
        {
            "at": timestamp(change.at),
            "action": change.action,
            "project": change.project,
            "user": labels.get(change.user_id or 0),
            "actor": actors[change.actor],
            "reason": change.reason,
            "before": change.before,
            "after": change.after,
        }
        for change in changes
    ]


def confirmations_due(people: "People", projects: Iterable[str]) -> list[str]:
    """A sentence for each member of these projects whose account waits to be confirmed."""
    names = set(projects)
    return [
        f"{each.user.email} awaits confirmation: see `bursar user pending`."
        for each in people.invitations()
        if each.awaits_confirmation and names.intersection(each.projects)
    ]


def invitation_facts(invitation: "Invitation") -> dict[str, object]:
    user, claimant = invitation.user, invitation.claimant
    state = "confirmed" if invitation.is_confirmed else "not seen in Galaxy yet"
    return {
        "address": user.email,
        "id": user.id,
        "since": timestamp(user.address_since),
        "projects": invitation.projects,
        "state": "awaits confirmation" if invitation.awaits_confirmation else state,
        "shown_by": claimant and claimant.id,
        "galaxy_user_id": claimant and claimant.galaxy_user_id,
    }


@app.command()
def pending(call: Invocation) -> None:
    """List the addresses that were given something, and that no Galaxy account is tied to yet."""
    found = sorted(call.books.people.invitations(), key=lambda each: not each.awaits_confirmation)
    facts = [invitation_facts(each) for each in found]
    if call.as_json:
        print_json({"pending": facts})
        return
    projects, shown_by = Column("projects", cell=", ".join), Column("shown_by", "Shown by user")
    print_records(facts, ["address", "since", projects, "state", shown_by, _GALAXY_ID])
    if any(each.awaits_confirmation for each in found):
        say("\nOnce you know that the account is that person's, run `bursar user confirm ADDRESS`.")


@app.command()
def confirm(
    call: Changing,
    who: Annotated[
        list[str] | None, typer.Argument(metavar="[USER]...", help="E-mail addresses or users' numbers.")
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="All who await confirmation.")] = False,
) -> None:
    """Say that the Galaxy account which has an invited address now is the person who was meant."""
    if everyone == bool(who):
        raise CommandError("Give either addresses or --all.")
    addresses = [user.label for user in call.books.admin.users.confirm(who or None, call.actor)]
    message = f"Confirmed {', '.join(addresses)}. It counts from their next job or visit."
    found = (
        f"Confirmed before, or in no need of it: {', '.join(who)}" if who else "Nobody awaits confirmation"
    )
    call.conclude(message, unchanged=f"{found}; nothing changed.", confirmed=addresses)


@app.command()
def disable(call: Changing, who: options.UserArgument) -> None:
    """Refuse a user's new jobs. Those already held finish and are charged."""
    user = call.books.admin.users.set_active(who, False, call.actor)
    call.conclude(f"Disabled {user.label}.", **vars(user))


@app.command()
def enable(call: Changing, who: options.UserArgument) -> None:
    """Let a disabled user spend again."""
    user = call.books.admin.users.set_active(who, True, call.actor)
    call.conclude(f"Enabled {user.label}.", **vars(user))


@app.command("default-project")
def default_project(
    call: Changing,
    who: options.UserArgument,
    project: Annotated[str | None, typer.Argument(help="Leave out to clear it.")] = None,
) -> None:
    """Choose the project for a user's jobs that name none."""
    user = call.books.admin.users.set_default_project(who, project, call.actor)
    message = f"The default project of {user.label} is {project or 'that of the site'}."
    if user.chosen_project:
        message += f" Their own choice in Galaxy, {user.chosen_project}, outranks it."
    bank = call.books.bank
    if project and bank.balance(Payer(user.id, project, bank.machine)).available_without_holds <= 0:
        message += f" Warning: {project} has no hours for {user.label}, so their jobs there are refused."
    call.conclude(message, unchanged=f"{message} It was so before; nothing changed.", **vars(user))


@app.command()
def rebind(
    call: Changing,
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
) -> None:
    """Tie a user to another Galaxy account: the one given, or the one that has their address now."""
    if everyone == (who is not None) or (everyone and galaxy_id):
        raise CommandError("Give either a user, with or without --galaxy-id, or --all.")
    if who is None:
        count = call.books.admin.users.unbind_all(call.actor)
        call.conclude(
            f"Users unbound: {count}. Each is bound again by address at their next job. An account that "
            "registers from now on, unverified, needs `bursar user confirm`.",
            unchanged="No user is tied to a Galaxy account; nothing changed.",
            unbound=count,
        )
        return
    user = call.books.admin.users.rebind(who, galaxy_id, call.actor)
    target = f"Galaxy's user {galaxy_id}" if galaxy_id else "the Galaxy account that has that address now"
    call.conclude(f"Tied {user.label} to {target}.", **vars(user))


@app.command()
def erase(
    call: Changing,
    who: options.UserArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
) -> None:
    """Forget a person for good. Their entries stay in the books, under a number."""
    from galaxy_runner.attempts.erasure import erase_from_files, erase_person
    from galaxy_runner.attempts.imported_jobs import ImportedJobs

    books = call.books
    user = books.people.look_up(who)
    if user is None and not ImportedJobs(books.database).accounts_with(who):
        holders = "".join(
            f" User {each.id} had it before, and has not been erased."
            for each in books.people.former_holders(who)
        )
        call.conclude("", unchanged=f"Nobody has the address {who}; nothing changed.{holders}")
        return
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Erase {user.label if user else who}? This cannot be undone.", abort=True, err=True)
    # Somebody who has only imported jobs gets a number, under which the erasure is recorded.
    user = user or books.people.invite(who)
    former = books.people.former_holders(user.email) if user.email else []
    claimant, invited = books.people.claimant_of(user), user.claimed_email
    user = erase_person(books, user, call.actor)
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
    call.conclude(message, **vars(user))
