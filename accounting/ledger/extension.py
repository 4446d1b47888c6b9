"""Another end date for the hours of a project's own accounts, or for those that an allowance has given.

An allocation that has not ended gets the new date itself, so that its holds and refunds last as long.
What has expired is moved to a new one, since past statements must not change.
"""

from sqlalchemy import ColumnElement, Connection, Select, exists, select

from accounting.allocations import FOREVER, Allocation, Period
from accounting.allowances import Allowance
from accounting.changes import Edit
from accounting.database import in_batches
from accounting.ledger.accounts import is_personal_in
from accounting.ledger.allowances import entered_for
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
    """What only an allowance has given is left to that allowance."""
    connection, now = edit.connection, int(edit.now)
    _lock_project(connection, project)
    for each in extendable(connection, project, ends_at, now):
        lock_accounts(connection, [each.account_id])
        if each.ends_at > now:
            _set_end(connection, each, ends_at)
        else:
            posting = Posting(connection, now, [each.account_id], edit.actor, with_ended=True)
            source = posting.allocations[each.id]
            target = posting.allocation_for(each.account_id, Period(0, ends_at))
            posting.move(EntryKind.TRANSFER, source, target, max(source.free, 0))
            posting.write()
        edit.record(
            "end date moved", {"ends_at": each.ends_at}, {"ends_at": ends_at}, account_id=each.account_id
        )


def move_to_new_end(edit: Edit, old: Allowance, new: Allowance) -> None:
    """For what the allowance has given for the present period."""
    connection, now = edit.connection, int(edit.now)
    target = new.period_at(now)
    source = target and old.period_at(target.starts_at)
    if not (target and source) or source == target:
        return
    if old.is_for_each_member:
        # Or a member could draw on the old terms meanwhile, and be passed over.
        _lock_project(connection, old.project or "")
    for entered in entered_for(connection, old, source):
        lock_accounts(connection, [entered.account_id])
        posting = Posting(connection, now, [entered.account_id], edit.actor, with_ended=True)
        allocation = posting.allocations[entered.allocation_id]
        if allocation.ends_at > now and not (entered.other_credits or allocation.credit_limit):
            _set_end(connection, allocation, target.ends_at)
            continue
        # What was spent counts as the hours that now end sooner, so that no others lapse early.
        kept = entered.other_credits if target.ends_at < source.ends_at else 0
        posting.redate(new, allocation, target, min(allocation.free - kept, entered.credits))
        posting.write()


def _set_end(connection: Connection, allocation: Allocation, ends_at: int) -> None:
    connection.execute(allocations.update().filter_by(id=allocation.id).values(ends_at=ends_at))


def _lock_project(connection: Connection, project: str) -> None:
    """All its accounts at once, which keeps the order of locks. Every member's hold needs the shared one."""
    for batch in in_batches(connection.scalars(_accounts_of(project).order_by(accounts.c.id)).all()):
        lock_accounts(connection, batch)


def _accounts_of(project: str) -> Select[tuple[int]]:
    return select(accounts.c.id).where((accounts.c.name == project) | is_personal_in(project))


def _is_own(project: str) -> ColumnElement[bool]:
    has_entry = exists().where(journal.c.allocation_id == allocations.c.id, MOVES_CREDITS)
    is_given = has_entry.where(journal.c.allowance_id.is_not(None))
    is_renewed = has_entry.where(journal.c.kind == EntryKind.RENEWAL.value)
    has_deposit = has_entry.where(journal.c.kind == EntryKind.DEPOSIT.value, journal.c.allowance_id.is_(None))
    return allocations.c.account_id.in_(_accounts_of(project)) & (~is_given | (has_deposit & ~is_renewed))
