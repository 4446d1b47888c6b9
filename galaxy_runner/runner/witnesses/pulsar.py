"""The witnesses for Galaxy's Pulsar runners: those that ask for a job's status, and those that are sent it.

Pulsar keeps a job under Galaxy's id, and ignores a second submission while it has the first one's directory.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import psutil
from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobState
from sqlalchemy import Connection, select

from galaxy_runner.attempts.attempt import Outcome
from galaxy_runner.galaxy_tables import galaxy_time, is_note
from galaxy_runner.runner.job_description import add_to_history, generation_of
from galaxy_runner.runner.witnesses.base import Witness
from galaxy_runner.wrapped.records import (
    FINISHING,
    FINISHING_IN,
    STOPPING_NOTES,
    Entry,
    entries_of,
    first_note,
    read_history,
    write_note,
)
from galaxy_runner.wrapped.sightings import CATCH_UP_SECONDS, Sighting

log = logging.getLogger(__name__)

# A note in a job's history of states. It is stored, so it must never change.
ABANDONED = "bursar: any run in Pulsar was killed"

_STATES = model.Job.states
_ACTIVE_STATES = (_STATES.QUEUED, _STATES.RUNNING)
_ANEW_STATES = (_STATES.NEW, _STATES.RESUBMITTED)
# Pulsar's statuses.
_RUNNING, _COMPLETE, _CANCELLED = "running", "complete", "cancelled"
_LAUNCHED = ("queued", _RUNNING, "postprocessing", _COMPLETE, "failed")
_OVER = ("postprocessing", _COMPLETE, "failed", _CANCELLED, "lost")
_WAS_CANCELLED = "This job was cancelled on the remote job server."
# The runner takes an id of this length for a UUID.
_UUID_LENGTH = 32
# Messages that have waited for the handler come back to back, so a pause shows that all have been read.
_PAUSE_SECONDS = 3
# Pulsar misses a job that it is asked to kill while it starts the process, which then runs on.
_SPAWNING_SECONDS = 3
# Silent for this long, a handler that was fetching the results of another's job may be gone for good.
_SILENT_SECONDS = 600


class _PulsarWitness(Witness):
    def _init_client_manager(self) -> None:
        """Jobs are looked for before the runner starts, and an embedded Pulsar must be made only once."""
        if not hasattr(self, "client_manager"):
            super()._init_client_manager()

    def _populate_parameter_defaults(self, job_destination: Any) -> Any:
        """A resubmitted job's are those of its row, and cannot be changed once that has expired."""
        job_destination.params = dict(job_destination.params)
        return super()._populate_parameter_defaults(job_destination)

    def bursar_client(self, wrapper: MinimalJobWrapper) -> Any:
        self._init_client_manager()
        self._populate_parameter_defaults(wrapper.job_destination)
        return self.get_client_from_wrapper(wrapper)

    def bursar_kill(self, wrapper: MinimalJobWrapper) -> None:
        """The runner takes a job for finished if it has rows of metadata, as one from another runner has."""
        sighting, job = self.bursar_sighting(wrapper), wrapper.get_job()
        if sighting.ended_at is None:
            if sighting.is_launching:
                time.sleep(_SPAWNING_SECONDS)
            self.get_client(job.destination_params, job.job_runner_external_id).kill()
        else:
            super().bursar_kill(wrapper)
        sighting.is_released |= sighting.is_doomed

    def bursar_follow(self, job_state: AsynchronousJobState, status: str | None, full_status: Any) -> Any:
        """The runner would finish a cancelled job as a success, if it has no exit code."""
        wrapper = job_state.job_wrapper
        state = wrapper.get_state() if status == _CANCELLED else None
        if state in (_STATES.DELETING, _STATES.STOPPING):
            # Galaxy commits the new state only after its last kill, and a finish would overwrite it.
            return job_state
        if state in _ACTIVE_STATES:
            self.bursar_sighting(wrapper).note_end(Outcome.CANCELLED)
            job_state.fail_message = _WAS_CANCELLED
            self.mark_as_failed(job_state)
            return None
        return super()._update_job_state_for_status(job_state, status, full_status)


