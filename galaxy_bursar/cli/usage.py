"""`bursar usage`. Tables show hours; JSON and CSV, credits."""

import re
from collections import defaultdict
from dataclasses import asdict
from enum import Enum
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from accounting.bank import NotFound, Unreachable
from accounting.units import describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, Listing
from galaxy_bursar.cli.output import Column, in_hours, warn

if TYPE_CHECKING:
    from sqlalchemy import ColumnElement

    from accounting.money import MoneySettings
    from accounting.reports import Usage
    from galaxy_bursar.reports.spending import GroupUse
    from galaxy_runner.attempts.costs import Group
    from galaxy_runner.books import Books


class By(str, Enum):
    USER = "user"
    TOOL = "tool"
    HISTORY = "history"
    INVOCATION = "invocation"
    DESTINATION = "destination"
    STEP = "step"


class _Chosen(NamedTuple):
    """The history or the invocation that an option names."""

    number: int
    created_at: float
    has_attempt: "ColumnElement[bool]"


# The keys of each grouping's rows, with the columns of the attempts that they come from.
_GROUPS = {
    By.USER: {"user": "user_id"},
    By.TOOL: {"tool": "tool_family"},
    By.DESTINATION: {"destination": "destination"},
    By.HISTORY: {
        "history": "history_encoded_id",
        "number": "history_id",
        "created": "history_created_at",
        "user": "user_id",
    },
    By.INVOCATION: {
        "invocation": "invocation_encoded_id",
        "number": "invocation_id",
        "created": "invocation_created_at",
        "user": "user_id",
        "workflow": "workflow_encoded_id",
    },
    By.STEP: {"step": "step", "tool": "tool_family", "destination": "destination"},
}
_BY_PROJECT_AND_USER = (
    "project",
    "user",
    "jobs",
    in_hours("charged"),
    in_hours("refunded"),
    in_hours("used", "Hours used"),
)
_two_decimals = "{:,.2f}".format
_ONLY_IF_USED = (
    Column("open_jobs"),
    in_hours("held"),
    Column("free_jobs"),
    Column("observed_jobs"),
    in_hours("observed", "Would cost"),
    Column("uncharged_cpu_hours", "Uncharged CPU-hours", _two_decimals),
)
_ENCODED_ID = re.compile(r"([0-9a-f]{16})+")
_NUMBER = re.compile(r"[0-9]{1,15}")
_ID_HELP = "The id is the one in Galaxy's addresses, or the number in its database."

ByOption = Annotated[By | None, typer.Option("--by", help="Add up by this. `step` goes with --invocation.")]
HistoryOption = Annotated[
    str | None, typer.Option("--history", metavar="ID", help=f"One history, by invocation. {_ID_HELP}")
]
InvocationOption = Annotated[
    str | None, typer.Option("--invocation", metavar="ID", help=f"One workflow run, by step. {_ID_HELP}")
]


