"""Reads a snapshot of Grid Engine from what `qconf`, `qstat` and `qhost` print."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import Element

from cluster_state.commands import run_command
from cluster_state.model import BatchSystem, Job, JobState, Needs, Node, NodeState, Queue, QueueSlots
from cluster_state.outputs import (
    LARGEST_AMOUNT,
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

_MULTIPLIERS: dict[str, int] = {letter: 1000**power for power, letter in enumerate("kmgt", 1)}
_MULTIPLIERS |= {letter: 1024**power for power, letter in enumerate("KMGT", 1)}

_LAST_KEYS = {"qname": "h_vmem", "pe_name": "allocation_rule"}

_INSTANCE_LINE = re.compile(r"(\S+)@(\S+) +\S+ +(\d+)/(\d+)/(\d+) +\S+ +\S+ *(\w*) *")
_JOB_LINE = re.compile(r" *(\d+) +([\d.]+) +.+? +(\S+) +(\w+) +(\d\d/\d\d/\d{4} [\d:]{8}) +(\d+) *(\S*) *")

MEMORY_RESOURCES = ("h_vmem", "s_vmem", "mem_free", "virtual_free", "h_rss", "m_mem_free")

# The others are load alarms and suspension by a sibling queue, which pass by themselves.
_CLOSING_FLAGS = frozenset("udDsCEco")


def _memory_mb(text: str) -> int | None:
    """Of a size as Grid Engine takes it: `1e9`, `0x400`, `.5G`, or `2g` for 2,000,000,000."""
    amount = _bounded(_number, text)
    return None if amount is None else amount // 1024**2


def _seconds(text: str) -> int | None:
    return _bounded(clock_seconds if ":" in text else _number, text)


def _bounded(read: Callable[[str], float], text: str) -> int | None:
    """None for INFINITY, and for whatever else a user typed that bounds nothing."""
    try:
        amount = read(text)
    except (ValueError, OverflowError):
        return None
    return int(amount) if 0 <= amount <= LARGEST_AMOUNT else None


def _number(text: str) -> float:
    multiplier = _MULTIPLIERS.get(text[-1:], 1)
    digits = text if multiplier == 1 else text[:-1]
    return multiplier * (float.fromhex(digits) if digits.lower().startswith("0x") else float(digits))


@dataclass
class Configuration:
    """Queues and parallel environments, from `qconf -sq` and `qconf -sp`."""

    version: str = ""
    queues: dict[str, Queue] = field(default_factory=dict)
    # The parallel environments that each queue offers.
    environments: dict[str, frozenset[str]] = field(default_factory=dict)
    allocation_rules: dict[str, str] = field(default_factory=dict)


def parse_configuration(text: str) -> Configuration:
    require_last_line(text, "Grid Engine's configuration")
    heading, *sections = re.split(
        r"^(?=(?:qname|pe_name) )", re.sub(r"\\\n\s*", "", text), flags=re.MULTILINE
    )
    if text.strip() and not sections:
        raise UnreadableOutput("Grid Engine's configuration is not the output of `qconf -sq` or `qconf -sp`")
    version = re.search(r"\d+\.\d+\S*", heading)
    configuration = Configuration(version[0] if version else "")
    for section in sections:
        values = dict(re.findall(r"^(\w+) +(.*?) *$", section, re.MULTILINE))
        kind = section.split()[0]
        name = values[kind]
        if _LAST_KEYS[kind] not in values:
            raise UnreadableOutput(f"Grid Engine's configuration was cut off at {name}")
        if kind == "pe_name":
            configuration.allocation_rules[name] = values["allocation_rule"]
            continue
        configuration.environments[name] = frozenset(re.split(r"[\s,=\[\]]+", values["pe_list"]))
        configuration.queues[name] = Queue(
            name,
            max_seconds=_limit(values["h_rt"], _seconds),
            max_cpu_seconds=_limit(values["h_cpu"], _seconds),
            max_memory_mb_per_slot=_limit(values["h_rss"], _memory_mb),
            max_virtual_memory_mb=_limit(values["h_vmem"], _memory_mb),
        )
    return configuration


def _limit(text: str, convert: Callable[[str], int | None]) -> int | None:
    """The loosest, where some hosts have their own: `1:00:00,[node1=2:00:00]`."""
    limits = [convert(item.strip(" []").rpartition("=")[2]) for item in text.split(",")]
    return None if None in limits else max(limit or 0 for limit in limits)


class Instance(NamedTuple):
    """One queue on one host."""

    queue: str
    host: str
    total: int
    used: int
    reserved: int
    flags: str


class Row(NamedTuple):
    """A waiting job, or the part of a running one that is in one queue instance."""

    number: str
    tasks: str
    state: str
    owner: str
    slots: int
    priority: float
    # When it started if it has, else when it was submitted.
    at: float | None
    instance: str = ""
    environment: str = ""
    requests: tuple[tuple[str, str], ...] = ()
    wanted_queues: tuple[str, ...] = ()


class Host(NamedTuple):
    values: dict[str, str]
    # What is left of each consumable resource.
    remainders: dict[str, str]
    # The fixed resources that an administrator gave it.
    fixed: dict[str, str]


@dataclass
class HostsAndJobs:
    """What `qstat` or `qhost` printed, in one form for both."""

    hosts: dict[str, Host] = field(default_factory=dict)
    instances: list[Instance] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    projects: dict[str, str] = field(default_factory=dict)
    # The numbers of the jobs whose start time has not come.
    deferred: frozenset[str] = frozenset()
    is_from_qstat: bool = False

    @property
    def lists_all_jobs(self) -> bool:
        """Without `-u '*'`, qstat leaves out other users' jobs but still counts their slots."""
        listed = sum(row.slots for row in self.rows if row.instance)
        return self.is_from_qstat and listed >= sum(instance.used for instance in self.instances)


