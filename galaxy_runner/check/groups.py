"""Whether Galaxy has a group or a role for each rule by which a project takes members."""

from contextlib import closing

from accounting.bank import Unreachable
from accounting.database import InvalidDatabaseUrl
from galaxy_runner.books import open_books
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config
from galaxy_runner.galaxy_groups import unmatched
from galaxy_runner.reconcile import GalaxyDatabase

_WHAT = "the groups and roles that projects take members from"


def check_groups(config: Config, galaxy: GalaxySetup, named_url: str | None, report: Report) -> None:
    """An outage of either database is a finding of another check."""
    url = named_url or (galaxy.settings or {}).get("database_connection")
    books = open_books(config)
    try:
        with closing(books.database):
            rules = books.people.group_rules()
    except Unreachable:
        return
    if not rules:
        return
    if not url:
        report.skipped(f"{_WHAT}, for which give --galaxy-database")
        return
    try:
        with GalaxyDatabase(str(url)).reading() as connection:
            idle = unmatched(connection, rules)
    except (Unreachable, InvalidDatabaseUrl) as error:
        report.skipped(f"{_WHAT}: {error}")
        return
    for rule in idle:
        report.warn(
            "group-rule",
            f"project {rule.project}",
            f"Galaxy has no {rule}, so that rule gives nobody a place. Case counts in a name. "
            "`bursar project group remove` drops the rule.",
        )
    if not idle:
        report.passed(_WHAT)
