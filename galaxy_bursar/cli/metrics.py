"""`bursar metrics`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from galaxy_bursar.cli.common import CommandError, ExitStatus, Invocation
from galaxy_bursar.cli.output import print_json, warn


def metrics(
    call: Invocation,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Replace this file, for node_exporter to read."),
    ] = None,
) -> None:
    """Print balances, holds and attempts as Prometheus text."""
    from galaxy_bursar.reports.metrics import Sources, read_metrics

    if output and call.as_json:
        raise CommandError("Give --output or --json, not both.")
    reading = read_metrics(Sources(call.settings, call.books, time.time()))
    if call.as_json:
        samples = [
            {"name": sample.name, "labels": sample.labels, "value": sample.value}
            for family in reading.families
            for sample in family.samples
        ]
        print_json({"metrics": samples, "failures": reading.failures})
    else:
        if output:
            call.write_file(output, reading.text())
        else:
            typer.echo(reading.text(), nl=False)
        for failure in dict.fromkeys(reading.failures.values()):
            warn(failure)
    if reading.failures:
        raise typer.Exit(ExitStatus.UNREACHABLE)
