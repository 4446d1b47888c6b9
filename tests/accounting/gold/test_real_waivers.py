"""Runs that a learned size may have failed, with a real Gold as the bank."""

import pytest

from accounting.bank import BankError
from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from tests.accounting.gold.commands import bursar, facts
from tests.accounting.gold.real import NEEDS_GOLD
from tests.galaxy_runner.attempts.harness import HOUR, Portal, email_of, set_up_books
from tests.galaxy_runner.attempts.planting import plant_history
from tests.galaxy_runner.attempts.test_waivers import ended, waive

pytestmark = NEEDS_GOLD

FUNDS = 100 * HOUR


@pytest.fixture
def portal(gold, slurm, open_tmp_path, monkeypatch):
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    gold.add_project("alpha", FUNDS, email_of(1))
    settings = {"gold": gold.section, "bank": {"starter_hours": None}, "defaults": {"project": "alpha"}}
    portal = Portal(set_up_books(open_tmp_path, sizing={"apply": "all"}, **settings))
    plant_history(portal.site.books, "bwa")
    yield portal
    portal.site.books.database.close()


def test_a_free_run_costs_nothing_even_if_it_was_charged_first(portal, gold):
    store, config = portal.site.store, f"--config {portal.config_path}"
    killed, late = ended(portal, Outcome.OUT_OF_MEMORY), ended(portal, Outcome.FAILED)
    assert settle(store, portal.bank, killed.attempt).state is State.RELEASED
    assert settle(store, portal.bank, late.attempt).cost == 60
    waive(portal, late)

    with pytest.raises(BankError, match="grefund"):
        settle(store, portal.bank, store.get(late.attempt.key))
    assert gold.balance() == FUNDS - 60
    assert "a free run may stay charged" in bursar(f"check {config}")
    assert [each["key"] for each in facts(f"reconcile {config}", 1)["differences"]] == [late.attempt.key]

    gold.allow_refunds()
    portal.watch()
    assert (late.attempt.state, late.attempt.cost, portal.booking(late).cost) == (State.SETTLED, 0, 0)
    assert (gold.balance(), gold.holds()) == (FUNDS, [])
    assert facts(f"reconcile {config}")["differences"] == []
