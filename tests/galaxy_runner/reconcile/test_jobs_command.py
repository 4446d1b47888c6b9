import csv
import io
import re
from dataclasses import replace

import pytest

from accounting.bank import Resources, Run
from galaxy_runner.attempts.attempt import Billing
from tests.galaxy_runner.attempts.harness import HOUR, email_of
from tests.galaxy_runner.attempts.planting import plant
from tests.galaxy_runner.reconcile.scene import alter, bursar, bursar_json

pytestmark = pytest.mark.usefixtures("first_slice_of_an_hour")


@pytest.fixture
def portal(make_portal):
    portal = make_portal(hours=1, users=(1, 2))
    held = portal.open(portal.create(tool="=cmd()"))
    alter(portal, held, created_at=86_400 * 10 + 86_399)
    portal.open(portal.create(user=2))
    portal.open(portal.create(project="foreign"))
    return portal


def listed(portal, *arguments):
    status, report = bursar_json(portal, "jobs", *arguments)
    assert status == 0
    keys = [job.attempt.key for job in portal.jobs]
    return [keys.index(each["key"]) for each in report["jobs"]]


def test_filters(portal):
    assert listed(portal) == [2, 1, 0]
    assert listed(portal, "-p", "alpha") == [1, 0]
    assert listed(portal, "-u", email_of(2).upper()) == [1]
    assert listed(portal, "--state", "held", "--state", "waiting") == [1, 0]
    assert listed(portal, "--galaxy-job", portal.jobs[1].job.galaxy_job_id) == [1]
    assert listed(portal, "--start", "1970-01-11", "--end", "1970-01-11") == [0]
    assert bursar(portal, "jobs", "--state", "done").exit_code == 2
    assert bursar(portal, "jobs", "-u", "nobody@example.org").exit_code == 1


def test_the_list_is_bounded_and_says_so(portal, monkeypatch):
    monkeypatch.setattr("galaxy_bursar.cli.job_filter._ROWS_PER_PAGE", 1)
    alter(portal, portal.jobs[2], created_at=portal.jobs[1].attempt.created_at)
    assert bursar_json(portal, "jobs", "-n", 2)[1]["more"]
    assert "newest 2" in bursar(portal, "jobs", "-n", 2).stderr
    assert sorted(listed(portal, "-n", 1, "--all")) == [0, 1, 2]


@pytest.mark.parametrize("rows_per_page", [2, 500])
def test_attempts_that_share_their_time_are_listed_by_number(portal, monkeypatch, rows_per_page):
    monkeypatch.setattr("galaxy_bursar.cli.job_filter._ROWS_PER_PAGE", rows_per_page)
    first = portal.jobs[2].attempt
    for number in (10, 2, 9):
        plant(portal.site, replace(first, number=number))
    keys = [each["key"] for each in bursar_json(portal, "jobs", "-n", 4)[1]["jobs"]]
    assert keys == [f"{first.job_key}-{number}" for number in (10, 9, 2, 1)]


def test_table_and_csv_give_the_messages_and_keep_text_inert(portal):
    assert "Waiting:" in bursar(portal, "jobs").stdout
    refused, _, held = csv.DictReader(io.StringIO(bursar(portal, "jobs", "--csv").stdout))
    assert (refused["outcome"], "foreign" in refused["message"]) == ("refused", True)
    assert (held["tool"], held["price"], held["user"]) == ("'=cmd()", str(HOUR), email_of(1))


def test_one_attempt_in_full(portal):
    attempt = portal.jobs[0].attempt
    shown = bursar_json(portal, "jobs", attempt.key)[1]
    assert (shown["request"]["form"], shown["reasons"]) == ({"project": "alpha"}, list(attempt.reasons))
    in_full = bursar(portal, "jobs", attempt.key).stdout
    assert attempt.native_spec in in_full
    assert {"Hold", "At most"} <= {line[:16].strip() for line in in_full.splitlines()}
    assert bursar(portal, "jobs", "nothing").exit_code == 1


@pytest.mark.parametrize(
    ("options", "decision"),
    [
        ({}, "wait"),
        ({"form": {"time": "5"}}, "refuse"),
        ({"project": "foreign"}, "refuse"),
        ({"project": "beta"}, "submit"),
    ],
)
def test_an_observed_attempt_shows_what_enforcing_would_have_done(portal, options, decision):
    portal.fund("beta")
    job = portal.open(portal.create(billing=Billing.OBSERVED, **options))
    assert bursar_json(portal, "jobs", job.attempt.key)[1]["would_have"] == decision


def test_what_a_job_used(portal):
    assert "CPUs used" not in bursar(portal, "jobs").stdout
    use = {"input_bytes": 0, "cpu_seconds": 150, "peak_mb": 1500, "measured_by": "sacct", "tool_version": "2"}
    alter(portal, portal.jobs[0], runs=(Run(Resources(4, memory_mb=8000), 100),), **use)
    *_, unmeasured, measured = bursar_json(portal, "jobs")[1]["jobs"]
    assert measured.items() >= (use | {"cpus": 4, "memory_mb": 8000, "elapsed_seconds": 100}).items()
    assert [unmeasured[name] for name in use] == [None] * len(use)
    assert re.search(r"1\.5 of 4 +1,500 of 8,000", bursar(portal, "jobs").stdout)
    *_, row = csv.DictReader(io.StringIO(bursar(portal, "jobs", "--csv").stdout))
    assert [row[name] for name in use] == list(map(str, use.values()))
    assert re.search(r"Peak \w+ +1500", bursar(portal, "jobs", measured["key"]).stdout)
