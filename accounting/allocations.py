"""The arithmetic of allocations: what counts, and what pays first. No database here."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from accounting.bank import AccountBalance, Balance, InvalidRequest
from accounting.units import SECONDS_PER_DAY

# 10000-01-01, later than any date that can be written.
FOREVER = 253_402_300_800

_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True, order=True)
class Period:
    """A time from `starts_at` up to, and not including, `ends_at`."""

    starts_at: int = 0
    ends_at: int = FOREVER

    def __post_init__(self) -> None:
        if not 0 <= self.starts_at < self.ends_at <= FOREVER:
            raise InvalidRequest("The end must not be before the start, nor the start before 1970.")

    @classmethod
    def of_days(cls, first: date | None, last: date | None) -> "Period":
        """Whole days in UTC, the last included. None is no bound."""
        return cls(
            (first - _EPOCH).days * SECONDS_PER_DAY if first else 0,
            ((last - _EPOCH).days + 1) * SECONDS_PER_DAY if last else FOREVER,
        )

    @property
    def days(self) -> tuple[date | None, date | None]:
        """The first and the last. People name an allocation by these, though Gold's start at any hour."""
        first, last = (_EPOCH + timedelta(at // SECONDS_PER_DAY) for at in (self.starts_at, self.ends_at - 1))
        return first if self.starts_at else None, last if self.ends_at < FOREVER else None

    @property
    def in_words(self) -> str:
        """Empty without bounds."""
        return " ".join(
            f"{word} {day}" for word, day in zip(("from", "until"), self.days, strict=True) if day
        )

    def overlaps(self, other: "Period") -> bool:
        return self.starts_at < other.ends_at and other.starts_at < self.ends_at


ALWAYS = Period()


@dataclass(slots=True)
class Allocation:
    """An account's credits for one period."""

    id: int
    account_id: int
    starts_at: int
    ends_at: int
    amount: int
    reserved: int
    credit_limit: int

    @property
    def period(self) -> Period:
        return Period(self.starts_at, self.ends_at)

    @property
    def free(self) -> int:
        """Own credits that no hold has taken; the credit limit is not counted."""
        return self.amount - self.reserved

    def is_current(self, now: int) -> bool:
        return self.starts_at <= now < self.ends_at

    def counted_amount(self, now: int) -> int:
        """Credits expire, and debts do not."""
        return self.amount if self.is_current(now) else min(self.amount, 0)

    def counted_reserved(self, now: int) -> int:
        """A hold on expired credits is paid by them, so only what they do not cover weighs on the rest."""
        return self.reserved if self.is_current(now) else max(self.reserved - max(self.amount, 0), 0)

    def counted_limit(self, now: int) -> int:
        return self.credit_limit if self.is_current(now) else 0


Part = tuple[Allocation, int]


def balance_of(
    account_names: Mapping[int, str],
    allocations: Iterable[Allocation],
    now: int,
    open_ids: Collection[int] = (),
) -> Balance:
    totals = {account_id: [0, 0, 0] for account_id in account_names}
    for allocation in allocations:
        total = totals[allocation.account_id]
        total[0] += allocation.counted_amount(now)
        total[1] += allocation.counted_reserved(now)
        total[2] += allocation.counted_limit(now)
    return Balance(
        tuple(
            AccountBalance(id_, account_names[id_], amount, reserved, credit_limit, id_ in open_ids)
            for id_, (amount, reserved, credit_limit) in totals.items()
        )
    )


def in_spending_order(
    allocations: Iterable[Allocation], now: int, personal: frozenset[int]
) -> list[Allocation]:
    """The current ones, soonest end first; on a tie, a user's own account before a shared one."""
    current = (allocation for allocation in allocations if allocation.is_current(now))
    return sorted(current, key=lambda each: (each.ends_at, each.account_id not in personal, each.id))


def own_credits(allocation: Allocation) -> int:
    return allocation.free


def credit_line(allocation: Allocation) -> int:
    return allocation.credit_limit + min(allocation.free, 0)


def spread(
    credits: int,
    allocations: Sequence[Allocation],
    sources: Sequence[Callable[[Allocation], int]],
    room_by_account: dict[int, int] | None = None,
) -> list[Part]:
    """Take up to `credits`, emptying one kind of source everywhere before touching the next.

    `room_by_account` keeps an account's debts from being stepped around, and is used up.
    """
    parts = []
    for source in sources:
        for allocation in allocations:
            share = min(credits, source(allocation))
            if room_by_account is not None:
                share = min(share, room_by_account[allocation.account_id])
            if share > 0:
                parts.append((allocation, share))
                credits -= share
                if room_by_account is not None:
                    room_by_account[allocation.account_id] -= share
    return parts
