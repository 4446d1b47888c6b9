"""What a handler has seen of its wrapped runner's jobs. It is kept in memory, and lost in a crash."""

import time
from dataclasses import dataclass, field

from galaxy_runner.attempts.attempt import Outcome

# After a restart, a runner takes up to this long to learn which jobs ended while it was away.
CATCH_UP_SECONDS = 60
# How long a runner gets to notice that we have killed its job. Some never do.
RELEASE_SECONDS = 30


@dataclass
class Sighting:
    """Of one job, from when its runner is given it or recovers it. Any thread may add to it."""

    # Of its attempt. None for a recovered job, which goes on whether or not the books answer.
    key: str | None = None
    # When it was recovered, if an earlier process sent it.
    recovered_at: float | None = None
    # Silence does not mean that it runs: its runner shows us each answer, or it may have been killed.
    awaits_answer: bool = False
    # Until when an earlier process knew it to be running, if that was another handler.
    watched_until: float | None = None
    # Of the job's run before this one, whose attempt may not have ended yet.
    earlier: "Sighting | None" = None
    # For the job's history in Galaxy, as its runner begins to launch it.
    launch_note: str = ""
    # The books did not confirm that its attempt was sent, so its runner was not given it.
    was_kept_back: bool = False
    # The runner is preparing it, or for a runner that waits for its jobs, running it.
    is_launching: bool = False
    # When its runner last asked, and was told that it runs. None for a runner that does not show us.
    running_at: float | None = None
    ended_at: float | None = None
    is_being_finished: bool = False
    # Where the runner knows more than that it failed.
    outcome: Outcome | None = None
    # Its run time, where the runner's scheduler tells it.
    reported_seconds: int | None = None
    # It was given up before it had an id to be stopped by.
    was_stopped_unsent: bool = False
    # We are stopping it, when we had it killed, and whether the runner has let go of it.
    is_doomed: bool = False
    killed_at: float | None = None
    is_released: bool = False
    made_at: float = field(default_factory=lambda: time.time())

    def of_attempt(self, key: str) -> "Sighting | None":
        if self.key in (key, None):
            return self
        return self.earlier.of_attempt(key) if self.earlier else None

    def is_given_up(self, now: float) -> bool:
        """Whether we have killed it, and no longer wait for its runner. The job may then be running again."""
        return bool(self.killed_at and now > self.killed_at + RELEASE_SECONDS)

    def note_running(self, asked_at: float | None = None) -> None:
        """An answer that took long may be as old as its question."""
        if self.ended_at is None:
            self.running_at = max(self.running_at or 0, asked_at or time.time())

    def note_end(self, outcome: Outcome | None = None) -> None:
        self.ended_at = self.ended_at or time.time()
        self.outcome = self.outcome or outcome

    def known_running_until(self, started_at: float, until: float) -> float:
        """`until` is when its end was first heard of, or else now. 0 if it may have ended unwatched."""
        if self.running_at:
            return self.running_at
        if self.recovered_at is None or started_at > self.recovered_at:
            return until
        has_caught_up = until > self.recovered_at + CATCH_UP_SECONDS and not self.awaits_answer
        return until if has_caught_up else 0
