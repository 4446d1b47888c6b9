"""Holds, charges and refunds by hand. The bank records each in the transaction that books it."""

from dataclasses import replace
from typing import Any

from accounting import refusals
from accounting.administration.authority import Authority, new_key, once
from accounting.bank import Actor, BankError, Booking, BookingState, Payer, Run
from accounting.ledger.posting import EntryKind
from accounting.operations import is_done
from accounting.users import Who


class Bookings:
    def __init__(self, authority: Authority) -> None:
        self._authority = authority
        self._bank = authority.bank
        self._people = authority.people

    def reserve(
        self, key: str, project: str, who: Who, run: Run, actor: Actor, machine: str | None = None
    ) -> Booking:
        actor = _by_hand(actor, "reserve hours")
        known = self._people.look_up(who)
        payer = Payer(
            known.id if known else self._bank.newcomer_id(str(who)), project, machine or self._bank.machine
        )
        if known is None:
            # Refuses a stranger to the project before a mistyped address becomes a user.
            self._bank.balance(payer)
            payer = replace(payer, user_id=self._people.invite(str(who)).id)
        return self._bank.hold(key, payer, run, actor)

    def charge(
        self, key: str, seconds: int, actor: Actor, *, correct: bool = False, **resources: Any
    ) -> Booking:
        """Resources that are left out, or None, are the hold's."""
        actor = _by_hand(actor, "charge a job")
        given = {name: value for name, value in resources.items() if value is not None}
        used = replace(self._bank.held_run(key).resources, **given)
        return (self._bank.correct if correct else self._bank.charge)(key, [Run(used, seconds)], actor)

    def release(self, key: str, actor: Actor) -> Booking:
        return self._bank.release(key, _by_hand(actor, "release a hold"))

    def refund(
        self, key: str, credits: int | None, actor: Actor, refund_key: str | None = None
    ) -> tuple[Booking, int]:
        """All that is left for None. Returns the booking, and the credits that this call returned."""
        actor = _by_hand(actor, "refund a charge")
        before = self._bank.booking(key)
        # Refunding all of one charge twice is always a repeat; two equal parts may both be meant.
        if refund_key is None and credits is None and _is_paid_back(before):
            return before, 0
        with once(refund_key) as refund_key:
            booking = self._bank.refund(key, refund_key, credits, actor)
        return booking, booking.refunded_credits - before.refunded_credits

    def waive(self, key: str, actor: Actor) -> int:
        """Refund what is left of a charge, and return that. It needs no key, as a repeat finds nothing."""
        actor = _by_hand(actor, "refund a charge")
        before = self._bank.booking(key)
        try:
            return self._bank.refund(key, new_key(), None, actor).refunded_credits - before.refunded_credits
        except BankError:
            if _is_paid_back(self._bank.booking(key)):
                return 0
            raise

    def refundable(self, booking: Booking, credits: int | None, refund_key: str | None) -> int:
        """What `refund` would return. It raises the same refusals."""
        if refund_key is not None:
            with self._authority.reading() as connection:
                if is_done(connection, refund_key, EntryKind.REFUND, booking.key, credits):
                    return 0
        elif credits is None and _is_paid_back(booking):
            return 0
        if booking.state is not BookingState.CHARGED:
            raise refusals.cannot_refund_uncharged(booking)
        if not booking.cost or (credits or 0) > booking.cost:
            raise refusals.refund_too_large(booking)
        return credits or booking.cost


def _is_paid_back(booking: Booking) -> bool:
    return booking.state is BookingState.CHARGED and not booking.cost


def _by_hand(actor: Actor, what: str) -> Actor:
    """A reason that reads like a repair's must not let a later repair undo the entry."""
    actor.require_administrator(what)
    return actor if actor.is_by_hand else replace(actor, reason=f"by hand, {actor.reason}")
