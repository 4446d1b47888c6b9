"""`bursar deposit --each-member` and `--every`, and `bursar allowance`."""

import time

import pytest

from accounting.periods import Every
from tests.accounting.conftest import sqlite_template  # noqa: F401
from tests.accounting.gold.commands import bursar, configure, facts
from tests.accounting.gold.conftest import _own_directory, sqlite  # noqa: F401
from tests.accounting.harness import HOUR

STUDENT = "student@example.org"

pytestmark = pytest.mark.usefixtures("sqlite")


@pytest.fixture(autouse=True)
def _projects(sqlite):  # noqa: F811
    configure()
    bursar(f"project add course --member {STUDENT}")
    bursar("project add free --open")


def test_each_member_has_the_hours_before_anything_is_written():
    assert "gives 50.00 hours for each member." in bursar("deposit -p course --each-member --hours 50")
    assert "every user who logs in" in bursar("deposit -p free --each-member --every month --hours 10")
    assert facts(f"balance -p course -u {STUDENT}")["available"] == 50 * HOUR
    assert facts(f"balance -u {STUDENT}")["available"] == 60 * HOUR
    assert facts("balance -p free -u new@example.org")["available"] == 10 * HOUR
    assert "count here once they have used any" in bursar("balance -p course")
    assert facts("audit")["entries"] == 0
    bursar(f"withdraw -p course -u {STUDENT} --hours 20")
    lines = [(each["kind"], each["credits"] / HOUR) for each in facts("statement -p course")["lines"]]
    assert lines == [("allowance", 0), ("deposit", 50), ("withdrawal", -20)]
    [listed] = facts("allowance list -p course")["allowances"]
    assert (listed["recipient"], listed["recipients"], listed["drawn"]) == ("each member", 1, 50 * HOUR)


def test_a_renewal_is_listed_changed_and_ended_on_the_record():
    month = Every.MONTH.period_at(int(time.time()))
    renews_on = str(Every.MONTH.period_at(month.ends_at).days[0])
    assert f"unused after {month.days[1]} lapses" in bursar("deposit -p course --hours 100 --every month")
    assert f"every month, next on {renews_on}." in bursar("balance -p course")
    assert "allowance change 1" in bursar("deposit -p course --hours 120 --every month", status=1)
    assert facts("allowance change 1 --hours 120 --end 2999-01-01")["allowance"]["end"] == "2999-01-01"
    assert facts("allowance change 1 --no-end --reason 'second year'")["allowance"]["end"] is None
    for command in ("allowance list", "allowance list --csv", "project show course"):
        assert renews_on in bursar(command)
    bursar("allowance end 1 --reason over")
    shown = facts("project show course")
    assert (shown["available"], shown["allowances"]) == (120 * HOUR, [])
    assert [each["reason"] for each in shown["history"][-2:]] == ["second year", "over"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (f"deposit -p course -u {STUDENT} --each-member --hours 1", 2, "neither a user nor an account"),
        ("deposit -a course --each-member --hours 1", 2, "need a project"),
        ("deposit -p course --every week --hours 1", 2, "'month', 'quarter', 'year'"),
        ("deposit -p course --every month --hours 0", 2, "--hours must come to"),
        ("deposit -p course --every month --hours 1 --credit-limit 5", 2, "cannot be combined"),
        ("deposit -p course --every month --hours 1 --end 2020-01-01", 2, "2020-01-01, has passed"),
        ("deposit -p nope --each-member --hours 1", 1, "no project 'nope'"),
        ("deposit -p free -u anonymous --every month --hours 1", 2, "Anonymous users"),
        ("allowance change 1", 2, "Give --hours"),
        ("allowance end 7", 1, "no allowance 7"),
        (f"allowance end {10**30}", 1, "no allowance"),
    ],
)
def test_a_bad_request_names_its_cause(line, status, words):
    assert words in bursar(line, status=status)
    assert facts("allowance list")["allowances"] == []


def test_gold_keeps_its_own():
    configure(gold={"address": "localhost", "key_file": "gold.key", "actor": "root", "machine": "hpc"})
    assert "gdeposit" in bursar("deposit -p course --every month --hours 1", status=2)
    assert "glsalloc" in bursar("allowance list", status=2)
