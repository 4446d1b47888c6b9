"""A spreadsheet of projects, members and hours, read and checked in full before the books are opened.

What could mean two things is never guessed.
"""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timezone
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from accounting.allocations import Period
from accounting.bank import CREDITS_PER_HOUR, InvalidRequest
from accounting.names import PROJECT_NAME_RULE, is_email, is_project_name
from accounting.periods import Every
from accounting.units import MAX_CREDITS, describe_credits

_YES, _NO = ("yes", "y", "true", "x", "1"), ("no", "n", "false", "0", "")
MAX_BYTES = 10 * 1024**2
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

T = TypeVar("T")


MAX_ROWS = 20_000
COLUMNS = ("project", "member", "hours", "start", "end")
_HEADINGS = {
    "project": ("project", "project name"),
    "member": ("member", "members", "email", "e mail", "member email"),
    "hours": ("hours",),
    "start": ("start", "start date"),
    "end": ("end", "end date"),
    "manager": ("manager",),
    "description": ("description",),
    "member hours": ("member hours", "hours per member", "hours each", "personal hours"),
    "every": ("every", "renews", "renews every"),
    "cap": ("cap", "cap hours", "member cap"),
    "cap every": ("cap every",),
}
_AMOUNTS = ("hours", "member hours", "cap")
_PERIODS = {
    spelling: every
    for every in Every
    for spelling in (every.value, f"{every.value}ly", f"every {every.value}", f"per {every.value}")
} | {"annual": Every.YEAR, "annually": Every.YEAR, "once": None, "never": None, "no": None}
_COLUMN_BY_HEADING = {heading: column for column, headings in _HEADINGS.items() for heading in headings}
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_MOST_PROBLEMS_SHOWN = 20
_TOTAL = re.compile(r"(grand |sub ?)?(total[se]?|totaal|sum(me|a)?|somme|gesamt):?", re.IGNORECASE)
_WHOLE_PART = r"[0-9]*|[1-9][0-9]{{0,2}}(?:[{0} '\N{{RIGHT SINGLE QUOTATION MARK}}][0-9]{{3}})+"
_NUMBERS = {
    mark: re.compile(rf"\+?({_WHOLE_PART.format(grouping)})(?:[{mark}]([0-9]+))?")
    for mark, grouping in (".,", ",.")
}
_EXPONENT = re.compile(r"[0-9][0-9.,]*E[-+]?[0-9]+", re.IGNORECASE)
_TIME_OF_DAY = re.compile(
    r"(T|,? |,? at )(([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d([.,]\d+)?)?( ?[ap]\.?m\.?)?"
    r"|\d\d? ?[ap]\.?m\.?|noon|midnight) ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)?$",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})\2([0-9]{1,2})")
_YEAR_LAST = re.compile(r"([0-9]{1,2})([-/.]) ?([0-9]{1,2})\2 ?([0-9]{4})")
_WITH_MONTH_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


# Recipients beside the members' addresses.
SHARED = ""
EACH_MEMBER = "each member"


class Purpose(NamedTuple):
    """What tells one grant of a project from another."""

    recipient: str
    period: Period
    every: Every | None = None


class ListedCap(NamedTuple):
    row: int
    credits: int
    every: Every | None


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
    hours: dict[Purpose, ListedHours] = field(default_factory=dict)
    # By address, or for EACH_MEMBER.
    caps: dict[str, ListedCap] = field(default_factory=dict)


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
    decimal_mark = decimal_mark or decimal_mark_of(
        row[each] for row in table.rows.values() for each in _AMOUNTS
    )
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
        except BadCell as problem:
            raise _BadRow(f"{column} {row[column][:80]!r} {problem}") from None

    name = read("project", _project_name)
    if name is None:
        raise _BadRow("it names no project. Every row needs one, so fill merged cells down.")
    project = projects.setdefault(name.lower(), ListedProject(name, number))
    if project.name != name:
        raise _BadRow(f"project {name} is written {project.name} in row {project.row}. Use one spelling.")
    addresses = read("member", read_addresses) or []
    is_manager = bool(read("manager", read_yes_or_no))
    shared, personal, cap = (read(each, lambda text: read_credits(text, decimal_mark)) for each in _AMOUNTS)
    every, cap_every = read("every", read_every), read("cap every", read_every)
    start, end = (read(column, lambda text: read_day(text, day_first)) for column in ("start", "end"))
    if start and end and end < start:
        raise _BadRow(f"the end, {end}, is before the start, {start}.")
    if not addresses and (shared, personal, cap) == (None, None, None) and not row["description"]:
        raise _BadRow(f"it gives project {name} neither a member nor hours.")
    if every and cap is not None and not row["cap every"]:
        raise _BadRow("`every` is for hours. Say under `cap every` whether the cap is for a period, or once.")
    project.description = project.description or row["description"]
    for address in addresses:
        project.members[address] = is_manager or project.members.get(address, False)
    dates = Period.of_days(start, end)
    if shared is not None:
        _add_hours(project, Purpose(SHARED, dates, every), ListedHours(number, shared))
    for whose in addresses or [EACH_MEMBER]:
        if personal is not None:
            _add_hours(project, Purpose(whose, dates, every), ListedHours(number, personal))
        if cap is not None:
            first = project.caps.setdefault(whose, ListedCap(number, cap, cap_every))
            if (first.credits, first.every) != (cap, cap_every):
                raise _BadRow(f"it gives {whose} of project {name} another cap than row {first.row} does.")


