"""What release 0.2.0 stored still opens. The files in 0.2.0/ were written by it, and must not change.

Each attempt in its books has a tool that is named for its case. `figures.json` has what the release's
commands said of those books, and `galaxy.json` the rows that Galaxy had of their jobs.
"""

import json
import re
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace

import pytest

from accounting.bank import Actor
from accounting.database import Database
from accounting.gold.store import Action, BooksMoved, GoldStore
from accounting.requests import RequestKind, Terms
from accounting.tickets import UsedTicket
from galaxy_bursar.reports.tpv_rules import earlier_site_sizes
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.waivers import FreeRun
from galaxy_runner.galaxy_tables import ends_generation, free_run_in
from galaxy_runner.policy import Request
from galaxy_runner.portal import warnings
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.histories import choice_for
from galaxy_runner.runner.too_small import with_facts_for_sizing
from galaxy_runner.runner.witnesses.pulsar import ABANDONED
from galaxy_runner.slurm.job_directory import JobDirectory
from galaxy_runner.wrapped.backend import WrappedBackend
from galaxy_runner.wrapped.hand_overs import SENT, may_have_been_launched, parse_note
from galaxy_runner.wrapped.records import FINISHING, first_note, read_histories
from tests.accounting.gold.commands import bursar, facts
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import Portal, email_of
from tests.galaxy_runner.history_import.old_portal import MB, OldPortal
from tests.released.samples import SERVERS, unpack, upgrade_on_sqlite, upgraded

DUMPS = ("books.sql", "on_gold.sql", "off_gold.sql")
SITE_SPEC = "--ntasks=4 --mem=8000 --time=10:00:00"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("0.2.0", tmp_path))


@pytest.fixture
def portal(monkeypatch):
    """The handler that wrote the books, now without Slurm."""
    upgrade_on_sqlite()
    monkeypatch.setenv("PATH", "")
    return Portal("bursar.yml", "main/slurm")


def attempts_of(portal, tool):
    return sorted(
        (each for each in portal.site.store.find() if each.tool == tool),
        key=lambda each: (each.galaxy_job_id, each.number),
    )


def attempt_of(portal, tool):
    [attempt] = attempts_of(portal, tool)
    return attempt


