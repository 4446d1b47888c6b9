"""What both of our runners do: hold for a job, make it wait, and follow its attempt to the end."""

import contextlib
import logging
import time
from queue import SimpleQueue
from typing import Any, cast
from weakref import WeakValueDictionary

from galaxy import model
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobRunner

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import GIVEN_UP, Attempt, Outcome
from galaxy_runner.attempts.backend import Backend
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.monitor import Round
from galaxy_runner.attempts.opening import Job
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.galaxy_accounts import vouching_of
from galaxy_runner.galaxy_groups import follow_users
from galaxy_runner.galaxy_tables import handler_name, read_jobs
from galaxy_runner.parameters import CONFIG_PARAM, config_path
from galaxy_runner.policy import INTERNAL_ERROR_MESSAGE
from galaxy_runner.portal.notifier import Notifier
from galaxy_runner.runner.endings import end_job, refuse
from galaxy_runner.runner.group_watcher import GroupWatcher
from galaxy_runner.runner.job_description import describe, generation_of, read_workflow_form
from galaxy_runner.runner.outages import (
    GalaxyDatabaseDown,
    HalfQueuedJobs,
    noticing_outage,
    outlast_outages,
    roll_back,
)
from galaxy_runner.runner.parking import (
    hand_back_if_parked,
    hand_back_parked_jobs,
    locked_job,
    offer_again,
    park,
    renew_jobs_without_ids,
    unpark,
)
from galaxy_runner.runner.real_user import NoRealUser
from galaxy_runner.runner.unwanted_jobs import UnwantedJobs
from galaxy_runner.runner.watched_job import WatchedJob

log = logging.getLogger(__name__)

CONFIG_SPEC = {CONFIG_PARAM: {"map": str, "default": None}}
_STATES = model.Job.states
_BOOKS_ARE_DOWN = "Waiting: the portal's accounts cannot be reached. This job starts when they are back."
_IN_ITS_TURN = "Waiting: this job starts in its turn."
_IS_STUCK = (
    "Waiting: delete this job and ask for other resources, or tell the portal's administrators. "
    "It keeps any hold, but the cluster cannot start this job as it is set up now ({reason})."
)


