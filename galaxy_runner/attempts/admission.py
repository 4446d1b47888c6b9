"""Admission: an attempt gets its hold, waits in the line, or is refused, as `assess` says.

An attempt is assessed anew whenever it is considered, so its partition is chosen at the moment of its hold.
"""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from accounting.bank import UNOPENED, Denied, InsufficientFunds, OverCap, Run, UnknownKey
from galaxy_runner.attempts.attempt import GIVEN_UP, Attempt, Billing, Outcome
from galaxy_runner.attempts.balances import KnownBalances
from galaxy_runner.attempts.credits_ahead import CreditsAhead, held_on
from galaxy_runner.attempts.jobs_ahead import JobsAhead
from galaxy_runner.attempts.opening import budget_fields, decided_fields, priced_fields, request_of
from galaxy_runner.attempts.settlement import end_unsent
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, State, Transition
from galaxy_runner.attempts.store import OpenHold, PartitionIsFull, Places, ShareIsFull, Superseded
from galaxy_runner.policy import Decision, refusal_for
from galaxy_runner.policy.purses import Purse, funded_accounts, is_cap
from galaxy_runner.pricing import (
    BEHIND_OTHERS,
    LOW_BALANCE,
    OVER_CAP,
    PORTAL_IS_FULL,
    Assessment,
    Funds,
    assess,
)


