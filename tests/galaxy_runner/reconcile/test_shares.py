"""The shares of jobs inside and outside the books, as `reconcile`, `check` and `report` show them."""

import itertools
import json
import time

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_runner.attempts.attempt import Billing, Outcome
from galaxy_runner.policy.decision import NO_TIME_LIMIT
from galaxy_runner.reconcile import GalaxyDatabase, job_history
from galaxy_runner.reconcile.shares import percent, read_shares
from tests.galaxy_runner.attempts.harness import HOUR, write_config
from tests.galaxy_runner.reconcile.scene import GalaxyTables, alter, assert_clean, bursar, bursar_json, run
from tests.galaxy_runner.reconcile.wrapped_scene import WrappedScene, galaxy_time

_plain_ids = itertools.count(10**6)


@pytest.fixture
def galaxy(galaxy_without_service):
    return galaxy_without_service


@pytest.fixture
def portal(portal_without_slurm):
    return portal_without_slurm


def plain_job(galaxy, state="ok", ago_seconds=60, seconds=None, slots=1, was_running=False, **values):
    """One that the books never heard of."""
    job_id, at = next(_plain_ids), galaxy_time(time.time() - ago_seconds)
    row = {"id": job_id, "state": state, "create_time": at, "update_time": at, "tool_id": "bwa"}
    galaxy.add_rows("job", row | {"job_runner_name": "plain", "destination_id": "abroad"} | values)
    if was_running:
        galaxy.add_rows("job_state_history", {"job_id": job_id, "state": "running", "create_time": at})
    for name, value in {"runtime_seconds": seconds, "galaxy_slots": slots}.items() if seconds else ():
        metric = {"plugin": "core", "metric_name": name, "metric_value": value}
        galaxy.add_rows("job_metric_numeric", {"job_id": job_id} | metric)
    return job_id


def counts(portal, galaxy, figure="jobs", since=0, until=None):
    site = portal.site
    found = read_shares(
        site.config, site.books.database, GalaxyDatabase(galaxy.url), since, until or time.time()
    )
    return {
        (row["destination"], row["runner"]): {name: count for name, count in row[figure].items() if count}
        for row in found.facts()["destinations"]
    }


