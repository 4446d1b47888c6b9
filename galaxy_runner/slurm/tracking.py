"""Tracking: from Slurm's answers and the jobs' directories, the step that each attempt takes next."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from accounting.bank import Run
from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, seconds_since_resize
from cluster_state.slurm.records import KNOWN_STATES, RUNNING_STATES, JobRecord, UnreadableRecord
from galaxy_runner.attempts.attempt import (
    CANCELLATIONS,
    Attempt,
    Outcome,
    UsageSource,
    join_external_id,
    split_external_id,
)
from galaxy_runner.attempts.backend import CLOCK_MARGIN_SECONDS, Poll, Step, ending
from galaxy_runner.attempts.states import SENT_STATES, State, Transition
from galaxy_runner.slurm.job_directory import JobDirectory
from galaxy_runner.slurm.queries import (
    Answers,
    NodeCatalogue,
    ask_accounting,
    ask_controllers,
    ask_whether_unlaunched,
    slurm_id_of,
)
from galaxy_runner.slurm.usage import (
    billable_logged_runs,
    billable_runs,
    completed_from_log,
    finished,
    has_every_end,
    has_every_run,
    is_current,
    occupied,
    outcome_of,
    places,
    runs_of_one_job,
)

MOST_ATTEMPTS_AT_A_LAUNCH = 5
# By how much Slurm's count may rightly exceed the job's own log.
PROLOG_SECONDS = 60
# How long NFS may hide a file that another host wrote.
_SHARED_FILES_LAG_SECONDS = 60


def track(attempts: Collection[Attempt], accounting_lag_seconds: int) -> Poll:
    return _Tracker(accounting_lag_seconds).track(attempts)


class _Tracker:
    """One poll. It asks the controller about every job, then accounting about those that it has lost.

    Most jobs go through `_judge_by_controller` to `_ended_by_controller`. The rest is for faults.
    """

    def __init__(self, accounting_lag_seconds: int) -> None:
        self._lag_seconds = accounting_lag_seconds
        # Taken before Slurm is asked: only an answer given after a deadline counts as one.
        self._now = time.time()
        self._poll = Poll()
        self._nodes = NodeCatalogue()
        self._missing: list[Attempt] = []
        # Each attempt as it would end, if its job did run, and the step that would end it so.
        self._doubted: list[tuple[Attempt, Step]] = []

    def track(self, attempts: Collection[Attempt]) -> Poll:
        sent = {attempt.key: attempt for attempt in attempts if attempt.state in SENT_STATES}
        queues = ask_controllers(sent.values())
        self._judge_each(self._without_unchanged(sent, queues), queues, self._judge_by_controller)
        measuring = [each for each in attempts if each.state is State.MEASURING]
        history = [*self._missing, *measuring]
        self._judge_each(history, ask_accounting(history), self._judge_by_accounting)
        self._judge_launches()
        self._cap_deadlines([*sent.values(), *measuring])
        return self._poll

    def _cap_deadlines(self, attempts: list[Attempt]) -> None:
        """One that was set while the clock was far ahead would keep its job waiting until then."""
        due_at = self._now + self._lag_seconds
        for attempt in attempts:
            if attempt.deadline_at and attempt.deadline_at > due_at + CLOCK_MARGIN_SECONDS:
                self._poll.steps.setdefault(attempt.key, Step.awaited(attempt, due_at))

    def _without_unchanged(self, sent: dict[str, Attempt], queues: Answers) -> list[Attempt]:
        """A short cut for nearly every job in nearly every round: it is known, and queued or running."""
        live_jobs = self._poll.live_jobs
        for cluster, key, record in queues.sole_records():
            attempt = sent.get(key)
            if attempt is None or record.state_text not in ("PENDING", "RUNNING"):
                continue
            external_id = join_external_id(record.job_id, cluster)
            if external_id == attempt.external_id and attempt.state is State.SUBMITTED:
                live_jobs[key] = (external_id,)
                self._note_progress(attempt, record, is_running=record.state_text == "RUNNING")
        return [attempt for key, attempt in sent.items() if key not in live_jobs]

    def _note_progress(self, attempt: Attempt, record: JobRecord, is_running: bool) -> None:
        if is_running:
            self._poll.running.add(attempt.key)
        was_requeued = record.restarts != "0"
        if not ((is_running or was_requeued) and attempt.is_stoppable):
            return
        try:
            seconds = record.elapsed_seconds if is_running else 0
            if was_requeued:
                # The controller remembers only the last run.
                logged = [
                    run for run in JobDirectory(attempt).logged_runs() if run.restart < int(record.restarts)
                ]
                seconds += sum(run.seconds for run in billable_logged_runs(logged))
        except (ValueError, OSError, NoAnswer) as problem:
            self._poll.problems[attempt.key] = f"Its hold cannot follow it: {problem}"
        else:
            self._poll.used_seconds[attempt.key] = seconds

    def _judge_each(
        self, attempts: list[Attempt], answers: Answers, judge: Callable[[Attempt, Answers], Step | None]
    ) -> None:
        # By their text, since one silence may meet thousands of attempts.
        silences = {str(each): each for each in answers.failures.values()}
        for attempt in attempts:
            try:
                if step := judge(attempt, answers):
                    self._note_step(step)
            except NoAnswer as silence:
                silences.setdefault(str(silence), silence)
            except UnreadableRecord as problem:
                self._poll.problems[attempt.key] = str(problem)
        self._poll.unanswered += silences.values()

    def _note_step(self, step: Step) -> None:
        if step.changes.get("outcome") is Outcome.FAILED and JobDirectory(step.attempt).is_fenced:
            # It met the fence of a retry that was never stored, so it must run again. It pays what Slurm
            # counted, since a job could forge the fence.
            step = replace(step, changes=step.changes | {"outcome": Outcome.NODE_FAIL})
        if step.is_ending and _failed_to_launch(step.result):
            # Likewise. The fence proves that no marker is there, which a shared file system could be hiding.
            step = replace(step, changes=step.changes | {"outcome": Outcome.NODE_FAIL}, needs_fence=True)
        if step.changes.get("outcome") is Outcome.OUT_OF_FUNDS and _ran_to_its_end(step.attempt):
            # Our cancellation reached the controller before the node's news did.
            step = replace(step, changes=step.changes | {"outcome": Outcome.COMPLETED, "message": ""})
        if step.is_ending and _seems_unlaunched(ended := step.result):
            self._doubted.append((ended, step))
        else:
            self._poll.steps[step.attempt.key] = step

    def _judge_launches(self) -> None:
        answers = ask_whether_unlaunched([ended for ended, _ in self._doubted])
        self._poll.unanswered += {each for each in answers.values() if isinstance(each, NoAnswer)}
        for ended, as_counted in self._doubted:
            if step := self._judge_launch(ended, as_counted, answers[ended.key]):
                self._poll.steps[ended.key] = step

    def _judge_launch(
        self, ended: Attempt, as_counted: Step, is_unlaunched: bool | NoAnswer | NoAccounting
    ) -> Step | None:
        attempt = as_counted.attempt
        if isinstance(is_unlaunched, NoAnswer):
            return self._keep_waiting_for_accounting(attempt)
        if isinstance(is_unlaunched, NoAccounting):
            return _never_launched(as_counted, UsageSource.UNKNOWN, None) if ended.runs else as_counted
        if is_unlaunched:
            return _never_launched(as_counted, UsageSource.NOT_LAUNCHED, ())
        if attempt.state is not State.MISSING:
            return Step.missing(attempt, self._now + self._lag_seconds, external_id=ended.external_id)
        return as_counted if self._is_past_deadline(attempt) else None

    def _judge_by_controller(self, attempt: Attempt, answers: Answers) -> Step | None:
        records = answers.records_of(attempt)
        own = runs_of_one_job(attempt, records)
        self._note_live_jobs(attempt, records, own)
        if not own:
            return self._judge_absence(attempt)
        record = own[0]
        external_id = slurm_id_of(record, attempt)
        if record.has_ended:
            return self._ended_by_controller(attempt, record, external_id)
        self._note_progress(attempt, record, is_running=record.state in RUNNING_STATES)
        if record.state not in KNOWN_STATES:
            self._poll.problems[attempt.key] = (
                f"Slurm job {external_id} is in the unknown state {record.state}; it keeps its hold"
            )
        if (attempt.external_id, attempt.state) != (external_id, State.SUBMITTED):
            return Step.found(attempt, external_id)
        return None

    def _note_live_jobs(self, attempt: Attempt, records: list[JobRecord], own: list[JobRecord]) -> None:
        live = [record for record in records if not record.has_ended]
        if live:
            self._poll.live_jobs[attempt.key] = tuple(slurm_id_of(record, attempt) for record in live)
        others = [record for record in live if record not in own]
        # Of two pending twins either may be about to start, so neither is cancelled until one has.
        if others and JobDirectory(attempt).started_job_id is None:
            others = [record for record in others if not is_current(record, attempt)]
        for record in others:
            is_later = attempt.precedes(record.name.rpartition("::")[2])
            jobs = self._poll.later_jobs if is_later else self._poll.stray_jobs
            jobs[attempt.key] = (*jobs.get(attempt.key, ()), slurm_id_of(record, attempt))

    def _ended_by_controller(self, attempt: Attempt, record: JobRecord, external_id: str) -> Step:
        if not record.restarts.isdecimal():
            raise UnreadableRecord(f"Slurm job {record.job_id} has the restart count {record.restarts!r}")
        last_run, restarts = self._last_run(attempt, record), int(record.restarts)
        where = {"external_id": external_id, **places(attempt, [record])}
        if not restarts and not record.was_resized:
            return Step.ended(attempt, outcome_of(record), UsageSource.CONTROLLER, last_run, **where)
        # The controller remembers only the last run, and only its last size.
        logged = JobDirectory(attempt).logged_runs()
        earlier = billable_logged_runs([run for run in logged if run.restart < restarts])
        runs: tuple[Run, ...] | None = earlier + last_run
        if record.state == "CANCELLED" and logged and logged[-1].restart < restarts:
            # It never began again. The controller may still show the run before, which must count only once.
            restarts = logged[-1].restart
            if billable_logged_runs(logged[-1:]):
                runs = earlier[:-1] + (last_run or earlier[-1:])
            elif logged[-1].outcome and last_run:
                runs = None  # Only the job's own log says that this run is free.
        return Step.ended_unmeasured(
            attempt,
            outcome_of(record),
            runs,
            self._now + self._lag_seconds,
            restarts=restarts,
            **where,
        )

    def _last_run(self, attempt: Attempt, record: JobRecord) -> tuple[Run, ...]:
        """Until its last resizing, a job is taken to have had all that was held for it."""
        runs = billable_runs(attempt, [record], self._nodes)
        if not (runs and record.was_resized and attempt.resources):
            return runs
        (run,) = runs
        seconds = min(seconds_since_resize(*split_external_id(slurm_id_of(record, attempt))), run.seconds)
        before = replace(attempt.resources, partition=run.resources.partition, qos=run.resources.qos)
        return Run(before, run.seconds - seconds), replace(run, seconds=seconds)

    def _judge_absence(self, attempt: Attempt) -> Step | None:
        if attempt.state is State.SUBMITTING:
            if not self._is_past_deadline(attempt):
                return None
            if started := JobDirectory(attempt).started_job_id:
                return Step.found(attempt, started)
        self._missing.append(attempt)
        return None

    def _judge_by_accounting(self, attempt: Attempt, answers: Answers) -> Step | None:
        try:
            rows = runs_of_one_job(attempt, answers.records_of(attempt))
        except NoAccounting:
            return _unarrived_by_marker(attempt) or self._judge_without_accounting(attempt)
        except NoAnswer:
            return _unarrived_by_marker(attempt) or self._keep_waiting_for_accounting(attempt)
        if attempt.state is State.MEASURING:
            return self._judge_measuring(attempt, rows)
        # A job can remove its marker, so that proves nothing against a run that `sacct` has.
        if not any(row.was_allocated for row in rows) and (step := _unarrived_by_marker(attempt)):
            return step
        if has_every_end(rows) and not _lacks_logged_runs(attempt, rows):
            return self._ended_by_accounting(attempt, rows)
        if attempt.state is State.SUBMITTING:
            if rows:
                return Step.found(attempt, slurm_id_of(rows[-1], attempt))
            return Step.never_arrived(attempt) if self._is_past_deadline(attempt, self._lag_seconds) else None
        return self._forgotten_after(attempt, self._lag_seconds, rows)

    def _judge_measuring(self, attempt: Attempt, rows: list[JobRecord]) -> Step | None:
        if has_every_run(rows, attempt.outcome, attempt.restarts):
            runs = billable_runs(attempt, rows, self._nodes)
            return Step.measured(attempt, UsageSource.ACCOUNTING, runs, **places(attempt, rows))
        if not self._is_past_deadline(attempt):
            return None
        if attempt.runs is None:
            return _keep_logged_usage(attempt)
        runs = self._completed(attempt, rows, attempt.runs)
        return Step.measured(attempt, UsageSource.DIRECTORY, runs, **places(attempt, rows))

    def _completed(
        self, attempt: Attempt, rows: Sequence[JobRecord], logged: Sequence[Run]
    ) -> tuple[Run, ...]:
        return completed_from_log(billable_runs(attempt, finished(rows), self._nodes), logged)

    def _judge_without_accounting(self, attempt: Attempt) -> Step | None:
        if attempt.state is State.MEASURING:
            return _keep_logged_usage(attempt)
        logged = JobDirectory(attempt).logged_runs()
        if logged and logged[-1].outcome:
            return self._ended_by_directory(attempt)
        return self._forgotten_after(attempt, min(self._lag_seconds, _SHARED_FILES_LAG_SECONDS))

    def _keep_waiting_for_accounting(self, attempt: Attempt) -> Step | None:
        """After an outage slurmdbd has a backlog to take in, so the lag counts from its return."""
        if attempt.state is State.SUBMITTING or not self._is_past_deadline(attempt, -self._lag_seconds / 2):
            return None
        return Step.awaited(attempt, self._now + self._lag_seconds)

    def _forgotten_after(
        self, attempt: Attempt, lag_seconds: int, rows: Sequence[JobRecord] = ()
    ) -> Step | None:
        if attempt.state is State.SUBMITTED and lag_seconds:
            return Step.missing(attempt, self._now + lag_seconds)
        if attempt.state is State.SUBMITTED or self._is_past_deadline(attempt):
            return self._ended_by_directory(attempt, rows)
        return None

    def _ended_by_accounting(self, attempt: Attempt, rows: list[JobRecord]) -> Step:
        last, restarts = rows[-1], len(rows) - 1
        outcome, source = outcome_of(last), UsageSource.ACCOUNTING
        runs = billable_runs(attempt, rows, self._nodes)
        # `sacct` then counts on until the controller's return, whether the job had finished or not.
        logged = JobDirectory(attempt).logged_runs() if last.was_cut_off_by_cold_start else []
        if logged and (logged[-1].restart, logged[-1].outcome) == (restarts, Outcome.COMPLETED):
            outcome, run = Outcome.COMPLETED, logged[-1].run
            if not last.was_allocated:
                source, runs = UsageSource.DIRECTORY, (*runs, run)
            elif last.elapsed_seconds > run.seconds + PROLOG_SECONDS:
                source, runs = UsageSource.DIRECTORY, (*runs[:-1], replace(runs[-1], seconds=run.seconds))
        where = {"external_id": slurm_id_of(last, attempt), **places(attempt, rows)}
        # That may be long ago, if no handler ran. Slurm's clock is trusted only within what ours allows.
        ended_at = float(last.ended_at) if last.ended_at.isdecimal() else self._now
        ended_at = min(max(ended_at, attempt.sent_at or attempt.created_at), self._now)
        return Step.ended(attempt, outcome, source, runs, restarts=restarts, ended_at=ended_at, **where)

    def _ended_by_directory(self, attempt: Attempt, rows: Sequence[JobRecord] = ()) -> Step:
        """The ending by the job's own log, for a job of which `sacct` has only these rows."""
        directory = JobDirectory(attempt)
        logged, where = directory.logged_runs(), places(attempt, rows)
        if logged and (outcome := logged[-1].outcome):
            runs = billable_logged_runs(logged)
            if allocated := [row for row in rows if row.was_allocated]:
                # The job could have written any size.
                size = occupied(attempt, allocated[-1], self._nodes)
                runs = tuple(replace(run, resources=size) for run in runs)
            runs = self._completed(attempt, rows, runs)
            return Step.ended(
                attempt, outcome, UsageSource.DIRECTORY, runs, restarts=logged[-1].restart, **where
            )
        if directory.never_started and not any(row.was_allocated for row in rows):
            return Step.never_ran(attempt, Outcome.LOST)
        return Step.ended(attempt, Outcome.LOST, UsageSource.UNKNOWN, None, **where)

    def _is_past_deadline(self, attempt: Attempt, by_seconds: float = 0) -> bool:
        return attempt.deadline_at is not None and self._now > attempt.deadline_at + by_seconds