def parse_listing(text: str | None) -> HostsAndJobs:
    if text is None:
        return HostsAndJobs()
    if not is_xml(text):
        return _from_qstat_text(text)
    # Two more documents may follow, with what the first lacks: projects (`-ext`) and deferred jobs (`-s ha`).
    documents = re.split(r"(?<=</job_info>)\s*(?=<\?xml)", text)
    roots = [parse_xml(document, "Grid Engine's output") for document in documents]
    if roots[0].tag == "qhost":
        return _from_qhost(roots[0])
    if roots[0].tag != "job_info":
        raise UnreadableOutput(f"<{roots[0].tag}> is not the output of Grid Engine's qstat or qhost")
    listing = _from_qstat(roots[0])
    for root in roots:
        for job in root.iter("job_list"):
            if project := job.findtext("JB_project"):
                listing.projects[_text(job, "JB_job_number")] = project
    listing.deferred = frozenset(
        _text(job, "JB_job_number") for root in roots[2:] for job in root.iter("job_list")
    )
    return listing


def _from_qstat(root: Element) -> HostsAndJobs:
    listing = HostsAndJobs(is_from_qstat=True)
    for element in root.iterfind("queue_info/Queue-List"):
        name = _text(element, "name")
        queue, _, host = name.partition("@")
        total, used, reserved = (int(_text(element, f"slots_{kind}")) for kind in ("total", "used", "resv"))
        listing.instances.append(Instance(queue, host, total, used, reserved, element.findtext("state", "")))
        listing.rows += (_row(job, name) for job in element.iterfind("job_list"))
    listing.rows += (_row(job, job.findtext("queue_name", "")) for job in root.iterfind("*/job_list"))
    return listing


def _row(job: Element, instance: str) -> Row:
    at = job.findtext("JAT_start_time") or job.findtext("JB_submission_time")
    environment = job.find("requested_pe")
    return Row(
        number=_text(job, "JB_job_number"),
        tasks=job.findtext("tasks", ""),
        state=_text(job, "state"),
        owner=_text(job, "JB_owner"),
        slots=int(_text(job, "slots")),
        priority=float(job.findtext("JAT_prio") or 0),
        at=_epoch(at[:19], "%Y-%m-%dT%H:%M:%S") if at else None,
        instance=instance,
        environment="" if environment is None else environment.get("name", ""),
        requests=tuple((item.get("name", ""), item.text or "") for item in job.iterfind("hard_request")),
        wanted_queues=tuple(item.text or "" for item in job.iterfind("hard_req_queue")),
    )


