"""What share of the portal's latest jobs is in the books, by Galaxy's database."""

import time
from collections.abc import Iterator
from contextlib import closing

from accounting.bank import Unreachable
from accounting.database import InvalidDatabaseUrl
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.books import open_books
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.config import Config
from galaxy_runner.reconcile import GalaxyDatabase
from galaxy_runner.reconcile.shares import Shares, Standing, read_shares

_DAYS = 7
_WHAT = "the share of jobs outside the books"


def check_shares(config: Config, galaxy: GalaxySetup, named_url: str | None, report: Report) -> Shares | None:
    """Jobs outside the books are no finding, since a site may mean them to be."""
    url = named_url or (galaxy.settings or {}).get("database_connection")
    if not url:
        report.skipped(f"{_WHAT}, for which give --galaxy-database")
        return None
    now = time.time()
    with closing(open_books(config).database) as books:
        try:
            return read_shares(config, books, GalaxyDatabase(str(url)), now - _DAYS * SECONDS_PER_DAY, now)
        except (Unreachable, InvalidDatabaseUrl) as error:
            if not named_url:
                # The one in galaxy.yml may be out of this user's reach, or not made yet.
                report.skipped(f"{_WHAT}: {error}")
            elif isinstance(error, Unreachable):
                report.add(Severity.UNREACHABLE, "shares", _WHAT, str(error))
            else:
                raise
    return None


def shares_in_words(shares: Shares) -> Iterator[str]:
    yield f"jobs: in the last {_DAYS} days, {shares.total.in_words()}"
    for (destination, runner), tally in shares.ranked():
        if tally.jobs[Standing.OUTSIDE]:
            yield f"jobs: at {destination or '(no id)'}, through {runner}, {tally.in_words()}"
