"""Admission: an attempt gets its hold, waits in the line, or is refused, as `assess` says.

Attempts that draw on the same accounts go in order, and users take turns. Each handler holds only for its
own attempts, but walks the whole line and leaves room for other handlers' attempts that are ahead.
An attempt is assessed anew whenever it is considered, so its partition is chosen at the moment of its hold.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from accounting.bank import BankError, Denied, InsufficientFunds, Run, UnknownKey
from galaxy_runner.attempts.attempt import GIVEN_UP, Attempt, Billing, Outcome
from galaxy_runner.attempts.jobs_ahead import JobsAhead
from galaxy_runner.attempts.opening import decided_fields, request_of
from galaxy_runner.attempts.settlement import end_unsent, settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, State, Transition
from galaxy_runner.attempts.store import PartitionIsFull, Places, Superseded
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy import Decision, refusal_for
from galaxy_runner.pricing import (
    BEHIND_OTHERS,
    LOW_BALANCE,
    PORTAL_IS_FULL,
    Assessment,
    Funds,
    assess,
    funded_accounts,
)

log = logging.getLogger(__name__)


class Line:
    """One handler's way into the line of waiting attempts, which all handlers share."""

    def __init__(self, site: Site, handler: str) -> None:
        self._site = site
        self._store = site.store
        self._handler = handler
        self._lock = threading.Lock()
        self._last_choices: object = None

    def join(self, attempt: Attempt) -> Attempt:
        """Hold for a newcomer at once, unless others wait for the same things."""
        with self._lock:
            at_head = self._inherit_turn(attempt)
            return _Walk(self._site, at_head, attempt.key).consider(attempt)

    def advance(self, own_waiting: list[Attempt]) -> Iterator[Attempt]:
        """Walk the line from its head. Yields those of the handler's attempts that were considered."""
        with self._lock:
            walk = _Walk(self._site, at_head=True)
            choices = walk.partitions_on_offer()
            # An edit, or a partition that has come up, may open a way round a cap.
            has_new_choices = choices != self._last_choices
            others = self._store.waiting_elsewhere(self._handler, time.time())
            for attempt in self._in_turn(own_waiting + others):
                try:
                    may_go_elsewhere = has_new_choices and attempt.awaited_partitions
                    if attempt.handler != self._handler:
                        walk.ahead.leave_room_for(attempt, walk.balance_of)
                    elif may_go_elsewhere or not walk.ahead.still_keep_back(attempt):
                        yield walk.consider(attempt)
                except Superseded:
                    continue
                except (BankError, LookupError, TypeError, ValueError):
                    log.exception("(%s) Could not be admitted; the line goes on without it", attempt.key)
            self._last_choices = choices

    def redirect(self, attempt: Attempt) -> Attempt:
        """Choose a partition again for a held attempt that could not be sent at once."""
        is_stale = time.time() - (attempt.admitted_at or 0) >= self._site.settings.snapshot_seconds
        if not (attempt.state is State.HELD and attempt.partitions and is_stale):
            return attempt
        with self._lock, suppress(PartitionIsFull, BankError):
            return _Walk(self._site, at_head=True, own_key=attempt.key).redirect(attempt)
        return attempt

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

    def _inherit_turn(self, attempt: Attempt) -> bool:
        """A job that the portal sent elsewhere after its admission keeps its turn. True if this is one."""
        if attempt.number == 1:
            return False
        earlier = self._store.find(
            attempts.c.job_key == attempt.job_key, attempts.c.number == attempt.number - 1
        )
        if not earlier or earlier[0].outcome is not Outcome.HANDED_BACK or earlier[0].admitted_at is None:
            return False
        if earlier[0].state is State.ENDED:
            with suppress(Superseded):
                settle(self._store, self._site.bank, earlier[0])  # Its hold would be in the way.
        return True


