"""Bookings that no open attempt will see to: past charges, leftover holds, and Gold's own records."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from accounting.bank import Actor, Booking, BookingState, Run
from accounting.reports import Finding, Review
from accounting.units import describe_credits
from galaxy_runner.attempts.attempt import Attempt, UsageSource, is_key_of, split_external_id
from galaxy_runner.attempts.backend import FoundJob
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.reconcile.context import Context
from galaxy_runner.reconcile.report import Difference, DifferenceKind, describe_usage, difference_of
from galaxy_runner.reconcile.unmatched_jobs import UnmatchedJobs
from galaxy_runner.reconcile.wrapped_usage import contradicted


class _Used(NamedTuple):
    """What a job should pay for, by the best record that there is."""

    runs: tuple[Run, ...]
    restarts: int
    source: UsageSource | None
    # Whose word that is, with its verb.
    witness: str

    def __str__(self) -> str:
        return f"{self.witness} {describe_usage(self.runs)}"


def compare_charges(context: Context, late: dict[str, FoundJob]) -> None:
    """Compare the charges of closed attempts with the bank and the backend's records, a page at a time."""
    # A server that is down is not asked again for every page.
    silent_clusters: set[str | None] = set()
    without_history = 0
    for page in _closed_attempts(context, late):
        closed = [each for each in page if each.closed_at is not None]
        in_slurm = [each for each in closed if not (each.runner or each.is_waived)]
        history = context.backend.usage(
            [each for each in in_slurm if split_external_id(each.external_id or "")[1] not in silent_clusters]
        )
        silent_clusters.update(history.silent_clusters)
        for silence in history.unanswered:
            context.report.note_silence(silence)
        used = _used_by_wrapped(context, [each for each in closed if each.runner]) | {
            key: _Used(usage.runs, usage.restarts, UsageSource.ACCOUNTING, "`sacct` has")
            for key, usage in history.usage.items()
            if usage
        }
        used |= {
            each.key: _Used((), each.restarts, each.usage_source, "as its job ran again, it is to pay for")
            for each in closed
            if each.is_waived
        }
        bookings = context.bank.bookings([attempt.key for attempt in closed])
        for attempt in closed:
            key, booking = attempt.key, bookings.get(attempt.key)
            if booking is None and attempt.state is State.SETTLED:
                context.record(_missing_charge(attempt))
            elif key in history.problems:
                context.note_bad_record(key, history.problems[key])
            elif key in used:
                with context.isolated(key):
                    _compare_charge(context, attempt, booking, used[key])
            elif key in history.usage:
                without_history += 1
    if without_history:
        context.report.note(
            f"`sacct` has no whole history for {without_history:,} of the closed attempts "
            "(purged, or not yet stored). Their charges stand."
        )


def _used_by_wrapped(context: Context, closed: list[Attempt]) -> dict[str, _Used]:
    by_galaxy = contradicted(context, closed)
    return {
        each.key: _Used(each.runs, each.restarts, each.usage_source, witness)
        for attempts, witness in ((closed, "its attempt has"), (by_galaxy.values(), "Galaxy's records have"))
        for each in attempts
        if each.runs is not None
    }


def _closed_attempts(context: Context, late: dict[str, FoundJob]) -> Iterator[list[Attempt]]:
    """Pages of the paying ones that had a job, and last those whose job came after they had closed."""
    report = context.report
    total = context.store.count_closed(report.since)
    for size, keys in context.store.closed_pages(report.since):
        context.progress("Closed attempts", report.closed_attempts, total)
        yield context.load(keys)
        report.closed_attempts += size
    yield [
        replace(each, external_id=late[each.key].external_id, submissions=late[each.key].submission)
        for each in context.load(late)
        if each.external_id is None
    ]


