"""The journal's charges, corrections and refunds, with the runs that each stands for."""

import json
from collections.abc import Collection, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, Row, Subquery, and_, case, func, null, select

from accounting.allocations import ALWAYS, FOREVER, Period
from accounting.gold.tables import bookings as in_gold
from accounting.ledger.posting import EntryKind
from accounting.spending import Footprint, Share
from accounting.tables import COSTS_NOTHING, MOVES_CREDITS, bookings, journal

_CHARGE, _CORRECTION, _REFUND = (
    kind.value for kind in (EntryKind.CHARGE, EntryKind.CORRECTION, EntryKind.REFUND)
)
# An imported charge has no runs of its own. Ours are still in our record of Gold, and the others in the hold.
_FIRST_RUNS = func.coalesce(
    bookings.c.charged_runs,
    select(func.coalesce(in_gold.c.corrected_runs, in_gold.c.charged_runs))
    .where(in_gold.c.key == bookings.c.key)
    .scalar_subquery(),
    bookings.c.held_runs,
)
_IS_ALL_THERE_IS = and_(
    journal.c.kind == _CHARGE,
    journal.c.amount == -bookings.c.charged_credits,
    journal.c.amount != 0,
    bookings.c.refunded_credits == 0,
    bookings.c.corrected_runs.is_(None),
)
_OF_BOOKING = bookings.c.key == journal.c.booking_key
_SPENDING = select(
    journal.c.booking_key.label("key"),
    *journal.c["at", "project", "user_id"],
    bookings.c.held_at,
    (-journal.c.amount).label("credits"),
    case((journal.c.kind == _REFUND, journal.c.amount), else_=0).label("refunded"),
    func.coalesce(bookings.c.corrected_runs, _FIRST_RUNS).label("runs"),
    case((_IS_ALL_THERE_IS, null()), else_=journal.c.id).label("entry"),
).outerjoin_from(journal, bookings, _OF_BOOKING)
_ENTRIES = (
    select(*journal.c["booking_key", "id", "at", "kind", "amount", "actor"], _FIRST_RUNS.label("first_runs"))
    .add_columns(bookings.c.corrected_runs, bookings.c.earlier_corrections)
    .outerjoin_from(journal, bookings, _OF_BOOKING)
    .where(journal.c.kind.in_([_CHARGE, _CORRECTION, _REFUND]) | (journal.c.amount != 0))
    .order_by(journal.c.booking_key, journal.c.id)
)


def spending_views(period: Period) -> list[Subquery]:
    """Two, since the entries that move credits and those that cost nothing have an index each."""
    query = _SPENDING.where(journal.c.booking_key.is_not(None))
    if period != ALWAYS:
        query = query.where(journal.c.at >= period.starts_at, journal.c.at < period.ends_at)
    return [query.where(which).subquery() for which in (MOVES_CREDITS, COSTS_NOTHING)]


def read_shares(connection: Connection, keys: Collection[str]) -> dict[int, Share]:
    """By the ids of these bookings' entries."""
    rows = connection.execute(_ENTRIES.where(journal.c.booking_key.in_(keys))).all() if keys else []
    return {
        id_: share
        for _, entries in groupby(rows, attrgetter("booking_key"))
        for id_, share in _replay(list(entries))
    }


def _replay(entries: list[Row[Any]]) -> Iterator[tuple[int, Share]]:
    runs, counted = entries[0].first_runs, Footprint()
    charged = refunded = 0
    is_counted = False
    for entry in entries:
        if entry.kind == _REFUND:
            refunded += entry.amount
        else:
            charged -= entry.amount
        # One that has no actor was made in Gold, and the imported runs are as it left them.
        if entry.kind == _CORRECTION and entry.actor is not None:
            runs = _runs_of_correction(entry)
        is_first = entry.kind == _CHARGE and entry.amount != 0 and not is_counted
        is_counted |= is_first
        footprint = Footprint.of_stored(runs).after_refunds(charged, refunded)
        yield entry.id, Share(int(is_first), footprint.less(counted), entries[0].at)
        counted = footprint


def _runs_of_correction(entry: Row[Any]) -> str | None:
    versions: list[tuple[int, str]] = json.loads(entry.earlier_corrections or "[]")
    versions.append((FOREVER, entry.corrected_runs))
    return next(runs for replaced_at, runs in versions if replaced_at > entry.at)


def with_earlier_correction(booking: Row[Any], now: int) -> str | None:
    """Its `earlier_corrections`, once it is corrected anew."""
    if booking.corrected_runs is None:
        return None
    return json.dumps([*json.loads(booking.earlier_corrections or "[]"), [now, booking.corrected_runs]])
