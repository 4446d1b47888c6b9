"""The only way in which credits move: lock accounts, add entries, write them with the running totals.

No deadlock can form, because every transaction takes its locks in this order: the turn to change
people, the key of an operation, a booking, then accounts by rising id. Allocations change only under their
account's lock.
"""

from collections.abc import Callable, Collection
from enum import Enum
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, or_, select

from accounting.allocations import Allocation, Period, in_spending_order, own_credits, spread
from accounting.bank import Actor, InvalidRequest
from accounting.changes import without_addresses
from accounting.daily_use import add_use
from accounting.database import in_batches, insert_row
from accounting.database.sql import BATCH_SIZE
from accounting.tables import accounts, allocations, journal
from accounting.units import MAX_CREDITS

Clock = Callable[[], float]


class EntryKind(str, Enum):
    DEPOSIT = "deposit"
    WITHDRAWAL = "withdrawal"
    TRANSFER = "transfer"
    CREDIT_LIMIT = "credit_limit"
    REPAYMENT = "repayment"
    HOLD = "hold"
    GROWTH = "growth"
    RELEASE = "release"
    CHARGE = "charge"
    CORRECTION = "correction"
    REFUND = "refund"


_ACCOUNT_IDS: BindParameter[Any] = bindparam("account_ids", expanding=True)
_LOCK_ACCOUNTS = (
    select(accounts.c.id)
    .where(accounts.c.id.in_(_ACCOUNT_IDS))
    .order_by(accounts.c.id)
    .with_for_update(key_share=True)
)
_ALL_ALLOCATIONS = select(allocations).where(allocations.c.account_id.in_(_ACCOUNT_IDS))
_IS_LIVE = or_(
    allocations.c.ends_at > bindparam("now"), allocations.c.reserved != 0, allocations.c.amount < 0
)
_LIVE_ALLOCATIONS = _ALL_ALLOCATIONS.where(_IS_LIVE)
# Ids that are written into the statement do not count towards SQLite's limit on values.
_LIVE_ALLOCATIONS_OF_MANY = select(allocations).where(
    allocations.c.account_id.in_(bindparam("account_ids", expanding=True, literal_execute=True)), _IS_LIVE
)
_MOST_IDS_PER_STATEMENT = 50_000
_SET_TOTALS = allocations.update().where(allocations.c.id == bindparam("allocation_id"))
_APPEND = journal.insert().inline()
_NOBODY: dict[str, Any] = {"booking_key": None, "project": None, "user_id": None}


def lock_accounts(connection: Connection, account_ids: Collection[int]) -> None:
    # A SQLite write transaction has the whole file already.
    if connection.dialect.name != "sqlite":
        connection.execute(_LOCK_ACCOUNTS, {"account_ids": list(account_ids)})


def read_allocations(
    connection: Connection, account_ids: Collection[int], live_at: int | None
) -> list[Allocation]:
    """With `live_at`, leaves out those that had ended by then with no hold and no debt."""
    query = _ALL_ALLOCATIONS if live_at is None else _LIVE_ALLOCATIONS
    batch_size = BATCH_SIZE
    if live_at is not None and len(account_ids) > BATCH_SIZE:
        query, batch_size = _LIVE_ALLOCATIONS_OF_MANY, _MOST_IDS_PER_STATEMENT
    return [
        Allocation(*row)
        for batch in in_batches(account_ids, batch_size)
        for row in connection.execute(query, {"account_ids": batch, "now": live_at}).all()
    ]


def check_credits(credits: int, least: int = 1) -> None:
    if not isinstance(credits, int) or not least <= credits <= MAX_CREDITS:
        raise InvalidRequest(f"An amount must be from {least} to {MAX_CREDITS:,} whole credits.")


class Posting:
    """Entries in the making, on accounts that the caller has locked. Its allocations show their effect."""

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
        self.now = now
        found = read_allocations(connection, account_ids, None if with_ended else now)
        self.allocations = {allocation.id: allocation for allocation in found}
        self.actor = without_addresses(connection, actor) if actor else None
        self._entries: list[dict[str, Any]] = []
        self._subject = _NOBODY

    @property
    def has_entries(self) -> bool:
        return bool(self._entries)

    def concerning(self, project: str | None, user_id: int | None, booking_key: str | None = None) -> None:
        """Whom the entries that follow are about."""
        self._subject = {"booking_key": booking_key, "project": project, "user_id": user_id}

    def allocations_on(self, account_id: int, period: Period) -> list[Allocation]:
        """The account's allocations with the same first and last day. Only Gold's can be several."""
        own = (each for each in self.allocations.values() if each.account_id == account_id)
        return sorted((each for each in own if each.period.days == period.days), key=lambda each: each.id)

    def allocation_for(self, account_id: int, period: Period) -> Allocation:
        """The account's allocation with these dates, opened empty if there is none."""
        for allocation in self.allocations.values():
            if allocation.account_id == account_id and allocation.period == period:
                return allocation
        row = {"account_id": account_id, **vars(period), "amount": 0, "reserved": 0, "credit_limit": 0}
        id_ = insert_row(self.connection, allocations, **row)
        self.allocations[id_] = Allocation(id_, **row)
        return self.allocations[id_]

    def add(
        self,
        kind: EntryKind,
        allocation: Allocation | None,
        *,
        amount: int = 0,
        reserved: int = 0,
        credit_limit: int = 0,
        counterpart: Allocation | None = None,
    ) -> None:
        if allocation:
            allocation.amount += amount
            allocation.reserved += reserved
            allocation.credit_limit += credit_limit
        entry = {
            "at": self.now,
            "kind": kind.value,
            "allocation_id": allocation and allocation.id,
            "counterpart_id": counterpart and counterpart.id,
            "amount": amount,
            "reserved": reserved,
            "credit_limit": credit_limit,
            "actor": self.actor and self.actor.name,
            "reason": self.actor and self.actor.reason,
        }
        # A repayment is the account's own affair, whichever step set it off.
        self._entries.append(entry | (_NOBODY if kind is EntryKind.REPAYMENT else self._subject))

    def move(self, kind: EntryKind, source: Allocation, target: Allocation, credits: int) -> None:
        self.add(kind, source, amount=-credits, counterpart=target)
        self.add(kind, target, amount=credits, counterpart=source)

    def write(self, even_if_empty: EntryKind | None = None) -> None:
        """`even_if_empty` leaves a record of a step that cost nothing."""
        if even_if_empty and not self._entries:
            self.add(even_if_empty, None)
        self._repay_debts()
        touched = {entry["allocation_id"] for entry in self._entries}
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
        if self._entries:
            self.connection.execute(_APPEND, self._entries)
        if self._subject["booking_key"]:
            spent = -sum(entry["amount"] for entry in self._entries if entry["booking_key"])
            add_use(self.connection, self._subject["project"], self._subject["user_id"], self.now, spent)

    def _repay_debts(self) -> None:
        """A debt left standing would block credits until they expired, and then block the next ones too."""
        for debtor in self.allocations.values():
            debt = -debtor.amount - debtor.counted_limit(self.now)
            if debt > 0:
                siblings = (
                    each for each in self.allocations.values() if each.account_id == debtor.account_id
                )
                payers = in_spending_order(siblings, self.now, frozenset())
                for payer, share in spread(debt, payers, [own_credits]):
                    self.move(EntryKind.REPAYMENT, payer, debtor, share)
