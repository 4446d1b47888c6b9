"""SimulatedBackend, the product's way to the simulated scheduler, over a network that fails."""

import time
from functools import partial

from accounting.bank import Run
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from galaxy_runner.attempts.backend import (
    FoundJob,
    FoundJobs,
    OutcomeUnknown,
    Poll,
    Rejected,
    Step,
    TryLater,
    Usage,
    UsageReport,
)
from galaxy_runner.attempts.states import SENT_STATES, State
from tests.simulator.faults import RISK_AFTER_A_SUBMISSION, RISK_BEFORE_A_WRITE
from tests.simulator.invariants import lost_endings
from tests.simulator.scheduler import FENCE, Submission


class SimulatedBackend:
    """A Backend and a JobSearch. It knows only the scheduler's replies, and the start markers."""

    def __init__(self, world):
        self._world, self._faults, self._scheduler = world, world.faults, world.scheduler
        self._markers = world.scheduler.markers
        self._last_queue = None
        # The strays and deleted jobs that the last poll showed as live, until `cancel` is asked to end them.
        self.ids_to_cancel = set()

    # Backend

    def prepare(self, attempt, script):
        self._faults.step()
        self._scheduler.submissions_begun[script.job_id, script.run_number] += 1

    def submit(self, attempt, script, timeout_seconds):
        world, scheduler = self._world, self._scheduler
        strikes = partial(self._faults.strikes, job_id=script.job_id)
        submission = Submission(attempt.key, attempt.token, script, attempt.resources, attempt.seconds)
        self._faults.step(RISK_BEFORE_A_WRITE)
        if not scheduler.queue_service.is_up or strikes("submission_turned_away"):
            raise TryLater("no room")
        if strikes("submission_rejected"):
            scheduler.rejected.add((script.job_id, script.run_number))
            raise Rejected("no such feature")
        is_late = strikes("submission_late")
        if is_late or strikes("submission_repeated"):
            delay_seconds = world.chance.choice((0.1, 3, 6)) * timeout_seconds * world.chance.random()
            world.timeline.after(delay_seconds, scheduler.accept, submission)
        if not is_late and not strikes("submission_lost"):
            external_id = scheduler.accept(submission)
            self._faults.step(RISK_AFTER_A_SUBMISSION)
            if strikes("submission_reply_misread"):
                raise TryLater("an error that it did not mean")
            if not strikes("submission_reply_lost"):
                return external_id
        time.sleep(timeout_seconds)
        raise OutcomeUnknown("no reply")

    def poll(self, attempts, lag_seconds, at_once=False):
        if at_once:
            self._faults.step()
            return Poll({attempt.key: self._judge_by_marker(attempt) for attempt in attempts})
        self._world.problems += lost_endings(self._world, attempts)
        self.ids_to_cancel = set()
        poll, due_at = Poll(), time.time() + lag_seconds
        sent = [attempt for attempt in attempts if attempt.state in SENT_STATES]
        unlisted = [attempt for attempt in attempts if attempt.state is State.MEASURING]
        try:
            asked_at, queue = self._ask_queue() if sent else (time.time(), {})
            for attempt in sent:
                if not self._judge_by_queue(attempt, queue.get(attempt.key, ()), poll, due_at):
                    unlisted.append(attempt)
            history = self._ask_history(unlisted)
            for attempt in unlisted:
                if step := self._judge_unlisted(attempt, history[attempt.key], asked_at, due_at):
                    poll.steps[attempt.key] = step
        except NoAnswer as silence:
            poll.unanswered.append(silence)
            # As with Slurm, the lag of accounting counts from its return.
            for attempt in unlisted:
                if attempt.state in (State.MISSING, State.MEASURING):
                    poll.steps[attempt.key] = Step.awaited(attempt, due_at)
        return poll

    def fence_or_close(self, step):
        if not step.needs_fence:
            return True
        self._faults.step(RISK_BEFORE_A_WRITE)
        token = step.attempt.token
        is_fenced = self._markers.setdefault(token, FENCE) == FENCE
        self._world.trace.note(
            step.attempt.galaxy_job_id, f"{'fences' if is_fenced else 'cannot fence'} {token}"
        )
        return is_fenced

    def cancel(self, jobs):
        for attempt, external_id in list(jobs):
            self.ids_to_cancel.discard(external_id)
            self._faults.step()
            is_up = self._scheduler.queue_service.is_up
            if is_up and not self._faults.strikes("cancellation_lost", attempt.galaxy_job_id):
                self._scheduler.cancel(external_id)

    def usage(self, attempts):
        try:
            history = self._ask_history(attempts)
        except NoAnswer as silence:
            return UsageReport(unanswered=[silence], silent_clusters={None})
        records = {attempt.key: self._own_record(attempt, history[attempt.key]) for attempt in attempts}
        return UsageReport({key: own and Usage(own.runs, own.restarts) for key, own in records.items()})

    # JobSearch

    def can_see(self, unix_uid):
        return True

    def current_jobs(self, scope):
        return _found(self._reply(self._scheduler.queue_service, self._scheduler.queue))

    def past_jobs(self, scope, since, until, are_known):
        return _found(self._reply(self._scheduler.accounting_service, self._scheduler.history))

    def sizing_options(self, job):
        return ""

    def live_jobs(self, attempts):
        _, queue = self._ask_queue() if attempts else (0, {})
        return Poll(
            live_jobs={each.key: ids for each in attempts if (ids := _live_ids(queue.get(each.key, ())))}
        )

    def has_recorded_ends(self, attempts):
        return True

    def stuck_reasons(self, attempts):
        return {}

    # Asking

    def _ask_queue(self):
        """When it was asked, and the reply. Only a reply given after a deadline counts as one."""
        repeated, self._last_queue = self._last_queue, None
        if repeated and self._faults.strikes("reply_repeated"):
            return repeated
        self._last_queue = time.time(), self._reply(self._scheduler.queue_service, self._scheduler.queue)
        return self._last_queue

    def _ask_history(self, attempts):
        keys = [attempt.key for attempt in attempts]
        return (
            self._reply(self._scheduler.accounting_service, partial(self._scheduler.history, keys))
            if keys
            else {}
        )

    def _reply(self, service, answer):
        self._faults.step()
        if not service.is_up or self._faults.strikes("reply_lost"):
            raise NoAnswer("The scheduler does not answer.")
        reply = answer()
        if self._faults.strikes("reply_late"):
            time.sleep(self._faults.disturb_for(self._world.chance.uniform(1, 60)))
        return reply

    # Judging

    def _owner(self, attempt):
        marker = self._markers.get(attempt.token)
        return None if marker == FENCE else marker

    def _own_record(self, attempt, records):
        """Of the one job that has run the latest submission, or else may."""
        own = [record for record in records if record.submission.token == attempt.token]
        if owner := self._owner(attempt):
            own = [record for record in own if record.id == owner]
        return min(own, key=lambda record: record.outcome is not None, default=None)

    def _judge_by_marker(self, attempt):
        owner = self._owner(attempt)
        return Step.found(attempt, owner) if owner else Step.never_arrived(attempt)

    def _judge_by_queue(self, attempt, records, poll, due_at):
        """False if the queue does not have its job."""
        key, own = attempt.key, self._own_record(attempt, records)
        if live_ids := _live_ids(records):
            poll.live_jobs[key] = live_ids
        # Of two twins either may be about to start, so neither is a stray until one has.
        owner = self._owner(attempt)
        others = [
            each for each in records if each.submission.token != attempt.token or owner not in (None, each.id)
        ]
        later = [each for each in others if attempt.precedes(each.submission.token)]
        if later_ids := _live_ids(later):
            poll.later_jobs[key] = later_ids
        if stray_ids := _live_ids([each for each in others if each not in later]):
            poll.stray_jobs[key] = stray_ids
        is_deleted = self._world.galaxy.rows[attempt.galaxy_job_id].state == "deleted"
        self.ids_to_cancel.update(live_ids if is_deleted else stray_ids)
        if own is None:
            return False
        if own.is_running:
            poll.running.add(key)
        if not own.outcome and (own.is_running or own.restarts):
            poll.used_seconds[key] = sum(run.seconds for run in own.runs) + own.elapsed_seconds
        if own.outcome and own.restarts:
            # As with Slurm, only accounting has the earlier runs.
            changes = {"external_id": own.id, "restarts": own.restarts}
            poll.steps[key] = Step.ended_unmeasured(attempt, own.outcome, None, due_at, **changes)
        elif own.outcome:
            poll.steps[key] = self._ending(attempt, own, UsageSource.CONTROLLER)
        elif (attempt.state, attempt.external_id) != (State.SUBMITTED, own.id):
            poll.steps[key] = Step.found(attempt, own.id)
        return True

    def _judge_unlisted(self, attempt, records, asked_at, due_at):
        own, is_due = self._own_record(attempt, records), asked_at > (attempt.deadline_at or 0)
        if attempt.state is State.MEASURING:
            if own:
                return Step.measured(attempt, UsageSource.ACCOUNTING, own.runs)
            return Step.measured(attempt, UsageSource.UNKNOWN, None) if is_due else None
        if own:
            return self._ending(attempt, own, UsageSource.ACCOUNTING)
        if attempt.state is State.SUBMITTING:
            return self._judge_by_marker(attempt) if is_due else None
        if attempt.state is State.SUBMITTED:
            return Step.missing(attempt, due_at)
        if not is_due:
            return None
        if self._owner(attempt) is None:
            return Step.never_ran(attempt, Outcome.LOST)
        return Step.ended(attempt, Outcome.LOST, UsageSource.UNKNOWN, None)

    def _ending(self, attempt, record, source):
        if self._owner(attempt) is None:
            # Unless it was cancelled, it met the fence of a retry that was never stored.
            outcome = Outcome.NODE_FAIL if record.outcome is Outcome.FAILED else record.outcome
            return Step.never_ran(attempt, outcome, external_id=record.id)
        changes = {"external_id": record.id, "restarts": record.restarts}
        return Step.ended(attempt, record.outcome, source, record.runs, **changes)


def _live_ids(records):
    return tuple(record.id for record in records if not record.outcome)


def _found(records_by_key):
    return FoundJobs([_found_job(record) for records in records_by_key.values() for record in records])


def _found_job(record):
    submission = record.submission
    return FoundJob(
        key=submission.key,
        submission=int(submission.token.partition(".")[2] or 1),
        external_id=record.id,
        name=submission.token,
        state=record.outcome.value if record.outcome else "live",
        project="",
        directory="",
        unix_uid=0,
        has_started=record.is_running or bool(record.runs),
        has_ended=record.outcome is not None,
        read_run=lambda: Run(submission.resources, sum(run.seconds for run in record.runs)),
    )
