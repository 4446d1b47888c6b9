"""`bursar project import`."""

import time
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
        Path,
        typer.Argument(
            metavar="FILE.csv",
            help="Columns: project,member,hours,start,end. Optional: member hours, every, cap.",
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change.")] = False,
    adjust: Annotated[
        bool, typer.Option("--adjust", help="Bring hours that were imported before to the file's figure.")
    ] = False,
    additional: Annotated[
        bool, typer.Option("--additional", help="The same hours for overlapping dates are further hours.")
    ] = False,
    remove_missing: Annotated[
        bool,
        typer.Option("--remove-missing", help="Remove from the file's projects the members that it lacks."),
    ] = False,
    date_order: Annotated[DateOrder | None, typer.Option(help="How to read 03/04/2027.")] = None,
    decimal_mark: Annotated[DecimalMark | None, typer.Option(help="How to read 1,500 or 1.500.")] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Such as cp1252 or utf-16.")] = "utf-8",
) -> None:
    """Load projects, members, hours and caps from a spreadsheet: all or nothing, and nothing twice."""
    from accounting.administration.roster import RosterOptions
    from accounting.administration.spreadsheet import read_sheet

    books = call.books
    day_first = None if date_order is None else date_order is DateOrder.DMY
    sheet = read_sheet(file, encoding, _MARKS[decimal_mark], day_first)
    actor, now = operator(call.reason or f"imported from {file.name}"), time.time()
    loaded = books.admin.roster.load(sheet, actor, RosterOptions(dry_run, adjust, additional, remove_missing))

    notes = [*sheet.notes, *(note for each in loaded for note in _notes(each, now))]
    notes += confirmations_due(books.people, (each.name for each in loaded))
    totals = _totals(loaded)
    differs = any(totals.values())
    message = (
        _summary(totals, dry_run) if differs else "All of this is in the books already. Nothing was changed."
    )
    if not call.as_json:
        _print(loaded, notes, dry_run)
    call.conclude(
        message,
        unchanged=message,
        dry_run=dry_run,
        **({"would_change": differs} if dry_run else {}),
        **totals,
        projects=[_facts(project) for project in loaded],
        notes=notes,
    )


def _totals(loaded: list["LoadedProject"]) -> dict[str, Any]:
    amounts = [each.deposited for project in loaded for each in project.hours if not each.is_allowance]
    return {
        "projects_added": sum(each.is_new for each in loaded),
        "members_added": sum(len(each.joined) for each in loaded),
        "members_removed": sum(len(each.removed) for each in loaded),
        "deposited": sum(max(each, 0) for each in amounts),
        "withdrawn": sum(max(-each, 0) for each in amounts),
        "allowances_set": sum(
            bool(each.is_allowance and each.deposited) for project in loaded for each in project.hours
        ),
        "caps_set": sum(len(each.capped) for each in loaded),
    }


def _summary(totals: dict[str, int], dry_run: bool) -> str:
    from galaxy_runner.policy.wording import counted

    added = f"{counted(totals['projects_added'], 'project')}, {counted(totals['members_added'], 'member')}"
    parts = [f"{'Would add' if dry_run else 'Added'} {added} and {describe_credits(totals['deposited'])}"]
    parts += [
        f"{verbs[not dry_run]} {amount}"
        for name, verbs, amount in (
            ("withdrawn", ("take back", "took back"), describe_credits(totals["withdrawn"])),
            ("allowances_set", ("set", "set"), counted(totals["allowances_set"], "allowance")),
            ("caps_set", ("set", "set"), counted(totals["caps_set"], "cap")),
            ("members_removed", ("remove", "removed"), counted(totals["members_removed"], "member")),
        )
        if totals[name]
    ]
    return ", and ".join(parts) + (". Nothing was changed." if dry_run else ".")


def _notes(project: "LoadedProject", now: float) -> list[str]:
    notes = [f"Project {project.name} is disabled, and stays so."] if project.is_disabled else []
    ended = {
        each.period.days[1] for each in project.hours if each.deposited > 0 and each.period.ends_at <= now
    }
    notes += [
        f"The hours of {project.name} that ended on {day} cannot be spent." for day in sorted(map(str, ended))
    ]
    return notes + project.notes


def _facts(project: "LoadedProject") -> dict[str, object]:
    allocations = [
        {"start": start, "end": end, "credits": each.credits, "deposited": each.deposited}
        | {"for": each.recipient or None, "every": each.every and each.every.value}
        for each in project.hours
        for start, end in [each.period.days]
    ]
    return {
        "name": project.name,
        "new": project.is_new,
        "members": project.members,
        "members_added": project.joined,
        "members_removed": project.removed,
        "caps_set": project.capped,
        "allocations": allocations,
    }


def _print(loaded: list["LoadedProject"], notes: list[str], dry_run: bool) -> None:
    headings = ["Project", "New", "Members", "Added", "Start", "End", "Hours", "Deposited", "For", "Every"]
    rows = []
    for project in loaded:
        who: list[object] = ["yes" if project.is_new else "no", project.members, len(project.joined)]
        figures = [
            [
                *each.period.days,
                hours(each.credits),
                hours(each.deposited),
                each.recipient,
                each.every and each.every.value,
            ]
            for each in project.hours
        ]
        for cells in figures or [[None] * 6]:
            rows.append([project.name, *who, *cells])
            who = [None] * len(who)
    width = len(headings) if any(any(row[-2:]) for row in rows) else -2
    print_table(headings[:width], (row[:width] for row in rows))
    for project in loaded:
        if project.removed:
            verb = "To be removed" if dry_run else "Removed"
            say(f"{verb} from {project.name}: {', '.join(project.removed)}.")
    for note in notes:
        say(note)
