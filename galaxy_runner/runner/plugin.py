"""Galaxy's runner interface, on top of the life cycle."""

import contextlib
import logging
import os
import time
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast
from weakref import WeakValueDictionary

from galaxy import model
from galaxy.app import GalaxyManagerApplication
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobRunner
from galaxy.jobs.runners.slurm import SlurmJobRunner
from galaxy.util import asbool

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import GIVEN_UP, Attempt, Outcome
from galaxy_runner.attempts.life_cycle import LifeCycle
from galaxy_runner.attempts.monitor import Round
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, State
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.galaxy_tables import handler_name, read_jobs, vouching_of
from galaxy_runner.parameters import CONFIG_PARAM, STOCK_PARAMS
from galaxy_runner.policy import INTERNAL_ERROR_MESSAGE
from galaxy_runner.portal.notifier import Notifier
from galaxy_runner.runner.endings import end_job, refuse
from galaxy_runner.runner.job_description import describe, read_workflow_form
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
    park,
    record_slurm_ids,
    unpark,
)
from galaxy_runner.runner.real_user import NoRealUser, chown, kill_script, real_user_script
from galaxy_runner.runner.unwanted_jobs import UnwantedJobs, delete_jobs_without_outputs
from galaxy_runner.runner.watched_job import WatchedJob
from galaxy_runner.slurm.backend import JobScript, SlurmBackend
from galaxy_runner.slurm.queries import stuck_reasons
from galaxy_runner.slurm.submitters import Drmaa, RealUserScript, Sbatch, Submitter

log = logging.getLogger(__name__)

_STATES = model.Job.states
_BOOKS_ARE_DOWN = "Waiting: the portal's accounts cannot be reached. This job starts when they are back."
_IN_ITS_TURN = "Waiting: this job starts in its turn."
_IS_STUCK = (
    "Waiting: delete this job and ask for other resources, or tell the portal's administrators. "
    "It keeps any hold, but the cluster cannot start this job as it is set up now ({reason})."
)


