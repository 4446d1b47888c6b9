"""Admits waiting attempts: in order among those that draw on the same accounts, users taking turns.

Each handler holds only for its own attempts, but walks the whole line and leaves the price of every
other handler's attempt ahead of them untouched. An attempt is decided anew whenever it is looked into, so
its partition is chosen at the moment of its hold. One that waits at a partition's cap claims nothing.
"""

import contextlib
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, or_

from accounting.bank import Balance, BankError, Denied, InsufficientFunds, Payer, UnknownKey
from galaxy_runner.dispatch.attempt import GIVEN_UP, SENT_STATES, Attempt, Billing, Outcome, State
from galaxy_runner.dispatch.placing import Placing, decided_fields
from galaxy_runner.dispatch.settlement import end_unsent, settle
from galaxy_runner.dispatch.site import Site
from galaxy_runner.dispatch.store import PartitionIsFull, Superseded, in_states
from galaxy_runner.dispatch.tables import attempts
from galaxy_runner.policy import Decision, Funding, Refusal, affordable, fit_to_funds, refusal_for

log = logging.getLogger(__name__)

PORTAL_IS_FULL = "Waiting: the portal has as many jobs on the cluster as it may. This one starts in its turn."


def check_funds(site: Site, attempt: Attempt, decision: Decision, balance: Balance) -> Funding:
    return fit_to_funds(
        decision,
        balance,
        lambda seconds: site.bank.quote(attempt.run_of(seconds), attempt.payer),
        site.settings.min_cut_minutes * 60,
    )


@dataclass
class _Walk:
    """What the attempts ahead in the line have claimed."""

    placing: Placing
    places_in_slurm: float
    blocked_accounts: set[int] = field(default_factory=set)
    earmarks: dict[tuple[int, ...], int] = field(default_factory=lambda: defaultdict(int))
    balances: dict[Payer, Balance] = field(default_factory=dict)

    def can_spend(self, price: int, balance: Balance) -> bool:
        accounts = set(_funded_accounts(balance))
        earmarked = sum(credits for others, credits in self.earmarks.items() if accounts.intersection(others))
        return self.blocked_accounts.isdisjoint(accounts) and price <= max(0, balance.available - earmarked)


