"""`bursar import-gold`."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster_state.times import timestamp
from galaxy_bursar.cli.common import CommandError, Invocation, operator
from galaxy_bursar.cli.output import (
    Column,
    in_hours,
    print_json,
    print_records,
    progress_bar,
    say,
)

if TYPE_CHECKING:
    from accounting.database import Database
    from accounting.ledger.gold_import import ImportReport
    from accounting.settings import Rates
    from galaxy_runner.config import Config

# The ledger's transaction waits while Gold's database sorts its history.
_TIMEOUT_SECONDS = 3600
_TABLE = (
    *("gold_id", Column("gold_name", "In Gold"), Column("name", "Account")),
    *(
        in_hours("amount", "Hours"),
        in_hours("reserved", "Held"),
        in_hours("credit_limit"),
        in_hours("available"),
    ),
)


def import_gold(
    call: Invocation,
    url: Annotated[
        str | None,
        typer.Argument(
            metavar="[URL]",
            envvar="GOLDDB",
            help="postgresql://USER@HOST/NAME, only read. The variable keeps a password out of `ps`.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Do all of it, report, and keep nothing.")
    ] = False,
) -> None:
    """Copy a Gold database into the built-in ledger, all or nothing, and compare every balance."""
    from accounting.ledger import gold_import

    if not url:
        raise CommandError("Give the URL of Gold's PostgreSQL database, or set GOLDDB to it.")
    settings = call.settings
    with (
        gold_import.open_source(url) as source,
        _ledger(settings, dry_run) as database,
        progress_bar() as show,
    ):
        anonymous_user = settings.gold.anonymous_user if settings.gold else None
        actor = operator("imported from Gold")
        progress = partial(show, "Copying jobs")
        options = gold_import.ImportOptions(
            actor, settings.defaults.project, anonymous_user, dry_run, progress, settings.rates
        )
        report = gold_import.import_gold(source, database, options)
    message = _outcome(report, dry_run)
    next_steps = list(_follow_up(report, settings, dry_run))
    if call.as_json:
        changed = not dry_run and report.imported_before_at is None
        rates = report.rates and _as_section(report.rates)
        facts = {"counts": dict(report.counts), "rates": rates, "dry_run": dry_run, "next_steps": next_steps}
        print_json(asdict(report) | facts | {"changed": changed, "message": message})
        return
    if report.accounts:
        print_records(map(vars, report.accounts), _TABLE)
    if report.notes:
        say("\nNot carried over exactly:")
    for note in report.notes:
        say(f"- {note.message}")
    say("\n".join(["", message, *next_steps]).lstrip("" if report.accounts else "\n"))


@contextmanager
def _ledger(settings: "Config", dry_run: bool) -> Iterator["Database"]:
    """Set up if need be. A dry run sets up only a stand-in."""
    from accounting.database import Database, SchemaMismatch

    with closing(Database(settings.database_url, _TIMEOUT_SECONDS)) as database:
        try:
            with database.reading():
                is_ready = True
        except SchemaMismatch:
            is_ready = False
        if is_ready or not dry_run:
            if not is_ready:
                database.upgrade()
            yield database
            return
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Database(f"sqlite:///{Path(directory, 'dry-run.sqlite')}", _TIMEOUT_SECONDS)) as stand_in,
    ):
        stand_in.upgrade()
        yield stand_in


def _outcome(report: "ImportReport", dry_run: bool) -> str:
    if report.imported_before_at is not None:
        return f"This Gold was imported at {timestamp(report.imported_before_at)}. Nothing was changed."
    kinds = ("users", "projects", "members", "accounts", "allocations", "holds", "jobs")
    counts = ", ".join(f"{kind} {report.counts[kind]:,}" for kind in kinds)
    verb = "This was a dry run. It would import" if dry_run else "Imported"
    return f"{verb}: {counts}. Every account's balance agrees with Gold's."


def _as_section(rates: "Rates") -> dict[str, object]:
    given = rates.model_dump(exclude_defaults=True) | {"cpu": rates.cpu}
    return {
        key: {name: float(each) for name, each in value.items()} if isinstance(value, dict) else float(value)
        for key, value in given.items()
    }


def _follow_up(report: "ImportReport", settings: "Config", dry_run: bool) -> Iterator[str]:
    import yaml

    if report.rates is None:
        return
    if report.rates.with_lower_case_qos() != settings.rates:
        section = yaml.safe_dump(_as_section(report.rates), default_flow_style=True, width=2**20)
        line = f"rates: {section.strip()}"
        if not dry_run and _append_rates(settings, line):
            yield f"Added Gold's rates to {settings.path}:\n  {line}"
        else:
            yield f"Gold's rates are not those of {settings.path}. To keep them:\n  {line}"
    if settings.gold and not dry_run:
        yield (
            f"Jobs and charges now wait for the ledger. Remove the `gold` section from {settings.path}, "
            f"and set bank.machine to {settings.gold.machine}."
        )
    elif report.machines and settings.bank.machine not in report.machines:
        yield (
            f"Some accounts have rules for the machines {', '.join(report.machines)}. If one of them is this "
            f"cluster, set bank.machine to it: it is now {settings.bank.machine}."
        )


def _append_rates(settings: "Config", line: str) -> bool:
    """Only to a file that sets none, since its jobs would quietly cost something else than in Gold."""
    from galaxy_runner.yaml_file import YamlError, read_yaml

    addition = f"\n# Imported from Gold.\n{line}\n".encode()
    try:
        content = settings.path.read_bytes()
        before, added = read_yaml(content), read_yaml(addition)
        assert isinstance(before, dict)
        assert isinstance(added, dict)
        if "rates" in before or read_yaml(content + addition) != before | added:
            return False
        with settings.path.open("ab") as file:
            file.write(addition)
    except (OSError, YamlError):
        return False
    return True
