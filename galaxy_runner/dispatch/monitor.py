"""One handler's round: asks Slurm once, then moves, settles and admits all of the handler's attempts."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from accounting.bank import BankError, Unreachable
from galaxy_runner.dispatch.attempt import UNSENT_STATES, Attempt, Outcome, State
from galaxy_runner.dispatch.line import Line
from galaxy_runner.dispatch.settlement import end_unsent, settle
from galaxy_runner.dispatch.site import Site
from galaxy_runner.dispatch.stopping import Cancellation, cancel
from galaxy_runner.dispatch.store import Superseded
from galaxy_runner.dispatch.throttle import Throttle
from galaxy_runner.dispatch.trace import Chown
from galaxy_runner.dispatch.tracking import Step, Tracking, track

log = logging.getLogger(__name__)

# How long a silent handler's waiting jobs keep their places, beyond its polling interval.
_PRESUMED_ALIVE_SECONDS = 60
_SETTLEMENT_RETRY_SECONDS = 60


class Portal(Protocol):
    """The owner of the jobs. It is asked every round, so a cancellation needs no record of its own."""

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        """The keys of those whose job was deleted, stopped or has moved on."""

    def kill_script(self, attempt: Attempt) -> str | None: ...


@dataclass(frozen=True)
class Round:
    """By key. An attempt with an outcome here has it stored, in the database or in the spool."""

    attempts: Mapping[str, Attempt]
    running: set[str]
    database_is_up: bool


class Monitor:
    def __init__(
        self, site: Site, handler: str, portal: Portal, line: Line, throttle: Throttle, chown: Chown | None
    ) -> None:
        self._site = site
        self._handler = handler
        self._portal = portal
        self._line = line
        self._throttle = throttle
        self._chown = chown
        # Kept between rounds, so that only changed rows are read and jobs can end with the database down.
        self._attempts: dict[str, Attempt] = {}
        self._unsaved_keys: set[str] = set()
        self._database_is_up = True
        self._alive_until = 0.0
        self._settle_not_before: dict[str, float] = {}
        self._reported: set[str] = set()
        self._troubles: set[str] = set()

    def run_round(self, watched: Iterable[Attempt]) -> Round:
        """Advance the handler's open attempts. The watched ones are reported even once they have closed."""
        self._troubles = set()
        self._refresh(watched)
        tracking = track(self._attempts.values(), self._site.settings.accounting_lag_seconds)
        self._troubles.update(
            f"Slurm gave no answer, so jobs keep their state: {why}" for why in tracking.unanswered
        )
        self._troubles.update(f"({key}) {problem}" for key, problem in tracking.problems.items())
        for step in tracking.steps.values():
            with self._isolated(step.attempt.key):
                self._take(step)
        self._stop_unwanted(tracking)
        self._advance_each(self._in_states(State.ENDED, State.UNRESOLVED), self._settle)
        unsent_keys = [attempt.key for attempt in self._in_states(*UNSENT_STATES)]
        self._admit(self._among(unsent_keys, State.WAITING))
        with self._isolated("pacing"):
            self._throttle.forget_idle_lanes(self._among(unsent_keys, State.HELD))
        for trouble in self._troubles - self._reported:
            log.warning("%s", trouble)
        self._reported = self._troubles
        return Round(self._attempts, tracking.running, self._database_is_up)

    def _refresh(self, watched: Iterable[Attempt]) -> None:
        watched_keys = set()
        for attempt in watched:
            key = attempt.key
            watched_keys.add(key)
            cached = self._attempts.get(key)
            if cached is None or cached.version < attempt.version:
                self._attempts[key] = attempt
        store = self._site.store
        try:
            self._site.spool.replay(store)
            self._report_alive()
            versions = store.open_versions(self._handler)
            current = {
                key: attempt
                for key, attempt in self._attempts.items()
                if versions.get(key) == attempt.version and key not in self._unsaved_keys
            }
            self._attempts = current | store.get_readable((versions.keys() | watched_keys) - current.keys())
        except Unreachable as outage:
            self._note_outage(outage)
        else:
            self._database_is_up = True
            self._unsaved_keys.clear()

    def _report_alive(self) -> None:
        needed_until = time.time() + self._site.settings.poll_seconds + _PRESUMED_ALIVE_SECONDS / 2
        if self._alive_until < needed_until:
            until = needed_until + _PRESUMED_ALIVE_SECONDS / 2
            self._site.store.report_alive(self._handler, until)
            self._alive_until = until

    def _take(self, step: Step) -> None:
        attempt = step.attempt
        if not step.secure(self._chown):
            self._troubles.add(
                f"({attempt.key}) Not given up: it has started, or its directory is out of reach"
            )
            return
        if self._database_is_up:
            try:
                self._attempts[attempt.key] = self._site.store.move(attempt, **step.changes)
                return
            except Unreachable as outage:
                self._note_outage(outage)
        moved = replace(attempt, **step.changes)
        if moved.state is State.HELD:
            return  # A retry is safe only from a stored state.
        if moved.state is State.ENDED:
            self._site.spool.keep(moved)
        self._attempts[attempt.key] = moved
        self._unsaved_keys.add(attempt.key)

    def _stop_unwanted(self, tracking: Tracking) -> None:
        with self._isolated("cancellations"):
            unended = [attempt for attempt in self._attempts.values() if not attempt.outcome]
            unwanted = self._portal.unwanted(unended) | _superseded_keys(unended, self._attempts.values())
            doomed = tracking.stray_jobs | {key: tracking.live_jobs.get(key, ()) for key in unwanted}
            cancel(
                Cancellation(slurm_job_id, attempt.unix_uid, self._portal.kill_script(attempt))
                for key, slurm_job_ids in doomed.items()
                for attempt in [self._attempts[key]]
                for slurm_job_id in slurm_job_ids
            )
            self._advance_each(
                self._among(unwanted, *UNSENT_STATES),
                lambda attempt: end_unsent(self._site.store, attempt, Outcome.WITHDRAWN),
            )

    def _settle(self, attempt: Attempt) -> Attempt:
        if self._settle_not_before.get(attempt.key, 0) > time.monotonic():
            return attempt
        try:
            settled = settle(self._site.store, self._site.bank, attempt)
        except BankError as refusal:
            log.error("(%s) The bank refused the charge, which stays owed: %s", attempt.key, refusal)
            settled = attempt
        if settled.state is attempt.state and attempt.deadline_at is None:
            self._settle_not_before[attempt.key] = time.monotonic() + _SETTLEMENT_RETRY_SECONDS
        else:
            self._settle_not_before.pop(attempt.key, None)
        return settled

    def _admit(self, waiting: list[Attempt]) -> None:
        if self._database_is_up and waiting:
            with self._isolated("admission"):
                for attempt in self._line.advance(waiting):
                    self._attempts[attempt.key] = attempt

    def _advance_each(self, attempts: list[Attempt], advance: Callable[[Attempt], Attempt]) -> None:
        if not self._database_is_up:
            return
        try:
            for attempt in attempts:
                with self._isolated(attempt.key, passing=Unreachable):
                    self._attempts[attempt.key] = advance(attempt)
        except Unreachable as outage:
            self._troubles.add(f"The books are unreachable, so charges wait: {outage}")

    def _in_states(self, *states: State) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if attempt.state in states]

    def _among(self, keys: Iterable[str], *states: State) -> list[Attempt]:
        return [attempt for key in keys if (attempt := self._attempts[key]).state in states]

    def _note_outage(self, outage: Unreachable) -> None:
        self._database_is_up = False
        self._troubles.add(f"The database is unreachable, so new jobs and charges wait: {outage}")

    @contextmanager
    def _isolated(self, subject: str, passing: type[Exception] | tuple[()] = ()) -> Iterator[None]:
        """One bad attempt must not stop the rest. Whatever failed is tried again next round."""
        try:
            yield
        except passing:
            raise
        except Superseded:
            pass
        except Unreachable as outage:
            self._troubles.add(f"The books are unreachable, so new jobs wait: {outage}")
        except Exception as error:
            trouble = f"({subject}) Failed: {error!r}"
            self._troubles.add(trouble)
            if trouble not in self._reported:
                log.exception("(%s) Failed, and will be tried again", subject)


def _superseded_keys(unended: list[Attempt], known: Iterable[Attempt]) -> set[str]:
    """Attempts whose job the portal has started anew without waiting for them."""
    retries = sorted((attempt.number, attempt.job_key) for attempt in known if attempt.number > 1)
    latest = {job_key: number for number, job_key in retries}
    if not latest:
        return set()
    return {attempt.key for attempt in unended if attempt.number < latest.get(attempt.job_key, 0)}
