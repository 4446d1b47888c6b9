"""A submission's part of the job's directory: its launcher, its start marker and a log of its runs."""

import contextlib
import errno
import os
import re
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

from accounting.bank import Resources, Run
from cluster_state.commands import SECRET_VARIABLES, NoAnswer, run_command
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, join_external_id, split_external_id

# Gives an attempt's directory to a Unix user, where jobs run as the real user.
Chown = Callable[[Attempt, int], None]

LEARNED_MEMORY_VARIABLE = "BURSAR_MEMORY_MB"
_MARKER = "owner"
_FENCE = "given-up"
_NO_SUCH_LINK = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ELOOP, errno.EACCES)
_CLOCK_SLACK_SECONDS = 60
_OUTCOME_BY_NOTICE = {
    "DUE TO TIME LIMIT": Outcome.TIMEOUT,
    "DUE TO PREEMPTION": Outcome.PREEMPTED,
    "DUE TO NODE FAILURE": Outcome.NODE_FAIL,
    "CANCELLED AT": Outcome.CANCELLED,
}
# The job can write here too, so numbers are no longer than true ones.
_START = re.compile(
    r"start\|(\d{1,10})\|((?:\d{1,5}(?:\(x\d{1,5}\))?(?:,|(?=\|)))+)"
    r"\|(\d{0,9})\|(\d{0,9})\|([^|]*)\|([^|]*)\|(\d{1,5})"
)
_END = re.compile(r"end\|(\d{1,10})\|(\d{1,3})\|(.*)")
_CPUS_ON_NODES = re.compile(r"(\d+)(?:\(x(\d+)\))?")


@dataclass(frozen=True)
class LoggedRun:
    """A run in the launcher's log. One that was killed outright has no outcome and no seconds."""

    run: Run
    restart: int
    outcome: Outcome | None = None


class JobDirectory:
    """The files of an attempt's latest submission. Where they are out of reach, a use raises NoAnswer."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._directory = Path(attempt.directory, "bursar", attempt.token)
        self.launcher = self._directory / "launch.sh"
        login = attempt.login
        self._files = RemoteFiles(self._directory, login) if login else LocalFiles(self._directory)

    def write_launcher(self, job_script: str, stderr_file: str) -> None:
        paths = {"trace": str(self._directory), "stderr_file": stderr_file, "job_script": job_script}
        settings = "".join(f"{name}={shlex.quote(path)}\n" for name, path in paths.items())
        # slurm-drmaa exports the handler's whole environment.
        settings += f"unset {' '.join(SECRET_VARIABLES)}\n"
        if self._attempt.site_memory_mb and (given := self._attempt.resources):
            settings += f"export {LEARNED_MEMORY_VARIABLE}={given.memory_mb}\n"
        body = files(__package__).joinpath("launcher.sh").read_text(encoding="utf-8")
        # bash, because dash drops exported functions, such as `module`, from the job's environment.
        self._files.write_script(self.launcher.name, f"#!/bin/bash\n{settings}\n{body}")

    @property
    def started_job_id(self) -> str | None:
        """The id of the Slurm job that started, if one is known to have."""
        target = self._files.read_link(_MARKER)
        if target is None or target == _FENCE:
            return None
        if self._attempt.login:
            return join_external_id(split_external_id(target)[0], self._attempt.clusters[0])
        return target if self._attempt.clusters else split_external_id(target)[0]

    @property
    def never_started(self) -> bool:
        """Whether the directory can be read and has no job's marker. One that is gone proves nothing."""
        return self._files.can_enter() and self.started_job_id is None

    @property
    def is_fenced(self) -> bool:
        return self._files.read_link(_MARKER) == _FENCE

    def fence(self, chown: Chown | None = None, has_ended: bool = False) -> bool:
        """Keep this submission from ever starting. False if it has started already, or may yet."""
        try:
            # A directory that is gone cannot be started in.
            self._files.try_link(_MARKER, _FENCE)
            return self.started_job_id is None
        except PermissionError:
            return chown is not None and self._fence_real_users(chown)
        except OSError as error:
            # A marker would have been reported first. What has ended cannot arrive once there is room.
            return has_ended and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS)
        except NoAnswer:
            return False

    def _fence_real_users(self, chown: Chown) -> bool:
        chown(self._attempt, os.getuid())
        is_fenced = self.fence()
        if not is_fenced:
            chown(self._attempt, self._attempt.unix_uid)  # The job got there first, and needs its directory.
        return is_fenced

    def close(self) -> None:
        """Keep a later `scontrol requeue` from running the job again over its results."""
        self._files.try_touch("closed")

    def logged_runs(self) -> list[LoggedRun]:
        lines = self._files.read_text("runs").splitlines()
        if sum(map(bool, map(_END.fullmatch, lines))) > sum(map(bool, map(_START.fullmatch, lines))):
            return []  # The job has written to it, and the launcher has added the true end.
        runs: list[LoggedRun] = []
        started_at = None
        for line in lines:
            if start := _START.fullmatch(line):
                started_at = int(start[1])
                runs.append(LoggedRun(Run(self._resources(start), 0), restart=int(start[7])))
            elif (end := _END.fullmatch(line)) and started_at is not None:
                run = replace(runs[-1].run, seconds=self._bounded(int(end[1]) - started_at))
                runs[-1] = replace(runs[-1], run=run, outcome=_outcome(int(end[2]), notice=end[3]))
                started_at = None
        # Nor can it have run for longer than it has existed, unless the clock was set back.
        age_seconds = time.time() - self._attempt.created_at
        return (
            [] if 0 <= age_seconds < sum(each.run.seconds for each in runs) - _CLOCK_SLACK_SECONDS else runs
        )

    def _bounded(self, seconds: int) -> int:
        """The log cannot see suspension or a clock step; the time limit bounds what they could add."""
        limit_is_ours = self._attempt.billing is not Billing.OBSERVED
        return max(0, min(seconds, self._attempt.seconds) if limit_is_ours else seconds)

    def _resources(self, start: re.Match[str]) -> Resources:
        groups = [(int(cpus), int(nodes or 1)) for cpus, nodes in _CPUS_ON_NODES.findall(start[2])]
        cpus = sum(cpus * nodes for cpus, nodes in groups)
        nodes = sum(nodes for _, nodes in groups)
        asked = self._attempt.resources or Resources(cpus)
        return Resources(
            cpus=cpus,
            nodes=nodes,
            memory_mb=int(start[3] or 0) * nodes or int(start[4] or 0) * cpus or asked.memory_mb,
            gpus=asked.gpus,
            partition=start[5] or asked.partition,
            qos=start[6] or asked.qos,
            destination=rated_destination(self._attempt),
        )


