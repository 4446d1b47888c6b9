"""Checks the lines that give Galaxy's users the drop-down, the "Compute hours" page and warnings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from galaxy_runner.check.files import as_bool, listed, read_mapping, read_xml
from galaxy_runner.check.portal import Portal, setting_path
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config, ConfigError
from galaxy_runner.portal import hooks


def check_hooks(config: Config, portal: Portal, report: Report) -> None:
    """All of it is optional, so what is missing is a warning, and only once the page is on."""
    settings = portal.settings
    has_drop_down = _check_drop_down(config, portal, report)
    if settings is None:
        report.skipped('the "Compute hours" page (name galaxy.yml with --galaxy-config)')
        return
    has_mapper = _check_mapper(settings, report)
    if not _check_webhooks(settings, report):
        return
    missing = {
        "the project drop-down": not has_drop_down
        and "copy the project field from job_resource_params_conf.xml.sample",
        "`resource_params` for workflows that scripts invoke": not has_mapper
        and f"set `workflow_resource_params_mapper: {hooks.WORKFLOW_MAPPER}`",
        "the choice of a default project, or of a history's": _lack_of_preference(settings, portal),
        "warnings": not portal.is_on("enable_notification_system")
        and "set `enable_notification_system: true`",
    }
    for what, remedy in missing.items():
        if remedy:
            report.warn("portal_part_off", "galaxy.yml", f"users lack {what}: {remedy}")
    if not any(missing.values()):
        report.passed('users have the drop-down, the "Compute hours" page, a default project and warnings')


def _check_webhooks(settings: Mapping[str, Any], report: Report) -> bool:
    directories = [Path(str(each)) for each in listed(settings.get("webhooks_dir"))]
    ours = hooks.WEBHOOKS_DIRECTORY
    if any(each.is_absolute() and (each / hooks.WEBHOOK / "config.yml").is_file() for each in directories):
        return True
    if meant := [each for each in directories if "galaxy_runner" in each.parts]:
        report.fault("no_webhook", "webhooks_dir", f"{meant[0]} does not hold the page, which is in {ours}")
    else:
        report.skipped(f'the "Compute hours" page, which is off: add {ours} to `webhooks_dir`')
    return False


def _check_mapper(settings: Mapping[str, Any], report: Report) -> bool:
    key = "workflow_resource_params_mapper"
    mapper = str(settings.get(key) or "")
    if mapper.startswith("galaxy_runner") and mapper != hooks.WORKFLOW_MAPPER:
        report.fault("bad_mapper", key, f"Galaxy will not start: write {hooks.WORKFLOW_MAPPER}")
    return mapper == hooks.WORKFLOW_MAPPER


def _check_drop_down(config: Config, portal: Portal, report: Report) -> bool:
    found = False
    for param in read_xml(portal.form.path).iterfind("param") if portal.form else ():
        name, expression = param.get("name", ""), param.get("dynamic_options", "")
        if "galaxy_runner" not in expression:
            continue
        found = True
        right = hooks.drop_down(name)
        if "".join(expression.split()) != "".join(right.split()):
            problem = f'Galaxy could silently drop the chosen project: write dynamic_options="{right}"'
        elif param.get("type") != "select" or not as_bool(param.get("optional")):
            problem = 'it needs type="select" and optional="true", or the first project pays for every job'
        elif name in config.form and config.form[name].means != "project":
            problem = f"it lists projects, but means {config.form[name].means}"
        else:
            continue
        report.fault("bad_drop_down", f"form field {name}", problem)
    return found


def _lack_of_preference(settings: Mapping[str, Any], portal: Portal) -> str | None:
    key = "user_preferences_extra_conf_path"
    assert portal.config_directory
    path = setting_path(settings, key, portal.config_directory, "user_preferences_extra_conf.yml")
    if path is None or not path.exists():
        return f"set `{key}: {hooks.PREFERENCES_FILE}`"
    try:
        content = read_mapping(path)
        if all(
            hooks.offers_preference(content, each) for each in (hooks.PREFERENCE, hooks.HISTORY_PREFERENCE)
        ):
            return None
    except ConfigError as error:
        return str(error)
    return f"copy the `{hooks.PREFERENCE_SECTION}` entry of {hooks.PREFERENCES_FILE} into {path}"
