"""Unmatched jobs: those under our keys in the scheduler that no open attempt accounts for.

An unknown one, as after restoring a backup, becomes a submitted attempt and is settled like any other.
A stray one has outlived its attempt, so no handler watches it, and it is cancelled.
"""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cluster_state.commands import CommandMissing, NoAnswer
from galaxy_runner.attempts.attempt import Attempt, Billing, split_external_id
from galaxy_runner.attempts.backend import NO_HANDLER, FoundJob, FoundJobs, Scope, Token
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.attempts.store import Summary
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.galaxy_database import Origin
from galaxy_runner.reconcile.report import CANCEL_REMEDY, DifferenceKind, difference_of

_NO_ACCOUNTING_NOTE = "Slurm keeps no accounting here, so charges were not compared with `sacct`."
# Either bounds what one `sacct` returns, and so the memory of a run.
_WINDOW_SECONDS = 86_400
_ATTEMPTS_PER_WINDOW = 10_000
_NOT_ENDED = dict.fromkeys(
    ("outcome", "usage_source", "runs", "ended_at", "deadline_at", "cost", "closed_at")
)
_PAYER_FIELDS = ("billing", "user_id", "project", "machine", "seconds", "price")
# These tell a wrapped runner's run from the others of its job.
_RUN_FIELDS = ("runner", "destination", "generation", "sent_at", "resources")


@dataclass
class UnmatchedJobs:
    """What a search of the scheduler found, all by key."""

    # From a submission of which the books have no record.
    unknown: dict[str, FoundJob] = field(default_factory=dict)
    # Queued or running, although the attempt has ended.
    stray: set[str] = field(default_factory=set)
    # Given nodes, although the attempt closed without a Slurm job.
    late: dict[str, FoundJob] = field(default_factory=dict)
    is_complete: bool = True
    # Neither its commands nor any recent job in it.
    has_no_slurm: bool = False
    # For the jobs of wrapped runners.
    is_galaxy_searched: bool = False

    def are_all(self, context: Context) -> bool:
        """Whether a job that was not seen does not exist."""
        if not context.has_wrapped_runners:
            return self.is_complete
        context.note_lack_of_galaxy()
        return self.is_galaxy_searched and (self.is_complete or self.has_no_slurm)


def find_unmatched_jobs(context: Context, since: float) -> UnmatchedJobs:
    unmatched = UnmatchedJobs()
    known_uids, clusters = context.store.users_and_clusters(since)
    uids = {uid for uid in known_uids if context.can_see(uid)}
    unmatched.is_complete = uids == known_uids
    are_known = partial(_are_known, context)
    for cluster in clusters or {None}:
        scope = Scope(context.store.installation, uids, cluster)
        try:
            _classify_all(context, context.search.current_jobs(scope), unmatched, is_queue=True)
            for start, end in _windows(context, since):
                if (found := context.search.past_jobs(scope, start, end, are_known)) is None:
                    context.report.note(_NO_ACCOUNTING_NOTE)
                    break
                _classify_all(context, found, unmatched)
        except NoAnswer as silence:
            unmatched.has_no_slurm = not clusters and isinstance(silence, CommandMissing)
            if not unmatched.has_no_slurm:
                context.report.note_silence(silence)
            unmatched.is_complete = False
    return unmatched


def _windows(context: Context, since: float) -> Iterator[tuple[float, float | None]]:
    start, now = math.floor(since), time.time()
    # Books restored from an old backup have a gap that reaches back beyond the period. Where the site was
    # only idle, Slurm has nothing for it either.
    is_routine = context.options.since is None
    asked_from = min(start, context.store.last_activity_before(since)) if is_routine else start
    while True:
        context.progress("Slurm's history", start - since, now - since)
        crowded_at = context.store.created_at_after(start, _ATTEMPTS_PER_WINDOW) or math.inf
        end = max(start + 1, math.floor(min(start + _WINDOW_SECONDS, crowded_at)))
        if end >= now - 1:
            break
        # `sacct` counts whole seconds, and leaves out a job that became eligible in the last.
        yield asked_from, end + 1
        asked_from = start = end
    yield min(asked_from, now - 1), None


def _are_known(context: Context, tokens: list[Token]) -> bool:
    """Whether these jobs' records could tell `_classify` nothing, as is nearly always so."""
    summaries = context.store.summaries({token.key for token in tokens})
    return all(
        (known := summaries.get(key)) is not None
        and known.external_id is not None
        and submission <= known.submissions
        for key, submission in tokens
    )