def _compare_charge(context: Context, attempt: Attempt, booking: Booking | None, usage: _Used) -> None:
    if _is_right(context, attempt, booking, usage.runs):
        return
    if booking and booking.state is not BookingState.HELD:
        actor = context.bank.settled_by_hand(booking)
        stays_free = _is_waived(booking) and _quote(context, attempt, usage.runs) > booking.charged_credits
        if actor or stays_free or attempt.usage_source is UsageSource.BY_HAND:
            _list_once(context, attempt, booking, actor, usage)
            return
    if booking and booking.state is BookingState.CHARGED:
        kind = DifferenceKind.WRONG_CHARGE
        charged = f"It was charged {describe_credits(booking.charged_credits)}"
        if _is_charged_for_its_runs(attempt, booking):
            charged += f" for {describe_usage(attempt.runs or ())}"
    else:
        kind, charged = DifferenceKind.UNCHARGED, "It was not charged"
    message = f"{charged}, and {usage}."
    remedy = "--fix corrects it by a new journal entry, at the rates of its hold."
    changes = {"restarts": usage.restarts, "external_id": attempt.external_id}
    fix = partial(_recharge, context, attempt, booking, usage.runs, usage_source=usage.source, **changes)
    context.record(difference_of(attempt, kind, message, remedy), fix)


def _list_once(
    context: Context, attempt: Attempt, booking: Booking, actor: Actor | None, usage: _Used
) -> None:
    """Report an entry by hand, unless the attempt's reasons show that --fix has seen it."""
    is_charged = booking.state is BookingState.CHARGED
    entry = f"charged {describe_credits(booking.charged_credits)}" if is_charged else "released"
    entry = "refunded in full" if _is_waived(booking) else entry
    finding = f"It was {entry} by hand, and {usage}."
    if finding in attempt.reasons:
        return
    if context.options.fix:
        noted = {"usage_source": UsageSource.BY_HAND, "cost": booking.charged_credits}
        context.store.move(
            attempt, Transition.NOTE_ENTRY_BY_HAND, reasons=(*attempt.reasons, finding), **noted
        )
    who = f" Entered by {': '.join(filter(None, [actor.name, actor.reason]))}." if actor else ""
    remedy = (
        "The entry stands, and is not listed again once --fix has seen it. "
        f"To change it, `bursar charge {attempt.key} --correct --cpus N --seconds S`."
    )
    context.record(difference_of(attempt, DifferenceKind.BY_HAND, finding + who, remedy))


def _is_right(context: Context, attempt: Attempt, booking: Booking | None, runs: tuple[Run, ...]) -> bool:
    """Whether the charge is for these runs. It goes by usage, since the bank quotes at today's rates."""
    if booking is None or booking.state is not BookingState.CHARGED:
        return not runs
    if not _is_charged_for_its_runs(attempt, booking):
        return _quote(context, attempt, runs) == booking.charged_credits
    charged = attempt.runs or ()
    # Two sources may differ in what costs nothing, such as the name of the QoS.
    return charged == runs or (
        _cpu_seconds(charged) == _cpu_seconds(runs)
        and _quote(context, attempt, charged) == _quote(context, attempt, runs)
    )


def _is_charged_for_its_runs(attempt: Attempt, booking: Booking) -> bool:
    is_by_hand = attempt.runs is None or attempt.usage_source is UsageSource.BY_HAND
    return not is_by_hand and booking.charged_credits == attempt.cost


def _quote(context: Context, attempt: Attempt, runs: Sequence[Run]) -> int:
    return sum(context.bank.quote(run, attempt.payer) for run in runs)


def _recharge(
    context: Context, attempt: Attempt, booking: Booking | None, runs: tuple[Run, ...], **changes: object
) -> None:
    """Bring a closed attempt's charge to these runs. The bank goes first, so a crash leaves a difference."""
    booking = booking or context.restore_hold(attempt)
    book = context.bank.charge if booking.state is BookingState.HELD else context.bank.correct
    booking = book(attempt.key, runs, context.actor("brought to what the job used"))
    context.store.move(attempt, Transition.RECHARGE, runs=runs, cost=booking.charged_credits, **changes)


def _is_waived(booking: Booking) -> bool:
    return booking.refunded_credits > 0 and booking.cost == 0


