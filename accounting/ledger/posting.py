"""The only way in which credits move: lock accounts, add entries, write them with the running totals.

No deadlock can form, because every transaction takes its locks in this order: the turn to change
people, the key of an operation, a booking, then accounts by rising id. Allocations change only under their
account's lock.
"""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import BindParameter, CompoundSelect, Connection, bindparam, null, or_, select, true

from accounting.allocations import Allocation
from accounting.bank import Actor, InvalidRequest
from accounting.changes import without_addresses
from accounting.daily_use import add_use
from accounting.database import in_batches, insert_row
from accounting.database.sql import BATCH_SIZE, among
from accounting.ledger.allowances import Due, due_renewals, note_draws, schedule, with_renewals
from accounting.ledger.entries import Draft
from accounting.ledger.entries import EntryKind as EntryKind
from accounting.tables import ANYONE, accounts, allocations, allowances, journal
from accounting.units import MAX_CREDITS

Clock = Callable[[], float]

_IS_LIVE = or_(
    allocations.c.ends_at > bindparam("live_at"), allocations.c.reserved != 0, allocations.c.amount < 0
)


def _allocations_of(account_ids: BindParameter[Any]) -> CompoundSelect[Any]:
    """A row of nulls says that a renewal is due, which spares every other step the question."""
    due = select(*(null() for _ in allocations.c)).where(
        allowances.c.account_id.in_(account_ids), allowances.c.due_at <= bindparam("now")
    )
    return select(allocations).where(allocations.c.account_id.in_(account_ids), _IS_LIVE).union_all(due)


_ACCOUNT_IDS: BindParameter[Any] = bindparam("account_ids", expanding=True)
_LOCK_ACCOUNTS = (
    select(accounts.c.id)
    .where(accounts.c.id.in_(_ACCOUNT_IDS))
    .order_by(accounts.c.id)
    .with_for_update(key_share=True)
)
_ALLOCATIONS = _allocations_of(_ACCOUNT_IDS)
# Ids that are written into the statement do not count towards SQLite's limit on values.
_ALLOCATIONS_OF_MANY = _allocations_of(bindparam("account_ids", expanding=True, literal_execute=True))
_MOST_IDS_PER_STATEMENT = 50_000
_SET_TOTALS = allocations.update().where(allocations.c.id == bindparam("allocation_id"))
_APPEND = journal.insert().inline()


def lock_accounts(connection: Connection, account_ids: Collection[int]) -> None:
    # A SQLite write transaction has the whole file already.
    if connection.dialect.name != "sqlite":
        connection.execute(_LOCK_ACCOUNTS, {"account_ids": list(account_ids)})


def read_allocations(
    connection: Connection, account_ids: Collection[int], now: int, *, with_ended: bool = False
) -> list[Allocation]:
    """With the renewals that are due. It may leave out those that have ended with no hold and no debt."""
    return list(with_renewals(*_stored(connection, account_ids, now, 0 if with_ended else now), now))


def read_all_allocations(connection: Connection, now: int) -> list[Allocation]:
    """As `read_allocations`, for every account."""
    due = due_renewals(connection, now, true())
    live_at = min((due_at for _, due_at in due), default=now)
    rows = connection.execute(select(allocations).where(_IS_LIVE), {"live_at": live_at})
    return list(with_renewals([Allocation(*row) for row in rows], due, now))


def _stored(
    connection: Connection, account_ids: Collection[int], now: int, live_at: int
) -> tuple[list[Allocation], Due]:
    query = _ALLOCATIONS if 2 * len(account_ids) <= BATCH_SIZE else _ALLOCATIONS_OF_MANY

    def read(since: int) -> list[Any]:
        values = {"now": now, "live_at": since}
        batches = in_batches(account_ids, _MOST_IDS_PER_STATEMENT)
        return [
            row for ids in batches for row in connection.execute(query, values | {"account_ids": ids}).all()
        ]

    rows = read(live_at)
    is_due = any(row[0] is None for row in rows)
    due = due_renewals(connection, now, among(accounts.c.id, account_ids)) if is_due else []
    if due and live_at:
        # A renewal meets the allocations of its own time.
        rows = read(min(due_at for _, due_at in due))
    return [Allocation(*row) for row in rows if row[0] is not None], due


def check_credits(credits: int, least: int = 1) -> None:
    if not isinstance(credits, int) or not least <= credits <= MAX_CREDITS:
        raise InvalidRequest(f"An amount must be from {least} to {MAX_CREDITS:,} whole credits.")


class Posting(Draft):
    """A draft on accounts that the caller has locked. It starts by writing the renewals that are due."""

    def __init__(
        self,
        connection: Connection,
        now: int,
        account_ids: Collection[int],
        actor: Actor | None,
        *,
        with_ended: bool = False,
    ) -> None:
        self.connection = connection
        stored, due = _stored(connection, account_ids, now, 0 if with_ended else now)
        super().__init__(stored, now, without_addresses(connection, actor) if actor else None)
        if due:
            note_draws(connection, ANYONE, self.renew(due))
            self._append()
            for allowance, _ in due:
                schedule(connection, allowance, now)

    def write(self, even_if_empty: EntryKind | None = None) -> None:
        """`even_if_empty` leaves a record of a step that cost nothing."""
        if even_if_empty and not self.entries:
            self.add(even_if_empty, None)
        self.repay_debts(self.allocations.values(), self.now)
        spent = -sum(entry["amount"] for entry in self.entries if entry["booking_key"])
        self._append()
        if self._subject["booking_key"]:
            add_use(self.connection, self._subject["project"], self._subject["user_id"], self.now, spent)

    def _open(self, row: dict[str, int]) -> int:
        return insert_row(self.connection, allocations, **row)

    def _append(self) -> None:
        touched = {entry["allocation_id"] for entry in self.entries}
        totals = [
            {
                "allocation_id": id_,
                "amount": each.amount,
                "reserved": each.reserved,
                "credit_limit": each.credit_limit,
            }
            for id_, each in self.allocations.items()
            if id_ in touched
        ]
        if totals:
            self.connection.execute(_SET_TOTALS, totals)
        if self.entries:
            self.connection.execute(_APPEND, self.entries)
        self.entries = []