class PolledPulsarWitness(_PulsarWitness):
    """For REST and an embedded Pulsar. While the server does not answer, a job is not known to run."""

    bursar_notes_answers = True

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        client = self.bursar_client(wrapper)
        _reap_orphan(client, Sighting())
        if client.get_status() in _LAUNCHED:
            wrapper.get_job().destination_params = wrapper.job_destination.params  # with their defaults
            return str(client.job_id)
        _remove(client)
        return None

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        sighting, client = self.bursar_sighting(wrapper), self.bursar_client(wrapper)
        client.assign_job_id(wrapper.get_job().job_runner_external_id)
        if sighting.recovered_at:
            _reap_orphan(client, sighting)
        asked_at = time.time()
        _note(sighting, client.get_status(), asked_at)

    def bursar_discard(self, wrapper: MinimalJobWrapper) -> None:
        with _removing(wrapper):
            _remove(self.bursar_client(wrapper))

    def bursar_is_wanted(self, wrapper: MinimalJobWrapper) -> bool:
        """Pulsar may still have an earlier run, whose result would be taken for this one's."""
        if is_wanted := super().bursar_is_wanted(wrapper):
            history = read_history(self.sa_session.connection(), wrapper.job_id)[1:]
            if any(each.state in _ANEW_STATES or is_note(each, *STOPPING_NOTES) for each in history):
                self.bursar_discard(wrapper)
        return is_wanted

    def finish_job(self, job_state: Any, *args: Any, **kwargs: Any) -> None:
        """The runner would remove the job from Pulsar before its end is stored, and lose it in a crash."""
        job_state.bursar_clean_ups = []
        super().finish_job(job_state, *args, **kwargs)
        for clean_up in job_state.bursar_clean_ups:
            with _removing(job_state.job_wrapper):
                clean_up()

    def get_client_from_state(self, job_state: Any) -> Any:
        client = super().get_client_from_state(job_state)
        if hasattr(job_state, "bursar_clean_ups"):
            client.clean = partial(job_state.bursar_clean_ups.append, client.clean)
        return client

    def check_watched_item(self, job_state: Any) -> Any:
        sighting = self.bursar_bound_sighting(job_state)
        if sighting.recovered_at and self.pulsar_app:
            _reap_orphan(self.get_client_from_state(job_state), sighting)
        job_state.bursar_asked_at = time.time()
        return None if sighting.is_doomed else super().check_watched_item(job_state)

    def _update_job_state_for_status(
        self, job_state: Any, status: str | None, full_status: Any = None
    ) -> Any:
        sighting = self.bursar_bound_sighting(job_state)
        if sighting.is_doomed:
            return None
        kept = self.bursar_follow(job_state, status, full_status)
        _note(sighting, status, job_state.bursar_asked_at)
        return kept