def _add_hours(project: ListedProject, purpose: Purpose, listed: ListedHours) -> None:
    first = project.hours.setdefault(purpose, listed)
    is_shared = purpose.recipient == SHARED
    whom = f"project {project.name}" if is_shared else f"{purpose.recipient} of project {project.name}"
    why = "The hours are the whole project's: write" if is_shared else "Write"
    if first.credits != listed.credits:
        raise _BadRow(
            f"it gives {whom} {describe_credits(listed.credits)}, and row {first.row} gives "
            f"{'it' if is_shared else 'them'} {describe_credits(first.credits)} for the same dates. "
            f"{why} the same figure, or write it once."
        )
    # The project's hours may be repeated on each member's row, so one blank cell would give them twice.
    for every in (None, *Every):
        other = project.hours.get(purpose._replace(every=every))
        if every is not purpose.every and other and other.credits == listed.credits > 0:
            raise _BadRow(
                f"it gives {whom} the same hours as row {other.row}, but its `every` differs. "
                "Make them agree, or use `bursar deposit` for further hours."
            )


def _project_name(text: str) -> str:
    if not is_project_name(text):
        raise BadCell(f"cannot be a project's name: use {PROJECT_NAME_RULE}.")
    return text


class InvalidSheet(InvalidRequest):
    def __init__(self, *problems: str) -> None:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        ending = [f"There are {more:,} more."] if more > 0 else []
        super().__init__("\n".join([*problems[:_MOST_PROBLEMS_SHOWN], *ending, "Nothing was imported."]))


@dataclass
class _Cells:
    # By the number that a spreadsheet shows, each with a cell for every column that we know.
    rows: dict[int, dict[str, str]] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_table(text: str) -> _Cells:
    separator, header_row, header = _find_header(text)
    table = _Cells()
    columns = _columns(header_row, header, table.notes)
    # Values under no heading may be those of a column that is missing.
    unheaded = [at for at, cell in enumerate(header) if not cell] if set(COLUMNS) - set(columns) else []
    number, cells = header_row, header
    for number, cells in islice(_rows(text, separator, strict=True), header_row, None):
        if not any(cells) or cells[0].startswith("# ") or _named(cells) == columns:
            continue
        row = dict.fromkeys(_HEADINGS, "") | {
            column: cell for column, cell in zip(columns, cells, strict=False) if column
        }
        if _TOTAL.fullmatch(row["project"]) and not (row["member"] or row["start"] or row["end"]):
            table.notes.append(f"Row {number} is a total, and was left out.")
        elif any(cells[len(header) :]):
            table.problems[number] = (
                f"it has more cells than the header. Put quotes around any value with {separator!r} in it."
            )
        elif any(cells[at] for at in unheaded if at < len(cells)):
            table.problems[number] = "it has a value in a column without a heading."
        elif len(table.rows) < MAX_ROWS:
            table.rows[number] = row
        else:
            raise InvalidSheet(f"The file has more than {MAX_ROWS:,} rows. Split it.")
    if len(cells) < len(header) and number in table.rows and not text.endswith(("\n", "\r")):
        del table.rows[number]
        table.problems[number] = "the file ends in the middle of it. If the row is whole, add a line end."
    return table


def _rows(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Only a strict reader notices a quote that is never closed, and swallows the rows after it."""
    # It also objects to spaces after a closing quote, which are harmless.
    text = re.sub(rf'" +(?=[{separator}\r\n]|\Z)', '"', text)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, [_tidy(cell) for cell in cells]
    except csv.Error as error:
        if strict:
            raise InvalidSheet(f"Row {number + 1} is not valid CSV ({error}). Check its quotes.") from None


def _tidy(cell: str) -> str:
    """Without the invisible characters that come along when text is pasted."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", "".join(c for c in cell if unicodedata.category(c) != "Cf"))
    return " ".join(cell.split())


def _named(cells: Sequence[str]) -> list[str | None]:
    return [_COLUMN_BY_HEADING.get(re.sub(r"[\W_]+", " ", cell).strip().lower()) for cell in cells]


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        for number, cells in islice(_rows(text, separator, strict=False), _MOST_TITLE_ROWS):
            names = _named(cells)
            if "project" in names and (not {"member", *_AMOUNTS}.isdisjoint(names)):
                return separator, number, cells
    raise InvalidSheet(
        f"None of the first {_MOST_TITLE_ROWS} rows is a header such as {','.join(COLUMNS)}. "
        "It needs project, and member or hours."
    )


