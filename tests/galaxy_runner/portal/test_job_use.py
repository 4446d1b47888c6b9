"""What the page says of a job's use. Each job is decided and charged by the product's own code."""

import csv
import io
import itertools
import time
from dataclasses import asdict, replace
from datetime import datetime, timezone

import pytest

from accounting.bank import Run
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, make_job_key
from galaxy_runner.attempts.opening import decided_fields
from galaxy_runner.attempts.states import State
from galaxy_runner.galaxy_tables import GalaxyJob
from galaxy_runner.policy import ClusterView, Request
from galaxy_runner.portal.job_list import jobs_view
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.pricing import assess
from tests.galaxy_runner.attempts.harness import HOUR, TESTER, write_config
from tests.galaxy_runner.attempts.planting import overwrite, plant
from tests.galaxy_runner.portal.people import ANN, ask, payer

GB = 1024
_numbers = itertools.count()


def ran(site, who, spec="--ntasks=4 --mem=16G", given=(), **fields):
    """A job that succeeded in an hour, with one CPU busy and a peak of 1.5 GB."""
    request = Request(spec, form={"project": who.project})
    decision = assess(request, site.config, ClusterView()).decision
    run = Run(replace(decision.resources, **dict(given)), HOUR)
    attempt = Attempt(
        f"job{next(_numbers)}", 1, State.SETTLED, Billing.CHARGED, "handler", time.time(), "", 0
    )
    attempt = replace(attempt, **decided_fields(decision), request=asdict(request), user_id=who.user_id)
    use = {"peak_mb": 3 * GB // 2, "cpu_seconds": HOUR + 30, "measured_by": "sacct"}
    attempt = replace(
        attempt, **{"outcome": Outcome.COMPLETED, "runs": (run,), "tool": "bwa", **use, **fields}
    )
    site.bank.hold(attempt.key, who, run)
    booking = site.bank.charge(attempt.key, [run]) if attempt.runs else site.bank.release(attempt.key)
    return plant(site, replace(attempt, cost=booking.cost))


@pytest.fixture
def ann(site):
    return payer(site, ANN, "alpha")


def test_attempts_that_share_their_time_are_listed_by_number_and_on_one_page(site, ann, monkeypatch):
    monkeypatch.setattr("galaxy_runner.portal.job_list.JOBS_PER_PAGE", 3)
    for number in (10, 2, 9):
        ran(site, ann, job_key="resubmitted", number=number, created_at=1000, tool=f"try{number}")
    ran(site, ann, tool="later")
    first = jobs_view(UserView(site, ANN), {})
    second = jobs_view(UserView(site, ANN), {"before": str(first["jobs"][-1]["created_at"])})
    assert [job["tool"] for job in first["jobs"] + second["jobs"]] == ["later", "try10", "try9", "try2"]
    assert (first["has_older_jobs"], second["has_older_jobs"]) == (True, False)


def advice(site):
    saving = ask(site, ANN, "jobs")["jobs"][0]["saving"]
    return saving and saving["advice"].removeprefix("Asking for ").split(" would have saved ")


HUGE = "--ntasks=1 --mem=200G"
DEAR = {"partitions": {"hugemem": 3}}


@pytest.mark.parametrize(
    ("rates", "job", "expected"),
    [
        ({}, {}, ["1 CPU", "about 3 hours."]),
        ({"memory_gb": 0.25}, {}, ["1 CPU and 2 GB of memory", "about 6.5 hours."]),
        ({"cpu": 0, "memory_gb": 1}, {}, ["2 GB of memory", "about 14 hours."]),
        ({"cpu": 0.001}, {}, ["1 CPU", "10 credits."]),
        ({"cpu": 0, "node": 1}, {}, None),
        ({}, {"cpu_seconds": 3 * HOUR + HOUR // 2}, None),
        ({"memory_gb": 1}, {"cpu_seconds": None, "peak_mb": None}, None),
        ({"memory_gb": 1}, {"peak_mb": None}, ["1 CPU", "about 3 hours."]),
        ({"memory_gb": 1}, {"site_memory_mb": 32 * GB}, ["1 CPU", "about 3 hours."]),
        ({}, {"outcome": Outcome.FAILED}, None),
        ({}, {"spec": "--ntasks=1 --mem=1G", "given": {"cpus": 2}}, None),
        ({}, {"spec": "--nodes=2 --ntasks=8 --mem=1G"}, ["2 CPUs", "about 6 hours."]),
        ({}, {"spec": HUGE}, None),
        (DEAR, {"spec": HUGE}, ["2 GB of memory", "about 2 hours."]),
        (DEAR, {"spec": f"{HUGE} --partition=hugemem"}, None),
        (DEAR, {"spec": HUGE, "peak_mb": 100 * GB}, None),
        (DEAR, {"given": {"partition": "normal,hugemem"}}, ["1 CPU", "about 9 hours."]),
    ],
)
def test_what_less_would_have_saved_at_the_jobs_own_rates(site, ann, tmp_path, rates, job, expected):
    write_config(tmp_path, rates=rates)
    ran(site, ann, **job)
    write_config(tmp_path, rates={"cpu": 7, "memory_gb": 7})
    assert advice(site) == expected


def test_a_refunded_job_has_nothing_to_save(site, ann):
    site.bank.refund(ran(site, ann).key, "sorry", None, TESTER)
    assert advice(site) is None


def test_use_in_words_and_in_the_file(site, ann):
    ran(site, ann, peak_mb=None, cpu_seconds=None)
    ran(site, ann, outcome=Outcome.OUT_OF_MEMORY, cpu_seconds=9)
    ran(site, ann, peak_mb=300, measured_by="cgroup", given={"memory_mb": 0})
    ran(site, ann)
    jobs = ask(site, ANN, "jobs")["jobs"]
    assert [[job[name] and job[name]["text"] for name in ("cpus", "memory")] for job in jobs] == [
        ["1 of 4 CPUs", "1.5 GB of 16 GB"],
        ["1 of 4 CPUs", "up to 300 MB"],
        ["under 0.1 of 4 CPUs", None],
        [None, None],
    ]
    measured, *_, unknown = csv.DictReader(io.StringIO(ask(site, ANN, "jobs.csv")["csv"]))
    names = ("cpus_used", "cpus", "peak_mb", "memory_mb", "saving_credits")
    assert [measured[name] for name in names] == ["1.01", "4", "1536", "16384", str(3 * HOUR)]
    assert not any(unknown[name] for name in names)


@pytest.mark.parametrize(
    ("state", "created_at", "status"),
    [
        ("new", 1e9, "restarting"),
        ("deleted", 1e9, "cancelled"),
        ("error", 1e9, "failed"),
        ("ok", 1e9, "completed"),
        ("ok", 2e9, "restarting"),
    ],
)
def test_a_job_that_ends_between_its_two_runs_is_not_restarting(site, ann, state, created_at, status):
    first = ran(site, ann, runs=(), waived_seconds=9, galaxy_job_id=7)
    overwrite(site, first, job_key=make_job_key("portal", "7", 1e9))
    in_galaxy = GalaxyJob(7, state, None, datetime.fromtimestamp(created_at, timezone.utc))
    [job] = jobs_view(UserView(site, ANN, lambda ids: dict.fromkeys(ids, in_galaxy)), {})["jobs"]
    assert (job["status"], "runs again" in job["note"]) == (status, status == "restarting")


def test_a_job_that_we_made_too_small_is_one_job(site_on_each_database):
    site = site_on_each_database
    ann = payer(site, ANN, "alpha")
    waived = {"outcome": Outcome.OUT_OF_MEMORY, "site_memory_mb": 32 * GB, "runs": (), "waived_seconds": 9}
    first = ran(site, ann, **waived, too_small="memory")
    [job] = ask(site, ANN, "jobs")["jobs"]
    assert (job["status"], job["cost"]["credits"]) == ("restarting", 0)
    second = ran(site, ann, job_key=first.job_key, number=2)
    overwrite(site, second, request=second.request | {"rerun_project": "alpha"})
    [job] = ask(site, ANN, "jobs")["jobs"]
    assert (job["status"], job["cost"]["text"]) == ("completed", "4 hours")
    assert "was free" in job["note"]
