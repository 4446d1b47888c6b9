"""When a task was last done that one process is enough for, such as telling someone a thing once."""

from sqlalchemy import select

from accounting.database import Database, insert_if_absent
from galaxy_runner.attempts.tables import turns


def taken_at(database: Database, task: str) -> float | None:
    with database.reading() as connection:
        return connection.scalar(select(turns.c.taken_at).filter_by(task=task))


def take_if_due(database: Database, task: str, now: float, interval_seconds: float) -> bool:
    """True for one process in each interval."""
    is_due = turns.c.taken_at <= now - interval_seconds
    with database.transaction() as connection:
        is_first = insert_if_absent(connection, turns, task=task, taken_at=now)
        take = turns.update().filter_by(task=task).where(is_due).values(taken_at=now)
        return is_first or connection.execute(take).rowcount == 1


def swap(database: Database, task: str, old: float | None, new: float) -> bool:
    """True for one of the processes that found the task last taken at `old`, or never."""
    with database.transaction() as connection:
        if old is None:
            return insert_if_absent(connection, turns, task=task, taken_at=new)
        take = turns.update().filter_by(task=task, taken_at=old).values(taken_at=new)
        return connection.execute(take).rowcount == 1


def forget(database: Database, task: str) -> None:
    with database.transaction() as connection:
        connection.execute(turns.delete().filter_by(task=task))
