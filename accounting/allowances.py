"""Allowances: hours that renew, or go to each member, or both. No database here.

An allowance is a stored rule. What it owes is counted whenever a balance is read, and enters the journal only
when the account is next used. So nothing has to run at midnight, and an idle member costs no row.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from accounting.allocations import FOREVER, Period
from accounting.periods import Every
from accounting.units import as_hours


@dataclass(frozen=True)
class Allowance:
    # None for the starter allowance, which is a setting.
    id: int | None
    # None for an account that is no project's own.
    project: str | None
    # None: the personal account of each member.
    account_id: int | None
    credits: int
    every: Every | None = None
    starts_at: int = 0
    ends_at: int = FOREVER
    created_at: int = 0
    # Who last set its terms, and why.
    actor: str = ""
    reason: str = ""

    @property
    def is_for_each_member(self) -> bool:
        return self.account_id is None

    @property
    def dates(self) -> Period:
        return Period(self.starts_at, self.ends_at)

    @property
    def first_at(self) -> int:
        """It gives nothing for the periods before it was made."""
        return max(self.starts_at, self.created_at)

    @property
    def terms(self) -> str:
        whom = " for each member" if self.is_for_each_member else ""
        every = f" every {self.every.value}" if self.every else ""
        return f"{as_hours(self.credits)} hours{whom}{every} {self.dates.in_words}".strip()

    def period_at(self, moment: int) -> Period | None:
        """The dates of the hours that it gives for this moment."""
        if not self.starts_at <= moment < self.ends_at:
            return None
        whole = self.every.period_at(moment) if self.every else self.dates
        return Period(max(whole.starts_at, self.starts_at), min(whole.ends_at, self.ends_at))

    def periods_from(self, moment: int) -> Iterator[Period]:
        """The one at this moment, if there is one, and all later ones."""
        moment = max(moment, self.first_at)
        while period := self.period_at(moment):
            yield period
            moment = period.ends_at

    def periods_after(self, moment: int) -> Iterator[Period]:
        return (period for period in self.periods_from(moment) if period.starts_at > moment)


def next_renewal(allowances: Iterable[Allowance], now: int) -> int | None:
    """When one of them next brings hours."""
    coming = (next(each.periods_after(now), None) for each in allowances)
    return min((period.starts_at for period in coming if period), default=None)


class Draw(NamedTuple):
    """Credits of an allowance that enter an account, for the period that starts at `starts_at`."""

    allowance: Allowance
    starts_at: int
    credits: int


class Offer(NamedTuple):
    """An allowance, and the last period of it from which one recipient has had anything."""

    allowance: Allowance
    last_starts_at: int | None = None
    last_credits: int = 0

    def credits_due(self, now: int) -> int:
        """After a raise it is the difference. A cut takes nothing back."""
        period = self.allowance.period_at(now)
        if period is None:
            return 0
        had = self.last_credits if period.starts_at == self.last_starts_at else 0
        return max(self.allowance.credits - had, 0)

    def missed_periods(self, now: int) -> Iterator[Period]:
        """Those that have passed since the last one."""
        for period in self.allowance.periods_from(self.last_starts_at or 0):
            if period.ends_at > now:
                return
            if period.starts_at != self.last_starts_at:
                yield period
