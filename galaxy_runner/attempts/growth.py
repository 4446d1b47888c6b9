"""Growth: a hold follows its running job. When hours run out, jobs go on within the grace, and then stop.

Each handler grows and stops only its own attempts. While some accounts are short, every handler notes how
long its jobs on them have run, so that all come to the same choice of jobs to stop.
A member's cap runs out in the same way, but for that member's jobs alone.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, NamedTuple

from accounting.bank import Bank, Booking, BookingState, CapBalance, Denied, Payer
from galaxy_runner.attempts.attempt import Attempt, Lack, Outcome
from galaxy_runner.attempts.backend import Poll
from galaxy_runner.attempts.balances import read_accounts
from galaxy_runner.attempts.settlement import end_unsent
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import State, Transition
from galaxy_runner.attempts.store import OpenHold
from galaxy_runner.policy.holds import Holder, grown_seconds, jobs_to_stop, lookahead_seconds, needs_to_grow
from galaxy_runner.spec.values import divide_up

log = logging.getLogger(__name__)

RUNNING_DRY = (
    "Ask now for more hours for project '{project}', which has none free for this job to go on with. "
    "The job runs on for a while, and is then stopped unless hours are added or other jobs leave some."
)
STOPPED = (
    "Ask for more hours for project '{project}', or choose another, and run this job again. "
    "It was stopped because the project had run out of hours, and pays for the time that it ran."
)
AT_CAP = (
    "Ask now for a higher cap in project '{project}', where yours has no more hours for this job. "
    "The job runs on for a while, and is then stopped unless the cap is raised or your other jobs leave some."
)
STOPPED_AT_CAP = (
    "Ask for a higher cap in project '{project}', or choose another, and run this job again. "
    "It was stopped because you had run out of hours under your cap, and pays for the time that it ran."
)

# Keeps the failure of one attempt, named by its key, from stopping the others.
Isolated = Callable[[str], AbstractContextManager[None]]
_Held = list[tuple[Attempt, Holder]]
# Given those that draw on the same credits, and how many of them are free, the keys of those to stop.
_Choose = Callable[[list[Holder], int], list[str]]


class _Means(NamedTuple):
    """What decides now whether a payer's jobs can go on."""

    accounts: tuple[int, ...]
    available: int
    cap: CapBalance | None


def grow_holds(site: Site, own: list[Attempt], poll: Poll, isolated: Isolated) -> Iterator[Attempt]:
    """Yields the attempts that have changed. The bank goes first, and asking it again does no harm."""
    lookahead = lookahead_seconds(site.settings.poll_seconds)
    due = [
        (each, used)
        for each in own
        if (used := poll.used_seconds.get(each.key)) is not None
        and _can_be_stopped(each)
        and (each.short_since or needs_to_grow(each.held_seconds, used, each.seconds, lookahead))
    ]
    # The bank is not asked again in this round for a payer whose oldest job it could not serve.
    dry_payers: set[Payer] = set()
    denials: dict[Payer, Denied] = {}
    dry_projects = {each.project for each, _ in due if each.short_since and not each.is_at_cap}
    means_of = cache(partial(_means_of, site.bank))
    for attempt, used in sorted(due, key=lambda pair: pair[0].admitted_at or 0):
        with isolated(attempt.key):
            wanted = grown_seconds(used, attempt.seconds, lookahead)
            changes: dict[str, Any] = {"price": attempt.price, "held_seconds": attempt.held_seconds}
            if attempt.payer not in dry_payers and attempt.payer not in denials:
                try:
                    changes = _held(site.bank.grow(attempt.key, wanted), attempt)
                except Denied as denial:
                    denials[attempt.payer] = denial
            # No deposit would help a payer who is denied, so their job must not keep others from one.
            if changes["held_seconds"] >= wanted or attempt.payer in denials:
                changes |= {"short_since": None, "lacks": Lack.HOURS, "message": ""}
            else:
                dry_payers.add(attempt.payer)
                means = means_of(attempt.payer, attempt.accounts)
                needed, owed = (
                    _cost(attempt, seconds) - changes["price"] for seconds in (wanted, used + lookahead)
                )
                lacks = _lack(means, needed, owed)
                message = (AT_CAP if lacks is Lack.CAP else RUNNING_DRY).format(project=attempt.project)
                changes |= {"accounts": means.accounts, "lacks": lacks, "message": message}
                # When it begins to concern the project's other jobs, they too get the time of a warning.
                if not attempt.short_since or (attempt.is_at_cap and lacks is not Lack.CAP):
                    changes |= _running_dry(used)
            if any(getattr(attempt, name) != value for name, value in changes.items()):
                moved = site.store.move(attempt, Transition.GROW, **changes)
                if moved.short_since and not moved.is_at_cap and moved.project not in dry_projects:
                    dry_projects.add(moved.project)
                    log.warning(
                        "(%s) Project %s has no hours free for its running jobs", moved.key, moved.project
                    )
                yield moved
            if attempt.payer in denials:
                raise denials[attempt.payer]


