"""The jobs ahead of one that is being assessed: the places that they take, and the credits they are owed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, cached_property

from accounting.bank import Payer
from cluster_state.snapshot import Demand
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.credits_ahead import CreditsAhead
from galaxy_runner.attempts.past_runs import PastRuns
from galaxy_runner.attempts.states import SENT_STATES, State
from galaxy_runner.attempts.store import AttemptStore, Places, in_states
from galaxy_runner.attempts.tables import IS_WRAPPED, attempts
from galaxy_runner.attempts.waits import PORTAL, Queued, partition_name
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView, Request, Traffic
from galaxy_runner.policy.choice import reached_cap
from galaxy_runner.pricing import Assessment, Funds, assess
from galaxy_runner.settings import Partition

# Jobs by clusters and partition, then by user. Partitions of one name on two clusters have a cap each.
_Counts = dict[tuple[tuple[str, ...], str], Counter[int | None]]


def assess_newcomer(
    request: Request, config: Config, view: ClusterView, books: Books, user_id: int
) -> Assessment:
    """What `Line.join` would make of the request if it came now."""
    store = AttemptStore(books.database)
    funds = Funds(books.bank.quote, books.bank.balance, PastRuns(store).run_times)
    ahead = JobsAhead(store, config, view, CreditsAhead(store, books.bank))
    return assess(request, config, view, Payer(user_id, "", config.bank.machine), funds, ahead)


class JobsAhead:
    """The `OtherJobs` of an assessment. It reads the store once, and from then on follows what it is told.

    A newcomer has all that wait ahead of it. At the head of the line, only admitted jobs are.
    Partitions are counted only when a job meets a cap or has a choice.
    """

    def __init__(
        self,
        store: AttemptStore,
        config: Config,
        view: ClusterView,
        credits: CreditsAhead,
        at_head: bool = False,
    ) -> None:
        self._store = store
        self._listed = {partition.name: partition for partition in config.partitions}
        self._snapshot = None if view.is_stale else view.snapshot
        self._at_head = at_head
        # The attempt that asks is not in its own way.
        self._own_key = credits.own_key
        self._is_another = attempts.c.key != self._own_key
        self._capped: set[tuple[int | None, tuple[str, ...], tuple[str, ...]]] = set()
        # The caps are judged again under the lock on counts, where no second connection may be awaited.
        self._count_waits = cache(store.waits.count)
        self._count_waits_by_user = cache(store.waits.count_by_user)
        self._free_places = self._count_free_places(config.dispatch.most_jobs_sent)
        self.held_by, self.room_in = credits.held_by, credits.room_in

    def is_full_for(self, runner: str) -> bool:
        """Jobs of wrapped runners neither need a place nor take one."""
        return not runner and self._free_places <= 0

    def take_place_for(self, waiter: Attempt | Queued) -> None:
        self._free_places -= not waiter.runner

    def traffic(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        return replace(self._at_caps(user_id, clusters), just_sent=dict(self._just_sent))

    def fill_its_partitions(self, waiter: Attempt | Queued) -> bool:
        """Of one that waits at caps. Within a walk, places only ever fill up."""
        alike = waiter.user_id, waiter.clusters, waiter.awaited_partitions
        is_unknown = waiter.awaited_partitions and alike not in self._capped
        if is_unknown and not self.with_place(waiter, waiter.awaited_partitions):
            self._capped.add(alike)
        return alike in self._capped

    def leave_place_for(self, other: Queued) -> None:
        """Set aside what another handler's waiting attempt is about to take."""
        if other.awaited_partitions:
            self._taken[other.clusters, self.with_place(other, other.awaited_partitions)[0]][
                other.user_id
            ] += 1
        self.take_place_for(other)

    def with_place(self, waiter: Attempt | Queued, partitions: Iterable[str]) -> list[str]:
        """Those of the partitions whose caps would let it in."""
        traffic = self._at_caps(waiter.user_id, waiter.clusters)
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
        counts = self._is_another & ~IS_WRAPPED
        if self._at_head:
            return most - self._store.count(in_states(State.HELD, *SENT_STATES), counts)
        free = most - self._store.count(in_states(State.HOLDING, State.HELD, *SENT_STATES), counts)
        return free - self._store.waits.count(PORTAL, free, self._own_key) if free > 0 else free

    def _at_caps(self, user_id: int | None, clusters: tuple[str, ...]) -> Traffic:
        """As much of the traffic as caps need."""
        users = {name: users for (where, name), users in self._taken.items() if where == clusters}
        traffic = Traffic(
            {name: counts.total() for name, counts in users.items()},
            {name: counts[user_id] for name, counts in users.items()},
        )
        if self._at_head:
            return traffic
        jobs, users_jobs = Counter(traffic.jobs), Counter(traffic.users_jobs)
        for name, partition in self._listed.items():
            if partition.has_cap and not reached_cap(partition, traffic):
                waiting = self._waiting_at(partition, clusters, user_id, users.get(name, Counter()))
                jobs[name] += waiting.total()
                users_jobs[name] += waiting[user_id]
        return Traffic(jobs, users_jobs)

    def _waiting_at(
        self, partition: Partition, clusters: tuple[str, ...], user_id: int | None, taken: Counter[int | None]
    ) -> Counter[int | None]:
        """The waiting jobs that could take its places, by user where that matters."""
        name, most_each = partition_name(clusters, partition.name), partition.max_jobs_per_user
        if most_each is None:
            return Counter({None: self._count_waits(name, partition.max_jobs or 0, self._own_key)})
        if partition.max_jobs is None:
            return Counter({user_id: self._count_waits(name, most_each, self._own_key, user_id)})
        # Those that wait at their user's own cap are in nobody else's way.
        waiting = self._count_waits_by_user(name, most_each, self._own_key)
        return Counter({user: min(jobs, max(0, most_each - taken[user])) for user, jobs in waiting.items()})

    @cached_property
    def _taken(self) -> _Counts:
        return _by_place(self._store.places_taken(self._is_another))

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
