"""What every command shares: finding the configuration, printing, and failing with one sentence.

A command is a plain function, and imports what is heavy inside its body to keep `--help` quick:

    def status(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
        books = open_configured_books(config)
"""

import getpass
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from accounting.bank import CREDITS_PER_HOUR, Actor, BankError, InsufficientFunds, InvalidRequest, Unreachable
from cluster_state.files import replacing
from galaxy_runner.text_output import NUMBER, write_csv
from galaxy_runner.text_output import plain as plain

if TYPE_CHECKING:
    from galaxy_runner.books import Books
    from galaxy_runner.config import Config

DEFAULT_CONFIG = Path("bursar.yml")

_CONFIG = "bursar.config"
_JSON = "bursar.json"


class ExitStatus(IntEnum):
    DONE = 0
    REFUSED = 1
    BAD_USAGE = 2
    UNREACHABLE = 3


class CommandError(Exception):
    """Ends the command with this sentence and exit status."""

    def __init__(self, message: str, status: ExitStatus = ExitStatus.BAD_USAGE) -> None:
        super().__init__(message)
        self.status = status


def _choose_config(context: typer.Context, path: Path) -> Path:
    source = context.get_parameter_source("config")
    if source and source.name == "COMMANDLINE":
        context.meta[_CONFIG] = path
    return Path(context.meta.get(_CONFIG) or os.environ.get("BURSAR_CONFIG") or DEFAULT_CONFIG)


def _note_json(context: typer.Context, wanted: bool) -> bool:
    context.meta[_JSON] = wanted
    return wanted


# The parameter must be called `config`.
ConfigOption = Annotated[
    Path,
    typer.Option(
        "--config",
        callback=_choose_config,
        metavar="FILE",
        show_default=False,
        help="The configuration; else $BURSAR_CONFIG, else ./bursar.yml.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", callback=_note_json, is_eager=True, help="Print JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
ReasonOption = Annotated[str, typer.Option("--reason", show_default=False, help="Why, for the record.")]


class ReportingGroup(TyperGroup):
    """Turns an expected failure into one sentence, or JSON, and an exit status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.Abort):
            raise
        except Exception as error:
            status = _exit_status(error)
            if status is None:
                raise
            _report(error, status, as_json=ctx.meta.get(_JSON, False))
            raise typer.Exit(status) from None


def command_group(summary: str, kind: type[ReportingGroup] = ReportingGroup) -> typer.Typer:
    """A set of commands that takes `--config` and reports expected failures without a traceback."""
    group = typer.Typer(
        cls=kind,
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they can show locals, and so passwords
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @group.callback()
    def take_config(config: ConfigOption = DEFAULT_CONFIG) -> None:
        """The option's own callback hands the path on to the command."""

    return group


def _exit_status(error: Exception) -> ExitStatus | None:
    if isinstance(error, CommandError):
        return error.status
    if isinstance(error, InvalidRequest):
        return ExitStatus.BAD_USAGE
    if isinstance(error, BankError):
        return ExitStatus.REFUSED
    if isinstance(error, Unreachable):
        return ExitStatus.UNREACHABLE

    from accounting.database import InvalidDatabaseUrl
    from cluster_state.commands import NoAnswer
    from cluster_state.control import CannotControl
    from galaxy_runner.config import ConfigError

    if isinstance(error, ConfigError | InvalidDatabaseUrl | CannotControl):
        return ExitStatus.BAD_USAGE
    return ExitStatus.UNREACHABLE if isinstance(error, NoAnswer) else None


def _report(error: Exception, status: ExitStatus, as_json: bool) -> None:
    if not as_json:
        warn(str(error))
        return
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).lower()
    report: dict[str, object] = {"error": kind, "message": str(error), "exit_status": int(status)}
    if isinstance(error, InsufficientFunds):
        report.update(price=error.price, available=error.balance.available)
    print_json(report)


def read_config(path: Path) -> "Config":
    from galaxy_runner.config import load_config

    return load_config(path)


def open_configured_books(path: Path) -> "Books":
    from galaxy_runner.books import open_books

    return open_books(read_config(path))


def operator(reason: str = "") -> Actor:
    """The person at the keyboard, also behind sudo. Whoever can open the books is an administrator."""
    try:
        return Actor.administrator(os.environ.get("SUDO_USER") or getpass.getuser(), reason)
    except (KeyError, OSError):
        return Actor.administrator(f"uid {os.getuid()}", reason)


def say(text: str) -> None:
    typer.echo(plain(text))


def warn(text: str) -> None:
    typer.echo(plain(text), err=True)


def hours(credits: int) -> str:
    """A table's cell. Adding zero turns -0.00 into 0.00."""
    return f"{round(credits / CREDITS_PER_HOUR, 2) + 0.0:,.2f}"


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_csv(sys.stdout, columns, rows)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers align right. Nothing is cut or wrapped, so that keys can be copied and grepped."""
    from rich.cells import cell_len

    body = [["" if cell is None else plain(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, cells)) for cells in zip(columns, *body, strict=True)]
    numeric = [all(not row[at] or NUMBER.fullmatch(row[at]) for row in body) for at in range(len(columns))]

    def line(cells: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        padded = zip(cells, gaps, numeric, strict=True)
        return "  ".join(gap + cell if right else cell + gap for cell, gap, right in padded).rstrip()

    typer.secho(line(columns), bold=True)
    for row in body:
        typer.echo(line(row))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float, float], None]]:
    """A bar, only at a terminal. Yields a function of the stage, how much is done, and the total."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)


def write_output(path: Path, text: str, config: Path, books: "Books", mode: int = 0o666) -> None:
    """A reader finds the old content or the new, never a part. A file that exists keeps its own mode."""
    target = Path(os.path.realpath(path))
    if target in (own.resolve() for own in (config, books.database.path) if own):
        raise CommandError(f"{path} is bursar's own configuration or database. Name another file.")
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not a regular file. Name a file to write.")
        with replacing(target, mode) as file:
            file.write(text.encode())
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
