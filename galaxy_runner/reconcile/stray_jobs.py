"""Cancels jobs that are live in Slurm although their attempts have ended. No handler watches those."""

import contextlib
from collections.abc import Collection
from dataclasses import replace

from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.reconcile.findings import CANCEL_REMEDY, Difference, Kind
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.slurm.queries import ask_accounting, ask_controllers, slurm_id_of


def compare_stray_jobs(inquiry: Inquiry, keys: Collection[str]) -> None:
    attempts = {attempt.key: attempt for attempt in inquiry.load(keys) if attempt.outcome}
    try:
        # Asked again, since a job may have ended and been settled since the first listing.
        found = live = _live_jobs(inquiry, attempts.values())
    except NoAnswer as silence:
        inquiry.report.note_silence(silence)
        return
    if found and inquiry.options.fix:
        live = _cancel(inquiry, [attempts[key] for key in found], found)
    for key, slurm_job_ids in found.items():
        attempt = attempts[key]
        for slurm_job_id in slurm_job_ids:
            message = f"Slurm still has this job, although its attempt is {attempt.state.shown}."
            difference = Difference(
                Kind.STRAY_JOB, key, message, CANCEL_REMEDY, attempt.galaxy_job_id, slurm_job_id
            )
            inquiry.record(replace(difference, fixed=slurm_job_id not in live.get(key, ())))


def _cancel(inquiry: Inquiry, attempts: list[Attempt], live: dict[str, list[str]]) -> dict[str, list[str]]:
    """Returns the jobs that are not known to have ended."""
    cancelled = [replace(each, external_id=job_id) for each in attempts for job_id in live[each.key]]
    try:
        for _ in inquiry.looks("Waiting for cancelled jobs", inquiry.options.wait_seconds):
            inquiry.backend.cancel((each, job_id) for each in attempts for job_id in live.get(each.key, ()))
            live = _live_jobs(inquiry, attempts)
            if not live and _is_accounted_for(cancelled):
                break
    except NoAnswer as silence:
        inquiry.report.note_silence(silence)
    return live


def _live_jobs(inquiry: Inquiry, attempts: Collection[Attempt]) -> dict[str, list[str]]:
    answers = ask_controllers(attempts)
    live: dict[str, list[str]] = {}
    for attempt in attempts:
        with inquiry.isolated(attempt.key):
            if ids := [slurm_id_of(row, attempt) for row in answers.records_of(attempt) if not row.has_ended]:
                live[attempt.key] = ids
    return live


def _is_accounted_for(cancelled: list[Attempt]) -> bool:
    """What these jobs used is compared later in this run, so `sacct` must have caught up."""
    history = ask_accounting(cancelled)
    with contextlib.suppress(NoAccounting, ValueError):
        return all(rows[-1].has_ended for each in cancelled if (rows := history.records_of(each)))
    return True
