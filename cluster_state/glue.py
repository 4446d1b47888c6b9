"""The cluster as GLUE 1.3 and GLUE 2.0, for the grid information system.

A site's static LDIF says what to publish, and a snapshot gives the figures. The result is LDIF too, which
BDII merges into the static entries.
"""

import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from functools import cache
from statistics import fmean
from typing import NamedTuple

from ldif import LDIFParser, LDIFWriter

from cluster_state.model import BatchSystem, Job, JobState, Queue
from cluster_state.settings import GlueLimits, GlueQueue, GlueSettings, GlueVo
from cluster_state.snapshot import JobCounts, QueueSummary, Snapshot, count_jobs
from cluster_state.times import timestamp

_PREFIX = re.compile(r"^(DENY:)?(VO:|VOMS:|FQAN:)?", re.IGNORECASE)

# What a job is taken to last when neither a limit nor a running job gives a clue.
_ASSUMED_JOB_SECONDS = 3600

# Both are customary. Leaving an attribute out would publish the static file's placeholder instead.
NO_LIMIT = 999_999_999
ENDLESS_WAIT_SECONDS = 2_146_060_842

_LRMS_TYPES = {
    BatchSystem.SLURM: "slurm",
    BatchSystem.HTCONDOR: "condor",
    BatchSystem.GRIDENGINE: "sge",
    BatchSystem.TORQUE: "torque",
}
# BDII's own reader is simple, so lines are not folded.
_UNFOLDED_COLUMNS = 1_000_000

Attributes = dict[str, int | str]


class BadStaticFile(Exception):
    pass


class ObjectClass(Enum):
    COMPUTING_ELEMENT = "GlueCE"
    VO_VIEW = "GlueVOView"
    SHARE = "GLUE2ComputingShare"


class Target(NamedTuple):
    """An entry of the static LDIF whose dynamic attributes are to be published."""

    dn: str
    kind: ObjectClass
    # Empty where the file names none.
    queue: str
    # Whose jobs it counts. With no rule, everybody's.
    rules: tuple[str, ...] = ()


class _Entry(NamedTuple):
    dn: str
    attributes: dict[str, list[str]]

    def all(self, name: str) -> list[str]:
        """Only names and rules are asked for, which have no space in them but may have a comment after."""
        return [re.sub(r"\s+#.*", "", value) for value in self.attributes.get(name.lower(), [])]

    def one(self, name: str) -> str:
        """From the entry, else from its own name or that of an entry above it."""
        in_dn = re.search(rf"(?:^|,)\s*{name}\s*=\s*((?:\\.|[^,])*)", self.dn, re.IGNORECASE)
        return next(iter(self.all(name)), in_dn[1].strip() if in_dn else "")

    def is_named_by(self, name: str) -> bool:
        return self.dn.partition("=")[0].strip().lower() == name.lower()


def glue1_targets(text: str) -> list[Target]:
    entries = _entries(text)
    names = {
        entry.one("GlueCEUniqueID"): entry.one("GlueCEName")
        for entry in entries
        if entry.is_named_by("GlueCEUniqueID")
    }

    def queue_of(element: str) -> str:
        # An id ends in SERVICE-SYSTEM-QUEUE.
        return names.get(element) or element.rpartition("/")[2].split("-", 2)[-1]

    targets = []
    for entry in entries:
        if entry.is_named_by("GlueCEUniqueID"):
            targets.append(
                Target(entry.dn, ObjectClass.COMPUTING_ELEMENT, queue_of(entry.one("GlueCEUniqueID")))
            )
        elif entry.is_named_by("GlueVOViewLocalID"):
            keys = dict(key.partition("=")[::2] for key in entry.all("GlueChunkKey"))
            element = keys.get("GlueCEUniqueID") or entry.one("GlueCEUniqueID")
            rules = entry.all("GlueCEAccessControlBaseRule") or [entry.one("GlueVOViewLocalID")]
            targets.append(Target(entry.dn, ObjectClass.VO_VIEW, queue_of(element), tuple(rules)))
    if not targets:
        raise BadStaticFile("it has no GLUE 1 computing element or VO view")
    return targets


def glue2_targets(text: str) -> list[Target]:
    entries = _entries(text)
    rules: defaultdict[str, list[str]] = defaultdict(list)
    for entry in entries:
        if entry.is_named_by("GLUE2PolicyID"):
            share = entry.one("GLUE2MappingPolicyShareForeignKey") or entry.one("GLUE2ShareID")
            rules[share] += entry.all("GLUE2PolicyRule")
    targets = [
        Target(
            entry.dn,
            ObjectClass.SHARE,
            entry.one("GLUE2ComputingShareMappingQueue"),
            tuple(rules[entry.one("GLUE2ShareID")]),
        )
        for entry in entries
        if entry.is_named_by("GLUE2ShareID")
        and "glue2storageshare" not in map(str.lower, entry.all("objectClass"))
    ]
    if not targets:
        raise BadStaticFile("it has no GLUE 2 computing share")
    return targets


