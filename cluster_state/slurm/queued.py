"""Every visible job, from `squeue`."""

import re
from functools import lru_cache

from cluster_state.hostlists import expand_hosts
from cluster_state.model import Job, JobState, Needs
from cluster_state.outputs import UnreadableOutput
from cluster_state.slurm.nodes import count_gpus, time_limit_seconds
from cluster_state.slurm.records import ENDED_STATES, FIELD_SEPARATOR, memory_mb

# Without accounting, an account is any text that a user likes, so it comes last and has its own end mark.
RECORD_END = "\x1e"
_REQUEST_FIELDS = (
    *("NumCPUs", "NumNodes", "MinCpus", "MinMemory", "tres-alloc", "tres-per-node", "tres-per-job"),
    *("tres-per-task", "TimeLimit", "OverSubscribe", "Feature", "ReqNodes"),
)
FIELDS = (
    *("JobArrayID", "State", "Partition", "NodeList", "SubmitTime", "StartTime", "PriorityLong"),
    *("UserName", "GroupName", *_REQUEST_FIELDS, "Reason", "Account"),
)
FORMAT = f":{FIELD_SEPARATOR},".join(FIELDS) + f":{RECORD_END}"
# A second listing, which follows the jobs: before 24.05, `--Format` has no field for `--exclude`.
EXCLUSIONS_FORMAT = "%F excludes %x"
EXCLUSION = re.compile(r"^(\d+) excludes ([^\s(]+)\n", re.MULTILINE)

_STATES = {
    **dict.fromkeys(("EXPEDITING", "PENDING", "REQUEUED", "REQUEUE_FED"), JobState.WAITING),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), JobState.HELD),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), JobState.SUSPENDED),
}
_HOLD = re.compile(r"held|Dependency|BeginTime|JobHoldMaxRequeue", re.IGNORECASE)
# Any other reason is a quota, a licence, a reservation or a fault of the request.
_LACK_OF_ROOM = re.compile(
    r"$|None|Priority|Resources|ReqNodeNotAvail|Nodes[ _]required|NodeDown|Partition(Down|Inactive)"
    r"|WaitingForScheduling|SchedDefer|Cleaning|Prolog"
    # From 26.05, these stand in for Resources.
    r"|Required[ _]nodes|.*topology"
)
# A job of several partitions shows one of these if any of them cannot hold it, as an empty one cannot.
_OF_ONE_PARTITION = re.compile(r"BadConstraints|PartitionConfig|PartitionNodeLimit|.* use this partition ")
_TOTAL_MEMORY = re.compile(r"(?:^|,)mem=([^,]+)")
_NOTHING = ("", "(null)", "N/A")


def squeue_format(version: str) -> str:
    """From 26.05, OverSubscribe is NO for ordinary jobs too, and a new field tells the exclusive ones."""
    return FORMAT.replace("OverSubscribe:", "OverSubscribe:/,Exclusive:") if version >= "26.05" else FORMAT


def parse_jobs(text: str) -> list[Job]:
    # `--clusters` puts a heading first.
    *records, rest = re.sub(r"\ACLUSTER: .*\n", "", text).split(f"{RECORD_END}\n")
    if EXCLUSION.sub("", rest).strip():
        raise UnreadableOutput("Slurm's list of jobs was cut off, or was not saved by `bursar status --save`")
    exclusions = dict(EXCLUSION.findall(rest))
    jobs = []
    # Most jobs ask for the same as many others.
    known_needs: dict[tuple[str, ...], Needs] = {}
    for record in records:
        fields = record.split(FIELD_SEPARATOR, len(FIELDS) - 1)
        if len(fields) < len(FIELDS):
            raise UnreadableOutput(f"Slurm's list of jobs has the incomplete line {'|'.join(fields)[:80]!r}")
        job_id, state_text, partitions, node_list, submitted, started, priority, owner, group = fields[:9]
        if state_text in ENDED_STATES or state_text == "REVOKED":
            continue
        request, reason, account = tuple(fields[9:-2]), fields[-2], fields[-1]
        needs = known_needs.get(request) or known_needs.setdefault(request, _needs(*request))
        if exclusions and (excluded := exclusions.get(job_id.partition("_")[0])):
            needs = needs._replace(excluded_hosts=_hosts(excluded))
        state, is_blocked = _state(state_text, reason)
        if is_blocked and "," in partitions and _OF_ONE_PARTITION.match(reason):
            is_blocked = priority == "0"
        has_started = state is JobState.RUNNING or state is JobState.SUSPENDED
        jobs.append(
            Job(
                id=job_id,
                state=state,
                needs=needs,
                owner=owner,
                account="" if account in _NOTHING else account,
                queues=tuple(partitions.split(",")),
                placement=_placement(node_list, needs.slots) if has_started else (),
                submitted_at=int(submitted) if submitted.isdigit() else None,
                started_at=int(started) if has_started and started.isdigit() else None,
                priority=int(priority) if priority.isdigit() else 0,
                is_blocked=is_blocked,
                reason=_reason(state_text, reason),
                unix_group=group,
            )
        )
    return jobs


