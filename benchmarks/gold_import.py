"""`bursar import-gold` on a Gold of a million jobs: the tests' recorded site, with a longer history."""

import json
import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.processes import run_bursar
from galaxy_bursar.sandbox.host import scratch_directory, write_secret
from tests.services.postgres import PostgresServer

JOBS = 1_000_000

# By path: one of Galaxy's dependencies installs a package called `tests`, which hides ours.
_SITE = runpy.run_path(str(Path(__file__).parents[1] / "tests/accounting/gold/recorded_site.py"))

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
    ran = run_bursar(config, "import-gold", gold_url)
    if (jobs := ran.facts["counts"]["jobs"]) < JOBS:
        raise RuntimeError(f"Not all jobs were imported: {ran.facts}")
    name = f"{label}: peak memory of importing {JOBS:,} jobs from Gold"
    return Figure.at_most(name, ran.peak_mb, 300, unit="MB", detail=f"{jobs:,} jobs in {ran.seconds:.0f} s")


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
