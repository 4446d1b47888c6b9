"""`bursar import-gold` on a Gold of a million jobs: the tests' recorded site, with a longer history."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from galaxy_bursar.sandbox.host import scratch_directory, write_secret
from tests.services.postgres import PostgresServer

JOBS = 1_000_000

# By path: one of Galaxy's dependencies installs a package called `tests`, which hides ours.
_SITE = runpy.run_path(str(Path(__file__).parents[1] / "tests/accounting/gold/recorded_site.py"))

# getrusage would report the parent's peak, which survives exec.
_BURSAR_WITH_PEAK = """
import atexit, sys
from galaxy_bursar.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""
_MORE_HISTORY = """
    INSERT INTO g_job (
        g_id, g_job_id, g_user, g_project, g_machine, g_charge, g_stage, g_queue, g_processors,
        g_wall_duration, g_creation_time, g_modification_time, g_deleted
    )
    SELECT n, n, 'dave@example.org', 'genomics', 'hpc', 4 * (1 + n %% 900), 'Charge', 'normal', 4,
        1 + n %% 900, 1705000000 + n, 1705000900 + n, 'False'
    FROM generate_series(100001, 100000 + %(jobs)s) n;

    INSERT INTO g_transaction (
        g_id, g_object, g_action, g_name, g_job_id, g_amount, g_delta, g_account, g_allocation,
        g_creation_time, g_deleted
    )
    SELECT g_id, 'Job', 'Charge', g_id, g_job_id, g_charge, -g_charge, 16, 17, g_modification_time, 'False'
    FROM g_job WHERE g_id > 100000;

    ANALYZE
"""


def _import(label: str, gold_url: str, ledger_url: str, config: Path) -> Figure:
    write_secret(config, json.dumps({"database": ledger_url, "defaults": {"time": "1h"}, "rates": {}}))
    started = time.perf_counter()
    command = [
        sys.executable,
        "-c",
        _BURSAR_WITH_PEAK,
        "import-gold",
        gold_url,
        "--json",
        f"--config={config}",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or (jobs := json.loads(done.stdout)["counts"]["jobs"]) < JOBS:
        raise RuntimeError(f"The import failed: {done.stdout}{done.stderr}")
    [peak_kb] = re.findall(r"VmHWM:\s*(\d+)", done.stderr)
    name = f"{label}: peak memory of importing {JOBS:,} jobs from Gold"
    detail = f"{jobs:,} jobs in {time.perf_counter() - started:.0f} s"
    return Figure.at_most(name, int(peak_kb) / 1024, 300, unit="MB", detail=detail)


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        with PostgresServer(directory / "postgres") as server:
            gold_url = server.create_database()
            _SITE["load_site"](gold_url)
            with _SITE["editing"](gold_url) as cursor:
                cursor.execute(_MORE_HISTORY, {"jobs": JOBS})
            ledgers = {"SQLite": "bursar.sqlite", "PostgreSQL": server.create_database()}
            for label, url in ledgers.items():
                yield _import(label, gold_url, url, directory / "bursar.yml")
    finally:
        shutil.rmtree(directory)
