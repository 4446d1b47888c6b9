"""Which warnings of low or ending hours a person is due in a project. No database here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from accounting.allocations import Period
from accounting.bank import Balance, CapBalance
from accounting.daily_use import day_of
from accounting.reports import Holding
from accounting.units import SECONDS_PER_DAY, date_of, last_day
from galaxy_runner.policy.purses import Purse
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.forecast import lost_at_their_end, lots_of
from galaxy_runner.settings import WarningSettings

FIRST_SIGHT_DAYS = 365


@dataclass(frozen=True)
class WarningState:
    """What one person has been warned of in one project."""

    # What the percentages are of: the credits after the last top-up.
    full: int
    left: int
    # The lowest threshold passed since then.
    percent: int | None = None
    # For each end date that is near, the lowest threshold passed.
    days_by_end: tuple[tuple[int, int], ...] = ()
    # When `left` last changed.
    left_at: int = 0
    # When the hours renew, which starts the percentages afresh even if less is left than before.
    renews_at: int | None = None
    # The credits of their cap, the end of its period, and the lowest threshold passed under those.
    cap: tuple[int, int | None, int] | None = None


@dataclass(frozen=True)
class Notice:
    """A warning, as Galaxy's notifications show it."""

    subject: str
    message: str


def due(
    project: str,
    holding: Holding,
    unused_of: Callable[[Balance], int],
    before: WarningState,
    refunded: Callable[[], int],
    settings: WarningSettings,
    now: int,
) -> tuple[WarningState, list[Notice]]:
    """The thresholds go by what is unused, and two at once give one notice.

    Top-ups go by the bank's own figure, since `unused_of` is an estimate that can rise without one.
    `refunded` reads what has come back since `before.left_at`, which is no top-up.
    """
    balance, unused = holding.balance, unused_of(holding.balance)
    left, full, percent = balance.available_without_holds, before.full, before.percent
    has_renewed = before.renews_at is not None and before.renews_at <= now
    has_risen = percent is not None and left > before.left
    if left > full or has_renewed or (has_risen and left - refunded() > before.left):
        # Jobs may have been charged between the renewal and this check.
        renewed = sum(each.credits for each in balance.allowances if each.every and each.period_at(now))
        full, percent = max(left, renewed * has_renewed), None
    notices = []
    passed = _lowest_passed(unused, full, settings)
    if full > 0 and passed is not None and (percent is None or passed < percent):
        if not _lasts_through(_renewing_period(balance, now), unused, full, now):
            percent = passed
            notices.append(_running_low(project, balance, unused, full))
    elif left > before.left and percent is not None:
        percent = passed  # A threshold that a refund has lifted it above warns again.

    days_by_end = {}
    lots = lots_of(holding.allocations, unused, now)
    for lot in lost_at_their_end(lots, holding.allocations, balance.allowances, now):
        ends_at = lot.ends_at
        near = [days for days in settings.days_left if ends_at - now <= days * SECONDS_PER_DAY]
        if near:
            days_by_end[ends_at] = min(near)
            if min(near) < dict(before.days_by_end).get(ends_at, float("inf")):
                notices.append(_ending(project, round(lot.credits), ends_at))
    still_ahead = {ends_at: days for ends_at, days in before.days_by_end if ends_at > now}
    left_at = before.left_at if before.left_at and left == before.left else now
    ends = tuple(sorted((still_ahead | days_by_end).items()))
    state = WarningState(full, left, percent, ends, left_at, balance.renews_at)
    if cap := balance.cap:
        cap_unused, terms = unused_of(Purse.of_cap(cap).balance), (cap.cap.credits, cap.ends_at)
        warned = before.cap if before.cap and before.cap[:2] == terms else None
        passed = _lowest_passed(cap_unused, cap.cap.credits, settings)
        if cap.cap.credits and passed is not None and (warned is None or passed < warned[2]):
            period = cap.cap.every.period_at(now) if cap.cap.every else None
            if not _lasts_through(period, cap_unused, cap.cap.credits, now):
                warned = (*terms, passed)
                notices.append(_near_cap(project, cap, cap_unused))
        state = replace(state, cap=warned)
    return state, notices


def _lowest_passed(unused: int, full: int, settings: WarningSettings) -> int | None:
    return min((each for each in settings.percent_left if 100 * unused <= each * full), default=None)


def _renewing_period(balance: Balance, now: int) -> Period | None:
    periods = (each.period_at(now) for each in balance.allowances if each.every)
    return next((each for each in periods if each and each.ends_at == balance.renews_at), None)


def _lasts_through(period: Period | None, unused: int, full: int, now: int) -> bool:
    """At the pace at which they have gone in it so far."""
    if period is None or unused <= 0:
        return False
    return unused * (now - period.starts_at) >= (full - unused) * (period.ends_at - now)


def _running_low(project: str, balance: Balance, unused: int, full: int) -> Notice:
    held = min(unused, unused - balance.available)
    of_which = f", of which jobs hold {credit_hours(held)}" if held > 0 else ""
    advice = (
        f". More come on {date_of(balance.renews_at)} (UTC)"
        if balance.renews_at
        else ", so ask for more in time"
    )
    whose = "" if balance.cap and balance.cap.available_without_holds < unused else " for you"
    return Notice(
        f"Project {project} is {'running low on' if unused > 0 else 'out of'} hours",
        f"Of {credit_hours(full)}, project `{project}` has {credit_hours(max(unused, 0))} left"
        f"{whose}{of_which}. Without hours, new jobs are refused and running ones may be stopped{advice}.",
    )


def _near_cap(project: str, cap: CapBalance, unused: int) -> Notice:
    advice = (
        f". It starts afresh on {date_of(cap.ends_at)} (UTC)" if cap.ends_at else ", so ask for a higher cap"
    )
    return Notice(
        f"You {'are near' if unused > 0 else 'have reached'} your cap in project {project}",
        f"Your cap in project `{project}`, of {credit_hours(cap.cap.credits)} {cap.cap.how_often}, has "
        f"{credit_hours(max(unused, 0))} left. At the cap, your new jobs are refused and running ones may be "
        f"stopped{advice}.",
    )


def _ending(project: str, credits: int, ends_at: int) -> Notice:
    return Notice(
        f"Hours of project {project} end on {last_day(ends_at)}",
        f"An allocation of project `{project}` with {credit_hours(credits)} left ends on {last_day(ends_at)} "
        "(UTC). What is unused by then is lost.",
    )


def at_first_sight(holding: Holding, use_by_day: Mapping[int, int], now: int) -> WarningState:
    """With no top-up seen yet, the percentages are of what is left and what was used in the last year."""
    starts = [each.starts_at for each in holding.allocations if each.is_current(now)]
    since = day_of(max(min(starts, default=now), now - FIRST_SIGHT_DAYS * SECONDS_PER_DAY))
    left = holding.balance.available_without_holds
    return WarningState(left + max(sum(used for day, used in use_by_day.items() if day >= since), 0), left)
