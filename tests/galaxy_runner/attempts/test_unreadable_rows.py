"""One damaged row among a handler's attempts."""

import pytest
from sqlalchemy import text

from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.attempts.tables import attempts
from tests.galaxy_runner.attempts.harness import HOUR, Portal
from tests.galaxy_runner.attempts.planting import ended_as, overwrite
from tests.galaxy_runner.attempts.test_line import arrive, end, open_project
from tests.galaxy_runner.partitions import with_partitions

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")

CAPPED = [{"name": "normal", "max_jobs": 10}]


def damage(portal, job, column, value):
    with portal.site.books.database.transaction() as connection:
        statement = text(f"UPDATE bursar_attempts SET {column} = :value WHERE key = :key")
        connection.execute(statement, {"value": value, "key": job.attempt.key})


@pytest.mark.parametrize("state", [State.WAITING, State.HELD])
@pytest.mark.parametrize(
    ("column", "value"),
    [
        *((column, "{") for column in ("request", "resources", "partitions", "awaited_accounts", "runs")),
        ("request", "{}"),
        ("outcome", "vanished"),
        ("created_at", "yesterday"),
        ("native_spec", "--mem=much"),
    ],
)
def test_the_other_jobs_are_charged_and_admitted(make_portal, state, column, value):
    portal = make_portal(hours=1.5)
    portal.fund("beta", hours=1 if state is State.HELD else 1.5)
    with_partitions(portal, CAPPED)
    ended, waiting = portal.open(portal.create()), portal.open(portal.create())
    if state is State.WAITING:
        portal.open(portal.create(project="beta"))
    damaged = portal.open(portal.create(project="beta"))
    assert (waiting.attempt.state, damaged.attempt.state) == (State.WAITING, state)
    runs = (ended.attempt.run_of(60),)
    overwrite(portal.site, ended.attempt, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, runs))
    damage(portal, damaged, column, value)

    news = portal.life_cycle.run_round([])
    assert [news.attempts[job.attempt.key].state for job in (ended, waiting)] == [State.SETTLED, State.HELD]
    assert portal.balance("beta").reserved == HOUR


@pytest.mark.parametrize("column", ["price", "created_at", "admitted_at"])
@pytest.mark.parametrize("which", [0, 1], ids=["held", "waiting"])
def test_a_number_that_is_damaged_on_another_handler_stops_no_line(make_portal, column, which):
    portal = make_portal(hours=1)
    other = Portal(portal.config_path, "handler1")
    other.watch()
    use = open_project(portal, 2)
    theirs = [arrive(other), arrive(other)]
    running, waiting = use(portal), use(portal)
    damage(portal, theirs[which], column, "much")
    end([portal], running)
    assert waiting.attempt.state is State.HELD


def test_its_own_job_neither_fails_nor_starts_anew_and_goes_on_once_it_is_mended(make_portal, caplog):
    portal = make_portal()
    job = portal.open(portal.create())
    damage(portal, job, "reasons", "{")
    for _ in range(2):
        portal.life_cycle.run_round([])
        with pytest.raises(Superseded):
            portal.open(job)
    assert [job.attempt.key in message and "reasons" in message for message in caplog.messages] == [True]
    damage(portal, job, "reasons", "[]")
    assert (portal.open(job).attempt.number, portal.balance().reserved) == (1, HOUR)


def test_a_list_goes_on_past_it(make_portal, monkeypatch):
    monkeypatch.setattr("galaxy_runner.attempts.store._ROWS_PER_PAGE", 2)
    portal = make_portal()
    damaged, *others = [portal.open(portal.create()) for _ in range(4)]
    damage(portal, damaged, "request", "{")
    listed = [each.key for page in portal.site.store.pages(by=attempts.c.created_at) for each in page]
    assert listed == [job.attempt.key for job in others]
