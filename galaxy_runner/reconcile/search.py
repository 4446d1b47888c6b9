"""Goes through Slurm's queue and history for jobs of ours that the attempts do not account for."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Billing
from galaxy_runner.attempts.backend import FoundJob, FoundJobs, Scope, Token
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.queries import Summary

NO_ACCOUNTING_NOTE = "Slurm keeps no accounting here, so charges were not compared with `sacct`."
# Either bounds what one `sacct` returns, and so the memory of a run.
_WINDOW_SECONDS = 86_400
_ATTEMPTS_PER_WINDOW = 10_000


@dataclass
class Sightings:
    """All by key."""

    # From a submission of which the books have no record.
    unknown: dict[str, FoundJob] = field(default_factory=dict)
    # Queued or running, although the attempt has ended.
    undead: set[str] = field(default_factory=set)
    # Given nodes, although the attempt closed without a Slurm job.
    late: dict[str, FoundJob] = field(default_factory=dict)
    # Only then does a job that was not seen not exist.
    is_complete: bool = True


def search_slurm(inquiry: Inquiry, since: float) -> Sightings:
    sightings = Sightings()
    known_uids, clusters = inquiry.queries.places(since)
    uids = {uid for uid in known_uids if inquiry.can_see(uid)}
    sightings.is_complete = uids == known_uids
    are_known = partial(_are_known, inquiry)
    for cluster in clusters or {None}:
        scope = Scope(inquiry.store.installation, uids, cluster)
        try:
            _sift(inquiry, inquiry.search.current_jobs(scope), sightings, is_queue=True)
            for start, end in _windows(inquiry, since):
                if (found := inquiry.search.past_jobs(scope, start, end, are_known)) is None:
                    inquiry.report.note(NO_ACCOUNTING_NOTE)
                    break
                _sift(inquiry, found, sightings)
        except NoAnswer as silence:
            inquiry.report.note_silence(silence)
            sightings.is_complete = False
    return sightings


def _windows(inquiry: Inquiry, since: float) -> Iterator[tuple[float, float | None]]:
    start, now = math.floor(since), time.time()
    # Books restored from an old backup have a gap that reaches back beyond the period. Where the site was
    # only idle, Slurm has nothing for it either.
    is_routine = inquiry.options.since is None
    asked_from = min(start, inquiry.queries.last_activity_before(since)) if is_routine else start
    while True:
        inquiry.options.progress("Slurm's history", start - since, now - since)
        crowded_at = inquiry.queries.created_at_after(start, _ATTEMPTS_PER_WINDOW) or math.inf
        end = max(start + 1, math.floor(min(start + _WINDOW_SECONDS, crowded_at)))
        if end >= now - 1:
            break
        # `sacct` counts whole seconds, and leaves out a job that became eligible in the last.
        yield asked_from, end + 1
        asked_from = start = end
    yield min(asked_from, now - 1), None


def _are_known(inquiry: Inquiry, tokens: list[Token]) -> bool:
    """Whether these jobs' records could tell `_classify` nothing, as is nearly always so."""
    summaries = inquiry.queries.summaries({token.key for token in tokens})
    return all(
        (known := summaries.get(key)) is not None
        and known.external_id is not None
        and submission <= known.submissions
        for key, submission in tokens
    )


def _sift(inquiry: Inquiry, found: FoundJobs, sightings: Sightings, is_queue: bool = False) -> None:
    """The attempts are read after the listing, so a job sent a moment ago is known."""
    for key, problem in found.problems:
        inquiry.note_trouble(key, problem)
    summaries = inquiry.queries.summaries({job.key for job in found.jobs})
    for job in found.jobs:
        with inquiry.isolated(job.key):
            _classify(job.key, job, summaries.get(job.key), sightings, is_queue)


def _classify(key: str, seen: FoundJob, known: Summary | None, sightings: Sightings, is_queue: bool) -> None:
    if known is None or seen.submission > known.submissions:
        # A handler on restored books takes our job for the last runner's. It is charged once that is over.
        if known is None or known.billing != Billing.INHERITED or known.closed_at is not None:
            rival = sightings.unknown.get(key)
            if rival is None or _claim_to_be_the_job(seen) > _claim_to_be_the_job(rival):
                sightings.unknown[key] = seen
    elif known.outcome is not None:
        if is_queue and not seen.has_ended:
            sightings.undead.add(key)
        if known.external_id is None and known.billing == Billing.CHARGED and seen.has_started:
            rival = sightings.late.get(key)
            if rival is None or seen.read_run().seconds > rival.read_run().seconds:
                sightings.late[key] = seen


def _claim_to_be_the_job(seen: FoundJob) -> tuple[int, bool, int]:
    return seen.submission, not seen.has_ended, seen.read_run().seconds
