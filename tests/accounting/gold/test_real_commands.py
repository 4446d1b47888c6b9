"""The commands on a real Gold: by hand, reconciling, and moving off it."""

import time
from dataclasses import replace

import pytest

from accounting.bank import Unreachable
from accounting.gold import client
from accounting.gold.client import ChargeRefused
from accounting.gold.wire import Request, Where
from accounting.ledger import Ledger
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.network import forward, serving, subject
from tests.accounting.gold.real import MACHINE, NEEDS_GOLD
from tests.accounting.harness import ADMIN, run

pytestmark = NEEDS_GOLD
USER = "-u member@example.org"
DEFAULTS = {"time": "1h", "project": "alpha"}


@pytest.fixture(autouse=True)
def _configured(site, payer, slurm, monkeypatch):
    configure(gold=site.gold.section, defaults=DEFAULTS)
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)


def differences(options="", status=1):
    found = facts(f"reconcile {options}", status)["differences"]
    return sorted((each["kind"], each["key"] or "", each["fixed"]) for each in found)


def test_the_bank_by_hand(gold):
    gold.add_project("beta", 500, "New@example.org")
    assert facts("balance -u new@example.org")["available"] == 500
    assert "not a member" in bursar(f"reserve job -p beta {USER} --cpus 1 --seconds 1", status=1)
    assert "available" in bursar("reserve job -p beta -u new@example.org --cpus 1 --seconds 501", status=1)
    bursar("reserve job -p beta -u new@example.org --cpus 2 --seconds 100")
    assert [facts("balance -p beta")[name] for name in ("amount", "reserved", "available")] == [500, 200, 300]
    assert facts("holds -p beta")["reserved"] == 200
    assert facts("charge job --seconds 50")["charged"] == 100
    assert facts("refund job --credits 30")["refunded"] == 30
    assert facts("refund job")["refunded"] == facts("refund job")["refunded"] == 100
    bursar(f"reserve other -p alpha {USER} --cpus 1 --seconds 1")
    assert facts("release other")["state"] == "released"
    assert facts("balance")["available"] == gold.balance("alpha") + gold.balance("beta") == 1500
    assert facts("balance -p nosuch", status=1)["error"] == "unknown_project"
    assert facts("user show new@example.org")["projects"] == [{"name": "beta", "available": 500}]
    assert facts(f"explain --spec=--time=0:10:00 {USER}")["available"] == 1000
    assert facts("explain --spec=--time=0:10:00")["price"] == 600
    bursar("user disable member@example.org")
    assert "disabled" in bursar(f"reserve late -p alpha {USER} --cpus 1 --seconds 1", status=1)


def test_check_names_what_gold_lacks(gold):
    assert "may reserve, charge, release and refund" in bursar("check")
    configure(gold=gold.section | {"actor": "member@example.org", "machine": "nosuch"}, defaults=DEFAULTS)
    said = bursar("check", status=1)
    assert "Gold has no machine nosuch" in said
    assert "RoleUser Create Role=Scheduler" in said


def test_what_other_tools_left_is_found_and_left_alone(site, payer, gold, monkeypatch):
    monkeypatch.setattr(client, "ROWS_PER_PAGE", 2)
    site.spend("paid", payer, 10)
    site.bank.hold("held", payer, run(10))
    gold.create("Machine", Name=f"{MACHINE}-other")
    for machine in (MACHINE, f"{MACHINE}-other"):
        for job_id, seconds in [("7", 20), ("7", 20), ("8", 20), ("8", 21)]:
            gold.as_other_tool("Charge", job_id, seconds, machine)
        gold.as_other_tool("Reserve", "lapsed", 5, machine, StartTime=1, EndTime=2)
        gold.as_other_tool("Reserve", "ancient", 5, machine, StartTime=1, EndTime=int(time.time()) + 9999)
        gold.as_other_tool("Reserve", "running", 5, machine)
    before = gold.balance(), gold.holds(), gold.charges()
    assert differences("--fix") == [("double_charge", "", False), *[("stale_hold", "", False)] * 2]
    assert (gold.balance(), gold.holds(), gold.charges()) == before


