"""Reads a snapshot of an HTCondor pool, which counts as one queue, from its ClassAds as JSON."""

import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cluster_state.commands import CommandFailed, CommandInterrupted, run_command
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Part, Power, Queue, Shape
from cluster_state.outputs import LARGEST_AMOUNT, Outputs, UnreadableOutput
from cluster_state.snapshot import Snapshot

POOL = "pool"

_TAKEN = ("Claimed", "Matched", "Preempting")
_OPEN = ("Unclaimed", "Backfill")
_NOTHING = Shape(0, 0, 0)

_STATES = {
    1: JobState.WAITING,
    2: JobState.RUNNING,
    5: JobState.HELD,
    6: JobState.RUNNING,  # sending its output back
    7: JobState.SUSPENDED,
}
# The scheduler, grid and local universes, whose jobs take no slot in this pool.
_SLOTLESS_UNIVERSES = (7, 9, 12)


class Ad:
    """A ClassAd. Names match in any case, and an expression saved unevaluated counts as not given."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._values = {name.lower(): value for name, value in attributes.items()}

    def text(self, name: str) -> str:
        value = self._values.get(name.lower())
        return value if isinstance(value, str) and not value.startswith("/Expr(") else ""

    def number(self, *names: str) -> int | None:
        """The first of them that is one. A user can also write infinity."""
        for name in names:
            value = self._values.get(name.lower())
            if isinstance(value, int | float) and abs(value) <= LARGEST_AMOUNT:
                return math.ceil(value)
        return None

    def is_true(self, name: str) -> bool:
        return bool(self.number(name))


def parse_ads(text: str | None, what: str, required: str) -> list[Ad]:
    """There may be no list at all, as for an empty queue, or one for each schedd."""
    ads: list[Ad] = []
    rest = (text or "").strip()
    while rest:
        try:
            items, end = json.JSONDecoder().raw_decode(rest)
        except json.JSONDecodeError as error:
            raise UnreadableOutput(f"HTCondor's list of {what} was cut off or is not JSON: {error}") from None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise UnreadableOutput(f"HTCondor's list of {what} is not a list of ads")
        ads += map(Ad, items)
        rest = rest[end:].lstrip()
    if any(ad.number(required) is None for ad in ads):
        raise UnreadableOutput(f"HTCondor's list of {what} has an ad without {required}")
    return ads


def machine_of(slot: Ad) -> str:
    return slot.text("Machine") or slot.text("Name").rpartition("@")[2]


def build_nodes(slots: Iterable[Ad]) -> list[Node]:
    by_machine = defaultdict(list)
    for slot in slots:
        # A backfill slot offers the same CPUs a second time.
        if not slot.is_true("BackfillSlot"):
            by_machine[machine_of(slot)].append(slot)
    return [_node(name, ads) for name, ads in by_machine.items()]


def _node(name: str, slots: Sequence[Ad]) -> Node:
    children: dict[str, list[Ad]] = {slot.text("Name"): [] for slot in slots if _is_partitionable(slot)}
    wholes: list[Ad] = []
    for slot in slots:
        parent = re.sub(r"_\d+(?=@|$)", "", slot.text("Name"), count=1)
        is_child = slot.text("SlotType") == "Dynamic" and parent in children
        (children[parent] if is_child else wholes).append(slot)
    parts, in_use = [], []
    for slot in wholes:
        size, left = _size_and_remainder(slot, children.get(slot.text("Name"), []))
        is_open = slot.text("State") in _OPEN and not slot.is_true("Draining") and left.memory_mb != 0
        parts.append(Part(size, left if is_open else _NOTHING))
        in_use.append(_subtract(size, left))
    size, used = _add(part.size for part in parts), _add(in_use)
    return Node(
        name=name,
        slots=size.slots,
        used_slots=used.slots,
        memory_mb=size.memory_mb,
        used_memory_mb=used.memory_mb or 0,
        gpus=size.gpus,
        used_gpus=used.gpus,
        features=frozenset(filter(None, (slots[0].text("Arch"), slots[0].text("OpSysAndVer")))),
        queues=(POOL,),
        state=_state(wholes),
        power=Power.ASLEEP if all(slot.is_true("Offline") for slot in wholes) else Power.ON,
        blocked_slots=size.slots - used.slots - sum(part.vacancy.slots for part in parts),
        reason=slots[0].text("DrainReason"),
        flags=frozenset(f"{slot.text('State')}/{slot.text('Activity')}" for slot in slots),
        parts=tuple(parts),
    )


def _size_and_remainder(slot: Ad, children: Sequence[Ad]) -> tuple[Shape, Shape]:
    own = _shape(slot)
    if not _is_partitionable(slot):
        return own, _NOTHING if slot.text("State") in _TAKEN else own
    # Its own totals are the better source: the ads of its children reach the collector at other times.
    has_totals = slot.number("TotalSlotCpus") is not None
    return _shape(slot, "TotalSlot") if has_totals else _add([own, *map(_shape, children)]), own


def _state(slots: Sequence[Ad]) -> NodeState:
    if all(slot.is_true("Absent") for slot in slots):
        return NodeState.DOWN
    if all(slot.is_true("Draining") or slot.text("State") in ("Drained", "Owner") for slot in slots):
        return NodeState.CLOSED
    return NodeState.UP


def _is_partitionable(slot: Ad) -> bool:
    return slot.text("SlotType") == "Partitionable" or slot.is_true("PartitionableSlot")


def _shape(slot: Ad, prefix: str = "") -> Shape:
    return Shape(
        slot.number(f"{prefix}Cpus") or 0, slot.number(f"{prefix}Memory"), slot.number(f"{prefix}GPUs") or 0
    )


def _add(shapes: Iterable[Shape]) -> Shape:
    slots, memory, gpus = zip(*shapes, strict=True)
    return Shape(sum(slots), None if None in memory else sum(memory), sum(gpus))


def _subtract(whole: Shape, part: Shape) -> Shape:
    memory_mb = (whole.memory_mb or 0) - (part.memory_mb or 0)
    return Shape(whole.slots - part.slots, max(0, memory_mb), max(0, whole.gpus - part.gpus))


def fetch(server: str | None, timeout_seconds: float) -> Outputs:
    """`server` is a schedd's name, host or address. Without one, every schedd is asked."""
    # By path, since `-m` would import from whatever directory the command was run in.
    program = [sys.executable, str(Path(__file__).with_name("query.py")), server or ""]
    try:
        lines = run_command(program, timeout_seconds=timeout_seconds).splitlines()
    except CommandFailed as failure:
        raise CommandFailed("The query to HTCondor", failure.stderr) from None
    except CommandInterrupted as failure:
        raise CommandInterrupted(str(failure).replace(sys.executable, "HTCondor")) from None
    if len(lines) < 3:
        raise UnreadableOutput("HTCondor's answer was cut off")
    return Outputs(*lines[-3:])


