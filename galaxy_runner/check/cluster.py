"""Checks of bursar.yml's partitions and limits, against each other and against the live cluster."""

import contextlib
import getpass
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

from accounting.bank import Unreachable
from cluster_state.commands import NoAnswer, run_command
from cluster_state.model import Queue
from cluster_state.readers import read_cluster
from cluster_state.slurm.nodes import parse_settings
from cluster_state.slurm.standing import is_operator, read_portals_standing
from cluster_state.snapshot import QueueSummary, Snapshot
from galaxy_runner.attempts.store import AttemptStore
from galaxy_runner.books import open_books
from galaxy_runner.check.galaxy_setup import GalaxySetup
from galaxy_runner.check.job_conf import Destination
from galaxy_runner.check.measuring import check_measuring_on_slurm
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.check.versions import check_version
from galaxy_runner.config import Config
from galaxy_runner.policy import ClusterView
from galaxy_runner.policy.hardware import largest_node_in
from galaxy_runner.policy.wording import counted, duration, size
from galaxy_runner.settings import Limits, Partition
from galaxy_runner.slurm import presence
from galaxy_runner.spec import Spec, SpecError, parse_spec

_TIMEOUT_SECONDS = 20

_CPUS, _GPUS, _NODES = (partial(counted, noun=noun) for noun in ("CPU", "GPU", "node"))
_WORDS: dict[str, Callable[[int], str]] = {
    "max_memory_mb_per_node": size,
    "max_memory_mb_per_job": size,
    "max_cpus_per_node": _CPUS,
    "max_cpus_per_job": _CPUS,
    "max_gpus_per_node": _GPUS,
    "max_gpus_per_job": _GPUS,
    "max_nodes": _NODES,
    "max_seconds": duration,
}


def has_slurm(config: Config, galaxy: GalaxySetup) -> bool:
    if galaxy.job_conf:
        return bool(galaxy.runners)
    # The check of the bank reports an outage.
    with contextlib.closing(open_books(config).database) as database, contextlib.suppress(Unreachable):
        return presence.uses_slurm(AttemptStore(database))
    return presence.is_installed()


def check_cluster(
    config: Config, galaxy: GalaxySetup, galaxy_user: str | None, report: Report
) -> ClusterView | None:
    """Returns what it saw of the cluster."""
    try:
        snapshot = read_cluster(timeout_seconds=config.cluster.timeout_seconds)
        settings = parse_settings(_ask("scontrol", "show", "config"))
    except NoAnswer as error:
        report.add(Severity.UNREACHABLE, "slurm", "Slurm", " ".join(str(error).split()))
        return None
    partitions = snapshot.queues_by_name
    report.passed(f"Slurm answers, with {counted(len(partitions), 'partition')}")
    check_version("Slurm", settings.get("SLURM_VERSION", ""), "", report)
    specs = []
    for destination in galaxy.destinations:
        # A line that does not parse has been reported already.
        with contextlib.suppress(SpecError):
            specs.append((destination, parse_spec(destination.sample_spec)))
    elsewhere = {name for _, spec in specs if spec.clusters for name in spec.partitions}
    _check_names(config, specs, partitions, elsewhere, report)
    pool = config.cluster.pool
    whole = snapshot.with_nodes_shared(pool.name, pool.ordinary) if pool else snapshot
    _check_limits(config, whole, elsewhere, report)
    _check_default_time(config, specs if galaxy.job_conf else None, partitions, report)
    check_measuring_on_slurm(config, galaxy, settings, report)
    has_accounting = "slurmdbd" in settings.get("AccountingStorageType", "")
    try:
        if has_accounting:
            _ask("sacct", "--noheader", "--allocations", "--starttime=now", "--format=jobid")
            report.passed("Slurm's accounting answers")
        _check_visibility(galaxy, settings, galaxy_user, has_accounting, report)
    except NoAnswer as error:
        report.add(Severity.UNREACHABLE, "slurmdbd", "Slurm's accounting", " ".join(str(error).split()))
        return ClusterView(snapshot)
    return ClusterView(snapshot, standing=read_portals_standing(snapshot, _TIMEOUT_SECONDS, galaxy_user))


