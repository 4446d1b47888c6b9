"""The `bursar` command. It imports only the module of the command that was asked for."""

import atexit
import gc
import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.main import get_group

from galaxy_bursar.cli.common import CommandGroup, ConfigOption, ReportingGroup
from galaxy_bursar.cli.output import say
from galaxy_runner.parameters import DEFAULT_CONFIG

# In the help's order: the module in this package, and its function or group of commands.
_COMMANDS = {
    "init": "init:init",
    "check": "check:check",
    "explain": "explain:explain",
    "deposit": "funds:deposit",
    "withdraw": "funds:withdraw",
    "transfer": "funds:transfer",
    "reserve": "bookings:reserve",
    "charge": "bookings:charge",
    "release": "bookings:release",
    "refund": "refund:refund",
    "balance": "reports:balance",
    "statement": "reports:statement",
    "usage": "usage:usage",
    "jobs": "jobs:jobs",
    "holds": "reports:holds",
    "audit": "reports:audit",
    "report": "report:report",
    "advise": "advise:advise",
    "what-if": "what_if:what_if",
    "metrics": "metrics:metrics",
    "reconcile": "reconcile:reconcile",
    "import-gold": "import_gold:import_gold",
    "import-history": "import_history:import_history",
    "status": "status:status",
    "glue": "glue:glue",
    "pool": "pool:pool",
    "project": "projects:app",
    "allowance": "allowances:app",
    "account": "accounts:app",
    "user": "users:app",
    "request": "requests:app",
    "database": "database:app",
    "power": "power:app",
    "replay": "replay:app",
    "remd": "remd:app",
    "sandbox": "sandbox:app",
}


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module, _, attribute = _COMMANDS[name].partition(":")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        parent = CommandGroup("")
        if isinstance(command, typer.Typer):
            parent.add_typer(command, name=name)
        else:
            parent.command(name)(command)
        return get_group(parent).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _LazyGroup(ReportingGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"commands": _LazyCommands()})


app = CommandGroup("Spend project allocations on a Slurm cluster from Galaxy.", _LazyGroup)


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
    # Galaxy's environment has logfire, whose plug-in for pydantic takes as long to load as a command to run.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports make many objects and little garbage, so looking for it at the usual pace is wasted.
    gc.set_threshold(100_000)
    # Nor is it worth a fifth of the command's time to take them apart at the end.
    atexit.register(gc.freeze)
    app(prog_name="bursar")
