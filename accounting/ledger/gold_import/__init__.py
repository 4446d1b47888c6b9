"""The import of Gold's database, in one transaction of the ledger and one snapshot of Gold."""

import time
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from accounting.allocations import balance_of
from accounting.bank import Actor
from accounting.daily_use import rebuild_use
from accounting.database import Database
from accounting.gold.store import lock_out_new_steps, note_import
from accounting.gold.tables import imports, steps
from accounting.ledger.gold_import.accounts import Account, AccountCopier, NameMap
from accounting.ledger.gold_import.bookings import BookingCopier, Progress, copy_funding, copy_jobs
from accounting.ledger.gold_import.funds import AllocationCopier
from accounting.ledger.gold_import.source import LIVE, Source, open_source, read_rates
from accounting.ledger.gold_import.target import ComparedAccount, ImportRefused, ImportReport, Target
from accounting.ledger.posting import Clock, read_allocations
from accounting.settings import Rates
from accounting.units import date_of

__all__ = ["ImportOptions", "ImportRefused", "ImportReport", "import_gold", "open_source"]

# The columns of `gbalance`, worked out by Gold's database and not from what was copied.
_ALLOCATED = f"""
    SELECT g_account AS account, sum(g_amount::text::numeric) AS amount,
        sum(g_credit_limit::text::numeric) AS credit_limit
    FROM g_allocation
    WHERE {LIVE} AND g_call_type = 'Normal' AND g_start_time <= %(now)s AND g_end_time > %(now)s
    GROUP BY g_account
"""
_RESERVED = """
    SELECT s.g_account AS account, sum(s.g_amount::text::numeric) AS reserved
    FROM g_reservation r JOIN g_reservation_allocation s ON s.g_reservation = r.g_id
    WHERE r.g_deleted <> 'True' AND s.g_deleted <> 'True'
        AND r.g_start_time <= %(now)s AND r.g_end_time > %(now)s
    GROUP BY s.g_account
"""


@dataclass(frozen=True)
class ImportOptions:
    actor: Actor
    default_project: str | None = None
    anonymous_user: str | None = None
    dry_run: bool = False
    progress: Progress = lambda done, total: None
    configured_rates: Rates = field(default_factory=Rates)
    clock: Clock = time.time


def import_gold(source: Source, database: Database, options: ImportOptions) -> ImportReport:
    """All or nothing, and once for a ledger. A dry run does all of it, and then takes it back."""
    options.actor.require_administrator("import Gold's books")
    report = ImportReport()
    with database.transaction(dry_run=options.dry_run) as connection:
        if not options.dry_run:
            lock_out_new_steps(connection)
        if connection.scalar(select(steps.c.key).limit(1)):
            raise ImportRefused("Some requests to Gold are unconfirmed. Run `bursar reconcile --fix` first.")
        # The first query fixes Gold's snapshot, so it comes only now that none of our requests can follow.
        fingerprint = source.fingerprint()
        now = int(options.clock())
        if note_import(connection, now, fingerprint):
            _copy(source, Target(connection, now, options.actor, report), options)
        else:
            report.imported_before_at = _earlier_import(connection, fingerprint)
    return report


def _earlier_import(connection: Connection, fingerprint: str) -> int:
    earlier = connection.execute(select(imports)).one()
    if earlier.fingerprint != fingerprint:
        raise ImportRefused(
            f"Gold was imported on {date_of(earlier.at)}, and "
            "credits have moved in it since, or this is another Gold. Nothing was imported again. Import "
            "into a new database, or enter the difference with `bursar deposit` and `bursar withdraw`."
        )
    return int(earlier.at)


def _copy(source: Source, target: Target, options: ImportOptions) -> None:
    target.report.rates = rates = read_rates(source, target.report, options.configured_rates)
    name_map = NameMap(source, target, options.anonymous_user)
    bookings = BookingCopier(target, name_map, rates)
    accounts = AccountCopier(source, target, name_map, options.default_project).copy()
    funds = AllocationCopier(source, target, name_map, accounts)
    copy_funding(source, target, funds)
    copy_jobs(source, target, funds, bookings, options.progress)
    bookings.copy_holds(source, funds)
    bookings.copy_own_keys(funds)
    bookings.note_owed()
    funds.close()
    target.flush()
    rebuild_use(target.connection)
    name_map.note_unused_users()
    _compare(source, target, accounts)


def _compare(source: Source, target: Target, accounts: dict[int, Account]) -> None:
    now = target.now
    allocated = {row.account: (row.amount, row.credit_limit) for row in source.rows(_ALLOCATED, now=now)}
    reserved = dict(source.rows(_RESERVED, now=now))
    differences = []
    for gold_id, account in accounts.items():
        theirs = [round(total or 0) for total in (*allocated.get(gold_id, (0, 0)), reserved.get(gold_id))]
        found = read_allocations(target.connection, [account.id], now)
        [ours] = balance_of({account.id: account.name}, found, now).accounts
        if (figures := [ours.amount, ours.credit_limit, ours.reserved]) != theirs:
            differences.append(f"{account.name} has {theirs} in Gold and would have {figures} here")
        totals = (ours.amount, ours.reserved, ours.credit_limit, ours.available)
        target.report.accounts.append(ComparedAccount(gold_id, account.gold_name, account.name, *totals))
    if differences:
        raise ImportRefused(
            f"Nothing was imported, since amount, credit limit and holds differ: {'; '.join(differences)}."
        )
