"""The options that several commands take, and their conversion to the bank's values."""

from contextlib import suppress
from datetime import date, datetime, timezone
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated

import typer

from accounting.allocations import Period
from accounting.bank import CREDITS_PER_HOUR
from accounting.units import MAX_CREDITS
from cluster_state.model import BatchSystem
from galaxy_bursar.cli.common import CommandError

_USER_HELP = "An e-mail address, a user's number, or 'anonymous'."

Project = Annotated[str | None, typer.Option("--project", "-p", metavar="NAME", help="The project.")]
User = Annotated[str | None, typer.Option("--user", "-u", metavar="USER", help=_USER_HELP)]
UserArgument = Annotated[str, typer.Argument(metavar="USER", help=_USER_HELP)]
Account = Annotated[str | None, typer.Option("--account", "-a", metavar="NAME", help="An account by name.")]
Machine = Annotated[str | None, typer.Option("--machine", "-m", metavar="NAME", help="The machine.")]
Hours = Annotated[str | None, typer.Option("--hours", metavar="H", help="The amount, in hours.")]
Credits = Annotated[int | None, typer.Option("--credits", metavar="N", help="The amount, in credits.")]
Start = Annotated[str | None, typer.Option("--start", metavar="YYYY-MM-DD", help="The first day, in UTC.")]
End = Annotated[str | None, typer.Option("--end", metavar="YYYY-MM-DD", help="The last day, included.")]
Key = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="Makes it safe to repeat: one key, one entry.")
]
GalaxyDatabase = Annotated[
    str | None,
    typer.Option(
        "--galaxy-database",
        metavar="URL",
        envvar="BURSAR_GALAXY_DATABASE",
        help="Galaxy's database_connection. The variable keeps a password out of `ps`.",
    ),
]

System = Annotated[
    BatchSystem | None,
    typer.Option(
        "--batch-system",
        case_sensitive=False,
        help="Else the one that saved output is from, or is configured, or is installed.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="The HTCondor schedd to ask; else all in the pool."),
]
NodesFile = Annotated[
    Path | None, typer.Option("--nodes-file", metavar="FILE", help="Read the nodes from saved output.")
]
JobsFile = Annotated[
    Path | None, typer.Option("--jobs-file", metavar="FILE", help="Read the jobs from saved output.")
]
QueuesFile = Annotated[
    list[Path] | None,
    typer.Option(
        "--queues-file", metavar="FILE", help="Read the queues' limits from saved output; repeatable."
    ),
]
Live = Annotated[
    bool | None,
    typer.Option(
        "--live/--offline",
        show_default=False,
        help="Insist on reading the cluster, or do not try. Else it is read if this host has one.",
    ),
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


def period(start: str | None, end: str | None) -> Period:
    first, last = _day(start, "--start"), _day(end, "--end")
    if first and last and last < first:
        raise CommandError(f"--end {end} is before --start {start}.")
    return Period.of_days(first, last)


def period_if_given(start: str | None, end: str | None) -> Period | None:
    return None if start is None and end is None else period(start, end)


def start_of_day(text: str | None, option: str) -> int:
    """0 for no day."""
    return Period.of_days(_day(text, option), None).starts_at


def _day(text: str | None, option: str) -> date | None:
    if text is None:
        return None
    with suppress(ValueError):
        day = datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=timezone.utc).date()
        if day.year >= 1970:
            return day
    raise CommandError(f"{option} must be a date from 1970 on, written YYYY-MM-DD, not {text!r}.")
