"""`check` on job configurations that wrap runners."""

import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from tests.galaxy_runner.check.test_check_command import RUNNER, check, lint, site, write  # noqa: F401

BILLING = "galaxy_runner.runner:BillingJobRunner"
LOCAL = "galaxy.jobs.runners.local:LocalJobRunner"
PULSAR = "galaxy.jobs.runners.pulsar:PulsarMQJobRunner"
CONDOR = "galaxy.jobs.runners.condor:CondorJobRunner"
SETTINGS = {"defaults": {"time": "1h"}, "limits": {"max_time": "7d", "max_cpus_per_job": 64}}


@pytest.fixture(autouse=True)
def settings(site):  # noqa: F811
    write("bursar.yml", SETTINGS)


def entry(wraps, **params):
    return {"load": BILLING, "wraps": wraps, "config": str(Path("bursar.yml").absolute()), **params}


def wrapping(wraps=LOCAL, **params):
    environments = {"main": {"runner": "any", **params}}
    return {"runners": {"any": entry(wraps, own_param=1)}, "execution": {"environments": environments}}


def behind_tpv(*sources, **runners):
    gateway = {"runner": "dynamic_tpv", "tpv_configs": list(sources)}
    runners = runners or {"pulsar": entry(PULSAR), "condor": entry(CONDOR)}
    return {"runners": runners, "execution": {"environments": {"tpv": gateway}}}


def printed(conf, name="job_conf.yml"):
    return CliRunner().invoke(app, ["check", "--offline", write(name, conf)], catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("wraps", "advice"),
    [
        (None, "name the runner"),
        ("galaxy.jobs.runners.local", "needs a module and a class"),
        (["local"], "needs a module and a class"),
        ("galaxy.jobs.runners.locale:LocalJobRunner", "Galaxy has no module"),
        ("galaxy.jobs.runners.local:LocalRunner", "did you mean LocalJobRunner?"),
        (RUNNER, "charges its jobs already"),
    ],
)
def test_a_class_that_cannot_be_wrapped(wraps, advice):
    conf = wrapping(wraps, bursar_cpus=1)
    assert lint(conf) == (1, ["fault bad_wraps"])
    assert advice in printed(conf)


def test_galaxys_slurm_runner_is_better_replaced_than_wrapped():
    conf = wrapping("galaxy.jobs.runners.slurm:SlurmJobRunner", bursar_cpus=1)
    assert lint(conf) == (0, ["warning wrapped_slurm"])
    assert f"set `load` to {RUNNER}" in printed(conf)


@pytest.mark.parametrize("name", ["bursar_observe", "bursar_cpus"])
def test_a_destinations_parameter_on_the_runners_entry(name):
    conf = wrapping()
    conf["runners"]["any"][name] = 1
    assert lint(conf) == (1, ["fault stray_param"])
    assert f"runner any: `{name}` belongs on its destinations" in printed(conf)


def test_a_time_that_yaml_reads_as_a_number():
    def with_time(text):
        return printed(yaml.safe_dump(wrapping(bursar_time="TIME")).replace("TIME", text))

    assert "in quotes" in with_time("24:00:00")
    assert "0 faults" in with_time("'24:00:00'")
    assert "in quotes" not in with_time("soon")


def test_a_sites_own_class_is_read_and_never_run(monkeypatch, tmp_path):
    conf = wrapping("our_runner:OwnRunner", tpv_cores=2)
    assert "not checked: whether our_runner:OwnRunner can be loaded" in printed(conf)
    write("our_runner.py", "raise SystemExit\nclass OwnRunner: ...")
    monkeypatch.syspath_prepend(tmp_path)
    assert lint(conf) == (0, [])
    assert "can be loaded" not in printed(conf)


def test_a_package_that_galaxy_no_longer_installs(monkeypatch):
    conf = wrapping("galaxy.jobs.runners.drmaa:DRMAAJobRunner", nativeSpecification="-l nodes=1:ppn=2")
    assert lint(conf) == (0, [])
    monkeypatch.setitem(sys.modules, "drmaa", None)
    assert lint(conf) == (0, ["warning missing_package"])


def test_wraps_without_the_billing_runner_and_entries_with_different_files():
    conf = wrapping()
    conf["runners"]["stock"] = entry(LOCAL) | {"load": LOCAL}
    assert f"runner stock: `load` should probably be {BILLING}" in printed(conf)
    conf["runners"]["stock"] = {"load": RUNNER, "config": "/srv/other.yml"}
    assert lint(conf) == (0, ["warning runner_config", "warning several_configs"])


