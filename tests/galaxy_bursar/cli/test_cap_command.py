"""`bursar project cap`, and the commands that show a cap."""

import time

import pytest

from accounting.periods import Every
from cluster_state.times import timestamp
from tests.galaxy_bursar.cli.test_bank_commands import MEMBER, bursar, database, facts  # noqa: F401

HOUR = 3600
AS_MEMBER = f"-p alpha -u {MEMBER}"


@pytest.fixture
def capped():
    """Of 10 hours a month, the member has used 2 and holds 3."""
    bursar(f"reserve spent {AS_MEMBER} --cpus 2 --seconds 3600")
    bursar("charge spent --seconds 3600")
    bursar(f"reserve held {AS_MEMBER} --cpus 3 --seconds 3600")
    said = bursar("project cap alpha --hours 10 --every month")
    assert said == "Each member may spend at most 10.00 hours (36,000 credits) a month in alpha.\n"


def test_balances_show_the_cap_and_count_it_in_what_is_available(capped):
    renews_at = timestamp(Every.MONTH.period_at(int(time.time())).ends_at)
    found = facts(f"balance {AS_MEMBER}")
    assert (found["available"], found["accounts"][0]["available"]) == (5 * HOUR, 95 * HOUR)
    assert found["cap"] == {
        "credits": 10 * HOUR,
        "every": "month",
        "fixed": True,
        "own": False,
        "used": 2 * HOUR,
        "held": 3 * HOUR,
        "available": 5 * HOUR,
        "renews_at": renews_at,
    }
    sentence = "cap is 10.00 hours a month, of which 2.00 are used, 3.00 held and 5.00 left"
    assert sentence in bursar(f"balance {AS_MEMBER}")
    assert sentence in bursar(f"project cap alpha -u {MEMBER}")
    assert {"name": "alpha", "available": 5 * HOUR} in facts(f"user show {MEMBER}")["projects"]
    assert facts("balance -p alpha")["available"] == 95 * HOUR


def test_a_projects_caps_are_listed_with_where_each_member_stands(capped):
    bursar("project member add alpha tutor@example.org idle@example.org")
    bursar("project cap alpha -u tutor@example.org --hours 40 --delegate")
    shown = facts("project cap alpha")
    assert [(each["user"], each["credits"], each["every"], each["fixed"]) for each in shown["caps"]] == [
        (None, 10 * HOUR, "month", True),
        ("tutor@example.org", 40 * HOUR, None, False),
    ]
    left = {each["user"]: each["available"] / HOUR for each in shown["members"]}
    assert left == {MEMBER: 5, "tutor@example.org": 40, "idle@example.org": 10}
    assert facts("project show alpha")["caps"] == shown["caps"]
    for line in ("project cap alpha", "project show alpha"):
        assert "each member 10.00 month yes" in " ".join(bursar(line).split())
    assert "Users with a cap of their own keep it: 1." in bursar("project cap alpha --remove")
    assert bursar(f"project cap alpha -u {MEMBER}") == "This user has no cap in alpha.\n"


def test_explain_and_a_hold_by_hand_go_by_the_cap(capped):
    jobs = [facts(f"explain {AS_MEMBER} --param time={hours}", hours // 9) for hours in (5, 6, 9)]
    assert [(job["decision"], job["cause"], job["cap"]["available"]) for job in jobs] == [
        ("submit", None, 5 * HOUR),
        ("wait", None, 5 * HOUR),
        ("refuse", "over_cap", 5 * HOUR),
    ]
    assert "ask an administrator to raise your cap" in jobs[2]["message"]
    assert "has 8 hours left until 1 " in jobs[2]["message"]
    refused = facts(f"reserve more {AS_MEMBER} --cpus 6 --seconds 3600", 1)
    assert (refused["error"], refused["available"]) == ("over_cap", 5 * HOUR)


def test_a_cap_for_somebody_who_cannot_spend_there_points_at_the_address():
    assert "check the address" in bursar("project cap alpha -u membr@example.org --hours 1")
    assert "check the address" not in bursar(f"project cap alpha -u {MEMBER} --hours 0")
    assert facts(f"balance {AS_MEMBER}")["available"] == 0


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("alpha --hours -1", 2, "--hours must be a number"),
        ("alpha --hours 1,5", 2, "--hours must be a number"),
        ("alpha --hours 1 --credits 5", 2, "Give the amount once"),
        ("alpha --hours 1 --every week", 2, "month"),
        ("alpha --every month", 2, "need the amount too"),
        ("alpha --hours 1 --remove", 2, "--remove cannot be combined"),
        ("alpha --hours 1 -u member", 2, "not an e-mail address"),
        ("alpha --hours 1 -u 99", 1, "no user 99"),
        ("nope --hours 1", 1, "no project"),
        ("nope", 1, "no project"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(line, status, words):
    assert words in bursar(f"project cap {line}", status)
    assert bursar("project cap alpha") == "Project alpha has no caps.\n"
