"""The data of the "Compute hours" page: projects' figures, the viewer's jobs, and both as CSV files."""

import io
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import ColumnElement

from accounting.allocations import FOREVER
from accounting.bank import CREDITS_PER_HOUR, Balance, Booking, BookingState, Unreachable
from accounting.daily_use import day_of, use_by_day, use_by_user
from accounting.reports import Scope
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.shortage import IS_SHORT
from galaxy_runner.attempts.states import SENT_STATES, State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy.decision import NO_TIME_LIMIT
from galaxy_runner.policy.hold_terms import IN_GENERAL, short_jobs_warning, stopped_to_resume
from galaxy_runner.portal.calculator import quote
from galaxy_runner.portal.forecast import Lot, lots_of, pace_per_day, run_out
from galaxy_runner.portal.user_view import NotYours, ProjectBalance, UserView
from galaxy_runner.portal.wording import Facts, amount, date_of, last_day, time_of
from galaxy_runner.text_output import write_csv

log = logging.getLogger(__name__)

JOBS_PER_PAGE = 25
MOST_JOBS_IN_CSV = 10_000
MOST_DAYS = 3660
BANK_IS_DOWN = "The portal's accounts cannot be reached just now. New jobs wait until they are back."
_ENDINGS = {
    Outcome.REFUSED: "refused",
    Outcome.UNFUNDED: "refused",
    Outcome.REJECTED: "refused",
    Outcome.WITHDRAWN: "cancelled",
    Outcome.TIMEOUT: "out of time",
    Outcome.OUT_OF_MEMORY: "out of memory",
    Outcome.NODE_FAIL: "node failed",
    Outcome.OUT_OF_FUNDS: "out of hours",
}

Params = Mapping[str, str]


class BadRequest(Exception):
    """A parameter that the page's own script would never send."""


def answer(user_view: UserView, params: Params) -> Facts:
    """Raises BadRequest, NotYours and Unreachable."""
    view = _VIEWS.get(params.get("view", "overview"))
    if view is None:
        raise BadRequest(f"`view` must be one of {', '.join(_VIEWS)}.")
    return view(user_view, params)


def _overview(user_view: UserView, params: Params) -> Facts:
    days, now, config = _days(params), int(time.time()), user_view.config
    facts = _jobs(user_view, {}) | {
        "default_project": user_view.default_project,
        "chosen_project": user_view.viewer.chosen_project,
        "has_gpus": bool(config.rates.gpu or config.field_for("gpus")),
        "short_of_hours": _short_of_hours(user_view),
        "about_holds": IN_GENERAL,
    }
    try:
        return facts | {
            "projects": [_own_project(user_view, own, days, now) for own in user_view.balances()],
            "all_projects": user_view.reports.project_names() if user_view.viewer.is_admin else [],
            "awaits_confirmation": user_view.awaits_confirmation,
            "outage": None,
        }
    except Unreachable as outage:
        # The jobs are ours even where the credits are Gold's.
        log.warning("The Compute hours page lacks its projects: %s", outage)
        return facts | {"projects": [], "all_projects": [], "outage": BANK_IS_DOWN}


def _short_of_hours(user_view: UserView) -> list[Facts]:
    """By project. Such a job has run for long, so it may be far down the list."""
    if user_view.user_id is None:
        return []
    found = user_view.site.store.find(attempts.c.user_id == user_view.user_id, IS_SHORT)
    return [
        {"project": project, "jobs": jobs, "message": short_jobs_warning(project, jobs)}
        for project, jobs in sorted(Counter(each.project for each in found).items())
    ]


def _jobs(user_view: UserView, params: Params) -> Facts:
    older = [attempts.c.created_at < moment_of(params["before"])] if "before" in params else []
    jobs = _newest_jobs(user_view, JOBS_PER_PAGE + 1, *older)
    return {"jobs": jobs[:JOBS_PER_PAGE], "has_older_jobs": len(jobs) > JOBS_PER_PAGE}


def _jobs_csv(user_view: UserView, params: Params) -> Facts:
    since = (day_of(time.time()) - _days(params) + 1) * SECONDS_PER_DAY
    jobs = _newest_jobs(user_view, MOST_JOBS_IN_CSV + 1, attempts.c.created_at >= since)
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


def _members_csv(user_view: UserView, params: Params) -> Facts:
    project = params.get("project", "")
    used = _use_by_member(user_view, project, _days(params), int(time.time()))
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


def moment_of(text: str) -> float:
    try:
        if math.isfinite(moment := float(text)):
            return moment
    except ValueError:
        pass
    raise BadRequest("`before` and `at` must be times as the page's data gives them.")


def _newest_jobs(user_view: UserView, most: int, *conditions: ColumnElement[bool]) -> list[Facts]:
    if user_view.user_id is None:
        return []
    # An attempt that was handed back, or stopped before it started, is no job of its own.
    own = (attempts.c.user_id == user_view.user_id) & attempts.c.outcome.is_distinct_from(
        Outcome.HANDED_BACK.value
    )
    own &= attempts.c.outcome.is_distinct_from(Outcome.OUT_OF_FUNDS.value) | attempts.c.runs.is_distinct_from(
        ()
    )
    found = user_view.site.store.find(own, *conditions, order=attempts.c.created_at.desc(), limit=most)
    bookings = user_view.books.bank.bookings([attempt.key for attempt in found])
    if user_view.config.dispatch.when_short_of_funds == "pause":
        found = [_as_paused(attempt) for attempt in found]
    return [_job(attempt, bookings.get(attempt.key)) for attempt in found]


