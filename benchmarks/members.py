"""A site of 50,000 members and 5,000 projects against one of a tenth of that.

Everybody is a member of a free tier that renews each month, and has run a job in it, so each has a personal
account with entries. They are also dealt out over the projects, which have shared hours. One member and one
project are made through the bank, the rest are copies of their rows, and the small books must pass the audit.
One user may spend a pool in every project. The manager is that of the free tier, and of a second one in which
nobody has run a job.
"""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, NullPool, Table, create_engine, event, text

from accounting import tables
from accounting.bank import CREDITS_PER_HOUR, Actor, Payer
from accounting.daily_use import rebuild_use
from accounting.database import Database
from accounting.ledger import AccountRef
from accounting.ledger.accounts import allow, create_account
from accounting.people import GalaxyAccount
from accounting.periods import Every
from benchmarks.books import ASKED, NUMBERS, USED
from benchmarks.figures import Figure, median_seconds, ratio_at_most, report
from galaxy_bursar.sandbox.host import scratch_directory
from galaxy_runner.attempts.site import Site
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.oversight import MEMBERS_PER_PAGE
from galaxy_runner.portal.page import answer
from galaxy_runner.portal.records import actor_of, changes_view, requests_view
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.warnings import whom_to_warn
from tests.services.galaxy import write_bursar_config
from tests.services.postgres import PostgresServer

FEW, MANY = 5_000, 50_000
MEMBERS_PER_PROJECT = 10
TIER_CREDITS = 100 * CREDITS_PER_HOUR
_ACTOR = Actor.administrator("benchmark")
# The ids of the copies begin above these.
_FIRST_USER, _FIRST_PROJECT = 1_000, 1_000_000


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        yield from _compare("SQLite", directory, lambda count: f"sqlite:///{directory}/{count}.db")
        with PostgresServer(directory / "postgres") as server:
            yield from _compare("PostgreSQL", directory, lambda _: server.create_database())
    finally:
        shutil.rmtree(directory)


def _compare(database: str, directory: Path, url_for: Callable[[int], str]) -> Iterator[Figure]:
    sites = [large_site(directory / f"{database}{count}", url_for(count), count) for count in (FEW, MANY)]
    assert sites[0].bank.audit().faults == []
    for name, work in [
        ("a hold", _hold),
        ("the form's list", _list_on_form),
        ("the form's list under a rule for every project", _list_on_form_of_rover),
        ("a member's page", _members_page),
        ("a manager's first screen", _managers_page),
        ("a manager's first screen where nobody has run a job", partial(_managers_page, project="idle")),
    ]:
        pieces = {"few": partial(work, sites[0]), "many": partial(work, sites[1])}
        seconds = median_seconds(pieces, rounds=30, warm_up=3)
        yield ratio_at_most(
            f"{name} at {MANY:,} members against {FEW:,}, {database}", seconds["many"], seconds["few"], 2
        )
    (few, _), (many, cpu_seconds) = map(quiet_check, sites)
    name = f"statements added to a warnings check with nothing to say by {MANY - FEW:,} members, {database}"
    yield Figure.at_most(name, many - few, 0, "statements", f"{many} in all, in {cpu_seconds:.1f} s of CPU")
    for site in sites:
        site.books.database.close()


def _viewer(number: int) -> Viewer:
    """The first is the manager, and the second has the rule for every project."""
    return Viewer(GalaxyAccount(number, 0, f"m{number}@example.org", 0, is_verified=True))


def _member_number(round_number: int) -> int:
    return _FIRST_USER + 1 + 97 * round_number


def _hold(site: Site, number: int) -> None:
    site.bank.hold(f"new-{number}", Payer(_member_number(number), "tier", site.bank.machine), ASKED)


def _list_on_form(site: Site, number: int) -> None:
    assert len(UserView(site, _viewer(_member_number(number))).balances()) == 3


def _list_on_form_of_rover(site: Site, _: int) -> None:
    user_view = UserView(site, _viewer(2))
    assert user_view.has_more_projects
    assert "tier" in [each.payer.project for each in user_view.balances()]


def _first_requests(site: Site, viewer: Viewer) -> dict[str, object]:
    """What every page asks for, apart from the price and from what Galaxy's own tables answer."""
    user_view = UserView(site, viewer)
    requests_view(user_view.books, actor_of(viewer, user_view.user_id), {})
    return {each["name"]: each["used"]["credits"] for each in answer(UserView(site, viewer), {})["projects"]}


def _members_page(site: Site, number: int) -> None:
    viewer = _viewer(_member_number(number))
    assert _first_requests(site, viewer)["tier"] == site.bank.quote(USED)


def _managers_page(site: Site, _: int, project: str = "tier") -> None:
    viewer, of_tier = _viewer(1), {"project": project}
    used_by_each = site.bank.quote(USED) if project == "tier" else 0
    _first_requests(site, viewer)
    for view in (requests_view, changes_view):
        user_view = UserView(site, viewer)
        view(user_view.books, actor_of(viewer, user_view.user_id), of_tier)
    whole = answer(UserView(site, viewer), {"view": "project"} | of_tier)
    assert whole["used"]["credits"] == (whole["member_count"] - 1) * used_by_each
    left = TIER_CREDITS - used_by_each
    assert [each["own_hours"]["credits"] for each in whole["members"]] == [left] * MEMBERS_PER_PAGE


