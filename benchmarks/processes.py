"""`bursar` as a whole process, with its time and its peak memory."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

# getrusage would report the parent's peak, which survives exec.
_BURSAR_WITH_PEAK = """
import atexit, sys
from galaxy_bursar.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


class Ran(NamedTuple):
    facts: dict[str, Any]
    seconds: float
    peak_mb: float


def run_bursar(config: Path, *arguments: str) -> Ran:
    command = [sys.executable, "-c", _BURSAR_WITH_PEAK, *arguments, "--json", f"--config={config}"]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(f"bursar {arguments[0]} failed: {done.stdout}{done.stderr}")
    [peak_kb] = re.findall(r"VmHWM:\s*(\d+)", done.stderr)
    return Ran(json.loads(done.stdout), seconds, int(peak_kb) / 1024)
