"""The witness for any runner. It goes by the calls through which Galaxy's runners start and end jobs."""

import logging
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobRunner, JobState
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.galaxy_tables import read_jobs
from galaxy_runner.policy import Request
from galaxy_runner.policy.wording import first_line
from galaxy_runner.runner.outages import GalaxyDatabaseDown, noticing_outage, roll_back
from galaxy_runner.wrapped.records import FINISHING, is_taken_from_runner, read_history, write_note
from galaxy_runner.wrapped.sightings import Sighting

log = logging.getLogger(__name__)

# Only for the types: at run time the wrapped runner must be the next class.
_Runner = AsynchronousJobRunner[Any] if TYPE_CHECKING else object
_STATES = model.Job.states
_RETRY_SECONDS = 2
_ENDINGS = ("finish_job", "fail_job", "mark_as_finished", "mark_as_failed")
_OUTCOMES = {
    JobState.runner_states.WALLTIME_REACHED: Outcome.TIMEOUT,
    JobState.runner_states.GLOBAL_WALLTIME_REACHED: Outcome.TIMEOUT,
    # Galaxy 26.0 has no name for it.
    "tool_timelimit_reached": Outcome.TIMEOUT,
    JobState.runner_states.MEMORY_LIMIT_REACHED: Outcome.OUT_OF_MEMORY,
}


