"""Answers dispatch's questions from Galaxy's database, which unlike Galaxy remembers a deleted job."""

import math
import pwd
import time
from collections.abc import Collection

from galaxy import model
from galaxy.structured_app import MinimalManagerApp
from galaxy.util.path import external_chown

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


class GalaxyPortal:
    def __init__(self, app: MinimalManagerApp, runner_ids: Collection[str]) -> None:
        self._app = app
        self._session = app.model.context
        self._runner_ids = runner_ids
        self.over_limit_keys: set[str] = set()
        # By key: the unsent attempts whose jobs Galaxy has, each with the time at which that was first seen.
        self._taken_back: dict[str, tuple[Attempt, float]] = {}

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        seen_before, self._taken_back = self._taken_back, {}
        if not attempts:
            return set()
        self.over_limit_keys.intersection_update(attempt.key for attempt in attempts)
        by_job = [(job_id, attempt) for attempt in attempts if (job_id := attempt.galaxy_job_id)]
        delete_jobs_without_outputs(self._app, attempts)
        jobs = self._jobs_in_our_care()
        jobs |= read_jobs(self._session.connection(), {job_id for job_id, _ in by_job} - jobs.keys())
        keys, given_up_ids = set(self.over_limit_keys), set()
        for job_id, attempt in by_job:
            job, is_unsent = jobs.get(job_id), attempt.state in UNSENT_STATES
            if job is None or not job.is_job_of(attempt):
                # Lost in a restore of Galaxy's database. Whether one in Slurm is stopped is for a person.
                if is_unsent:
                    keys.add(attempt.key)
            elif is_unsent and job.state in _ACTIVE_STATES and job.runner_id not in self._runner_ids:
                if job.runner_id is not None:
                    self._taken_back[attempt.key] = attempt, -math.inf
                elif attempt.state is State.HELD:
                    self._taken_back[attempt.key] = seen_before.get(attempt.key, (attempt, time.monotonic()))
            elif is_unwanted(attempt, job, self._runner_ids):
                keys.add(attempt.key)
                given_up_ids.add(job_id)
        if given_up_ids:
            clear_waiting_messages(self._session.connection(), given_up_ids)
            self._session.commit()
        return keys

    def taken_back(self, patience_seconds: float) -> list[Attempt]:
        """As of the last sweep: those whose job another runner has, or Galaxy has kept back this long."""
        before = time.monotonic() - patience_seconds
        return [attempt for attempt, since in self._taken_back.values() if since <= before]

    def kill_script(self, attempt: Attempt) -> str | None:
        return self._script(attempt, "drmaa_external_killjob_script")

    def chown(self, attempt: Attempt, uid: int) -> None:
        if script := self._script(attempt, "external_chown_script"):
            external_chown(attempt.directory, pwd.getpwuid(uid), script, description="working directory")

    def _script(self, attempt: Attempt, setting: str) -> str | None:
        job = self._session.get(model.Job, attempt.galaxy_job_id)
        if job is None:
            return None
        script: str | None = job.get_destination_configuration({}, self._app.config, setting)
        return script

    def _jobs_in_our_care(self) -> dict[int, GalaxyJob]:
        """Nearly all that a sweep asks about, in one query."""
        query = JOBS.where(
            job_table.c.state.in_(("waiting", "queued", "running")),
            job_table.c.handler == self._app.config.server_name,
            job_table.c.job_runner_name.in_(self._runner_ids),
        )
        return {row.id: GalaxyJob(*row) for row in self._session.execute(query)}
