"""The forecast of when hours run out, at the recent pace."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from accounting.allocations import FOREVER, Allocation
from accounting.allowances import Allowance
from accounting.daily_use import day_of
from accounting.units import SECONDS_PER_DAY

PACE_DAYS = 30
# A project's first day of work says little about its pace.
_FEWEST_PACE_DAYS = 7
_HORIZON_SECONDS = 10 * 365 * SECONDS_PER_DAY


@dataclass(frozen=True)
class Lot:
    """Credits that can be spent from `starts_at` until `ends_at`."""

    starts_at: int
    ends_at: int
    credits: float


@dataclass(frozen=True)
class RunOut:
    """The moment from which there is nothing to spend."""

    at: float
    # What is lost to end dates until then.
    expired_credits: int
    is_by_expiry: bool


def lots_of(allocations: Iterable[Allocation], left: int, now: int) -> list[Lot]:
    """Soonest end first. The current ones add up to `left`, which knows of debts and starter allowances."""
    by_dates: Counter[tuple[int, int]] = Counter()
    for each in allocations:
        if each.ends_at > now and each.amount + each.credit_limit > 0:
            # Those that have started differ only in their end.
            by_dates[each.ends_at, each.starts_at * (each.starts_at > now)] += each.amount + each.credit_limit
    lots = [Lot(starts_at, ends_at, credits) for (ends_at, starts_at), credits in sorted(by_dates.items())]
    owed = sum(lot.credits for lot in lots if lot.starts_at <= now) - left
    if owed < 0:
        return [*lots, Lot(0, FOREVER, -owed)]
    kept = []
    for lot in lots:
        paid = min(owed, lot.credits) if lot.starts_at <= now else 0
        owed -= paid
        if lot.credits > paid:
            kept.append(replace(lot, credits=lot.credits - paid))
    return kept


def coming_lots(allowances: Iterable[Allowance], now: int) -> list[Lot]:
    """What renewals will bring, as far as the forecast looks."""
    return [
        Lot(period.starts_at, period.ends_at, each.credits)
        for each in allowances
        for period in takewhile(lambda p: p.starts_at <= now + _HORIZON_SECONDS, each.periods_after(now))
    ]


def lost_at_their_end(
    lots: list[Lot], allocations: Iterable[Allocation], allowances: Iterable[Allowance], now: int
) -> list[Lot]:
    """The current lots that have an end, less the hours that a renewal will replace."""
    renewed = {each.period_at(now) for each in allowances if next(each.periods_after(now), None)}
    replaced: Counter[int] = Counter()
    for each in allocations if renewed else ():
        replaced[each.ends_at] += max(each.amount, 0) * (each.period in renewed)
    ending = (lot for lot in lots if lot.starts_at <= now and lot.ends_at < FOREVER)
    lost = (replace(lot, credits=lot.credits - replaced[lot.ends_at]) for lot in ending)
    return [lot for lot in lost if lot.credits > 0]


def end_of(lots: list[Lot], now: int) -> int | None:
    """When the present hours, and all that follow them without a gap, have ended. None past ten years."""
    end = now
    for lot in sorted(lots, key=lambda lot: lot.starts_at):
        if lot.starts_at <= end:
            end = max(end, lot.ends_at)
    return end if now < end <= now + _HORIZON_SECONDS else None


def pace_per_day(use_by_day: Mapping[int, int], now: int) -> float:
    """Over the last PACE_DAYS, or since the first use if that is later."""
    today = day_of(now)
    days = min(max(today - min(use_by_day, default=today) + 1, _FEWEST_PACE_DAYS), PACE_DAYS)
    return max(sum(use_by_day.get(today - ago, 0) for ago in range(days)), 0) / days


def run_out(lots: list[Lot], credits_per_day: float, now: int) -> RunOut | None:
    """The first moment with nothing to spend, or None if that is more than ten years off."""
    to_start = sorted(lots, key=lambda lot: lot.starts_at, reverse=True)
    # Each is an end and what is left. The soonest end pays first.
    current: list[tuple[int, float]] = []
    at, expired, is_by_expiry = float(now), 0.0, False
    while at < now + _HORIZON_SECONDS:
        while to_start and to_start[-1].starts_at <= at:
            lot = to_start.pop()
            heapq.heappush(current, (lot.ends_at, lot.credits))
        while current and current[0][0] <= at:
            expired += heapq.heappop(current)[1]
        if not current:
            return RunOut(at, round(expired), is_by_expiry)
        ends_at, left = heapq.heappop(current)
        until = min(ends_at, to_start[-1].starts_at) if to_start else ends_at
        wanted = (until - at) / SECONDS_PER_DAY * credits_per_day
        is_by_expiry = wanted < left
        if is_by_expiry:
            heapq.heappush(current, (ends_at, left - wanted))
            at = until
        else:
            at += left / credits_per_day * SECONDS_PER_DAY
    return None
