"""Leaves Galaxy's job table fit for any runner, since the next start may be with the stock one."""

from galaxy import model
from sqlalchemy import select
from sqlalchemy.orm import Session

from galaxy_runner.attempts.attempt import make_job_key
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.galaxy_tables import epoch_seconds, handler_name
from galaxy_runner.runner.reading import generation_of

_STATES = model.Job.states


def record_slurm_ids(session: Session, store: AttemptStore, handler: str, runner_id: str) -> None:
    """Galaxy sends a job again unless it has its Slurm id, and only this runner would know better."""
    without_id = select(model.Job.id, model.Job.create_time).where(
        model.Job.handler == handler,
        model.Job.state.in_((_STATES.NEW, _STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING)),
        model.Job.job_runner_external_id.is_(None),
    )
    job_keys = [
        make_job_key(store.installation, str(job_id), epoch_seconds(created))
        for job_id, created in session.execute(without_id)
    ]
    for attempt in store.last_of_each(job_keys).values():
        if attempt.external_id is None or attempt.handler != handler_name(handler, runner_id):
            continue
        job = session.get_one(model.Job, attempt.galaxy_job_id)
        if generation_of(job) == attempt.generation:
            job.job_runner_name, job.job_runner_external_id = runner_id, attempt.external_id
            if job.state in (_STATES.NEW, _STATES.WAITING):
                job.set_state(_STATES.QUEUED)
    session.commit()
