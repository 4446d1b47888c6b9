"""Decides, from Slurm's answers and the jobs' directories, how attempts move on. It changes nothing."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from accounting.bank import Run
from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, seconds_since_resize
from cluster_state.slurm.records import KNOWN_STATES, RUNNING_STATES, JobRecord, UnreadableRecord
from galaxy_runner.dispatch.attempt import (
    SENT_STATES,
    Attempt,
    Outcome,
    State,
    UsageSource,
    join_slurm_id,
    key_in,
    split_slurm_id,
)
from galaxy_runner.dispatch.launches import PROLOG_SECONDS, ask_whether_unlaunched, seems_unlaunched
from galaxy_runner.dispatch.survey import (
    CLOCK_MARGIN_SECONDS,
    Answers,
    ask_accounting,
    ask_controllers,
    slurm_id_of,
)
from galaxy_runner.dispatch.trace import Chown, Trace
from galaxy_runner.dispatch.uncounted import NodeCatalogue, occupied
from galaxy_runner.dispatch.usage import (
    billable_logged_runs,
    billable_runs,
    completed_from_log,
    finished,
    has_every_end,
    has_every_run,
    outcome_of,
)

MOST_LOST_SUBMISSIONS = 5
MOST_ATTEMPTS_AT_A_LAUNCH = 5
# How long NFS may hide a file that another host wrote.
_SHARED_FILES_LAG_SECONDS = 60


@dataclass(frozen=True)
class Step:
    attempt: Attempt
    changes: dict[str, Any]
    # It rests on the job never starting, so it counts only once the submission is fenced.
    needs_fence: bool = False

    def secure(self, chown: Chown | None = None) -> bool:
        """Do in the job's directory what must precede the step. False if it cannot be fenced."""
        if self.needs_fence:
            return Trace(self.attempt).fence(chown)
        if self.changes.get("state") is State.ENDED:
            Trace(self.attempt).close()
        return True


@dataclass
class Tracking:
    """All by attempt key."""

    steps: dict[str, Step] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    live_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Duplicates, and late arrivals of submissions that were given up.
    stray_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unanswered: list[NoAnswer] = field(default_factory=list)


def track(attempts: Collection[Attempt], accounting_lag_seconds: int) -> Tracking:
    """The attempts must have been read before this call, or a job sent since would look lost."""
    return _Tracker(accounting_lag_seconds).track(attempts)


def ending(outcome: Outcome, source: UsageSource, runs: tuple[Run, ...] | None) -> dict[str, Any]:
    return {
        "state": State.ENDED,
        "outcome": outcome,
        "usage_source": source,
        "runs": runs,
        "ended_at": time.time(),
        "deadline_at": None,
    }


def runs_of_one_job(attempt: Attempt, records: list[JobRecord]) -> list[JobRecord]:
    """Of all that carries the attempt's key, the rows of the one job that ran it or is going to."""
    current = [record for record in records if _is_current(record, attempt)]
    ids = {slurm_id_of(record, attempt) for record in current}
    if not ids or ids == {attempt.slurm_job_id}:
        return current
    live = sorted(slurm_id_of(record, attempt) for record in current if not record.has_ended)
    chosen = Trace(attempt).owner or (live[0] if live else attempt.slurm_job_id or min(ids))
    return [record for record in current if slurm_id_of(record, attempt) == chosen]


def _is_current(record: JobRecord, attempt: Attempt) -> bool:
    return record.name.endswith(attempt.token) or key_in(record.name) != attempt.key


