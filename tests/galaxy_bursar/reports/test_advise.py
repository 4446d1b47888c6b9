"""`bursar advise`, and its section of the report."""

import csv
import itertools
import time
from pathlib import Path

import pytest
from tpv.rules.gateway import load_destination_mapper

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.attempts.tables import imported_jobs
from galaxy_runner.sizing.run_times import tool_family
from tests.accounting.gold.commands import bursar, facts
from tests.galaxy_bursar.reports.history import HOUR
from tests.galaxy_bursar.reports.test_tpv_rules import BWA, memory_gb
from tests.galaxy_runner.attempts.planting import overwrite

GB = 2**30
SITE = {
    "global": {"default_inherits": "default"},
    "tools": {"default": {"abstract": True, "mem": 32}},
    "destinations": {"slurm": {"runner": "slurm", "params": {"mem": "{mem}"}}},
}
_ids = itertools.count(1)


def add(history, tool, jobs, **shared):
    """Imported jobs, oldest first. By default each has 32 GB and 4 CPUs, and runs for 1 of its 10 hours."""
    usual = {"tool": tool, "tool_family": tool_family(tool), "tool_version": "1.0", "has_succeeded": True}
    usual |= {"cpus": 4, "asked_mb": 32768, "asked_seconds": 10 * HOUR, "elapsed_seconds": HOUR}
    usual |= {"destination": "slurm", "measured_by": "", "created_at": 1, "input_bytes": GB}
    start = time.time() - HOUR
    rows = [
        usual | {"galaxy_job_id": number, "ended_at": start + number / 100} | shared | job
        for job, number in zip(jobs, _ids, strict=False)
    ]
    with history.site.books.database.transaction() as connection:
        connection.execute(imported_jobs.insert(), rows)


def growing(count):
    """Inputs of 1 to 10 GB in no order, each using 0.9 times as much memory."""
    inputs_gb = (1 + number * 7 % 10 for number in range(count))
    return [{"input_bytes": size * GB, "peak_mb": size * 920} for size in inputs_gb]


def by_name(arguments=""):
    return {row["name"]: row for row in facts(f"advise {arguments}")["tools"]}


def test_waste_is_summed_over_attempts_and_imported_jobs(make_history, empty_url):
    history = make_history(database=empty_url)
    for outcome in (Outcome.COMPLETED, Outcome.TIMEOUT):
        attempt = history.run(2, "--ntasks=2 --mem=8192", outcome, tool=f"{BWA}/0.9")
        overwrite(history.site, attempt, peak_mb=2048, cpu_seconds=HOUR)
    add(history, f"{BWA}/1.0", [{"peak_mb": 8192}, {"peak_mb": 99_000}, {"peak_mb": None}], cpu_seconds=HOUR)
    add(history, f"{BWA}/1.0", [{"has_succeeded": False}], peak_mb=1)
    add(history, "idle", [{"cpus": 64}], peak_mb=31 * 1024, cpu_seconds=HOUR)
    add(history, "quick", [{"asked_seconds": 100 * HOUR}], ended_at=86_400 * 400)

    found = by_name()
    keys = ("jobs", "measured_jobs", "wasted_gb_hours", "wasted_cpu_hours", "wasted_limit_hours")
    assert [found["bwa"][key] for key in keys] == [4, 3, 6 * 2 + 24, 3 + 3 * 3, 8 + 3 * 9]
    assert (found["bwa"]["memory_used_share"], found["bwa"]["busy_cpus"]) == (0.55, 1)
    assert [found["quick"][key] for key in keys] == [1, 0, None, None, 99]
    assert list(found) == ["bwa", "idle", "quick"]
    assert list(by_name("--by cpus --top 1")) == ["idle"]
    assert list(by_name("--by time")) == ["quick", "bwa", "idle"]
    assert list(by_name("--end 1999-12-31")) == list(by_name("--tool QUI")) == ["quick"]


def test_a_job_is_judged_by_a_size_that_it_did_not_teach(history):
    add(history, "steady", [{"peak_mb": 1000}] * 49 + [{"peak_mb": 3000}])
    row = by_name()["steady"]
    assert (row["judged_jobs"], row["failed_share"]) == (35, round(1 / 35, 4))
    assert 1000 < row["memory_mb"] < 4000
    assert HOUR < row["seconds"] < 3 * HOUR


def test_jobs_too_short_to_be_measured_do_not_pass_for_ones_that_fitted(history):
    short = [{"peak_mb": None, "elapsed_seconds": 20}] * 9
    add(history, "same", [*short, {"peak_mb": 1000}] * 49 + [*short, {"peak_mb": 3000}])
    add(history, "smaller", [*(each | {"input_bytes": 1000} for each in short), {"peak_mb": 1000}] * 50)
    found = by_name("--tpv rules.yml --max-failed-percent 10")
    assert (found["same"]["judged_jobs"], found["same"]["failed_share"]) == (35, round(1 / 35, 4))
    assert found["same"]["no_rule_because"] == "most jobs that would get less have no measured peak"
    assert (found["smaller"]["rule_lowered_jobs"], bool(found["smaller"]["no_rule_because"])) == (15, False)