class Admission:
    """It considers one attempt or several in turn, and remembers what those so far have taken."""

    def __init__(self, site: Site, balances: KnownBalances, credits: CreditsAhead, at_head: bool) -> None:
        self._store, self._bank = site.store, site.bank
        self._config, self._view = site.config, site.cluster.view()
        self._balance_of = cache(balances.read)
        self._funds = Funds(self._bank.quote, self._balance_of, site.past_runs.run_times)
        self._credits = credits
        self.ahead = JobsAhead(self._store, self._config, self._view, credits, at_head)

    def consider(self, attempt: Attempt, is_new: bool = False) -> Attempt:
        """Take the attempt as far as it can go now."""
        # Another thread may have dealt with it before the lock was ours. A new one's first move tells that.
        if attempt.version or not is_new:
            attempt = self._store.get(attempt.key)
        self._credits.own_key = attempt.key
        if attempt.state in LINE_STATES and attempt.billing is Billing.OBSERVED:
            return self._admit_observed(attempt)
        if attempt.state is State.WAITING:
            try:
                attempt = self._act_on(attempt, self._assess(attempt, self._funds))
            except PartitionIsFull:
                return self.consider(attempt)  # Another handler was quicker, which the walk now knows.
            except ShareIsFull:
                self._credits.forget_holds()
                return self.consider(attempt)
        return self._hold(attempt) if attempt.state is State.HOLDING else attempt

    def _assess(self, attempt: Attempt, funds: Funds | None) -> Assessment:
        with self._store.database.reading_together():
            return assess(request_of(attempt), self._config, self._view, attempt.payer, funds, self.ahead)

    def _act_on(self, attempt: Attempt, answer: Assessment) -> Attempt:
        attempt = self._store_changes(attempt, answer)
        if answer.action == "refuse":
            return self._refuse(attempt, answer.refusal_cause, answer.message, **budget_fields(answer))
        return self._admit(attempt, answer) if answer.action == "submit" else attempt

    def _store_changes(self, attempt: Attempt, answer: Assessment) -> Attempt:
        """The reasons change with every snapshot, so they alone are not worth a write."""
        if answer.decision is None:
            return attempt
        values = decided_fields(answer.decision) | {"awaited_partitions": answer.decision.awaited_partitions}
        if answer.action == "wait":
            values |= priced_fields(answer) | _awaited_fields(attempt, answer.awaited_purse)
            values["message"] = answer.message
        if all(getattr(attempt, name) == value for name, value in values.items() if name != "reasons"):
            return attempt
        return self._store.move(attempt, Transition.RECONSIDER, **values)

    def _admit(self, attempt: Attempt, answer: Assessment) -> Attempt:
        """Make a charged attempt `holding`, and a free one `held`. Raises as `_take_place` does."""
        assert answer.decision
        if attempt.billing is Billing.CHARGED:
            return self._take_place(
                attempt,
                answer.decision,
                Transition.ASK_FOR_HOLD,
                next((purse for purse in answer.purses if purse.is_share), None),
                **priced_fields(answer),
                accounts=answer.purses[-1].accounts,
                **budget_fields(answer),
                message=answer.message,
            )
        held = self._take_place(
            attempt, answer.decision, Transition.ADMIT_UNPAID, admitted_at=time.time(), message=""
        )
        self.ahead.take_place_for(attempt)
        return held

    def _hold(self, attempt: Attempt) -> Attempt:
        """Ask the bank for the hold. The key makes that safe to repeat after a crash."""
        self._balance_of.cache_clear()
        try:
            booking = self._bank.hold(attempt.key, attempt.payer, attempt.held_run)
        except InsufficientFunds as shortage:
            # Another handler was quicker. The next round decides between waiting and refusing.
            cap = shortage.balance.cap if isinstance(shortage, OverCap) else None
            awaited = _awaited_fields(attempt, Purse.of_cap(cap) if cap else Purse(shortage.balance))
            message = BEHIND_OTHERS.format(project=attempt.project)
            return self._store.move(attempt, Transition.MISS_HOLD, message=message, accounts=(), **awaited)
        except Denied as denial:
            refusal = refusal_for(denial, attempt.project)
            return self._refuse(attempt, refusal.cause, refusal.message)
        self.ahead.take_place_for(attempt)
        held = {"admitted_at": time.time(), "price": booking.held_credits, "accounts": attempt.accounts}
        if UNOPENED in attempt.accounts:
            # The hold has opened the account of an allowance.
            with suppress(Denied):
                held["accounts"] = funded_accounts(self._balance_of(attempt.payer))
        try:
            return self._store.move(attempt, Transition.GET_HOLD, **held)
        except Superseded:
            # If it was withdrawn meanwhile, its release may have come before this hold.
            if self._store.get(attempt.key).outcome in GIVEN_UP:
                with suppress(UnknownKey):
                    self._bank.release(attempt.key)
            raise

    def _refuse(self, attempt: Attempt, cause: str, message: str, **changes: Any) -> Attempt:
        outcome = Outcome.UNFUNDED if cause in (LOW_BALANCE, OVER_CAP) else Outcome.REFUSED
        return end_unsent(self._store, attempt, outcome, refusal_cause=cause, message=message, **changes)

    def _admit_observed(self, attempt: Attempt) -> Attempt:
        """It waits only for a place in the portal. Any other message records what enforcing would say."""
        if not self.ahead.is_full_for(attempt.runner):
            self.ahead.take_place_for(attempt)
            message = "" if attempt.message == PORTAL_IS_FULL else attempt.message
            return self._store.move(
                attempt, Transition.ADMIT_UNPAID, admitted_at=time.time(), message=message
            )
        if attempt.message:
            return attempt
        return self._store.move(attempt, Transition.RECONSIDER, message=PORTAL_IS_FULL)

    def _take_place(
        self,
        attempt: Attempt,
        decision: Decision,
        transition: Transition,
        share: Purse | None = None,
        **changes: Any,
    ) -> Attempt:
        """Move the attempt so that it counts in its partitions and any share. Raises if one is full."""
        partitions, changes["reasons"] = decision.spec.partitions, decision.reasons

        def has_place(taken: list[Places]) -> bool:
            self.ahead.count_at_least(taken)
            return self.ahead.with_place(attempt, partitions) == list(partitions)

        def has_share(holds: list[OpenHold]) -> bool:
            assert share
            # As `assess` has it, a hold of nothing fits into any share.
            return bool(changes["price"] <= max(share.balance.amount - held_on(share.accounts, holds), 0))

        is_capped = any(each.has_cap and each.name in partitions for each in self._config.partitions)
        placed = self._store.move_within_caps(
            attempt, transition, has_place if is_capped else None, has_share if share else None, **changes
        )
        if decision.depends_on_traffic:
            self.ahead.count(placed, partitions)
        return placed

    def redirect(self, attempt: Attempt) -> Attempt:
        """Move a held attempt to where it would go now, if its size stays and its price does not rise."""
        now = self._assess(attempt, funds=None).decision
        if now is None or now.wait_message or not set(attempt.partitions).isdisjoint(now.spec.partitions):
            return attempt
        if replace(now.resources, partition=",".join(attempt.partitions)) != attempt.resources:
            return attempt
        if attempt.billing is Billing.CHARGED:
            price = self._bank.quote(Run(now.resources, attempt.seconds), attempt.payer)
            if now.project != attempt.project or price > (attempt.most_price or attempt.price):
                return attempt
        moved = {
            "native_spec": now.spec.render(),
            "resources": now.resources,
            "partitions": now.spec.partitions,
        }
        return self._take_place(attempt, now, Transition.REDIRECT, None, **moved)

    def partitions_on_offer(self) -> object:
        """A value that differs from an earlier walk's if a job may now have other partitions."""
        summaries = self._view.snapshot.summaries if self._view.snapshot and not self._view.is_stale else {}
        in_service = {
            name: [bool(count.in_service) for count in summary.shapes]
            for name, summary in summaries.items()
            if summary.is_up
        }
        return self._config.partitions, self._config.rates, in_service


def _awaited_fields(attempt: Attempt, purse: Purse | None) -> dict[str, Any]:
    """A claim lasts while the attempt waits for the same kind of purse."""
    awaits_share = bool(purse and purse.user_id is not None)
    is_same_kind = awaits_share == attempt.awaits_share
    is_same_kind &= bool(purse and purse.cap) == is_cap(attempt.awaited_accounts)
    return {
        "awaited_accounts": purse.accounts if purse else (),
        "awaits_share": awaits_share,
        "claimed_at": attempt.claimed_at if purse and is_same_kind else None,
    }