def quiet_check(site: Site) -> tuple[int, float]:
    """The statements and the CPU seconds of a check after the first, with a job charged between them."""
    statements = []
    now = int(time.time())
    assert whom_to_warn(site, now, {}) == (set(), set())
    site.bank.hold("between", Payer(_member_number(0), "p1", site.bank.machine), USED)
    site.bank.charge("between", [USED])

    def count(*_: object) -> None:
        statements.append(None)

    # It reads once in a while, which would disturb the count.
    site.bank.expiry.release_due()
    started = time.process_time()
    event.listen(site.books.database._engine, "before_cursor_execute", count)
    assert whom_to_warn(site, now, {}) == (set(), set())
    event.remove(site.books.database._engine, "before_cursor_execute", count)
    return len(statements), time.process_time() - started


def large_site(directory: Path, url: str, members: int) -> Site:
    directory.mkdir()
    site = Site(write_bursar_config(directory / "bursar.yml", {"database": url}))
    books = site.books
    books.database.upgrade()
    first, rover = (books.people.identify(_viewer(number).account).id for number in (1, 2))
    for name in ("tier", "idle"):
        books.admin.projects.add(name, _ACTOR, members=[rover], managers=[first])
        books.admin.allowances.add(
            AccountRef(name), TIER_CREDITS, _ACTOR, each_member=True, every=Every.MONTH
        )
    books.admin.projects.add("p0", _ACTOR)
    books.admin.treasury.deposit(AccountRef("p0"), 100 * TIER_CREDITS, _ACTOR)
    site.bank.hold("job", Payer(first, "tier", site.bank.machine), ASKED)
    site.bank.charge("job", [USED])
    with closing(Database(url, timeout_seconds=600)) as database, database.transaction() as connection:
        if not database.is_sqlite:
            # Foreign keys are not checked row by row.
            connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
        _copy_projects(connection, members // MEMBERS_PER_PROJECT)
        _copy_members(connection, first, members)
        allow(connection, create_account(connection, "pool"), tables.ANY_PROJECT, rover)
        rebuild_use(connection)
    if not books.database.is_sqlite:
        # As autovacuum would have, had the rows come over time.
        with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")
    return site


def _copy(connection: Connection, count: int, table: Table, which: str, **changed: str) -> None:
    """`count` copies, numbered `n`, of the rows that `which` chooses. An id that is not given is new."""
    names = [name for name in table.c.keys() if name != "id" or name in changed]  # noqa: SIM118
    columns = ", ".join(f'"{name}"' for name in names)
    values = ", ".join(changed.get(name, f'"{name}"') for name in names)
    source = (
        f"WITH original AS MATERIALIZED (SELECT * FROM {table.name} WHERE {which}) SELECT * FROM original"
    )
    statement = (
        f"INSERT INTO {table.name} ({columns}) {NUMBERS} SELECT {values} FROM numbers, ({source}) AS copied"
    )
    connection.execute(text(statement), {"first": 1, "last": count})


def _copy_account(copy: Callable[..., None], name: str, id_: str, new_name: str, **of_rule: str) -> str:
    """With its rule and its one allocation. Returns what chooses that allocation's entries."""
    is_of_account = f"account_id = (SELECT id FROM bursar_accounts WHERE name = '{name}')"
    copy(tables.accounts, f"name = '{name}'", id=id_, name=new_name)
    copy(tables.grants, is_of_account, account_id=id_, **of_rule)
    copy(tables.allocations, is_of_account, id=id_, account_id=id_)
    return f"allocation_id = (SELECT id FROM bursar_allocations WHERE {is_of_account})"


def _copy_projects(connection: Connection, count: int) -> None:
    copy, id_, name = partial(_copy, connection, count), f"{_FIRST_PROJECT} + n", "'p' || n"
    copy(tables.projects, "name = 'p0'", name=name)
    copy(tables.journal, _copy_account(copy, "p0", id_, name, project=name), allocation_id=id_, project=name)
    copy(tables.changes, "project = 'p0'", project=name)


def _copy_members(connection: Connection, user_id: int, count: int) -> None:
    copy, id_, is_users = partial(_copy, connection, count), f"{_FIRST_USER} + n", f"user_id = {user_id}"
    copy(
        tables.users, f"id = {user_id}", id=id_, galaxy_user_id=id_, email=f"'m' || ({id_}) || '@example.org'"
    )
    for project in ("'tier'", "'idle'", f"'p' || (1 + (n - 1) / {MEMBERS_PER_PROJECT})"):
        copy(
            tables.members, f"{is_users} AND project = 'tier'", user_id=id_, manager="false", project=project
        )
    entries = _copy_account(copy, f"tier/user-{user_id}", id_, f"'tier/user-' || ({id_})", user_id=id_)
    copy(tables.journal, entries, allocation_id=id_, user_id=id_, booking_key="booking_key || '-' || n")
    copy(tables.bookings, is_users, user_id=id_, key="\"key\" || '-' || n")
    copy(tables.draws, is_users, user_id=id_)
    copy(tables.changes, is_users, user_id=id_)


if __name__ == "__main__":
    sys.exit(report(figures()))