def _entries(text: str) -> list[_Entry]:
    if indented := re.search(r"^[ \t]+(dn|objectClass|Glue\w+):", text, re.MULTILINE | re.IGNORECASE):
        number = text.count("\n", 0, indented.start()) + 1
        raise BadStaticFile(f"line {number} is indented, which in LDIF joins it to the line above")
    # BDII takes entries with no empty line between them, so sites have such files.
    spaced = re.sub(
        r"^dn:",
        "\ndn:",
        re.sub(r"^[ \t]+$", "", text, flags=re.MULTILINE),
        flags=re.MULTILINE | re.IGNORECASE,
    )
    parser = LDIFParser(io.BytesIO(spaced.encode()))
    entries = []
    try:
        for dn, values in parser.parse():
            attributes: defaultdict[str, list[str]] = defaultdict(list)
            for name, items in values.items():
                attributes[name.lower()] += [item for item in items if isinstance(item, str)]
            if dn:
                entries.append(_Entry(dn, dict(attributes)))
    except ValueError as error:
        problem = "a line has no colon" if "not found" in str(error) else str(error).rstrip(".")
        raise BadStaticFile(f"entry {parser.records_read} is not LDIF: {problem}") from None
    return entries


def subject(rule: str) -> str:
    """The VO or the FQAN that a rule names."""
    return _PREFIX.sub("", rule.strip())


def vo_of(rule: str) -> str:
    return subject(rule).lstrip("/").partition("/")[0]


def is_denial(rule: str) -> bool:
    return rule.strip().upper().startswith("DENY:")


def job_matcher(rules: Sequence[str], vos: Mapping[str, GlueVo]) -> Callable[[Job], bool]:
    """Whether a job falls under rules such as `VO:atlas`, `VOMS:/atlas/Role=production` and `DENY:...`."""
    allowed = [subject(rule) for rule in rules if not is_denial(rule)]
    denied = [subject(rule) for rule in rules if is_denial(rule)]

    @cache
    def admits(vo: str, fqan: str, account: str, unix_group: str) -> bool:
        def belongs_to(name: str) -> bool:
            if name.startswith("/") and fqan:
                return fnmatchcase(_bare(fqan), _bare(name))
            if _bare(name).count("/") == 1:
                name = _bare(name)[1:]  # the whole VO
            if vo and not name.startswith("/"):
                return vo.lower() == name.lower()
            # HTCondor's accounting groups are called group_VO.SUBGROUP by custom.
            patterns = vos.get(name, GlueVo()).groups or (name, f"group_{name}", f"group_{name}.*")
            return any(
                fnmatchcase(group, pattern)
                for group in (account, unix_group)
                if group
                for pattern in patterns
            )

        is_allowed = not allowed or "ALL" in allowed or any(map(belongs_to, allowed))
        return is_allowed and not any(map(belongs_to, denied))

    return lambda job: admits(job.vo, job.fqan, job.account, job.unix_group)


def _bare(fqan: str) -> str:
    return fqan.removesuffix("/Capability=NULL").removesuffix("/Role=NULL")


class ServingState(Enum):
    PRODUCTION = "production"
    QUEUEING = "queueing"
    DRAINING = "draining"
    CLOSED = "closed"


class Limits(NamedTuple):
    """The limits of a queue or a VO. None is no limit."""

    wall_seconds: int | None
    default_wall_seconds: int | None
    cpu_seconds: int | None
    slots_per_job: int | None
    memory_mb: int | None
    virtual_memory_mb: int | None
    running_jobs: int
    waiting_jobs: int | None
    total_jobs: int | None


class Figures(NamedTuple):
    """What is published of one queue, or of one VO in it."""

    serving: ServingState
    total_slots: int
    free_slots: int
    jobs: JobCounts
    limits: Limits
    # None where a new job would not start at all, or nothing bounds its wait.
    expected_wait_seconds: int | None
    worst_wait_seconds: int | None


def find_queue(snapshot: Snapshot, target: Target, settings: GlueSettings) -> QueueSummary | None:
    name = settings.queues.get(target.queue, GlueQueue()).queue or target.queue
    if snapshot.batch_system is BatchSystem.HTCONDOR or not name:
        is_alone = len(snapshot.queues) == 1
        name = next((queue.name for queue in snapshot.queues if queue.is_default or is_alone), "")
    return snapshot.summaries.get(name)


