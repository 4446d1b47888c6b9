"""What a row of Galaxy's job table says about an attempt. The runner and `reconcile` judge it alike."""

from collections.abc import Collection
from datetime import datetime, timezone
from typing import NamedTuple

from sqlalchemy import Connection, DateTime, column, select, table

from accounting.database import in_batches
from galaxy_runner.dispatch.attempt import UNSENT_STATES, Attempt, creation_stamp

job_table = table(
    "job",
    *map(column, ("id", "state", "job_runner_name", "handler", "user_id", "tool_id", "destination_id")),
    column("create_time", DateTime),
)
# In the order of GalaxyJob's fields.
JOBS = select(job_table.c.id, job_table.c.state, job_table.c.job_runner_name, job_table.c.create_time)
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
        for row in connection.execute(JOBS.where(job_table.c.id.in_(batch)))
    }


def handler_name(server_name: str, runner_id: str) -> str:
    """As attempts have it. One Galaxy process may load the runner under several ids."""
    return f"{server_name}/{runner_id}"


def epoch_seconds(galaxy_time: datetime) -> float:
    """Galaxy stores UTC, with no zone."""
    return galaxy_time.replace(tzinfo=timezone.utc).timestamp()


def is_unwanted(attempt: Attempt, job: GalaxyJob, our_runner_ids: Collection[str] | None = None) -> bool:
    if not job.is_job_of(attempt):
        return False
    if job.state == "paused":
        # One that is in Slurm runs on, and is adopted when the job is resumed.
        return attempt.state in UNSENT_STATES
    if job.state in ("queued", "running") and our_runner_ids is not None:
        return job.runner_id not in our_runner_ids
    return job.state in _GIVEN_UP_STATES
