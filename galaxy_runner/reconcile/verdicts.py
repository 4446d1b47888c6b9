"""Judges open attempts from one look at Slurm, the bank and Galaxy. It changes nothing."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial

from accounting.bank import Booking, BookingState
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.backend import Step
from galaxy_runner.attempts.site import spool_of
from galaxy_runner.attempts.states import LINE_STATES, SENT_STATES, UNSENT_STATES, State, Transition
from galaxy_runner.galaxy_tables import is_unwanted
from galaxy_runner.reconcile import mending
from galaxy_runner.reconcile.findings import CANCEL_REMEDY, Difference, Kind, describe_usage, difference_of
from galaxy_runner.reconcile.inquiry import OWN_HANDLER, Inquiry

# Slurm said that the job ended, as against a conclusion drawn from its silence.
_SLURMS_WORD = (UsageSource.CONTROLLER, UsageSource.ACCOUNTING, UsageSource.NOT_LAUNCHED)
_SETTLE = "--fix settles it."
_WITHDRAW = "--fix withdraws it and releases any hold. A job that Galaxy still wants gets a new attempt."
_IS_STUCK = "Slurm will not start it until someone acts ({reason}), and any hold stays."
_UNSTICK = (
    "Remove the cause, or `scontrol release` a held job. Or `scancel` it: it pays only for what it ran."
)
_REAL_USERS = "While its directory is the real user's, that takes root; or start its handler."


@dataclass(frozen=True)
class Verdict:
    attempt: Attempt
    # None for bookkeeping that is nobody's fault.
    difference: Difference | None = None
    mend: Callable[[], object] | None = None
    cancel_ids: Collection[str] = ()
    # When looking again may bring news.
    due_at: float | None = None
    # A live handler may be about to see to it.
    needs_patience: bool = False


class Look:
    def __init__(self, inquiry: Inquiry, keys: Collection[str]) -> None:
        self._inquiry = inquiry
        loaded = inquiry.load(keys)
        self.closed_keys = {attempt.key for attempt in loaded if attempt.closed_at is not None}
        self.attempts = attempts = [
            attempt
            for attempt in loaded
            if attempt.closed_at is None
            and (attempt.state in UNSENT_STATES or attempt.login or inquiry.can_see(attempt.unix_uid))
        ]
        self._live_handlers = inquiry.queries.live_handlers()
        self._spooled_keys = {entry.stem for entry in spool_of(inquiry.config).entries()}
        # Galaxy before Slurm: a job that Galaxy has finished and Slurm runs afterwards is no race.
        job_ids = {each.galaxy_job_id for each in attempts if each.galaxy_job_id and not each.outcome}
        self._galaxy_jobs = inquiry.ask_galaxy(lambda galaxy: galaxy.jobs(job_ids))
        self._tracking = inquiry.backend.poll(attempts, inquiry.config.dispatch.accounting_lag_seconds)
        self._history = inquiry.backend.usage([each for each in attempts if each.state is State.UNRESOLVED])
        self._bookings = inquiry.bank.bookings([each.key for each in attempts if _should_have_booking(each)])

        self.is_answered = not self._tracking.unanswered
        for silence in (*self._tracking.unanswered, *self._history.unanswered.values()):
            inquiry.report.note_silence(silence)
        for key, problem in self._tracking.problems.items():
            inquiry.note_trouble(key, problem)

    def verdicts(self) -> list[Verdict]:
        verdicts: list[Verdict] = []
        for attempt in self.attempts:
            with self._inquiry.isolated(attempt.key):
                verdicts += [*self._judge_hold(attempt), *self._judge_by_galaxy(attempt)]
                verdicts += self._judge_progress(attempt)
        return verdicts

    def stuck_jobs(self) -> list[Difference]:
        queued_keys = self._tracking.live_jobs.keys() - self._tracking.running
        queued = [attempt for attempt in self.attempts if attempt.key in queued_keys]
        try:
            reasons = self._inquiry.search.stuck_reasons(queued)
        except NoAnswer as silence:
            self._inquiry.report.note_silence(silence)
            return []
        return [
            difference_of(attempt, Kind.STUCK_JOB, _IS_STUCK.format(reason=reasons[attempt.key]), _UNSTICK)
            for attempt in queued
            if attempt.key in reasons
        ]

    def _judge_hold(self, attempt: Attempt) -> Iterator[Verdict]:
        if not _should_have_booking(attempt) or attempt.runs == ():
            return
        booking = self._bookings.get(attempt.key)
        if booking is None:
            mend = partial(mending.restore_hold, self._inquiry, attempt)
            yield self._verdict(
                attempt, Kind.MISSING_HOLD, "The bank has no hold for it.", "--fix holds again.", mend
            )
        elif booking.state is not BookingState.HELD and self._is_live(attempt):
            if self._inquiry.bank.settled_by_hand(booking):
                return  # That stands. It is compared with Slurm once the job has ended.
            message = f"Its hold was {booking.state.value}, and the job has yet to end."
            remedy = "A key holds only once. Cancel the job, or let it end: it is then charged what it used."
            yield self._verdict(attempt, Kind.MISSING_HOLD, message, remedy)

    def _is_live(self, attempt: Attempt) -> bool:
        return attempt.key in self._tracking.live_jobs and attempt.handler != OWN_HANDLER

    def _judge_by_galaxy(self, attempt: Attempt) -> Iterator[Verdict]:
        if self._galaxy_jobs is None or not attempt.galaxy_job_id or attempt.outcome:
            return
        job = self._galaxy_jobs.get(attempt.galaxy_job_id)
        live_ids = self._tracking.live_jobs.get(attempt.key)
        if job is None or not job.is_job_of(attempt):
            if live_ids or (attempt.state in UNSENT_STATES and self._is_cared_for(attempt)):
                what = "has no such job" if job is None else "has a job of that id from another time"
                remedy = "Check that this is the right Galaxy's database. If it is, `scancel` the job."
                message = f"Galaxy's database {what}."
                yield Verdict(attempt, difference_of(attempt, Kind.NOT_IN_GALAXY, message, remedy))
        elif not is_unwanted(attempt, job):
            return
        elif live_ids:
            message = f"Galaxy's job is in the state {job.state}, and Slurm still has it."
            yield self._verdict(attempt, Kind.UNWANTED_JOB, message, CANCEL_REMEDY, cancel_ids=live_ids)
        elif attempt.state in UNSENT_STATES and self._is_cared_for(attempt):
            yield self._withdrawal(attempt, f"Galaxy's job is in the state {job.state}")

    def _judge_progress(self, attempt: Attempt) -> Iterator[Verdict]:
        key = attempt.key
        if stray_ids := self._tracking.stray_jobs.get(key):
            message = f"Slurm job {', '.join(stray_ids)} is a duplicate, or came after it was given up."
            yield self._verdict(attempt, Kind.STRAY_JOB, message, CANCEL_REMEDY, cancel_ids=stray_ids)
        if key in self._spooled_keys:
            message = "It ended while the database was down, and its outcome is still in the spool."
            mend = partial(mending.replay_spool, self._inquiry)
            yield self._verdict(attempt, Kind.UNCHARGED, message, _SETTLE, mend)
        elif attempt.state in UNSENT_STATES:
            if not self._is_cared_for(attempt):
                yield self._withdrawal(attempt, f"Its handler {attempt.handler} is not running")
        elif attempt.state is State.UNRESOLVED:
            yield self._judge_unresolved(attempt, self._bookings.get(key))
        elif attempt.state is State.ENDED:
            yield self._ended(attempt, {}, partial(mending.close, self._inquiry, attempt))
        elif step := self._tracking.steps.get(key):
            yield from self._judge_step(attempt, step)
        elif self.is_answered and key not in self._tracking.live_jobs and key not in self._tracking.problems:
            yield from self._judge_wait(attempt, attempt.deadline_at)

    def _judge_step(self, attempt: Attempt, step: Step) -> Iterator[Verdict]:
        mend = partial(mending.take_step, self._inquiry, step)
        source = step.changes.get("usage_source")
        is_unmeasured = step.transition is Transition.END_UNMEASURED
        # A live handler keeps its own deadlines, and may see jobs that this process cannot.
        if source not in _SLURMS_WORD and not is_unmeasured and self._is_cared_for(attempt):
            return
        if step.needs_fence:
            message = "It was sent to Slurm, but Slurm does not have it and it never started."
            remedy = _WITHDRAW if os.getuid() in (0, attempt.unix_uid) else f"{_WITHDRAW} {_REAL_USERS}"
            yield self._verdict(attempt, _kind_of_unsent(attempt), message, remedy, mend)
        elif source or is_unmeasured:
            yield self._ended(attempt, step.changes, mend)
        elif step.changes.get("deadline_at") and self.is_answered:
            for verdict in self._judge_wait(attempt, step.changes["deadline_at"]):
                yield Verdict(attempt, verdict.difference, mend)
        else:
            yield Verdict(attempt, mend=mend)

    def _judge_wait(self, attempt: Attempt, deadline_at: float | None) -> Iterator[Verdict]:
        if deadline_at is None or self._is_cared_for(attempt):
            return
        if attempt.state is State.SUBMITTING:
            if deadline_at > time.time():
                yield Verdict(attempt, due_at=deadline_at)
            return
        is_requeued = attempt.state not in SENT_STATES
        message = (
            "It has ended, and `sacct` has yet to report all its runs."
            if is_requeued
            else "Slurm no longer lists it, and has not said how it ended."
        )
        if attempt.deadline_at is None:
            remedy = "--fix waits for late news of it, then settles it from its directory or as unresolved."
        else:
            until = datetime.fromtimestamp(deadline_at, timezone.utc)
            remedy = f"News may still come. --fix settles it after {until:%Y-%m-%d %H:%M:%S} UTC."
        difference = difference_of(attempt, Kind.UNCHARGED, message, remedy)
        yield Verdict(attempt, difference, due_at=time.time() if is_requeued else deadline_at)

    def _judge_unresolved(self, attempt: Attempt, booking: Booking | None) -> Verdict:
        if booking and booking.state is not BookingState.HELD:
            return Verdict(attempt, mend=partial(mending.close, self._inquiry, attempt))
        if problem := self._history.problems.get(attempt.key):
            raise ValueError(problem)
        if usage := self._history.usage.get(attempt.key):
            message = f"Its usage was unknown, and `sacct` now has {describe_usage(usage.runs)}."
            difference = difference_of(attempt, Kind.UNRESOLVED, message, _SETTLE)
            return Verdict(attempt, difference, partial(mending.resolve, self._inquiry, attempt, usage))
        message = "Neither Slurm nor its directory says what it used, so it keeps its hold."
        key = attempt.key
        remedy = f"Decide by hand: `bursar charge {key} --cpus N --seconds S`, or `bursar release {key}`."
        return Verdict(attempt, difference_of(attempt, Kind.UNRESOLVED, message, remedy))

    def _ended(self, attempt: Attempt, changes: dict[str, object], mend: Callable[[], object]) -> Verdict:
        runs = changes.get("runs", attempt.runs)
        used = describe_usage(runs) if isinstance(runs, tuple) else "usage that nobody can report"
        undone = "settled" if attempt.billing is Billing.CHARGED else "recorded; it pays nothing"
        message = f"It has ended, with {used}, and was not {undone}."
        return self._verdict(attempt, Kind.UNCHARGED, message, _SETTLE, mend)

    def _withdrawal(self, attempt: Attempt, cause: str) -> Verdict:
        message = f"{cause}, and it is {attempt.state.shown} with no job in Slurm."
        job = (self._galaxy_jobs or {}).get(attempt.galaxy_job_id or 0)
        is_wanted = job is not None and job.is_job_of(attempt) and not is_unwanted(attempt, job)
        outcome = Outcome.HANDED_BACK if is_wanted else Outcome.WITHDRAWN
        mend = partial(mending.close, self._inquiry, attempt, outcome)
        return self._verdict(attempt, _kind_of_unsent(attempt), message, _WITHDRAW, mend)

    def _verdict(
        self,
        attempt: Attempt,
        kind: Kind,
        message: str,
        remedy: str,
        mend: Callable[[], object] | None = None,
        cancel_ids: Collection[str] = (),
    ) -> Verdict:
        difference = difference_of(attempt, kind, message, remedy)
        return Verdict(attempt, difference, mend, cancel_ids, needs_patience=self._is_cared_for(attempt))

    def _is_cared_for(self, attempt: Attempt) -> bool:
        return attempt.handler in self._live_handlers


def _should_have_booking(attempt: Attempt) -> bool:
    return attempt.billing is Billing.CHARGED and attempt.state not in LINE_STATES


def _kind_of_unsent(attempt: Attempt) -> Kind:
    may_hold = _should_have_booking(attempt) or attempt.state is State.HOLDING
    return Kind.HOLD_WITHOUT_JOB if may_hold else Kind.ABANDONED
