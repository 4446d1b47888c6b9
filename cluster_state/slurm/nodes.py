"""Nodes and partitions from `scontrol show`, with or without `--oneliner`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from cluster_state.model import Node, NodeState, Power, Queue, SlurmRules
from cluster_state.outputs import UnreadableOutput, clock_seconds, require_last_line

_PAIR = re.compile(r" (\w+)=(\S*)")
_SETTING = re.compile(r"^(\w+) += (.*)$", re.MULTILINE)
_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\]\s]+@[^\]]*\]|$)", re.MULTILINE)
# The part in brackets lists sockets or devices, and may hold commas.
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?:\(null\)|[^:,(=]+))??[:=](\d+)(?=$|[,(])")
_ONE_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(=]+)?(?=$|,)")
_GRES = re.compile(r"(?:gres[:/])?(\w+)(?::([^:=]+))??(?:[:=](\d{1,15})([kmgtp]?))?")
_HARMLESS_PLUGINS = frozenset({"logging", "require_timelimit", "throttle", "syslog", "cli_filter/syslog"})
_WHOLE_CORES = re.compile(r"\bCR_(CORE|SOCKET)(_MEMORY)?\b")

_DOWN = {"DOWN", "ERROR", "FUTURE", "INVALID", "INVALID_REG", "REBOOT_ISSUED"}
_SILENT = {"NOT_RESPONDING", "UNKNOWN"}
_CLOSED = {"DRAIN", "EXTERNAL", "FAIL", "MAINT", "MAINTENANCE", "REBOOT_REQUESTED"}
# BLOCKED is idle, but in a part of the network that one job has taken for itself.
_RESERVED = {"BLOCKED", "RESERVED"}
_POWER = {"POWERING_UP": Power.WAKING, "POWERING_DOWN": Power.FALLING_ASLEEP, "POWERED_DOWN": Power.ASLEEP}

# Slurm's ways to share one GPU among jobs.
GPU_SHARING = ("shard", "mps")
# After one of those in `Node.gres`: the most that a job can have if it must keep to one GPU.
OF_ONE_GPU = " of one GPU"


class Processor(NamedTuple):
    slots_per_core: int = 1
    slots_per_socket: int = 1


_ONE_SLOT = Processor()


def parse_nodes(text: str) -> list[Node]:
    return [_node(record, fields) for record, fields in _node_records(text)]


def parse_settings(text: str) -> dict[str, str]:
    """The lines of `scontrol show config`."""
    return {name: value.strip() for name, value in _SETTING.findall(text)}


def parse_processors(nodes_text: str) -> dict[str, Processor]:
    """The largest in each partition. A site may count a core as one CPU whatever its threads."""
    largest: dict[str, Processor] = {}
    if re.search(r"ThreadsPerCore=[2-9]|CoresPerSocket=(?!1\b)", nodes_text):
        for _, fields in _node_records(nodes_text):
            cores_per_socket = int(fields.get("CoresPerSocket", 1))
            cores = int(fields.get("Sockets", 1)) * cores_per_socket
            per_core = min(int(fields["CPUTot"]) // cores, int(fields.get("ThreadsPerCore", 1)))
            for name in _names(fields.get("Partitions", "")):
                known = largest.get(name, _ONE_SLOT)
                largest[name] = Processor(
                    max(known.slots_per_core, per_core),
                    max(known.slots_per_socket, per_core * cores_per_socket),
                )
    return largest


def parse_partitions(text: str, nodes: Sequence[Node], processors: Mapping[str, Processor]) -> list[Queue]:
    settings = parse_settings(text)
    listed = Counter(queue for node in nodes for queue in node.queues)
    records = _records(text, "PartitionName", "TotalNodes", "Slurm's list of partitions")
    partitions = [fields for _, fields in records]
    outranked = _outranked(partitions, nodes) if "partition_prio" in settings.get("PreemptType", "") else ()
    queues = (_partition(fields, settings, listed if nodes else None, processors) for fields in partitions)
    return [queue._replace(is_outranked=queue.name in outranked) for queue in queues]


def parse_rules(settings: Mapping[str, str]) -> SlurmRules:
    def words(name: str) -> frozenset[str]:
        return frozenset(_names(settings.get(name, "").lower().replace("job_submit/", "")))

    version, storage = settings.get("SLURM_VERSION", ""), settings.get("AccountingStorageType")
    slurm_uid = re.search(r"\((\d+)\)", settings.get("SlurmUser", ""))
    return SlurmRules(
        cluster=settings.get("ClusterName", ""),
        has_accounting=None if storage is None else "slurmdbd" in storage,
        enforced=words("AccountingStorageEnforce"),
        tracked=words("AccountingStorageTRES"),
        has_account_trees=not "" < version < "23.02",
        needs_task_per_node=version >= "26.05",
        qos_lifts_default_nodes=version >= "26.05",
        shares_several_gpus="multiple_sharing_gres_pj" in words("SelectTypeParameters"),
        has_submit_plugin=bool((words("JobSubmitPlugins") | words("CliFilterPlugins")) - _HARMLESS_PLUGINS),
        preempts_by_qos="qos" in settings.get("PreemptType", ""),
        slurm_uid=int(slurm_uid[1]) if slurm_uid else 0,
    )


def _outranked(partitions: Sequence[Mapping[str, str]], nodes: Sequence[Node]) -> set[str]:
    tiers = {fields["PartitionName"]: int(fields.get("PriorityTier", 1)) for fields in partitions}
    yielding = {
        fields["PartitionName"]
        for fields in partitions
        if re.search("CANCEL|REQUEUE|SUSPEND", fields.get("PreemptMode", ""))
    }
    return {
        name
        for sharing in {node.queues for node in nodes}
        for name in yielding.intersection(sharing)
        if any(tiers.get(other, 0) > tiers[name] for other in sharing)
    }


@lru_cache(maxsize=1024)
def count_gres(gres: str) -> tuple[tuple[str, int], ...]:
    """How many of each name, such as `gpu`, and of each type, such as `gpu:a100`."""
    counts: Counter[str] = Counter()
    for entry in re.sub(r"\([^)]*\)|:no_consume", "", gres.lower()).split(","):
        if found := _GRES.fullmatch(entry):
            name, model, count, unit = found.groups()
            for key in (name, f"{name}:{model}") if model else (name,):
                counts[key] += int(count or 1) * 1024 ** " kmgtp".index(unit or " ")
    return tuple(sorted(counts.items()))


@lru_cache(maxsize=1024)
def count_gpus(gres: str) -> int:
    counts = _GPUS.findall(gres)
    return sum(map(int, counts)) if counts else len(_ONE_GPU.findall(gres))


@lru_cache(maxsize=1024)
def count_gpu_parts(gres: str) -> tuple[tuple[str, int], ...]:
    """How many of each kind in GPU_SHARING, for those that it names."""
    counts = dict(count_gres(gres))
    return tuple((kind, counts[kind]) for kind in GPU_SHARING if counts.get(kind))


@lru_cache(maxsize=1024)
def _parts_per_gpu(gres: str) -> tuple[tuple[str, int], ...]:
    gpus = count_gpus(gres)
    return tuple((kind, max(1, count // gpus)) for kind, count in count_gpu_parts(gres) if gpus)


@lru_cache(maxsize=1024)
def _node_gres(gres: str) -> tuple[tuple[str, int], ...]:
    """GPUs of one type are taken to have equal parts."""
    counts = count_gres(gres)
    are_alike = sum(name.startswith("gpu:") for name, _ in counts) < 2
    gpus = (count_gpus(gres) or 1) if are_alike else 1
    return (*counts, *((kind + OF_ONE_GPU, -(-count // gpus)) for kind, count in count_gpu_parts(gres)))


def time_limit_seconds(text: str) -> int | None:
    return clock_seconds(text) if text[:1].isdigit() else None


def _node_records(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    return _records(text, "NodeName", "AllocTRES", "Slurm's list of nodes")


def _records(text: str, first_key: str, late_key: str, what: str) -> Iterator[tuple[str, dict[str, str]]]:
    require_last_line(text, what)
    records = f"\n{text}".split(f"\n{first_key}=")[1:]
    if not records:
        raise UnreadableOutput(f"{what} has no line that starts with {first_key}=")
    for record in records:
        # The first of a key wins, since free text such as a reason comes last.
        fields = dict(reversed(_PAIR.findall(f" {first_key}={record}")))
        if late_key not in fields:
            raise UnreadableOutput(f"{what} was cut off at {fields[first_key]}")
        yield record, fields


def _node(record: str, fields: Mapping[str, str]) -> Node:
    flags, state, power = _state(fields["State"])
    reason = _REASON.search(record) if "Reason" in fields else None
    last_busy = fields.get("LastBusyTime", "")
    # GresUsed needs `--details`, and AllocTRES has GPUs only where the site accounts for them.
    used_gpus = fields.get("GresUsed") or ",".join(re.findall(r"gres/gpu=\d+", fields["AllocTRES"]))
    return Node(
        name=fields["NodeName"],
        slots=int(fields.get("CPUEfctv") or fields["CPUTot"]),
        used_slots=int(fields["CPUAlloc"]),
        memory_mb=int(fields["RealMemory"]) - int(fields.get("MemSpecLimit", 0)),
        used_memory_mb=int(fields["AllocMem"]),
        gpus=count_gpus(fields.get("Gres", "")),
        used_gpus=count_gpus(used_gpus),
        features=_feature_set(fields.get("AvailableFeatures", "")),
        queues=_names(fields.get("Partitions", "")),
        state=state,
        power=power,
        is_finishing="COMPLETING" in flags,
        last_busy_at=int(last_busy) if last_busy.isdigit() else None,
        reason=reason[1].strip() if reason else "",
        flags=flags,
        parts_per_gpu=_parts_per_gpu(fields.get("Gres", "")),
        gres=_node_gres(fields.get("Gres", "")),
    )


@lru_cache(maxsize=256)
def _state(text: str) -> tuple[frozenset[str], NodeState, Power]:
    flags = frozenset(text.replace("*", "+NOT_RESPONDING").split("+"))
    power = next((power for flag, power in _POWER.items() if flag in flags), Power.ON)
    # A node that sleeps or boots is not expected to answer.
    if flags & _DOWN or (flags & _SILENT and power is Power.ON):
        return flags, NodeState.DOWN, power
    if flags & _CLOSED:
        return flags, NodeState.CLOSED, power
    return flags, NodeState.RESERVED if flags & _RESERVED else NodeState.UP, power


@lru_cache(maxsize=1024)
def _names(text: str) -> tuple[str, ...]:
    return () if text in ("", "(null)") else tuple(text.split(","))


@lru_cache(maxsize=1024)
def _feature_set(text: str) -> frozenset[str]:
    return frozenset(_names(text))


def _partition(
    fields: Mapping[str, str],
    settings: Mapping[str, str],
    listed: Counter[str] | None,
    processors: Mapping[str, Processor],
) -> Queue:
    def number(source: Mapping[str, str], key: str) -> int | None:
        text = source.get(key, "")
        return int(text) or None if text.isdigit() else None

    def memory(kind: str, unit: str) -> int | None:
        """The cluster's setting holds unless the partition has its own, in either unit."""
        has_own = number(fields, f"{kind}MemPerCPU") or number(fields, f"{kind}MemPerNode")
        return number(fields if has_own else settings, f"{kind}MemPer{unit}")

    def listed_in(key: str) -> tuple[str, ...]:
        text = fields.get(key, "ALL")
        return () if text == "ALL" else _names(text if key == "AllowGroups" else text.lower())

    name = fields["PartitionName"]
    selection = f"{fields.get('SelectTypeParameters')},{settings.get('SelectTypeParameters')}"
    # The partition's come last, and so win.
    defaults = dict(re.findall(r"(\w+)=(\d+)", f"{settings.get('JobDefaults')},{fields.get('JobDefaults')}"))
    processor = processors.get(name, _ONE_SLOT)
    unit = _WHOLE_CORES.search(selection)
    return Queue(
        name=name,
        accepts_jobs=fields["State"] in ("UP", "DOWN"),
        starts_jobs=fields["State"] in ("UP", "DRAIN"),
        is_default=fields.get("Default") == "YES",
        whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE"
        or fields.get("Exclusive") in ("NODE", "TOPO")
        or settings.get("SelectType") == "select/linear",
        slots_per_core=processor.slots_per_core if unit else 1,
        slots_per_socket=processor.slots_per_socket if unit and unit[1] == "SOCKET" else 1,
        one_task_per_core="ONE_TASK_PER_CORE" in selection,
        unlisted_nodes=0 if listed is None else max(0, int(fields["TotalNodes"]) - listed[name]),
        max_seconds=time_limit_seconds(fields["MaxTime"]),
        default_seconds=time_limit_seconds(fields.get("DefaultTime", "")),
        min_nodes_per_job=number(fields, "MinNodes") or 1,
        max_nodes_per_job=number(fields, "MaxNodes"),
        max_slots_per_node=number(fields, "MaxCPUsPerNode"),
        max_memory_mb_per_node=memory("Max", "Node"),
        max_memory_mb_per_slot=memory("Max", "CPU"),
        default_memory_mb_per_slot=memory("Def", "CPU"),
        default_memory_mb_per_node=memory("Def", "Node"),
        default_memory_mb_per_gpu=number(defaults, "DefMemPerGPU"),
        default_slots_per_gpu=number(defaults, "DefCpuPerGPU"),
        gives_all_memory="MEMORY" in selection,
        allowed_accounts=listed_in("AllowAccounts"),
        denied_accounts=listed_in("DenyAccounts"),
        allowed_qos=listed_in("AllowQos"),
        denied_qos=listed_in("DenyQos"),
        allowed_groups=listed_in("AllowGroups"),
        is_root_only=fields.get("RootOnly") == "YES",
        needs_reservation=fields.get("ReqResv") == "YES",
        qos=fields.get("QoS", "").replace("N/A", ""),
    )