class PayingJobRunner(AsynchronousJobRunner[Any]):
    """Galaxy's runner interface, on top of the life cycle. A subclass has the backend."""

    # Empty for a runner that submits jobs itself.
    _wrapped_kind = ""

    def _open_site(self) -> None:
        self._config_path = config_path(self.runner_params.config).absolute()
        self._site = Site(self._config_path)
        self._notifier = Notifier(self.app, self._site)
        self._group_watcher = GroupWatcher(self.app, self._site)
        self._next_round_at = 0.0
        # Spares the workers from each waiting for the same dead server, and keeps the jobs in order.
        self._books_are_down = False
        # Jobs that came while Galaxy's own database was down.
        self._unread: SimpleQueue[MinimalJobWrapper] = SimpleQueue()
        self._half_queued = HalfQueuedJobs(self.sa_session)
        # By id tag. Galaxy offers a job that was handed back in a new wrapper, which outdates the last.
        self._offered: WeakValueDictionary[str, MinimalJobWrapper] = WeakValueDictionary()

    def start(self) -> None:
        assert self.app.job_manager.job_handler.dispatcher
        runners = self.app.job_manager.job_handler.dispatcher.job_runners
        self._runner_id = next(name for name, runner in runners.items() if runner is self)
        self._handler = handler_name(self.app.config.server_name, self._runner_id)
        # Once, like Galaxy, so that a file in the middle of an edit fails no job.
        self._workflow_form = read_workflow_form(self.app)
        paying = {name: runner for name, runner in runners.items() if isinstance(runner, PayingJobRunner)}
        on_our_books = [runner for runner in paying.values() if runner._config_path == self._config_path]
        if self._wrapped_kind:
            # A portal may have dozens, and each site keeps connections of its own to the books.
            self._site = next(runner._site for runner in on_our_books if runner._wrapped_kind)
        # Any of these would take an attempt over.
        alike = [name for name, runner in paying.items() if runner._wrapped_kind == self._wrapped_kind]
        self._unwanted = UnwantedJobs(self.app, alike)
        self._life_cycle = LifeCycle(self._site, self._handler, self._unwanted, self._start_backend())
        self._hand_back_parked_jobs()
        if not self.app.config.track_jobs_in_database:
            with self.app.model.session() as session:
                renew_jobs_without_ids(session, self.app.config.server_name, self._runner_id)
        if on_our_books[0] is self:
            self._notifier.start()
            self._group_watcher.start()
        # The workers first, since the monitor hands them jobs from its first round on.
        self._init_worker_threads()
        self._init_monitor_thread()

    def shutdown(self) -> None:
        self._notifier.stop()
        self._group_watcher.stop()
        super().shutdown()
        try:
            self._wind_up()
        finally:
            self._hand_back_parked_jobs()

    def monitor(self) -> None:
        outlast_outages(super().monitor, self.sa_session)

    def run_next(self) -> None:
        outlast_outages(super().run_next, self.sa_session)

    def put(self, job_wrapper: MinimalJobWrapper) -> bool:
        id_tag = job_wrapper.get_id_tag()
        # It never changes, yet Galaxy loads the whole job for it, in each worker that the job passes.
        job_wrapper.get_id_tag = lambda: id_tag  # type: ignore[method-assign]
        self._offered[id_tag] = job_wrapper
        with self._half_queued.queueing(job_wrapper):
            return super().put(job_wrapper)

    def queue_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call, in a worker thread, for a job that is ready to run."""
        try:
            with noticing_outage(self.sa_session):
                # While it is referred to, the session does not load it again for each of Galaxy's questions.
                _job = job_wrapper.get_job()
                watch = WatchedJob(job_wrapper, self._offered)
        except GalaxyDatabaseDown:
            self._unread.put(job_wrapper)
        else:
            self._dispatch(watch)

    def check_watched_items(self) -> None:
        """Galaxy's call, in the monitor thread, about once a second."""
        if time.monotonic() >= self._next_round_at:
            self._next_round_at = time.monotonic() + self._site.settings.poll_seconds
            self._run_round()

    @property
    def _watches(self) -> list[WatchedJob]:
        return cast(list[WatchedJob], self.watched)

    def _hand_back_parked_jobs(self) -> None:
        with self.app.model.session() as session:
            hand_back_parked_jobs(session, self.app.config.server_name, self._runner_id)

    # For a subclass

    def _start_backend(self) -> Backend[Any]:
        raise NotImplementedError

    def _wind_up(self) -> None:
        """Once the workers and the monitor have stopped."""
        raise NotImplementedError

    def _send(self, watch: WatchedJob, attempt: Attempt) -> bool:
        """Send a held job, if it may go now. False if it needs no watching, as Galaxy gave it up."""
        raise NotImplementedError

    def _finish_from_cache(self, watch: WatchedJob) -> bool:
        """True if Galaxy's job cache has finished the job, which then needs no hours."""
        return False

    def _run_without_books(self, watch: WatchedJob) -> bool:
        """For a job whose attempt could not be opened or sent. True if it runs all the same, unwatched."""
        return False

    def _look_at_jobs(self, news: Round) -> None:
        """After each round, before the jobs follow their attempts."""
        raise NotImplementedError

    def _may_be_ours_to_end(self, attempt: Attempt) -> bool:
        return True

    def _show_progress(self, watch: WatchedJob, is_running: bool) -> None:
        self._show(watch)

    def _record_external_id(self, watch: WatchedJob, attempt: Attempt) -> None:
        """A wrapped runner does that itself."""

    # In a worker thread

    def _ensure_db_session(self, arg: Any) -> None:
        """Galaxy's method, ignoring outages: it is called outside the worker's error handling."""
        with contextlib.suppress(GalaxyDatabaseDown), noticing_outage(self.sa_session):
            super()._ensure_db_session(arg)

    def _dispatch(self, watch: WatchedJob) -> None:
        """Take a job as far as it can go now, then leave it to the monitor."""
        met_outage = False
        try:
            with noticing_outage(self.sa_session), self._site.frozen_config():
                if watch.attempt is None and self._finish_from_cache(watch):
                    return
                if watch.attempt is None and not self._books_are_down:
                    self._open(watch)
                attempt = watch.attempt
                if attempt and attempt.state is State.HELD and not self._send(watch, attempt):
                    return
        except GalaxyDatabaseDown as outage:
            self._leave_to_monitor(watch, outage)
            return
        except Unreachable as outage:
            log.warning("%s Waits, as the books are unreachable: %s", watch.log_prefix, outage)
            self._books_are_down, met_outage = watch.attempt is None, True
        except Superseded:
            pass
        except Exception as error:
            self._fail_unexpectedly(watch, error)
            return
        try:
            if (met_outage or watch.attempt is None) and self._run_without_books(watch):
                return
            if watch.attempt and watch.attempt.outcome and watch.attempt.outcome not in GIVEN_UP:
                self._record_external_id(watch, watch.attempt)
                self._end(watch)
                return
            self._show(watch)
        except Exception:
            # The job may be sent by now, so a hiccup in Galaxy's database must not fail it.
            log.exception("%s Could not be updated in Galaxy; the monitor will try again", watch.log_prefix)
        self.monitor_job(watch)

    def _describe(self, watch: WatchedJob) -> Job:
        observe = self._site.settings.observe
        return describe(watch.job_wrapper, self._workflow_form, observe, watch.job_id, self._wrapped_kind)

    def _open(self, watch: WatchedJob) -> None:
        self._site.books.people.note_vouching(vouching_of(self.app.config))
        job = self._describe(watch)
        if watch.recovered_generation not in (None, job.generation):
            watch.is_over = True
            return
        shown_message = watch.job_wrapper.get_job().info or ""
        watch.attempt = self._life_cycle.open(job)
        if watch.attempt.is_stoppable and watch.attempt.submissions:
            # A warning from before a restart must go when it no longer holds.
            watch.shown_message = shown_message

    def _withdraw(self, watch: WatchedJob, attempt: Attempt) -> None:
        try:
            self._life_cycle.withdraw(attempt)
        except Unreachable:
            log.warning("%s The monitor will release its hold once the books are back", watch.log_prefix)

    def _end(self, watch: WatchedJob) -> None:
        end_job(self, watch, pause_if_unfunded=self._site.settings.when_short_of_funds == "pause")

    def _end_or_come_back(self, watch: WatchedJob) -> None:
        try:
            with noticing_outage(self.sa_session):
                self._end(watch)
        except GalaxyDatabaseDown as outage:
            self._leave_to_monitor(watch, outage)
        except Exception:
            roll_back(self.sa_session)
            # Galaxy's worker fails the job for any error, even if the job is in its next run by now.
            if watch.attempt and generation_of(watch.job_wrapper.get_job()) == watch.attempt.generation:
                raise
            log.exception("%s Met an error after its run had ended in Galaxy", watch.log_prefix)

    def _leave_to_monitor(self, watch: WatchedJob, outage: GalaxyDatabaseDown) -> None:
        log.warning("%s Waits, as Galaxy's database is unreachable: %s", watch.log_prefix, outage)
        self.monitor_job(watch)

    def _fail_unexpectedly(self, watch: WatchedJob, error: Exception) -> None:
        """Fail a job that needs the books. The next round sees that, and releases or cancels what it had."""
        log.error("%s Could not be dispatched", watch.log_prefix, exc_info=error)
        roll_back(self.sa_session)
        if not self._run_without_books(watch):
            refuse(watch.job_wrapper, str(error) if isinstance(error, NoRealUser) else INTERNAL_ERROR_MESSAGE)

    # In the monitor thread

    def _run_round(self) -> None:
        """Run a round of the life cycle, then make each Galaxy job follow its attempt."""
        self._half_queued.undo()
        for _ in range(self._unread.qsize()):
            self.mark_as_queued(self._unread.get())
        self._open_deferred()
        self._follow_groups_of_waiting_users()
        news = self._life_cycle.run_round(watch.attempt for watch in self._watches if watch.attempt)
        for watch in self._watches:
            if watch.attempt:
                watch.attempt = news.attempts.get(watch.attempt.key, watch.attempt)
        self._look_at_jobs(news)
        # Hours and places must not lie idle while Galaxy's limits keep a job back.
        for attempt in self._unwanted.taken_back(self._site.settings.deferred_hold_seconds):
            with contextlib.suppress(Unreachable):
                self._life_cycle.withdraw(attempt, Outcome.HANDED_BACK)
        kept = []
        for watch in sorted(self._watches, key=lambda each: (each.attempt and each.attempt.admitted_at) or 0):
            try:
                if self._follow(watch, news):
                    kept.append(watch)
            except Exception:
                log.exception("%s Could not be updated in Galaxy; it will be tried again", watch.log_prefix)
                roll_back(self.sa_session)
                kept.append(watch)
        self.watched = list(kept)

    def _open_deferred(self) -> None:
        """Open the attempts of jobs that were recovered, or that came while the books were down."""
        for watch in [each for each in self._watches if each.attempt is None and not each.is_outdated]:
            try:
                with noticing_outage(self.sa_session), self._site.frozen_config():
                    self._open(watch)
                    self._drop_if_lost(watch)
            except (Unreachable, GalaxyDatabaseDown):
                return
            except Superseded:
                continue
            except Exception as error:
                self._fail_unexpectedly(watch, error)
                self.watched.remove(watch)
        self._books_are_down = False

    def _drop_if_lost(self, watch: WatchedJob) -> None:
        """A parked job can be handed back, and sent elsewhere, while its attempt is being opened."""
        if watch.is_parked and watch.attempt:
            has_lost = watch.has_lost(locked_job(watch.job_wrapper))
            self.sa_session.commit()
            if has_lost:
                watch.is_over = True
                self._life_cycle.withdraw(watch.attempt, Outcome.HANDED_BACK)

    def _follow_groups_of_waiting_users(self) -> None:
        """Whoever leaves a group must not get its hours for the jobs that they have waiting."""
        people, attempts = self._site.books.people, (watch.attempt for watch in self._watches)
        user_ids = {each.payer.user_id for each in attempts if each and each.state in LINE_STATES}
        with contextlib.suppress(Unreachable, GalaxyDatabaseDown), noticing_outage(self.sa_session):
            if user_ids and people.had_group_rules():
                follow_users(people, self.sa_session.connection(), user_ids)

    def _follow(self, watch: WatchedJob, news: Round) -> bool:
        """Make the Galaxy job follow its attempt. False once a worker or Galaxy has it."""
        attempt, wrapper, throttle = watch.attempt, watch.job_wrapper, self._life_cycle.throttle
        if watch.is_over or watch.is_outdated:
            return False
        if attempt and attempt.outcome in GIVEN_UP:
            job = read_jobs(self.sa_session.connection(), [wrapper.job_id]).get(wrapper.job_id)
            if job is None or not job.is_job_of(attempt):
                return False
            if job.runner_id != self._runner_id:
                if job.state == _STATES.NEW:  # `reconcile` has handed it back, and cannot tell Galaxy.
                    offer_again(wrapper, wrapper.get_job().tool_id)
                return False
            if job.state in (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING):
                watch.attempt = attempt = None  # Given up while this handler was silent or slow: begin anew.
        if attempt and attempt.outcome:
            self._record_external_id(watch, attempt)
            if self._may_be_ours_to_end(attempt):
                self.work_queue.put((self._end_or_come_back, watch))
            return False
        if attempt and attempt.state is State.HELD and news.database_is_up and throttle.has_room(attempt):
            throttle.permit(attempt)
            if not hand_back_if_parked(watch):
                self.work_queue.put((self._dispatch, watch))
            return False
        self._show_progress(watch, is_running=attempt is not None and attempt.key in news.running)
        return True

    # In either

    def _show(self, watch: WatchedJob) -> None:
        """Show the attempt's state and message in Galaxy, writing only what has changed."""
        attempt = watch.attempt
        if attempt is None:
            if watch.job_id is None:
                park(watch, _BOOKS_ARE_DOWN)
            return
        # A job that is being stopped may yet finish, or go back to wait.
        notice = watch.shown_message if attempt.stopped_at else attempt.notice
        if attempt.state in LINE_STATES:
            park(watch, notice or _IN_ITS_TURN)
        elif attempt.state is State.HELD:
            park(watch, self._life_cycle.throttle.obstacle(attempt) or _IN_ITS_TURN)
        elif not attempt.outcome:
            unpark(watch, _IS_STUCK.format(reason=watch.stuck_reason) if watch.stuck_reason else notice)
            self._record_external_id(watch, attempt)