@lru_cache(maxsize=1024)
def parse_constraint(constraint: str) -> tuple[frozenset[str], ...]:
    """As `Needs.features`. One with counts or brackets is loosened to any of its features."""
    if constraint in _NOTHING:
        return ()
    if re.search(r"[(\[*]", constraint):
        return (frozenset(re.findall(r"[^&|,()\[\]]+", re.sub(r"\*\d+", "", constraint))),)
    choices: list[frozenset[str]] = []
    # Slurm reads from left to right, giving neither operator precedence.
    for operator, feature in re.findall(r"([&|,]?)([^&|,]+)", constraint):
        if operator == "|":
            choices = [choice | {feature} for choice in choices]
        else:
            choices.append(frozenset({feature}))
    return tuple(choices)


@lru_cache(maxsize=1024)
def _state(text: str, reason: str) -> tuple[JobState, bool]:
    # A state that a later Slurm adds is taken to occupy its nodes, which is the safe guess.
    state = _STATES.get(text, JobState.RUNNING)
    if state is not JobState.WAITING:
        return state, False
    if _HOLD.search(reason):
        return JobState.HELD, False
    return state, not _LACK_OF_ROOM.match(reason)


def _reason(state_text: str, reason: str) -> str:
    if state_text == "SPECIAL_EXIT":
        return state_text  # Slurm's own would be JobHeldUser, although no user held it.
    return "" if reason == "None" else reason


def _needs(
    cpus: str,
    node_range: str,
    min_cpus: str,
    min_memory: str,
    tres: str,
    gres_per_node: str,
    gres_per_job: str,
    gres_per_task: str,
    time_limit: str,
    oversubscribe: str,
    constraint: str,
    named_nodes: str,
) -> Needs:
    slots = max(1, int(cpus))
    nodes = max(1, int(node_range.partition("-")[0]))
    asked_mb = 0 if min_memory in _NOTHING else memory_mb(min_memory)
    total = _TOTAL_MEMORY.search(tres)
    # squeue prints memory per CPU and per node alike; only the total tells them apart.
    is_per_slot = bool(total and slots > nodes and memory_mb(total[1]) > asked_mb * (nodes + slots) / 2)
    hosts = _hosts(named_nodes)
    return Needs(
        slots=max(slots, nodes),
        nodes=nodes,
        min_slots_per_node=max(1, int(min_cpus)),
        memory_mb_per_node=0 if is_per_slot else asked_mb,
        memory_mb_per_slot=asked_mb if is_per_slot else 0,
        gpus_per_node=max(
            count_gpus(gres_per_node), count_gpus(gres_per_job) // nodes, count_gpus(gres_per_task)
        ),
        seconds=time_limit_seconds(time_limit),
        whole_nodes=oversubscribe in ("NO", "TOPO") or oversubscribe.endswith(("/NODE", "/TOPO")),
        features=parse_constraint(constraint),
        hosts=hosts if len(hosts) >= nodes else frozenset(),
    )


@lru_cache(maxsize=1024)
def _hosts(hostlist: str) -> frozenset[str]:
    return frozenset(() if hostlist in _NOTHING else expand_hosts(hostlist))


def _placement(node_list: str, slots: int) -> tuple[tuple[str, int], ...]:
    """squeue does not say how the CPUs are divided, so they are divided evenly."""
    names = () if node_list in _NOTHING else expand_hosts(node_list)
    each, extra = divmod(slots, len(names) or 1)
    return tuple([(name, each + (index < extra)) for index, name in enumerate(names)])
