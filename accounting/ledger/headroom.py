"""The credits that a hold can still take, and where they come from."""

from sqlalchemy import Connection, bindparam, select

from accounting.allocations import (
    Allocation,
    balance_of,
    credit_line,
    in_spending_order,
    own_credits,
    spread,
)
from accounting.bank import Booking
from accounting.ledger.access import Reach
from accounting.ledger.entitlement import Entitlement
from accounting.ledger.posting import EntryKind, Posting
from accounting.tables import journal

_HELD_ON = select(journal.c.allocation_id).where(journal.c.booking_key == bindparam("key"))


class Headroom:
    """For a hold that the caller has locked, with the accounts in `reach`."""

    def __init__(
        self, connection: Connection, now: int, hold: Booking, reach: Reach, entitlement: Entitlement
    ) -> None:
        self._posting = posting = Posting(connection, now, reach.names, None)
        entitlement.draw(posting, reach.names)
        posting.concerning(hold.payer.project, hold.payer.user_id, hold.key)
        self._balance = balance_of(reach.names, posting.allocations.values(), now)
        self._current = in_spending_order(posting.allocations.values(), now, reach.personal)
        self._expired = _expired_own(posting, hold.key)

    @property
    def credits(self) -> int:
        """What a new hold could take, and what is left of this one's expired allocations."""
        return max(self._balance.available, 0) + sum(each.free for each in self._expired)

    def take(self, credits: int) -> None:
        parts = spread(credits, self._expired, [own_credits])
        credits -= sum(share for _, share in parts)
        room = {account.id: account.available for account in self._balance.accounts}
        for allocation, share in parts + spread(credits, self._current, [own_credits, credit_line], room):
            self._posting.add(EntryKind.GROWTH, allocation, reserved=share)
        self._posting.write(even_if_empty=EntryKind.GROWTH)


def _expired_own(posting: Posting, key: str) -> list[Allocation]:
    """Those with credits left, which the charge would spend before any others."""
    expired = [each for each in posting.allocations.values() if each.ends_at <= posting.now and each.free > 0]
    held_on = set(posting.connection.scalars(_HELD_ON, {"key": key})) if expired else ()
    return sorted((each for each in expired if each.id in held_on), key=lambda each: (each.ends_at, each.id))
