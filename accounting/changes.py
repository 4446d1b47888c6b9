"""The record of changes: who made each, when and why, and the values before and after."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, select

from accounting.bank import Actor, Booking, InvalidRequest
from accounting.database import Database, mark_as_change
from accounting.tables import changes, users

MAX_REASON_LENGTH = 1000

_ADDRESS = re.compile(r"\w[\w.+'%=-]*@[\w-]+(?:\.[\w-]+)*")

# On PostgreSQL a change can commit after one with a higher id, so the latest id alone would miss it.
_LATEST = select(changes.c.id).order_by(changes.c.id.desc()).limit(200).subquery()
_MARK = select(func.sum(_LATEST.c.id))

# By name. Never an address or free text, since history is not erased.
Values = Mapping[str, object]


@dataclass(frozen=True)
class Change:
    at: int
    action: str
    project: str | None
    user_id: int | None
    account_id: int | None
    actor: str
    reason: str
    # None where there was nothing, and in what release 0.1.0 recorded.
    before: Values | None
    after: Values | None


def without_addresses(connection: Connection, actor: Actor) -> Actor:
    """History is never edited, so it names people by id: they can then be erased."""

    def opaque(match: re.Match[str]) -> str:
        user_id = connection.scalar(select(users.c.id).where(users.c.email == match[0].lower()))
        return f"user {user_id}" if user_id else "[address]"

    check_reason(actor.reason)
    return Actor(_ADDRESS.sub(opaque, one_line(actor.name)), _ADDRESS.sub(opaque, one_line(actor.reason)))


def check_reason(text: str) -> None:
    if len(text) > MAX_REASON_LENGTH:
        raise InvalidRequest(f"A reason can have at most {MAX_REASON_LENGTH} characters.")


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@dataclass(frozen=True)
class Edit:
    """An open transaction, with when and by whom its changes are made."""

    connection: Connection
    now: float
    actor: Actor

    def record(
        self, action: str, before: Values | None = None, after: Values | None = None, **subject: object
    ) -> None:
        """The `subject` is any of `project`, `user_id` and `account_id`."""
        actor = without_addresses(self.connection, self.actor)
        row = {"at": int(self.now), "action": action, "actor": actor.name, "reason": actor.reason, **subject}
        for column, values in (("value_before", before), ("value_after", after)):
            row[column] = None if values is None else json.dumps(values)
        self.connection.execute(changes.insert().values(row))
        mark_as_change(self.connection)

    def record_booking(self, action: str, before: Booking | None, after: Booking) -> None:
        subject = {"project": after.payer.project, "user_id": after.payer.user_id}
        self.record(action, _figures(before) if before else None, _figures(after), **subject)


def _figures(booking: Booking) -> Values:
    return {
        "state": booking.state.value,
        "held": booking.held_credits,
        "charged": booking.charged_credits,
        "refunded": booking.refunded_credits,
    }


def change_mark(database: Database) -> object:
    """Differs once another change is recorded."""
    return database.rows(_MARK)[0][0]


def read_changes(connection: Connection, condition: ColumnElement[bool]) -> list[Change]:
    rows = connection.execute(select(changes).where(condition).order_by(changes.c.id))
    return [_change(row) for row in rows]


def read_latest_changes(
    connection: Connection, condition: ColumnElement[bool], most: int
) -> dict[int, Change]:
    """By id, newest first."""
    rows = connection.execute(select(changes).where(condition).order_by(changes.c.id.desc()).limit(most))
    return {row.id: _change(row) for row in rows}


def _change(row: Row[Any]) -> Change:
    return Change(*row[1:-2], *(text and json.loads(text) for text in row[-2:]))
