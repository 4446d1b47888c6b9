"""Allocations. Each ends with Gold's amount, however much of its history could be replayed."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from accounting.allocations import ALWAYS, FOREVER, Allocation, Period
from accounting.database import insert_row
from accounting.gold.wire import END_OF_TIME
from accounting.ledger.accounts import create_account
from accounting.ledger.gold_import.accounts import Account, NameMap
from accounting.ledger.gold_import.source import Source
from accounting.ledger.gold_import.target import Rounding, Target, exact, unused_name, whole
from accounting.ledger.posting import EntryKind
from accounting.tables import allocations
from accounting.units import describe_credits

_COLUMNS = "id account start_time end_time amount credit_limit call_type creation_time"
_NEVER = Period(0, 1)


@dataclass
class _Copy:
    # With the totals that it is to end with.
    allocation: Allocation
    created_at: int
    forgiven_debt: int = 0


class AllocationCopier:
    def __init__(self, source: Source, target: Target, name_map: NameMap, copied: dict[int, Account]) -> None:
        self._target = target
        self._report = target.report
        self._name_map = name_map
        self.accounts = copied
        self._by_gold_id: dict[int, _Copy] = {}
        self._by_account: dict[int, list[_Copy]] = defaultdict(list)
        self._history: _Copy | None = None
        rows = defaultdict(list)
        for row in source.table("allocation", _COLUMNS):
            rows[row.account].append(row)
        for account in copied.values():
            self._copy_allocations(account, rows[account.gold_id])

    def locate(self, gold_id: int | None, gold_account_id: int | None, at: int) -> int | None:
        """The allocation that one of Gold's transactions moved. Some name only the account."""
        if gold_id:
            copy = self._by_gold_id.get(gold_id)
            return copy.allocation.id if copy else None
        account = self.accounts.get(gold_account_id or 0)
        current = self._current(account.id, at) if account else None
        return current.id if current else None

    def history_allocation(self, at: int) -> int:
        """Stands in for allocations that Gold has deleted or has no record of. It ends empty."""
        if self._history is None:
            name = unused_name("gold-history", self._name_map.taken_names)
            self._name_map.taken_names.add(name)
            self._history = self._open(create_account(self._target.connection, name), ALWAYS, at)
            self._report.note(
                "untraced_charges",
                f"Gold no longer shows which allocation paid for some jobs. They count as usage, "
                f"and are on the statement of the empty account {name}.",
            )
        self._history.created_at = min(self._history.created_at, at)
        return self._history.allocation.id

    def reserve(self, gold_id: int, account: Account, credits: int) -> int:
        """The allocation that takes a share of a hold. Gold counts it even once its own has expired."""
        now = self._target.now
        copy = self._by_gold_id.get(gold_id)
        if copy and copy.allocation.account_id == account.id and copy.allocation.is_current(now):
            allocation = copy.allocation
        else:
            allocation = self._current(account.id, now) or self._open(account.id, ALWAYS, now).allocation
            if credits:
                message = f"A hold on an expired allocation of {account.name} now lies on a current one."
                self._report.note("moved_hold", message)
        allocation.reserved += credits
        return allocation.id

    def close(self) -> None:
        """Enter what the replayed history leaves unexplained, and store the totals."""
        target = self._target
        for copies in self._by_account.values():
            for copy in copies:
                allocation = copy.allocation
                by = {"actor": target.actor.name, "reason": "brought forward from Gold"}
                if rest := allocation.amount - copy.forgiven_debt - target.amounts[allocation.id]:
                    kind = EntryKind.DEPOSIT if rest > 0 else EntryKind.WITHDRAWAL
                    target.post(copy.created_at, kind, allocation.id, amount=rest, **by)
                if limit := allocation.credit_limit:
                    target.post(
                        copy.created_at, EntryKind.CREDIT_LIMIT, allocation.id, credit_limit=limit, **by
                    )
                if copy.forgiven_debt:
                    by["reason"] = "a debt that Gold does not count"
                    at = min(allocation.ends_at, target.now)
                    target.post(at, EntryKind.DEPOSIT, allocation.id, amount=copy.forgiven_debt, **by)
                totals = {name: getattr(allocation, name) for name in ("amount", "reserved", "credit_limit")}
                target.connection.execute(allocations.update().filter_by(id=allocation.id).values(totals))
        target.flush()

    def _current(self, account_id: int, at: int) -> Allocation | None:
        current = (copy.allocation for copy in self._by_account[account_id] if copy.allocation.is_current(at))
        return min(current, key=lambda each: (each.ends_at, each.id), default=None)

    def _open(self, account_id: int, period: Period, created_at: int) -> _Copy:
        row = {"account_id": account_id, **vars(period), "amount": 0, "reserved": 0, "credit_limit": 0}
        copy = _Copy(Allocation(insert_row(self._target.connection, allocations, **row), **row), created_at)
        self._by_account[account_id].append(copy)
        return copy

    def _copy_allocations(self, account: Account, rows: list[Any]) -> None:
        now = self._target.now
        amounts, limits = Rounding(), Rounding()
        for row in rows:
            what = f"Gold's allocation {row.id} of {account.name}"
            if row.call_type != "Normal":
                if row.amount:
                    message = f"{what} is for another site's jobs ({row.call_type}), and was left out"
                    self._report.note(
                        "foreign_allocation", f"{message}: {describe_credits(whole(row.amount))}."
                    )
                continue
            copy = self._by_gold_id[row.id] = self._open(
                account.id, _period(row), min(row.creation_time or 0, now)
            )
            allocation = copy.allocation
            if allocation.is_current(now):
                allocation.amount, allocation.credit_limit = (
                    amounts.take(row.amount),
                    limits.take(row.credit_limit),
                )
            else:
                allocation.amount, allocation.credit_limit = whole(row.amount), whole(row.credit_limit)
            for name, credits in (("amount", allocation.amount), ("credit_limit", allocation.credit_limit)):
                if credits != exact(getattr(row, name)):
                    message = (
                        f"{what}: its {name.replace('_', ' ')} of {getattr(row, name)} is {credits} here."
                    )
                    self._report.note("fraction", message)
            if allocation.period == _NEVER and allocation.amount > 0:
                message = (
                    f"{what} ends before it starts, so its {describe_credits(allocation.amount)} are expired."
                )
                self._report.note("impossible_dates", message)
            if allocation.amount < 0 and not allocation.is_current(now):
                copy.forgiven_debt, allocation.amount = -allocation.amount, 0
                message = f"{what} is not current, so Gold does not count its debt, which is written off"
                self._report.note("expired_debt", f"{message}: {describe_credits(copy.forgiven_debt)}.")
            self._report.counts["allocations"] += 1
        if not account.is_open:
            left = sum(
                each.allocation.amount
                for each in self._by_account[account.id]
                if each.allocation.ends_at > now
            )
            self._report.note(
                "orphaned_account",
                f"Nobody can use Gold's account {account.gold_id} ({account.gold_name}) directly. "
                f"It is here as {account.name}, open to nobody, with {describe_credits(left)}. "
                "`bursar transfer` moves them.",
            )


def _period(row: Any) -> Period:
    if row.start_time is None or row.end_time is None or max(row.start_time, 0) >= row.end_time:
        return _NEVER
    return Period(max(row.start_time, 0), FOREVER if row.end_time >= END_OF_TIME else row.end_time)