def usage(
    call: Listing,
    project: options.Project = None,
    user: options.User = None,
    start: options.Start = None,
    end: options.End = None,
    by: ByOption = None,
    history: HistoryOption = None,
    invocation: InvocationOption = None,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Show the hours, resources and money spent, net of refunds: by project and user, or as --by says.

    With --galaxy-database, histories, workflow runs and steps have their names.
    """
    from galaxy_bursar.reports.spending import GroupUse, use_by
    from galaxy_runner.attempts.costs import Selection
    from galaxy_runner.attempts.tables import attempts

    dates = options.period(start, end)
    by = by or (By.STEP if invocation is not None else By.INVOCATION if history is not None else None)
    if by is By.STEP and invocation is None:
        raise CommandError("--by step needs --invocation ID. To list the runs, give --by invocation.")
    books, money = call.books, call.settings.money
    if by is None:
        _show_by_project_and_user(call, books.bank.reports.usage(project, user, dates, money))
        return
    if project is not None:
        books.bank.reports.check_project(project)
    user_id = None if user is None else books.people.get(user).id
    chosen = {
        kind: _look_up(books, kind, text)
        for kind, text in (("history", history), ("invocation", invocation))
        if text is not None
    }
    conditions = [each.has_attempt for each in chosen.values()]
    columns = [attempts.c[name] for name in _GROUPS[by].values()]
    uses = use_by(books, columns, Selection(project, user_id, dates, conditions), money)
    records = _records(books, by, uses, money)
    keys = list(_GROUPS[by])
    if galaxy_database and by in (By.HISTORY, By.INVOCATION, By.STEP):
        try:
            names = _names(galaxy_database, by, records, chosen.get("invocation"))
        except Unreachable as outage:
            warn(f"The names are left out. {outage}")
            names = [None] * len(records)
        records = [record | {"name": name or None} for record, name in zip(records, names, strict=True)]
        keys.append("name")
    for record in records:
        if record.get("created"):
            record["created"] = timestamp(record["created"])
    total = GroupUse()
    for each in uses.values():
        total.add(each)
    [totals] = _figures([total], money)
    table: list[Column | str] = [
        Column(keys[0], cell=lambda value: value or "(none)"),
        *keys[1:],
        "jobs",
        in_hours("used", "Hours used"),
        *_beside_credits(totals, records),
        *(each for each in _ONLY_IF_USED if totals[each.key]),
    ]
    keys += totals
    call.show_records("usage", keys, records, table, below=_in_all(totals), **totals)


def _show_by_project_and_user(call: Listing, found: list["Usage"]) -> None:
    from accounting.spending import total_of
    from galaxy_bursar.reports.spending import figures

    labels, money = call.books.people.labels([each.user_id for each in found]), call.settings.money
    total, beside = total_of(found), figures(found, money)
    totals = {"used": total.net, **figures([total], money)[0]}
    keys = ["project", "user", "jobs", "charged", "refunded", *totals]
    records = (
        asdict(each) | {"user": labels[each.user_id], "used": each.net} | more
        for each, more in zip(found, beside, strict=True)
    )
    table: list[Column | str] = [*_BY_PROJECT_AND_USER, *_beside_credits(totals, beside)]
    call.show_records("usage", keys, records, table, below=_in_all(totals), **totals)


def _figures(uses: list["GroupUse"], money: "MoneySettings | None") -> list[dict[str, Any]]:
    from galaxy_bursar.reports.spending import UNCHARGED, figures, resource_hours

    return [
        vars(use.cost) | beside | resource_hours(use.uncharged, UNCHARGED)
        for use, beside in zip(uses, figures([each.spent for each in uses], money), strict=True)
    ]


def _beside_credits(totals: dict[str, Any], rows: list[dict[str, Any]]) -> list[Column]:
    from galaxy_bursar.reports.spending import HEADINGS

    used = [key for key in HEADINGS if key == "cpu_hours" or any(row[key] for row in rows)]
    columns = [Column(key, HEADINGS[key], _two_decimals) for key in used]
    return [*columns, Column("money", totals["currency"], "{:,f}".format)] if "money" in totals else columns


def _in_all(totals: dict[str, Any]) -> str:
    from galaxy_bursar.reports.spending import UNCHARGED, in_words

    lines = [f"Used in all: {describe_credits(totals['used'])}", f"Resources: {in_words(totals)}"]
    if "money" in totals:
        lines.append(f"Money: {totals['money']:,f} {totals['currency']}")
    if any(value for key, value in totals.items() if key.startswith(UNCHARGED)):
        lines.append(f"Free and observed jobs, apart from that: {in_words(totals, UNCHARGED)}")
    return "\n".join(lines)


def _look_up(books: "Books", kind: str, text: str) -> _Chosen:
    from sqlalchemy import select

    from galaxy_runner.attempts.tables import attempts

    number, encoded, created_at = attempts.c[f"{kind}_id", f"{kind}_encoded_id", f"{kind}_created_at"]
    if _ENCODED_ID.fullmatch(text):
        matches = encoded == text
    elif _NUMBER.fullmatch(text):
        matches = number == int(text)
    else:
        raise CommandError(f"--{kind} must be an id such as f2db41e1fa331b3e or 42, not {text!r}.")
    query = select(number, created_at, encoded).where(matches).distinct().order_by(created_at.desc())
    found = books.database.rows(query)
    if not found:
        raise NotFound(
            f"The books have no job of {kind} {text}. `bursar usage --by {kind}` lists those that they have."
            + (" A subworkflow's jobs count in the run that contains it." if kind == "invocation" else "")
        )
    # It has several encoded ids if Galaxy's `id_secret` has changed.
    newest = [row[2] for row in found if row[1] == found[0][1]]
    if len(newest) < len(found):
        warn(f"An earlier Galaxy had this id too. This is the newest {kind} that has it.")
    return _Chosen(found[0][0], found[0][1], encoded.in_(newest) & (created_at == found[0][1]))


def _records(
    books: "Books", by: By, uses: dict["Group", "GroupUse"], money: "MoneySettings | None"
) -> list[dict[str, Any]]:
    """The dearest first, but steps in their order. What belongs to no group is one row."""
    from galaxy_bursar.reports.spending import GroupUse
    from galaxy_runner.attempts.costs import step_order

    keys = _GROUPS[by]
    merged: dict[Group, GroupUse] = defaultdict(GroupUse)
    # In an order, so that the same row gets an odd cent each time.
    for group in sorted(uses, key=repr):
        merged[group if group[0] else (None,) * len(keys)].add(uses[group])
    records = [
        dict(zip(keys, group, strict=True)) | found
        for group, found in zip(merged, _figures(list(merged.values()), money), strict=True)
    ]
    labels = books.people.labels({each["user"] for each in records if each.get("user")})
    for each in records:
        if each.get("user"):
            each["user"] = labels[each["user"]]
    return sorted(
        records, key=lambda each: (step_order(each.get("step")), -each["used"], str(each[by.value]))
    )


def _names(url: str, by: By, records: list[dict[str, Any]], run: _Chosen | None) -> list[str | None]:
    from galaxy_runner.galaxy_names import Known, read_histories, read_invocations, read_step_labels
    from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase

    with GalaxyDatabase(url).reading() as connection:
        if by is By.STEP and run:
            rows = list(read_invocations(connection, [Known(run.number, run.created_at)]).values())
            labels = read_step_labels(connection, rows[0].workflow_id) if rows else {}
            return [labels.get(each["step"]) for each in records]
        wanted = [Known(each["number"], each["created"]) for each in records]
        read = read_histories if by is By.HISTORY else read_invocations
        found = read(connection, [each for each in wanted if each.id])
        return [found[each].name if each in found else None for each in wanted]
