"""Goes through Slurm's queue and history for jobs of ours that the attempts do not account for."""

import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from cluster_state.commands import NoAnswer
from cluster_state.slurm.jobs import NoAccounting, list_history, list_history_names, list_queue
from cluster_state.slurm.records import JobRecord, Listing
from galaxy_runner.attempts.attempt import Billing, is_key_of, join_external_id
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.queries import Summary
from galaxy_runner.slurm.queries import key_in

NO_ACCOUNTING_NOTE = "Slurm keeps no accounting here, so charges were not compared with `sacct`."
# Either bounds what one `sacct` returns, and so the memory of a run.
_WINDOW_SECONDS = 86_400
_ATTEMPTS_PER_WINDOW = 10_000


@dataclass(frozen=True)
class Sighting:
    record: JobRecord
    cluster: str | None

    @property
    def slurm_job_id(self) -> str:
        return join_external_id(self.record.job_id, self.cluster)

    @property
    def submission(self) -> int:
        """Which of its attempt's submissions the job came from."""
        return _submission_in(self.record.name)


@dataclass
class Sightings:
    """All by key."""

    # From a submission of which the books have no record.
    unknown: dict[str, Sighting] = field(default_factory=dict)
    # Queued or running, although the attempt has ended.
    undead: set[str] = field(default_factory=set)
    # Given nodes, although the attempt closed without a Slurm job.
    late: dict[str, Sighting] = field(default_factory=dict)
    # Only then does a job that was not seen not exist.
    is_complete: bool = True


def search_slurm(inquiry: Inquiry, since: float) -> Sightings:
    sightings = Sightings()
    known_uids, clusters = inquiry.queries.places(since)
    uids = {uid for uid in known_uids if inquiry.visibility.shows(uid)}
    sightings.is_complete = uids == known_uids
    uids.add(os.getuid())
    for cluster in clusters or {None}:
        try:
            _sift(inquiry, list_queue(uids, cluster), cluster, sightings, is_queue=True)
            for start, end in _windows(inquiry, since):
                if not _are_accounted_for(inquiry, list_history_names(uids, start, cluster, until=end)):
                    _sift(inquiry, list_history(uids, start, cluster, until=end), cluster, sightings)
        except NoAccounting:
            inquiry.report.note(NO_ACCOUNTING_NOTE)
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


def _are_accounted_for(inquiry: Inquiry, names: list[str]) -> bool:
    """Whether these jobs' records could tell `_classify` nothing, as is nearly always so."""
    ours = [name for name in names if inquiry.store.installation in name]
    summaries = inquiry.queries.summaries({key_in(name) for name in ours})
    return all(
        (known := summaries.get(key_in(name))) is not None
        and known.external_id is not None
        and _submission_in(name) <= known.submissions
        for name in ours
    )


def _submission_in(job_name: str) -> int:
    number = job_name.rpartition("::")[2].partition(".")[2]
    return int(number) if number.isdecimal() else 1


def _sift(
    inquiry: Inquiry, listing: Listing, cluster: str | None, sightings: Sightings, is_queue: bool = False
) -> None:
    """The attempts are read after the listing, so a job sent a moment ago is known."""
    installation = inquiry.store.installation
    for line in listing.unreadable_lines:
        if match := re.search(rf"\b{re.escape(installation)}-[\w-]*", line):
            key = match[0] if is_key_of(installation, match[0]) else None
            inquiry.note_trouble(key, f"Slurm's line about it cannot be read: {line[:300]!r}")
    ours = [(key, each) for each in listing.records if is_key_of(installation, key := key_in(each.name))]
    summaries = inquiry.queries.summaries({key for key, _ in ours})
    for key, record in ours:
        with inquiry.isolated(key):
            _classify(key, Sighting(record, cluster), summaries.get(key), sightings, is_queue)


def _classify(key: str, seen: Sighting, known: Summary | None, sightings: Sightings, is_queue: bool) -> None:
    if known is None or seen.submission > known.submissions:
        # A handler on restored books takes our job for the last runner's. It is charged once that is over.
        if known is None or known.billing != Billing.INHERITED or known.closed_at is not None:
            rival = sightings.unknown.get(key)
            if rival is None or _claim_to_be_the_job(seen) > _claim_to_be_the_job(rival):
                sightings.unknown[key] = seen
    elif known.outcome is not None:
        if is_queue and not seen.record.has_ended:
            sightings.undead.add(key)
        if known.external_id is None and known.billing == Billing.CHARGED and seen.record.was_allocated:
            rival = sightings.late.get(key)
            if rival is None or seen.record.elapsed_seconds > rival.record.elapsed_seconds:
                sightings.late[key] = seen


def _claim_to_be_the_job(seen: Sighting) -> tuple[int, bool, int]:
    return seen.submission, not seen.record.has_ended, seen.record.elapsed_seconds
