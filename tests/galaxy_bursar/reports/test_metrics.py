"""`bursar metrics`, read back by Prometheus's own parser."""

import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from accounting.bank import Unreachable
from accounting.ledger.reports import LedgerReports
from tests.accounting.gold.commands import bursar, configure, facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_runner.attempts.planting import overwrite


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_balances_holds_and_attempts(make_history, empty_url):
    history = make_history(database=empty_url)
    for user in ("member", "second"):
        bursar(f"deposit -p alpha -u {user}@example.org --hours 2")
    history.ask(project="beta", time=10)
    history.ask(project="beta", time=10)
    history.ask(memory=2000)
    overwrite(history.site, history.end(history.ask(), hours=1), ended_at=time.time() - 10 * HOUR)
    text = bursar("metrics")
    found = samples(text)
    assert (
        found["bursar_account_available_credits", "beta"] == facts("balance -p beta")["available"] == 5 * HOUR
    )
    assert found["bursar_account_amount_credits", "alpha/personal"] == 4 * HOUR
    assert (found["bursar_holds", "beta"], found["bursar_held_credits", "beta"]) == (1, 10 * HOUR)
    assert [found["bursar_attempts", state] for state in ("waiting", "held", "submitted")] == [1, 1, 0]
    assert found["bursar_waiting_attempts", "hours"] == found["bursar_unsettled_attempts",] == 1
    assert found["bursar_oldest_unsettled_age_seconds",] // HOUR == 10
    assert found["bursar_oldest_attempt_age_seconds", "waiting"] < HOUR
    assert [found["bursar_refused_attempts_total", cause] for cause in ("memory", "time")] == [1, 0]
    assert "@" not in text


def test_jobs_that_are_short_stopped_or_waiting_for_a_share(make_history, empty_url):
    history = make_history(database=empty_url)
    assert samples(bursar("metrics"))["bursar_stopped_attempts_total",] == 0
    history.stop(2)
    history.stop(None)
    history.stop(3)
    history.run(7)
    for project in ("alpha", "alpha", "beta"):
        history.run_short(project=project, since=time.time() - 2 * HOUR)
    bursar("project add commons --open")
    bursar("deposit -p commons --hours 10")
    for hours in (4, 4, 6):
        history.ask(project="commons", time=hours)
    found = samples(bursar("metrics"))
    assert [found["bursar_short_attempts", project] for project in ("alpha", "beta")] == [2, 1]
    assert found["bursar_oldest_short_age_seconds",] // HOUR == 2
    assert (found["bursar_stopped_attempts_total",], found["bursar_stopped_credits_total",]) == (2, 5 * HOUR)
    assert [found["bursar_waiting_attempts", reason] for reason in ("hours", "share")] == [0, 1]
    assert found["bursar_refused_attempts_total", "over_share"] == 1


def test_an_outage_replaces_the_old_figures_and_keeps_the_rest(history, mocker):
    history.ask()
    assert bursar("metrics -o bursar.prom") == ""
    assert samples(Path("bursar.prom").read_text())["bursar_metrics_up", "balances"] == 1
    mocker.patch.object(LedgerReports, "balance", side_effect=Unreachable("The bank is away."))
    assert "The bank is away." in bursar("metrics -o bursar.prom", status=3)
    found = samples(Path("bursar.prom").read_text())
    assert (found["bursar_metrics_up", "balances"], found["bursar_attempts", "held"]) == (0, 1)
    assert ("bursar_account_amount_credits", "alpha") not in found
    assert facts("metrics", status=3)["failures"] == {"balances": "The bank is away."}


@pytest.mark.parametrize("command", ["metrics", "metrics --json", "report", "what-if bursar.yml --offline"])
def test_an_unreachable_database_is_named_without_its_password(tmp_path, command):
    configure(database=f"postgresql://bursar:hunter2@/books?host={tmp_path}")
    output = bursar(command, status=3)
    assert "books" in output
    assert "hunter2" not in output
