"""The data of the "Compute hours" page: its first answer, and which view gives the others."""

import logging
import time
from collections.abc import Callable

from accounting.bank import Unreachable
from galaxy_runner.policy.hold_terms import IN_GENERAL
from galaxy_runner.portal.calculator import quote
from galaxy_runner.portal.job_list import jobs_csv, jobs_view, short_of_hours
from galaxy_runner.portal.oversight import members_csv, members_view, whole_project
from galaxy_runner.portal.page_parameters import BadRequest, Params, days_of, search_of
from galaxy_runner.portal.project_figures import own_figures
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.wording import Facts

log = logging.getLogger(__name__)

PROJECTS_PER_SEARCH = 50
BANK_IS_DOWN = "The portal's accounts cannot be reached just now. New jobs wait until they are back."


def answer(user_view: UserView, params: Params) -> Facts:
    """Raises BadRequest, NotYours and Unreachable."""
    view = _VIEWS.get(params.get("view", "overview"))
    if view is None:
        raise BadRequest(f"`view` must be one of {', '.join(_VIEWS)}.")
    return view(user_view, params)


def _overview(user_view: UserView, params: Params) -> Facts:
    now, config, wanted = int(time.time()), user_view.config, params.get("project", "")
    days = days_of(params, now)
    facts = jobs_view(user_view, {}) | {
        "project": wanted,
        "default_project": user_view.default_project,
        "chosen_project": user_view.viewer.chosen_project,
        "is_admin": user_view.viewer.is_admin,
        "is_disabled": user_view.is_disabled,
        "has_gpus": bool(config.rates.gpu or config.field_for("gpus")),
        "short_of_hours": short_of_hours(user_view),
        "about_holds": IN_GENERAL,
        "projects": [],
        "closed_projects": [],
        "all_projects": [],
        "has_more_projects": False,
    }
    try:
        balances = user_view.balances(wanted)
        return facts | {
            "projects": [own_figures(user_view, own, days, now) for own in balances],
            "closed_projects": _closed_projects(user_view, {own.payer.project for own in balances}),
            "all_projects": _first_projects(user_view, wanted) if user_view.viewer.is_admin else [],
            "has_more_projects": user_view.has_more_projects,
            "awaits_confirmation": user_view.awaits_confirmation,
            "outage": None,
        }
    except Unreachable as outage:
        # The jobs are ours even where the credits are Gold's.
        log.warning("The Compute hours page lacks its projects: %s", outage)
        return facts | {"outage": BANK_IS_DOWN}


def _closed_projects(user_view: UserView, open_ones: set[str]) -> list[Facts]:
    """The viewer's projects in which they cannot spend."""
    disabled = user_view.disabled_projects()
    return [
        {"name": name, "is_disabled": name in disabled, "is_overseen": user_view.oversees(name)}
        for name in sorted((disabled | user_view.managed) - open_ones)
    ]


def _first_projects(user_view: UserView, wanted: str) -> list[str]:
    names = list(user_view.reports.find_projects("", PROJECTS_PER_SEARCH))
    return [*names, wanted] if wanted not in names and user_view.oversees(wanted) else names


def _projects(user_view: UserView, params: Params) -> Facts:
    """By a part of their names: any for an administrator, and otherwise those that the viewer can use."""
    search, most = search_of(params), PROJECTS_PER_SEARCH
    if user_view.viewer.is_admin:
        found = user_view.reports.find_projects(search, most + 1)
    else:
        found = dict.fromkeys(user_view.find_projects(search, most + 1), True)
    listed = [{"name": name, "is_disabled": not is_active} for name, is_active in found.items()]
    return {"found": listed[:most], "has_more": len(listed) > most}


_VIEWS: dict[str, Callable[[UserView, Params], Facts]] = {
    "overview": _overview,
    "projects": _projects,
    "project": whole_project,
    "members": members_view,
    "jobs": jobs_view,
    "price": quote,
    "jobs.csv": jobs_csv,
    "members.csv": members_csv,
}