def _ran_to_its_end(attempt: Attempt) -> bool:
    return [run.outcome for run in JobDirectory(attempt).logged_runs()[-1:]] == [Outcome.COMPLETED]


def _lacks_logged_runs(attempt: Attempt, rows: list[JobRecord]) -> bool:
    """slurmdbd can hear of a run's end before its start. Until then that row has no name, and is not seen."""
    return any(logged.restart >= len(rows) for logged in JobDirectory(attempt).logged_runs())


def _unarrived_by_marker(attempt: Attempt) -> Step | None:
    return judge_by_marker(attempt) if attempt.state is State.SUBMITTING else None


def judge_by_marker(attempt: Attempt) -> Step | None:
    """What becomes of a submission that is not waited for any longer. None if its directory cannot tell."""
    directory = JobDirectory(attempt)
    if started := directory.started_job_id:
        return Step.found(attempt, started)
    return Step.never_arrived(attempt) if directory.never_started else None


def _never_launched(as_counted: Step, source: UsageSource, runs: tuple[Run, ...] | None) -> Step:
    attempt, outcome = as_counted.attempt, as_counted.changes["outcome"]
    # As after a node failure the job runs again, but not for ever: its limit may be shorter than the prolog.
    if outcome is Outcome.TIMEOUT and attempt.number < MOST_ATTEMPTS_AT_A_LAUNCH:
        outcome = Outcome.NODE_FAIL
    return Step(attempt, Transition.END, as_counted.changes | ending(outcome, source, runs))


def _keep_logged_usage(attempt: Attempt) -> Step:
    return Step.measured(attempt, UsageSource.DIRECTORY, attempt.runs)


def _failed_to_launch(ended: Attempt) -> bool:
    """Whether it failed before its launcher began, as when `slurmd` purges the script of a starting job."""
    if ended.outcome is not Outcome.FAILED or ended.number >= MOST_ATTEMPTS_AT_A_LAUNCH:
        return False
    return _has_left_no_trace(ended)


def _seems_unlaunched(ended: Attempt) -> bool:
    """Whether Slurm may have shown the job as running, although no node ever began it.

    A controller that is stopping can drop a launch, and a prolog can hang. The job's directory raises the
    doubt. Only Slurm can settle it, since a job could remove its own marker.
    """
    # The controller does not say how long the earlier runs of a requeued job took.
    may_have_waited = ended.run_seconds > PROLOG_SECONDS or ended.restarts > 0
    if not (ended.outcome is Outcome.TIMEOUT or (ended.outcome in CANCELLATIONS and may_have_waited)):
        return False
    return _has_left_no_trace(ended)


def _has_left_no_trace(ended: Attempt) -> bool:
    directory = JobDirectory(ended)
    return directory.never_started and not directory.logged_runs()
