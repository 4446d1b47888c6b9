"""Compares the charges of closed attempts with the bank and `sacct`, a page at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from accounting.bank import Actor, Booking, BookingState, Run
from accounting.units import describe_credits
from galaxy_runner.attempts.attempt import Attempt, UsageSource, split_external_id
from galaxy_runner.attempts.backend import FoundJob, UsageReport
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.reconcile.findings import Kind, describe_usage, difference_of
from galaxy_runner.reconcile.inquiry import Inquiry
from galaxy_runner.reconcile.mending import recharge


def compare_charges(inquiry: Inquiry, since: float, late: dict[str, FoundJob]) -> None:
    comparison = _Comparison(inquiry)
    total = inquiry.queries.count_closed(since)
    for size, keys in inquiry.queries.closed_pages(since):
        inquiry.options.progress("Closed attempts", inquiry.report.closed_attempts, total)
        comparison.compare(inquiry.load(keys))
        inquiry.report.closed_attempts += size
    comparison.compare(
        [
            replace(attempt, external_id=seen.external_id, submissions=seen.submission)
            for attempt in inquiry.load(late)
            if attempt.external_id is None
            for seen in [late[attempt.key]]
        ]
    )
    if comparison.without_history:
        inquiry.report.note(
            f"`sacct` has no whole history for {comparison.without_history:,} of the closed attempts "
            "(purged, or not yet stored). Their charges stand."
        )


class _Comparison:
    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry = inquiry
        self.without_history = 0
        # A server that is down is not asked again for every page.
        self._silent_clusters: set[str | None] = set()

    def compare(self, attempts: list[Attempt]) -> None:
        inquiry = self._inquiry
        attempts = [attempt for attempt in attempts if attempt.closed_at is not None]
        history = inquiry.backend.usage([each for each in attempts if not self._is_unanswerable(each)])
        for cluster, silence in history.unanswered.items():
            inquiry.report.note_silence(silence)
            self._silent_clusters.add(cluster)
        bookings = inquiry.bank.bookings([attempt.key for attempt in attempts])
        for attempt in attempts:
            with inquiry.isolated(attempt.key):
                self._compare_one(attempt, bookings.get(attempt.key), history)

    def _is_unanswerable(self, attempt: Attempt) -> bool:
        return split_external_id(attempt.external_id or "")[1] in self._silent_clusters

    def _compare_one(self, attempt: Attempt, booking: Booking | None, history: UsageReport) -> None:
        inquiry = self._inquiry
        if booking is None and attempt.state is State.SETTLED:
            inquiry.record(difference_of(attempt, Kind.MISSING_CHARGE, *_missing_charge(attempt)))
            return
        if problem := history.problems.get(attempt.key):
            raise ValueError(problem)
        if attempt.key not in history.usage:
            return
        usage = history.usage[attempt.key]
        if usage is None:
            self.without_history += 1
            return
        if self._is_right(attempt, booking, usage.runs):
            return
        if booking and booking.state is not BookingState.HELD:
            actor = inquiry.bank.settled_by_hand(booking)
            stays_free = _is_waived(booking) and self._quote(attempt, usage.runs) > booking.charged_credits
            if actor or stays_free or attempt.usage_source is UsageSource.BY_HAND:
                self._list_once(attempt, booking, actor, usage.runs)
                return
        if booking and booking.state is BookingState.CHARGED:
            kind = Kind.WRONG_CHARGE
            charged = f"It was charged {describe_credits(booking.charged_credits)}"
            if self._is_charged_for_its_runs(attempt, booking):
                charged += f" for {describe_usage(attempt.runs or ())}"
        else:
            kind, charged = Kind.UNCHARGED, "It was not charged"
        message = f"{charged}, and `sacct` has {describe_usage(usage.runs)}."
        remedy = "--fix corrects it by a new journal entry, at the rates of its hold."
        changes = {"restarts": usage.restarts, "external_id": attempt.external_id}
        mend = partial(
            recharge, inquiry, attempt, booking, usage.runs, usage_source=UsageSource.ACCOUNTING, **changes
        )
        inquiry.record(difference_of(attempt, kind, message, remedy), mend)

    def _list_once(
        self, attempt: Attempt, booking: Booking, actor: Actor | None, runs: tuple[Run, ...]
    ) -> None:
        """The attempt's reasons keep the finding, and so tell that it has been listed."""
        is_charged = booking.state is BookingState.CHARGED
        entry = f"charged {describe_credits(booking.charged_credits)}" if is_charged else "released"
        entry = "refunded in full" if _is_waived(booking) else entry
        finding = f"It was {entry} by hand, and `sacct` has {describe_usage(runs)}."
        if finding in attempt.reasons:
            return
        if self._inquiry.options.fix:
            noted = {"usage_source": UsageSource.BY_HAND, "cost": booking.charged_credits}
            self._inquiry.store.move(
                attempt, Transition.NOTE_ENTRY_BY_HAND, reasons=(*attempt.reasons, finding), **noted
            )
        who = f" Entered by {': '.join(filter(None, [actor.name, actor.reason]))}." if actor else ""
        remedy = (
            "The entry stands, and is not listed again once --fix has seen it. "
            f"To change it, `bursar charge {attempt.key} --correct --cpus N --seconds S`."
        )
        self._inquiry.record(difference_of(attempt, Kind.BY_HAND, finding + who, remedy))

    def _is_right(self, attempt: Attempt, booking: Booking | None, runs: tuple[Run, ...]) -> bool:
        """Usage is compared rather than prices, since the bank quotes only at today's rates."""
        if booking is None or booking.state is not BookingState.CHARGED:
            return not runs
        if not self._is_charged_for_its_runs(attempt, booking):
            return self._quote(attempt, runs) == booking.charged_credits
        charged = attempt.runs or ()
        # Two sources may differ in what costs nothing, such as the name of the QoS.
        return charged == runs or (
            _cpu_seconds(charged) == _cpu_seconds(runs)
            and self._quote(attempt, charged) == self._quote(attempt, runs)
        )

    @staticmethod
    def _is_charged_for_its_runs(attempt: Attempt, booking: Booking) -> bool:
        is_by_hand = attempt.runs is None or attempt.usage_source is UsageSource.BY_HAND
        return not is_by_hand and booking.charged_credits == attempt.cost

    def _quote(self, attempt: Attempt, runs: Sequence[Run]) -> int:
        return sum(self._inquiry.bank.quote(run, attempt.payer) for run in runs)


def _is_waived(booking: Booking) -> bool:
    return booking.refunded_credits > 0 and booking.cost == 0


def _cpu_seconds(runs: Sequence[Run]) -> int:
    return sum(run.resources.cpus * run.seconds for run in runs)


def _missing_charge(attempt: Attempt) -> tuple[str, str]:
    """Never mended unasked: after a change of bank, every old job would be charged a second time."""
    return (
        f"It was settled at {describe_credits(attempt.cost or 0)}, and the bank has no record of it.",
        "If it was paid in another bank, nothing. If this bank lost it, "
        f"`bursar reserve {attempt.key} -p {attempt.project} -u EMAIL --cpus 1 --seconds 0`, then --fix.",
    )
