"""One run, stage by stage. Each sees what the ones before it fixed, so a second run finds nothing."""

import time
from functools import partial
from typing import Any

from accounting.bank import Unreachable
from accounting.people import GalaxyAccount, User
from galaxy_runner.attempts.backend import CLOCK_MARGIN_SECONDS, Backend, JobSearch
from galaxy_runner.attempts.erasure import erase_from_files, erase_person
from galaxy_runner.attempts.imported_jobs import Identity, ImportedJobs
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.reconcile.bookings import (
    compare_charges,
    compare_holds,
    compare_with_gold,
    finish_in_gold,
    holds_without_open_attempts,
)
from galaxy_runner.reconcile.context import Context, Options
from galaxy_runner.reconcile.free_runs import compare_free_runs
from galaxy_runner.reconcile.open_attempts import compare_open_attempts
from galaxy_runner.reconcile.outside_jobs import compare_shares
from galaxy_runner.reconcile.report import Difference, DifferenceKind, Report
from galaxy_runner.reconcile.unbooked_jobs import compare_hand_overs
from galaxy_runner.reconcile.unmatched_jobs import (
    compare_stray_jobs,
    compare_unknown_jobs,
    find_unmatched_jobs,
)

# Long enough for a weekend on which nothing ran it.
_ROUTINE_SECONDS = 3 * 86_400


def reconcile(
    config: Config, books: Books, backend: Backend[Any], search: JobSearch, options: Options
) -> Report:
    """Compare, and fix if asked. Raises Unreachable only if the database is down from the start."""
    context = Context(config, books, backend, search, options)
    context.report.since = _start_of_period(context)
    context.ask_galaxy(lambda galaxy: galaxy.check())
    try:
        _run_stages(context)
    except Unreachable as outage:
        context.report.note_silence(outage)
    return context.report


def _start_of_period(context: Context) -> float:
    options = context.options
    routine = time.time() - _ROUTINE_SECONDS
    if options.everything:
        return min(routine, context.store.start_of_history() - CLOCK_MARGIN_SECONDS)
    return routine if options.since is None else options.since


def _run_stages(context: Context) -> None:
    finish_in_gold(context)
    loose_holds = holds_without_open_attempts(context)
    # However old, a hold is released only once its job has been searched for.
    search_from = min([context.report.since, *(hold.held_at - CLOCK_MARGIN_SECONDS for hold in loose_holds)])
    unmatched = find_unmatched_jobs(context, search_from)
    compare_unknown_jobs(context, unmatched.unknown)
    unmatched.is_galaxy_searched = compare_hand_overs(context, search_from)
    compare_stray_jobs(context, unmatched.stray - unmatched.unknown.keys())
    compare_free_runs(context)
    compare_open_attempts(context)
    compare_charges(context, unmatched.late)
    compare_holds(context, [hold.key for hold in loose_holds], unmatched)
    compare_with_gold(context, unmatched)
    compare_shares(context)
    _hand_back_parked_jobs(context)
    _name_rejected_outcomes(context)
    _erase_purged_users(context)


def _hand_back_parked_jobs(context: Context) -> None:
    parked = context.ask_galaxy(lambda galaxy: galaxy.parked_jobs()) or {}
    live_handlers = context.store.live_handlers(time.time())
    stranded = {job_id: handler for job_id, handler in parked.items() if handler not in live_handlers}
    is_fixed = False
    if stranded and context.options.fix:
        is_fixed = bool(context.ask_galaxy(lambda galaxy: galaxy.hand_back(stranded)))
    for job_id, handler in sorted(stranded.items()):
        message = f"It waits in Galaxy for the handler {handler}, which is not running with this runner."
        remedy = "--fix makes it a new job again, for whichever runner that handler starts with."
        context.record(Difference(DifferenceKind.PARKED_JOB, None, message, remedy, job_id, fixed=is_fixed))


def _name_rejected_outcomes(context: Context) -> None:
    for entry in context.spool.rejected_entries():
        message = f"{entry} holds an outcome that is damaged, or whose attempt was not in the database."
        remedy = "Check the attempt with `bursar jobs KEY`, then delete the file."
        context.record(Difference(DifferenceKind.BAD_RECORD, entry.stem, message, remedy))


def _erase_purged_users(context: Context) -> None:
    purged = context.ask_galaxy(lambda galaxy: galaxy.purged_accounts())
    if not purged:
        return
    bound = {user.galaxy_user_id: user for user in context.people.everyone() if user.galaxy_user_id}
    found = [
        (user, account)
        for account in purged
        if (user := bound.get(account.id)) and not user.erased and user.is_tied_to(account)
    ]
    # Erasing cannot be undone, and an id alone would match in any Galaxy.
    is_our_galaxy = any(user.galaxy_created_at is None for user, _ in found) and _is_ours(context, bound)
    erased: list[User] = []
    for user, account in found:
        message = f"User {user.id} is still known here, and their account {account.id} is purged in Galaxy."
        if user.galaxy_created_at is not None or is_our_galaxy:
            remedy, fix = "--fix erases them.", partial(_erase, context, account, erased)
        else:
            remedy, fix = f"If this is the right Galaxy, run `bursar user erase {user.id}`.", None
        context.record(Difference(DifferenceKind.PURGED_USER, None, message, remedy), fix)
    has_erased_imports = _erase_purged_imports(context, purged, {account.id for _, account in found})
    if erased or has_erased_imports:
        erase_from_files(context.books.database, erased[-1] if erased else None)


def _erase_purged_imports(context: Context, purged: list[GalaxyAccount], users: set[int]) -> bool:
    """Of accounts that are not those of these `users` of the books. Whether any was erased."""
    imported = ImportedJobs(context.books.database)
    gone = {Identity(account.id, account.created_at) for account in purged if account.id not in users}
    found = sorted(gone.intersection(account.identity for account in imported.accounts()))
    for account in found:
        message = f"Account {account.galaxy_id} is purged in Galaxy, and its imported jobs are still here."
        difference = Difference(DifferenceKind.PURGED_USER, None, message, "--fix erases them.")
        context.record(difference, partial(imported.erase, account))
    return bool(found) and context.options.fix


def _is_ours(context: Context, bound: dict[int, User]) -> bool:
    """Whether most of the addresses in the books are those of the same accounts in this Galaxy."""
    accounts = context.ask_galaxy(lambda galaxy: galaxy.accounts(bound, context.people.vouching())) or {}
    alike = [each.address == bound[each.id].address for each in accounts.values() if each.address]
    return 2 * sum(alike) > len(alike)


def _erase(context: Context, account: GalaxyAccount, erased: list[User]) -> None:
    # What was given to the address after the purge is somebody else's, which this sets aside.
    user = context.people.identify(account)
    erased.append(erase_person(context.books, user, context.actor("purged in Galaxy")))
