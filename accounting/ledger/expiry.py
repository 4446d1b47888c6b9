"""Ends the few holds that have a date, such as those copied from Gold. Nothing has to run at that time."""

from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import literal_column, select

from accounting.bank import HOLD_EXPIRED, Actor, KeyConflict
from accounting.database import Database
from accounting.ledger.posting import Clock
from accounting.tables import bookings

# For holds that another process has imported meanwhile.
_LOOK_AGAIN_SECONDS = 60
_DATED = select(bookings.c.key, bookings.c.expires_at).where(
    bookings.c.state == literal_column("'held'"), bookings.c.expires_at.is_not(None)
)


class Expiry:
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
