"""Runs some tasks in one allocation. One shell starts them all, so a remote site needs one connection."""

import contextlib
import math
import os
import re
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from cluster_state.commands import CommandInterrupted, child_environment
from cluster_state.remote import shell_on
from replica_exchange.pilots.allocation import Allocation

OUTPUT_FILE = "output.txt"
ERROR_FILE = "error.txt"

_LAST_OUTPUT_SECONDS = 10
_REPORT = re.compile(r"task ended: (\S+) (\d+)$")
_TOO_LATE = re.compile(
    rb"^srun: error: Unable to create step .*already completing or completed", re.MULTILINE
)
# In a job, Slurm's own variables would size every step like the whole job.
_FORGET_OPTIONS = """for name in ${!SLURM_*} ${!SRUN_*}; do
    case $name in SLURM_CONF* | SLURM_JWT | SLURM_MPI_TYPE) ;; *) unset "$name" ;; esac
done"""


@dataclass(frozen=True)
class Task:
    # Relative to the work directory, as are the files that it needs from outside its own.
    directory: str
    needs: Sequence[str]
    command: Sequence[str]
    processes: int
    threads: int
    # Empty where Slurm may choose.
    node: str = ""

    @property
    def cores(self) -> int:
        return self.processes * self.threads


class Batch:
    """Tasks under one shell. The lanes run side by side, and each one's tasks in turn."""

    def __init__(
        self, allocation: Allocation, lanes: Sequence[Sequence[Task]], obsolete: Collection[str] = ()
    ) -> None:
        self.allocation = allocation
        self._lanes = lanes
        self._obsolete = obsolete
        self.tasks = [task for lane in lanes for task in lane]
        self._lock = threading.RLock()
        self._shell: subprocess.Popen[str] | None = None
        self._is_stopped = self._is_over = False
        self._complaints = ""
        self._statuses: dict[str, int | None] = {}
        # By the monotonic clock. A task starts when the one before it in its lane ends.
        self._started_at = 0.0
        self._ended_at: dict[str, float] = {}

    def run(self) -> dict[str, int | None]:
        """The exit status of those that ended, by directory, with their files at home. Raises NoAnswer.

        One that was stopped as hung has None.
        """
        workspace = self.allocation.workspace
        workspace.push([path for task in self.tasks for path in (task.directory, *task.needs)])
        with self._lock:
            if self._is_stopped:
                return {}
            self._started_at = time.monotonic()
            shell = self._shell = subprocess.Popen(
                shell_on(workspace.login),
                env=child_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        self._wait_for(shell)
        if not self._statuses and not self._is_stopped:
            raise CommandInterrupted(self._complaints.strip() or "the shell that starts the tasks was killed")
        if None in self._statuses.values() and workspace.login:
            # Our signal ended only the connection.
            self.allocation.cancel_steps()
        workspace.pull(self._statuses)
        return self._statuses

    def successes(self) -> list[tuple[Task, float]]:
        """So far, each with the seconds that it took."""
        with self._lock:
            return [
                (task, self._ended_at[task.directory] - started_at)
                for task, started_at in self._starts()
                if self._statuses.get(task.directory) == 0
            ]

    def stop_if_hung(self, limit_seconds: Callable[[Task], float | None]) -> None:
        """One shell runs them all, so the other lanes stop too. What they have finished is kept."""
        with self._lock:
            if self._is_stopped or self._shell is None or self._shell.poll() is not None:
                return
            hung = [
                task.directory
                for task, started_at in self._starts()
                if task.directory not in self._statuses
                and time.monotonic() - started_at > (limit_seconds(task) or math.inf)
            ]
            if hung:
                self._statuses |= dict.fromkeys(hung)
                self.stop()

    def came_too_late(self, directory: str) -> bool:
        """Past its time limit a job takes no step, though Slurm lists it as running for up to 30 s more."""
        errors = self.allocation.workspace.home / directory / ERROR_FILE
        return errors.exists() and bool(_TOO_LATE.search(errors.read_bytes()))

    def stop(self) -> None:
        """From another thread. Steps on a remote site end with their pilot."""
        with self._lock:
            self._is_stopped = True
            if self._shell and self._shell.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._shell.pid, signal.SIGTERM)

    def _wait_for(self, shell: "subprocess.Popen[str]") -> None:
        assert shell.stdin
        reader = threading.Thread(target=self._take_reports, args=(shell.stdout,), daemon=True)
        reader.start()
        with contextlib.suppress(BrokenPipeError), shell.stdin:
            shell.stdin.write(self._script())
        shell.wait()
        # When ssh is killed, its ControlMaster keeps the pipe open for as long as the remote shell runs.
        if not self._is_stopped:
            reader.join(_LAST_OUTPUT_SECONDS)
        with self._lock:
            self._is_over = True

    def _take_reports(self, output: IO[str]) -> None:
        with output:
            for line in output:
                with self._lock:
                    if self._is_stopped or self._is_over:
                        return
                    if report := _REPORT.search(line):
                        self._statuses[report[1]] = int(report[2])
                        self._ended_at[report[1]] = time.monotonic()
                    else:
                        self._complaints += line

    def _starts(self) -> Iterator[tuple[Task, float]]:
        """The tasks that have ended or are running."""
        for lane in self._lanes:
            started_at = self._started_at
            for task in lane:
                yield task, started_at
                if task.directory not in self._ended_at:
                    break
                started_at = self._ended_at[task.directory]

    def _script(self) -> str:
        workspace = self.allocation.workspace
        lines = [f"cd {shlex.quote(str(workspace.root))} || exit"]
        if self.allocation.slurm_job_id:
            lines.append(_FORGET_OPTIONS)
        if self._obsolete and workspace.is_copy:
            lines.append(f"rm -rf {shlex.join(self._obsolete)} &")
        lines += ["{\n" + "\n".join(map(self._line, lane)) + "\n} &" for lane in self._lanes]
        # In braces, so that a script that was cut short does not run at all.
        return "{\n" + "\n".join(lines) + "\nwait\n} </dev/null\n"

    def _line(self, task: Task) -> str:
        directory = shlex.quote(task.directory)
        threads = f"OMP_NUM_THREADS={task.threads} OPENMM_CPU_THREADS={task.threads}"
        command = shlex.join([*self._step(task), *task.command])
        start = f"cd {directory} && {threads} exec {command} >{OUTPUT_FILE} 2>{ERROR_FILE}"
        # If the manager has died, reporting fails, and the lane ends.
        return f'({start}); echo "task ended:" {directory} $? || exit'

    def _step(self, task: Task) -> list[str]:
        allocation = self.allocation
        if not allocation.slurm_job_id:
            return []
        return [
            *("srun", f"--jobid={allocation.slurm_job_id}", "--job-name=replica", "--exact"),
            # The step may use the job's memory, and keeps none of it from the others.
            *("--mem=0", "--kill-on-bad-exit", "--export=ALL"),
            *(f"--ntasks={task.processes}", f"--cpus-per-task={task.threads}"),
            f"--nodes=1-{min(task.processes, len(allocation.nodes))}",
            *([f"--nodelist={task.node}"] if task.node else []),
            *allocation.launch.step_options,
        ]
