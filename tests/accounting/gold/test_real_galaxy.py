"""Jobs through a real Galaxy and Slurm, paid in a real Gold."""

import pytest

from galaxy_runner.attempts.states import State
from tests.accounting.gold.commands import facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.galaxy_runner.attempts.harness import HOUR, accounted_cpu_seconds, wait_for, write_config
from tests.galaxy_runner.runner.portal import WAITS_FOR_A_FILE, RealPortal, write_tool
from tests.services.galaxy import GalaxyServer

pytestmark = [*NEEDS_GOLD, pytest.mark.own_galaxy]


def test_jobs_are_held_and_charged_once_or_refused(gold, slurm, open_tmp_path, monkeypatch):
    gold.add_project("alpha", 10 * HOUR, "Member@example.org")
    gold.add_project("beta", 10 * HOUR, "other@example.org")
    config = write_config(open_tmp_path, gold=gold.section, bank={"starter_hours": None})
    facts(f"init --config {config}")
    tool = write_tool(open_tmp_path, "until_told", "work", *WAITS_FOR_A_FILE)
    gate = open_tmp_path / "gate"
    # Which vouches for the addresses that Gold had first.
    settings = {"allow_local_account_creation": False}
    with GalaxyServer(
        open_tmp_path / "galaxy", config, slurm.environment, settings=settings, extra_tools=[tool]
    ) as galaxy:
        portal, client = RealPortal(galaxy, slurm), galaxy.user("member@example.org")
        job_id = client.run_tool("until_told", {"gate": str(gate)}, {"project": "alpha", "time": 2})
        stranger = client.run_tool("resources", None, {"project": "beta", "time": 1})
        too_dear = client.run_tool("resources", None, {"project": "alpha", "time": 11})
        assert client.wait(stranger) == client.wait(too_dear) == "error"
        assert "not a member" in client.message(stranger)
        assert "needs 11 hours" in client.message(too_dear)
        assert client.wait(job_id, "running") == "running"
        assert gold.balance() == 8 * HOUR

        quick = client.run_tool("work", {"seconds": 1}, {"project": "alpha", "time": 1})
        assert client.wait(quick) == "ok"
        [settled] = portal.closed_attempts(quick)
        paid = accounted_cpu_seconds(slurm, settled.external_id)
        assert (gold.charges(), gold.balance()) == ([paid], 8 * HOUR - paid)

        # Gold refuses the charge, and the job still finishes.
        gold.modify("Project", "alpha", Active="False")
        gate.touch()
        assert client.wait(job_id) == "ok"
        [attempt] = portal.attempts(job_id)
        wait_for(lambda: portal.site.bank.store.get(attempt.key).refusal, "Gold to refuse the charge")

    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    portal.site.store.report_alive(attempt.handler, 0)
    found = facts(f"reconcile --config {config}", status=1)["differences"]
    assert ("owed", attempt.key) in [(each["kind"], each["key"]) for each in found]
    gold.modify("Project", "alpha", Active="True")
    facts(f"reconcile --fix --config {config}")
    assert facts(f"reconcile --config {config}")["differences"] == []
    used = accounted_cpu_seconds(slurm, attempt.external_id)
    assert (gold.charges(), gold.holds(), gold.balance()) == ([used, paid], [], 10 * HOUR - used - paid)
    assert portal.site.store.get(attempt.key).state is State.SETTLED
