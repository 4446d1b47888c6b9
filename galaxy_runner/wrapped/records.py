"""What Galaxy's database says of a job that a wrapped runner has, or had."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from accounting.database import in_batches
from galaxy_runner.galaxy_tables import (
    GalaxyJob,
    ends_generation,
    epoch_seconds,
    galaxy_now,
    job_table,
    metric_table,
    state_history_table,
)

# Notes in a job's history of states, made before we have its runner kill it. They must never change.
STOPPING_FOR_FUNDS = "bursar: stopping for funds"
STOPPING_AT_LIMIT = "bursar: stopping at the time limit"
STOPPING_NOTES = (STOPPING_FOR_FUNDS, STOPPING_AT_LIMIT)
# Fetching results takes time, and after a crash in it the runner may be slow to learn of the end again.
FINISHING = "bursar: its runner is finishing it"


class JobRow(NamedTuple):
    id: int
    state: str
    job_runner_name: str | None
    create_time: datetime
    update_time: datetime
    job_runner_external_id: str | None
    exit_code: int | None
    # Set where Galaxy's job cache supplied the result.
    copied_from_job_id: int | None
    info: str | None

    @property
    def is_given_up(self) -> bool:
        """An administrator's stop ends a job as an error."""
        return self.state in ("deleted", "error") and self.exit_code is None

    @property
    def job(self) -> GalaxyJob:
        return GalaxyJob(self.id, self.state, self.job_runner_name, self.create_time)


class Entry(NamedTuple):
    """Of a job's history of states."""

    state: str
    info: str | None
    at: float


class Record(NamedTuple):
    row: JobRow
    entries: Sequence[Entry]


class Records:
    """Reads a job's history again only when its row has changed."""

    def __init__(self) -> None:
        self._known: dict[int, Record] = {}

    def read(self, connection: Connection, job_ids: Collection[int]) -> dict[int, Record]:
        """The rows come first, so that a history is never older than its row."""
        columns = select(*(job_table.c[name] for name in JobRow._fields))
        rows = [
            JobRow(*row)
            for batch in in_batches(job_ids)
            for row in connection.execute(columns.where(job_table.c.id.in_(batch)))
        ]
        known = self._known
        changed = {row.id for row in rows if row.id not in known or known[row.id].row != row}
        entries = read_histories(connection, changed)
        self._known = {
            row.id: Record(row, entries[row.id]) if row.id in changed else known[row.id] for row in rows
        }
        return self._known


def read_histories(connection: Connection, job_ids: Collection[int]) -> dict[int, list[Entry]]:
    history = state_history_table.c
    query = select(history.job_id, history.state, history.info, history.create_time).order_by(history.id)
    entries = defaultdict(list)
    for batch in in_batches(job_ids):
        for job_id, state, info, made in connection.execute(query.where(history.job_id.in_(batch))):
            entries[job_id].append(Entry(state, info, epoch_seconds(made)))
    return entries


def write_note(connection: Connection, job_id: int, note: str) -> None:
    """Under a state that no resubmission rule counts."""
    entry = {"job_id": job_id, "state": "waiting", "info": note, "create_time": galaxy_now()}
    connection.execute(insert(state_history_table), entry)


def read_logged_seconds(connection: Connection, job_ids: Collection[int]) -> dict[int, int]:
    """What the jobs themselves wrote, through Galaxy's `core` metrics. A killed job has written nothing."""
    query = select(metric_table.c.job_id, metric_table.c.metric_value).order_by(metric_table.c.id)
    query = query.where(metric_table.c.plugin == "core", metric_table.c.metric_name == "runtime_seconds")
    return {
        job_id: int(seconds)
        for batch in in_batches(job_ids)
        for job_id, seconds in connection.execute(query.where(metric_table.c.job_id.in_(batch)))
        if seconds is not None
    }


def is_taken_from_runner(state: str, entries: Iterable[Entry]) -> bool:
    """Whether the job's end is no longer its runner's to decide: we stopped it, or it is to run anew.

    Or it was deleted while no handler ran. Galaxy would finish such a job as a success, if asked to first.
    """
    is_stopped = False
    for entry in entries:
        is_stopped = entry.info in STOPPING_NOTES or (is_stopped and entry.state != "queued")
    return is_stopped or state in ("new", "waiting", "deleting")


def entries_of(entries: Iterable[Entry], generation: int) -> list[Entry]:
    """With the one that ended the generation, if any has."""
    own, endings = [], 0
    for entry in entries:
        if endings == generation:
            own.append(entry)
        endings += ends_generation(entry)
    return own
