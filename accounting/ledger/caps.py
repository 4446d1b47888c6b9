"""Caps: the most that a member may spend in a project, and how much of that is taken.

No total is kept for a cap. Its figures come from the open holds and the daily totals, so one that is set
late counts what was spent before, and a period turns without a write.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Exists,
    Integer,
    Row,
    Select,
    Text,
    bindparam,
    case,
    exists,
    func,
    literal_column,
    select,
    text,
)

from accounting.bank import Cap, CapBalance, Payer, cap_id
from accounting.changes import Edit, Values
from accounting.daily_use import day_of
from accounting.database import in_batches
from accounting.periods import Every
from accounting.tables import AMENDS_CHARGE, ANYONE, IS_HELD, bookings, caps, daily_use, journal
from accounting.units import SECONDS_PER_DAY

# Two values each, within SQLite's limit.
_PAYERS_PER_STATEMENT = 400
_EACH_MEMBER = literal_column(str(ANYONE), Integer)
_LOCK = select(func.pg_advisory_xact_lock(bindparam("cap_id")))


def has_cap(project: ColumnElement[str], user_id: ColumnElement[int]) -> Exists:
    """For statements that every job needs anyway, so that a payer without a cap costs no other."""
    return exists().where(caps.c.project == project, caps.c.user_id.in_([user_id, _EACH_MEMBER]))


def lock_cap(connection: Connection, payer: Payer, now: int) -> CapBalance | None:
    """Call it with the accounts locked. They are not enough, as a member's holds may have none in common."""
    if connection.dialect.name != "sqlite":
        connection.execute(_LOCK, {"cap_id": cap_id(payer.project, payer.user_id)})
    return read_cap_balances(connection, [payer], now).get(payer)


def read_cap_balances(connection: Connection, payers: Collection[Payer], now: int) -> dict[Payer, CapBalance]:
    """Of those who have a cap. A payer's figures are from one statement, so no charge slips between them."""
    periods = {every: every.period_at(now) for every in Every}
    first_days = {every.value: day_of(period.starts_at) for every, period in periods.items()}
    found = {}
    for batch in in_batches({(each.project, each.user_id) for each in payers}, _PAYERS_PER_STATEMENT):
        values: dict[str, object] = dict(first_days)
        for number, (project, user_id) in enumerate(batch):
            values |= {f"project_{number}": project, f"user_{number}": user_id}
        for row in connection.execute(_figures(len(batch)), values):
            cap = _as_cap(row)
            ends_at = periods[cap.every].ends_at if cap.every else None
            used = int(row.spent) + int(row.late_returns)
            found[cap.project, row.member_id] = CapBalance(cap, row.member_id, used, int(row.held), ends_at)
    return {each: found[key] for each in payers if (key := (each.project, each.user_id)) in found}


@lru_cache(maxsize=16)
def _figures(count: int) -> Select[Any]:
    pairs = ", ".join(f"(:project_{number}, :user_{number})" for number in range(count))
    asked = (
        text(f"SELECT column1 AS project, column2 AS user_id FROM (VALUES {pairs}) AS pairs")
        .columns(project=Text, user_id=Integer)
        .subquery("asked")
    )
    own = caps.alias("own")
    own_cap = select(own.c.user_id).filter_by(project=asked.c.project, user_id=asked.c.user_id)
    applies = caps.c.user_id == func.coalesce(own_cap.correlate(asked).scalar_subquery(), _EACH_MEMBER)
    first_day = case(
        {every.value: bindparam(every.value, type_=journal.c.at.type) for every in Every},
        value=caps.c.every,
        else_=0,
    )
    starts_at = first_day * SECONDS_PER_DAY

    def total(column: Any, *conditions: Any) -> Any:
        is_members = column.table.c.project == asked.c.project, column.table.c.user_id == asked.c.user_id
        query = select(func.coalesce(func.sum(column), 0)).where(*is_members, *conditions)
        return query.correlate(asked, caps).scalar_subquery()

    # The daily totals have a refund or a correction on its own day. A cap has it with its charge.
    charged_at = select(bookings.c.settled_at).filter_by(key=journal.c.booking_key).correlate(journal)
    is_late = AMENDS_CHARGE, journal.c.at >= starts_at, charged_at.scalar_subquery() < starts_at
    return select(
        caps,
        asked.c.user_id.label("member_id"),
        total(daily_use.c.credits, daily_use.c.day >= first_day).label("spent"),
        total(journal.c.amount, *is_late).label("late_returns"),
        total(bookings.c.held_credits, IS_HELD).label("held"),
    ).join_from(asked, caps, (caps.c.project == asked.c.project) & applies)


def read_caps(connection: Connection, **which: object) -> list[Cap]:
    """By `project` or `user_id`. A project's cap for each member comes before its others."""
    rows = connection.execute(select(caps).filter_by(**which).order_by(caps.c.project, caps.c.user_id))
    return [_as_cap(row) for row in rows]


def find_cap(connection: Connection, project: str, user_id: int | None) -> Cap | None:
    """A member's own, or for None the one for each member."""
    return next(iter(read_caps(connection, **_place(project, user_id))), None)


def write_cap(edit: Edit, project: str, user_id: int | None, cap: Cap | None) -> bool:
    """None removes it. Whether that changed anything. The transaction must have the turn to change people."""
    before, place = find_cap(edit.connection, project, user_id), _place(project, user_id)
    if before == cap:
        return False
    edit.connection.execute(caps.delete().filter_by(**place))
    if cap:
        edit.connection.execute(caps.insert().values(**place, **_terms(cap)))
    action = "cap removed" if cap is None else "cap changed" if before else "cap set"
    edit.record(action, before and _terms(before), cap and _terms(cap), project=project, user_id=user_id)
    return True


def hand_over_caps(edit: Edit, giver_id: int, heir_id: int, projects: Collection[str] | None = None) -> None:
    """A cap follows what was given with it. It replaces the heir's own, unless only that one is fixed."""
    for cap in read_caps(edit.connection, user_id=giver_id):
        if projects is None or cap.project in projects:
            write_cap(edit, cap.project, giver_id, None)
            own = find_cap(edit.connection, cap.project, heir_id)
            if cap.is_fixed or not (own and own.is_fixed):
                write_cap(edit, cap.project, heir_id, cap._replace(user_id=heir_id))


def _place(project: str, user_id: int | None) -> dict[str, object]:
    return {"project": project, "user_id": ANYONE if user_id is None else user_id}


def _terms(cap: Cap) -> Values:
    return {"credits": cap.credits, "every": cap.every and cap.every.value, "fixed": cap.is_fixed}


def _as_cap(row: Row[Any]) -> Cap:
    user_id = None if row.user_id == ANYONE else row.user_id
    return Cap(row.project, user_id, row.credits, Every(row.every) if row.every else None, row.fixed)
