"""What is asked of a scheduler, and its answers: Backend for the life cycle, JobSearch for `reconcile`."""

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from accounting.bank import Run
from galaxy_runner.attempts.attempt import Attempt, Outcome, UsageSource
from galaxy_runner.attempts.states import Transition

MOST_LOST_SUBMISSIONS = 5
# A scheduler's records go by its own clock, and attempts by the handler's.
CLOCK_MARGIN_SECONDS = 3600
# The handler of the attempts that only `reconcile` sees to. It is never alive.
NO_HANDLER = "reconcile"

# What a portal tells its backend about how to run one job. The life cycle only passes it on.
Script = TypeVar("Script", contravariant=True)


class Rejected(Exception):
    """The backend will not take this job. The text is its reason."""


class RejectedThere(Rejected):
    """It will not take the job in this partition, but another may have other rules or nodes."""


class TryLater(Exception):
    """The backend did not take the job, but may when it is back or has room."""


class OutcomeUnknown(Exception):
    """The backend may have the job."""


@dataclass(frozen=True)
class Step:
    """A transition that the backend's news calls for, and that has yet to be stored."""

    attempt: Attempt
    transition: Transition
    changes: dict[str, Any]
    # It rests on the job never starting, so it counts only once the submission is fenced.
    needs_fence: bool = False

    @property
    def result(self) -> Attempt:
        return self.attempt.after(self.transition, **self.changes)

    @property
    def is_ending(self) -> bool:
        return self.transition in (Transition.END, Transition.END_UNMEASURED)

    @property
    def is_failed_launch(self) -> bool:
        """Whether the backend had the job and has ended it, so that the fence only shows it never began."""
        return self.needs_fence and self.changes.get("outcome") is Outcome.NODE_FAIL

    @staticmethod
    def found(attempt: Attempt, external_id: str | None) -> "Step":
        return Step(attempt, Transition.CONFIRM, {"external_id": external_id, "deadline_at": None})

    @staticmethod
    def missing(attempt: Attempt, deadline_at: float, **changes: Any) -> "Step":
        return Step(attempt, Transition.LOSE_TRACK, {"deadline_at": deadline_at, **changes})

    @staticmethod
    def awaited(attempt: Attempt, deadline_at: float) -> "Step":
        return Step(attempt, Transition.SET_DEADLINE, {"deadline_at": deadline_at})

    @staticmethod
    def ended(
        attempt: Attempt, outcome: Outcome, source: UsageSource, runs: tuple[Run, ...] | None, **changes: Any
    ) -> "Step":
        return Step(attempt, Transition.END, _ending_of(attempt, outcome, source, runs) | changes)

    @staticmethod
    def ended_unmeasured(
        attempt: Attempt, outcome: Outcome, runs: tuple[Run, ...] | None, deadline_at: float, **changes: Any
    ) -> "Step":
        changes["deadline_at"] = deadline_at
        return Step(attempt, Transition.END_UNMEASURED, _ending_of(attempt, outcome, None, runs) | changes)

    @staticmethod
    def measured(
        attempt: Attempt, source: UsageSource, runs: tuple[Run, ...] | None, **changes: Any
    ) -> "Step":
        changes |= {"usage_source": source, "runs": runs, "deadline_at": None}
        return Step(attempt, Transition.MEASURE, changes)

    @staticmethod
    def never_ran(attempt: Attempt, outcome: Outcome, **changes: Any) -> "Step":
        changes = _ending_of(attempt, outcome, UsageSource.NOT_RUN, ()) | changes
        return Step(attempt, Transition.END, changes, needs_fence=True)

    @staticmethod
    def retry(attempt: Attempt, **changes: Any) -> "Step":
        return Step(attempt, Transition.RETRY, {"deadline_at": None, **changes}, needs_fence=True)

    @staticmethod
    def never_arrived(attempt: Attempt) -> "Step":
        lost = attempt.lost_submissions + 1
        if lost < MOST_LOST_SUBMISSIONS:
            return Step.retry(attempt, lost_submissions=lost)
        message = (
            "Run it again later, or tell the portal's administrators. "
            f"This job was sent to the cluster {lost} times and never arrived. Nothing was charged."
        )
        return Step.never_ran(attempt, Outcome.REJECTED, lost_submissions=lost, message=message)


def ending(outcome: Outcome, source: UsageSource | None, runs: tuple[Run, ...] | None) -> dict[str, Any]:
    """The fields that every ending sets."""
    return {
        "outcome": outcome,
        "usage_source": source,
        "runs": runs,
        "ended_at": time.time(),
        "deadline_at": None,
    }


def _ending_of(
    attempt: Attempt, outcome: Outcome, source: UsageSource | None, runs: tuple[Run, ...] | None
) -> dict[str, Any]:
    """Of an attempt that was sent. A word about its funds stays only if they are what ended it."""
    if attempt.stopped_at and outcome is Outcome.CANCELLED:
        return ending(Outcome.OUT_OF_FUNDS, source, runs)
    return ending(outcome, source, runs) | (
        {"message": ""} if attempt.stopped_at or attempt.short_since else {}
    )


