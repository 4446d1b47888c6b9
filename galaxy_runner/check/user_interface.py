"""Checks of what users see: the resource form, its drop-down, the "Compute hours" page and warnings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from galaxy_runner.check.files import listed, read_mapping, read_xml
from galaxy_runner.check.galaxy_setup import Form, GalaxySetup, setting_path
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config, ConfigError
from galaxy_runner.parameters import as_bool
from galaxy_runner.policy import Refusal, Request, decide
from galaxy_runner.policy.wording import counted
from galaxy_runner.portal import hooks
from galaxy_runner.settings import BUILT_IN_FIELDS


def check_form(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    groups = galaxy.job_conf.resource_groups if galaxy.job_conf else {}
    for group, fields in groups.items():
        if any(name != name.strip() for name in fields):
            message = "Galaxy takes spaces and line breaks for part of a name, and loads no tool that uses it"
            report.fault("bad_group", f"resource group {group}", f"{message}: remove them")
    grouped = galaxy.offered_fields
    for name in [*(galaxy.form.presets if galaxy.form else ()), *grouped]:
        if name not in config.form:
            report.fault(
                "unmapped_field",
                f"form field {name}",
                "it maps to nothing, so what users enter is ignored: say what it means under `form` in "
                f"bursar.yml, or write `{name}: ignore` there",
            )
    if galaxy.form is None:
        report.skipped("the resource form (name its file with --form)")
        return
    _check_fields(config, galaxy.form, grouped, report)
    _check_presets(config, galaxy.form, report)
    _check_fractions(config, galaxy.form, report)
    if galaxy.job_conf and not grouped:
        report.warn(
            "hidden_form", galaxy.job_conf.path.name, "it has no resource group, so no tool shows the form"
        )
    report.passed(f"{counted(len(galaxy.form.presets), 'form field')} read from {galaxy.form.path}")


def _check_fields(config: Config, form: Form, grouped: list[str], report: Report) -> None:
    for name in grouped:
        if name not in form.presets:
            report.fault(
                "missing_field", f"form field {name}", f"a resource group names it, but {form.path} lacks it"
            )
    for name, field in config.form.items():
        if name not in form.presets and name not in BUILT_IN_FIELDS and field.means != "ignore":
            report.warn("missing_field", f"form.{name}", f"{form.path} has no field of this name")


def _check_fractions(config: Config, form: Form, report: Report) -> None:
    for param in read_xml(form.path).iterfind("param[@type='integer']"):
        field = config.form.get(param.get("name", ""))
        # Nobody types a fraction of a second or a megabyte.
        if field and field.means in ("time", "memory_per_node", "memory_per_cpu") and field.scale > 1:
            report.warn(
                "integer_field",
                f"form field {param.get('name')}",
                "Galaxy drops the point in an integer field, so a user who types 1.5 "
                f'gets 15 {field.unit_name}: write type="float"',
            )


def _check_presets(config: Config, form: Form, report: Report) -> None:
    for name, preset in form.presets.items():
        try:
            decision = decide(Request("", form={name: preset}), config)
        except Refusal as refusal:
            if preset:
                report.warn("refused_preset", f"form field {name}", f"its preset value is refused: {refusal}")
            continue
        if decision.time_chosen_by_user and not config.holds.whole:
            report.warn(
                "preset_time",
                f"form field {name}",
                "its preset value counts as the user's choice, so whoever opens the resource parameters "
                'holds that whole time: write value="" and optional="true"',
            )


def check_hooks(config: Config, galaxy: GalaxySetup, report: Report) -> None:
    """All of it is optional, so what is missing is a warning, and only once the page is on."""
    settings = galaxy.settings
    has_drop_down = _check_drop_down(config, galaxy, report)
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
        "the choice of a default project, or of a history's": _lack_of_preference(settings, galaxy),
        "warnings": not galaxy.is_on("enable_notification_system")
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


def _check_drop_down(config: Config, galaxy: GalaxySetup, report: Report) -> bool:
    found = False
    for param in read_xml(galaxy.form.path).iterfind("param") if galaxy.form else ():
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


def _lack_of_preference(settings: Mapping[str, Any], galaxy: GalaxySetup) -> str | None:
    key = "user_preferences_extra_conf_path"
    assert galaxy.config_directory
    path = setting_path(settings, key, galaxy.config_directory, "user_preferences_extra_conf.yml")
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
