"""The whole sandbox in one directory: Slurm, a bank with a few projects, and Galaxy."""

import fcntl
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from galaxy_bursar.samples import read_sample
from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.errors import UnusableDirectory
from galaxy_bursar.sandbox.processes import recorded_daemons, run
from galaxy_bursar.sandbox.slurm import SlurmCluster

if TYPE_CHECKING:
    from galaxy_bursar.sandbox.galaxy import GalaxyServer

MEMBER_EMAIL = "member@example.org"
# `bursar init` creates the sample configuration's default project, open to all. The others are the member's.
DEFAULT_PROJECT = "gx_default"
HOURS_BY_PROJECT = {DEFAULT_PROJECT: 1000, "genomics": 5000, "spent": 0}

# Only a directory with this file is ever emptied.
_MARKER = "bursar-sandbox"


@dataclass(frozen=True)
class Sandbox:
    """A Slurm, and a Galaxy whose jobs a bank pays for."""

    slurm: SlurmCluster
    galaxy: "GalaxyServer"
    password: str

    @property
    def environment(self) -> dict[str, str]:
        """What points `bursar` and Slurm's commands at the sandbox."""
        return {"BURSAR_CONFIG": str(self.galaxy.bursar_config), **self.slurm.environment}

    def bursar(self, *arguments: str) -> str:
        return run([sys.executable, "-m", "galaxy_bursar", *arguments], self.environment).stdout


def default_directory() -> Path:
    # Not under the home directory, whose path may be too long for sockets, or on a network file system.
    return Path(f"/tmp/bursar-sandbox-{os.geteuid()}")


def start(directory: Path, report: Callable[[str], None]) -> Sandbox:
    """Starts afresh. The sandbox ends with this process unless detached; a failure leaves only its logs."""
    directory = directory.absolute()
    sandbox = _plan(directory)
    _claim(directory)
    with _locked(directory):
        if any(daemon.is_running() for daemon in recorded_daemons(directory)):
            raise UnusableDirectory(
                f"A sandbox is already up. End it with `bursar sandbox down --directory {directory}`."
            )
        _stop_daemons(directory)
        _empty(directory)
        try:
            report("Starting Slurm: two normal nodes and one with 1 TB")
            sandbox.slurm.start()
            report("Opening the bank")
            _open_bank(sandbox)
            report("Starting Galaxy, which takes about a minute")
            sandbox.galaxy.start()
            sandbox.galaxy.user(MEMBER_EMAIL, sandbox.password)
            # The projects were given to the address before its account was made.
            sandbox.bursar("user", "confirm", MEMBER_EMAIL)
            sandbox.galaxy.admin()  # so that no visitor can register the administrator's address
        except BaseException:
            _stop_daemons(directory)
            raise
    return sandbox


def detach(directory: Path) -> None:
    for daemon in recorded_daemons(directory):
        daemon.detach()


def remove(directory: Path, *, keep_files: bool = False) -> bool:
    """Ends every process of the sandbox, jobs included, and deletes it. False if there was none."""
    if not (directory / _MARKER).exists():
        return False
    _require_ownership(directory)
    with _locked(directory):
        _stop_daemons(directory)
        if not keep_files:
            shutil.rmtree(directory)
    return True


def _plan(directory: Path) -> Sandbox:
    # Before anything starts, and before the import, which needs packages that come with Galaxy.
    host.find_galaxy_program("galaxy-web")
    from galaxy_bursar.sandbox.galaxy import GalaxyServer

    slurm = SlurmCluster(directory / "slurm")
    config = directory / "bank" / "bursar.yml"
    galaxy = GalaxyServer(directory / "galaxy", config, slurm.environment)
    return Sandbox(slurm, galaxy, password=secrets.token_urlsafe(9))


def _open_bank(sandbox: Sandbox) -> None:
    config = sandbox.galaxy.bursar_config
    host.make_directory(config.parent, 0o700)
    host.write_secret(config, read_sample("bursar.yml"))
    sandbox.bursar("init")
    for project, hours in HOURS_BY_PROJECT.items():
        if project != DEFAULT_PROJECT:
            sandbox.bursar("project", "add", project, "--member", MEMBER_EMAIL)
        if hours:
            sandbox.bursar("deposit", "-p", project, "--hours", str(hours))


def _claim(directory: Path) -> None:
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UnusableDirectory(f"Cannot create {directory}: {error.strerror}.") from error
    _require_ownership(directory)
    if not (directory / _MARKER).exists():
        if any(directory.iterdir()):
            raise UnusableDirectory(f"{directory} holds other files. Choose a new or empty directory.")
        host.write_secret(directory / _MARKER, "`bursar sandbox down` deletes this directory.\n")
    directory.chmod(0o755)


def _require_ownership(directory: Path) -> None:
    # Whoever can write there chooses what we run and which processes we end.
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
        raise UnusableDirectory(
            f"{directory} is a link, or another user's, or open to all. Choose another directory."
        )


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    with (directory / _MARKER).open() as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UnusableDirectory(
                f"Another command is starting or stopping the sandbox in {directory}."
            ) from None
        yield


def _stop_daemons(directory: Path) -> None:
    # Nothing is started again from these files, so nothing needs time to save its state.
    for daemon in recorded_daemons(directory):
        daemon.stop(grace_seconds=0)


def _empty(directory: Path) -> None:
    for part in ("slurm", "bank", "galaxy"):
        if (directory / part).exists():
            shutil.rmtree(directory / part)
