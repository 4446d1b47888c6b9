"""How workflow runs stand in Galaxy. The books know only of the jobs that have reached one of our runners."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, column, select, table, union

from accounting.database import in_batches
from galaxy_runner.galaxy_tables import job_table

_links = table(
    "workflow_invocation_to_subworkflow_invocation_association",
    *map(column, ("workflow_invocation_id", "subworkflow_invocation_id")),
)
_steps = table(
    "workflow_invocation_step",
    *map(column, ("workflow_invocation_id", "job_id", "implicit_collection_jobs_id")),
)
_mapped = table(
    "implicit_collection_jobs_job_association", *map(column, ("implicit_collection_jobs_id", "job_id"))
)

# Galaxy has made all the jobs of such a run.
SCHEDULED_STATES = ("scheduled", "completed")
# By the state of a run or of one of its jobs. The first that applies is the run's status.
_STATUSES = {
    "cancelled": {"cancelled", "cancelling"},
    "in progress": {
        "new",
        "ready",
        "requires_materialization",
        "waiting",
        "queued",
        "running",
        "resubmitted",
    },
    "failed": {"failed", "error"},
    "paused": {"paused"},
    "incomplete": {"deleted", "deleting", "stop", "stopped"},
}


class Progress(NamedTuple):
    status: str
    # Whether Galaxy's job cache has spared it any work.
    has_cached_jobs: bool


def read_progress(galaxy: Connection, runs: Collection[Any]) -> dict[int, Progress]:
    """Of rows of invocations, by id, with their subworkflows."""
    states: dict[int, set[str]] = defaultdict(set)
    cached = set()
    outermost = _with_subworkflows(galaxy, [run.id for run in runs])
    jobs = select(
        _steps.c.workflow_invocation_id, job_table.c.state, job_table.c.copied_from_job_id.is_not(None)
    )
    for batch in in_batches(outermost, 400):
        of_batch = jobs.where(_steps.c.workflow_invocation_id.in_(batch))
        of_mapped_steps = of_batch.where(
            _mapped.c.implicit_collection_jobs_id == _steps.c.implicit_collection_jobs_id,
            job_table.c.id == _mapped.c.job_id,
        )
        for run_id, state, is_cached in galaxy.execute(
            union(of_batch.where(job_table.c.id == _steps.c.job_id), of_mapped_steps)
        ):
            states[outermost[run_id]].add(state)
            if is_cached:
                cached.add(outermost[run_id])
    return {run.id: Progress(_status(run.state, states[run.id]), run.id in cached) for run in runs}


def _status(run_state: str, job_states: set[str]) -> str:
    # A run that waits for a paused job is still being scheduled, but will not move by itself.
    is_stalled = "paused" in job_states and run_state == "ready"
    states = job_states if is_stalled else {run_state, *job_states}
    return next((status for status, signs in _STATUSES.items() if signs & states), "completed")


def _with_subworkflows(galaxy: Connection, run_ids: Collection[int]) -> dict[int, int]:
    """These runs and all within them, each with the one that it is part of."""
    level = outermost = {run_id: run_id for run_id in run_ids}
    while level := {
        inner: level[outer]
        for batch in in_batches(level)
        for outer, inner in galaxy.execute(select(_links).where(_links.c.workflow_invocation_id.in_(batch)))
    }:
        outermost = outermost | level
    return outermost