class _Tracker:
    def __init__(self, accounting_lag_seconds: int) -> None:
        self._lag_seconds = accounting_lag_seconds
        # Taken before Slurm is asked: only an answer given after a deadline counts as one.
        self._now = time.time()
        self._tracking = Tracking()
        self._nodes = NodeCatalogue()
        self._missing: list[Attempt] = []
        # Each attempt as it would end, if its job did run, and the step that would end it so.
        self._doubted: list[tuple[Attempt, Step]] = []

    def track(self, attempts: Collection[Attempt]) -> Tracking:
        sent = {attempt.key: attempt for attempt in attempts if attempt.state in SENT_STATES}
        queues = ask_controllers(sent.values())
        self._judge_each(self._without_unchanged(sent, queues), queues, self._judge_by_controller)
        pending = [each for each in attempts if each.outcome and each.usage_source is UsageSource.PENDING]
        history = [*self._missing, *pending]
        self._judge_each(history, ask_accounting(history), self._judge_by_accounting)
        self._judge_launches()
        self._bring_back_deadlines([*sent.values(), *pending])
        return self._tracking

    def _bring_back_deadlines(self, attempts: list[Attempt]) -> None:
        """One that was set while the clock was far ahead would keep its job waiting until then."""
        due_at = self._now + self._lag_seconds
        for attempt in attempts:
            if attempt.deadline_at and attempt.deadline_at > due_at + CLOCK_MARGIN_SECONDS:
                self._tracking.steps.setdefault(attempt.key, Step(attempt, {"deadline_at": due_at}))

    def _without_unchanged(self, sent: dict[str, Attempt], queues: Answers) -> list[Attempt]:
        """A short cut for nearly every job in nearly every round: it is known, and queued or running."""
        live_jobs = self._tracking.live_jobs
        for cluster, key, record in queues.sole_records():
            attempt = sent.get(key)
            if attempt is None or attempt.deadline_at or record.state_text not in ("PENDING", "RUNNING"):
                continue
            slurm_job_id = join_slurm_id(record.job_id, cluster)
            if slurm_job_id == attempt.slurm_job_id:
                live_jobs[key] = (slurm_job_id,)
                if record.state_text == "RUNNING":
                    self._tracking.running.add(key)
        return [attempt for key, attempt in sent.items() if key not in live_jobs]

    def _judge_each(
        self, attempts: list[Attempt], answers: Answers, judge: Callable[[Attempt, Answers], Step | None]
    ) -> None:
        self._tracking.unanswered += answers.failures.values()
        for attempt in attempts:
            try:
                if step := judge(attempt, answers):
                    self._note_step(step)
            except NoAnswer:
                continue
            except UnreadableRecord as problem:
                self._tracking.problems[attempt.key] = str(problem)

    def _note_step(self, step: Step) -> None:
        is_ending = step.changes.get("state") is State.ENDED
        if is_ending and seems_unlaunched(ended := replace(step.attempt, **step.changes)):
            self._doubted.append((ended, step))
        else:
            self._tracking.steps[step.attempt.key] = step

    def _judge_launches(self) -> None:
        answers = ask_whether_unlaunched([ended for ended, _ in self._doubted])
        self._tracking.unanswered += {each for each in answers.values() if isinstance(each, NoAnswer)}
        for ended, as_counted in self._doubted:
            if step := self._judge_launch(ended, as_counted, answers[ended.key]):
                self._tracking.steps[ended.key] = step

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
        if attempt.state is State.SUBMITTING or attempt.deadline_at is None:
            found = {"state": State.SUBMITTED, "slurm_job_id": ended.slurm_job_id}
            return Step(attempt, found | {"deadline_at": self._now + self._lag_seconds})
        return as_counted if self._is_past_deadline(attempt) else None

    def _judge_by_controller(self, attempt: Attempt, answers: Answers) -> Step | None:
        records = answers.records_of(attempt)
        own = runs_of_one_job(attempt, records)
        self._note_live_jobs(attempt, records, own)
        if not own:
            return self._judge_absence(attempt)
        record = own[0]
        slurm_job_id = slurm_id_of(record, attempt)
        if record.has_ended:
            return Step(attempt, self._ending_by_controller(attempt, record) | {"slurm_job_id": slurm_job_id})
        if record.state in RUNNING_STATES:
            self._tracking.running.add(attempt.key)
        elif record.state not in KNOWN_STATES:
            self._tracking.problems[attempt.key] = (
                f"Slurm job {slurm_job_id} is in the unknown state {record.state}; it keeps its hold"
            )
        if (attempt.slurm_job_id, attempt.deadline_at) != (slurm_job_id, None):
            return _found(attempt, slurm_job_id)
        return None

    def _note_live_jobs(self, attempt: Attempt, records: list[JobRecord], own: list[JobRecord]) -> None:
        live = [record for record in records if not record.has_ended]
        if live:
            self._tracking.live_jobs[attempt.key] = tuple(slurm_id_of(record, attempt) for record in live)
        others = [record for record in live if record not in own]
        # Of two pending twins either may be about to start, so neither is cancelled until one has.
        if others and Trace(attempt).owner is None:
            others = [record for record in others if not _is_current(record, attempt)]
        if others:
            self._tracking.stray_jobs[attempt.key] = tuple(slurm_id_of(record, attempt) for record in others)

    def _ending_by_controller(self, attempt: Attempt, record: JobRecord) -> dict[str, Any]:
        if not record.restarts.isdecimal():
            raise UnreadableRecord(f"Slurm job {record.job_id} has the restart count {record.restarts!r}")
        last_run, restarts = self._last_run(attempt, record), int(record.restarts)
        if not restarts and not record.was_resized:
            return ending(outcome_of(record), UsageSource.CONTROLLER, last_run)
        # The controller remembers only the last run, and only its last size.
        logged = Trace(attempt).logged_runs()
        earlier = billable_logged_runs([run for run in logged if run.restart < restarts])
        runs: tuple[Run, ...] | None = earlier + last_run
        if record.state == "CANCELLED" and logged and logged[-1].restart < restarts:
            # It never began again. The controller may still show the run before, which must count only once.
            restarts = logged[-1].restart
            if billable_logged_runs(logged[-1:]):
                runs = earlier[:-1] + (last_run or earlier[-1:])
            elif logged[-1].outcome and last_run:
                runs = None  # Only the job's own log says that this run is free.
        return ending(outcome_of(record), UsageSource.PENDING, runs) | {
            "restarts": restarts,
            "deadline_at": self._now + self._lag_seconds,
        }

    def _last_run(self, attempt: Attempt, record: JobRecord) -> tuple[Run, ...]:
        """Until its last resizing, a job is taken to have had all that was held for it."""
        runs = billable_runs(attempt, [record], self._nodes)
        if not (runs and record.was_resized and attempt.resources):
            return runs
        (run,) = runs
        seconds = min(seconds_since_resize(*split_slurm_id(slurm_id_of(record, attempt))), run.seconds)
        before = replace(attempt.resources, partition=run.resources.partition, qos=run.resources.qos)
        return Run(before, run.seconds - seconds), replace(run, seconds=seconds)

    def _judge_absence(self, attempt: Attempt) -> Step | None:
        if attempt.state is State.SUBMITTING:
            if not self._is_past_deadline(attempt):
                return None
            if owner := Trace(attempt).owner:
                return _found(attempt, owner)
        self._missing.append(attempt)
        return None

    def _judge_by_accounting(self, attempt: Attempt, answers: Answers) -> Step | None:
        try:
            rows = runs_of_one_job(attempt, answers.records_of(attempt))
        except NoAccounting:
            return _unarrived_by_marker(attempt) or self._judge_without_accounting(attempt)
        except NoAnswer:
            return _unarrived_by_marker(attempt) or self._keep_waiting_for_accounting(attempt)
        if attempt.usage_source is UsageSource.PENDING:
            return self._judge_pending(attempt, rows)
        # A job can remove its marker, so that proves nothing against a run that `sacct` has.
        if not any(row.was_allocated for row in rows) and (step := _unarrived_by_marker(attempt)):
            return step
        if has_every_end(rows) and not _lacks_logged_runs(attempt, rows):
            return self._ended_by_accounting(attempt, rows)
        if attempt.state is State.SUBMITTING:
            if rows:
                return _found(attempt, slurm_id_of(rows[-1], attempt))
            return _never_arrived(attempt) if self._is_past_deadline(attempt, self._lag_seconds) else None
        return self._forgotten_after(attempt, self._lag_seconds, rows)

    def _judge_pending(self, attempt: Attempt, rows: list[JobRecord]) -> Step | None:
        if has_every_run(rows, attempt.outcome, attempt.restarts):
            return _final_usage(attempt, UsageSource.ACCOUNTING, billable_runs(attempt, rows, self._nodes))
        if not self._is_past_deadline(attempt):
            return None
        if attempt.runs is None:
            return _keep_logged_usage(attempt)
        return _final_usage(attempt, UsageSource.DIRECTORY, self._completed(attempt, rows, attempt.runs))

    def _completed(
        self, attempt: Attempt, rows: Sequence[JobRecord], logged: Sequence[Run]
    ) -> tuple[Run, ...]:
        return completed_from_log(billable_runs(attempt, finished(rows), self._nodes), logged)

    def _judge_without_accounting(self, attempt: Attempt) -> Step | None:
        if attempt.usage_source is UsageSource.PENDING:
            return _keep_logged_usage(attempt)
        logged = Trace(attempt).logged_runs()
        if logged and logged[-1].outcome:
            return self._ended_by_directory(attempt)
        return self._forgotten_after(attempt, min(self._lag_seconds, _SHARED_FILES_LAG_SECONDS))

    def _keep_waiting_for_accounting(self, attempt: Attempt) -> Step | None:
        """After an outage slurmdbd has a backlog to take in, so the lag counts from its return."""
        if attempt.state is State.SUBMITTING or not self._is_past_deadline(attempt, -self._lag_seconds / 2):
            return None
        return Step(attempt, {"deadline_at": self._now + self._lag_seconds})

    def _forgotten_after(
        self, attempt: Attempt, lag_seconds: int, rows: Sequence[JobRecord] = ()
    ) -> Step | None:
        if attempt.deadline_at is None and lag_seconds:
            return Step(attempt, {"deadline_at": self._now + lag_seconds})
        if attempt.deadline_at is None or self._is_past_deadline(attempt):
            return self._ended_by_directory(attempt, rows)
        return None

    def _ended_by_accounting(self, attempt: Attempt, rows: list[JobRecord]) -> Step:
        last, restarts = rows[-1], len(rows) - 1
        outcome, source = outcome_of(last), UsageSource.ACCOUNTING
        runs = billable_runs(attempt, rows, self._nodes)
        # `sacct` then counts on until the controller's return, whether the job had finished or not.
        logged = Trace(attempt).logged_runs() if last.was_cut_off_by_cold_start else []
        if logged and (logged[-1].restart, logged[-1].outcome) == (restarts, Outcome.COMPLETED):
            outcome, run = Outcome.COMPLETED, logged[-1].run
            if not last.was_allocated:
                source, runs = UsageSource.DIRECTORY, (*runs, run)
            elif last.elapsed_seconds > run.seconds + PROLOG_SECONDS:
                source, runs = UsageSource.DIRECTORY, (*runs[:-1], replace(runs[-1], seconds=run.seconds))
        changes = {"slurm_job_id": slurm_id_of(last, attempt), "restarts": restarts}
        return Step(attempt, ending(outcome, source, runs) | changes)

    def _ended_by_directory(self, attempt: Attempt, rows: Sequence[JobRecord] = ()) -> Step:
        """`rows` are what `sacct` has of it, which is not all."""
        trace = Trace(attempt)
        logged = trace.logged_runs()
        if logged and (outcome := logged[-1].outcome):
            runs = billable_logged_runs(logged)
            if allocated := [row for row in rows if row.was_allocated]:
                # The job could have written any size.
                size = occupied(attempt, allocated[-1], self._nodes)
                runs = tuple(replace(run, resources=size) for run in runs)
            runs = self._completed(attempt, rows, runs)
            return Step(
                attempt, ending(outcome, UsageSource.DIRECTORY, runs) | {"restarts": logged[-1].restart}
            )
        if trace.never_started and not any(row.was_allocated for row in rows):
            return Step(attempt, ending(Outcome.LOST, UsageSource.NOT_RUN, ()), needs_fence=True)
        return Step(attempt, ending(Outcome.LOST, UsageSource.UNKNOWN, None))

    def _is_past_deadline(self, attempt: Attempt, by_seconds: float = 0) -> bool:
        return attempt.deadline_at is not None and self._now > attempt.deadline_at + by_seconds


