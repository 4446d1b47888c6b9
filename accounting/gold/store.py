"""Our record of each key. Every transaction here is short: none stays open while Gold is asked."""

import json
import secrets
import time
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from accounting import operations
from accounting.bank import Actor, Booking, BookingState, Payer, Unreachable, load_runs
from accounting.changes import Edit, read_changes, without_addresses
from accounting.daily_use import add_use
from accounting.database import Database, in_batches, in_pages, insert_if_absent
from accounting.gold.tables import bookings, imports, namespace, steps
from accounting.tables import changes

# How the description of a correction starts in Gold, which has only charges and refunds.
CORRECTION_MARKER = "bursar correction"
NOTHING_OWED = {"owed_runs": None, "refusal": None}

_STEP_COLUMNS = [column for column in steps.c if column.name != "key"]
_ENTRIES = select(bookings, *_STEP_COLUMNS).outerjoin(steps, steps.c.key == bookings.c.key)


class BooksMoved(Unreachable):
    """Gold's books were imported. As in an outage, jobs and charges wait until the ledger is the bank."""


class Action(str, Enum):
    RESERVE = "reserve"
    GROWTH = "growth"
    RELEASE = "release"
    CHARGE = "charge"
    # More on a job that was settled before.
    SURCHARGE = "surcharge"
    REFUND = "refund"


@dataclass(frozen=True)
class Intent:
    """All that another process needs to find the request in Gold, and to finish the step."""

    action: Action
    # The booking's columns once Gold has done it.
    changes: dict[str, Any]
    # Sent as the description, by which the request is recognised in Gold.
    marker: str = ""
    # For a hold or its growth: what it takes, and from where.
    price: int = 0
    account_ids: Collection[int] = ()
    # For a refund: its own key, and the values given with that.
    operation: list[Any] = field(default_factory=list)
    actor: Actor | None = None


@dataclass(frozen=True)
class Step:
    """A request to Gold that is stored, and not yet confirmed."""

    key: str
    token: str
    intent: Intent
    send_by: float
    patience_seconds: float | None = None
    missing_since: float | None = None


@dataclass(frozen=True)
class BookingRecord:
    """Our record of one key: its booking, what is owed for it, and any request under way."""

    key: str
    project: str
    user_id: int
    machine: str
    held_at: int
    held_runs: str
    # 0 until it is stored.
    version: int = 0
    state: str | None = None
    held_credits: int = 0
    charged_credits: int = 0
    refunded_credits: int = 0
    charged_runs: str | None = None
    corrected_runs: str | None = None
    corrections: int = 0
    owed_runs: str | None = None
    refusal: str | None = None
    grown_seconds: int | None = None
    step: Step | None = None

    @property
    def payer(self) -> Payer:
        return Payer(self.user_id, self.project, self.machine)

    @property
    def net_credits(self) -> int:
        return self.charged_credits - self.refunded_credits

    @property
    def booking(self) -> Booking:
        credits = (self.held_credits, self.charged_credits, self.refunded_credits)
        seconds = self.grown_seconds or load_runs(self.held_runs)[0].seconds
        return Booking(self.key, self.payer, BookingState(self.state), self.held_at, *credits, seconds)


