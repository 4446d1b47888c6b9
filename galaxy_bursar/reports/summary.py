"""A period's figures as plain values, largest first: the report's JSON, and what its page is made from."""

from collections.abc import Mapping
from typing import Any

from accounting.allocations import Period
from accounting.money import MoneySettings
from accounting.units import date_of, last_day
from galaxy_bursar.reports.activity import Use, read_activity
from galaxy_bursar.reports.spending import UNCHARGED, figures, resource_hours
from galaxy_runner.books import Books
from galaxy_runner.reconcile.shares import Shares

_TOOLS_PER_CAUSE = 3
_USERS_PER_CAUSE = 5


def summarise(
    books: Books, period: Period, project: str | None, money: MoneySettings | None, shares: Shares | None
) -> dict[str, Any]:
    activity = read_activity(books, period, project, money)
    refused_ids = (user_id for found in activity.refusals.values() for user_id in found.users)
    labels = books.people.labels({*activity.by_user, *refused_ids})
    refusals = [
        {
            "cause": cause,
            "refused": found.refused,
            "observed": found.observed,
            "users": len(found.users),
            "whose": [
                {"user": labels[user_id], "jobs": jobs}
                for user_id, jobs in found.users.most_common(_USERS_PER_CAUSE)
            ],
            "tools": sorted(found.tools, key=lambda tool: (-found.tools[tool], tool))[:_TOOLS_PER_CAUSE],
        }
        for cause, found in sorted(
            activity.refusals.items(), key=lambda item: (-item[1].refused - item[1].observed, item[0])
        )
    ]
    holds = [
        {name: value for name, value in ({"tool": tool} | vars(found)).items() if name != "limits"}
        | {"usual_limit_seconds": found.usual_limit_seconds}
        for tool, found in sorted(activity.holds.items(), key=lambda item: (-item[1].held, item[0]))
    ]
    return {
        "start": date_of(period.starts_at),
        "end": last_day(period.ends_at),
        "project": project,
        **_figures([activity.total], money)[0],
        **resource_hours(activity.uncharged, UNCHARGED),
        "held": sum(each.held for each in activity.holds.values()),
        "used_of_held": sum(each.used for each in activity.holds.values()),
        "refused": sum(each.refused for each in activity.refusals.values()),
        "stopped": sum(each.jobs for each in activity.stops.values()),
        "lost": sum(each.lost for each in activity.stops.values()),
        "free_jobs": activity.free_jobs,
        "unsettled_jobs": activity.unsettled_jobs,
        "by_day": _rows("day", {date_of(at): use for at, use in sorted(activity.by_day.items())}, money),
        "by_project": _ranked("project", activity.by_project, money),
        "by_user": _ranked("user", {labels[id_]: use for id_, use in activity.by_user.items()}, money),
        "by_tool": _ranked("tool", activity.by_tool, money),
        "by_partition": _ranked("partition", activity.by_partition, money),
        "shares": shares and shares.facts(),
        "refusals": refusals,
        "holds": holds,
        "stops": [
            {"project": name, **vars(found)}
            for name, found in sorted(activity.stops.items(), key=lambda item: (-item[1].lost, item[0]))
        ],
    }


def _ranked(label: str, uses: Mapping[str, Use], money: MoneySettings | None) -> list[dict[str, Any]]:
    ranked = sorted(uses.items(), key=lambda item: (-item[1].spent.net - item[1].observed, item[0]))
    return _rows(label, dict(ranked), money)


def _rows(label: str, uses: Mapping[str, Use], money: MoneySettings | None) -> list[dict[str, Any]]:
    return [{label: name} | each for name, each in zip(uses, _figures([*uses.values()], money), strict=True)]


def _figures(uses: list[Use], money: MoneySettings | None) -> list[dict[str, Any]]:
    return [
        {"jobs": use.spent.jobs + use.observed_jobs, "used": use.spent.net, "observed": use.observed} | beside
        for use, beside in zip(uses, figures([each.spent for each in uses], money), strict=True)
    ]
