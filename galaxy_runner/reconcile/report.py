"""The report of a run: the differences that it found, and what it could not compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from accounting.bank import Run
from galaxy_runner.attempts.attempt import Attempt
from galaxy_runner.policy.wording import counted

CANCEL_REMEDY = "--fix cancels it. If Slurm refuses, run as the job's owner or give --kill-script."


class DifferenceKind(str, Enum):
    """The kinds of difference, as the command and the manual name them."""

    HOLD_WITHOUT_JOB = "hold_without_job"
    ABANDONED = "abandoned"
    UNCHARGED = "uncharged"
    WRONG_CHARGE = "wrong_charge"
    BY_HAND = "by_hand"
    UNRESOLVED = "unresolved"
    MISSING_HOLD = "missing_hold"
    MISSING_CHARGE = "missing_charge"
    UNKNOWN_JOB = "unknown_job"
    STRAY_JOB = "stray_job"
    UNWANTED_JOB = "unwanted_job"
    STUCK_JOB = "stuck_job"
    NOT_IN_GALAXY = "not_in_galaxy"
    OUTSIDE_BOOKS = "outside_books"
    PARKED_JOB = "parked_job"
    PURGED_USER = "purged_user"
    BAD_RECORD = "bad_record"
    # Only with Gold as the bank.
    UNCONFIRMED = "unconfirmed"
    OWED = "owed"
    STALE_HOLD = "stale_hold"
    DOUBLE_CHARGE = "double_charge"


@dataclass(frozen=True)
class Difference:
    """One thing that is not as it should be, and what to do about it."""

    kind: DifferenceKind
    key: str | None
    message: str
    remedy: str
    galaxy_job_id: int | None = None
    slurm_job_id: str | None = None
    fixed: bool = False


def difference_of(attempt: Attempt, kind: DifferenceKind, message: str, remedy: str) -> Difference:
    slurm_job_id = None if attempt.runner else attempt.external_id
    return Difference(kind, attempt.key, message, remedy, attempt.galaxy_job_id, slurm_job_id)


@dataclass
class Report:
    """What a run found. Its fields are the command's JSON."""

    since: float = 0
    differences: list[Difference] = field(default_factory=list)
    # What depended on one of these services was neither checked nor changed.
    unanswered: list[str] = field(default_factory=list)
    # Limits of the comparison, which are no fault of the books.
    notes: list[str] = field(default_factory=list)
    open_attempts: int = 0
    closed_attempts: int = 0
    # None without Galaxy's database.
    shares: dict[str, Any] | None = None

    @property
    def remaining(self) -> list[Difference]:
        return [difference for difference in self.differences if not difference.fixed]

    @property
    def remaining_keys(self) -> set[str]:
        return {difference.key for difference in self.remaining if difference.key}

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_silence(self, reason: object) -> None:
        if str(reason) not in self.unanswered:
            self.unanswered.append(str(reason))


def describe_usage(runs: Sequence[Run]) -> str:
    parts = [
        counted(run.resources.cpus, "CPU")
        + (f" with {counted(run.resources.gpus, 'GPU')}" if run.resources.gpus else "")
        + f" for {run.seconds:,} s"
        for run in runs
    ]
    return " and ".join(parts) or "nothing to pay for"
