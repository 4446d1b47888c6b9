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
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, or_

from accounting.bank import Balance, BankError, Denied, InsufficientFunds, Payer, UnknownKey
from cluster_state.snapshot import Snapshot
from cluster_state.summaries import Demand
from galaxy_runner.attempts.attempt import GIVEN_UP, Attempt, Billing, Outcome
from galaxy_runner.attempts.settlement import end_unsent, settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, SENT_STATES, State, Transition
from galaxy_runner.attempts.store import AttemptStore, PartitionIsFull, Places, Superseded, in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.policy import (
    ClusterView,
    Decision,
    Funding,
    Refusal,
    Request,
    Traffic,
    affordable,
    decide,
    fit_to_funds,
    refusal_for,
)
from galaxy_runner.policy.choice import reached_cap
from galaxy_runner.policy.settings import Partition

log = logging.getLogger(__name__)

PORTAL_IS_FULL = "Waiting: the portal has as many jobs on the cluster as it may. This one starts in its turn."


def check_funds(site: Site, attempt: Attempt, decision: Decision, balance: Balance) -> Funding:
    return fit_to_funds(
        decision,
        balance,
        lambda seconds: site.bank.quote(attempt.run_of(seconds), attempt.payer),
        site.settings.min_cut_minutes * 60,
    )


# Partitions of one name on two clusters have a cap each.
_Place = tuple[tuple[str, ...], str]


