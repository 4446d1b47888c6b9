"""The jobs ahead of one that is being assessed: the places that they take, and the credits they wait for."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from accounting.bank import Balance, Denied, Payer
from cluster_state.snapshot import Demand
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.states import LINE_STATES, SENT_STATES, State
from galaxy_runner.attempts.store import AttemptStore, Places, in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request, Traffic
from galaxy_runner.policy.choice import reached_cap
from galaxy_runner.pricing import Assessment, Funds, assess, funded_accounts

# Jobs by clusters and partition, then by user. Partitions of one name on two clusters have a cap each.
_Counts = dict[tuple[tuple[str, ...], str], Counter[int | None]]


def assess_newcomer(
    request: Request, config: Config, view: ClusterView, books: Books, user_id: int
) -> Assessment:
    """What `Line.join` would make of the request if it came now."""
    ahead = JobsAhead(AttemptStore(books.database), config, view)
    return assess(request, config, view, Payer(user_id, "", config.bank.machine), Funds.of(books.bank), ahead)


class JobsAhead:
    """The `OtherJobs` of an assessment. It reads the store once, and from then on follows what it is told.

    A newcomer has all that wait ahead of it. At the head of the line, only admitted jobs are.
    Partitions are counted only when a job meets a cap or has a choice.
    """

    def __init__(
        self, store: AttemptStore, config: Config, view: ClusterView, at_head: bool = False, own_key: str = ""
    ) -> None:
        self._store = store
        self._listed = {partition.name: partition for partition in config.partitions}
        self._snapshot = None if view.is_stale else view.snapshot
        self._at_head = at_head
        # The attempt that asks is not in its own way.
        self._is_another = attempts.c.key != own_key
        self._capped: set[tuple[int | None, tuple[str, ...], tuple[str, ...]]] = set()
        self.free_places = self._count_free_places(config.dispatch.most_jobs_sent)
        # Those at which a job ahead waits, and the credits set aside for jobs that are about to hold them.
        self.blocked_accounts = set() if at_head else store.awaited_accounts(time.time())
        self._earmarks: Counter[tuple[int, ...]] = Counter()

    @property
    def fill_the_portal(self) -> bool:
        return self.free_places <= 0

    def leave_enough(self, price: int, balance: Balance) -> bool:
        accounts = set(funded_accounts(balance))
        earmarked = sum(credits for ids, credits in self._earmarks.items() if accounts.intersection(ids))
        return self.blocked_accounts.isdisjoint(accounts) and price <= max(0, balance.available - earmarked)

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        return replace(self._at_caps(user_id, clusters), just_sent=dict(self._just_sent))

    def still_keep_back(self, attempt: Attempt) -> bool:
        """Whether a waiting attempt would wait on, which spares a query for each job in a long line."""
        if attempt.state is State.HOLDING or not attempt.message:
            return False
        if self.fill_the_portal or not self.blocked_accounts.isdisjoint(attempt.awaited_accounts):
            return True
        # Within a walk, places only ever fill up.
        alike = attempt.user_id, attempt.clusters, attempt.awaited_partitions
        is_unknown = attempt.awaited_partitions and alike not in self._capped
        if is_unknown and not self.with_place(attempt, attempt.awaited_partitions):
            self._capped.add(alike)
        return alike in self._capped

    def leave_room_for(self, attempt: Attempt, balance_of: Callable[[Payer], Balance]) -> None:
        """Set aside what another handler's waiting attempt is about to take."""
        if self.still_keep_back(attempt):
            return
        if attempt.awaited_accounts:
            try:
                balance = balance_of(attempt.payer)
            except Denied:
                return
            if not self.leave_enough(attempt.price, balance):
                self.blocked_accounts.update(attempt.awaited_accounts)
                return
            self._earmarks[attempt.awaited_accounts] += attempt.price
        if attempt.awaited_partitions:
            self.count(attempt, self.with_place(attempt, attempt.awaited_partitions)[:1])
        self.free_places -= 1

    def with_place(self, attempt: Attempt, partitions: Iterable[str]) -> list[str]:
        """Those of the partitions whose caps would let the attempt in."""
        traffic = self._at_caps(attempt.user_id, attempt.clusters)
        return [name for name in partitions if not reached_cap(self._listed.get(name), traffic)]

    def count(self, attempt: Attempt, partitions: Iterable[str]) -> None:
        for name in partitions:
            self._taken[attempt.clusters, name][attempt.user_id] += 1
            if attempt.resources and not attempt.clusters:
                _add_demand(self._just_sent, name, attempt.resources.cpus, attempt.seconds, jobs=1)

    def count_at_least(self, taken: Iterable[Places]) -> None:
        for place, users in _by_place(taken).items():
            self._taken[place] |= users

    def _count_free_places(self, most: int | None) -> float:
        if most is None:
            return math.inf
        ahead = in_states(State.HELD, *SENT_STATES)
        if not self._at_head:
            # A job at a partition's cap is in nobody's way.
            ahead |= in_states(*LINE_STATES) & (attempts.c.awaited_partitions == ())
        return most - self._store.count(ahead, self._is_another)

    def _at_caps(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        """As much of the traffic as caps need."""
        users = {name: users for (where, name), users in self._taken.items() if where == clusters}
        return Traffic(
            {name: counts.total() for name, counts in users.items()},
            {name: counts[user_id] for name, counts in users.items()},
        )

    @cached_property
    def _taken(self) -> _Counts:
        taken = _by_place(self._store.places_taken(self._is_another))
        waiting = () if self._at_head else self._store.places_awaited(time.time())
        for (clusters, name), users in _by_place(waiting).items():
            # Those that wait at their user's own cap are in nobody else's way.
            most = self._listed[name].max_jobs_per_user if name in self._listed else None
            counts = taken[clusters, name]
            for user_id, jobs in users.items():
                counts[user_id] += jobs if most is None else min(jobs, max(0, most - counts[user_id]))
        return taken

    @cached_property
    def _just_sent(self) -> dict[str, Demand]:
        demands: dict[str, Demand] = {}
        if self._snapshot:
            sent = self._store.sent_since(self._snapshot.taken_at, self._is_another)
            for partitions, resources, seconds, jobs in sent:
                for name in partitions:
                    _add_demand(demands, name, resources.cpus, seconds, jobs)
        return demands


def _by_place(rows: Iterable[Places]) -> _Counts:
    counts: _Counts = defaultdict(Counter)
    for clusters, partitions, user_id, jobs in rows:
        for name in partitions:
            counts[clusters, name][user_id] += jobs
    return counts


def _add_demand(demands: dict[str, Demand], name: str, cpus: int, seconds: int, jobs: int) -> None:
    so_far = demands.get(name, Demand())
    slots = jobs * cpus
    demands[name] = Demand(so_far.jobs + jobs, so_far.slots + slots, so_far.slot_seconds + slots * seconds)
