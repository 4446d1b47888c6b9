"""Reads a few columns of many attempts, through indexes, so that old history costs a routine run nothing."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, Select, func, select

from accounting.database import Database, in_batches
from cluster_state.remote import login_of
from galaxy_runner.attempts.attempt import Billing, split_external_id
from galaxy_runner.attempts.states import OPEN_STATES
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts, handlers, installation

_ATTEMPTS_PER_PAGE = 2000
_LATEST_ATTEMPTS = 1000
_WAS_IN_SLURM = attempts.c.external_id.is_not(None)


class Summary(NamedTuple):
    key: str
    billing: str
    submissions: int
    external_id: str | None
    outcome: str | None
    closed_at: float | None


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open_keys(self) -> list[str]:
        return [key for (key,) in self._rows(select(attempts.c.key).where(in_states(*OPEN_STATES)))]

    def live_handlers(self) -> set[str]:
        query = select(handlers.c.name).where(handlers.c.alive_until > time.time())
        return {name for (name,) in self._rows(query)}

    def summaries(self, keys: Collection[str]) -> dict[str, Summary]:
        columns = select(*(attempts.c[name] for name in Summary._fields))
        return {
            row.key: Summary(*row)
            for batch in in_batches(keys)
            for row in self._rows(columns.where(attempts.c.key.in_(batch)))
        }

    def start_of_history(self) -> float:
        """An inherited job may be older than the books."""
        first = select(func.min(attempts.c.created_at)).scalar_subquery()
        return float(min(filter(None, self._rows(select(installation.c.created_at, first))[0])))

    def last_activity_before(self, moment: float) -> float:
        """When the last attempt before then was made, or else the books themselves."""
        last = select(func.max(attempts.c.created_at)).where(attempts.c.created_at < moment)
        return float(
            self._rows(select(func.coalesce(last.scalar_subquery(), installation.c.created_at)))[0][0]
        )

    def created_at_after(self, start: float, skipped: int) -> float | None:
        """When the attempt was made that follows so many others since `start`."""
        query = select(attempts.c.created_at).where(attempts.c.created_at >= start)
        rows = self._rows(query.order_by(attempts.c.created_at).offset(skipped).limit(1))
        return rows[0][0] if rows else None

    def count_closed(self, since: float) -> int:
        return int(self._rows(select(func.count()).where(attempts.c.closed_at >= since))[0][0])

    def closed_pages(self, since: float) -> Iterator[tuple[int, list[str]]]:
        """For each page of closed attempts, its size and the keys of the paying ones that reached Slurm."""
        closed_at, key = attempts.c.closed_at, attempts.c.key
        is_paid = _WAS_IN_SLURM & (attempts.c.billing == Billing.CHARGED.value)
        query = select(closed_at, key, is_paid).order_by(closed_at, key).limit(_ATTEMPTS_PER_PAGE)
        last: Sequence[Any] = (since, "")
        while rows := self._rows(query.where(closed_at >= last[0], (closed_at > last[0]) | (key > last[1]))):
            yield len(rows), [row.key for row in rows if row[2]]
            last = rows[-1]

    def places(self, since: float) -> tuple[set[int], set[str | None]]:
        """The Unix users and the clusters of open and recent attempts, else of the latest ones."""
        # A Slurm id is digits and then, on another cluster than the local one, a dot and its name.
        suffix = func.ltrim(attempts.c.external_id, "0123456789")
        columns = select(attempts.c.unix_uid, suffix).where(_WAS_IN_SLURM)
        rows = [
            *self._rows(columns.where(in_states(*OPEN_STATES)).distinct()),
            *self._rows(columns.where(attempts.c.closed_at >= since).distinct()),
        ] or self._rows(columns.order_by(attempts.c.created_at.desc()).limit(_LATEST_ATTEMPTS))
        places = [(uid, split_external_id(rest)[1]) for uid, rest in rows]
        # A remote site's users mean nothing here.
        return {uid for uid, cluster in places if not login_of(cluster)}, {cluster for _, cluster in places}

    def _rows(self, query: Select[Any]) -> Sequence[Row[Any]]:
        with self._database.reading() as connection:
            return connection.execute(query).all()
