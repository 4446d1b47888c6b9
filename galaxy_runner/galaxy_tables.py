"""Galaxy's tables of jobs, for the runner, the page and `reconcile`, without Galaxy's code."""

import time
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    DateTime,
    bindparam,
    column,
    delete,
    select,
    table,
    update,
)

from accounting.database import in_batches
from galaxy_runner.attempts.attempt import Attempt, creation_stamp
from galaxy_runner.attempts.states import UNSENT_STATES
from galaxy_runner.attempts.waivers import FreeRun

job_table = table(
    "job",
    *map(column, ("id", "state", "job_runner_name", "handler", "user_id", "tool_id", "destination_id")),
    *map(column, ("destination_params", "info", "job_runner_external_id", "exit_code", "copied_from_job_id")),
    *map(column, ("tool_version", "dynamic_tool_id")),
    column("create_time", DateTime),
    column("update_time", DateTime),
    column("imported", Boolean),
)
task_table = table("task", column("id"), column("job_id"))
metric_table = table(
    "job_metric_numeric", *map(column, ("id", "job_id", "plugin", "metric_name", "metric_value"))
)
_files = table("dataset", column("id"), column("job_id"))
_outputs = table(
    "history_dataset_association", column("dataset_id"), column("info"), column("update_time", DateTime)
)
_entry_points = table("interactivetool_entry_point", column("job_id"))
# Galaxy has waiting jobs of its own, which no runner has seen yet.
IS_PARKED = (job_table.c.state == "waiting") & job_table.c.job_runner_name.is_not(None)
# In the order of GalaxyJob's fields.
JOBS = select(job_table.c.id, job_table.c.state, job_table.c.job_runner_name, job_table.c.create_time)
_JOBS_BY_ID = JOBS.where(job_table.c.id.in_(bindparam("ids")))
state_history_table = table(
    "job_state_history", *map(column, ("id", "job_id", "state", "info")), column("create_time", DateTime)
)
# Each ends one of a job's generations.
ENDING_STATES = ("ok", "error", "resubmitted")
# So does an entry with this text in the job's history of states. It is stored, so it must never change.
REWOUND = "bursar: stopped for funds"
# And one that starts with this. A FreeRun's fields follow.
RUNS_AGAIN = "bursar: runs again at the site's size: "
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_GIVEN_UP_STATES = ("deleted", "deleting", "error", "failed", "ok", "skipped", "stop", "stopped")


class GalaxyJob(NamedTuple):
    id: int
    state: str
    runner_id: str | None
    create_time: datetime

    def is_job_of(self, attempt: Attempt) -> bool:
        """False in a rebuilt or another Galaxy, where the same id is some other job."""
        return attempt.job_key.endswith(f"-{creation_stamp(epoch_seconds(self.create_time))}")


def read_jobs(connection: Connection, job_ids: Collection[int]) -> dict[int, GalaxyJob]:
    return {
        row.id: GalaxyJob(*row)
        for batch in in_batches(job_ids)
        for row in connection.execute(_JOBS_BY_ID, {"ids": batch})
    }


def ends_generation(entry: Any) -> bool:
    """Of an entry in a job's history of states."""
    return entry.state in ENDING_STATES or is_note(entry, REWOUND, RUNS_AGAIN)


def note_of(free_run: FreeRun) -> str:
    return f"{RUNS_AGAIN}{free_run.key} {free_run.project}".rstrip()


def free_run_in(history: Iterable[Any]) -> FreeRun | None:
    for entry in history:
        if is_note(entry, RUNS_AGAIN):
            key, _, project = entry.info.removeprefix(RUNS_AGAIN).partition(" ")
            return FreeRun(key, project)
    return None


def is_note(entry: Any, *starts: str) -> bool:
    """Galaxy copies a job's message, which a tool may word, into entries of other states than our notes'."""
    return bool(entry.state == "waiting" and entry.info and entry.info.startswith(starts))


def read_noted_keys(connection: Connection, job_ids: Collection[int], start: str) -> list[tuple[int, str]]:
    """For each note of these jobs that starts so, the job's id and the key that follows."""
    entry = state_history_table.c
    query = select(entry.job_id, entry.state, entry.info).where(entry.info.startswith(start))
    return [
        (row.job_id, row.info.removeprefix(start).partition(" ")[0])
        for batch in in_batches(job_ids)
        for row in connection.execute(query.where(entry.job_id.in_(batch)))
        if is_note(row, start)
    ]


def hand_back(connection: Connection, *which: ColumnElement[bool]) -> None:
    """Make parked jobs as they were before their first mapping: rules tell a retry by its parameters."""
    parked = select(job_table.c.id).where(IS_PARKED, *which).order_by(job_table.c.id).with_for_update()
    unmapped = dict.fromkeys(["job_runner_name", "destination_id", "destination_params"])
    for job_ids in in_batches(connection.scalars(parked).all()):
        jobs = update(job_table).where(job_table.c.id.in_(job_ids), IS_PARKED)
        connection.execute(jobs.values(state="new", update_time=galaxy_now(), **unmapped))
        # Galaxy adds them each time that it prepares the job.
        connection.execute(delete(_entry_points).where(_entry_points.c.job_id.in_(job_ids)))
        clear_waiting_messages(connection, job_ids)


def clear_waiting_messages(connection: Connection, job_ids: Collection[int]) -> None:
    """Also from copies of the outputs, which other histories may have by now."""
    for batch in in_batches(job_ids):
        files = select(_files.c.id).where(_files.c.job_id.in_(batch))
        for rows, which in (
            (job_table, job_table.c.id.in_(batch)),
            (_outputs, _outputs.c.dataset_id.in_(files)),
        ):
            waiting = update(rows).where(which, rows.c.info.like("Waiting:%"))
            connection.execute(waiting.values(info=None, update_time=galaxy_now()))


def galaxy_now() -> datetime:
    return galaxy_time(time.time())


def galaxy_time(seconds: float) -> datetime:
    return (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)


def handler_name(server_name: str, runner_id: str) -> str:
    """As attempts have it. One Galaxy process may load the runner under several ids."""
    return f"{server_name}/{runner_id}"


def epoch_seconds(stored: datetime) -> float:
    """Galaxy stores UTC, with no zone."""
    return stored.replace(tzinfo=timezone.utc).timestamp()


def is_unwanted(attempt: Attempt, job: GalaxyJob, our_runner_ids: Collection[str] | None = None) -> bool:
    if job.state == "paused":
        # One that is in Slurm runs on, and is adopted when the job is resumed.
        is_given_up = attempt.state in UNSENT_STATES
    elif job.state in ("queued", "running") and our_runner_ids is not None:
        is_given_up = job.runner_id not in our_runner_ids
    else:
        is_given_up = job.state in _GIVEN_UP_STATES
    return is_given_up and job.is_job_of(attempt)