class _Walk:
    """One pass along the line, which remembers what the attempts so far have taken."""

    def __init__(self, site: Site, at_head: bool, own_key: str = "") -> None:
        self._store, self._bank = site.store, site.bank
        self._config, self._view = site.config, site.cluster.view()
        self.balance_of = cache(self._bank.balance)
        self._funds = Funds(self._bank.quote, self.balance_of)
        self.ahead = JobsAhead(self._store, self._config, self._view, at_head, own_key)

    def consider(self, attempt: Attempt) -> Attempt:
        """Take the attempt as far as it can go now."""
        # Another thread may have dealt with it before the lock was ours.
        attempt = self._store.get(attempt.key)
        if attempt.state in LINE_STATES and attempt.billing is Billing.OBSERVED:
            return self._admit_observed(attempt)
        if attempt.state is State.WAITING:
            try:
                attempt = self._act_on(attempt, self._assess(attempt, self._funds))
            except PartitionIsFull:
                return self.consider(attempt)  # Another handler was quicker, which the walk now knows.
        return self._hold(attempt) if attempt.state is State.HOLDING else attempt

    def _assess(self, attempt: Attempt, funds: Funds | None) -> Assessment:
        return assess(request_of(attempt), self._config, self._view, attempt.payer, funds, self.ahead)

    def _act_on(self, attempt: Attempt, answer: Assessment) -> Attempt:
        attempt = self._store_changes(attempt, answer)
        if answer.action == "refuse":
            return self._refuse(attempt, answer.refusal_cause, answer.message, budget=answer.budget)
        return self._admit(attempt, answer) if answer.action == "submit" else attempt

    def _store_changes(self, attempt: Attempt, answer: Assessment) -> Attempt:
        """The reasons change with every snapshot, so they alone are not worth a write."""
        if answer.decision is None:
            return attempt
        values = decided_fields(answer.decision) | {"awaited_partitions": answer.decision.awaited_partitions}
        if answer.action == "wait":
            self.ahead.blocked_accounts.update(answer.awaited_accounts)
            values |= {
                "message": answer.message,
                "price": answer.price,
                "awaited_accounts": answer.awaited_accounts,
            }
        if all(getattr(attempt, name) == value for name, value in values.items() if name != "reasons"):
            return attempt
        return self._store.move(attempt, Transition.RECONSIDER, **values)

    def _admit(self, attempt: Attempt, answer: Assessment) -> Attempt:
        """Make a charged attempt `holding`, and a free one `held`. Raises PartitionIsFull."""
        assert answer.decision
        if attempt.billing is Billing.CHARGED:
            return self._take_place(
                attempt,
                answer.decision,
                Transition.ASK_FOR_HOLD,
                seconds=answer.seconds,
                price=answer.price,
                budget=answer.budget,
                message=answer.message,
            )
        held = self._take_place(
            attempt, answer.decision, Transition.ADMIT_UNPAID, admitted_at=time.time(), message=""
        )
        self.ahead.free_places -= 1
        return held

    def _hold(self, attempt: Attempt) -> Attempt:
        """Ask the bank for the hold. The key makes that safe to repeat after a crash."""
        self.balance_of.cache_clear()
        try:
            booking = self._bank.hold(attempt.key, attempt.payer, attempt.run_of(attempt.seconds))
        except InsufficientFunds as shortage:
            # Another handler was quicker. The next round decides between waiting and refusing.
            accounts = funded_accounts(shortage.balance)
            self.ahead.blocked_accounts.update(accounts)
            message = BEHIND_OTHERS.format(project=attempt.project)
            return self._store.move(attempt, Transition.MISS_HOLD, message=message, awaited_accounts=accounts)
        except Denied as denial:
            refusal = refusal_for(denial, attempt.project)
            return self._refuse(attempt, refusal.cause, refusal.message)
        self.ahead.free_places -= 1
        try:
            price = booking.held_credits
            return self._store.move(attempt, Transition.GET_HOLD, admitted_at=time.time(), price=price)
        except Superseded:
            # If it was withdrawn meanwhile, its release may have come before this hold.
            if self._store.get(attempt.key).outcome in GIVEN_UP:
                with suppress(UnknownKey):
                    self._bank.release(attempt.key)
            raise

    def _refuse(self, attempt: Attempt, cause: str, message: str, **changes: Any) -> Attempt:
        outcome = Outcome.UNFUNDED if cause == LOW_BALANCE else Outcome.REFUSED
        return end_unsent(self._store, attempt, outcome, refusal_cause=cause, message=message, **changes)

    def _admit_observed(self, attempt: Attempt) -> Attempt:
        """It waits only for a place in the portal. Any other message records what enforcing would say."""
        if not self.ahead.fill_the_portal:
            self.ahead.free_places -= 1
            message = "" if attempt.message == PORTAL_IS_FULL else attempt.message
            return self._store.move(
                attempt, Transition.ADMIT_UNPAID, admitted_at=time.time(), message=message
            )
        if attempt.message:
            return attempt
        return self._store.move(attempt, Transition.RECONSIDER, message=PORTAL_IS_FULL)

    def _take_place(
        self, attempt: Attempt, decision: Decision, transition: Transition, **changes: Any
    ) -> Attempt:
        """Move the attempt so that it counts in its partitions, or raise PartitionIsFull."""
        partitions, changes["reasons"] = decision.spec.partitions, decision.reasons

        def has_place(taken: list[Places]) -> bool:
            self.ahead.count_at_least(taken)
            return self.ahead.with_place(attempt, partitions) == list(partitions)

        if any(each.has_cap and each.name in partitions for each in self._config.partitions):
            placed = self._store.move_into_partition(attempt, transition, has_place, **changes)
        else:
            placed = self._store.move(attempt, transition, **changes)
        if decision.depends_on_traffic:
            self.ahead.count(placed, partitions)
        return placed

    def redirect(self, attempt: Attempt) -> Attempt:
        """Move a held attempt to where it would go now, if its size stays and its hold covers the price."""
        now = self._assess(attempt, funds=None).decision
        if now is None or now.wait_message or not set(attempt.partitions).isdisjoint(now.spec.partitions):
            return attempt
        if replace(now.resources, partition=",".join(attempt.partitions)) != attempt.resources:
            return attempt
        if attempt.billing is Billing.CHARGED:
            price = self._bank.quote(Run(now.resources, attempt.seconds), attempt.payer)
            if now.project != attempt.project or price > attempt.price:
                return attempt
        moved = {
            "native_spec": now.spec.render(),
            "resources": now.resources,
            "partitions": now.spec.partitions,
        }
        return self._take_place(attempt, now, Transition.REDIRECT, **moved)

    def partitions_on_offer(self) -> object:
        """A value that differs from an earlier walk's if a job may now have other partitions."""
        summaries = self._view.snapshot.summaries if self._view.snapshot and not self._view.is_stale else {}
        in_service = {
            name: [bool(count.in_service) for count in summary.shapes]
            for name, summary in summaries.items()
            if summary.is_up
        }
        return self._config.partitions, self._config.rates, in_service
