"""The removal of a person from our record of Gold."""

from collections.abc import Callable

from sqlalchemy import Connection, select

from accounting.database.sql import redact_column
from accounting.gold.tables import addresses, bookings


def untie(connection: Connection, user_id: int, address: str | None = None) -> list[str]:
    """Frees one of the addresses by which Gold knows the user, or all. Returns those."""
    ties = {"user_id": user_id} | ({} if address is None else {"address": address})
    found = list(connection.scalars(select(addresses.c.address).filter_by(**ties)))
    connection.execute(addresses.delete().filter_by(**ties))
    return found


def redact_refusals(connection: Connection, redact: Callable[[str], str]) -> None:
    """What Gold said of a charge may name its user."""
    redact_column(connection, bookings.c.refusal, redact)
