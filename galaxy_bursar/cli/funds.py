"""`bursar deposit`, `withdraw` and `transfer`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.periods import Every
from accounting.units import describe_credits
from galaxy_bursar.cli import options
from galaxy_bursar.cli.allowances import report_added
from galaxy_bursar.cli.common import AS_ASKED, Changing, CommandError

if TYPE_CHECKING:
    from accounting.administration import AccountRef
    from accounting.administration.treasury import Receipt


def deposit(
    call: Changing,
    project: options.Project = None,
    user: options.User = None,
    account: options.Account = None,
    hours: options.Hours = None,
    credits: options.Credits = None,
    start: options.Start = None,
    end: options.End = None,
    credit_limit: Annotated[
        str | None, typer.Option(metavar="H", help="Hours by which this allocation may go below zero.")
    ] = None,
    each_member: Annotated[
        bool, typer.Option("--each-member", help="Personal hours for every member, present and future.")
    ] = False,
    every: Annotated[
        Every | None, typer.Option(help="Renew in each calendar period, from now. Unused hours lapse.")
    ] = None,
    key: options.Key = None,
) -> None:
    """Give hours to a project, or with -u to one user's personal account in it."""
    if each_member or every:
        if credit_limit is not None:
            raise CommandError("--credit-limit cannot be combined with --each-member or --every.")
        given = _account(project, user, account), options.amount(hours, credits), call.actor
        dates = options.period(start, end)
        added = call.books.admin.allowances.add(*given, dates, every=every, each_member=each_member, key=key)
        report_added(call, added, user)
        return
    limit = None if credit_limit is None else options.credits_of_hours(credit_limit, "--credit-limit")
    credits = options.amount(hours, credits, least=1 if limit is None else 0)
    dates = options.period(start, end)
    target, treasury = _account(project, user, account), call.books.admin.treasury
    receipt = treasury.deposit(target, credits, call.actor, dates, credit_limit=limit, key=key)
    message = f"Deposited {describe_credits(credits)} in {receipt.account.name}."
    if dates.ends_at <= time.time():
        message += f" They expired on {end} and cannot be spent."
    elif dates.starts_at > time.time():
        message += f" They can be spent from {start}."
    _report(call, receipt, message, user, credits=credits, start=start, end=end)


def withdraw(
    call: Changing,
    project: options.Project = None,
    user: options.User = None,
    account: options.Account = None,
    hours: options.Hours = None,
    credits: options.Credits = None,
    start: options.Start = None,
    end: options.End = None,
    key: options.Key = None,
) -> None:
    """Take back hours: those that end soonest, or those deposited with the given dates."""
    credits, dates = options.amount(hours, credits), options.period_if_given(start, end)
    source, treasury = _account(project, user, account), call.books.admin.treasury
    receipt = treasury.withdraw(source, credits, call.actor, dates, key=key)
    message = f"Withdrew {describe_credits(credits)} from {receipt.account.name}."
    _report(call, receipt, message, user, credits=credits)


def transfer(
    call: Changing,
    from_project: Annotated[
        str | None, typer.Option("--from", metavar="PROJECT", help="The project that gives.")
    ] = None,
    to_project: Annotated[
        str | None, typer.Option("--to", metavar="PROJECT", help="The project that receives.")
    ] = None,
    from_user: Annotated[
        str | None, typer.Option(metavar="USER", help="From this user's personal account.")
    ] = None,
    to_user: Annotated[
        str | None, typer.Option(metavar="USER", help="To this user's personal account.")
    ] = None,
    from_account: Annotated[str | None, typer.Option(metavar="NAME", help="From an account by name.")] = None,
    to_account: Annotated[str | None, typer.Option(metavar="NAME", help="To an account by name.")] = None,
    hours: options.Hours = None,
    credits: options.Credits = None,
    start: options.Start = None,
    end: options.End = None,
    key: options.Key = None,
) -> None:
    """Move hours between accounts, taken as by `withdraw`. They keep their dates."""
    credits, dates = options.amount(hours, credits), options.period_if_given(start, end)
    for option, project, account in (("from", from_project, from_account), ("to", to_project, to_account)):
        if (project is None) == (account is None):
            raise CommandError(f"Give either --{option} PROJECT or --{option}-account NAME.")
    source = _account(from_project, from_user, from_account)
    target, treasury = _account(to_project, to_user, to_account), call.books.admin.treasury
    receipt = treasury.transfer(source, target, credits, call.actor, dates, key=key)
    message = f"Transferred {describe_credits(credits)} from {receipt.source} to {receipt.account.name}."
    _report(call, receipt, message, to_user, credits=credits, source=receipt.source)


def _account(project: str | None, user: str | None, name: str | None) -> "AccountRef":
    from accounting.administration import AccountRef

    if (name is None) == (project is None) or (name is not None and user is not None):
        raise CommandError("Name either a project, with a user for their personal account, or an account.")
    return AccountRef(project, user, name)


def _report(call: Changing, receipt: "Receipt", message: str, user: str | None, **facts: Any) -> None:
    name, available = receipt.account.name, receipt.account.available
    if receipt.is_newcomer:
        message += f" The address {user} is new to the bank; if it is mistyped, withdraw the hours."
    unchanged = "This was done before under the same key; nothing changed." if receipt.is_repeat else AS_ASKED
    left = f"\nAvailable in {name}: {describe_credits(available)}."
    facts = {"account": name, **facts, "repeated": receipt.is_repeat, "available": available}
    call.conclude(message + left, unchanged=unchanged + left, **facts)
