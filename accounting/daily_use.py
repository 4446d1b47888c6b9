"""Credits spent by project, user and day, so that reading them takes no longer with more jobs.

Either bank adds to these totals in the transaction that books a charge, a correction or a refund.
"""

from collections.abc import Collection

from sqlalchemy import Connection, func, literal, select, text

from accounting.tables import ANYONE, MOVES_CREDITS, daily_use, journal, users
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


def use_by_user(connection: Connection, project: str, first_day: int) -> dict[int, int]:
    query = (
        select(daily_use.c.user_id, func.sum(daily_use.c.credits))
        .where(daily_use.c.project == project, daily_use.c.user_id > 0, daily_use.c.day >= first_day)
        .group_by(daily_use.c.user_id)
    )
    return {user_id: int(credits) for user_id, credits in connection.execute(query)}


def projects_used(connection: Connection, user_id: int, among: Collection[str], first_day: int) -> set[str]:
    query = select(daily_use.c.project).where(
        daily_use.c.project.in_(among), daily_use.c.user_id == user_id, daily_use.c.day >= first_day
    )
    return set(connection.scalars(query))


def galaxy_ids_of_spenders(connection: Connection, first_day: int) -> set[int]:
    recent = select(daily_use.c.user_id).where(daily_use.c.day >= first_day)
    query = select(users.c.galaxy_user_id).where(users.c.id.in_(recent), users.c.galaxy_user_id.is_not(None))
    return set(connection.scalars(query))