class QueuePulsarWitness(_PulsarWitness):
    """For a message queue. A job runs until a message says otherwise, which any handler may be given.

    No message removes a directory. So each time that we have killed a job, its id in Pulsar gets a leading
    zero: Galaxy still finds the job, and a late message about the killed run can be told by its id.
    """

    bursar_hears_early = True

    def start(self) -> None:
        dropped_ids = self.bursar_claim_dropped_results()
        self.bursar_reading_since, self.bursar_heard_at = math.inf, 0.0
        super().start()
        threading.Thread(target=self.bursar_await_recovery, daemon=True).start()
        for remote_id in dropped_ids:
            # The broker may be away, which must not hold up Galaxy's start.
            threading.Thread(target=self.bursar_ask_again, args=(remote_id,), daemon=True).start()

    def bursar_find(self, wrapper: MinimalJobWrapper) -> str | None:
        """Nothing tells whether it was submitted, so it is killed in case it was."""
        job = wrapper.get_job()
        if job.command_line:
            self.bursar_client(wrapper).kill()
            add_to_history(job, ABANDONED)
        return None

    def bursar_look(self, wrapper: MinimalJobWrapper) -> None:
        """Messages that waited for the handler come first, as they tell whether the job ran on meanwhile."""
        while self.bursar_sighting(wrapper).recovered_at and self.bursar_is_catching_up():
            if time.time() > self.bursar_reading_since + CATCH_UP_SECONDS:
                return
            time.sleep(0.1)

    def bursar_kill(self, wrapper: MinimalJobWrapper) -> None:
        super().bursar_kill(wrapper)
        # The broker is there, and had no word of the job's end.
        if not self.bursar_is_catching_up():
            self.bursar_sighting(wrapper).note_running()

    def bursar_is_catching_up(self) -> bool:
        return time.time() < max(self.bursar_reading_since, self.bursar_heard_at) + _PAUSE_SECONDS

    def bursar_finishing_note(self, wrapper: MinimalJobWrapper) -> str:
        return _finishing_note(wrapper.get_job(), self.app.config.server_name)

    def bursar_claim_dropped_results(self) -> list[str]:
        """A message is gone once it is read, so a job that a crash left unfinished would run for ever.

        Two answers would have it finished twice. So only the handler that its last note names asks again.
        """
        unfinished = select(model.Job).where(
            model.Job.job_runner_name == self.bursar_runner_id,
            model.Job.job_runner_external_id.is_not(None),
            model.Job.state.in_((*_ACTIVE_STATES, _STATES.STOPPED)),
            model.Job.state_history.any(model.JobStateHistory.info.startswith(FINISHING)),
        )
        handler, remote_ids = self.app.config.server_name, []
        with self.app.model.session() as session:
            for job in session.scalars(unfinished).all():
                session.refresh(job, ["state"], with_for_update=True)
                history = read_history(session.connection(), job.id)
                if _is_left_to(handler, job, history, _live_handlers(session.connection())):
                    write_note(session.connection(), job.id, _finishing_note(job, handler))
                    remote_ids.append(job.job_runner_external_id)
                session.commit()
        return remote_ids

    def bursar_ask_again(self, remote_id: str) -> None:
        """Pulsar's own client sends this question to the wrong queue."""
        try:
            self.client_manager.exchange.publish("status", {"job_id": remote_id})
        except Exception as error:
            log.warning("(%s) Pulsar could not be asked for its result again: %s", remote_id, error)

    def bursar_has_heard_complete(self, wrapper: MinimalJobWrapper) -> bool:
        """A second message would have the job finished twice."""
        is_finished = wrapper.get_job().state in (_STATES.OK, _STATES.ERROR)
        return is_finished or self.bursar_sighting(wrapper).is_being_finished

    def bursar_await_recovery(self) -> None:
        """Galaxy fails a job that finishes as it is being recovered. It takes new jobs only afterwards."""
        taker = self.app.job_manager.job_handler.job_queue.monitor_thread
        while taker.ident is None and not self._should_stop:
            time.sleep(0.1)
        self.bursar_reading_since = min(self.bursar_reading_since, time.time())

    def bursar_remote_id(self, wrapper: MinimalJobWrapper) -> str:
        job_id, stored = wrapper.job_id, wrapper.get_job().job_runner_external_id
        if stored and stored.lstrip("0") == str(job_id):
            return str(stored)
        entries = read_history(self.sa_session.connection(), job_id)
        remote_id = "0" * sum(is_note(each, *STOPPING_NOTES, ABANDONED) for each in entries) + str(job_id)
        return remote_id if len(remote_id) < _UUID_LENGTH else f"0{remote_id}"

    def get_client_from_wrapper(self, job_wrapper: MinimalJobWrapper) -> Any:
        client = super().get_client_from_wrapper(job_wrapper)
        client.assign_job_id(self.bursar_remote_id(job_wrapper))
        return client

    def get_client_from_state(self, job_state: AsynchronousJobState) -> Any:
        client = super().get_client_from_state(job_state)
        if str(job_state.job_id).lstrip("0") == client.job_id:
            client.assign_job_id(job_state.job_id)
        return client

    def _update_job_state_for_status(
        self, job_state: Any, status: str | None, full_status: Any = None
    ) -> Any:
        if is_catching_up := self.bursar_is_catching_up():
            self.bursar_heard_at = math.inf  # while this message holds up the others
        try:
            self.bursar_await_recovery()
            return self.bursar_take_message(job_state, status, full_status)
        finally:
            if is_catching_up:
                self.bursar_heard_at = time.time()

    def bursar_take_message(self, job_state: Any, status: str | None, full_status: Any) -> Any:
        wrapper, remote_id = job_state.job_wrapper, str(full_status["job_id"])
        if len(remote_id) != _UUID_LENGTH:
            if remote_id != self.bursar_remote_id(wrapper):
                return None
            job_state.job_id = remote_id
        if wrapper.get_job().handler == self.app.config.server_name:
            # It may come before Galaxy has turned to a job that was deleted.
            self.bursar_sightings.setdefault(wrapper.job_id, Sighting(recovered_at=time.time()))
        if status == _RUNNING and wrapper.get_state() not in (*_ACTIVE_STATES, _STATES.STOPPED):
            return None
        if status == _COMPLETE and self.bursar_has_heard_complete(wrapper):
            return None
        return self.bursar_follow(job_state, status, full_status)


