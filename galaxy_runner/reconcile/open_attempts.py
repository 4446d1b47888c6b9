"""Open attempts, compared with the backend, the bank and Galaxy, and moved on where no handler does it.

Each fix is a step of the life cycle, so it can be repeated, and loses to a handler that is first.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial

from accounting.bank import Booking, BookingState
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.backend import NO_HANDLER, Poll, Step
from galaxy_runner.attempts.settlement import end_unsent, settle
from galaxy_runner.attempts.states import (
    LINE_STATES,
    POLLED_STATES,
    SENT_STATES,
    UNSENT_STATES,
    State,
    Transition,
)
from galaxy_runner.galaxy_tables import is_unwanted
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.report import (
    CANCEL_REMEDY,
    Difference,
    DifferenceKind,
    describe_usage,
    difference_of,
)

# A live handler gets two rounds and this long to do its own work.
HANDLERS_TURN_SECONDS = 10.0
# Fixed while the attempt stays open.
_SIDE_ISSUES = (DifferenceKind.MISSING_HOLD, DifferenceKind.STRAY_JOB)
# The backend said that the job ended, as against a conclusion drawn from its silence.
_REPORTED_BY_BACKEND = (UsageSource.CONTROLLER, UsageSource.ACCOUNTING, UsageSource.NOT_LAUNCHED)
_SETTLE = "--fix settles it."
_WITHDRAW = "--fix withdraws it and releases any hold. A job that Galaxy still wants gets a new attempt."
_IS_STUCK = "Slurm will not start it until someone acts ({reason}), and any hold stays."
_UNSTICK = (
    "Remove the cause, or `scontrol release` a held job. Or `scancel` it: it pays only for what it ran."
)
_BY_HAND = "`bursar charge {key} --cpus N --seconds S`, or `bursar release {key}`"
_REAL_USERS = "While its directory is the real user's, that takes root; or start its handler."


@dataclass(frozen=True)
class Diagnosis:
    """What is amiss or pending with one attempt, and what --fix does about it."""

    attempt: Attempt
    # None for bookkeeping that is nobody's fault.
    difference: Difference | None = None
    fix: Callable[[], object] | None = None
    cancel_ids: Collection[str] = ()
    # When looking again may bring news.
    due_at: float | None = None
    # Its handler is alive, and may be about to see to it.
    awaits_handler: bool = False


def compare_open_attempts(context: Context) -> None:
    keys = context.store.open_keys()
    context.report.open_attempts = len(keys)
    # One that seems unsent while Slurm has its job must not be withdrawn.
    unknown = {each.key for each in context.report.remaining if each.kind is DifferenceKind.UNKNOWN_JOB}
    keys = [key for key in keys if key not in unknown]
    context.progress("Open attempts", 0, len(keys))
    inspection = Inspection(context, keys)
    diagnoses = _without_handlers_work(context, inspection.diagnoses())
    context.report.differences += (
        _fix_all(context, diagnoses) if context.options.fix else _differences(diagnoses)
    )
    # Last, so that a job which has just been cancelled is not among them.
    context.report.differences += inspection.stuck_jobs()


def _without_handlers_work(context: Context, diagnoses: list[Diagnosis]) -> list[Diagnosis]:
    """Those that live handlers leave undone. Watching for it, unlike a deadline, needs no common clock."""
    versions = {each.attempt.key: each.attempt.version for each in diagnoses if each.awaits_handler}
    if not versions:
        return diagnoses
    undone = set(versions)
    turn_seconds = 2 * context.config.dispatch.poll_seconds + HANDLERS_TURN_SECONDS
    for _ in context.retries("Leaving live handlers their turn", turn_seconds):
        undone = {
            now.key
            for now in context.load(undone)
            if now.state is State.ENDED or now.version == versions[now.key]
        }
        if not undone:
            break
    # The wait has aged what was seen of the others too.
    keys = undone | {each.attempt.key for each in diagnoses if not each.awaits_handler}
    return [
        diagnosis
        for diagnosis in Inspection(context, keys).diagnoses()
        if diagnosis.attempt.key in undone or not diagnosis.awaits_handler
    ]


def _fix_all(context: Context, diagnoses: list[Diagnosis]) -> list[Difference]:
    """Fix and inspect again until nothing moves, so that a cancelled job is also charged in this run."""
    found = {(each.key, each.kind): each for each in _differences(diagnoses)}
    closed_keys: set[str] = set()
    is_answered = True
    _act(context, diagnoses)
    give_up_at = time.time() + context.options.wait_seconds
    busy = _busy_keys(diagnoses, give_up_at)
    for _ in context.retries("Waiting for Slurm", context.options.wait_seconds):
        if not busy:
            break
        inspection = Inspection(context, busy)
        closed_keys |= inspection.closed_keys
        news = inspection.diagnoses()
        found |= {(each.key, each.kind): each for each in _differences(news)}
        diagnoses = [each for each in diagnoses if each.attempt.key not in busy] + news
        is_answered = inspection.is_answered
        busy = _busy_keys(news, give_up_at) - context.bad_keys if is_answered else set()
        _act(context, [each for each in news if each.attempt.key in busy])
    closed_keys |= {attempt.key for attempt in context.load(busy) if attempt.closed_at is not None}

    remaining = _differences([each for each in diagnoses if each.attempt.key not in closed_keys])
    still_there = {(each.key, each.kind) for each in remaining}
    fixed = []
    for name, difference in found.items():
        if name in still_there:
            continue
        if difference.key in closed_keys or (is_answered and difference.kind in _SIDE_ISSUES):
            fixed.append(replace(difference, fixed=True))
        elif not is_answered:
            remaining.append(difference)
    return fixed + remaining


def _busy_keys(diagnoses: list[Diagnosis], give_up_at: float) -> set[str]:
    return {
        each.attempt.key
        for each in diagnoses
        if each.fix or each.cancel_ids or (each.due_at is not None and each.due_at < give_up_at)
    }


def _act(context: Context, diagnoses: list[Diagnosis]) -> None:
    context.backend.cancel((each.attempt, job_id) for each in diagnoses for job_id in each.cancel_ids)
    for done, diagnosis in enumerate(diagnoses):
        if diagnosis.fix:
            context.progress("Open attempts", done, len(diagnoses))
            with context.isolated(diagnosis.attempt.key):
                diagnosis.fix()


def _differences(diagnoses: list[Diagnosis]) -> list[Difference]:
    return [each.difference for each in diagnoses if each.difference]


class Inspection:
    """One reading of the backend, the bank and Galaxy for some open attempts."""

    def __init__(self, context: Context, keys: Collection[str]) -> None:
        self._context = context
        loaded = context.load(keys)
        self.closed_keys = {attempt.key for attempt in loaded if attempt.closed_at is not None}
        self._attempts = attempts = [
            attempt
            for attempt in loaded
            if attempt.closed_at is None
            and (
                attempt.state in UNSENT_STATES
                or attempt.login
                or attempt.runner
                or context.can_see(attempt.unix_uid)
            )
        ]
        in_slurm = [attempt for attempt in attempts if not attempt.runner]
        self._live_handlers = context.store.live_handlers(time.time())
        self._spooled_keys = {entry.stem for entry in context.spool.entries()}
        # Galaxy before Slurm: a job that Galaxy has finished and Slurm runs afterwards is no race.
        job_ids = {each.galaxy_job_id for each in attempts if each.galaxy_job_id and not each.outcome}
        self._galaxy_jobs = context.ask_galaxy(lambda galaxy: galaxy.jobs(job_ids))
        self._poll = context.backend.poll(in_slurm, context.config.dispatch.accounting_lag_seconds)
        wrapped = [each for each in attempts if each.runner and each.state in POLLED_STATES]
        self._records = context.poll_galaxy(wrapped, context.store.last_watched()) or Poll()
        self._strays = context.store.confirmed_strays(self._poll, in_slurm)
        self._history = context.backend.usage([each for each in in_slurm if each.state is State.UNRESOLVED])
        self._bookings = context.bank.bookings([each.key for each in attempts if _should_have_booking(each)])

        self.is_answered = not self._poll.unanswered
        for silence in (*self._poll.unanswered, *self._history.unanswered):
            context.report.note_silence(silence)
        for key, problem in self._poll.problems.items():
            context.note_bad_record(key, problem)

    def diagnoses(self) -> list[Diagnosis]:
        diagnoses: list[Diagnosis] = []
        for attempt in self._attempts:
            with self._context.isolated(attempt.key):
                diagnoses += [*self._check_hold(attempt), *self._check_by_galaxy(attempt)]
                diagnoses += self._check_progress(attempt)
        return diagnoses

    def stuck_jobs(self) -> list[Difference]:
        queued_keys = self._poll.live_jobs.keys() - self._poll.running
        queued = [attempt for attempt in self._attempts if attempt.key in queued_keys]
        reasons = {}
        with self._context.noting_silence():
            reasons = self._context.search.stuck_reasons(queued)
        return [
            difference_of(each, DifferenceKind.STUCK_JOB, _IS_STUCK.format(reason=reason), _UNSTICK)
            for each in queued
            if (reason := reasons.get(each.key))
        ]

    def _check_hold(self, attempt: Attempt) -> Iterator[Diagnosis]:
        if not _should_have_booking(attempt) or attempt.runs == ():
            return
        booking = self._bookings.get(attempt.key)
        if booking is None:
            message, fix = "The bank has no hold for it.", partial(self._context.restore_hold, attempt)
            yield self._diagnosis(attempt, DifferenceKind.MISSING_HOLD, message, "--fix holds again.", fix)
        elif booking.state is not BookingState.HELD and self._is_live(attempt):
            if self._context.bank.settled_by_hand(booking):
                return  # That stands. It is compared with its usage once the job has ended.
            if any(now.outcome for now in self._context.load([attempt.key])):
                return  # It has ended since the poll.
            message = f"Its hold was {booking.state.value}, and the job has yet to end."
            remedy = "A key holds only once. Cancel the job, or let it end: it is then charged what it used."
            yield self._diagnosis(attempt, DifferenceKind.MISSING_HOLD, message, remedy)

    def _is_live(self, attempt: Attempt) -> bool:
        poll = self._records if attempt.runner else self._poll
        return attempt.key in poll.live_jobs and attempt.handler != NO_HANDLER

    def _check_by_galaxy(self, attempt: Attempt) -> Iterator[Diagnosis]:
        if self._galaxy_jobs is None or not attempt.galaxy_job_id or attempt.outcome:
            return
        job = self._galaxy_jobs.get(attempt.galaxy_job_id)
        live_ids = self._poll.live_jobs.get(attempt.key)
        if job is None or not job.is_job_of(attempt):
            if live_ids or (attempt.state in UNSENT_STATES and self._has_live_handler(attempt)):
                what = "has no such job" if job is None else "has a job of that id from another time"
                then = "its handler withdraws it" if attempt.runner else "`scancel` the job"
                remedy = f"Check that this is the right Galaxy's database. If it is, {then}."
                message = f"Galaxy's database {what}."
                yield Diagnosis(
                    attempt, difference_of(attempt, DifferenceKind.NOT_IN_GALAXY, message, remedy)
                )
            elif attempt.key in self._records.problems:
                yield self._without_record(attempt)
        elif not is_unwanted(attempt, job):
            return
        elif attempt.key in self._records.live_jobs:
            if attempt.key not in self._records.stray_jobs and not self._has_live_handler(attempt):
                message = f"Galaxy's job is in the state {job.state}, and no handler has stopped it yet."
                remedy = "Start its handler, which stops it. It then pays for what it ran."
                yield self._diagnosis(attempt, DifferenceKind.UNWANTED_JOB, message, remedy)
        elif live_ids:
            message = f"Galaxy's job is in the state {job.state}, and Slurm still has it."
            yield self._diagnosis(
                attempt, DifferenceKind.UNWANTED_JOB, message, CANCEL_REMEDY, cancel_ids=live_ids
            )
        elif attempt.state in UNSENT_STATES and self._has_live_handler(attempt):
            yield self._withdrawal(attempt, f"Galaxy's job is in the state {job.state}")

    def _without_record(self, attempt: Attempt) -> Diagnosis:
        """A wrapped runner's attempt whose job Galaxy has lost. Nothing will ever say how it ended."""
        message = "Galaxy's database does not have its job, so nobody can say what it used."
        booking = self._bookings.get(attempt.key)
        if booking and booking.state is BookingState.HELD:
            by_hand = _BY_HAND.format(key=attempt.key)
            remedy = f"Check that this is the right Galaxy's database. If it is, {by_hand}. Then run --fix."
            fix = None
        else:
            remedy = "Check that this is the right Galaxy's database. If it is, --fix closes the attempt."
            fix = partial(self._take, Step.ended(attempt, Outcome.LOST, UsageSource.UNKNOWN, None))
        return Diagnosis(attempt, difference_of(attempt, DifferenceKind.NOT_IN_GALAXY, message, remedy), fix)

    def _check_progress(self, attempt: Attempt) -> Iterator[Diagnosis]:
        key = attempt.key
        if stray_ids := self._strays.get(key):
            message = f"Slurm job {', '.join(stray_ids)} is a duplicate, or came after it was given up."
            yield self._diagnosis(
                attempt, DifferenceKind.STRAY_JOB, message, CANCEL_REMEDY, cancel_ids=stray_ids
            )
        if key in self._spooled_keys:
            message = "It ended while the database was down, and its outcome is still in the spool."
            fix = partial(self._context.spool.replay, self._context.store)
            yield self._diagnosis(attempt, DifferenceKind.UNCHARGED, message, _SETTLE, fix)
        elif attempt.state in UNSENT_STATES:
            if not self._has_live_handler(attempt):
                yield self._withdrawal(attempt, f"Its handler {attempt.handler} is not running")
        elif attempt.state is State.UNRESOLVED:
            yield self._check_unresolved(attempt, self._bookings.get(key))
        elif attempt.state is State.ENDED:
            yield self._ended(attempt, {}, partial(self._close, attempt))
        elif attempt.runner:
            # A live handler has seen the job end, which Galaxy notes only once the results are in.
            if not self._has_live_handler(attempt):
                yield from self._check_wrapped(attempt)
        elif step := self._poll.steps.get(key):
            yield from self._check_step(attempt, step)
        elif self.is_answered and key not in self._poll.live_jobs and key not in self._poll.problems:
            yield from self._check_wait(attempt, attempt.deadline_at)

    def _check_wrapped(self, attempt: Attempt) -> Iterator[Diagnosis]:
        if cluster_ids := " ".join(self._records.stray_jobs.get(attempt.key, ())):
            message = "Its job has ended in Galaxy, and HTCondor still has it."
            remedy = f"Start its handler. Or `condor_rm {cluster_ids}`, and then --fix charges it."
            yield self._diagnosis(attempt, DifferenceKind.STRAY_JOB, message, remedy)
        elif step := self._records.steps.get(attempt.key):
            fix = partial(self._take, step)
            yield (
                self._ended(attempt, step.changes, fix)
                if step.result.outcome
                else Diagnosis(attempt, fix=fix)
            )
        elif attempt.state is State.MEASURING:
            message = "It has ended, and HTCondor has yet to say for how long it ran."
            remedy = f"--fix settles it once HTCondor answers, or after {_in_utc(attempt.deadline_at or 0)}."
            yield self._diagnosis(attempt, DifferenceKind.UNCHARGED, message, remedy)

    def _check_step(self, attempt: Attempt, step: Step) -> Iterator[Diagnosis]:
        fix = partial(self._take, step)
        source = step.changes.get("usage_source")
        is_unmeasured = step.transition is Transition.END_UNMEASURED
        # A live handler keeps its own deadlines, and may see jobs that this process cannot.
        if source not in _REPORTED_BY_BACKEND and not is_unmeasured and self._has_live_handler(attempt):
            return
        if step.needs_fence and not step.is_failed_launch:
            message = "It was sent to Slurm, but Slurm does not have it and it never started."
            remedy = _WITHDRAW if os.getuid() in (0, attempt.unix_uid) else f"{_WITHDRAW} {_REAL_USERS}"
            yield self._diagnosis(attempt, _kind_of_unsent(attempt), message, remedy, fix)
        elif source or is_unmeasured:
            yield self._ended(attempt, step.changes, fix)
        elif step.changes.get("deadline_at") and self.is_answered:
            for diagnosis in self._check_wait(attempt, step.changes["deadline_at"]):
                yield Diagnosis(attempt, diagnosis.difference, fix)
        else:
            yield Diagnosis(attempt, fix=fix)

    def _check_wait(self, attempt: Attempt, deadline_at: float | None) -> Iterator[Diagnosis]:
        if deadline_at is None or self._has_live_handler(attempt):
            return
        if attempt.state is State.SUBMITTING:
            if deadline_at > time.time():
                yield Diagnosis(attempt, due_at=deadline_at)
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
            remedy = f"News may still come. --fix settles it after {_in_utc(deadline_at)}."
        difference = difference_of(attempt, DifferenceKind.UNCHARGED, message, remedy)
        yield Diagnosis(attempt, difference, due_at=time.time() if is_requeued else deadline_at)

    def _check_unresolved(self, attempt: Attempt, booking: Booking | None) -> Diagnosis:
        if booking and booking.state is not BookingState.HELD:
            return Diagnosis(attempt, fix=partial(self._close, attempt))
        if problem := self._history.problems.get(attempt.key):
            raise ValueError(problem)
        if usage := self._history.usage.get(attempt.key):
            message = f"Its usage was unknown, and `sacct` now has {describe_usage(usage.runs)}."
            difference = difference_of(attempt, DifferenceKind.UNRESOLVED, message, _SETTLE)
            changes = {"usage_source": UsageSource.ACCOUNTING, "runs": usage.runs, "restarts": usage.restarts}
            step = Step(attempt, Transition.RESOLVE, changes | usage.places)
            return Diagnosis(attempt, difference, lambda: self._close(self._context.store.take(step)))
        message = (
            "It ran while no handler watched it, and left no metrics, so it keeps its hold."
            if attempt.runner
            else "Neither Slurm nor its directory says what it used, so it keeps its hold."
        )
        remedy = f"Decide by hand: {_BY_HAND.format(key=attempt.key)}."
        return Diagnosis(attempt, difference_of(attempt, DifferenceKind.UNRESOLVED, message, remedy))

    def _ended(self, attempt: Attempt, changes: dict[str, object], fix: Callable[[], object]) -> Diagnosis:
        runs = changes.get("runs", attempt.runs)
        used = describe_usage(runs) if isinstance(runs, tuple) else "usage that nobody can report"
        undone = "settled" if attempt.billing is Billing.CHARGED else "recorded; it pays nothing"
        message = f"It has ended, with {used}, and was not {undone}."
        return self._diagnosis(attempt, DifferenceKind.UNCHARGED, message, _SETTLE, fix)

    def _withdrawal(self, attempt: Attempt, cause: str) -> Diagnosis:
        unsent = "and its runner never had it" if attempt.runner else "with no job in Slurm"
        message = f"{cause}, and it is {attempt.state.shown} {unsent}."
        job = (self._galaxy_jobs or {}).get(attempt.galaxy_job_id or 0)
        is_wanted = job is not None and job.is_job_of(attempt) and not is_unwanted(attempt, job)
        outcome = Outcome.HANDED_BACK if is_wanted else Outcome.WITHDRAWN
        fix = partial(self._close, attempt, outcome)
        return self._diagnosis(attempt, _kind_of_unsent(attempt), message, _WITHDRAW, fix)

    def _diagnosis(
        self,
        attempt: Attempt,
        kind: DifferenceKind,
        message: str,
        remedy: str,
        fix: Callable[[], object] | None = None,
        cancel_ids: Collection[str] = (),
    ) -> Diagnosis:
        difference = difference_of(attempt, kind, message, remedy)
        return Diagnosis(attempt, difference, fix, cancel_ids, awaits_handler=self._has_live_handler(attempt))

    def _take(self, step: Step) -> None:
        if step.attempt.runner or self._context.backend.fence_or_close(step):
            self._close(self._context.store.take(step))

    def _close(self, attempt: Attempt, if_unsent: Outcome = Outcome.WITHDRAWN) -> None:
        """Settle it if it has ended. Only a handler submits, so an unsent one is given up first."""
        if attempt.state in UNSENT_STATES:
            attempt = end_unsent(self._context.store, attempt, if_unsent)
        settle(self._context.store, self._context.bank, attempt)

    def _has_live_handler(self, attempt: Attempt) -> bool:
        return attempt.handler in self._live_handlers


def _in_utc(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"


def _should_have_booking(attempt: Attempt) -> bool:
    return attempt.billing is Billing.CHARGED and attempt.state not in LINE_STATES


def _kind_of_unsent(attempt: Attempt) -> DifferenceKind:
    may_hold = _should_have_booking(attempt) or attempt.state is State.HOLDING
    return DifferenceKind.HOLD_WITHOUT_JOB if may_hold else DifferenceKind.ABANDONED
