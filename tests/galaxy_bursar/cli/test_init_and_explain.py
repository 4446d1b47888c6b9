import json
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app

SAMPLE = Path(__file__).parents[3] / "bursar.yml.sample"
MEMBER = "member@example.org"


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def report(*arguments):
    result = run(*arguments, "--json")
    return result.exit_code, json.loads(result.stdout)


def test_init_writes_a_private_sample_and_can_be_repeated():
    status, first = report("init", "--config", "etc/bursar.yml")
    path = Path("etc/bursar.yml")
    assert (status, first["wrote_config"], first["created_projects"]) == (0, True, ["gx_default"])
    assert path.read_text() == SAMPLE.read_text()
    assert not path.stat().st_mode & stat.S_IRWXO
    assert Path("etc/bursar.sqlite").exists()

    edited = "defaults: {time: 1h, anonymous_project: guests}"
    path.write_text(edited)
    status, second = report("--config", "etc/bursar.yml", "init")
    assert (status, second["wrote_config"], second["created_projects"]) == (0, False, ["guests"])
    assert path.read_text() == edited


def test_init_with_a_mistake_names_the_key_and_creates_nothing():
    Path("bursar.yml").write_text("defaults: {time: 24}")
    result = run("init")
    assert result.exit_code == 2
    assert "defaults.time" in result.stderr
    assert not Path("bursar.sqlite").exists()


def test_explain_needs_no_database_and_makes_none():
    Path("bursar.yml").write_text(SAMPLE.read_text())
    status, job = report("explain", "--spec=-c 4 --mem=4G", "--param", "memory=200", "--param", "colour=red")
    assert status == 0
    assert (
        job.items()
        >= {
            "decision": "submit",
            "native_spec": "--partition=hugemem --ntasks=1 --cpus-per-task=4 --mem=204800 --time=24:00:00",
            "partition": "hugemem",
            "nodes": 1,
            "cpus": 4,
            "memory_mb_per_node": 204_800,
            "seconds": 86_400,
            "price": 3600,
            "held_seconds": 900,
            "most_price": 345_600,
        }.items()
    )
    assert "the field 'colour' maps to nothing" in job["reasons"]
    printed = run("explain", "--spec", "--ntasks=4", "--tool", "bwa").stdout
    assert "Held at first    1.00 hours (3,600 credits)\n  Costs at most    96.00 hours (345,600" in printed
    for words in ("a first slice", "choose its time on the form", "past runs could not be read"):
        assert words in printed
    assert [path.name for path in Path().iterdir()] == ["bursar.yml"]


@pytest.mark.parametrize(
    "option", ["--param=memory=1024", "--param=project=a --qos=high", "--spec=--array=1-3"]
)
def test_a_refusal_exits_with_1_and_still_prints_json(option):
    status, job = report("explain", option, "--config", str(SAMPLE))
    assert (status, job["decision"], job["price"]) == (1, "refuse", None)
    assert job["message"].startswith(("Ask for", "Correct this field", "Tell the"))


@pytest.mark.parametrize(("option", "status"), [("--param=memory", 2), (f"-u{MEMBER}", 3)])
def test_other_failures_have_other_statuses(option, status):
    Path("bursar.yml").write_text(SAMPLE.read_text())
    assert report("explain", option)[0] == status


def test_explain_checks_funds_and_changes_nothing():
    run("init")
    run("project", "add", "alpha", "--member", MEMBER)
    run("deposit", "-p", "alpha", "--hours", "10")
    run("reserve", "other", "-p", "alpha", "-u", MEMBER, "--cpus", "1", "--seconds", "3600")

    def dump():
        with closing(sqlite3.connect("bursar.sqlite")) as connection:
            return list(connection.iterdump())

    def explain(*arguments, user=MEMBER):
        status, job = report("explain", "-u", user, "-p", "alpha", *arguments)
        return status, job["decision"], job["cause"], job["seconds"] // 3600

    before = dump()
    assert explain("--param=time=9") == (0, "submit", None, 9)
    assert explain("--param=time=10") == (0, "wait", None, 10)
    assert explain("--param=time=11") == (1, "refuse", "low_balance", 11)
    assert explain("--spec=-c 2") == (0, "submit", None, 24)
    assert explain("--spec=-c 2", "--whole-holds") == (1, "refuse", "low_balance", 24)
    assert explain(user="stranger@example.org") == (1, "refuse", "not_a_member", 24)
    assert explain("--param=time=9", user="2") == (0, "submit", None, 9)
    assert report("explain", "-u", "anonymous")[1]["cause"] == "anonymous"
    assert report("explain", "-u", "nobody")[0] == 2
    assert dump() == before


def test_a_newcomers_starter_allowance_counts():
    Path("bursar.yml").write_text("defaults: {time: 24h}\nbank: {starter_hours: 5}")
    run("init")
    status, job = report("explain", "-u", MEMBER)
    assert (status, job["decision"], job["native_spec"]) == (0, "submit", "--ntasks=1 --time=24:00:00")
    assert (job["available"], job["share_available"]) == (5 * 3600, None)


def test_a_destination_outranks_the_site_on_whole_holds():
    Path("bursar.yml").write_text("defaults: {time: 24h}\nholds: {whole: true}")
    assert [report("explain", *option)[1]["price"] for option in ([], ["--no-whole-holds"])] == [86_400, 900]


def test_explain_and_balance_tell_the_share_of_an_open_project():
    run("init")
    run("deposit", "-p", "gx_default", "--hours", "100")
    job = report("explain", "-u", MEMBER, "--param=time=60")[1]
    assert (job["cause"], job["available"], job["share_available"]) == ("over_share", 360_000, 180_000)
    asked = ("balance", "-p", "gx_default", "-u", MEMBER)
    assert report(*asked)[1].items() >= {"available": 360_000, "share_available": 180_000}.items()
    assert "new jobs may hold at most" in run(*asked).stdout


def test_the_upgrade_tells_of_a_setting_that_has_no_effect():
    assert report("init")[1]["warnings"] == []
    Path("bursar.yml").write_text("defaults: {time: 24h}\ndispatch: {min_cut_minutes: 30}")
    status, facts = report("init")
    [warning] = facts["warnings"]
    assert (status, warning.partition(" ")[0]) == (0, "dispatch.min_cut_minutes")
    assert "no effect, so remove it" in warning
    assert "`holds`" in warning
    assert warning in run("init").stdout


def test_explain_heeds_the_tools_fields_and_the_historys_project():
    run("init")
    asked = ("explain", "--invocation-param=cores=16", "--history-project=lab")
    jobs = [report(*asked, f"--tool-fields={fields}")[1] for fields in ("time, cores", "time", "")]
    assert [(job["cpus"], job["project"]) for job in jobs] == [(16, "lab"), (1, "lab"), (1, "lab")]
