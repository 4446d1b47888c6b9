"""`bursar report`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.allocations import Period
from accounting.units import SECONDS_PER_DAY
from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import CommandError, Invocation
from galaxy_bursar.cli.output import hours, progress_bar, warn

if TYPE_CHECKING:
    from galaxy_runner.reconcile.shares import Shares

_DEFAULT_DAYS = 30
_ADVISED_TOOLS = 10
_DEFAULT_FILE = Path("bursar-report.html")


def report(
    call: Invocation,
    start: options.Start = None,
    end: options.End = None,
    project: options.Project = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help=f"The page; else {_DEFAULT_FILE}, unless --json."
        ),
    ] = None,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Write an HTML page on a period, by default the last 30 days."""
    from galaxy_bursar.reports.advice import advise_on
    from galaxy_bursar.reports.summary import summarise
    from galaxy_runner.policy.wording import counted

    dates, books = _period(start, end), call.books
    bank = books.bank
    if project is not None:
        bank.reports.check_project(project)
    # Jobs outside the books have no project.
    shares = _shares(call, galaxy_database, dates) if galaxy_database and project is None else None
    summary = summarise(books, dates, project, call.settings.money, shares)
    summary["imported"] = _imported(call, dates) if project is None else None
    # Sizes are the site's business, and not a project's.
    advice = advise_on(books.database, dates, "memory", _ADVISED_TOOLS) if project is None else None
    summary["advice"] = advice and advice.totals | {"tools": [each.figures for each in advice.tools]}
    output = output or (None if call.as_json else _DEFAULT_FILE)
    if output:
        from galaxy_bursar.reports.page import render_page

        page = render_page(summary, bank.machine, not bank.dates_refunds, advice)
        # Like the ledger, it tells who spent what.
        call.write_file(output, page, mode=0o660)
    used = f"{hours(summary['used'])} hours used, {counted(summary['refused'], 'job')} refused"
    if summary["stopped"]:
        used += f", {summary['stopped']:,} stopped for lack of hours"
    message = f"Wrote {output}, for {summary['start']} to {summary['end']}: {used}."
    if shares:
        message += f" In Galaxy, {shares.total.in_words()}."
    if imported := summary["imported"]:
        message += (
            f" Apart from that, {counted(imported['all_jobs'], 'imported job')} would have needed "
            f"{hours(imported['needed'])} hours."
        )
    call.show({"file": output, **summary}, message)


def _imported(call: Invocation, dates: Period) -> dict[str, Any] | None:
    from galaxy_bursar.reports.needs import Needs, read_needs
    from galaxy_runner.policy import ClusterView

    needs = Needs(call.settings, call.books.bank, ClusterView())
    with progress_bar() as show_progress:
        return read_needs(call.books.database, dates, {"": needs}, progress=show_progress)


def _shares(call: Invocation, url: str, dates: Period) -> "Shares | None":
    from accounting.bank import Unreachable
    from galaxy_runner.reconcile import GalaxyDatabase
    from galaxy_runner.reconcile.shares import read_shares

    until = min(dates.ends_at, time.time())
    try:
        return read_shares(call.settings, call.books.database, GalaxyDatabase(url), dates.starts_at, until)
    except Unreachable as outage:
        warn(f"The report lacks the jobs outside the books. {outage}")
        return None


def _period(start: str | None, end: str | None) -> Period:
    given = options.period(start, end)
    ends_at = given.ends_at if end else (int(time.time()) // SECONDS_PER_DAY + 1) * SECONDS_PER_DAY
    starts_at = given.starts_at if start else max(ends_at - _DEFAULT_DAYS * SECONDS_PER_DAY, 0)
    if starts_at >= ends_at:
        raise CommandError(f"--start {start} is in the future.")
    return Period(starts_at, ends_at)