def test_one_users_many_small_jobs_make_no_rule_that_fails_the_others(make_history, empty_url):
    history = make_history(database=empty_url)
    add(history, "shared", [{"peak_mb": 9000, "account_id": each} for each in (None, 2, 3)])
    for tool in ("shared", "own"):
        add(history, tool, [{"peak_mb": 100}] * 1000, account_id=1)
    found = by_name("--tpv rules.yml")
    assert "failed 3 of 3 jobs of others" in found["shared"]["no_rule_because"]
    assert not found["own"]["no_rule_because"]


def test_the_stated_failures_are_those_of_the_rules_as_tpv_runs_them(history):
    jobs = growing(200)
    jobs[-1]["peak_mb"] = jobs[-2]["peak_mb"] = 20_000
    # Beyond the inputs that the rule is learnt from, so it keeps the site's size.
    jobs[-3] = {"input_bytes": 12 * GB, "peak_mb": 30_000}
    add(history, f"{BWA}/1.0", jobs)

    refused = by_name("--tpv rules.yml")["bwa"]
    assert refused["no_rule_because"] == "it would have failed 2 of 59 jobs"
    assert memory_gb(load_destination_mapper([dict(SITE), "rules.yml"]), 1) == 32

    row = by_name("--tpv rules.yml --max-failed-percent 5")["bwa"]
    mapper = load_destination_mapper([dict(SITE), "rules.yml"])
    given = [(memory_gb(mapper, job["input_bytes"] / GB), job["peak_mb"] / 1024) for job in jobs[140:]]
    failed = [peak > size for size, peak in given if size < 32]
    assert (row["rule_lowered_jobs"], row["rule_failed_share"]) == (len(failed), sum(failed) / len(failed))
    assert "failed 2 of the 59 newer jobs" in Path("rules.yml").read_text()
    assert memory_gb(mapper, 1) <= 3 < 9 <= memory_gb(mapper, 10) <= 11


def test_a_tool_keeps_its_rule_when_all_its_latest_jobs_ran_under_it(history):
    def given_gb():
        return memory_gb(load_destination_mapper([dict(SITE), "rules.yml"]), 1)

    add(history, f"{BWA}/1.0", [{"peak_mb": 1500}] * 50)
    bursar("advise --tpv rules.yml")
    assert given_gb() == 2
    add(history, f"{BWA}/1.0", [{"peak_mb": 1500}] * 1000, asked_mb=2048)
    add(history, "other", [{"peak_mb": 1500}] * 200)
    for arguments in ("", "--top 1", "--tool nothing"):
        bursar(f"advise --tpv rules.yml {arguments}")
        assert given_gb() == 2

    add(history, f"{BWA}/1.0", [{"peak_mb": 9000}] * 30)
    said = bursar("advise --tpv rules.yml --tool other")
    assert f"{BWA} has lost its rule: it would have failed 30 of 300 jobs." in said
    assert given_gb() == 32


def test_rules_that_the_site_wrote_are_not_overwritten(history):
    bursar("advise --tpv rules.yml")
    own = "tools:\n  bwa: {mem: 8}\n"
    for text in (own, Path("rules.yml").read_text().replace("tools: {}\n", own)):
        Path("rules.yml").write_text(text)
        assert "rules.yml" in bursar("advise --tpv rules.yml", status=2)
        assert Path("rules.yml").read_text() == text


def test_why_a_tool_gets_no_rule(history):
    add(history, "few", growing(20))
    add(history, "full", [{"peak_mb": 32_000}] * 50)
    add(history, "blind", [{"peak_mb": 100, "input_bytes": None}] * 50)
    add(history, "changed", growing(70))
    add(history, "changed", growing(30), tool_version="2.0")
    assert {name: row["no_rule_because"] for name, row in by_name("--tpv rules.yml").items()} == {
        "few": "too few measured jobs",
        "full": "no smaller size was learnt",
        "blind": "no job has a memory size, a peak and an input size",
        "changed": "no smaller size was learnt",
    }


def test_a_tools_id_stays_text(history):
    add(history, name := "=<script>$x^{\x1b", growing(40))
    assert "=<script>$x^{?" in bursar("advise -o advice.html")
    bursar("report -o report.html")
    for page in (Path("advice.html").read_text(), Path("report.html").read_text()):
        assert "<script>" not in page
        assert "&lt;script&gt;$x^{\x1b: memory</figcaption>" in page
    [row] = csv.DictReader(bursar("advise --csv").splitlines())
    assert (row["tool"], row["jobs"]) == ("'=<script>$x^{?", "40")
    assert [each["tool"] for each in facts("report")["advice"]["tools"]] == [name]
    assert facts("report -p alpha")["advice"] is None


def test_it_says_what_to_do_when_nothing_is_measured(history):
    assert "import-history" in bursar("advise")
    history.run(1)
    assert "cgroup" in bursar("advise")
    assert "cgroup" in facts("report")["advice"]["hint"]
    assert "'nothing' in its id" in bursar("advise --tool nothing")


@pytest.mark.parametrize(
    "arguments", ["--resubmit-to tpv", "--tpv rules.yml --resubmit-to {x}", "--max-failed-percent nan"]
)
def test_bad_options_are_named(history, arguments):
    assert arguments.split()[-2] in bursar(f"advise {arguments}", status=2)
    assert not Path("rules.yml").exists()
