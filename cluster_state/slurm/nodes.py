"""Nodes and partitions from `scontrol show`, with or without `--oneliner`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from cluster_state.model import Node, NodeState, Power, Queue
from cluster_state.outputs import UnreadableOutput, clock_seconds, require_last_line

_PAIR = re.compile(r" (\w+)=(\S*)")
_SETTING = re.compile(r"^(\w+) += (.*)$", re.MULTILINE)
_REASON = re.compile(r"\sReason=(.*?)(?: \[[^\]\s]+@[^\]]*\]|$)", re.MULTILINE)
# The part in brackets lists sockets or devices, and may hold commas.
_GPUS = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?:\(null\)|[^:,(=]+))??[:=](\d+)(?=$|[,(])")
_ONE_GPU = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::[^:,(=]+)?(?=$|,)")
_WHOLE_CORES = re.compile(r"\bCR_(CORE|SOCKET)(_MEMORY)?\b")

_DOWN = {"DOWN", "ERROR", "FUTURE", "INVALID", "INVALID_REG", "REBOOT_ISSUED"}
_SILENT = {"NOT_RESPONDING", "UNKNOWN"}
_CLOSED = {"DRAIN", "EXTERNAL", "FAIL", "MAINT", "MAINTENANCE", "REBOOT_REQUESTED"}
# BLOCKED is idle, but in a part of the network that one job has taken for itself.
_RESERVED = {"BLOCKED", "RESERVED"}
_POWER = {"POWERING_UP": Power.WAKING, "POWERING_DOWN": Power.FALLING_ASLEEP, "POWERED_DOWN": Power.ASLEEP}


def parse_nodes(text: str) -> list[Node]:
    return [_node(record, fields) for record, fields in _node_records(text)]


def parse_settings(text: str) -> dict[str, str]:
    """The lines of `scontrol show config`."""
    return {name: value.strip() for name, value in _SETTING.findall(text)}


def parse_slots_per_core(nodes_text: str) -> dict[str, int]:
    """The most in each partition. A site may count a core as one CPU whatever its threads."""
    most: dict[str, int] = {}
    if re.search(r"ThreadsPerCore=[2-9]", nodes_text):
        for _, fields in _node_records(nodes_text):
            cores = int(fields.get("Sockets", 1)) * int(fields.get("CoresPerSocket", 1))
            slots = min(int(fields["CPUTot"]) // cores, int(fields.get("ThreadsPerCore", 1)))
            for name in _names(fields.get("Partitions", "")):
                most[name] = max(most.get(name, 1), slots)
    return most


def parse_partitions(text: str, nodes: Sequence[Node], slots_per_core: Mapping[str, int]) -> list[Queue]:
    settings = parse_settings(text)
    listed = Counter(queue for node in nodes for queue in node.queues)
    records = _records(text, "PartitionName", "TotalNodes", "Slurm's list of partitions")
    return [_partition(fields, settings, listed if nodes else None, slots_per_core) for _, fields in records]


@lru_cache(maxsize=1024)
def count_gpus(gres: str) -> int:
    counts = _GPUS.findall(gres)
    return sum(map(int, counts)) if counts else len(_ONE_GPU.findall(gres))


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
    slots_per_core: Mapping[str, int],
) -> Queue:
    def number(source: Mapping[str, str], key: str) -> int | None:
        text = source.get(key, "")
        return int(text) or None if text.isdigit() else None

    def memory(kind: str, unit: str) -> int | None:
        """The cluster's setting holds unless the partition has its own, in either unit."""
        has_own = number(fields, f"{kind}MemPerCPU") or number(fields, f"{kind}MemPerNode")
        return number(fields if has_own else settings, f"{kind}MemPer{unit}")

    name = fields["PartitionName"]
    selection = f"{fields.get('SelectTypeParameters')},{settings.get('SelectTypeParameters')}"
    return Queue(
        name=name,
        accepts_jobs=fields["State"] in ("UP", "DOWN"),
        starts_jobs=fields["State"] in ("UP", "DRAIN"),
        is_default=fields.get("Default") == "YES",
        is_restricted=any(fields.get(key, "ALL") != "ALL" for key in ("AllowAccounts", "AllowGroups"))
        or "YES" in (fields.get("RootOnly"), fields.get("ReqResv"))
        or (number(fields, "MinNodes") or 1) > 1,
        whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE"
        or fields.get("Exclusive") in ("NODE", "TOPO")
        or settings.get("SelectType") == "select/linear",
        slots_per_core=slots_per_core.get(name, 1) if _WHOLE_CORES.search(selection) else 1,
        one_task_per_core="ONE_TASK_PER_CORE" in selection,
        unlisted_nodes=0 if listed is None else max(0, int(fields["TotalNodes"]) - listed[name]),
        max_seconds=time_limit_seconds(fields["MaxTime"]),
        default_seconds=time_limit_seconds(fields.get("DefaultTime", "")),
        max_nodes_per_job=number(fields, "MaxNodes"),
        max_slots_per_node=number(fields, "MaxCPUsPerNode"),
        max_memory_mb_per_node=memory("Max", "Node"),
        max_memory_mb_per_slot=memory("Max", "CPU"),
        default_memory_mb_per_slot=memory("Def", "CPU"),
    )
