"""Runs one daemon and stays the ancestor of every process that descends from it.

slurmstepd and Galaxy's local jobs outlive their parents. The keeper is a child subreaper, so they become
its children and can be ended without looking for processes by name. It also ends them if the process that
started it dies, unless it has been detached.

Usage: python -m galaxy_bursar.sandbox.keeper RECORD OWNER_PID USER COMMAND...
"""

import contextlib
import ctypes
import json
import os
import pwd
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil

END_EVERYTHING = signal.SIGTERM
DETACH = signal.SIGUSR1

_PR_SET_CHILD_SUBREAPER = 36
_SIGNALS = {signal.SIGCHLD, END_EVERYTHING, DETACH}


def start_ticks(pid: int) -> int | None:
    """When a process started, in ticks since boot, which no change of the clock moves. None once it ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    # A dying process shows as a zombie while its other threads still hold its ports and locks.
    return None if state == b"Z" and threads <= 1 else started


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def as_user(user: str | None) -> dict[str, Any]:
    """Arguments that make subprocess run a command as that user."""
    if not user:
        return {}
    account = pwd.getpwnam(user)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _write_record(record: Path, daemon_pid: int) -> None:
    pids = {"keeper": os.getpid(), "daemon": daemon_pid}
    content = {role: [pid, start_ticks(pid), boot_id()] for role, pid in pids.items()}
    draft = record.with_suffix(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(record)


def _reap() -> bool:
    """Collects the children that have ended, and tells whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _keep_niceness() -> None:
    """Linux may share the CPUs among sessions first, and a new session's share ignores `nice`."""
    if (niceness := os.nice(0)) > 0:
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(niceness))


def keep(record: Path, owner_pid: int, start_daemon: Callable[[], int]) -> None:
    """`start_daemon` returns the pid of a child that has called `unblock_signals`."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a child subreaper")
    _keep_niceness()
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    daemon_pid = start_daemon()
    ending = detached = False
    try:
        _write_record(record, daemon_pid)
    except OSError as error:
        print(f"Cannot record the daemon, so ending it: {error}", file=sys.stderr)
        ending = True
    while _reap():
        received = signal.sigtimedwait(_SIGNALS, 0.05 if ending else 1)
        number = received.si_signo if received else None
        detached |= number == DETACH
        orphaned = not detached and os.getppid() != owner_pid and DETACH not in signal.sigpending()
        ending |= orphaned or number == END_EVERYTHING
        if ending:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def main(record: str, owner_pid: str, user: str, *command: str) -> None:
    start = partial(subprocess.Popen, command, preexec_fn=unblock_signals, **as_user(user))
    keep(Path(record), int(owner_pid), lambda: start().pid)


if __name__ == "__main__":
    main(*sys.argv[1:])