@dataclass
class Poll:
    """A backend's news of some attempts, all by key. Of one that is in none of these it has no news."""

    steps: dict[str, Step] = field(default_factory=dict)
    asked_at: float = field(default_factory=lambda: time.time())
    running: set[str] = field(default_factory=set)
    # The run time that a live job would pay for if it ended now. Left out for one that has not started.
    used_seconds: dict[str, int] = field(default_factory=dict)
    # External ids: of all that is queued or running under the key, and of the strays among them.
    live_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Duplicates, and late arrivals of submissions that were given up.
    stray_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Submissions after the attempt's last. It was sent again since it was read, or the books were restored.
    later_jobs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unanswered: list[Exception] = field(default_factory=list)
    # Those that were sent to another kind of backend, before their handler's runner was changed.
    foreign: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Usage:
    """The runs of a job that are paid for, and how often it was started again."""

    runs: tuple[Run, ...]
    restarts: int
    # The attempt's `nodes` and `paid_nodes`, if the backend knows them.
    places: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass
class UsageReport:
    """A backend's records of jobs that are over, by key. One that it was silent about is left out."""

    # None where the record is gone, unfinished or has a gap.
    usage: dict[str, Usage | None] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unanswered: list[Exception] = field(default_factory=list)
    # Those that gave no records at all.
    silent_clusters: set[str | None] = field(default_factory=set)


class Backend(Protocol[Script]):
    """A scheduler, as the life cycle and `reconcile` use it. It knows a submission by its token."""

    def prepare(self, attempt: Attempt, script: Script) -> None:
        """Leave whatever must be there, before the attempt is `submitting`, to fence its submission later."""

    def submit(self, attempt: Attempt, script: Script, timeout_seconds: float) -> str | None:
        """Return the job's id, as `join_external_id` makes it, or None if only a poll can tell it.

        Raises Rejected, RejectedThere, TryLater, OutcomeUnknown.
        """

    def poll(self, attempts: Collection[Attempt], lag_seconds: int, at_once: bool = False) -> Poll:
        """Changes nothing. The attempts must have been read first, or a job sent since would look lost.

        The scheduler's records may be `lag_seconds` behind. With `at_once`, submissions in doubt are judged
        by whether they have started, with no question to the scheduler and no wait for their deadlines.
        """

    def fence_or_close(self, step: Step) -> bool:
        """Make the step stay true: a fenced submission never starts, and an ended job never runs again.

        False if it needs a fence, and the job has started or may yet. The step may never be stored, so
        `poll` must report a job that failed at its own fence as NODE_FAIL, for it to be run again.
        """

    def cancel(self, jobs: Iterable[tuple[Attempt, str]]) -> None:
        """Each comes with its external id. Callers repeat this until a poll shows that they have ended."""

    def usage(self, attempts: Collection[Attempt]) -> UsageReport:
        """What the scheduler's own records prove of jobs that are over."""


class Scope(NamedTuple):
    """Where to search: whose keys, under which Unix users beside this one, and on which cluster."""

    installation: str
    unix_uids: Collection[int]
    cluster: str | None


class Token(NamedTuple):
    """The name of one submission of an attempt, in its parts."""

    key: str
    submission: int


class FoundJob(NamedTuple):
    """A job under one of our keys, as the scheduler alone knows it."""

    key: str
    submission: int
    external_id: str
    # These two are in the scheduler's words, and only shown.
    name: str
    state: str
    # Empty unless it pays.
    project: str
    directory: str
    unix_uid: int
    has_started: bool
    has_ended: bool
    # Its size and its time so far, which are seldom needed. Raises ValueError for a damaged record.
    read_run: Callable[[], Run]


@dataclass
class FoundJobs:
    """The result of a search."""

    jobs: list[FoundJob] = field(default_factory=list)
    # Records that cannot be read, each with its key if that can be.
    problems: list[tuple[str | None, str]] = field(default_factory=list)


class JobSearch(Protocol):
    """A scheduler, as only `reconcile` uses it. It changes nothing, and raises NoAnswer if it is silent."""

    def can_see(self, unix_uid: int) -> bool:
        """Whether a job of this Unix user that is not listed is really gone. False if there is no answer."""

    def current_jobs(self, scope: Scope) -> FoundJobs:
        """Those that are queued or running, and perhaps some that have ended."""

    def past_jobs(
        self, scope: Scope, since: float, until: float | None, are_known: Callable[[list[Token]], bool]
    ) -> FoundJobs | None:
        """Those on record for the period, which may be left out if `are_known`. None if no record is kept."""

    def sizing_options(self, job: FoundJob) -> str:
        """The part of its native specification that bears on its price."""

    def live_jobs(self, attempts: Collection[Attempt]) -> Poll:
        """Only `live_jobs` and `problems`, but unlike `Backend.poll` also of attempts that have ended."""

    def has_recorded_ends(self, attempts: Collection[Attempt]) -> bool:
        """False while the records still show one of these jobs as live."""

    def stuck_reasons(self, attempts: Collection[Attempt]) -> dict[str, str]:
        """By key, why a queued job will not start until someone acts."""
