"""A site's copy of the work directory: staging files to it and back, and the manager's heartbeat in it."""

import contextlib
import shlex
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from tempfile import NamedTemporaryFile

from cluster_state.commands import CommandFailed, NoAnswer, run_command
from cluster_state.remote import ssh_program
from replica_exchange.errors import BadInput

INPUTS = "inputs"
SEGMENTS = "segments"

# rsync gives up after this long without traffic. A large file may take far longer in all.
_SILENCE_SECONDS = 120
_LONGEST_TRANSFER_SECONDS = 6 * 3600

_BEATS_PER_IDLE_TIME = 6
# Renamed into place, since a pilot may be reading.
_INSTALL = 'mkdir -p "${1%/*}" && printf %s "$2" >"$1.new" && chmod "$3" "$1.new" && mv "$1.new" "$1"'


@dataclass(frozen=True)
class Workspace:
    """The work directory, at `home` here and `root` there. A site that does not answer raises NoAnswer."""

    home: Path
    root: Path
    login: str | None = None
    # Two pilots of one site would both send the inputs.
    _pushing: threading.Lock = field(default_factory=threading.Lock, compare=False, repr=False)

    @property
    def is_copy(self) -> bool:
        return bool(self.login) or self.root != self.home

    def run(self, script: str, *values: str) -> str:
        return run_command(["sh", "-c", script, "sh", *values], login=self.login)

    def push(self, paths: Collection[str]) -> None:
        """Sends only what the site lacks."""
        with self._pushing:
            self._copy(paths, f"{self.home}/", self._address)

    def pull(self, paths: Collection[str]) -> None:
        self._copy(paths, self._address, f"{self.home}/")

    def clear(self) -> None:
        """Every result is at home already."""
        if self.is_copy:
            self.run('rm -rf "$@"', str(self.root / INPUTS), str(self.root / SEGMENTS))

    @property
    def _address(self) -> str:
        return f"{self.login}:{self.root}/" if self.login else f"{self.root}/"

    def _copy(self, paths: Collection[str], source: str, destination: str) -> None:
        if not paths or not self.is_copy:
            return
        with NamedTemporaryFile("w", encoding="utf-8") as listing:
            listing.write("\n".join(paths))
            listing.flush()
            command = [
                *("rsync", "--recursive", "--links", "--safe-links", "--times", "--perms", "--protect-args"),
                f"--timeout={_SILENCE_SECONDS}",
                f"--rsh={shlex.join(ssh_program())}",
                f"--files-from={listing.name}",
            ]
            run_command([*command, "--", source, destination], timeout_seconds=_LONGEST_TRANSFER_SECONDS)


def pilot_directory(workspace: Workspace) -> Path:
    return workspace.root / "pilots"


class Heartbeat:
    """A file that tells a site's pilots that the manager lives; without it they end themselves.

    It has its own thread, so that no other site's silence, nor the database's, holds it up.
    """

    def __init__(self, workspace: Workspace, idle_seconds: int) -> None:
        self._workspace = workspace
        self._idle_seconds = idle_seconds
        self._file = str(pilot_directory(workspace) / "heartbeat")
        self._stopping = threading.Event()

    def start(self) -> None:
        script = files(__package__).joinpath("pilot.sh").read_text(encoding="utf-8")
        try:
            self._workspace.run(_INSTALL, str(pilot_directory(self._workspace) / "pilot.sh"), script, "755")
            self._workspace.run(_INSTALL, self._file, str(self._idle_seconds), "644")
        except CommandFailed as failure:
            raise BadInput(f"The pilots' directory cannot be written: {failure.stderr}.") from None
        threading.Thread(target=self._beat, name="heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _beat(self) -> None:
        while not self._stopping.wait(self._idle_seconds / _BEATS_PER_IDLE_TIME):
            with contextlib.suppress(NoAnswer):
                self._workspace.run('touch -c "$1"', self._file)
