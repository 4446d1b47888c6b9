"""The store of attempts. It moves them by compare-and-set, and only by the transitions that exist."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, Connection, Row, and_, bindparam, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from accounting.bank import Resources, cap_id
from accounting.database import Database, in_batches, in_pages
from cluster_state.remote import login_of
from galaxy_runner.attempts.attempt import Attempt, Billing, Outcome, split_external_id
from galaxy_runner.attempts.backend import Poll, Step
from galaxy_runner.attempts.states import (
    FIRST_STATES,
    HOLDING_STATES,
    OPEN_STATES,
    SENT_STATES,
    IllegalTransition,
    State,
    Transition,
)
from galaxy_runner.attempts.tables import (
    IS_WRAPPED,
    Garbled,
    are_numbers,
    attempts,
    handlers,
    installation,
    waits,
)
from galaxy_runner.attempts.waits import IS_SHORT, Waits, index_waits, live_handlers
from galaxy_runner.sizing.run_times import tool_family

log = logging.getLogger(__name__)

_FIELD_NAMES = tuple(field.name for field in fields(Attempt))
_ALL = select(*(attempts.c[name] for name in _FIELD_NAMES))
_ATTEMPT = TypeAdapter(Attempt)
_ROWS_PER_PAGE = 1000
_KEYS_PER_PAGE = 2000
_WAS_SENT = attempts.c.external_id.is_not(None)
# Every job needs these, and building a statement costs a handler more than running it.
_ADD = insert(attempts)
_MOVE = update(attempts).filter_by(
    **{name: bindparam(f"read_{name}") for name in ("key", "version", "state")}
)
_LAST_OF_JOB = _ALL.filter_by(job_key=bindparam("job_key")).order_by(attempts.c.number.desc()).limit(1)
# Mostly there is none, which is quicker to learn without all the columns.
_ANY_OF_JOB = select(attempts.c.key).filter_by(job_key=bindparam("job_key"))
# And every round these.
_ANY_SHORT = select(waits.c.key).where(waits.c.claimed_at == 0).limit(1)
_BY_KEYS = _ALL.where(attempts.c.key.in_(bindparam("keys")))
_SHORT = _ALL.where(IS_SHORT)
_SHORT_OR_STOPPED = _SHORT.union_all(
    _ALL.where(attempts.c.closed_at >= bindparam("since"), attempts.c.outcome == Outcome.OUT_OF_FUNDS.value)
)
_OPEN_VERSIONS = select(attempts.c.key, attempts.c.version).where(
    attempts.c.state.in_([state.value for state in OPEN_STATES]), attempts.c.handler == bindparam("handler")
)
_IS_UNMEASURED = attempts.c.measured_by == ""
_NOTE_USE = update(attempts).where(attempts.c.key == bindparam("read_key"), _IS_UNMEASURED)
_UPDATE_HANDLER = update(handlers).filter_by(name=bindparam("handler"))


class Superseded(Exception):
    """The row is not as the caller has it, since someone else moved the attempt first. Read it again."""


class UnreadableAttempt(ValueError):
    """Its row is damaged."""


class PortalIsFull(Exception):
    """The site's cap on jobs in the backend is reached."""


class PartitionIsFull(Exception):
    """A partition's cap on jobs is reached."""


class ShareIsFull(Exception):
    """The user's jobs hold too much of their share of an open account."""


class OpenHold(NamedTuple):
    """What one attempt holds, or is about to."""

    key: str
    user_id: int
    accounts: tuple[int, ...]
    price: int
    admitted_at: float | None
    held_seconds: int
    project: str
    cap_budget: int | None

    @classmethod
    def of(cls, attempt: Attempt) -> "OpenHold":
        return cls._make(getattr(attempt, name) for name in cls._fields)

    @property
    def accounts_and_cap(self) -> tuple[int, ...]:
        """With the id of any cap that it was admitted under."""
        is_capped = self.cap_budget is not None
        return (*self.accounts, cap_id(self.project, self.user_id)) if is_capped else self.accounts


class Places(NamedTuple):
    """How many of one user's attempts count in these partitions."""

    clusters: tuple[str, ...]
    partitions: tuple[str, ...]
    user_id: int | None
    jobs: int


