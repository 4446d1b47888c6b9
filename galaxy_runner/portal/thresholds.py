"""Decides which warnings a person is due about a project, given what they have been told."""

from dataclasses import dataclass

from accounting.bank import Balance
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.forecast import Lot
from galaxy_runner.portal.wording import last_day
from galaxy_runner.settings import WarningSettings


@dataclass(frozen=True)
class Told:
    # What the percentages are of: the credits after the last top-up.
    full: int
    left: int
    # The lowest threshold passed since then.
    percent: int | None = None
    # For each end date that is near, the lowest threshold passed.
    days_by_end: tuple[tuple[int, int], ...] = ()
    # When `left` last changed.
    left_at: int = 0


@dataclass(frozen=True)
class Notice:
    subject: str
    message: str


def due(
    project: str,
    balance: Balance,
    lots: list[Lot],
    told: Told,
    refunded: int,
    settings: WarningSettings,
    now: int,
) -> tuple[Told, list[Notice]]:
    """Held credits count as left, since most of a hold comes back. Two thresholds at once give one notice.

    `refunded` is what has come back since `told.left_at`, which is no top-up.
    """
    left, full, percent = balance.available_without_holds, told.full, told.percent
    if left > full or (left - refunded > told.left and percent is not None):
        full, percent = left, None
    notices = []
    passed = min((each for each in settings.percent_left if 100 * left <= each * full), default=None)
    if full > 0 and passed is not None and (percent is None or passed < percent):
        percent = passed
        notices.append(_running_low(project, balance, full))
    elif left > told.left and percent is not None:
        percent = passed  # A threshold that a refund has lifted it above warns again.

    days_by_end = {}
    for ends_at in sorted({lot.ends_at for lot in lots if lot.starts_at <= now}):
        near = [days for days in settings.days_left if ends_at - now <= days * SECONDS_PER_DAY]
        if near:
            days_by_end[ends_at] = min(near)
            if min(near) < dict(told.days_by_end).get(ends_at, float("inf")):
                ending = sum(lot.credits for lot in lots if lot.ends_at == ends_at and lot.starts_at <= now)
                notices.append(_ending(project, round(ending), ends_at))
    still_ahead = {ends_at: days for ends_at, days in told.days_by_end if ends_at > now}
    left_at = told.left_at if told.left_at and left == told.left else now
    return Told(full, left, percent, tuple(sorted((still_ahead | days_by_end).items())), left_at), notices


def _running_low(project: str, balance: Balance, full: int) -> Notice:
    held = f", and jobs hold {credit_hours(balance.reserved)}" if balance.reserved else ""
    return Notice(
        f"Project {project} is {'running low on' if balance.available_without_holds > 0 else 'out of'} hours",
        f"Of {credit_hours(full)}, project `{project}` has {credit_hours(balance.available)} available to "
        f"you{held}. A job that it cannot pay for is refused, so ask for more hours in time.",
    )


def _ending(project: str, credits: int, ends_at: int) -> Notice:
    return Notice(
        f"Hours of project {project} end on {last_day(ends_at)}",
        f"An allocation of project `{project}` with {credit_hours(credits)} left ends on {last_day(ends_at)} "
        "(UTC). What is unused by then is lost.",
    )
