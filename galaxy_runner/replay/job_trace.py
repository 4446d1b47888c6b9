"""Reads a job trace: a CSV file, plain or gzip, of what past jobs asked for and what they used."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from accounting.administration.spreadsheet import decimal_mark_of
from cluster_state.files import UnreadableFile, read_with_status
from galaxy_runner.sizing.past_job import PastJob
from galaxy_runner.spec.values import MAX_COUNT, MAX_MEMORY_MB, MAX_SECONDS, shown

HISTORY_PERCENT = 30
UNKNOWN_LIMIT_HOURS = 24

_MOST_MB = 200
_GZIP_MAGIC = b"\x1f\x8b"
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
# As databases, R and spreadsheets write a blank.
_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_MOST = {
    "input_bytes": 2**63,
    "cpus": MAX_COUNT,
    "asked_mb": MAX_MEMORY_MB,
    "asked_seconds": MAX_SECONDS,
    "peak_mb": MAX_MEMORY_MB,
    "elapsed_seconds": MAX_SECONDS,
    "cpu_seconds": MAX_SECONDS * MAX_COUNT,
}
_COLUMNS = ("tool", *_MOST)
# By decimal mark. The groups are the whole part, the decimals and the exponent.
_NUMBERS = {
    mark: re.compile(
        rf"\+?(?=[{mark}]?\d)(\d*|[1-9]\d?\d?(?:[{grouping}\s'\N{{RIGHT SINGLE QUOTATION MARK}}]\d{{3}})+)"
        rf"(?:[{mark}](\d*))?(e[-+]?\d+)?"
    )
    for mark, grouping in (".,", ",.")
}


class BadTrace(ValueError):
    """One sentence that names the cause, and the line if there is one."""


def read_job_trace(
    path: Path, needed: Collection[str], optional: Collection[str], if_there: Collection[str] = ()
) -> list[PastJob]:
    """Reads `tool` and these columns. An optional one may be blank in every row, but must be there."""
    try:
        text = _text(path)
        _, _, header = _find_header(text)
        jobs = _jobs(text, [*needed, *optional, *(column for column in if_there if column in header)])
        if not jobs:
            raise BadTrace("it has no jobs below its header")
        for column in needed:
            if all(getattr(job, column) is None for job in jobs):
                raise BadTrace(f"{column} is blank in every row, and this replay cannot do without it")
    except UnreadableFile as error:
        raise BadTrace(str(error)) from None
    except BadTrace as error:
        raise BadTrace(f"{path}: {error}") from None
    return jobs


def split_history(jobs: Collection[PastJob]) -> tuple[list[PastJob], list[PastJob]]:
    """The first of each tool's rows, which are history, and the rest, which are scored."""
    totals, seen = Counter(job.tool for job in jobs), Counter[str]()
    history: list[PastJob] = []
    scored: list[PastJob] = []
    for job in jobs:
        seen[job.tool] += 1
        (history if seen[job.tool] <= totals[job.tool] * HISTORY_PERCENT // 100 else scored).append(job)
    return history, scored


def _text(path: Path) -> str:
    content, _ = read_with_status(path, _MOST_MB)
    try:
        if content.startswith(_GZIP_MAGIC):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(_MOST_MB * 1024**2 + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BadTrace(f"the gzip file is damaged or cut off ({error})") from None
    if len(content) > _MOST_MB * 1024**2:
        raise BadTrace(f"it is larger than {_MOST_MB} MB uncompressed, the most that is read")
    try:
        if b"\0" not in content:
            return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        pass
    raise BadTrace("it is not UTF-8 text. Save it as CSV UTF-8")


def _jobs(text: str, columns: list[str]) -> list[PastJob]:
    rows = dict(_cells_by_line(text, ["tool", *columns]))
    mark = decimal_mark_of({cell for cells in rows.values() for cell in cells[1:]})
    jobs: list[PastJob] = []
    for row, (line, (tool, *cells)) in enumerate(rows.items(), start=1):
        if not tool:
            raise BadTrace(f"line {line} names no tool")
        if row == len(rows) and _TOTAL.fullmatch(tool) and all(job.tool != tool for job in jobs):
            raise BadTrace(f"line {line} looks like a total, and would count as a job. Remove it")
        numbers: dict[str, Any] = {
            name: _number(line, name, cell, mark) for name, cell in zip(columns, cells, strict=True)
        }
        jobs.append(PastJob(row, tool, **numbers))
    return jobs


def _cells_by_line(text: str, columns: list[str]) -> Iterator[tuple[int, list[str]]]:
    separator, header_line, header = _find_header(text)
    for column in columns:
        if header.count(column) != 1:
            how_many = "more than one" if column in header else "no"
            raise BadTrace(f"the header in line {header_line} has {how_many} column {column}")
    places = [header.index(column) for column in columns]
    width = max(at for at, name in enumerate(header) if name) + 1
    for line, cells in _rows(text, separator, after_line=header_line):
        # Traces that were joined repeat their header.
        is_header = cells and _name(cells[0]) == header[0] and list(map(_name, cells)) == header
        if not any(cells) or cells[0].startswith("#") or is_header:
            continue
        if len(cells) < width or any(cells[len(header) :]):
            raise BadTrace(f"line {line} has {len(cells)} cells, and the header has {width}")
        yield line, [cells[at] for at in places]


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for line, content in enumerate(islice(io.StringIO(text, newline=""), _MOST_TITLE_ROWS), start=1):
        for separator in _SEPARATORS:
            names = [_name(cell) for cell in content.split(separator)]
            if len(set(names).intersection(_COLUMNS)) > 1:
                return separator, line, names
    raise BadTrace(f"it is not a job trace, which is CSV with the header {','.join(_COLUMNS)}")


def _rows(text: str, separator: str, after_line: int) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text, newline=""), after_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = after_line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = after_line + reader.line_num + 1
    except csv.Error as error:
        raise BadTrace(f"line {line} is not valid CSV ({error}). Check its quotes") from None


def _name(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _number(line: int, column: str, cell: str, proven_mark: str | None) -> float | None:
    if cell.lower() in _UNKNOWN:
        return None
    match = _NUMBERS[proven_mark or "."].fullmatch(cell.lower())
    # Unless other numbers show which mark is the decimal one, 1,234 could be either.
    if match and (proven_mark or "," not in cell):
        number = float(f"0{re.sub('[^0-9]', '', match[1])}.{match[2] or ''}{match[3] or ''}")
        if number <= _MOST[column]:
            return number
    raise BadTrace(
        f"line {line} has {column} {shown(cell)}. "
        f"Write a number from 0 to {_MOST[column]}, such as 1234.5, or leave it blank"
    )
