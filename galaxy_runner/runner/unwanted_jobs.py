"""The jobs that Galaxy no longer wants, read each round from its database, which remembers a deleted job."""

import math
import time
from collections.abc import Collection, Iterator

from galaxy.structured_app import MinimalManagerApp

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.states import UNSENT_STATES, State
from galaxy_runner.galaxy_tables import (
    JOBS,
    GalaxyJob,
    clear_waiting_messages,
    is_unwanted,
    job_table,
    read_jobs,
)
from galaxy_runner.runner.deleted_outputs import delete_jobs_without_outputs

_ACTIVE_STATES = ("new", "queued", "running")
# By key: the unsent attempts whose jobs Galaxy has, each with the time at which that was first seen.
_TakenBack = dict[str, tuple[Attempt, float]]


class UnwantedJobs:
    """Galaxy, as the life cycle's JobOwner."""

    def __init__(self, app: MinimalManagerApp, runner_ids: Collection[str]) -> None:
        self._app = app
        self._session = app.model.context
        self._runner_ids = runner_ids
        self._in_our_care = JOBS.where(
            job_table.c.state.in_(("waiting", "queued", "running")),
            job_table.c.handler == app.config.server_name,
            job_table.c.job_runner_name.in_(runner_ids),
        )
        self.over_limit_keys: set[str] = set()
        self._taken_back: _TakenBack = {}

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        seen_before, self._taken_back = self._taken_back, {}
        if not attempts:
            return set()
        self.over_limit_keys.intersection_update(attempt.key for attempt in attempts)
        delete_jobs_without_outputs(self._app, attempts)
        keys, given_up_ids = set(self.over_limit_keys), set()
        for attempt, job in self._with_jobs(attempts):
            is_unsent = attempt.state in UNSENT_STATES
            if job is None:
                # Lost in a restore of Galaxy's database. Whether one in Slurm is stopped is for a person.
                if is_unsent:
                    keys.add(attempt.key)
            elif is_unsent and job.state in _ACTIVE_STATES and job.runner_id not in self._runner_ids:
                self._note_taken_back(attempt, job, seen_before)
            elif is_unwanted(attempt, job, self._runner_ids):
                keys.add(attempt.key)
                given_up_ids.add(job.id)
        if given_up_ids:
            clear_waiting_messages(self._session.connection(), given_up_ids)
            self._session.commit()
        return keys

    def taken_back(self, longest_seconds: float) -> list[Attempt]:
        """Unsent attempts whose job, in the last round, another runner had or Galaxy had kept this long."""
        before = time.monotonic() - longest_seconds
        return [attempt for attempt, since in self._taken_back.values() if since <= before]

    def _note_taken_back(self, attempt: Attempt, job: GalaxyJob, seen_before: _TakenBack) -> None:
        if job.runner_id is not None:
            self._taken_back[attempt.key] = attempt, -math.inf
        elif attempt.state is State.HELD:
            self._taken_back[attempt.key] = seen_before.get(attempt.key, (attempt, time.monotonic()))

    def _with_jobs(self, attempts: Collection[Attempt]) -> Iterator[tuple[Attempt, GalaxyJob | None]]:
        job_ids = {attempt.galaxy_job_id for attempt in attempts if attempt.galaxy_job_id}
        jobs = self._jobs_in_our_care()
        jobs |= read_jobs(self._session.connection(), job_ids - jobs.keys())
        for attempt in attempts:
            if attempt.galaxy_job_id:
                job = jobs.get(attempt.galaxy_job_id)
                yield attempt, job if job and job.is_job_of(attempt) else None

    def _jobs_in_our_care(self) -> dict[int, GalaxyJob]:
        """Nearly all that a round asks about, in one query."""
        return {row.id: GalaxyJob(*row) for row in self._session.execute(self._in_our_care)}
