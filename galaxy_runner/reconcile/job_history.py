"""Galaxy's jobs of a period, a page at a time and by index, since a portal has tens of millions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, case, select

from accounting.database import in_batches, in_pages
from galaxy_runner.galaxy_tables import (
    epoch_seconds,
    galaxy_time,
    job_table,
    read_noted_keys,
    state_history_table,
    task_table,
)
from galaxy_runner.wrapped.hand_overs import SENT
from galaxy_runner.wrapped.records import read_logged

Connect = Callable[[], AbstractContextManager[Connection]]

_JOBS_PER_PAGE = 5000
_job = job_table.c
# Galaxy fetches data in Celery's workers, with no job runner.
_WENT_TO_A_RUNNER = _job.job_runner_name != "celery"
_IS_ORIGINAL = _job.copied_from_job_id.is_(None) & _job.imported.is_not(True)
# With a limit, or PostgreSQL may read the whole history once instead of a few rows for each job.
_SEEN_RUNNING = (
    select(state_history_table.c.id)
    .where(state_history_table.c.job_id == _job.id, state_history_table.c.state == "running")
    .limit(1)
    .scalar_subquery()
)
_HAS_RUN = case(((_job.state == "ok") | _job.exit_code.is_not(None), True), else_=_SEEN_RUNNING.is_not(None))


class EndedJob(NamedTuple):
    id: int
    created_at: float
    runner_id: str
    destination: str
    tool: str
    # By its own `core` metrics, which a killed job lacks.
    cpu_seconds: int


def read_ended_jobs(
    connect: Connect, since: float, until: float, made_since: float
) -> Iterator[list[EndedJob]]:
    """Those that a runner really ran, and that last changed in the period."""
    named = (_job.id, _job.create_time, _job.job_runner_name, _job.destination_id, _job.tool_id)
    query = select(*named, _job.state, _job.update_time, _HAS_RUN.label("has_run")).where(
        _job.update_time < galaxy_time(until), _WENT_TO_A_RUNNER, _IS_ORIGINAL
    )
    for page in _pages(connect, query, max(since, made_since)):
        # Here, or the database might go by its index of states.
        rows = [row for row in page if row.has_run and row.state in ("ok", "error", "deleted", "stopped")]
        with connect() as connection:
            cpu_seconds = _cpu_seconds(connection, [row.id for row in rows])
        yield [
            EndedJob(job_id, created_at, runner_id, destination or "", tool or "", cpu_seconds.get(job_id, 0))
            for job_id, made, runner_id, destination, tool, *_ in rows
            if made and (created_at := epoch_seconds(made)) >= made_since
        ]


def read_keys_since(connect: Connect, since: float) -> Iterator[list[tuple[int, str]]]:
    """The job's id and the key, for each noted hand-over of the jobs that have changed since then."""
    for page in _pages(connect, select(_job.id, _job.update_time), since):
        with connect() as connection:
            noted = read_noted_keys(connection, [row.id for row in page], SENT)
        yield noted


def read_first_tasks(connection: Connection, job_ids: Sequence[int]) -> dict[int, int]:
    """By job, for those that Galaxy split."""
    query = select(task_table.c.job_id, task_table.c.id).order_by(task_table.c.id.desc())
    return {
        job_id: task_id
        for batch in in_batches(job_ids)
        for job_id, task_id in connection.execute(query.where(task_table.c.job_id.in_(batch)))
    }


def _pages(connect: Connect, query: Select[Any], since: float) -> Iterator[Sequence[Row[Any]]]:
    def read(page: Select[Any]) -> Sequence[Row[Any]]:
        with connect() as connection:
            return connection.execute(page).all()

    recent = query.where(_job.update_time >= galaxy_time(since))
    return in_pages(read, recent, _job.update_time, _JOBS_PER_PAGE)


def _cpu_seconds(connection: Connection, job_ids: Sequence[int]) -> dict[int, int]:
    seconds, slots = read_logged(connection, job_ids, "runtime_seconds", "galaxy_slots")
    return {job_id: max(each, 0) * max(slots.get(job_id, 1), 1) for job_id, each in seconds.items()}
