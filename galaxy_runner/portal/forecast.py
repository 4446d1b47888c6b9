"""The forecast of when hours run out, at the recent pace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from accounting.allocations import FOREVER, Allocation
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
    lots = [
        Lot(each.starts_at, each.ends_at, each.amount + each.credit_limit)
        for each in sorted(allocations, key=lambda each: each.ends_at)
        if each.ends_at > now and each.amount + each.credit_limit > 0
    ]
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


def pace_per_day(use_by_day: Mapping[int, int], now: int) -> float:
    """Over the last PACE_DAYS, or since the first use if that is later."""
    today = day_of(now)
    days = min(max(today - min(use_by_day, default=today) + 1, _FEWEST_PACE_DAYS), PACE_DAYS)
    return max(sum(use_by_day.get(today - ago, 0) for ago in range(days)), 0) / days


def run_out(lots: list[Lot], credits_per_day: float, now: int) -> RunOut | None:
    """The first moment with nothing to spend, or None if that is more than ten years off."""
    left = [lot.credits for lot in lots]
    at, expired, is_by_expiry = float(now), 0.0, False
    while at < now + _HORIZON_SECONDS:
        current = [n for n, lot in enumerate(lots) if lot.starts_at <= at < lot.ends_at and left[n] > 0]
        if not current:
            return RunOut(at, round(expired), is_by_expiry)
        paying = current[0]
        until = min([lots[paying].ends_at, *(lot.starts_at for lot in lots if lot.starts_at > at)])
        wanted = (until - at) / SECONDS_PER_DAY * credits_per_day
        is_by_expiry = wanted < left[paying]
        if is_by_expiry:
            left[paying] -= wanted
            at = until
            expired += sum(left[n] for n in current if lots[n].ends_at == until)
        else:
            at += left[paying] / credits_per_day * SECONDS_PER_DAY
            left[paying] = 0
    return None
