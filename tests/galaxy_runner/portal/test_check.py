import re
import shutil
from pathlib import Path

import pytest
import yaml

from galaxy_runner.check import check_site, read_galaxy_setup
from galaxy_runner.config import load_config
from galaxy_runner.portal import hooks

ROOT = Path(__file__).parents[3]


@pytest.fixture
def check(tmp_path):
    """Of the samples, with the lines that docs/portal.md gives for galaxy.yml."""
    tmp_path = tmp_path / "config"
    tmp_path.mkdir()
    [lines] = re.findall(r"```yaml\n(galaxy:.*?)```", (ROOT / "docs/portal.md").read_text(), re.DOTALL)
    installed = "/srv/galaxy/venv/lib/python3.11/site-packages"
    documented = yaml.safe_load(lines.replace(installed, str(hooks.WEBHOOKS_DIRECTORY.parents[2])))["galaxy"]
    shutil.copy(ROOT / "bursar.yml.sample", tmp_path / "bursar.yml")
    job_conf = (ROOT / "job_conf.yml.sample").read_text().replace("/srv/galaxy/config", str(tmp_path))
    (tmp_path / "job_conf.yml").write_text(job_conf)
    (tmp_path / "own.yml").write_text("preferences: {other: {inputs: []}}")
    (tmp_path / "older.yml").write_text("preferences: {bursar: {inputs: [{name: default_project}]}}")

    def run(form_edit=("", ""), **changes):
        form = (ROOT / "job_resource_params_conf.xml.sample").read_text().replace(*form_edit)
        (tmp_path / "job_resource_params_conf.xml").write_text(form)
        settings = documented | {"user_activation_on": True} | changes
        (tmp_path / "galaxy.yml").write_text(yaml.safe_dump({"galaxy": settings}))
        portal = read_galaxy_setup(tmp_path / "galaxy.yml")
        return check_site(load_config(tmp_path / "bursar.yml"), portal, offline=True)

    return run


def test_the_documented_lines_turn_everything_on(check):
    report = check()
    assert report.findings == []
    assert any("Compute hours" in line for line in report.checked)


def test_a_site_without_the_page_is_told_its_path_and_not_warned(check):
    report = check(webhooks_dir=None, enable_notification_system=False)
    assert report.findings == []
    assert any(str(hooks.WEBHOOKS_DIRECTORY) in line for line in report.not_checked)


@pytest.mark.parametrize(
    ("change", "severity", "remedy"),
    [
        (
            {"webhooks_dir": "other,/old/galaxy_runner/portal/webhooks"},
            "fault",
            str(hooks.WEBHOOKS_DIRECTORY),
        ),
        ({"workflow_resource_params_mapper": None}, "warning", hooks.WORKFLOW_MAPPER),
        ({"workflow_resource_params_mapper": "galaxy_runner.portal:x"}, "fault", hooks.WORKFLOW_MAPPER),
        ({"enable_notification_system": False}, "warning", "enable_notification_system: true"),
        ({"user_preferences_extra_conf_path": None}, "warning", str(hooks.PREFERENCES_FILE)),
        ({"user_preferences_extra_conf_path": "own.yml"}, "warning", "copy the `bursar` entry"),
        ({"user_preferences_extra_conf_path": "config/own.yml"}, "warning", "copy the `bursar` entry"),
        ({"user_preferences_extra_conf_path": "older.yml"}, "warning", "copy the `bursar` entry"),
        ({"form_edit": ('(GB)" type="float"', '(GB)" type="integer"')}, "warning", "gets 15 GB"),
        ({"form_edit": ('(hours)" type="float"', '(hours)" type="integer"')}, "warning", 'type="float"'),
        ({"form_edit": (", locals()", "")}, "fault", hooks.drop_down("project")),
        ({"form_edit": ('"select" optional="true"', '"select"')}, "fault", 'optional="true"'),
    ],
)
def test_each_missing_or_wrong_line_is_named(check, change, severity, remedy):
    first = check(**change).findings[0]
    assert first.severity.value == severity
    assert remedy in first.message