def _from_qhost(root: Element) -> HostsAndJobs:
    listing = HostsAndJobs()
    for element in root.iterfind("host"):
        name = element.attrib["name"]
        if name == "global":
            continue
        listing.hosts[name] = Host(
            _values(element, "hostvalue"),
            _values(element, "resourcevalue[@dominance='hc']"),
            _values(element, "resourcevalue[@dominance='hf']"),
        )
        for queue in element.iterfind("queue"):
            values = _values(queue, "queuevalue")
            total, used, reserved = (int(values[key]) for key in ("slots", "slots_used", "slots_resv"))
            flags = values.get("state_string", "")
            listing.instances.append(Instance(queue.attrib["name"], name, total, used, reserved, flags))
        for job in element.iter("job"):  # once for each slot
            values = _values(job, "jobvalue")
            listing.rows.append(
                Row(
                    number=job.attrib["name"],
                    tasks=values.get("taskid", ""),
                    state=values["job_state"],
                    owner=values["job_owner"],
                    slots=1,
                    priority=float(values["priority"].strip("'")),
                    at=int(values["start_time"]),
                    instance=values["qinstance_name"],
                )
            )
    return listing


def _from_qstat_text(text: str) -> HostsAndJobs:
    if not text.lstrip().startswith("queuename"):
        raise UnreadableOutput("Grid Engine's output is neither XML nor the table that `qstat -f` prints")
    require_last_line(text, "Grid Engine's output")
    listing = HostsAndJobs(is_from_qstat=True)
    instance = ""
    for line in text.strip().splitlines()[1:]:
        if match := _INSTANCE_LINE.fullmatch(line):
            queue, host, reserved, used, total, flags = match.groups()
            listing.instances.append(Instance(queue, host, int(total), int(used), int(reserved), flags))
            instance = f"{queue}@{host}"
        elif match := _JOB_LINE.fullmatch(line):
            number, priority, owner, state, at, slots, tasks = match.groups()
            when = _epoch(at, "%m/%d/%Y %H:%M:%S")
            listing.rows.append(Row(number, tasks, state, owner, int(slots), float(priority), when, instance))
        elif "PENDING JOBS" in line:
            instance = ""
        elif line.strip("-# "):
            raise UnreadableOutput(
                f"Grid Engine's table has the unknown line {line[:80]!r}; save it with -xml"
            )
    return listing


def _text(element: Element, tag: str) -> str:
    text = element.findtext(tag)
    if text is None:
        raise KeyError(f"<{tag}>")
    return text


def _values(element: Element, path: str) -> dict[str, str]:
    return {item.attrib["name"]: item.text or "" for item in element.iterfind(path)}


def _epoch(text: str, layout: str) -> float:
    """qstat prints no zone, and is run in UTC."""
    return datetime.strptime(text, layout).replace(tzinfo=timezone.utc).timestamp()


_UNKNOWN_HOST = Host({}, {}, {})


def build_nodes(instances: Iterable[Instance], hosts: Mapping[str, Host]) -> list[Node]:
    by_host = defaultdict(list)
    for instance in instances:
        by_host[instance.host].append(instance)
    return [_node(name, found, hosts.get(name, _UNKNOWN_HOST)) for name, found in by_host.items()]


def feature(resource: str, value: str) -> str:
    """`name` for a true flag and `name=value` for a word; nothing for amounts and patterns."""
    if value.lower() in ("true", "1", "1.000000"):
        return resource
    is_word = value[:1].isalpha() and value.lower() != "false" and not set(value) & set("*?[|&!")
    return f"{resource}={value}" if is_word else ""


def _node(name: str, instances: Sequence[Instance], host: Host) -> Node:
    used = sum(instance.used for instance in instances)
    slots = max(used, _slots(instances, host, used))
    caps = tuple(
        QueueSlots(
            instance.queue,
            instance.total,
            free=0 if instance.flags else max(0, instance.total - instance.used - instance.reserved),
            is_open=_CLOSING_FLAGS.isdisjoint(instance.flags),
        )
        for instance in instances
    )
    flags = frozenset("".join(instance.flags for instance in instances))
    is_open = any(cap.is_open for cap in caps)
    memory_mb, used_memory_mb = _memory(host, used)
    resources = {"arch": host.values.get("arch_string", ""), **host.fixed}
    return Node(
        name=name,
        slots=slots,
        used_slots=used,
        memory_mb=memory_mb,
        used_memory_mb=used_memory_mb,
        features=frozenset(filter(None, (feature(*resource) for resource in resources.items()))),
        queues=tuple(instance.queue for instance in instances),
        state=NodeState.DOWN if "u" in flags else NodeState.UP if is_open else NodeState.CLOSED,
        blocked_slots=max(0, slots - used - sum(cap.free for cap in caps)),
        flags=flags,
        queue_slots=caps,
    )


