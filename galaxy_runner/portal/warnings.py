"""Warnings of low or ending hours: which a person is due, and how just one handler comes to send each."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlalchemy import select

from accounting.allocations import Allocation
from accounting.bank import Balance
from accounting.daily_use import day_of, galaxy_ids_of_spenders, projects_used, use_by_day
from accounting.database import insert_if_absent
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts import turns
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts, warnings
from galaxy_runner.policy.wording import credit_hours
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.forecast import Lot, lots_of
from galaxy_runner.portal.user_view import NotYours, ProjectBalance, UserView
from galaxy_runner.portal.wording import last_day
from galaxy_runner.settings import WarningSettings

_TASK = "warnings"
_RECENT_DAYS = 90

# The credits that running jobs have used and not yet paid, by the accounts that they draw on.
RunningCosts = Mapping[tuple[int, ...], int]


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


@dataclass(frozen=True)
class Notice:
    """A warning, as Galaxy's notifications show it."""

    subject: str
    message: str


def due(
    project: str,
    balance: Balance,
    unused: int,
    lots: list[Lot],
    before: WarningState,
    refunded: int,
    settings: WarningSettings,
    now: int,
) -> tuple[WarningState, list[Notice]]:
    """The thresholds go by `unused`, and two at once give one notice.

    Top-ups go by the bank's own figure, since `unused` is an estimate that can rise without one.
    `refunded` is what has come back since `before.left_at`, which is no top-up.
    """
    left, full, percent = balance.available_without_holds, before.full, before.percent
    if left > full or (left - refunded > before.left and percent is not None):
        full, percent = left, None
    notices = []
    passed = min((each for each in settings.percent_left if 100 * unused <= each * full), default=None)
    if full > 0 and passed is not None and (percent is None or passed < percent):
        percent = passed
        notices.append(_running_low(project, balance, unused, full))
    elif left > before.left and percent is not None:
        percent = passed  # A threshold that a refund has lifted it above warns again.

    days_by_end = {}
    for ends_at in sorted({lot.ends_at for lot in lots if lot.starts_at <= now}):
        near = [days for days in settings.days_left if ends_at - now <= days * SECONDS_PER_DAY]
        if near:
            days_by_end[ends_at] = min(near)
            if min(near) < dict(before.days_by_end).get(ends_at, float("inf")):
                ending = sum(lot.credits for lot in lots if lot.ends_at == ends_at and lot.starts_at <= now)
                notices.append(_ending(project, round(ending), ends_at))
    still_ahead = {ends_at: days for ends_at, days in before.days_by_end if ends_at > now}
    left_at = before.left_at if before.left_at and left == before.left else now
    return WarningState(
        full, left, percent, tuple(sorted((still_ahead | days_by_end).items())), left_at
    ), notices


def _running_low(project: str, balance: Balance, unused: int, full: int) -> Notice:
    held = min(unused, unused - balance.available)
    of_which = f", of which jobs hold {credit_hours(held)}" if held > 0 else ""
    return Notice(
        f"Project {project} is {'running low on' if unused > 0 else 'out of'} hours",
        f"Of {credit_hours(full)}, project `{project}` has {credit_hours(max(unused, 0))} left for "
        f"you{of_which}. Without hours, new jobs are refused and running ones may be stopped, so ask for "
        "more in time.",
    )


def _ending(project: str, credits: int, ends_at: int) -> Notice:
    return Notice(
        f"Hours of project {project} end on {last_day(ends_at)}",
        f"An allocation of project `{project}` with {credit_hours(credits)} left ends on {last_day(ends_at)} "
        "(UTC). What is unused by then is lost.",
    )


_STATE = TypeAdapter(WarningState)


def take_turn(site: Site, now: float) -> bool:
    """True for one handler in each interval."""
    return turns.take_if_due(site.books.database, _TASK, now, site.config.warnings.check_seconds)