class Line:
    def __init__(self, site: Site, handler: str) -> None:
        self._site = site
        self._store = site.store
        self._handler = handler
        self._lock = threading.Lock()
        self._last_options: object = None

    def join(self, attempt: Attempt) -> Attempt:
        """Hold for a newcomer at once unless others wait for the same things."""
        with self._lock:
            if self._takes_over_turn(attempt):
                return self._consider(attempt, _Walk(Placing(self._site), self._places_in_slurm()))
            places = self._places_in_slurm(_waits_before(attempt))
            placing = Placing(self._site, behind_waiting=True)
            return self._consider(attempt, _Walk(placing, places, self._store.awaited_accounts(time.time())))

    def redirect(self, attempt: Attempt) -> Attempt:
        """Choose again for a held attempt that could not be sent at once, within what its hold covers."""
        held_seconds = time.time() - (attempt.admitted_at or 0)
        if not attempt.partitions or held_seconds < self._site.settings.snapshot_seconds:
            return attempt
        with self._lock:
            return Placing(self._site).redirect(attempt)

    def advance(self, own_waiting: list[Attempt]) -> Iterator[Attempt]:
        """Yields those of the handler's attempts that it looked into."""
        with self._lock:
            walk = _Walk(Placing(self._site), self._places_in_slurm())
            # An edit, or a partition that has come up, may open a way round a cap.
            options = walk.placing.options()
            has_new_options = options != self._last_options
            others = self._store.waiting_elsewhere(self._handler, time.time())
            for attempt in self._in_turn(own_waiting + others):
                try:
                    if attempt.handler != self._handler:
                        self._leave_room_for(attempt, walk)
                    elif (has_new_options and attempt.awaited_partitions) or not self._is_known_to_be_behind(
                        attempt, walk
                    ):
                        yield self._consider(attempt, walk)
                except Superseded:
                    continue
                except (BankError, LookupError, TypeError, ValueError):
                    log.exception("(%s) Could not be admitted; the line goes on without it", attempt.key)
            self._last_options = options

    def _takes_over_turn(self, attempt: Attempt) -> bool:
        """Else a job that Galaxy maps anew after each wait might never get to the end of the line."""
        if attempt.number == 1:
            return False
        earlier = self._store.find(
            attempts.c.job_key == attempt.job_key, attempts.c.number == attempt.number - 1
        )
        if not earlier or earlier[0].outcome is not Outcome.HANDED_BACK or earlier[0].admitted_at is None:
            return False
        if earlier[0].state is State.ENDED:
            with contextlib.suppress(Superseded):
                settle(self._store, self._site.bank, earlier[0])  # Its hold would be in the way.
        return True

    def _places_in_slurm(self, *also_taken_by: ColumnElement[bool]) -> float:
        most = self._site.settings.max_jobs_in_slurm
        if most is None:
            return math.inf
        return most - self._store.count(or_(in_states(State.HELD, *SENT_STATES), *also_taken_by))

    def _in_turn(self, waiting: list[Attempt]) -> list[Attempt]:
        """Everyone's first job, then everyone's second; whoever was served or arrived earliest leads."""
        queues: dict[tuple[int | None, str, bool], list[Attempt]] = defaultdict(list)
        for attempt in sorted(waiting, key=lambda each: each.created_at):
            # Jobs at a cap must not push their user's other jobs back.
            queues[attempt.user_id, attempt.project, bool(attempt.awaited_partitions)].append(attempt)
        ranked = []
        for (user_id, project, _), queue in queues.items():
            turn = max(self._store.last_admitted_at(user_id, project), queue[0].created_at)
            ranked += [((position, turn), attempt) for position, attempt in enumerate(queue)]
        return [attempt for _, attempt in sorted(ranked, key=lambda pair: pair[0])]

    def _is_known_to_be_behind(self, attempt: Attempt, walk: _Walk) -> bool:
        """Spares the bank and the database a query for each job in a long line."""
        if attempt.hold_sent or not attempt.message:
            return False
        return (
            walk.places_in_slurm <= 0
            or not walk.blocked_accounts.isdisjoint(attempt.awaited_accounts)
            or walk.placing.is_still_capped(attempt)
        )

    def _leave_room_for(self, attempt: Attempt, walk: _Walk) -> None:
        if self._is_known_to_be_behind(attempt, walk):
            return
        if attempt.awaited_accounts:
            try:
                balance = self._balance(attempt, walk)
            except Denied:
                return
            if not walk.can_spend(attempt.price, balance):
                walk.blocked_accounts.update(attempt.awaited_accounts)
                return
            walk.earmarks[attempt.awaited_accounts] += attempt.price
        walk.placing.leave_room_for(attempt)
        walk.places_in_slurm -= 1

    def _consider(self, attempt: Attempt, walk: _Walk) -> Attempt:
        # Another thread may have dealt with it before the lock was ours.
        attempt = self._store.get(attempt.key)
        if attempt.state is not State.WAITING:
            return attempt
        if attempt.billing is Billing.OBSERVED:
            return self._admit(attempt, walk) if walk.places_in_slurm > 0 else self._wait_for_place(attempt)
        try:
            if attempt.hold_sent:
                return self._hold(attempt, walk)
            proceed = self._fund if attempt.billing is Billing.CHARGED else self._admit_free
            return proceed(attempt, walk.placing.decide(attempt), walk)
        except PartitionIsFull:
            # Another handler was quicker, which the walk now knows.
            return self._consider(attempt, walk)
        except Refusal as refusal:
            return self._refuse(attempt, Outcome.REFUSED, refusal)
        except Denied as denial:
            attempt = self._store.get(attempt.key)
            return self._refuse(attempt, Outcome.REFUSED, refusal_for(denial, attempt.project))

    def _admit_free(self, attempt: Attempt, decision: Decision, walk: _Walk) -> Attempt:
        attempt = self._follow(attempt, decision)
        if decision.wait_message:
            return self._wait_as_decided(attempt, decision)
        if walk.places_in_slurm <= 0:
            return self._wait_for_place(attempt)
        held = walk.placing.claim(attempt, decision, state=State.HELD, admitted_at=time.time(), message="")
        walk.places_in_slurm -= 1
        return held

    def _fund(self, attempt: Attempt, decision: Decision, walk: _Walk) -> Attempt:
        attempt = self._note(attempt, project=decision.project)
        balance, payer = self._balance(attempt, walk), attempt.payer
        decision = affordable(decision, balance, lambda run: self._site.bank.quote(run, payer))
        attempt = self._follow(attempt, decision)
        funding = check_funds(self._site, attempt, decision, balance)
        budget = balance.available_without_holds
        if funding.action == "refuse":
            refusal = Refusal("low_balance", funding.message)
            return self._refuse(attempt, Outcome.UNFUNDED, refusal, budget=budget)
        if decision.wait_message:
            return self._wait_as_decided(attempt, decision)
        if funding.action == "submit" and walk.can_spend(funding.price, balance):
            if walk.places_in_slurm <= 0:
                return self._wait_for_place(attempt)
            values = {"seconds": funding.seconds, "price": funding.price, "message": funding.message}
            claimed = walk.placing.claim(attempt, decision, hold_sent=True, budget=budget, **values)
            return self._hold(claimed, walk)
        accounts = _funded_accounts(balance)
        walk.blocked_accounts.update(accounts)
        message = funding.message if funding.action == "wait" else _behind_others(attempt)
        return self._note(attempt, message=message, price=funding.price, awaited_accounts=accounts)

    def _hold(self, attempt: Attempt, walk: _Walk) -> Attempt:
        bank = self._site.bank
        walk.balances.clear()
        try:
            booking = bank.hold(attempt.key, attempt.payer, attempt.run_of(attempt.seconds))
        except InsufficientFunds as shortage:
            # Another handler was quicker. The next round decides between waiting and refusing.
            accounts = _funded_accounts(shortage.balance)
            walk.blocked_accounts.update(accounts)
            message = _behind_others(attempt)
            return self._store.move(attempt, hold_sent=False, message=message, awaited_accounts=accounts)
        try:
            return self._admit(attempt, walk, price=booking.held_credits)
        except Superseded:
            # If it was withdrawn meanwhile, its release may have come before this hold.
            if self._store.get(attempt.key).outcome in GIVEN_UP:
                with contextlib.suppress(UnknownKey):
                    bank.release(attempt.key)
            raise

    def _admit(self, attempt: Attempt, walk: _Walk, **changes: object) -> Attempt:
        walk.places_in_slurm -= 1
        if attempt.message == PORTAL_IS_FULL:
            changes["message"] = ""
        return self._store.move(attempt, state=State.HELD, admitted_at=time.time(), **changes)

    def _follow(self, attempt: Attempt, decision: Decision) -> Attempt:
        """The reasons change with every snapshot, so they alone are not worth a write."""
        values = {**decided_fields(decision), "awaited_partitions": decision.awaited_partitions}
        if all(getattr(attempt, name) == value for name, value in values.items()):
            return attempt
        return self._store.move(attempt, reasons=decision.reasons, **values)

    def _wait_as_decided(self, attempt: Attempt, decision: Decision) -> Attempt:
        return self._note(attempt, message=decision.wait_message, awaited_accounts=())

    def _wait_for_place(self, attempt: Attempt) -> Attempt:
        # An observed attempt's message is the record of what enforcing would have said.
        keeps_message = attempt.billing is Billing.OBSERVED and attempt.message
        return attempt if keeps_message else self._note(attempt, message=PORTAL_IS_FULL, awaited_accounts=())

    def _refuse(self, attempt: Attempt, outcome: Outcome, refusal: Refusal, **changes: object) -> Attempt:
        changes |= {"refusal_cause": refusal.cause, "message": str(refusal)}
        return end_unsent(self._store, attempt, outcome, **changes)

    def _note(self, attempt: Attempt, **values: object) -> Attempt:
        unchanged = all(getattr(attempt, name) == value for name, value in values.items())
        return attempt if unchanged else self._store.move(attempt, **values)

    def _balance(self, attempt: Attempt, walk: _Walk) -> Balance:
        payer = attempt.payer
        if payer not in walk.balances:
            walk.balances[payer] = self._site.bank.balance(payer)
        return walk.balances[payer]


def _waits_before(newcomer: Attempt) -> ColumnElement[bool]:
    """A job at a partition's cap is in nobody's way."""
    return in_states(State.WAITING) & (attempts.c.awaited_partitions == ()) & (attempts.c.key != newcomer.key)


def _funded_accounts(balance: Balance) -> tuple[int, ...]:
    """An empty account that everyone shares must not put them all in one line."""
    return tuple(sorted(each.id for each in balance.accounts if each.amount + each.credit_limit > 0))


def _behind_others(attempt: Attempt) -> str:
    return f"Waiting: other jobs in project {attempt.project} are ahead of this one for its hours."
