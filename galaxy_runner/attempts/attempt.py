"""An attempt: one try at running a job, and the key under which the bank and the backend both know it."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

from accounting.bank import Payer, Resources, Run, cap_id
from cluster_state.remote import login_of
from galaxy_runner.attempts.analysis import Analysis
from galaxy_runner.attempts.states import State, Transition


class Outcome(str, Enum):
    """How an attempt ended. Those in the first group never ran."""

    REFUSED = "refused"
    UNFUNDED = "unfunded"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"
    # The job goes on without this attempt: Galaxy keeps it back, or has sent it elsewhere.
    HANDED_BACK = "handed_back"

    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    CANCELLED = "cancelled"
    NODE_FAIL = "node_fail"
    PREEMPTED = "preempted"
    # Stopped by us, as its project had run out of hours or its user had reached their cap.
    OUT_OF_FUNDS = "out_of_funds"
    LOST = "lost"


# What the backend knows as a cancellation.
CANCELLATIONS = (Outcome.CANCELLED, Outcome.OUT_OF_FUNDS)
# Such a run is free, and may be requeued.
CLUSTERS_FAULTS = (Outcome.NODE_FAIL, Outcome.PREEMPTED)
GIVEN_UP = (Outcome.WITHDRAWN, Outcome.HANDED_BACK)
NEVER_SUBMITTED = (Outcome.REFUSED, Outcome.UNFUNDED, Outcome.REJECTED, *GIVEN_UP)


class Lack(str, Enum):
    """Why the hold of a running job cannot grow."""

    HOURS = "hours"
    # Its project has hours, so no other member's job has to wait or to stop.
    CAP = "cap"
    BOTH = "both"


class Billing(str, Enum):
    """Whether an attempt pays."""

    CHARGED = "charged"
    FREE = "free"
    OBSERVED = "observed"
    # Submitted by the runner that this one replaced.
    INHERITED = "inherited"


class UsageSource(str, Enum):
    """Where the runs that an attempt pays for were learnt."""

    CONTROLLER = "controller"
    ACCOUNTING = "accounting"
    DIRECTORY = "directory"
    # A wrapped runner saw the job start and end.
    RUNNER = "runner"
    # It missed one of them. The job's own metrics show more than was seen, and no more than was possible.
    METRICS = "metrics"
    # It missed one of them, and the job pays only for as long as it was seen running.
    LAST_SEEN = "last_seen"
    # The job provably never started.
    NOT_RUN = "not_run"
    # The backend counted time for it, but no node ever began it.
    NOT_LAUNCHED = "not_launched"
    UNKNOWN = "unknown"
    # The cost is someone's own charge, and not the price of `runs`.
    BY_HAND = "by_hand"


@dataclass(frozen=True)
class Attempt(Analysis):
    """One try at running a job, as its row has it. Times are seconds since the epoch."""

    job_key: str
    number: int
    state: State
    billing: Billing
    handler: str
    created_at: float
    directory: str
    unix_uid: int
    # Raised by every write, so that a monitor reloads only the rows that changed.
    version: int = 0

    galaxy_job_id: int | None = None
    # How often Galaxy had finished, resubmitted or rewound the job before this attempt.
    generation: int = 0
    tool: str = ""
    tool_version: str = ""
    input_bytes: int | None = None
    destination: str = ""
    # The kind of wrapped runner that has the job. Empty for a backend of our own.
    runner: str = ""
    request: dict[str, Any] = field(default_factory=dict)

    user_id: int | None = None
    project: str = ""
    machine: str = ""
    # The policy's rewriting.
    native_spec: str = ""
    reasons: tuple[str, ...] = ()
    resources: Resources | None = None
    time_chosen_by_user: bool = False
    # What the site would have given. Each is None unless the job got less, as learnt from its tool's past.
    site_memory_mb: int | None = None
    site_seconds: int | None = None
    refusal_cause: str = ""
    # For the job's user: why it waits, may be stopped, was stopped or was refused.
    message: str = ""

    # Its time limit, and the price of that.
    seconds: int = 0
    most_price: int = 0
    # What it holds, or waits to hold, and the run time that this covers.
    price: int = 0
    held_seconds: int = 0
    # For this long it is never stopped for funds.
    sure_seconds: int = 0
    # What the payer had, other holds aside, when the job was admitted or found too dear.
    budget: int | None = None
    # The same of their cap, if they had one.
    cap_budget: int | None = None
    # The funded accounts whose credits it is waiting for, or the id of its user's cap.
    awaited_accounts: tuple[int, ...] = ()
    # If so, it waits only for its user's share of them, or for that cap.
    awaits_share: bool = False
    # Since then, later jobs may not keep it waiting.
    claimed_at: float | None = None
    # The funded accounts that its hold can draw on.
    accounts: tuple[int, ...] = ()
    # The partitions that it counts in, once it has left `waiting`. None for an observed job.
    partitions: tuple[str, ...] = ()
    # Those at whose caps it is waiting.
    awaited_partitions: tuple[str, ...] = ()
    admitted_at: float | None = None
    sent_at: float | None = None

    # Where it may go; empty for the local cluster.
    clusters: tuple[str, ...] = ()
    submissions: int = 0
    lost_submissions: int = 0
    # Until then, silence from the backend proves nothing.
    deadline_at: float | None = None
    # The backend's own id for the job.
    external_id: str | None = None

    # Since when its hold cannot grow as far as it should.
    short_since: float | None = None
    # What it is short of, or was stopped for.
    lacks: Lack = Lack.HOURS
    # When it would have started, had it run without a break. Kept up only while its accounts are short.
    running_since: float | None = None
    # When it was decided to stop it for funds.
    stopped_at: float | None = None

    outcome: Outcome | None = None
    restarts: int = 0
    usage_source: UsageSource | None = None
    # None where nobody can say what ran.
    runs: tuple[Run, ...] | None = None
    # Host lists: where any run of it was, and where those that are paid for were. Empty if not known.
    nodes: str = ""
    paid_nodes: str = ""
    ended_at: float | None = None
    # Charged, or for an observed job what would have been.
    cost: int | None = None
    closed_at: float | None = None

    # What it really used, and who says so. No charge depends on these.
    peak_mb: int | None = None
    cpu_seconds: int | None = None
    measured_by: str = ""
    # "memory" or "time", if its failure is put down to the size that we chose.
    too_small: str = ""
    # How long it ran, if that is free as the job runs again at the site's size. It closes with no `runs`.
    waived_seconds: int | None = None

    @cached_property
    def key(self) -> str:
        return f"{self.job_key}-{self.number}"

    @property
    def creation_order(self) -> tuple[float, str, int]:
        """For listings. An attempt that takes another's place in the line has that one's time."""
        return self.created_at, self.job_key, self.number

    @property
    def token(self) -> str:
        """The name of its latest submission, which tells it from a late arrival of an abandoned one."""
        return self.key if self.submissions <= 1 else f"{self.key}.{self.submissions}"

    @property
    def notice(self) -> str:
        """The message for its user. An observed attempt's only records what enforcing would have said."""
        return "" if self.billing is Billing.OBSERVED else self.message

    @property
    def login(self) -> str | None:
        """The `ssh` login that reaches a remote pilot's scheduler and directory. None for a local job."""
        return login_of(self.clusters[0]) if self.clusters else None

    @property
    def is_free(self) -> bool:
        """Whether it runs free of charge, or, if it is only observed, would."""
        return self.billing is Billing.FREE or bool(self.request.get("free_because"))

    @property
    def has_learned_size(self) -> bool:
        return bool(self.site_memory_mb or self.site_seconds)

    @property
    def is_waived(self) -> bool:
        return self.waived_seconds is not None

    @property
    def is_rerun(self) -> bool:
        """Whether its job has had a free run at a learned size."""
        return self.request.get("rerun_project") is not None

    @property
    def is_stoppable(self) -> bool:
        """Whether its hold follows the job, so that it may be stopped when hours run out."""
        return self.billing is Billing.CHARGED and self.most_price > 0 and self.sure_seconds < self.seconds

    @property
    def has_our_time_limit(self) -> bool:
        """Whether it is a paying job of a wrapped runner that knows nothing of its limit."""
        size = self.request.get("size")
        return self.billing is Billing.CHARGED and bool(
            size and (size["is_limit_ours"] or not size["seconds"])
        )

    @property
    def is_short(self) -> bool:
        """Whether its hold cannot grow, while there is still time to add hours."""
        return self.state is State.SUBMITTED and bool(self.short_since) and not self.stopped_at

    @property
    def is_at_cap(self) -> bool:
        """Whether nothing but its user's cap makes it short, or had it stopped."""
        return self.lacks is Lack.CAP

    @property
    def short_accounts(self) -> tuple[int, ...]:
        """While it is short: the accounts on which it comes before new jobs."""
        return () if self.is_at_cap else self.accounts

    @property
    def short_cap(self) -> tuple[int, ...]:
        """Likewise the id of its user's cap, if it is short of that."""
        return () if self.lacks is Lack.HOURS else (cap_id(self.project, self.payer.user_id),)

    @property
    def was_stopped_unstarted(self) -> bool:
        """Whether it was stopped for funds while it was queued, so that its job has lost nothing."""
        return self.outcome is Outcome.OUT_OF_FUNDS and self.runs == ()

    @property
    def run_seconds(self) -> int:
        return sum(run.seconds for run in self.runs or ())

    @property
    def payer(self) -> Payer:
        assert self.user_id is not None
        return Payer(self.user_id, self.project, self.machine)

    def precedes(self, token: str) -> bool:
        """Whether the token names a submission after this attempt's last."""
        number = token.removeprefix(f"{self.key}.")
        return number.isdecimal() and int(number) > self.submissions

    def after(self, transition: Transition, **changes: Any) -> "Attempt":
        """As the transition would leave it. Raises IllegalTransition."""
        return replace(self, state=transition.state_after(self.state, changes), **changes)

    @property
    def held_run(self) -> Run:
        return self.run_of(self.held_seconds or self.seconds)

    def run_of(self, seconds: int) -> Run:
        assert self.resources is not None
        return Run(self.resources, seconds)


def make_job_key(installation: str, id_tag: str, created_at: float) -> str:
    """The start of the keys of a job's attempts. Its creation time tells it from one that reuses its id."""
    return f"{installation}-{id_tag}-{creation_stamp(created_at)}"


def creation_stamp(created_at: float) -> str:
    return f"{round(created_at * 1000):x}"


_KEY = re.compile(r"[0-9a-z]+-\w+-[0-9a-f]+-\d+")


def is_key_of(installation: str, key: str) -> bool:
    return key.startswith(f"{installation}-") and _KEY.fullmatch(key) is not None


def join_external_id(job_id: str, cluster: str | None) -> str:
    """A job's id, which has no dot, with its cluster. Galaxy's stock DRMAA runner reads the same form."""
    return f"{job_id}.{cluster}" if cluster else job_id


def split_external_id(external_id: str) -> tuple[str, str | None]:
    job_id, _, cluster = external_id.partition(".")
    return job_id, cluster or None