class Summary(NamedTuple):
    """The few columns of an attempt that tell whether it accounts for a job or a hold."""

    key: str
    billing: str
    submissions: int
    external_id: str | None
    outcome: str | None
    closed_at: float | None


def in_states(*states: State) -> ColumnElement[bool]:
    return attempts.c.state.in_([state.value for state in states])


class AttemptStore:
    """Lists leave a damaged row out, and log it once. Asking for it by key raises UnreadableAttempt."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._logged_keys: set[str] = set()
        self.waits = Waits(database)

    @property
    def database(self) -> Database:
        return self._database

    @cached_property
    def installation(self) -> str:
        with self._database.reading() as connection:
            return str(connection.execute(select(installation.c.name)).scalar_one())

    def add(self, attempt: Attempt) -> Attempt:
        """Raises Superseded if someone else has just added it, and IllegalTransition."""
        if attempt.state not in FIRST_STATES:
            raise IllegalTransition(f"No attempt starts as {attempt.state.value}")
        values = _to_columns({name: getattr(attempt, name) for name in _FIELD_NAMES})
        try:
            with self._database.transaction() as connection:
                derived = {"key": attempt.key, "tool_family": tool_family(attempt.tool)}
                connection.execute(_ADD, values | derived)
                index_waits(connection, None, attempt)
        except IntegrityError:
            if self.count(attempts.c.key == attempt.key):
                raise Superseded(attempt.key) from None
            raise
        return attempt

    def move(self, attempt: Attempt, transition: Transition, **changes: Any) -> Attempt:
        """Raises Superseded unless the row is still as `attempt` has it, and IllegalTransition."""
        with self._database.transaction() as connection:
            return _compare_and_set(connection, attempt, transition, changes)

    def take(self, step: Step) -> Attempt:
        return self.move(step.attempt, step.transition, **step.changes)

    def move_into_backend(self, attempt: Attempt, most_sent: int | None, **changes: Any) -> Attempt:
        """SUBMIT, counting the jobs that were sent in the same step so that no two handlers take a place."""
        with self._database.transaction() as connection:
            if most_sent is not None and not attempt.runner:
                _lock_counts(connection)
                if _count(connection, in_states(*SENT_STATES), ~IS_WRAPPED) >= most_sent:
                    raise PortalIsFull
            return _compare_and_set(
                connection, attempt, Transition.SUBMIT, {"sent_at": time.time(), **changes}
            )

    def move_within_caps(
        self,
        attempt: Attempt,
        transition: Transition,
        has_place: Callable[[list[Places]], bool] | None,
        has_share: Callable[[list[OpenHold]], bool] | None,
        **changes: Any,
    ) -> Attempt:
        """As `move`, judging the places taken and the user's holds in the same step, as others may race."""
        with self._database.transaction() as connection:
            if has_place or has_share:
                _lock_counts(connection)
            if has_place and not has_place(_places(connection, _has_place())):
                raise PartitionIsFull
            if has_share and not has_share(_open_holds(connection, attempts.c.user_id == attempt.user_id)):
                raise ShareIsFull
            return _compare_and_set(connection, attempt, transition, changes)

    def open_holds(self, *conditions: ColumnElement[bool]) -> list[OpenHold]:
        with self._database.reading() as connection:
            return _open_holds(connection, *conditions)

    def unmeasured(self, since: float, most: int, *conditions: ColumnElement[bool]) -> dict[str, float]:
        """By key, newest first, when each attempt of a Galaxy job closed whose use has not been noted."""
        key, closed_at = attempts.c.key, attempts.c.closed_at
        query = select(key, closed_at).where(closed_at >= since, _IS_UNMEASURED, *conditions)
        rows = self._database.rows(
            query.where(attempts.c.galaxy_job_id.is_not(None)).order_by(closed_at.desc()).limit(most)
        )
        return {key: at for key, at in rows if are_numbers(at)}

    def note_use(self, findings: Mapping[str, Mapping[str, object]]) -> None:
        """By key, once. It is no transition and raises no version, so that it makes no step of a job fail."""
        if findings:
            with self._database.transaction() as connection:
                connection.execute(
                    _NOTE_USE, [{**findings[key], "read_key": key} for key in sorted(findings)]
                )

    def places_taken(self, *conditions: ColumnElement[bool]) -> list[Places]:
        with self._database.reading() as connection:
            return _places(connection, and_(_has_place(), *conditions))

    def sent_since(
        self, moment: float, *conditions: ColumnElement[bool]
    ) -> list[tuple[tuple[str, ...], Resources, int, int]]:
        """Partitions, resources, seconds and number of the local jobs sent since then or about to be."""
        alike = (attempts.c.partitions, attempts.c.resources, attempts.c.seconds)
        is_new = ~in_states(State.SUBMITTED, State.MISSING) | (attempts.c.sent_at >= moment)
        query = select(*alike, func.count()).where(
            _has_place(), is_new, attempts.c.partitions != (), attempts.c.clusters == (), *conditions
        )
        with self._database.reading() as connection:
            return [tuple(row) for row in connection.execute(query.group_by(*alike)) if row.resources]

    def get(self, key: str) -> Attempt:
        return self.get_many([key])[key]

    def get_many(self, keys: Collection[str]) -> dict[str, Attempt]:
        return {attempt.key: attempt for attempt in map(_to_attempt, self._rows_of(keys))}

    def get_readable(
        self, keys: Collection[str], on_damage: Callable[[str, str], None] | None = None
    ) -> dict[str, Attempt]:
        """By key. A damaged row's key and fault go to `on_damage`, or else to the log."""
        return {attempt.key: attempt for attempt in self._readable(self._rows_of(keys), on_damage)}

    def confirmed_strays(self, poll: Poll, polled: Iterable[Attempt]) -> dict[str, tuple[str, ...]]:
        """The poll's stray jobs, and those of its later jobs that the books do not know of either."""
        stored, strays = self.get_readable(poll.later_jobs), dict(poll.stray_jobs)
        for each in polled:
            if each.key in stored and stored[each.key].submissions == each.submissions:
                strays[each.key] = strays.get(each.key, ()) + poll.later_jobs[each.key]
        return strays

    def last_of_each(self, job_keys: Collection[str]) -> dict[str, Attempt]:
        """By job key, for those that have an attempt."""
        last_rows = {
            row.job_key: row
            for batch in in_batches(job_keys)
            for row in self._rows(attempts.c.job_key.in_(batch), order=attempts.c.number)
        }
        return {attempt.job_key: attempt for attempt in self._readable(last_rows.values())}

    def last_of(self, job_key: str) -> Attempt | None:
        with self._database.reading() as connection:
            values = {"job_key": job_key}
            row = connection.scalar(_ANY_OF_JOB, values) and connection.execute(_LAST_OF_JOB, values).first()
        return _to_attempt(row) if row else None

    def find(
        self,
        *conditions: ColumnElement[bool],
        order: ColumnElement[Any] | None = None,
        limit: int | None = None,
    ) -> list[Attempt]:
        return self._readable(self._rows(*conditions, order=order, limit=limit))

    def newest(self, *conditions: ColumnElement[bool], limit: int) -> list[Attempt]:
        """In the reverse of `Attempt.creation_order`."""
        order = (each.desc() for each in attempts.c["created_at", "job_key", "number"])
        return self._readable(self._database.rows(_ALL.where(*conditions).order_by(*order).limit(limit)))

    def short_of_funds(self) -> list[Attempt]:
        """The running attempts of live handlers whose holds cannot grow."""
        with self._database.reading() as connection:
            if not connection.scalar(_ANY_SHORT):
                return []
            return self._readable(connection.execute(_SHORT, {"now": time.time()}))

    def short_or_stopped(self, since: float) -> list[Attempt]:
        """Those, and the ones that were stopped for funds and have closed since then."""
        with self._database.reading() as connection:
            return self._readable(connection.execute(_SHORT_OR_STOPPED, {"now": time.time(), "since": since}))

    def pages(self, *conditions: ColumnElement[bool], by: ColumnElement[Any]) -> Iterator[list[Attempt]]:
        """All matches in order of an indexed column, a page at a time, with no transaction left open."""
        query = _ALL.where(*conditions)
        return map(self._readable, in_pages(self._database.rows, query, by, _ROWS_PER_PAGE))

    def count(self, *conditions: ColumnElement[bool]) -> int:
        with self._database.reading() as connection:
            return _count(connection, *conditions)

    def open_versions(self, handler: str) -> dict[str, int]:
        with self._database.reading() as connection:
            # Row by row: thousands of them kept at once would set off the garbage collector.
            return dict(iter(connection.execute(_OPEN_VERSIONS, {"handler": handler}).tuples()))

    def report_alive(self, handler: str, until: float) -> None:
        with self._database.transaction() as connection:
            if not connection.execute(_UPDATE_HANDLER, {"handler": handler, "alive_until": until}).rowcount:
                connection.execute(insert(handlers).values(name=handler, alive_until=until))

    def report_polled(self, handler: str, at: float) -> None:
        with self._database.transaction() as connection:
            connection.execute(_UPDATE_HANDLER, {"handler": handler, "polled_at": at})

    def report_watched(self, handler: str, until: float) -> None:
        with self._database.transaction() as connection:
            connection.execute(_UPDATE_HANDLER, {"handler": handler, "watched_until": until})

    def last_watched(self) -> dict[str, float]:
        """By handler of a wrapped runner: until when it knew each job of its open attempts to be running."""
        rows = self._database.rows(select(handlers.c.name, handlers.c.watched_until))
        return {name: until for name, until in rows if until}

    def last_polls(self, now: float) -> dict[str, float]:
        """For each live handler, when it last reported that its attempts were up to date."""
        rows = self._database.rows(live_handlers(now).add_columns(handlers.c.polled_at))
        return {name: polled_at or 0 for name, polled_at in rows}

    # For `reconcile`: a few columns of many rows, by index, so that old history costs a routine run nothing.

    def open_keys(self) -> list[str]:
        return [key for (key,) in self._database.rows(select(attempts.c.key).where(in_states(*OPEN_STATES)))]

    def forget_handlers(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(handlers.delete())

    def live_handlers(self, now: float) -> set[str]:
        return {name for (name,) in self._database.rows(live_handlers(now))}

    def summaries(self, keys: Collection[str]) -> dict[str, Summary]:
        columns = select(*(attempts.c[name] for name in Summary._fields))
        return {
            row.key: Summary(*row)
            for batch in in_batches(keys)
            for row in self._database.rows(columns.where(attempts.c.key.in_(batch)))
        }

    def start_of_history(self) -> float:
        """When the books were made, or an inherited job that is older."""
        first = select(func.min(attempts.c.created_at)).scalar_subquery()
        return float(min(filter(None, self._database.rows(select(installation.c.created_at, first))[0])))

    def last_activity_before(self, moment: float) -> float:
        """When the last attempt before then was made, or else the books themselves."""
        last = select(func.max(attempts.c.created_at)).where(attempts.c.created_at < moment).scalar_subquery()
        return float(self._database.rows(select(func.coalesce(last, installation.c.created_at)))[0][0])

    def created_at_after(self, start: float, skipped: int) -> float | None:
        """When the attempt was made that follows so many others since `start`."""
        query = select(attempts.c.created_at).where(attempts.c.created_at >= start)
        rows = self._database.rows(query.order_by(attempts.c.created_at).offset(skipped).limit(1))
        return rows[0][0] if rows else None

    def count_closed(self, since: float) -> int:
        return self.count(attempts.c.closed_at >= since)

    def closed_pages(self, since: float) -> Iterator[tuple[int, list[str]]]:
        """For each page of closed attempts, its size and the keys of the paying ones that had a job."""
        closed_at, key = attempts.c.closed_at, attempts.c.key
        had_job = _WAS_SENT | (IS_WRAPPED & (attempts.c.submissions > 0))
        is_paid = had_job & (attempts.c.billing == Billing.CHARGED.value)
        query = select(closed_at, key, is_paid).order_by(closed_at, key).limit(_KEYS_PER_PAGE)
        last: Sequence[Any] = (since, "")
        while rows := self._database.rows(
            query.where(closed_at >= last[0], (closed_at > last[0]) | (key > last[1]))
        ):
            yield len(rows), [row.key for row in rows if row[2]]
            last = rows[-1]

    def users_and_clusters(self, since: float) -> tuple[set[int], set[str | None]]:
        """The Unix users and the clusters of open and recent attempts, else of the latest ones."""
        # An external id is digits and then, on another cluster than the local one, a dot and its name.
        suffix = func.ltrim(attempts.c.external_id, "0123456789")
        columns = select(attempts.c.unix_uid, suffix).where(_WAS_SENT, ~IS_WRAPPED)
        latest = select(attempts.c.key).order_by(attempts.c.created_at.desc()).limit(_ROWS_PER_PAGE)
        rows = [
            *self._database.rows(columns.where(in_states(*OPEN_STATES)).distinct()),
            *self._database.rows(columns.where(attempts.c.closed_at >= since).distinct()),
        ] or self._database.rows(columns.where(attempts.c.key.in_(latest)))
        pairs = [(uid, split_external_id(rest)[1]) for uid, rest in rows]
        # A remote site's users mean nothing here.
        return {uid for uid, cluster in pairs if not login_of(cluster)}, {cluster for _, cluster in pairs}

    def _rows(
        self,
        *conditions: ColumnElement[bool],
        order: ColumnElement[Any] | None = None,
        limit: int | None = None,
    ) -> Sequence[Row[Any]]:
        return self._database.rows(_ALL.where(*conditions).order_by(order).limit(limit))

    def _rows_of(self, keys: Collection[str]) -> Iterator[Row[Any]]:
        for batch in in_batches(keys):
            with self._database.reading() as connection:
                rows = connection.execute(_BY_KEYS, {"keys": batch}).all()
            yield from rows

    def _readable(
        self, rows: Iterable[Row[Any]], on_damage: Callable[[str, str], None] | None = None
    ) -> list[Attempt]:
        found = []
        for row in rows:
            try:
                found.append(_to_attempt(row))
            except UnreadableAttempt as damage:
                if on_damage:
                    on_damage(_key_of(row), str(damage))
                elif _key_of(row) not in self._logged_keys:
                    self._logged_keys.add(_key_of(row))
                    log.error("%s It is passed over, and keeps any hold.", damage)
        return found


def _lock_counts(connection: Connection) -> None:
    connection.execute(update(installation).values(name=installation.c.name))


def _has_place() -> ColumnElement[bool]:
    """The place is taken before the hold, so that no job holds credits while it waits for one."""
    return in_states(State.HOLDING, State.HELD, *SENT_STATES)


def _open_holds(connection: Connection, *conditions: ColumnElement[bool]) -> list[OpenHold]:
    query = select(*(attempts.c[name] for name in OpenHold._fields)).where(in_states(*HOLDING_STATES))
    holds = map(OpenHold._make, connection.execute(query.where(*conditions)))
    return [each for each in holds if each.accounts and are_numbers(each.price, each.admitted_at)]


def _places(connection: Connection, which: ColumnElement[bool]) -> list[Places]:
    alike = (attempts.c.clusters, attempts.c.partitions, attempts.c.user_id)
    return [
        Places(*row) for row in connection.execute(select(*alike, func.count()).where(which).group_by(*alike))
    ]


def _count(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).select_from(attempts).where(*conditions)).scalar_one()


