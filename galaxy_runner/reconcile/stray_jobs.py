"""Cancels jobs that are live in Slurm although their attempts have ended. No handler watches those."""

from collections.abc import Collection
from dataclasses import replace

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.reconcile.findings import CANCEL_REMEDY, Difference, Kind
from galaxy_runner.reconcile.inquiry import Inquiry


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


def _cancel(
    inquiry: Inquiry, attempts: list[Attempt], live: dict[str, tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """Returns the jobs that are not known to have ended."""
    cancelled = [replace(each, external_id=job_id) for each in attempts for job_id in live[each.key]]
    try:
        for _ in inquiry.looks("Waiting for cancelled jobs", inquiry.options.wait_seconds):
            inquiry.backend.cancel((each, job_id) for each in attempts for job_id in live.get(each.key, ()))
            live = _live_jobs(inquiry, attempts)
            # What these jobs used is compared later in this run.
            if not live and inquiry.search.has_recorded_ends(cancelled):
                break
    except NoAnswer as silence:
        inquiry.report.note_silence(silence)
    return live


def _live_jobs(inquiry: Inquiry, attempts: Collection[Attempt]) -> dict[str, tuple[str, ...]]:
    poll = inquiry.search.live_jobs(attempts)
    for key, problem in poll.problems.items():
        inquiry.note_trouble(key, problem)
    return poll.live_jobs
