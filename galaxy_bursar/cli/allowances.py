"""`bursar allowance`: the hours that renew, or go to each member. `bursar deposit` makes them."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.allocations import FOREVER
from accounting.bank import Balance
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import Changing, CommandError, CommandGroup, Listing
from galaxy_bursar.cli.output import Column, in_hours, say

if TYPE_CHECKING:
    from accounting.administration.allowances import Added, Described
    from accounting.allowances import Allowance

app = CommandGroup("List, change and end the deposits that renew, or go to each member.")

Number = Annotated[int, typer.Argument(metavar="NUMBER", help="As `bursar allowance list` shows it.")]

ALLOWANCE_TABLE = (
    Column("id", "Number"),
    "project",
    Column("recipient", "For"),
    in_hours("credits", "Hours"),
    *("every", "start", "end"),
    Column("renews_on", "Renews"),
    Column("recipients", "Drawn by"),
    Column("actor", "By"),
    "reason",
)
_TERMS = ("id", "project", "each_member", "credits", "every", "start", "end", "renews_on")
_KEYS = (*_TERMS, "account", "recipient", "recipients", "drawn", "actor", "reason")


def terms_facts(allowance: "Allowance") -> dict[str, Any]:
    coming = next(allowance.periods_after(int(time.time())), None) if allowance.every else None
    values = (
        *(allowance.id, allowance.project, allowance.is_for_each_member, allowance.credits),
        *(allowance.every and allowance.every.value, *allowance.dates.days, coming and coming.days[0]),
    )
    return dict(zip(_TERMS, values, strict=True))


def allowance_facts(described: "Described") -> dict[str, Any]:
    return terms_facts(described.allowance) | {
        "account": described.account,
        "recipient": described.account or ("every user" if described.is_for_everyone else "each member"),
        "recipients": described.recipients,
        "drawn": described.drawn_credits,
        "actor": described.allowance.actor,
        "reason": described.allowance.reason,
    }


def _gives(allowance: "Allowance", account: str | None) -> str:
    return f"Allowance {allowance.id} of {account or allowance.project} gives {allowance.terms}"


def in_words(described: "Described") -> str:
    """What it gives from now on."""
    allowance = described.allowance
    sentence = f"{_gives(allowance, described.account)}."
    if described.is_for_everyone:
        sentence += " The project is open to all, so that is every user who logs in."
    period = allowance.period_at(int(time.time()))
    if allowance.every and period:
        sentence += f" What is unused after {period.days[1]} lapses."
    return sentence


def print_terms(allowances: "list[Allowance]", balance: Balance, counts_undrawn: bool) -> None:
    """Below a balance."""
    names = {account.id: account.name for account in balance.accounts}
    for each in allowances:
        sentence, renews_on = _gives(each, names.get(each.account_id or -1)), terms_facts(each)["renews_on"]
        sentence += f", next on {renews_on}." if renews_on else "."
        if each.is_for_each_member and not counts_undrawn:
            sentence += " A member's hours count here once they have used any; -u shows them before."
        say(sentence)


def report_added(call: Changing, added: "Added", user: str | None) -> None:
    """For `bursar deposit`."""
    facts = allowance_facts(added.described)
    message = in_words(added.described)
    if added.is_newcomer:
        message += f" The address {user} is new to the bank; if it is mistyped, end the allowance."
    call.conclude(
        f"{message}\nTo change or end it, see `bursar allowance --help`.",
        unchanged=f"This was done before, as allowance {facts['id']}; nothing changed.",
        **{name: facts[name] for name in ("account", "credits", "start", "end")},
        repeated=added.is_repeat,
        allowance=facts,
    )


@app.command("list")
def list_(call: Listing, project: options.Project = None) -> None:
    """List those that have not ended, and how many accounts have drawn on each in this period."""
    found = map(allowance_facts, call.books.admin.allowances.all(project))
    call.show_records("allowances", _KEYS, found, ALLOWANCE_TABLE)


@app.command()
def change(
    call: Changing,
    number: Number,
    hours: options.Hours = None,
    credits: options.Credits = None,
    end: options.End = None,
    no_end: Annotated[bool, typer.Option("--no-end", help="Drop its end date.")] = False,
) -> None:
    """Set its hours or its last day. More hours count at once; fewer take back none that were drawn."""
    has_amount = hours is not None or credits is not None
    if (end is not None and no_end) or not (has_amount or no_end or end is not None):
        raise CommandError("Give --hours, or one of --end and --no-end, or both.")
    credits = options.amount(hours, credits) if has_amount else None
    ends_at = FOREVER if no_end else None if end is None else options.period(None, end).ends_at
    described = call.books.admin.allowances.change(number, call.actor, credits=credits, ends_at=ends_at)
    sentence = in_words(described)
    call.conclude(
        sentence,
        unchanged=f"{sentence} That was so already; nothing changed.",
        allowance=allowance_facts(described),
    )


@app.command()
def end(call: Changing, number: Number) -> None:
    """Stop it now. To let this period run out for every member, use `change --end`."""
    described = call.books.admin.allowances.end(number, call.actor)
    kept = "in the account" if described.account else "that members have drawn"
    call.conclude(
        f"Ended allowance {number}, of {described.allowance.terms}. The hours {kept} stay until they lapse.",
        unchanged=f"Allowance {number} was ended before; nothing changed.",
        allowance=allowance_facts(described) | {"renews_on": None},
    )
