"""What every command shares: its invocation, and failing with one sentence.

A command is a plain function, and imports what is heavy inside its body to keep `--help` quick.
The type of its first parameter, `call`, says which of the shared options it takes:

    def release(call: Changing, key: Key) -> None:  # bursar release KEY --reason --config --json
        call.books.admin.bookings.release(key, call.actor)
        call.conclude(f"{key} is released.", key=key)
"""

import getpass
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from accounting.bank import Actor, BankError, InsufficientFunds, InvalidRequest, Unreachable
from cluster_state.files import replacing
from galaxy_bursar.cli.output import Column, Record, print_csv, print_json, print_records, say, warn
from galaxy_runner.parameters import DEFAULT_CONFIG, config_path

if TYPE_CHECKING:
    from cluster_state.settings import ClusterSettings
    from galaxy_runner.books import Books
    from galaxy_runner.config import Config

AS_ASKED = "This was so already; nothing changed."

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


@contextmanager
def expecting(kind: type[Exception], status: ExitStatus = ExitStatus.BAD_USAGE) -> Iterator[None]:
    """An error of this kind ends the command with its own sentence."""
    try:
        yield
    except kind as error:
        raise CommandError(str(error), status) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None


def _choose_config(context: typer.Context, path: Path) -> Path:
    source = context.get_parameter_source("config")
    if source and source.name == "COMMANDLINE":
        context.meta[_CONFIG] = path
    return config_path(context.meta.get(_CONFIG))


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


@dataclass(kw_only=True)
class Invocation:
    """One use of a command. Its fields are options, listed after the command's own.

    Nothing is read until it is asked for, so that a bad argument is reported first.
    """

    config: ConfigOption = DEFAULT_CONFIG
    as_json: JsonOption = False

    @cached_property
    def settings(self) -> "Config":
        from galaxy_runner.config import load_config

        return load_config(self.config)

    @cached_property
    def cluster(self) -> "ClusterSettings":
        """The `cluster` section, which may be the only one."""
        from galaxy_runner.config import load_cluster_settings

        return load_cluster_settings(self.config)

    @cached_property
    def books(self) -> "Books":
        from galaxy_runner.books import open_books

        return open_books(self.settings)

    def show(self, facts: Record, text: str | Callable[[], None]) -> None:
        """The facts as JSON; or else the text, which may be a function that prints it."""
        if self.as_json:
            print_json(facts)
        elif isinstance(text, str):
            say(text)
        else:
            text()

    def conclude(
        self, message: str, *, unchanged: str = AS_ASKED, changed: bool | None = None, **facts: object
    ) -> None:
        """How a command reports a change, or with `unchanged` that there was none to make.

        Unless it says so itself, it has changed something if it has added to the record of changes.
        """
        changed = self.books.database.was_changed if changed is None else changed
        message = message if changed else unchanged
        self.show({**facts, "changed": changed, "message": message}, message)

    def write_file(self, path: Path, text: str, mode: int = 0o666) -> None:
        """A reader finds the old content or the new, never a part. A file that exists keeps its own mode."""
        target = Path(os.path.realpath(path))
        if target in (own.resolve() for own in (self.config, self.books.database.path) if own):
            raise CommandError(f"{path} is bursar's own configuration or database. Name another file.")
        with writing(path):
            if path.exists() and not path.is_file():
                raise CommandError(f"{path} is not a regular file. Name a file to write.")
            with replacing(target, mode) as file:
                file.write(text.encode())


@dataclass
class Changing(Invocation):
    """An invocation that changes the books."""

    reason: Annotated[str, typer.Option("--reason", show_default=False, help="Why, for the record.")] = ""

    @property
    def actor(self) -> Actor:
        return operator(self.reason)


@dataclass(kw_only=True)
class Listing(Invocation):
    """An invocation that lists records."""

    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False

    def show_records(
        self,
        name: str,
        keys: Sequence[str],
        records: Iterable[Record],
        table: Sequence[Column | str] = (),
        above: str = "",
        below: str = "",
        **totals: object,
    ) -> None:
        """JSON has the totals, then the records under `name`. Text is a table between two lines."""
        if self.as_json:
            print_json({**totals, name: [{key: each[key] for key in keys} for each in records]})
        elif self.as_csv:
            print_csv(keys, ([each[key] for key in keys] for each in records))
        else:
            if above:
                say(above)
            print_records(records, table or keys)
            if below:
                say(below)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the fields of `call` in its place, since Typer reads options from a signature."""
    own = dict(inspect.signature(command).parameters)
    if "call" not in own:
        return command
    kind = own.pop("call").annotation
    shared = inspect.signature(kind).parameters

    def run(**given: object) -> None:
        command(kind(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*own.values(), *shared.values()]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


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


class CommandGroup(typer.Typer):
    """A set of commands that takes `--config` and reports expected failures without a traceback."""

    def __init__(self, summary: str, kind: type[ReportingGroup] = ReportingGroup) -> None:
        super().__init__(
            cls=kind,
            help=summary,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,  # they can show locals, and so passwords
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        )
        self.callback()(_take_config)

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(name, **settings)
        return lambda command: register(with_shared_options(command))


def _take_config(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """The option's own callback hands the path on to the command."""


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
        report.update(price=error.price, available=error.balance.spendable)
    print_json(report)


def operator(reason: str = "") -> Actor:
    """The person at the keyboard, also behind sudo. Whoever can open the books is an administrator."""
    try:
        return Actor.administrator(os.environ.get("SUDO_USER") or getpass.getuser(), reason)
    except (KeyError, OSError):
        return Actor.administrator(f"uid {os.getuid()}", reason)