def _columns(number: int, header: list[str], notes: list[str]) -> list[str | None]:
    columns = _named(header)
    for column in _HEADINGS:
        if columns.count(column) > 1:
            raise InvalidSheet(f"Row {number}: the header has more than one column for {column}.")
    unknown = [repr(cell[:40]) for cell, column in zip(header, columns, strict=True) if cell and not column]
    missing = [column for column in COLUMNS if column not in columns]
    # A misspelt `end` would otherwise give hours that never expire.
    if unknown and missing:
        raise InvalidSheet(
            f"Row {number}: the header has {', '.join(unknown)} but no {' or '.join(missing)}. "
            "Rename the column, or add the missing ones empty."
        )
    if unknown:
        notes.append(f"Columns that were not read: {', '.join(unknown)}.")
    return columns


class BadCell(Exception):
    """The rest of a sentence that starts with the column and the value."""


def decimal_mark_of(numbers: Iterable[str]) -> str | None:
    """The mark that a column's own numbers prove, as 2,5 and 1.000,00 prove the comma."""
    proven = {mark for text in numbers if len(readings := _readings(text)) == 1 for mark in readings}
    return proven.pop() if len(proven) == 1 else None


def read_credits(hours: str, decimal_mark: str | None) -> int:
    readings = _readings(hours)
    values = {value for mark, value in readings.items() if decimal_mark in (None, mark)}
    if _EXPONENT.fullmatch(hours):
        raise BadCell("may have been rounded by the spreadsheet. Format the column as plain numbers.")
    if not values:
        example = f"2{decimal_mark or '.'}5"
        raise BadCell(f"is not a number from 0 up, such as 1000 or {example}.")
    if len(values) > 1:
        raise BadCell(
            f"could be {min(values).normalize():f} or {max(values):f}. "
            "Write it without a thousands separator, or give --decimal-mark point or comma."
        )
    credits = values.pop() * CREDITS_PER_HOUR
    if credits > MAX_CREDITS:
        raise BadCell(f"is more than {MAX_CREDITS // CREDITS_PER_HOUR:,}, the most that can be booked.")
    return round(credits)


def _readings(text: str) -> dict[str, Decimal]:
    """By decimal mark."""
    matches = {mark: pattern.fullmatch(text) for mark, pattern in _NUMBERS.items()}
    return {
        mark: Decimal(f"{re.sub('[^0-9]', '', match[1])}.{match[2] or ''}")
        for mark, match in matches.items()
        if match and any(match.groups())
    }


def read_day(text: str, day_first: bool | None) -> date:
    """The day as it is written. Hours are given for whole days, so a time of day is left out."""
    text = _TIME_OF_DAY.sub("", text)
    days = _possible_days(text, day_first)
    if len(days) > 1:
        raise BadCell(
            f"could be {min(days)} or {max(days)}. Write it as YYYY-MM-DD, or give --date-order dmy or mdy."
        )
    if not days or min(days).year < 1970:
        order = "" if day_first is None else f" with the {'day' if day_first else 'month'} first"
        raise BadCell(f"is not a date from 1970 on{order}. Write it as YYYY-MM-DD.")
    return days.pop()


def _possible_days(text: str, day_first: bool | None) -> set[date]:
    candidates = []
    if match := _YEAR_FIRST.fullmatch(text):
        candidates.append((match[1], match[3], match[4]))
    elif match := _YEAR_LAST.fullmatch(text):
        first, separator, second, year = match.groups()
        if day_first is not False:
            candidates.append((year, second, first))
        # Where dates are written with dots, the day comes first.
        if day_first is False or (day_first is None and separator != "."):
            candidates.append((year, first, second))
    days = set()
    for candidate in candidates:
        with suppress(ValueError):
            days.add(date(*map(int, candidate)))
    for pattern in () if match else _WITH_MONTH_NAME:
        with suppress(ValueError):
            words = re.sub(r"[-,./ ]+", " ", re.sub(r"(?i)\bsept\b", "Sep", text))
            days.add(datetime.strptime(words, pattern).replace(tzinfo=timezone.utc).date())
    return days


def read_addresses(text: str) -> list[str]:
    addresses = [part for part in re.split(r"[,; ]", text.lower()) if part]
    if not all(map(is_email, addresses)):
        raise BadCell("is not an e-mail address, or a list of them.")
    return addresses


def read_every(text: str) -> Every | None:
    if text.lower() not in _PERIODS:
        raise BadCell("is none of month, quarter, year and once.")
    return _PERIODS[text.lower()]


def read_yes_or_no(text: str) -> bool:
    if text.lower() not in _YES + _NO:
        raise BadCell("is neither yes nor no.")
    return text.lower() in _YES