class Tally:
    """Reads the database when first asked, and from then on follows what it is told."""

    def __init__(self, store: AttemptStore, snapshot: Snapshot | None) -> None:
        self._store = store
        self._snapshot = snapshot

    def at_caps(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        """As much of the traffic as caps need."""
        users = {name: users for (where, name), users in self._taken.items() if where == clusters}
        return Traffic(
            {name: counts.total() for name, counts in users.items()},
            {name: counts[user_id] for name, counts in users.items()},
        )

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        counts = self.at_caps(user_id, clusters)
        return Traffic(counts.jobs, counts.users_jobs, dict(self._just_sent))

    def add(self, attempt: Attempt, partitions: Iterable[str], jobs: int = 1) -> None:
        for name in partitions:
            self._taken[attempt.clusters, name][attempt.user_id] += jobs
            if attempt.resources and not attempt.clusters:
                _add_demand(self._just_sent, name, attempt.resources.cpus, attempt.seconds, jobs)

    def add_waiting(self, waiting: Iterable[Places], listed: Mapping[str, Partition]) -> None:
        """Those that wait at their user's own cap are in nobody else's way."""
        for place, users in _by_place(waiting).items():
            most = listed[place[1]].max_jobs_per_user if place[1] in listed else None
            taken = self._taken[place]
            for user_id, jobs in users.items():
                taken[user_id] += jobs if most is None else min(jobs, max(0, most - taken[user_id]))

    def raise_to(self, taken: Iterable[Places]) -> None:
        for place, users in _by_place(taken).items():
            self._taken[place] |= users

    @cached_property
    def _taken(self) -> dict[_Place, Counter[int | None]]:
        return _by_place(self._store.places_taken())

    @cached_property
    def _just_sent(self) -> dict[str, Demand]:
        demands: dict[str, Demand] = {}
        if self._snapshot:
            for partitions, resources, seconds, jobs in self._store.sent_since(self._snapshot.taken_at):
                for name in partitions:
                    _add_demand(demands, name, resources.cpus, seconds, jobs)
        return demands


def _by_place(rows: Iterable[Places]) -> dict[_Place, Counter[int | None]]:
    counts: dict[_Place, Counter[int | None]] = defaultdict(Counter)
    for clusters, partitions, user_id, jobs in rows:
        for name in partitions:
            counts[clusters, name][user_id] += jobs
    return counts


def _add_demand(demands: dict[str, Demand], name: str, cpus: int, seconds: int, jobs: int) -> None:
    so_far = demands.get(name, Demand())
    slots = jobs * cpus
    demands[name] = Demand(so_far.jobs + jobs, so_far.slots + slots, so_far.slot_seconds + slots * seconds)


def decided_fields(decision: Decision) -> dict[str, Any]:
    """What an attempt keeps of a decision, apart from the reasons."""
    return {
        "project": decision.project,
        "native_spec": decision.spec.render(),
        "resources": decision.resources,
        "partitions": decision.spec.partitions,
        "time_chosen_by_user": decision.time_chosen_by_user,
        "seconds": decision.seconds,
        "clusters": decision.spec.clusters,
    }


class Placing:
    """Serves one walk along the line. Jobs are counted only if one meets a cap or has a choice."""

    def __init__(self, site: Site, behind_waiting: bool = False) -> None:
        self._site = site
        self._config = site.config
        self._view = site.cluster.view()
        self._listed = {partition.name: partition for partition in self._config.partitions}
        self._behind_waiting = behind_waiting
        self._capped: dict[tuple[int | None, tuple[str, ...], tuple[str, ...]], bool] = {}

    def options(self) -> object:
        """Differs from an earlier walk's if a job may now have other partitions to choose from."""
        summaries = self._view.snapshot.summaries if self._view.snapshot and not self._view.is_stale else {}
        in_service = {
            name: [bool(count.in_service) for count in summary.shapes]
            for name, summary in summaries.items()
            if summary.is_up
        }
        return self._config.partitions, self._config.rates, in_service

    def decide(self, attempt: Attempt) -> Decision:
        """Raises Refusal."""
        decision = self._decide(attempt, self._view)
        if not decision.depends_on_traffic:
            return decision
        if attempt.state is State.HELD:
            self._tally.add(attempt, attempt.partitions, jobs=-1)  # It is not in its own way.
        traffic = self._tally.traffic(attempt.user_id, attempt.clusters)
        return self._decide(attempt, replace(self._view, traffic=traffic))

    def is_still_capped(self, attempt: Attempt) -> bool:
        if not attempt.awaited_partitions:
            return False
        # Within a walk, places only ever fill up.
        alike = attempt.user_id, attempt.clusters, attempt.awaited_partitions
        if not self._capped.get(alike):
            self._capped[alike] = not self._with_place(attempt, attempt.awaited_partitions)
        return self._capped[alike]

    def leave_room_for(self, attempt: Attempt) -> None:
        """For another handler's attempt that is ahead in the line."""
        if attempt.awaited_partitions:
            self._tally.add(attempt, self._with_place(attempt, attempt.awaited_partitions)[:1])

    def claim(self, attempt: Attempt, decision: Decision, transition: Transition, **changes: Any) -> Attempt:
        """Move the attempt so that it counts in its partitions, or raise PartitionIsFull."""
        store, partitions = self._site.store, decision.spec.partitions

        def has_place(taken: list[Places]) -> bool:
            self._tally.raise_to(taken)
            return self._with_place(attempt, partitions) == list(partitions)

        changes["reasons"] = decision.reasons
        if any(self._listed[name].has_cap for name in partitions if name in self._listed):
            claimed = store.move_into_partition(attempt, transition, has_place, **changes)
        else:
            claimed = store.move(attempt, transition, **changes)
        if decision.depends_on_traffic:
            self._tally.add(claimed, partitions)
        return claimed

    def redirect(self, attempt: Attempt) -> Attempt:
        """Move a held attempt to where it would go now, if nothing but its partition changes by that."""
        if attempt.state is not State.HELD or attempt.resources is None:
            return attempt
        try:
            decision = self.decide(attempt)
            if decision.wait_message or not self._is_covered(attempt, decision):
                return attempt
            fields = decided_fields(decision)
            moved = {name: fields[name] for name in ("native_spec", "resources", "partitions")}
            return self.claim(attempt, decision, Transition.REDIRECT, **moved)
        except (Refusal, PartitionIsFull, BankError):
            return attempt

    def _is_covered(self, attempt: Attempt, decision: Decision) -> bool:
        elsewhere = replace(attempt, resources=decision.resources)
        same_size = replace(decision.resources, partition=",".join(attempt.partitions)) == attempt.resources
        if not same_size or not set(attempt.partitions).isdisjoint(decision.spec.partitions):
            return False
        if attempt.billing is not Billing.CHARGED:
            return True
        price = self._site.bank.quote(elsewhere.run_of(attempt.seconds), attempt.payer)
        return decision.project == attempt.project and price <= attempt.price

    def _decide(self, attempt: Attempt, view: ClusterView) -> Decision:
        needs_project = attempt.billing is not Billing.FREE
        return decide(Request(**attempt.request), self._config, view, needs_project=needs_project)

    def _with_place(self, attempt: Attempt, partitions: tuple[str, ...]) -> list[str]:
        traffic = self._tally.at_caps(attempt.user_id, attempt.clusters)
        return [name for name in partitions if not reached_cap(self._listed.get(name), traffic)]

    @cached_property
    def _tally(self) -> Tally:
        store = self._site.store
        tally = Tally(store, None if self._view.is_stale else self._view.snapshot)
        if self._behind_waiting:
            tally.add_waiting(store.places_awaited(time.time()), self._listed)
        return tally


@dataclass
class _Walk:
    """What the attempts ahead in the line have claimed."""

    placing: Placing
    free_places: float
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
                return self._consider(attempt, _Walk(Placing(self._site), self._free_places()))
            places = self._free_places(_waits_before(attempt))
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
            walk = _Walk(Placing(self._site), self._free_places())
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

    def _free_places(self, *also_taken_by: ColumnElement[bool]) -> float:
        most = self._site.settings.most_jobs_sent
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
        if attempt.state is State.HOLDING or not attempt.message:
            return False
        return (
            walk.free_places <= 0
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
        walk.free_places -= 1

    def _consider(self, attempt: Attempt, walk: _Walk) -> Attempt:
        # Another thread may have dealt with it before the lock was ours.
        attempt = self._store.get(attempt.key)
        if attempt.state not in LINE_STATES:
            return attempt
        if attempt.billing is Billing.OBSERVED:
            if walk.free_places <= 0:
                return self._wait_for_place(attempt)
            return self._admit(attempt, Transition.ADMIT_UNPAID, walk)
        try:
            if attempt.state is State.HOLDING:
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
        if walk.free_places <= 0:
            return self._wait_for_place(attempt)
        held = walk.placing.claim(
            attempt, decision, Transition.ADMIT_UNPAID, admitted_at=time.time(), message=""
        )
        walk.free_places -= 1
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
            if walk.free_places <= 0:
                return self._wait_for_place(attempt)
            values = {"seconds": funding.seconds, "price": funding.price, "message": funding.message}
            claimed = walk.placing.claim(attempt, decision, Transition.ASK_FOR_HOLD, budget=budget, **values)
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
            return self._store.move(attempt, Transition.MISS_HOLD, message=message, awaited_accounts=accounts)
        try:
            return self._admit(attempt, Transition.GET_HOLD, walk, price=booking.held_credits)
        except Superseded:
            # If it was withdrawn meanwhile, its release may have come before this hold.
            if self._store.get(attempt.key).outcome in GIVEN_UP:
                with contextlib.suppress(UnknownKey):
                    bank.release(attempt.key)
            raise

    def _admit(self, attempt: Attempt, transition: Transition, walk: _Walk, **changes: object) -> Attempt:
        walk.free_places -= 1
        if attempt.message == PORTAL_IS_FULL:
            changes["message"] = ""
        return self._store.move(attempt, transition, admitted_at=time.time(), **changes)

    def _follow(self, attempt: Attempt, decision: Decision) -> Attempt:
        """The reasons change with every snapshot, so they alone are not worth a write."""
        values = {**decided_fields(decision), "awaited_partitions": decision.awaited_partitions}
        if all(getattr(attempt, name) == value for name, value in values.items()):
            return attempt
        return self._store.move(attempt, Transition.RECONSIDER, reasons=decision.reasons, **values)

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
        return attempt if unchanged else self._store.move(attempt, Transition.RECONSIDER, **values)

    def _balance(self, attempt: Attempt, walk: _Walk) -> Balance:
        payer = attempt.payer
        if payer not in walk.balances:
            walk.balances[payer] = self._site.bank.balance(payer)
        return walk.balances[payer]


def _waits_before(newcomer: Attempt) -> ColumnElement[bool]:
    """A job at a partition's cap is in nobody's way."""
    return in_states(*LINE_STATES) & (attempts.c.awaited_partitions == ()) & (attempts.c.key != newcomer.key)


def _funded_accounts(balance: Balance) -> tuple[int, ...]:
    """An empty account that everyone shares must not put them all in one line."""
    return tuple(sorted(each.id for each in balance.accounts if each.amount + each.credit_limit > 0))


def _behind_others(attempt: Attempt) -> str:
    return f"Waiting: other jobs in project {attempt.project} are ahead of this one for its hours."
