"""WrappedBackend: a wrapped runner as the life cycle's backend, known through Galaxy's records of its jobs.

The runner submits, watches and finishes a job in its own way. So an attempt ends only after its job has ended
in Galaxy, or after we have had it killed, and whoever reads the same records can settle it. A job in HTCondor
must also have ended in its schedd, whose record then gives the run time.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager

from sqlalchemy import Connection

from accounting.bank import Run, Unreachable
from galaxy_runner.attempts.attempt import CLUSTERS_FAULTS, Attempt, Outcome, UsageSource
from galaxy_runner.attempts.backend import NO_HANDLER, Poll, Step, UsageReport
from galaxy_runner.attempts.states import POLLED_STATES, SENT_STATES, State
from galaxy_runner.galaxy_tables import epoch_seconds
from galaxy_runner.wrapped.job_run import End, JobRun, is_own
from galaxy_runner.wrapped.records import JobRow, Records, read_logged
from galaxy_runner.wrapped.schedd_records import ScheddRecords
from galaxy_runner.wrapped.sightings import RELEASE_SECONDS, Sighting
from galaxy_runner.wrapped.timing import end_of_run, run_seconds, seen_seconds

# How long a silent schedd or an absent handler is waited for, if the job may still be running.
_UNCONFIRMED_SECONDS = 24 * 3600
# Gives the job to the runner.
HandOver = Callable[[], None]


class WrappedBackend:
    """`sightings` are by Galaxy's id. A process other than the handler has none, and can kill nothing."""

    def __init__(
        self,
        connect: Callable[[], AbstractContextManager[Connection]],
        last_watched: Callable[[], Mapping[str, float]],
        sightings: Mapping[int, Sighting] | None = None,
        kill: Callable[[Attempt], None] = lambda attempt: None,
        stop_leftover: Callable[[int], None] | None = None,
    ) -> None:
        self._connect = connect
        self._last_watched = last_watched
        self._sightings = {} if sightings is None else sightings
        self._kill, self._stop_leftover = kill, stop_leftover
        self._records = Records()
        self._schedds = ScheddRecords()
        self._stray_keys: set[str] = set()
        # Of the last poll: until when all jobs that have started were known to run. None without any.
        self.watched_until: float | None = None
        self.overdue_keys: set[str] = set()

    def prepare(self, attempt: Attempt, script: HandOver) -> None:
        """Nothing is fenced, since only a process that Galaxy has given the job to hands it over."""

    def submit(self, attempt: Attempt, script: HandOver, timeout_seconds: float) -> None:
        script()

    def poll(self, attempts: Collection[Attempt], lag_seconds: int, at_once: bool = False) -> Poll:
        poll = Poll(
            foreign={each.key for each in attempts if not each.runner and each.state in POLLED_STATES}
        )
        self.watched_until, self.overdue_keys = None, set()
        own = [each for each in attempts if each.runner and each.state in POLLED_STATES]
        if own:
            try:
                self._poll(own, poll, lag_seconds)
            except Unreachable as outage:
                self.watched_until = None
                return Poll(unanswered=[outage])
        self._stray_keys = set(poll.stray_jobs)
        return poll

    def fence_or_close(self, step: Step) -> bool:
        return True

    def cancel(self, jobs: Iterable[tuple[Attempt, str]]) -> None:
        for attempt, external_id in jobs:
            if attempt.key in self._stray_keys:
                self._schedds.remove(attempt, external_id)
            self._kill(attempt)

    def usage(self, attempts: Collection[Attempt]) -> UsageReport:
        return UsageReport({each.key: None for each in attempts})

    def _poll(self, own: list[Attempt], poll: Poll, lag_seconds: int) -> None:
        jobs = self._read_jobs([each for each in own if each.state in SENT_STATES], poll)
        self._schedds.read(
            own, {each.key: job.row.job_runner_external_id for each, job, end in jobs if not end}
        )
        ends: list[tuple[Attempt, JobRun, End]] = []
        for attempt, job, end in jobs:
            is_silent = self._schedds.is_silent_about(attempt)
            scheduled = self._schedds.job_of(attempt)
            if end is None or (is_silent and job.is_being_stopped and not end.is_confirmed):
                self._note_live(attempt, job, poll)
            elif scheduled and not scheduled.is_over:
                # Its runner may still be stopping a container, but it must not run beside its next run.
                waited_seconds = poll.asked_at - epoch_seconds(job.row.update_time)
                if waited_seconds > RELEASE_SECONDS or not end.is_last_run:
                    poll.stray_jobs[attempt.key] = poll.live_jobs[attempt.key] = (scheduled.cluster_id,)
                poll.used_seconds[attempt.key] = scheduled.seconds
            else:
                ends.append((attempt, job, end))
            if job.started_at:
                self.watched_until = min(self.watched_until or job.running_until, job.running_until)
        if ends:
            with self._connect() as connection:
                last_runs = [job.row.id for _, job, end in ends if end.is_last_run]
                [logged] = read_logged(connection, last_runs, "runtime_seconds")
            for attempt, job, end in ends:
                poll.steps[attempt.key] = self._end(attempt, job, end, logged, lag_seconds)
        for attempt in own:
            if attempt.state is State.MEASURING:
                self._measure(attempt, poll)

    def _read_jobs(self, sent: list[Attempt], poll: Poll) -> list[tuple[Attempt, JobRun, End | None]]:
        # Before the records: a job that is no longer being launched has left its id there.
        launching = {each.key for each in sent if (seen := self._sighting_of(each)) and seen.is_launching}
        with self._connect() as connection:
            records = self._records.read(connection, {each.galaxy_job_id or 0 for each in sent})
        is_all_seen = all(is_own(self._sighting_of(each)) for each in sent)
        last_watched = {} if is_all_seen else self._last_watched()
        jobs = []
        for attempt in sent:
            record = records.get(attempt.galaxy_job_id or 0)
            if record is None or not record.row.job.is_job_of(attempt):
                poll.problems[attempt.key] = "Galaxy's database does not have its job, so it keeps any hold."
                continue
            if record.row.is_given_up and record.row.id not in self._sightings:
                if self._stop_leftover:
                    self._stop_leftover(record.row.id)
                elif _awaits_search(attempt, record.row, poll.asked_at):
                    poll.live_jobs[attempt.key] = ("",)
                    continue
            sighting, watched_until = self._sighting_of(attempt), last_watched.get(attempt.handler, 0)
            if sighting and sighting.watched_until is not None:
                watched_until = sighting.watched_until
            job = JobRun(attempt, record, sighting, watched_until, poll.asked_at)
            jobs.append((attempt, job, job.end(is_launching=attempt.key in launching)))
        return jobs

    def _end(
        self, attempt: Attempt, job: JobRun, end: End, logged: Mapping[int, int], lag_seconds: int
    ) -> Step:
        evidence, external_id, outcome = end.evidence, attempt.external_id, end.outcome
        if end.is_last_run:
            evidence = evidence._replace(logged_seconds=logged.get(job.row.id))
            external_id = job.row.job_runner_external_id or external_id
        scheduled = self._schedds.job_of(attempt)
        seconds, source = scheduled.usage if scheduled else run_seconds(evidence)
        if outcome is Outcome.LOST and seconds == 0:
            outcome = Outcome.HANDED_BACK
        changes = {"external_id": external_id, "ended_at": end_of_run(evidence, seconds, source)}
        source, runs = _priced(attempt, outcome, seconds, source)
        if not self._schedds.is_silent_about(attempt):
            return Step.ended(attempt, outcome, source, runs, **changes)
        deadline_at = time.time() + (lag_seconds if end.is_confirmed else _UNCONFIRMED_SECONDS)
        return Step.ended_unmeasured(attempt, outcome, runs, deadline_at, usage_source=source, **changes)

    def _measure(self, attempt: Attempt, poll: Poll) -> None:
        """Of one that ended while its schedd was silent."""
        scheduled = self._schedds.job_of(attempt)
        if scheduled and not scheduled.is_over:
            poll.stray_jobs[attempt.key] = (scheduled.cluster_id,)
        elif scheduled:
            poll.steps[attempt.key] = Step.measured(
                attempt, *_priced(attempt, attempt.outcome, *scheduled.usage)
            )
        elif not self._schedds.is_silent_about(attempt) or poll.asked_at > (attempt.deadline_at or 0):
            source = attempt.usage_source or UsageSource.UNKNOWN
            poll.steps[attempt.key] = Step.measured(attempt, source, attempt.runs)

    def _sighting_of(self, attempt: Attempt) -> Sighting | None:
        sighting = self._sightings.get(attempt.galaxy_job_id or 0)
        return sighting.of_attempt(attempt.key) if sighting else None

    def _note_live(self, attempt: Attempt, job: JobRun, poll: Poll) -> None:
        external_id = job.row.job_runner_external_id
        poll.live_jobs[attempt.key] = (external_id or "",)
        if attempt.state is not State.SUBMITTED or external_id not in (None, attempt.external_id):
            poll.steps[attempt.key] = Step.found(attempt, external_id)
        used, has_started = seen_seconds(job.started_at, job.running_until), bool(job.started_at)
        is_running, is_over = has_started, job.is_over_for_its_runner
        if scheduled := self._schedds.presumed_job_of(attempt, job.running_until):
            used, has_started, is_running = scheduled.seconds, scheduled.has_started, scheduled.is_running
            is_over |= scheduled.is_over and not job.is_being_stopped
        if job.is_being_stopped:
            # After a restart it may not be known to have run as long as it had.
            self.overdue_keys.add(attempt.key)
        if not has_started:
            return
        poll.used_seconds[attempt.key] = used
        if is_over:
            # Only its results are being fetched, so it must not be stopped.
            del poll.live_jobs[attempt.key]
            return
        if is_running:
            poll.running.add(attempt.key)
        if used > attempt.seconds and attempt.has_our_time_limit:
            self.overdue_keys.add(attempt.key)


def _awaits_search(attempt: Attempt, row: JobRow, now: float) -> bool:
    """Whether it may run unknown to Galaxy. Its handler looks for it only while its attempt is open."""
    is_recent = now < epoch_seconds(row.update_time) + _UNCONFIRMED_SECONDS
    return is_recent and row.job_runner_external_id is None and attempt.handler != NO_HANDLER


def _priced(
    attempt: Attempt, outcome: Outcome | None, seconds: int | None, source: UsageSource
) -> tuple[UsageSource, tuple[Run, ...] | None]:
    if seconds is None:
        return source, None
    if seconds == 0 or outcome in CLUSTERS_FAULTS:
        return source, ()
    if attempt.resources is None:
        return UsageSource.UNKNOWN, None
    return source, (attempt.run_of(seconds),)
