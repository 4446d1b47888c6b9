"""`bursar project import`."""

import time
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.units import describe_credits
from galaxy_bursar.cli.common import Changing, operator
from galaxy_bursar.cli.output import hours, print_table, say
from galaxy_bursar.cli.users import confirmations_due

if TYPE_CHECKING:
    from accounting.administration.roster import LoadedProject


class DateOrder(str, Enum):
    DMY = "dmy"
    MDY = "mdy"


class DecimalMark(str, Enum):
    POINT = "point"
    COMMA = "comma"


_MARKS = {DecimalMark.POINT: ".", DecimalMark.COMMA: ",", None: None}


def import_(
    call: Changing,
    file: Annotated[
        Path, typer.Argument(metavar="FILE.csv", help="Columns: project,member,hours,start,end.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change.")] = False,
    adjust: Annotated[
        bool, typer.Option("--adjust", help="Bring hours that were imported before to the file's figure.")
    ] = False,
    additional: Annotated[
        bool, typer.Option("--additional", help="The same hours for overlapping dates are further hours.")
    ] = False,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read 03/04/2027.")] = None,
    decimal_mark: Annotated[DecimalMark | None, typer.Option(help="How to read 1,500 or 1.500.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16.")] = "utf-8",
) -> None:
    """Load projects, members and hours from a spreadsheet: all or nothing, and nothing twice."""
    from accounting.administration.roster import RosterOptions
    from accounting.administration.spreadsheet import read_sheet
    from galaxy_runner.policy.wording import counted

    books = call.books
    day_first = None if date_order is None else date_order is DateOrder.DMY
    sheet = read_sheet(file, encoding, _MARKS[decimal_mark], day_first)
    actor, now = operator(call.reason or f"imported from {file.name}"), time.time()
    loaded = books.admin.roster.load(sheet, actor, RosterOptions(dry_run, adjust, additional))

    notes = [*sheet.notes, *(note for each in loaded for note in _notes(each, now))]
    notes += confirmations_due(books.people, (each.name for each in loaded))
    amounts = [each.deposited for project in loaded for each in project.hours]
    added, joined = sum(each.is_new for each in loaded), sum(len(each.joined) for each in loaded)
    deposited, withdrawn = sum(max(each, 0) for each in amounts), sum(max(-each, 0) for each in amounts)
    message = f"{counted(added, 'project')}, {counted(joined, 'member')} and {describe_credits(deposited)}"
    if withdrawn:
        message += f", and {'take' if dry_run else 'took'} back {describe_credits(withdrawn)}"
    message = f"Would add {message}. Nothing was changed." if dry_run else f"Added {message}."
    differs = bool(added or joined or deposited or withdrawn)
    if not differs:
        message = "All of this is in the books already. Nothing was changed."
    if not call.as_json:
        _print(loaded, notes)
    call.conclude(
        message,
        unchanged=message,
        dry_run=dry_run,
        **({"would_change": differs} if dry_run else {}),
        projects_added=added,
        members_added=joined,
        deposited=deposited,
        withdrawn=withdrawn,
        projects=[_facts(project) for project in loaded],
        notes=notes,
    )


def _notes(project: "LoadedProject", now: float) -> list[str]:
    notes = [f"Project {project.name} is disabled, and stays so."] if project.is_disabled else []
    return notes + [
        f"The hours of {project.name} that ended on {each.period.days[1]} cannot be spent."
        for each in project.hours
        if each.deposited > 0 and each.period.ends_at <= now
    ]


def _facts(project: "LoadedProject") -> dict[str, object]:
    allocations = [
        {"start": start, "end": end, "credits": each.credits, "deposited": each.deposited}
        for each in project.hours
        for start, end in [each.period.days]
    ]
    return {
        "name": project.name,
        "new": project.is_new,
        "members": project.members,
        "members_added": project.joined,
        "allocations": allocations,
    }


def _print(loaded: list["LoadedProject"], notes: list[str]) -> None:
    rows = []
    for project in loaded:
        who: list[object] = ["yes" if project.is_new else "no", project.members, len(project.joined)]
        figures = [[*each.period.days, hours(each.credits), hours(each.deposited)] for each in project.hours]
        for cells in figures or [[None] * 4]:
            rows.append([project.name, *who, *cells])
            who = [None] * len(who)
    print_table(["Project", "New", "Members", "Added", "Start", "End", "Hours", "Deposited"], rows)
    for note in notes:
        say(note)
