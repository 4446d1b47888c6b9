"""Starting, finding again and ending the sandbox's processes, each known by pid and start time."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from galaxy_bursar.sandbox import keeper
from galaxy_bursar.sandbox.errors import SandboxError

T = TypeVar("T")

_RECORD_SUFFIX = ".daemon"


def wait_until(
    probe: Callable[[], T | None], what: str, timeout_seconds: float = 60, interval_seconds: float = 0.1
) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise SandboxError(f"Waited {timeout_seconds:g} s for {what}.")
        time.sleep(interval_seconds)
    return result


def run(
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    *,
    directory: Path | None = None,
    user: str | None = None,
    stdin: str = "",
    check: bool = True,
    timeout_seconds: float = 120,
) -> "subprocess.CompletedProcess[str]":
    """Runs a command to its end, with `environment` added to ours."""
    try:
        result = subprocess.run(
            command,
            env={**os.environ, **(environment or {})},
            cwd=directory,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout_seconds,
            **keeper.as_user(user),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"Cannot run {command[0]}: {error}") from error
    if check and result.returncode:
        output = (result.stderr or result.stdout).strip()
        raise SandboxError(f"{command[0]} failed with status {result.returncode}: {output}")
    return result


@dataclass(frozen=True)
class ProcessIdentity:
    """One process, and never a later one that was given the same pid."""

    pid: int
    start_ticks: int | None
    boot_id: str

    def is_alive(self) -> bool:
        if self.start_ticks is None or self.boot_id != keeper.boot_id():
            return False
        return keeper.start_ticks(self.pid) == self.start_ticks

    def send(self, number: signal.Signals) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait_for_end(self, timeout_seconds: float) -> None:
        wait_until(lambda: not self.is_alive(), f"process {self.pid} to end", timeout_seconds, 0.02)


class Daemon:
    """A server under a keeper. It is recorded in `directory`, so that another process can stop it.

    It ends with the process that started it, unless it is detached.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self.directory = directory
        self.name = name
        self.log_path = directory / f"{name}.log"
        self._record = directory / f"{name}{_RECORD_SUFFIX}"
        self._keeper: subprocess.Popen[bytes] | None = None
        self._log_bytes_before_start = 0

    def start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        *,
        user: str | None = None,
    ) -> None:
        if self.is_running():
            raise SandboxError(f"{self.name} is already running in {self.directory}.")
        self.stop()  # whatever a killed predecessor left
        self.log_path.touch(0o600)
        self._log_bytes_before_start = self.log_path.stat().st_size
        self._start_keeper(command, {**os.environ, **(environment or {})}, user)

    def _start_keeper(self, command: Sequence[str], environment: Mapping[str, str], user: str | None) -> None:
        arguments = [str(self._record), str(os.getpid()), user or "", *command]
        with self.log_path.open("ab") as log:
            started = self._keeper = subprocess.Popen(
                [sys.executable, "-m", keeper.__name__, *arguments],
                env=environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order
            )
        wait_until(lambda: self._record.exists() or started.poll() is not None, self.name, 60, 0.02)

    def wait_until_ready(self, is_ready: Callable[[], bool], timeout_seconds: float = 90) -> None:
        def probe() -> bool:
            if not self.is_running():
                raise SandboxError(f"{self.name} ended while starting.")
            return is_ready()

        try:
            wait_until(probe, f"{self.name} to start", timeout_seconds)
        except SandboxError as error:
            tail = "\n".join(self.log().splitlines()[-20:])
            raise SandboxError(f"{error} The end of {self.log_path}:\n{tail}") from None

    def wait_for_log(self, text: str, timeout_seconds: float) -> None:
        """Waits until the daemon has logged `text` since its latest start."""
        self.wait_until_ready(lambda: text in self.log(self._log_bytes_before_start), timeout_seconds)

    def log(self, skip_bytes: int = 0) -> str:
        return self.log_path.read_bytes()[skip_bytes:].decode(errors="replace")

    @property
    def process(self) -> ProcessIdentity | None:
        return self._recorded("daemon")

    def is_running(self) -> bool:
        process = self.process
        return process is not None and process.is_alive()

    def kill(self) -> None:
        """`kill -9` for the daemon alone. Its children live on until the next `start` or `stop`."""
        if process := self.process:
            process.send(signal.SIGKILL)
            process.wait_for_end(30)

    def stop(self, number: signal.Signals = signal.SIGTERM, grace_seconds: float = 20) -> None:
        """Asks the daemon to end, then kills whatever is left of it and its descendants."""
        if process := self.process:
            process.send(number)
            with contextlib.suppress(SandboxError):
                process.wait_for_end(grace_seconds)
            self.kill()
        if ancestor := self._recorded("keeper"):
            ancestor.send(keeper.END_EVERYTHING)
            ancestor.wait_for_end(30)
        if self._keeper is not None:
            self._keeper.send_signal(keeper.END_EVERYTHING)  # if interrupted before it was recorded
            self._keeper.wait()
            self._keeper = None
        self._record.unlink(missing_ok=True)

    def detach(self) -> None:
        """Lets the daemon outlive the process that started it."""
        if ancestor := self._recorded("keeper"):
            ancestor.send(keeper.DETACH)

    def _recorded(self, role: str) -> ProcessIdentity | None:
        try:
            return ProcessIdentity(*json.loads(self._record.read_text())[role])
        except FileNotFoundError:
            return None


def recorded_daemons(directory: Path) -> list[Daemon]:
    """The daemons of the services in `directory`'s subdirectories, the latest started first."""
    records = sorted(directory.glob(f"*/*{_RECORD_SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns)
    return [Daemon(record.parent, record.stem) for record in records]
