"""Compares the configuration with the live cluster."""

import contextlib
import getpass
import math
from collections.abc import Mapping

from cluster_state.commands import NoAnswer, run_command
from cluster_state.model import Queue
from cluster_state.readers import read_cluster
from cluster_state.slurm.nodes import parse_settings
from cluster_state.snapshot import Snapshot
from galaxy_runner.check.job_conf import Destination
from galaxy_runner.check.limits import check_limits
from galaxy_runner.check.portal import Portal
from galaxy_runner.check.report import Report, Severity
from galaxy_runner.check.versions import check_version
from galaxy_runner.config import Config
from galaxy_runner.policy.wording import counted, duration
from galaxy_runner.spec import Spec, SpecError, parse_spec

_TIMEOUT_SECONDS = 20


def check_cluster(config: Config, portal: Portal, galaxy_user: str | None, report: Report) -> Snapshot | None:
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
    for destination in portal.destinations:
        # A line that does not parse has been reported already.
        with contextlib.suppress(SpecError):
            specs.append((destination, parse_spec(destination.sample_spec)))
    elsewhere = {name for _, spec in specs if spec.clusters for name in spec.partitions}
    _check_names(config, specs, partitions, elsewhere, report)
    pool = config.cluster.pool
    whole = snapshot.with_nodes_shared(pool.name, pool.ordinary) if pool else snapshot
    check_limits(config, whole, elsewhere, report)
    _check_default_time(config, specs if portal.job_conf else None, partitions, report)
    has_accounting = "slurmdbd" in settings.get("AccountingStorageType", "")
    try:
        if has_accounting:
            _ask("sacct", "--noheader", "--allocations", "--starttime=now", "--format=jobid")
            report.passed("Slurm's accounting answers")
        _check_visibility(portal, settings, galaxy_user, has_accounting, report)
    except NoAnswer as error:
        report.add(Severity.UNREACHABLE, "slurmdbd", "Slurm's accounting", " ".join(str(error).split()))
    return snapshot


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
    untimed = (
        [Spec()] if specs is None else [spec for _, spec in specs if not spec.seconds and not spec.clusters]
    )
    slurm_default = [name for name, partition in partitions.items() if partition.is_default]
    routed = [partition.name for partition in config.partitions if not partition.only_when_named]
    ours = config.defaults.seconds
    # Where bursar.yml knows the limit, jobs are routed past the partition and not left to pend in it.
    guarded = {entry.name for entry in config.partitions if (entry.max_seconds or math.inf) < ours}
    for spec in untimed:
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
                report.fault(
                    "long_default_time",
                    "defaults.time",
                    f"{duration(ours)} is more than the {duration(int(most))} that partition {name} allows, "
                    "so jobs that name no time would never start there",
                )


def _check_visibility(
    portal: Portal, settings: dict[str, str], galaxy_user: str | None, has_accounting: bool, report: Report
) -> None:
    as_real_user = [
        destination for destination in portal.destinations if portal.runs_as_real_user(destination)
    ]
    if not as_real_user or "jobs" not in settings.get("PrivateData", ""):
        return
    user = galaxy_user or getpass.getuser()
    if user == "root" and not galaxy_user:
        severity, user = Severity.WARNING, "the account that runs Galaxy (name it with --galaxy-user)"
    elif user in ("root", settings.get("SlurmUser", "").partition("(")[0]) or (
        has_accounting and _is_operator(user)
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


def _is_operator(user: str) -> bool:
    level = _ask("sacctmgr", "--noheader", "--parsable2", "show", "user", f"name={user}", "format=adminlevel")
    return level.strip().lower().startswith(("operator", "admin"))
