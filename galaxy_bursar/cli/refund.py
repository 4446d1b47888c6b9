"""`bursar refund`: one charge by its key, or those of all the jobs that `bursar jobs` lists."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accounting.allocations import FOREVER
from accounting.bank import BankError, Booking, BookingState, InvalidRequest, Unreachable
from accounting.units import describe_credits
from cluster_state.times import timestamp
from galaxy_bursar.cli import options
from galaxy_bursar.cli.bookings import report_booking
from galaxy_bursar.cli.common import Changing, CommandError, ExitStatus
from galaxy_bursar.cli.job_filter import JobFilter
from galaxy_bursar.cli.output import Column, in_hours, print_records, progress_bar, warn
from galaxy_bursar.reports.names import short_tool_id

if TYPE_CHECKING:
    from galaxy_runner.attempts.attempt import Attempt

_SKIPPED = {
    "refunded_before": "refunded before",
    "not_charged_yet": "not charged yet, so run this again later",
    "cost_nothing": "with nothing to refund",
    "paid_for_other_nodes": "charged only for runs on other nodes",
    "refused": "refused by the bank",
}
_TOOL = Column("tool", cell=short_tool_id)
_TABLE = ("key", _TOOL, "user", "project", "outcome", "nodes", "ended", in_hours("credits", "Hours"))


@dataclass(kw_only=True)
class Refunding(JobFilter, Changing):
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be refunded.")] = False


@dataclass
class _Tally:
    jobs: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    @property
    def credits(self) -> int:
        return sum(each["credits"] for each in self.jobs)

    def __str__(self) -> str:
        from galaxy_runner.policy.wording import counted

        return f"{describe_credits(self.credits)} for {counted(len(self.jobs), 'job')}"


def refund(
    call: Refunding,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Else give filters.")] = None,
    hours: options.Hours = None,
    credits: options.Credits = None,
    refund_key: options.Key = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go ahead with a wide selection.")] = False,
) -> None:
    """Return a charge, or part of it, to the allocations that paid.

    With the filters of `jobs` in place of a key, refund each of those jobs in full.
    """
    if (key is None) != bool(call.filters_given):
        raise CommandError("Give either a job's key, or filters such as --node, --since and --until.")
    if key is not None:
        part = None if hours is None and credits is None else options.amount(hours, credits)
        _refund_one(call, key, part, refund_key)
        return
    if (hours, credits, refund_key) != (None, None, None):
        raise CommandError(
            "--hours, --credits and --key go with one job's key. "
            "A selection is refunded in full, and is safe to repeat as it is."
        )
    if not (call.dry_run or yes or _is_narrow(call.filters_given)):
        raise CommandError(
            "This could refund far more than you mean. Give --since, and also --until, --node, --tool or "
            "--outcome. Or look at it with --dry-run, and then give --yes. Nothing was refunded."
        )
    plan = _plan(call)
    _report(call, plan if call.dry_run else _carry_out(call, plan))


def _refund_one(call: Refunding, key: str, part: int | None, refund_key: str | None) -> None:
    if call.dry_run:
        booking = call.books.bank.booking(key)
        returned = call.books.admin.bookings.refundable(booking, part, refund_key)
        message = f"Would refund {describe_credits(returned)} of {key}. Nothing was changed."
        report_booking(call, booking, message, message, dry_run=True, would_change=returned > 0)
        return
    booking, returned = call.books.admin.bookings.refund(key, part, call.actor, refund_key)
    cost = f"{key} now costs {describe_credits(booking.cost or 0)}."
    found = "This was refunded before" if booking.refunded_credits else "There is nothing to refund"
    message = f"Refunded {describe_credits(returned)}. {cost}"
    report_booking(call, booking, message, f"{found}; nothing changed. {cost}")


def _is_narrow(given: set[str]) -> bool:
    """A refund cannot be taken back, and one forgotten option must not reach years of jobs."""
    has_beginning, has_more = (
        given & {"since", "start"},
        given & {"until", "end", "nodes", "tools", "outcomes"},
    )
    return "galaxy_job" in given or bool(has_beginning and has_more)


def _plan(call: Refunding) -> _Tally:
    plan = _Tally()
    for page in call.pages():
        bookings = call.books.bank.bookings([attempt.key for attempt in page])
        for attempt in page:
            if why := _why_skipped(call, attempt, bookings.get(attempt.key)):
                plan.skipped.append({"key": attempt.key, "why": why})
            else:
                plan.jobs.append(_record(attempt, bookings[attempt.key]))
    return plan


def _why_skipped(call: Refunding, attempt: "Attempt", booking: Booking | None) -> str | None:
    if booking is None or booking.state is BookingState.RELEASED:
        return "cost_nothing"
    if booking.state is BookingState.HELD:
        return "not_charged_yet"
    if not booking.cost:
        return "refunded_before" if booking.refunded_credits else "cost_nothing"
    return "paid_for_other_nodes" if call.hosts and not call.has_host_in(attempt.paid_nodes) else None


def _carry_out(call: Refunding, plan: _Tally) -> _Tally:
    """Each refund is a transaction of its own, so handlers work on, and an interruption loses nothing."""
    done, actor = _Tally(skipped=plan.skipped), call.actor
    try:
        with progress_bar() as progress:
            for number, job in enumerate(plan.jobs):
                progress("Refunding", number, len(plan.jobs))
                try:
                    if returned := call.books.admin.bookings.waive(job["key"], actor):
                        done.jobs.append(job | {"credits": returned})
                    else:
                        done.skipped.append({"key": job["key"], "why": "refunded_before"})
                except InvalidRequest:
                    raise
                except BankError as refusal:
                    done.skipped.append({"key": job["key"], "why": "refused", "message": str(refusal)})
    except (Unreachable, KeyboardInterrupt) as error:
        so_far = f"Refunded at least {done} so far. Run the same command again: it refunds nothing twice."
        if isinstance(error, KeyboardInterrupt):
            raise CommandError(f"Interrupted. {so_far}", ExitStatus.REFUSED) from None
        error.args = (f"{error} {so_far}",)
        raise
    return done


def _record(attempt: "Attempt", booking: Booking) -> dict[str, Any]:
    return {
        "key": attempt.key,
        "galaxy_job_id": attempt.galaxy_job_id,
        "tool": attempt.tool,
        "user": booking.payer.user_id,
        "project": booking.payer.project,
        "outcome": attempt.outcome and attempt.outcome.value,
        "nodes": attempt.nodes or None,
        "ended": attempt.ended_at and timestamp(attempt.ended_at),
        "credits": booking.cost,
    }


def _without_nodes(call: Refunding) -> tuple[int, int]:
    """Of the paying jobs that meet the other options: those that have not ended, and those that have."""
    from galaxy_runner.attempts.attempt import Billing
    from galaxy_runner.attempts.states import SENT_STATES
    from galaxy_runner.attempts.store import AttemptStore, in_states
    from galaxy_runner.attempts.tables import attempts

    if not call.hosts:
        return 0, 0
    store, column = AttemptStore(call.books.database), attempts.c
    unknown = [*call.conditions, column.nodes == "", column.billing == Billing.CHARGED.value]
    has_run = column.ended_at.is_not(None) & column.runs.is_distinct_from(())
    return store.count(*unknown, in_states(*SENT_STATES)), store.count(*unknown, has_run)


def _report(call: Refunding, tally: _Tally) -> None:
    from galaxy_runner.policy.wording import counted

    labels = call.books.people.labels({each["user"] for each in tally.jobs})
    jobs = [each | {"user": labels[each["user"]]} for each in tally.jobs]
    if call.dry_run:
        lines = [f"Would refund {tally}. Nothing was changed."]
    elif jobs:
        lines = [f"Refunded {tally}."]
    else:
        lines = [f"{'No job is left to refund' if tally.skipped else 'No jobs match'}; nothing changed."]
    since, until = (timestamp(at) if 0 < at < FOREVER else None for at in vars(call.window).values())
    if since or until:
        lines.append(f"These are the jobs that ran between {since or 'the beginning'} and {until or 'now'}.")
    reasons = Counter(each["why"] for each in tally.skipped)
    lines += [f"Skipped {counted(count, 'job')} {_SKIPPED[why]}." for why, count in reasons.items()]
    unended, unrecorded = _without_nodes(call)
    if unended:
        lines.append(
            f"Left out {counted(unended, 'job')} still queued or running on any node. "
            "A job's nodes are known once it has ended, so run this again then."
        )
    if unrecorded:
        lines.append(f"Left out {counted(unrecorded, 'job')} whose nodes are not on record.")
    if jobs and not call.as_json:
        print_records(jobs, _TABLE)
    message = "\n".join(lines)
    facts: dict[str, Any] = {
        "dry_run": call.dry_run,
        "since": since,
        "until": until,
        "refunded": tally.credits,
    }
    facts |= {"jobs": jobs, "skipped": tally.skipped, "not_ended": unended, "without_nodes": unrecorded}
    if call.dry_run:
        facts["would_change"] = bool(jobs)
    call.conclude(message, unchanged=message, **facts)
    if reasons["refused"]:
        for each in tally.skipped:
            if "message" in each and not call.as_json:
                warn(f"{each['key']}: {each['message']}")
        raise typer.Exit(ExitStatus.REFUSED)
