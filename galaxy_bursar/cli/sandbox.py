"""`bursar sandbox up` and `down`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from galaxy_bursar.cli.common import CommandGroup, ExitStatus, JsonOption, expecting
from galaxy_bursar.cli.output import print_json, say, warn
from galaxy_bursar.sandbox.errors import SandboxError, UnusableDirectory

app = CommandGroup("Run a private Slurm and Galaxy on loopback.")

DirectoryOption = Annotated[
    Path | None,
    typer.Option("--directory", "-d", metavar="DIR", help="Where it lives; else /tmp/bursar-sandbox-UID."),
]


@app.command()
def up(directory: DirectoryOption = None, as_json: JsonOption = False) -> None:
    """Start a new sandbox, and print its address and a login."""
    from galaxy_bursar.sandbox import site

    place = directory or site.default_directory()
    with _as_command_errors():
        started = site.start(place, report=lambda step: warn(f"{step} ..."))
        site.detach(place)
    if as_json:
        print_json(
            {
                "url": started.galaxy.url,
                "email": site.MEMBER_EMAIL,
                "password": started.password,
                "api_key": started.galaxy.user(site.MEMBER_EMAIL).api_key,
                "directory": place.absolute(),
                "environment": started.environment,
            }
        )
        return
    projects = ", ".join(f"{name} ({hours:,} hours)" for name, hours in site.HOURS_BY_PROJECT.items())
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in started.environment.items())
    say(f"\nGalaxy    {started.galaxy.url}\nLogin     {site.MEMBER_EMAIL}\nPassword  {started.password}")
    say(f"Projects  {projects}\n")
    say('Run the tool "Show resources", choosing its size under "Job Resource Parameters".')
    say(f"To point bursar, squeue and sacct at the sandbox:\n  export {exports}")
    option = f" --directory {shlex.quote(str(directory))}" if directory else ""
    say(f"To end it and delete its files:\n  bursar sandbox down{option}")


@app.command()
def down(
    directory: DirectoryOption = None,
    keep_files: Annotated[bool, typer.Option("--keep-files", help="Leave its logs and databases.")] = False,
) -> None:
    """End the sandbox and its jobs, and delete its files."""
    from galaxy_bursar.sandbox import site

    place = directory or site.default_directory()
    with _as_command_errors():
        existed = site.remove(place, keep_files=keep_files)
    say(f"The sandbox in {place} is down." if existed else f"There is no sandbox in {place}.")


@contextmanager
def _as_command_errors() -> Iterator[None]:
    with expecting(SandboxError, ExitStatus.UNREACHABLE), expecting(UnusableDirectory):
        yield
