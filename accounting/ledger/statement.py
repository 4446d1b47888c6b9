"""A statement: the journal replayed, with the lines that follow from dates and from allowances.

Those are derived, so nothing has to run at midnight.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from accounting.allocations import Allocation, Period
from accounting.database import streamed
from accounting.ledger.allowances import drafted_renewals, due_renewals, past_terms
from accounting.ledger.entries import EntryKind
from accounting.reports import Line, Statement
from accounting.tables import MOVES_CREDITS, accounts, allocations, allowances, journal

START = "start"
DEFERRAL = "deferral"
EXPIRY = "expiry"
# It moves no credits: a member's hours enter their account when they first use them.
ALLOWANCE = "allowance"
_OF_JOBS = (EntryKind.CHARGE, EntryKind.CORRECTION, EntryKind.REFUND)

# A row of the journal, written or still to be.
_Entry = Any


def build_statement(
    connection: Connection,
    scope: ColumnElement[bool],
    projects: ColumnElement[bool],
    period: Period,
    now: int,
    sums_jobs: bool,
) -> Statement:
    """`scope` chooses the accounts, and `projects` the allowances for each member."""
    start, end = min(period.starts_at, now + 1), min(period.ends_at, now + 1)
    stored = [Allocation(*row) for row in connection.execute(select(allocations).join(accounts).where(scope))]
    drafts = drafted_renewals(stored, due_renewals(connection, now, scope), now)
    unwritten = [SimpleNamespace(**entry) for draft in drafts for entry in draft.entries]
    replayed = {
        each.id: replace(each, amount=0, reserved=0, credit_limit=0)
        for draft in drafts
        for each in draft.allocations.values()
    }
    names = dict(connection.execute(select(accounts.c.id, accounts.c.name).where(scope)).tuples().all())

    in_scope = journal.c.allocation_id.in_(select(allocations.c.id).join(accounts).where(scope))
    earlier = select(journal.c.allocation_id, func.sum(journal.c.amount)).group_by(journal.c.allocation_id)
    for allocation_id, amount in (
        *connection.execute(earlier.where(in_scope, MOVES_CREDITS, journal.c.at < start)),
        *((entry.allocation_id, entry.amount) for entry in unwritten if entry.at < start),
    ):
        replayed[allocation_id].amount += int(amount)
    balance = opening = sum(allocation.counted_amount(start - 1) for allocation in replayed.values())

    written = streamed(
        connection,
        select(journal)
        .where(in_scope, MOVES_CREDITS, journal.c.at >= start, journal.c.at < end)
        .order_by(journal.c.at, journal.c.id),
    )
    unwritten = sorted((entry for entry in unwritten if start <= entry.at < end), key=_time_of)
    entries = _in_lasting_order(heapq.merge(written, unwritten, key=_time_of), replayed)
    dates = sorted(
        (at, each.account_id, each.starts_at, each.id)
        for each in replayed.values()
        for at in (each.starts_at, each.ends_at)
        if start <= at < end
    )
    lines: list[Line] = []
    job_sums: dict[tuple[str, str], int] = defaultdict(int)
    # Within one second the calendar comes first, as it did when the entries were made.
    events = heapq.merge(
        ((at, allocation_id, None) for at, *_, allocation_id in dates),
        ((note.at, 0, note) for note in _offered(connection, projects, start, end)),
        ((entry.at, entry.allocation_id, entry) for entry in entries),
        key=lambda event: event[0],
    )
    for at, allocation_id, entry in events:
        if isinstance(entry, Line):
            lines.append(replace(entry, balance=balance))
            continue
        allocation = replayed[allocation_id]
        for kind, credits, details in _replay(allocation, at, entry):
            balance += credits
            if sums_jobs and kind in _OF_JOBS:
                job_sums[kind, details["project"]] += credits
            elif credits:
                _append(lines, Line(at, kind, names[allocation.account_id], credits, balance, **details))
    return Statement(opening, lines, balance, job_sums)


def _time_of(entry: _Entry) -> int:
    return int(entry.at)


def _in_lasting_order(entries: Iterator[_Entry], replayed: Mapping[int, Allocation]) -> Iterator[_Entry]:
    """A renewal is written late, so within its second it goes by its account, and not by its id."""

    def place(entry: _Entry) -> tuple[bool, int]:
        is_allowance = entry.allowance_id is not None
        return not is_allowance, replayed[entry.allocation_id].account_id if is_allowance else 0

    for _, of_one_second in groupby(entries, key=_time_of):
        yield from sorted(of_one_second, key=place)


def _offered(connection: Connection, projects: ColumnElement[bool], start: int, end: int) -> list[Line]:
    """A line whenever the terms were set, and whenever they brought a new period."""
    notes = []
    for terms, since, until in past_terms(connection, projects & allowances.c.account_id.is_(None)):
        reason = "; ".join(filter(None, [f"{terms.terms}, entered when first used", terms.reason]))
        for period in terms.periods_from(max(since, start)):
            at, project = max(period.starts_at, since), terms.project
            if period.starts_at >= until or at >= end:
                break
            if at >= start:
                notes.append(
                    Line(at, ALLOWANCE, project or "", 0, 0, None, project, None, terms.actor, reason)
                )
    return sorted(notes, key=lambda note: note.at)


def _append(lines: list[Line], line: Line) -> None:
    """A charge that drew on several of an account's allocations is still one line."""
    if lines and line.kind == EntryKind.CHARGE:
        last = lines[-1]
        if (last.kind, last.key, last.account) == (line.kind, line.key, line.account):
            line = replace(line, credits=lines.pop().credits + line.credits)
    lines.append(line)


def _replay(
    allocation: Allocation, at: int, entry: _Entry | None
) -> Iterator[tuple[str, int, Mapping[str, Any]]]:
    if entry is None:
        change = allocation.counted_amount(at) - allocation.counted_amount(at - 1)
        yield START if at == allocation.starts_at else EXPIRY, change, {}
        return
    before = allocation.counted_amount(at)
    allocation.amount += entry.amount
    about = {"key": entry.booking_key, "project": entry.project, "user_id": entry.user_id}
    yield entry.kind, entry.amount, {**about, "actor": entry.actor, "reason": entry.reason}
    # Outside the allocation's dates an entry is offset on its own day, so that no past period changes.
    offset = allocation.counted_amount(at) - before - entry.amount
    yield DEFERRAL if at < allocation.starts_at else EXPIRY, offset, {"key": entry.booking_key}
