import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from tests.cluster_state.harness import slurm_set_up_with
from tests.galaxy_runner.attempts.harness import wait_for

ROOT = Path(__file__).parents[3]
RUNNER = "galaxy_runner.runner:BursarJobRunner"


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)
    monkeypatch.delenv("DRMAA_LIBRARY_PATH", raising=False)
    shutil.copy(ROOT / "bursar.yml.sample", "bursar.yml")


def write(name, content):
    Path(name).write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return name


def job_conf(runner=(), **params):
    return {
        "runners": {"slurm": {"load": RUNNER, "config": str(Path("bursar.yml").absolute()), **dict(runner)}},
        "execution": {"environments": {"main": {"runner": "slurm", **params}}},
    }


def check(*arguments):
    result = CliRunner().invoke(app, ["check", "--json", *arguments], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def findings(*arguments):
    status, report = check(*arguments)
    return status, [f"{finding['severity']} {finding['code']}" for finding in report["findings"]]


def lint(conf, *arguments):
    return findings("--offline", write("job_conf.yml", conf), *arguments)


@pytest.mark.parametrize(
    ("rates", "found"),
    [("{cpu: 0}", ["warning free_jobs"]), ("{cpu: 0, gpu: 1}", []), ("{cpu: 0, node: 1}", [])],
)
def test_rates_that_charge_no_job(rates, found):
    write("bursar.yml", f"defaults: {{time: 1h}}\nrates: {rates}")
    assert findings("--offline") == (0, found)


def test_a_setting_that_has_no_effect():
    write("bursar.yml", "defaults: {time: 1h}\ndispatch: {min_cut_minutes: 60}")
    assert findings("--offline") == (0, ["warning retired_setting"])


@pytest.mark.parametrize(
    ("holds", "params", "is_refused"),
    [
        ({}, {}, False),
        ({"whole": True}, {}, True),
        ({}, {"bursar_whole_holds": True}, True),
        ({"whole": True}, {"bursar_whole_holds": False}, False),
        ({"whole": True}, {"bursar_free": True}, False),
        ({"whole": True}, {"native_specification": "--time=5:00:00"}, False),
    ],
)
def test_a_starter_allowance_below_a_whole_hold(holds, params, is_refused):
    write("bursar.yml", {"defaults": {"time": "24h"}, "bank": {"starter_hours": 5}, "holds": holds})
    assert lint(job_conf(**params)) == (0, ["warning starter_too_small"] * is_refused)


def test_a_preset_time_would_hold_whole_limits():
    form = write("form.xml", '<parameters><param name="time" type="float" value="24"/></parameters>')
    assert findings("--offline", "--form", form) == (0, ["warning preset_time"])


@pytest.mark.parametrize("section", ["destinations", "tools"])
@pytest.mark.parametrize(("value", "found"), [(True, []), ("{cores > 8}", []), ("all", ["fault bad_param"])])
def test_whole_holds_in_tpvs_rules(section, value, found):
    rules = {"destinations": {"big": {"runner": "slurm"}}, "tools": {"big": {}}}
    rules[section]["big"]["params"] = {"bursar_whole_holds": value}
    conf = job_conf()
    conf["execution"]["environments"]["tpv"] = {"runner": "dynamic_tpv", "tpv_configs": [rules]}
    assert lint(conf)[1] == found


def test_a_rate_for_memory_needs_no_default_amount():
    write("bursar.yml", "defaults: {time: 1h}\nrates: {memory_gb: 1}")
    assert findings("--offline") == (0, [])


@pytest.mark.parametrize("name", ["job_conf.xml", "job_conf.yml"])
def test_the_samples_are_clean(name):
    shutil.copy(ROOT / "job_resource_params_conf.xml.sample", "job_resource_params_conf.xml")
    write(name, (ROOT / f"{name}.sample").read_text().replace("/srv/galaxy/config", str(Path.cwd())))
    status, report = check("--offline", "--strict", name)
    assert (status, report["findings"]) == (0, [])
    assert "1 destination read" in " ".join(report["checked"])
    assert "5 form fields read" in " ".join(report["checked"])


@pytest.mark.parametrize(
    ("params", "status", "finding"),
    [
        ({"native_specification": "--time=05:00"}, 0, "warning ambiguous_specification"),
        ({"nativeSpecification": "--mem=8 --mem-per-cpu=4"}, 0, "warning ambiguous_specification"),
        ({"nativeSpecification": "--gpus=1"}, 0, "warning drmaa"),
        ({"nativeSpecification": "--gpus=1", "drmaa_external_runjob_script": "run"}, 1, "fault drmaa"),
        ({"nativeSpecification": "--array=1-3"}, 1, "fault bad_specification"),
        ({"nativeSpecification": "--exclusive --clusters=other"}, 1, "fault unknown_node_size"),
        ({"nativeSpecification": "--mem=1T"}, 1, "fault memory"),
        ({"nativeSpecification": "-p hugemem -c 8"}, 0, "warning moved_partition"),
        ({"nativeSpecification": "--clusters=alpha"}, 0, "warning moved_partition"),
        ({"nativeSpecification": "", "native_specification": "-n 2"}, 0, "warning two_specs"),
        ({"native_specifcation": "-n 2"}, 1, "fault unknown_param"),
        ({"bursar_fre": True}, 1, "fault unknown_param"),
        ({"busar_observe": True}, 1, "fault unknown_param"),
        ({"params": {"bursar_free": "maybe"}}, 1, "fault bad_param"),
        ({"bursar_whole_holds": "always"}, 1, "fault bad_param"),
        ({"bursar_whole_hold": True}, 1, "fault unknown_param"),
        ({"params": {}, "bursar_observe": True}, 1, "fault stray_param"),
    ],
)
def test_destinations(params, status, finding):
    assert lint(job_conf(**params)) == (status, [finding])
    assert lint(job_conf(**params), "--strict")[0] == 1


@pytest.mark.parametrize(
    ("runner", "expected"),
    [
        ({"drmaa_library_path": "libdrmaa.so"}, ["fault drmaa"]),
        ({"confg": "x"}, ["fault unknown_param", "warning drmaa"]),
        ({"config": "/elsewhere/bursar.yml"}, ["warning runner_config", "warning drmaa"]),
        ({"load": "galaxy.jobs.runners.slurm:SlurmJobRunner"}, ["warning no_runner", "warning drmaa"]),
    ],
)
def test_runners(runner, expected):
    assert lint(job_conf(runner, native_specification="--gpus=1"))[1] == expected


def test_form_fields():
    write(
        "job_resource_params_conf.xml",
        '<parameters><param name="walltime"/><param name="memory" value="2500"/></parameters>',
    )
    conf = job_conf() | {"resources": {"groups": {"all": ["walltime", "memory"]}}}
    assert lint(conf) == (1, ["fault unmapped_field", "warning refused_preset"])
    write("bursar.yml", "defaults: {time: 1h}\nform: {walltime: time, gpu: gpus}")
    assert lint(conf) == (0, ["warning missing_field"])


@pytest.mark.parametrize(
    ("settings", "warned"),
    [
        ({}, True),
        ({"allow_local_account_creation": True, "enable_account_interface": False}, True),
        ({"allow_local_account_creation": False}, False),
        ({"disable_local_accounts": True}, False),
        ({"use_remote_user": "true"}, False),
        ({"user_activation_on": "y"}, True),
        ({"user_activation_on": True}, False),
    ],
)
def test_addresses_with_the_job_configuration_inside_galaxy_yml(settings, warned):
    write("galaxy.yml", {"galaxy": {**settings, "job_config": job_conf(native_specification="-t 1:00")}})
    expected = ["warning ambiguous_specification", *(["warning unverified_addresses"] if warned else [])]
    assert findings("--offline", "galaxy.yml") == (0, expected)


@pytest.mark.parametrize(
    ("offered", "params", "tools", "expected"),
    [
        ("memory", {}, {}, ["warning form_without_effect"]),
        ("time", {}, {}, []),
        ("memory", {}, {"bwa": {"cores": "job.get_param_values(app)['__job_resource']"}}, []),
        ("memory", {"bursar_resources_final": True}, {}, []),
        ("memory", {"bursar_resources_final": False}, {}, []),
    ],
)
def test_tpv_destinations(offered, params, tools, expected):
    shutil.copy(ROOT / "job_resource_params_conf.xml.sample", "job_resource_params_conf.xml")
    template = "-n {cores}  --mem={round(mem*1024)} -p {queue} {'--gres=gpu:' + str(gpus) if gpus else ''}\n"
    destinations = {
        "base": {"abstract": True, "runner": "slurm", "params": {"native_specification": template}},
        "cluster": {"inherits": "base", "params": params},
    }
    sources = [
        "https://example.org/tools.yml",
        write("tpv.yml", {"tools": tools, "destinations": destinations}),
    ]
    conf = job_conf() | {
        "execution": {"environments": [{"id": "tpv", "runner": "dynamic_tpv", "tpv_config_files": sources}]},
        "resources": {"groups": {"all": [offered, "project"]}},
    }
    assert lint(conf)[1] == expected
    assert "https://example.org/tools.yml" in " ".join(check("--offline", "job_conf.yml")[1]["not_checked"])


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("broken.xml", "<job_conf>", "not valid XML"),
        ("broken.xml", "<?xml version='1.0' encoding='utf8-bom'?><job_conf/>", "not valid XML"),
        ("broken.xml", "<tool/>", "not a job configuration"),
        ("broken.yml", "<job_conf/>", "with .xml in its name"),
        ("broken.yml", "runners: [1]", "expected keys"),
        ("broken.yml", "runners: {}\nresources: {groups: {all: 'time,project'}}", "needs a list"),
        ("broken.yml", "galaxy:\n  database_connection: 'postgresql://u:hunter2@h/d", "line 2: not valid"),
        ("broken.yml", "galaxy: {id_secret: !!bool hunter2}", "not valid YAML"),
        ("broken.yml", "runners: &all {slurm: *all}", "aliases"),
        ("broken.yml", "galaxy:\n  brand:\xa0Ours\n  a: 1", "line 2 has a no-break space"),
        ("broken.yml", "galaxy: {}", "no `job_config`"),
        ("broken.yml", "", "not a job configuration"),
    ],
)
def test_an_unusable_job_configuration_is_bad_usage(name, content, complaint):
    status, report = check("--offline", write(name, content))
    assert status == 2
    assert name in report["message"]
    assert complaint in report["message"]
    assert "hunter2" not in report["message"]