def _held(booking: Booking, attempt: Attempt) -> dict[str, Any]:
    if booking.state is not BookingState.HELD:
        # Somebody has settled it by hand, so there is nothing left to grow.
        return {"price": attempt.price, "held_seconds": attempt.seconds}
    return {"price": booking.held_credits, "held_seconds": booking.held_seconds}


def _means_of(bank: Bank, payer: Payer, known: tuple[int, ...]) -> _Means:
    """A debt in one account weighs on the others."""
    try:
        balance = bank.balance(payer)
        accounts, cap = [each for each in balance.accounts if each.id], balance.cap
    except Denied:
        balance, accounts, cap = None, [], bank.caps([payer]).get(payer)
    if not accounts:
        # The hold can still use those that it is in, and so has drained them.
        driest = sorted(read_accounts(bank, known), key=lambda each: each.available)[:1]
        return _Means(tuple(each.id for each in driest), sum(each.available for each in driest), cap)
    counting = [each for each in accounts if each.id in known or each.amount + each.credit_limit]
    assert balance
    return _Means(tuple(sorted(each.id for each in counting or accounts)), balance.available, cap)


def _cost(attempt: Attempt, seconds: int) -> int:
    return divide_up(attempt.most_price * min(seconds, attempt.seconds), attempt.seconds)


def _lack(means: _Means, needed: int, owed: int) -> Lack:
    """`needed` is what the hold should grow by, and `owed` what the job is about to have used beyond it."""
    if means.cap is None:
        return Lack.HOURS
    # The accounts need only have what the cap would let it take, and what it takes regardless.
    if means.available >= max(means.cap.available, owed, 0):
        return Lack.CAP
    return Lack.BOTH if means.cap.available < needed else Lack.HOURS


def _running_dry(used_seconds: int) -> dict[str, Any]:
    return {"short_since": time.time(), "running_since": time.time() - used_seconds}


