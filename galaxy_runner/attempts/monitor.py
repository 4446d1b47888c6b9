"""A handler's round, which polls the backend once, then moves, settles, grows and admits its attempts."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from accounting.bank import BankError, Unreachable
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.backend import NO_HANDLER, Backend, Poll, Step
from galaxy_runner.attempts.growth import grow_holds, stop_past_grace
from galaxy_runner.attempts.line import Line
from galaxy_runner.attempts.settlement import end_unsent, settle
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, OWING_STATES, UNSENT_STATES, State, Transition
from galaxy_runner.attempts.store import Superseded
from galaxy_runner.attempts.throttle import Throttle
from galaxy_runner.attempts.waivers import is_our_fault
from galaxy_runner.policy.holds import POLLS_BEFORE_A_STOP

log = logging.getLogger(__name__)

# How long a silent handler's waiting jobs keep their places, beyond its polling interval.
_PRESUMED_ALIVE_SECONDS = 60
_SETTLEMENT_RETRY_SECONDS = 60
# How long a charge waits for the portal to judge a run that may be free. A later waiver takes it back.
_VERDICT_SECONDS = 60


class JobOwner(Protocol):
    """Galaxy, or whatever else wants the jobs run.

    It is asked every round, so a cancellation needs no record of its own.
    """

    def unwanted(self, attempts: Collection[Attempt]) -> set[str]:
        """The keys of those whose job was deleted, stopped or has moved on."""


@dataclass(frozen=True)
class Round:
    """What a round found, by key. Every outcome here is stored, in the database or in the spool."""

    attempts: Mapping[str, Attempt]
    running: set[str]
    database_is_up: bool


class Monitor:
    """The rounds of one handler, and the open attempts that it remembers between them."""

    def __init__(
        self, site: Site, handler: str, owner: JobOwner, backend: Backend[Any], line: Line, throttle: Throttle
    ) -> None:
        self._site = site
        self._handler = handler
        self._owner = owner
        self._line = line
        self._throttle = throttle
        self._backend = backend
        # Kept between rounds, so that only changed rows are read and jobs can end with the database down.
        self._attempts: dict[str, Attempt] = {}
        self._unsaved_keys: set[str] = set()
        self._database_is_up = True
        # Of the latest rounds. An empty one stands for a round without the database.
        self._earlier_polls = deque([Poll()], maxlen=POLLS_BEFORE_A_STOP - 1)
        self._alive_until = 0.0
        self._settle_not_before: dict[str, float] = {}
        self._verdict_due_at: dict[str, float] = {}
        self._reported: set[str] = set()
        self._troubles: set[str] = set()

    def note_judged(self, attempt: Attempt) -> None:
        """From any thread."""
        if _may_be_waived(attempt):
            self._verdict_due_at[attempt.key] = 0

    def take_news(self, watched: Iterable[Attempt]) -> Poll:
        self._troubles = set()
        self._refresh(watched)
        poll = self._backend.poll(self._attempts.values(), self._site.settings.accounting_lag_seconds)
        self._troubles.update(
            f"The cluster gave no answer, so jobs keep their state: {why}" for why in poll.unanswered
        )
        self._troubles.update(f"({key}) {problem}" for key, problem in poll.problems.items())
        for step in poll.steps.values():
            with self._isolated(step.attempt.key):
                self._take(step)
        return poll

    def run_round(self, watched: Iterable[Attempt]) -> Round:
        poll = self.take_news(watched)
        foreign = [self._attempts[key] for key in sorted(poll.foreign)]
        self._advance_each([each for each in foreign if each.handler != NO_HANDLER], self._leave_to_reconcile)
        self._stop_unwanted(poll)
        self._advance_each(self._in_states(*OWING_STATES), self._settle)
        for key in set(self._verdict_due_at).difference(self._attempts):
            del self._verdict_due_at[key]
        self._follow_with_holds(poll)
        self._earlier_polls.append(poll if self._database_is_up else Poll())
        unsent_keys = [attempt.key for attempt in self._in_states(*UNSENT_STATES)]
        self._admit(self._among(unsent_keys, *LINE_STATES))
        with self._isolated("pacing"):
            self._throttle.forget_idle_lanes(self._among(unsent_keys, State.HELD))
        for trouble in self._troubles - self._reported:
            log.warning("%s", trouble)
        self._reported = self._troubles
        return Round(self._attempts, poll.running, self._database_is_up)

    def _refresh(self, watched: Iterable[Attempt]) -> None:
        """Replay the spool, then read the attempts that have changed since the last round."""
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
        """Make a step stay true, and store it. With the database down, an ending goes to the spool."""
        attempt = step.attempt
        if not self._backend.fence_or_close(step):
            self._troubles.add(
                f"({attempt.key}) Not given up: it has started, or its directory is out of reach"
            )
            return
        if self._database_is_up:
            try:
                self._attempts[attempt.key] = self._site.store.take(step)
                return
            except Unreachable as outage:
                self._note_outage(outage)
        moved = step.result
        if attempt.state is State.SUBMITTING and not moved.outcome:
            # A retry is safe only once stored. So is an id: the books could yet give that submission up.
            return
        if moved.outcome:
            self._site.spool.keep(moved)
        self._attempts[attempt.key] = moved
        self._unsaved_keys.add(attempt.key)

    def _leave_to_reconcile(self, attempt: Attempt) -> Attempt:
        """It would wait for ever for a handler that is alive, and cannot see the job."""
        log.warning("(%s) Was sent by another kind of runner, so `bursar reconcile` settles it", attempt.key)
        return self._site.store.move(attempt, Transition.ADOPT, handler=NO_HANDLER)

    def _stop_unwanted(self, poll: Poll) -> None:
        """Cancel stray jobs and those that their owner has given up, and withdraw the unsent ones."""
        with self._isolated("cancellations"):
            unended = [attempt for attempt in self._attempts.values() if not attempt.outcome]
            superseded = _keys_of_earlier_attempts(unended, self._attempts.values())
            # In order, so that the same events lead to the same steps.
            stopped = {attempt.key for attempt in unended if attempt.stopped_at}
            unwanted = sorted(self._owner.unwanted(unended) | superseded | stopped)
            strays = poll.stray_jobs
            if poll.later_jobs:
                with suppress(Unreachable):
                    strays = self._site.store.confirmed_strays(poll, self._attempts.values())
            doomed = strays | {key: poll.live_jobs.get(key, ()) for key in unwanted}
            self._backend.cancel((self._attempts[key], each) for key, ids in doomed.items() for each in ids)
            self._advance_each(
                self._among(unwanted, *UNSENT_STATES),
                lambda attempt: end_unsent(self._site.store, attempt, Outcome.WITHDRAWN),
            )

    def _settle(self, attempt: Attempt) -> Attempt:
        if self._settle_not_before.get(attempt.key, 0) > time.monotonic() or self._awaits_verdict(attempt):
            return attempt
        try:
            settled = settle(self._site.store, self._site.bank, attempt)
        except BankError as refusal:
            log.error("(%s) The bank refused the charge, which stays owed: %s", attempt.key, refusal)
            settled = attempt
        if settled.state is attempt.state:
            self._settle_not_before[attempt.key] = time.monotonic() + _SETTLEMENT_RETRY_SECONDS
        else:
            self._settle_not_before.pop(attempt.key, None)
            self._site.past_runs.learn_from(settled)
        return settled

    def _awaits_verdict(self, attempt: Attempt) -> bool:
        if not _may_be_waived(attempt):
            return False
        now = time.monotonic()
        return now < self._verdict_due_at.setdefault(attempt.key, now + _VERDICT_SECONDS)

    def _follow_with_holds(self, poll: Poll) -> None:
        """After the charges, which free credits, and before admission, since running jobs come first."""
        if not self._database_is_up:
            return
        with self._isolated("growth"):
            isolated = partial(self._isolated, passing=Unreachable)
            for follow in (grow_holds, partial(stop_past_grace, earlier_polls=self._earlier_polls)):
                for attempt in follow(self._site, list(self._attempts.values()), poll, isolated):
                    self._attempts[attempt.key] = attempt
                    if attempt.stopped_at:
                        self._backend.cancel((attempt, each) for each in poll.live_jobs.get(attempt.key, ()))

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
        """Keep one failure from stopping the round. Whatever failed is tried again in the next."""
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


def _may_be_waived(attempt: Attempt) -> bool:
    """Or, being a rerun, say by its verdict whether our size was to blame."""
    is_in_doubt = attempt.has_learned_size and not (attempt.is_waived or is_our_fault(attempt))
    return (is_in_doubt or attempt.is_rerun) and bool(attempt.runs)


def _keys_of_earlier_attempts(unended: list[Attempt], known: Iterable[Attempt]) -> set[str]:
    """Attempts whose job the portal has started anew without waiting for them."""
    retries = sorted((attempt.number, attempt.job_key) for attempt in known if attempt.number > 1)
    latest = {job_key: number for number, job_key in retries}
    if not latest:
        return set()
    return {attempt.key for attempt in unended if attempt.number < latest.get(attempt.job_key, 0)}