def xml_job_conf(destinations="", more=""):
    config = f"<param id='config'>{Path('bursar.yml').absolute()}</param>"
    plugins = f"<plugins><plugin id='slurm' type='runner' load='{RUNNER}'>{config}</plugin></plugins>"
    return write(
        "job_conf.xml", f"<job_conf>{plugins}<destinations>{destinations}</destinations>{more}</job_conf>"
    )


def test_a_space_in_a_resource_group_is_part_of_a_name_to_galaxy():
    conf = xml_job_conf(more="<resources><group id='all'>time, project</group></resources>")
    assert findings("--offline", conf) == (1, ["fault bad_group"])


def test_destinations_with_macros_are_said_to_be_unchecked():
    destination = (
        "<destination id='a' runner='slurm'><param id='nativeSpecification'>-n CORES</param></destination>"
    )
    status, report = check(
        "--offline", xml_job_conf(destination, "<macros><token name='CORES'>2</token></macros>")
    )
    assert status == 0
    assert report["destinations"] == [
        {"coverage": "unchecked", "why": "written with XML macros", "names": ["a"], "remedy": []}
    ]


def test_a_parameter_may_come_from_galaxys_settings_and_those_from_the_environment(monkeypatch):
    xml_job_conf(
        "<destination id='a' runner='slurm'><param id='nativeSpecification' from_config='s'/></destination>"
    )
    write("galaxy.yml", {"galaxy": {"s": "--array=1-3", "user_activation_on": False}})
    monkeypatch.setenv("GALAXY_CONFIG_OVERRIDE_USER_ACTIVATION_ON", "True")
    assert findings("--offline", "galaxy.yml") == (1, ["fault bad_specification"])