def _as_paused(attempt: Attempt) -> Attempt:
    """Its own message says to run it again, and resuming it as well would pay for it twice."""
    is_stopped = attempt.stopped_at and attempt.outcome in (None, Outcome.OUT_OF_FUNDS)
    return replace(attempt, message=stopped_to_resume(attempt.project)) if is_stopped else attempt


def _job(attempt: Attempt, booking: Booking | None) -> Facts:
    is_held = booking is not None and booking.state is BookingState.HELD
    is_live = attempt.billing is Billing.CHARGED and attempt.price > 0 and not attempt.outcome
    cost = None
    if not is_held and (booking or attempt.outcome or attempt.billing is not Billing.CHARGED):
        cost = amount(((booking or attempt).cost or 0) if attempt.billing is Billing.CHARGED else 0)
    return {
        "galaxy_job_id": attempt.galaxy_job_id,
        "created_at": attempt.created_at,
        "time": time_of(attempt.created_at),
        "tool": attempt.tool,
        "project": attempt.project,
        "status": _status(attempt),
        "held": amount(booking.held_credits) if booking else None,
        "is_held": is_held,
        "most": amount(attempt.most_price) if is_live and attempt.seconds != NO_TIME_LIMIT else None,
        "may_be_stopped": is_live and attempt.is_stoppable,
        "cost": cost,
        "note": _note(attempt, booking),
    }


def _status(attempt: Attempt) -> str:
    if attempt.outcome:
        return _ENDINGS.get(attempt.outcome, attempt.outcome.value)
    if attempt.stopped_at:
        return _ENDINGS[Outcome.OUT_OF_FUNDS]
    if attempt.is_short:
        return "short of hours"
    if attempt.state not in SENT_STATES:
        return "waiting"
    return "in progress" if attempt.runner else "on the cluster"


def _note(attempt: Attempt, booking: Booking | None) -> str:
    if attempt.billing in (Billing.OBSERVED, Billing.INHERITED):
        # Its message says what would have happened, and did not.
        return "This job is not charged."
    notes = [attempt.message]
    if attempt.outcome is Outcome.WITHDRAWN:
        notes = []  # Its message says why it was waiting.
    elif _status(attempt) == "waiting" and not attempt.message:
        notes = ["This job starts in its turn."]
    if attempt.billing is Billing.FREE:
        notes.append("This job is free.")
    elif attempt.state is State.UNRESOLVED:
        notes.append("What it used is not known, so its hold stays until an administrator acts.")
    elif booking and attempt.outcome and booking.state is BookingState.HELD:
        notes.append("It is about to be charged.")
    elif booking and booking.refunded_credits:
        notes.append(f"Refunded: {amount(booking.refunded_credits)['text']}.")
    return " ".join(filter(None, notes))


def _own_project(user_view: UserView, own: ProjectBalance, days: int, now: int) -> Facts:
    """Where the viewer's hours are theirs alone, so are the use and the pace."""
    payer, balance = own.payer, own.balance
    allocations = user_view.reports.allocations([account.id for account in balance.accounts], now)
    lots = lots_of(allocations, balance.available_without_holds, now)
    personal = user_view.is_personal(balance, allocations)
    with user_view.books.database.reading() as connection:
        use = use_by_day(connection, payer.project, payer.user_id if personal else None)
    facts = _figures(payer.project, balance, lots, use, days, now)
    if share := user_view.share_of(own):
        # A hold that has grown may exceed the share, which is no debt.
        facts["available"] = amount(min(balance.available, max(share.available, 0)))
        facts["share"] = {"most": amount(max(share.amount, 0)), "of_available": amount(balance.available)}
    return facts | {"is_own": True, "is_personal": personal, "is_overseen": user_view.oversees(payer.project)}


def _whole_project(user_view: UserView, params: Params) -> Facts:
    """A project with every account and member, for those who oversee it."""
    project, days, now = params.get("project", ""), _days(params), int(time.time())
    if not user_view.oversees(project):
        raise NotYours(to_manage=True)
    balance = user_view.reports.balance(Scope(project))
    allocations = user_view.reports.allocations([account.id for account in balance.accounts], now)
    with user_view.books.database.reading() as connection:
        use = use_by_day(connection, project)
    lots = lots_of(allocations, balance.available_without_holds, now)
    members = [
        {"user": label, "used": amount(used)} for label, used in _use_by_member(user_view, project, days, now)
    ]
    facts = _figures(project, balance, lots, use, days, now)
    invitations = user_view.books.people.invitations(project)
    facts["unconfirmed"] = [each.user.email for each in invitations if each.awaits_confirmation]
    return facts | {"is_own": False, "is_personal": False, "is_overseen": True, "members": members}


def _use_by_member(user_view: UserView, project: str, days: int, now: int) -> list[tuple[str, int]]:
    """Most first. Former members count, and so do members who used nothing."""
    if not user_view.oversees(project):
        raise NotYours(to_manage=True)
    with user_view.books.database.reading() as connection:
        used = use_by_user(connection, project, _first_day(days, now))
    used = dict.fromkeys(user_view.reports.member_ids(project), 0) | used
    labels = user_view.books.people.labels(used)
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
        "share": None,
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


_VIEWS: dict[str, Callable[[UserView, Params], Facts]] = {
    "overview": _overview,
    "project": _whole_project,
    "jobs": _jobs,
    "price": quote,
    "jobs.csv": _jobs_csv,
    "members.csv": _members_csv,
}
