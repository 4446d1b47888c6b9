"""The viewer's own jobs, as the page lists them."""

import time
from collections import Counter

from sqlalchemy import ColumnElement, exists

from accounting.bank import Booking, BookingState
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome
from galaxy_runner.attempts.shortage import IS_SHORT, as_paused
from galaxy_runner.attempts.states import SENT_STATES, State
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.waivers import is_our_fault
from galaxy_runner.policy.decision import NO_TIME_LIMIT
from galaxy_runner.policy.hold_terms import short_jobs_warning
from galaxy_runner.portal.job_use import cpu_use, memory_use, savings
from galaxy_runner.portal.page_parameters import Params, days_of, moment_of
from galaxy_runner.portal.user_view import UserView
from galaxy_runner.portal.wording import Facts, amount, csv_cells, csv_file, time_of

JOBS_PER_PAGE = 25
MOST_JOBS_IN_CSV = 10_000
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
_LATER = attempts.alias()
# The job's next attempt stands for a run that we made too small.
_WAS_RUN_AGAIN = attempts.c.waived_seconds.is_not(None) & exists().where(
    _LATER.c.job_key == attempts.c.job_key,
    _LATER.c.number > attempts.c.number,
    _LATER.c.outcome.is_distinct_from(Outcome.HANDED_BACK.value),
)
# By Galaxy's state, for a job that got no next attempt: it was given up, or its rules sent it elsewhere.
_ENDINGS_IN_GALAXY = {
    "ok": "completed",
    **dict.fromkeys(("error", "failed"), "failed"),
    **dict.fromkeys(("deleting", "deleted", "stop", "stopped"), "cancelled"),
}
_FREE_RUN = "The portal may have given it too little. This run is free"
_USE_COLUMNS = ("cpus_used", "cpus", "peak_mb", "memory_mb", "saving_hours", "saving_credits")


def short_of_hours(user_view: UserView) -> list[Facts]:
    """By project. Such a job has run for long, so it may be far down the list."""
    if user_view.user_id is None:
        return []
    found = user_view.site.store.find(attempts.c.user_id == user_view.user_id, IS_SHORT)
    return [
        {"project": project, "jobs": jobs, "message": short_jobs_warning(project, jobs, is_at_cap)}
        for (project, is_at_cap), jobs in sorted(
            Counter((each.project, each.is_at_cap) for each in found).items()
        )
    ]


def jobs_view(user_view: UserView, params: Params) -> Facts:
    older = [attempts.c.created_at < moment_of(params["before"])] if "before" in params else []
    jobs = _newest_jobs(user_view, JOBS_PER_PAGE + 1, *older)
    shown, left = jobs[:JOBS_PER_PAGE], jobs[JOBS_PER_PAGE:]
    if left:
        # The next page begins before this one's last moment, so the jobs of one moment stay together.
        shown = [job for job in shown if job["created_at"] != left[0]["created_at"]] or shown
    return {"jobs": shown, "has_older_jobs": bool(left)}


def jobs_csv(user_view: UserView, params: Params) -> Facts:
    since = days_of(params, time.time()).start * SECONDS_PER_DAY
    jobs = _newest_jobs(user_view, MOST_JOBS_IN_CSV + 1, attempts.c.created_at >= since)
    texts, amounts = ("time", "tool", "project", "status"), ("held", "cost")
    rows = (
        [
            *(job[name] for name in texts),
            *(cell for name in amounts for cell in csv_cells(job[name] and job[name]["credits"])),
            job["note"],
            *(job[name] and job[name][part] for name in ("cpus", "memory") for part in ("used", "given")),
            *csv_cells(job["saving"] and job["saving"]["credits"]),
        ]
        for job in jobs[:MOST_JOBS_IN_CSV]
    )
    columns = [*texts, *(f"{name}_{unit}" for name in amounts for unit in ("hours", "credits")), "note"]
    columns += _USE_COLUMNS
    cut = f"The file has the newest {MOST_JOBS_IN_CSV:,} jobs only." if len(jobs) > MOST_JOBS_IN_CSV else None
    return csv_file("compute-hours-jobs.csv", columns, rows) | {"message": cut}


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
    own &= ~_WAS_RUN_AGAIN
    found = user_view.site.store.newest(own, *conditions, limit=most)
    bookings = user_view.books.bank.bookings([attempt.key for attempt in found])
    if user_view.config.dispatch.when_short_of_funds == "pause":
        found = [as_paused(attempt) for attempt in found]
    saved = savings(found, bookings, user_view.books.bank, user_view.config)
    ended = _ended_in_galaxy(user_view, [each for each in found if _is_to_run_again(each)])
    return [
        _job(each, bookings.get(each.key)) | {"saving": saved.get(each.key)} | ended.get(each.key, {})
        for each in found
    ]


def _ended_in_galaxy(user_view: UserView, restarting: list[Attempt]) -> dict[str, Facts]:
    """By key. Between two attempts the books do not follow a job."""
    jobs = user_view.read_jobs([each.galaxy_job_id for each in restarting if each.galaxy_job_id])
    return {
        each.key: {"status": _ENDINGS_IN_GALAXY[job.state], "note": f"{_FREE_RUN}."}
        for each in restarting
        if (job := jobs.get(each.galaxy_job_id or 0))
        and job.is_job_of(each)
        and job.state in _ENDINGS_IN_GALAXY
    }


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
        "cpus": cpu_use(attempt),
        "memory": memory_use(attempt),
    }


def _is_to_run_again(attempt: Attempt) -> bool:
    return attempt.is_waived or is_our_fault(attempt)


def _status(attempt: Attempt) -> str:
    if _is_to_run_again(attempt):
        return "restarting"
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
    if _is_to_run_again(attempt):
        return f"{_FREE_RUN}, and the job runs again."
    notes = [attempt.message]
    if attempt.outcome is Outcome.WITHDRAWN:
        notes = []  # Its message says why it was waiting.
    elif _status(attempt) == "waiting" and not attempt.message:
        notes = ["This job starts in its turn."]
    if attempt.is_rerun:
        notes.append("Its first run, at a smaller size that the portal chose, was free.")
    if attempt.billing is Billing.FREE:
        notes.append("This job is free.")
    elif attempt.state is State.UNRESOLVED:
        notes.append("What it used is not known, so its hold stays until an administrator acts.")
    elif booking and attempt.outcome and booking.state is BookingState.HELD:
        notes.append("It is about to be charged.")
    elif booking and booking.refunded_credits:
        notes.append(f"Refunded: {amount(booking.refunded_credits)['text']}.")
    return " ".join(filter(None, notes))
