"""One run of a wrapped runner's job: whether and how it has ended, by Galaxy's records and our sightings."""

from typing import NamedTuple

from galaxy_runner.attempts.attempt import Attempt, Outcome
from galaxy_runner.galaxy_tables import ends_generation, is_note
from galaxy_runner.wrapped.records import (
    FINISHING,
    STOPPING_AT_LIMIT,
    STOPPING_NOTES,
    Entry,
    Record,
    entries_since_sent,
    first_note,
)
from galaxy_runner.wrapped.sightings import Sighting
from galaxy_runner.wrapped.timing import Evidence

_OUTCOMES = {
    "ok": Outcome.COMPLETED,
    "error": Outcome.FAILED,
    "resubmitted": Outcome.FAILED,
    "deleted": Outcome.CANCELLED,
    "stopped": Outcome.CANCELLED,
}
# Of all our notes in a job's history of states.
_NOTE_PREFIX = "bursar: "
# As Galaxy's local runner words them.
_KILLED_BY_GALAXY = ("job terminated by Galaxy shutdown", "This job was killed when Galaxy was restarted")


class End(NamedTuple):
    outcome: Outcome
    evidence: Evidence
    # Whether the job's metrics are this run's.
    is_last_run: bool
    # Whether its runner saw it end, and did not merely ask for that.
    is_confirmed: bool


def is_own(sighting: Sighting | None) -> bool:
    return sighting is not None and sighting.recovered_at is None


def _is_taken_back(entry: Entry) -> bool:
    """After a crash before the runner had stored its id, or by parking, when the books' answer was lost."""
    return entry.state == "new" or (entry.state == "waiting" and not is_note(entry, _NOTE_PREFIX))


class JobRun:
    """All that is known of one attempt's job."""

    def __init__(
        self,
        attempt: Attempt,
        record: Record,
        sighting: Sighting | None,
        watched_until: float,
        now: float,
    ) -> None:
        """`watched_until` is until when an earlier process knew the job to be running."""
        self.row = record.row
        self._attempt, self._now = attempt, now
        self._entries: list[Entry] = []
        self._last: Entry | None = None
        for entry in entries_since_sent(record.entries, attempt):
            self._entries.append(entry)
            is_taken_back = _is_taken_back(entry) and attempt.sent_at is not None
            if is_taken_back or entry.state in _OUTCOMES or ends_generation(entry):
                self._last = entry
                break
        self._runs_again = self._last is not None and self._last.state in ("resubmitted", "new", "waiting")
        if sighting and self._last and self._runs_again and (sighting.recovered_at or 0) > self._last.at:
            sighting = None  # What was recovered is a later run.
        self._sighting = sighting
        self.started_at = next((each.at for each in self._entries if each.state == "running"), None)
        self._stopping = first_note(self._entries, *STOPPING_NOTES)
        finishing = first_note(self._entries, FINISHING)
        noted_end = finishing.at if finishing else None
        seen_end = sighting.ended_at if sighting else None
        self._ended_at = min(filter(None, (noted_end, seen_end)), default=None)
        started_at = self.started_at or 0
        seen_until = sighting.known_running_until(started_at, self._ended_at or now) if sighting else 0
        # The last moment at which any process knew it to be running.
        self.running_until = max(started_at, watched_until, seen_until)
        self.is_over_for_its_runner = bool(self._ended_at and not self._stopping)
        self.is_being_stopped = bool(self._stopping and not self._last)

    def end(self, is_launching: bool) -> End | None:
        if self._last:
            # One that was given up while it was being launched may start yet, and is then killed.
            may_start = is_launching and not ends_generation(self._last)
            return None if may_start else self._ended(self._outcome_by(self._last), self._last.at)
        if is_launching:
            return None
        if self._sighting and self._sighting.was_kept_back:
            return self._ended(Outcome.LOST, self._now)
        if self._stopping:
            return self._ended(self._outcome_by(self._stopping), self._now) if self._is_killed() else None
        # Galaxy has passed these by without an entry, or an administrator has edited the row.
        if self.row.state in ("deleted", "error", "ok"):
            return self._ended(_OUTCOMES[self.row.state], self._now)
        if self.row.state == "paused" and not self.row.job_runner_external_id:
            return self._ended(Outcome.LOST, self._now)
        return None

    def _is_killed(self) -> bool:
        """After a restart it is killed again, so that its end does not rest on a lost memory."""
        if self._sighting is None:
            return False
        return self._sighting.is_released or self._sighting.is_given_up(self._now)

    def _outcome_by(self, entry: Entry) -> Outcome:
        if self._stopping and entry.state != "ok":
            return Outcome.TIMEOUT if self._stopping.info == STOPPING_AT_LIMIT else Outcome.CANCELLED
        outcome = Outcome.LOST if _is_taken_back(entry) else _OUTCOMES.get(entry.state, Outcome.CANCELLED)
        if outcome is not Outcome.FAILED:
            return outcome
        if entry.state == "error" and (self.row.info or "").startswith(_KILLED_BY_GALAXY):
            return Outcome.NODE_FAIL
        return (self._sighting.outcome if self._sighting else None) or outcome

    def _ended(self, outcome: Outcome, recorded_at: float) -> End:
        sighting = self._sighting
        over_by = self._ended_at or recorded_at
        is_last_run = not (self._runs_again or self.row.copied_from_job_id)
        evidence = Evidence(
            sent_at=self._attempt.sent_at or self._attempt.created_at,
            started_at=self.started_at,
            running_until=min(self.running_until, over_by),
            over_by=over_by,
            was_watched=is_own(sighting),
            has_result=is_last_run and (outcome is Outcome.COMPLETED or self.row.exit_code is not None),
            reported_seconds=sighting.reported_seconds if sighting else None,
            was_found_running=bool(sighting and sighting.running_at),
        )
        return End(
            outcome, evidence, is_last_run, evidence.has_result or bool(sighting and sighting.is_released)
        )
