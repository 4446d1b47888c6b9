"""Takes a Slurm job of ours into books that do not know it, as after restoring a backup.

It becomes a submitted attempt, which is then settled like any other.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt, Billing, split_external_id
from galaxy_runner.attempts.backend import FoundJob
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.reconcile.findings import Difference, Kind
from galaxy_runner.reconcile.galaxy_database import Origin
from galaxy_runner.reconcile.inquiry import OWN_HANDLER, Inquiry
from galaxy_runner.reconcile.mending import restore_hold

_NOT_ENDED = dict.fromkeys(
    ("outcome", "usage_source", "runs", "ended_at", "deadline_at", "cost", "closed_at")
)
_PAYER_FIELDS = ("billing", "user_id", "project", "machine", "seconds", "price")


def compare_unknown_jobs(inquiry: Inquiry, unknown: dict[str, FoundJob]) -> None:
    for done, (key, seen) in enumerate(unknown.items()):
        inquiry.options.progress("Jobs that the books do not know", done, len(unknown))
        with inquiry.isolated(key):
            known = next(iter(inquiry.load([key])), None)
            if key not in inquiry.troubled and not (known and known.submissions >= seen.submission):
                try:
                    _compare(inquiry, key, seen, known)
                except NoAnswer as silence:
                    inquiry.report.note_silence(silence)
                    return


def _compare(inquiry: Inquiry, key: str, seen: FoundJob, known: Attempt | None) -> None:
    attempt = _attempt_from(inquiry, key, seen)
    message = f"Slurm has the job {seen.name} ({seen.state}), and the books do not."
    remedy = "--fix takes it into the books, and charges it if it is a paying job."
    mend = None
    if known and known.billing is not Billing.INHERITED:
        mend = partial(_reopen, inquiry, known, attempt)
    elif booking := inquiry.bank.bookings([key]).get(key):
        paid = replace(attempt, **vars(booking.payer), billing=Billing.CHARGED, price=booking.held_credits)
        mend = partial(_enter, inquiry, paid, known)
    elif origin := _origin(inquiry, attempt):
        mend = partial(_enter_from_galaxy, inquiry, attempt, known, origin)
    elif attempt.billing is Billing.FREE:
        mend = partial(_enter, inquiry, attempt, known)
    else:
        remedy = (
            "Its user is not known. Give the --galaxy-database that ran it, or name the payer with "
            f"`bursar reserve {key} -p {attempt.project} -u EMAIL --cpus 1 --seconds 0`. Then run --fix."
        )
    if attempt.created_at < inquiry.report.since:
        inquiry.report.note(
            "The books lack jobs from before this period, as after a restore. Give --all until none is left."
        )
    difference = Difference(Kind.UNKNOWN_JOB, key, message, remedy, attempt.galaxy_job_id, seen.external_id)
    inquiry.record(difference, mend)


def _attempt_from(inquiry: Inquiry, key: str, seen: FoundJob) -> Attempt:
    """All that the key and Slurm's record tell."""
    run, cluster = seen.read_run(), split_external_id(seen.external_id)[1]
    job_key, _, number = key.rpartition("-")
    _, id_tag, stamp = job_key.split("-")
    galaxy_id = id_tag.partition("_")[0]
    return Attempt(
        job_key=job_key,
        number=int(number),
        state=State.SUBMITTED,
        billing=Billing.CHARGED if seen.project else Billing.FREE,
        handler=OWN_HANDLER,
        created_at=int(stamp, 16) / 1000,
        directory=seen.directory,
        unix_uid=seen.unix_uid,
        galaxy_job_id=int(galaxy_id) if galaxy_id.isdecimal() else None,
        project=seen.project,
        machine=inquiry.config.bank.machine,
        native_spec=inquiry.search.sizing_options(seen) if inquiry.options.fix else "",
        reasons=("Found in Slurm by `bursar reconcile`.",),
        resources=run.resources,
        # Its own limit is not among what Slurm is asked for.
        seconds=run.seconds + (0 if seen.has_ended else inquiry.config.defaults.seconds),
        clusters=(cluster,) if cluster else (),
        submissions=seen.submission,
        external_id=seen.external_id,
    )


def _origin(inquiry: Inquiry, attempt: Attempt) -> Origin | None:
    job_id, vouching = attempt.galaxy_job_id, inquiry.people.vouching()
    origin = inquiry.ask_galaxy(lambda galaxy: galaxy.origin(job_id, vouching)) if job_id else None
    return origin if origin and origin.job.is_job_of(attempt) else None


def _enter_from_galaxy(inquiry: Inquiry, attempt: Attempt, known: Attempt | None, origin: Origin) -> None:
    people = inquiry.people
    user = people.identify(origin.user) if origin.user else people.anonymous()
    attempt = replace(attempt, user_id=user.id, tool=origin.tool, destination=origin.destination)
    if attempt.billing is Billing.CHARGED:
        # First, so that a payer whom the bank denies leaves no attempt that could never be settled.
        attempt = replace(attempt, price=restore_hold(inquiry, attempt).held_credits)
    _enter(inquiry, attempt, known)


def _enter(inquiry: Inquiry, attempt: Attempt, inherited: Attempt | None) -> None:
    if inherited is None:
        inquiry.store.add(attempt)
    else:
        _reopen(inquiry, inherited, attempt, **{name: getattr(attempt, name) for name in _PAYER_FIELDS})


def _reopen(inquiry: Inquiry, known: Attempt, found: Attempt, **changes: Any) -> None:
    inquiry.store.move(
        known,
        Transition.REOPEN,
        handler=OWN_HANDLER if known.outcome else known.handler,
        submissions=found.submissions,
        external_id=found.external_id,
        native_spec=known.native_spec or found.native_spec,
        resources=known.resources or found.resources,
        **_NOT_ENDED,
        **changes,
    )