def _slots(instances: Sequence[Instance], host: Host, used: int) -> int:
    offered = [instance.total for instance in instances]
    if "slots" in host.remainders:
        return min(sum(offered), used + int(float(host.remainders["slots"])))
    # With no limit of its own, queues are taken to divide the host only as far as it has processors.
    processors = host.values.get("num_proc", "")
    return max(*offered, min(sum(offered), int(processors) if processors.isdigit() else 0))


def _memory(host: Host, used_slots: int) -> tuple[int | None, int]:
    """Memory is used up only where the site has made it consumable."""
    installed = host.values.get("mem_total", "-")
    total_mb = None if installed == "-" else size_mb(installed)
    remainders = [host.remainders[name] for name in MEMORY_RESOURCES if name in host.remainders]
    if not remainders:
        return total_mb, 0
    left_mb = min(0 if text.startswith("-") else size_mb(text) for text in remainders)
    total_mb = max(total_mb or 0, left_mb) if used_slots else left_mb
    return total_mb, total_mb - left_mb


def fetch(server: str | None, timeout_seconds: float) -> Outputs:
    """The cell is the one that $SGE_ROOT and $SGE_CELL name."""

    def ask(*arguments: str) -> str:
        return run_command(arguments, timeout_seconds=timeout_seconds)

    queues = ask("qconf", "-sq", "*")
    offered = frozenset().union(*parse_configuration(queues).environments.values())
    # `qconf -spl` fails where there is none.
    names = offered.intersection(ask("qconf", "-spl").split()) if offered - {"NONE"} else ()
    environments = "".join(ask("qconf", "-sp", name) for name in sorted(names))
    version = ask("qstat", "-help").partition("\n")[0]
    # Each option is spelled out, since a site's or user's sge_qstat file may set others.
    views = (("prs", "-f", "-r"), ("prs", "-ext"), ("ha",))
    jobs = "".join(ask("qstat", "-xml", "-u", "*", "-s", *view) for view in views)
    return Outputs(ask("qhost", "-xml", "-q", "-F"), jobs, f"{version}\n{queues}{environments}")


def parse(outputs: Outputs, taken_at: float) -> Snapshot:
    of_nodes, of_jobs = parse_listing(outputs.nodes), parse_listing(outputs.jobs)
    configuration = parse_configuration(outputs.queues or "")
    instances = of_nodes.instances or of_jobs.instances
    if of_nodes.hosts and not instances:
        raise UnreadableOutput("Grid Engine's output names no queue: add -q to qhost, or -f to qstat")
    hosts = of_jobs.hosts | of_nodes.hosts
    nodes = build_nodes(instances, hosts)
    listing = of_nodes if outputs.jobs is None else of_jobs
    names = {instance.queue for instance in instances} | configuration.queues.keys()
    names |= {row.instance.partition("@")[0] for row in listing.rows if row.instance}
    consumables = {name for host in hosts.values() for name in host.remainders}
    builder = _JobBuilder(configuration, nodes, sorted(names), consumables)
    return Snapshot(
        BatchSystem.GRIDENGINE,
        taken_at,
        nodes=tuple(nodes),
        queues=tuple(configuration.queues.get(name) or Queue(name) for name in sorted(names)),
        jobs=tuple(builder.jobs(listing)),
        version=configuration.version,
        lists_all_jobs=listing.lists_all_jobs,
    )