def running_costs(site: Site, seconds_by_job: Mapping[int, float]) -> RunningCosts:
    """From how long Galaxy's jobs have been running. That may count a suspension, so the hold bounds it."""
    costs: Counter[tuple[int, ...]] = Counter()
    for each in site.store.find(in_states(State.SUBMITTED), attempts.c.billing == Billing.CHARGED.value):
        seconds = seconds_by_job.get(each.galaxy_job_id or 0, 0)
        costs[each.accounts] += round(each.price * min(seconds / max(each.held_run.seconds, 1), 1))
    return costs


def _unused(balance: Balance, running: RunningCosts) -> int:
    """Of a hold, only what its job has yet to use counts as left."""
    own = {account.id for account in balance.accounts}
    used = sum(credits for accounts, credits in running.items() if accounts and own.issuperset(accounts))
    return balance.available_without_holds - min(used, balance.reserved)


def recent_spenders(site: Site) -> set[int]:
    """By Galaxy's ids. A project that is open to all has no members to warn but these."""
    with site.books.database.reading() as connection:
        return galaxy_ids_of_spenders(connection, day_of(time.time()) - _RECENT_DAYS)


def warn(site: Site, viewer: Viewer, send: Callable[[Notice], None], now: int, running: RunningCosts) -> None:
    if viewer.email is None:
        return
    # A manager may never run a job, which is what binds everyone else.
    user_id = site.books.people.identify(viewer.account).id
    user_view = UserView(site, viewer)
    for project in _projects_of_concern(user_view, user_id, now):
        with suppress(NotYours):
            _warn_of(user_view, user_view.balance_in(project), user_id, send, now, running)


def _projects_of_concern(user_view: UserView, user_id: int, now: int) -> list[str]:
    """Being free to use an open project is no reason to hear of it."""
    with user_view.books.database.reading() as connection:
        used = projects_used(connection, user_id, list(user_view.payers), day_of(now) - _RECENT_DAYS)
    return sorted(user_view.payers.keys() & (used | user_view.reports.projects_to_warn_of(user_id)))


def _warn_of(
    user_view: UserView,
    own: ProjectBalance,
    user_id: int,
    send: Callable[[Notice], None],
    now: int,
    running: RunningCosts,
) -> None:
    project, balance, database = own.payer.project, own.balance, user_view.books.database
    row = {"user_id": user_id, "project": project}
    with database.reading() as connection:
        stored: str | None = connection.scalar(select(warnings.c.state).filter_by(**row))
    account_ids = [account.id for account in balance.accounts]
    allocations = user_view.reports.allocations(account_ids, now)
    before = _STATE.validate_json(stored) if stored else _at_first_sight(user_view, own, allocations, now)
    unused = _unused(balance, running)
    lots = lots_of(allocations, unused, now)
    has_risen = balance.available_without_holds > before.left
    refunded = user_view.reports.refunded_since(account_ids, before.left_at) if has_risen else 0
    new, notices = due(project, balance, unused, lots, before, refunded, user_view.config.warnings, now)
    state = _STATE.dump_json(new).decode()

    def swap(old: str | None, text: str) -> bool:
        with database.transaction() as connection:
            if old is None:
                return insert_if_absent(connection, warnings, **row, state=text)
            return bool(
                connection.execute(warnings.update().filter_by(**row, state=old).values(state=text)).rowcount
            )

    # Noted first, so that two handlers never both send; taken back if Galaxy fails, to be tried again.
    if state != stored and swap(stored, state):
        try:
            for notice in notices:
                send(notice)
        except Exception:
            swap(state, _STATE.dump_json(before).decode())
            raise


def _at_first_sight(
    user_view: UserView, own: ProjectBalance, allocations: list[Allocation], now: int
) -> WarningState:
    """With no top-up seen yet, the percentages are of what is left and what was used in the last year."""
    starts = [each.starts_at for each in allocations if each.is_current(now)]
    since = day_of(max(min(starts, default=now), now - 365 * SECONDS_PER_DAY))
    whose = own.payer.user_id if user_view.is_personal(own.balance, allocations) else None
    with user_view.books.database.reading() as connection:
        use = use_by_day(connection, own.payer.project, whose)
    left = own.balance.available_without_holds
    return WarningState(left + max(sum(credits for day, credits in use.items() if day >= since), 0), left)
