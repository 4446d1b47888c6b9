"""What `report` and `what-if` say that the imported jobs would have needed."""

import csv
from pathlib import Path

import pytest
import yaml

from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import History

HOUR = 3600
REPORT = "report --start 2025-01-01"


@pytest.fixture
def year(galaxy, books):
    """Alice needs 4 + 8 hours in March and 2 in April, Bob 32 in April, and a visitor 1."""
    galaxy.group(1, "<lab>", 1, 2)
    galaxy.group(2, "class", 1)
    galaxy.job(HOUR)
    galaxy.job(2 * HOUR, day=1, states=[("running", 0), ("error", 2 * HOUR)])
    galaxy.job(HOUR, day=40, params={"request_cpus": 2}, destination_id="condor")
    galaxy.job(2 * HOUR, day=41, user_id=2, params="--ntasks=16 --mem=100G --partition=big")
    galaxy.job(HOUR, day=42, user_id=None, params={})
    galaxy.job(HOUR, day=43, tool_id="upload1")
    bursar("import-history")


def hours_by(label, found, name="needed"):
    return {row[label]: row[name] / HOUR for row in found[f"by_{label}"]}


def what_if(options="", **sections):
    Path("new.yml").write_text(yaml.safe_dump(yaml.safe_load(Path("bursar.yml").read_text()) | sections))
    return facts(f"what-if new.yml --offline {options}")["imported"]


@pytest.mark.parametrize(
    "books", ["sqlite", pytest.param("postgresql", marks=pytest.mark.service)], indirect=True
)
def test_the_report_has_each_user_and_group_apart_from_what_was_charged(year):
    report = facts(f"{REPORT} -o page.html")
    assert (report["used"], report["observed"], report["jobs"], report["by_user"]) == (0, 0, 0, [])
    found = report["imported"]
    assert (found["needed"], found["busiest_month"], found["free_jobs"]) == (47 * HOUR, 35 * HOUR, 1)
    assert [*hours_by("user", found).items()] == [
        ("bob@example.org", 32),
        ("alice@example.org", 14),
        ("anonymous", 1),
    ]
    assert hours_by("group", found) == {"<lab>": 46, "class": 14, "(no group)": 1}
    assert hours_by("group", found, "busiest_month") == {"<lab>": 34, "class": 12, "(no group)": 1}
    assert found["refusals"] == {"anonymous": 1}
    page = Path("page.html").read_text()
    for words in ("<b>47.00 hours</b>", "&lt;lab&gt;", "bob@example.org", "Nothing was charged"):
        assert words in page
    assert "<lab>" not in page


def test_the_report_keeps_to_its_period_and_its_project(year):
    assert facts("report --start 2025-03-02 --end 2025-04-10")["imported"]["needed"] == 10 * HOUR
    assert facts("report")["imported"] is facts(f"{REPORT} -p gx_default")["imported"] is None


def test_addresses_and_groups_are_those_of_the_last_import(year, galaxy):
    galaxy.change("galaxy_user", 1, email="Alice@new.example.org")
    galaxy.change("galaxy_group", 1, deleted=True)
    bursar("import-history --since 2026-01-01")
    found = facts(REPORT)["imported"]
    assert hours_by("group", found) == {"(no group)": 33, "class": 14}
    assert hours_by("user", found)["alice@new.example.org"] == 14


def test_what_if_prices_them_at_other_rates(year):
    found = what_if(rates={"partitions": {"big": 3}, "destinations": {"condor": 0.5}})
    assert (found["needed_before"], found["needed_after"]) == (47 * HOUR, 110 * HOUR)
    assert hours_by("group", found, "needed_after") == {"<lab>": 109, "class": 13, "(no group)": 1}
    said = bursar("what-if new.yml --offline")
    assert "Hours needed: 47.00 -> 110.00" in said
    assert ["class", "3", "14.00", "13.00", "12.00", "0", "0"] in [line.split() for line in said.splitlines()]
    found = what_if(dispatch={"charge_housekeeping": True})
    assert (found["needed_after"], found["free_jobs_after"]) == (51 * HOUR, 0)


def test_what_if_counts_those_that_other_limits_would_refuse_or_cut(year):
    found = what_if(limits={"max_cpus_per_node": 8})
    assert (found["refusals_after"], found["needed_after"]) == ({"anonymous": 1, "cpus": 1}, 47 * HOUR)
    assert [row["refused_after"] - row["refused_before"] for row in found["by_user"]] == [1, 0, 0]
    found = what_if(defaults={"time": "90m"})
    assert (found["timed_out_before"], found["timed_out_after"], found["needed_after"]) == (0, 1, 47 * HOUR)


def test_what_if_has_a_row_for_each_that_would_change(year):
    def rows(options=""):
        names = ("key", "user", "changes", "cost_before", "cost_after")
        found = csv.DictReader(bursar(f"what-if new.yml --offline --csv {options}").splitlines())
        return [" ".join(row[name] for name in names) for row in found]

    what_if(limits={"max_cpus_per_node": 8}, rates={"destinations": {"condor": 0.5}})
    assert rows() == [
        f"imported-3 alice@example.org repriced {2 * HOUR} {HOUR}",
        f"imported-4 bob@example.org refused {32 * HOUR} {32 * HOUR}",
    ]
    assert (len(rows("-u bob@example.org")), rows("-p gx_default")) == (1, [])
    what_if(defaults={"time": "90m"})
    assert "timed_out" in rows()[-1]


def test_what_if_takes_one_user_who_need_not_be_in_the_books(year):
    assert hours_by("user", what_if("-u bob@example.org"), "needed_after") == {"bob@example.org": 32}
    assert hours_by("user", what_if("-u anonymous"), "needed_after") == {"anonymous": 1}
    bursar("project member add gx_default alice@example.org nobody@example.org")
    assert what_if("-u alice@example.org")["needed_after"] == 14 * HOUR
    assert what_if("-u nobody@example.org") is what_if("-p gx_default") is None


def test_what_the_specification_left_to_slurm_is_priced_as_the_job_got_it(galaxy, books):
    got = {"runtime_seconds": HOUR, "galaxy_slots": 8, "galaxy_memory_mb": 2048}
    galaxy.job(params="--partition=any", metrics=got)
    galaxy.job(params="--exclusive", metrics=got)
    bursar("import-history")
    found = what_if(rates={"memory_gb": 1})
    assert (found["needed_before"], found["needed_after"]) == (16 * HOUR, 20 * HOUR)
    assert found["refused_after"] == 0


def test_what_if_gives_a_request_the_imported_runs_that_its_hold_was_made_from(galaxy, books):
    def hold():
        history = History(Path("bursar.yml"))
        attempt = history.ask()
        history.site.books.database.close()
        return attempt.price

    before = hold()
    galaxy.job(2 * HOUR)
    bursar("import-history --yes")
    after = hold()
    assert after == 2.5 * HOUR > before
    assert facts("what-if bursar.yml --offline")["held_after"] == before + after
