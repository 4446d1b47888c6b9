"""Where tasks run and for how long: cores shared out as lanes, and the limit for a task that hangs."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

from replica_exchange.pilots.allocation import Allocation

_SLOWDOWN = 10
# Short tasks are mostly waiting for Slurm and the file server, whose delays do not scale with them.
LEAST_SECONDS = 600


class Lane(NamedTuple):
    """Some cores on which tasks run one after another."""

    # An index into the pools of cores. A task cannot span two pools.
    pool: int
    cores: int


def plan_lanes(pool_cores: Sequence[int], tasks: int, cores_per_task: int | None) -> list[Lane]:
    """A lane for each task, or as many as fit. Without a size, the smallest lane is as large as can be."""
    least = min(cores_per_task or 1, max(pool_cores))
    counts = [0] * len(pool_cores)
    # By the cores that a pool's lanes would each have with one more.
    roomiest = [(-float(cores), pool) for pool, cores in enumerate(pool_cores)]
    heapq.heapify(roomiest)
    for _ in range(tasks):
        share, pool = roomiest[0]
        if -share < least:
            break
        counts[pool] += 1
        heapq.heapreplace(roomiest, (-pool_cores[pool] / (counts[pool] + 1), pool))
    return [
        Lane(pool, least if cores_per_task else pool_cores[pool] // count)
        for pool, count in enumerate(counts)
        for _ in range(count)
    ]


class HangLimit:
    """How long a task may run before it is taken to hang. All of a run's tasks do about the same work."""

    def __init__(self, has_ended: Callable[[Allocation], bool]) -> None:
        self._has_ended = has_ended
        self._longest_seconds: dict[tuple[Allocation, int], float] = {}

    def note_success(self, allocation: Allocation, cores: int, seconds: float) -> None:
        key = allocation, cores
        self._longest_seconds[key] = max(seconds, self._longest_seconds.get(key, 0))

    def limit_seconds(self, cores: int, failures: int) -> float | None:
        """None until a task has succeeded. A retry gets twice as long, in case it was only slow."""
        expected = [
            # Fewer cores are slower in proportion, but more need not be faster.
            seconds * max(1, known_cores / cores)
            for (allocation, known_cores), seconds in self._longest_seconds.items()
            # A fast pilot that is gone must not condemn the slow one that is left.
            if not self._has_ended(allocation)
        ]
        return max(LEAST_SECONDS, _SLOWDOWN * max(expected)) * 2.0**failures if expected else None
