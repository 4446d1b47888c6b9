"""The Slurm runner, which sizes and submits jobs itself."""

import logging
import os
import time
from functools import partial
from typing import Any

from galaxy import model
from galaxy.app import GalaxyManagerApplication
from galaxy.jobs import MinimalJobWrapper
from galaxy.jobs.runners import AsynchronousJobRunner, JobState
from galaxy.jobs.runners.slurm import SlurmJobRunner
from galaxy.util import asbool

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.monitor import Round
from galaxy_runner.attempts.opening import Job
from galaxy_runner.parameters import STOCK_PARAMS
from galaxy_runner.runner.deleted_outputs import delete_jobs_without_outputs
from galaxy_runner.runner.measuring import MeasuringThread
from galaxy_runner.runner.parking import (
    record_slurm_ids,
)
from galaxy_runner.runner.paying import CONFIG_SPEC, PayingJobRunner
from galaxy_runner.runner.real_user import chown, kill_script, real_user_script
from galaxy_runner.runner.too_small import (
    MEMORY_STATEMENT,
    forget_size_given,
    note_size_given,
    with_facts_for_sizing,
)
from galaxy_runner.runner.watched_job import WatchedJob, embeds_metadata
from galaxy_runner.slurm.backend import JobScript, SlurmBackend
from galaxy_runner.slurm.measuring import SacctUse
from galaxy_runner.slurm.queries import stuck_reasons
from galaxy_runner.slurm.submitters import Drmaa, RealUserScript, Sbatch, Submitter

log = logging.getLogger(__name__)

_STATES = model.Job.states


class BursarJobRunner(PayingJobRunner, SlurmJobRunner):
    """Sizes a job, holds its price, runs it on Slurm and charges what it used."""

    runner_name = "BursarRunner"

    def __init__(self, app: GalaxyManagerApplication, nworkers: int, **params: Any) -> None:
        specs: dict[str, Any] = {name: {"map": str, "default": None} for name in STOCK_PARAMS}
        specs |= CONFIG_SPEC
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
        self._stuck_checked_at = 0.0
        self._open_site()
        self._measuring = MeasuringThread(app, self._site, SacctUse())

    def shutdown(self) -> None:
        self._site.cluster.stop()
        self._measuring.stop()
        super().shutdown()

    def recover(self, job: model.Job, job_wrapper: MinimalJobWrapper) -> None:
        """Galaxy's call, after a restart, for a job that this runner had."""
        slurm_job_id = job.get_job_runner_external_id()
        if slurm_job_id is None:
            self.put(job_wrapper)
            return
        self._offered[job_wrapper.get_id_tag()] = job_wrapper
        watch = WatchedJob(job_wrapper, self._offered, slurm_job_id)
        if job.state != _STATES.QUEUED:
            watch.running = True
        self.monitor_job(watch)

    def stop_job(self, job_wrapper: MinimalJobWrapper) -> None:
        """Bring the next round forward. It reads the job's state, and cancels until Slurm confirms."""
        self._next_round_at = 0

    def check_watched_items(self) -> None:
        """Galaxy's call, in the monitor thread, about once a second."""
        super().check_watched_items()
        for watch in self._watches:
            if watch.running and watch.attempt and not watch.is_over_limit:
                self._check_running_job(watch, watch.attempt)

    def mark_as_resubmitted(self, job_state: JobState, info: str | None = None) -> None:
        forget_size_given(job_state.job_wrapper)
        super().mark_as_resubmitted(job_state, info)

    def _describe(self, watch: WatchedJob) -> Job:
        return with_facts_for_sizing(super()._describe(watch), watch.job_wrapper, self._site.config)

    def _start_backend(self) -> SlurmBackend:
        self._site.cluster.start()
        self._measuring.start()
        return SlurmBackend(partial(kill_script, self.app), partial(chown, self.app))

    def _wind_up(self) -> None:
        """Leave no job to be sent twice."""
        try:
            self._life_cycle.wind_up()
            with self.app.model.session() as session:
                record_slurm_ids(session, self._site.store, self.app.config.server_name, self._runner_id)
        except Unreachable as outage:
            log.warning("Start this runner again before any other, as the books are unreachable: %s", outage)

    def _finish_from_cache(self, watch: WatchedJob) -> bool:
        """Prepare a job that may use Galaxy's job cache. True if that finished it, so it needs no hours."""
        uses_cache = watch.job_wrapper.get_job().raw_param_dict().get("__use_cached_job__") == "true"
        # With a script the job may be in Slurm, and must not be prepared again.
        return uses_cache and not os.path.exists(watch.job_file) and not self._write_script(watch)

    def _send(self, watch: WatchedJob, attempt: Attempt) -> bool:
        """Submit a held job, unless it is throttled. False if it needs no watching, as Galaxy gave it up."""
        if self._life_cycle.throttle.obstacle(attempt):
            return True
        wrapper = watch.job_wrapper
        if attempt.submissions or attempt.number > 1:
            wrapper.reclaim_ownership()
        delete_jobs_without_outputs(self.app, [attempt])
        if not (watch.has_script or self._write_script(watch)) or wrapper.get_state() != _STATES.QUEUED:
            self._withdraw(watch, attempt)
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
        if self.prepare_job(wrapper, include_metadata=embeds_metadata(wrapper)):
            if self._site.config.sizing.apply:
                wrapper.environment_variables = [*wrapper.environment_variables, MEMORY_STATEMENT]
            script = self.get_job_file(wrapper, exit_code_path=watch.exit_code_file, shell=wrapper.shell)
            self.write_executable_script(watch.job_file, script, job_io=wrapper.job_io)
            watch.has_script = True
        return watch.has_script

    def _look_at_jobs(self, news: Round) -> None:
        if time.monotonic() >= self._stuck_checked_at + self._site.settings.snapshot_seconds:
            self._stuck_checked_at = time.monotonic()
            self._note_stuck_jobs(news.running)

    def _show_progress(self, watch: WatchedJob, is_running: bool) -> None:
        if is_running:
            watch.stuck_reason = ""
        self._show(watch)
        if is_running and not watch.running:
            # A job that was stopped a moment ago must stay so, or no round would cancel it.
            if watch.job_wrapper.get_state() == _STATES.QUEUED:
                watch.job_wrapper.change_state(_STATES.RUNNING)
            watch.running = True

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

    def _record_external_id(self, watch: WatchedJob, attempt: Attempt) -> None:
        if attempt.external_id not in (None, watch.job_id):
            note_size_given(watch.job_wrapper, attempt)
            watch.job_wrapper.set_external_id(attempt.external_id)
            watch.job_id = attempt.external_id
            log.info("%s Attempt %s is Slurm job %s", watch.log_prefix, attempt.key, attempt.external_id)
