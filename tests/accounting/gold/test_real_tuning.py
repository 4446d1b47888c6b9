"""`what-if`, `report` and `metrics` with a real Gold as the bank."""

from pathlib import Path

from galaxy_runner.policy import ClusterView
from galaxy_runner.settings import HoldSettings
from galaxy_runner.snapshot_cache import SnapshotCache
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.galaxy_bursar.reports.history import HOUR, History

pytestmark = NEEDS_GOLD


def test_the_reports_follow_golds_prices_and_balances(site, gold, mocker):
    mocker.patch.object(SnapshotCache, "view", return_value=ClusterView())
    site.add_project("alpha", 100 * HOUR)
    configure(gold=gold.section, defaults={"time": "2h", "project": "alpha"})
    Path("bursar.yml").rename("new.yml")
    configure(gold=gold.section, defaults={"time": "10h", "project": "alpha"})
    history = History(Path("bursar.yml"))
    charged = history.run(3, "--ntasks=2")
    history.ask(time=500)
    history.ask(time=10)

    assert facts("what-if bursar.yml --offline --recorded")["changed"] == 0
    found = facts("what-if new.yml --offline")
    assert (found["timed_out"], found["cost_before"], found["cost_after"]) == (1, 6 * HOUR, 4 * HOUR)
    assert found["by_project"][0]["available"] == 84 * HOUR
    bursar(f"refund {charged.key} --hours 1")
    found = facts("report")
    resources = {"cpu_hours": 5, "gpu_hours": 0, "memory_gb_hours": 0}
    assert found["by_tool"] == [{"tool": "bwa", "jobs": 1, "used": 5 * HOUR, "observed": 0, **resources}]
    assert (found["held"], found["refused"]) == (2 * HoldSettings().first_seconds, 1)
    values = {each["name"]: each["value"] for each in facts("metrics")["metrics"]}
    assert (values["bursar_account_available_credits"], values["bursar_held_credits"]) == (
        85 * HOUR,
        10 * HOUR,
    )
