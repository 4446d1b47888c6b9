"""`bursar metrics`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from galaxy_bursar.cli.common import (
    DEFAULT_CONFIG,
    CommandError,
    ConfigOption,
    ExitStatus,
    JsonOption,
    print_json,
    read_config,
    warn,
    write_output,
)


def metrics(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Replace this file, for node_exporter to read."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Print balances, holds and attempts as Prometheus text."""
    from galaxy_bursar.reports.metrics import Sources, read_metrics
    from galaxy_runner.books import open_books

    if output and as_json:
        raise CommandError("Give --output or --json, not both.")
    settings = read_config(config)
    books = open_books(settings)
    reading = read_metrics(Sources(settings, books, time.time()))
    if as_json:
        samples = [
            {"name": sample.name, "labels": sample.labels, "value": sample.value}
            for family in reading.families
            for sample in family.samples
        ]
        print_json({"metrics": samples, "failures": reading.failures})
    else:
        if output:
            write_output(output, reading.text(), config, books)
        else:
            typer.echo(reading.text(), nl=False)
        for failure in dict.fromkeys(reading.failures.values()):
            warn(failure)
    if reading.failures:
        raise typer.Exit(ExitStatus.UNREACHABLE)