class Witness(_Runner):  # type: ignore[misc,valid-type]
    """Our own names start with `bursar`, since they share a class with those of a site's runner."""

    # By Galaxy's id. The billing runner adds and removes them.
    bursar_sightings: dict[int, Sighting]
    # The billing runner's, in Galaxy's job configuration.
    bursar_runner_id: str
    bursar_is_outdated: Callable[[MinimalJobWrapper], bool]

    # For the witness of a kind of runner

    # Whether the runner is sure to notice when a job that we have killed is gone.
    bursar_notices_kills = False
    # Whether we note each answer that says that a job is running.
    bursar_notes_answers = False
    # Whether a message can say that a job runs before Galaxy has its id.
    bursar_hears_early = False

    def bursar_request(self, request: Request, wrapper: MinimalJobWrapper) -> Request:
        """With what only the runner's own settings tell."""
        return request

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        """The external id of a job that was submitted just before a crash, and so has none in Galaxy."""
        return None

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        """Note whether the job is still running, if the runner can be asked. It is about to be killed."""

    def bursar_kill(self, wrapper: MinimalJobWrapper) -> None:
        """The job pays until this is called, so a long wait belongs in `bursar_look`."""
        super().stop_job(wrapper)

    def bursar_discard(self, wrapper: MinimalJobWrapper) -> None:
        """Remove what the runner keeps of a job that we have killed, so that it could be run again."""

    def bursar_finishing_note(self, wrapper: MinimalJobWrapper) -> str:
        return FINISHING

    def bursar_sighting(self, wrapper: MinimalJobWrapper) -> Sighting:
        return self.bursar_sightings.get(wrapper.job_id) or Sighting()

    def bursar_bound_sighting(self, state: Any) -> Sighting:
        """Of the run that the state was first seen with, since the job may be running again by now."""
        if not hasattr(state, "bursar_sighting"):
            state.bursar_sighting = self.bursar_sighting(state.job_wrapper)
        return cast(Sighting, state.bursar_sighting)

    def bursar_try_to_note(self, wrapper: MinimalJobWrapper, note: str) -> bool:
        """Whether the note was stored."""
        try:
            write_note(self.sa_session.connection(), wrapper.job_id, note)
            self.sa_session.commit()
        except SQLAlchemyError as error:
            roll_back(self.sa_session)
            log.warning("(%s) Galaxy did not store `%s`: %s", wrapper.job_id, note, first_line(error))
            return False
        return True

    def bursar_may_end(
        self, wrapper: MinimalJobWrapper, outcome: Outcome | None = None, job_state: JobState | None = None
    ) -> bool:
        """Note that the job is over. If we had it killed, its runner might take it for a success."""
        sighting = self.bursar_bound_sighting(job_state) if job_state else self.bursar_sighting(wrapper)
        sighting.note_end(outcome)
        if sighting.key and not sighting.recovered_at and not sighting.is_doomed:
            return True
        connection = self.sa_session.connection()
        state = connection.scalar(select(model.Job.state).filter_by(id=wrapper.job_id))
        history = read_history(connection, wrapper.job_id)
        # It may have been queued anew while its end waited for a worker.
        at_its_end = [each for each in history if each.at <= (sighting.ended_at or 0)]
        if is_taken_from_runner(state, history) or is_taken_from_runner(state, at_its_end):
            sighting.is_released = True
            return False
        return True

    def bursar_tells_of_end(self, work: object, argument: object) -> bool:
        """Whether the runner leaves this to its workers because a job is over."""
        return isinstance(argument, JobState) and getattr(work, "__name__", None) in _ENDINGS

    # The runner's own methods

    def _init_worker_threads(self) -> None:
        """A job's end is noted as it joins the workers' queue, where it may wait long."""
        super()._init_worker_threads()
        put = self.work_queue.put

        def note_and_put(item: tuple[object, Any], *args: Any, **kwargs: Any) -> None:
            work, state = item
            if self.bursar_tells_of_end(work, state):
                sighting = self.bursar_bound_sighting(state)
                sighting.note_end()
                sighting.is_being_finished |= work == self.finish_job
                # A message is read once, so after a crash nothing else would show that our kill had worked.
                if (work == self.finish_job or sighting.is_doomed) and not sighting.is_given_up(time.time()):
                    note = self.bursar_finishing_note(state.job_wrapper)
                    self.bursar_try_to_note(state.job_wrapper, note)
            put(item, *args, **kwargs)

        self.work_queue.put = note_and_put
        if queue := getattr(self, "monitor_queue", None):
            watch = queue.put

            def bind_and_watch(state: Any, *args: Any, **kwargs: Any) -> None:
                if isinstance(state, JobState):
                    self.bursar_bound_sighting(state)
                watch(state, *args, **kwargs)

            queue.put = bind_and_watch

    def queue_job(self, job_wrapper: MinimalJobWrapper) -> None:
        sighting = self.bursar_sighting(job_wrapper)
        if self.bursar_is_outdated(job_wrapper):
            return
        sighting.is_launching = True
        try:
            if self.bursar_note_launch(job_wrapper, sighting):
                super().queue_job(job_wrapper)
                # A runner cannot stop a job that it has no id for yet, and does not look again.
                if sighting.ended_at is None and (sighting.is_doomed or sighting.was_stopped_unsent):
                    self.stop_job(job_wrapper)
        finally:
            sighting.is_launching = False

    def bursar_note_launch(self, wrapper: MinimalJobWrapper, sighting: Sighting) -> bool:
        """Whether to launch the job. After a crash, only the note keeps it from being run a second time."""
        while not sighting.is_doomed:
            try:
                with noticing_outage(self.sa_session):
                    if not self.bursar_is_wanted(wrapper):
                        return False
                if not sighting.launch_note or self.bursar_try_to_note(wrapper, sighting.launch_note):
                    return True
            except GalaxyDatabaseDown as outage:
                log.warning("(%s) Waits, as Galaxy's database is unreachable: %s", wrapper.job_id, outage)
            time.sleep(_RETRY_SECONDS)
        sighting.is_released = True
        return False

    def bursar_is_wanted(self, wrapper: MinimalJobWrapper) -> bool:
        """Not every runner looks, and a job that started now would have no hold."""
        job = read_jobs(self.sa_session.connection(), [wrapper.job_id])[wrapper.job_id]
        if job.state == _STATES.DELETED and wrapper.cleanup_job in ("always", "onsuccess"):
            wrapper.cleanup()
        is_ours = job.runner_id == wrapper.job_destination.runner
        if wrapper.job_id not in self.bursar_sightings:
            # The attempt of a job that we have stopped ends before the job leaves `queued`.
            history = read_history(self.sa_session.connection(), wrapper.job_id)
            is_ours &= not is_taken_from_runner(job.state, history)
        return job.state == _STATES.QUEUED and is_ours and not self.bursar_is_outdated(wrapper)

    def stop_job(self, job_wrapper: MinimalJobWrapper) -> None:
        sighting = self.bursar_sighting(job_wrapper)
        if job_wrapper.get_job().job_runner_external_id is None:
            sighting.was_stopped_unsent = True
            return
        if sighting.ended_at is None:
            self.bursar_look(job_wrapper)
        asked_at = time.time()
        self.bursar_kill(job_wrapper)
        sighting.ended_at = min(sighting.ended_at or asked_at, asked_at)

    def _handle_metadata_externally(self, job_wrapper: MinimalJobWrapper, *args: Any, **kwargs: Any) -> None:
        if self.bursar_may_end(job_wrapper):
            super()._handle_metadata_externally(job_wrapper, *args, **kwargs)

    def finish_job(self, job_state: JobState, *args: Any, **kwargs: Any) -> None:
        if self.bursar_may_end(job_state.job_wrapper, job_state=job_state):
            super().finish_job(job_state, *args, **kwargs)

    def _finish_or_resubmit_job(self, job_state: JobState, *args: Any, **kwargs: Any) -> None:
        if self.bursar_may_end(job_state.job_wrapper, job_state=job_state):
            _keep_files_until_stored(job_state)
            super()._finish_or_resubmit_job(job_state, *args, **kwargs)

    def fail_job(self, job_state: JobState, *args: Any, **kwargs: Any) -> None:
        if self.bursar_may_end(job_state.job_wrapper, _outcome_of(job_state), job_state):
            super().fail_job(job_state, *args, **kwargs)

    def _handle_runner_state(self, runner_state: str, job_state: JobState) -> None:
        self.bursar_bound_sighting(job_state).note_end(_outcome_of(job_state))
        super()._handle_runner_state(runner_state, job_state)


def _keep_files_until_stored(job_state: JobState) -> None:
    """Galaxy would remove the exit code first, and a crash would lose the job. They go with its directory."""
    directory = os.path.join(job_state.job_wrapper.working_directory, "")
    job_state.cleanup_file_attributes = [
        name
        for name in job_state.cleanup_file_attributes
        if not str(getattr(job_state, name, "")).startswith(directory)
    ]


def _outcome_of(job_state: JobState) -> Outcome | None:
    return _OUTCOMES.get(getattr(job_state, "runner_state", None))
