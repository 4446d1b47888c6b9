"""All that a portal calls to get a job run and paid for."""

import logging
from collections.abc import Iterable
from contextlib import suppress

from galaxy_runner.dispatch.attempt import UNSENT_STATES, Attempt, Outcome, State
from galaxy_runner.dispatch.line import Line
from galaxy_runner.dispatch.monitor import Monitor, Portal, Round
from galaxy_runner.dispatch.opening import Job, open_attempt
from galaxy_runner.dispatch.sending import JobScript, send
from galaxy_runner.dispatch.settlement import end_unsent
from galaxy_runner.dispatch.site import Site
from galaxy_runner.dispatch.store import Superseded, UnreadableAttempt, in_states
from galaxy_runner.dispatch.submitters import Submitter
from galaxy_runner.dispatch.tables import attempts
from galaxy_runner.dispatch.throttle import Throttle
from galaxy_runner.dispatch.trace import Chown
from galaxy_runner.dispatch.tracking import judge_by_marker

log = logging.getLogger(__name__)


class Dispatcher:
    """Each call returns the attempt as it now stands, or raises Unreachable and can be made again later.

    `run_round` belongs to one thread and never raises Unreachable; the rest may be called from any.
    """

    def __init__(self, site: Site, handler: str, portal: Portal, chown: Chown | None = None) -> None:
        self.site = site
        self.throttle = Throttle()
        self._handler = handler
        self._chown = chown
        self._line = Line(site, handler)
        self._monitor = Monitor(site, handler, portal, self._line, self.throttle, chown)

    def open(self, job: Job) -> Attempt:
        """The job's attempt, adopted or new, and held if it need not wait."""
        try:
            attempt = open_attempt(self.site, self._handler, job)
        except UnreadableAttempt as damage:
            # The job may be in Slurm, so it must neither fail nor start anew. The round logs the row.
            raise Superseded(str(damage)) from None
        if attempt.state is not State.WAITING:
            return attempt
        try:
            return self._line.join(attempt)
        except Superseded:
            return self.site.store.get(attempt.key)

    def send(self, attempt: Attempt, script: JobScript, submitter: Submitter) -> Attempt:
        try:
            redirected = self._line.redirect(attempt)
            if redirected is not attempt:
                self.throttle.note_accepted(attempt)  # so that those behind it follow without a pause
            return send(self.site, self.throttle, redirected, script, submitter, self._chown)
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

    def run_round(self, watched: Iterable[Attempt]) -> Round:
        return self._monitor.run_round(watched)

    def wind_up(self) -> None:
        """For a handler that stops: each submission in doubt is either known to Slurm, or can never start."""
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

    def _adopt_or_fence(self, attempt: Attempt) -> bool:
        step = judge_by_marker(attempt)
        if step is None or not step.secure(self._chown):
            return False
        with suppress(Superseded):
            self.site.store.move(attempt, **step.changes)
        return True
