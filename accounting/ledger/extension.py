"""A later end date for the hours of a project's own accounts: the shared one, and its members' personal ones.

What an allowance has given is left to that allowance.
"""

from sqlalchemy import ColumnElement, Connection, exists, func, select

from accounting.allocations import FOREVER, Allocation, Period
from accounting.changes import Edit
from accounting.database import in_batches
from accounting.ledger.posting import EntryKind, Posting, lock_accounts
from accounting.tables import MOVES_CREDITS, accounts, allocations, journal


def last_end(connection: Connection, project: str) -> int | None:
    """Of the project's allocations. None if it has had none."""
    return connection.scalar(
        select(allocations.c.ends_at).where(_is_own(project)).order_by(allocations.c.ends_at.desc()).limit(1)
    )


def extendable(connection: Connection, project: str, ends_at: int, now: int) -> list[Allocation]:
    """Those that would end before then. If all have ended, those that ended last with hours left."""
    which = allocations.c.ends_at > now
    if (last := last_end(connection, project) or FOREVER) <= now:
        which = (allocations.c.ends_at == last) & (allocations.c.amount > allocations.c.reserved)
    query = select(allocations).where(_is_own(project), which, allocations.c.ends_at < ends_at)
    return [Allocation(*row) for row in connection.execute(query.order_by(allocations.c.account_id))]


def extend(edit: Edit, project: str, ends_at: int) -> None:
    """An allocation that has not ended gets the new date, so that its holds and refunds last as long.

    What has expired is moved to a new one, since past statements must not change.
    """
    connection, now = edit.connection, int(edit.now)
    account_ids = sorted({each.account_id for each in extendable(connection, project, ends_at, now)})
    for batch in in_batches(account_ids):
        lock_accounts(connection, batch)
    locked = set(account_ids)
    found = [each for each in extendable(connection, project, ends_at, now) if each.account_id in locked]
    for each in found:
        if each.ends_at > now:
            connection.execute(allocations.update().filter_by(id=each.id).values(ends_at=ends_at))
        else:
            posting = Posting(connection, now, [each.account_id], edit.actor, with_ended=True)
            source = posting.allocations[each.id]
            target = posting.allocation_for(each.account_id, Period(0, ends_at))
            posting.move(EntryKind.TRANSFER, source, target, max(source.free, 0))
            posting.write()
        edit.record(
            "end date moved", {"ends_at": each.ends_at}, {"ends_at": ends_at}, account_id=each.account_id
        )


def _is_own(project: str) -> ColumnElement[bool]:
    # Not LIKE, which ignores case on SQLite.
    is_personal = func.substr(accounts.c.name, 1, len(project) + 1) == f"{project}/"
    own = select(accounts.c.id).where((accounts.c.name == project) | is_personal)
    given = exists().where(
        journal.c.allocation_id == allocations.c.id, MOVES_CREDITS, journal.c.allowance_id.is_not(None)
    )
    return allocations.c.account_id.in_(own) & ~given
