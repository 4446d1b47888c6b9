"""The one way in which a scheduler's command is run."""

import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from cluster_state.remote import SSH_FAILED, shell_on

DEFAULT_TIMEOUT_SECONDS = 60.0

# Slurm reads these as extra options, so a login script could filter a listing or enlarge a job.
_OPTION_PREFIXES = (
    *("SACCT_", "SBATCH_", "SCANCEL_", "SCONTROL_", "SINFO_", "SQUEUE_"),
    *("SLURM_CLUSTERS", "SLURM_HINT"),
)
# `sbatch` would hand these to the job, and Slurm would store them with it.
SECRET_VARIABLES = ("BURSAR_GALAXY_DATABASE", "GOLDDB", "PGPASSWORD")
_FIXED_FORMATS = {"LC_ALL": "C", "TZ": "UTC", "SLURM_TIME_FORMAT": "%s"}
# At the controller's MaxJobCount, `sbatch` would go on like this for two minutes.
_RETRYING = re.compile(r", (?:sleeping and )?retrying")
_LOOK_SECONDS = 0.25
# A shell exits with this plus the signal that killed its command, and `ssh` passes that on.
_KILLED_IN_SHELL = 128
_LOST_SERVER = re.compile(r"error:.*(connect|contact|database|timed out)", re.IGNORECASE)
# Whatever comes before it was printed by a login script.
_START_OF_OUTPUT = "--- bursar ---\n"


class NoAnswer(Exception):
    """The scheduler did not answer. This never means that there is nothing to report."""


class CommandMissing(NoAnswer):
    """The command could not be started."""


class CommandInterrupted(NoAnswer):
    """The command timed out or was killed, so it may have done its work."""


class CommandFailed(NoAnswer):
    """The command ran, and reported an error."""

    def __init__(self, program: str, stderr: str) -> None:
        self.stderr = stderr.strip()
        super().__init__(f"{program} failed: {self.stderr or 'it gave no reason'}")


def child_environment() -> dict[str, str]:
    """This process's own, without its passwords and without what Slurm would take as options."""
    return {
        name: value
        for name, value in os.environ.items()
        if name not in SECRET_VARIABLES and not name.startswith(_OPTION_PREFIXES)
    }


def run_command(
    arguments: Sequence[str],
    *,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    submits_job: bool = False,
    login: str | None = None,
) -> str:
    """Return the command's output, or raise NoAnswer.

    A job inherits the environment of the command that submits it, so that one keeps its locale and zone.
    With a `login`, the command runs there through `ssh`.
    """
    program = f"{arguments[0]} on {login}" if login else arguments[0]
    environment = child_environment()
    try:
        finished = _run(
            shell_on(login) if login else arguments,
            environment if submits_job else environment | _FIXED_FORMATS,
            _remote_script(arguments, submits_job) if login else None,
            timeout_seconds,
        )
    except subprocess.TimeoutExpired:
        raise CommandInterrupted(f"{program} did not answer within {timeout_seconds:g} seconds") from None
    except OSError as error:
        raise CommandMissing(f"{program} could not be run: {error.strerror}") from None
    if finished.returncode < 0:
        raise CommandInterrupted(f"{program} was killed by signal {-finished.returncode}")
    if login:
        _, has_started, finished.stdout = finished.stdout.partition(_START_OF_OUTPUT)
        if finished.returncode == SSH_FAILED or not has_started:
            raise CommandInterrupted(f"ssh to {login} failed: {finished.stderr.strip() or 'connection lost'}")
    # A site's `sbatch` may be a shell script. Torque's commands use these statuses for their own errors.
    if (login or submits_job) and (number := finished.returncode - _KILLED_IN_SHELL) in range(1, signal.NSIG):
        raise CommandInterrupted(f"{program} was killed by signal {number}")
    # A listing that lost its server looks empty, so the exit status alone is not trusted.
    if finished.returncode or (not finished.stdout and _LOST_SERVER.search(finished.stderr)):
        raise CommandFailed(program, finished.stderr)
    return finished.stdout


def _run(
    command: Sequence[str], environment: dict[str, str], script: str | None, timeout_seconds: float
) -> "subprocess.CompletedProcess[str]":
    """As `subprocess.run`, but a command that says it is waiting for room is ended, as having failed."""
    deadline = time.monotonic() + timeout_seconds
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE if script else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            while True:
                try:
                    # Input can be given only once, so a script gets all the time there is.
                    stdout, stderr = process.communicate(script, timeout_seconds if script else _LOOK_SECONDS)
                    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
                except subprocess.TimeoutExpired as so_far:
                    said = (so_far.stderr or b"").decode(errors="replace")
                    if retrying := _RETRYING.search(said):
                        raise CommandFailed(command[0], said[: retrying.start()]) from None
                    if time.monotonic() >= deadline:
                        raise
        finally:
            # `sudo` may be beyond our signals, which must not pass for a command that never started.
            with suppress(PermissionError):
                process.kill()


def _remote_script(arguments: Sequence[str], submits_job: bool) -> str:
    options = " ".join(f"${{!{prefix}*}}" for prefix in _OPTION_PREFIXES)
    formats = [] if submits_job else [f"{name}={value}" for name, value in _FIXED_FORMATS.items()]
    command = shlex.join(["env", *formats, *arguments])
    # In braces, so that a script that was cut short does not run at all.
    return f"{{ unset {options}; printf %s '{_START_OF_OUTPUT}'; {command} </dev/null; }}\n"
