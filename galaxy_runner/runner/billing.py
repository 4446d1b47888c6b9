"""The billing runner, which holds for a job, lets any other runner run it, and charges afterwards."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from galaxy import model
from galaxy.app import GalaxyManagerApplication
from galaxy.jobs import MinimalJobWrapper
from sqlalchemy import Connection, select

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import NEVER_SUBMITTED, Attempt, Billing, Outcome, make_job_key
from galaxy_runner.attempts.monitor import Round
from galaxy_runner.attempts.opening import Job
from galaxy_runner.galaxy_tables import ends_generation, epoch_seconds
from galaxy_runner.parameters import CONFIG_PARAM, CPUS_PARAM, WRAPS_PARAM
from galaxy_runner.runner.job_description import generation_of, is_observed
from galaxy_runner.runner.measuring import MeasuringThread
from galaxy_runner.runner.outages import GalaxyDatabaseDown, noticing_outage, roll_back
from galaxy_runner.runner.parking import locked_job, unpark
from galaxy_runner.runner.paying import CONFIG_SPEC, PayingJobRunner
from galaxy_runner.runner.watched_job import WatchedJob, is_outdated
from galaxy_runner.runner.witnesses import witnessed_class
from galaxy_runner.wrapped.backend import WrappedBackend
from galaxy_runner.wrapped.hand_overs import UNBOOKED, may_have_been_launched, note_of
from galaxy_runner.wrapped.records import (
    FINISHING,
    STOPPING_AT_LIMIT,
    STOPPING_FOR_FUNDS,
    STOPPING_NOTES,
    Entry,
    entries_since_sent,
    first_note,
    is_taken_from_runner,
    read_history,
    write_note,
)
from galaxy_runner.wrapped.sightings import CATCH_UP_SECONDS, Sighting

log = logging.getLogger(__name__)

_STATES = model.Job.states
_ACTIVE_STATES = (_STATES.QUEUED, _STATES.RUNNING)
_AFTER_A_KILL = (Outcome.OUT_OF_FUNDS, Outcome.TIMEOUT)
# Of a run that has no attempt.
_NO_KEY = ""


class BillingJobRunner(PayingJobRunner):
    """It has workers and a monitor of its own, so that no job waits for the wrapped runner's workers."""

    runner_name = "BillingRunner"

    def __init__(self, app: GalaxyManagerApplication, nworkers: int, **params: Any) -> None:
        self._wrapped_kind, wrapped_class = witnessed_class(params.pop(WRAPS_PARAM, None))
        own = {CONFIG_PARAM: params.pop(CONFIG_PARAM)} if CONFIG_PARAM in params else {}
        super().__init__(app, nworkers, runner_param_specs=CONFIG_SPEC, **own)
        self._open_site()
        self._own_site = self._site
        self._measuring: MeasuringThread | None = None
        self._sightings: dict[int, Sighting] = {}
        self._keys_to_kill: set[str] = set()
        self._killing: set[int] = set()
        self._last_round_at = 0.0
        self._wrapped = wrapped_class(app, nworkers, **params)
        self._wrapped.bursar_sightings = self._sightings
        self._wrapped.bursar_is_outdated = partial(is_outdated, self._offered)
        if app.config.use_tasked_jobs:
            # Galaxy keeps no history of a task's states, and splits no job for a runner of this name.
            self.runner_name = "PulsarJobRunner"

    def url_to_destination(self, url: str) -> Any:
        return self._wrapped.url_to_destination(url)

    def recover(self, job: model.Job, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call, after a restart. The job goes on whether or not the books can be reached."""
        if job.get_job_runner_external_id() is None:
            self.put(job_wrapper)
            return
        self._offered[job_wrapper.get_id_tag()] = job_wrapper
        watch = WatchedJob(job_wrapper, self._offered, job.get_job_runner_external_id())
        watch.recovered_generation = generation_of(job)
        self._take_up(job.id, may_be_killed=is_taken_from_runner(job.state, self._history_of(job.id)))
        self._wrapped.recover(job, job_wrapper)
        self.monitor_job(watch)

    def stop_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call for a job that was deleted or stopped, perhaps while no handler ran."""
        self._take_up(job_wrapper.job_id)
        # Galaxy read it before it stopped the jobs ahead of it, and it may have been launched since.
        self.sa_session.expire(job_wrapper.get_job(), ["job_runner_external_id", "destination_params"])
        self._wrapped.stop_job(job_wrapper)

    def _take_up(self, job_id: int, may_be_killed: bool = False) -> None:
        awaits_answer = may_be_killed or self._wrapped.bursar_notes_answers
        self._sightings.setdefault(job_id, Sighting(recovered_at=time.time(), awaits_answer=awaits_answer))

    def _start_backend(self) -> WrappedBackend:
        self._wrapped.bursar_runner_id = self._runner_id
        self._record_ids_of_found_jobs()
        self._wrapped.start()
        self._last_watched = cache(self._site.store.last_watched)
        self._backend = WrappedBackend(
            self._connect, self._last_watched, self._sightings, self._kill_soon, self._stop_leftover
        )
        return self._backend

    def _init_monitor_thread(self, *arguments: Any, **options: Any) -> None:
        galaxys: Any = super()
        galaxys._init_monitor_thread(*arguments, **options)
        # The runners on the same books share the site of the first, which measures for all.
        if self._site is self._own_site:
            self._measuring = MeasuringThread(self.app, self._site)
            self._measuring.start()

    def _wind_up(self) -> None:
        """Store what was seen of the jobs that have just ended."""
        if self._measuring:
            self._measuring.stop()
        self._wrapped.shutdown()
        with self.app.model.session():
            self._life_cycle.store_last_news()
            self._report_watched()

    def _record_ids_of_found_jobs(self) -> None:
        """Before Galaxy turns to its jobs. It would run one that has no id again, and cannot stop one."""
        without_id = select(model.Job).filter_by(
            handler=self.app.config.server_name,
            job_runner_name=self._runner_id,
            job_runner_external_id=None,
        )
        # Otherwise one that runs without an id is halfway through its resubmission.
        states = _ACTIVE_STATES if self._wrapped.bursar_hears_early else (_STATES.QUEUED,)
        without_id = without_id.where(model.Job.state.in_((*states, _STATES.DELETING)))
        with self.app.model.session() as session:
            for job in session.scalars(without_id).all():
                try:
                    job.job_runner_external_id = self._find(self._wrapper_of(job))
                except Exception:
                    log.exception("(%s) Could not be looked for, and counts as not started", job.id)
                session.commit()

    def _find(self, wrapper: MinimalJobWrapper) -> str | None:
        may_run = may_have_been_launched(self._history_of(wrapper.job_id))
        return self._wrapped.bursar_find(wrapper) if may_run else None

    def _history_of(self, job_id: int) -> list[Entry]:
        return read_history(self.sa_session.connection(), job_id)

    def _wrapper_of(self, job: model.Job) -> MinimalJobWrapper:
        queue: Any = self.app.job_manager.job_handler.job_queue
        return cast(MinimalJobWrapper, queue.job_wrapper(job, True))

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with noticing_outage(self.sa_session):
                yield self.sa_session.connection()
        except GalaxyDatabaseDown as outage:
            raise Unreachable(f"Galaxy's database is unreachable: {outage}") from outage

    # In a worker thread

    def _open(self, watch: WatchedJob) -> None:
        """A job that was moved here was watched only for as long as its old handler ran."""
        if watch.recovered_generation is not None:
            store, created_at = self._site.store, epoch_seconds(watch.job_wrapper.get_job().create_time)
            last = store.last_of(make_job_key(store.installation, watch.id_tag, created_at))
            if last and last.handler != self._handler and last.generation == watch.recovered_generation:
                self._last_watched()  # read for our other jobs, before it is set back
                watched = store.last_watched()
                until = watched.get(last.handler, 0)
                self._wrapped.bursar_sighting(watch.job_wrapper).watched_until = until
                # After a crash, our own moment would count for this job too.
                if until < watched.get(self._handler, 0):
                    store.report_watched(self._handler, until)
        super()._open(watch)

    def _describe(self, watch: WatchedJob) -> Job:
        job = super()._describe(watch)
        return replace(job, request=self._wrapped.bursar_request(job.request, watch.job_wrapper))

    def _send(self, watch: WatchedJob, attempt: Attempt) -> bool:
        wrapper = watch.job_wrapper
        # The runner's worker looks again.
        if wrapper.get_job().state not in (_STATES.QUEUED, _STATES.WAITING):
            self._withdraw(watch, attempt)
            return False
        if attempt.billing is Billing.CHARGED and attempt.request["size"]["is_assumed"]:
            _warn_of_unknown_size(attempt.destination)
        unpark(watch)
        sighting = self._new_sighting(wrapper, attempt.key)
        try:
            watch.attempt = self._life_cycle.send(attempt, partial(self._hand_over, wrapper, attempt))
        except Unreachable:
            sighting.was_kept_back = True
            raise
        return True

    def _run_without_books(self, watch: WatchedJob) -> bool:
        """A recovered job is with its runner already, and an observed one must go as it would without us."""
        if watch.recovered_generation is not None:
            return True
        wrapper = watch.job_wrapper
        try:
            if not is_observed(wrapper, self._site.settings.observe):
                return False
        except ValueError:
            return False
        log.warning("%s Is only observed, so it runs now, and the books may lack it", watch.log_prefix)
        unpark(watch)
        sighting = self._new_sighting(wrapper, watch.attempt.key if watch.attempt else _NO_KEY)
        sighting.launch_note = UNBOOKED
        self._wrapped.mark_as_queued(wrapper)
        return True

    def _new_sighting(self, wrapper: MinimalJobWrapper, key: str) -> Sighting:
        last = self._sightings.get(wrapper.job_id)
        sighting = Sighting(key, earlier=last.earlier if last and last.key == key else last)
        self._sightings[wrapper.job_id] = sighting
        return sighting

    def _hand_over(self, wrapper: MinimalJobWrapper, attempt: Attempt) -> None:
        self._wrapped.bursar_sighting(wrapper).launch_note = note_of(attempt)
        self._wrapped.mark_as_queued(wrapper)

    def _kill(self, watch: WatchedJob) -> None:
        """Stop a job for funds or at its limit, or one that Galaxy gave up while it was being launched."""
        wrapper = watch.job_wrapper
        sighting = self._wrapped.bursar_sighting(wrapper)
        try:
            if self._doom(watch, sighting):
                has_id = wrapper.get_job().job_runner_external_id is not None
                self._wrapped.stop_job(wrapper)
                sighting.is_released |= not (has_id or sighting.is_launching)
                if not self._wrapped.bursar_notices_kills:
                    sighting.killed_at = sighting.killed_at or time.time()
            elif sighting.was_stopped_unsent and sighting.is_launching:
                self._wrapped.stop_job(wrapper)
        except Exception:
            log.exception("%s Could not be stopped, and will be tried again", watch.log_prefix)
        finally:
            roll_back(self.sa_session)
            self._killing.discard(wrapper.job_id)

    def _doom(self, watch: WatchedJob, sighting: Sighting) -> bool:
        """Note in Galaxy that the job's end is ours to decide. False if it has ended or was given up."""
        wrapper, attempt = watch.job_wrapper, watch.attempt
        assert attempt is not None
        if not self._is_being_stopped(attempt):
            if not (attempt.stopped_at or attempt.key in self._backend.overdue_keys):
                return False
            self._wrapped.bursar_look(wrapper)
            job = locked_job(wrapper)
            if (
                job.state not in _ACTIVE_STATES
                or generation_of(job) != attempt.generation
                or sighting.ended_at
                # Another handler may have been given the message of its end.
                or first_note(self._entries_of(attempt), FINISHING)
            ):
                return False
            sighting.is_doomed = True
            note = STOPPING_FOR_FUNDS if attempt.stopped_at else STOPPING_AT_LIMIT
            write_note(self.sa_session.connection(), wrapper.job_id, note)
            self.sa_session.commit()
        sighting.is_doomed = True
        return True

    def _is_being_stopped(self, attempt: Attempt) -> bool:
        entries = self._entries_of(attempt)
        return bool(first_note(entries, *STOPPING_NOTES)) and not any(map(ends_generation, entries))

    def _entries_of(self, attempt: Attempt) -> list[Entry]:
        return entries_since_sent(self._history_of(attempt.galaxy_job_id or 0), attempt)

    def _end(self, watch: WatchedJob) -> None:
        """The wrapped runner has ended the job, unless it never had it or we had it killed."""
        attempt = watch.attempt
        assert attempt is not None
        if attempt.outcome in NEVER_SUBMITTED:
            super()._end(watch)
        elif attempt.outcome in _AFTER_A_KILL and self._is_being_stopped(attempt):
            self._wrapped.bursar_discard(watch.job_wrapper)
            super()._end(watch)

    # In the monitor thread

    def _may_be_ours_to_end(self, attempt: Attempt) -> bool:
        return attempt.outcome in (*NEVER_SUBMITTED, *_AFTER_A_KILL)

    def _kill_soon(self, attempt: Attempt) -> None:
        self._keys_to_kill.add(attempt.key)

    def _stop_leftover(self, job_id: int) -> None:
        """Galaxy gave it up, and the last process may have died before it could stop what it had launched."""
        try:
            with self._connect():
                job = self.sa_session.get_one(model.Job, job_id, populate_existing=True)
                wrapper = self._wrapper_of(job)
                may_run = job.job_runner_name == self._runner_id and wrapper.working_directory_exists()
                if may_run and (external_id := self._find(wrapper)):
                    wrapper.set_external_id(external_id)
                    self.stop_job(wrapper)
        except Unreachable:
            raise
        except Exception:
            log.exception("(%s) Could not be looked for and stopped, and may still be running", job_id)
            roll_back(self.sa_session)

    def _look_at_jobs(self, news: Round) -> None:
        # Otherwise the round may have missed a job that was just adopted.
        if news.database_is_up:
            self._report_watched()
        keys, self._keys_to_kill = self._keys_to_kill | self._backend.overdue_keys, set()
        for watch in self._watches:
            job_id = watch.job_wrapper.job_id
            if watch.attempt and watch.attempt.key in keys and job_id not in self._killing:
                self._killing.add(job_id)
                self.work_queue.put((self._kill, watch))
        if news.database_is_up:
            self._forget_sightings(news)
        self._last_round_at = time.time()

    def _report_watched(self) -> None:
        if until := self._backend.watched_until:
            with suppress(Unreachable):
                self._site.store.report_watched(self._handler, until)

    def _forget_sightings(self, news: Round) -> None:
        """Of jobs whose attempts have ended. One that was handed over since the round is not known to it."""
        unended = {each.galaxy_job_id for each in news.attempts.values() if not each.outcome}
        unended |= {watch.job_wrapper.job_id for watch in self._watches if watch.attempt is None}
        long_ago = self._last_round_at - CATCH_UP_SECONDS
        for job_id, sighting in list(self._sightings.items()):
            is_known = sighting.key in news.attempts or sighting.made_at < long_ago
            if is_known and job_id not in unended and self._sightings.get(job_id) is sighting:
                del self._sightings[job_id]


@cache
def _warn_of_unknown_size(destination: str) -> None:
    log.warning(
        "Jobs at destination %s pay for 1 CPU, as it does not tell their size. Give it `%s`.",
        destination,
        CPUS_PARAM,
    )
