"""The changes that --fix makes to one attempt. Each can be repeated, and loses to a handler that is first."""

from dataclasses import replace

from accounting.bank import Booking, BookingState, InsufficientFunds, Run
from galaxy_runner.attempts.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.attempts.backend import Step, Usage
from galaxy_runner.attempts.settlement import end_unsent, settle
from galaxy_runner.attempts.site import spool_of
from galaxy_runner.attempts.states import OWING_STATES, UNSENT_STATES, Transition
from galaxy_runner.reconcile.inquiry import Inquiry


def take_step(inquiry: Inquiry, step: Step) -> None:
    if inquiry.backend.secure(step):
        close(inquiry, inquiry.store.take(step))


def close(inquiry: Inquiry, attempt: Attempt, if_unsent: Outcome = Outcome.WITHDRAWN) -> None:
    """Settle an attempt that is not in Slurm. Only a handler submits, so an unsent one is given up."""
    if attempt.state in UNSENT_STATES:
        attempt = end_unsent(inquiry.store, attempt, if_unsent)
    if attempt.state in OWING_STATES:
        settle(inquiry.store, inquiry.bank, attempt)


def resolve(inquiry: Inquiry, attempt: Attempt, usage: Usage) -> None:
    changes = {"usage_source": UsageSource.ACCOUNTING, "runs": usage.runs, "restarts": usage.restarts}
    close(inquiry, inquiry.store.move(attempt, Transition.RESOLVE, **changes))


def replay_spool(inquiry: Inquiry) -> None:
    spool_of(inquiry.config).replay(inquiry.store)


def restore_hold(inquiry: Inquiry, attempt: Attempt) -> Booking:
    """The job is past asking for funds, and an empty hold is enough for it to be charged."""
    actor = inquiry.actor("the job had no hold")
    run = attempt.run_of(attempt.seconds)
    try:
        return inquiry.bank.hold(attempt.key, attempt.payer, run, actor)
    except InsufficientFunds:
        return inquiry.bank.hold(attempt.key, attempt.payer, replace(run, seconds=0), actor)


def recharge(
    inquiry: Inquiry, attempt: Attempt, booking: Booking | None, runs: tuple[Run, ...], **changes: object
) -> None:
    """Bring a closed attempt's charge to these runs. The bank goes first, so a crash leaves a difference."""
    booking = booking or restore_hold(inquiry, attempt)
    book = inquiry.bank.charge if booking.state is BookingState.HELD else inquiry.bank.correct
    booking = book(attempt.key, runs, inquiry.actor("brought to what the job used"))
    inquiry.store.move(attempt, Transition.RECHARGE, runs=runs, cost=booking.charged_credits, **changes)