def _ask(*command: str) -> str:
    return run_command(command, timeout_seconds=_TIMEOUT_SECONDS)


def _most_seconds(partition: Queue) -> float:
    return partition.max_seconds or math.inf


def _default_seconds(partition: Queue) -> float:
    """What a job gets that names no time."""
    return min(partition.default_seconds or math.inf, _most_seconds(partition))


def _check_names(
    config: Config,
    specs: list[tuple[Destination, Spec]],
    partitions: Mapping[str, Queue],
    elsewhere: set[str],
    report: Report,
) -> None:
    def lacks(name: str) -> str:
        return f"Slurm has no partition {name}; it has {', '.join(partitions) or 'none'}"

    known = partitions.keys() | elsewhere
    for partition in config.partitions:
        if partition.name not in known:
            report.fault("missing_partition", "partitions", lacks(partition.name))
    for field_name, field in config.form.items():
        for name in field.choices.values():
            if name not in known:
                report.fault("missing_partition", f"form.{field_name}", lacks(name))
    for name in config.rates.partitions:
        if name not in known:
            report.warn("missing_partition", "rates.partitions", lacks(name))
    for destination, spec in specs:
        for name in spec.partitions:
            if name not in partitions and not spec.clusters:
                report.fault("missing_partition", destination.label, lacks(name))


def _check_default_time(
    config: Config,
    specs: list[tuple[Destination, Spec]] | None,
    partitions: Mapping[str, Queue],
    report: Report,
) -> None:
    """Without a job configuration, as for a destination that names nothing."""
    known = [(False, Spec())] if specs is None else [(each.is_template, spec) for each, spec in specs]
    untimed = [(is_template, spec) for is_template, spec in known if not spec.seconds and not spec.clusters]
    slurm_default = [name for name, partition in partitions.items() if partition.is_default]
    routed = [partition.name for partition in config.partitions if not partition.only_when_named]
    ours = config.defaults.seconds
    # Where bursar.yml knows the limit, jobs are routed past the partition and not left to pend in it.
    guarded = {entry.name for entry in config.partitions if (entry.max_seconds or math.inf) < ours}
    for is_template, spec in untimed:
        for name in spec.partitions or slurm_default:
            if name in partitions and (today := _default_seconds(partitions[name])) > ours:
                report.warn(
                    "short_default_time",
                    "defaults.time",
                    f"jobs that name no time get {'no limit' if today == math.inf else duration(int(today))} "
                    f"in partition {name} today, and will be stopped after {duration(ours)}",
                )
        for name in spec.partitions or routed or slurm_default:
            if name in partitions.keys() - guarded and (most := _most_seconds(partitions[name])) < ours:
                report.add(
                    # A template's code may yet add a time, or a partition.
                    Severity.WARNING if is_template else Severity.FAULT,
                    "long_default_time",
                    "defaults.time",
                    f"{duration(ours)} is more than the {duration(int(most))} that partition {name} allows, "
                    "so jobs that name no time would never start there",
                )


def _check_visibility(
    galaxy: GalaxySetup,
    settings: dict[str, str],
    galaxy_user: str | None,
    has_accounting: bool,
    report: Report,
) -> None:
    as_real_user = [
        destination for destination in galaxy.destinations if galaxy.runs_as_real_user(destination)
    ]
    if not as_real_user or "jobs" not in settings.get("PrivateData", ""):
        return
    user = galaxy_user or getpass.getuser()
    if user == "root" and not galaxy_user:
        severity, user = Severity.WARNING, "the account that runs Galaxy (name it with --galaxy-user)"
    elif user in ("root", settings.get("SlurmUser", "").partition("(")[0]) or (
        has_accounting and is_operator(user, _TIMEOUT_SECONDS)
    ):
        return
    else:
        severity = Severity.FAULT
    for destination in as_real_user:
        report.add(
            severity,
            "hidden_jobs",
            destination.label,
            f"it submits as the real user, and Slurm's PrivateData hides those jobs from {user}, so they "
            "cannot be watched or charged: give that account AdminLevel=Operator with sacctmgr",
        )


