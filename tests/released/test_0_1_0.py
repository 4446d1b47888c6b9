"""What release 0.1.0 stored still opens. The files in 0.1.0/ were written by it, and must not change."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from accounting.database import Database
from accounting.people import People
from cluster_state.control import StateFile
from cluster_state.pool.controller import PoolState
from cluster_state.power.state import PowerState
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import AttemptStore
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import Portal
from tests.released.samples import SERVERS, unpack, upgrade_on_postgresql, upgrade_on_sqlite, upgraded

HOUR = 3600
SPOOLED_KEY = "d50f63b3-2-1a2cb644ddc-1"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("0.1.0", tmp_path))


@pytest.fixture
def books(monkeypatch):
    """100 hours; a job that cost 4 credits and one in Slurm; by hand, a hold and a part-refunded charge."""
    # As at a site that has left Gold, whose ledger must not be taken for an empty one.
    monkeypatch.setenv("GOLDDB", "postgresql:///gold")
    upgrade_on_sqlite()


def test_a_backup_is_restored_and_brought_up_to_date():
    with closing(sqlite3.connect("backup.sqlite")) as database:
        database.executescript(Path("books.sql").read_text())
        database.executescript("UPDATE bursar_custody SET host = NULL, backed_up_at = 1")
    configure()
    bursar("database restore backup.sqlite")
    assert balance() == (100 * HOUR - 4 - 500 + 100, 4 * HOUR + HOUR)


def test_the_books_are_upgraded_on_postgresql(postgres):
    upgrade_on_postgresql(postgres)
    assert balance() == (100 * HOUR - 4 - 500 + 100, 4 * HOUR + HOUR)
    assert sorted(job["state"] for job in facts("jobs")["jobs"]) == ["settled", "submitted"]
    bursar("audit")


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("state = 'waiting', hold_sent = 0", State.WAITING),
        ("state = 'waiting', hold_sent = 1", State.HOLDING),
        ("state = 'submitted', deadline_at = NULL", State.SUBMITTED),
        ("state = 'submitted', deadline_at = 1", State.MISSING),
        ("state = 'ended', usage_source = 'pending'", State.MEASURING),
        ("state = 'ended', usage_source = 'controller'", State.ENDED),
    ],
)
def test_an_attempt_keeps_its_place_in_the_life_cycle(request, server, flags, state):
    edit = f"UPDATE bursar_attempts SET {flags} WHERE key = '{SPOOLED_KEY}';"
    with upgraded(request, server, edit=edit) as database:
        attempt = AttemptStore(database).get(SPOOLED_KEY)
    assert (attempt.state, attempt.external_id) == (state, "2")


@pytest.mark.parametrize("server", SERVERS)
def test_a_running_job_keeps_its_whole_hold_and_a_past_one_counts_for_its_tool(request, server):
    tool = "toolshed.example.org/repos/owner/repository/tool"
    edit = f"UPDATE bursar_attempts SET tool = '{tool}/1.0';"
    with upgraded(request, server, edit=edit) as database:
        running, past = AttemptStore(database).get(SPOOLED_KEY), PastRuns(AttemptStore(database))
        assert (past.run_times(f"{tool}/2.0").runs, past.run_times(f"{tool}2/1.0")) == (1, None)
    assert (running.is_stoppable, running.held_run.seconds) == (False, running.seconds)


def balance():
    totals = facts("balance -p alpha -u user1@example.org")
    return totals["amount"], totals["reserved"]


def test_the_books_add_up_and_their_keys_still_repeat(books):
    bursar("reserve by-hand -p alpha -u user1@example.org --cpus 4 --seconds 3600")
    bursar("charge refunded --cpus 1 --seconds 500")
    assert balance() == (100 * HOUR - 4 - 500 + 100, 4 * HOUR + HOUR)
    assert sorted(job["state"] for job in facts("jobs")["jobs"]) == ["settled", "submitted"]
    bursar("audit")


@pytest.mark.parametrize(("age_seconds", "is_the_same"), [(HOUR, True), (-HOUR, False)])
def test_a_user_keeps_their_account_unless_it_was_made_after_the_upgrade(books, age_seconds, is_the_same):
    made = time.time() - age_seconds
    with closing(Database(Path("bursar.sqlite"))) as database:
        people = People(database)
        stored = people.find("user1@example.org")
        user = people.identify(account(1, "renamed@example.org", created_at=made, since=made))
    assert (user.id == stored.id, user.galaxy_created_at) == (is_the_same, made)


def test_a_job_that_ended_during_an_outage_is_charged_from_the_spool(books, monkeypatch):
    amount, reserved = balance()
    monkeypatch.setenv("PATH", "")
    portal = Portal("bursar.yml")
    portal.round()
    assert portal.site.store.get(SPOOLED_KEY).state is State.SETTLED
    assert balance() == (amount - 4, reserved - HOUR)


def test_a_spooled_job_whose_usage_was_pending_is_not_charged_yet(books):
    entry = Path(f"bursar-spool/{SPOOLED_KEY}.json")
    entry.write_text(entry.read_text().replace('"controller"', '"pending"'))
    site = Portal("bursar.yml").site
    site.spool.replay(site.store)
    attempt = site.store.get(SPOOLED_KEY)
    assert (attempt.state, attempt.external_id, attempt.runs[0].seconds) == (State.MEASURING, "2", 4)


@pytest.mark.parametrize(
    ("name", "kind"), [("bursar-pool.json", PoolState), ("bursar-power.json", PowerState)]
)
def test_a_controller_forgets_nothing(name, kind):
    def contents():
        return json.loads(Path(name).read_text(), object_hook=_with_names_sorted)

    before, file = contents(), StateFile(Path(name), kind)
    file.write(file.read())
    assert contents() == before


def _with_names_sorted(fields):
    return fields | {"controlled": sorted(fields["controlled"])} if "controlled" in fields else fields


def test_replica_exchange_resumes():
    settings, checkpoint = Path("remd/remd.conf"), Path("remd/remd-work/checkpoint.jsonl")
    before = checkpoint.read_text().splitlines()
    settings.write_text(settings.read_text().replace("exchange_count = 2", "exchange_count = 3"))
    bursar(f"remd run {settings}")
    assert checkpoint.read_text().splitlines()[:-1] == before
