"""One run. Each stage sees what the ones before it mended, so a second run finds nothing."""

import time
from typing import Any

from accounting.bank import Unreachable
from galaxy_runner.attempts.backend import CLOCK_MARGIN_SECONDS, Backend, JobSearch
from galaxy_runner.attempts.site import spool_of
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.reconcile.charges import compare_charges
from galaxy_runner.reconcile.findings import Difference, Kind, Report
from galaxy_runner.reconcile.gold import compare_with_gold, finish_in_gold
from galaxy_runner.reconcile.holds import compare_holds, holds_without_open_attempts
from galaxy_runner.reconcile.inquiry import Inquiry, Options
from galaxy_runner.reconcile.open_attempts import compare_open_attempts
from galaxy_runner.reconcile.purged_users import compare_purged_users
from galaxy_runner.reconcile.search import search_slurm
from galaxy_runner.reconcile.stray_jobs import compare_stray_jobs
from galaxy_runner.reconcile.unknown_jobs import compare_unknown_jobs

# Long enough for a weekend on which nothing ran it.
ROUTINE_SECONDS = 3 * 86_400


def reconcile(
    config: Config, books: Books, backend: Backend[Any], search: JobSearch, options: Options
) -> Report:
    """Raises Unreachable only if the database is down from the start; later silence is in the report."""
    inquiry = Inquiry(config, books, backend, search, options)
    inquiry.report.since = since = _start_of_period(inquiry)
    inquiry.ask_galaxy(lambda galaxy: galaxy.check())
    try:
        _compare(inquiry, since)
        compare_purged_users(inquiry, books.database)
    except Unreachable as outage:
        inquiry.report.note_silence(outage)
    return inquiry.report


def _start_of_period(inquiry: Inquiry) -> float:
    options = inquiry.options
    routine = time.time() - ROUTINE_SECONDS
    if options.everything:
        return min(routine, inquiry.queries.start_of_history() - CLOCK_MARGIN_SECONDS)
    return routine if options.since is None else options.since


def _compare(inquiry: Inquiry, since: float) -> None:
    finish_in_gold(inquiry)
    loose_holds = holds_without_open_attempts(inquiry)
    # However old, a hold is released only once Slurm has been searched for its job.
    search_from = min([since, *(hold.held_at - CLOCK_MARGIN_SECONDS for hold in loose_holds)])
    sightings = search_slurm(inquiry, search_from)
    compare_unknown_jobs(inquiry, sightings.unknown)
    compare_stray_jobs(inquiry, sightings.undead - sightings.unknown.keys())
    compare_open_attempts(inquiry)
    compare_charges(inquiry, since, sightings.late)
    compare_holds(inquiry, [hold.key for hold in loose_holds], sightings)
    compare_with_gold(inquiry, since, sightings)
    _hand_back_parked_jobs(inquiry)
    _name_rejected_outcomes(inquiry)


def _hand_back_parked_jobs(inquiry: Inquiry) -> None:
    parked = inquiry.ask_galaxy(lambda galaxy: galaxy.parked_jobs()) or {}
    live_handlers = inquiry.queries.live_handlers()
    stranded = {job_id: handler for job_id, handler in parked.items() if handler not in live_handlers}
    is_fixed = False
    if stranded and inquiry.options.fix:
        is_fixed = bool(inquiry.ask_galaxy(lambda galaxy: galaxy.hand_back(stranded)))
    for job_id, handler in sorted(stranded.items()):
        message = f"It waits in Galaxy for the handler {handler}, which is not running with this runner."
        remedy = "--fix makes it a new job again, for whichever runner that handler starts with."
        inquiry.record(Difference(Kind.PARKED_JOB, None, message, remedy, job_id, fixed=is_fixed))


def _name_rejected_outcomes(inquiry: Inquiry) -> None:
    for entry in spool_of(inquiry.config).rejected_entries():
        message = f"{entry} holds an outcome that is damaged, or whose attempt was not in the database."
        remedy = "Check the attempt with `bursar jobs KEY`, then delete the file."
        inquiry.record(Difference(Kind.BAD_RECORD, entry.stem, message, remedy))
