"""Closes ended attempts in the bank.

The outcome is always stored first and the money moved second, so a crash between the two leaves an
`ended` attempt, which anyone may settle again.
"""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from accounting.bank import (
    RAN_WITHOUT_HOLD,
    RUNS_AGAIN,
    Actor,
    Bank,
    Booking,
    BookingState,
    KeyConflict,
    UnknownKey,
)
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, UsageSource
from galaxy_runner.attempts.backend import ending
from galaxy_runner.attempts.states import OWING_STATES, State, Transition
from galaxy_runner.attempts.store import AttemptStore, Superseded
from galaxy_runner.attempts.waivers import is_our_fault, review_blame, waive

_LATE_USAGE = Actor("bursar", RAN_WITHOUT_HOLD)
_WAIVER = Actor("bursar", RUNS_AGAIN)


def end_unsent(store: AttemptStore, attempt: Attempt, outcome: Outcome, **changes: Any) -> Attempt:
    """End an attempt that the backend does not have and cannot start."""
    return store.move(attempt, Transition.GIVE_UP, **ending(outcome, UsageSource.NOT_RUN, ()), **changes)


def settle(store: AttemptStore, bank: Bank, attempt: Attempt) -> Attempt:
    """Charge or release an ended attempt, or close an unresolved one that was dealt with by hand."""
    if attempt.state not in OWING_STATES:
        return attempt
    if attempt.is_rerun:
        review_blame(store, attempt)
    if attempt.is_waived or is_our_fault(attempt):
        return _settle_waived(store, bank, waive(store, attempt))
    if attempt.billing is not Billing.CHARGED:
        return _close(store, attempt, ran=attempt.runs != (), cost=_observed_cost(bank, attempt))
    try:
        booking = _book(bank, attempt)
    except KeyConflict:
        return _settle_after_another(store, bank, attempt)
    if booking is not None and booking.state is BookingState.HELD:
        return (
            attempt if attempt.state is State.UNRESOLVED else store.move(attempt, Transition.LEAVE_UNRESOLVED)
        )
    ran = booking is not None and booking.state is BookingState.CHARGED
    return _close(store, attempt, ran=ran, cost=booking.charged_credits if booking else 0)


def _settle_waived(store: AttemptStore, bank: Bank, attempt: Attempt) -> Attempt:
    """It may have been charged before the portal had judged it. An entry by hand stands."""
    if attempt.state not in OWING_STATES:
        return attempt
    try:
        booking = _book(bank, replace(attempt, runs=())) if attempt.billing is Billing.CHARGED else None
    except KeyConflict:
        booking = bank.bookings([attempt.key])[attempt.key]
        if not bank.settled_by_hand(booking):
            booking = bank.correct(attempt.key, (), _WAIVER)
    return _close(
        store,
        attempt,
        ran=booking is not None and booking.state is BookingState.CHARGED,
        cost=booking.charged_credits if booking else 0,
        runs=(),
        waived_seconds=attempt.run_seconds or attempt.waived_seconds,
        outcome=Outcome.FAILED if attempt.outcome is Outcome.COMPLETED else attempt.outcome,
    )


def _book(bank: Bank, attempt: Attempt) -> Booking | None:
    key = attempt.key
    if attempt.runs is None:
        return bank.bookings([key]).get(key)
    try:
        return bank.charge(key, attempt.runs) if attempt.runs else bank.release(key)
    except UnknownKey:
        if attempt.runs:
            raise
        return None


def _settle_after_another(store: AttemptStore, bank: Bank, attempt: Attempt) -> Attempt:
    """What someone charged or released by hand stands, and `reconcile` lists how it differs from the job."""
    booking = bank.bookings([attempt.key])[attempt.key]
    if store.get(attempt.key).is_waived:
        raise Superseded(attempt.key)
    if booking.state is BookingState.RELEASED and attempt.runs and not bank.settled_by_hand(booking):
        corrected = bank.correct(attempt.key, attempt.runs, _LATE_USAGE)
        return _close(store, attempt, ran=True, cost=corrected.charged_credits)
    return _close(store, attempt, ran=True, cost=booking.charged_credits, usage_source=UsageSource.BY_HAND)


def costs_of(bank: Bank, attempts: Collection[Attempt]) -> dict[str, int | None]:
    """By key, after refunds and corrections. Only where the bank has no booking does the attempt say."""
    bookings = bank.bookings([attempt.key for attempt in attempts if attempt.billing is Billing.CHARGED])
    return {each.key: (bookings.get(each.key) or each).cost for each in attempts}


def _observed_cost(bank: Bank, attempt: Attempt) -> int | None:
    if attempt.billing is not Billing.OBSERVED or attempt.is_free:
        return 0
    return None if attempt.runs is None else sum(bank.quote(run) for run in attempt.runs)


def _close(store: AttemptStore, attempt: Attempt, ran: bool, cost: int | None, **changes: Any) -> Attempt:
    closing = Transition.SETTLE if ran else Transition.RELEASE
    return store.move(attempt, closing, cost=cost, closed_at=time.time(), **changes)
