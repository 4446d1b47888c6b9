"""Entries by hand, with either bank: they stand, and every view of the job has the same cost."""

import time

import pytest

from accounting.bank import RECONCILING, Actor
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.warnings import warn
from tests.accounting.gold.commands import bursar, facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.accounting.harness import account
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_runner.attempts.planting import ended_as, overwrite
from tests.galaxy_runner.portal.people import ask

MEMBER = Viewer(account(1, "member@example.org"))


@pytest.fixture(params=["ledger", pytest.param("gold", marks=NEEDS_GOLD)])
def history(request, make_history):
    if request.param == "ledger":
        return make_history()
    gold = request.getfixturevalue("gold")
    gold.allow_refunds()
    gold.add_project("alpha", 1000 * HOUR, MEMBER.email)
    return make_history(gold=gold.section)


def costs_shown(history, key):
    replays = [facts(f"what-if bursar.yml --offline {option}") for option in ("", "--recorded")]
    assert [replay["changed"] for replay in replays] == [0, 0]
    report = facts("report")
    return {
        "list": facts("jobs")["jobs"][0]["cost"],
        "in full": facts(f"jobs {key}")["cost"],
        "page": ask(history.site, MEMBER)["jobs"][0]["cost"]["credits"],
        "report": report["used"],
        "held against used": report["holds"][0]["used"],
        "what-if": replays[0]["cost_before"],
        "recorded": replays[1]["cost_before"],
    }


@pytest.mark.parametrize(
    ("command", "hours"),
    [
        ("refund {} --hours 2", 1),
        ("charge {} --correct --seconds 7200", 2),
        ("charge {} --correct --seconds 14400", 4),
    ],
)
def test_a_refund_or_correction_shows_everywhere(history, command, hours):
    key = history.run(3).key
    bursar(command.format(key))
    shown = costs_shown(history, key)
    assert shown == dict.fromkeys(shown, hours * HOUR)


@pytest.mark.parametrize(
    ("command", "hours"),
    [("release {}", 0), ("release {} --reason 'reconcile: stuck'", 0), ("charge {} --seconds 3600", 1)],
)
def test_an_entry_by_hand_under_a_running_job_stands_when_it_ends(history, command, hours):
    attempt = overwrite(history.site, history.ask(), state=State.SUBMITTED)
    bursar(command.format(attempt.key))
    runs = (attempt.run_of(3 * HOUR),)
    ended = overwrite(history.site, attempt, **ended_as(Outcome.COMPLETED, UsageSource.CONTROLLER, runs))
    settle(history.store, history.site.bank, ended)
    shown = costs_shown(history, attempt.key)
    assert shown == dict.fromkeys(shown, hours * HOUR)


@pytest.mark.parametrize("actor", [None, Actor("cron", f"{RECONCILING}the hold had no job")])
def test_a_job_whose_hold_the_product_released_still_pays(history, actor):
    attempt = history.ask()
    history.site.bank.release(attempt.key, actor)
    assert settle(history.store, history.site.bank, history.end(attempt, hours=3)).cost == 3 * HOUR


def test_a_refund_does_not_start_the_warnings_afresh(history):
    notices = []
    key = history.run(820).key
    for step in (lambda: bursar(f"refund {key} --hours 1"), lambda: history.run(141), lambda: None):
        warn(history.site, MEMBER, notices.append, int(time.time()), {})
        step()
    assert len(notices) == 2
    assert "1,000 hours, project `alpha` has 40 hours" in notices[1].message