def test_a_job_configuration_that_galaxy_does_not_read():
    write("galaxy.yml", {"galaxy": {"user_activation_on": True, "job_config": job_conf()}})
    assert lint(job_conf()) == (0, ["warning unused_job_conf"])


def test_services_that_do_not_answer_still_leave_the_findings(monkeypatch):
    monkeypatch.setenv("PATH", "")
    write("job_conf.yml", job_conf(bursar_fre=True))
    assert findings("job_conf.yml") == (3, ["fault unknown_param", "unreachable bank", "unreachable slurm"])
    assert not Path("bursar.sqlite").exists()


def test_defaults_beyond_the_limits_are_found_without_a_job_configuration():
    write("bursar.yml", "defaults: {time: 24h}\nlimits: {max_time: 2h}")
    assert findings("--offline") == (0, ["warning refused_defaults"])


def test_a_file_over_the_size_limit_is_not_read():
    status, report = check("--offline", write("job_conf.yml", "#" * (10 * 2**20 + 1)))
    assert (status, "larger than 10 MB" in report["message"]) == (2, True)


def test_a_missing_default_project(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SLURM_CONF", "slurm.conf")
    CliRunner().invoke(app, ["init"])
    assert findings()[1] == ["unreachable slurm"]
    write("bursar.yml", "defaults: {time: 1h, project: renamed}")
    assert findings()[1] == ["fault missing_project", "unreachable slurm"]


def test_check_prints_for_people_and_imports_no_galaxy():
    write("job_conf.yml", job_conf(native_specification="--time=05:00"))
    script = "import sys; sys.modules['galaxy'] = None; from galaxy_bursar.cli import main; main()"
    command = [sys.executable, "-c", script, "check", "--offline", "job_conf.yml"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[-2].startswith("warning: destination main: --time=05:00 is read as hours and minutes")
    assert lines[-1] == "0 faults, 1 warning."


@pytest.fixture
def live(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf_path))
    CliRunner().invoke(app, ["init"])
    return slurm


def test_partitions_that_slurm_lacks(live):
    write("job_conf.yml", job_conf(native_specification="-t 60"))
    assert findings("job_conf.yml") == (0, [])
    write("bursar.yml", "defaults: {time: 1h}\npartitions: [{name: normal}, {name: bigmem}]")
    status, report = check("job_conf.yml")
    assert status == 1
    assert report["findings"][0]["message"] == "Slurm has no partition bigmem; it has normal, hugemem"


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([], ["warning short_default_time"]),
        (["MaxTime=7-00"], ["warning short_default_time"]),
        (["MaxTime=7-00", "DefaultTime=1-00"], []),
        (["MaxTime=30"], ["fault long_default_time", "fault does_not_fit"]),
    ],
)
def test_default_time_against_what_jobs_get_today(live, limits, expected):
    live.run("scontrol", "create", "PartitionName=timed", *limits)
    try:
        assert findings(write("job_conf.yml", job_conf(native_specification="-p timed")))[1] == expected
    finally:
        live.run("scontrol", "delete", "PartitionName=timed")


