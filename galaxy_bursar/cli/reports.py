"""`bursar balance`, `statement`, `holds` and `audit`. Tables show hours; JSON and CSV, credits."""

from pathlib import Path
from typing import Annotated

import typer

from accounting.bank import AccountBalance, Balance
from accounting.units import describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.allowances import print_terms, terms_facts
from galaxy_bursar.cli.common import CommandError, ExitStatus, Invocation, Listing
from galaxy_bursar.cli.groups import follow_groups
from galaxy_bursar.cli.output import Column, hours, in_hours, print_json, print_table, say
from galaxy_bursar.cli.project_cap import cap_facts, describe_cap

_STATEMENT = (
    Column("at", "Time"),
    Column("kind", "Entry"),
    "account",
    Column("credits", cell="{:,}".format),
    in_hours("credits", "Hours"),
    in_hours("balance"),
    "key",
    "user",
    Column("actor", "By"),
    "reason",
)
_HOLDS = ("key", "project", "user", "machine", Column("held_at", "Since"), in_hours("credits", "Hours"))


def _figures(account: AccountBalance) -> dict[str, int]:
    return {name: getattr(account, name) for name in ("amount", "reserved", "credit_limit", "available")}


def _total(balance: Balance) -> AccountBalance:
    credit_limit = sum(account.credit_limit for account in balance.accounts)
    return AccountBalance(0, "Total", balance.amount, balance.reserved, credit_limit)


def balance_facts(balance: Balance) -> dict[str, object]:
    accounts = [{"id": account.id, "name": account.name, **_figures(account)} for account in balance.accounts]
    return {**_figures(_total(balance)), "available": balance.spendable, "accounts": accounts}


def print_balance(balance: Balance) -> None:
    accounts = balance.accounts if len(balance.accounts) == 1 else (*balance.accounts, _total(balance))
    print_table(
        ["Account", "Hours", "Held", "Credit limit", "Available"],
        ([account.name, *map(hours, _figures(account).values())] for account in accounts),
    )


def _share_available(call: Invocation, who: str, balance: Balance) -> int | None:
    from galaxy_runner.attempts.shortage import share_of
    from galaxy_runner.attempts.store import AttemptStore

    books = call.books
    share = share_of(AttemptStore(books.database), books.user_id_of(who), balance, call.settings.holds)
    return None if share is None else max(share.available, 0)


def balance(
    call: Invocation,
    project: options.Project = None,
    user: options.User = None,
    machine: options.Machine = None,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Show what can be spent. With -p and -u, also the user's cap, and their share of an open project."""
    from accounting.reports import Scope

    books = call.books
    note = share = None
    if user is not None:
        follow_groups(call, galaxy_database, project)
        found, note = books.spendable(project, user, machine)
        share = None if project is None else _share_available(call, user, found)
        allowances = list(found.allowances)
    else:
        found = books.bank.reports.balance(Scope(project, machine=machine))
        allowances = [] if project is None else books.bank.reports.allowances(project)
        if project is not None and books.bank.reports.is_disabled(project):
            note = f"Project {project} is disabled, so none of this can be spent in it."
    if call.as_json:
        limits = {"cap": cap_facts(found.cap), "share_available": share}
        coming = [terms_facts(each) for each in allowances]
        print_json({**balance_facts(found), **limits, "allowances": coming, "message": note})
        return
    print_balance(found)
    print_terms(allowances, found, counts_undrawn=user is not None)
    if found.cap:
        say(describe_cap(found.cap))
    if share is not None:
        say(
            f"The project is open to all, so this user's new jobs may hold at most {describe_credits(share)}."
        )
    if note:
        say(note)


def statement(
    call: Listing,
    project: options.Project = None,
    user: options.User = None,
    account: options.Account = None,
    start: options.Start = None,
    end: options.End = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write a project's as an HTML page, for a funder."
        ),
    ] = None,
    no_names: Annotated[bool, typer.Option("--no-names", help="On that page, number the members.")] = False,
) -> None:
    """List every movement in the accounts of a project or a user, expiry included."""
    from accounting.reports import Scope

    if account is not None and (project is not None or user is not None):
        raise CommandError("--account cannot be combined with --project or --user.")
    dates = options.period(start, end)
    if output or no_names:
        from galaxy_bursar.cli.funder_statement import write_statement

        if output is None or project is None or user is not None or call.as_csv:
            raise CommandError(
                "For a funder's page, give --project and --output, and neither --user nor --csv."
            )
        write_statement(call, project, dates, output, with_names=not no_names)
        return
    found = call.books.bank.reports.statement(Scope(project, user, account=account), dates)
    labels = call.books.people.labels({line.user_id for line in found.lines if line.user_id})
    keys = ["at", "kind", "account", "credits", "balance", "key", "project", "user", "actor", "reason"]
    lines = (
        {key: getattr(line, key) for key in keys if key != "user"}
        | {"at": timestamp(line.at), "user": labels.get(line.user_id or 0)}
        for line in found.lines
    )
    above = f"Opening balance: {describe_credits(found.opening)}"
    below = f"Closing balance: {describe_credits(found.closing)}"
    call.show_records(
        "lines", keys, lines, _STATEMENT, above, below, opening=found.opening, closing=found.closing
    )


def holds(call: Listing, project: options.Project = None, user: options.User = None) -> None:
    """List the open holds, oldest first."""
    books = call.books
    if project is not None:
        books.bank.reports.check_project(project)
    user_id = None if user is None else books.people.get(user).id
    found = [
        hold
        for hold in books.bank.open_holds()
        if project in (None, hold.payer.project) and user_id in (None, hold.payer.user_id)
    ]
    found.sort(key=lambda hold: hold.held_at)
    labels = books.people.labels([hold.payer.user_id for hold in found])
    keys = ["key", "project", "user", "machine", "held_at", "credits"]
    records = (
        vars(hold.payer)
        | {"key": hold.key, "user": labels[hold.payer.user_id]}
        | {"held_at": timestamp(hold.held_at), "credits": hold.held_credits}
        for hold in found
    )
    reserved = sum(hold.held_credits for hold in found)
    below = f"Held in all: {describe_credits(reserved)}"
    call.show_records("holds", keys, records, _HOLDS, below=below, reserved=reserved)


def audit(call: Invocation) -> None:
    """Recompute every balance, hold and charge from the journal. Exits 1 on any difference."""
    result = call.books.bank.audit()
    checked = (
        f"{result.entries:,} entries, {result.allocations:,} allocations and {result.bookings:,} bookings"
    )
    verdict = f"Differences: {result.fault_count:,}." if result.fault_count else "The books add up."
    text = "\n".join([*result.faults, f"Checked {checked}. {verdict}"])
    call.show({"ok": not result.fault_count, **vars(result)}, text)
    if result.fault_count:
        raise typer.Exit(ExitStatus.REFUSED)
