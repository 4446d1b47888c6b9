"""`bursar usage --by`, with either bank: every grouping adds up to the charges."""

import csv
import io

import pytest

from galaxy_runner.attempts.analysis import Analysis
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.attempts.tables import attempts
from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_bursar.reports.test_costs import history  # noqa: F401

GROUPINGS = ["user", "tool", "history", "invocation", "destination"]
HISTORY, RUN = "f2db41e1fa331b3e", "1234567890123456"
BWA = "toolshed.example/repos/iuc/bwa/bwa_mem"


def in_history(created_at=1000.0):
    return {"history_id": 7, "history_encoded_id": HISTORY, "history_created_at": created_at}


def step(number, created_at=2000.0):
    run = {"invocation_id": 9, "invocation_encoded_id": RUN, "invocation_created_at": created_at}
    return Analysis(**in_history(), **run, workflow_encoded_id="ab" * 8, step=number)


@pytest.fixture
def books(history):  # noqa: F811
    """A run that has cost 9 hours so far, 5 more in its history, and 7 that name no history."""
    refunded = history.run(3, tool=f"{BWA}/1.0", analysis=step("2"), destination="near")
    bursar(f"refund {refunded.key} --hours 1")
    history.run(1, outcome=Outcome.OUT_OF_MEMORY, tool=f"{BWA}/2.0", analysis=step("10"), destination="near")
    corrected = history.run(1, tool=f"{BWA}/2.0", analysis=step("10"), destination="far")
    bursar(f"charge {corrected.key} --correct --seconds {6 * HOUR}")
    history.run(4, tool="cat", analysis=step("3.1"), billing=Billing.FREE)
    history.run(8, tool="sort", analysis=step("3.2"), billing=Billing.OBSERVED)
    history.ask(tool="plot", analysis=step("11"))
    history.run(5, analysis=Analysis(**in_history()))
    history.run(6)
    bursar("reserve workshop -p alpha -u member@example.org --cpus 1 --seconds 3600")
    bursar("charge workshop --seconds 3600")
    return history


@pytest.mark.parametrize("filters", ["", "-p alpha -u member@example.org --start 2020-01-01"])
def test_every_grouping_adds_up_to_the_charges(books, filters):
    assert facts("report")["used"] == 21 * HOUR
    for by in GROUPINGS:
        found = facts(f"usage --by {by} {filters}")
        assert found["used"] == sum(row["used"] for row in found["usage"]) == 21 * HOUR
        assert (found["jobs"], found["open_jobs"], found["observed_jobs"]) == (6, 1, 1)
        # A free job has no project.
        assert found["free_jobs"] == (0 if filters else 1)
        rows = csv.DictReader(io.StringIO(bursar(f"usage --by {by} {filters} --csv")))
        assert [int(row["used"]) for row in rows] == [row["used"] for row in found["usage"]]


def hours_by(by, filters=""):
    return [(row[by], row["used"] // HOUR) for row in facts(f"usage --by {by} {filters}")["usage"]]


def test_what_belongs_to_no_group_is_one_row(books):
    assert hours_by("history") == [(HISTORY, 14), (None, 7)]
    assert hours_by("invocation") == [(None, 12), (RUN, 9)]
    assert hours_by("invocation", f"--history {HISTORY}") == [(RUN, 9), (None, 5)]
    assert hours_by("destination") == [(None, 12), ("far", 6), ("near", 3)]
    assert hours_by("tool")[:3] == [("bwa", 11), (BWA, 9), (None, 1)]
    assert hours_by("user") == [("member@example.org", 21)]
    assert hours_by("user", "--end 2020-01-01") == hours_by("user", "-p beta") == []


@pytest.mark.parametrize("run", [RUN, "9", "9 --start 2020-01-01"])
def test_one_run_is_shown_with_its_steps_in_order(books, run):
    found = facts(f"usage --invocation {run}")
    assert [(row["step"], row["used"] // HOUR) for row in found.pop("usage")] == [
        *[("2", 2), ("3.1", 0), ("3.2", 0)],
        *[("10", 6), ("10", 1), ("11", 0)],
    ]
    [running] = books.store.find(attempts.c.tool == "plot")
    assert running.price
    assert found == {
        "jobs": 3,
        "used": 9 * HOUR,
        "open_jobs": 1,
        "held": running.price,
        "free_jobs": 1,
        "observed_jobs": 1,
        "observed": 8 * HOUR,
        "cpu_hours": 9,
        "gpu_hours": 0,
        "memory_gb_hours": 0,
        "uncharged_cpu_hours": 12,
        "uncharged_gpu_hours": 0,
        "uncharged_memory_gb_hours": 0,
    }
    assert "Used in all: 9.00 hours" in bursar(f"usage --invocation {run}")


def test_an_attempt_in_full_names_its_run(history):  # noqa: F811
    shown = facts(f"jobs {history.run(1, analysis=step('3.2')).key}")
    assert (shown["history"], shown["invocation"], shown["step"]) == (HISTORY, RUN, "3.2")


def test_the_costs_are_shown_even_if_galaxy_cannot_give_the_names(history, tmp_path):  # noqa: F811
    history.run(2, analysis=step("1"))
    (tmp_path / "galaxy.sqlite").write_text("Not a database, however long it is read for.")
    shown = bursar(f"usage --by invocation --galaxy-database sqlite:///{tmp_path}/galaxy.sqlite")
    assert "The names are left out" in shown
    assert "Used in all: 2.00 hours" in shown


def test_an_id_that_a_rebuilt_galaxy_repeats_is_another_run(history):  # noqa: F811
    history.run(1, analysis=step("1", created_at=2000))
    history.run(2, analysis=step("1", created_at=3000))
    assert hours_by("invocation") == [(RUN, 2), (RUN, 1)]
    shown = bursar(f"usage --invocation {RUN}")
    assert "An earlier Galaxy had this id too" in shown
    assert "Used in all: 2.00 hours" in shown


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--by step", 2, "needs --invocation"),
        ("--invocation 'my run'", 2, "must be an id such as"),
        ("--history ''", 2, "must be an id such as"),
        (f"--history {'9' * 20}", 2, "must be an id such as"),
        ("--invocation 5", 1, "no job of invocation 5"),
        ("--by tool -u nobody@example.org", 1, "nobody@example.org"),
    ],
)
def test_bad_requests_are_explained(history, options, status, message):  # noqa: F811
    assert message in bursar(f"usage {options}", status)
