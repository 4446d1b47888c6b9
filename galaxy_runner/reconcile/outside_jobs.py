"""Destinations whose jobs run outside the books. A site may mean that, so each is reported only once."""

import time

from sqlalchemy import select

from accounting.database import insert_if_absent
from galaxy_runner.attempts.tables import turns
from galaxy_runner.policy.wording import counted
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.report import Difference, DifferenceKind
from galaxy_runner.reconcile.shares import Standing, read_shares

_TOLD = "outside the books: "
_REMEDY = (
    "To charge such jobs, have the billing runner wrap that runner. "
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
    told = {task for (task,) in database.rows(select(turns.c.task).where(turns.c.task.startswith(_TOLD)))}
    unknown_ids = {each.galaxy_job_id for each in report.remaining if each.kind is DifferenceKind.UNKNOWN_JOB}
    for (destination, runner), tally in shares.ranked():
        task = f"{_TOLD}{destination} at {runner}"
        if tally.is_escaping and task not in told and tally.last_unbooked_id not in unknown_ids:
            message = (
                f"Destination {destination or '(no id)'} ran {counted(tally.jobs[Standing.OUTSIDE], 'job')} "
                f"through the runner {runner}, with no attempt and no charge. This is the latest."
            )
            context.record(
                Difference(DifferenceKind.OUTSIDE_BOOKS, None, message, _REMEDY, tally.last_unbooked_id)
            )
            if context.options.fix:
                with database.transaction() as connection:
                    insert_if_absent(connection, turns, task=task, taken_at=time.time())
        elif tally.last_booked_id and not tally.is_escaping and task in told and context.options.fix:
            # So that it is reported anew if it leaves the books again.
            with database.transaction() as connection:
                connection.execute(turns.delete().filter_by(task=task))
