"""Answers dispatch's questions from Galaxy's database, which unlike Galaxy remembers a deleted job."""

import pwd
from collections.abc import Collection

from galaxy import model
from galaxy.structured_app import MinimalManagerApp
from galaxy.util.path import external_chown
from sqlalchemy import select

from galaxy_runner.dispatch.attempt import Attempt
from galaxy_runner.dispatch.galaxy_jobs import is_unwanted, read_jobs

_STATES = model.Job.states


class GalaxyPortal:
    def __init__(self, app: MinimalManagerApp, runner_ids: Collection[str]) -> None:
        self._app = app
        self._session = app.model.context
        self._runner_ids = runner_ids
        self.over_limit_keys: set[str] = set()

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        if not attempts:
            return set()
        self.over_limit_keys.intersection_update(attempt.key for attempt in attempts)
        in_our_care = self._job_ids_in_our_care()
        doubtful = [
            (attempt, job_id)
            for attempt in attempts
            if (job_id := attempt.galaxy_job_id) and job_id not in in_our_care
        ]
        jobs = read_jobs(self._session.connection(), [job_id for _, job_id in doubtful])
        return self.over_limit_keys | {
            attempt.key
            for attempt, job_id in doubtful
            if job_id in jobs and is_unwanted(attempt, jobs[job_id], self._runner_ids)
        }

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

    def _job_ids_in_our_care(self) -> set[int]:
        query = select(model.Job.id).where(
            model.Job.state.in_((_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING)),
            model.Job.handler == self._app.config.server_name,
            model.Job.job_runner_name.in_(self._runner_ids),
        )
        return set(self._session.scalars(query))
