"""The options that the bank's commands share, and their conversion to the bank's values."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.bank import CREDITS_PER_HOUR, InvalidRequest, NotFound, Unreachable
from accounting.names import is_email
from accounting.units import MAX_CREDITS
from galaxy_bursar.cli.common import CommandError, open_configured_books, print_json, print_table, say

if TYPE_CHECKING:
    from accounting.changes import Change
    from accounting.gold.bank import GoldBank
    from accounting.ledger import AccountRef, Ledger, Period
    from accounting.people import People, User
    from galaxy_runner.books import Books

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


@dataclass(frozen=True)
class Office:
    """The bank with its people, taking names as an operator types them."""

    books: "Books"

    @property
    def people(self) -> "People":
        return self.books.people

    @property
    def bank(self) -> "Ledger | GoldBank":
        return self.books.bank

    @property
    def ledger(self) -> "Ledger":
        from accounting.ledger import Ledger

        if not isinstance(self.bank, Ledger):
            raise CommandError("Gold is the bank, and only its own tools do this.")
        return self.bank

    def find_user(self, text: str) -> "User | None":
        """None for an address that has not been seen."""
        if text == "anonymous":
            return self.people.anonymous()
        if re.fullmatch(r"[0-9]{1,9}", text):
            return self.people.get(int(text))
        user = self.people.find(text) if text.isprintable() else None
        if user is None and not is_email(text.strip()):
            raise InvalidRequest(f"{text!r} is not an e-mail address, a user's number or 'anonymous'.")
        return user

    def user(self, text: str) -> "User":
        user = self.find_user(text)
        if user is None:
            raise NotFound(f"Nobody has the address {text}. `bursar user list` shows who is known.")
        return user

    def invite(self, texts: Iterable[str]) -> list[int]:
        """The users' ids. Unknown addresses are created, once all of them have been found well formed."""
        found = [(text, self.find_user(text)) for text in texts]
        return [(user if user and "@" not in text else self.people.invite(text)).id for text, user in found]

    def confirmations_due(self, projects: Iterable[str]) -> list[str]:
        """A sentence for each member of these projects whose account waits to be confirmed."""
        names = set(projects)
        return [
            f"{each.user.email} awaits confirmation: see `bursar user pending`."
            for each in self.people.invitations()
            if each.awaits_confirmation and names.intersection(each.projects)
        ]

    def account(
        self, project: str | None, user: str | None, name: str | None, *, invite: bool = False
    ) -> "AccountRef":
        from accounting.ledger import AccountRef

        if name is not None and project is None and user is None:
            return AccountRef(name=name)
        if name is not None or project is None:
            raise CommandError(
                "Name either a project, with a user for their personal account, or an account."
            )
        if user is None:
            return AccountRef(project)
        self.ledger.projects.get(project)
        return AccountRef(project, self.invite([user])[0] if invite else self.user(user).id)

    def history(self, changes: Sequence["Change"]) -> list[dict[str, object]]:
        labels = self.people.labels([change.user_id for change in changes if change.user_id])
        return [
            {
                "at": timestamp(change.at),
                "action": change.action,
                "project": change.project,
                "user": labels.get(change.user_id or 0),
                "actor": change.actor,
                "reason": change.reason,
            }
            for change in changes
        ]


def open_office(config: Path, with_gold: str | None = None) -> Office:
    """`with_gold` is what to run instead, for a command that only the built-in ledger can serve."""
    from accounting.ledger import Ledger

    books = open_configured_books(config)
    if with_gold and not isinstance(books.bank, Ledger):
        raise CommandError(f"Gold is the bank and keeps its own books, so use `{with_gold}` instead.")
    return Office(books)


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
    from accounting.ledger import Period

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


@contextmanager
def once(key: str | None) -> Iterator[str]:
    """The key for an entry. After an outage nobody can tell whether it was made, so the error names it."""
    key = f"manual:{secrets.token_hex(8)}" if key is None else key
    try:
        yield key
    except Unreachable as error:
        error.args = (f"{error} Repeat this with `--key {key}`, so that it is not done twice.",)
        raise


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
    return ("yes" if value else "no") if isinstance(value, bool) else value
