"""Journal entries in the making, and their effect on allocations. No database here.

A reader works out on a `Draft` what allowances owe, by the very steps with which a writer later posts it.
"""

from collections.abc import Iterable
from enum import Enum
from itertools import count, islice
from typing import Any

from accounting.allocations import Allocation, Period, in_spending_order, own_credits, spread
from accounting.allowances import Allowance, Draw, Offer
from accounting.bank import Actor


class EntryKind(str, Enum):
    DEPOSIT = "deposit"
    RENEWAL = "renewal"
    WITHDRAWAL = "withdrawal"
    TRANSFER = "transfer"
    CREDIT_LIMIT = "credit_limit"
    REPAYMENT = "repayment"
    HOLD = "hold"
    GROWTH = "growth"
    RELEASE = "release"
    CHARGE = "charge"
    CORRECTION = "correction"
    REFUND = "refund"


NOBODY: dict[str, Any] = {"booking_key": None, "project": None, "user_id": None}
# Above any stored id, as the allocation's own will be, since ids break ties in the order of spending.
FIRST_UNWRITTEN_ID = 2**62
_unwritten_ids = count(FIRST_UNWRITTEN_ID)


class Draft:
    """Its allocations show the effect of its entries."""

    def __init__(self, allocations: Iterable[Allocation], now: int, actor: Actor | None = None) -> None:
        self.allocations = {allocation.id: allocation for allocation in allocations}
        self.now = now
        self.actor = actor
        self.entries: list[dict[str, Any]] = []
        self._subject = NOBODY

    def concerning(self, project: str | None, user_id: int | None, booking_key: str | None = None) -> None:
        """Whom the entries that follow are about."""
        self._subject = {"booking_key": booking_key, "project": project, "user_id": user_id}

    def allocations_of(self, account_id: int) -> list[Allocation]:
        return [each for each in self.allocations.values() if each.account_id == account_id]

    def allocations_on(self, account_id: int, period: Period) -> list[Allocation]:
        """The account's allocations with the same first and last day. Only Gold's can be several."""
        alike = (each for each in self.allocations_of(account_id) if each.period.days == period.days)
        return sorted(alike, key=lambda each: each.id)

    def allocation_for(self, account_id: int, period: Period) -> Allocation:
        """The account's allocation with these dates, opened empty if there is none."""
        for allocation in self.allocations_of(account_id):
            if allocation.period == period:
                return allocation
        row = {"account_id": account_id, **vars(period), "amount": 0, "reserved": 0, "credit_limit": 0}
        id_ = self._open(row)
        self.allocations[id_] = Allocation(id_, **row)
        return self.allocations[id_]

    def _open(self, row: dict[str, int]) -> int:
        return next(_unwritten_ids)

    def add(
        self,
        kind: EntryKind,
        allocation: Allocation | None,
        *,
        amount: int = 0,
        reserved: int = 0,
        credit_limit: int = 0,
        counterpart: Allocation | None = None,
    ) -> None:
        if allocation:
            allocation.amount += amount
            allocation.reserved += reserved
            allocation.credit_limit += credit_limit
        entry = {
            "at": self.now,
            "kind": kind.value,
            "allocation_id": allocation and allocation.id,
            "counterpart_id": counterpart and counterpart.id,
            "amount": amount,
            "reserved": reserved,
            "credit_limit": credit_limit,
            "actor": self.actor and self.actor.name,
            "reason": self.actor and self.actor.reason,
            "allowance_id": None,
        }
        # A repayment is the account's own affair, whichever step set it off.
        self.entries.append(entry | (NOBODY if kind is EntryKind.REPAYMENT else self._subject))

    def move(self, kind: EntryKind, source: Allocation, target: Allocation, credits: int) -> None:
        self.add(kind, source, amount=-credits, counterpart=target)
        self.add(kind, target, amount=credits, counterpart=source)

    def repay_debts(self, debtors: Iterable[Allocation], at: int) -> None:
        """A debt left standing would block credits until they expired, and then block the next ones too."""
        for debtor in debtors:
            if (debt := _debt(debtor, at)) > 0:
                payers = in_spending_order(self.allocations_of(debtor.account_id), at, frozenset())
                for payer, share in spread(debt, payers, [own_credits]):
                    self.move(EntryKind.REPAYMENT, payer, debtor, share)

    def renew(self, due: Iterable[tuple[Allowance, int]]) -> list[Draw]:
        """Enter every period of accounts' allowances from the given moments on, each on its own date."""
        turns = []
        for allowance, due_at in due:
            for period in allowance.periods_from(due_at):
                if period.starts_at > self.now:
                    break
                turns.append((max(period.starts_at, due_at), allowance.id, period, allowance))
        for at, _, period, allowance in sorted(turns, key=lambda turn: turn[:2]):
            assert allowance.account_id
            first = len(self.entries)
            self._receive(allowance, self.allocation_for(allowance.account_id, period), allowance.credits)
            self.repay_debts(self.allocations_of(allowance.account_id), at)
            self._credit_to(allowance, first, at)
        return [Draw(allowance, period.starts_at, allowance.credits) for _, _, period, allowance in turns]

    def draw(self, offer: Offer, account_id: int) -> list[Draw]:
        """Enter what is due now. Periods that have passed unused first pay the account's debts."""
        allowance, credits, first = offer.allowance, offer.credits_due(self.now), len(self.entries)
        period = allowance.period_at(self.now)
        if not (credits and period):
            return []
        draws = []
        own = self.allocations_of(account_id)
        # Otherwise a debt larger than one period's hours would refuse every hold, and so never be paid.
        debt = sum(max(_debt(each, self.now), 0) for each in own)
        for missed in islice(offer.missed_periods(self.now), -(-debt // allowance.credits)):
            parts = spread(allowance.credits, own, [lambda each: _debt(each, self.now)])
            for debtor, share in parts:
                self._receive(allowance, debtor, share)
            draws.append(Draw(allowance, missed.starts_at, sum(share for _, share in parts)))
        self._receive(allowance, self.allocation_for(account_id, period), credits)
        self._credit_to(allowance, first, self.now)
        return [*draws, Draw(allowance, period.starts_at, credits)]

    def redate(self, allowance: Allowance, source: Allocation, period: Period, credits: int) -> None:
        """Give new dates to some of the allowance's credits in an allocation."""
        if credits > 0:
            first = len(self.entries)
            self.move(EntryKind.TRANSFER, source, self.allocation_for(source.account_id, period), credits)
            self._credit_to(allowance, first, self.now)

    def _receive(self, allowance: Allowance, allocation: Allocation, credits: int) -> None:
        self.add(EntryKind.RENEWAL if allowance.every else EntryKind.DEPOSIT, allocation, amount=credits)
        self.entries[-1]["project"] = allowance.project

    def _credit_to(self, allowance: Allowance, first: int, at: int) -> None:
        """The entries from `first` on are the allowance's, whoever's step has brought them about."""
        for entry in self.entries[first:]:
            entry.update(at=at, allowance_id=allowance.id, actor=allowance.actor, reason=allowance.reason)


def _debt(allocation: Allocation, at: int) -> int:
    return -allocation.amount - allocation.counted_limit(at)
