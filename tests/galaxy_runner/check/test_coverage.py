"""`check` names what is uncharged, unchecked or unsupported."""

from importlib import metadata
from pathlib import Path

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_runner.check.report import Report
from galaxy_runner.check.versions import check_version
from tests.galaxy_runner.check.test_check_command import check, job_conf, live, site, write  # noqa: F401

PULSARS = [f"pulsar{number}" for number in range(19)]
TPV = "TPV's code chooses among its destinations"


def with_environments(environments, **runners):
    conf = job_conf() | {"execution": {"environments": environments}}
    conf["runners"] |= {name: {"load": load} for name, load in runners.items()}
    return write("job_conf.yml", conf)


def with_tpv(rules, others=(), **runners):
    gateway = {"runner": "dynamic_tpv", "tpv_config_files": [write("tpv.yml", rules)]}
    return with_environments({"tpv": gateway, **dict(others)}, **runners)


def coverage(path):
    status, report = check("--offline", path)
    assert status == 0, report
    return {(each["coverage"], each["why"]): sorted(each["names"]) for each in report["destinations"]}


def test_a_large_tpv_site_is_told_in_a_few_lines_which_destinations_are_charged():
    in_container = {"rules": [{"if": "True", "params": {"docker_enabled": True}}]}
    destinations = {
        "base": {"abstract": True, **in_container},
        **{name: {"inherits": "base", "runner": "slurm"} for name in ("main", "training")},
        **{name: {"inherits": "base", "runner": name} for name in [*PULSARS, "condor"]},
    }
    runners = dict.fromkeys(PULSARS, "galaxy.jobs.runners.pulsar:PulsarMQJobRunner")
    runners["condor"] = "galaxy.jobs.runners.condor:CondorJobRunner"
    path = with_tpv({"destinations": destinations}, {"main": {"tags": ["limited"]}}, **runners)
    result = CliRunner().invoke(app, ["check", "--offline", "--strict", path])
    assert result.exit_code == 0
    assert [line for line in result.stdout.splitlines() if not line.startswith(" ")][-5:] == [
        "charged (2), by our Slurm runner: main, training",
        "uncharged (1), on CondorJobRunner: condor",
        f"uncharged (19), on PulsarMQJobRunner: {', '.join(sorted(PULSARS))}",
        f"unchecked (1), {TPV}: tpv",
        "0 faults, 0 warnings.",
    ]


def test_free_and_observed_destinations_and_dynamic_gateways_are_named():
    write("bursar.yml", "defaults: {time: 1h}\ndispatch: {observe: true}")
    environments = {
        "enforced": {"runner": "slurm", "bursar_observe": False},
        "watched": {"runner": "slurm"},
        "gift": {"runner": "slurm", "bursar_free": True},
        "gateway": {"runner": "dynamic", "function": "choose"},
        "by_size": {"runner": "dynamic", "type": "dtd"},
        "orphan": {"runner": "gone"},
    }
    assert coverage(with_environments(environments)) == {
        ("charged", "by our Slurm runner"): ["enforced"],
        ("uncharged", "only observed"): ["watched"],
        ("uncharged", "free"): ["gift"],
        ("unchecked", "a dynamic rule chooses the runner and the parameters"): ["by_size", "gateway"],
        ("unchecked", "the runner is missing or disabled"): ["orphan"],
    }


def test_before_the_switch_nothing_is_called_charged():
    conf = job_conf({"load": "galaxy.jobs.runners.slurm:SlurmJobRunner"})
    assert coverage(write("job_conf.yml", conf)) == {("uncharged", "on SlurmJobRunner"): ["main"]}


def test_what_tpvs_rules_roles_and_tools_make_free_is_named():
    free = {"params": {"bursar_free": True}}
    rules = {
        "tools": {"cat1": free, "bwa": {"rules": [{"if": "input_size < 1", **free}]}},
        "roles": {"training.*": free, "staff": {"cores": 2}},
        "destinations": {
            "base": {"abstract": True, "runner": "slurm", "rules": [{"id": "small", **free}]},
            "main": {"inherits": "base", "rules": [{"params": {"native_specification": "-n 2"}}]},
            "strict": {"inherits": "base", "rules": [{"id": "small", "fail": "no"}]},
            "maybe": {"runner": "slurm", "params": {"bursar_free": "{cores < 2}"}},
            "shared": {"inherits": "tpvdb_drmaa", "runner": "slurm"},
        },
    }
    assert coverage(with_tpv(rules)) == {
        ("charged", "by our Slurm runner"): ["main", "strict"],
        ("uncharged", "free"): [
            "TPV role training.*",
            "TPV tool bwa (rule 1)",
            "TPV tool cat1",
            "main (rule small)",
        ],
        ("unchecked", TPV): ["tpv"],
        ("unchecked", "TPV computes `bursar_free`"): ["maybe"],
        ("unchecked", "the parent tpvdb_drmaa is in no file that was read"): ["shared"],
    }


def versions(*arguments):
    status, report = check(*arguments)
    found = [each for each in report["findings"] if each["code"] == "unsupported_version"]
    return status, [f"{each['severity']} {each['where'].partition(' in ')[0]}" for each in found]


@pytest.mark.parametrize(
    ("root", "file", "version", "expected"),
    [
        (".", "version.py", "25.1", (1, ["fault Galaxy 25.1"])),
        ("server", "version.py", "26.0", (0, [])),
        ("server", "version/__init__.py", "26.2", (0, ["warning Galaxy 26.2"])),
        ("named", "version.py", "24.2", (1, ["fault Galaxy 24.2"])),
    ],
)
def test_the_version_of_a_galaxy_that_runs_from_a_clone(root, file, version, expected):
    path = Path(root, "lib/galaxy", file)
    path.parent.mkdir(parents=True)
    path.write_text(f'VERSION_MAJOR = "{version}"\n')
    Path("config").mkdir()
    settings = {
        "gravity": {"galaxy_root": str(Path("named").absolute())},
        "galaxy": {"job_config": job_conf()},
    }
    assert versions("--offline", write("config/galaxy.yml", settings)) == expected


def test_the_version_of_an_installed_galaxy_and_of_none(mocker):
    installed = mocker.patch("galaxy_runner.check.versions.metadata.version", return_value="25.1.2")
    assert versions("--offline") == (1, ["fault Galaxy 25.1.2"])
    installed.side_effect = metadata.PackageNotFoundError
    assert "Galaxy's version" in " ".join(check("--offline")[1]["not_checked"])


@pytest.mark.parametrize(
    ("version", "found"), [("21.08.8", ["fault"]), ("23.02.1", []), ("99.05.0", ["warning"])]
)
def test_slurms_version_is_judged(version, found):
    check_version("Slurm", version, "", report := Report())
    assert [finding.severity.value for finding in report.findings] == found


def test_slurms_version_is_read_from_the_cluster(live):  # noqa: F811
    version = live.run("sinfo", "--version").stdout.split()[-1]
    assert f"Slurm {version} is supported" in check()[1]["checked"]
