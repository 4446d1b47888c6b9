"""Runs that Galaxy has noted as free, since their jobs ran again, and that restored books would charge."""

from collections.abc import Collection
from functools import partial

from sqlalchemy import select

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.settlement import settle
from galaxy_runner.attempts.states import OPEN_STATES, UNSENT_STATES
from galaxy_runner.attempts.store import in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.waivers import waive
from galaxy_runner.galaxy_tables import RUNS_AGAIN, read_noted_keys
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from galaxy_runner.reconcile.report import DifferenceKind, difference_of

_MESSAGE = "Its job ran again at the site's size, so this run is free, and the books do not have it so."
_REMEDY = "--fix releases its hold, or takes its charge back."


def compare_free_runs(context: Context) -> None:
    keys = context.ask_galaxy(lambda galaxy: _noted_keys(galaxy, _jobs_in_doubt(context)))
    # After Galaxy is asked, since a handler stores the waiver before the note, if need be in the spool.
    if keys and context.options.fix:
        context.spool.replay(context.store)
    for attempt in context.load(keys or ()):
        if not attempt.is_waived and attempt.state not in UNSENT_STATES:
            difference = difference_of(attempt, DifferenceKind.WRONG_CHARGE, _MESSAGE, _REMEDY)
            context.record(difference, partial(_make_free, context, attempt))


def _jobs_in_doubt(context: Context) -> set[int]:
    """Those with a learned size, and those whose request is not known, as only Slurm had them."""
    column = attempts.c
    may_be_free = (
        column.site_memory_mb.is_not(None) | column.site_seconds.is_not(None) | (column.request == {})
    )
    query = select(column.galaxy_job_id).where(may_be_free, column.waived_seconds.is_(None))
    return {
        job_id
        for period in (in_states(*OPEN_STATES), column.closed_at >= context.report.since)
        for (job_id,) in context.books.database.rows(query.where(period))
        if isinstance(job_id, int)
    }


def _noted_keys(galaxy: GalaxyDatabase, job_ids: Collection[int]) -> list[str]:
    with galaxy.reading() as connection:
        return [key for _, key in read_noted_keys(connection, job_ids, RUNS_AGAIN)]


def _make_free(context: Context, attempt: Attempt) -> None:
    settle(context.store, context.bank, waive(context.store, attempt))