def stop_past_grace(
    site: Site, own: list[Attempt], poll: Poll, isolated: Isolated, earlier_polls: Collection[Poll]
) -> Iterator[Attempt]:
    """Yields the attempts that have changed. One with `stopped_at` is for the caller to cancel.

    A job is stopped only if the earlier polls had it too. After an outage, that gives the other handlers
    time to charge their ended jobs, and so to free hours.
    """
    if not any(map(_follows_funds, own)):
        return
    now, lookahead = time.time(), lookahead_seconds(site.settings.poll_seconds)
    if not (short := site.store.short_of_funds()):
        return
    dry_accounts = {account for each in short for account in each.short_accounts}
    at_caps = {_member(each) for each in short if each.short_cap}
    mine = {
        each.key: each
        for each in filter(_follows_funds, own)
        if not dry_accounts.isdisjoint(each.accounts) or _member(each) in at_caps
    }
    for key, attempt in mine.items():
        used = poll.used_seconds.get(key)
        if used is None or not _can_be_stopped(attempt):
            continue
        # With nothing used it may be queued again, after a run that was free.
        since = now - used if used else None
        if abs(used - _noted_seconds(attempt, now)) > lookahead or (attempt.running_since and not since):
            with isolated(key):
                mine[key] = site.store.move(attempt, Transition.NOTE_START, running_since=since)
                yield mine[key]
    if mine and not poll.unanswered:
        site.store.report_polled(next(iter(mine.values())).handler, poll.asked_at)
    # The wait gives the other handlers a round in which to note theirs.
    overdrawn = [
        each
        for each in short
        if now - (each.short_since or now) >= lookahead
        and poll.used_seconds.get(each.key, _noted_seconds(each, now)) + lookahead > each.held_seconds
    ]
    if not (mine and overdrawn):
        return
    means_of = cache(partial(_means_of, site.bank))
    to_stop = _past_grace(site, overdrawn, poll, lookahead)
    for key in sorted(to_stop.keys() & mine.keys()):
        with isolated(key):
            attempt = mine[key]
            if attempt.state is State.HELD:
                yield end_unsent(site.store, attempt, Outcome.HANDED_BACK)
            elif _can_be_stopped(attempt) and all(key in each.live_jobs for each in (poll, *earlier_polls)):
                yield _stop(site, attempt, to_stop[key], means_of(attempt.payer, attempt.accounts).accounts)


def _stop(site: Site, attempt: Attempt, lacks: Lack, accounts: tuple[int, ...]) -> Attempt:
    """If its payer's accounts have changed, as by a personal deposit, the next round chooses anew."""
    if accounts != attempt.accounts:
        return site.store.move(attempt, Transition.GROW, accounts=accounts)
    message = (STOPPED_AT_CAP if lacks is Lack.CAP else STOPPED).format(project=attempt.project)
    moved = site.store.move(
        attempt, Transition.STOP_FOR_FUNDS, stopped_at=time.time(), lacks=lacks, message=message
    )
    log.warning(
        "(%s) Stopping job %s, as %sproject %s has run out of hours",
        moved.key,
        moved.external_id,
        "its user's cap in " if moved.is_at_cap else "",
        moved.project,
    )
    return moved


def _past_grace(site: Site, overdrawn: list[Attempt], poll: Poll, lookahead: int) -> dict[str, Lack]:
    """By key, the jobs to stop, of any handler, and for what.

    The attempts are read first, then the accounts and caps, then the bookings. In that order, credits that
    move meanwhile may count twice but are never missed, so that no job is stopped in error.
    """
    purses = {each.short_accounts for each in overdrawn if each.short_accounts}
    account_ids = {account for accounts in purses for account in accounts}
    capped = {_member(each): each.payer for each in overdrawn if each.short_cap}
    keys = [
        hold.key
        for hold in site.store.open_holds()
        if not account_ids.isdisjoint(hold.accounts) or _member(hold) in capped
    ]
    rivals = site.store.get_readable(keys).values()
    now = time.time()
    last_polls = site.store.last_polls(now)
    available = {each.id: each.available for each in read_accounts(site.bank, account_ids)}
    caps = site.bank.caps(capped.values()) if capped else {}
    bookings = site.bank.bookings(keys)

    held = []
    for each in rivals:
        booking = bookings.get(each.key)
        # One that is settled by hand has no hold to outrun, and an unresolved one gives nothing back.
        if (
            booking
            and (each.outcome or booking.state is BookingState.HELD)
            and each.state is not State.UNRESOLVED
        ):
            held.append((each, _holder(each, booking, poll, now, last_polls.get(each.handler))))
    choose = partial(jobs_to_stop, settings=site.config.holds, lookahead=lookahead)
    at_caps = dict.fromkeys(_past_caps(caps.values(), held, choose), Lack.CAP)
    # No job stops for the sake of one that its cap is stopping.
    held = [
        (each, holder._replace(is_ending=True) if each.key in at_caps else holder) for each, holder in held
    ]
    return at_caps | dict.fromkeys(_past_accounts(purses, available, held, choose, lookahead), Lack.HOURS)


