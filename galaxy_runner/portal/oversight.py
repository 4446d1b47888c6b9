"""A whole project and its members, for its managers and Galaxy's administrators.

The first answer takes no longer with more members. What must read them all is given only when asked for.
"""

import time
from collections.abc import Sequence
from typing import get_args

from accounting.allocations import FOREVER
from accounting.bank import Payer
from accounting.daily_use import use_by_day
from accounting.member_list import ListedMember, MemberOrder, MemberQuery, unconfirmed_addresses
from accounting.reports import Scope
from accounting.units import SECONDS_PER_DAY, date_of, last_day
from galaxy_runner.portal.page_parameters import BadRequest, Params, days_of, number_of, search_of
from galaxy_runner.portal.project_figures import account_use, cap_figures, cap_terms, figures
from galaxy_runner.portal.user_view import NotYours, UserView
from galaxy_runner.portal.wording import Facts, amount, csv_cells, csv_file

MEMBERS_PER_PAGE = 25
MOST_MEMBERS_TO_ADD_UP = 500
_MOST_OFFSET = 10_000_000


def whole_project(user_view: UserView, params: Params) -> Facts:
    project, now, reports = _overseen(user_view, params), int(time.time()), user_view.reports
    days, terms = days_of(params, now), reports.terms_of(project)
    allowances = reports.allowances(project)
    gives_each = any(each.is_for_each_member for each in allowances)
    # Members who have run nothing have no account, yet have hours to add up.
    is_large = terms.has_many_accounts or (gives_each and (terms.member_count or 0) > MOST_MEMBERS_TO_ADD_UP)
    is_partial = is_large and not number_of(params, "everything", 0, 0, 1)
    balance = reports.balance(Scope(project, without_personal=is_partial))
    allocations = reports.allocations([account.id for account in balance.accounts], now)
    with user_view.books.database.reading() as connection:
        use = use_by_day(connection, project)
        unconfirmed = unconfirmed_addresses(connection, project)
    # Nobody can spend another's hours, so their sum runs out at no one time.
    is_for_each = is_partial or gives_each
    drawn = account_use(user_view, project, balance, now) if terms.shares_accounts else None
    facts = figures(project, balance, allocations, allowances, use, drawn, days, now)
    if is_for_each and not is_partial:
        undrawn = sum(reports.undrawn_credits(project, reports.member_ids(project)).values())
        facts["available"] = amount(balance.available + undrawn)
        facts["is_spent"] &= not undrawn
    is_disabled = reports.is_disabled(project)
    if is_disabled or is_for_each:
        facts |= {"run_out": None, "has_forecast": is_disabled, "expiring": None}
    renewed = {each.period_at(now) for each in allowances}
    ends = [each.ends_at for each in allocations if each.period not in renewed]
    ends = [at for at in (*ends, *(each.ends_at for each in allowances)) if at < FOREVER]
    return (facts | _members(user_view, project, params, now)) | {
        "is_own": False,
        "is_personal": False,
        "is_overseen": True,
        "is_disabled": is_disabled,
        "is_partial": is_partial,
        "last_end_on": last_day(max(ends)) if ends else None,
        "member_count": terms.member_count,
        "cap_for_each": terms.cap_for_each and cap_terms(terms.cap_for_each),
        "groups": [{"name": name, "role": role} for name, role in terms.groups],
        "unconfirmed": unconfirmed,
    }


def members_view(user_view: UserView, params: Params) -> Facts:
    return _members(user_view, _overseen(user_view, params), params, int(time.time()))


def members_csv(user_view: UserView, params: Params) -> Facts:
    project, days = _overseen(user_view, params), days_of(params, time.time())
    found, _ = user_view.reports.list_members(MemberQuery(project, days.start, order="use"))
    first, last = (date_of(day * SECONDS_PER_DAY) for day in (days[0], days[-1]))
    rows = ([project, each.user.label, *csv_cells(each.used), first, last] for each in found)
    columns = ["project", "user", "used_hours", "used_credits", "first_day", "last_day"]
    return csv_file(f"compute-hours-{project}-{first}-to-{last}.csv", columns, rows)


def _overseen(user_view: UserView, params: Params) -> str:
    project = params.get("project", "")
    if not user_view.oversees(project):
        raise NotYours(to_manage=True)
    return project


def _members(user_view: UserView, project: str, params: Params, now: int) -> Facts:
    """Former members count if they used anything in the period, and so do those of an open project."""
    orders = {each: each for each in get_args(MemberOrder)}
    if "order" in params and params["order"] not in orders:
        raise BadRequest(f"`order` must be one of {', '.join(orders)}.")
    query = MemberQuery(
        project,
        days_of(params, now).start,
        search_of(params),
        orders.get(params.get("order")),
        number_of(params, "offset", 0, 0, _MOST_OFFSET),
        MEMBERS_PER_PAGE + 1,
    )
    found, order = user_view.reports.list_members(query)
    return {
        "members": _rows(user_view, project, found[:MEMBERS_PER_PAGE]),
        "has_more_members": len(found) > MEMBERS_PER_PAGE,
        "order": order,
    }


def _rows(user_view: UserView, project: str, members: Sequence[ListedMember]) -> list[Facts]:
    payers = [Payer(each.user.id, project, user_view.config.bank.machine) for each in members]
    caps = user_view.books.bank.caps(payers)
    own = user_view.reports.personal_credits(project, [each.user_id for each in payers])
    return [
        {
            "user_id": payer.user_id,
            "user": each.user.label,
            "address": each.user.email,
            "role": each.place.role,
            "groups": list(map(str, each.place.groups)),
            "by_hand": each.place.by_hand is not None,
            "used": amount(each.used),
            "own_hours": amount(own[payer.user_id]) if payer.user_id in own else None,
            "cap": cap_figures(caps[payer]) if payer in caps else None,
        }
        for each, payer in zip(members, payers, strict=True)
    ]