def _cpu_seconds(runs: Sequence[Run]) -> int:
    return sum(run.resources.cpus * run.seconds for run in runs)


def _missing_charge(attempt: Attempt) -> Difference:
    """A difference that has no fix: after a change of bank, every old job would be charged a second time."""
    return difference_of(
        attempt,
        DifferenceKind.MISSING_CHARGE,
        f"It was settled at {describe_credits(attempt.cost or 0)}, and the bank has no record of it.",
        "If it was paid in another bank, nothing. If this bank lost it, "
        f"`bursar reserve {attempt.key} -p {attempt.project} -u EMAIL --cpus 1 --seconds 0`, then --fix.",
    )


def holds_without_open_attempts(context: Context) -> list[Booking]:
    """The loose holds under our keys. Holds are read first, since an attempt is stored before its hold."""
    installation = context.store.installation
    holds = [hold for hold in context.bank.open_holds() if is_key_of(installation, hold.key)]
    known = context.store.summaries([hold.key for hold in holds])
    return [hold for hold in holds if hold.key not in known or known[hold.key].closed_at is not None]


def compare_holds(context: Context, keys: Collection[str], unmatched: UnmatchedJobs) -> None:
    attempts = {attempt.key: attempt for attempt in context.load(keys)}
    # Read again: the bank closes a hold just before its attempt closes.
    bookings = context.bank.bookings(keys)
    named = context.report.remaining_keys
    for key, hold in bookings.items():
        attempt = attempts.get(key)
        if hold.state is not BookingState.HELD or key in named or (attempt and attempt.closed_at is None):
            continue
        if attempt and attempt.runs:
            message = f"It ended with {describe_usage(attempt.runs)}, and the bank still has it as held."
            fix = partial(_recharge, context, attempt, hold, attempt.runs)
            difference = difference_of(attempt, DifferenceKind.UNCHARGED, message, "--fix charges it.")
            context.record(difference, fix)
        elif attempt or unmatched.are_all(context):
            _release(context, hold, attempt)


def _release(context: Context, hold: Booking, attempt: Attempt | None) -> None:
    cause = f"its attempt is {attempt.state.shown}" if attempt else "it has no attempt and no job"
    message = f"Project {hold.payer.project} has {describe_credits(hold.held_credits)} held, but {cause}."
    job_id = attempt.galaxy_job_id if attempt else None
    context.record(
        Difference(DifferenceKind.HOLD_WITHOUT_JOB, hold.key, message, "--fix releases it.", job_id),
        partial(context.bank.release, hold.key, context.actor("the hold had no job")),
    )


def finish_in_gold(context: Context) -> None:
    if review := context.bank.review(context.actor("the charge was owed")):
        _record_findings(context, review, review.unfinished())


def compare_with_gold(context: Context, unmatched: UnmatchedJobs) -> None:
    review = context.bank.review(context.actor("compared with Gold"))
    if review is None:
        return
    context.progress("Gold's holds", 0, 2)
    named = context.report.remaining_keys
    holds = review.holds(is_jobless=lambda key: key not in named and unmatched.are_all(context))
    _record_findings(context, review, holds)
    context.progress("Gold's charges", 1, 2)
    # Gold's history starts before ours.
    since = 0 if context.options.everything else context.report.since
    _record_findings(context, review, review.charges(since))
    for note in review.notes:
        context.report.note(note)


def _record_findings(context: Context, review: Review, findings: Iterable[Finding]) -> None:
    for finding in findings:
        message, fixed = finding.message, False
        if finding.mend and context.options.fix:
            with context.isolated(finding.key or ""):
                try:
                    finding.mend()
                    fixed = True
                except review.obstacles as obstacle:
                    message += f" Tried now: {obstacle}"
                    # The later stages meet the same obstacle, and need not report it again.
                    context.bad_keys.add(finding.key or "")
        context.record(
            Difference(DifferenceKind(finding.kind), finding.key, message, finding.remedy, fixed=fixed)
        )