def _lacks_logged_runs(attempt: Attempt, rows: list[JobRecord]) -> bool:
    """slurmdbd can hear of a run's end before its start. Until then that row has no name, and is not seen."""
    return any(logged.restart >= len(rows) for logged in Trace(attempt).logged_runs())


def _unarrived_by_marker(attempt: Attempt) -> Step | None:
    return judge_by_marker(attempt) if attempt.state is State.SUBMITTING else None


def judge_by_marker(attempt: Attempt) -> Step | None:
    """What becomes of a submission that is not waited for any longer. None if its directory cannot tell."""
    trace = Trace(attempt)
    if owner := trace.owner:
        return _found(attempt, owner)
    return _never_arrived(attempt) if trace.never_started else None


def _found(attempt: Attempt, slurm_job_id: str) -> Step:
    return Step(attempt, {"state": State.SUBMITTED, "slurm_job_id": slurm_job_id, "deadline_at": None})


def _never_arrived(attempt: Attempt) -> Step:
    lost = attempt.lost_submissions + 1
    if lost < MOST_LOST_SUBMISSIONS:
        changes: dict[str, Any] = {"state": State.HELD, "deadline_at": None}
    else:
        changes = ending(Outcome.REJECTED, UsageSource.NOT_RUN, ())
        changes["message"] = (
            "Run it again later, or tell the portal's administrators. "
            f"This job was sent to the cluster {lost} times and never arrived. Nothing was charged."
        )
    return Step(attempt, changes | {"lost_submissions": lost}, needs_fence=True)


def _never_launched(as_counted: Step, source: UsageSource, runs: tuple[Run, ...] | None) -> Step:
    attempt, outcome = as_counted.attempt, as_counted.changes["outcome"]
    # As after a node failure the job runs again, but not for ever: its limit may be shorter than the prolog.
    if outcome is Outcome.TIMEOUT and attempt.number < MOST_ATTEMPTS_AT_A_LAUNCH:
        outcome = Outcome.NODE_FAIL
    return Step(attempt, as_counted.changes | ending(outcome, source, runs))


def _keep_logged_usage(attempt: Attempt) -> Step:
    return _final_usage(attempt, UsageSource.DIRECTORY, attempt.runs)


def _final_usage(attempt: Attempt, source: UsageSource, runs: tuple[Run, ...] | None) -> Step:
    return Step(attempt, {"usage_source": source, "runs": runs, "deadline_at": None})
