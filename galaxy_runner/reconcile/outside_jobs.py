"""Destinations whose jobs run outside the books. A site may mean that, so each is reported only once."""

import time

from galaxy_runner.attempts import turns
from galaxy_runner.policy.wording import counted
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.report import Difference, DifferenceKind
from galaxy_runner.reconcile.shares import Standing, read_shares

_REMEDY = (
    "`bursar check` says how to charge such jobs. "
    "If they are meant to be outside, do nothing: this is not listed again once --fix has seen it."
)


def compare_shares(context: Context) -> None:
    database, report = context.books.database, context.report
    shares = context.ask_galaxy(
        lambda galaxy: read_shares(context.config, database, galaxy, report.since, time.time())
    )
    if shares is None:
        return
    report.shares = shares.facts()
    if shares.places:
        report.note(f"In this period {shares.total.in_words()}.")
    unknown_ids = {each.galaxy_job_id for each in report.remaining if each.kind is DifferenceKind.UNKNOWN_JOB}
    for (destination, runner), tally in shares.ranked():
        task = f"outside the books: {destination} at {runner}"
        was_told = turns.taken_at(database, task) is not None
        if tally.is_escaping and not was_told and tally.last_unbooked_id not in unknown_ids:
            message = (
                f"Destination {destination or '(no id)'} ran {counted(tally.jobs[Standing.OUTSIDE], 'job')} "
                f"through the runner {runner}, with no attempt and no charge. This is the latest."
            )
            context.record(
                Difference(DifferenceKind.OUTSIDE_BOOKS, None, message, _REMEDY, tally.last_unbooked_id)
            )
            if context.options.fix:
                turns.swap(database, task, None, time.time())
        elif tally.last_booked_id and not tally.is_escaping and was_told and context.options.fix:
            # So that it is reported anew if it leaves the books again.
            turns.forget(database, task)
