"""The "Compute hours" page for a project with 100,000 jobs against one with 1,000.

Both have twenty members and a year of history, and the viewer is the manager, who is shown the most.
"""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import text

from accounting.bank import Actor
from accounting.daily_use import rebuild_use
from accounting.database import Database
from accounting.people import GalaxyAccount
from accounting.units import SECONDS_PER_DAY
from benchmarks.books import KEY_END, KEY_START, USED
from benchmarks.figures import Figure, median_seconds, ratio_at_most, report
from benchmarks.history import History
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.job_list import JOBS_PER_PAGE
from galaxy_runner.portal.page import answer
from galaxy_runner.portal.user_view import UserView
from tests.services.postgres import PostgresServer

FEW, MANY = 1_000, 100_000
MEMBERS = 20
DAYS = 365
MANAGER = Viewer(GalaxyAccount(1, 0, "member@example.org", 0, is_verified=True))

# A job's number, from its key.
_NUMBER = f"CAST(replace(replace({{key}}, '{KEY_START}', ''), '{KEY_END}', '') AS BIGINT)"


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        yield _compare(
            "SQLite", directory, {jobs: f"sqlite:///{directory}/{jobs}.db" for jobs in (FEW, MANY)}
        )
        with PostgresServer(directory / "postgres") as server:
            yield _compare("PostgreSQL", directory, {jobs: server.create_database() for jobs in (FEW, MANY)})
    finally:
        shutil.rmtree(directory)


def _compare(database: str, directory: Path, urls: dict[int, str]) -> Figure:
    sites = {jobs: _site(directory, url, jobs) for jobs, url in urls.items()}
    work = {str(jobs): partial(_load_page, site, jobs) for jobs, site in sites.items()}
    seconds = median_seconds(work, rounds=60, warm_up=3)
    for site in sites.values():
        site.books.database.close()
    name = f"the page's data at {MANY:,} jobs against {FEW:,}, {database}"
    return ratio_at_most(name, seconds[str(MANY)], seconds[str(FEW)], 2)


def _load_page(site: Site, jobs: int, _: int) -> None:
    """The two requests of a manager's page."""
    overview = answer(UserView(site, MANAGER), {"days": str(DAYS)})
    whole = answer(UserView(site, MANAGER), {"view": "project", "project": "alpha", "days": str(DAYS)})
    spent = jobs * site.bank.quote(USED)
    assert overview["projects"][0]["used"]["credits"] == spent
    assert sum(member["used"]["credits"] for member in whole["members"]) == spent
    assert (len(overview["jobs"]), len(whole["members"])) == (JOBS_PER_PAGE, MEMBERS)


def _site(directory: Path, url: str, jobs: int) -> Site:
    """The benchmarks' usual history, dealt out over the members and the year."""
    site = Site(History(directory).write_books(url, jobs))
    people, projects, actor = site.books.people, site.books.admin.projects, Actor.administrator("benchmark")
    first = people.invite("member@example.org").id
    projects.add_members("alpha", [first], actor, manager=True)
    projects.add_members("alpha", [people.invite(f"m{n}@example.org").id for n in range(1, MEMBERS)], actor)
    job, entry = _NUMBER.format(key="key"), _NUMBER.format(key="booking_key")
    seconds_apart = (DAYS - 2) * SECONDS_PER_DAY // jobs
    with closing(Database(url, timeout_seconds=600)) as database, database.transaction() as connection:
        connection.execute(text(f"UPDATE bursar_attempts SET user_id = {first} + {job} % {MEMBERS}"))
        connection.execute(
            text(f"""UPDATE bursar_journal SET user_id = {first} + {entry} % {MEMBERS},
                at = {int(time.time())} - {entry} * {seconds_apart} WHERE booking_key IS NOT NULL""")
        )
        rebuild_use(connection)
        if not database.is_sqlite:
            connection.execute(text("ANALYZE"))
    return site


if __name__ == "__main__":
    sys.exit(report(figures()))
