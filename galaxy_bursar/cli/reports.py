"""`bursar balance`, `statement`, `usage`, `holds` and `audit`. Tables show hours; JSON and CSV, credits."""

from collections.abc import Iterable, Sequence

import typer

from accounting.bank import AccountBalance, Balance
from accounting.units import describe_credits
from galaxy_bursar.cli.bank_options import (
    AccountOption,
    EndOption,
    MachineOption,
    ProjectOption,
    StartOption,
    UserOption,
    period,
    timestamp,
)
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    CsvOption,
    ExitStatus,
    JsonOption,
    hours,
    open_configured_books,
    print_csv,
    print_json,
    print_table,
    say,
)


def _figures(account: AccountBalance) -> dict[str, int]:
    return {name: getattr(account, name) for name in ("amount", "reserved", "credit_limit", "available")}


def _total(balance: Balance) -> AccountBalance:
    credit_limit = sum(account.credit_limit for account in balance.accounts)
    return AccountBalance(0, "Total", balance.amount, balance.reserved, credit_limit)


def balance_facts(balance: Balance) -> dict[str, object]:
    accounts = [{"id": account.id, "name": account.name, **_figures(account)} for account in balance.accounts]
    return {**_figures(_total(balance)), "accounts": accounts}


def print_balance(balance: Balance) -> None:
    accounts = balance.accounts if len(balance.accounts) == 1 else (*balance.accounts, _total(balance))
    print_table(
        ["Account", "Hours", "Held", "Credit limit", "Available"],
        ([account.name, *map(hours, _figures(account).values())] for account in accounts),
    )


def _records(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> list[dict[str, object]]:
    return [dict(zip(columns, row, strict=True)) for row in rows]


def balance(
    project: ProjectOption = None,
    user: UserOption = None,
    machine: MachineOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show what can be spent. With -p and -u, `available` is the largest hold that would be granted."""
    from accounting.reports import Scope

    books = open_configured_books(config)
    note = None
    if user is not None:
        found, note = books.spendable(project, user, machine)
    else:
        found = books.bank.reports.balance(Scope(project, machine=machine))
        if project is not None and books.bank.reports.is_disabled(project):
            note = f"Project {project} is disabled, so none of this can be spent in it."
    if as_json:
        print_json({**balance_facts(found), "message": note})
        return
    print_balance(found)
    if note:
        say(note)


def statement(
    project: ProjectOption = None,
    user: UserOption = None,
    account: AccountOption = None,
    start: StartOption = None,
    end: EndOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List every movement in the accounts of a project or a user, expiry included."""
    from accounting.reports import Scope

    if account is not None and (project is not None or user is not None):
        raise CommandError("--account cannot be combined with --project or --user.")
    dates = period(start, end)
    books = open_configured_books(config)
    scope = Scope(project, user, account=account)
    found = books.bank.reports.statement(scope, dates)
    labels = books.people.labels({line.user_id for line in found.lines if line.user_id})
    columns = ["at", "kind", "account", "credits", "balance", "key", "project", "user", "actor", "reason"]
    rows = (
        (
            *(timestamp(line.at), line.kind, line.account, line.credits, line.balance),
            *(line.key, line.project, labels.get(line.user_id or 0), line.actor, line.reason),
        )
        for line in found.lines
    )
    if as_json:
        print_json({"opening": found.opening, "closing": found.closing, "lines": _records(columns, rows)})
    elif as_csv:
        print_csv(columns, rows)
    else:
        say(f"Opening balance: {describe_credits(found.opening)}")
        print_table(
            ["Time", "Entry", "Account", "Credits", "Hours", "Balance", "Key", "User", "By", "Reason"],
            ((*row[:3], f"{row[3]:,}", hours(row[3]), hours(row[4]), row[5], *row[7:]) for row in rows),
        )
        say(f"Closing balance: {describe_credits(found.closing)}")


def usage(
    project: ProjectOption = None,
    user: UserOption = None,
    start: StartOption = None,
    end: EndOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Show what each user spent in each project, net of refunds."""
    dates = period(start, end)
    books = open_configured_books(config)
    found = books.bank.reports.usage(project, user, dates)
    labels = books.people.labels([each.user_id for each in found])
    columns = ["project", "user", "jobs", "charged", "refunded", "used"]
    rows = [
        (each.project, labels[each.user_id], each.jobs, each.charged, each.refunded, each.net)
        for each in found
    ]
    used = sum(each.net for each in found)
    if as_json:
        print_json({"used": used, "usage": _records(columns, rows)})
    elif as_csv:
        print_csv(columns, rows)
    else:
        print_table(
            ["Project", "User", "Jobs", "Charged", "Refunded", "Hours used"],
            ((*row[:3], *map(hours, row[3:])) for row in rows),
        )
        say(f"Used in all: {describe_credits(used)}")


def holds(
    project: ProjectOption = None,
    user: UserOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List the open holds, oldest first."""
    books = open_configured_books(config)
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
    columns = ["key", "project", "user", "machine", "held_at", "credits"]
    rows = [
        (
            *(hold.key, hold.payer.project, labels[hold.payer.user_id], hold.payer.machine),
            *(timestamp(hold.held_at), hold.held_credits),
        )
        for hold in found
    ]
    reserved = sum(hold.held_credits for hold in found)
    if as_json:
        print_json({"reserved": reserved, "holds": _records(columns, rows)})
    elif as_csv:
        print_csv(columns, rows)
    else:
        print_table(
            ["Key", "Project", "User", "Machine", "Since", "Hours"],
            ((*row[:5], hours(row[5])) for row in rows),
        )
        say(f"Held in all: {describe_credits(reserved)}")


def audit(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """Recompute every balance, hold and charge from the journal. Exits 1 on any difference."""
    result = open_configured_books(config).bank.audit()
    if as_json:
        print_json({"ok": not result.fault_count, **vars(result)})
    else:
        for fault in result.faults:
            say(fault)
        checked = (
            f"{result.entries:,} entries, {result.allocations:,} allocations and {result.bookings:,} bookings"
        )
        verdict = f"Differences: {result.fault_count:,}." if result.fault_count else "The books add up."
        say(f"Checked {checked}. {verdict}")
    if result.fault_count:
        raise typer.Exit(ExitStatus.REFUSED)
