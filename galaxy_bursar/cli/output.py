"""How commands print: sentences, figures, tables, JSON and progress."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import typer

from accounting.units import as_hours
from galaxy_runner.text_output import NUMBER, plain, write_csv

Record = Mapping[str, Any]


def say(text: str) -> None:
    typer.echo(plain(text))


def warn(text: str) -> None:
    typer.echo(plain(text), err=True)


def hours(credits: int | None) -> str:
    """A table's cell, empty for no amount."""
    return "" if credits is None else as_hours(credits)


def heading(key: str) -> str:
    return key.replace("_", " ").capitalize()


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_csv(sys.stdout, columns, rows)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers align right. Nothing is cut or wrapped, so that keys can be copied and grepped."""
    from rich.cells import cell_len

    body = [["" if cell is None else plain(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, cells)) for cells in zip(columns, *body, strict=True)]
    numeric = [all(not row[at] or NUMBER.fullmatch(row[at]) for row in body) for at in range(len(columns))]

    def line(cells: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = zip(cells, gaps, numeric, strict=True)
        return "  ".join(gap + cell if right else cell + gap for cell, gap, right in padded).rstrip()

    typer.secho(line(columns), bold=True)
    for row in body:
        typer.echo(line(row))


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{name} {'none' if each is None else _cell(each)}" for name, each in value.items())
    return ("yes" if value else "no") if isinstance(value, bool) else value


class Column(NamedTuple):
    """How a table shows one key of its records. A bare key may stand for a column with these defaults."""

    key: str
    heading: str = ""  # else the key, in words
    cell: Callable[[Any], object] = _cell


def in_hours(key: str, heading: str = "") -> Column:
    return Column(key, heading, hours)


def print_records(records: Iterable[Record], columns: Iterable[Column | str]) -> None:
    table = [Column(each) if isinstance(each, str) else each for each in columns]
    rows = ([each.cell(record[each.key]) for each in table] for record in records)
    print_table([each.heading or heading(each.key) for each in table], rows)


def print_section(title: str, records: Sequence[Record], columns: Sequence[Column | str] = ()) -> None:
    """One table of a `show` command, left out if empty. By default it has every key."""
    if records:
        say(f"\n{title}")
        print_records(records, columns or records[0])


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    """A bar, only at a terminal. Yields a function of the stage, how much is done, and the total."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # Even a disabled bar ends with an empty line, which cron would mail.
    console.quiet = not console.is_terminal
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