def as_far_as(old, new):
    """A later release may say more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old.keys() & new.keys()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def test_the_samples_have_rows_in_every_table():
    empty = []
    for dump in DUMPS:
        text = Path(dump).read_text()
        empty.append({*re.findall(r"CREATE TABLE (\w+)", text)} - {*re.findall(r'INTO "(\w+)"', text)})
    assert set.intersection(*empty) == set() != empty[0]


@pytest.mark.parametrize("server", SERVERS)
def test_every_figure_is_as_it_was(request, server):
    with upgraded(request, server):
        for line, before in json.loads(Path("figures.json").read_text()).items():
            now = facts(line)
            if line == "jobs":
                # The attempts of one job can have the same time, and then come in any order.
                for figures in (before, now):
                    figures["jobs"].sort(key=itemgetter("key"))
            assert as_far_as(before, now) == before, line
        bursar("audit")


def test_attempts_of_every_state_open_with_their_requests(portal):
    found = portal.site.store.find()
    states = "waiting holding held submitting submitted missing measuring ended unresolved settled released"
    assert {each.state.value for each in found} == set(states.split())
    requests = {each.tool: Request(**each.request) for each in found}
    assert (requests["wrapped_running"].size.cpus, requests["free"].free_because) == (4, "housekeeping")
    stopped = attempt_of(portal, "stopped")
    assert (stopped.outcome, stopped.stopped_at > stopped.created_at) == (Outcome.OUT_OF_FUNDS, True)


def test_keys_and_tickets_are_still_spent(portal):
    before = portal.balance()
    assert not facts("deposit -p alpha --hours 100 --key grant")["changed"]
    manager = Actor.user(portal.site.books.people.find(email_of(1)).id, "Again")
    with pytest.raises(UsedTicket):
        portal.site.books.admin.requests.ask(
            RequestKind.HOURS, Terms("alpha", 7200), replace(manager, ticket="a1b2c3")
        )
    assert portal.balance() == before


def test_jobs_that_had_ended_are_charged_from_the_books_and_from_the_spool(portal):
    before = portal.balance().amount
    [entry] = Path("bursar-spool").iterdir()
    [spooled], [ended] = json.loads(entry.read_text())["runs"], attempt_of(portal, "ended").runs
    portal.round()
    assert [attempt_of(portal, tool).state for tool in ("spooled", "ended")] == [State.SETTLED] * 2
    assert before - portal.balance().amount == spooled["seconds"] + ended.seconds > 0
    bursar("audit")


def test_waiting_jobs_wait_for_what_they_did(portal):
    def states():
        portal.round()
        return [attempt_of(portal, tool).state.value for tool in ("holding", "waiting", "waiting_at_a_cap")]

    assert states() == ["held", "waiting", "waiting"]
    bursar("deposit -p poor --hours 1")
    assert states() == ["held", "held", "waiting"]
    bursar(f"project cap alpha -u {email_of(2)} --hours 2")
    assert states() == ["held", "held", "held"]


def test_job_directories_tell_what_started_and_what_must_not(portal):
    ended, running, fenced = (attempt_of(portal, tool) for tool in ("spooled", "grown", "submitting"))
    for attempt, outcome in ((ended, Outcome.COMPLETED), (running, None)):
        directory = JobDirectory(attempt)
        assert directory.started_job_id == attempt.external_id
        assert [each.outcome for each in directory.logged_runs()] == [outcome]
    assert JobDirectory(fenced).is_fenced


def test_a_tool_is_sized_as_before_and_its_free_run_stays_free(portal):
    free, rerun, running = attempts_of(portal, "bwa")
    assert (free.is_waived, free.cost, rerun.is_rerun, rerun.has_learned_size) == (True, 0, True, False)
    assert (running.site_memory_mb, Request(**running.request).learned is not None) == (8000, True)
    told = facts(f"explain --offline --tool bwa --input-size {MB} --spec '{SITE_SPEC}'")
    assert 600 < told["memory_mb_per_node"] < 8000
    assert earlier_site_sizes(Path("tpv_advised.yml")) == {"bwa": 8000}


def test_a_warning_is_not_given_again(portal):
    """The project `dry` has run out, and its member was told."""
    site, told = portal.site, []
    now = int(attempt_of(portal, "submitting").created_at) + 60
    bursar(f"charge {attempt_of(portal, 'held').key} --seconds 4200")
    warnings.warn(site, Viewer(account(1, email_of(1))), told.append, now, warnings.running_costs(site, {}))
    assert [("poor" in str(notice), "dry" in str(notice)) for notice in told] == [(True, False)]


@pytest.fixture
def galaxy():
    galaxy = OldPortal("sqlite:///galaxy.sqlite")
    for table, rows in json.loads(Path("galaxy.json").read_text(), object_hook=_with_times).items():
        galaxy.add(table, *rows)
    yield galaxy
    galaxy.engine.dispose()


def _with_times(row):
    return row | {name: datetime.fromisoformat(row[name]) for name in row if name.endswith("_time")}


def test_wrapped_jobs_end_as_their_notes_say(portal, galaxy):
    sent = [each for each in portal.site.store.find() if each.runner and each.state is State.SUBMITTED]
    poll = WrappedBackend(galaxy.engine.connect, dict).poll(sent, lag_seconds=0)
    ended = {step.attempt.tool: step.result for step in poll.steps.values() if step.is_ending}
    assert {tool: each.outcome for tool, each in ended.items()} == {
        "wrapped_finished": Outcome.COMPLETED,
        "wrapped_at_limit": Outcome.TIMEOUT,
        "wrapped_for_funds": Outcome.CANCELLED,
    }
    finished = ended["wrapped_finished"]
    [run] = finished.runs
    # It was noted as finishing 3 seconds or more after its start. Its 4 CPUs cost twice the usual rate.
    assert portal.bank.charge(finished.key, [run]).cost == 8 * run.seconds >= 24
    assert attempt_of(portal, "wrapped_running").key in poll.live_jobs


def test_what_was_left_on_galaxys_jobs_is_understood(portal, galaxy):
    rows = {row["id"]: row for row in json.loads(Path("galaxy.json").read_text())["job"]}
    ids = {row["tool_id"]: job_id for job_id, row in rows.items()}
    with galaxy.engine.connect() as connection:
        histories = read_histories(connection, list(rows))

    wrapped = attempt_of(portal, "wrapped_running")
    note = parse_note(first_note(histories[wrapped.galaxy_job_id], SENT).info)
    given = replace(wrapped.resources, destination=None)
    assert note == (wrapped.key, "pulsar", Billing.CHARGED, "alpha", given, "abroad")
    assert first_note(histories[ids["wrapped_finished"]], FINISHING)
    assert first_note(histories[ids["abandoned"]], ABANDONED)
    assert may_have_been_launched(histories[ids["unbooked"]])
    assert ends_generation(histories[ids["wrapped_for_funds"]][-1])

    free, _, running = attempts_of(portal, "bwa")
    assert free_run_in(histories[free.galaxy_job_id]) == FreeRun(free.key, "alpha")
    wrapper = SimpleNamespace(get_job=lambda: SimpleNamespace(**rows[running.galaxy_job_id]))
    recovered = Job("7", 0, Request(SITE_SPEC), "", 0, None, external_id=running.external_id)
    assert with_facts_for_sizing(recovered, wrapper, portal.site.config).given_spec == running.native_spec


def test_a_history_keeps_its_project():
    app = SimpleNamespace(security=SimpleNamespace(encode_id={1: "f2db41e1fa331b3e"}.get))
    preferences = json.loads(Path("user_preferences.json").read_text())
    assert choice_for(app, preferences, SimpleNamespace(id=1)).project == "alpha"


@pytest.mark.parametrize("server", SERVERS)
def test_a_growth_that_gold_had_not_confirmed_can_be_finished(request, server):
    with upgraded(request, server, "on_gold.sql") as database:
        store = GoldStore(database, 30)
        entry = store.get("grown")
        assert (entry.held_credits, entry.step.intent.action) == (3600, Action.GROWTH)
        store.confirm(entry.step, 0)
        assert (store.get("grown").held_credits, store.get("grown").booking.held_seconds) == (7200, 3600)


def test_books_that_came_from_gold_add_up_and_do_not_go_back():
    with closing(Database(upgrade_on_sqlite("off_gold.sql"))) as database, pytest.raises(BooksMoved):
        GoldStore(database, 30).refuse_after_import()
    assert facts("audit")["ok"]