@pytest.mark.parametrize("on", ["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def test_each_job_that_ran_counts_once_by_how_it_stands(portal, galaxy, request, on, monkeypatch):
    if on == "postgres":
        galaxy = GalaxyTables(request.getfixturevalue("postgres").create_database())
    monkeypatch.setattr(job_history, "_JOBS_PER_PAGE", 2)
    scene = WrappedScene(portal, galaxy)
    scene.ran(100)
    scene.ran(50, state="error")
    scene.ran(20, billing=Billing.OBSERVED)
    scene.ran(10, housekeeping=True)
    scene.ran(9, housekeeping=True, billing=Billing.OBSERVED)
    scene.ran(5, free_because="destination", destination="gratis")
    plain_job(galaxy, seconds=100, slots=8)
    plain_job(galaxy, "deleted", was_running=True)
    plain_job(galaxy, "error", exit_code=1)
    plain_job(galaxy, tool_id="upload1")
    assert counts(portal, galaxy) == {
        ("abroad", "plain"): {"outside": 3, "housekeeping": 1},
        ("far", "pulsar"): {"charged": 2, "observed": 1, "housekeeping": 2},
        ("gratis", "pulsar"): {"free": 1},
    }
    cpu_seconds = counts(portal, galaxy, "cpu_seconds")
    assert cpu_seconds["abroad", "plain"] == {"outside": 800}
    assert cpu_seconds["far", "pulsar"] == {"charged": 150, "observed": 20, "housekeeping": 19}


def test_jobs_that_no_runner_ran_in_the_period_do_not_count(portal, galaxy, scene):
    for state in ("new", "paused", "queued", "error", "deleted", "skipped"):
        plain_job(galaxy, state)
    plain_job(galaxy, "running", was_running=True)
    plain_job(galaxy, copied_from_job_id=1)
    plain_job(galaxy, imported=True)
    plain_job(galaxy, job_runner_name="celery")
    plain_job(galaxy, job_runner_name=None)
    plain_job(galaxy, create_time=galaxy_time(scene.books_began_at - 1))
    plain_job(galaxy, ago_seconds=1000)
    plain_job(galaxy, ago_seconds=10)
    period = {"since": time.time() - 900, "until": time.time() - 30}
    assert counts(portal, galaxy, **period) == {}
    plain_job(galaxy)
    assert counts(portal, galaxy, **period) == {("abroad", "plain"): {"outside": 1}}


def test_a_job_that_left_its_attempt_behind_is_outside(portal, galaxy, scene):
    handed_back, resubmitted = scene.held(), scene.ran()
    portal.life_cycle.withdraw(handed_back.attempt, Outcome.HANDED_BACK)
    scene.enter(handed_back, "ok", 100)
    scene.update(resubmitted, job_runner_name="plain", destination_id="abroad")
    assert counts(portal, galaxy) == {("far", "pulsar"): {"outside": 1}, ("abroad", "plain"): {"outside": 1}}


def test_a_split_job_stands_as_its_tasks_do(portal, galaxy, scene):
    job = scene.ran()
    job_id = job.job.galaxy_job_id
    galaxy.add_rows("task", {"id": 77, "job_id": job_id})
    alter(portal, job, job_key=job.attempt.job_key.replace(f"-{job_id}-", f"-{job_id}_77-"))
    assert counts(portal, galaxy) == {("far", "pulsar"): {"charged": 1}}


def test_uploads_at_a_plain_runner_are_outside_where_the_site_charges_them(portal, galaxy, scene):
    write_config(portal.config_path.parent, dispatch={"charge_housekeeping": True})
    portal.restart()
    plain_job(galaxy, tool_id="upload1")
    assert counts(portal, galaxy) == {("abroad", "plain"): {"outside": 1}}


@pytest.mark.parametrize("is_charged", [False, True])
def test_reconcile_is_content_with_the_samples_stock_runner_for_uploads(portal, galaxy, scene, is_charged):
    write_config(portal.config_path.parent, dispatch={"charge_housekeeping": is_charged})
    portal.restart()
    for tool in ("upload1", "__DATA_FETCH__", "__SET_METADATA__"):
        plain_job(galaxy, tool_id=tool, destination_id="local", job_runner_name="local")
    status, report = bursar_json(portal, "reconcile", "--galaxy-database", galaxy.url)
    assert (status, report["differences"], sum(report["shares"]["jobs"].values())) == (0, [], 3)


def test_reconcile_reports_a_plain_runner_once_and_again_if_it_leaves_the_books_anew(portal, galaxy, scene):
    def found(**options):
        return [(each.kind.value, each.galaxy_job_id) for each in run(portal, galaxy, **options).remaining]

    latest = [plain_job(galaxy, destination_id="far", job_runner_name="pulsar") for _ in range(2)][-1]
    assert found() == found(fix=True) == [("outside_books", latest)]
    plain_job(galaxy, destination_id="far", job_runner_name="pulsar")
    assert_clean(portal, galaxy=galaxy)
    status, report = bursar_json(portal, "reconcile", "--galaxy-database", galaxy.url)
    assert (status, report["shares"]["jobs"]["outside"]) == (0, 3)
    assert "In this period 3 jobs ran: 100.0% outside the books." in report["notes"]

    scene.ran(job_id=next(_plain_ids))
    assert found(fix=True) == []
    latest = plain_job(galaxy, destination_id="far", job_runner_name="pulsar")
    assert found() == [("outside_books", latest)]


def test_the_report_shows_the_shares_or_says_why_not(portal, galaxy, scene, open_tmp_path):
    page = open_tmp_path / "report.html"
    scene.ran(HOUR // 2)
    plain_job(galaxy, seconds=HOUR, slots=3, destination_id="<abroad>")
    status, report = bursar_json(portal, "report", "-o", page, "--galaxy-database", galaxy.url)
    assert (status, report["shares"]["cpu_seconds"]["outside"]) == (0, 3 * HOUR)
    for text in ("Outside the books", "&lt;abroad&gt;", "<td>50.0%</td>", "<td>3.00</td><td>85.7%</td>"):
        assert text in page.read_text()

    galaxy.execute("DROP TABLE job")
    result = bursar(portal, "report", "-o", page, "--json", "--galaxy-database", galaxy.url)
    assert (result.exit_code, json.loads(result.stdout)["shares"]) == (0, None)
    assert "cannot be read" in result.stderr
    assert "jobs that ran outside the books do not show" in page.read_text()


def test_the_report_has_no_partition_and_no_limit_for_a_wrapped_job(portal, galaxy, scene, open_tmp_path):
    page = open_tmp_path / "report.html"
    alter(portal, scene.ran(100), seconds=NO_TIME_LIMIT)
    run(portal, galaxy, fix=True)
    _, report = bursar_json(portal, "report", "-o", page)
    assert [(row["partition"], row["used"]) for row in report["by_partition"]] == [("(destination far)", 200)]
    assert [row["usual_limit_seconds"] for row in report["holds"]] == [None]
    assert "<td>none</td>" in page.read_text()


def test_check_finds_galaxys_database_in_its_settings(portal, galaxy, scene, open_tmp_path):
    scene.ran()
    for _ in range(3):
        plain_job(galaxy)
    settings = open_tmp_path / "galaxy.yml"

    def check(url, *options):
        job_config = {"runners": {"plain": {"load": "galaxy.jobs.runners.local:LocalJobRunner"}}}
        settings.write_text(json.dumps({"galaxy": {"database_connection": url, "job_config": job_config}}))
        arguments = ["check", str(settings), "--config", str(portal.config_path), *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    said = check(galaxy.url)
    assert "in the last 7 days, 4 jobs ran: 25.0% charged, 75.0% outside the books" in said
    assert "at abroad, through plain, 3 jobs ran: 100.0% outside the books" in said
    assert (
        json.loads(check(None, "--json", "--galaxy-database", galaxy.url))["shares"]["jobs"]["outside"] == 3
    )
    assert "not checked: the share of jobs outside the books: " in check("sqlite:///absent.sqlite")
    assert "4 jobs" not in check(galaxy.url, "--offline")


def test_a_share_is_never_rounded_to_nothing_or_to_all():
    assert [percent(part, 10**6) for part in (0, 1, 10**6 - 1, 10**6)] == ["0.0%", "0.1%", "99.9%", "100.0%"]
