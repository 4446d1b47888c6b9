"""The commands and the calculator on a portal that has only wrapped runners, and no Slurm installed."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import State
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.destinations import blank_job_of, blank_request
from galaxy_runner.portal.form import project_options
from tests.accounting.gold.commands import bursar, facts
from tests.accounting.harness import account
from tests.galaxy_runner.attempts.harness import HOUR, Portal, email_of
from tests.galaxy_runner.attempts.planting import ended_as, overwrite
from tests.galaxy_runner.test_pricing import calculate, galaxy_with

PULSAR = "galaxy.jobs.runners.pulsar:PulsarMQJobRunner"
CLOUD = {"submit_request_cpus": "4", "submit_request_memory": "100G"}
FIRST_HOLD = 2 * 4 * 900


@pytest.fixture
def portal(tmp_path, monkeypatch, mocker):
    """As `init` leaves it, with the sample's partitions. Jobs at `cloud` cost double."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("SLURM_CONF", "BURSAR_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    mocker.patch("galaxy_runner.slurm.presence._SLURM_CONFS", ())
    assert "partitions" not in bursar("init")
    config = Path("bursar.yml").absolute()
    config.write_text(config.read_text() + "rates: {destinations: {cloud: 2}}\n")
    entry = {"load": "galaxy_runner.runner:BillingJobRunner", "wraps": PULSAR, "config": str(config)}
    by_tpv = {"destinations": {"sized": {"runner": "billing", "params": {"tpv_cores": "{cores}"}}}}
    environments = {
        "cloud": {"runner": "billing", **CLOUD},
        "tpv": {"runner": "dynamic_tpv", "tpv_configs": [by_tpv]},
    }
    conf = {"runners": {"billing": entry}, "execution": {"environments": environments}}
    Path("job_conf.yml").write_text(yaml.safe_dump(conf))
    portal = Portal(config)
    portal.fund()
    yield portal
    portal.site.books.database.close()


def submitted(portal, form=None, **params):
    job = portal.create(tool="cat", destination="cloud")
    request = replace(
        blank_request(CLOUD | params, runner="pulsar"), form={"project": "alpha", **(form or {})}
    )
    job.job = replace(job.job, request=request)
    return overwrite(portal.site, portal.open(job).attempt, state=State.SUBMITTED, external_id="far.17")


def ended(portal, attempt, source, runs):
    attempt = overwrite(portal.site, attempt, **ended_as(Outcome.COMPLETED, source, runs))
    return settle(portal.site.store, portal.bank, attempt)


def test_no_command_fails_or_speaks_of_slurm_or_of_ten_years(portal):
    assert "no jobs" in bursar("status")
    running, done = submitted(portal), submitted(portal)
    ended(portal, done, UsageSource.RUNNER, (done.run_of(60),))
    Path("new.yml").write_text(Path("bursar.yml").read_text().replace("cloud: 2", "cloud: 3"))
    for line in (
        *(
            "check",
            "check job_conf.yml",
            "check --offline job_conf.yml",
            "status",
            "metrics",
            "holds",
            "jobs",
        ),
        *(f"jobs {running.key}", f"jobs {done.key}", "what-if new.yml", "audit"),
        "explain --job-conf job_conf.yml --destination cloud --param time=2",
    ):
        printed = bursar(line).lower().replace(str(Path.cwd()), "")
        assert [
            word for word in ("slurm", "cluster was", "87,600", "700,800", "315360000") if word in printed
        ] == []


def test_status_shows_the_portals_jobs_by_destination(portal):
    submitted(portal)
    ended(portal, submitted(portal), UsageSource.UNKNOWN, None)
    (row,) = facts("status")["destinations"]
    counts = {"waiting": 0, "submitted": 1, "cpus": 4, "unsettled": 1}
    assert row == {"destination": "cloud", "runner": "pulsar", **counts, "held": portal.balance().reserved}


def test_books_with_a_slurm_job_still_miss_slurms_commands(portal):
    portal.open(portal.create())
    assert "unreachable: Slurm" in bursar("check", status=3)
    assert "scontrol" in bursar("status", status=3)


def test_jobs_shows_the_runner_its_id_the_size_and_the_witness(portal):
    attempt, limited = submitted(portal), submitted(portal, bursar_time="1h")
    ended(portal, attempt, UsageSource.METRICS, (attempt.run_of(60),))
    shown = facts(f"jobs {attempt.key}")
    assert (shown["runner"], shown["external_id"], shown["slurm_job_id"]) == ("pulsar", "far.17", None)
    assert (shown["seconds"], shown["most_price"], shown["cost"]) == (None, None, 2 * 4 * 60)
    assert facts(f"jobs {limited.key}")["most_price"] == 2 * 4 * HOUR
    text = bursar(f"jobs {attempt.key}")
    assert (text.count("4 CPUs, from submit_request_cpus"), "the job's own metrics" in text) == (1, True)

    slurms = overwrite(portal.site, portal.open(portal.create()).attempt, external_id="42")
    rows = list(csv.DictReader(io.StringIO(bursar("jobs --csv"))))
    ids = [(row["runner"], row["external_id"], row["slurm_job_id"]) for row in rows]
    assert ids == [("slurm", "42", "42"), *[("pulsar", "far.17", "")] * 2]
    ended(portal, limited, UsageSource.ACCOUNTING, (limited.run_of(1),))
    ended(portal, slurms, UsageSource.ACCOUNTING, (slurms.run_of(1),))
    assert [facts(f"jobs {each.key}")["timed_by"] for each in (limited, slurms)] == [
        "the scheduler's own record",
        None,
    ]
    assert "Runner's id" in bursar("jobs")
    assert "Runner" not in bursar(f"jobs --galaxy-job {slurms.galaxy_job_id}")