def _finishing_note(job: model.Job, handler: str) -> str:
    return FINISHING if job.handler == handler else f"{FINISHING_IN}{handler}"


def _live_handlers(connection: Connection) -> set[str | None]:
    """Every process of Galaxy's reports to this table once a minute, whether or not the books answer."""
    process, since = model.WorkerProcess, galaxy_time(time.time() - _SILENT_SECONDS)
    return set(connection.scalars(select(process.server_name).where(process.update_time > since)))


def _is_left_to(handler: str, job: model.Job, history: list[Entry], live: Container[str | None]) -> bool:
    """Whether it is for this handler, which is starting, to get the job's results fetched."""
    last = first_note(reversed(entries_of(history, generation_of(job))), FINISHING)
    if last is None:
        return False
    fetcher = (last.info or "").removeprefix(FINISHING_IN)
    is_gone = time.time() > last.at + _SILENT_SECONDS and fetcher not in live
    # By name too, since the job may have been moved to this handler since.
    is_own = last.info in (_finishing_note(job, handler), f"{FINISHING_IN}{handler}")
    return is_own or (is_gone and job.handler == handler)


def _note(sighting: Sighting, status: str | None, asked_at: float) -> None:
    if status == _RUNNING:
        sighting.note_running(asked_at)
    elif status in _OVER:
        sighting.note_end()


@contextmanager
def _removing(wrapper: MinimalJobWrapper) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("(%s) Its directory in Pulsar could not be removed: %s", wrapper.job_id, error)


def _remove(client: Any) -> None:
    if client.get_status() not in _OVER:
        client.kill()
        client.get_status()  # or Pulsar would still count the job as active
    client.clean()


def _reap_orphan(client: Any, sighting: Sighting) -> None:
    """An embedded Pulsar would report a job that the last handler started as running for ever."""
    manager = getattr(client.job_manager_interface, "job_manager", None)
    if manager is None:
        return
    directory = manager.job_directory(client.job_id)
    pid = directory.load_metadata("pid")
    if not pid or directory.has_metadata("cancelled") or _is_alive(int(pid), directory.job_directory):
        return
    if directory.contains_file("return_code"):
        directory.remove_metadata("submitted")
        directory.remove_metadata("pid")
    else:
        # It died with the handler. Without a directory it is reported as lost.
        sighting.note_end(Outcome.NODE_FAIL)
        directory.delete()


def _is_alive(pid: int, directory: str) -> bool:
    """By its command too, since its number may have been reused."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.ppid() == os.getpid() or any(f"{directory}/" in word for word in process.cmdline())
    return False
