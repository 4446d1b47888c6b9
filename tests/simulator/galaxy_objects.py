"""Stand-ins for the objects of Galaxy's that a runner is given: the session, the app and a job's wrapper."""

import time
from contextlib import nullcontext
from types import SimpleNamespace

from galaxy import model
from greenlet import getcurrent
from sqlalchemy import exc

from tests.simulator.faults import RISK_BEFORE_A_WRITE


class GalaxyIsDown(exc.OperationalError):
    """The one error that the product may log, as it tries again."""


class Session:
    """Of one process. Between locking a job and committing, no other thread gets a turn."""

    def __init__(self, world):
        self._world, self._records = world, world.galaxy.records
        self._locking_thread = None

    def reach(self, risk=1):
        """Galaxy's own threads wait for the database, since how they bear its loss is not at issue."""
        thread = getcurrent()
        if self._locking_thread is thread:
            return
        self._world.faults.step(risk)
        while not self._records.service.is_up:
            if not getattr(thread, "is_galaxys", False):
                raise GalaxyIsDown("", None, OSError("Galaxy's database does not answer."))
            time.sleep(1)

    def refresh(self, job, attribute_names, with_for_update):
        self.reach(RISK_BEFORE_A_WRITE)
        self._locking_thread = getcurrent()

    def connection(self):
        self.reach()
        return self._records.connection

    def execute(self, statement):
        return self.connection().execute(statement)

    def scalars(self, query):
        entity = query.column_descriptions[0]["entity"]
        if entity is not model.Job:
            return self.execute(query.with_only_columns(entity.state, entity.info))
        job_ids = self.connection().scalars(query.with_only_columns(entity.id)).all()
        return SimpleNamespace(all=lambda: [self._world.galaxy.rows[each] for each in job_ids])

    def get_one(self, entity, job_id, populate_existing):
        self.reach()
        return self._world.galaxy.rows[job_id]

    def commit(self):
        if self._locking_thread is getcurrent():
            self._locking_thread = None

    rollback = commit

    def flush(self):
        pass

    def expire(self, job, attribute_names=None):
        pass


def app_of(process, session):
    galaxy = process.world.galaxy
    queue = SimpleNamespace(put=galaxy.put, job_wrapper=lambda job, _: Wrapper(process, job))
    handler = SimpleNamespace(job_queue=queue, dispatcher=SimpleNamespace(job_runners=process.runners))
    return SimpleNamespace(
        process=process,
        job_config=SimpleNamespace(destinations={}),
        config=SimpleNamespace(
            server_name=process.name,
            track_jobs_in_database=galaxy.tracks_jobs_in_database,
            use_tasked_jobs=False,
            redact_email_in_job_name=True,
            use_remote_user=False,
            allow_local_account_creation=False,
            user_activation_on=False,
        ),
        model=SimpleNamespace(context=session, session=lambda: nullcontext(session)),
        job_manager=SimpleNamespace(job_handler=handler),
    )


class Wrapper:
    is_task = False
    cleanup_job = "never"
    tool = SimpleNamespace(old_id=None)

    def __init__(self, process, job):
        self._job, self.job_id = job, job.id
        self.app, self.sa_session = process.app, process.session
        self.working_directory = f"/nonexistent/jobs/{job.id}"
        self.job_destination = SimpleNamespace(runner=job.destination, id=job.destination, params={})

    def get_id_tag(self):
        return str(self.job_id)

    def working_directory_exists(self):
        return True

    def get_job(self):
        return self._job

    def get_state(self):
        self.sa_session.reach()
        return self._job.state

    def change_state(self, state, info=None):
        self.sa_session.reach(RISK_BEFORE_A_WRITE)
        if not self._job.is_over:
            self._job.info = info or self._job.info
            self._job.set_state(state)

    def set_external_id(self, external_id):
        self.sa_session.reach(RISK_BEFORE_A_WRITE)
        self._job.job_runner_external_id = external_id

    def fail(self, message, tool_stderr=None):
        if self.get_state() != "deleting":
            self.change_state("error", message)

    def pause(self, job, message):
        if job.state in ("new", "queued"):
            job.set_state("paused")

    def reclaim_ownership(self):
        pass
