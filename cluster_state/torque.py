"""Reads a snapshot of Torque from what `pbsnodes` and `qstat` print, as text or as XML."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timezone

from cluster_state.commands import run_command
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Power, Queue
from cluster_state.outputs import (
    Outputs,
    UnreadableOutput,
    clock_seconds,
    count_in_ranges,
    is_xml,
    parse_xml,
    require_last_line,
    size_mb,
)
from cluster_state.snapshot import Snapshot

Record = dict[str, str]

_ATTRIBUTE = re.compile(r"^ +([\w.]+) = ?(.*)$", re.MULTILINE)

_STATES = {
    **dict.fromkeys("RE", JobState.RUNNING),
    **dict.fromkeys("QT", JobState.WAITING),
    # W is waiting for its start time.
    **dict.fromkeys("HW", JobState.HELD),
    "S": JobState.SUSPENDED,
}
# These follow `gpus=N` and look like node properties.
_GPU_MODES = {"default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr"}

# The slots before the slash have commas of their own: `1/81.srv,20,23-33/901.srv`.
_SLOTS_AND_JOB = re.compile(r"([\d,\-]+)/([^,\s]+),?\s*")
_DOWN = {"down", "state-unknown", "unknown", "MOM-list-not-sent"}
_FULL = {"job-exclusive", "job-sharing", "busy"}


def parse_nodes(text: str) -> list[Record]:
    what = "Torque's list of nodes"
    return (
        _from_xml(text, "Node", what) if is_xml(text) else _from_text(text, r"(\S+) *", "name", "ntype", what)
    )


def parse_jobs(text: str) -> list[Record]:
    what = "Torque's list of jobs"
    if is_xml(text):
        return _from_xml(text, "Job", what)
    return _from_text(text, r"Job Id: *(\S+) *", "Job_Id", "Priority", what)


def parse_queues(text: str) -> list[Record]:
    return _from_text(text, r"Queue: *(\S+) *", "name", "queue_type", "Torque's list of queues")


def _from_xml(text: str, tag: str, what: str) -> list[Record]:
    # Some versions print a document for each job.
    root = parse_xml("<all>" + re.sub(r"<\?xml.*?\?>", "", text) + "</all>", what)
    if any(data.tag != "Data" or any(item.tag != tag for item in data) for data in root):
        raise UnreadableOutput(f"{what} holds something other than <{tag}> records")
    records = []
    for element in root.iterfind(f"Data/{tag}"):
        record = {child.tag: child.text or "" for child in element}
        record |= {f"{child.tag}.{item.tag}": item.text or "" for child in element for item in child}
        records.append(record)
    return records


def _from_text(text: str, heading: str, name_key: str, usual_key: str, what: str) -> list[Record]:
    require_last_line(text, what)
    # A long value goes on after a tab, even in the middle of a word.
    before, *pieces = re.split(rf"^{heading}$", text.replace("\n\t", ""), flags=re.MULTILINE)
    if before.strip():
        raise UnreadableOutput(f"{what} starts with the unknown line {before.strip().splitlines()[0][:80]!r}")
    # The first of a key wins, since a job's variables may hold lines that look like attributes.
    records = [
        dict(reversed(_ATTRIBUTE.findall(body))) | {name_key: name}
        for name, body in zip(pieces[::2], pieces[1::2], strict=True)
    ]
    # Torque ends each record with an empty line. Editors strip the last, so it is missed only with more.
    if records and not text.rstrip(" ").endswith("\n\n"):
        shared = set.intersection(*map(set, records[:-1])) if len(records) > 2 else set()
        if not (shared | {usual_key}) <= records[-1].keys():
            raise UnreadableOutput(f"{what} was cut off at {records[-1][name_key]}")
    return records


def build_jobs(
    records: Sequence[Record], hosts: Collection[str], properties: Collection[str]
) -> Iterator[Job]:
    # Where an array's tasks are listed, its parent only repeats them.
    listed_arrays = {
        re.sub(r"\[\d+\]", "[]", record["Job_Id"]) for record in records if "[]" not in record["Job_Id"]
    }
    for record in records:
        letter = record["job_state"]
        if letter == "C" or ("[]" in record["Job_Id"] and record["Job_Id"] in listed_arrays):
            continue
        if letter not in _STATES:
            raise ValueError(f"job {record['Job_Id']} has the unknown state {letter!r}")
        job = _job(record, _STATES[letter], hosts)
        # `feature` is Maui's and Moab's, which may know features that are no property of any node.
        choices = (frozenset(text.split("|")) for text in record.get("Resource_List.feature", "").split(":"))
        features = (*job.needs.features, *(choice for choice in choices if not choice.isdisjoint(properties)))
        yield job._replace(needs=job.needs._replace(features=features))


def _job(record: Record, state: JobState, hosts: Collection[str]) -> Job:
    has_started = state in (JobState.RUNNING, JobState.SUSPENDED)
    held: Counter[str] = Counter()
    if has_started:
        for piece in filter(None, record.get("exec_host", "").split("+")):
            host, _, slots = piece.partition("/")
            held[host] += count_in_ranges(slots or "0")
    try:
        needs, is_understood = _needs(record, hosts), True
    except ValueError:
        # Torque passes a request on to its scheduler as it was typed. One such job must not hide the cluster.
        needs, is_understood = Needs(), False
    tasks = record.get("job_array_request", "").partition("%")[0]
    return Job(
        id=record["Job_Id"],
        state=state,
        needs=needs._replace(slots=held.total(), nodes=len(held)) if held else needs,
        owner=record.get("euser") or record.get("Job_Owner", "").partition("@")[0],
        # Grid sites tell VOs apart by the group.
        account=record.get("Account_Name") or record.get("egroup", ""),
        queues=(record["queue"],),
        placement=tuple(held.items()),
        submitted_at=_epoch(record.get("qtime") or record.get("ctime")),
        started_at=_epoch(record.get("start_time")) if has_started else None,
        priority=int(record.get("Priority") or 0),
        is_blocked=state is JobState.WAITING and not is_understood,
        reason="" if is_understood else "its request cannot be read",
        # Nothing says how many tasks of a running array are left.
        copies=count_in_ranges(tasks) if tasks and "[]" in record["Job_Id"] and not has_started else 1,
        unix_group=record.get("egroup", ""),
    )


def _needs(record: Record, hosts: Collection[str]) -> Needs:
    def resource(name: str) -> str:
        return record.get(f"Resource_List.{name}", "")

    if "L_Request" in record:
        needs = _from_tasks(record["L_Request"])
    elif resource("nodes"):
        needs = _from_node_list(resource("nodes"), hosts)
    elif resource("procs"):
        needs = Needs(max(1, int(resource("procs"))), spreads=True)
    else:
        needs = Needs(max(1, int(resource("ncpus") or 1)))
    # `mem` is for the whole job, and `pmem` for each process.
    per_slot_mb = max(size_mb(resource("pmem") or "0"), size_mb(resource("mem") or "0") // needs.slots)
    return needs._replace(
        memory_mb_per_slot=per_slot_mb or needs.memory_mb_per_slot,
        seconds=_walltime_seconds(resource("walltime")),
        whole_nodes=resource("naccesspolicy").lower() == "singlejob",
    )


def _from_node_list(text: str, hosts: Collection[str]) -> Needs:
    """`2:ppn=8:fast+node7:ppn=4`. Of unlike parts, only what they all ask of a node is kept."""
    slots = nodes = 0
    widths, gpus, wishes, named = [], [], [], []
    for part in text.partition("#")[0].split("+"):
        words = part.split(":")
        count = max(1, int(words.pop(0))) if words[0].isdigit() else 1
        amounts = dict(word.split("=", 1) for word in words if "=" in word)
        widths.append(max(1, int(amounts.get("ppn", 1))))
        gpus.append(int(amounts.get("gpus", 0)))
        named += [word for word in words if word in hosts]
        wishes.append({word for word in words if "=" not in word and word not in hosts} - _GPU_MODES)
        slots += count * widths[-1]
        nodes += count
    return Needs(
        slots=slots,
        nodes=nodes,
        min_slots_per_node=min(widths),
        gpus_per_node=min(gpus),
        features=tuple(frozenset({name}) for name in sorted(set.intersection(*wishes))),
        hosts=frozenset(named if len(named) >= nodes else ()),
    )


def _from_tasks(text: str) -> Needs:
    """`-L tasks=2:lprocs=4:memory=8GB`, perhaps several times."""
    requests = [dict(re.findall(r"(\w+)=([^:\s]+)", part)) for part in text.split("-L") if part.strip()]
    shares = [(int(each.get("tasks", 1)), each.get("lprocs", "1")) for each in requests]
    widths = [max(1, int(width)) if width.isdigit() else 1 for _, width in shares]
    slots = sum(tasks * width for (tasks, _), width in zip(shares, widths, strict=True))
    return Needs(
        slots=max(1, slots),
        spreads=slots > widths[0] if widths else False,
        min_slots_per_node=min(widths, default=1),
        memory_mb_per_slot=min(
            (size_mb(each.get("memory", "0")) // width for each, width in zip(requests, widths, strict=True)),
            default=0,
        ),
    )


def _walltime_seconds(text: str) -> int | None:
    if text.count(":") == 3:  # with days
        text = text.replace(":", "-", 1)
    return clock_seconds(text) if text else None


def _epoch(text: str | None) -> float | None:
    """XML has epoch seconds. Text has dates without a zone, which are taken as UTC."""
    if not text:
        return None
    if text.isdigit():
        return int(text)
    return datetime.strptime(text.strip(), "%a %b %d %H:%M:%S %Y").replace(tzinfo=timezone.utc).timestamp()


def fetch(server: str | None, timeout_seconds: float) -> Outputs:
    """The server is the default one, or $PBS_DEFAULT. XML shows for certain where it was cut off."""

    def ask(*arguments: str) -> str:
        return run_command(arguments, timeout_seconds=timeout_seconds)

    queues, jobs = ask("qstat", "-Q", "-f"), ask("qstat", "-f", "-x", "-t")
    return Outputs(ask("pbsnodes", "-x"), jobs, queues)


def parse(outputs: Outputs, taken_at: float) -> Snapshot:
    node_records = parse_nodes(outputs.nodes or "")
    holdings = {record["name"]: _holdings(record.get("jobs", "")) for record in node_records}
    if outputs.jobs is None:
        jobs = _jobs_from_nodes(holdings)
    else:
        known = frozenset().union(*map(_properties, node_records))
        jobs = list(build_jobs(parse_jobs(outputs.jobs), holdings.keys(), known))
    queue_records = {record["name"]: record for record in parse_queues(outputs.queues or "")}
    if outputs.queues is None:
        queues = [Queue(name) for name in sorted({name for job in jobs for name in job.queues})]
    else:
        queues = [_queue(record) for record in queue_records.values()]
    properties = {queue.name: _required_properties(queue_records.get(queue.name, {})) for queue in queues}
    needs = {job.id: job.needs for job in jobs}
    version = re.search(r"[,>\s]version=([^,<\s]+)", outputs.nodes or "")
    return Snapshot(
        BatchSystem.TORQUE,
        taken_at,
        nodes=tuple(_node(record, holdings[record["name"]], needs, properties) for record in node_records),
        queues=tuple(queues),
        jobs=tuple(jobs),
        version=version[1] if version else "",
        lists_all_jobs=outputs.jobs is not None,
    )


def _holdings(text: str) -> Counter[str]:
    """The slots that each job holds on a node."""
    if _SLOTS_AND_JOB.sub("", text).strip():
        raise ValueError(f"{text[:80]!r} is not a node's list of jobs")
    held: Counter[str] = Counter()
    for slots, job_id in _SLOTS_AND_JOB.findall(text):
        held[job_id] += count_in_ranges(slots)
    return held


def _jobs_from_nodes(holdings: Mapping[str, Counter[str]]) -> list[Job]:
    placements = defaultdict(list)
    for node, held in holdings.items():
        for job_id, slots in held.items():
            placements[job_id].append((node, slots))
    return [
        Job(
            job_id, JobState.RUNNING, Needs(sum(slots for _, slots in held), len(held)), placement=tuple(held)
        )
        for job_id, held in placements.items()
    ]


def _node(
    record: Record,
    held: Counter[str],
    needs: Mapping[str, Needs],
    queue_properties: Mapping[str, Sequence[str]],
) -> Node:
    flags = frozenset(flag.strip() for flag in record["state"].split(","))
    features = _properties(record)
    power = Power.ON if record.get("power_state", "Running").strip() == "Running" else Power.ASLEEP
    slots = int(record["np"])
    physical = re.search(r"(?:^|,)physmem=(\w+)", record.get("status", ""))
    known = [(needs[job_id], count) for job_id, count in held.items() if job_id in needs]
    return Node(
        name=record["name"],
        slots=slots,
        used_slots=held.total(),
        memory_mb=size_mb(physical[1]) if physical else None,
        used_memory_mb=sum(each.memory_mb_per_slot * count for each, count in known),
        gpus=int(record.get("gpus") or 0),
        used_gpus=sum(each.gpus_per_node for each, _ in known),
        features=features,
        queues=tuple(name for name, required in queue_properties.items() if features.issuperset(required)),
        state=_state(flags, power),
        power=power,
        blocked_slots=slots if flags & _FULL or any(each.whole_nodes for each, _ in known) else 0,
        reason=record.get("note", "").strip(),
        flags=flags,
    )


def _properties(node: Record) -> frozenset[str]:
    return frozenset(filter(None, node.get("properties", "").strip().split(",")))


def _state(flags: frozenset[str], power: Power) -> NodeState:
    if flags & _DOWN and power is Power.ON:
        return NodeState.DOWN
    if "offline" in flags:
        return NodeState.CLOSED
    return NodeState.RESERVED if "reserve" in flags else NodeState.UP


def _required_properties(queue: Record) -> list[str]:
    words = queue.get("resources_default.neednodes", "").strip().split(":")
    return [word for word in words if word and not word.isdigit() and "=" not in word]


def _queue(record: Record) -> Queue:
    def limit(key: str, convert: Callable[[str], int] = int) -> int | None:
        return convert(record[key].strip()) if key in record else None

    is_routing = record["queue_type"].lower().startswith("r")
    return Queue(
        name=record["name"],
        accepts_jobs=record.get("enabled", "").strip() == "True",
        starts_jobs=record.get("started", "").strip() == "True" and not is_routing,
        max_seconds=limit("resources_max.walltime", clock_seconds),
        default_seconds=limit("resources_default.walltime", clock_seconds),
        max_cpu_seconds=limit("resources_max.pcput", clock_seconds)
        or limit("resources_max.cput", clock_seconds),
        max_nodes_per_job=limit("resources_max.nodect"),
        max_slots_per_job=limit("resources_max.procct") or limit("resources_max.ncpus"),
        max_memory_mb_per_node=limit("resources_max.mem", size_mb),
        max_memory_mb_per_slot=limit("resources_max.pmem", size_mb),
        max_virtual_memory_mb=limit("resources_max.vmem", size_mb) or limit("resources_max.pvmem", size_mb),
        max_running_jobs=limit("max_running"),
        max_total_jobs=limit("max_queuable"),
    )
