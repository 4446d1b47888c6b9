"""Finds holds under our keys that no open attempt will ever end. Other holds are not ours to touch."""

from collections.abc import Collection
from functools import partial

from accounting.bank import Booking, BookingState
from accounting.units import describe_credits
from galaxy_runner.attempts.attempt import Attempt, is_key_of
from galaxy_runner.reconcile.findings import Difference, Kind, describe_usage, difference_of
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.mending import recharge
from galaxy_runner.reconcile.search import Sightings


def holds_without_open_attempts(inquiry: Inquiry) -> list[Booking]:
    """The holds are read first, since an attempt is stored before its hold."""
    installation = inquiry.store.installation
    holds = [hold for hold in inquiry.bank.open_holds() if is_key_of(installation, hold.key)]
    known = inquiry.queries.summaries([hold.key for hold in holds])
    return [hold for hold in holds if hold.key not in known or known[hold.key].closed_at is not None]


def compare_holds(inquiry: Inquiry, keys: Collection[str], sightings: Sightings) -> None:
    attempts = {attempt.key: attempt for attempt in inquiry.load(keys)}
    # Read again: the bank closes a hold just before its attempt closes.
    bookings = inquiry.bank.bookings(keys)
    named = {each.key for each in inquiry.report.remaining}
    for key, hold in bookings.items():
        attempt = attempts.get(key)
        if hold.state is not BookingState.HELD or key in named or (attempt and attempt.closed_at is None):
            continue
        if attempt and attempt.runs:
            message = f"It ended with {describe_usage(attempt.runs)}, and the bank still has it as held."
            mend = partial(recharge, inquiry, attempt, hold, attempt.runs)
            inquiry.record(difference_of(attempt, Kind.UNCHARGED, message, "--fix charges it."), mend)
        elif attempt or sightings.is_complete:
            _release(inquiry, hold, attempt)


def _release(inquiry: Inquiry, hold: Booking, attempt: Attempt | None) -> None:
    cause = f"its attempt is {attempt.state.shown}" if attempt else "it has no attempt and no job in Slurm"
    message = f"Project {hold.payer.project} has {describe_credits(hold.held_credits)} held, but {cause}."
    job_id = attempt.galaxy_job_id if attempt else None
    inquiry.record(
        Difference(Kind.HOLD_WITHOUT_JOB, hold.key, message, "--fix releases it.", job_id),
        partial(inquiry.bank.release, hold.key, inquiry.actor("the hold had no job")),
    )
