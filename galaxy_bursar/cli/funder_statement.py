"""`bursar statement --output`."""

import time
from pathlib import Path

from accounting.allocations import Period
from galaxy_bursar.cli.common import CommandError, Invocation
from galaxy_bursar.cli.output import hours
from galaxy_bursar.reports.statement import read_statement, render_statement


def write_statement(call: Invocation, project: str, dates: Period, output: Path, with_names: bool) -> None:
    if output.suffix.lower() in (".pdf", ".csv"):
        raise CommandError(
            f"The statement is an HTML page, so name it {output.stem}.html. A browser prints it."
        )
    next_second = int(time.time()) + 1
    if dates.starts_at >= next_second:
        raise CommandError("--start is in the future.")
    if is_open_ended := dates.ends_at > next_second:
        dates = Period(dates.starts_at, next_second)
        # Once that second is over, no handler adds a charge between the readings.
        time.sleep(max(next_second - time.time(), 0))
    found = read_statement(call.books, project, dates, call.settings.money, with_names)
    # Like the ledger, it tells who spent what.
    call.write_file(output, render_statement(found, call.books.bank.machine, is_open_ended), mode=0o660)
    worth = f", worth {found['money']:,f} {found['currency']}" if "money" in found else ""
    message = (
        f"Wrote {output}, for {found['start']} to {found['end']}: {hours(found['used'])} hours used{worth}."
    )
    call.show({"file": output, **found}, message)
