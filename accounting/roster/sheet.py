"""What a spreadsheet asks for, checked in full before the books are opened."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from accounting.ledger.funds import Period
from accounting.names import PROJECT_NAME_RULE, is_project_name
from accounting.roster import cells
from accounting.roster.table import InvalidSheet, read_table
from accounting.units import describe_credits

MAX_BYTES = 10 * 1024**2
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

T = TypeVar("T")


class ListedHours(NamedTuple):
    row: int
    credits: int


@dataclass
class ListedProject:
    name: str
    row: int
    description: str = ""
    # Whether each address is a manager's.
    members: dict[str, bool] = field(default_factory=dict)
    hours: dict[Period, ListedHours] = field(default_factory=dict)


@dataclass(frozen=True)
class Sheet:
    projects: list[ListedProject]
    notes: list[str]


class _BadRow(Exception):
    pass


def read_sheet(
    path: Path, encoding: str = "utf-8", decimal_mark: str | None = None, day_first: bool | None = None
) -> Sheet:
    """Raises InvalidSheet, with every row that has a problem."""
    table = read_table(_text(path, encoding))
    decimal_mark = decimal_mark or cells.decimal_mark_of(row["hours"] for row in table.rows.values())
    projects: dict[str, ListedProject] = {}
    for number, row in table.rows.items():
        try:
            _add_row(projects, number, row, decimal_mark, day_first)
        except _BadRow as problem:
            table.problems[number] = str(problem)
    if table.problems:
        raise InvalidSheet(*(f"Row {number}: {why}" for number, why in sorted(table.problems.items())))
    if not projects:
        raise InvalidSheet(f"{path} has no rows below its header.")
    return Sheet([projects[name] for name in sorted(projects)], table.notes)


def _text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise InvalidSheet(f"{path} is a workbook. Save the sheet as CSV UTF-8.")
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InvalidSheet(f"{path} is larger than {MAX_BYTES // 1024**2} MB. Split it.")
        return content.decode("utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
    except OSError as error:
        raise InvalidSheet(f"{path} cannot be read: {error.strerror}.") from None
    except LookupError:
        raise InvalidSheet(f"{encoding!r} is not an encoding, such as cp1252 or utf-16.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidSheet(
            f"Line {line} of {path} is not {encoding} text. "
            "Save the sheet as CSV UTF-8, or give its --encoding, such as cp1252 or utf-16."
        ) from None


def _add_row(
    projects: dict[str, ListedProject],
    number: int,
    row: Mapping[str, str],
    decimal_mark: str | None,
    day_first: bool | None,
) -> None:
    def read(column: str, reader: Callable[[str], T]) -> T | None:
        try:
            return reader(row[column]) if row[column] else None
        except cells.BadCell as problem:
            raise _BadRow(f"{column} {row[column][:80]!r} {problem}") from None

    name = read("project", _project_name)
    if name is None:
        raise _BadRow("it names no project. Every row needs one, so fill merged cells down.")
    project = projects.setdefault(name.lower(), ListedProject(name, number))
    if project.name != name:
        raise _BadRow(f"project {name} is written {project.name} in row {project.row}. Use one spelling.")
    addresses = read("member", cells.read_addresses) or []
    is_manager = bool(read("manager", cells.read_yes_or_no))
    credits = read("hours", lambda text: cells.read_credits(text, decimal_mark))
    start, end = (read(column, lambda text: cells.read_day(text, day_first)) for column in ("start", "end"))
    if start and end and end < start:
        raise _BadRow(f"the end, {end}, is before the start, {start}.")
    if not addresses and credits is None and not row["description"]:
        raise _BadRow(f"it gives project {name} neither a member nor hours.")
    project.description = project.description or row["description"]
    for address in addresses:
        project.members[address] = is_manager or project.members.get(address, False)
    if credits is not None:
        first = project.hours.setdefault(Period.of_days(start, end), ListedHours(number, credits))
        if first.credits != credits:
            raise _BadRow(
                f"it gives project {name} {describe_credits(credits)}, and row {first.row} gives it "
                f"{describe_credits(first.credits)} for the same dates. The hours are the whole project's: "
                "write the same figure, or write it once."
            )


def _project_name(text: str) -> str:
    if not is_project_name(text):
        raise cells.BadCell(f"cannot be a project's name: use {PROJECT_NAME_RULE}.")
    return text
