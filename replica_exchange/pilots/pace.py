"""How long a task may run before it is taken to hang. All of a run's tasks do about the same work."""

from collections.abc import Callable

from replica_exchange.pilots.allocation import Allocation

_SLOWDOWN = 10
# Short tasks are mostly waiting for Slurm and the file server, whose delays do not scale with them.
LEAST_SECONDS = 600


class Pace:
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