def _check_limits(config: Config, snapshot: Snapshot, elsewhere: Collection[str], report: Report) -> None:
    """`elsewhere` names partitions that destinations use on other clusters, of which nothing is known."""
    real = {name: _real_limits(summary) for name, summary in snapshot.summaries.items() if summary.nodes}
    for partition in config.partitions:
        where = f"partition {partition.name}"
        if partition.name in elsewhere or partition.name not in snapshot.summaries:
            continue
        summary = snapshot.summaries[partition.name]
        if not summary.is_up:
            report.warn(
                "partition_down", where, "it starts no job now: it is closed, or has no node in service"
            )
        for message in _contradictions(partition, real.get(partition.name, {})):
            report.fault("contradicted_limit", where, message)
        if summary.nodes and not summary.queue.unlisted_nodes:
            _check_node_size(partition, summary, where, report)
    if real and not elsewhere:
        everywhere = {key for key in _WORDS if all(key in most for most in real.values())}
        anywhere = {key: max(most[key] for most in real.values()) for key in everywhere}
        for message in _contradictions(config.limits, anywhere):
            report.warn("contradicted_limit", "limits", message)


def check_groups(config: Config, report: Report) -> None:
    for partition in config.partitions:
        members = [other for other in config.partitions if other.group and other.group == partition.group]
        where = f"partition {partition.name}"
        if len(members) == 1:
            report.warn("idle_group", where, f"no other partition is in its group, {partition.group}")
        rates = {} if config.gold else config.rates.partitions
        for other in members:
            is_dearer = rates.get(other.name, 1) > rates.get(partition.name, 1)
            is_later = members.index(other) > members.index(partition)
            if is_dearer and is_later and other.name not in partition.overflow_to:
                report.warn(
                    "idle_group",
                    where,
                    f"its jobs never move to {other.name}, which is dearer, unless `overflow_to` names it",
                )


def _real_limits(summary: QueueSummary) -> dict[str, int]:
    """By the name of the limit. Nodes that Slurm does not list may be of any size."""
    queue, node = summary.queue, largest_node_in(summary)
    bounds = [
        ("max_memory_mb_per_node", queue.max_memory_mb_per_node),
        ("max_cpus_per_node", queue.max_slots_per_node),
        ("max_nodes", queue.max_nodes_per_job),
        ("max_nodes", summary.nodes + queue.unlisted_nodes),
        ("max_seconds", queue.max_seconds),
    ]
    if not queue.unlisted_nodes:
        bounds += [
            ("max_memory_mb_per_node", node.memory_mb),
            ("max_cpus_per_node", node.cpus),
            ("max_gpus_per_node", node.gpus),
            (
                "max_memory_mb_per_job",
                sum((each.shape.memory_mb or 0) * each.nodes for each in summary.shapes),
            ),
            ("max_cpus_per_job", summary.slots.total),
            ("max_gpus_per_job", sum(each.shape.gpus * each.nodes for each in summary.shapes)),
        ]
    most: dict[str, int] = {}
    for key, bound in bounds:
        if bound is not None:
            most[key] = min(bound, most.get(key, bound))
    return most


def _contradictions(limits: Limits, most: dict[str, int]) -> Iterator[str]:
    for key, words in _WORDS.items():
        promised = getattr(limits, key)
        if promised is not None and promised > most.get(key, promised):
            written = Limits.model_fields[key].alias or key
            yield f"`{written}` is {words(promised)}, but Slurm can give at most {words(most[key])}: lower it"


def _check_node_size(partition: Partition, summary: QueueSummary, where: str, report: Report) -> None:
    node = largest_node_in(summary)
    for key, written, real, words in (
        ("node_cpus", partition.node_cpus, node.cpus, _CPUS),
        ("node_memory", partition.node_memory_mb, node.memory_mb, size),
        ("node_gpus", partition.node_gpus, node.gpus, _GPUS),
    ):
        if written is not None and real is not None and written != real:
            message = f"`{key}` is {words(written)}, but its largest node has {words(real)}"
            report.warn("contradicted_node_size", where, message)
