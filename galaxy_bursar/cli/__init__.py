"""The `bursar` command. Each module holds a few related commands, registered here in the help's order."""

from typing import Annotated

import typer

from galaxy_bursar.cli import (
    accounts,
    bookings,
    check,
    database,
    explain,
    funds,
    glue,
    import_gold,
    init,
    jobs,
    metrics,
    pool,
    power,
    projects,
    reconcile,
    remd,
    replay,
    report,
    reports,
    sandbox,
    status,
    users,
    what_if,
)
from galaxy_bursar.cli.common import DEFAULT_CONFIG, ConfigOption, command_group, say

app = command_group("Spend project allocations on a Slurm cluster from Galaxy.")
app.command()(init.init)
app.command()(check.check)
app.command()(explain.explain)
app.command()(funds.deposit)
app.command()(funds.withdraw)
app.command()(funds.transfer)
app.command()(bookings.reserve)
app.command()(bookings.charge)
app.command()(bookings.release)
app.command()(bookings.refund)
app.command()(reports.balance)
app.command()(reports.statement)
app.command()(reports.usage)
app.command()(jobs.jobs)
app.command()(reports.holds)
app.command()(reports.audit)
app.command()(report.report)
app.command()(what_if.what_if)
app.command()(metrics.metrics)
app.command()(reconcile.reconcile)
app.command()(import_gold.import_gold)
app.command()(status.status)
app.command()(glue.glue)
app.command()(pool.pool)
app.add_typer(projects.app, name="project")
app.add_typer(accounts.app, name="account")
app.add_typer(users.app, name="user")
app.add_typer(database.app, name="database")
app.add_typer(power.app, name="power")
app.add_typer(replay.app, name="replay")
app.add_typer(remd.app, name="remd")
app.add_typer(sandbox.app, name="sandbox")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"galaxy-bursar {version('galaxy-bursar')}")
        raise typer.Exit


@app.callback()
def _take_options(
    config: ConfigOption = DEFAULT_CONFIG,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Each option's own callback does its work."""


def main() -> None:
    app(prog_name="bursar")
