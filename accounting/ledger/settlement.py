"""Where the credits of a charge come from, and where they go back to."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from accounting.allocations import (
    ALWAYS,
    Allocation,
    credit_line,
    in_spending_order,
    own_credits,
    spread,
)
from accounting.bank import Actor, Booking
from accounting.ledger.access import Access, Reach
from accounting.ledger.accounts import open_shared_account
from accounting.ledger.entitlement import Entitlement
from accounting.ledger.posting import Clock, EntryKind, Posting, lock_accounts
from accounting.tables import IS_REPAYMENT, allocations, journal

_ENTRIES = (
    select(journal.c.allocation_id, journal.c.amount, journal.c.reserved, allocations.c.account_id)
    .join(allocations)
    .where(journal.c.booking_key == bindparam("key"))
    .order_by(journal.c.id)
)
_REPAID_BY = (
    select(journal.c.counterpart_id, func.sum(journal.c.amount))
    .where(journal.c.allocation_id == bindparam("id"), IS_REPAYMENT)
    .group_by(journal.c.counterpart_id)
    .order_by(func.max(journal.c.id).desc())
)


class Settlement:
    """The entries for one step of a booking that the caller has locked."""

    def __init__(
        self,
        connection: Connection,
        clock: Clock,
        booking: Booking,
        actor: Actor | None,
        *,
        access: Access | None = None,
        with_ended: bool = False,
    ) -> None:
        """`access` is needed only to take more than was held, from the payer's other accounts."""
        # As it was before this step.
        self.booking = booking
        self._entries: Sequence[Row[Any]] = connection.execute(_ENTRIES, {"key": booking.key}).all()
        self._repaid: dict[int, dict[int, int]] = {}
        self._reach = Reach()
        entitlement = None
        if access:
            standing = access.standing(connection, booking.payer)
            entitlement = Entitlement.of(
                connection, int(clock()), booking.payer, standing.gives_to_members, to_draw=True
            )
            self._reach = access.reach(connection, booking.payer, standing.member)
        self._account_ids = {entry.account_id for entry in self._entries} | set(self._reach.names)
        if access and not self._account_ids:
            self._account_ids = {open_shared_account(connection, booking.payer.project)}
        lock_accounts(connection, self._account_ids)
        self.posting = Posting(connection, int(clock()), self._account_ids, actor, with_ended=with_ended)
        if entitlement:
            entitlement.draw(self.posting, self._reach.names)
        self.posting.concerning(booking.payer.project, booking.payer.user_id, booking.key)

    def drop_hold(self, kind: EntryKind, credits: int) -> None:
        """Pay `credits` from what was held, soonest end first and credit lines last, then as an overrun."""
        held: Counter[int] = Counter()
        for entry in self._entries:
            held[entry.allocation_id] += entry.reserved
        own = _soonest_end_first(self._own())
        on_credit = [(each, min(held[each.id], max(-each.free, 0))) for each in own]
        covered = [(each, held[each.id] - lent) for each, lent in on_credit]
        for allocation, reserved in covered + on_credit:
            if reserved:
                share = min(credits, reserved)
                self.posting.add(kind, allocation, amount=-share, reserved=-reserved)
                credits -= share
        self.draw(kind, credits)

    def draw(self, kind: EntryKind, credits: int) -> None:
        """The booking's own allocations pay, then current ones, then credit lines; the rest is debt."""
        if not credits:
            return
        posting, own = self.posting, self._own()
        current = in_spending_order(posting.allocations.values(), posting.now, self._reach.personal)
        for candidates, source in (
            (_soonest_end_first(own), own_credits),
            (current, own_credits),
            (current, credit_line),
        ):
            for allocation, share in spread(credits, candidates, [source]):
                posting.add(kind, allocation, amount=-share)
                credits -= share
        if credits:
            posting.add(kind, self._debtor(own, current), amount=-credits)

    def give_back(self, kind: EntryKind, credits: int) -> None:
        """Undo the end of the charge: what paid last gets its credits back first."""
        paid: Counter[int] = Counter()
        for entry in self._entries:
            paid[entry.allocation_id] -= entry.amount
        for entry in reversed(self._entries):
            share = min(credits, -entry.amount, paid[entry.allocation_id])
            if share > 0:
                allocation = self.posting.allocations[entry.allocation_id]
                self._undo_repayments(allocation, share)
                self.posting.add(kind, allocation, amount=share)
                paid[allocation.id] -= share
                credits -= share

    def reclassify_refunds(self, credits: int) -> None:
        """Count credits already refunded as part of a correction, so that they are not returned twice."""
        if credits:
            allocation = self.posting.allocations[self._entries[0].allocation_id]
            # In the order that never shows more credits than there are.
            self.posting.add(EntryKind.REFUND, allocation, amount=-credits)
            self.posting.add(EntryKind.CORRECTION, allocation, amount=credits)

    def _own(self) -> list[Allocation]:
        """The booking's allocations, in the order in which it first drew on them."""
        ids = dict.fromkeys(entry.allocation_id for entry in self._entries)
        # An imported hold can have a share of 0 on one that has ended, and was not read.
        return [self.posting.allocations[id_] for id_ in ids if id_ in self.posting.allocations]

    def _debtor(self, own: list[Allocation], current: list[Allocation]) -> Allocation:
        # An overrun stays with the account that took the job on.
        nearest = [each for each in current if own and each.account_id == own[0].account_id] or own or current
        return nearest[0] if nearest else self.posting.allocation_for(min(self._account_ids), ALWAYS)

    def _undo_repayments(self, allocation: Allocation, credits: int) -> None:
        """Where the charge made a debt that other allocations have paid, those are its true source."""
        if allocation.id not in self._repaid:
            rows = self.posting.connection.execute(_REPAID_BY, {"id": allocation.id})
            self._repaid[allocation.id] = {payer_id: int(repaid) for payer_id, repaid in rows}
        repaid_by = self._repaid[allocation.id]
        # What is still owed is cancelled first.
        credits -= max(-allocation.amount - allocation.counted_limit(self.posting.now), 0)
        for payer_id, repaid in repaid_by.items():
            share = min(credits, repaid)
            if share > 0:
                self.posting.move(EntryKind.REPAYMENT, allocation, self.posting.allocations[payer_id], share)
                repaid_by[payer_id] -= share
                credits -= share


def _soonest_end_first(allocations: list[Allocation]) -> list[Allocation]:
    return sorted(allocations, key=lambda each: each.ends_at)