def _classify_all(
    context: Context, found: FoundJobs, unmatched: UnmatchedJobs, is_queue: bool = False
) -> None:
    """Match a listing with the attempts. They are read after it, so a job sent a moment ago is known."""
    for key, problem in found.problems:
        context.note_bad_record(key, problem)
    summaries = context.store.summaries({job.key for job in found.jobs})
    for job in found.jobs:
        with context.isolated(job.key):
            _classify(job, summaries.get(job.key), unmatched, is_queue)


def _classify(job: FoundJob, known: Summary | None, unmatched: UnmatchedJobs, is_queue: bool) -> None:
    key = job.key
    if known is None or job.submission > known.submissions:
        # A handler on restored books takes our job for the last runner's. It is charged once that is over.
        if known is None or known.billing != Billing.INHERITED or known.closed_at is not None:
            rival = unmatched.unknown.get(key)
            if rival is None or _claim_to_be_the_job(job) > _claim_to_be_the_job(rival):
                unmatched.unknown[key] = job
    elif known.outcome is not None:
        if is_queue and not job.has_ended:
            unmatched.stray.add(key)
        if known.external_id is None and known.billing == Billing.CHARGED and job.has_started:
            rival = unmatched.late.get(key)
            if rival is None or job.read_run().seconds > rival.read_run().seconds:
                unmatched.late[key] = job


def _claim_to_be_the_job(job: FoundJob) -> tuple[int, bool, int]:
    return job.submission, not job.has_ended, job.read_run().seconds


def compare_unknown_jobs(context: Context, unknown: dict[str, FoundJob]) -> None:
    with context.noting_silence():
        for done, (key, job) in enumerate(unknown.items()):
            context.progress("Jobs that the books do not know", done, len(unknown))
            with context.isolated(key):
                known = next(iter(context.load([key])), None)
                if key not in context.bad_keys and not (known and known.submissions >= job.submission):
                    message = f"Slurm has the job {job.name} ({job.state}), and the books do not."
                    record_unknown(context, _attempt_from(context, job), known, message)


def record_unknown(context: Context, attempt: Attempt, known: Attempt | None, message: str) -> None:
    """`attempt` is as the job's records have it, and `known` is what the books have under its key."""
    key = attempt.key
    remedy = "--fix takes it into the books, and charges it if it is a paying job."
    fix = None
    if known and known.billing is not Billing.INHERITED and _has_same_payer(known, attempt):
        fix = partial(_reopen, context, known, attempt)
    elif booking := context.bank.bookings([key]).get(key):
        paid = replace(attempt, **vars(booking.payer), billing=Billing.CHARGED, price=booking.held_credits)
        paid = _rated_at(paid, context.bank.held_run(key).resources.destination)
        fix = partial(_enter, context, paid, known)
    elif origin := _origin(context, attempt):
        fix = partial(_enter_from_galaxy, context, attempt, known, origin)
    elif attempt.billing is Billing.FREE:
        fix = partial(_enter, context, attempt, known)
    else:
        remedy = (
            "Its user is not known. Give the --galaxy-database that ran it, or name the payer with "
            f"`bursar reserve {key} -p {attempt.project} -u EMAIL --cpus 1 --seconds 0`. Then run --fix."
        )
    if attempt.created_at < context.report.since:
        context.report.note(
            "The books lack jobs from before this period, as after a restore. Give --all until none is left."
        )
    context.record(difference_of(attempt, DifferenceKind.UNKNOWN_JOB, message, remedy), fix)


def _has_same_payer(known: Attempt, found: Attempt) -> bool:
    """A handler on restored books may have given the key to an attempt that it never sent."""
    return not found.runner or (known.billing, known.project) == (found.billing, found.project)