def _compare_and_set(
    connection: Connection, attempt: Attempt, transition: Transition, changes: dict[str, Any]
) -> Attempt:
    state = transition.state_after(attempt.state, changes)
    changes = {**changes, "state": state, "version": attempt.version + 1}
    # The state too, since a monitor moves attempts in memory while the database is down.
    as_read = {"read_key": attempt.key, "read_version": attempt.version, "read_state": attempt.state.value}
    if not connection.execute(_MOVE, _to_columns(changes) | as_read).rowcount:
        raise Superseded(attempt.key)
    # `replace` would pass all of its many fields through the constructor again.
    moved = copy(attempt)
    vars(moved).update(changes)
    index_waits(connection, attempt, moved)
    return moved


def _to_columns(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value.value if isinstance(value, Enum) else value for name, value in values.items()}


def _to_attempt(row: Row[Any]) -> Attempt:
    values = dict(zip(_FIELD_NAMES, row, strict=True))
    damaged = [name for name, value in values.items() if type(value) is Garbled]
    if not damaged:
        try:
            return _ATTEMPT.validate_python(values)
        except ValidationError as error:
            damaged = [str(each["loc"][0]) for each in error.errors()]
    raise UnreadableAttempt(
        f"The row of attempt {_key_of(row)} in {attempts.name} cannot be read: mend its {', '.join(damaged)}."
    )


def _key_of(row: Row[Any]) -> str:
    return f"{row.job_key}-{row.number}"
