"""The life cycle: all that a portal calls to get a job run and paid for."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Generic

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from accounting.bank import Unreachable
from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.attempts.backend import (
    Backend,
    OutcomeUnknown,
    Rejected,
    RejectedThere,
    Script,
    Step,
    TryLater,
)
from galaxy_runner.attempts.line import Line
from galaxy_runner.attempts.monitor import JobOwner, Monitor, Round
from galaxy_runner.attempts.opening import Job, open_attempt, open_next_attempt, request_for_elsewhere
from galaxy_runner.attempts.settlement import end_unsent
from galaxy_runner.attempts.site import Site
from galaxy_runner.attempts.states import LINE_STATES, UNSENT_STATES, State
from galaxy_runner.attempts.store import PortalIsFull, Superseded, UnreadableAttempt, in_states
from galaxy_runner.attempts.tables import attempts
from galaxy_runner.attempts.throttle import Throttle
from galaxy_runner.pricing import PORTAL_IS_FULL

log = logging.getLogger(__name__)


class LifeCycle(Generic[Script]):
    """One handler's way to move its attempts: `open`, then `send` once held, and `run_round` until closed.

    Each call returns the attempt as it now stands, or raises Unreachable and can be made again later.
    `run_round` belongs to one thread and never raises Unreachable; the rest may be called from any.
    """

    def __init__(self, site: Site, handler: str, owner: JobOwner, backend: Backend[Script]) -> None:
        self.site = site
        self.throttle = Throttle()
        self._handler = handler
        self._backend = backend
        self._line = Line(site, handler)
        self._monitor = Monitor(site, handler, owner, backend, self._line, self.throttle)

    def open(self, job: Job) -> Attempt:
        """The job's attempt, adopted or new, and held if it need not wait."""
        with self.site.frozen_config():
            try:
                with self.site.store.database.reading_together():
                    attempt = open_attempt(self.site, self._handler, job)
            except UnreadableAttempt as damage:
                # The job may be running, so it must neither fail nor start anew. The round logs the row.
                raise Superseded(str(damage)) from None
            return self._join(attempt)

    def _join(self, attempt: Attempt) -> Attempt:
        try:
            return self._line.join(attempt) if attempt.state in LINE_STATES else attempt
        except Superseded:
            return self.site.store.get(attempt.key)

    def send(self, attempt: Attempt, script: Script) -> Attempt:
        """Submit a held attempt. It stays held if it must wait, and submitting if the backend may have it.

        If its partition rejects it and another fits, this returns the job's next attempt, not yet sent.
        """
        try:
            with self.site.frozen_config():
                redirected = self._line.redirect(attempt)
                if redirected is not attempt:
                    self.throttle.note_accepted(attempt)  # so that those behind it follow without a pause
                return redirected if self.throttle.obstacle(redirected) else self._submit(redirected, script)
        except Superseded:
            return self.site.store.get(attempt.key)

    def withdraw(self, attempt: Attempt, outcome: Outcome = Outcome.WITHDRAWN) -> Attempt:
        """Give up an attempt that has not been sent."""
        attempt = self.site.store.get(attempt.key)
        if attempt.state not in UNSENT_STATES:
            return attempt
        try:
            return end_unsent(self.site.store, attempt, outcome)
        except Superseded:
            return self.withdraw(attempt, outcome)

    def note_judged(self, ended: Attempt) -> None:
        """The portal is done with it and has not waived it, so its charge need wait no longer."""
        self._monitor.note_judged(ended)

    def run_round(self, watched: Iterable[Attempt]) -> Round:
        """Poll, end, settle and admit the handler's attempts. The watched are reported even once closed."""
        with self.site.frozen_config():
            return self._monitor.run_round(watched)

    def store_last_news(self) -> None:
        """As a handler stops, for a backend whose news it alone has. Nothing new is held or stopped."""
        with self.site.frozen_config():
            self._monitor.take_news([])

    def wind_up(self) -> None:
        """Leave no submission in doubt as a handler stops: each has either started, or never can."""
        for attempt in self.site.store.find(in_states(State.SUBMITTING), attempts.c.handler == self._handler):
            try:
                # Twice, since the job may start between the look and the fence.
                if self._adopt_or_fence(attempt) or self._adopt_or_fence(attempt):
                    continue
                why = "its directory is out of reach"
            except OSError as error:
                why = str(error)
            log.warning(
                "(%s) May yet start, so start this runner again before any other: %s", attempt.key, why
            )

    def _submit(self, attempt: Attempt, script: Script) -> Attempt:
        settings, submissions = self.site.settings, attempt.submissions + 1
        self._backend.prepare(replace(attempt, submissions=submissions), script)
        try:
            # Stored first, so that whatever happens next, the job is looked for before it is sent again.
            attempt = self.site.store.move_into_backend(
                attempt,
                settings.most_jobs_sent,
                submissions=submissions,
                deadline_at=time.time() + settings.submit_deadline_seconds,
            )
        except PortalIsFull:
            self.throttle.note_turned_away(attempt, PORTAL_IS_FULL)
            return attempt
        step = self._ask_backend(attempt, script, settings.submit_deadline_seconds / 2)
        # A backend may misread an error. The fence makes that harmless.
        if step is None or not self._backend.fence_or_close(step):
            return attempt
        try:
            attempt = self._record(step)
        except Unreachable as outage:
            log.warning(
                "(%s) The cluster's answer could not be stored, so the job is looked for: %s",
                attempt.key,
                outage,
            )
            return attempt
        if attempt.outcome is Outcome.HANDED_BACK:
            # Without the books, the portal finds the attempt handed back, and opens the next itself.
            with suppress(Unreachable):
                return self._join(open_next_attempt(self.site, attempt))
        return attempt

    def _ask_backend(self, attempt: Attempt, script: Script, timeout_seconds: float) -> Step | None:
        key = attempt.key
        try:
            external_id = self._backend.submit(attempt, script, timeout_seconds)
        except OutcomeUnknown as doubt:
            log.warning(
                "(%s) The cluster may have the job, so it is looked for before any retry: %s", key, doubt
            )
            return None
        except TryLater as obstacle:
            log.warning("(%s) The cluster cannot take the job now: %s", key, obstacle)
            reason = f"Waiting: the cluster cannot take this job yet ({obstacle})."
            self.throttle.note_turned_away(attempt, reason)
            return Step.retry(attempt)
        except Rejected as rejection:
            if isinstance(rejection, RejectedThere) and (rest := request_for_elsewhere(self.site, attempt)):
                message = f"Partition {','.join(attempt.partitions)} rejected it: {rejection}."
                return Step.never_ran(attempt, Outcome.HANDED_BACK, message=message, request=asdict(rest))
            message = (
                "Change the job's resources, or tell the portal's administrators. Nothing was charged. "
                f"The cluster rejected this job: {rejection}."
            )
            return Step.never_ran(attempt, Outcome.REJECTED, message=message)
        self.throttle.note_accepted(attempt)
        return None if external_id is None else Step.found(attempt, external_id)

    @retry(
        retry=retry_if_exception_type(Unreachable),
        stop=stop_after_attempt(3),
        wait=wait_random_exponential(multiplier=0.2, max=2),
        reraise=True,
    )
    def _record(self, step: Step) -> Attempt:
        """Store the backend's answer, in a few tries: else it is learnt again only at the deadline."""
        return self.site.store.take(step)

    def _adopt_or_fence(self, attempt: Attempt) -> bool:
        step = self._backend.poll([attempt], lag_seconds=0, at_once=True).steps.get(attempt.key)
        if step is None or not self._backend.fence_or_close(step):
            return False
        with suppress(Superseded):
            self.site.store.take(step)
        return True
