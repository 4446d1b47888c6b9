"""The commands with Gold as the bank."""

from contextlib import closing
from pathlib import Path

import pytest

from accounting.bank import KeptByGold
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from galaxy_runner.portal.actions import act, offers
from galaxy_runner.portal.records import actor_of, requests_view
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.network import closed_port
from tests.galaxy_runner.portal.people import ADMIN, ANN

USER = "-u member@example.org"


@pytest.fixture
def gold_is_down(sqlite, section):
    with closed_port() as address:
        configure(gold=section | {"address": address})
        yield


@pytest.mark.parametrize(
    ("line", "tool"),
    [
        (f"deposit -p alpha {USER} --hours 1", "gdeposit"),
        ("withdraw -p alpha --hours 1", "gwithdraw"),
        ("statement", "gstatement"),
        ("usage", "gusage"),
        ("audit", "bursar reconcile"),
        ("project add alpha --member member@example.org", "gmkproject"),
        ("project list", "glsproject"),
        ("project group add alpha lab", "gchproject --addUsers or --delUsers"),
        ("request approve 1", "gdeposit, gchalloc, gchproject or gmkproject"),
        ("account show alpha", "glsaccount"),
    ],
)
def test_what_only_golds_tools_do_names_the_tool(gold_is_down, line, tool):
    assert f"use `{tool}` instead" in bursar(line, status=2)


def test_the_page_offers_nothing_that_gold_must_do(gold_is_down):
    books = open_books(load_config(Path("bursar.yml")))
    with closing(books.database):
        assert [offers(books.admin, viewer) for viewer in (ANN, ADMIN)] == [[], ["confirm"]]
        assert requests_view(books, actor_of(ADMIN, None), {})["to_decide"] == []
        with pytest.raises(KeptByGold):
            act(books, ANN, "ticket", {"action": "ask", "kind": "join", "project": "alpha", "reason": "Me"})


def test_with_gold_down_only_what_needs_it_fails(gold_is_down):
    for line in (
        "balance",
        f"reserve job -p alpha {USER} --cpus 1 --seconds 1",
        "explain --spec='-n 1 -A x' --param project=alpha",
    ):
        assert "cannot be reached" in bursar(line, status=3)
    assert facts("init")["created_projects"] == []
    assert facts("holds")["holds"] == []
    assert [user["email"] for user in facts("user list")["users"]] == [None]


def test_golddb_stops_an_empty_ledger_unless_one_is_asked_for(monkeypatch):
    monkeypatch.setenv("GOLDDB", "postgresql:///gold")
    configure()
    for line in ("init", "balance"):
        assert "add a `gold` section" in bursar(line, status=2)
    assert not Path("bursar.sqlite").exists()
    configure(database="bursar.sqlite")
    bursar("init")


@pytest.mark.parametrize(
    "bad",
    [{"address": "http://gold"}, {"address": "gold:x"}, {"actor": "o'brien"}, {"machine": ""}, {"port": 1}],
)
def test_a_bad_setting_is_named(section, bad):
    configure(gold=section | {"address": "127.0.0.1:1"} | bad)
    assert f"gold.{next(iter(bad))}" in bursar("init", status=2)
