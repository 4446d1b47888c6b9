"""The few things that dispatch does in a job's directory, on this host or over `ssh`."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from cluster_state.commands import NoAnswer, run_command


@dataclass(frozen=True)
class LocalFiles:
    directory: Path

    def write_script(self, name: str, text: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")
        (self.directory / name).chmod(0o755)

    def can_enter(self) -> bool:
        return os.access(self.directory, os.X_OK)

    def read_link(self, name: str) -> str | None:
        try:
            return os.readlink(self.directory / name)
        except OSError:
            return None

    def try_link(self, name: str, target: str) -> None:
        """Raises PermissionError if the directory is another user's."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            (self.directory / name).symlink_to(target)

    def try_touch(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.directory / name).touch()

    def read_text(self, name: str) -> str:
        """Empty for a pipe or a device, which a job could put there and which may never end."""
        path = self.directory / name
        try:
            return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        except OSError:
            return ""


@dataclass(frozen=True)
class RemoteFiles:
    """A host that is silent raises NoAnswer, and is never taken for one that has no such file."""

    directory: Path
    login: str

    def write_script(self, name: str, text: str) -> None:
        self._run('mkdir -p "${1%/*}" && printf %s "$2" >"$1" && chmod 755 "$1"', name, text)

    def can_enter(self) -> bool:
        return bool(self._run('[ ! -x "$1" ] || echo yes', ""))

    def read_link(self, name: str) -> str | None:
        return self._run('[ ! -L "$1" ] || readlink "$1"', name).strip() or None

    def try_link(self, name: str, target: str) -> None:
        self._run('ln -sn "$2" "$1" || [ -L "$1" ] || [ ! -e "${1%/*}" ]', name, target)

    def try_touch(self, name: str) -> None:
        with contextlib.suppress(NoAnswer):
            self._run('touch "$1"', name)

    def read_text(self, name: str) -> str:
        return self._run('[ ! -f "$1" ] || [ ! -r "$1" ] || cat "$1"', name)

    def _run(self, script: str, name: str, *values: str) -> str:
        return run_command(["sh", "-c", script, "sh", str(self.directory / name), *values], login=self.login)