class GoldStore:
    def __init__(self, database: Database, timeout_seconds: float) -> None:
        self._database = database
        self._timeout_seconds = timeout_seconds

    @cached_property
    def prefix(self) -> str:
        with self._database.reading() as connection:
            return str(connection.scalar(select(namespace.c.prefix)))

    def get(self, key: str) -> BookingRecord | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Collection[str]) -> dict[str, BookingRecord]:
        found: dict[str, BookingRecord] = {}
        with self._database.reading() as connection:
            for batch in in_batches(keys):
                query = _ENTRIES.where(bookings.c.key.in_(batch))
                found.update((row.key, _entry(row)) for row in connection.execute(query))
        return found

    def scan(self, *conditions: ColumnElement[bool]) -> Iterator[BookingRecord]:
        for page in in_pages(self._database.rows, _ENTRIES.where(*conditions), bookings.c.key):
            yield from map(_entry, page)

    def is_done(self, operation: list[Any]) -> bool:
        """Whether a refund's key is spent. Raises KeyConflict if that was with other values."""
        with self._database.reading() as connection:
            if not operations.is_done(connection, *operation):
                return False
            # It is claimed together with its step, and freed with it if that fails.
            return not any(step.intent.operation == operation for step in _steps(connection))

    def settlers(self, booking: Booking) -> list[Actor]:
        """Those named with its charge, release or corrections, the last first."""
        entry = self.get(booking.key)
        actions = [Action.CHARGE, Action.RELEASE, Action.SURCHARGE]
        # Gold lowers a charge by a refund, and so does our record of it.
        actions += [Action.REFUND] if entry and entry.corrections else []
        described = changes.c.action.in_([_described(action, booking.key) for action in actions])
        with self._database.reading() as connection:
            found = read_changes(connection, described & (changes.c.project == booking.payer.project))
        return [Actor(change.actor, change.reason) for change in reversed(found)]

    def refuse_after_import(self) -> None:
        with self._database.reading() as connection:
            _refuse_after_import(connection)

    def is_attended(self, step: Step) -> bool:
        """Whether its sender, if alive, is still waiting for the reply."""
        return step.patience_seconds is None and time.time() < step.send_by + self._timeout_seconds

    def rivals(self, key: str, account_ids: Collection[int]) -> list[Step]:
        """The unconfirmed holds and growths of other keys on these accounts."""
        with self._database.reading() as connection:
            return _rivals(connection, key, account_ids)

    def begin(self, entry: BookingRecord, intent: Intent, **notes: str) -> Step | None:
        """The right to send, unless another process is sending or has changed the entry since it was read."""
        with self._database.transaction() as connection:
            lock_out_new_steps(connection)
            _refuse_after_import(connection)
            stored = connection.execute(_ENTRIES.where(bookings.c.key == entry.key)).first()
            if (stored.version if stored else 0) != entry.version or (stored and stored.token):
                return None
            if any(map(self.is_attended, _rivals(connection, entry.key, intent.account_ids))):
                return None
            if intent.operation and not operations.claim(connection, *intent.operation):
                return None
            if intent.actor:
                intent = replace(intent, actor=without_addresses(connection, intent.actor))
            if stored:
                _update(connection, entry.key, notes)
            else:
                columns = {column.name: getattr(entry, column.name) for column in bookings.c}
                connection.execute(bookings.insert(), columns | {"version": 1})
            step = Step(entry.key, secrets.token_hex(8), intent, time.time() + self._timeout_seconds)
            connection.execute(steps.insert(), vars(step) | {"intent": json.dumps(asdict(intent))})
            return step

    def confirm(self, step: Step, credits: int) -> None:
        """Gold has done it. For a hold or a first charge, `credits` is the price that Gold set."""
        intent = step.intent
        priced = {Action.RESERVE: "held_credits", Action.CHARGE: "charged_credits"}.get(intent.action)
        with self._database.transaction() as connection:
            if not _end(connection, step):
                return
            stored = _ENTRIES.where(bookings.c.key == step.key)
            before = _entry(connection.execute(stored).one())
            _update(connection, step.key, intent.changes | ({priced: credits} if priced else {}))
            after = _entry(connection.execute(stored).one())
            add_use(
                connection, after.project, after.user_id, time.time(), after.net_credits - before.net_credits
            )
            if intent.actor:
                action = _described(intent.action, step.key)
                edit = Edit(connection, time.time(), intent.actor)
                edit.record_booking(action, before.booking if before.state else None, after.booking)

    def cancel(self, step: Step) -> None:
        """Gold has not done it, and will not."""
        with self._database.transaction() as connection:
            if not _end(connection, step):
                return
            if step.intent.action is Action.RESERVE:
                connection.execute(bookings.delete().filter_by(key=step.key))
            if step.intent.operation:
                operations.free(connection, step.intent.operation[0])

    def note_on_step(self, step: Step, **values: float | None) -> None:
        with self._database.transaction() as connection:
            connection.execute(steps.update().filter_by(key=step.key, token=step.token).values(values))

    def write_off(self, entry: BookingRecord) -> bool:
        """Whether nothing is owed now. False if another process has changed the entry since it was read."""
        if entry.owed_runs is None:
            return True
        unchanged = bookings.update().filter_by(key=entry.key, version=entry.version)
        with self._database.transaction() as connection:
            written_off = unchanged.values(version=entry.version + 1, **NOTHING_OWED)
            return connection.execute(written_off).rowcount == 1

    def note_refusal(self, key: str, refusal: str) -> None:
        with self._database.transaction() as connection:
            still_owed = bookings.update().filter_by(key=key).where(bookings.c.owed_runs.is_not(None))
            connection.execute(still_owed.values(refusal=without_addresses(connection, Actor(refusal)).name))


def lock_out_new_steps(connection: Connection) -> None:
    """Until this transaction ends."""
    connection.execute(select(namespace).with_for_update())


def note_import(connection: Connection, now: int, fingerprint: str) -> bool:
    """Whether it is the first. From then on, nothing more is sent to Gold."""
    return insert_if_absent(connection, imports, source="gold", at=now, fingerprint=fingerprint)


def _refuse_after_import(connection: Connection) -> None:
    if connection.execute(select(imports)).first():
        raise BooksMoved(
            "Gold's books were imported into the ledger, which would miss whatever Gold booked now. "
            "Remove the `gold` section from bursar.yml."
        )


def _described(action: Action, key: str) -> str:
    return f"{action.value} {key} in Gold"


def _end(connection: Connection, step: Step) -> bool:
    return connection.execute(steps.delete().filter_by(key=step.key, token=step.token)).rowcount == 1


def _update(connection: Connection, key: str, values: dict[str, Any]) -> None:
    connection.execute(bookings.update().filter_by(key=key).values(version=bookings.c.version + 1, **values))


def _steps(connection: Connection) -> list[Step]:
    return [_step(row) for row in connection.execute(select(steps))]


def _rivals(connection: Connection, key: str, account_ids: Collection[int]) -> list[Step]:
    if not (wanted := set(account_ids)):
        return []
    return [step for step in _steps(connection) if step.key != key and wanted & set(step.intent.account_ids)]


def _step(row: Row[Any]) -> Step:
    stored = json.loads(row.intent)
    actor = stored["actor"] and Actor(**stored["actor"])
    intent = Intent(**stored | {"action": Action(stored["action"]), "actor": actor})
    return Step(row.key, row.token, intent, row.send_by, row.patience_seconds, row.missing_since)


def _entry(row: Row[Any]) -> BookingRecord:
    columns = {column.name: getattr(row, column.name) for column in bookings.c}
    return BookingRecord(**columns, step=_step(row) if row.token else None)
