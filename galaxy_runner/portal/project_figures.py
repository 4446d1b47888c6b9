"""A project's figures for the page: what is available, held and used, when it ends, and the forecast."""

from collections.abc import Mapping, Sequence

from accounting.allocations import FOREVER, Allocation
from accounting.allowances import Allowance
from accounting.bank import Balance, Cap, CapBalance
from accounting.daily_use import day_of, use_by_day
from accounting.reports import AccountUse
from accounting.units import SECONDS_PER_DAY, date_of, last_day
from galaxy_runner.portal.forecast import (
    PACE_DAYS,
    coming_lots,
    end_of,
    lost_at_their_end,
    lots_of,
    pace_per_day,
    run_out,
)
from galaxy_runner.portal.user_view import ProjectBalance, UserView
from galaxy_runner.portal.wording import Facts, amount


def own_figures(user_view: UserView, own: ProjectBalance, days: range, now: int) -> Facts:
    """Where the viewer's hours are theirs alone, so are the use and the pace."""
    payer, balance = own.payer, own.balance
    allocations = user_view.reports.allocations([account.id for account in balance.accounts], now)
    personal = user_view.is_personal(balance, allocations)
    with user_view.books.database.reading() as connection:
        use = use_by_day(connection, payer.project, payer.user_id if personal else None)
    drawn = account_use(user_view, payer.project, balance, now)
    facts = figures(payer.project, balance, allocations, balance.allowances, use, drawn, days, now)
    # A hold that has grown may exceed a cap or the share, which is no debt.
    available = min(balance.available, max(balance.spendable, 0))
    if share := user_view.share_of(own):
        available = min(available, max(share.available, 0))
        facts["share"] = {"most": amount(max(share.amount, 0)), "of_available": amount(balance.available)}
    return facts | {
        "available": amount(available),
        "cap": balance.cap and cap_figures(balance.cap),
        "is_own": True,
        "is_personal": personal,
        "is_overseen": user_view.oversees(payer.project),
    }


def account_use(user_view: UserView, project: str, balance: Balance, now: int) -> AccountUse | None:
    since = (day_of(now) - PACE_DAYS + 1) * SECONDS_PER_DAY
    return user_view.reports.account_use(project, [account.id for account in balance.accounts], since)


def cap_terms(cap: Cap) -> Facts:
    return {
        "most": amount(cap.credits),
        "every": cap.every and cap.every.value,
        "is_own": cap.user_id is not None,
        "is_fixed": cap.is_fixed,
    }


def cap_figures(standing: CapBalance) -> Facts:
    return cap_terms(standing.cap) | {
        "left": amount(max(standing.available, 0)),
        "is_reached": standing.available <= 0,
        "is_spent": standing.available_without_holds <= 0,
        "back_on": standing.ends_at and date_of(standing.ends_at),
    }


def figures(
    name: str,
    balance: Balance,
    stored: Sequence[Allocation],
    allowances: Sequence[Allowance],
    use: Mapping[int, int],
    drawn: AccountUse | None,
    days: range,
    now: int,
) -> Facts:
    """The pace is that of `use`, unless `drawn` says what was taken from these very accounts."""
    daily = [use.get(day, 0) for day in days]
    # The first day of use says over how many days to average.
    pace = pace_per_day(dict.fromkeys(use, 0) | drawn.by_day if drawn else use, now)
    allocations = [*stored, *balance.undrawn]
    lots = lots_of(allocations, balance.available_without_holds, now)
    all_lots = [*lots, *coming_lots(allowances, now)]
    ends_at, end = end_of(all_lots, now), run_out(all_lots, pace, now)
    back_at = end and min((lot.starts_at for lot in all_lots if lot.starts_at > end.at), default=None)
    lost = lost_at_their_end(lots, allocations, allowances, now)
    expiring = next((lot for lot in lost if lot.ends_at < (ends_at or FOREVER)), None)
    starting = min((lot for lot in lots if lot.starts_at > now), key=lambda lot: lot.starts_at, default=None)
    elsewhere = drawn and drawn.held_elsewhere
    return {
        "name": name,
        "available": amount(balance.available),
        "is_spent": balance.available_without_holds <= 0,
        "share": None,
        "cap": None,
        "held": amount(max(balance.reserved - (elsewhere or 0), 0)),
        "held_elsewhere": None if elsewhere is None else amount(elsewhere),
        "used": amount(sum(daily)),
        "used_ever": amount(sum(use.values())),
        "ends_on": ends_at and last_day(ends_at),
        "expiring": expiring and {"left": amount(round(expiring.credits)), "on": last_day(expiring.ends_at)},
        "next": starting and {"left": amount(round(starting.credits)), "on": date_of(starting.starts_at)},
        "renewals": [_renewal(each, now) for each in allowances if each.id is not None],
        "allocations": [
            {
                "left": amount(round(lot.credits)),
                "starts_on": date_of(lot.starts_at) if lot.starts_at > now else None,
                "ends_on": last_day(lot.ends_at) if lot.ends_at < FOREVER else None,
            }
            for lot in lots
        ],
        "first_day": date_of(days.start * SECONDS_PER_DAY),
        "daily_credits": daily,
        "pace_per_day": amount(round(pace)),
        "is_disabled": False,
        "has_forecast": True,
        "run_out": end
        and {
            "on": last_day(end.at) if end.is_by_expiry else date_of(end.at),
            "in_days": round((end.at - now) / SECONDS_PER_DAY, 1),
            "is_by_expiry": end.is_by_expiry,
            "unused": amount(end.expired_credits),
            "back_on": back_at and date_of(back_at),
        },
    }


def _renewal(allowance: Allowance, now: int) -> Facts:
    coming = next(allowance.periods_after(now), None)
    return {
        "hours": amount(allowance.credits),
        "every": allowance.every and allowance.every.value,
        "next_on": coming and date_of(coming.starts_at),
        "is_personal": allowance.is_for_each_member,
    }
