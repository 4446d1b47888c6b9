"""`bursar report`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accounting.units import SECONDS_PER_DAY
from galaxy_bursar.cli.bank_options import EndOption, ProjectOption, StartOption, period
from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    JsonOption,
    hours,
    open_configured_books,
    print_json,
    say,
    write_output,
)

if TYPE_CHECKING:
    from accounting.allocations import Period

_DEFAULT_DAYS = 30
_DEFAULT_FILE = Path("bursar-report.html")


def report(
    start: StartOption = None,
    end: EndOption = None,
    project: ProjectOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help=f"The page; else {_DEFAULT_FILE}, unless --json."
        ),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Write an HTML page on a period, by default the last 30 days."""
    from galaxy_bursar.reports.summary import summarise
    from galaxy_runner.policy.wording import counted

    dates, books = _period(start, end), open_configured_books(config)
    bank = books.bank
    if project is not None:
        bank.reports.check_project(project)
    summary = summarise(books, dates, project)
    output = output or (None if as_json else _DEFAULT_FILE)
    if output:
        from galaxy_bursar.reports.page import render_page

        page = render_page(summary, bank.machine, not bank.dates_refunds)
        # Like the ledger, it tells who spent what.
        write_output(output, page, config, books, mode=0o660)
    if as_json:
        print_json({"file": output, **summary})
    else:
        used = f"{hours(summary['used'])} hours used, {counted(summary['refused'], 'job')} refused"
        say(f"Wrote {output}, for {summary['start']} to {summary['end']}: {used}.")


def _period(start: str | None, end: str | None) -> "Period":
    from accounting.allocations import Period

    given = period(start, end)
    ends_at = given.ends_at if end else (int(time.time()) // SECONDS_PER_DAY + 1) * SECONDS_PER_DAY
    starts_at = given.starts_at if start else max(ends_at - _DEFAULT_DAYS * SECONDS_PER_DAY, 0)
    if starts_at >= ends_at:
        raise CommandError(f"--start {start} is in the future.")
    return Period(starts_at, ends_at)