def test_a_time_that_tpv_may_add_is_no_fault(live):
    template = "-p brief -n {cores} {'--time=' + walltime if walltime else ''}"
    rules = {"destinations": {"quick": {"runner": "slurm", "params": {"native_specification": template}}}}
    conf = job_conf()
    conf["execution"]["environments"] = {"tpv": {"runner": "dynamic_tpv", "tpv_configs": [rules]}}
    live.run("scontrol", "create", "PartitionName=brief", "MaxTime=30")
    try:
        found = findings(write("job_conf.yml", conf))
    finally:
        live.run("scontrol", "delete", "PartitionName=brief")
    assert found == (0, ["warning long_default_time", "warning does_not_fit"])


def test_real_user_jobs_hidden_by_private_data(live):
    write("job_conf.yml", job_conf(native_specification="-t 60", drmaa_external_runjob_script="run"))
    assert findings("job_conf.yml", "--galaxy-user", "bin") == (1, ["fault hidden_jobs"])
    live.run("sacctmgr", "-i", "add", "user", "bin", "account=galaxy", "adminlevel=operator")
    try:
        assert findings("job_conf.yml", "--galaxy-user", "bin") == (0, [])
    finally:
        live.run("sacctmgr", "-i", "delete", "user", "bin")


def test_a_partition_that_keeps_galaxys_user_out(live):
    live.run("scontrol", "create", "PartitionName=owned", "Nodes=node1", "AllowGroups=bin")
    try:
        write("bursar.yml", "defaults: {time: 1h}\npartitions: [{name: owned}]")
        write("job_conf.yml", job_conf(native_specification="-t 60"))
        expected = ["fault does_not_fit", "warning closed_partition"]
        assert findings("job_conf.yml", "--galaxy-user", "daemon") == (1, expected)
        assert findings("job_conf.yml", "--galaxy-user", "bin") == (0, [])
    finally:
        live.run("scontrol", "delete", "PartitionName=owned")


def test_a_forbidden_sacctmgr_is_only_a_warning(live, intercept):
    intercept("sacctmgr", "echo 'Permission denied' >&2; exit 126")
    conf = write("job_conf.yml", job_conf(native_specification="-t 60"))
    assert findings(conf) == (0, ["warning unread_associations"])


def test_a_partition_whose_qos_allows_less_than_the_default_time(limited_slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(limited_slurm.conf_path))
    CliRunner().invoke(app, ["init"])
    limited_slurm.run("sacctmgr", "-i", "add", "qos", "brief", "MaxWall=30")
    create = ("scontrol", "create", "PartitionName=timed", "Nodes=ALL", "QOS=brief")
    wait_for(lambda: not limited_slurm.run(*create, check=False).returncode, "Slurm to know the QoS")
    try:
        write("bursar.yml", "defaults: {time: 1h}\npartitions: [{name: timed}, {name: normal}]")
        conf = write("job_conf.yml", job_conf(native_specification="-t 10"))
        assert findings(conf) == (0, ["warning short_partition"])
    finally:
        limited_slurm.run("scontrol", "delete", "PartitionName=timed")


@pytest.mark.service
def test_a_preemptible_partition_is_left_out_of_the_draft_and_warned_of_in_a_list():
    with slurm_set_up_with({"PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}) as slurm:
        slurm.run("scontrol", "create", "PartitionName=scavenger", "Nodes=ALL", "PriorityTier=0")
        done = CliRunner().invoke(app, ["init", "--from-slurm", "--json"])
        drafted = json.loads(done.stdout)["drafted_partitions"]
        assert [each["name"] for each in drafted if "only_when_named" in each] == ["scavenger"]
        write("bursar.yml", "defaults: {time: 1h}\npartitions: [{name: scavenger}, {name: normal}]")
        assert "warning preemptible_partition" in findings()[1]