def test_our_own_double_charge_and_stale_hold_are_mended(site, payer, gold):
    site.spend("twice", payer, 100)
    gold.as_other_tool("Charge", site.bank.requests.job_id("twice"), 100)
    gold.as_other_tool("Reserve", site.bank.requests.job_id("twice"), 50)
    gold.as_other_tool("Reserve", site.bank.requests.job_id("forgotten"), 50)
    expected = [("double_charge", "twice"), ("stale_hold", "forgotten"), ("stale_hold", "twice")]
    assert differences() == [(*each, False) for each in expected]
    assert gold.balance() == 700
    assert differences("--fix", status=0) == [(*each, True) for each in expected]
    assert (differences(status=0), gold.balance()) == ([], 900)


def test_a_refused_charge_is_shown_until_gold_takes_it(site, payer, gold):
    site.bank.hold("job", payer, run(100))
    site.disable_project("alpha")
    with pytest.raises(ChargeRefused):
        site.bank.charge("job", [run(70)])
    assert "Project alpha is not active" in bursar("reconcile", status=1)
    assert differences("--fix") == [("owed", "job", False)]
    gold.modify("Project", "alpha", Active="True")
    assert differences("--fix", status=0) == [("owed", "job", True)]
    assert (differences(status=0), gold.balance()) == ([], 930)


def test_a_charge_that_never_arrived_is_finished(site, payer, gold):
    def drop_charges(request):
        return b"" if subject(request) == "Job Charge" else forward(request, gold.settings().host_and_port)

    site.bank.hold("job", payer, run(100))
    with serving(drop_charges) as address, pytest.raises(Unreachable):
        site.another_bank(address=address, resend_after_seconds=0.2).charge("job", [run(70)])
    assert differences() == [("unconfirmed", "job", False)]
    assert "unconfirmed" in bursar(f"import-gold {gold.database_url}", status=1)
    assert differences("--fix", status=0) == [("owed", "job", True), ("unconfirmed", "job", True)]
    assert gold.charges() == [70]


def test_a_charge_that_gold_has_lost_or_raised_is_named(site, payer, gold):
    site.spend("lost", payer, 10)
    site.spend("raised", payer, 10)
    job_id = site.bank.requests.job_id
    gold.root.call(Request("Job", "Delete", where=[Where("JobId", job_id("lost"))]))
    gold.root.call(Request("Job", "Modify", where=[Where("JobId", job_id("raised"))], set={"Charge": 25}))
    assert differences("--fix") == [("missing_charge", "lost", False), ("wrong_charge", "raised", False)]


def test_moving_off_gold_with_a_job_under_way(site, payer, gold):
    site.spend("paid", payer, 100)
    site.bank.refund("paid", "back", 10, ADMIN)
    site.bank.correct("paid", [run(120)], ADMIN)
    site.spend("lowered", payer, 50)
    site.bank.correct("lowered", [run(20)], ADMIN)
    site.bank.hold("running", payer, run(50))
    site.bank.grow("running", 100)
    grown = site.bank.grow("running", 300)
    assert differences(status=0) == []
    site.bank.hold("free", payer, run(0))
    gold.as_other_tool("Charge", "7", 40)
    assert "Remove the `gold` section" in bursar(f"import-gold {gold.database_url}")
    assert "were imported" in bursar("charge running --seconds 200", status=3)
    assert "were imported" in bursar("check", status=1)
    configure(defaults=DEFAULTS, bank={"machine": MACHINE})
    assert facts(f"balance -p alpha {USER}")["available"] == gold.balance() == 530
    lowered = facts("charge lowered --correct --seconds 20")
    assert (lowered["charged"], lowered["refunded"]) == (20, 0)
    ledger = Ledger(site.database)
    assert replace(ledger.booking("running"), held_at=grown.held_at) == grown
    assert ledger.grow("running", 400).held_credits == 400
    bursar("charge running --seconds 200")
    bursar("charge free --seconds 5")
    assert facts("refund paid")["refunded"] == 120
    assert [facts("balance -p alpha")[name] for name in ("amount", "reserved")] == [735, 0]
    assert facts("audit")["ok"]
