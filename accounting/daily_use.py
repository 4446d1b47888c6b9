"""Credits spent by project, user and day, so that reading them takes no longer with more jobs.

Either bank adds to these totals in the transaction that books a charge, a correction or a refund.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Select, func, literal, select, text

from accounting.database.sql import among
from accounting.tables import ANYONE, MOVES_CREDITS, daily_use, journal
from accounting.units import SECONDS_PER_DAY

# The last locks of their transaction, and always in this order.
_ADD = text(
    f"""INSERT INTO {daily_use.name} (project, user_id, day, credits)
    VALUES (:project, {ANYONE}, :day, :credits), (:project, :user_id, :day, :credits)
    ON CONFLICT (project, user_id, day) DO UPDATE SET credits = {daily_use.name}.credits + excluded.credits"""
)


def day_of(moment: float) -> int:
    """Days since the epoch, in UTC."""
    return int(moment // SECONDS_PER_DAY)


def add_use(connection: Connection, project: str, user_id: int, at: float, credits: int) -> None:
    if credits:
        values = {"project": project, "user_id": user_id, "day": day_of(at), "credits": credits}
        connection.execute(_ADD, values)


def rebuild_use(connection: Connection) -> None:
    """For entries that were written to the journal in bulk."""
    entries = (
        select(journal.c.project, journal.c.user_id, (journal.c.at // SECONDS_PER_DAY).label("day"))
        .add_columns(journal.c.amount)
        .where(journal.c.booking_key.is_not(None), MOVES_CREDITS)
        .subquery()
    )
    project, user_id, day, amount = entries.c
    connection.execute(daily_use.delete())
    for totals in (
        select(project, user_id, day, -func.sum(amount)).group_by(project, user_id, day),
        select(project, literal(ANYONE), day, -func.sum(amount)).group_by(project, day),
    ):
        connection.execute(daily_use.insert().from_select(daily_use.c.keys(), totals))


def use_by_day(connection: Connection, project: str, user_id: int | None = None) -> dict[int, int]:
    """One user's, or the whole project's."""
    whose = ANYONE if user_id is None else user_id
    query = select(daily_use.c.day, daily_use.c.credits).filter_by(project=project, user_id=whose)
    return dict(connection.execute(query).tuples().all())


def uses_by_day(
    connection: Connection, whose: Collection[tuple[str, int | None]], first_day: int
) -> dict[tuple[str, int | None], dict[int, int]]:
    """As `use_by_day` for many, in two statements at most."""
    user_ids = {user_id for _, user_id in whose if user_id is not None}
    projects = {project for project, user_id in whose if user_id is None}
    conditions = [among(daily_use.c.user_id, user_ids)] if user_ids else []
    if projects:
        conditions.append(among(daily_use.c.project, projects) & (daily_use.c.user_id == ANYONE))
    found: dict[tuple[str, int | None], dict[int, int]] = defaultdict(dict)
    for condition in conditions:
        for row in connection.execute(select(daily_use).where(condition, daily_use.c.day >= first_day)):
            found[row.project, None if row.user_id == ANYONE else row.user_id][row.day] = row.credits
    return found


def projects_used(
    connection: Connection, user_id: int, these: Collection[str] | None, first_day: int
) -> set[str]:
    """Of these, which is quicker, or of all."""
    query = select(daily_use.c.project).where(daily_use.c.user_id == user_id, daily_use.c.day >= first_day)
    return set(connection.scalars(query if these is None else query.where(daily_use.c.project.in_(these))))


def spenders_since(first_day: int) -> Select[Any]:
    """Each is a project and a user."""
    query = select(*daily_use.c["project", "user_id"]).where(
        daily_use.c.day >= first_day, daily_use.c.user_id > 0
    )
    return query.distinct()
