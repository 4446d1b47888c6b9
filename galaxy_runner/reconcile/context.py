"""The context of a run: its options, its services and its report, which all stages share."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from sqlalchemy.exc import IntegrityError

from accounting.bank import RECONCILING, Actor, BankError, Booking, InsufficientFunds, Unreachable
from cluster_state.commands import NoAnswer
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.attempts.backend import Backend, JobSearch, Poll
from galaxy_runner.attempts.site import spool_of
from galaxy_runner.attempts.store import AttemptStore, Superseded
from galaxy_runner.attempts.tables import IS_WRAPPED
from galaxy_runner.books import Books
from galaxy_runner.config import Config
from galaxy_runner.policy.wording import first_line
from galaxy_runner.reconcile.galaxy_database import GalaxyDatabase
from galaxy_runner.reconcile.report import Difference, DifferenceKind, Report
from galaxy_runner.wrapped.backend import WrappedBackend

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 5
_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Options:
    """The choices for one run."""

    fix: bool = False
    # How far back to compare; None for the last few days. Open attempts are always compared.
    since: float | None = None
    everything: bool = False
    galaxy: GalaxyDatabase | None = None
    operator: str = "bursar"
    # For a cancelled job to end, or for `sacct` to catch up. Slurm's KillWait is 30 s by default.
    wait_seconds: float = 75
    # Called with the stage, how much of it is done, and how much there is.
    progress: Callable[[str, float, float], None] = lambda stage, done, total: None


class Context:
    """What the stages of a run work with, and the ways in which they all read, fix and report."""

    def __init__(
        self, config: Config, books: Books, backend: Backend[Any], search: JobSearch, options: Options
    ) -> None:
        self.config = config
        self.options = options
        self.books = books
        self.bank = books.bank
        self.people = books.people
        self.store = AttemptStore(books.database)
        self.backend = backend
        self.search = search
        self.spool = spool_of(config)
        self.progress = options.progress
        self._galaxy = options.galaxy
        self.report = Report()
        self.bad_keys: set[str] = set()

    @cached_property
    def has_wrapped_runners(self) -> bool:
        """This may read every attempt, so it is not for routine use."""
        return bool(self.store.find(IS_WRAPPED, limit=1))

    def actor(self, reason: str) -> Actor:
        return Actor.administrator(self.options.operator, f"{RECONCILING}{reason}")

    def load(self, keys: Collection[str]) -> list[Attempt]:
        """Those of the attempts that exist and can be read. The unreadable are reported."""
        return list(self.store.get_readable(keys, self.note_bad_record).values())

    def restore_hold(self, attempt: Attempt) -> Booking:
        """A new hold for a job that is past asking for funds. An empty one is enough for it to be charged."""
        actor, run = self.actor("the job had no hold"), attempt.held_run
        try:
            return self.bank.hold(attempt.key, attempt.payer, run, actor)
        except InsufficientFunds:
            return self.bank.hold(attempt.key, attempt.payer, replace(run, seconds=0), actor)

    def can_see(self, unix_uid: int) -> bool:
        if self.search.can_see(unix_uid):
            return True
        self.report.note_silence(
            f"Slurm may hide the jobs of Unix user {unix_uid} from this one. "
            "Run `bursar reconcile` as the user that Galaxy runs as, or as a Slurm operator."
        )
        return False

    def ask_galaxy(self, question: Callable[[GalaxyDatabase], _Answer]) -> _Answer | None:
        """Galaxy's answer, or None if there is no Galaxy to ask. The run goes on without a silent one."""
        try:
            return question(self._galaxy) if self._galaxy else None
        except Unreachable as outage:
            self.report.note_silence(outage)
            self._galaxy = None
            return None

    def poll_galaxy(self, attempts: Collection[Attempt], watched_until: Mapping[str, float]) -> Poll | None:
        """What Galaxy's records say of wrapped runners' attempts, as a handler reads them after a crash."""

        def ask(galaxy: GalaxyDatabase) -> Poll:
            backend = WrappedBackend(galaxy.reading, lambda: watched_until)
            poll = backend.poll(attempts, self.config.dispatch.accounting_lag_seconds)
            if poll.unanswered:
                raise poll.unanswered[0]
            return poll

        poll = self.ask_galaxy(ask) if attempts else Poll()
        if poll is None:
            self.note_lack_of_galaxy()
        return poll

    def note_lack_of_galaxy(self) -> None:
        if self.options.galaxy is None:
            self.report.note(
                "The jobs of wrapped runners could not be compared, since only Galaxy has records of them. "
                "Give --galaxy-database."
            )

    def record(self, difference: Difference, fix: Callable[[], object] | None = None) -> None:
        """Report the difference, having fixed it if that is wanted and possible."""
        if fix and self.options.fix:
            with self.isolated(difference.key or ""):
                try:
                    fix()
                except (Superseded, IntegrityError):
                    # Another process was first, so what was seen no longer holds.
                    return
                difference = replace(difference, fixed=True)
        self.report.differences.append(difference)

    def note_bad_record(self, key: str | None, message: str) -> None:
        if (key or message) not in self.bad_keys:
            self.bad_keys.add(key or message)
            remedy = "Look into it, then run `bursar reconcile` again. The other records were not held up."
            self.report.differences.append(Difference(DifferenceKind.BAD_RECORD, key, message, remedy))

    @contextmanager
    def isolated(self, key: str) -> Iterator[None]:
        """A block whose failure is one bad record, which must not stop the rest."""
        try:
            yield
        except (Superseded, IntegrityError):
            log.debug("(%s) Another process was first", key)
        except BankError as refusal:
            self.note_bad_record(key, f"The bank refused: {refusal}")
        except (ValueError, OSError) as error:
            self.note_bad_record(key, first_line(error))

    @contextmanager
    def noting_silence(self) -> Iterator[None]:
        """A block that is left, and the reason reported, if the scheduler does not answer."""
        try:
            yield
        except NoAnswer as silence:
            self.report.note_silence(silence)

    def retries(self, stage: str, seconds: float) -> Iterator[None]:
        """The turns of a wait: one at once, and more after growing pauses until the time is up."""
        started_at, pause = time.monotonic(), 0.25
        yield
        while (elapsed := time.monotonic() - started_at) < seconds:
            self.progress(stage, elapsed, seconds)
            time.sleep(min(pause, seconds - elapsed))
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
            yield
