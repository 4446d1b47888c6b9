"""The audit: every stored figure, recomputed from the journal a page at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select, true

from accounting.bank import BookingState, load_runs
from accounting.database import in_pages
from accounting.ledger.allowances import past_terms
from accounting.ledger.bookings import load_rates
from accounting.ledger.posting import EntryKind
from accounting.periods import Every
from accounting.tables import (
    ANYONE,
    MOVES_CREDITS,
    accounts,
    allocations,
    allowances,
    bookings,
    caps,
    daily_use,
    draws,
    journal,
)
from accounting.units import SECONDS_PER_DAY, date_of

MAX_LISTED_FAULTS = 1000

_ENTRIES_PER_PAGE = 50_000
_BOOKINGS_PER_PAGE = 2000
_TOTALS = ("amount", "reserved", "credit_limit")
_SUMS = [func.sum(journal.c[name]) for name in _TOTALS]


@dataclass
class Audit:
    entries: int = 0
    allocations: int = 0
    bookings: int = 0
    fault_count: int = 0
    # The first MAX_LISTED_FAULTS, each a sentence.
    faults: list[str] = field(default_factory=list)

    def fault(self, sentence: str) -> None:
        self.fault_count += 1
        if len(self.faults) < MAX_LISTED_FAULTS:
            self.faults.append(sentence)


def audit(connection: Connection) -> Audit:
    """The connection must be a snapshot. Handlers can go on working meanwhile."""
    result = Audit()
    if connection.dialect.name == "sqlite":
        verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if verdict != "ok":
            result.fault(f"The file is damaged ({verdict.splitlines()[-1]}). Restore a backup.")
    _check_allocations(connection, result)
    _check_bookings(connection, result)
    _check_caps(connection, result)
    return result


def _journal_totals(connection: Connection) -> Iterator[Row[Any]]:
    query = select(journal.c.allocation_id, journal.c.kind, journal.c.allowance_id, func.count(), *_SUMS)
    query = query.group_by(journal.c.allocation_id, journal.c.kind, journal.c.allowance_id)
    first = connection.scalar(select(func.min(journal.c.id)))
    while first is not None:
        beyond = first + _ENTRIES_PER_PAGE
        yield from connection.execute(query.where(journal.c.id >= first, journal.c.id < beyond)).all()
        first = connection.scalar(select(func.min(journal.c.id)).where(journal.c.id >= beyond))


def _check_allocations(connection: Connection, result: Audit) -> None:
    expected: dict[int | None, list[int]] = defaultdict(lambda: [0] * len(_TOTALS))
    moved: Counter[str] = Counter()
    given: Counter[int] = Counter()
    for allocation_id, kind, allowance_id, count, *sums in _journal_totals(connection):
        if allowance_id and kind in (EntryKind.DEPOSIT, EntryKind.RENEWAL):
            given[allowance_id] += int(sums[0])
        result.entries += count
        moved[kind] += int(sums[0])
        for index, total in enumerate(sums):
            expected[allocation_id][index] += int(total)
    for kind in (EntryKind.TRANSFER.value, EntryKind.REPAYMENT.value):
        if moved[kind]:
            result.fault(f"The {kind} entries add up to {moved[kind]}, not to 0.")

    query = select(allocations, accounts.c.name).outerjoin(accounts).order_by(allocations.c.id)
    for row in connection.execute(query):
        result.allocations += 1
        for name, total in zip(_TOTALS, expected.pop(row.id, [0] * len(_TOTALS)), strict=True):
            if (stored := getattr(row, name)) != total:
                result.fault(
                    f"Allocation {row.id} of {row.name}: {name} is {stored}, and the journal gives {total}."
                )
    for allocation_id, totals in expected.items():
        if any(totals):
            result.fault(f"The journal moves credits in an allocation that does not exist ({allocation_id}).")
    _check_allowances(connection, given, result)


def _check_allowances(connection: Connection, given: Counter[int], result: Audit) -> None:
    """`given` is what the journal has of each. The draws alone keep a period from being given again."""
    most: Counter[int | None] = Counter()
    for terms, _, _ in past_terms(connection, true()):
        most[terms.id] = max(most[terms.id], terms.credits)
    figures = func.sum(draws.c.credits), func.max(draws.c.credits), func.max(draws.c.starts_at)
    query = select(*allowances.c["id", "credits", "due_at"], *figures).outerjoin(draws)
    for id_, credits, due_at, total, largest, last_at in connection.execute(query.group_by(allowances.c.id)):
        if (total := int(total or 0)) != (entered := given.pop(id_, 0)):
            result.fault(f"Allowance {id_}: {total} credits are drawn, and the journal gives {entered}.")
        if (largest := max(largest or 0, credits)) > most[id_]:
            result.fault(f"Allowance {id_} gives {largest} credits for a period, and was set to {most[id_]}.")
        if None not in (due_at, last_at) and due_at <= last_at:
            result.fault(f"Allowance {id_} is due for a period that it has given already.")
    for id_ in given:
        result.fault(f"The journal has credits from an allowance that does not exist ({id_}).")


def _check_bookings(connection: Connection, result: Audit) -> None:
    def read(query: Select[Any]) -> Sequence[Row[Any]]:
        return connection.execute(query).all()

    key, after = journal.c.booking_key, ""
    # The empty page is for the entries whose keys come after the last booking's.
    for rows in chain(in_pages(read, select(bookings), bookings.c.key, _BOOKINGS_PER_PAGE), [()]):
        query = select(key, journal.c.kind, journal.c.amount, journal.c.reserved).where(key > after)
        if rows:
            after = rows[-1].key
            query = query.where(key <= after)
        entries = defaultdict(list)
        for entry in read(query):
            entries[entry[0]].append(entry)
        for row in rows:
            result.bookings += 1
            for difference in _differences(row, entries.pop(row.key, [])):
                result.fault(f"Booking {row.key}: {difference}.")
        for orphan in entries:
            result.fault(f"Booking {orphan} is in the journal, but does not exist.")


def _check_caps(connection: Connection, result: Audit) -> None:
    """A cap goes by the open holds, which have been checked, and by the daily totals of its project."""
    found = connection.execute(select(caps).order_by(caps.c.project, caps.c.user_id)).all()
    for cap in found:
        if not isinstance(cap.credits, int) or cap.credits < 0 or cap.every not in (None, *Every):
            whose = "each member" if cap.user_id == ANYONE else f"user {cap.user_id}"
            result.fault(f"The cap of {whose} in project {cap.project} cannot be read. Mend its row.")
    for project in dict.fromkeys(cap.project for cap in found):
        entries = (
            select(journal.c.user_id, (journal.c.at // SECONDS_PER_DAY).label("day"), journal.c.amount)
            .where(journal.c.project == project, journal.c.booking_key.is_not(None), MOVES_CREDITS)
            .union_all(
                select(*daily_use.c["user_id", "day", "credits"]).where(
                    daily_use.c.project == project, daily_use.c.user_id != ANYONE
                )
            )
            .subquery()
        )
        # A charge is negative in the journal, so the two cancel.
        place, excess = entries.c["user_id", "day"], func.sum(entries.c.amount)
        query = select(*place, excess).group_by(*place).having(excess != 0).order_by(*place)
        for user_id, day, credits in connection.execute(query):
            when = date_of(day * SECONDS_PER_DAY)
            result.fault(
                f"The cap of user {user_id} in project {project} counts {abs(credits)} credits "
                f"{'more' if credits > 0 else 'fewer'} for {when} than the journal."
            )


def _differences(booking: Row[Any], entries: list[Row[Any]]) -> Iterator[str]:
    held = still_held = charged = refunded = 0
    for _, kind, amount, reserved in entries:
        still_held += reserved
        if kind in (EntryKind.HOLD, EntryKind.GROWTH):
            held += reserved
        elif kind == EntryKind.REFUND:
            refunded += amount
        else:
            charged -= amount
    comparisons = (
        ("held", booking.held_credits, held),
        ("still held", booking.held_credits if booking.state == BookingState.HELD else 0, still_held),
        ("charged", booking.charged_credits, charged),
        ("refunded", booking.refunded_credits, refunded),
    )
    for name, stored, total in comparisons:
        if stored != total:
            yield f"{stored} credits are {name}, and the journal gives {total}"
    if runs := booking.corrected_runs or booking.charged_runs:
        try:
            price = load_rates(booking.rates).price(load_runs(runs))
        except (ValueError, TypeError, KeyError, AttributeError):
            yield "its rates or its runs cannot be read"
            return
        if price != booking.charged_credits:
            yield f"{booking.charged_credits} credits are charged, and its runs cost {price} at its rates"
