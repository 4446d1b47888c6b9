"""What attempts wait for, indexed so that a job learns who is ahead of it without reading the whole line."""

import time
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, FromClause, Select, bindparam, case, func, insert, select

from accounting.database import Database
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.states import LINE_STATES, State
from galaxy_runner.attempts.tables import are_numbers, attempts, handlers, waits

PORTAL = "portal"
_ANY_WAIT = select(waits.c.awaited).where(waits.c.awaited.in_(bindparam("names"))).limit(1)
_CLAIMS = select(waits.c.key).where(waits.c.claimed_at.is_not(None))


class Queued(NamedTuple):
    """Waiting attempts that are alike. It has the fields of the first of them that the line goes by."""

    handler: str
    runner: str
    user_id: int | None
    project: str
    clusters: tuple[str, ...]
    awaited_accounts: tuple[int, ...]
    awaited_partitions: tuple[str, ...]
    price: int
    held_seconds: int
    created_at: float
    jobs: int
    # Set where the one job has claimed its turn.
    claimant_key: str | None
    # Of any job of this user in this project.
    last_admitted_at: float


def credits_names(accounts: Iterable[int], user_id: int | None = None) -> list[str]:
    """With a user, those of their share or cap. Nobody waits for an account that is not opened yet."""
    whose = "" if user_id is None else f" of user {user_id}"
    return [f"account {each}{whose}" for each in accounts if each]


def member_name(project: str, user_id: int | None) -> str:
    """For all that the user can draw on in the project, even an account that is opened later."""
    return f"hours of user {user_id} in {project}"


def partition_name(clusters: tuple[str, ...], partition: str) -> str:
    return f"partition {partition} of {','.join(clusters)}"


def awaited_by(attempt: Attempt) -> list[str]:
    if attempt.is_short:
        names = credits_names(attempt.short_accounts) + credits_names(attempt.short_cap, attempt.user_id)
        return names if attempt.is_at_cap else [*names, member_name(attempt.project, attempt.user_id)]
    if attempt.state is not State.WAITING or not attempt.message:
        return []
    if attempt.awaited_accounts:
        return credits_names(attempt.awaited_accounts, attempt.user_id if attempt.awaits_share else None)
    return [partition_name(attempt.clusters, name) for name in attempt.awaited_partitions] or [PORTAL]


def index_waits(connection: Connection, before: Attempt | None, after: Attempt) -> None:
    """Call it in the transaction that changes the attempt. Most changes write nothing here."""
    old, new = _rows(before) if before else [], _rows(after)
    if old != new:
        connection.execute(waits.delete().filter_by(key=after.key))
        if new:
            connection.execute(insert(waits), new)


def _rows(attempt: Attempt) -> list[dict[str, Any]]:
    row: dict[str, Any] = {"key": attempt.key, "handler": attempt.handler, "user_id": attempt.user_id}
    if attempt.state is State.WAITING:
        row |= {"price": attempt.price, "claimed_at": attempt.claimed_at}
    else:
        row |= {"price": 0, "claimed_at": 0}
    return [row | {"awaited": name} for name in dict.fromkeys(awaited_by(attempt))]


def live_handlers(now: float | ColumnElement[float]) -> Select[Any]:
    return select(handlers.c.name).where(handlers.c.alive_until > now)


# For the running attempts whose holds cannot grow, of the handlers that are alive `now`.
IS_SHORT = attempts.c.key.in_(
    _CLAIMS.where(waits.c.claimed_at == 0, waits.c.handler.in_(live_handlers(bindparam("now"))))
)


def is_claimant(names: Collection[str] | None = None) -> ColumnElement[bool]:
    """For the attempts that are owed credits first: of those with these names, the first for each."""
    claims = _CLAIMS.where(_is_ahead_of(""))
    if names is None:
        return attempts.c.key.in_(claims)
    first = claims.order_by(waits.c.claimed_at).limit(1)
    return attempts.c.key.in_([first.where(waits.c.awaited == name).scalar_subquery() for name in names])


def _is_ahead_of(own_key: str) -> ColumnElement[bool]:
    """A dead handler's jobs keep no place."""
    is_alive = waits.c.handler.in_(live_handlers(time.time()))
    return is_alive & (waits.c.key != own_key) if own_key else is_alive


def _count(
    name: str, most: int, own_key: str, *conditions: ColumnElement[bool], of: FromClause | None = None
) -> Select[Any]:
    found = select(waits.c.handler).where(waits.c.awaited == name, _is_ahead_of(own_key), *conditions)
    return select(func.count()).select_from(found.correlate(of).limit(most).subquery())


class Waits:
    """Questions about the line. Only `queues` takes longer as more jobs wait."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def is_awaited(self, names: list[str]) -> bool:
        """By any job at all. For nearly every job nothing is, which spares it the other questions."""
        with self._database.reading() as connection:
            return connection.execute(_ANY_WAIT, {"names": names}).first() is not None

    def least_prices(self, names: list[str], own_key: str) -> list[int | None]:
        """For each name, what the cheapest job that waits for those credits would hold."""
        prices = select(waits.c.price).where(waits.c.claimed_at.is_(None), _is_ahead_of(own_key))
        least = prices.order_by(waits.c.price).limit(1)
        query = select(*(least.where(waits.c.awaited == name).scalar_subquery() for name in names))
        return list(self._database.rows(query)[0])

    def count(self, name: str, most: int, own_key: str, user_id: int | None = None) -> int:
        """How many wait for this, of one user or of all. The count stops at `most`."""
        whose = [] if user_id is None else [waits.c.user_id == user_id]
        return int(self._database.rows(_count(name, most, own_key, *whose))[0][0])

    def count_by_user(self, name: str, most_each: int, own_key: str) -> dict[int, int]:
        """It steps through the index from user to user, however many jobs each has."""
        first = select(func.min(waits.c.user_id)).where(waits.c.awaited == name)
        users = select(first.scalar_subquery().label("id")).cte(recursive=True)
        following = first.where(waits.c.user_id > users.c.id).scalar_subquery()
        users = users.union_all(select(following).where(users.c.id.is_not(None)))
        jobs = _count(name, most_each, own_key, waits.c.user_id == users.c.id, of=users).scalar_subquery()
        return {user_id: count for user_id, count in self._database.rows(select(users.c.id, jobs)) if count}

    def queues(self, own_handler: str) -> list[Queued]:
        """The line of this handler and of all live ones, in a row for each kind of job of each user."""
        alike = [attempts.c[name] for name in Queued._fields[:-4]]
        claimant_key = case((attempts.c.claimed_at.is_not(None), attempts.c.key))
        is_alive = attempts.c.handler.in_(live_handlers(time.time())) | (attempts.c.handler == own_handler)
        kinds = (
            select(*alike, func.min(attempts.c.created_at), func.count(), claimant_key)
            .where(attempts.c.state.in_([state.value for state in LINE_STATES]), is_alive)
            .group_by(*alike, claimant_key)
            .subquery()
        )
        last = select(func.max(attempts.c.admitted_at)).filter_by(
            user_id=kinds.c.user_id, project=kinds.c.project
        )
        found = map(
            Queued._make, self._database.rows(select(kinds, func.coalesce(last.scalar_subquery(), 0)))
        )
        return [each for each in found if are_numbers(each.price, each.created_at, each.last_admitted_at)]