def parse(outputs: Outputs, taken_at: float) -> Snapshot:
    slots = parse_ads(outputs.nodes, "slots", "Cpus")
    schedds = parse_ads(outputs.queues, "schedds", "MaxJobsRunning")
    if outputs.jobs is None:
        jobs = list(_claimed_jobs(slots))
    else:
        machines = {slot.text("Name"): machine_of(slot) for slot in slots}
        jobs = _jobs(parse_ads(outputs.jobs, "jobs", "ClusterId"), machines, taken_at)
    versions = (re.search(r"\d+(\.\d+)+", ad.text("CondorVersion")) for ad in (*schedds, *slots))
    max_running = sum(schedd.number("MaxJobsRunning") or 0 for schedd in schedds) if schedds else None
    return Snapshot(
        BatchSystem.HTCONDOR,
        taken_at,
        nodes=tuple(build_nodes(slots)),
        queues=(Queue(POOL, starts_jobs=max_running != 0, is_default=True, max_running_jobs=max_running),),
        jobs=tuple(jobs),
        version=next((match[0] for match in versions if match), ""),
        lists_all_jobs=outputs.jobs is not None,
    )


def _jobs(ads: Sequence[Ad], machines: Mapping[str, str], now: float) -> list[Job]:
    ads = [ad for ad in ads if ad.number("JobUniverse") not in _SLOTLESS_UNIVERSES]
    has_several_schedds = len({_schedd(ad) for ad in ads}) > 1
    jobs = []
    unmade: dict[str, Job] = {}
    states: defaultdict[str, set[JobState]] = defaultdict(set)
    for ad in ads:
        cluster = f"{_schedd(ad)}#" * has_several_schedds + str(ad.number("ClusterId"))
        process = ad.number("ProcId")
        is_deferred = (ad.number("DeferralTime") or 0) - (ad.number("DeferralPrepTime") or 0) > now
        if process is not None and process >= 0:
            status = ad.number("JobStatus")
            if status is None:
                raise UnreadableOutput(f"HTCondor's job {cluster}.{process} has no JobStatus")
            if status in _STATES:
                is_held = is_deferred and _STATES[status] is JobState.WAITING
                state = JobState.HELD if is_held else _STATES[status]
                jobs.append(_job(ad, f"{cluster}.{process}", state, machines))
                states[cluster].add(state)
        made, planned = ad.number("JobMaterializeNextProcId"), ad.number("TotalSubmitProcs") or 0
        if made is not None and made < planned:
            state = JobState.HELD if is_deferred or ad.is_true("JobMaterializePaused") else JobState.WAITING
            rest = _job(ad, f"{cluster}.{made}-{planned - 1}", state, machines)
            unmade[cluster] = rest._replace(copies=planned - made, reason="not yet materialised")
    for cluster, rest in unmade.items():
        # Held jobs count towards a factory's limit, so it makes no more until they are released.
        jobs.append(rest._replace(state=JobState.HELD) if states[cluster] == {JobState.HELD} else rest)
    return jobs


