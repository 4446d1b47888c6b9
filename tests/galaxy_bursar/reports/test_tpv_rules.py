"""The rules of `bursar advise --tpv`, in TPV's own linter and mapper, after a site's files."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from tpv.commands.linter import TPVConfigLinter
from tpv.commands.test import mock_galaxy
from tpv.rules.gateway import load_destination_mapper

from galaxy_bursar.reports.size_steps import Rule, Step, Steps
from galaxy_bursar.reports.tpv_rules import earlier_site_sizes, tpv_file

BWA = "toolshed.g2.bx.psu.edu/repos/devteam/bwa/bwa"
ODD = ["a.b", "a_b", "1e3", "x'''+str(1/0)+'''{1/0}\n# (é😀: [", "long" * 400]
ODD_VERSION = "'''{1/0}\""
STEPS = Steps(0.5, (Step(1.0, 2), Step(2.0, None), Step(4.0, 10)), ("1.0", ODD_VERSION))
# Laid out like the community's database.
COMMON = {
    "global": {"default_inherits": "default"},
    "tools": {
        "default": {
            "abstract": True,
            "cores": 1,
            "mem": "cores * 3.8",
            "scheduling": {"reject": ["offline"]},
        },
        f"{BWA}.*": {"cores": 8, "env": {"HEAP": "{int(mem)}G"}},
    },
    "destinations": {"default": {"abstract": True, "params": {"mem": "{mem}", "cores": "{cores}"}}},
}
OWN = {
    "tools": {f"{BWA}/.*": {"env": {"SITE": "yes"}, "scheduling": {"require": ["fast"]}}},
    "destinations": {
        "slow": {"runner": "local"},
        "fast": {"runner": "slurm", "scheduling": {"accept": ["fast"]}},
    },
}


@pytest.fixture
def files(tmp_path):
    def write(*more, dispatcher=None):
        rules = dict.fromkeys([BWA, *ODD], Rule(STEPS, 200, 1, site_mb=31_130)) | {
            "risky": Rule(STEPS, 20, 9, "it fails")
        }
        texts = [*map(yaml.safe_dump, (COMMON, OWN, *more)), tpv_file(rules, dispatcher)]
        paths = [tmp_path / f"{number}.yml" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return list(map(str, paths))

    return write


def mapped(mapper, input_gb, tool=f"{BWA}/1.0", version="1.0", form=None, user=None, **state):
    job = mock_galaxy.Job()
    job.add_input_dataset(mock_galaxy.DatasetAssociation("in", mock_galaxy.Dataset("in", input_gb * 2**30)))
    vars(job).update(state)
    return mapper.map_to_destination(None, mock_galaxy.Tool(tool, version), user, job, resource_params=form)


def memory_gb(*arguments, **job):
    return float(mapped(*arguments, **job).params["mem"])


def test_the_linter_has_nothing_to_say(files, tmp_path, monkeypatch):
    # It runs mypy, which would take most of a minute to read Galaxy.
    (tmp_path / "mypy.ini").write_text("[mypy]\nno_site_packages = True\nignore_missing_imports = True\n")
    monkeypatch.chdir(tmp_path)
    linter = TPVConfigLinter.from_url_or_path(files(dispatcher="tpv_dispatcher")[-1:])
    linter.lint()
    assert (linter.errors, linter.warnings) == ([], [])
    assert len(linter.loader.config.tools) == 1 + len(ODD)


def test_a_file_without_rules_loads(tmp_path):
    (path := tmp_path / "none.yml").write_text(tpv_file({}))
    assert load_destination_mapper([str(path)]).config.tools == {}


def test_memory_follows_the_steps_and_is_the_sites_beyond_them(files):
    mapper = load_destination_mapper(files())
    expected = {0: 30.4, 0.49: 30.4, 0.5: 2, 1: 2, 1.01: 30.4, 2.01: 10, 4: 10, 4.01: 30.4}
    assert {size: memory_gb(mapper, size) for size in expected} == expected


def test_all_else_stays_as_the_site_has_it(files):
    found = mapped(load_destination_mapper(files()), 3)
    assert (found.id, found.params, found.resubmit) == ("fast", {"mem": "10", "cores": "8"}, [])
    assert {each["name"]: each["value"] for each in found.env} == {"HEAP": "10G", "SITE": "yes"}


def test_only_the_tool_and_its_seen_versions_are_meant(files):
    mapper = load_destination_mapper(files())
    assert [memory_gb(mapper, 1, tool, ODD_VERSION) for tool in ODD] == [2] * len(ODD)
    for other in (f"{BWA}_mem/1.0", BWA.replace(".", "x") + "/1.0", "axb", "a.b2", "a.b/1", "a.b\n", "risky"):
        assert memory_gb(mapper, 1, other) > 3
    assert memory_gb(mapper, 1, f"{BWA}/1.0.1", "1.0.1") == 30.4


@pytest.mark.parametrize(
    ("site", "expected_gb"),
    [
        ({"tools": {f"{BWA}/.*": {"mem": 6}}}, 6),
        ({"tools": {f"{BWA}/.*": {"mem": "twice = input_size * 2\ntwice + 1"}}}, 7),
        ({"tools": {f"{BWA}/.*": {"max_mem": 5}}}, 5),
        ({"tools": {f"{BWA}/.*": {"min_mem": 12}}}, 12),
        ({"tools": {"default": {"abstract": True, "rules": [{"if": "input_size > 2", "mem": 4}]}}}, 4),
        ({"users": {"small@example.org": {"mem": 3}}}, 3),
        ({"destinations": {"fast": {"max_cores": 2}}}, 7.6),
        ({"destinations": {"fast": {"max_mem": 64}}}, 10),
    ],
)
def test_a_job_never_gets_more_than_the_site_would_give(files, site, expected_gb):
    mapper, user = load_destination_mapper(files(site)), mock_galaxy.User("small", "small@example.org")
    assert [memory_gb(mapper, size, user=user) for size in (3, 3)] == [expected_gb] * 2


def test_a_job_is_not_made_too_small_for_every_destination(files):
    site = {"destinations": {"fast": {"min_accepted_mem": 8}}}
    mapper = load_destination_mapper(files(site))
    assert [memory_gb(mapper, size) for size in (1, 3)] == [30.4, 10]

    site["destinations"]["small"] = OWN["destinations"]["fast"] | {"max_accepted_mem": 8}
    assert mapped(load_destination_mapper(files(site)), 1).params["mem"] == "2"
    site["destinations"]["small"]["max_accepted_cores"] = 4
    assert mapped(load_destination_mapper(files(site)), 1).params["mem"] == "30.4"


def test_the_sites_resubmissions_do_not_repeat_the_small_size(files):
    own = {
        "again": {"condition": "any_failure"},
        "away": {"condition": "unknown_error", "destination": "far"},
    }
    site = {"tools": {f"{BWA}/.*": {"resubmit": own}}}
    mapper = load_destination_mapper(files(site, dispatcher="tpv_dispatcher"))
    targets = [[each.get("environment") for each in mapped(mapper, size).resubmit] for size in (1, 9)]
    assert targets == [["tpv_dispatcher", "far", "tpv_dispatcher"], [None, "far"]]


def test_the_file_names_its_tools_for_the_next_writing(files):
    assert earlier_site_sizes(Path(files()[-1])) == dict.fromkeys([BWA, *ODD], 31_130)


def test_a_job_whose_input_tpv_underrates_keeps_the_sites_size(files):
    mapper = load_destination_mapper(files())

    def with_file(**facts):
        vars(file := mock_galaxy.Dataset("in", 2**30)).update(facts)
        inputs = [SimpleNamespace(dataset=SimpleNamespace(dataset=file)), SimpleNamespace(dataset=None)]
        return memory_gb(mapper, 1, input_datasets=inputs)

    assert with_file(total_size=2**30) == with_file(total_size=None) == 2
    assert with_file(total_size=2**33) == with_file(state="deferred") == 30.4
    assert memory_gb(mapper, 1, input_library_datasets=["any"]) == 30.4


def test_memory_that_the_user_chose_stands(files):
    mapper = load_destination_mapper(files())
    assert memory_gb(mapper, 1, form={"project": "alpha", "memory": 20}) == 30.4
    assert memory_gb(mapper, 1, form={"project": "alpha", "memory": None}) == 2


def test_a_job_that_ran_out_of_memory_comes_back_for_the_sites_size(files):
    mapper = load_destination_mapper(files(dispatcher="tpv_dispatcher"))

    def after(*states):
        return {"state_history": [SimpleNamespace(state=state) for state in states]}

    first = mapped(mapper, 1, **after("new", "queued", "waiting", "new"))
    assert first.params["mem"] == "2"
    condition = "memory_limit_reached or tool_detected_failure"
    assert first.resubmit == [{"condition": condition, "environment": "tpv_dispatcher"}]
    for state in (
        {"state": "resubmitted"},
        after("new", "running", "resubmitted", "waiting", "new"),
        {"state": "running", "job_runner_external_id": "41"},
    ):
        second = mapped(mapper, 1, **state)
        assert (second.params["mem"], second.resubmit) == ("30.4", [])