def queue_figures(snapshot: Snapshot, target: Target, settings: GlueSettings) -> Figures:
    """The figures of a target. A queue that the scheduler does not have is closed."""
    summary = find_queue(snapshot, target, settings)
    configured = [settings.limits, settings.queues.get(target.queue, GlueLimits())]
    configured += [
        settings.vos.get(name, GlueLimits())
        for rule in target.rules
        if not is_denial(rule)
        for name in (subject(rule), vo_of(rule))
    ]
    if summary is None:
        return Figures(
            ServingState.CLOSED, 0, 0, JobCounts(), _limits(Queue(""), None, configured), None, None
        )
    queue = summary.queue
    in_queue = snapshot.jobs_in(queue.name)
    jobs = count_jobs(filter(job_matcher(target.rules, settings.vos), in_queue))
    limits = _limits(queue, summary, configured)
    # The queue's cap is shared by all VOs, and a VO's own is not.
    queue_cap = _limits(queue, summary, configured[:2]).running_jobs
    headroom = min(limits.running_jobs - jobs.running, queue_cap - summary.jobs.running)
    free_slots = max(0, min(summary.slots.free, headroom))
    serving = _serving(summary)
    if serving is not ServingState.PRODUCTION:
        return Figures(serving, summary.slots.total, 0, jobs, limits, None, None)
    if free_slots:
        return Figures(serving, summary.slots.total, free_slots, jobs, limits, 0, 0)
    running = [job for job in in_queue if job.state is JobState.RUNNING]
    return Figures(
        serving, summary.slots.total, 0, jobs, limits, *_waits(summary, running, limits, snapshot.taken_at)
    )


def _serving(summary: QueueSummary) -> ServingState:
    if not summary.queue.accepts_jobs:
        return ServingState.DRAINING if summary.queue.starts_jobs else ServingState.CLOSED
    if summary.is_up:
        return ServingState.PRODUCTION
    # With every node out of service, the scheduler still takes jobs, but a broker should send none.
    if summary.queue.starts_jobs:
        return ServingState.DRAINING if summary.slots.used else ServingState.CLOSED
    return ServingState.QUEUEING


def _limits(queue: Queue, summary: QueueSummary | None, configured: Sequence[GlueLimits]) -> Limits:
    def tightest(key: str, *reported: int | None, scale: int = 1) -> int | None:
        given = (getattr(limits, key) for limits in configured)
        known = [round(value * scale) for value in given if value is not None]
        return min([*known, *(value for value in reported if value is not None)], default=None)

    shapes = [count.shape for count in summary.shapes] if summary else []
    total_slots = summary.slots.total if summary else 0
    # A grid job gets one node.
    widest = max((shape.slots for shape in shapes), default=None)
    largest_mb = max((shape.memory_mb for shape in shapes if shape.memory_mb), default=None)
    wall = tightest("max_wall_hours", queue.max_seconds, scale=3600)
    running = tightest("max_running_jobs", queue.max_running_jobs, total_slots) or 0
    waiting = tightest("max_waiting_jobs", queue.max_total_jobs)
    totals = (queue.max_total_jobs, None if waiting is None else running + waiting)
    return Limits(
        wall_seconds=wall,
        default_wall_seconds=tightest("default_wall_hours", queue.default_seconds, wall, scale=3600),
        cpu_seconds=tightest("max_cpu_hours", queue.max_cpu_seconds, wall, scale=3600),
        slots_per_job=tightest(
            "max_slots_per_job", queue.max_slots_per_job, queue.max_slots_per_node, widest
        ),
        memory_mb=tightest(
            "max_memory_mb", queue.max_memory_mb_per_node, queue.max_memory_mb_per_slot, largest_mb
        ),
        virtual_memory_mb=tightest("max_virtual_memory_mb", queue.max_virtual_memory_mb),
        running_jobs=running,
        waiting_jobs=waiting,
        total_jobs=min((total for total in totals if total is not None), default=None),
    )


def _waits(
    summary: QueueSummary, running: Sequence[Job], limits: Limits, now: float
) -> tuple[int, int | None]:
    """A new job waits for those ahead of it to pass through the slots that are in service."""
    turns = (summary.waiting.slots + 1) / max(
        1, summary.slots.used + summary.slots.free + summary.slots.sleeping
    )
    # Seen at a random moment, a job is on average half-way through.
    lengths = [
        min(2 * max(1, now - job.started_at), job.needs.seconds or math.inf)
        for job in running
        if job.started_at is not None
    ]
    usual_seconds = fmean(lengths) if lengths else limits.default_wall_seconds or _ASSUMED_JOB_SECONDS
    expected = math.ceil(turns * min(usual_seconds, limits.wall_seconds or math.inf))
    return expected, None if limits.wall_seconds is None else math.ceil(turns) * limits.wall_seconds


