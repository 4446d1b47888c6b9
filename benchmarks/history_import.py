"""`bursar import-history` on a Galaxy of a million jobs and on a tenth of it, and the reports on them."""

import json
import runpy
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from benchmarks.processes import Ran, run_bursar
from galaxy_bursar.sandbox.host import scratch_directory, write_secret
from tests.services.postgres import PostgresServer

JOBS = 1_000_000

# By path: one of Galaxy's dependencies installs a package called `tests`, which hides ours.
_OLD_PORTAL = Path(__file__).parents[1] / "tests/galaxy_runner/history_import/old_portal.py"
_JOBS_PER_USER, _GROUPS, _TOOLS = 100, 200, 500
_TIME = {
    "sqlite": "datetime(1700000000 + 30 * n + {}, 'unixepoch') || '.000000'",
    "postgresql": "timestamp '1970-01-01' + (1700000000 + 30 * n + {}) * interval '1 second'",
}
_BYTES = {"sqlite": "CAST({} AS BLOB)", "postgresql": "convert_to({}, 'UTF8')"}
_SECONDS = "(1 + n * 7 % 5000)"
_METRICS = {
    "core": {"galaxy_slots": "1 + n % 8", "galaxy_memory_mb": "4000", "runtime_seconds": _SECONDS}
    | {"start_epoch": "n", "end_epoch": "n"},
    "cgroup": {"memory.peak": "1000000 * (100 + n % 900)", "cpu.stat.usage_usec": f"900000.0 * {_SECONDS}"},
}


def _add_jobs(galaxy: Any, first: int, last: int) -> None:
    """As TPV sends them to Slurm: in 2,000 sizes, each job with four states, seven metrics and an input."""
    at, as_bytes = _TIME[galaxy.engine.name].format, _BYTES[galaxy.engine.name].format

    def insert(table: str, values: dict[str, str], per: int = 1) -> None:
        numbers = f"SELECT {first // per + 1} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last // per}"
        statement = (
            f"WITH RECURSIVE numbers(n) AS ({numbers}) "
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM numbers"
        )
        galaxy.execute(statement if galaxy.engine.name == "sqlite" else statement.replace("%", "%%"))

    params = (
        """'{"tmp_dir": true, "metadata_strategy": "extended", "singularity_enabled": true, """
        """"native_specification": "--partition=normal --time=48:00:00 --ntasks=' || (1 + n % 8) || """
        """' --mem=' || (1000 + n % 2000) || ' --comment=job' || n || '"}'"""
    )
    user = {"id": "n", "email": "'user' || n || '@example.org'", "password": "'x'", "create_time": at(0)}
    insert("galaxy_user", user | {"active": "true"}, per=_JOBS_PER_USER)
    insert("user_group_association", {"user_id": "n", "group_id": f"1 + n % {_GROUPS}"}, per=_JOBS_PER_USER)
    job = {"id": "n", "create_time": at(0), "update_time": at(f"20 + {_SECONDS}"), "state": "'ok'"}
    job |= {"user_id": f"1 + n * 31 % {last // _JOBS_PER_USER}", "tool_version": "'1.0'", "imported": "false"}
    job |= {"tool_id": f"'shed.example.org/repos/iuc/suite/tool' || (n % {_TOOLS}) || '/1.0'"}
    job |= {
        "job_runner_name": "'slurm'",
        "destination_id": "'normal'",
        "destination_params": as_bytes(params),
    }
    insert("job", job)
    for state, after in {"new": 0, "queued": 1, "running": 10, "ok": f"20 + {_SECONDS}"}.items():
        insert("job_state_history", {"job_id": "n", "state": f"'{state}'", "create_time": at(after)})
    for plugin, metrics in _METRICS.items():
        for name, value in metrics.items():
            named = {"job_id": "n", "plugin": f"'{plugin}'", "metric_name": f"'{name}'"}
            insert("job_metric_numeric", named | {"metric_value": value})
    insert("dataset", {"id": "n", "state": "'ok'", "file_size": "1000 * n"})
    insert("history_dataset_association", {"id": "n", "dataset_id": "n", "validated_state": "'unknown'"})
    insert("job_to_input_dataset", {"job_id": "n", "dataset_id": "n"})
    galaxy.execute("ANALYZE")


def _commands(directory: Path, galaxy_url: str, books_url: str, jobs: int) -> dict[str, Ran]:
    config, proposal = directory / "bursar.yml", directory / "new.yml"
    settings = {"database": books_url, "defaults": {"time": "1h"}}
    write_secret(config, json.dumps(settings))
    write_secret(proposal, json.dumps(settings | {"rates": {"memory_gb": 1}}))
    run_bursar(config, "init")
    ran = {
        "import-history": run_bursar(config, "import-history", f"--galaxy-database={galaxy_url}"),
        "report": run_bursar(config, "report", "--start=2020-01-01", f"--output={directory}/report.html"),
        "what-if": run_bursar(config, "what-if", str(proposal), "--offline"),
    }
    counts = {ran[name].facts["imported"]["all_jobs"] for name in ("report", "what-if")}
    if counts | {ran["import-history"].facts["known"]["with_peak_memory"]} != {jobs}:
        raise RuntimeError(f"Not all {jobs:,} jobs were imported: {ran['import-history'].facts}")
    return ran


def _figures(label: str, directory: Path, urls: list[str]) -> Iterator[Figure]:
    galaxy = runpy.run_path(str(_OLD_PORTAL))["OldPortal"](urls[0])
    galaxy.add("galaxy_group", *({"id": each, "name": f"lab{each}"} for each in range(1, _GROUPS + 1)))
    _add_jobs(galaxy, 0, JOBS // 10)
    tenth = _commands(directory, galaxy.url, urls[1], JOBS // 10)
    _add_jobs(galaxy, JOBS // 10, JOBS)
    galaxy.engine.dispose()
    for command, ran in _commands(directory, galaxy.url, urls[2], JOBS).items():
        name, baseline = f"{label}: {command} with {JOBS:,} jobs", tenth[command].seconds
        detail = f"{ran.seconds:.1f} s against {baseline:.1f} s"
        yield Figure.at_most(f"{name}, against a tenth", ran.seconds / baseline, 12, detail=detail)
        yield Figure.at_most(f"{name}, peak memory", ran.peak_mb, 300, unit="MB")


def figures() -> Iterator[Figure]:
    directory = scratch_directory("bench")
    try:
        files = [f"sqlite:///{directory}/{name}.sqlite" for name in ("galaxy", "tenth", "all")]
        yield from _figures("SQLite", directory, files)
        with PostgresServer(directory / "postgres") as server:
            yield from _figures("PostgreSQL", directory, [server.create_database() for _ in files])
    finally:
        shutil.rmtree(directory)
