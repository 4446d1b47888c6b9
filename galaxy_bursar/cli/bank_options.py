"""The options that the bank's commands share, and their conversion to the bank's values."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timezone
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import CREDITS_PER_HOUR
from accounting.units import MAX_CREDITS
from galaxy_bursar.cli.common import CommandError, print_json, print_table, say

if TYPE_CHECKING:
    from accounting.allocations import Period
    from accounting.changes import Change
    from accounting.people import People

_USER_HELP = "An e-mail address, a user's number, or 'anonymous'."

ProjectOption = Annotated[str | None, typer.Option("--project", "-p", metavar="NAME", help="The project.")]
UserOption = Annotated[str | None, typer.Option("--user", "-u", metavar="USER", help=_USER_HELP)]
UserArgument = Annotated[str, typer.Argument(metavar="USER", help=_USER_HELP)]
AccountOption = Annotated[
    str | None, typer.Option("--account", "-a", metavar="NAME", help="An account by name.")
]
MachineOption = Annotated[str | None, typer.Option("--machine", "-m", metavar="NAME", help="The machine.")]
HoursOption = Annotated[str | None, typer.Option("--hours", metavar="H", help="The amount, in hours.")]
CreditsOption = Annotated[int | None, typer.Option("--credits", metavar="N", help="The amount, in credits.")]
StartOption = Annotated[
    str | None, typer.Option("--start", metavar="YYYY-MM-DD", help="The first day, in UTC.")
]
EndOption = Annotated[str | None, typer.Option("--end", metavar="YYYY-MM-DD", help="The last day, included.")]
KeyOption = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="Makes it safe to repeat: one key, one entry.")
]


def credits_of_hours(text: str, option: str) -> int:
    most_hours = MAX_CREDITS // CREDITS_PER_HOUR
    try:
        hours = Decimal(text)
    except InvalidOperation:
        hours = Decimal("nan")
    if not hours.is_finite() or not 0 <= hours <= most_hours:
        raise CommandError(
            f"{option} must be a number from 0 to {most_hours:,}, such as 100 or 2.5, not {text!r}."
        )
    return round(hours * CREDITS_PER_HOUR)


def amount(hours: str | None, credits: int | None, least: int = 1) -> int:
    if hours is not None and credits is None:
        credits = credits_of_hours(hours, "--hours")
    elif hours is not None or credits is None:
        raise CommandError("Give the amount once, with --hours or with --credits.")
    if not least <= credits <= MAX_CREDITS:
        option = "--credits" if hours is None else "--hours"
        raise CommandError(f"{option} must come to between {least} and {MAX_CREDITS:,} credits.")
    return credits


def period(start: str | None, end: str | None) -> "Period":
    from accounting.allocations import Period

    first, last = _day(start, "--start"), _day(end, "--end")
    if first and last and last < first:
        raise CommandError(f"--end {end} is before --start {start}.")
    return Period.of_days(first, last)


def _day(text: str | None, option: str) -> date | None:
    if text is None:
        return None
    with suppress(ValueError):
        day = datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=timezone.utc).date()
        if day.year >= 1970:
            return day
    raise CommandError(f"{option} must be a date from 1970 on, written YYYY-MM-DD, not {text!r}.")


def timestamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def history_facts(people: "People", changes: Sequence["Change"]) -> list[dict[str, object]]:
    labels = people.labels([change.user_id for change in changes if change.user_id])
    return [
        {
            "at": timestamp(change.at),
            "action": change.action,
            "project": change.project,
            "user": labels.get(change.user_id or 0),
            "actor": change.actor,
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


def conclude(as_json: bool, message: str, **facts: object) -> None:
    """How a command that changes something reports."""
    if as_json:
        print_json({**facts, "message": message})
    else:
        say(message)


def print_section(title: str, records: Sequence[Mapping[str, object]]) -> None:
    """One table of a `show` command, left out if empty."""
    if records:
        say(f"\n{title}")
        columns = [name.replace("_", " ").capitalize() for name in records[0]]
        print_table(columns, ([_cell(value) for value in record.values()] for record in records))


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{name} {'none' if each is None else _cell(each)}" for name, each in value.items())
    return ("yes" if value else "no") if isinstance(value, bool) else value
