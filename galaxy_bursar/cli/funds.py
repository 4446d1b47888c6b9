"""`bursar deposit`, `withdraw` and `transfer`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.units import describe_credits
from galaxy_bursar.cli.bank_options import (
    AccountOption,
    CreditsOption,
    EndOption,
    HoursOption,
    KeyOption,
    Office,
    ProjectOption,
    StartOption,
    UserOption,
    amount,
    conclude,
    credits_of_hours,
    once,
    open_office,
    period,
)
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    JsonOption,
    ReasonOption,
    operator,
)

if TYPE_CHECKING:
    from accounting.ledger import AccountRef

_NEWCOMER = " The address {} is new to the bank; if it is mistyped, withdraw the hours."


def deposit(
    project: ProjectOption = None,
    user: UserOption = None,
    account: AccountOption = None,
    hours: HoursOption = None,
    credits: CreditsOption = None,
    start: StartOption = None,
    end: EndOption = None,
    credit_limit: Annotated[
        str | None, typer.Option(metavar="H", help="Hours by which this allocation may go below zero.")
    ] = None,
    key: KeyOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Give hours to a project, or with -u to one user's personal account in it."""
    limit = None if credit_limit is None else credits_of_hours(credit_limit, "--credit-limit")
    credits, dates = amount(hours, credits, least=1 if limit is None else 0), period(start, end)
    office = open_office(config, with_gold="gdeposit")
    is_newcomer = _is_newcomer(office, user)
    target = office.account(project, user, account, invite=True)
    with once(key) as key:
        done = office.ledger.treasury.deposit(
            target, credits, operator(reason), dates, credit_limit=limit, key=key
        )
        message = f"Deposited {describe_credits(credits)} in {target.account_name}."
        if dates.ends_at <= time.time():
            message += f" They expired on {end} and cannot be spent."
        elif dates.starts_at > time.time():
            message += f" They can be spent from {start}."
        message += _NEWCOMER.format(user) if is_newcomer else ""
        _report(office, as_json, done, message, target, credits=credits, start=start, end=end)


def withdraw(
    project: ProjectOption = None,
    user: UserOption = None,
    account: AccountOption = None,
    hours: HoursOption = None,
    credits: CreditsOption = None,
    start: StartOption = None,
    end: EndOption = None,
    key: KeyOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Take back hours: those that end soonest, or those deposited with the given dates."""
    credits, dates = amount(hours, credits), None if start is None and end is None else period(start, end)
    office = open_office(config, with_gold="gwithdraw")
    source = office.account(project, user, account)
    with once(key) as key:
        done = office.ledger.treasury.withdraw(source, credits, operator(reason), dates, key=key)
        message = f"Withdrew {describe_credits(credits)} from {source.account_name}."
        _report(office, as_json, done, message, source, credits=credits)


def transfer(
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
    hours: HoursOption = None,
    credits: CreditsOption = None,
    start: StartOption = None,
    end: EndOption = None,
    key: KeyOption = None,
    reason: ReasonOption = "",
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Move hours between accounts, taken as by `withdraw`. They keep their dates."""
    credits, dates = amount(hours, credits), None if start is None and end is None else period(start, end)
    for option, project, account in (("from", from_project, from_account), ("to", to_project, to_account)):
        if (project is None) == (account is None):
            raise CommandError(f"Give either --{option} PROJECT or --{option}-account NAME.")
    office = open_office(config, with_gold="gtransfer")
    is_newcomer = _is_newcomer(office, to_user)
    source = office.account(from_project, from_user, from_account)
    target = office.account(to_project, to_user, to_account, invite=True)
    with once(key) as key:
        done = office.ledger.treasury.transfer(source, target, credits, operator(reason), dates, key=key)
        message = (
            f"Transferred {describe_credits(credits)} from {source.account_name} to {target.account_name}."
        )
        message += _NEWCOMER.format(to_user) if is_newcomer else ""
        _report(office, as_json, done, message, target, credits=credits, source=source.account_name)


def _is_newcomer(office: Office, user: str | None) -> bool:
    return user is not None and office.find_user(user) is None


def _report(
    office: Office, as_json: bool, done: bool, message: str, account: "AccountRef", **facts: object
) -> None:
    from accounting.ledger import Scope

    name = account.account_name
    available = office.ledger.reports.balance(Scope(account=name)).available
    if not done:
        message = "This was done before under the same key; nothing changed."
    message += f"\nAvailable in {name}: {describe_credits(available)}."
    conclude(as_json, message, account=name, **facts, repeated=not done, available=available)
