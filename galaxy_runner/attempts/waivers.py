"""Waivers: a run that our size may have failed is free, since its job runs again at the site's size."""

import math
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Row, select

from accounting.database import Database, in_batches
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.states import CLOSED_STATES, Transition
from galaxy_runner.attempts.store import AttemptStore, Superseded
from galaxy_runner.attempts.tables import WAS_WAIVED, are_numbers, attempts
from galaxy_runner.policy import Request

FAILURES = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.TIMEOUT, Outcome.REJECTED)
# A user gets no learned sizes while so much of their free runs, in such a period, was never run again.
_MOST_UNREPEATED_SECONDS = 3600
_PERIOD_SECONDS = 7 * 86_400
_FRESH_SECONDS = 60
# A waiver is usually stored within this time of its run's end. A later one counts once all are read again.
_LATE_SECONDS = 600
_WHOLE_SECONDS = 3600


class FreeRun(NamedTuple):
    """A waived run, as the portal notes it for the job's next attempt and for books from a backup."""

    key: str
    # Empty for a free job.
    project: str

    @classmethod
    def of(cls, attempt: Attempt) -> "FreeRun":
        return cls(attempt.key, attempt.project)

    @property
    def number(self) -> int:
        return int(self.key.rpartition("-")[2])


def could_be_our_fault(attempt: Attempt, outcome: Outcome | None) -> bool:
    """Too little memory fails or slows a tool in many ways. Too little time only has it stopped."""
    if attempt.site_memory_mb:
        return outcome in FAILURES
    return bool(attempt.site_seconds) and outcome in (Outcome.TIMEOUT, Outcome.REJECTED)


def is_our_fault(attempt: Attempt) -> bool:
    """By the scheduler's word alone, so that it takes no portal to tell."""
    limits = {Outcome.OUT_OF_MEMORY: attempt.site_memory_mb, Outcome.TIMEOUT: attempt.site_seconds}
    return bool(attempt.outcome and limits.get(attempt.outcome))


def waive(store: AttemptStore, attempt: Attempt, outcome: Outcome | None = None) -> Attempt:
    """Settling it then releases its hold, or takes back its charge. Safe to repeat."""
    while not attempt.is_waived:
        transition = Transition.WAIVE_CHARGE if attempt.state in CLOSED_STATES else Transition.WAIVE
        ended_as = attempt.outcome and (outcome or attempt.outcome)
        with suppress(Superseded):
            waiver = {"waived_seconds": attempt.run_seconds, "too_small": _suspect(attempt, ended_as)}
            return store.move(attempt, transition, outcome=ended_as, closed_at=None, **waiver)
        attempt = store.get(attempt.key)
    return attempt


def _suspect(attempt: Attempt, outcome: Outcome | None) -> str:
    if attempt.site_seconds and (outcome is Outcome.TIMEOUT or not attempt.site_memory_mb):
        return "time"
    return "memory" if attempt.site_memory_mb else ""


def review_blame(store: AttemptStore, rerun: Attempt) -> None:
    """A job that fails at the site's size too has not failed for ours."""
    for free in store.find(attempts.c.job_key == rerun.job_key, attempts.c.waived_seconds.is_not(None)):
        too_small = "" if rerun.outcome in FAILURES else _suspect(free, free.outcome)
        if too_small != free.too_small:
            store.move(free, Transition.BLAME, too_small=too_small)


class UnrepeatedRuns:
    """Free runs whose jobs were then deleted or ended early. Nobody may live on them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._seconds_by_user = Counter[int | None]()
        self._stale_at = 0.0
        # When all were last read, when the news was, and the jobs that had not been repeated by then.
        self._last_reading: tuple[float, float, list[str]] = -math.inf, 0, []

    def applied_to(self, request: Request, user_id: int | None) -> Request:
        """Kept at the site's size, if its user has had too many."""
        if time.monotonic() >= self._stale_at:
            self._seconds_by_user = self._read()
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        if self._seconds_by_user[user_id] < _MOST_UNREPEATED_SECONDS:
            return request
        return replace(
            request, keeps_size="its user has had an hour of free runs this week that were not repeated"
        )

    def _read(self) -> Counter[int | None]:
        """A large portal has thousands in a week, and nearly all are soon repeated, which is for good."""
        now, column = time.time(), attempts.c
        whole_at, read_at, unrepeated = self._last_reading
        since = read_at - _LATE_SECONDS
        if not 0 <= now - whole_at < _WHOLE_SECONDS:
            whole_at, since, unrepeated = now, now - _PERIOD_SECONDS, []
        query = select(column.job_key, column.user_id, column.waived_seconds, column.runs, column.outcome)
        latest = select(column.job_key).where(WAS_WAIVED, column.ended_at >= since)
        rows_by_job: dict[str, list[Row[Any]]] = {}
        for which in (column.job_key.in_(latest), *map(column.job_key.in_, in_batches(unrepeated))):
            found = defaultdict(list)
            for row in self._database.rows(query.where(which)):
                if are_numbers(row.waived_seconds):
                    found[row.job_key].append(row)
            rows_by_job.update(found)
        seconds_by_user, unrepeated = Counter[int | None](), []
        for job_key, rows in rows_by_job.items():
            free = sum(row.waived_seconds or 0 for row in rows)
            paid = sum(run.seconds for row in rows if row.waived_seconds is None for run in row.runs or ())
            # A faster node and more memory may well halve a run.
            if 2 * paid < free:
                unrepeated.append(job_key)
                if all(row.outcome for row in rows):
                    seconds_by_user[rows[0].user_id] += free
        self._last_reading = whole_at, now, unrepeated
        return seconds_by_user
