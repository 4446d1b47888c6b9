"""The viewer's own jobs: what each held and cost, or why it waits or was refused."""

from sqlalchemy import ColumnElement

from accounting.bank import Booking, BookingState
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.states import SENT_STATES, State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.portal.visit import Visit
from galaxy_runner.portal.wording import Facts, amount, time_of

_ENDINGS = {
    Outcome.REFUSED: "refused",
    Outcome.UNFUNDED: "refused",
    Outcome.REJECTED: "refused",
    Outcome.WITHDRAWN: "cancelled",
    Outcome.TIMEOUT: "out of time",
    Outcome.OUT_OF_MEMORY: "out of memory",
    Outcome.NODE_FAIL: "node failed",
}


def newest_jobs(visit: Visit, most: int, *conditions: ColumnElement[bool]) -> list[Facts]:
    if visit.user_id is None:
        return []
    # An attempt that was handed back is no job of its own.
    own = (attempts.c.user_id == visit.user_id) & attempts.c.outcome.is_distinct_from(
        Outcome.HANDED_BACK.value
    )
    found = visit.site.store.find(own, *conditions, order=attempts.c.created_at.desc(), limit=most)
    bookings = visit.books.bank.bookings([attempt.key for attempt in found])
    return [_job(attempt, bookings.get(attempt.key)) for attempt in found]


def _job(attempt: Attempt, booking: Booking | None) -> Facts:
    is_held = booking is not None and booking.state is BookingState.HELD
    cost = None
    if not is_held and (booking or attempt.outcome or attempt.billing is not Billing.CHARGED):
        cost = amount(((booking or attempt).cost or 0) if attempt.billing is Billing.CHARGED else 0)
    return {
        "galaxy_job_id": attempt.galaxy_job_id,
        "created_at": attempt.created_at,
        "time": time_of(attempt.created_at),
        "tool": attempt.tool,
        "project": attempt.project,
        "status": _status(attempt),
        "held": amount(booking.held_credits) if booking else None,
        "is_held": is_held,
        "cost": cost,
        "note": _note(attempt, booking),
    }


def _status(attempt: Attempt) -> str:
    if attempt.outcome:
        return _ENDINGS.get(attempt.outcome, attempt.outcome.value)
    return "on the cluster" if attempt.state in SENT_STATES else "waiting"


def _note(attempt: Attempt, booking: Booking | None) -> str:
    if attempt.billing in (Billing.OBSERVED, Billing.INHERITED):
        # Its message says what would have happened, and did not.
        return "This job is not charged."
    notes = [attempt.message]
    if attempt.outcome is Outcome.WITHDRAWN:
        notes = []  # Its message says why it was waiting.
    elif _status(attempt) == "waiting" and not attempt.message:
        notes = ["This job starts in its turn."]
    if attempt.billing is Billing.FREE:
        notes.append("This job is free.")
    elif attempt.state is State.UNRESOLVED:
        notes.append("The cluster has not told what it used, so its hold stays until an administrator acts.")
    elif booking and attempt.outcome and booking.state is BookingState.HELD:
        notes.append("It is about to be charged.")
    elif booking and booking.refunded_credits:
        notes.append(f"Refunded: {amount(booking.refunded_credits)['text']}.")
    return " ".join(filter(None, notes))