def test_entries_by_hand_keep_the_size_and_the_rate_and_erasure_keeps_the_attempt(portal):
    charged, released = submitted(portal), submitted(portal, form={"note": email_of(1)})
    assert facts(f"charge {charged.key} --seconds 10")["charged"] == 2 * 4 * 10
    bursar(f"release {released.key}")
    for attempt in (charged, released):
        ended(portal, attempt, UsageSource.UNKNOWN, None)
    assert portal.balance().reserved == 0
    bursar(f"user erase {email_of(1)} --yes")
    shown = bursar(f"jobs {released.key}")
    assert (email_of(1) in shown, "from submit_request_cpus" in shown) == (False, True)


@pytest.mark.parametrize("form", [{}, {"time": "2", "cores": "9"}])
def test_explain_and_the_calculator_say_what_the_runner_then_holds(portal, form, mocker):
    reading = mocker.patch("galaxy_runner.snapshot_cache.read_cluster")
    options = " ".join(f"--param {name}={value}" for name, value in form.items())
    from_file = facts(
        f"explain --job-conf job_conf.yml --destination cloud -p alpha -u {email_of(1)} {options}"
    )
    by_hand = facts(f"explain --runner pulsar --destination cloud --destination-param tpv_cores=4 {options}")
    galaxy = galaxy_with(CLOUD, "billing", wraps=PULSAR)
    galaxy.job_config.get_destination(None).id = "cloud"
    direct = calculate(portal, 1, "alpha", blank_job_of(galaxy, "cat"), form)
    attempt = submitted(portal, form)
    by_rule = calculate(
        portal, 1, "alpha", blank_job_of(galaxy_with({}, "dynamic", wraps=PULSAR), "cat"), form
    )

    assert attempt.price == (2 * 4 * 2 * HOUR if form else FIRST_HOLD)
    for explained in (from_file, by_hand):
        assert (explained["price"], explained["seconds"], explained["most_price"]) == (
            attempt.price,
            None,
            None,
        )
    for quoted in (direct, by_rule):
        assert (quoted["price"]["credits"], quoted["most"]) == (attempt.price, None)
        assert quoted["job"] == "4 CPUs with no time limit"
        assert quoted["hold"]["advice"].endswith("never within a time that you enter on the form.")
    assert ("the portal sizes this tool's jobs: CPUs" in (direct["caveat"] or "")) is bool(form)
    reading.assert_not_called()


def test_behind_a_rule_the_calculator_knows_no_partitions(portal, mocker):
    reading = mocker.patch("galaxy_runner.snapshot_cache.read_cluster")
    blank = blank_job_of(galaxy_with({}, "dynamic", wraps=PULSAR), "")
    quoted = calculate(portal, 1, "alpha", blank, {"cores": "8", "memory": "1000", "time": "2"})
    assert (quoted["decision"], quoted["job"]) == ("submit", "8 CPUs for 2 hours")
    reading.assert_not_called()


def test_the_project_list(portal, mocker):
    mocker.patch("galaxy_runner.portal.form.viewer_of", return_value=Viewer(account(1, email_of(1))))
    galaxy = galaxy_with({}, "billing", wraps=PULSAR)
    galaxy.job_config.runner_plugins[0]["kwds"]["config"] = str(portal.config_path)
    user = SimpleNamespace(extra_preferences={})
    options = project_options(SimpleNamespace(app=galaxy, user=user, history=None), None)
    assert ("alpha: 100 hours left", "alpha", False) in options


def test_explain_takes_what_tpv_computes_from_its_options(portal):
    line = "explain --job-conf job_conf.yml --destination sized"
    assert "what TPV computes in tpv_cores is read as 1" in bursar(line)
    given = facts(f"{line} --destination-param tpv_cores=6 --destination-param bursar_time=2h")
    assert (given["cpus"], given["most_price"], "TPV computes" in str(given)) == (6, 12 * HOUR, False)
    assert "TPV computes" not in bursar(f"{line} --destination-param bursar_cpus=2")


@pytest.mark.parametrize(
    ("options", "status", "advice"),
    [
        ("--job-conf job_conf.yml", 2, "has cloud, sized"),
        ("--job-conf job_conf.yml --destination tpv", 2, "has cloud, sized"),
        ("--runner slurm", 2, "one of local"),
        ("--runner local --spec=-n2", 2, "--destination-param"),
        ("--runner local --destination-param bursar_cpus=0", 1, "bursar_cpus is 0"),
    ],
)
def test_explain_names_what_is_wrong_with_a_destination(portal, options, status, advice):
    assert advice in bursar(f"explain {options}", status)