def rated_destination(attempt: Attempt) -> str | None:
    """That of its hold, since Slurm knows nothing of destinations."""
    return attempt.resources.destination if attempt.resources else attempt.destination or None


def _outcome(exit_status: int, notice: str) -> Outcome:
    for phrase, outcome in _OUTCOME_BY_NOTICE.items():
        if phrase in notice:
            return outcome
    return Outcome.FAILED if exit_status else Outcome.COMPLETED


@dataclass(frozen=True)
class LocalFiles:
    """The files of a job on a file system that this host has."""

    directory: Path

    def write_script(self, name: str, text: str) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")
        (self.directory / name).chmod(0o755)

    def can_enter(self) -> bool:
        return os.access(self.directory, os.X_OK)

    def read_link(self, name: str) -> str | None:
        """A link's target. A file system that fails raises NoAnswer, and is not taken to lack the link."""
        try:
            return os.readlink(self.directory / name)
        except OSError as error:
            if error.errno in _NO_SUCH_LINK:
                return None
            raise NoAnswer(str(error)) from None

    def try_link(self, name: str, target: str) -> None:
        """Raises PermissionError if the directory is another user's."""
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            (self.directory / name).symlink_to(target)

    def try_touch(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self.directory / name).touch()

    def read_text(self, name: str) -> str:
        """A regular file's text. A job could put a pipe or a device there, which may never end."""
        path = self.directory / name
        try:
            return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
        except OSError:
            return ""


@dataclass(frozen=True)
class RemoteFiles:
    """The files of a job behind `ssh`. A silent host raises NoAnswer, and is not taken to lack a file."""

    directory: Path
    login: str

    def write_script(self, name: str, text: str) -> None:
        self._run('mkdir -p "${1%/*}" && printf %s "$2" >"$1" && chmod 755 "$1"', name, text)

    def can_enter(self) -> bool:
        return bool(self._run('[ ! -x "$1" ] || echo yes', ""))

    def read_link(self, name: str) -> str | None:
        # `test -L` would take a file system that fails for one that lacks the link.
        script = 'readlink "$1" || ! LC_ALL=C ls -d "$1" 2>&1 >/dev/null | grep -Ev "$2" >&2'
        no_such_link = "No such file|Not a directory|Too many levels|Permission denied"
        return self._run(script, name, no_such_link).strip() or None

    def try_link(self, name: str, target: str) -> None:
        self._run('ln -sn "$2" "$1" || [ -L "$1" ] || [ ! -e "${1%/*}" ]', name, target)

    def try_touch(self, name: str) -> None:
        with contextlib.suppress(NoAnswer):
            self._run('touch "$1"', name)

    def read_text(self, name: str) -> str:
        return self._run('[ ! -f "$1" ] || [ ! -r "$1" ] || cat "$1"', name)

    def _run(self, script: str, name: str, *values: str) -> str:
        return run_command(["sh", "-c", script, "sh", str(self.directory / name), *values], login=self.login)
