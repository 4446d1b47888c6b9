import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from galaxy_bursar.sandbox.errors import SandboxError
from galaxy_bursar.sandbox.processes import Daemon
from tests.services.waiting import wait_until

# Leaves a process behind in a session of its own, as slurmd does with slurmstepd.
ESCAPING = ["sh", "-c", "(setsid sleep 600 & echo $! > escaped); exec sleep 600"]


def escaped_process(directory):
    path = directory / "escaped"
    return psutil.Process(int(wait_until(lambda: path.exists() and path.read_text(), "the escape")))


def start_from_another_process(directory, then):
    code = (
        "import pathlib; from galaxy_bursar.sandbox.processes import Daemon;"
        f"daemon = Daemon(pathlib.Path({str(directory)!r}), 'd'); daemon.start({ESCAPING}); input(); {then}"
    )
    return subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE)


def test_stop_ends_descendants_even_after_the_daemon_was_killed(tmp_path):
    daemon = Daemon(tmp_path, "d")
    daemon.start(ESCAPING)
    escaped = escaped_process(tmp_path)
    daemon.kill()
    assert not daemon.is_running()
    assert escaped.is_running()
    daemon.stop()
    assert not escaped.is_running()


def test_a_daemon_ends_with_the_process_that_started_it(tmp_path):
    with start_from_another_process(tmp_path, then="") as owner:
        escaped = escaped_process(tmp_path)
        owner.kill()
    assert wait_until(lambda: not escaped.is_running(), "the keeper to notice")


def test_a_detached_daemon_lives_until_another_process_stops_it(tmp_path):
    with start_from_another_process(tmp_path, then="daemon.detach()") as owner:
        escaped = escaped_process(tmp_path)
        owner.communicate(b"\n")
    with pytest.raises(psutil.TimeoutExpired):
        escaped.wait(1.5)
    Daemon(tmp_path, "d").stop()
    assert not escaped.is_running()


@pytest.mark.skipif(not Path("/proc/self/autogroup").exists(), reason="this kernel does not group by session")
def test_a_daemon_is_as_nice_as_the_process_that_started_it(tmp_path):
    then = "import os; os.nice(1); daemon.stop(); daemon.start(['sleep', '600']); daemon.detach()"
    with start_from_another_process(tmp_path, then) as owner:
        owner.communicate(b"\n")
    daemon = Daemon(tmp_path, "d")
    group = Path(f"/proc/{daemon.process.pid}/autogroup").read_text()
    daemon.stop()
    assert int(group.split()[-1]) == min(os.nice(0) + 1, 19)


def test_a_process_that_only_shares_the_pid_is_left_alone(tmp_path):
    daemon = Daemon(tmp_path, "d")
    daemon.start(["sleep", "600"])
    record = json.loads((tmp_path / "d.daemon").read_text())
    earlier = {role: [pid, ticks - 1, boot] for role, (pid, ticks, boot) in record.items()}
    (tmp_path / "earlier.daemon").write_text(json.dumps(earlier))
    Daemon(tmp_path, "earlier").stop()
    assert daemon.is_running()
    daemon.stop()


def test_a_failed_start_shows_the_log(tmp_path):
    daemon = Daemon(tmp_path, "d")
    daemon.start(["sh", "-c", "echo port in use; exit 1"])
    with pytest.raises(SandboxError, match=r"(?s)ended while starting.*port in use"):
        daemon.wait_until_ready(lambda: False)
    daemon.stop()
