"""`bursar account`: who may draw on an account, where, and how far."""

from collections.abc import Callable
from typing import Annotated

import typer

from accounting.units import describe_credits
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandError, CommandGroup, Invocation
from galaxy_bursar.cli.output import in_hours, print_json, print_section, say
from galaxy_bursar.cli.users import history_facts

app = CommandGroup("Accounts: who may draw on them, on which machines, and their credit limits.")

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="As `bursar balance` lists it.")]
AnyoneOption = Annotated[bool, typer.Option("--anyone", help="Everyone who is logged in, member or not.")]

_AMOUNTS = ("amount", "reserved", "credit_limit")


@app.command()
def add(call: Changing, name: Name) -> None:
    """Create an account apart from any project, for example to share among several."""
    call.books.admin.accounts.add(name, call.actor)
    call.conclude(
        f"Added account {name}. Open it with `bursar account allow {name} -p PROJECT`.",
        unchanged=f"There is already an account {name}; nothing changed.",
        account=name,
    )


@app.command()
def show(call: Invocation, name: Name) -> None:
    """Show an account's allocations, rules and history."""
    from accounting.administration import AccountRef

    books = call.books
    account = books.admin.accounts.get(AccountRef(name=name))
    labels = books.people.labels([grant.user_id for grant in account.grants])
    access = [
        {"project": each.project, "who": each.group or labels[each.user_id], "allowed": each.allowed}
        for each in account.grants
    ]
    machines = [{"machine": machine, "allowed": allowed} for machine, allowed in account.machines.items()]
    history = history_facts(books.people, account.history)
    allocations = [
        {"start": start, "end": end} | {key: getattr(each, key) for key in _AMOUNTS}
        for each in account.allocations
        for start, end in [each.period.days]
    ]
    if call.as_json:
        sections = {"allocations": allocations, "access": access, "machines": machines, "history": history}
        print_json({"id": account.id, "name": name, **sections})
        return
    say(f"Account {name}")
    print_section("Allocations, in hours", allocations, ["start", "end", *map(in_hours, _AMOUNTS)])
    print_section("Access", access)
    print_section("Machines", machines)
    print_section("History", history)


def _rule_command(allowed: bool | None) -> Callable[..., None]:
    def set_rule(
        call: Changing,
        name: Name,
        project: options.Project = None,
        user: options.User = None,
        anyone: AnyoneOption = False,
        machine: options.Machine = None,
    ) -> None:
        from accounting.administration import AccountRef
        from accounting.administration.accounts import ANYONE

        names_people = project is not None or user is not None or anyone
        if names_people == (machine is not None) or (anyone and user is not None):
            raise CommandError("Give either --machine, or any of --project and one of --user and --anyone.")
        if allowed and machine is None and project is None:
            raise CommandError("Give --project too, or --project '*' to open the account in every project.")
        accounts, account = call.books.admin.accounts, AccountRef(name=name)
        if machine is not None:
            accounts.set_machine(account, machine, allowed, call.actor)
        else:
            accounts.set_access(account, project, ANYONE if anyone else user, allowed, call.actor)
        advice = f"`bursar account show {name}` lists its rules."
        found = "no such rule" if allowed is None else "this rule already"
        unchanged = f"The account has {found}; nothing changed. {advice}"
        call.conclude(f"Done. {advice}", unchanged=unchanged, account=name, allowed=allowed)

    return set_rule


app.command("allow", help="Open an account to a project's members, a user, anyone, or a machine.")(
    _rule_command(True)
)
app.command("exclude", help="Close an account to a project, a user or a machine.")(_rule_command(False))
app.command("unset", help="Drop a rule made with `allow` or `exclude`.")(_rule_command(None))


@app.command("credit-limit")
def credit_limit(
    call: Changing,
    name: Name,
    hours: options.Hours = None,
    credits: options.Credits = None,
    start: options.Start = None,
    end: options.End = None,
) -> None:
    """Set how far below zero the allocation with these dates may go."""
    from accounting.administration import AccountRef

    limit, dates = options.amount(hours, credits, least=0), options.period(start, end)
    account = call.books.admin.treasury.set_credit_limit(AccountRef(name=name), limit, call.actor, dates)
    message = f"The credit limit of {name} is {describe_credits(limit)}."
    if account.credit_limit != limit:
        message += (
            f" That is for these dates; its limits today come to {describe_credits(account.credit_limit)}. "
            f"`bursar account show {name}` lists them."
        )
    call.conclude(message, account=name, credit_limit=limit)
