"""Answers the requests of the "Compute hours" page."""

import io
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from accounting.bank import CREDITS_PER_HOUR, Unreachable
from accounting.daily_use import day_of
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.portal.calculator import quote
from galaxy_runner.portal.jobs import newest_jobs
from galaxy_runner.portal.projects import own_project, use_by_member, whole_project
from galaxy_runner.portal.visit import Visit
from galaxy_runner.portal.wording import Facts
from galaxy_runner.text_output import write_csv

log = logging.getLogger(__name__)

JOBS_PER_PAGE = 25
MOST_JOBS_IN_CSV = 10_000
MOST_DAYS = 3660
BANK_IS_DOWN = "The portal's accounts cannot be reached just now. New jobs wait until they are back."

Params = Mapping[str, str]


class BadRequest(Exception):
    pass


def answer(visit: Visit, params: Params) -> Facts:
    """Raises BadRequest, NotYours and Unreachable."""
    view = _VIEWS.get(params.get("view", "overview"))
    if view is None:
        raise BadRequest(f"`view` must be one of {', '.join(_VIEWS)}.")
    return view(visit, params)


def _overview(visit: Visit, params: Params) -> Facts:
    days, now, config = _days(params), int(time.time()), visit.config
    facts = _jobs(visit, {}) | {
        "default_project": visit.default_project,
        "chosen_project": visit.viewer.chosen_project,
        "has_gpus": bool(config.rates.gpu) or any(field.means == "gpus" for field in config.form.values()),
    }
    try:
        return facts | {
            "projects": [own_project(visit, holding, days, now) for holding in visit.holdings()],
            "all_projects": visit.directory.all_projects() if visit.viewer.is_admin else [],
            "awaits_confirmation": visit.awaits_confirmation,
            "outage": None,
        }
    except Unreachable as outage:
        # The jobs are ours even where the credits are Gold's.
        log.warning("The Compute hours page lacks its projects: %s", outage)
        return facts | {"projects": [], "all_projects": [], "outage": BANK_IS_DOWN}


def _project(visit: Visit, params: Params) -> Facts:
    return whole_project(visit, params.get("project", ""), _days(params), int(time.time()))


def _jobs(visit: Visit, params: Params) -> Facts:
    older = [attempts.c.created_at < _moment(params["before"])] if "before" in params else []
    jobs = newest_jobs(visit, JOBS_PER_PAGE + 1, *older)
    return {"jobs": jobs[:JOBS_PER_PAGE], "has_older_jobs": len(jobs) > JOBS_PER_PAGE}


def _jobs_csv(visit: Visit, params: Params) -> Facts:
    since = (day_of(time.time()) - _days(params) + 1) * SECONDS_PER_DAY
    jobs = newest_jobs(visit, MOST_JOBS_IN_CSV + 1, attempts.c.created_at >= since)
    texts, amounts = ("time", "tool", "project", "status"), ("held", "cost")
    rows = (
        [
            *(job[name] for name in texts),
            *(cell for name in amounts for cell in _cells(job[name] and job[name]["credits"])),
            job["note"],
        ]
        for job in jobs[:MOST_JOBS_IN_CSV]
    )
    columns = [*texts, *(f"{name}_{unit}" for name in amounts for unit in ("hours", "credits")), "note"]
    cut = f"The file has the newest {MOST_JOBS_IN_CSV:,} jobs only." if len(jobs) > MOST_JOBS_IN_CSV else None
    return _file("compute-hours-jobs.csv", columns, rows) | {"message": cut}


def _members_csv(visit: Visit, params: Params) -> Facts:
    project = params.get("project", "")
    used = use_by_member(visit, project, _days(params), int(time.time()))
    rows = ([project, label, *_cells(credits)] for label, credits in used)
    return _file(f"compute-hours-{project}.csv", ["project", "user", "used_hours", "used_credits"], rows)


def _cells(credits: int | None) -> list[object]:
    return [None, None] if credits is None else [f"{credits / CREDITS_PER_HOUR:.4f}", credits]


def _file(name: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Facts:
    content = io.StringIO()
    write_csv(content, columns, rows)
    return {"file_name": name, "csv": content.getvalue()}


def _days(params: Params) -> int:
    text = params.get("days", "90")
    if not (len(text) < 9 and text.isdecimal() and 1 <= int(text) <= MOST_DAYS):
        raise BadRequest(f"`days` must be a whole number from 1 to {MOST_DAYS}.")
    return int(text)


def _moment(text: str) -> float:
    try:
        if math.isfinite(moment := float(text)):
            return moment
    except ValueError:
        pass
    raise BadRequest("`before` must be a job's `created_at`.")


_VIEWS: dict[str, Callable[[Visit, Params], Facts]] = {
    "overview": _overview,
    "project": _project,
    "jobs": _jobs,
    "price": quote,
    "jobs.csv": _jobs_csv,
    "members.csv": _members_csv,
}