def _past_caps(caps: Iterable[CapBalance], held: _Held, choose: _Choose) -> Iterator[str]:
    """The grace is a share of what the member could spend, so that those of all stay within the project's."""
    by_member = defaultdict(list)
    for each, holder in held:
        # One that was admitted before the cap was set has its grace too.
        budget = holder.budget if each.cap_budget is None else min(holder.budget, each.cap_budget)
        by_member[_member(each)].append(holder._replace(budget=budget))
    for cap in caps:
        own = by_member[cap.cap.project, cap.user_id]
        yield from choose(
            [each._replace(budget=min(each.budget, cap.cap.credits)) for each in own], cap.available
        )


def _past_accounts(
    purses: set[tuple[int, ...]], available: dict[int, int], held: _Held, choose: _Choose, lookahead: int
) -> set[str]:
    by_accounts: dict[tuple[int, ...], list[Holder]] = defaultdict(list)
    for attempt, holder in held:
        by_accounts[attempt.accounts].append(holder)
    outrunning = {
        accounts: [each for each in holders if each.cost_after(lookahead) > each.held_credits]
        for accounts, holders in by_accounts.items()
    }
    stopped: set[str] = set()
    for purse in map(set, purses):
        within = [each for ids, holders in by_accounts.items() if purse >= set(ids) for each in holders]
        # The hold of a job that has other accounts too may be in those, so only its overdraft counts here.
        beside = [
            each
            for ids, holders in outrunning.items()
            if holders and not purse >= set(ids) and not purse.isdisjoint(ids)
            for each in holders
        ]
        left = sum(available.get(each, 0) for each in purse)
        chosen = choose(within + beside, left)
        stopped.update({each.key for each in within}.intersection(chosen))
    return stopped


def _holder(attempt: Attempt, booking: Booking, poll: Poll, now: float, polled_at: float | None) -> Holder:
    """`polled_at` is when its handler last saw it. None if that is dead."""
    if attempt.runs is not None:
        used = attempt.run_seconds
    else:
        # It may have ended since, and the outage of its handler must stop no other job.
        used = poll.used_seconds.get(attempt.key, _noted_seconds(attempt, polled_at or 0))
        if attempt.state is not State.SUBMITTED:
            # Nobody knows yet when it ended, so it is not taken to have outrun its hold.
            used = min(used, booking.held_seconds)
    is_unseen = polled_at is None or attempt.state is State.MISSING
    return Holder(
        attempt.key,
        attempt.admitted_at or now,
        attempt.budget or 0,
        booking.held_credits,
        attempt.most_price or booking.held_credits,
        max(attempt.seconds, 1),
        attempt.sure_seconds if attempt.is_stoppable else max(attempt.seconds, 1),
        used,
        is_ending=bool(attempt.outcome or attempt.stopped_at or (attempt.is_stoppable and is_unseen)),
    )


def _member(job: Attempt | OpenHold) -> tuple[str, int | None]:
    return job.project, job.user_id


def _noted_seconds(attempt: Attempt, seen_at: float) -> int:
    until = min(attempt.ended_at or attempt.stopped_at or seen_at, seen_at)
    return max(round(until - attempt.running_since), 0) if attempt.running_since else 0


def _follows_funds(attempt: Attempt) -> bool:
    return attempt.is_stoppable and bool(attempt.accounts) and not attempt.outcome


def _can_be_stopped(attempt: Attempt) -> bool:
    return attempt.state is State.SUBMITTED and attempt.is_stoppable and not attempt.stopped_at
