"""What a seed decides: the jobs, what befalls each, and when services and handlers go down."""

import itertools
import random
from dataclasses import dataclass, field, replace

HOUR = 3600
# A user who chooses the time asks for an hour, so the scarce projects can hold for only a few jobs at a time.
_HOURS_BY_PROJECT = {"ample": 10_000, "scarce": 9.5, "scant": 6.5}
# What a job holds at first if its user chose no time and its tool has never run.
FIRST_SECONDS = 3
# Each project that runs dry has two jobs of one CPU, which would go on for ever.
DRY_CREDITS = 12
# By whether the user chooses the time, or the hold follows the job, or the job goes on until it is stopped.
TIMED, UNTIMED, ENDLESS = "timed", "untimed", "endless"
USERS = (1, 2, 3, 4)

# What sbatch.sh does to a job's first submission.
SUBMISSION_FAULTS = (
    *("lost_reply", "late_reply", "lost_request", "late_request", "script_purged"),
    *("killed_before_submission", "killed_after_submission"),
)
# A job with one of these keeps running until the campaign has done it.
RUNNING_FAULTS = ("requeued", "cancelled_in_slurm", "deleted_while_running")
JOB_FAULTS = (*SUBMISSION_FAULTS, *RUNNING_FAULTS, "deleted_at_random")
# The runners that the billing runner wraps.
LOCAL, PULSAR = WRAPPED_RUNNERS = ("local", "pulsar")
HANDLER_KILLED = "handler_killed_while_running"
NODE_LOST = "node_lost"
OUTAGES = ("controller_restart", "slurmdbd_restart", "database_restart", "database_crash")


@dataclass(frozen=True)
class Size:
    jobs: int
    handlers: int
    # Jobs arrive within this time.
    seconds: float
    jobs_by_fault: dict[str, int]
    kills: int = 0
    outages: tuple[str, ...] = ()
    longest_outage_seconds: float = 8
    # Kills and outages go on until this share of the jobs has ended.
    troubled_share: float = 0.9
    # One killed handler stays away so long that Slurm forgets its jobs and `reconcile` takes them over.
    absence_seconds: float = 0
    # So many jobs run for so long, which is longer than they hold for at first.
    long_jobs: int = 0
    long_seconds: float = 0
    dry_projects: int = 0
    # Whether some jobs go to the wrapped runners.
    wraps: bool = False
    own_hours: dict[str, float] = field(default_factory=dict)


# At least 1,000 attempts, although a job that is deleted at once may never get one.
FULL = Size(
    1025,
    4,
    150,
    dict.fromkeys(JOB_FAULTS, 25),
    kills=60,
    outages=OUTAGES * 2,
    absence_seconds=80,
    long_jobs=20,
    long_seconds=10,
    dry_projects=12,
)
SHORT = Size(
    40,
    3,
    4,
    dict.fromkeys(JOB_FAULTS, 2),
    kills=4,
    outages=OUTAGES,
    longest_outage_seconds=1,
    troubled_share=0.3,
    long_jobs=2,
    long_seconds=5,
    dry_projects=1,
    # So that even among few jobs, which end at once, some must wait.
    own_hours={"scant": 2.5},
)
# A Galaxy handler takes half a minute to start, so there are few kills.
THROUGH_GALAXY = Size(
    jobs=60,
    handlers=2,
    seconds=60,
    jobs_by_fault=dict.fromkeys(JOB_FAULTS, 3)
    | {"killed_before_submission": 1, "killed_after_submission": 1},
    kills=2,
    outages=OUTAGES,
    long_jobs=3,
    long_seconds=20,
    dry_projects=3,
    wraps=True,
)


@dataclass(frozen=True)
class PlannedJob:
    # From 1 in order of arrival, as a new Galaxy numbers them.
    number: int
    arrives_at: float
    handler: int
    user: int
    project: str
    cpus: int
    seconds: float
    exit_code: int
    fault: str | None
    # From its arrival, or for a running fault from its start.
    fault_after_seconds: float
    tool: str = TIMED
    # Empty for Slurm.
    runner: str = ""
    # A gate of the stage, at which the job waits before it ends.
    runs_until: str = ""

    @property
    def form(self):
        return {"project": self.project} | ({"time": 1} if self.tool == TIMED else {})

    @property
    def allowed_endings(self):
        """In Galaxy's words."""
        if self.fault == "deleted_while_running":
            return {"deleted"}
        is_failing = self.exit_code or self.fault == "cancelled_in_slurm" or self.tool == ENDLESS
        ending = "error" if is_failing else "ok"
        return {ending, "deleted"} if self.fault == "deleted_at_random" else {ending}


@dataclass(frozen=True)
class Downtime:
    # Counted in jobs, not seconds, so that on a slow machine too the faults are spread over the whole run.
    after_endings: int
    seconds: float
    # An outage's name, or a handler's number.
    subject: str | int


