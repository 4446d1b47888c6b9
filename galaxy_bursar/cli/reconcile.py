"""`bursar reconcile`."""

from dataclasses import asdict
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.times import timestamp
from galaxy_bursar.cli.common import CommandError, ExitStatus, Invocation, operator
from galaxy_bursar.cli.options import GalaxyDatabase
from galaxy_bursar.cli.output import progress_bar, say, warn

if TYPE_CHECKING:
    from galaxy_runner.reconcile import Difference, Report

FixOption = Annotated[bool, typer.Option("--fix", help="Mend what can be. Without it, nothing changes.")]
AllOption = Annotated[bool, typer.Option("--all", help="Compare all history, not the last three days.")]
SinceOption = Annotated[
    datetime | None,
    typer.Option(
        "--since",
        formats=["%Y-%m-%d"],
        metavar="YYYY-MM-DD",
        help="Compare history from this day on, in UTC.",
    ),
]
KillScriptOption = Annotated[
    str | None,
    typer.Option(
        "--kill-script",
        metavar="COMMAND",
        help="Galaxy's drmaa_external_killjob_script, for scancel's place.",
    ),
]


def reconcile(
    call: Invocation,
    fix: FixOption = False,
    galaxy_database: GalaxyDatabase = None,
    everything: AllOption = False,
    since: SinceOption = None,
    kill_script: KillScriptOption = None,
) -> None:
    """Compare the books with Slurm and Galaxy, and name each difference with its remedy.

    To Galaxy's database, --fix writes only to hand parked jobs back.
    Exits with 0 when no difference remains, 1 when one does, and 3 when a service did not answer.
    """
    from galaxy_runner import reconcile as reconciling
    from galaxy_runner.slurm.backend import SlurmBackend
    from galaxy_runner.slurm.search import SlurmSearch

    if everything and since is not None:
        raise CommandError("Give --all or --since, not both.")
    since = since and since.replace(tzinfo=timezone.utc)
    if since and not 0 < since.timestamp() <= datetime.now(timezone.utc).timestamp():
        raise CommandError("--since must be a day after 1970 and no later than today.")
    settings = call.settings
    with progress_bar() as progress:
        options = reconciling.Options(
            fix=fix,
            since=since.timestamp() if since else None,
            everything=everything,
            galaxy=reconciling.GalaxyDatabase(galaxy_database) if galaxy_database else None,
            operator=operator().name,
            progress=progress,
        )
        backend = SlurmBackend(lambda attempt: kill_script)
        report = reconciling.reconcile(settings, call.books, backend, SlurmSearch(), options)
    status = ExitStatus.REFUSED if report.remaining else ExitStatus.DONE
    if report.unanswered:
        status = ExitStatus.UNREACHABLE
    facts = {"since": timestamp(report.since), "remaining": len(report.remaining)}
    facts["changed"] = any(difference.fixed for difference in report.differences)
    call.show({**asdict(report), **facts, "exit_status": int(status)}, lambda: _print_report(report))
    raise typer.Exit(status)


def _print_report(report: "Report") -> None:
    for difference in report.differences:
        verdict = "Fixed" if difference.fixed else "Found"
        say(f"{verdict} {difference.kind.value}: {_subject(difference)}".removesuffix(": "))
        say(f"  {difference.message}")
        if not difference.fixed:
            say(f"  Remedy: {difference.remedy}")
    for note in report.notes:
        say(note)
    for reason in report.unanswered:
        warn(f"No answer: {reason}")
    remaining = len(report.remaining)
    fixed = len(report.differences) - remaining
    outcome = f"{remaining:,} remaining, {fixed:,} fixed" if report.differences else "none"
    if report.unanswered:
        outcome += " in what could be checked. The rest was left as it is"
    say(
        f"Compared {report.open_attempts:,} open attempts, and {report.closed_attempts:,} closed since "
        f"{timestamp(report.since)}. Differences: {outcome}."
    )


def _subject(difference: "Difference") -> str:
    names = {
        "": difference.key,
        "Galaxy job ": difference.galaxy_job_id,
        "Slurm job ": difference.slurm_job_id,
    }
    return ", ".join(f"{label}{name}" for label, name in names.items() if name is not None)
