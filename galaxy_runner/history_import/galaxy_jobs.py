"""Reads Galaxy's past jobs, the newest first. Every statement goes by an index, and reads one page."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, column, func, select, table

from accounting.database import in_batches
from galaxy_runner.galaxy_tables import epoch_seconds, job_table
from galaxy_runner.galaxy_usage import Metrics, read_input_bytes, read_metrics
from galaxy_runner.history_import.asked import asked_by
from galaxy_runner.history_import.last_run import last_run
from galaxy_runner.policy.request import HOUSEKEEPING_TOOL_IDS
from galaxy_runner.sizing.run_times import tool_family
from galaxy_runner.wrapped.records import read_histories

_ENDED_STATES = ("ok", "error", "failed", "deleted", "deleted_new", "stopped", "skipped")


class Listed(NamedTuple):
    """As much of a job as tells whether to import it."""

    id: int
    create_time: datetime | None
    state: str | None
    user_id: int | None
    job_runner_name: str | None
    copied_from_job_id: int | None
    imported: bool | None

    @property
    def created_at(self) -> float:
        return epoch_seconds(self.create_time) if self.create_time else 0

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED_STATES

    @property
    def is_copy(self) -> bool:
        """From the job cache, or in a history from another Galaxy. It has its original's metrics."""
        return self.copied_from_job_id is not None or bool(self.imported)

    @property
    def went_to_a_runner(self) -> bool:
        """Galaxy fetches data in Celery's workers, and rearranges collections by itself."""
        return self.job_runner_name not in (None, "celery") and self.state != "skipped"


_JOB = job_table.c
_LISTED = select(*_JOB[Listed._fields]).where(_JOB.id < bindparam("below")).order_by(_JOB.id.desc())
_OUTPUT = table("job_to_output_dataset", column("job_id"), column("dataset_id")).c
_CONVERTED = table("implicitly_converted_dataset_association", column("hda_id")).c
_CONVERSIONS = select(_OUTPUT.job_id).where(
    _OUTPUT.job_id.in_(bindparam("ids")), _OUTPUT.dataset_id == _CONVERTED.hda_id
)
# Galaxy does not store a tool's type, but its data sources and expression tools each run one script.
_COMMAND = column("command_line", Text)
_RUNS_GALAXYS_SCRIPT = _COMMAND.contains("/data_source.py'", autoescape=True) | _COMMAND.contains(
    "python _evaluate_expression_.py", autoescape=True
)
_DETAILS = select(
    *_JOB["id", "tool_id", "tool_version", "dynamic_tool_id", "destination_id", "destination_params"],
    *_JOB["exit_code", "update_time"],
    _RUNS_GALAXYS_SCRIPT,
).where(_JOB.id.in_(bindparam("ids")))


def id_range(connection: Connection) -> range:
    first, last = (connection.scalar(select(end(_JOB.id))) for end in (func.min, func.max))
    return range(0) if first is None or last is None else range(first, last + 1)


def list_jobs(connection: Connection, below_id: int, count: int) -> list[Listed]:
    return [Listed(*row) for row in connection.execute(_LISTED.limit(count), {"below": below_id})]


def read_past_jobs(connection: Connection, jobs: Sequence[Listed]) -> dict[Listed, dict[str, Any]]:
    """Those that ran, each as a row of the imported jobs without its account."""
    by_id, now = {job.id: job for job in jobs}, time.time()
    histories, metrics = read_histories(connection, by_id), read_metrics(connection, by_id)
    input_bytes = read_input_bytes(connection, by_id)
    found = {}
    for batch in in_batches(by_id):
        conversions = set(connection.scalars(_CONVERSIONS, {"ids": batch}))
        for row in connection.execute(_DETAILS, {"ids": batch}).all():
            job_id, tool, version, dynamic_tool_id, destination, params, exit_code, updated, is_script = row
            job, logged = by_id[job_id], metrics[job_id]
            run = last_run(job.state or "", histories.get(job_id, ()))
            if not (run.has_succeeded or run.was_seen_running or exit_code is not None or any(logged)):
                continue
            asked, tool = asked_by(params), _storable(tool)
            cpus, memory_mb = asked.cpus or logged.cpus, asked.memory_mb or logged.memory_mb
            seconds, timed_by = _run_time(logged, run.seconds)
            logged = logged.of_its_own(logged.cpus or cpus, memory_mb, seconds)
            # Users who write a tool choose its id too.
            is_own_tool = dynamic_tool_id is not None
            is_housekeeping = not is_own_tool and (
                tool in HOUSEKEEPING_TOOL_IDS or is_script or job_id in conversions
            )
            found[job] = {
                "galaxy_job_id": job_id,
                "created_at": job.created_at,
                "ended_at": run.ended_at or (epoch_seconds(updated) if updated else job.created_at),
                "imported_at": now,
                "has_succeeded": run.has_succeeded,
                "tool": tool,
                "tool_family": "" if is_own_tool else tool_family(tool),
                "tool_version": _storable(version),
                "destination": _storable(destination),
                "free_because": "destination" if asked.is_free else "housekeeping" if is_housekeeping else "",
                "native_spec": asked.native_spec,
                "cpus": cpus,
                "nodes": asked.nodes,
                "gpus": asked.gpus,
                "asked_mb": memory_mb,
                "asked_seconds": asked.seconds,
                "input_bytes": input_bytes[job_id],
                "elapsed_seconds": seconds,
                "timed_by": timed_by,
                "peak_mb": logged.peak_mb,
                "cpu_seconds": logged.cpu_seconds,
                "measured_by": logged.measured_by,
            }
    return found


def _run_time(logged: Metrics, seen_seconds: int | None) -> tuple[int | None, str]:
    """A job that ran pays for a second at least."""
    if logged.elapsed_seconds is not None:
        return max(logged.elapsed_seconds, 1), "metrics"
    return (None, "") if seen_seconds is None else (max(seen_seconds, 1), "states")


def _storable(text: str | None) -> str:
    """SQLite can hold a character that PostgreSQL cannot."""
    return (text or "").replace("\0", "")
