"""`bursar check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from galaxy_bursar.cli import options
from galaxy_bursar.cli.common import ExitStatus, Invocation
from galaxy_bursar.cli.output import print_json, say


def check(
    call: Invocation,
    job_conf: Annotated[
        Path | None, typer.Argument(help="Galaxy's job_conf.xml or job_conf.yml, or its galaxy.yml.")
    ] = None,
    galaxy_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="galaxy.yml, if it is not beside JOB_CONF.")
    ] = None,
    form: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The resource form, if Galaxy's settings do not lead to it."),
    ] = None,
    galaxy_user: Annotated[
        str | None, typer.Option(metavar="NAME", help="The Unix account that runs Galaxy, if not yours.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Read files only; try no bank and no Slurm.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for warnings too.")] = False,
    galaxy_database: options.GalaxyDatabase = None,
) -> None:
    """Lint the configuration, destinations and form; try the bank and Slurm."""
    from galaxy_runner.check import Severity, check_site, read_galaxy_setup
    from galaxy_runner.check.groups import check_groups
    from galaxy_runner.check.shares import check_shares, shares_in_words
    from galaxy_runner.policy.wording import counted

    settings = call.settings
    galaxy = read_galaxy_setup(job_conf, galaxy_config, form)
    report = check_site(settings, galaxy, offline=offline, galaxy_user=galaxy_user)
    shares = None if offline else check_shares(settings, galaxy, galaxy_database, report)
    if not offline:
        check_groups(settings, galaxy, galaxy_database, report)
    faults, warnings = report.count(Severity.FAULT), report.count(Severity.WARNING)
    status = ExitStatus.REFUSED if faults or (strict and warnings) else ExitStatus.DONE
    if report.count(Severity.UNREACHABLE):
        status = ExitStatus.UNREACHABLE

    if call.as_json:
        counts = {"faults": faults, "warnings": warnings}
        print_json(
            {"ok": status is ExitStatus.DONE, **counts, **asdict(report), "shares": shares and shares.facts()}
        )
        raise typer.Exit(status)
    for what in report.checked:
        say(f"ok: {what}")
    for what in report.not_checked:
        say(f"not checked: {what}")
    for group in report.destinations:
        say(f"{group.coverage.value} ({len(group.names)}), {group.why}: {', '.join(group.names)}")
        for line in group.remedy:
            say(f"  {line}")
    for line in shares_in_words(shares) if shares else ():
        say(line)
    for what in report.notes:
        say(f"note: {what}")
    for finding in report.findings:
        say(f"{finding.severity.value}: {finding.where}: {finding.message}")
    unreachable = "; a service did not answer" if status is ExitStatus.UNREACHABLE else ""
    say(f"{counted(faults, 'fault')}, {counted(warnings, 'warning')}{unreachable}.")
    raise typer.Exit(status)
