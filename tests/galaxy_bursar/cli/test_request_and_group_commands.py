"""`bursar request` and `bursar project group`, without a Galaxy."""

from pathlib import Path

import pytest

from accounting.bank import Actor
from accounting.requests import RequestKind, Terms
from galaxy_runner.books import open_books
from galaxy_runner.config import load_config
from tests.galaxy_bursar.cli.test_bank_commands import bursar, facts
from tests.galaxy_bursar.cli.test_repeating import LEAD, books, empty_url, reused_postgresql_url  # noqa: F401

pytestmark = pytest.mark.parametrize("empty_url", ["sqlite"], indirect=True)


def test_a_request_is_listed_granted_otherwise_and_shown(books):  # noqa: F811
    opened = open_books(load_config(Path("bursar.yml")), books)
    asker = Actor.user(opened.people.get(LEAD).id, "=Soil\x1b[31m\nand rocks")
    opened.admin.requests.ask(RequestKind.PROJECT, Terms("soil", 36_000), asker)
    assert "a new project soil of 10 hours, with no end date  =Soil [31m and rocks" in bursar("request list")
    assert f"User: {LEAD}\nAddress: not verified\n" in bursar("request show 1")
    assert ",'=Soil" in bursar("request list --csv")
    assert "past" in bursar("request approve 1 --end 2001-01-01", status=2)
    assert "no request 7" in bursar("request decline 7", status=1)

    bursar("request approve 1 --name rocks --hours 4 --end 2099-12-31 --reason 'Start small'")
    assert facts(f"balance -p rocks -u {LEAD}")["available"] == 4 * 3600
    assert facts("request list")["requests"] == []
    assert [each["granted_credits"] for each in facts("request list --all -p rocks")["requests"]] == [14_400]
    assert "Answer: Start small\nGranted: a new project rocks of 4 hours, until 2099-12-31" in bursar(
        "request show 1"
    )
    assert "approved before" in bursar("request decline 1", status=1)


def test_rules_are_shown_also_when_galaxys_database_is_not_there(books):  # noqa: F811
    bursar("project add course")
    bursar("project group add course staff --role --managers")
    rule = {"project": "course", "kind": "role", "name": "staff", "as": "managers"}
    assert facts("project group list")["rules"] == [rule]
    shown = bursar("project show course --galaxy-database sqlite:///nowhere.sqlite")
    assert "role  staff  managers" in shown
    assert "no rule for group staff; nothing changed" in bursar("project group remove course staff")
    assert "no project" in bursar("project group add nope staff", status=1)