class _JobBuilder:
    def __init__(
        self, configuration: Configuration, nodes: Sequence[Node], queues: list[str], consumables: set[str]
    ) -> None:
        self._configuration = configuration
        self._queues = queues
        self._consumables = consumables
        self._hosts_by_short_name: defaultdict[str, list[str]] = defaultdict(list)
        for node in nodes:
            self._hosts_by_short_name[node.name.partition(".")[0]].append(node.name)
        self._hosts_matching = cache(
            lambda pattern: [node.name for node in nodes if fnmatchcase(node.name, pattern)]
        )
        # A request for any other resource may be met by a queue, or by a load value.
        self._host_resources = {name.partition("=")[0] for node in nodes for name in node.features}

    def jobs(self, listing: HostsAndJobs) -> list[Job]:
        parts = defaultdict(list)
        for row in listing.rows:
            # qstat lists a finished job, if asked, with the state z.
            if "z" not in row.state:
                parts[row.number, row.tasks].append(row)
        return [self._job(rows, listing) for rows in parts.values()]

    def _job(self, rows: Sequence[Row], listing: HostsAndJobs) -> Job:
        first = rows[0]
        job = Job(
            id=f"{first.number}.{first.tasks}" if first.tasks else first.number,
            state=JobState.WAITING,
            owner=first.owner,
            account=listing.projects.get(first.number, ""),
            priority=first.priority,
        )
        if not first.instance:
            is_held = set(first.state) & set("hE") or first.number in listing.deferred
            return job._replace(
                state=JobState.HELD if is_held else JobState.WAITING,
                needs=self._needs(first, first.slots),
                queues=self._allowed_queues(first),
                submitted_at=first.at,
                reason="error" if "E" in first.state else "",
                copies=count_in_ranges(first.tasks) if first.tasks else 1,
            )
        held: Counter[str] = Counter()
        for row in rows:
            held[row.instance.partition("@")[2]] += row.slots
        queues = tuple(dict.fromkeys(row.instance.partition("@")[0] for row in rows))
        needs = self._needs(first, held.total())
        queue = self._configuration.queues.get(queues[0])
        return job._replace(
            state=JobState.SUSPENDED if set(first.state) & set("sST") else JobState.RUNNING,
            needs=needs._replace(
                nodes=len(held), seconds=needs.seconds or (queue and queue.max_seconds) or None
            ),
            queues=queues,
            placement=tuple(held.items()),
            started_at=first.at,
        )

    def _needs(self, row: Row, slots: int) -> Needs:
        requests = dict(row.requests)
        rule = self._configuration.allocation_rules.get(row.environment, "")
        memory = {name: _memory_mb(text) or 0 for name, text in row.requests if name in MEMORY_RESOURCES}
        wanted = (feature(name, value) for name, value in row.requests if name in self._host_resources)
        return Needs(
            slots=slots,
            spreads=slots > 1 and rule != "$pe_slots",
            min_slots_per_node=int(rule) if rule.isdigit() else 1,
            memory_mb_per_node=memory.get("mem_free", 0),
            memory_mb_per_slot=max(
                (mb for name, mb in memory.items() if name in self._consumables), default=0
            ),
            seconds=_seconds(requests["h_rt"]) if "h_rt" in requests else None,
            features=tuple(frozenset({name}) for name in wanted if name),
            hosts=self._allowed_hosts(row, requests.get("hostname", "")),
        )

    def _allowed_queues(self, row: Row) -> tuple[str, ...]:
        patterns = [name.partition("@")[0] or "*" for name in row.wanted_queues]
        by_resource = dict(row.requests).get("qname")
        if not patterns and by_resource and set(by_resource).isdisjoint("!&("):
            patterns = by_resource.split("|")
        if not patterns and not row.environment:
            return ()

        def offers_environment(queue: str) -> bool:
            offered = self._configuration.environments.get(queue)
            return (
                not row.environment
                or offered is None
                or any(fnmatchcase(name, row.environment) for name in offered)
            )

        named = [name for name in self._queues if any(fnmatchcase(name, each) for each in patterns or ["*"])]
        return tuple(filter(offers_environment, named)) or tuple(patterns)

    def _allowed_hosts(self, row: Row, hostname: str) -> frozenset[str]:
        patterns = hostname.split("|") if hostname else [name.partition("@")[2] for name in row.wanted_queues]
        # A whole queue, a host group or a negation could be any host.
        if any(not pattern or set(pattern) & set("@!&(") for pattern in patterns):
            return frozenset()
        hosts = set(patterns)
        for pattern in patterns:
            has_wildcard = set(pattern) & set("*?[")
            hosts.update(
                self._hosts_matching(pattern) if has_wildcard else self._hosts_by_short_name.get(pattern, ())
            )
        return frozenset(hosts)
