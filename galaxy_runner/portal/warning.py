"""Sends each warning once, whichever handler finds it due."""

import time
from collections.abc import Callable
from contextlib import suppress

from pydantic import TypeAdapter
from sqlalchemy import select

from accounting.daily_use import day_of, use_by_day
from accounting.ledger.funds import Allocation
from accounting.ledger.sql import insert_if_absent
from accounting.tables import ANYONE, daily_use, users
from accounting.units import SECONDS_PER_DAY
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.tables import turns, warnings
from galaxy_runner.portal.context import Viewer
from galaxy_runner.portal.forecast import lots_of
from galaxy_runner.portal.projects import is_personal
from galaxy_runner.portal.thresholds import Notice, Told, due
from galaxy_runner.portal.visit import Holding, NotYours, Visit

_TASK = "warnings"
_RECENT_DAYS = 90
_TOLD = TypeAdapter(Told)


def take_turn(site: Site, now: float) -> bool:
    """True for one handler in each interval."""
    is_due = turns.c.taken_at <= now - site.config.warnings.check_seconds
    with site.books.database.transaction() as connection:
        is_first = insert_if_absent(connection, turns, task=_TASK, taken_at=now)
        take = turns.update().filter_by(task=_TASK).where(is_due).values(taken_at=now)
        return is_first or connection.execute(take).rowcount == 1


def recent_spenders(site: Site) -> set[int]:
    """By Galaxy's ids. A project that is open to all has no members to warn but these."""
    recent = select(daily_use.c.user_id).where(daily_use.c.day >= day_of(time.time()) - _RECENT_DAYS)
    query = select(users.c.galaxy_user_id).where(users.c.id.in_(recent), users.c.galaxy_user_id.is_not(None))
    with site.books.database.reading() as connection:
        return set(connection.scalars(query))


def warn(site: Site, viewer: Viewer, send: Callable[[Notice], None], now: int) -> None:
    if viewer.email is None:
        return
    # A manager may never run a job, which is what binds everyone else.
    user_id = site.books.people.identify(viewer.account).id
    visit = Visit(site, viewer)
    for project in _projects_of_concern(visit, user_id, now):
        with suppress(NotYours):
            _warn_of(visit, visit.holding(project), user_id, send, now)


def _projects_of_concern(visit: Visit, user_id: int, now: int) -> list[str]:
    """Being free to use an open project is no reason to hear of it."""
    recent = select(daily_use.c.project).where(
        daily_use.c.project.in_(list(visit.payers)),
        daily_use.c.user_id == user_id,
        daily_use.c.day >= day_of(now) - _RECENT_DAYS,
    )
    with visit.books.database.reading() as connection:
        used = set(connection.scalars(recent))
    return sorted(visit.payers.keys() & (used | visit.directory.projects_to_warn_of(user_id)))


def _warn_of(visit: Visit, holding: Holding, user_id: int, send: Callable[[Notice], None], now: int) -> None:
    project, balance, database = holding.payer.project, holding.balance, visit.books.database
    row = {"user_id": user_id, "project": project}
    with database.reading() as connection:
        stored: str | None = connection.scalar(select(warnings.c.state).filter_by(**row))
    account_ids = [account.id for account in balance.accounts]
    allocations = visit.directory.allocations(account_ids, now)
    told = _TOLD.validate_json(stored) if stored else _at_first_sight(visit, holding, allocations, now)
    lots = lots_of(allocations, balance.available_without_holds, now)
    has_risen = balance.available_without_holds > told.left
    refunded = visit.directory.refunded_since(account_ids, told.left_at) if has_risen else 0
    new, notices = due(project, balance, lots, told, refunded, visit.config.warnings, now)
    state = _TOLD.dump_json(new).decode()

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
            swap(state, _TOLD.dump_json(told).decode())
            raise


def _at_first_sight(visit: Visit, holding: Holding, allocations: list[Allocation], now: int) -> Told:
    """With no top-up seen yet, the percentages are of what is left and what was used in the last year."""
    starts = [each.starts_at for each in allocations if each.is_current(now)]
    since = day_of(max(min(starts, default=now), now - 365 * SECONDS_PER_DAY))
    whose = holding.payer.user_id if is_personal(visit, holding.balance, allocations) else ANYONE
    with visit.books.database.reading() as connection:
        use = use_by_day(connection, holding.payer.project, whose)
    left = holding.balance.available_without_holds
    return Told(left + max(sum(credits for day, credits in use.items() if day >= since), 0), left)