def _schedd(ad: Ad) -> str:
    return ad.text("ScheddName") or ad.text("GlobalJobId").partition("#")[0]


def _job(ad: Ad, job_id: str, state: JobState, machines: Mapping[str, str]) -> Job:
    has_started = state in (JobState.RUNNING, JobState.SUSPENDED)
    cpus = max(1, ad.number(*["CpusProvisioned"] * has_started, "RequestCpus") or 1)
    shares = max(1, ad.number("MinHosts") or 1)
    memory_mb = ad.number("RequestMemory", "MemoryProvisioned", "MemoryUsage") or 0
    # Only our own query can tell.
    is_blocked = state is JobState.WAITING and ad.is_true("MatchesNoSlot")
    held: Counter[str] = Counter()
    if has_started:
        for slot in filter(None, (ad.text("RemoteHosts") or ad.text("RemoteHost")).split(",")):
            held[machines.get(slot) or slot.rpartition("@")[2]] += cpus
    return Job(
        id=job_id,
        state=state,
        needs=Needs(
            slots=cpus * shares,
            spreads=shares > 1,
            min_slots_per_node=cpus,
            memory_mb_per_node=memory_mb,
            gpus_per_node=ad.number("RequestGPUs") or 0,
            seconds=ad.number("AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime"),
        ),
        owner=ad.text("Owner"),
        account=ad.text("AcctGroup"),
        queues=(POOL,),
        placement=tuple(held.items()),
        submitted_at=ad.number("QDate"),
        started_at=ad.number("JobCurrentStartDate") if has_started else None,
        priority=ad.number("JobPrio") or 0,
        is_blocked=is_blocked,
        reason=ad.text("HoldReason") or ("no slot meets its Requirements" if is_blocked else ""),
        vo=ad.text("x509UserProxyVOName"),
        fqan=ad.text("x509UserProxyFirstFQAN"),
    )


def _claimed_jobs(slots: Sequence[Ad]) -> Iterator[Job]:
    """What the slots alone tell of the running jobs."""
    for slot in slots:
        if slot.text("JobId"):
            cpus = slot.number("Cpus") or 1
            yield Job(
                id=slot.text("JobId"),
                state=JobState.SUSPENDED if slot.text("Activity") == "Suspended" else JobState.RUNNING,
                needs=Needs(cpus, memory_mb_per_node=slot.number("Memory") or 0),
                owner=slot.text("RemoteOwner").partition("@")[0],
                queues=(POOL,),
                placement=((machine_of(slot), cpus),),
            )
