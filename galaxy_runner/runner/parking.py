"""Parking: keeping a job that must wait out of Galaxy's way, with the reason on its outputs.

A parked job is in Galaxy's `waiting` state. Left `queued` it would count against Galaxy's and TPV's limits,
and one project's backlog would shut everyone else out. Left `new` it would be mapped on every pass of the
handler, counted each time, and fill its user's `ready_window_size`. When its turn comes it is made `new`
again, so that Galaxy's rules and limits decide when it is back.
"""

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from sqlalchemy import select
from sqlalchemy.orm import Session

from galaxy_runner.attempts.attempt import make_job_key
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.galaxy_tables import epoch_seconds, hand_back, handler_name, job_table
from galaxy_runner.runner.job_description import generation_of, was_resubmitted
from galaxy_runner.runner.watched_job import WatchedJob

_STATES = model.Job.states


def park(watch: WatchedJob, reason: str) -> None:
    """Make a job wait, and show its user why."""
    if watch.is_parked and watch.shown_message == reason:
        return
    wrapper = watch.job_wrapper
    job = locked_job(wrapper)
    # Before the commit, which may work and still raise.
    watch.is_parked = True
    # A task waits as it is, since its job is running.
    if job.state in (_STATES.WAITING, _STATES.QUEUED) and not (wrapper.is_task or watch.has_lost(job)):
        # A resubmitted job keeps the place that Galaxy gave it: as a new one it would go to its first
        # destination again.
        if job.state == _STATES.QUEUED and not was_resubmitted(job):
            job.set_state(_STATES.WAITING)
        _write_message(job, reason)
    wrapper.sa_session.commit()
    watch.shown_message = reason


def hand_back_if_parked(watch: WatchedJob) -> bool:
    """Make a parked job `new`, so that Galaxy offers it again. False if it never lost its place there."""
    wrapper = watch.job_wrapper
    if watch.is_parked and not wrapper.is_task:
        job = locked_job(wrapper)
        if watch.has_lost(job):
            wrapper.sa_session.commit()
            return True
        state, tool_id = job.state, job.tool_id
        hand_back(wrapper.sa_session.connection(), job_table.c.id == job.id)
        wrapper.sa_session.commit()
        if state in (_STATES.WAITING, _STATES.NEW):
            offer_again(wrapper, tool_id)
            return True
    watch.is_parked = False
    return False


def offer_again(wrapper: MinimalJobWrapper, tool_id: str | None) -> None:
    """Only a Galaxy that does not track its jobs in the database needs telling."""
    wrapper.app.job_manager.job_handler.job_queue.put(wrapper.job_id, tool_id)


def unpark(watch: WatchedJob, notice: str = "") -> None:
    """Make a job `queued` without Galaxy's leave, since it is in Slurm already or at its end."""
    if not watch.is_parked and watch.shown_message == notice:
        return
    job = locked_job(watch.job_wrapper)
    if job.state in (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING) and not watch.has_lost(job):
        if job.state == _STATES.WAITING:
            job.set_state(_STATES.QUEUED)
        _write_message(job, notice)
    watch.job_wrapper.sa_session.commit()
    watch.is_parked, watch.shown_message = False, notice


def hand_back_parked_jobs(session: Session, handler: str, runner_id: str) -> None:
    """Make a runner's `waiting` jobs `new`, since Galaxy does not recover them as they are."""
    hand_back(session.connection(), job_table.c.handler == handler, job_table.c.job_runner_name == runner_id)
    session.commit()


def renew_jobs_without_ids(session: Session, handler: str, runner_id: str) -> None:
    """A Galaxy that does not track jobs in its database leaves them `queued`, and then queues none."""
    without_id = select(model.Job).filter_by(
        handler=handler, job_runner_name=runner_id, job_runner_external_id=None
    )
    for job in session.scalars(
        without_id.where(model.Job.state.in_((_STATES.QUEUED, _STATES.RUNNING)))
    ).all():
        job.set_state(_STATES.NEW)
    session.commit()


def locked_job(wrapper: MinimalJobWrapper) -> model.Job:
    job = wrapper.get_job()
    wrapper.sa_session.refresh(job, ["state", "job_runner_name"], with_for_update=True)
    return job


def _write_message(job: model.Job, message: str) -> None:
    """On copies of the outputs too, which would otherwise keep the message that they were made with."""
    job.info = message or None
    for output in job.output_datasets:
        file = output.dataset.dataset
        for copy in file.history_associations if file else [output.dataset]:
            copy.info = message or None


def record_slurm_ids(session: Session, store: AttemptStore, handler: str, runner_id: str) -> None:
    """Give Galaxy every Slurm id as a handler stops: a stock runner would send a job without one again."""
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