def dynamic_entries(
    snapshot: Snapshot, targets: Iterable[Target], settings: GlueSettings, now: float
) -> dict[str, Attributes]:
    """By distinguished name."""
    entries = {}
    for target in targets:
        figures = queue_figures(snapshot, target, settings)
        if target.kind is ObjectClass.SHARE:
            entries[target.dn] = _share(figures, now)
        elif target.kind is ObjectClass.VO_VIEW:
            entries[target.dn] = _vo_view(figures)
        else:
            entries[target.dn] = _computing_element(figures, snapshot)
    return entries


def format_ldif(entries: Mapping[str, Attributes]) -> str:
    output = io.BytesIO()
    writer = LDIFWriter(output, cols=_UNFOLDED_COLUMNS)
    for dn, attributes in entries.items():
        writer.unparse(dn, {name: [str(value)] for name, value in attributes.items()})
    return output.getvalue().decode()


def _vo_view(figures: Figures) -> Attributes:
    # GLUE 1 has no suspended jobs, and they still hold their place.
    running = figures.jobs.running + figures.jobs.suspended
    return {
        "GlueCEStateRunningJobs": running,
        "GlueCEStateWaitingJobs": figures.jobs.waiting,
        "GlueCEStateTotalJobs": running + figures.jobs.waiting,
        "GlueCEStateFreeJobSlots": figures.free_slots,
        "GlueCEStateEstimatedResponseTime": _wait(figures.expected_wait_seconds),
        "GlueCEStateWorstResponseTime": _wait(figures.worst_wait_seconds),
    }


def _computing_element(figures: Figures, snapshot: Snapshot) -> Attributes:
    limits = figures.limits
    version: Attributes = {"GlueCEInfoLRMSVersion": snapshot.version} if snapshot.version else {}
    return {
        "GlueCEInfoLRMSType": _LRMS_TYPES[snapshot.batch_system],
        **version,
        "GlueCEInfoTotalCPUs": figures.total_slots,
        "GlueCEStateStatus": figures.serving.value.capitalize(),
        "GlueCEStateFreeCPUs": figures.free_slots,
        **_vo_view(figures),
        "GlueCEPolicyAssignedJobSlots": figures.total_slots,
        "GlueCEPolicyMaxRunningJobs": limits.running_jobs,
        "GlueCEPolicyMaxWaitingJobs": _limit(limits.waiting_jobs),
        "GlueCEPolicyMaxTotalJobs": _limit(limits.total_jobs),
        "GlueCEPolicyMaxSlotsPerJob": _limit(limits.slots_per_job),
        "GlueCEPolicyMaxWallClockTime": _minutes(limits.wall_seconds),
        "GlueCEPolicyMaxObtainableWallClockTime": _minutes(limits.wall_seconds),
        "GlueCEPolicyMaxCPUTime": _minutes(limits.cpu_seconds),
        "GlueCEPolicyMaxObtainableCPUTime": _minutes(limits.cpu_seconds),
    }


def _share(figures: Figures, now: float) -> Attributes:
    limits, jobs = figures.limits, figures.jobs
    values: Attributes = {
        "ServingState": figures.serving.value,
        "RunningJobs": jobs.running,
        "WaitingJobs": jobs.waiting,
        "SuspendedJobs": jobs.suspended,
        "TotalJobs": jobs.running + jobs.waiting + jobs.suspended,
        "UsedSlots": jobs.running_slots,
        "RequestedSlots": jobs.waiting_slots,
        "FreeSlots": figures.free_slots,
        "EstimatedAverageWaitingTime": _wait(figures.expected_wait_seconds),
        "EstimatedWorstWaitingTime": _wait(figures.worst_wait_seconds),
        "MaxRunningJobs": limits.running_jobs,
        "MaxWaitingJobs": _limit(limits.waiting_jobs),
        "MaxTotalJobs": _limit(limits.total_jobs),
        "MaxSlotsPerJob": _limit(limits.slots_per_job),
        "MaxWallTime": _limit(limits.wall_seconds),
        "DefaultWallTime": _limit(limits.default_wall_seconds),
        "MaxCPUTime": _limit(limits.cpu_seconds),
        "DefaultCPUTime": min(_limit(limits.cpu_seconds), _limit(limits.default_wall_seconds)),
        "MaxMainMemory": _limit(limits.memory_mb),
        "MaxVirtualMemory": _limit(limits.virtual_memory_mb),
    }
    return {
        "GLUE2EntityCreationTime": timestamp(now),
        **{f"GLUE2ComputingShare{name}": value for name, value in values.items()},
    }


def _limit(value: int | None) -> int:
    return NO_LIMIT if value is None else min(value, NO_LIMIT)


def _minutes(seconds: int | None) -> int:
    """Rounded down, so that no more is promised than a job gets."""
    return _limit(None if seconds is None else seconds // 60)


def _wait(seconds: int | None) -> int:
    return ENDLESS_WAIT_SECONDS if seconds is None else min(seconds, ENDLESS_WAIT_SECONDS)