@pytest.mark.parametrize(
    ("wraps", "params", "found"),
    [
        (LOCAL, {}, []),
        (PULSAR, {}, ["warning unknown_size"]),
        (PULSAR, {"bursar_free": True}, []),
        (PULSAR, {"bursar_cpus": 4, "bursar_memory": "8G", "bursar_time": "2h"}, []),
        (PULSAR, {"submit_native_specification": "-n 2"}, []),
        (CONDOR, {"request_cpus": "$(cores)"}, ["warning unknown_size"]),
        (LOCAL, {"bursar_memory": 8}, ["fault bad_param"]),
        (LOCAL, {"bursar_cpus": "{cores}"}, ["fault bad_param"]),
        (LOCAL, {"bursar_cpu": 8}, ["fault unknown_param"]),
        (LOCAL, {"local_slots": 65}, ["fault cpus"]),
        (LOCAL, {"bursar_resources_final": False}, ["warning idle_param"]),
        (LOCAL, {"bursar_free": True, "bursar_time": "1h"}, ["warning idle_param"]),
    ],
)
def test_a_destinations_size(wraps, params, found):
    assert lint(wrapping(wraps, **params))[1] == found


def test_a_size_of_ours_has_no_effect_on_slurm_or_outside_the_books():
    conf = wrapping()
    conf["runners"] |= {"slurm": {"load": RUNNER, "config": entry(LOCAL)["config"]}, "own": {"load": LOCAL}}
    conf["execution"]["environments"] |= {
        name: {"runner": name, "bursar_cpus": 2} for name in ("slurm", "own")
    }
    assert lint(conf) == (0, ["warning idle_param"] * 2)


@pytest.mark.parametrize(
    ("sections", "params", "effect"),
    [
        ({"rates": {"memory_gb": 1}}, {}, "jobs pay for none"),
        ({"rates": {"cpu": 0, "memory_gb": 1}}, {}, "jobs cost nothing"),
        ({"rates": {"cpu": 0, "memory_gb": 1}}, {"bursar_memory": "1G"}, None),
        ({"rates": {"memory_gb": 1}, "defaults": {"time": "1h", "memory_per_cpu": "2G"}}, {}, None),
        ({"rates": {"cpu": 0, "gpu": 1}}, {}, "jobs cost nothing"),
        ({"rates": {"cpu": 0, "gpu": 1}}, {"bursar_gpus": 0}, None),
        ({"rates": {"gpu": 1}}, {}, None),
    ],
)
def test_a_priced_measure_that_the_destination_does_not_tell(sections, params, effect):
    write("bursar.yml", SETTINGS | sections)
    assert lint(wrapping(**params)) == (0, ["warning untold_measure"] if effect else [])
    assert effect is None or effect in printed(wrapping(**params))


def test_gpus_that_come_with_a_remote_partition():
    write("bursar.yml", SETTINGS | {"rates": {"gpu": 20}})
    gpu = {
        "runner": "pulsar",
        "max_accepted_gpus": 1,
        "params": {"submit_native_specification": "-n 8 -p gpu"},
    }
    assert lint(behind_tpv({"destinations": {"gpu": gpu}})) == (0, ["warning untold_measure"])
    gpu["params"]["bursar_gpus"] = "{gpus}"
    assert lint(behind_tpv({"destinations": {"gpu": gpu}})) == (0, [])


def test_no_time_limit():
    write("bursar.yml", {"defaults": {"time": "1h"}})
    assert lint(wrapping()) == (0, ["warning no_time_limit"])
    assert lint(wrapping(bursar_time="1d")) == lint(wrapping(bursar_free=True)) == (0, [])
    assert "a time limit of 1 hour, from bursar.yml" in printed(wrapping(bursar_whole_holds=True))


