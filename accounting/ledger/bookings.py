"""A booking's row: reading it, its price at the rates that it keeps, and its expiry."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, bindparam, exists, select

from accounting import refusals
from accounting.bank import (
    HOLD_EXPIRED,
    Actor,
    Booking,
    BookingState,
    InvalidRequest,
    KeyConflict,
    Payer,
    Run,
    load_runs,
)
from accounting.database import Database
from accounting.ledger.allowances import gives_to_members
from accounting.ledger.caps import has_cap
from accounting.ledger.posting import Clock
from accounting.names import is_key
from accounting.settings import Rates
from accounting.tables import IS_HELD, bookings, members
from accounting.units import MAX_CREDITS

_BY_KEY = select(bookings).where(bookings.c.key == bindparam("key"))
_BY_KEY_LOCKING = _BY_KEY.with_for_update(key_share=True)
_IS_MEMBER = exists().where(members.c.project == bookings.c.project, members.c.user_id == bookings.c.user_id)
_WITH_MEMBERSHIP = _BY_KEY_LOCKING.add_columns(
    _IS_MEMBER.label("is_member"),
    has_cap(bookings.c.project, bookings.c.user_id).label("is_capped"),
    gives_to_members(bookings.c.project).label("gives_to_members"),
)


# For holds that another process has imported meanwhile.
_LOOK_AGAIN_SECONDS = 60
_DATED = select(bookings.c.key, bookings.c.expires_at).where(IS_HELD, bookings.c.expires_at.is_not(None))


def find_row(connection: Connection, key: str, *, lock: bool = False) -> Row[Any] | None:
    if not is_key(key):
        return None
    return connection.execute(_BY_KEY_LOCKING if lock else _BY_KEY, {"key": key}).first()


def get_row(connection: Connection, key: str, *, lock: bool = False) -> Row[Any]:
    row = find_row(connection, key, lock=lock)
    if row is None:
        raise refusals.unknown_key(key)
    return row


def lock_with_membership(connection: Connection, key: str) -> Row[Any]:
    """The row with `is_member`, `is_capped` and `gives_to_members`, which save three statements."""
    row = connection.execute(_WITH_MEMBERSHIP, {"key": key}).first() if is_key(key) else None
    if row is None:
        raise refusals.unknown_key(key)
    return row


def as_booking(row: Row[Any]) -> Booking:
    return Booking(
        row.key,
        Payer(row.user_id, row.project, row.machine),
        BookingState(row.state),
        row.held_at,
        row.held_credits,
        row.charged_credits,
        row.refunded_credits,
        row.grown_seconds or load_runs(row.held_runs)[0].seconds,
    )


@lru_cache(maxsize=64)
def load_rates(text: str) -> Rates:
    return Rates.model_validate_json(text)


def checked_price(rates: Rates, runs: Sequence[Run]) -> int:
    for run in runs:
        used = run.resources
        counts = (run.seconds, used.cpus, used.nodes, used.memory_mb)
        if (
            not all(isinstance(count, int) and count >= 0 for count in counts)
            or not 0 <= used.gpus < math.inf
        ):
            raise InvalidRequest(
                "Seconds, CPUs, nodes and memory must be whole numbers, and neither they nor GPUs negative."
            )
    price = rates.price(runs)
    if price > MAX_CREDITS:
        raise InvalidRequest(
            f"That would cost more than {MAX_CREDITS:,} credits, the most that can be booked."
        )
    return price


class Expiry:
    """The end of the few holds that have a date, such as Gold's. It comes at the next use of the ledger."""

    def __init__(self, database: Database, clock: Clock, release: Callable[[str, Actor], object]) -> None:
        self._database = database
        self._clock = clock
        self._release = release
        self._next_look_at = 0.0

    def release_due(self) -> None:
        now = self._clock()
        if now < self._next_look_at:
            return
        with self._database.reading() as connection:
            dated = connection.execute(_DATED).all()
        for key, expires_at in dated:
            if expires_at <= now:
                with suppress(KeyConflict):
                    self._release(key, Actor("bursar", HOLD_EXPIRED))
        self._next_look_at = min([now + _LOOK_AGAIN_SECONDS, *(at for _, at in dated if at > now)])