@dataclass(frozen=True)
class Plan:
    seed: int
    handlers: int
    jobs: list[PlannedJob]
    kills: list[Downtime]
    outages: list[Downtime]
    # By project, in addition to the usual ones or in their place.
    own_hours: dict[str, float] = field(default_factory=dict)
    # Those that befall no single job, and are neither kills nor outages.
    other_faults: tuple[str, ...] = ()

    @property
    def credits_by_project(self):
        dry = {job.project: DRY_CREDITS for job in self.jobs if job.tool == ENDLESS}
        hours_by_project = _HOURS_BY_PROJECT | self.own_hours
        return {project: round(hours * HOUR) for project, hours in hours_by_project.items()} | dry


def make_plan(size, seed):
    chance = random.Random(seed)
    faults = [fault for fault, count in size.jobs_by_fault.items() for _ in range(count)]
    faults += [None] * (size.jobs - len(faults))
    chance.shuffle(faults)
    # In bursts, as collections come, so that handlers race for the same credits.
    bursts = [0, *(chance.uniform(0, size.seconds) for _ in range(size.jobs // 15))]
    arrivals = sorted(chance.choice(bursts) for _ in faults)
    jobs = [
        PlannedJob(
            number=number,
            arrives_at=arrives_at,
            handler=chance.randrange(size.handlers),
            user=chance.choice(USERS),
            project=chance.choices(list(_HOURS_BY_PROJECT), weights=(6, 2.5, 1.5))[0],
            cpus=chance.choice((1, 2)),
            seconds=chance.choice((0, 0.5, 1, 2)),
            exit_code=3 if chance.random() < 0.1 else 0,
            fault=fault,
            fault_after_seconds=chance.uniform(0, 2),
        )
        for number, (arrives_at, fault) in enumerate(zip(arrivals, faults, strict=True), start=1)
    ]

    def downtime(seconds, subject, within_share=size.troubled_share):
        return Downtime(chance.randint(1, round(within_share * size.jobs)), seconds, subject)

    kills = [downtime(chance.uniform(0, 2), chance.randrange(size.handlers)) for _ in range(size.kills)]
    if size.absence_seconds:
        kills.append(downtime(size.absence_seconds, subject=0, within_share=0.4))
    outages = [downtime(chance.uniform(0, size.longest_outage_seconds), outage) for outage in size.outages]
    jobs = _with_likely_holds(jobs, size, chance)
    jobs = _with_wrapped_runners(jobs, chance) if size.wraps else jobs
    return Plan(seed, size.handlers, jobs, _in_order(kills), _in_order(outages), size.own_hours)


def _with_likely_holds(jobs, size, chance):
    """Half of the ample project's jobs have no set time. Some run long, and some until they are stopped."""
    changes = {job: {"tool": UNTIMED} for job in jobs if job.project == "ample" and chance.random() < 0.5}
    unharmed = [job for job in jobs if not job.fault]
    pairs = list(zip(unharmed[::2], unharmed[1::2], strict=False))
    for number, pair in enumerate(chance.sample(pairs, size.dry_projects)):
        changes |= {
            job: {"tool": ENDLESS, "project": f"dry{number}", "cpus": 1, "seconds": 3000} for job in pair
        }
    others = [job for job in jobs if changes.get(job, {}).get("tool") != ENDLESS]
    for job in chance.sample(others, size.long_jobs):
        changes[job] = {"tool": UNTIMED, "project": "ample", "seconds": size.long_seconds}
    return [replace(job, **changes.get(job, {})) for job in jobs]


def _with_wrapped_runners(jobs, chance):
    """Each runner gets a third of the deletions, of the projects that run dry and of the unharmed jobs."""
    changes = {}
    for fault in (None, "deleted_while_running", "deleted_at_random"):
        alike = [job for job in jobs if job.fault == fault and job.tool != ENDLESS]
        for job, runner in zip(alike, itertools.cycle((*WRAPPED_RUNNERS, ""))):
            # Some must be long, or any charge would be within the margin.
            changes[job] = {"runner": runner, "seconds": chance.choice((job.seconds, 15))} if runner else {}
    for number, runner in enumerate(WRAPPED_RUNNERS):
        changes |= {job: {"runner": runner} for job in jobs if job.project == f"dry{number}"}
    jobs = [replace(job, **changes.get(job, {})) for job in jobs]
    # The local one is still running at the kill, and Pulsar's also when the handler is back.
    for runner, seconds in ((LOCAL, 15), (PULSAR, 60)):
        job = next(job for job in jobs if job.runner == runner and job.tool != ENDLESS and not job.fault)
        jobs[job.number - 1] = replace(job, fault=HANDLER_KILLED, seconds=seconds)
    return jobs


def _in_order(downtimes):
    return sorted(downtimes, key=lambda downtime: downtime.after_endings)