def test_sizes_through_tpvs_inheritance_default_tool_and_shared_database():
    line = "--ntasks={int(mem/2)} --mem={int(mem*1024)} --time={time} -p {partition}"
    rules = {
        "tools": {
            "default": {"params": {"request_cpus": "{cores}"}},
            "big": {"params": {"submit_native_specification": line, "bursar_time": "{time}"}},
        },
        "destinations": {
            "remote": {"abstract": True, "runner": "pulsar", "params": {"submit_native_specification": line}},
            **{name: {"inherits": "remote"} for name in ("east", "west")},
            "bare": {"runner": "pulsar"},
            "pool": {"runner": "condor", "params": {"request_gpus": 1, "bursar_time": "{time}"}},
        },
    }
    alone = behind_tpv(rules | {"global": {"default_inherits": "default"}})
    assert lint(alone) == (0, ["warning unknown_size"])
    lines = printed(alone)
    assert "the size at east, west: CPUs, memory and time limit, from submit_native_specification\n" in lines
    assert (
        "at pool: time limit, from bursar_time; CPUs, from request_cpus; 1 GPU, from request_gpus\n" in lines
    )
    assert "destination bare: no parameter tells the size of a job, so each pays for 1 CPU" in lines
    assert "charged (3), by the billing runner, on PulsarMQJobRunner: bare, east, west" in lines

    shared = "https://gxy.io/tpv/db-v2.yml"
    assert lint(behind_tpv(shared, rules)) == (0, [])
    assert "the size at bare: CPUs, from tpv_cores; memory, from tpv_mem" in printed(
        behind_tpv(shared, rules)
    )
    another_default = {"global": {"default_inherits": "_own"}}
    assert lint(behind_tpv(shared, rules, another_default)) == (0, ["warning unknown_size"])


def test_the_printed_lines_bring_a_destination_into_the_books():
    conf = wrapping()
    conf["runners"]["any"] = {"load": PULSAR}
    (group,) = check("--offline", write("job_conf.yml", conf))[1]["destinations"]
    intro, *lines, caveat = group["remedy"]
    assert (intro, "would pay for 1 CPU" in caveat) == ("To charge them, give runner any:", True)
    assert f"  {caveat}" in printed(conf)
    conf["runners"]["any"] = dict(line.strip().split(": ") for line in lines)
    assert lint(conf) == (0, ["warning unknown_size"])
    assert "charged (1), by the billing runner, on PulsarMQJobRunner: main" in printed(conf)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("east", None),
        ("renamed", None),
        ("west", "no destination"),
        ("easts", "east?"),
        ("tpv", "only chooses"),
    ],
)
def test_a_rate_for_a_destination_that_does_not_exist(name, message):
    write("bursar.yml", SETTINGS | {"rates": {"destinations": {name: 2}}})
    pool = {"runner": "condor"}
    conf = behind_tpv(
        {"destinations": {"east": pool, "west": pool | {"destination_name_override": "renamed"}}}
    )
    assert lint(conf) == (0, ["warning missing_destination"] if message else [])
    assert message is None or message in printed(conf)


def test_a_dynamic_rule_may_make_any_destination():
    write("bursar.yml", SETTINGS | {"rates": {"destinations": {"made": 2}}})
    conf = wrapping()
    conf["execution"]["environments"]["rule"] = {"runner": "dynamic", "function": "choose"}
    assert lint(conf) == (0, [])


@pytest.mark.parametrize(
    ("galaxy", "own", "is_off"),
    [
        ({}, None, False),
        ({"job_metrics": []}, None, True),
        ({"job_metrics": [{"type": "cgroup"}]}, [{"type": "core"}], False),
        ({"job_metrics_config_file": "metrics.xml"}, None, True),
        ({}, {"src": "disabled"}, True),
        ({"job_metrics": []}, {"src": "path", "path": "metrics.yml"}, False),
    ],
)
def test_core_metrics_that_are_off(galaxy, own, is_off):
    write("metrics.xml", "<job_metrics><env/></job_metrics>")
    write("metrics.yml", [{"type": "core"}])
    write("galaxy.yml", {"galaxy": {"user_activation_on": True, **galaxy}})
    assert lint(wrapping(metrics=own)) == (0, ["warning no_core_metrics"] * is_off)


def test_the_same_in_xml():
    lines = printed(
        f"""<job_conf><plugins><plugin id="local" type="runner" load="{BILLING}">
            <param id="wraps"> {LOCAL} </param><param id="config">{Path("bursar.yml").absolute()}</param>
        </plugin></plugins><destinations>
            <destination id="wide" runner="local" metrics="off">
                <param id="local_slots">4</param>
            </destination>
        </destinations></job_conf>""",
        "job_conf.xml",
    )
    assert "wide: 4 CPUs, from local_slots; a time limit of 168 hours, from bursar.yml" in lines
    assert "warning: destination wide: Galaxy's `core` job metrics are off" in lines
    assert lines.endswith("0 faults, 1 warning.\n")
