"""The record of changes: who made each, when and why, and the values before and after."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from accounting.bank import Actor, Booking, InvalidRequest
from accounting.tables import changes, users

MAX_REASON_LENGTH = 1000

_ADDRESS = re.compile(r"\w[\w.+'%=-]*@[\w-]+(?:\.[\w-]+)*")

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

    if len(actor.reason) > MAX_REASON_LENGTH:
        raise InvalidRequest(f"A reason can have at most {MAX_REASON_LENGTH} characters.")
    return Actor(_ADDRESS.sub(opaque, one_line(actor.name)), _ADDRESS.sub(opaque, one_line(actor.reason)))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def record_change(
    connection: Connection,
    now: int,
    actor: Actor,
    action: str,
    *,
    project: str | None = None,
    user_id: int | None = None,
    account_id: int | None = None,
    before: Values | None = None,
    after: Values | None = None,
) -> None:
    actor = without_addresses(connection, actor)
    values = (None if each is None else json.dumps(each) for each in (before, after))
    row = (now, action, project, user_id, account_id, actor.name, actor.reason, *values)
    connection.execute(changes.insert(), dict(zip(changes.c.keys()[1:], row, strict=True)))


def booking_values(booking: Booking | None) -> Values | None:
    if booking is None:
        return None
    return {
        "state": booking.state.value,
        "held": booking.held_credits,
        "charged": booking.charged_credits,
        "refunded": booking.refunded_credits,
    }


def read_changes(connection: Connection, condition: ColumnElement[bool]) -> list[Change]:
    rows = connection.execute(select(changes).where(condition).order_by(changes.c.id))
    return [Change(*row[1:-2], *(text and json.loads(text) for text in row[-2:])) for row in rows]