class BursarJobRunner(SlurmJobRunner):
    """Sizes a job, holds its price, runs it on Slurm and charges what it used."""

    runner_name = "BursarRunner"

    def __init__(self, app: GalaxyManagerApplication, nworkers: int, **params: Any) -> None:
        default_config = os.environ.get("BURSAR_CONFIG", "bursar.yml")
        specs: dict[str, Any] = {name: {"map": str, "default": None} for name in STOCK_PARAMS}
        specs[CONFIG_PARAM] = {"map": str, "default": default_config}
        self._submitter: Submitter
        if params.get("drmaa_library_path") or os.environ.get("DRMAA_LIBRARY_PATH"):
            super().__init__(app, nworkers, runner_param_specs=specs, **params)
            self._submitter = Drmaa(self.ds)
        else:
            # The DRMAA runner's constructor insists on a library.
            AsynchronousJobRunner.__init__(self, app, nworkers, runner_param_specs=specs, **params)
            self._submitter = Sbatch()
        # Galaxy sets this from `enable_beta_gdpr` alone, and overlooks the key of the same name.
        self._galaxy_hides_addresses = app.config.redact_email_in_job_name or asbool(
            app.config.config_dict.get("redact_email_in_job_name")
        )
        self._site = Site(Path(self.runner_params.config).absolute())
        self._notifier = Notifier(app, self._site)
        self._next_round_at = 0.0
        self._stuck_checked_at = 0.0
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
        our_ids = [name for name, runner in runners.items() if isinstance(runner, BursarJobRunner)]
        # Once, like Galaxy, so that a file in the middle of an edit fails no job.
        self._workflow_form = read_workflow_form(self.app)
        self._unwanted = UnwantedJobs(self.app, our_ids)
        handler = handler_name(self.app.config.server_name, self._runner_id)
        backend = SlurmBackend(partial(kill_script, self.app), partial(chown, self.app))
        self._life_cycle = LifeCycle(self._site, handler, self._unwanted, backend)
        self._hand_back_parked_jobs()
        self._site.cluster.start()
        self._notifier.start()
        # The workers first, since the monitor hands them jobs from its first round on.
        self._init_worker_threads()
        self._init_monitor_thread()

    def shutdown(self) -> None:
        self._notifier.stop()
        self._site.cluster.stop()
        super().shutdown()
        try:
            self._leave_no_job_to_be_sent_twice()
        finally:
            self._hand_back_parked_jobs()

    def monitor(self) -> None:
        outlast_outages(super().monitor, self.sa_session)

    def run_next(self) -> None:
        outlast_outages(super().run_next, self.sa_session)

    def put(self, job_wrapper: MinimalJobWrapper) -> bool:
        self._offered[job_wrapper.get_id_tag()] = job_wrapper
        with self._half_queued.queueing(job_wrapper):
            return super().put(job_wrapper)

    def queue_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call, in a worker thread, for a job that is ready to run."""
        try:
            with noticing_outage(self.sa_session):
                watch = WatchedJob(job_wrapper)
        except GalaxyDatabaseDown:
            self._unread.put(job_wrapper)
        else:
            self._dispatch(watch)

    def recover(self, job: model.Job, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call, after a restart, for a job that this runner had."""
        slurm_job_id = job.get_job_runner_external_id()
        if slurm_job_id is None:
            self.put(job_wrapper)
            return
        self._offered[job_wrapper.get_id_tag()] = job_wrapper
        watch = WatchedJob(job_wrapper, slurm_job_id)
        if job.state != _STATES.QUEUED:
            watch.running = True
        self.monitor_job(watch)

    def stop_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Bring the next round forward. It reads the job's state, and cancels until Slurm confirms."""
        self._next_round_at = 0

    def check_watched_items(self) -> None:
        """Galaxy's call, in the monitor thread, about once a second."""
        if time.monotonic() >= self._next_round_at:
            self._next_round_at = time.monotonic() + self._site.settings.poll_seconds
            self._run_round()
        for watch in self._watches:
            if watch.running and watch.attempt and not watch.is_over_limit:
                self._check_running_job(watch, watch.attempt)

    @property
    def _watches(self) -> list[WatchedJob]:
        return cast(list[WatchedJob], self.watched)

    def _hand_back_parked_jobs(self) -> None:
        with self.app.model.session() as session:
            hand_back_parked_jobs(session, self.app.config.server_name, self._runner_id)

    def _leave_no_job_to_be_sent_twice(self) -> None:
        try:
            self._life_cycle.wind_up()
            with self.app.model.session() as session:
                record_slurm_ids(session, self._site.store, self.app.config.server_name, self._runner_id)
        except Unreachable as outage:
            log.warning("Start this runner again before any other, as the books are unreachable: %s", outage)

    # In a worker thread

    def _ensure_db_session(self, arg: Any) -> None:
        """Galaxy's method, ignoring outages: it is called outside the worker's error handling."""
        with contextlib.suppress(GalaxyDatabaseDown), noticing_outage(self.sa_session):
            super()._ensure_db_session(arg)

    def _dispatch(self, watch: WatchedJob) -> None:
        """Take a job as far as it can go now, then leave it to the monitor."""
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
            self._books_are_down = watch.attempt is None
        except Superseded:
            pass
        except Exception as error:
            self._fail_unexpectedly(watch, error)
            return
        try:
            if watch.attempt and watch.attempt.outcome and watch.attempt.outcome not in GIVEN_UP:
                self._record_slurm_id(watch, watch.attempt)
                self._end(watch)
                return
            self._show(watch)
        except Exception:
            # The job may be in Slurm by now, so a hiccup in Galaxy's database must not fail it.
            log.exception("%s Could not be updated in Galaxy; the monitor will try again", watch.log_prefix)
        self.monitor_job(watch)

    def _finish_from_cache(self, watch: WatchedJob) -> bool:
        """Prepare a job that may use Galaxy's job cache. True if that finished it, so it needs no hours."""
        uses_cache = watch.job_wrapper.get_job().raw_param_dict().get("__use_cached_job__") == "true"
        # With a script the job may be in Slurm, and must not be prepared again.
        return uses_cache and not os.path.exists(watch.job_file) and not self._write_script(watch)

    def _open(self, watch: WatchedJob) -> None:
        self._site.books.people.note_vouching(vouching_of(self.app.config))
        job = describe(watch.job_wrapper, self._workflow_form, self._site.settings.observe, watch.job_id)
        shown_message = watch.job_wrapper.get_job().info or ""
        watch.attempt = self._life_cycle.open(job)
        if watch.attempt.is_stoppable and watch.attempt.submissions:
            # A warning from before a restart must go when it no longer holds.
            watch.shown_message = shown_message

    def _send(self, watch: WatchedJob, attempt: Attempt) -> bool:
        """Submit a held job, unless it is throttled. False if it needs no watching, as Galaxy gave it up."""
        if self._life_cycle.throttle.obstacle(attempt):
            return True
        wrapper = watch.job_wrapper
        if attempt.submissions or attempt.number > 1:
            wrapper.reclaim_ownership()
        delete_jobs_without_outputs(self.app, [attempt])
        if not (watch.has_script or self._write_script(watch)) or wrapper.get_state() != _STATES.QUEUED:
            try:
                self._life_cycle.withdraw(attempt)
            except Unreachable:
                log.warning("%s The monitor will release its hold once the books are back", watch.log_prefix)
            return False
        submitter = self._submitter
        if command := real_user_script(wrapper):
            submitter = RealUserScript(command, attempt.unix_uid, wrapper.change_ownership_for_run)
        script = JobScript(
            watch.job_file, watch.output_file, watch.error_file, self._job_name(wrapper), submitter
        )
        watch.attempt = self._life_cycle.send(attempt, script)
        return True

    def _job_name(self, job_wrapper: MinimalJobWrapper) -> str:
        """Galaxy's name for the job, by default without the address: all can read it, and Slurm keeps it."""
        is_wanted = self._site.settings.address_in_job_name
        self.redact_email_in_job_name = self._galaxy_hides_addresses or not is_wanted
        return str(super()._job_name(job_wrapper))

    def _write_script(self, watch: WatchedJob) -> bool:
        wrapper = watch.job_wrapper
        embed_metadata = asbool(wrapper.job_destination.params.get("embed_metadata_in_job", True))
        if self.prepare_job(wrapper, include_metadata=embed_metadata):
            script = self.get_job_file(wrapper, exit_code_path=watch.exit_code_file, shell=wrapper.shell)
            self.write_executable_script(watch.job_file, script, job_io=wrapper.job_io)
            watch.has_script = True
        return watch.has_script

    def _end(self, watch: WatchedJob) -> None:
        end_job(self, watch, pause_if_unfunded=self._site.settings.when_short_of_funds == "pause")

    def _end_or_come_back(self, watch: WatchedJob) -> None:
        try:
            with noticing_outage(self.sa_session):
                self._end(watch)
        except GalaxyDatabaseDown as outage:
            self._leave_to_monitor(watch, outage)

    def _leave_to_monitor(self, watch: WatchedJob, outage: GalaxyDatabaseDown) -> None:
        log.warning("%s Waits, as Galaxy's database is unreachable: %s", watch.log_prefix, outage)
        self.monitor_job(watch)

    def _fail_unexpectedly(self, watch: WatchedJob, error: Exception) -> None:
        """Fail the job. The next round sees that, and releases or cancels whatever it had."""
        log.error("%s Could not be dispatched", watch.log_prefix, exc_info=error)
        roll_back(self.sa_session)
        refuse(watch.job_wrapper, str(error) if isinstance(error, NoRealUser) else INTERNAL_ERROR_MESSAGE)

    # In the monitor thread

    def _run_round(self) -> None:
        """Run a round of the life cycle, then make each Galaxy job follow its attempt."""
        self._half_queued.undo()
        for _ in range(self._unread.qsize()):
            self.mark_as_queued(self._unread.get())
        self._open_deferred()
        news = self._life_cycle.run_round(watch.attempt for watch in self._watches if watch.attempt)
        for watch in self._watches:
            if watch.attempt:
                watch.attempt = news.attempts.get(watch.attempt.key, watch.attempt)
        if time.monotonic() >= self._stuck_checked_at + self._site.settings.snapshot_seconds:
            self._stuck_checked_at = time.monotonic()
            self._note_stuck_jobs(news.running)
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
        for watch in [each for each in self._watches if each.attempt is None]:
            try:
                with noticing_outage(self.sa_session), self._site.frozen_config():
                    self._open(watch)
            except (Unreachable, GalaxyDatabaseDown):
                return
            except Superseded:
                continue
            except Exception as error:
                self._fail_unexpectedly(watch, error)
                self.watched.remove(watch)
        self._books_are_down = False

    def _follow(self, watch: WatchedJob, news: Round) -> bool:
        """Make the Galaxy job follow its attempt. False once a worker or Galaxy has it."""
        attempt, wrapper, throttle = watch.attempt, watch.job_wrapper, self._life_cycle.throttle
        if self._is_outdated(watch):
            return False
        if attempt and attempt.outcome in GIVEN_UP:
            job = read_jobs(self.sa_session.connection(), [wrapper.job_id]).get(wrapper.job_id)
            if job is None or not job.is_job_of(attempt) or job.runner_id != self._runner_id:
                return False
            if job.state in (_STATES.WAITING, _STATES.QUEUED, _STATES.RUNNING):
                watch.attempt = attempt = None  # Given up while this handler was silent or slow: begin anew.
        if attempt and attempt.outcome:
            self._record_slurm_id(watch, attempt)
            self.work_queue.put((self._end_or_come_back, watch))
            return False
        if attempt and attempt.state is State.HELD and news.database_is_up and throttle.has_room(attempt):
            throttle.permit(attempt)
            if not hand_back_if_parked(watch) and not self._is_outdated(watch):
                self.work_queue.put((self._dispatch, watch))
            return False
        is_running = attempt is not None and attempt.key in news.running
        if is_running:
            watch.stuck_reason = ""
        self._show(watch)
        if is_running and not watch.running:
            # A job that was stopped a moment ago must stay so, or no round would cancel it.
            if wrapper.get_state() == _STATES.QUEUED:
                wrapper.change_state(_STATES.RUNNING)
            watch.running = True
        return True

    def _is_outdated(self, watch: WatchedJob) -> bool:
        return self._offered.get(watch.id_tag) is not watch.job_wrapper

    def _note_stuck_jobs(self, running: set[str]) -> None:
        # Not by `watch.running`, which stays true of a job that Slurm has requeued.
        queued = [
            (watch, each) for watch in self._watches if (each := watch.attempt) and each.key not in running
        ]
        try:
            reasons = stuck_reasons(attempt for _, attempt in queued)
        except NoAnswer:
            return  # The round, or the reading of the cluster, reports it.
        for watch, attempt in queued:
            reason = reasons.get(attempt.key, "")
            if reason and reason != watch.stuck_reason:
                log.warning("%s Slurm cannot start job %s: %s", watch.log_prefix, watch.job_id, reason)
            watch.stuck_reason = reason

    def _check_running_job(self, watch: WatchedJob, attempt: Attempt) -> None:
        try:
            watch.job_wrapper.check_for_entry_points()
            if watch.check_limits():
                watch.is_over_limit, watch.stop_job = True, False
                self._unwanted.over_limit_keys.add(attempt.key)
        except Exception:
            log.exception("%s Its entry points or limits could not be checked", watch.log_prefix)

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
            self._record_slurm_id(watch, attempt)

    def _record_slurm_id(self, watch: WatchedJob, attempt: Attempt) -> None:
        if attempt.external_id not in (None, watch.job_id):
            watch.job_wrapper.set_external_id(attempt.external_id)
            watch.job_id = attempt.external_id
            log.info("%s Attempt %s is Slurm job %s", watch.log_prefix, attempt.key, attempt.external_id)
