"""Pacing of submissions to a backend that is down or full, so that a backlog neither floods it nor fails."""

import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from tenacity import RetryCallState, Retrying, wait_exponential_jitter

from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.spec import parse_spec

_BACKOFF = wait_exponential_jitter(initial=1, max=30, jitter=2)


@dataclass
class _Lane:
    """Jobs that meet the same limits. One probes at a time, and each success lets two more follow."""

    reason: str
    tries: RetryCallState = field(default_factory=lambda: RetryCallState(Retrying(), None, (), {}))
    closed_until: float = 0
    permits: int = 1
    permitted_job_keys: set[str] = field(default_factory=set)

    def back_off(self) -> None:
        self.closed_until = time.monotonic() + _BACKOFF(self.tries)
        self.permits = 1


class Throttle:
    """A handler's lanes of held jobs. A lane exists only while the backend turns its jobs away."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, _Lane] = {}
        self._lock = threading.Lock()

    def obstacle(self, attempt: Attempt) -> str | None:
        """Why the attempt must not be sent now."""
        lane = self._lanes.get(_lane_of(attempt))
        return lane.reason if lane and attempt.job_key not in lane.permitted_job_keys else None

    def has_room(self, attempt: Attempt) -> bool:
        lane = self._lanes.get(_lane_of(attempt))
        return lane is None or time.monotonic() >= lane.closed_until

    def permit(self, attempt: Attempt) -> None:
        with self._lock:
            if lane := self._lanes.get(_lane_of(attempt)):
                lane.permitted_job_keys.add(attempt.job_key)
                lane.permits -= 1
                if lane.permits <= 0:
                    lane.back_off()

    def note_accepted(self, attempt: Attempt) -> None:
        with self._lock:
            if lane := self._lanes.get(_lane_of(attempt)):
                lane.tries.attempt_number = 1
                lane.closed_until = 0
                lane.permits += 2

    def note_turned_away(self, attempt: Attempt, reason: str) -> None:
        with self._lock:
            lane = self._lanes.setdefault(_lane_of(attempt), _Lane(reason))
            lane.reason = reason
            lane.permitted_job_keys.clear()
            lane.back_off()
            lane.tries.prepare_for_next_attempt()

    def forget_idle_lanes(self, held: Iterable[Attempt]) -> None:
        """Drop the lanes in which nothing waits, and the open ones that have a permit for all that do."""
        with self._lock:
            jobs = Counter(_lane_of(attempt) for attempt in held)
            self._lanes = {
                name: lane
                for name, lane in self._lanes.items()
                if time.monotonic() < lane.closed_until
                or jobs[name] > (0 if lane.closed_until else lane.permits)
            }


def _lane_of(attempt: Attempt) -> Hashable:
    resources = attempt.resources
    queue = (resources.partition, resources.qos) if resources else None
    return attempt.unix_uid, attempt.clusters, attempt.project, _account_in(attempt.native_spec), queue


# Asked of every held job in every round.
@lru_cache(maxsize=1024)
def _account_in(native_spec: str) -> str | None:
    return parse_spec(native_spec).account