def _attempt_from(context: Context, job: FoundJob) -> Attempt:
    """The attempt, as far as the key and the scheduler's record tell."""
    run, cluster = job.read_run(), split_external_id(job.external_id)[1]
    job_key, _, number = job.key.rpartition("-")
    _, id_tag, stamp = job_key.split("-")
    galaxy_id = id_tag.partition("_")[0]
    return Attempt(
        job_key=job_key,
        number=int(number),
        state=State.SUBMITTED,
        billing=Billing.CHARGED if job.project else Billing.FREE,
        handler=NO_HANDLER,
        created_at=int(stamp, 16) / 1000,
        directory=job.directory,
        unix_uid=job.unix_uid,
        galaxy_job_id=int(galaxy_id) if galaxy_id.isdecimal() else None,
        project=job.project,
        machine=context.config.bank.machine,
        native_spec=context.search.sizing_options(job) if context.options.fix else "",
        reasons=("Found in Slurm by `bursar reconcile`.",),
        resources=run.resources,
        # Its own limit is not among what Slurm is asked for.
        seconds=run.seconds + (0 if job.has_ended else context.config.defaults.seconds),
        clusters=(cluster,) if cluster else (),
        submissions=job.submission,
        external_id=job.external_id,
    )


def _rated_at(attempt: Attempt, destination: str | None) -> Attempt:
    assert attempt.resources is not None
    return replace(attempt, resources=replace(attempt.resources, destination=destination))


def _origin(context: Context, attempt: Attempt) -> Origin | None:
    job_id, vouching = attempt.galaxy_job_id, context.people.vouching()
    origin = context.ask_galaxy(lambda galaxy: galaxy.origin(job_id, vouching)) if job_id else None
    return origin if origin and origin.job.is_job_of(attempt) else None


def _enter_from_galaxy(context: Context, attempt: Attempt, known: Attempt | None, origin: Origin) -> None:
    people = context.people
    user = people.identify(origin.user) if origin.user else people.anonymous()
    destination = attempt.destination or origin.destination
    attempt = replace(attempt, user_id=user.id, tool=origin.tool, destination=destination)
    if attempt.billing is Billing.CHARGED:
        attempt = _rated_at(attempt, destination or None)
        # First, so that a payer whom the bank denies leaves no attempt that could never be settled.
        attempt = replace(attempt, price=context.restore_hold(attempt).held_credits)
    _enter(context, attempt, known)


def _enter(context: Context, attempt: Attempt, inherited: Attempt | None) -> None:
    if inherited is None:
        context.store.add(attempt)
    else:
        _reopen(context, inherited, attempt, **{name: getattr(attempt, name) for name in _PAYER_FIELDS})


def _reopen(context: Context, known: Attempt, found: Attempt, **changes: Any) -> None:
    if found.runner:
        changes |= {name: getattr(found, name) for name in _RUN_FIELDS}
    changes.setdefault("resources", known.resources or found.resources)
    context.store.move(
        known,
        Transition.REOPEN,
        handler=NO_HANDLER if known.outcome else known.handler,
        submissions=found.submissions,
        external_id=found.external_id,
        native_spec=known.native_spec or found.native_spec,
        **_NOT_ENDED,
        **changes,
    )


def compare_stray_jobs(context: Context, keys: Collection[str]) -> None:
    attempts = {
        attempt.key: attempt for attempt in context.load(keys) if attempt.outcome and not attempt.runner
    }
    found: list[tuple[Attempt, str]] = []
    live = found
    with context.noting_silence():
        # Asked again, since a job may have ended and been settled since the first listing.
        found = live = _live_jobs(context, attempts)
        if found and context.options.fix:
            attempts = {attempt.key: attempt for attempt, _ in found}
            cancelled = [replace(attempt, external_id=job_id) for attempt, job_id in found]
            for _ in context.retries("Waiting for cancelled jobs", context.options.wait_seconds):
                context.backend.cancel(live)
                live = _live_jobs(context, attempts)
                # What these jobs used is compared later in this run.
                if not live and context.search.has_recorded_ends(cancelled):
                    break
    live_ids = {job_id for _, job_id in live}
    for attempt, job_id in found:
        message = f"Slurm still has this job, although its attempt is {attempt.state.shown}."
        difference = difference_of(attempt, DifferenceKind.STRAY_JOB, message, CANCEL_REMEDY)
        context.record(replace(difference, slurm_job_id=job_id, fixed=job_id not in live_ids))


def _live_jobs(context: Context, attempts: dict[str, Attempt]) -> list[tuple[Attempt, str]]:
    poll = context.search.live_jobs(attempts.values())
    for key, problem in poll.problems.items():
        context.note_bad_record(key, problem)
    return [(attempts[key], job_id) for key, job_ids in poll.live_jobs.items() for job_id in job_ids]
