"""A project's figures, from its balance and daily totals alone."""

from accounting.bank import Balance
from accounting.daily_use import day_of, use_by_day, use_by_user
from accounting.ledger.funds import FOREVER, Allocation
from accounting.tables import ANYONE
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.portal.forecast import Lot, lots_of, pace_per_day, run_out
from galaxy_runner.portal.visit import Holding, NotYours, Visit
from galaxy_runner.portal.wording import Facts, amount, date_of, last_day


def own_project(visit: Visit, holding: Holding, days: int, now: int) -> Facts:
    """Where the viewer's hours are theirs alone, so are the use and the pace."""
    payer, balance = holding.payer, holding.balance
    allocations = visit.directory.allocations([account.id for account in balance.accounts], now)
    lots = lots_of(allocations, balance.available_without_holds, now)
    personal = is_personal(visit, balance, allocations)
    with visit.books.database.reading() as connection:
        use = use_by_day(connection, payer.project, payer.user_id if personal else ANYONE)
    facts = _figures(payer.project, balance, lots, use, days, now)
    return facts | {"is_own": True, "is_personal": personal, "is_overseen": visit.oversees(payer.project)}


def is_personal(visit: Visit, balance: Balance, allocations: list[Allocation]) -> bool:
    """Whether nobody else draws on the viewer's hours. A starter allowance that is to come has no account."""
    funded = {allocation.account_id for allocation in allocations}
    if not funded and balance.available <= 0:
        funded = {account.id for account in balance.accounts}
    return not visit.directory.shared(funded)


def whole_project(visit: Visit, project: str, days: int, now: int) -> Facts:
    """With every account and member, for those who oversee it."""
    if not visit.oversees(project):
        raise NotYours(to_manage=True)
    balance = visit.directory.whole_balance(project)
    allocations = visit.directory.allocations([account.id for account in balance.accounts], now)
    with visit.books.database.reading() as connection:
        use = use_by_day(connection, project)
    lots = lots_of(allocations, balance.available_without_holds, now)
    members = [
        {"user": label, "used": amount(used)} for label, used in use_by_member(visit, project, days, now)
    ]
    facts = _figures(project, balance, lots, use, days, now)
    invitations = visit.books.people.invitations(project)
    facts["unconfirmed"] = [each.user.email for each in invitations if each.awaits_confirmation]
    return facts | {"is_own": False, "is_personal": False, "is_overseen": True, "members": members}


def use_by_member(visit: Visit, project: str, days: int, now: int) -> list[tuple[str, int]]:
    """Most first. Former members count, and so do members who used nothing."""
    if not visit.oversees(project):
        raise NotYours(to_manage=True)
    with visit.books.database.reading() as connection:
        used = use_by_user(connection, project, _first_day(days, now))
    used = dict.fromkeys(visit.directory.member_ids(project), 0) | used
    labels = visit.books.people.labels(used)
    return sorted(
        ((labels[id_], credits) for id_, credits in used.items()), key=lambda row: (-row[1], row[0])
    )


def _figures(name: str, balance: Balance, lots: list[Lot], use: dict[int, int], days: int, now: int) -> Facts:
    first_day = _first_day(days, now)
    daily = [use.get(first_day + number, 0) for number in range(days)]
    pace = pace_per_day(use, now)
    end = run_out(lots, pace, now)
    ends_at = max((lot.ends_at for lot in lots), default=FOREVER)
    return {
        "name": name,
        "available": amount(balance.available),
        "held": amount(balance.reserved),
        "used": amount(sum(daily)),
        "used_ever": amount(sum(use.values())),
        "ends_on": last_day(ends_at) if ends_at < FOREVER else None,
        "allocations": [
            {
                "left": amount(round(lot.credits)),
                "starts_on": date_of(lot.starts_at) if lot.starts_at > now else None,
                "ends_on": last_day(lot.ends_at) if lot.ends_at < FOREVER else None,
            }
            for lot in lots
        ],
        "first_day": date_of(first_day * SECONDS_PER_DAY),
        "daily_credits": daily,
        "pace_per_day": amount(round(pace)),
        "run_out": end
        and {
            "on": last_day(end.at) if end.is_by_expiry else date_of(end.at),
            "in_days": (end.at - now) / SECONDS_PER_DAY,
            "is_by_expiry": end.is_by_expiry,
            "unused": amount(end.expired_credits),
        },
    }


def _first_day(days: int, now: int) -> int:
    return day_of(now) - days + 1
