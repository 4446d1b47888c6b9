"""The ledger's side of an import: one transaction, written in batches, and the report of what it did."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from sqlalchemy import Table

from accounting.bank import BankError
from accounting.changes import Edit
from accounting.ledger.posting import EntryKind
from accounting.settings import Rates
from accounting.tables import journal
from accounting.units import MAX_CREDITS

_ROWS_PER_BATCH = 5000
_BLANK_ENTRY = dict.fromkeys(["counterpart_id", "booking_key", "project", "user_id", "actor", "reason"]) | {
    "amount": 0,
    "reserved": 0,
    "credit_limit": 0,
}


@dataclass(frozen=True)
class Note:
    kind: str
    message: str


@dataclass(frozen=True)
class ComparedAccount:
    """Figures that the ledger and Gold's tables were found to agree on."""

    gold_id: int
    gold_name: str
    name: str
    amount: int
    reserved: int
    credit_limit: int
    available: int


@dataclass
class ImportReport:
    # Set if this had been done before, so that nothing was done now.
    imported_before_at: int | None = None
    counts: Counter[str] = field(default_factory=Counter)
    rates: Rates | None = None
    # Those that an account is limited to, or closed to.
    machines: list[str] = field(default_factory=list)
    accounts: list[ComparedAccount] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def note(self, kind: str, message: str) -> None:
        self.notes.append(Note(kind, message))


class ImportRefused(BankError):
    pass


@dataclass(frozen=True)
class Target(Edit):
    now: int
    report: ImportReport
    # The sum of the entries so far, by allocation.
    amounts: Counter[int] = field(default_factory=Counter)
    _batches: dict[Table, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, table: Table, row: dict[str, Any]) -> None:
        """Written by the next `flush` at the latest."""
        batch = self._batches[table]
        batch.append(row)
        if len(batch) >= _ROWS_PER_BATCH:
            self.flush()

    def post(self, at: int, kind: EntryKind, allocation_id: int, **values: Any) -> None:
        self.amounts[allocation_id] += values.get("amount", 0)
        self.add(
            journal, _BLANK_ENTRY | values | {"at": at, "kind": kind.value, "allocation_id": allocation_id}
        )

    def flush(self) -> None:
        for table, batch in self._batches.items():
            if batch:
                self.connection.execute(table.insert().inline(), batch)
                batch.clear()


def exact(amount: float | None) -> Fraction:
    """One of Gold's doubles, as the decimal number that it prints as."""
    if not math.isfinite(amount or 0) or abs(amount or 0) > MAX_CREDITS:
        raise ImportRefused(f"Gold holds the amount {amount}, which cannot be booked. Nothing was imported.")
    return Fraction(repr(amount or 0))


def whole(amount: float | None) -> int:
    is_plain = amount is not None and abs(amount) <= MAX_CREDITS
    return round(amount if amount is not None and is_plain else exact(amount))


class Rounding:
    """A rounding of amounts one by one, such that they always add up to their rounded sum."""

    def __init__(self) -> None:
        self.total = Fraction(0)

    def take(self, amount: float | None) -> int:
        before = round(self.total)
        self.total += exact(amount)
        return round(self.total) - before


def unused_name(wanted: str, taken: Container[str]) -> str:
    """A name for a project or an account. `taken` is in lower case."""
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", wanted).lstrip("_.-")[:64] or "unnamed"
    name, number = stem, 1
    while name.lower() in taken:
        number += 1
        name = f"{stem[:56]}-{number}"
    return name
