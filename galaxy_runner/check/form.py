"""Checks that the resource form and bursar.yml speak of the same fields."""

from galaxy_runner.check.files import read_xml
from galaxy_runner.check.portal import Form, Portal
from galaxy_runner.check.report import Report
from galaxy_runner.config import Config
from galaxy_runner.policy import Refusal, Request, decide
from galaxy_runner.policy.wording import counted
from galaxy_runner.settings import BUILT_IN_FIELDS


def check_form(config: Config, portal: Portal, report: Report) -> None:
    groups = portal.job_conf.resource_groups if portal.job_conf else {}
    for group, fields in groups.items():
        if any(name != name.strip() for name in fields):
            message = "Galaxy takes spaces and line breaks for part of a name, and loads no tool that uses it"
            report.fault("bad_group", f"resource group {group}", f"{message}: remove them")
    grouped = [name.strip() for fields in groups.values() for name in fields if name.strip()]
    for name in [*(portal.form.presets if portal.form else ()), *grouped]:
        if name not in config.form:
            report.fault(
                "unmapped_field",
                f"form field {name}",
                "it maps to nothing, so what users enter is ignored: say what it means under `form` in "
                f"bursar.yml, or write `{name}: ignore` there",
            )
    if portal.form is None:
        report.skipped("the resource form (name its file with --form)")
        return
    _check_fields(config, portal.form, grouped, report)
    _check_presets(config, portal.form, report)
    _check_fractions(config, portal.form, report)
    if portal.job_conf and not grouped:
        report.warn(
            "hidden_form", portal.job_conf.path.name, "it has no resource group, so no tool shows the form"
        )
    report.passed(f"{counted(len(portal.form.presets), 'form field')} read from {portal.form.path}")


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
            decide(Request("", form={name: preset}), config)
        except Refusal as refusal:
            if preset:
                report.warn("refused_preset", f"form field {name}", f"its preset value is refused: {refusal}")
