"""What Galaxy's database says of a job that a wrapped runner has, or had."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, insert, select, update

from accounting.database import in_batches
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.galaxy_tables import (
    GalaxyJob,
    ends_generation,
    epoch_seconds,
    galaxy_now,
    is_note,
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
# With the name of the handler, if that is not the job's own. A queue gives its messages to any.
FINISHING_IN = f"{FINISHING} in "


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


_HISTORY, _METRIC = state_history_table.c, metric_table.c
_ROWS = select(*(job_table.c[name] for name in JobRow._fields)).where(job_table.c.id.in_(bindparam("ids")))
_HISTORIES = (
    select(_HISTORY.job_id, _HISTORY.state, _HISTORY.info, _HISTORY.create_time)
    .where(_HISTORY.job_id.in_(bindparam("ids")))
    .order_by(_HISTORY.id)
)
_LOGGED = (
    select(_METRIC.job_id, _METRIC.metric_name, _METRIC.metric_value)
    .where(_METRIC.plugin == "core", _METRIC.metric_name.in_(bindparam("names")))
    .where(_METRIC.job_id.in_(bindparam("ids")))
    .order_by(_METRIC.id)
)
_ADD_ENTRY = insert(state_history_table)
# Galaxy keeps a deleted job's row locked for as long as its runner takes to kill it.
_UPDATE_ACTIVE_ROW = update(job_table).where(
    job_table.c.id == bindparam("job_id"), job_table.c.state.in_(("queued", "running"))
)


class Records:
    """Reads a job's history again only when its row has changed."""

    def __init__(self) -> None:
        self._known: dict[int, Record] = {}

    def read(self, connection: Connection, job_ids: Collection[int]) -> dict[int, Record]:
        """The rows come first, so that a history is never older than its row."""
        rows = [
            JobRow(*row) for batch in in_batches(job_ids) for row in connection.execute(_ROWS, {"ids": batch})
        ]
        known = self._known
        changed = {row.id for row in rows if row.id not in known or known[row.id].row != row}
        entries = read_histories(connection, changed)
        self._known = {
            row.id: Record(row, entries[row.id]) if row.id in changed else known[row.id] for row in rows
        }
        return self._known


def read_histories(connection: Connection, job_ids: Collection[int]) -> dict[int, list[Entry]]:
    entries = defaultdict(list)
    for batch in in_batches(job_ids):
        for job_id, state, info, made in connection.execute(_HISTORIES, {"ids": batch}):
            entries[job_id].append(Entry(state, info, epoch_seconds(made)))
    return entries


def read_history(connection: Connection, job_id: int) -> list[Entry]:
    return read_histories(connection, [job_id])[job_id]


def write_note(connection: Connection, job_id: int, note: str) -> None:
    """Under a state that no resubmission rule counts."""
    now = galaxy_now()
    if note.startswith((FINISHING, *STOPPING_NOTES)):
        # Or the job's handler would not read its history again.
        connection.execute(_UPDATE_ACTIVE_ROW, {"job_id": job_id, "update_time": now})
    connection.execute(_ADD_ENTRY, {"job_id": job_id, "state": "waiting", "info": note, "create_time": now})


def read_logged(connection: Connection, job_ids: Collection[int], *names: str) -> list[dict[int, int]]:
    """For each of these `core` metrics, what the jobs themselves wrote. A killed job has written nothing."""
    figures: dict[str, dict[int, int]] = {name: {} for name in names}
    for batch in in_batches(job_ids):
        for job_id, name, value in connection.execute(_LOGGED, {"ids": batch, "names": names}):
            if value is not None:
                figures[name][job_id] = int(value)
    return list(figures.values())


def is_taken_from_runner(state: str, entries: Iterable[Entry]) -> bool:
    """Whether the job's end is no longer its runner's to decide: we stopped it, or it is to run anew.

    Or it was deleted while no handler ran. Galaxy would finish such a job as a success, if asked to first.
    """
    is_stopped = False
    for entry in entries:
        is_stopped = is_note(entry, *STOPPING_NOTES) or (is_stopped and entry.state != "queued")
    return is_stopped or state in ("new", "waiting", "deleting")


def entries_of(entries: Iterable[Entry], generation: int) -> list[Entry]:
    """With the one that ended the generation, if any has."""
    own, endings = [], 0
    for entry in entries:
        if endings == generation:
            own.append(entry)
        endings += ends_generation(entry)
    return own


def ending_of(entries: Iterable[Entry], generation: int) -> Entry | None:
    return next(filter(ends_generation, entries_of(entries, generation)), None)


def entries_since_sent(entries: Iterable[Entry], attempt: Attempt) -> list[Entry]:
    """What Galaxy noted before the hand-over belongs to the wait, or to an earlier attempt."""
    own = entries_of(entries, attempt.generation)
    return [each for each in own if ends_generation(each) or each.at >= (attempt.sent_at or 0)]


def first_note(entries: Iterable[Entry], *notes: str) -> Entry | None:
    return next((each for each in entries if is_note(each, *notes)), None)
