"""`init --from-slurm`, `explain` and `check` beside a real Slurm."""

import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_runner.config import load_config
from tests.galaxy_runner.attempts.harness import Portal, email_of, set_up_books
from tests.galaxy_runner.partitions import TWINS, clear_the_nodes, filled, twin_partitions, with_partitions


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)


@pytest.fixture
def live(slurm, monkeypatch):
    for name, value in slurm.environment.items():
        monkeypatch.setenv(name, value)
    return slurm


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def report(*arguments):
    result = run(*arguments, "--json")
    return result.exit_code, json.loads(result.stdout)


def configure(**sections):
    Path("bursar.yml").write_text(yaml.safe_dump({"defaults": {"time": "1h"}, **sections}))


def findings(*arguments):
    status, found = report("check", *arguments)
    return status, [
        f"{each['severity']}: {each['where']}: {each['message']}"
        for each in found["findings"]
        if each["code"] != "short_default_time"
    ]


def test_a_draft_matches_the_cluster_and_never_replaces_a_file(live):
    live.run("scontrol", "update", "PartitionName=normal", "MaxTime=90")
    try:
        assert run("init", "--from-slurm").exit_code == 0
        assert findings() == (0, [])
    finally:
        live.run("scontrol", "update", "PartitionName=normal", "MaxTime=INFINITE")
    config = load_config("bursar.yml")
    assert [(each.name, each.max_memory_mb_per_node, each.node_cpus) for each in config.partitions] == [
        ("normal", 64_000, 16),
        ("hugemem", 1_048_576, 32),
    ]
    assert config.defaults.seconds == config.partitions[0].max_seconds == 5400
    configure()
    assert "- {name: hugemem, max_memory_per_node: 1024G" in run("init", "--from-slurm").stdout
    assert load_config("bursar.yml").partitions == ()


def test_check_reports_what_the_cluster_contradicts(live):
    configure(
        partitions=[{"name": "normal", "max_memory_per_node": "64G", "max_nodes": 2, "node_cpus": 8}],
        limits={"max_cpus_per_node": 64},
    )
    run("init")
    assert findings() == (
        1,
        [
            "fault: partition normal: `max_memory_per_node` is 64 GB, "
            "but Slurm can give at most 62.5 GB: lower it",
            "warning: partition normal: `node_cpus` is 8 CPUs, but its largest node has 16 CPUs",
            "warning: limits: `max_cpus_per_node` is 64 CPUs, but Slurm can give at most 32 CPUs: lower it",
        ],
    )


def test_explain_gives_the_clusters_reasons_live_and_from_saved_output(live):
    configure(partitions=TWINS)
    clear_the_nodes(live)
    with filled(live, "left"), twin_partitions(live):
        _, job = report("explain", "--spec=--exclusive")
        run("status", "--save", "saved")
        assert report("explain", "--offline")[1]["partition"] == "left"
    assert (job["partition"], job["cpus"], job["most_price"]) == ("right", 16, 16 * 3600)
    assert job["price"] == 16 * 900
    assert any(reason.startswith("partition left is busy") for reason in job["reasons"])
    saved = [f"--{kind}-file=saved/{kind}.txt" for kind in ("nodes", "jobs", "queues")]
    assert report("explain", "--spec=--exclusive", *saved)[1]["partition"] == "right"
    status, job = report("explain", "--spec=-c 17", *saved)
    assert (status, job["cause"]) == (1, "cpus")


def test_without_slurm_explain_goes_on_unless_told_to_insist_and_no_draft_is_written(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    assert (run("init", "--from-slurm").exit_code, list(Path().iterdir())) == (3, [])
    configure()
    status, job = report("explain")
    assert (status, job["decision"]) == (0, "submit")
    assert "could not be read" in job["reasons"][-1]
    assert run("explain", "--live").exit_code == 3


def test_check_warns_of_groups_that_do_nothing():
    configure(partitions=[*TWINS, {"name": "odd", "group": "generic"}], rates={"partitions": {"right": 2}})
    dearer, alone = findings("--offline")[1]
    assert "never move to right" in dearer
    assert "no other partition is in its group" in alone


def test_explain_for_a_user_counts_the_caps(open_tmp_path):
    portal = with_partitions(
        Portal(set_up_books(open_tmp_path)), [{"name": "normal", "max_jobs_per_user": 1}]
    )
    portal.fund(users=(1, 2))
    portal.open(portal.create())

    def explain(user):
        options = ("--offline", "--config", str(portal.config_path), "-p", "alpha")
        return report("explain", *options, "-u", email_of(user))[1]

    assert (explain(1)["decision"], explain(2)["decision"]) == ("wait", "submit")
    assert "at most 1 job of each user" in explain(1)["message"]
